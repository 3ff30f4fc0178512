// The `main` that an export may have: it runs the step on raw arguments from files, and prints the results.
#pragma once

#include <string>

#include "tinygrad/base/text.hpp"
#include "tinygrad/export/c_calls.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// Narrow floats show as their bits.
inline std::string c_show(DType dtype, int position) {
  const std::string_view how = is_narrow_float(dtype) ? R"(unsigned, "0x%04x")"
                               : is_float(dtype)      ? R"(double, "%.9g")"
                               : is_signed(dtype)     ? R"(long long, "%lld")"
                                                      : R"(unsigned long long, "%llu")";
  return text_of(" \\\n  SHOW(", c_element_type(dtype), ", ", position, ", ", how, ");");
}

/// `parameters` are the step's `arguments`, and then its results.
inline std::string main_program(const std::string& name, Span<const ExportedBuffer> parameters, int arguments,
                                Weights weights, const std::string& weights_file) {
  std::string bytes;
  std::string pointers;
  std::string shows;
  for (int i = 0; i < parameters.size(); ++i) {
    bytes += text_of(parameters[i].bytes, ", ");
    pointers += text_of(", memory[", i, "]");
    if (i >= arguments) shows += c_show(parameters[i].dtype, i);
  }
  const std::string macros = in_upper_case(name);
  std::string text =
      text_of("\nenum { Arguments = ", arguments, ", HasWeights = ", weights != Weights::none ? 1 : 0, " };\n");
  text += text_of("static const size_t Bytes[] = {", bytes, macros, "_STATE_BYTES, ", macros, "_WORKSPACE_BYTES};\n");
  text += text_of("#define DEFAULT_LOAD ", weights == Weights::file ? c_string_literal(weights_file) : "NULL", '\n');
  text += text_of("#define RUN_STEP ", name, "_run(memory[State], memory[Workspace]", pointers, ")\n");
  text += text_of("#define SHOW_RESULTS", shows, '\n');
  return text + named_for(name, c_pieces::main);
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
