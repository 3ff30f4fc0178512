// The table through which an export loads and saves its state.
#pragma once

#include <algorithm>
#include <string>

#include "tinygrad/compiler/render/c_expression.hpp"
#include "tinygrad/export/state_layout.hpp"
#include "tinygrad/io/dtype_names.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// Every name that a file may hold. It has no pointers, so that it lies in read-only memory however it is linked.
inline std::string c_entry_table(const ExportLayout& layout, const Vector<std::string>& unused) {
  Vector<std::string> rows;
  std::size_t longest = std::string_view("data_offsets").size();
  int most_axes = 1;
  const auto add_row = [&](const std::string& name, const std::string& rest) {
    rows.push_back(text_of("  {", c_string_literal(name), ", ", name.size(), ", ", rest, "},\n"));
    longest = std::max(longest, name.size());
  };
  for (const ExportedBuffer& buffer : layout.buffers) {
    if (buffer.tensor == nullptr || buffer.home != ExportedBuffer::Home::state) continue;
    const Ints& shape = buffer.tensor->value->shape;
    Vector<std::string> extents;
    for (const i64 extent : shape.empty() ? Ints{0} : shape) extents.push_back(text_of(extent));
    const std::string rest =
        text_of(rows.size(), ", \"", io::name_in(&io::DTypeNames::safetensors, buffer.dtype), "\", ", shape.size(),
                ", {", comma_separated(extents), "}, ", buffer.offset, ", ", buffer.bytes);
    for (const std::string& key : buffer.tensor->keys) add_row(key, rest);
    most_axes = std::max(most_axes, shape.size());
  }
  const std::string passed_over = "-1, \"\", 0, {0}, 0, 0";
  for (const std::string& name : unused) add_row(name, passed_over);

  std::string text = text_of("\nenum { EntryCount = ", rows.size(), ", LongestText = ", longest + 1,
                             ", MostAxes = ", most_axes, " };\n");
  text += R"c(
/* `same_as` is the first entry for the same tensor, or -1 for one that the step does not use. */
static const struct Entry {
  char name[LongestText]; size_t length; int same_as; char type[5]; int rank; u64 shape[MostAxes]; size_t offset, bytes;
} Entries[] = {
)c";
  add_row("", passed_over);  // C has no empty arrays.
  for (const std::string& row : rows) text += row;
  return text + "};\n";
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
