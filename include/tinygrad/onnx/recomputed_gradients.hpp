// Gradients for the results of a replay, which keeps no history. If they are asked for, the model runs once more.
#pragma once

#include <memory>

#include "tinygrad/graph/ops/reduce.hpp"
#include "tinygrad/onnx/stage_plans.hpp"

namespace tinygrad::detail::onnx {

class RecomputedGradients {
 public:
  /// `sources` has the inputs and all the weights, as they were.
  static void attach(Vector<Var>& results, const std::shared_ptr<const LinkedModel>& model,
                     const std::shared_ptr<const Constants>& constants, const Vector<Input>& sources) {
    Vector<Var> tensors;
    Vector<int> values;
    for (const Input& source : sources) tensors.push_back(source.tensor), values.push_back(source.value);
    for (int i = 0; i < results.size(); ++i) {
      const auto rule = std::make_shared<RecomputedGradients>(RecomputedGradients(model, constants, values, i));
      results[i] = with_gradient(results[i], tensors, [rule](const Backward& step) { return rule->gradient(step); });
    }
  }

 private:
  RecomputedGradients(std::shared_ptr<const LinkedModel> model, std::shared_ptr<const Constants> constants,
                      Vector<int> values, int output)
      : model_(std::move(model)), constants_(std::move(constants)), values_(std::move(values)), output_(output) {}

  /// It is asked for each source in turn, and works all of them out at the first.
  Var gradient(const Backward& step) {
    if (dy_ != step.dy.value) gradients_ = all_gradients(step);
    dy_ = step.dy.value;
    return gradients_[step.operand];
  }

  [[nodiscard]] Vector<Var> all_gradients(const Backward& step) const {
    Vector<Var> tracked;
    Var weighted;
    {
      const Override with_history(thread_context().no_grad, false);
      const auto no_weight = [](int /*value*/) { return Var(); };
      Interpreter again({*model_, *constants_, no_weight}, false);
      for (int i = 0; i < values_.size(); ++i) {
        // A step of its own for each, as one source may be computed from another.
        const Var own = with_gradient(step.x[i], {step.x[i]}, [](const Backward& same) { return same.dy; });
        if (own.history) tracked.push_back(own);
        again.bind(values_[i], own);
      }
      const Var y = again.run_all()[output_];
      if (again.has_drawn)
        fail(model_->path, "draws random numbers, so it gives gradients only under Training or in jit");
      const Var& dy = step.dy;
      weighted = with_gradient(ops::zeros({}, y.dtype()), {y}, [dy](const Backward& /*sum*/) { return dy; });
    }
    const Vector<Var> found = gradients_of(weighted, tracked);
    Vector<Var> gradients;
    for (int next = 0; const Var& x : step.x) gradients.push_back(x.history ? found[next++] : Var());
    return gradients;
  }

  std::shared_ptr<const LinkedModel> model_;
  std::shared_ptr<const Constants> constants_;
  Vector<int> values_;
  int output_;
  Ref<Value> dy_;
  Vector<Var> gradients_;
};

}  // namespace tinygrad::detail::onnx
