// What all optimizers share: their state, and applying an update rule to the parameters that have a gradient.
// The rate and the step count are tensors, so a `jit` replay sees them change.
#pragma once

#include <string>
#include <vector>

#include "tinygrad/nn/state.hpp"

namespace tinygrad {
namespace detail {

class Transaction;

/// One step's values, in float32 or float64. An update rule replaces the weights and the moments.
struct OptimizerStep {
  struct Parameter {
    int position;
    Var weight;
    Var gradient;
    Vector<Var> moments;

    /// This parameter's element of a vector that has one for each, in the weight's type.
    [[nodiscard]] TINYGRAD_API Var own(const Var& vector) const;
  };

  Var lr;
  Var counts;  ///< for each parameter, how many steps have updated it, with this one
  Vector<Parameter> parameters;
};

struct UpdateRule {
  const char* name;
  Vector<std::string> moments;
  Closure<void(OptimizerStep&)> apply;
  bool is_elementwise;  ///< no element's update depends on another's
};

namespace optim {

struct Setup {
  std::vector<AnyTensor> parameters;
  double lr;
  UpdateRule rule;
};

struct GroupSetup {
  const std::vector<AnyTensor>* parameters;
  double lr;
  UpdateRule rule;
};

/// Those of the groups' parameters that are not in `parameters` follow them.
TINYGRAD_API Setup grouped(const std::vector<AnyTensor>& parameters, double lr, const UpdateRule& rule,
                           const Vector<GroupSetup>& groups);

template <class Group, class RuleFor>
Setup with_groups(const std::vector<AnyTensor>& parameters, double lr, const UpdateRule& rule,
                  const std::vector<Group>& groups, const RuleFor& rule_for) {
  Vector<GroupSetup> setups;
  for (const Group& group : groups) setups.push_back({&group.parameters, group.lr.value_or(lr), rule_for(group)});
  return grouped(parameters, lr, rule, setups);
}

}  // namespace optim

struct OptimizerAccess;
struct OptimizerSharding;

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
  explicit Optimizer(const detail::optim::Setup& setup) : Optimizer(setup.parameters, setup.lr, setup.rule) {}

 private:
  friend class detail::Visitor;
  friend struct detail::OptimizerAccess;
  friend struct detail::OptimizerSharding;

  struct Update {
    const AnyTensor* tensor;
    detail::Var value;
  };

  TINYGRAD_API void tinygrad_visit(detail::Visitor& visitor) const;

  /// Where the scalar `condition` is given and false, the step changes nothing.
  TINYGRAD_API void step_if(const detail::Var& condition, detail::Transaction& transaction) const;

  TINYGRAD_API void note_roles() const;

  [[nodiscard]] TINYGRAD_API detail::Vector<Update> updates() const;

  [[nodiscard]] TINYGRAD_INLINE const AnyTensor& moment(int parameter, int which) const {
    return detail::item(moments_, parameter * rule_.moments.size() + which);
  }

  /// Moves between the parts that this rank stores, and what the rule is given.
  TINYGRAD_API void reshard(detail::OptimizerStep::Parameter& parameter, bool is_for_rule) const;

  detail::UpdateRule rule_;
  std::vector<AnyTensor> params_;
  std::vector<AnyTensor> moments_;  ///< those of the first parameter, then of the second, and so on
  AnyTensor lr_;
  AnyTensor step_;
  AnyTensor skipped_;
};

}  // namespace nn::optim
}  // namespace tinygrad
