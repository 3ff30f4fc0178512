// expect: jit: the callable returns
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake() {
  jit([](const Tensor<float, 4>& x) { return std::tuple{x, 1}; })(zeros<4>());
}
