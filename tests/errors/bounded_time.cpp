// expect: recurrent_sequence | needs_fixed_extent
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake(const Tensor<float, upto<8>, 2, 3>& x) { return nn::LSTM<3, 4>()(x); }
