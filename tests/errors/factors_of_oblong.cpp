// expect: eigh | matrix_is_not_square | 4, 5
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake() { return std::get<0>(zeros<4, 5>().eigh()).sum(); }
