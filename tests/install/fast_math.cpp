// Built with -ffast-math, under which the compiler assumes that no number is NaN or infinite, and the processor takes
// subnormals for zero. Tensors must do neither. Results are compared as text or as bits, which that flag cannot bend.
#include <bit>
#include <cstdint>
#include <iostream>
#include <limits>
#include <sstream>
#include <string>

#include "tinygrad.hpp"

using namespace tinygrad;

namespace {

int failures = 0;

void expect(const auto& value, const std::string& wanted, int line = __builtin_LINE()) {
  std::ostringstream text;
  text << value;
  if (text.str() == wanted) return;
  std::cerr << "line " << line << ": got " << text.str() << ", not " << wanted << '\n';
  ++failures;
}

/// Keeps the compiler from knowing the number.
float with_bits(std::uint32_t bits) {
  const volatile std::uint32_t unknown = bits;
  return std::bit_cast<float>(std::uint32_t{unknown});
}

const float inf = with_bits(0x7f800000);
const float minus_inf = with_bits(0xff800000);
const float not_a_number = with_bits(0x7fc00000);

void check_special_values() {
  const Tensor<float, 4> x{1, inf, minus_inf, not_a_number};
  expect(x, "[  1.  inf -inf  nan]");
  expect(x * 0, "[ 0. nan nan nan]");
  expect(x.isfinite().cast(dtype<int>), "[1 0 0 0]");
  expect(x.max(), "nan");
  expect(x.exp().minimum(2), "[ 2.  2.  0. nan]");
  expect(x.cast(dtype<half>), "[  1.  inf -inf  nan]");
  expect(Tensor<float, 3>{0, minus_inf, 0}.softmax(), "[0.5 0.  0.5]");
}

void check_special_arguments() {
  const Tensor<float, 2> x{0.5, -4};
  expect(x + not_a_number, "[nan nan]");
  expect(x / inf, "[ 0. -0.]");
  expect(x.pow(inf), "[ 0. inf]");
  expect(x.norm(inf), "4.0");
  expect(x.norm(minus_inf), "0.5");
  expect(full<2>(minus_inf).max(), "-inf");
}

void check_refusals() {
  const Tensor weight = zeros<2>().requires_grad();
  for (const float lr : {inf, not_a_number}) {
    try {
      const nn::optim::SGD optimizer({weight}, {.lr = lr});
      expect("no error", "an error");
    } catch (const Error& error) {
      expect(std::string(error.what()).substr(0, 22), "SGD: lr must be finite");
    }
  }
}

void check_subnormals() {
  // Enough to be shared among threads.
  const Tensor least = full<1 << 18>(std::numeric_limits<float>::min()).realize();
  expect(((least / 4).realize() * 4 != least).sum(), "0");
  expect(Tensor<float, 1>{0x1p-24F}.cast(dtype<half>).realize().cast(dtype<float>) * 0x1p24F, "[1.]");

  const volatile float own = std::numeric_limits<float>::min();
  expect(std::bit_cast<std::uint32_t>(own / 4), "0");  // The program keeps the mode that it asked for.
}

}  // namespace

int main() {
  check_special_values();
  check_special_arguments();
  check_refusals();
  check_subnormals();
  return failures;
}
