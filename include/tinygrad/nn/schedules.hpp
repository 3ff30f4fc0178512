// Learning-rate schedules. They count and compute in tensors, so `step()` may be inside a `jit` function.
#pragma once

#include <cstdint>
#include <utility>

#include "tinygrad/nn/optimizer.hpp"

namespace tinygrad::nn::optim {

/// Sets the optimizer's rate when it is made, and at each `step()` moves it on from where it is then. So it works
/// together with `set_lr` and with other schedules. Its state dict has `step`, `base_lr` and `lr`.
class Schedule {
 public:
  /// Call it after the optimizer's.
  TINYGRAD_API void step() const;

 protected:
  /// Both are given the number of steps taken and a rate, which have one float type.
  struct Curve {
    using Function = detail::Closure<detail::Var(const detail::Var& steps, const detail::Var& rate)>;
    Function rate;  ///< from the optimizer's first rate
    Function next;  ///< from the rate a step earlier, whatever that was
  };

  TINYGRAD_API Schedule(const Optimizer& optimizer, Curve curve);

 private:
  friend class detail::Visitor;

  TINYGRAD_API void tinygrad_visit(detail::Visitor& visitor) const;

  Curve curve_;
  AnyTensor lr_;
  AnyTensor base_lr_;
  Tensor<std::int64_t> step_;
};

/// Multiplies the rate by `gamma` every `step_size` steps.
class StepLR : public Schedule {
 public:
  struct Options {
    std::int64_t step_size = 0;
    double gamma = 0.1;
  };

  StepLR(const Optimizer& optimizer, const Options& options) : Schedule(optimizer, curve(options)) {}

 private:
  TINYGRAD_API static Curve curve(const Options& options);
};

/// Rises in a line to the optimizer's rate over `warmup_steps`, falls along a cosine to `min_lr` at `steps`, and stays.
class CosineAnnealingLR : public Schedule {
 public:
  struct Options {
    std::int64_t steps = 0;
    double min_lr = 0;
    std::int64_t warmup_steps = 0;
  };

  CosineAnnealingLR(const Optimizer& optimizer, const Options& options) : Schedule(optimizer, curve(options)) {}

 private:
  TINYGRAD_API static Curve curve(const Options& options);
};

/// PyTorch's cosine rise to `max_lr` and fall over `steps`, after which it stays. It leaves momentum alone.
class OneCycleLR : public Schedule {
 public:
  struct Options {
    double max_lr = 0;
    std::int64_t steps = 0;
    double pct_start = 0.3;         ///< the share of the steps spent rising
    double div_factor = 25;         ///< the first rate is `max_lr` over this
    double final_div_factor = 1e4;  ///< and the last is the first over this
  };

  OneCycleLR(const Optimizer& optimizer, const Options& options) : Schedule(optimizer, curve(options)) {}

 private:
  TINYGRAD_API static Curve curve(const Options& options);
};

/// A schedule of the user's own: the optimizer's first rate times `factor(steps)`, a scalar tensor. It is given the
/// number of steps taken as a `Tensor<std::int64_t>`.
class LambdaLR : public Schedule {
 public:
  template <class Factor>
  LambdaLR(const Optimizer& optimizer, Factor factor)
      : Schedule(optimizer, curve([factor = std::move(factor)](const detail::Var& steps) {
                   const auto share = factor(detail::tensor_of<Tensor<std::int64_t>>(steps));
                   static_assert(
                       requires { requires decltype(share)::ndim == 0; }, "LambdaLR: a factor is a scalar tensor");
                   return detail::var_of(share);
                 })) {}

 private:
  TINYGRAD_API static Curve curve(const detail::Closure<detail::Var(const detail::Var&)>& factor);
};

}  // namespace tinygrad::nn::optim
