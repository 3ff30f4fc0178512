// What all optimizers share: their state, and applying an update rule to the parameters that have a gradient.
// The rate and the step count are tensors, so a `jit` replay sees them change.
#pragma once

#include <vector>

#include "tinygrad/nn/state.hpp"

namespace tinygrad {
namespace detail {

class Transaction;
struct OptimizerStep;

struct UpdateRule {
  const char* name;
  int moments;
  Closure<void(OptimizerStep&)> apply;
};

struct OptimizerAccess;

}  // namespace detail

namespace nn::optim {

/// Its state dict has `lr`, `step`, `skipped` (the steps that each parameter sat out) and the moments `m.N` and `v.N`.
class Optimizer {
 public:
  Optimizer(const Optimizer&) = default;
  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(const Optimizer&) = default;
  Optimizer& operator=(Optimizer&&) = default;
  virtual ~Optimizer() = default;

  TINYGRAD_API void zero_grad() const;

  /// Updates the parameters that have a gradient. The gradients stay readable.
  /// If it throws, nothing has changed.
  TINYGRAD_API void step() const;

  TINYGRAD_API void set_lr(double lr) const;

  /// From a scalar tensor, such as an argument of a `jit` function.
  template <Expr E>
  requires(E::ndim == 0) void set_lr(const E& lr) const {
    detail::assign_broadcast(detail::cell_of(lr_), detail::detach(detail::var_of(lr)));
  }

  /// The current rate, as a new tensor.
  [[nodiscard]] TINYGRAD_API Tensor<float> lr() const;

  [[nodiscard]] const std::vector<AnyTensor>& params() const { return params_; }

 protected:
  TINYGRAD_API Optimizer(const std::vector<AnyTensor>& parameters, double lr, detail::UpdateRule rule);

 private:
  friend class detail::Visitor;
  friend struct detail::OptimizerAccess;

  struct Update {
    const AnyTensor* tensor;
    detail::Var value;
  };

  TINYGRAD_API void tinygrad_visit(detail::Visitor& visitor) const;

  /// Where the scalar `condition` is given and false, the step changes nothing.
  TINYGRAD_API void step_if(const detail::Var& condition, detail::Transaction& transaction) const;

  TINYGRAD_API void note_roles() const;

  [[nodiscard]] TINYGRAD_API detail::Vector<Update> updates() const;

  detail::UpdateRule rule_;
  std::vector<AnyTensor> params_;
  std::vector<AnyTensor> m_;
  std::vector<AnyTensor> v_;
  AnyTensor lr_;
  AnyTensor step_;
  AnyTensor skipped_;
};

}  // namespace nn::optim
}  // namespace tinygrad
