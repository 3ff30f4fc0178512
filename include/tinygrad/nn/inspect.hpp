// Looking at a model and at a step, without running either.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "tinygrad/io/messages.hpp"
#include "tinygrad/nn/names.hpp"
#include "tinygrad/tensor/jit.hpp"

namespace tinygrad {
namespace detail {

inline std::string with_commas(i64 count) {
  std::string digits = text_of(count);
  for (std::size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, ",");
  return digits;
}

/// Name, type, shape, count and note. The counts align to the right.
using SummaryRow = std::array<std::string, 5>;

inline std::string aligned_rows(const std::vector<SummaryRow>& rows) {
  constexpr std::size_t count_column = 3;
  std::array<std::size_t, 5> widths = {};
  for (const SummaryRow& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], code_points_in(row[i]));
  }
  std::string text;
  for (const SummaryRow& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string gap(widths[i] - code_points_in(row[i]), ' ');
      text += text_of(i == count_column ? gap + row[i] : row[i] + gap, "  ");
    }
    text.resize(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

TINYGRAD_OUTLINE inline std::string summary_of(const ModuleWalk& walk) {
  std::vector<SummaryRow> rows{{"tensor", "type", "shape", "count", ""}};
  std::unordered_map<const Cell*, std::string> seen;
  i64 trained = 0;
  i64 others = 0;
  i64 bytes = 0;
  walk(Visitor([&](const std::string& name, const Ref<Cell>& cell) {
    const Var x = read(cell);
    const auto [first, is_new] = seen.try_emplace(cell.get(), io::printable(name));
    const std::string note = !is_new ? "tied to " + first->second : requires_grad(cell) ? "" : "not trained";
    rows.push_back({io::printable(name), text_of(x.dtype()), text_of(x.shape()), with_commas(x.numel()), note});
    if (!is_new) return;
    (requires_grad(cell) ? trained : others) += x.numel();
    bytes += x.numel() * bytes_of(x.dtype());
  }));
  return text_of(aligned_rows(rows), with_commas(trained), " parameters and ", with_commas(others),
                 " other values, in ", with_commas(bytes), " bytes\n");
}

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
