// Our side of `bench/run mnist`: the forward and backward passes of a small convolutional network, without `jit`.
// Prints the kernels of one step by time, and then the mean times as one JSON line.
#include <cstdio>
#include <exception>
#include <tinygrad.hpp>

#include "support/stopwatch.hpp"

using namespace tinygrad;

namespace {

constexpr int timed_steps = 5;

using Images = Tensor<float, 128, 1, 28, 28>;

struct Net {
  Tensor<float, 32, 1, 3, 3> conv1 = randn<32, 1, 3, 3>().requires_grad();
  Tensor<float, 64, 32, 3, 3> conv2 = randn<64, 32, 3, 3>().requires_grad();
  Tensor<float, 1600, 10> dense = randn<1600, 10>().requires_grad();
  TINYGRAD_MODULE(Net, conv1, conv2, dense);

  Tensor<float> loss(const Images& x) const {
    const Tensor h = x.conv2d(conv1).relu().avg_pool2d();
    return h.conv2d(conv2).relu().max_pool2d().flatten(axis<1>).matmul(dense).log_softmax().mean();
  }
};

struct Times {
  double forward_ms = 0;
  double backward_ms = 0;
};

Images fresh_images() { return randn_like(Images()).realize(); }

Times step(const Net& net, const Images& x) {
  for (const AnyTensor& weight : nn::get_parameters(net)) weight.zero_grad();
  bench::Stopwatch watch;
  const auto lap_ms = [&] {
    x.device().synchronize();
    return watch.lap_ms();
  };
  lap_ms();  // The images are made.
  const Tensor loss = net.loss(x).realize();
  const double forward_ms = lap_ms();
  loss.backward();
  realize(net.conv1.grad(), net.conv2.grad(), net.dense.grad());
  return {forward_ms, lap_ms()};
}

void benchmark() {
  manual_seed(0);
  const Net net;
  realize(nn::get_parameters(net));

  step(net, fresh_images());
  Times mean;
  for (int i = 0; i < timed_steps; ++i) {
    const Times times = step(net, fresh_images());
    mean.forward_ms += times.forward_ms / timed_steps;
    mean.backward_ms += times.backward_ms / timed_steps;
  }

  // A step of its own, so that timing the kernels does not slow the steps above.
  const Images x = fresh_images();
  const Profile profile;
  step(net, x);
  std::printf("%s{\"forward_ms\": %.6g, \"backward_ms\": %.6g}\n", profile.table().c_str(), mean.forward_ms,
              mean.backward_ms);
}

}  // namespace

int main() {
  try {
    benchmark();
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
