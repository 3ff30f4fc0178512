// expect: multihead_attention | shapes_differ | 2, 3, 4 | 2, 5, 4
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake() {
  const Tensor memory = zeros<2, 5, 4>();
  return nn::MultiheadAttention<4, 2>()(zeros<2, 3, 4>(), memory, memory);
}
