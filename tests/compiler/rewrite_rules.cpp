// Each rewrite rule, on random operands, against evaluating what it replaces. A rule that never fires fails too.
#include <doctest/doctest.h>

#include <cmath>
#include <span>
#include <string>
#include <vector>

#include "dice.hpp"
#include "scalar_reference.hpp"
#include "tinygrad/ir/scalar.hpp"

namespace tinygrad::detail {
namespace {

constexpr int axis_count = 3;

i64 evaluate_index(Node x, const Ints& point) {
  const Attributes& given = x->attributes;
  if (x->op == Op::constant) return given[0];
  if (x->op == Op::axis) return point[given[0]];
  if (x->op == Op::affine) {
    i64 total = given.back();
    for (int i = 0; i < x->operands.size(); ++i) total += given[i] * evaluate_index(x[i], point);
    return total;
  }
  // Kernels divide without a sign.
  const i64 dividend = evaluate_index(x[0], point);
  if (dividend < 0) FAIL("a negative index is divided");
  return x->op == Op::index_div ? dividend / given[0] : dividend % given[0];
}

/// An index, and its value at one point as worked out beside it in plain integers.
struct Sample {
  Node index;
  i64 value;
};

class RandomIndices {
 public:
  explicit RandomIndices(i64 seed) : dice_(seed) {
    for (int id = 0; id < axis_count; ++id) {
      const i64 extent = dice_.between(2, 30);
      point.push_back(dice_.between(0, extent - 1));
      axes_.push_back(make_axis(graph_, id, extent));
    }
  }

  i64 divisor() { return dice_.among<i64>({1, 2, 3, 4, 6, 8, 12, 24}); }

  Sample index(int depth) {
    const i64 which = dice_.between(0, axis_count - 1);
    if (depth == 0) return {axes_[which], point[which]};
    const Sample a = index(depth - 1);
    const Sample b = index(dice_.one_in(2) ? 0 : depth - 1);
    const i64 c = divisor();
    const i64 offset = dice_.one_in(2) ? 0 : dice_.between(-9, 9);
    switch (dice_.between(0, 5)) {
      case 0: return {a.index / c, floor_div(a.value, c)};
      case 1: return {a.index % c, floor_mod(a.value, c)};
      case 2: return {a.index * -c + b.index + offset, a.value * -c + b.value + offset};
      case 3: return {a.index / c % 3 * c + a.index % c + b.index, floor_mod(a.value, 3 * c) + b.value};
      default: return {a.index * c + b.index + offset, a.value * c + b.value + offset};
    }
  }

  Ints point;

 private:
  Dice dice_;
  Graph graph_;
  Nodes axes_;
};

void check_division_rules(std::span<const DivisionRule> rules, i64 (*meaning)(i64, i64)) {
  for (const DivisionRule& rule : rules) {
    CAPTURE(std::string(rule.name));
    int fired = 0;
    for (const i64 seed : seeds(1500, 1500)) {
      CAPTURE(seed);
      RandomIndices random(seed);
      const Sample x = random.index(1 + static_cast<int>(seed % 3));
      const i64 divisor = random.divisor();
      const Node rewritten = rule.apply(x.index, divisor);
      if (!rewritten) continue;
      ++fired;
      REQUIRE(evaluate_index(rewritten, random.point) == meaning(x.value, divisor));
    }
    CHECK(fired > 10);
  }
}

/// A `number` node stands for one of `values`.
Number evaluate_node(Node x, const std::vector<Number>& values) {
  if (x->op == Op::constant) return reference::precise(number_of(x), x.dtype());
  if (x->op == Op::number) return reference::precise(item(values, x->attributes[0]), x.dtype());
  std::vector<Number> operands;
  for (const Node operand : x->operands) operands.push_back(evaluate_node(operand, values));
  return reference::evaluate_scalar(x->op, x.dtype(), operands);
}

Number awkward_number(Dice& dice) {
  return dice.among<double>({0.0, -0.0, 1, -1, 2, 0.25, 3, -8, infinity, -infinity, not_a_number});
}

Node random_operand(Graph& graph, Dice& dice, DType dtype) {
  if (dice.one_in(2)) return constant(graph, awkward_number(dice).as(dtype));
  const Node unknown = graph.make(Op::number, {dtype}, {}, {dice.between(0, 1)});
  return dice.one_in(3) ? graph.make(is_float(dtype) ? Op::neg : Op::bit_not, {dtype}, {unknown}) : unknown;
}

}  // namespace

TEST_CASE("each quotient rule keeps the value") { check_division_rules(quotient_rules, floor_div); }
TEST_CASE("each remainder rule keeps the value") { check_division_rules(remainder_rules, floor_mod); }

TEST_CASE("simplified indices keep their value and lie within their bounds") {
  for (const i64 seed : seeds(5000)) {
    CAPTURE(seed);
    RandomIndices random(seed);
    const auto [index, value] = random.index(4);
    REQUIRE(evaluate_index(index, random.point) == value);
    REQUIRE((index->bounds.low <= value && value <= index->bounds.high));
  }
}

TEST_CASE("each scalar rule keeps the bits, for zeros, infinities and NaN too") {
  for (const ScalarRule& rule : scalar_rules) {
    CAPTURE(std::string(rule.name));
    int fired = 0;
    for (const i64 seed : seeds(3000, 3000)) {
      CAPTURE(seed);
      Dice dice(seed);
      Graph graph;
      const auto dtype = dice.among<DType>({DType::f32, DType::i32, DType::boolean});
      if (!accepts(rule.op, dtype)) continue;
      Nodes operands{random_operand(graph, dice, rule.op == Op::where ? DType::boolean : dtype)};
      while (operands.size() < info(rule.op).arity) operands.push_back(random_operand(graph, dice, dtype));
      const Node rewritten = rule.apply(operands);
      if (!rewritten) continue;
      ++fired;
      const std::vector<Number> values{awkward_number(dice), awkward_number(dice)};
      const Number got = evaluate_node(rewritten, values);
      const Number wanted = evaluate_node(graph.make(rule.op, {dtype}, operands), values);
      REQUIRE((got.bits == wanted.bits || (got.is_nan() && wanted.is_nan())));
    }
    CHECK(fired > 10);
  }
}

}  // namespace tinygrad::detail
