// Learning-rate schedules. They count and compute in tensors, so `step()` may be inside a `jit` function.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numbers>
#include <utility>

#include "tinygrad/nn/optimizer.hpp"

namespace tinygrad {
namespace detail {

/// From `from` at step `first` along half a cosine to `to` at step `last`, where it stays.
inline Var cosine_between(const Var& step, double first, double last, const Var& from, const Var& to) {
  const Var progress = last > first ? ops::minimum((step - ops::number(first)) / ops::number(last - first), 1)
                                    : ops::cast(1, step.dtype());
  return ops::lerp(to, from, ops::square(ops::function<Op::cos>(progress * (std::numbers::pi / 2))));
}

inline void require_steps(const char* owner, const char* option, i64 steps) {
  if (steps < 1) fail(owner, option, " must be at least 1, got ", steps);
}

}  // namespace detail

namespace nn::optim {

/// Sets the optimizer's rate when it is made and at each `step()`. Its state dict has `step`, `base_lr` and `lr`.
class Schedule {
 public:
  /// Call it after the optimizer's.
  void step() const {
    detail::assign(detail::cell_of(step_), detail::var_of(step_) + 1);
    apply();
  }

 protected:
  /// The rate for a number of steps taken and the optimizer's first rate, which have one float type.
  using Curve = std::function<detail::Var(const detail::Var& steps, const detail::Var& base)>;

  Schedule(const Optimizer& optimizer, Curve curve)
      : curve_(std::move(curve)), lr_(detail::OptimizerAccess::lr(optimizer)), base_lr_(nn::clone(lr_)) {
    apply();
  }

 private:
  friend class detail::Visitor;
  void tinygrad_visit(detail::Visitor& visitor) const { visitor("step, base_lr, lr", step_, base_lr_, lr_); }

  void apply() const {
    const detail::Var base = detail::var_of(base_lr_);
    detail::assign_broadcast(detail::cell_of(lr_),
                             curve_(detail::ops::cast(detail::var_of(step_), base.dtype()), base));
  }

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
  static Curve curve(const Options& options) {
    using namespace detail;
    require_steps("StepLR", "step_size", options.step_size);
    require_within("StepLR", "gamma", options.gamma);
    return [options](const Var& steps, const Var& base) {
      return base * ops::pow(ops::number(options.gamma), ops::floor_div(steps, ops::number(options.step_size)));
    };
  }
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
  static Curve curve(const Options& options) {
    using namespace detail;
    const auto warmup = static_cast<double>(options.warmup_steps);
    require_within("CosineAnnealingLR", "warmup_steps", warmup);
    require_steps("CosineAnnealingLR", warmup > 0 ? "steps - warmup_steps" : "steps",
                  options.steps - options.warmup_steps);
    require_within("CosineAnnealingLR", "min_lr", options.min_lr);
    return [options, warmup](const Var& steps, const Var& base) {
      const Var falling =
          cosine_between(steps, warmup, static_cast<double>(options.steps), base, ops::number(options.min_lr));
      return ops::where(steps < ops::number(warmup), base * (steps + 1) / ops::number(std::max(warmup, 1.0)), falling);
    };
  }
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
  static Curve curve(const Options& options) {
    using namespace detail;
    const double first_lr = options.max_lr / options.div_factor;
    const double last_lr = first_lr / options.final_div_factor;
    const auto total = static_cast<double>(options.steps);
    if (!(options.max_lr > 0)) fail("OneCycleLR", "max_lr must be above 0, got ", options.max_lr);
    require_steps("OneCycleLR", "steps", options.steps);
    require_within("OneCycleLR", "pct_start", options.pct_start, 1);
    require_within("OneCycleLR", "max_lr / div_factor", first_lr);
    require_within("OneCycleLR", "max_lr / div_factor / final_div_factor", last_lr);
    return [=](const Var& steps, const Var& base) {
      const auto rate = [&](double value) { return ops::cast(ops::number(value), base.dtype()); };
      const double peak = options.pct_start * total - 1;
      return ops::where(steps <= ops::number(peak),
                        cosine_between(steps, 0, peak, rate(first_lr), rate(options.max_lr)),
                        cosine_between(steps, peak, total - 1, rate(options.max_lr), rate(last_lr)));
    };
  }
};

}  // namespace nn::optim
}  // namespace tinygrad
