// Operations that take another route at some shapes, against plain loops. Whole numbers must match exactly.
#include <doctest/doctest.h>

#include <tinygrad.hpp>
#include <utility>
#include <vector>

#include "dice.hpp"
#include "tinygrad/graph/ops/convolution.hpp"
#include "tuning.hpp"

namespace tinygrad::detail {
namespace {

Var small_numbers(Dice& dice, const Ints& shape, DType dtype = DType::f32) {
  std::vector<float> values(static_cast<std::size_t>(shape.product()));
  for (float& value : values) value = static_cast<float>(dice.between(-9, 9));
  Var made = ops::cast(from_host(DType::f32, shape, values.data()), dtype);
  detail::realize({made});
  return made;
}

std::vector<double> as_doubles(const Var& x) { return elements_of<double>(read_as(x, DType::f64)); }

/// A convolution with many phases, or with few channels on one side, and the shapes of its three tensors.
struct OddConvolution {
  explicit OddConvolution(Dice& dice) {
    const bool has_long_steps = dice.one_in(2);
    groups = has_long_steps ? dice.between(1, 2) : 1;
    const bool narrows = dice.one_in(2);
    image = {dice.between(1, 3), groups * (narrows ? 16 : dice.between(1, 3))};
    result = {image[0], groups * (narrows ? dice.between(1, 3) : 17)};
    filter = {result[1], image[1] / groups};
    const i64 rank = dice.between(1, 2);
    for (int axis = 0; axis < rank; ++axis) {
      sliding.steps.push_back(has_long_steps ? dice.between(0, 2) + (rank == 1 ? 17 : 5) : 1);
      sliding.taps.push_back(dice.between(1, sliding.steps[axis] + 3));
      sliding.dilations.push_back(dice.one_in(4) ? 2 : 1);
      sliding.before.push_back(dice.between(0, 4));
      sliding.after.push_back(dice.between(0, 4));
      image.push_back(sliding.reach(axis) + dice.between(0, 3 * sliding.steps[axis]));
      result.push_back(sliding.positions(axis, image.back()));
      filter.push_back(sliding.taps[axis]);
    }
  }

  /// Calls `action` with the flat positions of each product's three elements.
  void for_each_product(const auto& action) const {
    const i64 results = result.slice(2).product();
    const i64 taps = sliding.taps.product();
    for (i64 out = 0; out < result.product(); ++out) {
      const i64 channel = out / results % result[1];
      for (i64 term = 0; term < filter[1] * taps; ++term) {
        i64 in = out / results / result[1] * image[1] + channel / (result[1] / groups) * filter[1] + term / taps;
        bool is_inside = true;
        for (int axis = 0; axis < sliding.rank(); ++axis) {
          const i64 position = out / result.slice(axis + 3).product() % result[axis + 2];
          const i64 tap = term / filter.slice(axis + 3).product() % filter[axis + 2];
          const i64 at = position * sliding.steps[axis] + tap * sliding.dilations[axis] - sliding.before[axis];
          is_inside = is_inside && at >= 0 && at < image[axis + 2];
          in = in * image[axis + 2] + at;
        }
        if (is_inside) action(in, channel * filter[1] * taps + term, out);
      }
    }
  }

  ops::Sliding sliding;
  i64 groups = 1;
  Ints image;
  Ints filter;
  Ints result;
};

Var leaf_of(const Var& x) {
  auto tensor = tensor_of<AnyTensor>(x);
  return var_of(tensor.requires_grad());
}

}  // namespace

TEST_CASE("convolutions with long steps or few channels are right in every direction") {
  for (const i64 seed : seeds(24)) {
    CAPTURE(seed);
    const tests::Tuning tuning(tests::settings_for(seed));
    const ScopedSettings exact({.winograd = false});
    Dice dice(seed);
    const OddConvolution sizes(dice);
    const Var image = leaf_of(small_numbers(dice, sizes.image));
    const Var filter = leaf_of(small_numbers(dice, sizes.filter));
    const Var above = leaf_of(small_numbers(dice, sizes.result));

    const std::vector<double> x = as_doubles(image);
    const std::vector<double> w = as_doubles(filter);
    const std::vector<double> dy = as_doubles(above);
    std::vector<double> y(dy.size());
    std::vector<double> dx(x.size());
    std::vector<double> dw(w.size());
    sizes.for_each_product([&](i64 in, i64 weight, i64 out) {
      item(y, out) += item(x, in) * item(w, weight);
      item(dx, in) += item(dy, out) * item(w, weight);
      item(dw, weight) += item(dy, out) * item(x, in);
    });

    const Var forward = ops::conv(image, filter, sizes.sliding, sizes.groups, sizes.result);
    const Vector<Var> of_forward = gradients_of(ops::sum(forward * above), {image, filter});
    const Var transposed = ops::conv_transpose(above, filter, sizes.sliding, sizes.groups, sizes.image);
    const Vector<Var> of_transposed = gradients_of(ops::sum(transposed * image), {above, filter});
    CHECK(as_doubles(forward) == y);
    CHECK(as_doubles(of_forward[0]) == dx);
    CHECK(as_doubles(of_forward[1]) == dw);
    CHECK(as_doubles(transposed) == dx);
    CHECK(as_doubles(of_transposed[0]) == y);
    CHECK(as_doubles(of_transposed[1]) == dw);
  }
}

TEST_CASE("those convolutions take a bounded batch") {
  const Tensor images = tinygrad::randint<3, 16, 4, 4>(-9, 9).cast(dtype<float>).realize();
  const Tensor to_colours = tinygrad::randint<3, 16, 3, 3>(-9, 9).cast(dtype<float>).realize();
  const Tensor patches = tinygrad::randint<16, 9, 7, 7>(-9, 9).cast(dtype<float>).realize();
  const auto both = [&](const auto& x) {
    return std::pair(x.conv2d(to_colours, padding<1>).to_vector(),
                     x.conv_transpose2d(patches, stride<5>, padding<1>).to_vector());
  };
  CHECK(both(images.first(axis<0>, 2)) == both(images.slice(range<0, 2>)));
}

TEST_CASE("a map reads transposed operands of any type and size") {
  for (const i64 seed : seeds(24)) {
    CAPTURE(seed);
    const tests::Tuning tuning(tests::settings_for(seed));
    Dice dice(seed);
    const i64 batch = dice.between(2, 3);
    const i64 rows = dice.between(16, 200);
    const i64 columns = dice.between(65, 200);
    const auto any_type = [&] {
      const DType widest = default_device()->has_double ? DType::f64 : DType::f32;
      return dice.among<DType>({DType::f32, widest, DType::f16, DType::i8, DType::i64});
    };
    const Var a = small_numbers(dice, {batch, columns, rows}, any_type());
    const Var b = small_numbers(dice, {columns, rows}, any_type());
    const Var c = small_numbers(dice, {batch, rows, columns});
    const std::vector<double> of_a = as_doubles(a);
    const std::vector<double> of_b = as_doubles(b);
    std::vector<double> wanted = as_doubles(c);
    for (i64 i = 0; i < count_of(wanted); ++i) {
      const i64 across = i % columns * rows + i / columns % rows;
      item(wanted, i) += item(of_a, i / (rows * columns) * rows * columns + across) * item(of_b, across);
    }
    const Var result = ops::contiguous(c + ops::transpose(a) * ops::transpose(b), row_major(3));
    detail::realize({result});
    CHECK(as_doubles(result) == wanted);
  }
}

}  // namespace tinygrad::detail
