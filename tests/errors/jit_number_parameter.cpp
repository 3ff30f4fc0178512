// expect: jit: parameters are tensors
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake() {
  jit([](const Tensor<float, 4>& x, float rate) { return x * rate; })(zeros<4>(), 0.5F);
}
