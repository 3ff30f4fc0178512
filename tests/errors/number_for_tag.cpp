// expect: sum | unexpected_argument | int | write_as_in | axis<1>
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake() { return zeros<4, 5>().sum(1); }
