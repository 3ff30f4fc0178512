// Defines nn/schedules.hpp.
#pragma once

#include <algorithm>
#include <numbers>
#include <utility>

#include "tinygrad/graph/ops/functions.hpp"
#include "tinygrad/nn/definitions/optimizer_step.hpp"
#include "tinygrad/nn/schedules.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad {
namespace detail {

/// From 1 up to step `first`, along half a cosine, to all but 0 from step `last` on.
inline Var cosine_share(const Var& step, double first, double last) {
  const Var progress = last > first ? ops::clamp((step - ops::number(first)) / ops::number(last - first), 0, 1)
                                    : ops::cast(1, step.dtype());
  return ops::square(ops::function<Op::cos>(progress * (std::numbers::pi / 2)));
}

inline Var cosine_between(const Var& step, double first, double last, const Var& from, const Var& to) {
  return ops::lerp(to, from, cosine_share(step, first, last));
}

/// Moves a rate on by the share by which the curve `rate` moves.
template <class Rate>
auto in_proportion_to(const Rate& rate) {
  return [rate](const Var& steps, const Var& lr) {
    const Var earlier = rate(steps - 1, lr);
    return ops::where(earlier > 0, lr * (rate(steps, lr) / earlier), lr);
  };
}

inline void require_steps(const char* owner, const char* option, i64 steps) {
  if (steps < 1) fail(owner, option, " must be at least 1, got ", steps);
}

}  // namespace detail

namespace nn::optim {

TINYGRAD_API Schedule::Schedule(const Optimizer& optimizer, Curve curve)
    : curve_(std::move(curve)), lr_(detail::OptimizerAccess::lr(optimizer)), base_lr_(nn::clone(lr_)) {
  const detail::Var base = detail::var_of(base_lr_);
  detail::assign_broadcast(detail::cell_of(lr_), curve_.rate(detail::ops::zeros_like(base), base));
}

TINYGRAD_API void Schedule::step() const {
  using namespace detail;
  Transaction::run("Schedule", [this](Transaction& transaction) {
    const Var base = var_of(base_lr_);
    const Var lr = var_of(lr_);
    const Var before = ops::cast(var_of(step_), base.dtype());
    transaction.assign(cell_of(step_), var_of(step_) + 1);
    const Var steps = ops::cast(var_of(step_), base.dtype());
    // A rate that nothing else has changed stays on the curve, where no rounding errors add up.
    const Var is_on_curve = ops::equal(lr, curve_.rate(before, base));
    transaction.assign(cell_of(lr_), ops::where(is_on_curve, curve_.rate(steps, base), curve_.next(steps, lr)));
  });
}

TINYGRAD_API void Schedule::tinygrad_visit(detail::Visitor& visitor) const {
  visitor("step, base_lr, lr", step_, base_lr_, lr_);
}

TINYGRAD_API Schedule::Curve StepLR::curve(const Options& options) {
  using namespace detail;
  require_steps("StepLR", "step_size", options.step_size);
  require_within("StepLR", "gamma", options.gamma);
  const auto rate = [options](const Var& steps, const Var& base) {
    return base * ops::pow(ops::number(options.gamma), ops::floor_div(steps, ops::number(options.step_size)));
  };
  const auto next = [options](const Var& steps, const Var& lr) {
    const Var is_due = ops::equal(ops::fmod(steps, ops::number(options.step_size)), 0);
    return ops::where(is_due, lr * ops::number(options.gamma), lr);
  };
  return {rate, next};
}

TINYGRAD_API Schedule::Curve CosineAnnealingLR::curve(const Options& options) {
  using namespace detail;
  const auto warmup = static_cast<double>(options.warmup_steps);
  require_within("CosineAnnealingLR", "warmup_steps", warmup);
  require_steps("CosineAnnealingLR", warmup > 0 ? "steps - warmup_steps" : "steps",
                options.steps - options.warmup_steps);
  require_within("CosineAnnealingLR", "min_lr", options.min_lr);
  const auto total = static_cast<double>(options.steps);
  const double least = options.min_lr;
  const auto rate = [=](const Var& steps, const Var& base) {
    const Var rising = base * (steps + 1) / ops::number(std::max(warmup, 1.0));
    const Var falling = cosine_between(steps, warmup, total, base, ops::number(least));
    return ops::where(steps < ops::number(warmup), rising, falling);
  };
  const auto next = [=](const Var& steps, const Var& lr) {
    const Var kept = cosine_share(steps, warmup, total) / cosine_share(steps - 1, warmup, total);
    return ops::where(steps < ops::number(warmup), lr * (steps + 1) / steps, ops::lerp(ops::number(least), lr, kept));
  };
  return {rate, next};
}

TINYGRAD_API Schedule::Curve OneCycleLR::curve(const Options& options) {
  using namespace detail;
  const double first_lr = options.max_lr / options.div_factor;
  const double last_lr = first_lr / options.final_div_factor;
  const auto total = static_cast<double>(options.steps);
  if (!(options.max_lr > 0)) fail("OneCycleLR", "max_lr must be above 0, got ", options.max_lr);
  require_steps("OneCycleLR", "steps", options.steps);
  require_within("OneCycleLR", "pct_start", options.pct_start, 1);
  require_within("OneCycleLR", "max_lr / div_factor", first_lr);
  require_within("OneCycleLR", "max_lr / div_factor / final_div_factor", last_lr);
  const auto rate = [=](const Var& steps, const Var& /*base*/) {
    const auto level = [&](double value) { return ops::cast(ops::number(value), steps.dtype()); };
    const double peak = options.pct_start * total - 1;
    return ops::where(steps <= ops::number(peak),
                      cosine_between(steps, 0, peak, level(first_lr), level(options.max_lr)),
                      cosine_between(steps, peak, total - 1, level(options.max_lr), level(last_lr)));
  };
  return {rate, in_proportion_to(rate)};
}

TINYGRAD_API Schedule::Curve LambdaLR::curve(const detail::Closure<detail::Var(const detail::Var&)>& factor) {
  using namespace detail;
  const auto rate = [factor](const Var& steps, const Var& base) {
    return base * ops::cast(detach(factor(ops::cast(steps, DType::i64))), base.dtype());
  };
  return {rate, in_proportion_to(rate)};
}

}  // namespace nn::optim
}  // namespace tinygrad
TINYGRAD_END_COLD
