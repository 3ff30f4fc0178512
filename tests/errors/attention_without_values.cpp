// expect: self_attention | missing_operand
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake() { return nn::MultiheadAttention<4, 2>()(zeros<4, 4>(), zeros<4, 4>()); }
