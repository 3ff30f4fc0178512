// expect: extents are not negative
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake() { return zeros<-1, 3>().relu(); }
