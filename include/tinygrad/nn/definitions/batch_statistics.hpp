// The statistics of BatchNorm: of one batch, of all ranks, and running.
#pragma once

#include "tinygrad/calls/lowering/lower_network.hpp"
#include "tinygrad/calls/normalizing.hpp"
#include "tinygrad/dist/collectives.hpp"
#include "tinygrad/nn/normalization.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// The scheduler finds that these are the sums that normalising has already taken.
TINYGRAD_API BatchStatistics batch_statistics(const Var& input) {
  const Override named(thread_context().operation, calls::batch_norm::name);
  const Var x = ops::cast(input, computed_as(float_for(input.dtype())));
  const Ints others = row_major(x.rank()).erasing(1);
  const auto [mean, squared_spread] = ops::normalizing_moments(x, others);
  const Var count = ops::count_over(x, others);
  return {mean, ops::cast(squared_spread / count, x.dtype()), count};
}

/// For ranks whose batches differ in length, and may be empty.
inline BatchStatistics weighted_over_ranks(const BatchStatistics& own, const std::string& purpose) {
  const Var count = ops::full_like(own.mean, own.count, own.mean.dtype());
  const Var sent = ops::where(count > 0, ops::cat({own.mean, own.variance, count}, 0), 0);
  const Var all = ops::all_gather(sent, purpose);
  const Var means = ops::slice(all, 1, 0, 1);
  const Var counts = ops::slice(all, 1, 2, 1);
  const Var total = ops::sum(counts, {0});
  const Var mean = ops::sum(means * counts, {0}) / total;
  const Var variance = ops::sum((ops::slice(all, 1, 1, 1) + ops::square(means - mean)) * counts, {0}) / total;
  const Ints& shape = own.mean.shape();
  return {ops::reshape(mean, shape), ops::reshape(variance, shape), ops::reshape(total, shape)};
}

/// The ranks exchange means and variances rather than sums of squares, whose difference would lose digits.
TINYGRAD_API BatchStatistics statistics_of_all_ranks(const Var& input) {
  const Override named(thread_context().operation, calls::batch_norm::name);
  const BatchStatistics own = batch_statistics(input);
  if (input.is_bounded()) return weighted_over_ranks(own, ops::purpose_of("a synced BatchNorm", input));
  const Var both = ops::all_gather(ops::cat({own.mean, own.variance}, 0), ops::purpose_of("a synced BatchNorm", input));
  const Var means = ops::slice(both, 1, 0, 1);
  const Var mean = ops::mean(means, {0});
  const Var variance = ops::mean(ops::slice(both, 1, 1, 1) + ops::square(means - mean), {0});
  return {ops::reshape(mean, own.mean.shape()), ops::reshape(variance, own.mean.shape()),
          ops::number_of(own.count).bits * ranks().count};
}

TINYGRAD_API Var normalized_by(const BatchStatistics& batch, const Var& x, double eps, const Var& weight,
                               const Var& bias) {
  const Override named(thread_context().operation, calls::batch_norm::name);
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
  const Override named(thread_context().operation, calls::batch_norm::name);
  const Override no_history(thread_context().no_grad, true);
  const double fixed_count = batch.count.weak ? ops::number_of(batch.count).real() : 0;
  const Var unbiasing = batch.count.weak ? Var(fixed_count / (fixed_count - 1)) : batch.count / (batch.count - 1);
  const auto move_toward = [&](const Ref<Cell>& cell, const Var& latest) {
    const Var old = read(cell);
    const Var kept = ops::cast(old, computed_as(old.dtype())) * ops::number(1 - momentum);
    const Var moved = ops::cast(kept + ops::flatten(latest) * ops::number(momentum), old.dtype());
    // How many values all ranks have together is known only once the step runs.
    assign(cell, batch.count.weak ? moved : ops::where(ops::flatten(batch.count) > 1, moved, old));
  };
  move_toward(mean_variance_count[0], batch.mean);
  move_toward(mean_variance_count[1], batch.variance * unbiasing);
  assign(mean_variance_count[2], read(mean_variance_count[2]) + 1);
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
