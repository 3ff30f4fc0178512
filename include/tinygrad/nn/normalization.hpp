// Normalisation layers. Members are PyTorch's. Statistics and weights are applied in float32 or better.
#pragma once

#include <cstdint>

#include "tinygrad/dist/collectives.hpp"
#include "tinygrad/nn/layer_options.hpp"

namespace tinygrad {
namespace detail {
namespace op {

struct BatchNorm : Layer<Key::no_bias, Key::no_running_stats, Key::synced> {};
struct LayerNorm : Layer<Key::no_bias> {};
struct GroupNorm : Layer<Key::no_bias> {};
struct RMSNorm : Layer<> {};

/// Operands: the input, epsilon, a weight for each channel, and perhaps a bias.
template <int ChannelAxis, int LeastRank>
struct Normalizing {
  static constexpr Syntax syntax{.optional = {Key::groups}, .operands = 4, .rank = LeastRank, .eager = true};
  static constexpr i64 channel_axis(const Signature& call) { return ChannelAxis < 0 ? call.rank() - 1 : ChannelAxis; }
  static constexpr Outcome rule(const Signature& call) {
    return as_floats(call).needs(call.shape()[channel_axis(call)] == call.shape(2)[0], Problem::channels_differ);
  }

  static Var epsilon(const Call& call) { return checked_epsilon("normalisation", call[1]); }
  static Var per_channel(const Call& call, const Var& vector) {
    return ops::along(ops::cast(vector, computed_as(call.result.dtype)), channel_axis(call), call.rank());
  }
  static Var standardized(const Call& call, const Ints& axes) {
    return ops::standardize(call.working(), axes, epsilon(call), per_channel(call, call[2]),
                            call[3] ? per_channel(call, call[3]) : Var());
  }
  static Var scaled_and_shifted(const Call& call, const Var& x) {
    const Var scaled = x * per_channel(call, call[2]);
    return call[3] ? scaled + per_channel(call, call[3]) : scaled;
  }
};

struct layer_norm : Normalizing<-1, 1> {
  static Var lower(const Call& call) { return standardized(call, {call.rank() - 1}); }
};

struct rms_norm : Normalizing<-1, 1> {
  static Var lower(const Call& call) {
    const Var x = call.working();
    return scaled_and_shifted(call, x * ops::rsqrt(ops::mean(ops::square(x), {call.rank() - 1}) + epsilon(call)));
  }
};

struct group_norm : Normalizing<1, 2> {
  static constexpr Outcome rule(const Signature& call) {
    const i64 count = call.value(Key::groups);
    return Normalizing::rule(call).needs(count > 0 && call.shape(2)[0] % count == 0,
                                         Problem::groups_do_not_divide_channels);
  }
  static Var lower(const Call& call) {
    const i64 count = call.value(Key::groups);
    const Var grouped = ops::reshape(call.working(), call.shape().with(1, call.shape()[1] / count).inserting(1, count));
    return scaled_and_shifted(
        call, ops::reshape(ops::standardize(grouped, Ints::counting(2, grouped.rank()), epsilon(call)), call.shape()));
  }
};

/// Its third operand only says how many channels there are.
struct instance_norm : Normalizing<1, 3> {
  static Var lower(const Call& call) {
    return ops::standardize(call.working(), Ints::counting(2, call.rank()), epsilon(call));
  }
};

struct batch_norm : Normalizing<1, 2> {
  static Var lower(const Call& call) {
    const Ints others = row_major(call.rank()).erasing(1);
    if (call.shape().picking(others).product() < 2) {
      fail("BatchNorm", "needs more than one value in each channel to take statistics, got shape ", call.shape());
    }
    return standardized(call, others);
  }
};

/// The running mean and variance come last.
struct batch_norm_inference : Normalizing<1, 2> {
  static constexpr Syntax syntax{.operands = 6, .rank = 2, .eager = true};
  static constexpr Outcome rule(const Signature& call) { return as_floats(call); }
  static Var lower(const Call& call) {
    const int last = call.operands() - 1;
    const Var scale = per_channel(call, call[2]) * ops::rsqrt(per_channel(call, call[last]) + epsilon(call));
    const Var scaled = (call.working() - per_channel(call, call[last - 1])) * scale;
    return last == 5 ? scaled + per_channel(call, call[3]) : scaled;
  }
};

}  // namespace op

/// Of each channel, over all other axes.
struct BatchStatistics {
  Var mean;
  Var variance;
  i64 count;
};

/// The scheduler finds that these are the sums that normalising has already taken.
TINYGRAD_OUTLINE inline BatchStatistics batch_statistics(const Var& input) {
  const Var x = ops::cast(input, computed_as(float_for(input.dtype())));
  const Ints others = row_major(x.rank()).erasing(1);
  const auto [mean, squared_spread] = ops::normalizing_moments(x, others);
  const i64 count = ops::count_over(x, others);
  return {mean, ops::cast(squared_spread / count, x.dtype()), count};
}

/// The ranks exchange means and variances rather than sums of squares, whose difference would lose digits.
TINYGRAD_OUTLINE inline BatchStatistics statistics_of_all_ranks(const Var& input) {
  const BatchStatistics own = batch_statistics(input);
  const Var both = ops::all_gather(ops::cat({own.mean, own.variance}, 0), ops::purpose_of("a synced BatchNorm", input));
  const Var means = ops::slice(both, 1, 0, 1);
  const Var mean = ops::mean(means, {0});
  const Var variance = ops::mean(ops::slice(both, 1, 1, 1) + ops::square(means - mean), {0});
  return {ops::reshape(mean, own.mean.shape()), ops::reshape(variance, own.mean.shape()), own.count * ranks().count};
}

/// `bias` may be missing.
TINYGRAD_OUTLINE inline Var normalized_by(const BatchStatistics& batch, const Var& x, double eps, const Var& weight,
                                          const Var& bias) {
  const DType working = batch.mean.dtype();
  const auto per_channel = [&](const Var& vector) { return ops::along(ops::cast(vector, working), 1, x.rank()); };
  const Var margin = checked_epsilon("normalisation", ops::number(eps));
  const Var scaled = (ops::cast(x, working) - batch.mean) * (ops::rsqrt(batch.variance + margin) * per_channel(weight));
  return ops::cast(bias ? scaled + per_channel(bias) : scaled, float_for(x.dtype()));
}

TINYGRAD_OUTLINE inline void update_running_statistics(const BatchStatistics& batch, double momentum,
                                                       const Cells& mean_variance_count) {
  if (Number(momentum).is_nan() || momentum < 0 || momentum > 1)
    fail("BatchNorm", "momentum must be from 0 to 1, got ", momentum);
  const Override no_history(thread_context().no_grad, true);
  const auto count = static_cast<double>(batch.count);
  const auto move_toward = [&](const Ref<Cell>& cell, const Var& latest) {
    const Var old = read(cell);
    const Var kept = ops::cast(old, computed_as(old.dtype())) * ops::number(1 - momentum);
    assign(cell, ops::cast(kept + ops::flatten(latest) * ops::number(momentum), old.dtype()));
  };
  move_toward(mean_variance_count[0], batch.mean);
  move_toward(mean_variance_count[1], batch.variance * (count / (count - 1)));
  assign(mean_variance_count[2], read(mean_variance_count[2]) + 1);
}

namespace typed {

template <class Layer, i64 Channels, auto... Tags>
class ScaleAndShift {
 protected:
  using Options = LayerOptions<Layer, Tags...>;
  using Vector = typename Options::template Weight<Channels>;
  using Bias = typename Options::template Bias<Channels>;

 public:
  Vector weight = filled_with<Vector>(1);
  Bias bias = filled_with<Bias>(0);
  double eps = 1e-5;
  TINYGRAD_MODULE(ScaleAndShift, weight, bias);
};

}  // namespace typed
}  // namespace detail

namespace nn {

/// Over every axis but the channels, axis 1. Under `Training` it uses the batch's statistics and updates the running
/// ones; otherwise it uses those. With `no_running_stats` it always uses the batch's. With `synced` the batch is that
/// of all ranks. Also takes `no_bias`.
template <std::int64_t Channels, auto... Tags>
class BatchNorm : public detail::typed::ScaleAndShift<detail::op::BatchNorm, Channels, Tags...> {
  using Base = detail::typed::ScaleAndShift<detail::op::BatchNorm, Channels, Tags...>;
  template <class Member>
  using Running = typename Base::Options::template Unless<Member, detail::Key::no_running_stats>;
  using Statistic = Running<typename Base::Vector>;

 public:
  using Base::bias;
  using Base::weight;
  Statistic running_mean = detail::filled_with<Statistic>(0, false);
  Statistic running_var = detail::filled_with<Statistic>(1, false);
  Running<Tensor<std::int64_t>> num_batches_tracked;
  double momentum = 0.1;
  TINYGRAD_MODULE(BatchNorm, weight, bias, running_mean, running_var, num_batches_tracked);

  auto operator()(const Expr auto& input) const {
    using namespace detail;
    const auto x = recorded(input);
    using Checked = typed::Checked<op::batch_norm, TensorOf<decltype(x)>, double, decltype(weight)>;
    if constexpr (Expr<Statistic> && passed<Checked>) {
      if (!thread_context().training)
        return build<op::batch_norm_inference>(x, this->eps, weight, bias, running_mean, running_var);
    }
    if constexpr (Base::Options::tags.has(Key::synced) && passed<Checked>) {
      if (ranks().count > 1) {
        const BatchStatistics batch = statistics_of_all_ranks(var_of(x));
        track(batch);
        Var shift;
        if constexpr (Expr<decltype(bias)>) shift = var_of(bias);
        using Result = decltype(build<op::batch_norm>(x, this->eps, weight, bias));
        return Result(typed::Leaf{normalized_by(batch, var_of(x), this->eps, var_of(weight), shift)});
      }
    }
    auto y = build<op::batch_norm>(x, this->eps, weight, bias);
    if constexpr (Expr<Statistic> && passed<Checked>) track(batch_statistics(detach(var_of(x))));
    return y;
  }

 private:
  void track(const detail::BatchStatistics& batch) const {
    using detail::cell_of;
    if constexpr (Expr<Statistic>)
      detail::update_running_statistics(batch, momentum,
                                        {cell_of(running_mean), cell_of(running_var), cell_of(num_batches_tracked)});
  }
};

/// Over the last axis. Takes `no_bias`.
template <std::int64_t Width, auto... Tags>
struct LayerNorm : detail::typed::ScaleAndShift<detail::op::LayerNorm, Width, Tags...> {
  auto operator()(const Expr auto& x) const {
    return detail::build<detail::op::layer_norm>(x, this->eps, this->weight, this->bias);
  }
};

/// Takes `no_bias`.
template <std::int64_t Groups, std::int64_t Channels, auto... Tags>
struct GroupNorm : detail::typed::ScaleAndShift<detail::op::GroupNorm, Channels, Tags...> {
  auto operator()(const Expr auto& x) const {
    return detail::build<detail::op::group_norm>(x, this->eps, this->weight, this->bias, groups<Groups>);
  }
};

/// Over the last axis.
template <std::int64_t Width, auto... Tags>
class RMSNorm {
  using Weight = typename detail::LayerOptions<detail::op::RMSNorm, Tags...>::template Weight<Width>;

 public:
  Weight weight = detail::filled_with<Weight>(1);
  double eps = 1e-6;
  TINYGRAD_MODULE(RMSNorm, weight);

  auto operator()(const Expr auto& x) const { return detail::build<detail::op::rms_norm>(x, eps, weight); }
};

/// Has no weights, as in PyTorch; `GroupNorm<C, C>` is the same with them.
template <std::int64_t Channels>
struct InstanceNorm {
  double eps = 1e-5;
  TINYGRAD_MODULE(InstanceNorm);

  auto operator()(const Expr auto& x) const {
    return detail::build<detail::op::instance_norm>(x, eps, Tensor<float, Channels>());
  }
};

}  // namespace nn
}  // namespace tinygrad
