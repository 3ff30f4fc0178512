// expect: window_does_not_fit | max_pool2d_with_indices
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake() {
  const auto [maxima, indices] = zeros<1, 3, 8, 8>().max_pool2d_with_indices(kernel<9>);
  return maxima.max_unpool2d(indices, shape<8, 8>);
}
