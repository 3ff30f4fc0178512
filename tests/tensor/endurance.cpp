// What a long-lived program meets: no memory, exceptions, many threads, fork and exit, and very many steps.
#include <doctest/doctest.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <stdexcept>
#include <thread>
#include <vector>

#include "support/sandbox.hpp"
#include "support/tensors.hpp"

using namespace tinygrad;
using namespace tests;

namespace {

using Rows = Tensor<float, 8, 4>;

/// Learns to sum the columns.
struct Learner {
  nn::Sequential<nn::Linear<4, 8>, nn::BatchNorm<8>, nn::Linear<8, 1>> net;
  nn::optim::Adam adam{nn::get_parameters(net), {.lr = 0.02}};

  Tensor<float> operator()() const {
    const Training training;
    const Rows x = randn<8, 4>();
    Tensor loss = net(x).mse_loss(x.sum(axis<1>, keepdim));
    adam.zero_grad();
    loss.backward();
    adam.step();
    return loss;
  }
};

void on_eight_threads(const std::function<void(std::size_t)>& work) {
  std::vector<std::thread> threads;
  for (std::size_t i = 0; i < 8; ++i) threads.emplace_back(work, i);
  for (std::thread& thread : threads) thread.join();
}

long resident_kib() {
  long pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * (::sysconf(_SC_PAGESIZE) / 1024);
}

}  // namespace

TEST_CASE("an allocation that cannot be met gives its size, and changes nothing") {
  with_and_without_jit([](Mode mode) {
    const Tensor<float> total = 1;
    const auto too_much = mode([&] {
      (total + zeros<1 << 24, 1 << 24>()).realize();
      total.assign(total + 1);
    });
    for (int attempt = 0; attempt < 2; ++attempt) check_error(too_much, {"out of memory", "11258999068"});
    check_values(total * 2, {2});
  });
}

TEST_CASE("any exception from a jit callable leaves the function and its tensors usable") {
  const Learner learner;
  bool throws = true;
  const auto step = jit([&] {
    Tensor loss = learner();
    if (throws) throw std::logic_error("the program's own");
    return loss;
  });
  const nn::StateDict before = nn::clone(nn::get_state_dict(learner.net));
  CHECK_THROWS_AS(step(), std::logic_error);
  CHECK_FALSE(Training::active());
  check_same(nn::get_state_dict(learner.net), before);
  throws = false;
  step();
  check_values(nn::get_state_dict(learner.adam).at("step"), {1});
}

TEST_CASE("eight threads train their own models as each would alone") {
  const auto train = [](std::size_t seed) {
    manual_seed(seed);
    const Learner learner;
    const auto step = jit(learner);
    for (int done = 0; done < 4; ++done) learner(), step();
    return learner().item();
  };
  std::vector<float> losses(8);
  on_eight_threads([&](std::size_t i) { losses[i] = train(i); });
  for (std::size_t i = 0; i < losses.size(); ++i) CHECK(losses[i] == train(i));
}

TEST_CASE("eight threads share one function for inference") {
  const nn::Sequential<nn::Linear<256, 256>, nn::BatchNorm<256>, nn::ReLU> net;
  const auto infer = jit([&](const Tensor<float>& level) { return net(level + zeros<64, 256>()).sum(); });
  std::vector<std::vector<float>> sums(8);
  on_eight_threads([&](std::size_t i) {
    for (int call = 0; call < 10; ++call) sums[i].push_back(infer(i).item());
  });
  for (std::size_t i = 0; i < sums.size(); ++i) CHECK(sums[i] == std::vector<float>(10, infer(i).item()));
}

TEST_CASE("a child of a process with idle workers computes, compiles and exits" * doctest::test_suite("fork") *
          doctest::skip(!runs_on_cpu())) {
  const Tensor x = ones<1 << 20>().realize();
  CHECK((x * 2).sum().item() == 1 << 21);
  std::fflush(nullptr);
  const pid_t child = start_child([&]() -> bool {
    const bool is_right = (x * 2).sum().item() == 1 << 21 && (x * 3).floor().max().item() == 3;
    std::exit(is_right ? 0 : 1);  // which runs the destructors
  });
  CHECK(child_succeeded(child));
  CHECK((x * 2).sum().item() == 1 << 21);
}

TEST_CASE("100,000 training steps keep a flat resident size" * doctest::test_suite("resident") *
          doctest::skip(!runs_on_cpu())) {
  const Learner learner;
  const auto replayed = jit(learner);
  const auto train = [&](int steps) {
    for (int done = 0; done < steps; ++done) done % 100 == 0 ? learner() : replayed();
    return resident_kib();
  };
  const long warm = train(2'000);
  CHECK(train(100'000) - warm < 256);
  check_values(nn::get_state_dict(learner.adam).at("step"), {102'000});
}
