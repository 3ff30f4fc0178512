// expect: recurrent_step | shapes_differ | 2, 5 | 2, 1
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake() {
  const auto [h, c] = nn::LSTMCell<3, 5>()(zeros<2, 3>(), zeros<2, 5>(), zeros<2, 1>());
  return h + c;
}
