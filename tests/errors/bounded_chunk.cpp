// expect: chunk | needs_fixed_extent
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake(const Tensor<float, upto<8>, 3>& x) {
  const auto [front, back] = x.chunk(parts<2>);
  return front + back;
}
