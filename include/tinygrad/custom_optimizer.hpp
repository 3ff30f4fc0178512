// Optimizers with an update rule of the user's own. Optional.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <tinygrad.hpp>
#include <utility>
#include <vector>

#include "tinygrad/calls/apply.hpp"

namespace tinygrad {
namespace detail::typed {

/// Its argument makes lookup find the operators in `tinygrad`.
template <class>
class WithMembers;
using Untyped = WithMembers<AnyTensor>;

/// A value with the operators and members of a tensor, whose shapes are checked at run time.
template <>
class WithMembers<AnyTensor> : public PointwiseMembers<Untyped>,
                               public ReductionMembers<Untyped>,
                               public MovementMembers<Untyped>,
                               public NetworkMembers<Untyped>,
                               public CellHolder {
 public:
  using tinygrad_tensor = Untyped;

  explicit WithMembers(const Var& value) : CellHolder(value) {}

  [[nodiscard]] std::vector<std::int64_t> shape() const { return AnyTensor(*this).shape(); }

  Untyped& operator+=(const TensorOrNumber auto& other) { return *this = *this + other; }
  Untyped& operator-=(const TensorOrNumber auto& other) { return *this = *this - other; }
  Untyped& operator*=(const TensorOrNumber auto& other) { return *this = *this * other; }
  Untyped& operator/=(const TensorOrNumber auto& other) { return *this = *this / other; }

  /// Every member and operator calls `build`, and finds this one in place of the one that checks types.
  template <class Operation, class... Arguments>
  requires(std::same_as<Arguments, Untyped> || ...) friend Untyped build(const Arguments&... arguments) {
    return Untyped(apply(operation_of<Operation>, {as_given(arguments)...}));
  }

 private:
  template <class T>
  static Given as_given([[maybe_unused]] const T& argument) {
    if constexpr (TensorOrNumber<T>) {
      return var_of(argument);
    } else {
      return Describe<T>::argument;
    }
  }
};

}  // namespace detail::typed

namespace nn::optim {

/// One parameter in one step. A rule gives `weight` and the moments their next values. All are float32, or float64
/// for such a parameter.
struct ParameterUpdate {
  using Values = detail::typed::Untyped;

  /// It has the shape of the weight, and starts as zeros.
  Values& moment(const std::string& name) {
    const auto found = moments.find(name);
    if (found == moments.end()) detail::fail("CustomOptimizer", "its options name no moment \"", name, '"');
    return found->second;
  }

  Values weight;
  const Values gradient;
  const Values lr;    ///< a scalar
  const Values step;  ///< a scalar: how many steps have updated this parameter, with this one
  std::map<std::string, Values> moments;
};

class CustomOptimizer : public Optimizer {
 public:
  /// Under `jit` it runs only while a step is recorded, so all that changes must be in a moment.
  using Rule = std::function<void(ParameterUpdate&)>;

  struct Options {
    double lr = 1e-3;
    std::vector<std::string> moments = {};  ///< their names, in the state dict too
    bool is_elementwise = false;            ///< lets a rank update its shard without the rest
  };

  struct Group {
    std::vector<AnyTensor> parameters;
    std::optional<double> lr = {};
    Rule rule = {};  ///< in place of the optimizer's
  };

  CustomOptimizer(const std::vector<AnyTensor>& parameters, const Options& options, const Rule& rule,
                  const std::vector<Group>& groups = {})
      : Optimizer(detail::optim::with_groups(
            parameters, options.lr, update_rule(options, rule), groups,
            [&](const Group& group) { return update_rule(options, group.rule ? group.rule : rule); })) {}

 private:
  static detail::UpdateRule update_rule(const Options& options, const Rule& rule) {
    using namespace detail;
    if (!rule) fail("CustomOptimizer", "needs a rule");
    Vector<std::string> names;
    for (const std::string& name : options.moments) {
      if (name.empty() || names.contains(name))
        fail("CustomOptimizer", "each moment needs a name of its own, got \"", name, '"');
      names.push_back(name);
    }
    const auto apply_to_each = [names, rule](OptimizerStep& step) {
      for (OptimizerStep::Parameter& parameter : step.parameters) update(parameter, step, names, rule);
    };
    return {"CustomOptimizer", names, apply_to_each, options.is_elementwise};
  }

  static void update(detail::OptimizerStep::Parameter& parameter, const detail::OptimizerStep& step,
                     const detail::Vector<std::string>& names, const Rule& rule) {
    using namespace detail;
    using Values = ParameterUpdate::Values;
    ParameterUpdate given{Values(parameter.weight),
                          Values(parameter.gradient),
                          Values(copy_as(step.lr, parameter.weight.dtype())),
                          Values(parameter.own(step.counts)),
                          {}};
    for (int i = 0; i < names.size(); ++i) given.moments.emplace(names[i], Values(parameter.moments[i]));
    rule(given);
    const auto take = [](const std::string& what, const Values& next, Var& old) {
      const Var value = var_of(next);
      if (value.shape() != old.shape() || value.is_bounded())
        fail("CustomOptimizer", "the rule gives ", what, " of shape ", old.shape(), " the shape ",
             shape_in_words(shape_with_bounds(value)));
      old = copy_as(value, old.dtype());
    };
    take("a weight", given.weight, parameter.weight);
    for (int i = 0; i < names.size(); ++i) take("the moment " + names[i], given.moment(names[i]), parameter.moments[i]);
  }
};

}  // namespace nn::optim
}  // namespace tinygrad
