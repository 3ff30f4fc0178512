// Index algebra. An index is kept as a sum of atoms with constant factors, so equal addresses become equal nodes, and
// the chains of division and remainder that reshapes leave cancel. Division rounds down.
#pragma once

#include <algorithm>
#include <numeric>
#include <string_view>

#include "tinygrad/ir/node.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

inline Node index_constant(Graph& graph, i64 value) { return constant(graph, {DType::index, value}); }

/// A loop variable over 0, ..., extent - 1. Ids are below 64.
inline Node make_axis(Graph& graph, int id, i64 extent) {
  if (extent == 1) return index_constant(graph, 0);
  return graph.make(Op::axis, {DType::index}, {}, {id, 0, extent - 1});
}

inline i64 extent_of(Node axis) { return axis->bounds.high + 1; }
inline bool depends_on(Node x, Node axis) { return (x->axes & axis->axes) != 0; }

struct Term {
  Node atom;
  i64 factor;
};

/// An index taken apart. Terms are in order of their atoms' ids.
struct Sum {
  Vector<Term> terms;
  i64 constant = 0;

  Sum() = default;
  explicit Sum(Node x) { add(x, 1); }

  TINYGRAD_OUTLINE Sum& add(Node x, i64 factor) {
    if (x->bounds.low == x->bounds.high) {
      constant += factor * x->bounds.low;
    } else if (x->op == Op::affine) {
      for (int i = 0; i < x->operands.size(); ++i) add_atom(x[i], factor * coefficient_of(x, i));
      constant += factor * constant_term_of(x);
    } else {
      add_atom(x, factor);
    }
    return *this;
  }

  [[nodiscard]] i64 factor_of(Node atom) const {
    for (const Term& term : terms) {
      if (term.atom == atom) return term.factor;
    }
    return 0;
  }

 private:
  void add_atom(Node atom, i64 factor) {
    int place = 0;
    while (place < terms.size() && terms[place].atom->id < atom->id) ++place;
    if (place == terms.size() || terms[place].atom != atom) terms.insert(place, {atom, 0});
    terms[place].factor += factor;
    if (terms[place].factor == 0) terms.erase(place);
  }
};

inline Node index_of(Graph& graph, Sum sum);
inline Node index_div(Node x, i64 divisor);
inline Node index_mod(Node x, i64 divisor);

/// x * factor + y
TINYGRAD_OUTLINE inline Node index_mad(Node x, i64 factor, Node y) {
  return index_of(x.graph(), Sum(y).add(x, factor));
}
inline Node index_mad(Node x, i64 factor, i64 y) { return index_mad(x, factor, index_constant(x.graph(), y)); }

/// x as `whole * unit + rest`, where `rest` has the terms that `unit` does not divide and starts within [0, unit).
/// For 12 i + j + 9 and a unit of 4, `whole` is 3 i + 2 and `rest` is j + 1.
struct Digits {
  Node whole;
  Node rest;
};

TINYGRAD_OUTLINE inline Digits digits_of(Node x, i64 unit) {
  Sum whole;
  Sum rest(x);
  for (const Term& term : Sum(x).terms) {
    if (term.factor % unit != 0) continue;
    whole.add(term.atom, term.factor / unit);
    rest.add(term.atom, -term.factor);
  }
  whole.constant = floor_div(index_of(x.graph(), rest)->bounds.low, unit);
  rest.constant -= whole.constant * unit;
  return {index_of(x.graph(), whole), index_of(x.graph(), rest)};
}

/// A factor of `divisor` that the small terms of x never carry into, or 1.
TINYGRAD_OUTLINE inline i64 carry_free_unit(Node x, i64 divisor) {
  i64 best = 1;
  for (const Term& term : Sum(x).terms) {
    const i64 unit = std::gcd(term.factor, divisor);
    if (unit > best && unit < divisor && digits_of(x, unit).rest->bounds.high < unit) best = unit;
  }
  return best;
}

/// Rewrites `x / c` or `x % c`, or gives nothing. Rules are tried in order.
struct DivisionRule {
  std::string_view name;
  Node (*apply)(Node x, i64 c);
};

inline constexpr DivisionRule quotient_rules[] = {
    {"peel multiples",  // (a*c + b) / c = a + b / c
     [](Node x, i64 c) {
       const auto [whole, rest] = digits_of(x, c);
       if (rest->bounds.high < c) return whole;
       return rest == x ? Node() : index_mad(whole, 1, index_div(rest, c));
     }},
    {"drop a low digit",  // (a*g + b) / (g*d) = a / d where 0 <= b < g
     [](Node x, i64 c) {
       const i64 unit = carry_free_unit(x, c);
       return unit > 1 ? index_div(digits_of(x, unit).whole, c / unit) : Node();
     }},
    {"quotient of a quotient",
     [](Node x, i64 c) { return x->op == Op::index_div ? index_div(x[0], divisor_of(x) * c) : Node(); }},
    {"quotient of a remainder",  // (a % (c*d)) / c = (a / c) % d
     [](Node x, i64 c) {
       const bool divides = x->op == Op::index_mod && divisor_of(x) % c == 0;
       return divides ? index_mod(index_div(x[0], c), divisor_of(x) / c) : Node();
     }},
};

inline constexpr DivisionRule remainder_rules[] = {
    {"drop multiples",  // (a*c + b) % c = b % c
     [](Node x, i64 c) {
       const Node rest = digits_of(x, c).rest;
       if (rest->bounds.high < c) return rest;
       return rest == x ? Node() : index_mod(rest, c);
     }},
    {"keep a low digit",  // (a*g + b) % (g*d) = (a % d) * g + b where 0 <= b < g
     [](Node x, i64 c) {
       const i64 unit = carry_free_unit(x, c);
       if (unit == 1) return Node();
       const auto [whole, rest] = digits_of(x, unit);
       return index_mad(index_mod(whole, c / unit), unit, rest);
     }},
    {"remainder of a remainder",
     [](Node x, i64 c) { return x->op == Op::index_mod && divisor_of(x) % c == 0 ? index_mod(x[0], c) : Node(); }},
};

TINYGRAD_OUTLINE inline Node divide_by_rules(Op op, Span<const DivisionRule> rules, Node x, i64 divisor) {
  for (const DivisionRule& rule : rules) {
    if (const Node simpler = rule.apply(x, divisor)) return simpler;
  }
  return x.graph().make(op, {DType::index}, {x}, {divisor});
}

inline Node index_div(Node x, i64 divisor) { return divide_by_rules(Op::index_div, quotient_rules, x, divisor); }
inline Node index_mod(Node x, i64 divisor) { return divide_by_rules(Op::index_mod, remainder_rules, x, divisor); }

/// Joins one pair of neighbouring digits of a number: x % c + (x / c) * c = x, also when x / c is taken modulo d.
TINYGRAD_OUTLINE inline bool rejoin_digits(Sum& sum) {
  for (const auto [low, factor] : sum.terms) {
    if (low->op != Op::index_mod) continue;
    const i64 radix = divisor_of(low);
    for (const auto [high, high_factor] : sum.terms) {
      const bool wraps = high->op == Op::index_mod;
      if (high_factor != factor * radix || !(wraps || high->op == Op::index_div)) continue;
      const Node quotient = index_div(low[0], radix);
      const Node upper = wraps ? high[0] : high;
      if (Sum(upper).factor_of(quotient) != 1) continue;
      const Node whole = index_mad(index_mad(quotient, -1, upper), radix, low[0]);
      const Node both = wraps ? index_mod(whole, radix * divisor_of(high)) : whole;
      if (Sum(both).factor_of(low) != 0) continue;  // The rules took it apart again.
      sum.add(low, -factor).add(high, -high_factor).add(both, factor);
      return true;
    }
  }
  return false;
}

inline Node index_of(Graph& graph, Sum sum) {
  while (rejoin_digits(sum)) {
  }
  if (sum.terms.empty()) return index_constant(graph, sum.constant);
  if (sum.terms.size() == 1 && sum.terms[0].factor == 1 && sum.constant == 0) return sum.terms[0].atom;
  Nodes atoms;
  Attributes factors;
  for (const auto [atom, factor] : sum.terms) {
    atoms.push_back(atom);
    factors.push_back(factor);
  }
  factors.push_back(sum.constant);
  return graph.make(Op::affine, {DType::index}, std::move(atoms), std::move(factors));
}

/// The address of the element at `coordinates`.
TINYGRAD_OUTLINE inline Node linearize(Graph& graph, const Nodes& coordinates, const Ints& strides) {
  Sum sum;
  for (int i = 0; i < strides.size(); ++i) sum.add(coordinates[i], strides[i]);
  return index_of(graph, sum);
}

/// The coordinates of the element at `address`, which lies within a dense tensor.
TINYGRAD_OUTLINE inline Nodes delinearize(Node address, const Ints& shape, const Ints& strides) {
  Nodes coordinates;
  for (int i = 0; i < shape.size(); ++i) {
    const Node quotient = index_div(address, strides[i]);
    const bool outermost = shape[i] > 1 && shape[i] * strides[i] == shape.product();
    coordinates.push_back(outermost ? quotient : index_mod(quotient, shape[i]));
  }
  return coordinates;
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
