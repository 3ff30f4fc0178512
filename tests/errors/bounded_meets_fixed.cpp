// expect: add | shapes_do_not_broadcast
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake(const Tensor<float, upto<8>>& x) { return (x + ones<8>()).sum(); }
