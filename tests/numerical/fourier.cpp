// Fourier transforms, against their defining sums. tests/golden has PyTorch's values and gradients.
#include <cmath>
#include <numbers>
#include <tinygrad.hpp>

#include "compiler/dice.hpp"
#include "compiler/tuning.hpp"
#include "numerical/host_matrix.hpp"
#include "tinygrad/graph/ops/views.hpp"

using namespace tinygrad;
using namespace tests;

namespace {

/// Compares some bins of each transform with their sums, and its inverse with the signal.
void check_transforms(int items, int length, detail::DType dtype = detail::DType::f32) {
  using namespace detail;
  INFO(items, " of ", length, " in ", text_of(dtype));
  const double rounding = dtype == DType::f32 ? 1e-6 : 1e-13;
  const HostMatrices signal = HostMatrices::random(items, 1, length);
  const Var spectrum = called<calls::rfft>({ops::reshape(signal.on_device(dtype), {items, length})});
  const HostMatrices got(spectrum);
  REQUIRE(got.rows == length / 2 + 1);
  CHECK(got(0, 0, 1) == 0);
  if (length % 2 == 0) CHECK(got(0, length / 2, 1) == 0);

  const int compared = std::min(got.rows, 40);
  const auto bin_at = [&](i64 row) { return static_cast<int>(row * (got.rows - 1) / std::max(compared - 1, 1)); };
  const auto sum = [&](int item, int row, int part) {
    double total = 0;
    for (int j = 0; j < length; ++j) {
      const double angle = 2 * std::numbers::pi * static_cast<double>(i64{bin_at(row)} * j % length) / length;
      total += signal(item, 0, j) * (part == 0 ? std::cos(angle) : -std::sin(angle));
    }
    return total;
  };
  const auto chosen = [&](int item, int row, int part) { return got(item, bin_at(row), part); };
  check_near(HostMatrices::filled(items, compared, 2, chosen), HostMatrices::filled(items, compared, 2, sum), rounding);
  check_near(HostMatrices(called<calls::irfft>({spectrum, {Key::length, {length}}})), signal, rounding);
}

}  // namespace

TEST_CASE("small transforms give their sums") {
  check_transforms(11, 30);
  check_transforms(1, 400);
  check_transforms(2, 17);
}

TEST_CASE("transforms of every kind of length give their sums") {
  for (const int length : {1, 2, 7, 11 * 13, 1024}) check_transforms(16, length);
  check_transforms(1, 8192);
  check_transforms(2, 4410);
  check_transforms(1, 2053);  // a prime
  if (has_double()) check_transforms(4, 400, detail::DType::f64);
}

TEST_CASE("random lengths give their sums with vectors of every width") {
  for (const detail::i64 seed : detail::seeds(4)) {
    INFO("seed ", seed);
    detail::Dice dice(seed);
    const auto items = static_cast<int>(dice.between(1, 20));
    const auto length = static_cast<int>(dice.between(1, 100) * dice.between(1, dice.one_in(2) ? 100 : 4));
    const Tuning tuning(settings_for(seed));
    check_transforms(items, length, has_double() && dice.one_in(3) ? detail::DType::f64 : detail::DType::f32);
  }
}

TEST_CASE("an inverse transform drops what a real signal cannot have, and fills up with zeros") {
  const Tensor<float, 3, 2> spectrum{{4, 9}, {0, 2}, {8, 7}};
  check_values(spectrum.irfft(), {3, -2, 3, 0}, float_rounding);
  check_values(spectrum.irfft(length<2>), {2, 2}, float_rounding);
  check_values(spectrum.slice(range<0, 1>).irfft(length<4>), {1, 1, 1, 1}, float_rounding);
}

TEST_CASE("istft undoes stft for a bounded batch, and gives NaN where the windows miss a sample") {
  const Tensor<float, upto<4>, 50> signal = randn<4, 50>().first(axis<0>, 3);
  const Tensor hann = (arange<16>() * (std::numbers::pi / 16)).sin().square();
  CHECK(signal.stft(hann, stride<5>).istft(hann, stride<5>, length<50>).allclose(signal, 0, 1e-5));
  const Tensor gaps = signal.stft(hann, stride<16>).istft(hann, stride<16>).isnan().cast(dtype<int>).sum(axis<0>);
  check_values(gaps.slice(range<7, 10>), {0, 3, 0});
}
