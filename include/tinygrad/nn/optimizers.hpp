// The optimizers: each is its options and an update rule.
#pragma once

#include <concepts>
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

}  // namespace nn::optim

namespace detail::optim {

TINYGRAD_API UpdateRule sgd_rule(const nn::optim::SGDOptions& options);
TINYGRAD_API UpdateRule lars_rule(const nn::optim::SGDOptions& options);
TINYGRAD_API UpdateRule muon_rule(const nn::optim::SGDOptions& options);
TINYGRAD_API UpdateRule adam_rule(const nn::optim::AdamOptions& options);
TINYGRAD_API UpdateRule adamw_rule(const nn::optim::AdamWOptions& options);
TINYGRAD_API UpdateRule lamb_rule(const nn::optim::LAMBOptions& options);

TINYGRAD_API void require_matrices(const std::vector<AnyTensor>& parameters);

}  // namespace detail::optim

namespace nn::optim {

class SGD : public Optimizer {
 public:
  using Options = SGDOptions;
  explicit SGD(const std::vector<AnyTensor>& parameters, const Options& options = {})
      : Optimizer(parameters, options.lr, detail::optim::sgd_rule(options)) {}
};

/// SGD with a rate for each layer, in proportion to the size of its weights.
class LARS : public Optimizer {
 public:
  using Options = SGDOptions;
  explicit LARS(const std::vector<AnyTensor>& parameters, const Options& options = {})
      : Optimizer(parameters, options.lr, detail::optim::lars_rule(options)) {}
};

/// Momentum, orthogonalized. It is for matrices: give biases and gains to another optimizer.
class Muon : public Optimizer {
 public:
  using Options = MuonOptions;
  explicit Muon(const std::vector<AnyTensor>& parameters, const Options& options = {})
      : Muon(parameters, SGDOptions{options.lr, options.momentum, options.weight_decay, options.nesterov}) {}

  Muon(const std::vector<AnyTensor>& parameters, const std::same_as<SGDOptions> auto& options)
      : Optimizer(parameters, options.lr, detail::optim::muon_rule(options)) {
    detail::optim::require_matrices(parameters);
  }
};

/// Weight decay is added to the gradient.
class Adam : public Optimizer {
 public:
  using Options = AdamOptions;
  explicit Adam(const std::vector<AnyTensor>& parameters, const Options& options = {})
      : Optimizer(parameters, options.lr, detail::optim::adam_rule(options)) {}
};

/// Weight decay shrinks the weights directly.
class AdamW : public Optimizer {
 public:
  using Options = AdamWOptions;
  explicit AdamW(const std::vector<AnyTensor>& parameters, const Options& options = {})
      : Optimizer(parameters, options.lr, detail::optim::adamw_rule(options)) {}
};

/// AdamW with a rate for each layer: You et al., "Large batch optimization for deep learning", 2019, algorithm 2.
class LAMB : public Optimizer {
 public:
  using Options = LAMBOptions;
  explicit LAMB(const std::vector<AnyTensor>& parameters, const Options& options = {})
      : Optimizer(parameters, options.lr, detail::optim::lamb_rule(options)) {}
};

}  // namespace nn::optim
}  // namespace tinygrad
