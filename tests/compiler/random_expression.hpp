// A random expression over tensors of any element type and of any extents, 0 and 1 included. Floats hold small whole
// numbers throughout, so every result is exact in any order, and can be compared without a tolerance.
#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "dice.hpp"
#include "tinygrad/graph/ops/convolution.hpp"
#include "tinygrad/graph/ops/gather.hpp"
#include "tinygrad/graph/ops/ranking.hpp"
#include "tinygrad/graph/ops/scan.hpp"
#include "tinygrad/waist/api.hpp"

namespace tinygrad::detail {

inline DType random_dtype(Dice& dice) {
  const DType last = default_device()->has_double ? DType::f64 : DType::f32;
  return static_cast<DType>(dice.between(0, static_cast<i64>(last)));
}

inline i64 random_extent(Dice& dice) { return dice.among<i64>({0, 1, 1, 2, 3, 3, 4, 5, 8, 17}); }

/// The same seed makes the same choices, whatever values `any_tensor` gives.
class RandomExpression {
 public:
  RandomExpression(i64 seed, std::function<Var(Dice&)> any_tensor) : dice_(seed), any_tensor_(std::move(any_tensor)) {}

  /// With the type and shape of `model`, which it often starts from, as an update in place does.
  Var like(const Var& model) {
    Var x = dice_.one_in(2) ? model : any_tensor_(dice_);
    for (i64 steps = dice_.between(0, 3); steps > 0; --steps) {
      const Step step = dice_.among<Step>(
          {&RandomExpression::mapped, &RandomExpression::mixed, &RandomExpression::moved, &RandomExpression::indexed,
           &RandomExpression::reduced, &RandomExpression::multiplied, &RandomExpression::differentiated});
      const Var next = (this->*step)(x);
      if (next.numel() <= most_elements && next.rank() <= 4) x = bounded(next);
    }
    const Var result = fitted(x, model.shape());
    return result.dtype() == model.dtype() ? result : converted(result, model.dtype());
  }

 private:
  static constexpr i64 most_elements = 2000;

  using Step = Var (RandomExpression::*)(const Var&);

  static Var bounded(const Var& x) { return is_float(x.dtype()) ? ops::clamp(x, -8, 8) : x; }
  static Var converted(const Var& x, DType dtype) { return bounded(ops::cast(x, dtype)); }
  static Var with_an_axis(const Var& x) { return x.rank() == 0 ? ops::flatten(x) : x; }

  /// Broadcast, or else cut short or padded with zeros.
  static Var fitted(const Var& x, const Ints& shape) {
    if (x.rank() <= shape.size() && broadcasts_to(x.shape(), shape)) return ops::expand(x, shape);
    return ops::reshape(ops::slice(ops::flatten(x), 0, 0, shape.product()), shape);
  }

  Var other(const Ints& shape, DType dtype) { return converted(fitted(any_tensor_(dice_), shape), dtype); }

  i64 some_axis(const Var& x) { return dice_.between(0, x.rank() - 1); }

  Var mapped(const Var& x) {
    const Var number = ops::number(dice_.between(0, 5));
    const Var arithmetic = x.dtype() == DType::boolean ? ops::cast(x, DType::i8) : x;
    switch (dice_.between(0, 6)) {
      case 0: return ops::cast(x, random_dtype(dice_));
      case 1: return -arithmetic;
      case 2: return arithmetic * number - 3;
      case 3: return x > number;
      case 4: return is_float(x.dtype()) ? ops::function<Op::floor>(x * 0.25) : ~x;
      case 5: return is_integer(x.dtype()) ? (x << number) >> 1 : ops::abs(x);
      default: return ops::contiguous(x, dice_.order(x.rank()));
    }
  }

  /// Types are promoted.
  Var mixed(const Var& x) {
    const Var y = fitted(any_tensor_(dice_), x.shape());
    const bool is_real = is_float(ops::result_type(x, y));
    const Var a = is_real && !is_float(x.dtype()) ? converted(x, y.dtype()) : x;
    const Var b = is_real && !is_float(y.dtype()) ? converted(y, x.dtype()) : y;
    switch (dice_.between(0, 6)) {
      case 0: return a + b;
      case 1: return a * b;
      case 2: return ops::maximum(a, b);
      case 3: return a <= b;
      case 4: return ops::where(a < b, b, ops::minimum(a, 2));
      case 5: return is_real ? a - b : a ^ b;
      default: return is_real ? ops::equal(a, b) : ops::floor_div(a, b) + ops::mod(a, ops::maximum(b, 2));
    }
  }

  Var moved(const Var& given) {
    const Var x = with_an_axis(given);
    const i64 along = some_axis(x);
    const i64 start = dice_.between(-2, x.shape()[along]);
    const i64 length = random_extent(dice_);
    switch (dice_.between(0, 5)) {
      case 0: return ops::permute(x, dice_.order(x.rank()));
      case 1: return ops::flip(x, {along});
      case 2: return ops::slice(x, along, start, length, dice_.among<i64>({1, 2, -1}));
      case 3: return ops::repeat(x, along, length % 3, dice_.one_in(2));
      case 4: return ops::roll(x, along, ops::number(start));
      default: return ops::cat({other(x.shape().with(along, length), x.dtype()), x}, along);
    }
  }

  /// Some lie out of range. They are either one for each row, or one for each element.
  Var positions(const Var& x, i64 along, i64 count) {
    const Ints shape = x.shape().with(along, count);
    const Var given = other(dice_.one_in(2) ? shape : Ints::filled(x.rank(), 1).with(along, count), DType::i32);
    return ops::expand(ops::mod(given + ops::coordinate(given, along), x.shape()[along] + 2) - 1, shape);
  }

  /// It moves and adds elements, and nothing else.
  Var indexed(const Var& given) {
    const Var x = with_an_axis(given);
    const i64 along = some_axis(x);
    const Var indices = positions(x, along, random_extent(dice_));
    const Var updates = other(indices.shape(), x.dtype());
    switch (dice_.between(0, 4)) {
      case 0: return ops::gather(x, along, indices);
      case 1: return ops::with_slice(x, along, ops::number(dice_.between(0, 2)), updates);
      case 2: return ops::scatter(Op::where, x, along, indices, updates);
      case 3: return ops::scatter(Op::add, x, along, indices, updates);
      default: return x + ops::scatter(Op::add, ops::zeros_like(x), along, indices, updates);
    }
  }

  Var reduced(const Var& given) {
    const Var x = with_an_axis(given);
    const Ints axes = dice_.order(x.rank()).slice(0, dice_.between(1, x.rank()));
    const bool keeps = dice_.one_in(2);
    switch (dice_.between(x.numel() > 0 ? 0 : 3, 7)) {
      case 0: return ops::max(x, axes, keeps);
      case 1: return ops::argmin(x, axes, keeps);
      case 2: return ops::where(ops::equal(x, ops::min(x, axes)), ops::zeros_like(x), x);
      case 3: return ops::sum(x, axes, keeps);
      case 4: return ops::any(x, axes, keeps);
      case 5: return ops::cumsum(x, axes[0]);
      case 6: return ops::gather(x, axes[0], ops::running_extreme_position(Op::max, x, axes[0]));
      default: return ops::gather(x, axes[0], ops::argsort(x, axes[0], keeps));
    }
  }

  Var multiplied(const Var& given) {
    const Var x = with_an_axis(given);
    if (x.rank() != 3 || x.shape()[2] == 0 || dice_.one_in(2))
      return ops::cast(ops::matmul(x, other({x.shape().back(), random_extent(dice_)}, x.dtype())), x.dtype());
    const Ints shape = x.shape().with(1, random_extent(dice_));
    const Var filter = other({shape[1], x.shape()[1], 3}, x.dtype());
    return ops::cast(ops::conv(x, filter, {{3}, {1}, {1}, {1}, {1}}, 1, shape), x.dtype());
  }

  /// The gradient of the squares of a linear step.
  Var differentiated(const Var& x) {
    const Ref<Cell> leaf = make_cell(detach(is_float(x.dtype()) ? x : converted(x, DType::f32)));
    set_requires_grad(leaf, true);
    const Step step =
        dice_.among<Step>({&RandomExpression::moved, &RandomExpression::indexed, &RandomExpression::multiplied});
    const Var y = (this->*step)(read(leaf));
    return detach(gradients_of(ops::sum(y * detach(bounded(y))), {read(leaf)})[0]);
  }

  Dice dice_;
  std::function<Var(Dice&)> any_tensor_;
};

}  // namespace tinygrad::detail
