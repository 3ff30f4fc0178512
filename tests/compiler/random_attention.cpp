// The attention kernels against the composition in float64, for random extents, lengths, masks and tilings.
#include <doctest/doctest.h>

#include <tinygrad.hpp>
#include <vector>

#include "dice.hpp"
#include "reference.hpp"
#include "tinygrad/calls/apply.hpp"
#include "tinygrad/graph/ops/reduce.hpp"
#include "tuning.hpp"

namespace tinygrad::detail {
namespace {

class AttentionCase {
 public:
  explicit AttentionCase(i64 seed) : dice_(seed) {
    const Length batch = some_length(dice_.between(1, 2));
    const Length queries = some_length(dice_.among<i64>({1, 2, 7, 16, 45, 150, 300}));
    const Length keys = some_length(dice_.among<i64>({1, 5, 48, 113, 410}));
    const Length heads = Length::fixed(dice_.among<i64>({1, 4}));
    const Length groups = Length::fixed(dice_.one_in(2) ? heads.value : ceil_div(heads.value, 2));
    const Length channels = Length::fixed(dice_.among<i64>({1, 8, 13, 32, 64}));
    const Length value_channels = dice_.one_in(2) ? channels : Length::fixed(dice_.among<i64>({3, 16, 72}));
    for (const Lengths& lengths : {Lengths{batch, heads, queries, channels}, Lengths{batch, groups, keys, channels},
                                   Lengths{batch, groups, keys, value_channels}})
      operands_.push_back(drawn(lengths));

    const Length one = Length::fixed(1);
    const Lengths masks[] = {{batch, one, one, keys}, {queries, keys}, {batch, heads, queries, keys}};
    if (const i64 kind = dice_.between(0, 4); kind < 3) {
      const Var noise = drawn(masks[kind]);
      const Var is_early = ops::coordinate(noise, noise.rank() - 1) < dice_.between(0, keys.value + 20);
      const Var attends = is_early & (noise > -0.5);
      options_.emplace_back(dice_.one_in(2) ? attends : ops::where(attends, noise, -infinity));
    }
    if (!dice_.one_in(3)) options_.emplace_back(Key::causal, Ints{dice_.between(0, 1)});
    if (dice_.one_in(2)) options_.push_back(Given::setting(Key::score_scale, 1.5));
    frozen_ = dice_.between(0, 7);
  }

  /// The output and the gradients.
  [[nodiscard]] Vector<Var> results(DType dtype) const {
    std::vector<Given> given;
    Vector<Var> sources;
    for (int i = 0; i < operands_.size(); ++i) {
      Var x = ops::cast(operands_[i], dtype);
      if (i != frozen_) sources.push_back(x = Var(x.value, Ref<History>::make()));
      given.emplace_back(x);
    }
    given.insert(given.end(), options_.begin(), options_.end());
    const Var y = detail::apply(operation_of<calls::scaled_dot_product_attention>, given);
    // Exact in every type and on every device, so that all get the same gradient from above.
    const Var positions = ops::cast(ops::real_positions(y.shape(), y.lengths()), DType::i32);
    const Var weights = ops::cast(ops::mod(positions * 37, 127) - 63, dtype) / 64;
    Vector<Var> found = gradients_of(ops::sum(y * weights), sources);
    found.push_back(y);
    detail::realize(found);
    return found;
  }

 private:
  Length some_length(i64 bound) {
    return dice_.one_in(2) ? Length::fixed(bound) : known_length(dice_.between(dice_.one_in(6) ? 0 : 1, bound), bound);
  }

  /// With NaN in the padding.
  Var drawn(const Lengths& lengths) {
    Ints room;
    Ints real;
    for (const Length& length : lengths) {
      room.push_back(length.varies() ? std::max<i64>(length.bound, 2) : length.bound);
      real.push_back(length.value);
    }
    reference::Array array(DType::f32, room, not_a_number);
    reference::for_each_point(real, [&](const Ints& point) {
      array.combine(Op::where, point, static_cast<double>(dice_.between(-256, 256)) / 256);
    });
    return ops::with_lengths(reference::upload(array), lengths);
  }

  Dice dice_;
  Vector<Var> operands_;
  std::vector<Given> options_;
  i64 frozen_;  ///< the operand that needs no gradient, if it is below 3
};

/// On the CPU, whichever device is under test.
Vector<Var> results_in_float64(i64 seed) {
  const tests::Tuning on_cpu({.default_device = &engine().devices.host()});
  return AttentionCase(seed).results(DType::f64);
}

TEST_CASE("random attention matches its composition in float64") {
  for (const i64 seed : seeds(12)) {
    CAPTURE(seed);
    const AttentionCase attention(seed);
    const Vector<Var> wanted = results_in_float64(seed);
    Settings settings = tests::settings_for(seed);
    if (settings.target && seed % 4 == 1) settings.target->compute_units = 64;  // more threads than heads
    const tests::Tuning tuning(settings);
    const Vector<Var> got = attention.results(DType::f32);
    for (int i = 0; i < got.size(); ++i) {
      CAPTURE(i);
      CHECK(reference::error_of(reference::read_back(got[i]), reference::read_back(wanted[i])) < 2e-5);
    }
  }
}

TEST_CASE("random attention in bfloat16 is within a few roundings of float64") {
  for (const i64 seed : seeds(8)) {
    CAPTURE(seed);
    const AttentionCase attention(seed);
    const Vector<Var> wanted = results_in_float64(seed);
    Target target = tests::settings_for(seed).target.value_or(engine().devices.get_default().runtime->target());
    target.has_bfloat16_dots = true;
    if (seed % 4 == 1) target.compute_units = 64;
    const tests::Tuning tuning({.target = target});
    const Vector<Var> got = attention.results(DType::bf16);
    for (int i = 0; i < got.size(); ++i) {
      CAPTURE(i);
      // The weights, the gradient of the scores and the result are each rounded to 8 bits.
      CHECK(reference::error_of(reference::read_back(read_as(got[i], DType::f64)), reference::read_back(wanted[i])) <
            3 * 0x1p-8);
    }
  }
}

}  // namespace
}  // namespace tinygrad::detail
