// expect: flatten | needs_fixed_extent
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake(const Tensor<float, upto<8>, 3>& x) { return x.flatten().relu(); }
