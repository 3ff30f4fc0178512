// expect: add | shapes_do_not_broadcast | 4, 5 | 5, 4
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake() { return (zeros<4, 5>() + zeros<5, 4>()).relu().sum(); }
