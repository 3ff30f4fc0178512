// expect: recurrent_sequence | shapes_differ | 7, 2, 3 | 1, 2, 5
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake() {
  const auto [y, h] = nn::GRU<3, 5, nn::bidirectional>()(zeros<7, 2, 3>(), zeros<1, 2, 5>());
  return y.sum() + h;
}
