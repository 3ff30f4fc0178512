// Operations for which some CPUs have an instruction that no compiler finds in plain C. Each is spelled in assembly,
// whose names are the same for all compilers, and in arithmetic for wherever the C compiler lacks the instruction set.
#pragma once

#include <string_view>

#include "tinygrad/ir/op.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// Its operands are `a`, `b` and perhaps `sum`.
struct Instruction {
  Op op;
  int vector_bytes;
  std::string_view condition;  ///< for the preprocessor
  std::string_view assembly;   ///< %0 is the result and any `sum`, %1 is `a`, and %2 is `b`
  std::string_view registers;  ///< the constraint
};

inline constexpr Instruction instructions[] = {
    {Op::dot_bytes, 64, "defined(__AVX512VNNI__)", "vpdpbusd %2, %1, %0", "v"},
    {Op::dot_bytes, 32, "defined(__AVXVNNI__)", "%{vex%} vpdpbusd %2, %1, %0", "x"},
    {Op::dot_signed_bytes, 16, "defined(__ARM_FEATURE_DOTPROD)", "sdot %0.4s, %1.16b, %2.16b", "w"},
    {Op::dot_byte_pairs, 64, "defined(__AVX512BW__)", "vpmaddubsw %2, %1, %0", "v"},
    {Op::dot_byte_pairs, 32, "defined(__AVX2__)", "vpmaddubsw %2, %1, %0", "x"},
    {Op::dot_shorts, 64, "defined(__AVX512BW__)", "vpmaddwd %2, %1, %0", "v"},
    {Op::dot_shorts, 32, "defined(__AVX2__)", "vpmaddwd %2, %1, %0", "x"},
    {Op::dot_bfloat16, 64, "defined(__AVX512BF16__)", "vdpbf16ps %2, %1, %0", "v"},
    {Op::dot_bfloat16, 16, "defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)", "bfdot %0.4s, %1.8h, %2.8h", "w"},
    {Op::add_shorts, 64, "defined(__AVX512BW__)", "vpaddw %2, %1, %0", "v"},
    {Op::add_shorts, 32, "defined(__AVX2__)", "vpaddw %2, %1, %0", "x"},
};

/// The parts are the type of the result, the name, the operands' type, the assembly and the constraint.
inline constexpr std::string_view in_assembly[] = {
    R"(static inline $0 $1($2 a, $2 b) { $0 y; __asm__("$3" : "=$4"(y) : "$4"(a), "$4"(b)); return y; })",
    R"(static inline $0 $1($2 a, $2 b, $0 y) { __asm__("$3" : "+$4"(y) : "$4"(a), "$4"(b)); return y; })",
};

/// Of the vector `a`. The parts are the type of the result, that of `a`, and that of as many shorts.
struct HalfConversion {
  int lanes;
  std::string_view condition;  ///< for the preprocessor
  std::string_view widening;
  std::string_view narrowing;  ///< to the nearest, and on a tie to the even one
};

inline constexpr HalfConversion half_conversions[] = {
    {16, "defined(__AVX512F__)", "__builtin_ia32_vcvtph2ps512_mask(($2)(a), ($0){0}, -1, 4)",
     "($0)__builtin_ia32_vcvtps2ph512_mask(a, 0, ($2){0}, -1)"},
    {8, "defined(__F16C__)", "__builtin_ia32_vcvtph2ps256(($2)(a))", "($0)__builtin_ia32_vcvtps2ph256(a, 0)"},
    {4, "defined(__aarch64__)", R"(__extension__({ $0 y; __asm__("fcvtl %0.4s, %1.4h" : "=w"(y) : "w"(a)); y; }))",
     R"(__extension__({ $0 y; __asm__("fcvtn %0.4h, %1.4s" : "=w"(y) : "w"(a)); y; }))"},
};

/// What the portable forms are made of. They serve scalars and vectors alike.
inline constexpr std::string_view parts_of_words =
    "#define BYTE(x, i) ((x) >> 8 * i & 255)\n"
    "#define SIGNED_BYTE(x, i) ((BYTE(x, i) ^ 128) - 128)\n"
    "#define LOW_SHORT(x) ((((x) & 65535) ^ 32768) - 32768)\n"
    "#define SHORTS(low, high) (((low) & 65535) + (high) * 65536)\n"
    "#define BYTE_PAIR(kind, a, b, i) (kind(a, i) * SIGNED_BYTE(b, i) + kind(a, (i + 1)) * SIGNED_BYTE(b, (i + 1)))\n";

/// The parts are the type of the operands, and that of their bits.
constexpr std::string_view portable_form(Op op) {
  switch (op) {
    case Op::dot_bytes: return "((sum) + BYTE_PAIR(BYTE, a, b, 0) + BYTE_PAIR(BYTE, a, b, 2))";
    case Op::dot_signed_bytes: return "((sum) + BYTE_PAIR(SIGNED_BYTE, a, b, 0) + BYTE_PAIR(SIGNED_BYTE, a, b, 2))";
    case Op::dot_byte_pairs: return "SHORTS(BYTE_PAIR(BYTE, a, b, 0), BYTE_PAIR(BYTE, a, b, 2))";
    case Op::dot_shorts: return "(LOW_SHORT(a) * LOW_SHORT(b) + ((a) >> 16) * ((b) >> 16))";
    case Op::dot_bfloat16:
      return "((sum) + ($0)(($1)(a) & 0xffff0000) * ($0)(($1)(b) & 0xffff0000) + "
             "($0)(($1)(a) << 16) * ($0)(($1)(b) << 16))";
    case Op::add_shorts: return "SHORTS(LOW_SHORT(a) + LOW_SHORT(b), ((a) >> 16) + ((b) >> 16))";
    default: return "";
  }
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
