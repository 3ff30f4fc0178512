// How the time to schedule a graph grows with its size. Nothing is run twice, so no schedule comes from the cache.
#include <algorithm>
#include <cstdio>
#include <tinygrad.hpp>

#include "support/measure.hpp"

using namespace tinygrad;

namespace {

using State = Tensor<float, 8, 16>;

State elementwise(const State& x) { return x * 0.99 + x.tanh(); }

State residual(const State& x) {
  static const Tensor weight = randn<16, 16>().realize();
  return x + x.layernorm().matmul(weight).gelu() * 0.01;
}

/// Builds, schedules and runs `layers` layers and their gradient. The kernels are tiny, and few are distinct.
double seconds_for(State (*layer)(const State&), int layers) {
  return bench::seconds_of([&] {
    const Tensor input = randn<8, 16>().requires_grad();
    State x = input;
    for (int i = 0; i < layers; ++i) x = layer(x);
    x.sum().backward();
    input.grad().realize();
  });
}

void report(const char* name, State (*layer)(const State&)) {
  double before = 0;
  for (const int layers : {100, 1000, 10000}) {
    double best = seconds_for(layer, layers);
    for (int more = 1; more <= 4; ++more) best = std::min(best, seconds_for(layer, layers + more));
    std::printf("%-12s %6d layers %9.1f ms", name, layers, best * 1e3);
    before > 0 ? std::printf("  %.1f times as long\n", best / before) : std::puts("");
    before = best;
  }
}

}  // namespace

int main() {
  report("elementwise", elementwise);
  report("residual", residual);
}
