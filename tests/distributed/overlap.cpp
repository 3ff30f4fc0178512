// When collectives start and finish among the kernels, seen by a stand-in for the other ranks.
#include <doctest/doctest.h>

#include <memory>
#include <vector>

#include "support/tensors.hpp"
#include "tinygrad/dist/bucketing.hpp"
#include "tinygrad/runtime/group.hpp"
#include "world.hpp"

using namespace tinygrad;

namespace {

struct Watcher final : detail::Group {
  struct Seen {
    std::int64_t bytes;
    std::int64_t flops_at_start;
    std::int64_t flops_at_finish;
  };

  struct Watched final : detail::Exchange {
    explicit Watched(std::shared_ptr<Seen> record) : seen(std::move(record)) {}
    void finish() override { seen->flops_at_finish = counters().flops; }
    std::shared_ptr<Seen> seen;
  };

  [[nodiscard]] detail::Ranks ranks() const override { return {0, 2}; }

  std::unique_ptr<detail::Exchange> start(const detail::Collective& collective, detail::Device& /*device*/,
                                          detail::Address /*buffer*/, bool /*overlaps*/) override {
    return std::make_unique<Watched>(
        all.emplace_back(std::make_shared<Seen>(Seen{collective.bytes(), counters().flops, 0})));
  }

  std::vector<std::shared_ptr<Seen>> all;
};

}  // namespace

TEST_CASE("a few large buckets start during the backward pass, and finish after it" * doctest::test_suite("alone") *
          doctest::skip()) {
  REQUIRE(tests::world().size() == 1);
  Watcher watcher;
  detail::join_group(&watcher);
  const std::vector<nn::Linear<1024, 1024>> layers(12);
  const nn::BatchNorm<1024, synced> norm;
  const nn::optim::SGD sgd(nn::get_parameters(norm, layers));
  const auto step = jit([&](const Tensor<float, 64, 1024>& input) {
    const Training training;
    Tensor x = norm(input * norm.weight);
    for (const auto& layer : layers) x = layer(x).relu();
    x.sum().backward();
    dist::average_gradients(sgd.params());
    sgd.step();
    sgd.zero_grad();
  });
  step(zeros<64, 1024>());
  watcher.all.clear();
  reset_counters();
  step(zeros<64, 1024>());
  detail::join_group(nullptr);

  std::erase_if(watcher.all, [](const auto& seen) { return seen->bytes < 1 << 20; });  // those of the BatchNorm
  REQUIRE(watcher.all.size() == 4);
  const auto share = [](std::int64_t flops) {
    return static_cast<double>(flops) / static_cast<double>(counters().flops);
  };
  CHECK(share(watcher.all[0]->flops_at_start) < 0.45);  // The forward pass is a third.
  CHECK(share(watcher.all[1]->flops_at_start) < 0.65);
  CHECK(share(watcher.all[2]->flops_at_start) < 0.9);
  for (const auto& seen : watcher.all) CHECK(share(seen->flops_at_finish) > 0.95);
}
