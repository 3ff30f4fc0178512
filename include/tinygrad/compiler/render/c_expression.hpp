// Prints one node, given the text of its operands. Nothing printed here has undefined behaviour.
#pragma once

#include <string>

#include "tinygrad/compiler/render/prelude.hpp"
#include "tinygrad/ir/loops.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

inline std::string c_buffer_name(Node buffer) {
  constexpr const char* prefixes[] = {"data", "scratch", "local", "zeros"};
  return text_of(prefixes[static_cast<int>(buffer_space(buffer))], buffer_id(buffer));
}

inline std::string comma_separated(const Vector<std::string>& parts) {
  std::string text;
  for (const std::string& part : parts) text += (text.empty() ? "" : ", ") + part;
  return text;
}

constexpr std::string_view c_operator(Op op) {
  switch (op) {
    case Op::add: return "+";
    case Op::neg:
    case Op::sub: return "-";
    case Op::mul: return "*";
    case Op::div: return "/";
    case Op::rem: return "%";
    case Op::bit_not: return "~";
    case Op::bit_and: return "&";
    case Op::bit_or: return "|";
    case Op::bit_xor: return "^";
    case Op::shl: return "<<";
    case Op::shr: return ">>";
    case Op::less: return "<";
    case Op::less_equal: return "<=";
    case Op::equal: return "==";
    default: return "";
  }
}

class ExpressionPrinter {
 public:
  /// Each of `operands` binds at least as tightly as a cast.
  ExpressionPrinter(Prelude& prelude, Node node, Vector<std::string> operands)
      : prelude_(prelude), node_(node), x_(std::move(operands)), type_(prelude.type(node->type)) {}

  /// Also binds at least as tightly as a cast.
  std::string print() {
    switch (node_->op) {
      case Op::constant: return enclosed_if_negative(prelude_.literal(number_of(node_)));
      case Op::axis: return text_of("n", axis_id(node_) - FunctionBuilder::first_axis_id);
      case Op::variable: return text_of("v", variable_id(node_));
      case Op::buffer: return c_buffer_name(node_);
      case Op::affine: return affine();
      case Op::index_div: return index_division("/");
      case Op::index_mod: return index_division("%");
      case Op::to_index: return text_of("(", type_, ")", x_[0]);
      case Op::min: return text_of("(", x_[0], " < ", x_[1], " ? ", x_[0], " : ", x_[1], ")");
      case Op::offset: return text_of("(", x_[0], " + ", x_[1], ")");
      case Op::load: return load();
      case Op::pack: return pack();
      case Op::extract: return spelled(prelude_.dialect.lane, {x_[0], x_[1]});
      case Op::shuffle: return shuffle();
      case Op::cast: return cast();
      case Op::bitcast: return bitcast();
      case Op::where: return where();
      case Op::fma: return called(prelude_.fma(node_->type));
      case Op::sqrt: return lanes() > 1 ? called(prelude_.square_root(node_->type)) : operation();
      case Op::or_library: return or_library();
      case Op::convert_half: return lanes() == 1 ? x_[1] : called(prelude_.half_conversion(node_->type));
      case Op::exchange: return spelled(prelude_.dialect.exchange, {x_[0], text_of(exchange_distance(node_))});
      case Op::fragments:
        return text_of(prelude_.intrinsic("load_fragments"), is_transposing(node_) ? "_transposed(" : "(", pointer(),
                       ")");
      case Op::matrix_fma: return called(prelude_.intrinsic("mma_" + factor_name(factor_type_of(node_))));
      case Op::narrow_pair: return called(prelude_.intrinsic("pair_of_" + float_name(factor_type_of(node_))));
      case Op::quick_exp2: return called(prelude_.intrinsic("quick_exp2"));
      default:
        return portable_form(node_->op).empty() ? operation() : called(prelude_.instruction(node_->op, node_->type));
    }
  }

  /// The statement that gives this variable or load the value `value`.
  std::string assignment(const std::string& value) {
    if (node_->op == Op::variable) return text_of(print(), " = ", value, ";");
    const std::string guard = is_true(node_.mask()) ? "" : text_of("if (", x_[2], ") ");
    if (!is_partial()) return text_of(guard, element(""), " = ", value, ";");
    return text_of(guard, "{ const ", type_, " part = ", value, "; __builtin_memcpy(", pointer(), ", &part, ",
                   elements_touched(node_) * bytes_of(node_.dtype()), "); }");
  }

  /// The place that this load names.
  [[nodiscard]] std::string pointer() const { return text_of(x_[0], " + ", x_[1]); }

 private:
  static std::string float_name(DType dtype) { return text_of(dtype == DType::bf16 ? "bf" : "f", 8 * bytes_of(dtype)); }
  static std::string factor_name(DType dtype) { return is_float(dtype) ? float_name(dtype) : "bytes"; }
  [[nodiscard]] std::string called(const std::string& function) const {
    return text_of(function, "(", comma_separated(x_), ")");
  }

  static std::string enclosed_if_negative(const std::string& text) { return text[0] == '-' ? "(" + text + ")" : text; }

  [[nodiscard]] int lanes() const { return node_->type.lanes; }
  [[nodiscard]] bool takes_words() const { return bytes_of(node_.dtype()) > bytes_of(node_.buffer().dtype()); }
  [[nodiscard]] bool is_partial() const { return elements_touched(node_) < lanes(); }

  [[nodiscard]] std::string affine() const {
    std::string text;
    const auto add = [&](i64 factor, const std::string& magnitude) {
      if (!text.empty()) {
        text += factor < 0 ? " - " : " + ";
      } else if (factor < 0) {
        text += "-";
      }
      text += magnitude;
    };
    for (int i = 0; i < x_.size(); ++i) {
      const i64 factor = coefficient_of(node_, i);
      add(factor, std::abs(factor) == 1 ? x_[i] : text_of(x_[i], " * ", std::abs(factor)));
    }
    if (const i64 constant = constant_term_of(node_); constant != 0) add(constant, text_of(std::abs(constant)));
    return "(" + text + ")";
  }

  /// Unsigned, and 32 bits wide where that is enough, it compiles to one multiplication.
  [[nodiscard]] std::string index_division(std::string_view symbol) const {
    const bool narrow = node_[0]->bounds.high < i64{1} << 32;
    return text_of("(", type_, ")(", narrow ? "(u32)" : "(u64)", x_[0], " ", symbol, " ", divisor_of(node_), ")");
  }

  [[nodiscard]] std::string element(std::string_view qualifier) const {
    if (lanes() == 1 && !takes_words()) return text_of(x_[0], "[", x_[1], "]");
    const bool is_scratch = node_.buffer()->op == Op::buffer && buffer_space(node_.buffer()) == Space::scratch;
    const std::string_view space = is_scratch ? prelude_.dialect.scratch_space : prelude_.dialect.argument_space;
    return text_of("*(", space, qualifier, type_, "*)(", pointer(), ")");
  }

  [[nodiscard]] std::string load() const {
    if (takes_words() && !prelude_.dialect.is_for_gpus()) return prelude_.word_at(pointer());
    std::string text = element("const ");
    if (is_partial()) {
      Vector<std::string> elements;
      for (i64 lane = 0; lane < elements_touched(node_); ++lane)
        elements.push_back(text_of(x_[0], "[", x_[1], " + ", lane, "]"));
      text = spelled(prelude_.dialect.vector_literal, {type_, comma_separated(elements)});
    }
    if (is_true(node_.mask())) return text;
    if (lanes() == 1) return text_of("(", x_[2], " ? ", text, " : (", type_, ")0)");
    // The cast takes a vector out of its address space.
    return text_of("(", x_[2], " ? (", type_, ")", text, " : ", spelled(prelude_.dialect.zero, {type_}), ")");
  }

  std::string pack() {
    // C promotes narrow integers, and C++ will not narrow them again in braces.
    for (std::string& lane : x_) {
      if (prelude_.dialect.is_for_gpus() && bytes_of(node_.dtype()) < 4)
        lane = text_of("(", c_type({node_.dtype()}), ")", lane);
    }
    if (x_.size() > 1) return spelled(prelude_.dialect.vector_literal, {type_, comma_separated(x_)});
    return text_of(prelude_.splat(lanes()), "(", type_, ", ", node_.dtype() == DType::boolean ? "-" : "", x_[0], ")");
  }

  [[nodiscard]] std::string shuffle() const {
    Vector<std::string> arguments = x_;
    for (const i64 lane : node_->attributes) arguments.push_back(text_of(lane));
    return "__builtin_shufflevector(" + comma_separated(arguments) + ")";
  }

  std::string converted(const std::string& value, Type from, Type to) {
    const std::string type = prelude_.type(to);
    if (c_type(from) == type && from.dtype != DType::index) return value;
    return to.lanes == 1 ? text_of("(", type, ")", value) : text_of("__builtin_convertvector(", value, ", ", type, ")");
  }

  /// Only a language that converts narrow floats itself is left with such casts.
  std::string cast() {
    if (is_narrow_float(node_.dtype())) return called(prelude_.intrinsic("narrow_" + float_name(node_.dtype())));
    if (is_narrow_float(node_[0].dtype())) return called(prelude_.intrinsic("widen_" + float_name(node_[0].dtype())));
    return converted(x_[0], node_[0]->type, node_->type);
  }

  std::string bitcast() {
    const std::string from = c_type(node_[0]->type);
    if (from == type_) return x_[0];
    if (lanes() > 1) return text_of("(", type_, ")", x_[0]);
    return prelude_.bitcast(x_[0], node_[0].dtype(), node_.dtype());
  }

  /// The mask that comparing vectors of `dtype` gives.
  [[nodiscard]] Type mask_for(DType dtype) const {
    return {dtype == DType::boolean ? DType::i32 : integer_of(bytes_of(dtype), true), lanes()};
  }

  std::string where() {
    if (node_[0]->type.lanes == 1) return text_of("(", x_[0], " ? ", x_[1], " : ", x_[2], ")");
    const std::string bits = prelude_.type(mask_for(node_.dtype()));
    const std::string mask = converted(x_[0], node_[0]->type, mask_for(node_.dtype()));
    return text_of("(", type_, ")((", mask, " & (", bits, ")", x_[1], ") | (~", mask, " & (", bits, ")", x_[2], "))");
  }

  std::string or_library() {
    Vector<std::string> arguments;
    for (int i = 1; i < x_.size(); ++i) arguments.push_back(lanes() > 1 ? text_of("(", x_[i], ")[lane]") : x_[i]);
    const std::string call = text_of(prelude_.function(static_cast<Op>(node_->attributes[0]), node_.dtype()), "(",
                                     comma_separated(arguments), ")");
    if (lanes() == 1) return text_of("(", x_[0], " == ", x_[0], " ? ", x_[0], " : ", call, ")");
    return text_of(prelude_.replacing_nan(node_->type), "(", x_[0], ", ", call, ")");
  }

  std::string operation() {
    const Op op = node_->op;
    const DType dtype = node_[0].dtype();
    const std::string_view symbol = op == Op::bit_not && dtype == DType::boolean && lanes() == 1 ? "!" : c_operator(op);
    if (symbol.empty() || (op == Op::rem && is_float(dtype))) {
      ensure(lanes() == 1 && info(op).family == Family::elementwise, "only legal operations reach the renderer");
      return called(prelude_.function(op, dtype));
    }
    // Signed overflow is undefined, and C promotes narrow scalars to a signed type.
    const bool may_overflow = op == Op::add || op == Op::sub || op == Op::mul || op == Op::neg || op == Op::shl;
    const DType wrapping = integer_of(std::max(bytes_of(dtype), lanes() == 1 ? 4 : 1), false);
    const bool wraps = may_overflow && is_integer(dtype) && dtype != wrapping;
    const std::string as = wraps ? "(" + prelude_.type({wrapping, lanes()}) + ")" : "";
    std::string text = x_.size() == 1 ? text_of("(", symbol, as, x_[0], ")")
                                      : text_of("(", as, x_[0], " ", symbol, " ", as, x_[1], ")");
    if (is_comparison(op) && lanes() > 1) {
      // Clang compares bytes into plain `char`, which may have no sign to extend.
      const std::string mask = bytes_of(dtype) == 1 ? text_of("(", prelude_.type(mask_for(dtype)), ")", text) : text;
      return converted(mask, mask_for(dtype), node_->type);
    }
    if (is_comparison(op)) return text;
    const bool promoted = is_integer(dtype) && bytes_of(dtype) < 4;
    return wraps || promoted ? text_of("(", type_, ")", text) : text;
  }

  Prelude& prelude_;
  Node node_;
  Vector<std::string> x_;
  std::string type_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
