// The optimizers: each is its options and an update rule.
#pragma once

#include <concepts>
#include <optional>
#include <vector>

#include "tinygrad/nn/optimizer.hpp"

namespace tinygrad {
namespace nn::optim {

struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

/// SGD's options, with the defaults of `torch.optim.Muon`.
struct MuonOptions {
  double lr = 1e-3;
  double momentum = 0.95;
  double weight_decay = 0.1;
  bool nesterov = true;
};

struct AdamOptions {
  double lr = 1e-3;
  double b1 = 0.9;
  double b2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
};

struct AdamWOptions {
  double lr = 1e-3;
  double b1 = 0.9;
  double b2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0.01;
};

struct LAMBOptions {
  double lr = 1e-3;
  double b1 = 0.9;
  double b2 = 0.999;
  double eps = 1e-6;
  double weight_decay = 0;
};

// Parameters with options of their own. Those that are left out are the optimizer's.

struct SGDGroup {
  std::vector<AnyTensor> parameters;
  std::optional<double> lr = {};
  std::optional<double> momentum = {};
  std::optional<double> weight_decay = {};
  std::optional<bool> nesterov = {};
};

struct AdamGroup {
  std::vector<AnyTensor> parameters;
  std::optional<double> lr = {};
  std::optional<double> b1 = {};
  std::optional<double> b2 = {};
  std::optional<double> eps = {};
  std::optional<double> weight_decay = {};
};

}  // namespace nn::optim

namespace detail::optim {

TINYGRAD_API UpdateRule sgd_rule(const nn::optim::SGDOptions& options);
TINYGRAD_API UpdateRule lars_rule(const nn::optim::SGDOptions& options);
TINYGRAD_API UpdateRule muon_rule(const nn::optim::SGDOptions& options);
TINYGRAD_API UpdateRule adam_rule(const nn::optim::AdamOptions& options);
TINYGRAD_API UpdateRule adamw_rule(const nn::optim::AdamWOptions& options);
TINYGRAD_API UpdateRule lamb_rule(const nn::optim::LAMBOptions& options);

TINYGRAD_API void require_matrices(const std::vector<AnyTensor>& parameters);

template <class Options, class Group>
Setup with_options(const std::vector<AnyTensor>& parameters, const Options& options, const std::vector<Group>& groups,
                   UpdateRule (*rule_for)(const Options&)) {
  return with_groups(parameters, options.lr, rule_for(options), groups, [&](const Group& group) {
    Options own = options;
    own.weight_decay = group.weight_decay.value_or(own.weight_decay);
    if constexpr (std::same_as<Group, nn::optim::SGDGroup>) {
      own.momentum = group.momentum.value_or(own.momentum);
      own.nesterov = group.nesterov.value_or(own.nesterov);
    } else {
      own.b1 = group.b1.value_or(own.b1);
      own.b2 = group.b2.value_or(own.b2);
      own.eps = group.eps.value_or(own.eps);
    }
    return rule_for(own);
  });
}

}  // namespace detail::optim

namespace nn::optim {

class SGD : public Optimizer {
 public:
  using Options = SGDOptions;
  using Group = SGDGroup;
  explicit SGD(const std::vector<AnyTensor>& parameters, const Options& options = {})
      : Optimizer(parameters, options.lr, detail::optim::sgd_rule(options)) {}
  template <std::same_as<Group> Each = Group>
  SGD(const std::vector<AnyTensor>& parameters, const Options& options, const std::vector<Each>& groups)
      : Optimizer(detail::optim::with_options(parameters, options, groups, detail::optim::sgd_rule)) {}
};

/// SGD with a rate for each layer, in proportion to the size of its weights.
class LARS : public Optimizer {
 public:
  using Options = SGDOptions;
  using Group = SGDGroup;
  explicit LARS(const std::vector<AnyTensor>& parameters, const Options& options = {})
      : Optimizer(parameters, options.lr, detail::optim::lars_rule(options)) {}
  template <std::same_as<Group> Each = Group>
  LARS(const std::vector<AnyTensor>& parameters, const Options& options, const std::vector<Each>& groups)
      : Optimizer(detail::optim::with_options(parameters, options, groups, detail::optim::lars_rule)) {}
};

/// Momentum, orthogonalized. It is for matrices: give biases and gains to another optimizer.
class Muon : public Optimizer {
 public:
  using Options = MuonOptions;
  using Group = SGDGroup;
  explicit Muon(const std::vector<AnyTensor>& parameters, const Options& options = {})
      : Muon(parameters, for_sgd(options)) {}

  template <std::same_as<Group> Each = Group>
  Muon(const std::vector<AnyTensor>& parameters, const Options& options, const std::vector<Each>& groups)
      : Optimizer(detail::optim::with_options(parameters, for_sgd(options), groups, detail::optim::muon_rule)) {
    detail::optim::require_matrices(params());
  }

  Muon(const std::vector<AnyTensor>& parameters, const std::same_as<SGDOptions> auto& options)
      : Optimizer(parameters, options.lr, detail::optim::muon_rule(options)) {
    detail::optim::require_matrices(parameters);
  }

 private:
  static SGDOptions for_sgd(const Options& options) {
    return {options.lr, options.momentum, options.weight_decay, options.nesterov};
  }
};

/// Weight decay is added to the gradient.
class Adam : public Optimizer {
 public:
  using Options = AdamOptions;
  using Group = AdamGroup;
  explicit Adam(const std::vector<AnyTensor>& parameters, const Options& options = {})
      : Optimizer(parameters, options.lr, detail::optim::adam_rule(options)) {}
  template <std::same_as<Group> Each = Group>
  Adam(const std::vector<AnyTensor>& parameters, const Options& options, const std::vector<Each>& groups)
      : Optimizer(detail::optim::with_options(parameters, options, groups, detail::optim::adam_rule)) {}
};

/// Weight decay shrinks the weights directly.
class AdamW : public Optimizer {
 public:
  using Options = AdamWOptions;
  using Group = AdamGroup;
  explicit AdamW(const std::vector<AnyTensor>& parameters, const Options& options = {})
      : Optimizer(parameters, options.lr, detail::optim::adamw_rule(options)) {}
  template <std::same_as<Group> Each = Group>
  AdamW(const std::vector<AnyTensor>& parameters, const Options& options, const std::vector<Each>& groups)
      : Optimizer(detail::optim::with_options(parameters, options, groups, detail::optim::adamw_rule)) {}
};

/// AdamW with a rate for each layer: You et al., "Large batch optimization for deep learning", 2019, algorithm 2.
class LAMB : public Optimizer {
 public:
  using Options = LAMBOptions;
  using Group = AdamGroup;
  explicit LAMB(const std::vector<AnyTensor>& parameters, const Options& options = {})
      : Optimizer(parameters, options.lr, detail::optim::lamb_rule(options)) {}
  template <std::same_as<Group> Each = Group>
  LAMB(const std::vector<AnyTensor>& parameters, const Options& options, const std::vector<Each>& groups)
      : Optimizer(detail::optim::with_options(parameters, options, groups, detail::optim::lamb_rule)) {}
};

}  // namespace nn::optim
}  // namespace tinygrad
