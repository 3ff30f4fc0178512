// expect: one_hot | needs_fixed_extent
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake(const Tensor<int, 3>& labels) { return labels.one_hot(classes<upto<8>>).sum(); }
