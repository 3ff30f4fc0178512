// Metal source in, C++ for the host out, with what each kernel declares. It rejects what C++ has and Metal lacks.
#pragma once

#include <algorithm>
#include <cctype>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tinygrad/base/error.hpp"
#include "tinygrad/base/posix_file.hpp"
#include "tinygrad/runtime/cpu/toolchain/spawned_compiler.hpp"

namespace metal_fake {

using tinygrad::detail::i64;
using tinygrad::detail::leading_number;
using tinygrad::detail::take_field;
using tinygrad::detail::text_of;

constexpr i64 buffer_slots = 31;
constexpr i64 max_threads = 1024;

/// Becomes the NSError of a failed compilation.
template <class... Parts>
[[noreturn]] void reject(const Parts&... parts) {
  tinygrad::detail::fail("program_source", "error: ", parts...);
}

struct Kernel {
  std::vector<i64> slots;
  i64 threads = max_threads;
};

class Shader {
 public:
  /// Beside each kernel, an entry with this ending stores its bytes of threadgroup memory in its one argument.
  static constexpr std::string_view measure_suffix = "_threadgroup_bytes";

  explicit Shader(const std::string& source) {
    split(source);
    for (std::size_t at = 0; at < tokens_.size(); ++at) {
      if (word(at) == "kernel") at = read_kernel(at);
      if (declares_threadgroup_variable(at)) reject("threadgroup variables may be declared only in a kernel");
    }
    for (std::size_t at = 0; at < tokens_.size(); ++at) {
      check_word(at);
      host_text += tokens_[at].before + tokens_[at].text;
    }
    host_text += '\n' + entries_;
  }

  std::string host_text;
  std::map<std::string, Kernel> kernels;
  bool uses_matrices = false;

 private:
  struct Token {
    std::string before;  ///< white space, and what is inserted
    std::string text;    ///< a word, or one other character
  };

  static bool is_in_word(char letter) { return std::isalnum(static_cast<unsigned char>(letter)) || letter == '_'; }

  void split(std::string_view rest) {
    std::string space;
    while (!rest.empty()) {
      std::size_t length = 1;
      if (rest.starts_with("//")) {
        length = std::min(rest.find('\n'), rest.size());
      } else if (std::isspace(static_cast<unsigned char>(rest[0]))) {
        space += rest[0];
      } else {
        while (is_in_word(rest[0]) && length < rest.size() && is_in_word(rest[length])) ++length;
        tokens_.push_back({std::exchange(space, {}), std::string(rest.substr(0, length))});
      }
      rest.remove_prefix(length);
    }
  }

  [[nodiscard]] std::string_view word(std::size_t at) const {
    return at < tokens_.size() ? std::string_view(tokens_[at].text) : "";
  }

  [[nodiscard]] std::size_t next(std::size_t at, std::string_view wanted) const {
    while (at < tokens_.size() && word(at) != wanted) ++at;
    if (at >= tokens_.size()) reject("expected '", wanted, "'");
    return at;
  }

  /// Such as i8 and f32x4.
  static bool is_generated_type(std::string_view name) {
    if (name.empty() || std::string_view("fiu").find(name[0]) == std::string_view::npos) return false;
    const std::string_view bits = name.substr(1, name.find('x') - 1);
    return bits == "8" || bits == "16" || bits == "32" || bits == "64";
  }

  [[nodiscard]] bool has_address_space(std::size_t type) const {
    const std::string_view space = word(word(type - 1) == "const" ? type - 2 : type - 1);
    return space == "device" || space == "constant" || space == "threadgroup" || space == "thread";
  }

  void check_word(std::size_t at) {
    const std::string_view text = word(at);
    if (text == "long" && word(at + 1) == "long") reject("'long long' is not supported in Metal");
    if (text == "double" || text == "goto" || text == "_Float16" || text.starts_with("__builtin_")) {
      reject("'", text, "' is not supported in Metal");
    }
    if (text == "vertex" || text == "fragment") reject("'", text, "' is a keyword");
    if (text == "include" && word(at - 1) == "#" && word(at + 2) != "metal_stdlib") reject("file not found");
    if (text == "*" && is_generated_type(word(at - 1)) && !has_address_space(at - 1)) {
      reject("pointer type must have explicit address space qualifier");
    }
    uses_matrices = uses_matrices || text == "simdgroup_multiply_accumulate";
  }

  /// `at` is the keyword. Returns the closing brace.
  std::size_t read_kernel(std::size_t at) {
    if (word(at + 1) != "void" || word(at + 3) != "(") reject("expected 'kernel void NAME('");
    const std::string name(word(at + 2));
    Kernel& kernel = kernels[name];
    if (word(at - 6) == "max_total_threads_per_threadgroup") kernel.threads = leading_number(word(at - 4));
    if (kernel.threads < 1 || kernel.threads > max_threads) reject("max_total_threads_per_threadgroup is out of range");
    const std::size_t body = next(at, "{");
    entries_ += text_of("SIMT_ENTRY(", name, ", ", name, '(', read_parameters(at + 4, body - 1, kernel), "))\n");

    std::string bytes = "0";
    at = body;
    for (int depth = 1; depth > 0;) {
      if (++at == tokens_.size()) reject("expected '}'");
      depth += (word(at) == "{") - (word(at) == "}");
      if (declares_threadgroup_variable(at)) bytes += " + " + share(at);
    }
    entries_ += text_of("SIMT_ENTRY(", name, measure_suffix, ", *(long*)arguments[0] = ", bytes, ")\n");
    return at;
  }

  /// Returns the arguments to call the kernel with.
  std::string read_parameters(std::size_t at, std::size_t end, Kernel& kernel) const {
    std::string arguments;
    while (at < end) {
      const std::size_t attribute = next(at, "[") + 2;
      if (!arguments.empty()) arguments += ", ";
      if (word(attribute) == "buffer") {
        const i64 slot = leading_number(word(attribute + 2));
        if (slot >= buffer_slots) reject("'buffer' attribute parameter is out of bounds: must be between 0 and 30");
        if (std::count(kernel.slots.begin(), kernel.slots.end(), slot) > 0) reject("buffer ", slot, " is taken");
        const std::string_view space = word(word(at) == "const" ? at + 1 : at);
        if (space != "device" && space != "constant") reject("a buffer needs the device or constant address space");
        kernel.slots.push_back(slot);
        arguments += text_of("metal::host::Slot{arguments[", slot, "]}");
      } else {
        arguments += text_of("metal::host::", word(attribute), "()");
      }
      at = next(attribute, "]") + 3;
    }
    return arguments;
  }

  /// As opposed to a pointer into threadgroup memory.
  [[nodiscard]] bool declares_threadgroup_variable(std::size_t at) const {
    if (word(at) != "threadgroup") return false;
    while (!word(at).empty() && is_in_word(word(at)[0])) ++at;
    return word(at) != "*" && word(at) != "&";
  }

  /// Makes the variable that `at` declares one for the whole group. Returns an expression for the room it takes.
  std::string share(std::size_t at) {
    tokens_[at].before += "SIMT_SHARED ";
    std::string declaration;
    for (const std::size_t end = next(at, ";"); at < end; ++at) {
      if (word(at) == "=") reject("a threadgroup variable cannot be initialized");
      declaration += text_of(word(at), ' ');
    }
    return text_of("[] { struct Room { ", declaration, "; }; return sizeof(Room); }()");
  }

  std::vector<Token> tokens_;
  std::string entries_;
};

/// Plain C++ ignores address spaces. C++ for OpenCL, without its generic one, has the same rules as Metal for pointers.
/// Unlike Metal it cannot copy a struct from one address space to another, so those errors do not count.
inline void check_address_spaces(const std::string& source) {
  using namespace tinygrad::detail;
  const CompilationFiles files;
  if (!OpenFile(files.source, O_WRONLY | O_CREAT).write_all(source)) reject("cannot write ", files.source);
  ArgumentList command;
  command.add(METAL_FAKE_CLANG);
  command.add_each("-x clcpp -cl-std=clc++2021 -cl-no-stdinc -fsyntax-only -w -ferror-limit=0 -fno-caret-diagnostics");
  command.add_each("-Xclang -cl-ext=-__opencl_c_generic_address_space,-__opencl_c_pipes,-__opencl_c_device_enqueue");
  command.add("-I" METAL_FAKE_FOLDER);
  command.add(files.source);
  const std::string failure = run_program(command, files.log);
  const std::string log = file_contents(files.log);
  if (!failure.empty() && log.find("error: ") == std::string::npos) reject(METAL_FAKE_CLANG ": ", failure);
  for (std::string_view lines = log; !lines.empty();) {
    const std::string_view line = take_field(lines, '\n');
    const auto has = [&](std::string_view part) { return line.find(part) != std::string_view::npos; };
    const bool copies_struct =
        has("no matching constructor") || has("no matching conversion") || has("no viable overloaded '='");
    if (has("error: ") && !copies_struct) reject(line);
  }
}

}  // namespace metal_fake
