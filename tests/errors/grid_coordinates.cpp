// expect: shapes_differ | grid_sample
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake() { return zeros<1, 3, 8, 8>().grid_sample(zeros<1, 4, 4, 3>()); }
