// expect: of_array | axis_out_of_range | 2, 3
#include <array>
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake() { return stack(axis<3>, std::array<Tensor<float, 2, 3>, 4>()); }
