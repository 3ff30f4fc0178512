// expect: scaled_dot_product_attention | shapes_do_not_broadcast | bool, 2, 3
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake() { return nn::MultiheadAttention<4, 2, nn::batch_first>()(zeros<2, 3, 4>(), ones<2, 3>(dtype<bool>)); }
