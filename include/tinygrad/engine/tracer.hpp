// What a thread keeps while `jit` records. Each cell from outside is replaced by a stand-in that holds a placeholder,
// so recording changes nothing outside, and what the callable did can be read off the stand-ins afterwards.
#pragma once

#include <string>

#include "tinygrad/graph/translate.hpp"
#include "tinygrad/waist/api.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// Where a replay finds a cell.
struct Port {
  enum class Kind : std::uint8_t { argument, captured, gradient };

  Kind kind = Kind::captured;
  int position = 0;  ///< of the argument, or of the port whose gradient this is
  Ref<Cell> cell;    ///< if captured

  // What the recording took for granted. Other answers need another recording.
  DType dtype = DType::f32;
  Ints shape = {};
  const Placement* device = nullptr;
  bool requires_grad = false;
  bool tracked = false;
  bool asked_if_untouched = false;
  bool untouched = false;

  // When it was used, in case two ports turn out to be one cell.
  u64 first_write = ~u64{0};
  u64 last_use = 0;
};

inline Ref<Cell> untouched_gradient(const Var& owner) {
  auto gradient = Ref<Cell>::make();
  gradient->content = Var(make_value(Op::constant, owner.dtype(), owner.shape(), {}, {0}));
  gradient->content.value->device = owner.value->device;
  gradient->content.value->lengths = owner.lengths();
  gradient->untouched = true;
  return gradient;
}

inline void make_leaf(Cell& cell) {
  if (cell.leaf) return;
  cell.leaf = Ref<History>::make();
  cell.leaf->gradient = untouched_gradient(cell.content);
}

class Tracer {
 public:
  struct StandIn {
    Port port;
    Ref<Cell> cell;
    Ref<Value> placeholder;
  };

  struct Check {
    Ref<Value> passed;
    std::string message;
  };

  /// What an outside tensor is to another, such as "adam_m" to a parameter.
  struct Role {
    std::string name;
    const Cell* owner = nullptr;  ///< may be null
  };

  /// The stand-in for an argument.
  Ref<Cell> add_argument(int position, const Ref<Cell>& real) {
    return add({.kind = Port::Kind::argument, .position = position, .cell = {}}, *real).cell;
  }

  /// The cell that the recording uses in place of `cell`.
  const Ref<Cell>& resolve(const Ref<Cell>& cell, bool writes) {
    if (!known_.contains(cell.get())) {
      if (cell->recording == thread_context().recording) return cell;
      StandIn& added = add({.cell = cell}, *cell);
      known_[cell.get()] = &added;
    }
    StandIn& stand_in = *known_[cell.get()];
    Port& port = stand_in.port;
    port.last_use = next_serial();
    if (writes) port.first_write = std::min(port.first_write, port.last_use);
    return stand_in.cell;
  }

  /// Whether nothing has reached `gradient`. If that depends on the world outside, the answer becomes a condition.
  bool is_untouched(const Ref<Cell>& gradient) {
    StandIn* const* const known = known_.find(gradient.get());
    if (known == nullptr || gradient->content.value != (*known)->placeholder) return gradient->untouched;
    Port& port = (*known)->port;
    port.asked_if_untouched = true;
    return port.untouched;
  }

  StableVector<StandIn> stand_ins;  ///< in the order of their ports
  Vector<Values> realizes;
  Values collectives;  ///< since the last realize, which takes them along
  i64 collective_count = 0;
  Vector<Check> checks;
  LengthLog lengths;
  HashMap<const Cell*, Role> roles;
  Ref<Value> random_key = make_value(Op::number, DType::u64, {}, {}, {0});
  u64 draws = 0;

 private:
  StandIn& add(Port port, const Cell& real) {
    const int position = stand_ins.size();
    port.dtype = real.content.dtype();
    port.shape = real.content.shape();
    port.device = real.content.value->device;
    port.requires_grad = real.requires_grad;
    port.tracked = static_cast<bool>(real.content.history);
    port.untouched = real.untouched;
    StandIn& added = stand_ins.emplace_back(
        StandIn{port, Ref<Cell>::make(), make_value(Op::input, real.content.dtype(), real.content.shape())});
    added.placeholder->device = port.device;
    for (const Length& length : real.content.lengths())
      added.placeholder->lengths.push_back(length.varies() ? lengths.add_unknown(length.bound) : length);
    known_[added.cell.get()] = &added;
    Cell& cell = *added.cell;
    cell.content = Var(added.placeholder);
    cell.requires_grad = real.requires_grad;
    if (port.kind != Port::Kind::gradient && is_float(real.content.dtype())) {
      cell.leaf = Ref<History>::make();
      const Ref<Cell> gradient = real.leaf ? real.leaf->gradient : untouched_gradient(real.content);
      cell.leaf->gradient = add({.kind = Port::Kind::gradient, .position = position, .cell = {}}, *gradient).cell;
    }
    if (real.requires_grad) {
      cell.content.history = cell.leaf;
    } else if (port.tracked) {
      cell.content.history = Ref<History>::make();
      cell.content.history->dead_end = leaves_recording;
    }
    return added;
  }

  HashMap<const Cell*, StandIn*> known_;  ///< by the real cell and by the stand-in
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
