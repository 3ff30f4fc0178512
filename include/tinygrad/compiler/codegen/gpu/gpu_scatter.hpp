// The GPU tilings of a scatter. None uses an atomic, so each gives the same bits in every run.
#pragma once

#include <numeric>

#include "tinygrad/compiler/codegen/gpu/radix_sort.hpp"
#include "tinygrad/compiler/codegen/gpu/work_item.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// A scatter's target, taken apart by what moves with the inner axis.
struct ScatterPlace {
  explicit ScatterPlace(const Kernel& kernel) : target(kernel.stores[0].target), axis(kernel.inner[0]) {
    Sum moving(target.address());
    moving.constant = 0;
    moving.terms.erase_if([&](const Term& term) { return !depends_on(term.atom, axis); });
    start = target.address() - index_of(kernel.graph(), moving);
    for (const Term& term : moving.terms) stride = std::gcd(stride, term.factor);
    for (Term& term : moving.terms) term.factor /= stride;
    slot = index_of(kernel.graph(), moving);
    start = start + slot->bounds.low * stride;
    slot = slot - slot->bounds.low;
    is_valid = is_wanted = truth(kernel.graph(), true);
    add_condition(target.mask());
  }

  /// The same place, in slot number `other`.
  [[nodiscard]] Node in_slot(Node other) const { return load(target.buffer(), start + other * stride, is_wanted); }

  Node target;
  Node axis;
  Node slot;   ///< counts the places that the updates of one outer point can go to
  Node start;  ///< the address of slot 0
  i64 stride = 0;
  Node is_valid;   ///< of an update
  Node is_wanted;  ///< of an outer point

 private:
  void add_condition(Node condition) {
    if (condition->op == Op::bit_and) {
      for (const Node part : condition->operands) add_condition(part);
    } else {
      Node& kind = depends_on(condition, axis) ? is_valid : is_wanted;
      kind = kind & condition;
    }
  }
};

/// Whether a thread for each outer point would take too long, while others have nothing to do.
inline bool gains_from_sorting(const Kernel& kernel, const Target& target) {
  constexpr i64 few_updates = 128;
  return kernel.form == Form::scatter && volume(kernel.inner) > few_updates &&
         volume(kernel.outer) < i64{target.compute_units} * 256;
}

/// A thread for each outer point makes its updates in order.
inline void emit_scatter(const GpuJob& job, const Grouping& grouping) {
  const Kernel& kernel = job.kernel;
  ThreadWriter writer(kernel.graph(), job.name, job.target);
  const WorkItem item(job, grouping, writer);
  writer.store(item.points[0].with_live_loops(writer, kernel, kernel.inner)(kernel.stores));
  writer.finish(job.program);
}

/// Sorts the updates by their places. Where they replace, the last of each run wins. Otherwise each thread combines the
/// runs in a piece. It leaves the last of them, which may go on in the next piece, to the next launch, so that no two
/// threads of a launch write one place.
class SortedScatter {
 public:
  explicit SortedScatter(const GpuJob& job)
      : job_(job),
        kernel_(job.kernel),
        place_(kernel_),
        slots_(place_.slot->bounds.high + 1),
        sort_(job, select(place_.is_valid, place_.slot, slots_)),
        update_(kernel_.stores[0].value) {
    if (update_->operands.size() == 2 && update_->operands.contains(place_.target)) {
      combiner_ = update_->op;
      update_ = update_[update_[0] == place_.target ? 1 : 0];
    }
  }

  void emit() {
    const i64 length = volume(kernel_.inner);
    const bool combines = combiner_ != Op::where;
    const bool is_wide =
        !Number(std::max(length, slots_)).fits(DType::i32) || (combines && bytes_of(update_.dtype()) == 8);
    // Levels write what they leave to two halves in turn.
    const i64 left_words = combines ? 2 * ceil_div(length, piece) * volume(kernel_.outer) : 0;
    workspace_ =
        add_workspace(job_.program, kernel_.graph(), is_wide ? DType::i64 : DType::i32, sort_.words() + left_words);
    sort_.emit(workspace_);
    if (!combines) return emit_replacing();
    int level = 0;
    for (i64 span = 1; span < length; span *= piece) emit_level(level++, span);
  }

 private:
  static constexpr i64 piece = 32;

  struct Worker {
    Point point;
    Node piece;
    Node end;  ///< of the live updates
  };

  /// A thread for each outer point and each piece of `updates`.
  Worker start(ThreadWriter& writer, i64 updates) const {
    const i64 points = volume(kernel_.outer);
    const Node task = writer.task(ceil_div(ceil_div(volume(kernel_.inner), updates) * points, RadixSort::threads));
    const Node flat = task * RadixSort::threads + writer.thread(RadixSort::threads);
    Worker worker{Point().with_flat(kernel_.outer, flat % points), flat / points,
                  writer.hold_index(kernel_.live_span(kernel_.inner))};
    writer.when(worker.point(kernel_.is_live(kernel_.outer)) & (worker.piece * updates < worker.end));
    return worker;
  }

  [[nodiscard]] Node update_at(const Point& point, Node place) const {
    return point.with(place_.axis, sort_.origin_at(point, place))(update_);
  }

  [[nodiscard]] Node target_of(const Point& point, Node key) const {
    return point(place_.in_slot(as_index(key, slots_)));
  }

  void emit_replacing() {
    ThreadWriter writer(kernel_.graph(), job_.name, job_.target);
    const auto [point, place, end] = start(writer, 1);
    const Node has_next = place + 1 < end;
    const Nodes keys = writer.hold({sort_.key_at(point, place), sort_.key_at(point, place + 1, has_next)});
    writer.when((keys[0] < slots_) & ~(has_next & equal(keys[0], keys[1])));
    writer.store({{target_of(point, keys[0]), update_at(point, place)}});
    writer.finish(job_.program);
  }

  /// Each of a level's entries stands for `span` sorted updates, and has the key of the last.
  void emit_level(int level, i64 span) {
    ThreadWriter writer(kernel_.graph(), text_of(job_.name, "_level", level), job_.target);
    const Worker worker = start(writer, span * piece);
    const Point& point = worker.point;
    const bool is_last_level = span * piece >= volume(kernel_.inner);
    const auto key_of = [&](Node entry) { return sort_.key_at(point, minimum((entry + 1) * span, worker.end) - 1); };
    const Node end = minimum((worker.piece + 1) * piece, (worker.end + (span - 1)) / span);
    const Node total = writer.hold({nothing()})[0];
    {
      const FunctionBuilder::Nest nest(writer);
      const Node entry = writer.loop(worker.piece * piece, end);
      const Node term = level == 0 ? update_at(point, entry) : from_word(left_by(level - 1, point, entry));
      const Nodes keys = writer.hold({key_of(entry), key_of(entry + 1)});
      writer.store({{total, apply(combiner_, total, term)}});
      const Node has_next = entry + 1 < end;
      const Node run_ends = ~equal(keys[0], keys[1]);
      writer.when(is_last_level ? ~has_next | run_ends : has_next & run_ends);
      const Node target = masked(target_of(point, keys[0]), keys[0] < slots_);
      writer.store({{target, apply(combiner_, target, total)}, {total, nothing()}});
    }
    if (!is_last_level) writer.store({{left_by(level, point, worker.piece), to_word(total)}});
    writer.finish(job_.program);
  }

  /// Adding 0 would turn -0 into 0.
  [[nodiscard]] Node nothing() const {
    const bool adds_floats = combiner_ == Op::add && is_float(update_.dtype());
    return constant_like(update_, adds_floats ? Number(-0.0) : identity_of(combiner_, update_.dtype()));
  }

  [[nodiscard]] Node left_by(int level, const Point& point, Node which) const {
    const Node row = which + level % 2 * ceil_div(volume(kernel_.inner), piece);
    return load(workspace_,
                row * volume(kernel_.outer) + point(flat_index(kernel_.graph(), kernel_.outer)) + sort_.words());
  }

  [[nodiscard]] DType bits_type() const {
    return is_float(update_.dtype()) ? integer_of(bytes_of(update_.dtype()), true) : update_.dtype();
  }
  [[nodiscard]] Node to_word(Node value) const { return cast(bitcast(value, bits_type()), workspace_.dtype()); }
  [[nodiscard]] Node from_word(Node word) const { return bitcast(cast(word, bits_type()), update_.dtype()); }

  const GpuJob& job_;
  const Kernel& kernel_;
  ScatterPlace place_;
  i64 slots_;  ///< also the key of an update that goes nowhere
  RadixSort sort_;
  Node update_;
  Op combiner_ = Op::where;
  Node workspace_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
