// Kernels as C functions with typed parameters, each distinct one once.
#pragma once

#include <string>

#include "tinygrad/engine/kernel_cache.hpp"
#include "tinygrad/export/c_names.hpp"
#include "tinygrad/export/c_pieces.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

inline std::string c_element_type(DType dtype) { return c_type({dtype == DType::boolean ? DType::u8 : dtype}); }

class ExportedKernels {
 public:
  /// A search for tilings runs on `host`.
  ExportedKernels(const OpenDevice& host, const CompileOptions& options, const Dialect& dialect,
                  Identifiers& identifiers)
      : host_(host), options_(options), identifiers_(identifiers), prelude_(dialect) {}

  /// Each kernel's `name` is that of its function, and its `source` needs the prelude that `text` writes.
  GeneratedKernels generate(const IsolatedKernels& kernels) {
    GeneratedKernels generated;
    for (const IsolatedKernel& isolated : kernels) {
      Ref<const GeneratedKernel>& known = kernels_[isolated.key];
      if (!known) known = Ref<const GeneratedKernel>::make(written(isolated));
      generated.push_back(known);
    }
    return generated;
  }

  static std::string function_of(const GeneratedKernel& kernel, CallKind kind) {
    return kind == CallKind::pack_weights ? kernel.name + "_prepare" : kernel.name;
  }

  /// The source of the kernels of `programs`, in the order of their first calls.
  [[nodiscard]] std::string text(const Vector<const Program*>& programs) const {
    std::string text = text_of("#define MOST_THREADS ", options_.target.compute_units, "\n#define KERNELS_FUSE ",
                               is_portable() ? 0 : 1, '\n', c_pieces::kernel_settings, prelude_.text());
    HashSet<std::string> done;
    for (const Program* program : programs) {
      for (const Program::Call& call : program->calls) {
        if (done.insert(program->kernel_of(call).name)) text += program->kernel_of(call).source;
      }
    }
    return text;
  }

 private:
  [[nodiscard]] bool is_portable() const { return options_.target.vector_bytes == 0; }

  GeneratedKernel written(const IsolatedKernel& isolated) {
    if (isolated.kernel.form == Form::collective)
      fail("export_c", "the step talks to other ranks, which exported C cannot");
    const LoopProgram loops = loops_of(isolated, options_.target, tiling_for(host_, isolated, options_));
    GeneratedKernel kernel = describe_kernel(isolated, loops);
    kernel.name = identifiers_.make(kernel.name);
    for (const Function& function : loops.functions) identifiers_.reserve(kernel.name + "_" + function.name);

    kernel.source = Renderer(loops, prelude_, kernel.name + "_").functions();
    if (isolated.kernel.packs_b_apart() && kernel.workspace() != nullptr) {
      identifiers_.reserve(function_of(kernel, CallKind::pack_weights));
      kernel.source += caller(loops, kernel, CallKind::pack_weights) + caller(loops, kernel, CallKind::multiply_packed);
    } else {
      kernel.source += caller(loops, kernel, CallKind::whole_kernel);
    }
    return kernel;
  }

  /// The function that runs all tasks of this kind of call. Its last parameter is each thread's scratch, if it needs
  /// any.
  [[nodiscard]] std::string caller(const LoopProgram& program, const GeneratedKernel& kernel, CallKind kind) const {
    Vector<std::string> parameters;
    for (int i = 0; i < program.arguments.size(); ++i) {
      const GeneratedKernel::Argument& argument = kernel.arguments[i];
      parameters.push_back(text_of(argument.is_written ? "" : "const ", c_element_type(argument.dtype), "* ",
                                   c_buffer_name(program.arguments[i])));
    }
    if (kernel.scratch_bytes > 0) parameters.push_back("char* scratch");
    std::string text = text_of("\n", prelude_.dialect.subroutine, " ", function_of(kernel, kind), "(",
                               comma_separated(parameters), ") {\n");
    int entry = 0;
    for (const Function& function : program.functions) {
      if (function.tasks == 0) continue;
      if (launches_entry(kind, entry++)) text += tasks_of(program, kernel, function);
    }
    return text + "}\n";
  }

  static std::string tasks_of(const LoopProgram& program, const GeneratedKernel& kernel, const Function& entry) {
    const bool is_alone = entry.tasks == 1;
    Vector<std::string> arguments;
    for (const Node buffer : program.arguments) arguments.push_back(c_buffer_name(buffer));
    const Vector<i64> offsets = scratch_offsets(program);
    const std::string own = is_alone ? "" : text_of(" + THREAD * ", kernel.scratch_bytes);
    for (int i = 0; i < program.scratch.size(); ++i)
      arguments.push_back(text_of("(void*)(scratch", own, " + ", offsets[i], ")"));
    arguments.push_back(is_alone ? "0" : "task");
    const std::string call = text_of(kernel.name, "_", entry.name, "(", comma_separated(arguments), ");\n");
    if (is_alone) return "  " + call;
    const DType counter = entry.tasks <= highest_of(DType::i32).bits ? DType::i32 : DType::i64;
    return text_of("  IN_PARALLEL for (", c_type({counter}), " task = 0; task < ", entry.tasks, "; ++task)\n    ",
                   call);
  }

  const OpenDevice& host_;
  CompileOptions options_;
  Identifiers& identifiers_;
  Prelude prelude_;
  HashMap<Vector<i64>, Ref<const GeneratedKernel>> kernels_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
