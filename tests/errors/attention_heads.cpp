// expect: MultiheadAttention<6, 4> | heads_do_not_divide_width
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake() { return nn::MultiheadAttention<6, 4>()(zeros<3, 2, 6>()); }
