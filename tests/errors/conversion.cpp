// expect: 4, 5 | 5, 4
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake() {
  const Tensor<float, 5, 4> x = zeros<4, 5>() + 1;
  return x;
}
