// expect: add | shapes_do_not_broadcast | 4, 5 | 2, 5, 4
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake() {
  Tensor<float, 4, 5> total;
  total += zeros<2, 5, 4>();
}
