// Which compiler builds the kernels: the one the user named, else libclang, else the first found on PATH.
#pragma once

#include <mutex>
#include <string>

#include "tinygrad/base/error.hpp"
#include "tinygrad/base/settings.hpp"
#include "tinygrad/runtime/cpu/toolchain/c_compiler.hpp"
#include "tinygrad/runtime/cpu/toolchain/libclang_compiler.hpp"
#include "tinygrad/runtime/cpu/toolchain/spawned_compiler.hpp"
#include "tinygrad/runtime/notices.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// Thread-safe. It chooses at first use, so a program that compiles nothing needs no compiler.
class CompilerChoice {
 public:
  CompilerChoice(const Settings& settings, KernelFormat format)
      : named_(settings.compiler), format_(format), debug_(settings.debug) {
    std::string module_path = settings.clang_module;
#ifdef TINYGRAD_CLANG_MODULE
    if (module_path.empty()) module_path = TINYGRAD_CLANG_MODULE;
#endif
    // libclang has no linker.
    if (named_.empty() && !module_path.empty() && format == KernelFormat::object)
      libclang_ = Ref<LibclangCompiler>::make(module_path);
  }

  /// The compiler whose cached kernels to look for. Nothing is loaded or run.
  const CCompiler& preferred() {
    const std::lock_guard lock(mutex_);
    return choose();
  }

  /// A compiler that is ready to run: the preferred one, unless that fails to start.
  const CCompiler& started() {
    const std::lock_guard lock(mutex_);
    const std::string obstacle = choose().start();
    if (!obstacle.empty()) give_up_libclang(obstacle);
    return choose();
  }

 private:
  CCompiler& choose() {
    if (chosen_ != nullptr) return *chosen_;
    if (libclang_ && libclang_->identity().empty()) give_up_libclang("there is no such file");
    if (libclang_ && libclang_problem_.empty()) {
      chosen_ = &*libclang_;
    } else {
      if (!spawned_) spawned_ = Ref<SpawnedCompiler>::make(program_to_spawn(), format_);
      chosen_ = spawned_.get();
    }
    announce(debug_, text_of("compiler: ", chosen_->name(), libclang_problem_));
    return *chosen_;
  }

  void give_up_libclang(const std::string& reason) {
    if (libclang_) libclang_problem_ = text_of("; ", libclang_->name(), " is not usable: ", reason);
    chosen_ = nullptr;
  }

  [[nodiscard]] std::string program_to_spawn() const {
    if (!named_.empty()) {
      std::string path = find_program(named_);
      if (path.empty()) fail("TINYGRAD_CC", "needs the name or path of a C compiler, got \"", named_, "\"");
      return path;
    }
    for (const char* program : {"clang", "cc", "gcc"}) {
      if (std::string path = find_program(program); !path.empty()) return path;
    }
    if (is_macos) fail("CPU", "kernels need a C compiler on PATH. To install one: xcode-select --install");
    fail("CPU", "kernels need a C compiler, and PATH has no clang, cc or gcc", libclang_problem_,
         ". Install one (on Debian: apt install clang), name one in TINYGRAD_CC, or build with CMake after installing "
         "libclang (on Debian: apt install libclang-dev libclang-cpp-dev llvm-dev)");
  }

  std::string named_;
  KernelFormat format_;
  int debug_;
  std::mutex mutex_;
  Ref<LibclangCompiler> libclang_;
  Ref<SpawnedCompiler> spawned_;
  std::string libclang_problem_;
  CCompiler* chosen_ = nullptr;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
