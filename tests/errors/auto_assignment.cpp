// expect: expressions_cannot_be_assigned_to | declare_a_Tensor
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake() {
  auto y = zeros<4, 5>() * 2;
  y = y + 1;
  return y;
}
