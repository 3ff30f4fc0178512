// Clang as a function: C source in, relocatable object out. It is a module of its own because LLVM's headers take
// longer to compile than the whole library, and because a program with a warm cache should never load LLVM.
#include <clang/Basic/FileManager.h>
#include <clang/CodeGen/CodeGenAction.h>
#include <clang/Frontend/CompilerInstance.h>
#include <clang/Frontend/TextDiagnosticPrinter.h>
#include <clang/Tooling/Tooling.h>
#include <llvm-c/Core.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/IR/Module.h>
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

// From version 18 on, this pass would end the process wherever a second run could still find something.
#if LLVM_VERSION_MAJOR >= 18
#define COMBINE "instcombine<no-verify-fixpoint>"
#else
#define COMBINE "instcombine"
#endif

/// Kernels arrive tiled and in vectors, so these few give code as fast as that of -O2, in far less time.
constexpr const char* passes =
    "cgscc(inline),function(sroa,early-cse<memssa>,reassociate,simplifycfg," COMBINE
    ",loop-mssa(loop-rotate,licm),"
    "jump-threading,correlated-propagation,gvn,loop-unroll<O2;no-runtime;no-partial>,sroa,slp-vectorizer,"
    "vector-combine," COMBINE ",loop-mssa(licm),simplifycfg)";

struct Results {
  std::string object;
  std::string log;
};

/// Takes the message from LLVM.
std::string owned(char* message, void (*dispose)(char*) = LLVMDisposeMessage) {
  const std::unique_ptr<char, void (*)(char*)> owner(message, dispose);
  return message != nullptr ? message : "";
}

/// Through LLVM's C interface, which stays the same from version to version. Each function names its own processor.
Results machine_code_of(LLVMModuleRef module) {
  LLVMTargetRef target = nullptr;
  char* problem = nullptr;
  if (LLVMGetTargetFromTriple(LLVMGetTarget(module), &target, &problem) != 0) return {"", owned(problem)};
  const std::unique_ptr<LLVMOpaqueTargetMachine, void (*)(LLVMTargetMachineRef)> machine(
      LLVMCreateTargetMachine(target, LLVMGetTarget(module), "", "", LLVMCodeGenLevelDefault, LLVMRelocPIC,
                              LLVMCodeModelDefault),
      LLVMDisposeTargetMachine);
  const std::unique_ptr<LLVMOpaquePassBuilderOptions, void (*)(LLVMPassBuilderOptionsRef)> options(
      LLVMCreatePassBuilderOptions(), LLVMDisposePassBuilderOptions);
  if (LLVMErrorRef error = LLVMRunPasses(module, passes, machine.get(), options.get()))
    return {"", owned(LLVMGetErrorMessage(error), LLVMDisposeErrorMessage)};

  LLVMMemoryBufferRef bytes = nullptr;
  if (LLVMTargetMachineEmitToMemoryBuffer(machine.get(), module, LLVMObjectFile, &problem, &bytes) != 0)
    return {"", owned(problem)};
  const std::unique_ptr<LLVMOpaqueMemoryBuffer, void (*)(LLVMMemoryBufferRef)> owner(bytes, LLVMDisposeMemoryBuffer);
  return {{LLVMGetBufferStart(bytes), LLVMGetBufferSize(bytes)}, ""};
}

class EmitObjectInMemory final : public clang::EmitLLVMOnlyAction {
 public:
  explicit EmitObjectInMemory(Results& results) : results_(results) {}

 protected:
  void EndSourceFileAction() override {
    EmitLLVMOnlyAction::EndSourceFileAction();
    if (const std::unique_ptr<llvm::Module> module = takeModule()) results_ = machine_code_of(llvm::wrap(module.get()));
  }

 private:
  Results& results_;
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
  for (const char* option : {"-disable-llvm-passes", "-disable-lifetime-markers"})
    words.insert(words.end(), {"-Xclang", option});
  while (*flags != nullptr) words.emplace_back(*flags++);
  return words;
}

Results compile(const char* source, const char* const* flags) {
  Results results;
  std::string log;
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
  clang::tooling::ToolInvocation job(command_line(flags), std::make_unique<EmitObjectInMemory>(results), files.get());
  job.setDiagnosticConsumer(&printer);
  const bool is_built = job.run() && printer.getNumErrors() == 0;
  return {is_built ? results.object : "", log_stream.str() + results.log};
}

}  // namespace

void tinygrad_clang_compile_v1(const char* source, const char* const* flags, TinygradClangSink sink, void* object,
                               void* log) {
  static std::once_flag started;
  std::call_once(started, start_llvm);

  const Results results = compile(source, flags);
  if (!results.object.empty()) sink(object, results.object.data(), results.object.size());
  sink(log, results.log.data(), results.log.size());
}

bool tinygrad_clang_is_alive_v1() { return alive; }
