// expect: mse_loss | shapes_differ | 4, 1 | 4>
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake() { zeros<4, 1>().mse_loss(zeros<4>()).backward(); }
