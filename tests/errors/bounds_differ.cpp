// expect: add | shapes_do_not_broadcast
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake(const Tensor<float, upto<8>>& a, const Tensor<float, upto<9>>& b) { return (a + b).sum(); }
