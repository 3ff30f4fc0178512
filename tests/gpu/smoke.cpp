// Whether the device works at all, within seconds. tests/on-gpu runs these first, and stops if every one fails.
// Each needs a few small kernels on the device and none on the CPU, and tries one more thing than the first does.
#include <vector>

#include "against_cpu.hpp"

TEST_SUITE("smoke") {
  using tests::check_values;
  using tinygrad::Tensor;

  TEST_CASE("smoke: a kernel runs") {
    for (const tinygrad::DeviceInfo& found : tinygrad::Device::list()) {
      if (found.name == tests::gpu().name()) MESSAGE("device: ", found.description);
    }
    check_values(Tensor<float, 3>{1, 2, 3} * 2 + 1, {3, 5, 7});
  }

  TEST_CASE("smoke: threads join their sums") {
    const tests::DefaultDevice chosen(tests::gpu());
    check_values(tinygrad::arange<4096>().contiguous().realize().sum(), {4096.0 * 4095 / 2});
  }

  TEST_CASE_TEMPLATE("smoke: a product of ", T, float, tinygrad::half) {
    constexpr int side = 64;
    const tests::DefaultDevice chosen(tests::gpu());
    std::vector<T> counting;
    std::vector<T> reversal;
    tests::Values wanted;
    for (int row = 0; row < side; ++row) {
      for (int column = 0; column < side; ++column) {
        counting.push_back(static_cast<T>(static_cast<float>(row * 8 + column)));
        reversal.push_back(static_cast<T>(row + column == side - 1 ? 1.F : 0.F));
        wanted.push_back(row * 8 + side - 1 - column);
      }
    }
    using Matrix = Tensor<T, side, side>;
    check_values(Matrix::from(counting).matmul(Matrix::from(reversal)), wanted);
  }

  TEST_CASE("smoke: a step is replayed") {
    const tests::DefaultDevice chosen(tests::gpu());
    const Tensor<float, 3> total{0, 0, 0};
    const auto add = tinygrad::jit([&](const Tensor<float, 3>& x) { total.assign(total + x); });
    for (const float step : {1.F, 10.F, 100.F}) add(Tensor<float, 3>{step, 2 * step, 3 * step});
    check_values(total, {111, 222, 333});
  }
}
