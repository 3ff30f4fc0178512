// Normalisation layers. Members are PyTorch's. Statistics and weights are applied in float32 or better.
#pragma once

#include <cstdint>

#include "tinygrad/calls/normalizing.hpp"
#include "tinygrad/nn/layer_options.hpp"

namespace tinygrad {
namespace detail {
namespace calls {

struct BatchNorm : Layer<Key::no_bias, Key::no_running_stats, Key::synced, Key::eps, Key::momentum> {};
struct LayerNorm : Layer<Key::no_bias, Key::eps> {};
struct GroupNorm : Layer<Key::no_bias, Key::eps> {};
struct RMSNorm : Layer<Key::eps> {};

}  // namespace calls

/// Of each channel, over all other axes.
struct BatchStatistics {
  Var mean;
  Var variance;
  Var count;
};

TINYGRAD_API BatchStatistics batch_statistics(const Var& input);

TINYGRAD_API BatchStatistics statistics_of_all_ranks(const Var& input);

/// `bias` may be missing.
TINYGRAD_API Var normalized_by(const BatchStatistics& batch, const Var& x, double eps, const Var& weight,
                               const Var& bias);

TINYGRAD_API void update_running_statistics(const BatchStatistics& batch, double momentum,
                                            const Cells& mean_variance_count);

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
  double eps = Options::template setting<tag::eps>(1e-5);
  TINYGRAD_MODULE(ScaleAndShift, weight, bias);
};

}  // namespace typed
}  // namespace detail

namespace nn {

/// Over every axis but the channels, axis 1. Under `Training` it uses the batch's statistics and updates the running
/// ones; otherwise it uses those. With `no_running_stats` it always uses the batch's. With `synced` the batch is that
/// of all ranks. Also takes `no_bias`, `eps` and `momentum`.
template <std::int64_t Channels, auto... Tags>
class BatchNorm : public detail::typed::ScaleAndShift<detail::calls::BatchNorm, Channels, Tags...> {
  using Base = detail::typed::ScaleAndShift<detail::calls::BatchNorm, Channels, Tags...>;
  template <class Member>
  using Running = typename Base::Options::template Unless<Member, detail::Key::no_running_stats>;
  using Statistic = Running<typename Base::Vector>;

 public:
  using Base::bias;
  using Base::weight;
  Statistic running_mean = detail::filled_with<Statistic>(0, false);
  Statistic running_var = detail::filled_with<Statistic>(1, false);
  Running<Tensor<std::int64_t>> num_batches_tracked;
  double momentum = Base::Options::template setting<detail::tag::momentum>(0.1);
  TINYGRAD_MODULE(BatchNorm, weight, bias, running_mean, running_var, num_batches_tracked);

  auto operator()(const Expr auto& input) const {
    using namespace detail;
    const auto x = recorded(input);
    using Checked = typed::Checked<calls::batch_norm, TensorOf<decltype(x)>, double, decltype(weight)>;
    if constexpr (Expr<Statistic> && passed<Checked>) {
      if (!thread_context().training)
        return build<calls::batch_norm_inference>(x, this->eps, weight, bias, running_mean, running_var);
    }
    if constexpr (Base::Options::tags.has(Key::synced) && passed<Checked>) {
      if (ranks().count > 1) {
        const BatchStatistics batch = statistics_of_all_ranks(var_of(x));
        track(batch);
        Var shift;
        if constexpr (Expr<decltype(bias)>) shift = var_of(bias);
        using Result = decltype(build<calls::batch_norm>(x, this->eps, weight, bias));
        return Result(normalized_by(batch, var_of(x), this->eps, var_of(weight), shift));
      }
    }
    auto y = build<calls::batch_norm>(x, this->eps, weight, bias);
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

/// Over the last axis. Takes `no_bias` and `eps`.
template <std::int64_t Width, auto... Tags>
struct LayerNorm : detail::typed::ScaleAndShift<detail::calls::LayerNorm, Width, Tags...> {
  auto operator()(const Expr auto& x) const {
    return detail::build<detail::calls::layer_norm>(x, this->eps, this->weight, this->bias);
  }
};

/// Over the channels of each pixel of (batch, Channels, height, width). Takes `no_bias` and `eps`.
template <std::int64_t Channels, auto... Tags>
struct LayerNorm2d : detail::typed::ScaleAndShift<detail::calls::LayerNorm, Channels, Tags...> {
  auto operator()(const Expr auto& x) const {
    return detail::build<detail::calls::layer_norm2d>(x, this->eps, this->weight, this->bias);
  }
};

/// Takes `no_bias` and `eps`.
template <std::int64_t Groups, std::int64_t Channels, auto... Tags>
struct GroupNorm : detail::typed::ScaleAndShift<detail::calls::GroupNorm, Channels, Tags...> {
  auto operator()(const Expr auto& x) const {
    return detail::build<detail::calls::group_norm>(x, this->eps, this->weight, this->bias, groups<Groups>);
  }
};

/// Over the last axis. Takes `eps`.
template <std::int64_t Width, auto... Tags>
class RMSNorm {
  using Options = detail::LayerOptions<detail::calls::RMSNorm, Tags...>;
  using Weight = typename Options::template Weight<Width>;

 public:
  Weight weight = detail::filled_with<Weight>(1);
  double eps = Options::template setting<detail::tag::eps>(1e-6);
  TINYGRAD_MODULE(RMSNorm, weight);

  auto operator()(const Expr auto& x) const { return detail::build<detail::calls::rms_norm>(x, eps, weight); }
};

/// Has no weights, as in PyTorch; `GroupNorm<C, C>` is the same with them.
template <std::int64_t Channels>
struct InstanceNorm {
  double eps = 1e-5;
  TINYGRAD_MODULE(InstanceNorm);

  auto operator()(const Expr auto& x) const {
    return detail::build<detail::calls::instance_norm>(x, eps, Tensor<float, Channels>());
  }
};

}  // namespace nn
}  // namespace tinygrad
