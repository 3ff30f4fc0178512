// expect: expressions_cannot_be_assigned_to
#include <tinygrad.hpp>

using namespace tinygrad;

auto mistake() { zeros<4, 5>().slice(at<0>) = ones<5>(); }
