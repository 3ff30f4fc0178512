// Results that careless arithmetic gets wrong: statistics of data far from zero, long running totals, and sums whose
// order the compiler must leave alone. The right values are worked out in long double.
#include <doctest/doctest.h>

#include <cmath>
#include <functional>
#include <tinygrad.hpp>
#include <vector>

#include "support/tensors.hpp"
#include "tinygrad/graph/ops/reduce.hpp"

using namespace tinygrad;
using namespace tests;

namespace {

constexpr Tolerance last_digit{.relative = 2e-7};

/// Runs `test` on `x`, and on its values without a device, for which no float64 is used.
template <class Handle>
void with_and_without_float64(const Handle& x, const std::function<void(const Handle&)>& test) {
  test(x.realize());
  INFO("without float64");
  test(detail::tensor_of<Handle>(detail::to_device(detail::var_of(x), nullptr)));
}

struct ExactMoments {
  Values mean;
  Values variance;  ///< without correction
};

/// Of each column.
ExactMoments exact_moments(const Values& values, std::size_t columns) {
  ExactMoments moments;
  const std::size_t rows = values.size() / columns;
  for (std::size_t column = 0; column < columns; ++column) {
    long double total = 0;
    long double squares = 0;
    for (std::size_t i = column; i < values.size(); i += columns) total += values[i];
    const long double mean = total / rows;
    for (std::size_t i = column; i < values.size(); i += columns) squares += (values[i] - mean) * (values[i] - mean);
    moments.mean.push_back(static_cast<double>(mean));
    moments.variance.push_back(static_cast<double>(squares / rows));
  }
  return moments;
}

using Columns = Tensor<float, 6000, 4>;

/// Means of up to ten million deviations. The first row, which may serve as a pivot, is an outlier in one column.
Columns far_from_zero() {
  manual_seed(1);
  const Tensor outlier = (arange<6000>() == 0).unsqueeze(axis<1>) * Tensor<float, 4>{0, 0, 0, 1e5};
  return randn<6000, 4>() + Tensor<float, 4>{1e7, -3e5, 1000, 2} + outlier;
}

Columns constant_columns() { return Tensor<float, 4>{0.1F, 1000.1F, -7.7e6F, 3e19F}.expand(shape<6000, 4>); }

Values running(const Values& terms, long double (*combine)(long double, long double)) {
  Values totals;
  long double total = 0;
  for (const double term : terms) {
    total = totals.empty() ? term : combine(total, term);
    totals.push_back(static_cast<double>(total));
  }
  return totals;
}

}  // namespace

TEST_CASE("constant data has itself for a mean, and no spread at all") {
  with_and_without_float64<Columns>(constant_columns(), [](const Columns& x) {
    const Values constants = values_of(x.slice(at<0>));
    const Tensor rows = x.transpose().contiguous().realize();
    check_values(x.mean(axis<0>), constants);
    check_values(rows.mean(axis<1>), constants);
    check_values(x.std(axis<0>), Values(4));
    check_values(rows.var(axis<1>), Values(4));
    check_values(rows.layernorm().abs().max(), {0});

    const Training training;
    const nn::BatchNorm<4> norm;
    check_values(norm(x).abs().max(), {0});
    check_values(norm.running_var, Values(4, 0.9), last_digit);
    check_values(nn::GroupNorm<4, 4>()(rows.unsqueeze(axis<0>)).abs().max(), {0});
  });
}

TEST_CASE("constant float64 data has no spread either" * doctest::skip(!runs_on_cpu())) {
  const Tensor x = Tensor<double, 3>{0.1, 1000.1, -7.7e16}.expand(shape<6000, 3>).realize();
  check_values(x.mean(axis<0>), {0.1, 1000.1, -7.7e16});
  check_values(x.std(axis<0>), Values(3));
}

TEST_CASE("means and variances keep their digits far from zero") {
  const ExactMoments exact = exact_moments(values_of(far_from_zero()), 4);
  with_and_without_float64<Columns>(far_from_zero(), [&](const Columns& x) {
    // In a float32 sum, the outlier's square swallows the few hundred that are added to it one by one.
    const Tolerance tolerance{detail::ops::can_widen(detail::var_of(x)) ? 2e-7 : 512 * 0x1p-24};
    const Tensor rows = x.transpose().contiguous().realize();
    check_values(x.mean(axis<0>), exact.mean, tolerance);
    check_values(rows.mean(axis<1>), exact.mean, tolerance);
    check_values(x.var(axis<0>, correction<0>), exact.variance, tolerance);
    check_values(rows.var(axis<1>, correction<0>), exact.variance, tolerance);
  });
}

TEST_CASE("a normalisation is off by no more than rounding its mean makes it") {
  const Columns x = far_from_zero();
  Values wanted = values_of(x);
  const ExactMoments exact = exact_moments(wanted, 4);
  for (std::size_t i = 0; i < wanted.size(); ++i)
    wanted[i] = (wanted[i] - static_cast<float>(exact.mean[i % 4])) / std::sqrt(exact.variance[i % 4] + 1e-5);

  const Training training;
  check_values(nn::BatchNorm<4>()(x), wanted, float_rounding);
  check_values(x.transpose().contiguous().layernorm().transpose(), wanted, float_rounding);
}

TEST_CASE("a mean or a deviation is right wherever it is in range" * doctest::skip(!runs_on_cpu())) {
  check_values(Tensor<float, 2>{3e38F, 3e38F}.mean(), {3e38F});
  check_values(Tensor<float, 2>{-1e30F, 1e30F}.std(correction<0>), {1e30F});
  check_values(Tensor<float, 2>{-1e-30F, 1e-30F}.std(correction<0>), {1e-30F});
}

TEST_CASE("infinities reach a mean, and make a variance NaN") {
  using Square = Tensor<float, 2, 2>;
  with_and_without_float64<Square>(Square{{inf, 1}, {2, -inf}}, [](const Square& x) {
    check_values(x.mean(axis<0>), {infinite, -infinite});
    check_values(x.var(axis<0>), {not_a_number, not_a_number});
  });
}

TEST_CASE("the mean of a million equal losses is that loss") {
  const Tensor x = full<1000, 1000>(0.7).realize();
  check_values(x.l1_loss(zeros<1000, 1000>()), {0.7F});
  check_values(x.reshape(shape<500000, 2>).nll_loss(zeros<500000>(dtype<int>)), {-0.7F});
}

TEST_CASE("long running totals do not drift") {
  using Long = Tensor<float, 200000>;
  with_and_without_float64<Long>(full<200000>(1.0001), [](const Long& x) {
    const Tolerance tolerance{detail::ops::can_widen(detail::var_of(x)) ? 2e-7 : 2e-6};
    const Values terms = values_of(x);
    using Exact = long double;
    check_values(x.cumsum(), running(terms, [](Exact a, Exact b) { return a + b; }), tolerance);
    check_values(x.cumprod(), running(terms, [](Exact a, Exact b) { return a * b; }), tolerance);
    check_values(x.logcumsumexp(), running(terms, [](Exact a, Exact b) { return a + std::log1p(std::exp(b - a)); }),
                 tolerance);
  });
}

TEST_CASE("a long logcumsumexp passes over a masked start, also in its gradient") {
  const Tensor x = (arange<3000>() < 1000).where(-inf, zeros<3000>()).requires_grad();
  const Tensor totals = x.logcumsumexp();
  totals.slice(at<-1>).backward();
  check_values(totals.slice(range<999, 1002>), {-infinite, 0, std::log(2.0)}, last_digit);
  check_values(x.grad().slice(range<999, 1001>), {0, 1.0 / 2000}, {.relative = 1e-5});
}

TEST_CASE("what is scattered into zeros is summed before it is added") {
  with_and_without_jit([](Mode mode) {
    const Tensor total = full<2>(1 << 24);
    mode([&] { total.assign(total + zeros<2>().scatter_add(axis<0>, arange<12>() % 2, 1)); })();
    check_values(total, Values(2, (1 << 24) + 6));
  });
}

TEST_CASE("an embedding's gradient has the same bits whether or not it is added sparsely") {
  manual_seed(1);
  const Tensor table = zeros<64, 8>().requires_grad();
  const Tensor<int, 12> rows{5, 63, 5, 5, 64, 0, -1, 5, -70, 5, 17, 5};
  const Tensor dense = (rand<64, 8>() < 0.3).where(-0.0, randn<64, 8>() * 1e4).realize();
  const Tensor weights = randn<12, 8>().realize();
  const auto sparse = [&] { return std::get<0>(gradient((table[rows] * weights).sum(), table)); };

  reset_counters();
  const Tensor fused = (dense + sparse()).realize();
  CHECK(counters().kernels > 3);
  check_same(fused.bitcast(dtype<int>), (dense + sparse().realize()).bitcast(dtype<int>));
}

TEST_CASE("a product is rounded before it is summed, as if it had been stored") {
  const Tensor a = Tensor<float, 2, 1>{{0.1F}, {0.1F}}.expand(shape<2, 64>).realize();
  const Tensor b = Tensor<float, 2, 1>{{0.3F}, {-0.3F}}.expand(shape<2, 64>).realize();
  check_values((a * b).sum(axis<0>), Values(64));
}

TEST_CASE("a negative power divides last") {
  check_values(Tensor<float, 3>{10, 0, -5}.pow(-2), {0.01F, infinite, 0.04F});
  check_values(Tensor<float, 2>{10, -0.0F}.pow(-5), {1e-5F, -infinite});
}
