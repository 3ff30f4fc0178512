// expect: subscript | write_as_in | slice< | at<0>
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake() { return zeros<4, 5>()[0].sum(); }
