// expect: batch_norm | channels_differ | 2, 3, 8 | 4>
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake() { return nn::BatchNorm<4>()(zeros<2, 3, 8>()); }
