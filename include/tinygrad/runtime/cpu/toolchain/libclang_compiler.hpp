// Compiles in process, through the module that CMake builds from cmake/clang_module/.
#pragma once

#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include "tinygrad/base/dynamic_loader.hpp"
#include "tinygrad/base/error.hpp"
#include "tinygrad/runtime/cpu/clang_module_abi.hpp"
#include "tinygrad/runtime/cpu/host_memory.hpp"
#include "tinygrad/runtime/cpu/toolchain/c_compiler.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

class LibclangCompiler final : public CCompiler {
 public:
  explicit LibclangCompiler(std::string module_path) : path_(std::move(module_path)) {}

  [[nodiscard]] std::string name() const override { return text_of("libclang (", path_, ')'); }
  [[nodiscard]] std::string identity() const override { return file_identity(path_); }

  /// Opening LLVM costs 30 ms and 60 MB. It is never closed, which it would not survive.
  std::string start() override {
    // A static destructor of the program's may need a kernel after LLVM's have run.
    if (is_open()) return is_alive_() ? "" : "the process is exiting";
    // The module would bind to the symbols of that other version, and crash.
    if (is_in_process("LLVMContextCreate")) return "the program holds another copy of LLVM";
    const LibraryHandle module(path_.starts_with('/') ? path_ : "./" + path_);  // or the loader would search for it
    if (!module) return module.problem();
    compile_ = module.find<decltype(tinygrad_clang_compile_v1)>("tinygrad_clang_compile_v1");
    is_alive_ = module.find<decltype(tinygrad_clang_is_alive_v1)>("tinygrad_clang_is_alive_v1");
    return is_open() ? "" : "it has no tinygrad_clang_compile_v1, so it is not this library's module";
  }

  [[nodiscard]] CompilerOutput compile(const std::string& source, std::string_view flags) const override {
    require_room();
    ArgumentList arguments;
    arguments.add_each(flags);
    // ThreadSanitizer cannot see LLVM's own atomics, and would report races between parallel compilations.
    std::unique_lock turn(one_at_a_time_, std::defer_lock);
    if (is_in_process("__tsan_init")) turn.lock();
    CompilerOutput output;
    compile_(source.c_str(), arguments.pointers().data(), &receive, &output.object, &output.log);
    return output;
  }

 private:
  [[nodiscard]] bool is_open() const { return compile_ != nullptr && is_alive_ != nullptr; }

  /// LLVM ends the process where it gets no memory. So this throws unless there is room for any kernel's compilation.
  static void require_room() { const MappedPages room(std::size_t{128} << 20); }

  static bool is_in_process(const char* symbol) { return LibraryHandle::find_in_process(symbol) != nullptr; }

  static void receive(void* text, const char* bytes, std::size_t size) {
    static_cast<std::string*>(text)->assign(bytes, size);
  }

  std::string path_;
  decltype(&tinygrad_clang_compile_v1) compile_ = nullptr;
  decltype(&tinygrad_clang_is_alive_v1) is_alive_ = nullptr;
  mutable std::mutex one_at_a_time_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
