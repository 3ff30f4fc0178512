// expect: of_array | missing_operand | repeats<0>
#include <array>
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake() { return cat(axis<0>, std::array<Tensor<float, 2, 3>, 0>()); }
