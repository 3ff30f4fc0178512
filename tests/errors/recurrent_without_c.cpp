// expect: recurrent_sequence | missing_operand
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake() {
  const auto [y, h, c] = nn::LSTM<3, 5>()(zeros<7, 2, 3>(), zeros<1, 2, 5>());
  return y + h + c;
}
