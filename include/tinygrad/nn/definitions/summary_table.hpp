// The table that `nn::summary` gives.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <string>

#include "tinygrad/base/utf8.hpp"
#include "tinygrad/io/messages.hpp"
#include "tinygrad/nn/inspect.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

inline std::string with_commas(i64 count) {
  std::string digits = text_of(count);
  for (std::size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, ",");
  return digits;
}

/// Name, type, shape, count and note. The counts align to the right.
using SummaryRow = std::array<std::string, 5>;

inline std::string aligned_rows(const Vector<SummaryRow>& rows) {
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

TINYGRAD_API std::string summary_of(ModuleWalk walk) {
  Vector<SummaryRow> rows{{"tensor", "type", "shape", "count", ""}};
  HashMap<const Cell*, std::string> seen;
  i64 trained = 0;
  i64 others = 0;
  i64 bytes = 0;
  walk(Visitor([&](const std::string& name, const Ref<Cell>& cell) {
    const Var x = read(cell);
    const auto [first_name, is_new] = seen.insert(cell.get());
    if (is_new) first_name = io::printable(name);
    const std::string note = !is_new ? "tied to " + first_name : requires_grad(cell) ? "" : "not trained";
    rows.push_back({io::printable(name), text_of(x.dtype()), text_of(x.shape()), with_commas(x.numel()), note});
    if (!is_new) return;
    (requires_grad(cell) ? trained : others) += x.numel();
    bytes += x.numel() * bytes_of(x.dtype());
  }));
  return text_of(aligned_rows(rows), with_commas(trained), " parameters and ", with_commas(others),
                 " other values, in ", with_commas(bytes), " bytes\n");
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
