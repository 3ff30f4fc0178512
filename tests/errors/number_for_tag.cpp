// expect: softmax | unexpected_argument | int
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake() { return zeros<4, 5>().softmax(1); }
