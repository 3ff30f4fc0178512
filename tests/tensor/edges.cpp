// Operands at the edge of what makes sense: no elements, numbers beyond their type, weights that are no distribution.
#include <doctest/doctest.h>
#include <algorithm>

#include <cfloat>
#include <numeric>
#include <tinygrad.hpp>
#include <vector>

#include "support/tensors.hpp"

using namespace tinygrad;
using namespace tests;

TEST_CASE("writing no elements leaves a tensor, and its neighbours, as they are") {
  with_and_without_jit([](Mode mode) {
    const Tensor<float, 4> base{1, 2, 3, 4};
    const Tensor<float, 4> other{10, 20, 30, 40};
    const Tensor<float, 4> added;
    const Tensor<float, 4> summed;
    const Tensor<float, 4> updated{5, 6, 7, 8};
    const Tensor nowhere = zeros<0>(dtype<int>);
    mode([&] {
      added.assign(base.scatter_add(axis<0>, nowhere, zeros<0>()));
      summed.assign(base.with_slice(axis<0>, 2, zeros<0>()) + other);
      updated.assign(updated.scatter(axis<0>, nowhere, 9));
    })();
    base.assign(base * 2);
    check_values(added, {1, 2, 3, 4});
    check_values(summed, {11, 22, 33, 44});
    check_values(updated, {5, 6, 7, 8});
    check_values(base, {2, 4, 6, 8});
  });
}

TEST_CASE("a number that a float type cannot hold becomes its largest value") {
  using Halves = Tensor<half, 2>;
  const Halves x{1, inf};
  const Tensor is_first = arange<2>() == 0;
  check_values(x.masked_fill(is_first, -1e9), {-65504, infinite});
  check_values(x.masked_fill(is_first, -inf), {-infinite, infinite});
  check_values(x.masked_fill(x > 0, -1e9).softmax(), {0.5, 0.5});
  check_values(is_first.where(1e9, x), {65504, infinite});
  check_values(x.clamp(-1e9, 1e9), {1, 65504});
  check_values(x.maximum(1e9), {65504, infinite});
  check_values(x.minimum(1e9), {1, 65504});
  check_values(x.pad(padding<1, 0>, -1e9), {-65504, 1, infinite});
  check_values(x.scatter(axis<0>, zeros<1>(dtype<int>), 70000), {65504, infinite});
  check_values(full<1>(1e9, dtype<half>), {65504});
  check_values(Halves().assign(-1e9), {-65504, -65504});
  check_values(full<1>(-FLT_MAX, dtype<bfloat16>), {-0x1.fep127});
  check_values(full<1>(1e300), {FLT_MAX});
}

TEST_CASE("such a number is not equal to infinity, and ends no range") {
  const Tensor<half, 2> x{65504, inf};
  check_values(x == 1e9, {0, 0});
  check_values(x > 1e9, {0, 1});
  check_error([] { uniform<2>(0, 1e5, dtype<half>); }, {"uniform", "does not fit in float16"});
  check_error([] { uniform<2>(-3e38, 3e38); }, {"uniform", "does not fit in float32"});
  check_error([] { linspace<2>(0, 1e5, dtype<half>); }, {"linspace", "does not fit in float16"});
}

TEST_CASE("uniform reaches the value below its upper bound, and never that bound") {
  const auto ends = [](const auto& x) { return stack(axis<0>, x.min(), x.max()); };
  check_values(ends(uniform<20000>(1, 2, dtype<bfloat16>)), {1, 2 - 0x1p-7});
  check_values(ends(uniform<20000>(-101, -100, dtype<half>)), {-101, -100 - 0x1p-4});
  check_values(ends(uniform<20000>(1e6, 1e6 + 1)), {1e6, 1e6 + 1 - 0x1p-4});
  check_values(ends(uniform<20000>(3, 3)), {3, 3});
}

TEST_CASE("weights that are no distribution draw no position, or throw while checks are on") {
  using Weights = Tensor<float, 3>;
  const std::vector<Weights> wrong{{1, not_a_number, 1}, {0, 0, 0}, {2, -1, 3}, {1, inf, 1}};
  with_and_without_jit([&](Mode mode) {
    const Weights weights;
    const Tensor<int, 1> drawn;
    const auto draw = mode([&] { drawn.assign(weights.multinomial()); });
    for (const Weights& each : wrong) {
      weights.assign(each);
      draw();
      check_values(drawn, {3});
      const ScopedSettings checked({.check = true});
      check_error(draw, {"multinomial", "finite and at least 0"});
    }
  });
}

TEST_CASE("weights are drawn from alike at any scale") {
  const auto draws = [](float scale) {
    manual_seed(1);
    return values_of((Tensor<float, 3>{0, 1, 3} * scale).expand(shape<500, 3>).multinomial());
  };
  CHECK(draws(0x1p126F) == draws(1));
  if (runs_on_cpu()) CHECK(draws(0x1p-149F) == draws(1));
}

TEST_CASE("padding never wins a pooling window") {
  const Tensor x = Tensor<float, 1, 1, 4>{{{-inf, -inf, -inf, 1}}}.requires_grad();
  x.max_pool1d(kernel<3>, stride<1>, padding<1>).sum().backward();
  check_values(x.grad(), {2, 0, 0, 2});

  const Tensor image = full<1, 1, 2, 2>(-inf).requires_grad();
  image.max_pool2d(kernel<2>, padding<1>).sum().backward();
  check_values(image.grad(), {1, 1, 1, 1});
}

TEST_CASE("nor does an element that a scatter excludes") {
  const Tensor updates = full<2>(-inf).requires_grad();
  const Tensor base = ones<2>().requires_grad();
  base.scatter_reduce(axis<0>, zeros<2>(dtype<int>), updates, reduction::max, exclude_self).sum().backward();
  check_values(updates.grad(), {0.5, 0.5});
  check_values(base.grad(), {0, 1});
}

TEST_CASE("the relative tolerance of isclose is a share of its argument, as in PyTorch") {
  const Tensor<float, 4> x{1, 2, -1, -2};
  const Tensor<float, 4> reference{2, 1, -2, -1};
  check_values(x.isclose(reference, 0.5, 0).cast(dtype<float>), {1, 0, 1, 0});
}

TEST_CASE("topk of a long axis gives the first of a stable sort, also with ties, NaN and padding") {
  const auto check_top = [](const auto& x, auto along, const std::vector<float>& row) {
    std::vector<int> order(row.size());
    std::iota(order.begin(), order.end(), 0);
    const auto key = [&](int i) { return std::isnan(row.begin()[i]) ? infinite : double{row.begin()[i]}; };
    std::ranges::stable_sort(order, [&](int a, int b) { return key(a) > key(b); });
    check_values(std::get<1>(x.topk(top<7>, along)), {order.begin(), order.begin() + 7});
  };
  constexpr std::size_t count = 5003;
  std::vector<float> tied(count);
  std::vector<float> rising(count);
  for (std::size_t i = 0; i < count; ++i) {
    tied[i] = i % 2000 == 1999 ? not_a_number : static_cast<float>(i * 7919 % 601);
    rising[i] = static_cast<float>(i) - 9000;
  }
  for (const std::vector<float>& row : {tied, rising, std::vector<float>(count, -inf)}) {
    check_top(Tensor<float, count, 1>::from(row), axis<0>, row);
    for (const int length : {7, 4100})
      check_top(Tensor<float, count>::from(row).first(axis<0>, length), axis<0>, {row.begin(), row.begin() + length});
  }
}
