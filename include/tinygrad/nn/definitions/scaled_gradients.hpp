// Defines nn/gradient_scaling.hpp.
#pragma once

#include <algorithm>
#include <limits>
#include <vector>

#include "tinygrad/graph/ops/reduce.hpp"
#include "tinygrad/nn/definitions/optimizer_step.hpp"
#include "tinygrad/nn/gradient_scaling.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad {
namespace detail {

/// The gradients that something has reached, each once.
inline Cells gradient_cells(const std::vector<AnyTensor>& parameters) {
  Cells cells;
  HashSet<const Cell*> seen;
  for (const AnyTensor& parameter : parameters) {
    const Ref<Cell>& cell = cell_of(parameter);
    if (has_gradient(cell) && seen.insert(cell.get())) cells.push_back(gradient_cell(cell));
  }
  return cells;
}

/// The sum or the maximum of what `measure` makes of each of those. Of a shard, the other ranks' parts count too.
inline Var total_over_gradients(const std::vector<AnyTensor>& parameters, Op combiner, Var (*measure)(const Var&)) {
  Var whole = ops::zeros({}, DType::f32);
  Var parts = whole;
  const Shard* any_shard = nullptr;
  HashSet<const Cell*> seen;
  for (const AnyTensor& parameter : parameters) {
    const Ref<Cell>& cell = cell_of(parameter);
    if (!has_gradient(cell) || !seen.insert(cell.get())) continue;
    const Var sizes = measure(read_unrounded(gradient_cell(cell)));
    Var& total = cell->shard ? parts : whole;
    total = ops::binary(combiner, total, ops::reduce(combiner, sizes, row_major(sizes.rank()), false, sizes.dtype()));
    if (cell->shard) any_shard = cell->shard.get();
  }
  return any_shard != nullptr ? ops::binary(combiner, whole, any_shard->over_ranks(combiner, parts)) : whole;
}

inline Var scaled_gradient(const Ref<Cell>& cell, const Var& factor) {
  const Var gradient = read_unrounded(cell);
  return gradient * ops::cast(factor, gradient.dtype());
}

inline void scale_gradients(const Cells& gradients, const Var& factor) {
  for (const Ref<Cell>& cell : gradients) assign_rounded(cell, scaled_gradient(cell, factor));
}

}  // namespace detail

namespace nn {

TINYGRAD_API Tensor<float> clip_grad_norm(const std::vector<AnyTensor>& parameters, double max_norm) {
  const detail::Override<const char*> named(detail::thread_context().operation, "clip_grad_norm");
  using namespace detail;
  if (Number(max_norm).is_nan() || max_norm < 0) fail("clip_grad_norm", "max_norm must be at least 0, got ", max_norm);
  const Var norm = ops::sqrt(total_over_gradients(parameters, Op::add, ops::square));
  scale_gradients(gradient_cells(parameters), ops::minimum(ops::number(max_norm) / (norm + 1e-6), 1));
  auto result = tensor_of<Tensor<float>>(ops::zeros({}, DType::f32));
  assign_broadcast(cell_of(result), norm);  // An assignment is computed along with the step.
  return result;
}

namespace optim {

TINYGRAD_API LossScaler::LossScaler(const Options& options) : options_(options), scale_(options.initial_scale) {
  const bool is_sound = options.initial_scale > 0 && options.growth_factor >= 1 && options.backoff_factor > 0 &&
                        options.backoff_factor <= 1 && options.growth_interval > 0;
  if (detail::Number(options.initial_scale).is_infinite() || options.initial_scale > std::numeric_limits<float>::max())
    detail::fail("LossScaler", "initial_scale must fit in a float, got ", options.initial_scale);
  if (!is_sound) {
    detail::fail("LossScaler",
                 "needs initial_scale > 0, growth_factor >= 1, 0 < backoff_factor <= 1 and growth_interval > 0");
  }
}

TINYGRAD_API void LossScaler::unscale(const Optimizer& optimizer) {
  if (unscaled_.contains(&optimizer)) return;
  detail::scale_gradients(detail::gradient_cells(optimizer.params()), 1 / detail::var_of(scale_));
  unscaled_.push_back(&optimizer);
}

TINYGRAD_API Tensor<float> LossScaler::current_scale() const { return scale_.clone(); }

TINYGRAD_API void LossScaler::tinygrad_visit(detail::Visitor& visitor) const {
  visitor("scale, good_steps", scale_, good_steps_);
}

TINYGRAD_API void LossScaler::step_all(detail::Span<const Optimizer* const> optimizers) {
  using namespace detail;
  Transaction::run("LossScaler", [&](Transaction& transaction) {
    const Var largest = unscale_all(optimizers, transaction);
    adjust_scale(largest, transaction);
    for (const Optimizer* optimizer : optimizers)
      OptimizerAccess::step_if(*optimizer, ops::isfinite(largest), transaction);
  });
  unscaled_.clear();
}

TINYGRAD_API detail::Var LossScaler::unscale_all(detail::Span<const Optimizer* const> optimizers,
                                                 detail::Transaction& transaction) const {
  using namespace detail;
  std::vector<AnyTensor> parameters;
  std::vector<AnyTensor> still_scaled;
  for (const Optimizer* optimizer : optimizers) {
    for (const AnyTensor& parameter : optimizer->params()) {
      parameters.push_back(parameter);
      if (!unscaled_.contains(optimizer)) still_scaled.push_back(parameter);
    }
  }
  const Var inverse = 1 / var_of(scale_);
  for (const Ref<Cell>& cell : gradient_cells(still_scaled)) transaction.assign(cell, scaled_gradient(cell, inverse));
  return total_over_gradients(parameters, Op::max, ops::abs);
}

TINYGRAD_API void LossScaler::adjust_scale(const detail::Var& largest_gradient,
                                           detail::Transaction& transaction) const {
  using namespace detail;
  constexpr double least_normal_half = 0x1p-14;
  const Var floor = ops::number(std::min(least_normal_half, options_.initial_scale));
  const Var old = var_of(scale_);
  const Var finite = ops::isfinite(largest_gradient);
  const Var is_too_low = (old < ops::number(std::min(1.0, options_.initial_scale))) & (largest_gradient * old < 1);
  const Var streak = ops::where(finite, var_of(good_steps_) + 1, 0);
  const Var grows = (streak >= ops::number(options_.growth_interval)) | is_too_low;
  const Var grown = old * ops::number(options_.growth_factor);
  const Var shrunk = ops::maximum(old * ops::number(options_.backoff_factor), floor);
  transaction.assign(cell_of(scale_), ops::where(finite, ops::where(grows & ops::isfinite(grown), grown, old), shrunk));
  transaction.assign(cell_of(good_steps_), ops::where(grows, 0, streak));
}

}  // namespace optim

}  // namespace nn
}  // namespace tinygrad
TINYGRAD_END_COLD
