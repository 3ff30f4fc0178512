// expect: groups_do_not_divide_channels | groups<2>
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake() { return nn::Conv2d<3, 4, 3, groups<2>>()(zeros<1, 3, 8, 8>()); }
