// A kernel before tiling: a loop nest and its stores. The scheduler makes these; each tiling reads them.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>
#include <string_view>
#include <vector>

#include "tinygrad/ir/scalar.hpp"

namespace tinygrad::detail {

enum class Form : std::uint8_t {
  map,          ///< no inner axes
  reduce,       ///< `reduce` nodes combine over the inner axes, in as many passes as they nest
  contraction,  ///< a reduce whose one `reduce` node sums a product
  scan,         ///< a `scan` node runs along the inner axis
  scatter,      ///< stores go where data says, in the order of the inner axes
  sort,         ///< an `argsort` node orders the inner axis
  collective,   ///< no code: the ranks exchange its one buffer in place
};

inline constexpr std::string_view form_names[] = {"map",     "reduce", "contraction", "scan",
                                                  "scatter", "sort",   "collective"};

/// How much of a kernel reads only what rarely changes.
enum class Steady : std::uint8_t { none, operand_b, all };

struct Store {
  Node target;  ///< a `load`, naming the place
  Node value;

  [[nodiscard]] Node buffer() const { return target[0]; }
  [[nodiscard]] Node address() const { return target[1]; }
  friend bool operator==(const Store&, const Store&) = default;
};

inline AxisSet axis_set(const Nodes& axes) {
  AxisSet set = 0;
  for (const Node axis : axes) set |= axis->axes;
  return set;
}

inline i64 volume(const Nodes& axes) {
  i64 points = 1;
  for (const Node axis : axes) points *= extent_of(axis);
  return points;
}

/// The position of a point in the loop nest over `axes`.
TINYGRAD_OUTLINE inline Node flat_index(Graph& graph, const Nodes& axes) {
  Node flat = index_constant(graph, 0);
  for (const Node axis : axes) flat = flat * extent_of(axis) + axis;
  return flat;
}

/// Makes `rewriter` replace `axes` by the point at position `flat` of their loop nest.
TINYGRAD_OUTLINE inline Rewriter& bind_flat(Rewriter& rewriter, const Nodes& axes, Node flat) {
  i64 stride = volume(axes);
  for (const Node axis : axes) {
    stride /= extent_of(axis);
    rewriter.replace(axis, axis == axes.front() ? flat / stride : flat / stride % extent_of(axis));
  }
  return rewriter;
}

/// A loop nest cut into pieces: each takes one value of the axes before `position`, `length` values of the axis at
/// `position`, and all of the axes after it.
struct Cut {
  int position;
  i64 length;
};

/// The cut whose pieces have about `points` points.
inline Cut cut_nest(const Nodes& axes, i64 points) {
  int position = count_of(axes) - 1;
  for (; position > 0 && extent_of(item(axes, position)) < points; --position) {
    points = ceil_div(points, extent_of(item(axes, position)));
  }
  return {position, even_piece(extent_of(item(axes, position)), points)};
}

/// Points of the outer axes are independent. Axes are listed outermost first, have ids below `most_axes`, and none
/// has extent 1. All loads of a point happen before its stores.
struct Kernel {
  static constexpr int most_axes = 32;

  Form form = Form::map;
  Nodes outer;
  Nodes inner;
  std::vector<Store> stores;
  Steady steady = Steady::none;
  int group = 0;  ///< in its schedule

  [[nodiscard]] Graph& graph() const { return stores.front().target.graph(); }
  [[nodiscard]] Nodes axes() const { return joined(outer, inner); }
  [[nodiscard]] bool is_inner(const Store& store) const { return (store.target->axes & axis_set(inner)) != 0; }

  /// The nodes with operation `op` that the stores read.
  [[nodiscard]] TINYGRAD_OUTLINE Nodes find(Op op) const {
    Nodes found = nodes();
    std::erase_if(found, [op](Node node) { return node->op != op; });
    return found;
  }

  [[nodiscard]] TINYGRAD_OUTLINE Nodes nodes() const {
    Nodes roots;
    roots.reserve(4 * stores.size());
    for (const Store& store : stores) {
      roots.push_back(store.value);
      roots.insert(roots.end(), store.target->operands.begin(), store.target->operands.end());
    }
    return reachable(roots);
  }

  /// The places that it stores to, and then those that it loads from.
  [[nodiscard]] TINYGRAD_OUTLINE Nodes accesses() const {
    Nodes targets;
    for (const Store& store : stores) targets.push_back(store.target);
    return joined(targets, find(Op::load));
  }

  /// The buffers that it stores to, each once.
  [[nodiscard]] Nodes written() const {
    Nodes buffers;
    for (const Store& store : stores) {
      if (!contains(buffers, store.buffer())) buffers.push_back(store.buffer());
    }
    return buffers;
  }

  /// A store whose mask turns false is dropped.
  TINYGRAD_OUTLINE void rewrite(Rewriter& rewriter) {
    for (Store& store : stores) store = {rewriter(store.target), rewriter(store.value)};
    std::erase_if(stores, [](const Store& store) { return store.target->op != Op::load; });
  }

  [[nodiscard]] int unused_axis_id() const { return std::countr_one(axis_set(axes())); }
};

TINYGRAD_OUTLINE inline Nodes find_in(Node root, Op op) {
  Nodes found = reachable({root});
  std::erase_if(found, [op](Node node) { return node->op != op; });
  return found;
}

inline Op combiner_of(Node reduction) { return static_cast<Op>(reduction->attributes[0]); }

/// The pass over the inner axes in which `x` can be evaluated: how deep the reductions in it nest.
inline int pass_of(Node x) { return x->reductions; }

TINYGRAD_OUTLINE inline int pass_count(const Kernel& kernel) {
  int passes = 0;
  for (const Store& store : kernel.stores) {
    passes = std::max(passes, pass_of(store.value) + (kernel.is_inner(store) ? 1 : 0));
  }
  return passes;
}

/// How far `address` moves for each step of `axis`, where that is a constant.
TINYGRAD_OUTLINE inline std::optional<i64> stride_along(Node address, Node axis) {
  const Sum sum(address);
  for (const Term& term : sum.terms) {
    if (term.atom != axis && depends_on(term.atom, axis)) return std::nullopt;
  }
  return sum.factor_of(axis);
}

/// Whether all indices among `nodes` see the two axes only as `high * ratio + low`.
TINYGRAD_OUTLINE inline bool run_together(const Nodes& nodes, Node high, i64 ratio, Node low) {
  for (const Node node : nodes) {
    if (!contains(node->operands, high) && !contains(node->operands, low)) continue;
    if (node->op != Op::affine) return false;
    const Sum sum(node);
    if (sum.factor_of(high) != sum.factor_of(low) * ratio) return false;
  }
  return true;
}

/// The stride on average, taking a coordinate that data gives to move one step at a time.
TINYGRAD_OUTLINE inline double mean_stride(Node address, Node axis) {
  const auto at = [&](i64 position) {
    Rewriter evaluate(address.graph(), [&](Node node) {
      return node->op == Op::axis ? constant_like(node, node == axis ? position : 0) : node;
    });
    for (const Node given : find_in(address, Op::to_index))
      evaluate.replace(given, constant_like(given, depends_on(given, axis) ? position : 0));
    return evaluate(address)->bounds.low;
  };
  const std::optional<i64> exact = stride_along(address, axis);
  const i64 steps = exact ? 1 : extent_of(axis) - 1;
  return std::abs(static_cast<double>(exact ? *exact : at(steps) - at(0))) / static_cast<double>(steps);
}

/// Whether `address` visits 0, ..., n - 1 once each as `axes` run.
TINYGRAD_OUTLINE inline bool is_dense(Node address, const Nodes& axes) {
  const Sum sum(address);
  if (sum.constant != 0 || sum.terms.size() != axes.size()) return false;
  i64 stride = 1;
  for (std::size_t digit = 0; digit < axes.size(); ++digit) {
    const auto next = std::find_if(axes.begin(), axes.end(), [&](Node axis) { return sum.factor_of(axis) == stride; });
    if (next == axes.end()) return false;
    stride *= extent_of(*next);
  }
  return true;
}

/// The load that memory order should follow: of those that move with all of `axes`, the largest, then the newest.
TINYGRAD_OUTLINE inline Node leading_load(const Nodes& loads, AxisSet axes) {
  Node best;
  const auto rank = [](Node access) { return std::pair(buffer_elements(access[0]), buffer_id(access[0])); };
  for (const Node access : loads) {
    if ((access[1]->axes & axes) == axes && (!best || rank(access) > rank(best))) best = access;
  }
  return best;
}

/// Orders `axes` so that `address` moves least along the last.
TINYGRAD_OUTLINE inline void sort_by_stride(Nodes& axes, Node address) {
  std::vector<double> strides;
  for (const Node axis : axes) strides.push_back(mean_stride(address, axis));
  for (std::size_t i = 1; i < axes.size(); ++i) {
    for (std::size_t j = i; j > 0 && strides[j - 1] < strides[j]; --j) {
      std::swap(strides[j - 1], strides[j]);
      std::swap(axes[j - 1], axes[j]);
    }
  }
}

/// Whether a reduction reads memory better along its last inner axis than along its last outer one.
TINYGRAD_OUTLINE inline bool runs_along_inner(const Kernel& kernel) {
  if (kernel.inner.empty() || kernel.outer.empty()) return !kernel.inner.empty();
  constexpr double typical_lanes = 8;
  const auto loads_per_element = [&](Node axis) {
    const double lanes = std::min(static_cast<double>(extent_of(axis)), typical_lanes);
    double loads = 1;
    for (const Node access : kernel.find(Op::load)) {
      if ((access->axes & axis_set(kernel.inner)) == 0) continue;
      const bool one_load =
          !depends_on(access, axis) || (stride_along(access[1], axis) == 1 && !depends_on(access[2], axis));
      loads += one_load ? 1 : lanes;
    }
    return loads / lanes;
  };
  const double joining_lanes = typical_lanes / static_cast<double>(volume(kernel.inner));
  return loads_per_element(kernel.inner.back()) + joining_lanes < loads_per_element(kernel.outer.back());
}

/// Roughly, the vector instructions that evaluating each of `nodes` once takes.
inline int work_of(const Nodes& nodes) {
  int work = 0;
  for (const Node node : nodes) work += node->op == Op::load ? 1 : info(node->op).work;
  return work;
}

}  // namespace tinygrad::detail
