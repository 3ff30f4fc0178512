// Kernels as C functions with typed parameters, each distinct one once.
#pragma once

#include <string>
#include <vector>

#include "tinygrad/engine/kernels.hpp"
#include "tinygrad/export/c_names.hpp"

namespace tinygrad::detail {

/// What the functions need before them, besides their own prelude. $0 is the most threads.
inline constexpr std::string_view c_kernel_settings = R"c(
#ifdef __FAST_MATH__
#error "these kernels rely on exact rounding, infinities and NaN: build this file without -ffast-math"
#endif

/* A product and a sum fuse only where a kernel says so. */
#if defined(__clang__)
#pragma STDC FP_CONTRACT $1
#elif defined(__GNUC__)
#pragma GCC optimize("fp-contract=off", "no-trapping-math")
#else
#pragma STDC FP_CONTRACT OFF
#endif

/* All functions of a kernel take all its buffers, and a variable may lose its last use when an index folds. */
#if defined(__GNUC__)
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wunused-variable"
#pragma GCC diagnostic ignored "-Wunused-const-variable"
#endif

#ifdef _OPENMP
#include <omp.h>
#define THREADS (omp_get_max_threads() < $0 ? omp_get_max_threads() : $0)
#define IN_PARALLEL _Pragma("omp parallel for schedule(dynamic) num_threads(THREADS)")
#define THREAD ((size_t)omp_get_thread_num())
#else
#define IN_PARALLEL
#define THREAD 0
#endif

typedef int8_t i8; typedef int16_t i16; typedef int32_t i32; typedef int64_t i64;
typedef uint8_t u8; typedef uint16_t u16; typedef uint32_t u32; typedef uint64_t u64;
typedef float f32; typedef double f64;
)c";

inline std::string c_element_type(DType dtype) { return c_type({dtype == DType::boolean ? DType::u8 : dtype}); }

class ExportedKernels {
 public:
  /// Tilings follow the settings in force, for `host`.
  ExportedKernels(const OpenDevice& host, Identifiers& identifiers)
      : host_(host), identifiers_(identifiers), prelude_(is_portable() ? portable_c_dialect : c_dialect) {}

  /// The kernel's `name` is that of its function. It has no entries.
  const CompiledKernel& add(const IsolatedKernel& isolated) {
    if (isolated.kernel.form == Form::collective)
      fail("export_c", "the step talks to other ranks, which exported C cannot");
    const auto [place, is_new] = kernels_.try_emplace(isolated.key());
    CompiledKernel& kernel = place->second;
    if (!is_new) return kernel;
    const LoopProgram program = loops_of(isolated, target_for(host_), tiling_for(host_, isolated), kernel);
    kernel.name = identifiers_.make(kernel.name);
    for (const Function& function : program.functions) identifiers_.reserve(kernel.name + "_" + function.name);

    std::string text = Renderer(program, prelude_, kernel.name + "_").functions();
    if (isolated.kernel.steady == Steady::operand_b && kernel.workspace_bytes > 0) {
      identifiers_.reserve(function_of(kernel, Program::Entries::first));
      text += caller(program, kernel, Program::Entries::first) + caller(program, kernel, Program::Entries::rest);
    } else {
      text += caller(program, kernel, Program::Entries::every);
    }
    texts_.emplace(&kernel, std::move(text));
    return kernel;
  }

  static std::string function_of(const CompiledKernel& kernel, Program::Entries entries) {
    return entries == Program::Entries::first ? kernel.name + "_prepare" : kernel.name;
  }

  /// The source of the kernels that `program` calls, in that order.
  [[nodiscard]] std::string text(const Program& program) const {
    std::string text =
        spelled(c_kernel_settings, {text_of(target_for(host_).compute_units), is_portable() ? "OFF" : "ON"});
    text += prelude_.text();
    for (const CompiledKernel* kernel : called_by(program)) text += texts_.at(kernel);
    return text;
  }

  static std::vector<const CompiledKernel*> called_by(const Program& program) {
    std::vector<const CompiledKernel*> called;
    for (const Program::Call& call : program.calls) {
      if (!contains(called, call.kernel)) called.push_back(call.kernel);
    }
    return called;
  }

 private:
  [[nodiscard]] bool is_portable() const { return target_for(host_).vector_bytes == 0; }

  /// The function that runs all tasks of these entries. Its last parameter is each thread's scratch, if it needs any.
  [[nodiscard]] std::string caller(const LoopProgram& program, const CompiledKernel& kernel,
                                   Program::Entries entries) const {
    std::vector<std::string> parameters;
    for (std::size_t i = 0; i < program.arguments.size(); ++i) {
      const CompiledKernel::Argument& argument = kernel.arguments[i];
      parameters.push_back(text_of(argument.is_written ? "" : "const ", c_element_type(argument.dtype), "* ",
                                   c_buffer_name(program.arguments[i])));
    }
    if (kernel.scratch_bytes > 0) parameters.emplace_back("char* scratch");
    std::string text = text_of("\n", prelude_.dialect.subroutine, " ", function_of(kernel, entries), "(",
                               comma_separated(parameters), ") {\n");
    int entry = 0;
    for (const Function& function : program.functions) {
      if (function.tasks == 0) continue;
      const bool is_first = entry++ == 0;
      if (entries == Program::Entries::every || is_first == (entries == Program::Entries::first))
        text += tasks_of(program, kernel, function);
    }
    return text + "}\n";
  }

  static std::string tasks_of(const LoopProgram& program, const CompiledKernel& kernel, const Function& entry) {
    const bool is_alone = entry.tasks == 1;
    std::vector<std::string> arguments;
    for (const Node buffer : program.arguments) arguments.push_back(c_buffer_name(buffer));
    const std::vector<i64> offsets = scratch_offsets(program);
    const std::string own = is_alone ? "" : text_of(" + THREAD * ", kernel.scratch_bytes);
    for (std::size_t i = 0; i < program.scratch.size(); ++i)
      arguments.push_back(text_of("(void*)(scratch", own, " + ", offsets[i], ")"));
    arguments.emplace_back(is_alone ? "0" : "task");
    const std::string call = text_of(kernel.name, "_", entry.name, "(", comma_separated(arguments), ");\n");
    if (is_alone) return "  " + call;
    const DType counter = entry.tasks <= highest_of(DType::i32).bits ? DType::i32 : DType::i64;
    return text_of("  IN_PARALLEL for (", c_type({counter}), " task = 0; task < ", entry.tasks, "; ++task)\n    ",
                   call);
  }

  const OpenDevice& host_;
  Identifiers& identifiers_;
  Prelude prelude_;
  ByWords<CompiledKernel> kernels_;
  std::unordered_map<const CompiledKernel*, std::string> texts_;
};

}  // namespace tinygrad::detail
