// expect: a new tensor needs fixed extents
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake() { return nn::Linear<3, upto<8>>(); }
