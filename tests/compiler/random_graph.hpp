// Grows a random graph of float32 operations, with gradients. Inputs are small whole numbers, so most values are
// exact; operations that jump, such as comparisons, are applied only to those, and so never differ through rounding.
#pragma once

#include <algorithm>
#include <cmath>
#include <memory>
#include <vector>

#include "dice.hpp"
#include "fenced.hpp"
#include "reference.hpp"
#include "tinygrad/graph/ops/convolution.hpp"
#include "tinygrad/graph/ops/gather.hpp"
#include "tinygrad/graph/ops/neural.hpp"
#include "tinygrad/graph/ops/ranking.hpp"
#include "tinygrad/graph/ops/scan.hpp"

namespace tinygrad::detail {

class RandomGraph {
 public:
  explicit RandomGraph(i64 seed) : dice_(seed) {}

  /// Steps of every kind, from a tensor of any rank.
  void grow_freely() {
    Ints extents;
    for (i64 rank = dice_.between(1, 4); extents.size() < rank;) {
      extents.push_back(std::min(dice_.among<i64>({1, 2, 3, 4, 5, 7, 8, 12, 16, 19, 33, 64, 70, 600}),
                                 most_elements / 2 / extents.product()));
    }
    keep({input(extents)});
    for (i64 steps = dice_.between(2, 8); steps > 0; --steps) {
      const Made x = dice_.one_in(4) ? dice_.among(made_) : made_.back();
      keep((
          this->*dice_.among<Step>({&RandomGraph::mapped, &RandomGraph::mixed, &RandomGraph::moved, &RandomGraph::moved,
                                    &RandomGraph::reduced, &RandomGraph::normalized, &RandomGraph::multiplied,
                                    &RandomGraph::indexed, &RandomGraph::convolved, &RandomGraph::pooled}))(x));
    }
  }

  /// What image networks are made of, with enough channels to reach every tiling.
  void grow_like_a_network() {
    const Ints image{dice_.among<i64>({1, 3, 8, 12, 16, 32, 40}), dice_.between(3, 12), dice_.between(3, 24)};
    keep({input(Ints{dice_.between(1, std::min<i64>(3, most_elements / image.product()))} + image)});
    keep(convolved(made_.back()));
    for (i64 steps = dice_.between(1, 3); steps > 0; --steps) {
      keep((this->*dice_.among<Step>({&RandomGraph::mapped, &RandomGraph::mixed, &RandomGraph::normalized,
                                      &RandomGraph::convolved, &RandomGraph::pooled}))(made_.back()));
    }
  }

  /// The last value, some earlier ones, and mostly the gradients of all inputs.
  Vector<Var> outputs() {
    const Var last = made_.back().var;
    Vector<Var> chosen{last};
    for (const Made& each : made_) {
      if (dice_.one_in(5)) chosen.push_back(each.var);
    }
    if (dice_.one_in(5)) return chosen;
    for (const Var& gradient : gradients_of(ops::sum(last * detach(whole_numbers(last.shape(), -2, 2))), inputs_))
      chosen.push_back(gradient);
    return chosen;
  }

  reference::Evaluator evaluate;

 private:
  static constexpr i64 most_elements = 12000;
  static constexpr i64 most_products = 400000;

  struct Made {
    Var var;
    bool exact = true;
  };
  using Step = Made (RandomGraph::*)(const Made&);

  Var whole_numbers(const Ints& extents, i64 low, i64 high) {
    const auto memory = std::make_shared<FencedFloats>(static_cast<std::size_t>(extents.product()), dice_.one_in(4));
    for (float& value : memory->values) value = static_cast<float>(dice_.between(low, high));
    return wrap_host(DType::f32, extents, memory->values.data(), memory, true);
  }

  /// Some are stored in another axis order.
  Var input(const Ints& extents) {
    Var data = whole_numbers(extents, -2, 2);
    if (dice_.one_in(3)) {
      data = ops::contiguous(
          data, extents.size() == 4 && dice_.one_in(2) ? channels_last_order(4) : dice_.order(extents.size()));
      detail::realize({data});
    }
    const Ref<Cell> cell = make_cell(data);
    set_requires_grad(cell, true);
    return inputs_.push_back(read(cell));
  }

  /// Large values are scaled down by a power of two, which loses nothing.
  void keep(Made x) {
    if (x.var.numel() > most_elements || x.var.numel() == 0 || x.var.rank() > 5) return;
    double largest = 0;
    for (const Number element : evaluate(x.var.value).elements) largest = std::max(largest, std::abs(element.real()));
    if (largest > 8) x.var = x.var * std::exp2(2 - std::ceil(std::log2(largest)));
    for (const Number element : evaluate(x.var.value).elements)
      x.exact = x.exact && std::fmod(element.real() * 64, 1) == 0;
    made_.push_back({x.var.rank() == 0 ? ops::flatten(x.var) : x.var, x.exact});
  }

  i64 some_axis(const Made& x) { return dice_.between(0, x.var.rank() - 1); }

  Ints some_axes(const Made& x) {
    if (x.var.rank() == 4 && dice_.one_in(2)) return {0, 2, 3};
    return dice_.order(x.var.rank()).slice(0, dice_.between(1, x.var.rank()));
  }

  Made mapped(const Made& x) {
    switch (dice_.between(x.exact ? 0 : 2, 6)) {
      case 0: return {ops::relu(x.var)};
      case 1: return {ops::where(x.var > 0.5, x.var * 2, 1 - x.var)};
      case 2: return {ops::square(x.var) - ops::number(1), x.exact};
      case 3: return {ops::contiguous(x.var + 1), x.exact};
      case 4: return {ops::silu(x.var), false};
      case 5: return {ops::tanh(x.var), false};
      default: return {ops::exp(x.var * 0.25), false};
    }
  }

  /// With an earlier value or a new input that broadcasts.
  Made mixed(const Made& x) {
    Made other = dice_.among(made_);
    if (!broadcasts_to(other.var.shape(), x.var.shape())) {
      Ints extents = x.var.shape();
      for (i64& extent : extents) extent = dice_.one_in(2) ? 1 : extent;
      other = {input(extents)};
    }
    const bool exact = x.exact && other.exact;
    switch (dice_.between(exact ? 0 : 1, 2)) {
      case 0: return {ops::maximum(x.var, other.var)};
      case 1: return {x.var + other.var, exact};
      default: return {x.var * other.var, exact};
    }
  }

  Made moved(const Made& x) {
    const i64 along = some_axis(x);
    const i64 extent = x.var.shape()[along];
    const Ints merged = Ints{x.var.shape().slice(0, along).product(), x.var.shape().slice(along).product()};
    const Ints choices{dice_.between(-2, extent - 1), dice_.between(1, extent + 2),
                       dice_.among<i64>({1, 1, 2, 3, -1, -2})};
    switch (dice_.between(0, 6)) {
      case 0: return {ops::permute(x.var, dice_.order(x.var.rank())), x.exact};
      case 1: return {ops::reshape(x.var, x.var.shape().picking(dice_.order(x.var.rank()))), x.exact};
      case 2: return {ops::reshape(x.var, merged), x.exact};
      case 3: return {ops::slice(x.var, along, choices[0], choices[1], choices[2]), x.exact};
      case 4: return {ops::repeat(x.var, along, 2, choices[2] == 1), x.exact};
      case 5: return {ops::unfold(x.var, along, std::min<i64>(extent, 3), std::abs(choices[2])), x.exact};
      default: return {ops::cat({ops::flip(x.var, {along}), ops::slice(x.var, along, 0, 1) * 2}, along), x.exact};
    }
  }

  Made reduced(const Made& x) {
    const Ints axes = some_axes(x);
    const bool keeps = dice_.one_in(2);
    switch (dice_.between(x.exact ? 0 : 2, 4)) {
      case 0: return {ops::max(x.var, axes, keeps)};
      case 1: return {x.var - ops::min(x.var, axes)};
      case 2: return {ops::sum(x.var, axes, keeps), x.exact};
      case 3: return {ops::sum(x.var, axes, keeps) + ops::sum(ops::square(x.var), axes, keeps), false};
      default: return {ops::cumsum(x.var, axes[0]), x.exact};
    }
  }

  Made normalized(const Made& x) {
    const Ints axes = some_axes(x);
    switch (dice_.between(0, 3)) {
      case 0: return {ops::softmax(x.var, axes[0]), false};
      case 1: return {ops::log_softmax(x.var, axes[0]), false};
      case 2: return {ops::standardize(x.var, axes, 1), false};
      default: break;
    }
    const i64 channel = x.var.rank() == 4 ? 1 : x.var.rank() - 1;
    const Ints each = Ints::filled(x.var.rank(), 1).with(channel, x.var.shape()[channel]);
    const Var scale = input(each);
    return {ops::standardize(x.var, axes, 1, scale, input(each)), false};
  }

  Made multiplied(const Made& x) {
    const i64 inner = x.var.shape().back();
    const i64 columns = std::min(dice_.among<i64>({1, 3, 8, 10, 17, 24, 40, 100}), most_products / x.var.numel());
    const Ints batch = dice_.one_in(3) ? x.var.shape().slice(0, x.var.rank() - 2) : Ints{};
    if (dice_.one_in(2)) return {ops::matmul(x.var, input(batch + Ints{columns, inner}), true), x.exact};
    return {ops::matmul(x.var, input(batch + Ints{inner, columns})), x.exact};
  }

  Made indexed(const Made& x) {
    const i64 along = some_axis(x);
    const Ints extents = x.var.shape().with(along, dice_.between(1, 9));
    const Var positions = ops::cast(whole_numbers(extents, -1, x.var.shape()[along]), DType::i32);
    switch (dice_.between(x.exact ? 0 : 1, 4)) {
      case 0: return {ops::gather(x.var, along, ops::argsort(x.var, along, true))};
      case 1: return {ops::gather(x.var, along, positions), x.exact};
      case 2: return {ops::rows(x.var, ops::cast(whole_numbers({5}, 0, x.var.shape()[0]), DType::i32)), x.exact};
      case 3: return {ops::with_slice(x.var, along, ops::number(dice_.between(0, 2)), input(extents)), x.exact};
      default: return {ops::scatter(Op::add, x.var, along, positions, input(extents)), x.exact};
    }
  }

  /// Half are the usual square ones. Appends the extents of the result to `extents`.
  ops::Sliding sliding_over(const Made& x, Ints& extents) {
    ops::Sliding sliding;
    const bool usual = dice_.one_in(2);
    const i64 usual_taps = dice_.among<i64>({1, 2, 3, 3, 3, 5});
    const i64 usual_step = dice_.among<i64>({1, 1, 2});
    for (int i = 0; i < x.var.rank() - 2; ++i) {
      sliding.taps.push_back(usual ? usual_taps : dice_.between(1, 4));
      sliding.steps.push_back(usual ? usual_step : dice_.between(1, 3));
      sliding.dilations.push_back(usual ? 1 : dice_.among<i64>({1, 1, 2}));
      sliding.before.push_back(usual ? usual_taps / 2 : dice_.between(0, sliding.taps[i] - 1));
      sliding.after.push_back(usual ? usual_taps / 2 : dice_.between(0, sliding.taps[i] - 1));
      extents.push_back(std::max<i64>(sliding.positions(i, x.var.shape()[2 + i]), 0));
    }
    return sliding;
  }

  /// Winograd's algorithm rounds, so a wide convolution does not count as exact.
  Made convolved(const Made& x) {
    if (x.var.rank() < 3) return multiplied(x);
    const i64 channels = x.var.shape()[1];
    const i64 count = dice_.one_in(3) ? channels : channels % 2 == 0 && dice_.one_in(4) ? 2 : 1;
    Ints extents{x.var.shape()[0], 1};
    const ops::Sliding sliding = sliding_over(x, extents);
    const i64 products = std::max<i64>(extents.product() * channels * sliding.taps.product(), 1);
    const i64 wanted =
        count == channels && count > 1 ? dice_.among<i64>({1, 1, 1, 2}) : dice_.among<i64>({1, 5, 8, 16, 20, 32});
    extents[1] = count * std::clamp<i64>(most_products / products, 1, wanted);
    const Var filter = input(Ints{extents[1], channels / count} + sliding.taps);
    return {ops::conv(x.var, filter, sliding, count, extents), x.exact && channels / count < 8};
  }

  Made pooled(const Made& x) {
    if (x.var.rank() < 3) return reduced(x);
    Ints extents = x.var.shape().slice(0, 2);
    const ops::Sliding sliding = sliding_over(x, extents);
    if (x.exact && dice_.one_in(2)) return {ops::maximum(ops::max_pool(x.var, sliding, extents), -9)};
    return {
        ops::sum(ops::pool_windows(x.var, sliding, extents), Ints::counting(x.var.rank(), 2 * x.var.rank() - 2), false),
        x.exact};
  }

  Dice dice_;
  Vector<Var> inputs_;
  std::vector<Made> made_;
};

}  // namespace tinygrad::detail
