// The float32 functions that kernels spell out, against the C library in double precision.
#include <doctest/doctest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <tinygrad.hpp>
#include <vector>

using namespace tinygrad;

namespace {

constexpr std::int64_t count = 1 << 18;
using Samples = Tensor<float, count>;

/// The worst error in units of the last place, over floats of every magnitude and both signs within `limit`.
double worst_error(auto function, double (*exact)(double), float limit) {
  std::vector<float> inputs(count);
  const std::uint32_t step = std::bit_cast<std::uint32_t>(limit) / count;
  for (std::uint32_t i = 0; i < count; ++i) inputs[i] = std::bit_cast<float>(i * step | (i % 2) << 31);
  const std::vector<float> got = function(Samples::from(inputs)).to_vector();
  double worst = 0;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const double wanted = exact(inputs[i]);
    const auto rounded = static_cast<float>(wanted);
    if (got[i] == rounded || (std::isnan(got[i]) && std::isnan(rounded))) continue;
    const double error = std::abs(got[i] - wanted) / (std::nextafter(std::abs(rounded), INFINITY) - std::abs(rounded));
    worst = std::isnan(error) ? INFINITY : std::max(worst, error);
  }
  return worst;
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

}  // namespace

TEST_CASE("spelled-out functions are within 4 units in the last place") {
  CHECK(worst_error([](const Samples& x) { return x.exp(); }, std::exp, INFINITY) <= 4);
  CHECK(worst_error([](const Samples& x) { return x.expm1(); }, std::expm1, INFINITY) <= 4);
  CHECK(worst_error([](const Samples& x) { return x.log(); }, std::log, INFINITY) <= 4);
  CHECK(worst_error([](const Samples& x) { return x.log1p(); }, std::log1p, INFINITY) <= 4);
  CHECK(worst_error([](const Samples& x) { return x.tanh(); }, std::tanh, INFINITY) <= 4);
  CHECK(worst_error([](const Samples& x) { return x.erf(); }, std::erf, INFINITY) <= 4);
  CHECK(worst_error([](const Samples& x) { return x.sigmoid(); }, sigmoid, 4) <= 4);
}

TEST_CASE("the sigmoid's tail keeps five digits") {
  CHECK(worst_error([](const Samples& x) { return x.sigmoid(); }, sigmoid, 87) <= 1e-5 * 0x1p23);
}
