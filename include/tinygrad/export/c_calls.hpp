// An exported step as a plain list of calls, after the declarations of its buffers.
#pragma once

#include <string>

#include "tinygrad/export/c_kernels.hpp"
#include "tinygrad/export/state_layout.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// The array that holds a tensor's first value in the source.
inline std::string embedded_name(const ExportedBuffer& buffer) { return "Data_" + buffer.name; }

/// Writes the body of one function, which has `state` and, if it needs it, `workspace`.
class CallWriter {
 public:
  explicit CallWriter(const ExportLayout& layout) : layout_(layout), is_used_(layout.buffers.size()) {}

  void add_line(const std::string& line) { body_ += text_of("  ", line, "\n"); }

  /// The identifier of a buffer, which is then declared.
  const std::string& name_of(int buffer) { return use(buffer).name; }

  /// Returns the text of each.
  Vector<std::string> add_calls(const PlacedProgram& placed, Calls calls, bool timed) {
    Vector<std::string> listing;
    if (timed && !calls.empty()) body_ += "  struct watch watch = start_watch();\n";
    for (const Program::Call& call : calls) {
      const std::string function = ExportedKernels::function_of(placed.program->kernel_of(call), call.kind);
      listing.push_back(text_of(function, "(", comma_separated(arguments_of(placed, call)), ")"));
      body_ += text_of("  ", listing.back(), ";\n");
      if (timed) body_ += text_of("  lap(&watch, \"", function, "\");\n");
    }
    return listing;
  }

  void add_ending(u64 draws) {
    for (const auto [to, from] : layout_.copies) {
      const bool clears = from == ExportLayout::none;
      body_ += text_of(clears ? "  memset(" : "  memcpy(", use(to).name, ", ", clears ? "0" : use(from).name, ", ",
                       use(to).bytes, ");\n");
    }
    if (draws > 0) body_ += text_of("  *", use(layout_.random_state).name, " += ", draws * golden_ratio, "ULL;\n");
  }

  [[nodiscard]] bool uses(int buffer) const { return is_used_[buffer]; }

  [[nodiscard]] std::string text() const {
    std::string text;
    for (int i = 0; i < is_used_.size(); ++i) {
      if (is_used_[i]) text += declaration(layout_.buffers[i]);
    }
    if (uses_scratch_) text += text_of("  char* const scratch = (char*)workspace + ", layout_.scratch_start, ";\n");
    return text_of(text, text.empty() ? "" : "\n", body_);
  }

 private:
  using Home = ExportedBuffer::Home;

  const ExportedBuffer& use(int buffer) {
    is_used_[buffer] = true;
    return layout_.buffers[buffer];
  }

  Vector<std::string> arguments_of(const PlacedProgram& placed, const Program::Call& call) {
    const GeneratedKernel& kernel = placed.program->kernel_of(call);
    Vector<std::string> arguments;
    for (int i = 0; i < call.arguments.size(); ++i) {
      const ExportedBuffer& buffer = use(placed.buffer_at(call.arguments[i]));
      const GeneratedKernel::Argument& parameter = kernel.arguments[i];
      const i64 start = placed.offset_at(call.arguments[i]) / bytes_of(buffer.dtype);
      // A kernel takes bools as bytes, and each half of a prepared one gets any buffer for those that it does not use.
      const bool is_cast =
          parameter.dtype != buffer.dtype || (buffer.dtype == DType::boolean && buffer.home == Home::parameter);
      const std::string cast =
          is_cast ? text_of("(", parameter.is_written ? "" : "const ", c_element_type(parameter.dtype), "*)") : "";
      arguments.push_back(text_of(cast, buffer.name, start == 0 ? "" : text_of(" + ", start)));
    }
    if (kernel.scratch_bytes == 0) return arguments;
    const bool only_packs = call.kind == CallKind::pack_weights;
    uses_scratch_ = uses_scratch_ || !only_packs;
    arguments.push_back(only_packs ? "(char*)state" : "scratch");
    return arguments;
  }

  static std::string declaration(const ExportedBuffer& buffer) {
    if (buffer.home == Home::parameter) return "";
    const std::string type = c_element_type(buffer.dtype);
    const std::string base = buffer.home == Home::state ? "state" : "workspace";
    const std::string place = buffer.home == Home::source ? embedded_name(buffer)
                                                          : text_of("AT(", type, ", ", base, ", ", buffer.offset, ")");
    const KeptTensor* tensor = buffer.tensor;
    const bool is_constant = tensor != nullptr && !tensor->changes();
    const std::string note =
        tensor != nullptr ? text_of(tensor->value->shape) : text_of(buffer.bytes / bytes_of(buffer.dtype));
    return text_of("  ", is_constant ? "const " : "", type, "* const ", buffer.name, " = ", place, "; /* ", note,
                   " */\n");
  }

  const ExportLayout& layout_;
  Vector<bool> is_used_;
  bool uses_scratch_ = false;
  std::string body_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
