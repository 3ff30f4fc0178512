// expect: assign | would_lose_values_without_cast | int | float
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake() {
  Tensor<int, 4> counts;
  counts /= 2;
}
