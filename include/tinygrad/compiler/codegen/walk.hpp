// What every tiling walks a kernel with: points of its loop nest, and the statements that they become.
#pragma once

#include <algorithm>

#include "tinygrad/compiler/codegen/elementary.hpp"
#include "tinygrad/ir/kernel.hpp"
#include "tinygrad/ir/loops.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// Values for a kernel's axes.
class Point {
 public:
  /// An axis of extent 1 is a constant, and takes no value.
  [[nodiscard]] Point with(Node axis, Node value) const {
    Point point = *this;
    if (is_constant(axis)) return point;
    point.axes_.push_back(axis);
    point.values_.push_back(value);
    return point;
  }

  /// With `axes` at position `flat` of their loop nest.
  [[nodiscard]] Point with_flat(const Nodes& axes, Node flat) const {
    Point point = *this;
    Rewriter decode(flat.graph());
    bind_flat(decode, axes, flat);
    for (const Node axis : axes) point = point.with(axis, decode(axis));
    return point;
  }

  /// With a loop opened for each of `axes`.
  [[nodiscard]] Point with_loops(FunctionBuilder& builder, Span<const Node> axes, int unroll = 0) const {
    Point point = *this;
    for (const Node axis : axes) {
      point = point.with(axis, builder.loop(extent_of(axis), static_cast<int>(std::min<i64>(unroll, extent_of(axis)))));
    }
    return point;
  }

  /// The same, with each loop ending at its limit in `kernel`.
  [[nodiscard]] Point with_live_loops(FunctionBuilder& builder, const Kernel& kernel, Span<const Node> axes,
                                      int unroll = 0) const {
    Point point = *this;
    for (const Node axis : axes) {
      const auto unrolled = static_cast<int>(std::min<i64>(unroll, extent_of(axis)));
      point = point.with(axis, builder.loop(builder.index(0), point(kernel.end_of(axis)), unrolled));
    }
    return point;
  }

  /// Where `valid` is false, the point lies outside the kernel: it touches no memory, and its values mean nothing.
  [[nodiscard]] Point only_if(Node valid) const {
    Point point = *this;
    if (!is_true(valid)) point.valid_ = valid_ ? valid_ & valid : valid;
    return point;
  }

  TINYGRAD_OUTLINE Node operator()(Node x) const { return rewriter(x.graph())(x); }

  /// `x` here, or 0 if the point lies outside.
  [[nodiscard]] Node or_zero(Node x) const {
    return !valid_ || x->op == Op::load ? (*this)(x) : select(valid_, (*this)(x), 0);
  }

  [[nodiscard]] TINYGRAD_OUTLINE Vector<Store> operator()(Vector<Store> stores) const {
    if (stores.empty()) return stores;
    Rewriter here = rewriter(stores[0].target.graph());
    for (Store& store : stores) store = {here(store.target), here(store.value)};
    return stores;
  }

 private:
  [[nodiscard]] Rewriter rewriter(Graph& graph) const {
    const auto mask_loads = [valid = valid_](Node node) { return node->op == Op::load ? masked(node, valid) : node; };
    Rewriter here(graph, valid_ ? Rewriter::Rule(mask_loads) : Rewriter::Rule());
    for (int i = 0; i < axes_.size(); ++i) here.replace(axes_[i], values_[i]);
    return here;
  }

  Nodes axes_;  ///< may also hold reductions, whose values are then their accumulators
  Nodes values_;
  Node valid_;
};

inline Span<const Node> all_but_last(const Nodes& axes) { return {axes.data(), axes.size() - 1}; }

inline Node start_of(Node sum) { return constant(sum.graph(), identity_of(combiner_of(sum), sum.dtype())); }

/// Only a contraction fuses its products into its sum. A product that the user wrote is rounded, as if it were stored.
inline Node combined(Form form, Node sum, Node total, Node term) {
  const bool multiply_add = form == Form::contraction && term->op == Op::mul && is_float(term.dtype());
  return multiply_add ? fused(term[0], term[1], total) : apply(combiner_of(sum), total, term);
}

inline Node extract(Node vector, Node lane) {
  if (vector->type.lanes == 1) return vector;
  return vector.graph().make(Op::extract, {vector.dtype()}, {vector, lane});
}

/// One statement. It has `strands` like parts, whose instructions are to alternate.
inline void write(FunctionBuilder& builder, const Vector<Store>& writes, int strands = 1) {
  Nodes targets;
  Nodes values;
  for (const auto& [target, value] : writes) {
    targets.push_back(target);
    values.push_back(value);
  }
  builder.assign(std::move(targets), std::move(values), strands);
}

/// Memory that a kernel's first entry fills for the others. It is passed after the kernel's own arguments.
inline Node add_workspace(LoopProgram& program, Graph& graph, DType dtype, i64 elements) {
  program.workspace = make_buffer(graph, program.arguments.size(), dtype, elements);
  return program.arguments.push_back(program.workspace);
}

inline Node add_scratch(LoopProgram& program, Graph& graph, DType dtype, i64 elements) {
  return program.scratch.push_back(make_buffer(graph, program.scratch.size(), dtype, elements, Space::scratch));
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
