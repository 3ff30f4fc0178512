// expect: matmul | inner_extents_differ | 4, 5 | 6, 7
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake() { return zeros<4, 5>().matmul(zeros<6, 7>()).softmax(); }
