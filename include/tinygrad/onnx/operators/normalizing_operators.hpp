// ONNX's normalisations, and its losses.
#pragma once

#include "tinygrad/graph/ops/loss.hpp"
#include "tinygrad/graph/ops/neural.hpp"
#include "tinygrad/onnx/node_call.hpp"

namespace tinygrad::detail::onnx {

inline Var epsilon_of(const NodeCall& call) { return call.real("epsilon", 1e-5); }

/// Input 0, in float32 or in any wider type that it has or that `stash_type` asks for.
inline Var precise_input(const NodeCall& call) {
  require(is_float(call[0].dtype()), "needs floats, got ", call[0].dtype());
  return ops::cast(call[0], promote(computed_as(call[0].dtype()), call.type("stash_type", DType::f32)));
}

inline Ints normalized_axes(const NodeCall& call) {
  return Ints::counting(axis_from_front(call.integer("axis", -1), call[0].rank()), call[0].rank());
}

/// `scale` and `shift`, which may be missing, broadcast to `x`.
inline Var layer_normalized(const Var& x, const Ints& axes, const Var& epsilon, const Var& scale, const Var& shift) {
  const auto fitted = [&](const Var& factor) {
    require(broadcasts_to(factor.shape(), x.shape()), "has a scale or bias of shape ", factor.shape(), " for shape ",
            x.shape());
    return ops::reshape(ops::cast(factor, x.dtype()), with_rank(factor.shape(), x.rank()));
  };
  const bool are_alike = !shift || shift.shape() == scale.shape();
  const Var result =
      ops::standardize(x, axes, epsilon, scale ? fitted(scale) : Var(), shift && are_alike ? fitted(shift) : Var());
  return are_alike ? result : result + fitted(shift);
}

inline Var layer_normalization(NodeCall& call) {
  const Var x = precise_input(call);
  const Ints axes = normalized_axes(call);
  if (call.wants(1) || call.wants(2)) {
    const ops::Moments moments = ops::moments(x, axes);
    const DType stashed = call.type("stash_type", DType::f32);
    call.also(1, ops::cast(moments.mean, stashed));
    call.also(2, ops::cast(ops::reciprocal_deviation_of(moments, ops::count_over(x, axes), epsilon_of(call)), stashed));
  }
  return ops::cast(layer_normalized(x, axes, epsilon_of(call), call[1], call[2]), call[0].dtype());
}

inline Var rms_normalization(NodeCall& call) {
  const Var x = precise_input(call);
  const Var normalized = x * ops::rsqrt(ops::mean(ops::square(x), normalized_axes(call)) + epsilon_of(call));
  return ops::cast(checked<calls::mul>(ops::cast(normalized, call[0].dtype()), call[1]), call[1].dtype());
}

inline Var batch_normalization(NodeCall& call) {
  const Var x = call[0].rank() == 1 ? ops::unsqueeze(call[0], 1) : call[0];
  const auto finished = [&](const Var& y) { return ops::reshape(ops::cast(y, x.dtype()), call[0].shape()); };
  if (!call.flag("training_mode")) {
    require(!call.wants(1) && !call.wants(2), "gives statistics only with training_mode, from opset 14 on");
    return finished(checked<calls::batch_norm_inference>(x, epsilon_of(call), call[1], call[2], call[3], call[4]));
  }
  const Var y = checked<calls::batch_norm>(x, epsilon_of(call), call[1], call[2]);
  const Ints others = row_major(x.rank()).erasing(1);
  const Var plain = ops::cast(detach(x), computed_as(x.dtype()));
  const Var statistics[] = {ops::mean(plain, others, false), ops::variance(plain, others, false, 0)};
  const double kept = call.real("momentum", 0.9);
  for (const int i : {0, 1})
    call.also(1 + i,
              ops::cast(checked<calls::add>(call[3 + i] * kept, statistics[i] * (1 - kept)), call[3 + i].dtype()));
  return finished(y);
}

/// Opset 18 has a scale and a bias for each group, and later ones for each channel.
inline Var group_normalization(NodeCall& call) {
  const i64 groups = call.integer("num_groups");
  const i64 channels = call.ranked(0, 2).shape()[1];
  require(groups > 0 && channels % groups == 0, "cannot make ", groups, " groups of ", channels, " channels");
  const auto by_channel = [&](int position) {
    return call.node.opset < 21 ? ops::repeat(call.ranked(position, 1, 1), 0, channels / groups, true) : call[position];
  };
  return ops::cast(checked<calls::group_norm>(precise_input(call), epsilon_of(call), by_channel(1), by_channel(2),
                                              Given(Key::groups, {groups})),
                   call[0].dtype());
}

inline Var instance_normalization(NodeCall& call) {
  const Var x = precise_input(call);
  const Ints channels{call.ranked(0, 3).shape()[1]};
  require(call[1].shape() == channels && call[2].shape() == channels, "needs a scale and a bias of shape ", channels);
  return ops::cast(layer_normalized(x, Ints::counting(2, x.rank()), epsilon_of(call), ops::along(call[1], 1, x.rank()),
                                    ops::along(call[2], 1, x.rank())),
                   call[0].dtype());
}

inline Var mean_variance_normalization(NodeCall& call) {
  const Var x = precise_input(call);
  const Ints axes = axes_from_front(call.integers("axes", {0, 2, 3}), x.rank());
  return ops::cast((x - ops::mean(x, axes)) / (ops::root(ops::variance(x, axes, true, 0)) + 1e-9), call[0].dtype());
}

inline Var lp_normalization(NodeCall& call) {
  const Var x = precise_input(call);
  const Var norm = ops::norm(x, {axis_from_front(call.integer("axis", -1), x.rank())}, true, call.integer("p", 2));
  return ops::cast(x / ops::where(ops::equal(norm, 0), 1, norm), call[0].dtype());
}

inline Var local_response_normalization(NodeCall& call) {
  const Var x = precise_input(call);
  const i64 size = call.integer("size");
  require(size > 0 && size <= INT32_MAX && x.rank() >= 2, "needs channels, and a size of at least 1");
  Vector<Window> windows = ops::whole_axes(x.rank());
  windows[1] = {-((size - 1) / 2), 1, size};
  const Var squares = ops::sum(ops::window(ops::square(x), windows, x.shape()), {x.rank()}, false);
  const Var base = squares * (call.real("alpha", 1e-4) / static_cast<double>(size)) + call.real("bias", 1);
  return ops::cast(x / ops::pow(base, call.real("beta", 0.75)), call[0].dtype());
}

inline Var negative_log_likelihood(const NodeCall& call, const Var& log_probabilities) {
  const std::string_view reduction = call.text("reduction", "mean");
  const Var is_ignored = call.has("ignore_index") ? ops::equal(call[1], call.integer("ignore_index")) : Var(false);
  call.run.check(is_ignored | ((call[1] >= 0) & (call[1] < log_probabilities.shape()[1])), "a label names no class");
  const Var labels = ops::where(is_ignored, ops::ignored_label, call[1]);
  const i64 combination = reduction == "none" ? tag::each : reduction == "sum" ? tag::total : tag::average;
  return checked<calls::nll_loss>(log_probabilities, labels, call[2], Given(Key::reduction, {combination}));
}

inline Var softmax_cross_entropy(NodeCall& call) {
  const Var log_probabilities = checked<calls::log_softmax>(call[0], along(1));
  call.also(1, log_probabilities);
  return negative_log_likelihood(call, log_probabilities);
}

inline constexpr std::string_view loss_attributes = "ignore_index:i reduction:s=none|sum|mean";

// clang-format off
inline constexpr Operator normalizing_operators[] = {
    {"BatchNormalization", 7, 5, 5, 3, Bounded::any, "epsilon:f momentum:f spatial:i=1@7-8 training_mode:i@14",
     batch_normalization, inputs_from(3)},
    {"GroupNormalization", 18, 3, 3, 1, Bounded::batch, "epsilon:f num_groups:i stash_type:T@21", group_normalization},
    {"InstanceNormalization", 6, 3, 3, 1, Bounded::batch, "epsilon:f", instance_normalization},
    {"LayerNormalization", 17, 2, 3, 3, Bounded::any, "axis:i epsilon:f stash_type:T", layer_normalization},
    {"LpNormalization", 1, 1, 1, 1, Bounded::any, "axis:i p:i=1|2", lp_normalization},
    {"LRN", 1, 1, 1, 1, Bounded::batch, "alpha:f beta:f bias:f size:i", local_response_normalization},
    {"MeanVarianceNormalization", 9, 1, 1, 1, Bounded::any, "axes:I", mean_variance_normalization},
    {"NegativeLogLikelihoodLoss", 12, 2, 3, 1, Bounded::batch, loss_attributes,
     [](NodeCall& call) { return negative_log_likelihood(call, call.ranked(0, 2)); }, inputs_from(1)},
    {"RMSNormalization", 23, 2, 2, 1, Bounded::any, "axis:i epsilon:f stash_type:T", rms_normalization},
    {"SoftmaxCrossEntropyLoss", 12, 2, 3, 2, Bounded::batch, loss_attributes, softmax_cross_entropy, inputs_from(1)},
};
// clang-format on

}  // namespace tinygrad::detail::onnx
