// A small but complete program, whose build build_time.py times: it fits a linear model to noisy samples.
#include <cmath>
#include <iostream>
#include <tinygrad.hpp>

using namespace tinygrad;

int main() {
  manual_seed(1);
  const Tensor inputs = randn<512, 4>();
  const Tensor targets = inputs.matmul(Tensor<float, 4>{1, -1, 2, 3}) + 0.5 + 0.02 * randn<512>();

  const Tensor slopes = zeros<4>().requires_grad();
  const Tensor intercept = zeros<>().requires_grad();
  const nn::optim::SGD optimizer({slopes, intercept}, {.lr = 0.2});
  for (int epoch = 0; epoch < 100; ++epoch) {
    optimizer.zero_grad();
    const Tensor error = (inputs.matmul(slopes) + intercept - targets).square().mean();
    error.backward();
    optimizer.step();
  }

  std::cout << slopes << ' ' << intercept << '\n';
  return std::abs(slopes.to_vector().back() - 3) + std::abs(intercept.item() - 0.5) < 0.02 ? 0 : 1;
}
