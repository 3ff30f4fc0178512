// expect: rotary_embedding | wrong_number_of_axes | int, 2, 5
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake() { return nn::RotaryEmbedding<4>()(zeros<2, 2, 5, 4>(), zeros<2, 5>(dtype<int>)); }
