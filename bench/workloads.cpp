// Our side of `bench/run peer`: the workloads of peer_torch.py. Inputs and weights are made before the clock starts.
#include <cstdio>
#include <exception>
#include <map>
#include <string>
#include <tinygrad.hpp>
#include <vector>

#include "support/measure.hpp"

using namespace tinygrad;
using bench::Step;

namespace {

/// Replays `forward`, whose result is stored and dropped.
Step infer(auto forward) {
  return [replay = jit(forward)] {
    const NoGrad no_grad;
    replay();
  };
}

/// Replays `loss` and its backward pass, which stores the gradient of each of `leaves`.
Step train(auto loss, const std::vector<AnyTensor>& leaves) {
  realize(leaves);
  return jit([=] {
    const Training training;
    for (const AnyTensor& leaf : leaves) leaf.zero_grad();
    Tensor value = loss();
    value.backward();
    return value;
  });
}

Step mnist() {
  const Tensor x = randn<128, 1, 28, 28>().realize();
  const Tensor conv1 = randn<32, 1, 3, 3>().requires_grad();
  const Tensor conv2 = randn<64, 32, 3, 3>().requires_grad();
  const Tensor dense = randn<1600, 10>().requires_grad();
  const auto loss = [=] {
    const Tensor h = x.conv2d(conv1).relu().max_pool2d();
    return h.conv2d(conv2).relu().max_pool2d().flatten(axis<1>).matmul(dense).log_softmax().mean();
  };
  return train(loss, {conv1, conv2, dense});
}

Step matmul_1024() {
  return infer([a = randn<1024, 1024>().realize(), b = randn<1024, 1024>().realize()] { return a.matmul(b); });
}

Step softmax() {
  return infer([x = randn<4096, 4096>().realize()] { return x.softmax(); });
}

Step tiny() {
  using Matrix = Tensor<float, 16, 16>;
  const auto total = jit([](const Matrix& a, const Matrix& b, const Matrix& c) { return (a * b + c).relu().sum(); });
  return [total, a = randn<16, 16>().realize(), b = randn<16, 16>().realize(), c = randn<16, 16>().realize()] {
    static_cast<void>(total(a, b, c).item());
  };
}

const std::map<std::string, Step (*)()> workloads = {
    {"mnist", mnist},
    {"matmul_1024", matmul_1024},
    {"softmax", softmax},
    {"tiny", tiny},
};

int run(const std::vector<std::string>& arguments) {
  if (arguments == std::vector<std::string>{"--list"}) {
    for (const auto& [name, make] : workloads) std::puts(name.c_str());
    return 0;
  }
  const bool profiles = arguments.size() == 2 && arguments[1] == "--profile";
  if ((arguments.size() != 1 && !profiles) || !workloads.contains(arguments[0])) {
    std::fputs("Usage: workloads --list | NAME [--profile]\n", stderr);
    return 2;
  }
  const Step step = workloads.at(arguments[0])();
  const bench::Timing timing = bench::measure(step);
  if (profiles) {
    const Profile profile;
    step();
    std::fputs(profile.table().c_str(), stdout);
  }
  std::printf("{\"workload\": \"%s\", \"ms\": %.6g, \"min_ms\": %.6g, \"first_step_s\": %.4f, \"peak_rss_mb\": %ld}\n",
              arguments[0].c_str(), timing.median_ms, timing.best_ms, timing.first_step_seconds, timing.peak_rss_mb);
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
