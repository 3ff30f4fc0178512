// Scaling gradients between `backward()` and `step()`: clipping, and loss scaling for half precision. Neither reads
// anything back, so both work under `jit`.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <limits>
#include <unordered_set>
#include <vector>

#include "tinygrad/nn/optimizer.hpp"

namespace tinygrad {
namespace detail {

/// The gradients that something has reached, each once.
inline Cells gradient_cells(const std::vector<AnyTensor>& parameters) {
  Cells cells;
  std::unordered_set<const Cell*> seen;
  for (const AnyTensor& parameter : parameters) {
    const Ref<Cell>& cell = cell_of(parameter);
    if (has_gradient(cell) && seen.insert(cell.get()).second) cells.push_back(gradient_cell(cell));
  }
  return cells;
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

/// Scales the gradients down so that their joint 2-norm is at most `max_norm`, and returns the norm they had.
inline Tensor<float> clip_grad_norm(const std::vector<AnyTensor>& parameters, double max_norm) {
  using namespace detail;
  if (Number(max_norm).is_nan() || max_norm < 0) fail("clip_grad_norm", "max_norm must be at least 0, got ", max_norm);
  const Cells gradients = gradient_cells(parameters);
  Var squares = ops::zeros({}, DType::f32);
  for (const Ref<Cell>& cell : gradients) squares = squares + ops::sum(ops::square(read_unrounded(cell)));
  const Var norm = ops::sqrt(squares);
  scale_gradients(gradients, ops::minimum(ops::number(max_norm) / (norm + 1e-6), 1));
  auto result = tensor_of<Tensor<float>>(ops::zeros({}, DType::f32));
  assign_broadcast(cell_of(result), norm);  // An assignment is computed along with the step.
  return result;
}

namespace optim {

struct LossScalerOptions {
  double initial_scale = 65536;
  double growth_factor = 2;
  double backoff_factor = 0.5;
  std::int32_t growth_interval = 2000;  ///< good steps in a row before the scale grows
};

/// Keeps small gradients from vanishing in half precision, as PyTorch's `GradScaler` does:
/// `scaler.scale(loss).backward(); scaler.step(optimizer);`. Its state dict has `scale` and `good_steps`.
class LossScaler {
 public:
  using Options = LossScalerOptions;

  explicit LossScaler(const Options& options = {}) : options_(options), scale_(options.initial_scale) {
    const bool is_sound = options.initial_scale > 0 && options.growth_factor >= 1 && options.backoff_factor > 0 &&
                          options.backoff_factor <= 1 && options.growth_interval > 0;
    if (detail::Number(options.initial_scale).is_infinite() ||
        options.initial_scale > std::numeric_limits<float>::max())
      detail::fail("LossScaler", "initial_scale must fit in a float, got ", options.initial_scale);
    if (!is_sound) {
      detail::fail("LossScaler",
                   "needs initial_scale > 0, growth_factor >= 1, 0 < backoff_factor <= 1 and growth_interval > 0");
    }
  }

  /// The loss times the scale, in float32 or better.
  template <Expr Loss>
  auto scale(const Loss& loss) {
    unscaled_.clear();
    using Wide = detail::ElementOf<detail::computed_as(detail::dtype_of<typename Loss::value_type>())>;
    return Tensor(loss.cast(dtype<Wide>) * scale_);
  }

  /// Takes the scale out of the gradients ahead of `step`, for clipping them.
  void unscale(const Optimizer& optimizer) {
    if (unscaled_.contains(&optimizer)) return;
    detail::scale_gradients(detail::gradient_cells(optimizer.params()), 1 / detail::var_of(scale_));
    unscaled_.push_back(&optimizer);
  }

  /// Steps all the optimizers if every gradient is finite, and otherwise none; then adjusts the scale.
  void step(const std::derived_from<Optimizer> auto&... optimizers) { step_all({&optimizers...}); }

  /// A new tensor.
  [[nodiscard]] Tensor<float> current_scale() const { return scale_.clone(); }

 private:
  friend class detail::Visitor;
  void tinygrad_visit(detail::Visitor& visitor) const { visitor("scale, good_steps", scale_, good_steps_); }

  void step_all(const std::vector<const Optimizer*>& optimizers) {
    using namespace detail;
    Transaction::run("LossScaler", [&](Transaction& transaction) {
      const Var largest = unscale_all(optimizers, transaction);
      adjust_scale(largest, transaction);
      for (const Optimizer* optimizer : optimizers)
        OptimizerAccess::step_if(*optimizer, ops::isfinite(largest), transaction);
    });
    unscaled_.clear();
  }

  /// Returns the largest magnitude among the gradients then, or NaN if there is one.
  detail::Var unscale_all(const std::vector<const Optimizer*>& optimizers, detail::Transaction& transaction) const {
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

    Var largest = ops::zeros({}, DType::f32);
    for (const Ref<Cell>& cell : gradient_cells(parameters)) {
      const Var sizes = ops::abs(read_unrounded(cell));
      largest = ops::maximum(largest, ops::max(sizes, row_major(sizes.rank()), false));
    }
    return largest;
  }

  /// Bad batches drive the scale down although it is not to blame. So it has a floor, and where it only shrinks
  /// gradients that are small anyway, it grows without waiting.
  void adjust_scale(const detail::Var& largest_gradient, detail::Transaction& transaction) const {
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
    transaction.assign(cell_of(scale_),
                       ops::where(finite, ops::where(grows & ops::isfinite(grown), grown, old), shrunk));
    transaction.assign(cell_of(good_steps_), ops::where(grows, 0, streak));
  }

  Options options_;
  Tensor<float> scale_;
  Tensor<int> good_steps_;
  detail::Vector<const Optimizer*> unscaled_;
};

}  // namespace optim
}  // namespace nn
}  // namespace tinygrad
