// Chains of kernels that run band by band must give the bits of those that run whole.
#include <doctest/doctest.h>

#include <tinygrad.hpp>
#include <vector>

#include "dice.hpp"
#include "reference.hpp"
#include "tinygrad/graph/ops/convolution.hpp"
#include "tinygrad/graph/ops/neural.hpp"
#include "tuning.hpp"

namespace tinygrad::detail {
namespace {

/// Convolutions of each kind, with normalisations, activations and shortcuts between them.
class RandomNetwork {
 public:
  explicit RandomNetwork(i64 seed) : dice_(seed), trains_(seed % 3 != 2) {
    const i64 side = dice_.among<i64>({12, 15, 24});
    Var x = leaf({dice_.among<i64>({4, 6, 8}), 16, side, side});
    for (int layer = 0; layer < 3; ++layer) {
      const Var y = activated(convolved(x));
      x = y.shape() == x.shape() && dice_.one_in(2) ? x + y : y;
    }
    output_ = x;
  }

  /// The output and the gradients, and how many kernels they took.
  [[nodiscard]] std::pair<Vector<Var>, i64> results() const {
    Vector<Var> found = trains_ ? gradients_of(ops::sum(ops::square(output_)), leaves_) : Vector<Var>();
    found.push_back(output_);
    reset_counters();
    detail::realize(found);
    return {found, counters().kernels};
  }

 private:
  Var leaf(const Ints& shape) {
    std::vector<float> values(static_cast<std::size_t>(shape.product()));
    for (float& value : values) value = static_cast<float>(dice_.between(-999, 999)) / 3000;
    return leaves_.push_back(Var(from_host(DType::f32, shape, values.data()).value, Ref<History>::make()));
  }

  Var convolved(const Var& x) {
    const i64 taps = dice_.among<i64>({1, 3, 3});
    const i64 step = dice_.one_in(4) ? 2 : 1;
    const i64 groups = taps > 1 && dice_.one_in(2) ? x.shape()[1] : 1;
    const i64 channels = groups > 1 ? groups : dice_.among<i64>({16, 24});
    const ops::Sliding sliding{{taps, taps}, {step, step}, {1, 1}, {taps / 2, taps / 2}, {taps / 2, taps / 2}};
    const i64 side = sliding.positions(0, x.shape()[2]);
    return ops::conv(x, leaf({channels, x.shape()[1] / groups, taps, taps}), sliding, groups,
                     {x.shape()[0], channels, side, side});
  }

  Var activated(Var x) {
    if (!dice_.one_in(4)) x = ops::standardize(x, {0, 2, 3}, 1e-5);
    if (dice_.one_in(5)) x = x + ops::flip(x, {0});            // which reads other bands
    if (dice_.one_in(5)) x = x * (ops::coordinate(x, 0) + 1);  // and which needs the number of its own
    return ops::relu(x);
  }

  Dice dice_;
  bool trains_;
  Vector<Var> leaves_;
  Var output_;
};

TEST_CASE("random networks give the same bits in bands as whole") {
  if (!default_device()->is_cpu) return;
  i64 further_kernels = 0;
  for (const i64 seed : seeds(4)) {
    CAPTURE(seed);
    // The number of threads sizes the bands, and changes no sum.
    const auto results_for = [&](int threads) {
      const tests::Tuning tuning({.target = Target{.l2_bytes = 16 << 10, .compute_units = threads}});
      return RandomNetwork(seed).results();
    };
    const auto [whole, few] = results_for(64);
    const auto [banded, many] = results_for(1);
    further_kernels += many - few;
    for (int i = 0; i < whole.size(); ++i)
      CHECK(reference::error_of(reference::read_back(banded[i]), reference::read_back(whole[i])) == 0);
  }
  CHECK(further_kernels > 0);
}

}  // namespace
}  // namespace tinygrad::detail
