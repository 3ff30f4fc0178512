// Clang as a function: C source in, relocatable object out. It is a module of its own because LLVM's headers take
// longer to compile than the whole library, and because a program with a warm cache should never load LLVM.
#include <clang/Basic/FileManager.h>
#include <clang/CodeGen/CodeGenAction.h>
#include <clang/Frontend/CompilerInstance.h>
#include <clang/Frontend/TextDiagnosticPrinter.h>
#include <clang/Tooling/Tooling.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Support/VirtualFileSystem.h>

#include <atomic>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "tinygrad/runtime/cpu/clang_module_abi.hpp"

namespace {

constexpr const char* source_path = "/kernel.c";

std::atomic<bool> alive = true;

class EmitObjectInMemory final : public clang::EmitObjAction {
 public:
  explicit EmitObjectInMemory(llvm::SmallVectorImpl<char>& object) : object_(object) {}

 protected:
  bool BeginInvocation(clang::CompilerInstance& compiler) override {
    compiler.setOutputStream(std::make_unique<llvm::raw_svector_ostream>(object_));
    return true;
  }

 private:
  llvm::SmallVectorImpl<char>& object_;
};

void start_llvm() {
  std::atexit([] { alive = false; });
  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
  llvm::InitializeNativeTargetAsmParser();
}

/// Kernels include nothing, so Clang sees no other file and needs no installed headers.
llvm::IntrusiveRefCntPtr<clang::FileManager> files_holding(const char* source) {
  auto disk = llvm::makeIntrusiveRefCnt<llvm::vfs::InMemoryFileSystem>();
  disk->addFile(source_path, 0, llvm::MemoryBuffer::getMemBuffer(source));
  return llvm::makeIntrusiveRefCnt<clang::FileManager>(clang::FileSystemOptions{}, disk);
}

std::vector<std::string> command_line(const char* const* flags) {
  // With carets, Clang writes its count of errors to the program's standard error.
  std::vector<std::string> words{"clang", "-c", source_path, "-fno-caret-diagnostics"};
  while (*flags != nullptr) words.emplace_back(*flags++);
  return words;
}

bool compile(const char* source, const char* const* flags, llvm::SmallVectorImpl<char>& object, std::string& log) {
  llvm::raw_string_ostream log_stream(log);
#if LLVM_VERSION_MAJOR >= 21
  clang::DiagnosticOptions options;
  options.ShowPresumedLoc = true;
#else
  auto* options = new clang::DiagnosticOptions;  // the printer takes ownership
  options->ShowPresumedLoc = true;
#endif
  clang::TextDiagnosticPrinter printer(log_stream, options);
  const auto files = files_holding(source);
  clang::tooling::ToolInvocation job(command_line(flags), std::make_unique<EmitObjectInMemory>(object), files.get());
  job.setDiagnosticConsumer(&printer);
  return job.run() && printer.getNumErrors() == 0;
}

}  // namespace

void tinygrad_clang_compile_v1(const char* source, const char* const* flags, TinygradClangSink sink, void* object,
                               void* log) {
  static std::once_flag started;
  std::call_once(started, start_llvm);

  llvm::SmallVector<char, 0> bytes;
  std::string diagnostics;
  if (compile(source, flags, bytes, diagnostics)) sink(object, bytes.data(), bytes.size());
  sink(log, diagnostics.data(), diagnostics.size());
}

bool tinygrad_clang_is_alive_v1() { return alive; }
