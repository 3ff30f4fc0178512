// How each language spells what the loop IR says. In a pattern, $0, $1, ... stand for the parts that its comment lists.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "tinygrad/base/target.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

struct Dialect {
  std::string_view preamble;
  std::string_view double_type = {};  ///< where it is defined only for the kernels that need it
  std::string_view long_suffix = "LL";
  std::string_view infinity;  ///< "f" for a float32, the type
  std::string_view nan;       ///< the same
  std::string_view function;  ///< the name in the C math library, "f" for a float32
  std::string_view bitcast;   ///< the new type, the old type, the value, the new type's own name
  std::string_view bitcast_definition = {};
  std::string_view unroll = "#pragma unroll $0";  ///< how often
  bool prefers_narrow_indices = true;             ///< registers may have only 32 bits

  // For CPUs.
  std::string_view subroutine = {};       ///< what a function starts with
  std::string_view prefetch = {};         ///< the pointer, 1 if for writing, how near a cache
  std::string_view word_definition = {};  ///< of WORD_AT, which reads four bytes as an int32

  // Vectors.
  std::string_view vector_type = {};     ///< its name, its element's, the lanes, the bytes, the element's own name
  std::string_view vector_literal = {};  ///< its type, its lanes
  std::string_view zero = {};            ///< its type
  std::string_view lane = {};            ///< the vector, the lane

  // The rest is for GPUs.
  std::string_view entry = {};      ///< its name, its parameters, its threads, the groups that should fit
  std::string_view parameter = {};  ///< its type, its name, its position, `unaliased` or nothing
  std::string_view binding = {};    ///< likewise: what makes a parameter a pointer
  std::string_view unaliased = {};  ///< promises that only this pointer reaches its memory
  std::string_view task = {};
  std::string_view thread = {};
  std::string_view argument_space = {};
  std::string_view scratch_space = {};
  std::string_view scratch_start = {};
  std::string_view scratch = {};  ///< its type, its name, its elements, its offset in bytes
  std::string_view barrier = {};
  /// A branch with a barrier also ends with one. Else PoCL sends all threads the way that the first takes out of it.
  bool ends_branches_together = false;
  std::string_view exchange = {};    ///< the value, the bits in which the giving thread differs
  std::string_view intrinsics = {};  ///< defines the functions for matrix units, copies and narrow floats
  std::string_view dot_bytes = {};   ///< the definition of a function by this name

  [[nodiscard]] bool is_for_gpus() const { return !entry.empty(); }
};

inline std::string spelled(std::string_view pattern, std::initializer_list<std::string_view> parts) {
  std::string text;
  for (std::size_t i = 0; i < pattern.size(); ++i) {
    text += pattern[i] == '$' ? parts.begin()[pattern[++i] - '0'] : pattern.substr(i, 1);
  }
  return text;
}

inline constexpr Dialect c_dialect{
    .preamble =
        "typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;\n"
        "typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32; typedef unsigned long long u64;\n"
        "typedef float f32; typedef double f64;\n",
    .infinity = "__builtin_inf$0()",
    .nan = "__builtin_nan$0(\"\")",
    .function = "__builtin_$0$1",
    .bitcast = "BITCAST($0, $1, $2)",
    .bitcast_definition = "#define BITCAST(to, from, x) ((union { from given; to taken; }){x}.taken)\n",
    .unroll = "#pragma GCC unroll $0",
    .prefers_narrow_indices = false,
    .subroutine = "static __attribute__((noinline)) void",  // A tile then has the registers to itself.
    .prefetch = "__builtin_prefetch($0, $1, $2);",
    .word_definition =
        "typedef i32 any_word __attribute__((may_alias, aligned(1)));\n"
        "#define WORD_AT(p) (*(const any_word*)(p))\n",
    .vector_type = "typedef $1 $0 __attribute__((vector_size($2 * sizeof($1)), aligned(sizeof($1))));\n",
    .vector_literal = "(($0){$1})",
    .zero = "($0){0}",
    .lane = "($0)[$1]",
};

/// WebAssembly has addresses of 32 bits, and no prefetch.
inline constexpr Dialect wasm_dialect = [] {
  Dialect dialect = c_dialect;
  dialect.prefers_narrow_indices = true;
  dialect.prefetch = {};
  return dialect;
}();

/// ISO C, for kernels that were tiled without vectors. It needs <math.h>.
inline constexpr Dialect portable_c_dialect{
    .preamble = c_dialect.preamble,
    .infinity = "($1)INFINITY",
    .nan = "($1)NAN",
    .function = "$0$1",
    .bitcast = c_dialect.bitcast,
    .bitcast_definition = c_dialect.bitcast_definition,
    .unroll = {},
    .subroutine = "static void",
    .word_definition = "#define WORD_AT(p) ((u8)(p)[0] + (u8)(p)[1] * 256 + (u8)(p)[2] * 65536 + (p)[3] * 16777216)\n",
};

inline constexpr Dialect opencl_dialect{
    .preamble =
        "#pragma OPENCL FP_CONTRACT OFF\n"
        "typedef char i8; typedef short i16; typedef int i32; typedef long i64;\n"
        "typedef uchar u8; typedef ushort u16; typedef uint u32; typedef ulong u64; typedef float f32;\n",
    .double_type = "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\ntypedef double f64;\n",
    .long_suffix = "L",
    .infinity = "($1)INFINITY",
    .nan = "($1)NAN",
    .function = "$0",
    .bitcast = "as_$3(($1)$2)",
    .vector_type = "typedef $4$2 $0;\n",
    .vector_literal = "(($0)($1))",
    .zero = "($0)(0)",
    .lane = "($0).s$1",
    .entry = "__kernel __attribute__((reqd_work_group_size($2, 1, 1))) void $0($1)",
    .parameter = "__global $0*$3 base$2, ulong offset$2",
    .binding = "__global $0* const $1 = base$2 + offset$2 / sizeof(*base$2);",
    .unaliased = " restrict",
    .task = "get_group_id(0)",
    .thread = "get_local_id(0)",
    .argument_space = "__global ",
    .scratch_space = "__local ",
    .scratch = "__local $0 $1[$2] __attribute__((aligned(16)));",
    .barrier = "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);",
    .ends_branches_together = true,
};

/// The tests run kernels on the host, with their own versions of these.
inline constexpr std::string_view cuda_intrinsics = R"cuda(#ifdef __CUDA_ARCH__
#define INTRINSIC __device__ __forceinline__
INTRINSIC f32 widen_f16(u16 x) { f32 y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }
INTRINSIC u16 narrow_f16(f32 x) { u16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
INTRINSIC u16 narrow_bf16(f32 x) { u16 y; asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
INTRINSIC u32 narrow_tf32(f32 x) { u32 y; asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(y) : "f"(x)); return y; }
#define PAIR(type) asm("cvt.rn." type "x2.f32 %0, %1, %2;" : "=r"(y) : "f"(high), "f"(low))
INTRINSIC u32 pair_of_f16(f32 low, f32 high) { u32 y; PAIR("f16"); return y; }
INTRINSIC u32 pair_of_bf16(f32 low, f32 high) { u32 y; PAIR("bf16"); return y; }
INTRINSIC f32 quick_exp2(f32 x) { f32 y; asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x)); return y; }
#define MMA(shape, types, sum, bits)                                                             \
  asm volatile("mma.sync.aligned." shape ".row.col." types " "                                   \
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                 \
      : sum(c.at[0]), sum(c.at[1]), sum(c.at[2]), sum(c.at[3])                                   \
      : "r"(bits(a.at[0])), "r"(bits(a.at[1])), "r"(bits(a.at[2])), "r"(bits(a.at[3])),          \
        "r"(bits(b.at[0])), "r"(bits(b.at[1])))
INTRINSIC f32x4 mma_f16(u32x4 a, u32x2 b, f32x4 c) { MMA("m16n8k16", "f32.f16.f16.f32", "+f", u32); return c; }
INTRINSIC f32x4 mma_bf16(u32x4 a, u32x2 b, f32x4 c) { MMA("m16n8k16", "f32.bf16.bf16.f32", "+f", u32); return c; }
INTRINSIC f32x4 mma_f32(f32x4 a, f32x2 b, f32x4 c) { MMA("m16n8k8", "f32.tf32.tf32.f32", "+f", narrow_tf32); return c; }
INTRINSIC i32x4 mma_bytes(i32x4 a, i32x2 b, i32x4 c) { MMA("m16n8k32", "s32.s8.u8.s32", "+r", u32); return c; }
INTRINSIC u32 in_shared(const void* place) { return (u32)__cvta_generic_to_shared(place); }
#define LDMATRIX(how)                                                                            \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0, %1, %2, %3}, [%4];"         \
      : "=r"(x.at[0]), "=r"(x.at[1]), "=r"(x.at[2]), "=r"(x.at[3]) : "r"(in_shared(line)) : "memory")
INTRINSIC u32x4 load_fragments(const u16* line) { u32x4 x; LDMATRIX(""); return x; }
INTRINSIC u32x4 load_fragments_transposed(const u16* line) { u32x4 x; LDMATRIX(".trans"); return x; }
INTRINSIC void copy_async(void* to, const void* from, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
      :: "r"(in_shared(to)), "l"(from), "r"(bytes) : "memory");
}
INTRINSIC void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int Pending>
INTRINSIC void await_copies() { asm volatile("cp.async.wait_group %0;" :: "n"(Pending) : "memory"); }
#else
#include <ptx_on_host.hpp>
#endif
)cuda";

inline constexpr std::string_view struct_vector_type =
    "typedef struct __attribute__((aligned($3))) { $1 at[$2]; } $0;\n";

inline constexpr Dialect cuda_dialect{
    .preamble = c_dialect.preamble,
    .infinity = "($1)bits_as<f32, u32>(0x7f800000)",
    .nan = "($1)bits_as<f32, u32>(0x7fc00000)",
    .function = "$0$1",
    .bitcast = "bits_as<$0, $1>($2)",
    .bitcast_definition =
        "template <class To, class From>\n"
        "__device__ __forceinline__ To bits_as(From x) { union { From given; To taken; } both{x}; return both.taken; "
        "}\n",
    .vector_type = struct_vector_type,
    .vector_literal = "($0{{$1}})",
    .zero = "$0{}",
    .lane = "($0).at[$1]",
    .entry = "extern \"C\" __global__ void __launch_bounds__($2, $3) $0($1)",
    .parameter = "$0*$3 $1",
    .unaliased = " __restrict__",
    .task = "blockIdx.x",
    .thread = "threadIdx.x",
    .scratch_start = "extern __shared__ __align__(16) u8 shared[];",
    .scratch = "$0* const $1 = ($0*)(shared + $3);",
    .barrier = "__syncthreads();",
    .exchange = "__shfl_xor_sync(0xffffffffu, $0, $1)",
    .intrinsics = cuda_intrinsics,
    .dot_bytes =
        "__device__ __forceinline__ i32 $0(i32 a, i32 b, i32 y) "
        R"({ asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(y) : "r"(a), "r"(b)); return y; })",
};

inline constexpr std::string_view metal_intrinsics = R"metal(inline f32x2 mma_f32(f32x2 a, f32x2 b, f32x2 c) {
  simdgroup_float8x8 left, right, sums, result;
  for (int i = 0; i < 2; ++i) {
    left.thread_elements()[i] = a.at[i];
    right.thread_elements()[i] = b.at[i];
    sums.thread_elements()[i] = c.at[i];
  }
  simdgroup_multiply_accumulate(result, left, right, sums);
  return f32x2{{result.thread_elements()[0], result.thread_elements()[1]}};
}
)metal";

inline constexpr Dialect metal_dialect{
    .preamble =
        "#include <metal_stdlib>\nusing namespace metal;\n"
        "typedef signed char i8; typedef short i16; typedef int i32; typedef long i64;\n"
        "typedef uchar u8; typedef ushort u16; typedef uint u32; typedef ulong u64; typedef float f32;\n",
    .long_suffix = "L",
    .infinity = "($1)INFINITY",
    .nan = "($1)NAN",
    .function = "$0",
    .bitcast = "as_type<$0>(($1)$2)",
    .vector_type = struct_vector_type,
    .vector_literal = cuda_dialect.vector_literal,
    .zero = cuda_dialect.zero,
    .lane = cuda_dialect.lane,
    .entry =
        "[[max_total_threads_per_threadgroup($2)]] kernel void $0($1, uint3 group [[threadgroup_position_in_grid]], "
        "uint3 member [[thread_position_in_threadgroup]])",
    .parameter = "device $0* $1 [[buffer($2)]]",
    .task = "group.x",
    .thread = "member.x",
    .argument_space = "device ",
    .scratch_space = "threadgroup ",
    .scratch = "threadgroup $0 $1[$2] __attribute__((aligned(16)));",
    .barrier = "threadgroup_barrier(mem_flags::mem_threadgroup | mem_flags::mem_device);",
    .exchange = "simd_shuffle_xor($0, (ushort)$1)",
    .intrinsics = metal_intrinsics,
};

inline const Dialect& dialect_of(Language language) {
  static constexpr const Dialect* dialects[] = {&c_dialect, &opencl_dialect, &cuda_dialect, &metal_dialect};
  return *dialects[static_cast<int>(language)];
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
