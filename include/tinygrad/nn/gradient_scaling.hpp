// Scaling gradients between `backward()` and `step()`: clipping, and loss scaling for half precision. Neither reads
// anything back, so both work under `jit`.
#pragma once

#include <concepts>
#include <cstdint>
#include <vector>

#include "tinygrad/nn/optimizer.hpp"

namespace tinygrad::nn {

/// Scales the gradients down so that their joint 2-norm is at most `max_norm`, and returns the norm they had.
TINYGRAD_API Tensor<float> clip_grad_norm(const std::vector<AnyTensor>& parameters, double max_norm);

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

  TINYGRAD_API explicit LossScaler(const Options& options = {});

  /// The loss times the scale, in float32 or better.
  template <Expr Loss>
  auto scale(const Loss& loss) {
    unscaled_.clear();
    using Wide = detail::ElementOf<detail::computed_as(detail::dtype_of<typename Loss::value_type>())>;
    return Tensor(loss.cast(dtype<Wide>) * scale_);
  }

  /// Takes the scale out of the gradients ahead of `step`, for clipping them.
  TINYGRAD_API void unscale(const Optimizer& optimizer);

  /// Steps all the optimizers if every gradient is finite, and otherwise none; then adjusts the scale.
  void step(const std::derived_from<Optimizer> auto&... optimizers) { step_all({&optimizers...}); }

  /// A new tensor.
  [[nodiscard]] TINYGRAD_API Tensor<float> current_scale() const;

 private:
  friend class detail::Visitor;
  TINYGRAD_API void tinygrad_visit(detail::Visitor& visitor) const;

  TINYGRAD_API void step_all(detail::Span<const Optimizer* const> optimizers);

  /// Returns the largest magnitude among the gradients then, or NaN if there is one.
  TINYGRAD_API detail::Var unscale_all(detail::Span<const Optimizer* const> optimizers,
                                       detail::Transaction& transaction) const;

  /// Bad batches drive the scale down although it is not to blame. So it has a floor, and where it only shrinks
  /// gradients that are small anyway, it grows without waiting.
  TINYGRAD_API void adjust_scale(const detail::Var& largest_gradient, detail::Transaction& transaction) const;

  Options options_;
  Tensor<float> scale_;
  Tensor<int> good_steps_;
  detail::Vector<const Optimizer*> unscaled_;
};

}  // namespace optim
}  // namespace tinygrad::nn
