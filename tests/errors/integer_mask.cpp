// expect: scaled_dot_product_attention | mask_needs_bool
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake() { return nn::MultiheadAttention<4, 2>()(zeros<3, 4>(), ones<3, 3>(dtype<int>)); }
