// Looking at a model and at a step, without running either.
#pragma once

#include <string>
#include <utility>

#include "tinygrad/nn/names.hpp"
#include "tinygrad/tensor/jit.hpp"

namespace tinygrad {
namespace detail {

TINYGRAD_API std::string summary_of(ModuleWalk walk);

}  // namespace detail

/// The operations that `f`, a callable or a `jit` function, would perform on such arguments, in a box for each kernel.
/// It is text for Graphviz's `dot`. Nothing runs or compiles.
template <class Callable, class... Examples>
std::string to_graphviz(Callable&& f, const TensorNames& names, const Examples&... examples) {
  const auto function = jit(std::forward<Callable>(f));
  const detail::typed::Traced traced = traced_call(function, examples...);
  return detail::draw_recorded(named_cells(names), traced.arguments, traced.callable);
}

namespace nn {

/// A table of a module's tensors with their types, shapes and counts, and then the totals. It computes no value.
template <class Module>
std::string summary(const Module& module) {
  return detail::summary_of([&](detail::Visitor visitor) { visitor.visit("", module); });
}

}  // namespace nn
}  // namespace tinygrad
