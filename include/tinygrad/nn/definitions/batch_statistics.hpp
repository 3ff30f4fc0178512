// The statistics of BatchNorm: of one batch, of all ranks, and running.
#pragma once

#include "tinygrad/calls/lowering/lower_network.hpp"
#include "tinygrad/dist/collectives.hpp"
#include "tinygrad/nn/normalization.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// The scheduler finds that these are the sums that normalising has already taken.
TINYGRAD_API BatchStatistics batch_statistics(const Var& input) {
  const Var x = ops::cast(input, computed_as(float_for(input.dtype())));
  const Ints others = row_major(x.rank()).erasing(1);
  const auto [mean, squared_spread] = ops::normalizing_moments(x, others);
  const i64 count = ops::count_over(x, others);
  return {mean, ops::cast(squared_spread / count, x.dtype()), count};
}

/// The ranks exchange means and variances rather than sums of squares, whose difference would lose digits.
TINYGRAD_API BatchStatistics statistics_of_all_ranks(const Var& input) {
  const BatchStatistics own = batch_statistics(input);
  const Var both = ops::all_gather(ops::cat({own.mean, own.variance}, 0), ops::purpose_of("a synced BatchNorm", input));
  const Var means = ops::slice(both, 1, 0, 1);
  const Var mean = ops::mean(means, {0});
  const Var variance = ops::mean(ops::slice(both, 1, 1, 1) + ops::square(means - mean), {0});
  return {ops::reshape(mean, own.mean.shape()), ops::reshape(variance, own.mean.shape()), own.count * ranks().count};
}

TINYGRAD_API Var normalized_by(const BatchStatistics& batch, const Var& x, double eps, const Var& weight,
                               const Var& bias) {
  const DType working = batch.mean.dtype();
  const auto per_channel = [&](const Var& vector) { return ops::along(ops::cast(vector, working), 1, x.rank()); };
  const Var margin = calls::checked_epsilon("normalisation", ops::number(eps));
  const Var scaled = (ops::cast(x, working) - batch.mean) * (ops::rsqrt(batch.variance + margin) * per_channel(weight));
  return ops::cast(bias ? scaled + per_channel(bias) : scaled, float_for(x.dtype()));
}

TINYGRAD_API void update_running_statistics(const BatchStatistics& batch, double momentum,
                                            const Cells& mean_variance_count) {
  if (Number(momentum).is_nan() || momentum < 0 || momentum > 1)
    fail("BatchNorm", "momentum must be from 0 to 1, got ", momentum);
  const Override no_history(thread_context().no_grad, true);
  const auto count = static_cast<double>(batch.count);
  const auto move_toward = [&](const Ref<Cell>& cell, const Var& latest) {
    const Var old = read(cell);
    const Var kept = ops::cast(old, computed_as(old.dtype())) * ops::number(1 - momentum);
    assign(cell, ops::cast(kept + ops::flatten(latest) * ops::number(momentum), old.dtype()));
  };
  move_toward(mean_variance_count[0], batch.mean);
  move_toward(mean_variance_count[1], batch.variance * (count / (count - 1)));
  assign(mean_variance_count[2], read(mean_variance_count[2]) + 1);
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
