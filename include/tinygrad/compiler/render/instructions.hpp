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
    {Op::add_shorts, 64, "defined(__AVX512BW__)", "vpaddw %2, %1, %0", "v"},
    {Op::add_shorts, 32, "defined(__AVX2__)", "vpaddw %2, %1, %0", "x"},
};

/// The parts are the type of the result, the name, the operands' type, the assembly and the constraint.
inline constexpr std::string_view in_assembly[] = {
    R"(static inline $0 $1($2 a) { $0 y; __asm__("$3" : "=$4"(y) : "$4"(a)); return y; })",
    R"(static inline $0 $1($2 a, $2 b) { $0 y; __asm__("$3" : "=$4"(y) : "$4"(a), "$4"(b)); return y; })",
    R"(static inline $0 $1($2 a, $2 b, $0 y) { __asm__("$3" : "+$4"(y) : "$4"(a), "$4"(b)); return y; })",
};

/// Moves the exponent's bias, twice for infinity and NaN. A subnormal gets a leading 1, which is then subtracted.
inline constexpr std::string_view widening_of_halves =
    "#define WHERE_EXPONENT(words, x, exponent, bits) ((words)((x & 0x7c00) == exponent) & bits)\n"
    "#define WIDEN(floats, words, x) (floats)((x & 0x8000) << 16 | (words)((floats)(((x & 0x7fff) << 13) + 0x38000000 "
    "+ WHERE_EXPONENT(words, x, 0x7c00, 0x38000000) + WHERE_EXPONENT(words, x, 0, 0x800000)) "
    "- (floats)WHERE_EXPONENT(words, x, 0, 0x38800000)))\n";

/// What the portable forms are made of. They serve scalars and vectors alike.
inline constexpr std::string_view parts_of_words =
    "#define BYTE(x, i) ((x) >> 8 * i & 255)\n"
    "#define SIGNED_BYTE(x, i) ((BYTE(x, i) ^ 128) - 128)\n"
    "#define LOW_SHORT(x) ((((x) & 65535) ^ 32768) - 32768)\n"
    "#define SHORTS(low, high) (((low) & 65535) + (high) * 65536)\n"
    "#define BYTE_PAIR(kind, a, b, i) (kind(a, i) * SIGNED_BYTE(b, i) + kind(a, (i + 1)) * SIGNED_BYTE(b, (i + 1)))\n";

constexpr std::string_view portable_form(Op op) {
  switch (op) {
    case Op::dot_bytes: return "((sum) + BYTE_PAIR(BYTE, a, b, 0) + BYTE_PAIR(BYTE, a, b, 2))";
    case Op::dot_signed_bytes: return "((sum) + BYTE_PAIR(SIGNED_BYTE, a, b, 0) + BYTE_PAIR(SIGNED_BYTE, a, b, 2))";
    case Op::dot_byte_pairs: return "SHORTS(BYTE_PAIR(BYTE, a, b, 0), BYTE_PAIR(BYTE, a, b, 2))";
    case Op::dot_shorts: return "(LOW_SHORT(a) * LOW_SHORT(b) + ((a) >> 16) * ((b) >> 16))";
    case Op::add_shorts: return "SHORTS(LOW_SHORT(a) + LOW_SHORT(b), ((a) >> 16) + ((b) >> 16))";
    default: return "";
  }
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
