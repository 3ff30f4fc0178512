// Random scatters and products, at the sizes from which a GPU sorts updates and pads rows. The fuzzers in compiler/
// stay below those.
#include "against_cpu.hpp"
#include "compiler/dice.hpp"

namespace tinygrad::detail {
namespace {

using tests::Vars;
using tests::whole_numbers;

Var random_scatter(Dice dice) {
  const int rank = static_cast<int>(dice.between(1, 3));
  const int axis = static_cast<int>(dice.between(0, rank - 1));
  Ints sides;
  for (int i = 0; i < rank; ++i) sides.push_back(dice.between(1, 4));
  const Ints extents = sides.with(axis, dice.among<i64>({129, 256, 1025, 3000}));
  const i64 places = dice.among<i64>({1, 2, 63, 64, 500, 5000});
  const auto dtype = dice.among<DType>({DType::f32, DType::f16, DType::i8, DType::u16, DType::i64, DType::boolean});
  const auto combiner = dice.among<Op>({Op::add, Op::where, Op::max, Op::min});

  Ints varying = extents;
  for (int i = 0; i < rank; ++i) varying[i] = dice.one_in(3) ? 1 : varying[i];
  const Var noise = ops::rand(next_random_key(), varying, DType::f32);
  Var indices = ops::expand(ops::cast(noise * (places + 2), DType::i64) - 1, extents);
  Var updates = whole_numbers(extents, dtype);
  Var base = whole_numbers(sides.with(axis, places), dtype);
  if (const int cut = static_cast<int>(dice.between(0, rank)); cut < rank && extents[cut] > 1) {
    const Length length = known_length(dice.between(0, extents[cut]), extents[cut]);
    indices = ops::with_length(indices, cut, length);
    updates = tests::cut_short(updates, cut, length);
    if (cut != axis) base = ops::with_length(base, cut, length);
  }
  return ops::scatter(combiner, base, axis, indices, updates);
}

/// Its results are read in several ways, so that each meets padded rows.
Vars random_product(Dice dice) {
  const auto side = [&] { return dice.among<i64>({64, 65, 70, 100, 131, 264}); };
  const auto dtype = dice.among<DType>({DType::f32, DType::f16, DType::bf16});
  const auto operand = [&](i64 rows, i64 columns) {
    const bool is_turned = dice.one_in(2);
    Var x = whole_numbers(is_turned ? Ints{columns, rows} : Ints{rows, columns}, dtype);
    if (dice.one_in(2)) x = ops::contiguous(ops::cast(ops::relu(ops::cast(x, DType::f32)), dtype));
    return is_turned ? ops::transpose(x) : x;
  };
  const i64 rows = side();
  const i64 depth = side();
  const i64 columns = side();
  const Var a = operand(rows, depth);
  const Var y = ops::contiguous(ops::cast(ops::matmul(a, operand(depth, columns)), dtype));
  const Var wide = ops::cast(y, DType::f32);
  return {ops::sum(wide, {dice.between(0, 1)}), ops::flatten(wide) + 1, ops::cumsum(wide, 1),
          ops::matmul(ops::transpose(y), a)};
}

}  // namespace

TEST_CASE("random scatters of many updates" * doctest::test_suite("long")) {
  for (const i64 seed : seeds(24)) {
    CAPTURE(seed);
    tests::check_against_cpu([&] { return Vars{random_scatter(Dice(seed))}; });
  }
}

TEST_CASE("random products of odd sizes" * doctest::test_suite("long")) {
  for (const i64 seed : seeds(8)) {
    CAPTURE(seed);
    tests::check_against_cpu([&] { return random_product(Dice(seed)); });
  }
}

}  // namespace tinygrad::detail
