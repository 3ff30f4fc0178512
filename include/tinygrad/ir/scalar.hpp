// Expressions inside kernels: builders that simplify by rules which hold for NaN and infinity too, and rewriting.
#pragma once

#include <cmath>
#include <string_view>
#include <utility>

#include "tinygrad/ir/index.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

inline Node constant_like(Node x, Number value) { return constant(x.graph(), value.as(x.dtype())); }
inline Node truth(Graph& graph, bool value) { return constant(graph, value); }
inline bool is_literal(Node x, Number value) { return is_constant(x) && number_of(x).bits == value.as(x.dtype()).bits; }
inline bool is_true(Node x) { return is_literal(x, true); }

inline Node apply(Op op, Nodes x);

/// Rewrites `op` of the operands `x`, or gives nothing.
struct ScalarRule {
  std::string_view name;
  Op op;
  Node (*apply)(const Nodes& x);
};

/// Commutative operations have their constant second by the time these are tried.
inline constexpr ScalarRule scalar_rules[] = {
    {"times one", Op::mul, [](const Nodes& x) { return is_literal(x[1], 1) ? x[0] : Node(); }},
    {"integer plus zero", Op::add,
     [](const Nodes& x) { return is_integer(x[0].dtype()) && is_literal(x[1], 0) ? x[0] : Node(); }},
    {"minus zero", Op::sub, [](const Nodes& x) { return is_literal(x[1], 0) ? x[0] : Node(); }},
    {"over a power of two", Op::div,
     [](const Nodes& x) {
       if (!is_float(x[0].dtype()) || !is_constant(x[1])) return Node();
       int exponent = 0;
       const double divisor = number_of(x[1]).real();
       if (number_of(x[1]).is_nan() || std::frexp(divisor, &exponent) != 0.5 || std::abs(exponent) > 100) return Node();
       return apply(Op::mul, {x[0], constant_like(x[0], 1 / divisor)});
     }},
    {"known condition", Op::where,
     [](const Nodes& x) { return is_constant(x[0]) ? x[is_true(x[0]) ? 1 : 2] : Node(); }},
    {"equal branches", Op::where, [](const Nodes& x) { return x[1] == x[2] ? x[1] : Node(); }},
    {"and a constant", Op::bit_and,
     [](const Nodes& x) {
       return x[0].dtype() == DType::boolean && is_constant(x[1]) ? x[is_true(x[1]) ? 0 : 1] : Node();
     }},
    {"and itself", Op::bit_and, [](const Nodes& x) { return x[0] == x[1] ? x[0] : Node(); }},
    {"or a constant", Op::bit_or,
     [](const Nodes& x) {
       return x[0].dtype() == DType::boolean && is_constant(x[1]) ? x[is_true(x[1]) ? 1 : 0] : Node();
     }},
    {"not a constant", Op::bit_not,
     [](const Nodes& x) {
       return x[0].dtype() == DType::boolean && is_constant(x[0]) ? truth(x[0].graph(), !is_true(x[0])) : Node();
     }},
    {"not not", Op::bit_not, [](const Nodes& x) { return x[0]->op == Op::bit_not ? x[0][0] : Node(); }},
};

/// Comparisons of indices become `difference < 0` or `difference == 0`, and constants where the bounds decide.
TINYGRAD_OUTLINE inline Node apply_to_indices(Op op, Node a, Node b) {
  Graph& graph = a.graph();
  if (op == Op::add) return index_mad(a, 1, b);
  if (op == Op::mul) {
    ensure(is_constant(b), "an index is multiplied only by constants");
    return index_mad(a, number_of(b).bits, 0);
  }
  const Node difference = index_mad(b, -1, a);
  const auto [low, high] = difference->bounds;
  switch (op) {
    case Op::sub: return difference;
    case Op::min: return high <= 0 ? a : low >= 0 ? b : graph.make(op, {DType::index}, {a, b});
    case Op::less_equal: return apply_to_indices(Op::less, a, index_mad(b, 1, 1));
    case Op::less:
      if (high < 0 || low >= 0) return truth(graph, high < 0);
      break;
    case Op::equal:
      if (high < 0 || low > 0 || low == high) return truth(graph, low == 0 && high == 0);
      break;
    default: broken(text_of(info(op).name, " of indices"));
  }
  return graph.make(op, {DType::boolean}, {difference, index_constant(graph, 0)});
}

/// Any elementwise operation but a conversion.
inline Node apply(Op op, Nodes x) {
  const bool commutes = op == Op::add || op == Op::mul || op == Op::bit_and || op == Op::bit_or;
  if (commutes && is_constant(x[0])) std::swap(x[0], x[1]);
  if (x[0].dtype() == DType::index) return apply_to_indices(op, x[0], x[1]);
  for (const ScalarRule& rule : scalar_rules) {
    if (rule.op != op) continue;
    if (const Node simpler = rule.apply(x)) return simpler;
  }
  Type type = x.back()->type;
  ensure(accepts(op, type.dtype), "an operation gets a type that it accepts");
  ensure(x.size() == 1 || x[x.size() - 2]->type == type, "operands have one type");
  if (is_comparison(op)) type.dtype = DType::boolean;
  Graph& graph = x[0].graph();
  return graph.make(op, type, std::move(x));
}

/// `op` is `cast` or `bitcast`.
TINYGRAD_OUTLINE inline Node convert(Op op, Node x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (op == Op::cast && is_constant(x) && (!is_narrow_float(dtype) || is_literal(x, 0))) {
    return constant(x.graph(), number_of(x).as(dtype));
  }
  const bool lossless =
      op == Op::bitcast || (is_float(dtype) && is_float(x.dtype()) && bytes_of(x.dtype()) > bytes_of(dtype));
  if (x->op == op && x[0].dtype() == dtype && lossless) return x[0];
  return x.graph().make(op, {dtype, x->type.lanes}, {x});
}

inline Node cast(Node x, DType dtype) { return convert(Op::cast, x, dtype); }
inline Node bitcast(Node x, DType dtype) { return convert(Op::bitcast, x, dtype); }

/// A node, or a number that takes the type of the node beside it.
class Operand {
 public:
  Operand(Node node) : node_(node) {}
  Operand(Number number) : number_(number) {}
  template <class T>
  requires std::is_arithmetic_v<T> Operand(T number) : number_(number) {}

  [[nodiscard]] Node beside(const Operand& other) const { return node_ ? node_ : constant_like(other.node_, number_); }

 private:
  Node node_;
  Number number_;
};

TINYGRAD_OUTLINE inline Node apply(Op op, const Operand& a, const Operand& b) {
  return apply(op, Nodes{a.beside(b), b.beside(a)});
}

inline Node operator+(Node a, const Operand& b) { return apply(Op::add, a, b); }
inline Node operator-(Node a, const Operand& b) { return apply(Op::sub, a, b); }
inline Node operator*(Node a, const Operand& b) { return apply(Op::mul, a, b); }
inline Node operator&(Node a, const Operand& b) { return apply(Op::bit_and, a, b); }
inline Node operator|(Node a, const Operand& b) { return apply(Op::bit_or, a, b); }
inline Node operator^(Node a, const Operand& b) { return apply(Op::bit_xor, a, b); }
inline Node operator<<(Node a, const Operand& b) { return apply(Op::shl, a, b); }
inline Node operator>>(Node a, const Operand& b) { return apply(Op::shr, a, b); }
inline Node operator<(Node a, const Operand& b) { return apply(Op::less, a, b); }
inline Node operator>(Node a, const Operand& b) { return apply(Op::less, b, a); }
inline Node operator<=(Node a, const Operand& b) { return apply(Op::less_equal, a, b); }
inline Node operator>=(Node a, const Operand& b) { return apply(Op::less_equal, b, a); }
inline Node operator~(Node a) { return apply(Op::bit_not, Nodes{a}); }
inline Node equal(Node a, const Operand& b) { return apply(Op::equal, a, b); }
inline Node minimum(Node a, const Operand& b) { return apply(Op::min, a, b); }
inline Node divide(const Operand& a, const Operand& b) { return apply(Op::div, a, b); }
inline Node negated(Node a) { return apply(Op::neg, Nodes{a}); }
inline Node square_root(Node a) { return apply(Op::sqrt, Nodes{a}); }
inline Node operator/(Node index, i64 divisor) { return index_div(index, divisor); }
inline Node operator%(Node index, i64 divisor) { return index_mod(index, divisor); }

TINYGRAD_OUTLINE inline Node select(Node condition, const Operand& yes, const Operand& no) {
  return apply(Op::where, Nodes{condition, yes.beside(no), no.beside(yes)});
}

/// An integer that is known to lie in 0, ..., extent - 1 wherever it is used.
inline Node as_index(Node integer, i64 extent) {
  return integer.graph().make(Op::to_index, {DType::index}, {integer}, {extent});
}

inline Node within(Node index, i64 extent) { return (index >= 0) & (index < extent); }

/// Where a buffer lives.
enum class Space : std::uint8_t {
  argument,  ///< passed to the kernel
  scratch,   ///< private to a task, and shared by its threads
  local,     ///< an array in one function
  zeros,     ///< constant, for masked rows to point at
};

inline Node make_buffer(Graph& graph, int id, DType dtype, i64 elements, Space space = Space::argument) {
  return graph.make(Op::buffer, {dtype, 1, true}, {}, {id, elements, static_cast<i64>(space)});
}

inline int buffer_id(Node buffer) { return static_cast<int>(buffer->attributes[0]); }
inline i64 buffer_elements(Node buffer) { return buffer->attributes[1]; }
inline i64 buffer_bytes(Node buffer) { return buffer_elements(buffer) * bytes_of(buffer.dtype()); }
inline Space buffer_space(Node buffer) { return static_cast<Space>(buffer->attributes[2]); }

/// Gives 0, and touches no memory, where `mask` is false. As the target of an assignment it is a store.
TINYGRAD_OUTLINE inline Node load(Node pointer, Node address, Node mask = {}) {
  Graph& graph = pointer.graph();
  if (mask && is_literal(mask, false)) return constant_like(pointer, 0);
  return graph.make(Op::load, {pointer.dtype()}, {pointer, address, mask ? mask : truth(graph, true)}, {1});
}

/// The four bytes from the one that `access` loads on, as an int32 whose lowest byte that is. Only for tilings.
inline Node word_at(Node access) {
  return access.graph().make(Op::load, {DType::i32}, {access.buffer(), access.address(), access.mask()}, {1});
}

/// A pointer to the element at `address`.
inline Node pointer_into(Node buffer, Node address) {
  return buffer.graph().make(Op::offset, buffer->type, {buffer, address});
}

/// The same load, but only where `condition` holds too.
inline Node masked(Node access, Node condition) {
  return load(access.buffer(), access.address(), access.mask() & condition);
}

/// `node` over other operands, simplified again, in `graph`.
TINYGRAD_OUTLINE inline Node rebuild(Graph& graph, Node node, Nodes x) {
  if (&graph == node->graph && x == node->operands) return node;
  switch (node->op) {
    case Op::affine: {
      Sum sum;
      sum.constant = constant_term_of(node);
      for (int i = 0; i < x.size(); ++i) sum.add(x[i], coefficient_of(node, i));
      return index_of(graph, sum);
    }
    case Op::index_div: return x[0] / divisor_of(node);
    case Op::index_mod: return x[0] % divisor_of(node);
    case Op::cast:
    case Op::bitcast: return convert(node->op, x[0], node.dtype());
    case Op::load:
      if (is_literal(x[2], false)) return constant(graph, Number(0).as(node.dtype()));
      break;
    default:
      if (info(node->op).family == Family::elementwise) return apply(node->op, std::move(x));
  }
  return graph.make(node->op, node->type, std::move(x), node->attributes);
}

/// Rebuilds expressions from the leaves up. A kernel's expressions are of bounded depth, so this may recurse.
class Rewriter {
 public:
  /// Sees each rebuilt node and returns it or its replacement.
  using Rule = Closure<Node(Node)>;

  explicit Rewriter(Graph& into, Rule rule = {}) : graph_(into), rule_(std::move(rule)) {}

  /// Replacements happen all at once: a replacement is not rewritten again.
  TINYGRAD_OUTLINE Rewriter& replace(Node from, Node to) {
    done_[from->id] = to;
    replaced_axes_ |= from->axes;
    only_axes_ = only_axes_ && from->op == Op::axis;
    return *this;
  }

  TINYGRAD_OUTLINE Node operator()(Node node) {
    const bool untouched = only_axes_ && !rule_ && node->graph == &graph_ && (node->axes & replaced_axes_) == 0;
    if (untouched) return node;
    if (const Node* const known = done_.find(node->id)) return *known;
    Nodes operands = node->operands;
    for (Node& operand : operands) operand = (*this)(operand);
    const Node rebuilt = rebuild(graph_, node, std::move(operands));
    return done_[node->id] = rule_ ? rule_(rebuilt) : rebuilt;
  }

 private:
  Graph& graph_;
  Rule rule_;
  HashMap<int, Node> done_;
  AxisSet replaced_axes_ = 0;
  bool only_axes_ = true;
};

TINYGRAD_OUTLINE inline Node substitute(Node x, Node axis, const Operand& value) {
  return Rewriter(x.graph()).replace(axis, value.beside(axis))(x);
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
