// The C spellings of types and literals, and the definitions that a kernel's text starts with.
#pragma once

#include <algorithm>
#include <charconv>
#include <string>
#include <vector>

#include "tinygrad/ir/scalar.hpp"

namespace tinygrad::detail {

/// Narrow floats are only moved, so they are their bits. A vector of bools is a mask of 0 and -1.
inline std::string c_type(Type type) {
  const DType dtype = type.dtype;
  std::string name = text_of(is_signed(dtype) ? "i" : "u", 8 * bytes_of(dtype));
  if (is_float(dtype)) name[0] = is_narrow_float(dtype) ? 'u' : 'f';
  if (dtype == DType::boolean) name = type.pointer ? "u8" : "i32";
  if (type.lanes > 1) name += text_of("x", type.lanes);
  return type.pointer ? name + "*" : name;
}

/// The shortest text that reads back as the same bits, in any locale.
inline std::string c_float(Number number) {
  const std::string suffix = number.dtype == DType::f32 ? "f" : "";
  if (number.is_nan()) return "__builtin_nan" + suffix + "(\"\")";
  if (number.bits == Number(infinity).bits) return "__builtin_inf" + suffix + "()";
  if (number.bits == Number(-infinity).bits) return "-__builtin_inf" + suffix + "()";
  char digits[32];
  char* end = number.dtype == DType::f32
                  ? std::to_chars(digits, std::end(digits), static_cast<float>(number.real())).ptr
                  : std::to_chars(digits, std::end(digits), number.real()).ptr;
  const std::string text(digits, end);
  return text + (text.find_first_of(".e") == std::string::npos ? ".0" : "") + suffix;
}

inline std::string c_literal(Number number) {
  if (is_float(number.dtype) && !is_narrow_float(number.dtype)) return c_float(number);
  if (number.dtype == DType::index) return text_of(number.bits);
  const std::string suffix = text_of(is_signed(number.dtype) || bytes_of(number.dtype) < 4 ? "" : "U",
                                     bytes_of(number.dtype) == 8 ? "LL" : "");
  if (!is_signed(number.dtype)) return text_of(static_cast<u64>(number.bits), suffix);
  // In C a minus is an operator, and the lowest integer has no positive twin.
  if (number.bits == lowest_integer(number.dtype)) return text_of("(", number.bits + 1, suffix, " - 1)");
  return text_of(number.bits, suffix);
}

/// Collects what a kernel's text needs defined.
class Prelude {
 public:
  std::string type(Type type) {
    if (type.lanes > 1) {
      const std::string element = c_type({type.dtype});
      define(text_of("typedef ", element, " ", c_type(type), " __attribute__((vector_size(", type.lanes, " * sizeof(",
                     element, ")), aligned(sizeof(", element, "))));\n"));
    }
    return c_type(type);
  }

  std::string splat(int lanes) {
    std::string copies = "x";
    for (int lane = 1; lane < lanes; ++lane) copies += ", x";
    define(text_of("#define SPLAT", lanes, "(type, x) ((type){", copies, "})\n"));
    return text_of("SPLAT", lanes);
  }

  /// Only this rounds a product and a sum once, so an expression gives the same bits in whichever kernel it lands.
  /// Clang fuses within an expression and nowhere else; GCC cannot be told that, so it fuses nothing and gets builtins.
  std::string fma(Type type) {
    const bool single = type.dtype == DType::f32;
    const int bits = 8 * bytes_of(type.dtype) * type.lanes;
    std::string x86 = text_of("__builtin_ia32_vfmaddp", single ? "s" : "d", bits == 128 ? "" : text_of(bits));
    x86 += bits == 512 ? "_mask(a, b, c, -1, 4)" : "(a, b, c)";
    std::string arm = text_of("__builtin_aarch64_fmav", type.lanes, single ? "sf" : "df", "(a, b, c)");
    if (type.lanes == 1) x86 = arm = single ? "__builtin_fmaf(a, b, c)" : "__builtin_fma(a, b, c)";
    std::string name = "fma_" + c_type(type);
    const std::string head = "#define " + name + "(a, b, c) ";
    define(text_of("#if !defined(__clang__) && defined(__FMA__)\n", head, x86,
                   "\n#elif !defined(__clang__) && defined(__aarch64__)\n", head, arm, "\n#else\n", head,
                   "((a) * (b) + (c))\n#endif\n"));
    return name;
  }

  std::string bitcast() {
    define("#define BITCAST(to, from, x) ((union { from given; to taken; }){x}.taken)\n");
    return "BITCAST";
  }

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  void define(const std::string& definition) {
    if (text_.find(definition) == std::string::npos) text_ += definition;
  }

  std::string text_ =
      "typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;\n"
      "typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32; typedef unsigned long long u64;\n"
      "typedef float f32; typedef double f64;\n";
};

}  // namespace tinygrad::detail
