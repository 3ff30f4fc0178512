// expect: argmax | positions_do_not_fit_in_int
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake() { return zeros<65536, 65536>().argmax(); }
