// expect: LayerNorm | unexpected_argument | momentum
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake() { return nn::LayerNorm<4, nn::momentum(0.1)>()(zeros<2, 4>()); }
