// An update rule must find its operators without `using namespace tinygrad`. The build fails if it does not.
#include <tinygrad/custom_optimizer.hpp>

void descend(tinygrad::nn::optim::ParameterUpdate& p) { p.weight -= p.lr * p.gradient / (1 + p.step); }
