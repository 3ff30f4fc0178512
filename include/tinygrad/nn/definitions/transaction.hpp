// Assignments that happen all together or not at all, such as those of an optimizer's step.
#pragma once

#include "tinygrad/waist/api.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

class Transaction {
 public:
  /// Outside a recording, this computes what `body` assigns at once. If either throws, every tensor is as it was.
  static void run(const char* operation, FunctionRef<void(Transaction&)> body) {
    const Override no_history(thread_context().no_grad, true);
    const Override named(thread_context().operation, operation);
    const auto in_one_piece = without_backlog();
    Transaction transaction;
    try {
      reporting_lack_of_memory(operation, [&] {
        body(transaction);
        if (thread_context().recording == 0) transaction.commit();
      });
    } catch (...) {
      transaction.undo();
      throw;
    }
  }

  /// `value` is computed from the old value of `cell`, and so keeps that alive for as long as it could be needed.
  void assign(const Ref<Cell>& cell, const Var& value) {
    changes_.push_back({cell, WeakRef<Value>(read(cell).value)});
    assign_rounded(cell, value);
  }

 private:
  struct Change {
    Ref<Cell> cell;
    WeakRef<Value> old;  ///< weak, so that the new value can take its storage
  };

  void commit() const {
    Vector<Var> values;
    for (const Change& change : changes_) values.push_back(read(change.cell));
    realize(values);
  }

  void undo() {
    for (; !changes_.empty(); changes_.pop_back()) {
      if (const Ref<Value> old = changes_.back().old.lock()) detail::assign(changes_.back().cell, Var(old));
    }
  }

  Vector<Change> changes_;
};

}  // namespace tinygrad::detail

TINYGRAD_END_COLD
