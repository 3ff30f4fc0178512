// What plugin_host.cpp loads. Like most plugins, it exports a few C functions and hides the rest.
#include <tinygrad.hpp>

using namespace tinygrad;

/// Large enough to be shared among the workers.
extern "C" [[gnu::visibility("default")]] float plugin_work() {
  const Tensor square = ones<200, 200>().contiguous().realize();
  return square.matmul(square).sum().item();
}

extern "C" [[gnu::visibility("default")]] void plugin_square(const Tensor<float, 3>& x, Tensor<float, 3>& result) {
  result = x * x;
}
