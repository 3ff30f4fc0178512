// Reverse-mode differentiation: a walk over history, from the newest step to the oldest.
#pragma once

#include <algorithm>
#include <utility>

#include "tinygrad/graph/autograd/gradient_sum.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// Sees each gradient that a step makes, and all that it was made from. It may be null.
using GradientCheck = void (*)(const History& step, const Var& gradient, const Vector<Var>& sources);

class ReverseWalk {
 public:
  /// Covers the steps behind `loss` from serial `oldest` on.
  ReverseWalk(const char* caller, const Var& loss, u64 oldest) {
    const auto visit = [&](const Ref<History>& step) {
      if (step && step->serial >= oldest && states_.insert(step.get()).is_new) steps_.push_back(step);
    };
    visit(loss.history);
    for (int i = 0; i < steps_.size(); ++i) {  // NOLINT(modernize-loop-convert): it grows
      const History& step = *steps_[i];
      if (step.dead_end != nullptr && step.serial > oldest) fail(caller, step.dead_end);
      if (step.serial < thread_context().recording) fail(caller, leaves_recording);
      for (const Var& input : step.inputs) visit(input.history);
    }
    sort(steps_, [](const Ref<History>& a, const Ref<History>& b) { return a->serial < b->serial; });
    if (!steps_.empty()) states_[loss.history.get()].gradient.add(ops::full(loss.shape(), 1, loss.dtype()));
  }

  [[nodiscard]] const Vector<Ref<History>>& steps() const { return steps_; }

  void want(const Ref<History>& step) {
    if (states_.contains(step.get())) states_[step.get()].matters = true;
  }

  /// Works out the gradient of each wanted step, and of nothing that does not lead to one.
  void run(GradientCheck check) {
    for (const Ref<History>& step : steps_) {
      for (int operand = 0; operand < step->inputs.size(); ++operand) {
        if (!matters(step->inputs[operand])) continue;
        states_[step.get()].matters = true;
        states_[step->inputs[operand].history.get()].gradient.expect(*step, operand);
      }
    }
    for (int i = steps_.size() - 1; i >= 0; --i) pass_on(steps_[i], check);
  }

  /// Nothing if it is zero.
  [[nodiscard]] Var gradient(const Ref<History>& step) const {
    const State* const found = states_.find(step.get());
    return found == nullptr ? Var() : found->gradient.total();
  }

 private:
  struct State {
    bool matters = false;
    GradientSum gradient;
  };

  [[nodiscard]] bool matters(const Var& x) const {
    const State* const found = states_.find(x.history.get());
    return found != nullptr && found->matters;
  }

  void pass_on(const Ref<History>& step, GradientCheck check) {
    const Override differentiated(thread_context().operation, step->operation);
    const Override backward_pass(thread_context().differentiates, true);
    states_[step.get()].gradient.finish();
    const Var dy = gradient(step);
    const Var y(step->output, step);
    for (int operand = 0; dy && operand < step->inputs.size(); ++operand) {
      const Var& x = step->inputs[operand];
      if (!matters(x)) continue;
      GradientSum& sum = states_[x.history.get()].gradient;
      // A check names the step that made a NaN, so it needs each step's own share.
      if (check == nullptr && sum.defer(*step, operand, dy)) continue;
      const Backward backward{dy, step->inputs, y, step->attributes, operand};
      Var dx = step->rule ? step->rule(backward) : ops::gradient_of(step->op, backward);
      if (!dx) dx = ops::zeros_like(x);
      ensure(dx.shape() == x.shape() && dx.dtype() == x.dtype(), "a gradient has the shape and type of its tensor");
      if (x.is_bounded() || dx.is_bounded()) dx = ops::with_lengths_of(x, dx);
      const Var earlier = sum.total();
      sum.add(dx);
      if (check == nullptr) continue;
      Vector<Var> sources = step->inputs;
      sources.append({dy, y, earlier});
      check(*step, sum.total(), sources);
    }
  }

  Vector<Ref<History>> steps_;  ///< oldest first
  HashMap<const History*, State> states_;
};

struct LeafGradient {
  Ref<History> leaf;
  Var gradient;
};

/// The gradient for each leaf behind `loss`. Frees the history, so that the values in it can die.
inline Vector<LeafGradient> leaf_gradients(const Var& loss, GradientCheck check) {
  if (!loss.history)
    fail("backward", "the loss depends on no tensor that requires a gradient, or was made under NoGrad");
  ReverseWalk walk("backward", loss, 0);
  for (const Ref<History>& step : walk.steps()) {
    if (step->gradient) walk.want(step);
  }
  walk.run(check);
  Vector<LeafGradient> gradients;
  for (const Ref<History>& step : walk.steps()) {
    if (step->gradient) {
      gradients.push_back({step, walk.gradient(step)});
    } else {
      step->inputs.clear();
      step->output = {};
      step->rule = {};
      step->dead_end = "an earlier backward() has freed this history; use gradient() to keep it, or detach()";
    }
  }
  return gradients;
}

inline Vector<Var> source_gradients(const Var& loss, const Vector<Var>& sources, GradientCheck check = nullptr) {
  u64 oldest = ~u64{0};
  for (const Var& source : sources) {
    if (!source.history)
      fail("gradient", "a tensor to differentiate by does not track gradients; call requires_grad() first");
    oldest = std::min(oldest, source.history->serial);
  }
  ReverseWalk walk("gradient", loss, oldest);
  for (const Var& source : sources) walk.want(source.history);
  walk.run(check);
  Vector<Var> gradients;
  for (const Var& source : sources) {
    const Var found = walk.gradient(source.history);
    gradients.push_back(found ? found : ops::zeros_like(source));
  }
  return gradients;
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
