// expect: layernorm | needs_floats | int
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake() { return zeros<4, 5>().layernorm(1); }
