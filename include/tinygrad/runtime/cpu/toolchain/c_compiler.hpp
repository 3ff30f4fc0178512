// What every way of compiling C provides, and the flags that all of them are given.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/base/error.hpp"
#include "tinygrad/base/posix_file.hpp"
#include "tinygrad/base/system.hpp"
#include "tinygrad/base/text.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// Understood by GCC and Clang alike, so nobody has to run `cc` to learn which it is. `char` is unsigned
/// everywhere, as on AArch64, so that a kernel which depends on its sign fails on any machine.
inline constexpr std::string_view kernel_flags =
    "-std=gnu11 -O2 -fno-unroll-loops -fno-math-errno -fno-trapping-math -fno-strict-aliasing -ffp-contract=off -fPIC "
    "-fvisibility=hidden -fno-common -fno-stack-protector -fno-asynchronous-unwind-tables -fno-unwind-tables "
    "-funsigned-char -Werror=implicit-function-declaration";

/// Gives Clang -ffp-contract=on: it fuses a multiply and an add only within one expression, where the renderer asks
/// for it. GCC would fuse across statements, and differently from one loop to the next, so there it stays off.
inline constexpr std::string_view kernel_prelude =
    "#ifdef __clang__\n"
    "#pragma STDC FP_CONTRACT ON\n"
    "#endif\n"
    "#line 1 \"kernel.c\"\n";

/// What a compiler makes of a kernel.
enum class KernelFormat : std::uint8_t {
  object,   ///< ELF, for the library's own loader
  library,  ///< linked, for `dlopen`
};

inline constexpr KernelFormat native_kernel_format = is_macos ? KernelFormat::library : KernelFormat::object;

struct CompilerOutput {
  std::string object;  ///< empty after a failure
  std::string log;
};

class CCompiler {
 public:
  CCompiler() = default;
  CCompiler(const CCompiler&) = delete;
  CCompiler& operator=(const CCompiler&) = delete;
  virtual ~CCompiler() = default;

  /// For people.
  [[nodiscard]] virtual std::string name() const = 0;

  /// For cache keys: changes when the compiler does, and is found without starting it.
  [[nodiscard]] virtual std::string identity() const = 0;

  /// Makes the compiler ready, which `compile` needs. Returns why it cannot be used, or nothing if it can.
  virtual std::string start() = 0;

  /// `flags` are separated by spaces. May be called from several threads at once.
  [[nodiscard]] virtual CompilerOutput compile(const std::string& source, std::string_view flags) const = 0;
};

/// Path, size and time of last change; empty if there is no such file.
inline std::string file_identity(const std::string& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return {};
  return text_of(path, ' ', status.st_size, ' ', status.st_mtime);
}

/// A command line, as C functions take it.
class ArgumentList {
 public:
  TINYGRAD_OUTLINE void add(std::string_view word) { (words_ += word) += '\0'; }

  void add_each(std::string_view words) {
    while (!words.empty()) add(take_field(words, ' '));
  }

  /// Ends with a null pointer, and is valid until the list changes.
  [[nodiscard]] Vector<char*> pointers() {
    Vector<char*> starts;
    for (std::size_t at = 0; at < words_.size(); at = words_.find('\0', at) + 1) starts.push_back(&words_[at]);
    starts.push_back(nullptr);
    return starts;
  }

 private:
  std::string words_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
