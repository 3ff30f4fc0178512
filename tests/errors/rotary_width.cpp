// expect: RotaryEmbedding<5> | width_is_odd
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake() { return nn::RotaryEmbedding<5>()(zeros<2, 5>()); }
