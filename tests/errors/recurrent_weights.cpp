// expect: LSTM | needs_floats | dtype<int>
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake() { return nn::LSTM<3, 5, nn::num_layers<2>, dtype<int>>()(zeros<7, 2, 3>()); }
