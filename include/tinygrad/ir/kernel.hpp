// A kernel before tiling: a loop nest and its stores. The scheduler makes these; each tiling reads them.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <string_view>

#include "tinygrad/ir/scalar.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

enum class Form : std::uint8_t {
  map,            ///< no inner axes
  reduce,         ///< `reduce` nodes combine over the inner axes, in as many passes as they nest
  contraction,    ///< a reduce whose one `reduce` node sums a product
  scan,           ///< a `scan` node runs along the inner axis
  scatter,        ///< stores go where data says, in the order of the inner axes
  sort,           ///< an `argsort` node orders the inner axis
  attention,      ///< `attention` nodes, which say what the inner axes are
  block_product,  ///< one `block_product` node, which says what the inner axes are
  routine,        ///< a `routine` node, whose writer is its tiling
  collective,     ///< no code: the ranks exchange its one buffer in place
};

inline constexpr std::string_view form_names[] = {"map",  "reduce",    "contraction",   "scan",    "scatter",
                                                  "sort", "attention", "block_product", "routine", "collective"};

/// Whether the kernel is one product and an epilogue.
constexpr bool multiplies(Form form) { return form == Form::contraction || form == Form::block_product; }

/// How much of a kernel is invariant from one run to the next, as work on weights is in inference.
enum class Invariance : std::uint8_t { none, operand_b, all };

struct Store {
  Node target;  ///< a `load`, naming the place
  Node value;

  [[nodiscard]] Node buffer() const { return target.buffer(); }
  [[nodiscard]] Node address() const { return target.address(); }
  friend bool operator==(const Store&, const Store&) = default;
};

/// Says that the points from `count` on along `axis` may be skipped: they store only padding, and add nothing to a sum.
/// A kernel is right without its limits. The count of an inner axis may depend on outer axes, and may be negative.
struct Limit {
  Node axis;
  Node count;

  friend bool operator==(const Limit&, const Limit&) = default;
};

using Limits = Vector<Limit>;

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
    rewriter.replace(axis, axis == axes[0] ? flat / stride : flat / stride % extent_of(axis));
  }
  return rewriter;
}

/// A loop nest cut into pieces: each takes one value of the axes before `position`, `length` values of the axis at
/// `position`, and all of the axes after it.
struct Cut {
  int position;
  i64 length;
};

/// The cut whose pieces have about `points` points. For axes of 8 x 100 x 30 and 600 points, it is {1, 20}.
inline Cut cut_nest(const Nodes& axes, i64 points) {
  int position = axes.size() - 1;
  for (; position > 0 && extent_of(axes[position]) < points; --position) {
    points = ceil_div(points, extent_of(axes[position]));
  }
  return {position, even_piece(extent_of(axes[position]), points)};
}

/// Points of the outer axes are independent. Axes are listed outermost first, have ids below `most_axes`, and none
/// has extent 1. All loads of a point happen before its stores.
struct Kernel {
  static constexpr int most_axes = 32;

  Form form = Form::map;
  Nodes outer;
  Nodes inner;
  Vector<Store> stores;
  Limits limits = {};
  Invariance invariance = Invariance::none;
  int group = 0;         ///< in its schedule
  int shared_b = -1;     ///< the same for the products of a schedule that have one B, if they are several
  bool is_band = false;  ///< it runs once for each of several parts of its tensors

  /// Whether B is packed by a launch of its own, for this kernel and others or for many runs.
  [[nodiscard]] bool packs_b_apart() const { return invariance == Invariance::operand_b || shared_b >= 0; }

  [[nodiscard]] Graph& graph() const { return stores[0].target.graph(); }
  [[nodiscard]] Nodes axes() const { return joined(outer, inner); }
  [[nodiscard]] bool is_inner(const Store& store) const { return (store.target->axes & axis_set(inner)) != 0; }

  /// The nodes with operation `op` that the stores read.
  [[nodiscard]] TINYGRAD_OUTLINE Nodes find(Op op) const {
    Nodes found = nodes();
    found.erase_if([op](Node node) { return node->op != op; });
    return found;
  }

  [[nodiscard]] TINYGRAD_OUTLINE Nodes nodes() const {
    Nodes roots;
    roots.reserve(4 * stores.size());
    for (const Store& store : stores) {
      roots.push_back(store.value);
      roots.append(store.target->operands);
    }
    for (const Limit& limit : limits) roots.push_back(limit.count);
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
      if (!buffers.contains(store.buffer())) buffers.push_back(store.buffer());
    }
    return buffers;
  }

  /// A store whose mask turns false is dropped, and so is a limit whose axis turns into anything else.
  TINYGRAD_OUTLINE void rewrite(Rewriter& rewriter) {
    for (Store& store : stores) store = {rewriter(store.target), rewriter(store.value)};
    stores.erase_if([](const Store& store) { return store.target->op != Op::load; });
    for (Limit& limit : limits) limit = {rewriter(limit.axis), rewriter(limit.count)};
    limits.erase_if([](const Limit& limit) { return limit.axis->op != Op::axis; });
  }

  [[nodiscard]] TINYGRAD_OUTLINE Limits limits_on(const Nodes& some) const {
    Limits found = limits;
    found.erase_if([&](const Limit& limit) { return !some.contains(limit.axis); });
    return found;
  }
  [[nodiscard]] bool is_limited(const Nodes& some) const { return !limits_on(some).empty(); }

  /// Where a loop over `axis` may stop.
  [[nodiscard]] TINYGRAD_OUTLINE Node end_of(Node axis) const {
    const Limits found = limits_on({axis});
    return found.empty() ? index_constant(graph(), extent_of(axis)) : found[0].count;
  }

  /// Whether a point is within the limits on `some` of the axes.
  [[nodiscard]] TINYGRAD_OUTLINE Node is_live(const Nodes& some) const {
    Node live = truth(graph(), true);
    for (const Limit& limit : limits_on(some)) live = live & (limit.axis < limit.count);
    return live;
  }

  /// How many positions of the loop nest over `some` of the axes reach to its last live point.
  [[nodiscard]] TINYGRAD_OUTLINE Node live_span(const Nodes& some) const {
    Node last = index_constant(graph(), 0);
    for (const Node axis : some) last = last * extent_of(axis) + end_of(axis) - 1;
    return last + 1;
  }

  /// False if all the `count` positions from `first` on, of the loop nest over `some` of the axes, are beyond a limit.
  [[nodiscard]] TINYGRAD_OUTLINE Node has_live_point(const Nodes& some, Node first, i64 count) const {
    Node live = truth(graph(), true);
    i64 period = volume(some);
    for (const Node axis : some) {
      const i64 stride = period / extent_of(axis);
      const Node wraps = axis == some[0] ? truth(graph(), false) : first % period + count > period;
      if (is_limited({axis})) live = live & ((first % period < end_of(axis) * stride) | wraps);
      period = stride;
    }
    return live;
  }

  [[nodiscard]] int unused_axis_id() const { return std::countr_one(axis_set(axes())); }
};

TINYGRAD_OUTLINE inline Nodes find_in(Node root, Op op) {
  Nodes found = reachable({root});
  found.erase_if([op](Node node) { return node->op != op; });
  return found;
}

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
TINYGRAD_OUTLINE inline Optional<i64> stride_along(Node address, Node axis) {
  const Sum sum(address);
  for (const Term& term : sum.terms) {
    if (term.atom != axis && depends_on(term.atom, axis)) return std::nullopt;
  }
  return sum.factor_of(axis);
}

/// Whether all indices among `nodes` see the two axes only as `high * ratio + low`.
TINYGRAD_OUTLINE inline bool run_together(const Nodes& nodes, Node high, i64 ratio, Node low) {
  for (const Node node : nodes) {
    if (!node->operands.contains(high) && !node->operands.contains(low)) continue;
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
  const Optional<i64> exact = stride_along(address, axis);
  const i64 steps = exact ? 1 : extent_of(axis) - 1;
  return std::abs(static_cast<double>(exact ? *exact : at(steps) - at(0))) / static_cast<double>(steps);
}

/// Whether `address` visits 0, ..., n - 1 once each as `axes` run.
TINYGRAD_OUTLINE inline bool is_dense(Node address, const Nodes& axes) {
  const Sum sum(address);
  if (sum.constant != 0 || sum.terms.size() != axes.size()) return false;
  i64 stride = 1;
  for (int digit = 0; digit < axes.size(); ++digit) {
    const int next = position_where(axes, [&](Node axis) { return sum.factor_of(axis) == stride; });
    if (next < 0) return false;
    stride *= extent_of(axes[next]);
  }
  return true;
}

/// The load that memory order should follow: of those that move with all of `axes`, the largest, then the newest.
TINYGRAD_OUTLINE inline Node leading_load(const Nodes& loads, AxisSet axes) {
  Node best;
  const auto is_better = [](Node buffer, Node other) {
    if (buffer_elements(buffer) != buffer_elements(other)) return buffer_elements(buffer) > buffer_elements(other);
    return buffer_id(buffer) > buffer_id(other);
  };
  for (const Node access : loads) {
    if ((access.address()->axes & axes) != axes) continue;
    if (!best || is_better(access.buffer(), best.buffer())) best = access;
  }
  return best;
}

/// Orders `axes` so that `address` moves least along the last.
TINYGRAD_OUTLINE inline void sort_by_stride(Nodes& axes, Node address) {
  Vector<double> strides;
  for (const Node axis : axes) strides.push_back(mean_stride(address, axis));
  Nodes sorted;
  for (const int position : sorted_positions(axes.size(), [&](int a, int b) { return strides[a] > strides[b]; }))
    sorted.push_back(axes[position]);
  axes = std::move(sorted);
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
          !depends_on(access, axis) || (stride_along(access.address(), axis) == 1 && !depends_on(access.mask(), axis));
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
TINYGRAD_END_COLD
