// A loop over time that is written by hand: its values, and that its cost does not grow faster than its steps.
#include <doctest/doctest.h>

#include <cstdint>
#include <tinygrad.hpp>
#include <tuple>
#include <vector>

#include "support/tensors.hpp"

using namespace tinygrad;
using namespace tests;

namespace unrolled_loops {
namespace {

using Steps = Tensor<float, 12, 4, 16>;
using Step = Tensor<float, 1, 4, 16>;
constexpr Tolerance summing{.relative = 1e-4, .absolute = 1e-5};

/// It skips a position, comes back to one, and reads earlier outputs, whole and overlapping.
auto loss_and_gradients(const nn::GRUCell<16, 16>& cell, const Steps& x, const Steps& first_outputs) {
  Steps outputs = first_outputs;
  Step h;
  for (const int time : {0, 1, 2, 4, 5, 2, 6, 7, 8}) {
    h = cell(x.narrow(axis<0>, time, length<1>), h) +
        outputs.narrow(axis<0>, time > 0 ? time - 1 : 11, length<1>) * 0.5;
    outputs = outputs.with_slice(axis<0>, time, h);
  }
  outputs = outputs.with_slice(axis<0>, 7, outputs.narrow(axis<0>, 6, length<3>) * x.narrow(axis<0>, 1, length<3>));
  const Tensor loss = (outputs * x).sum();
  return std::tuple_cat(std::tuple{loss},
                        gradient(loss, x, first_outputs, cell.weight_ih, cell.weight_hh, cell.bias_hh));
}

TEST_CASE("joined slices and stacked products give the gradients that adding each step's does") {
  const nn::GRUCell<16, 16> cell;
  const Steps x = randn<12, 4, 16>().realize().requires_grad();
  const Steps first_outputs = randn<12, 4, 16>().realize().requires_grad();
  const auto run = [&] { return loss_and_gradients(cell, x, first_outputs); };
  const auto listed = [](const auto&... each) { return std::vector<AnyTensor>{each...}; };
  const std::vector<AnyTensor> wanted = [&] {
    const ScopedSettings step_by_step({.check = true});  // which defers nothing, while numbers stay run-time indices
    return std::apply(listed, run());
  }();
  for (const std::vector<AnyTensor>& got : {std::apply(listed, run()), std::apply(listed, jit(run)())}) {
    for (std::size_t i = 0; i < wanted.size(); ++i) check_same(got[i], wanted[i], summing);
  }
}

TEST_CASE("more steps of a recorded loop need few more kernels, and no more work for each") {
  const nn::GRUCell<32, 64> cell;
  const Tensor x = randn<400, 16, 32>().realize();
  const auto cost_of = [&](int steps) {
    const auto step = jit([&] {
      Tensor h = zeros<16, 64>();
      Tensor outputs = zeros<400, 16, 64>();
      for (int time = 0; time < steps; ++time) {
        h = cell(x.narrow(axis<0>, time, length<1>).squeeze(axis<0>), h);
        outputs = outputs.with_slice(axis<0>, time, h.unsqueeze(axis<0>));
      }
      outputs.square().sum().backward();
    });
    reset_counters();
    step();
    return counters();
  };
  const Counters few = cost_of(20);
  const Counters many = cost_of(60);
  CHECK(many.compiles < 20);
  constexpr std::int64_t bytes_of_outputs = std::int64_t{400} * 16 * 64 * 4;
  CHECK((many.bytes - few.bytes) / 40 < bytes_of_outputs / 2);
}

TEST_CASE("a weight is packed once, for all its uses and recordings, and again when it changes") {
  const NoGrad no_grad;
  const nn::Linear<256, 256, no_bias> layer;
  const Tensor few = randn<8, 256>().realize();
  const Tensor many = randn<40, 256>().realize();
  realize(layer.weight);
  const auto five_times = [&](const auto& x) { return Tensor(layer(layer(layer(layer(layer(x)))))); };
  const auto replayed = jit(five_times);
  const std::int64_t before = counters().memory_used;
  for (int round = 0; round < 2; ++round) {
    check_same(replayed(few), five_times(few), summing);
    check_same(replayed(many), five_times(many), summing);
    CHECK(counters().memory_used - before < 256 * 256 * 4 * 3 / 2);
    layer.weight.assign(layer.weight.flip(axis<0>)).realize();
  }
}

TEST_CASE("a shared packed operand is not taken for what later lies in the same memory") {
  const Tensor x = randn<8, 32>().realize();
  const Tensor start = (randn<32, 32>() / 6).realize();
  const auto run = [&] {
    Tensor y = x;
    Tensor weight = start.clone();
    for (int step = 0; step < 9; ++step) {
      if (step % 3 == 0) weight = (weight * 2).tanh().contiguous();
      y = y.matmul(weight).tanh();
    }
    return y;
  };
  const Tensor wanted = [&] {
    const ScopedSettings plain({.noopt = true});
    return run().realize();
  }();
  check_same(run(), wanted, {.relative = 1e-3, .absolute = 1e-4});
}

}  // namespace
}  // namespace unrolled_loops
