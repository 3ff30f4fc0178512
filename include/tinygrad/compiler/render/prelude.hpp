// The spellings of types and literals, and the definitions that a kernel's text starts with.
#pragma once

#include <algorithm>
#include <charconv>
#include <string>

#include "tinygrad/compiler/render/dialect.hpp"
#include "tinygrad/compiler/render/instructions.hpp"
#include "tinygrad/ir/scalar.hpp"

TINYGRAD_BEGIN_COLD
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

/// What GPU languages call the scalar type themselves.
inline std::string builtin_type(DType dtype) {
  if (dtype == DType::f32 || dtype == DType::f64) return dtype == DType::f32 ? "float" : "double";
  const int bytes = bytes_of(dtype);
  return text_of(c_type({dtype})[0] == 'u' ? "u" : "", bytes == 1   ? "char"
                                                       : bytes == 2 ? "short"
                                                       : bytes == 4 ? "int"
                                                                    : "long");
}

/// Collects what the text of kernels needs defined, beyond the dialect's preamble.
class Prelude {
 public:
  explicit Prelude(const Dialect& language) : dialect(language) {}

  std::string type(Type type) {
    if (type.dtype == DType::index) type.dtype = index;
    if (type.dtype == DType::f64) define(dialect.double_type);
    if (type.lanes > 1) {
      define(spelled(dialect.vector_type, {c_type(type), c_type({type.dtype}), text_of(type.lanes),
                                           text_of(type.lanes * bytes_of(type.dtype)), builtin_type(type.dtype)}));
    }
    return c_type(type);
  }

  std::string literal(Number number) {
    if (is_float(number.dtype) && !is_narrow_float(number.dtype)) return float_literal(number);
    if (number.dtype == DType::index) return text_of(number.bits);
    const std::string suffix = text_of(is_signed(number.dtype) || bytes_of(number.dtype) < 4 ? "" : "U",
                                       bytes_of(number.dtype) == 8 ? dialect.long_suffix : "");
    if (!is_signed(number.dtype)) return text_of(static_cast<u64>(number.bits), suffix);
    // In C a minus is an operator, and the lowest integer has no positive twin.
    if (number.bits == lowest_integer(number.dtype)) return text_of("(", number.bits + 1, suffix, " - 1)");
    return text_of(number.bits, suffix);
  }

  std::string splat(int lanes) {
    std::string copies = "x";
    for (int lane = 1; lane < lanes; ++lane) copies += ", x";
    define(text_of("#define SPLAT", lanes, "(type, x) ((type){", copies, "})\n"));
    return text_of("SPLAT", lanes);
  }

  [[nodiscard]] std::string function(Op op, DType dtype) const {
    return spelled(dialect.function, {info(op).name, dtype == DType::f32 ? "f" : ""});
  }

  /// Only this rounds a product and a sum once, so an expression gives the same bits in whichever kernel it lands.
  /// Clang fuses within an expression and nowhere else; GCC cannot be told that, so it fuses nothing and gets builtins.
  /// Portable C never fuses, and so gives the same bits on any processor.
  std::string fma(Type type) {
    if (dialect.is_for_gpus()) return function(Op::fma, type.dtype);
    const int bits = bits_of(type);
    Vector<Spelling> spellings;
    if (type.lanes == 1 && !dialect.vector_type.empty()) {
      spellings.push_back({"!defined(__clang__) && (defined(__FMA__) || defined(__aarch64__))",
                           function(Op::fma, type.dtype) + "(a, b, c)"});
    }
    if (bits >= 128 && bits <= 512) {
      spellings.push_back({text_of("!defined(__clang__) && defined(", bits == 512 ? "__AVX512F__" : "__FMA__", ")"),
                           x86_builtin("vfmadd", type) + (bits == 512 ? "_mask(a, b, c, -1, 4)" : "(a, b, c)")});
    }
    if (bits == 128) {
      spellings.push_back(
          {"!defined(__clang__) && defined(__aarch64__)",
           text_of("__builtin_aarch64_fmav", type.lanes, type.dtype == DType::f32 ? "sf" : "df", "(a, b, c)")});
    }
    return macro("fma_" + c_type(type), "(a, b, c)", spellings, "((a) * (b) + (c))");
  }

  /// Of a vector. Lane by lane, it stays scalar unless the compiler is told to ignore `errno`.
  std::string square_root(Type type) {
    const int bits = bits_of(type);
    const std::string x86 = x86_builtin("sqrt", type);
    Vector<Spelling> spellings{{"defined(__clang__) && __clang_major__ >= 18", "__builtin_elementwise_sqrt(a)"}};
    if (bits == 128 || bits == 256)
      spellings.push_back({bits == 128 ? "defined(__SSE2__)" : "defined(__AVX__)", x86 + "(a)"});
    if (bits == 128) {
      spellings.push_back(
          {"!defined(__clang__) && defined(__aarch64__)",
           text_of("__builtin_aarch64_sqrtv", type.lanes, type.dtype == DType::f32 ? "sf" : "df", "(a)")});
    }
    if (bits == 128)
      spellings.push_back({"defined(__wasm_simd128__)", text_of("__builtin_wasm_sqrt_", c_type(type), "(a)")});
    if (bits == 512) {
      spellings.push_back({"defined(__clang__) && defined(__AVX512F__)", x86 + "(a, 4)"});
      spellings.push_back({"defined(__AVX512F__)", x86 + "_mask(a, a, -1, 4)"});
    }
    std::string lanes;
    for (int lane = 0; lane < type.lanes; ++lane)
      lanes += text_of(lane == 0 ? "" : ", ", function(Op::sqrt, type.dtype), "((a)[", lane, "])");
    return macro("sqrt_" + c_type(type), "(a)", spellings, spelled(dialect.vector_literal, {c_type(type), lanes}));
  }

  /// Of a vector, and of an expression in `lane` that is evaluated only for the lanes that are NaN. They are rare.
  std::string replacing_nan(Type floats) {
    const std::string name = "replacing_nan_" + c_type(floats);
    std::string any;
    for (int lane = 0; lane < floats.lanes; ++lane) any += text_of(lane == 0 ? "" : " | ", "is_nan[", lane, "]");
    const std::string mask = type({integer_of(bytes_of(floats.dtype), true), floats.lanes});
    const std::string body =
        text_of("__extension__({ ", type(floats), " kept = (x); const ", mask, " is_nan = kept != kept; ",
                "if (__builtin_expect((", any, ") != 0, 0)) for (int lane = 0; lane < ", floats.lanes,
                "; ++lane) if (is_nan[lane]) kept[lane] = (other); kept; })");
    return macro(name, "(x, other)", {}, body);
  }

  /// Of a vector of floats or halves, which gives one of type `to`, and of the same result in arithmetic.
  std::string half_conversion(Type to) {
    const bool widens = to.dtype == DType::f32;
    const std::string name = text_of(widens ? "widen_" : "narrow_", type(to));
    const std::string shorts = type({DType::i16, to.lanes});
    const std::string from = type({widens ? DType::f16 : DType::f32, to.lanes});
    Vector<Spelling> spellings;
    for (const HalfConversion& each : half_conversions) {
      if (each.lanes != to.lanes) continue;
      spellings.push_back(
          {std::string(each.condition), spelled(widens ? each.widening : each.narrowing, {type(to), from, shorts})});
    }
    return macro(name, "(a, in_arithmetic)", spellings, "(in_arithmetic)");
  }

  /// One of the operations in instructions.hpp, on words.
  std::string instruction(Op op, Type result) {
    const int lanes = result.lanes;
    const std::string words = type(result);
    const std::string name = text_of(info(op).name, "_", words);
    const int arity = info(op).arity;
    Vector<Spelling> spellings;
    for (const Instruction& each : instructions) {
      if (each.op != op || each.vector_bytes != 4 * lanes) continue;
      spellings.push_back({std::string(each.condition),
                           spelled(in_assembly[arity - 2], {words, name, words, each.assembly, each.registers}), true});
    }
    if (op == Op::dot_bytes && !dialect.dot_bytes.empty())
      spellings.push_back({"defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 610", spelled(dialect.dot_bytes, {name}), true});
    define(parts_of_words);
    return macro(name, arity == 3 ? "(a, b, sum)" : "(a, b)", spellings,
                 spelled(portable_form(op), {words, type({DType::u32, lanes})}));
  }

  std::string word_at(const std::string& pointer) {
    define(dialect.word_definition);
    return text_of("WORD_AT(", pointer, ")");
  }

  std::string bitcast(const std::string& value, DType from, DType to) {
    define(dialect.bitcast_definition);
    return spelled(dialect.bitcast, {type({to}), type({from}), value, builtin_type(to)});
  }

  /// One of the dialect's own functions, which share a definition.
  std::string intrinsic(std::string name) {
    for (const DType dtype : {DType::f32, DType::u32, DType::i32}) {
      for (const int lanes : {2, 4}) type({dtype, lanes});
    }
    define(dialect.intrinsics);
    return name;
  }

  [[nodiscard]] const std::string& text() const { return text_; }

  const Dialect& dialect;
  DType index = DType::i64;  ///< the type of indices in the kernel that is being printed

 private:
  struct Spelling {
    std::string condition;  ///< for the preprocessor
    std::string text;
    bool is_function = false;  ///< the text defines one in place of the macro
  };

  static int bits_of(Type type) { return 8 * bytes_of(type.dtype) * type.lanes; }

  static std::string x86_builtin(std::string_view stem, Type type) {
    const int bits = bits_of(type);
    return text_of("__builtin_ia32_", stem, type.dtype == DType::f32 ? "ps" : "pd", bits == 128 ? "" : text_of(bits));
  }

  /// Defines `name` as the first of `spellings` that applies, or else as `fallback`.
  std::string macro(std::string name, std::string_view parameters, const Vector<Spelling>& spellings,
                    std::string_view fallback) {
    const std::string head = text_of("#define ", name, parameters, " ");
    std::string choices;
    for (const Spelling& each : spellings)
      choices += text_of(choices.empty() ? "#if " : "#elif ", each.condition, "\n", each.is_function ? "" : head,
                         each.text, "\n");
    const std::string last = text_of(head, fallback, "\n");
    define(choices.empty() ? last : text_of(choices, "#else\n", last, "#endif\n"));
    return name;
  }

  void define(std::string_view definition) {
    if (text_.find(definition) == std::string::npos) text_ += definition;
  }

  /// The shortest text that reads back as the same bits, in any locale.
  std::string float_literal(Number number) {
    const std::string suffix = number.dtype == DType::f32 ? "f" : "";
    const bool is_infinite = number.bits == Number(infinity).bits || number.bits == Number(-infinity).bits;
    if (number.is_nan() || is_infinite) {
      define(dialect.bitcast_definition);  // Some spell these through their bits.
      return text_of(is_infinite && number.bits < 0 ? "-" : "",
                     spelled(is_infinite ? dialect.infinity : dialect.nan, {suffix, type({number.dtype})}));
    }
    char digits[32];
    char* end = number.dtype == DType::f32
                    ? std::to_chars(digits, std::end(digits), static_cast<float>(number.real())).ptr
                    : std::to_chars(digits, std::end(digits), number.real()).ptr;
    const std::string text(digits, end);
    return text + (text.find_first_of(".e") == std::string::npos ? ".0" : "") + suffix;
  }

  std::string text_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
