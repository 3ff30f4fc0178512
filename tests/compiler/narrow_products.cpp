// Products of narrow floats against the same in float64 with plain loops. Their values are whole, and must match.
#include <doctest/doctest.h>

#include <functional>
#include <tinygrad.hpp>
#include <vector>

#include "dice.hpp"
#include "reference.hpp"
#include "tinygrad/graph/ops/convolution.hpp"
#include "tuning.hpp"

namespace tinygrad::detail {
namespace {

/// With NaN in the padding.
Var whole_factors(Dice& dice, const Lengths& lengths, DType dtype) {
  Ints room;
  Ints real;
  for (const Length& length : lengths) {
    room.push_back(length.bound);
    real.push_back(length.value);
  }
  reference::Array array(DType::f32, room, not_a_number);
  reference::for_each_point(
      real, [&](const Ints& point) { array.combine(Op::where, point, static_cast<double>(dice.between(-9, 9))); });
  Var made = ops::with_lengths(ops::cast(reference::upload(array), dtype), LengthRule::without_fixed(lengths));
  detail::realize({made});
  return made;
}

Lengths fixed_lengths(const Ints& shape) {
  Lengths lengths;
  for (const i64 extent : shape) lengths.push_back(Length::fixed(extent));
  return lengths;
}

struct NarrowProduct {
  Var a;
  Var b;
  Var dy;
  std::function<Var(const Var&, const Var&)> multiply;

  /// The result and both gradients, before they would be rounded.
  [[nodiscard]] Vector<Var> results(DType sum_type) const {
    const Vector<Var> leaves{Var(ops::cast(a, sum_type).value, Ref<History>::make()),
                             Var(ops::cast(b, sum_type).value, Ref<History>::make())};
    const Var y = multiply(leaves[0], leaves[1]);
    Vector<Var> found = gradients_of(ops::sum(y * ops::cast(dy, sum_type)), leaves);
    found.push_back(y);
    detail::realize(found);
    return found;
  }
};

NarrowProduct random_matmul(Dice& dice, DType dtype) {
  const auto side = [&](i64 extent) {
    return dice.one_in(4) ? known_length(dice.between(1, extent), extent) : Length::fixed(extent);
  };
  const Length batch = Length::fixed(dice.between(1, 3));
  const Length rows = side(dice.among<i64>({4, 7, 30, 131}));
  const Length columns = side(dice.among<i64>({5, 16, 70}));
  const Length depth = side(dice.among<i64>({3, 8, 33, 64, 410}));
  const bool is_transposed = dice.one_in(2);
  return {whole_factors(dice, {batch, rows, depth}, dtype),
          whole_factors(dice, is_transposed ? Lengths{columns, depth} : Lengths{depth, columns}, dtype),
          whole_factors(dice, {batch, rows, columns}, dtype),
          [=](const Var& a, const Var& b) { return ops::matmul(a, b, is_transposed); }};
}

NarrowProduct random_convolution(Dice& dice, DType dtype) {
  const i64 taps = dice.between(1, 3);
  const i64 step = dice.between(1, 2);
  const Ints padding = Ints::filled(2, taps / 2);
  const ops::Sliding sliding{{taps, taps}, {step, step}, {1, 1}, padding, padding};
  const Ints image{dice.between(1, 3), dice.among<i64>({9, 16, 40}), dice.between(5, 8), dice.between(5, 8)};
  const Ints result{image[0], dice.among<i64>({8, 21, 32}), sliding.positions(0, image[2]),
                    sliding.positions(1, image[3])};
  return {whole_factors(dice, fixed_lengths(image), dtype),
          whole_factors(dice, fixed_lengths({result[1], image[1], taps, taps}), dtype),
          whole_factors(dice, fixed_lengths(result), dtype),
          [=](const Var& x, const Var& filter) { return ops::conv(x, filter, sliding, 1, result); }};
}

TEST_CASE("random products and convolutions of narrow floats are exact in all three directions") {
  if (!default_device()->has_double) return;
  for (const i64 seed : seeds(12)) {
    CAPTURE(seed);
    Dice dice(seed);
    const DType dtype = seed % 5 == 3 ? DType::f16 : DType::bf16;
    const NarrowProduct product = seed % 12 < 6 ? random_matmul(dice, dtype) : random_convolution(dice, dtype);
    const Vector<Var> wanted = [&] {
      const tests::Tuning plain({.noopt = true});
      return product.results(DType::f64);
    }();
    Settings settings = tests::settings_for(seed);
    settings.noopt = settings.winograd = false;
    const tests::Tuning tuning(settings);
    const Vector<Var> got = product.results(DType::f32);
    for (int i = 0; i < got.size(); ++i) {
      CAPTURE(i);
      CHECK(reference::error_of(reference::read_back(got[i]), reference::read_back(wanted[i])) == 0);
    }
  }
}

}  // namespace
}  // namespace tinygrad::detail
