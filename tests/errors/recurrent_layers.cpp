// expect: GRU | tag_value_out_of_range | num_layers<0>
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake() { return nn::GRU<3, 5, nn::num_layers<0>>()(zeros<7, 2, 3>()); }
