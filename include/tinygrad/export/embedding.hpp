// Tensors' values as C arrays, and the loading of a state from them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "tinygrad/base/element.hpp"
#include "tinygrad/export/c_calls.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// Narrow floats are written as their bits. Others read back as the same bits, except for the payload of a NaN.
inline std::string c_array(const ExportedBuffer& buffer, const std::byte* data) {
  constexpr i64 per_line = 8;
  Prelude spelling(portable_c_dialect);
  const DType stored = is_narrow_float(buffer.dtype) ? DType::u16 : buffer.dtype;
  const i64 count = buffer.bytes / bytes_of(stored);
  std::string text = text_of("\nstatic _Alignas(", ExportLayout::alignment, ") const ", c_element_type(stored), " ",
                             embedded_name(buffer), "[", std::max<i64>(count, 1), "] = {");
  for (i64 i = 0; i < count; ++i) {
    text += i % per_line == 0 ? "\n  " : " ";
    text += spelling.literal(element_at(data, stored, i).as(stored));
    text += ',';
  }
  return text + (count == 0 ? "0};\n" : "\n};\n");
}

inline bool is_all_zeros(const std::byte* data, i64 bytes) {
  const std::string_view text(reinterpret_cast<const char*>(data), static_cast<std::size_t>(bytes));
  return text.find_first_not_of('\0') == std::string_view::npos;
}

struct EmbeddedValues {
  std::string arrays;
  std::string loading;  ///< statements that fill `state`
};

/// The constants that `is_used`, and with `whole_state` what the state starts from too. Zeros take no room.
inline EmbeddedValues embed_values(const ExportLayout& layout, bool whole_state, FunctionRef<bool(int)> is_used) {
  EmbeddedValues embedded;
  for (int position = 0; position < layout.buffers.size(); ++position) {
    const ExportedBuffer& buffer = layout.buffers[position];
    const bool is_constant = buffer.home == ExportedBuffer::Home::source;
    if (buffer.tensor == nullptr || !(is_constant ? is_used(position) : whole_state)) continue;
    const std::shared_ptr<const void> memory = host_view(Var(buffer.tensor->value));
    const auto* data = static_cast<const std::byte*>(memory.get());
    const bool is_zero = is_all_zeros(data, buffer.bytes);
    if (is_constant || !is_zero) embedded.arrays += c_array(buffer, data);
    if (is_constant) continue;
    embedded.loading += text_of(is_zero ? "  memset" : "  memcpy", "(AT(char, state, ", buffer.offset, "), ",
                                is_zero ? "0" : embedded_name(buffer), ", ", buffer.bytes, ");\n");
  }
  return embedded;
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
