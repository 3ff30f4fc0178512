// Every gradient against central differences, in double.
#include <doctest/doctest.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <string>
#include <tinygrad.hpp>
#include <tuple>
#include <vector>

#include "support/tensors.hpp"
#include "tinygrad/graph/ops/reduce.hpp"

using namespace tinygrad;
using namespace tests;

namespace {

using detail::Var;

/// Distinct values between 0.1 and 0.9, every third of them negated if `with_signs`: clear of ties and of most kinks.
Values scattered(std::int64_t count, int seed, bool with_signs) {
  Values values;
  for (std::int64_t i = 1; i <= count; ++i) {
    const double size = 0.1 + 0.8 * std::fmod(static_cast<double>(i) * 0.6180339887 + seed * 0.4142135624, 1.0);
    values.push_back(with_signs && (i + seed) % 3 == 0 ? -size : size);
  }
  return values;
}

template <std::int64_t... Dims>
Tensor<double, Dims...> input(int seed, bool with_signs = true) {
  return Tensor<double, Dims...>::from(scattered(Tensor<double, Dims...>::numel, seed, with_signs));
}

Var shaped_like(const Var& x, const Values& values) { return detail::from_host(x.dtype(), x.shape(), values.data()); }

/// A function of tensors that it has captured, and of which `inputs` are handles.
struct Function {
  std::function<AnyTensor()> evaluate;
  std::vector<AnyTensor> inputs;

  /// Unequal weights, so that a gradient that lands on the wrong element shows.
  static Values weights_for(const AnyTensor& y) { return scattered(y.numel(), 100, true); }

  [[nodiscard]] double weighted_sum() const {
    const AnyTensor y = evaluate();
    const Values terms = values_of(y);
    return std::inner_product(terms.begin(), terms.end(), weights_for(y).begin(), 0.0);
  }

  /// The gradients of the weighted sum by all inputs, end to end.
  [[nodiscard]] AnyTensor derivative() const {
    const AnyTensor y = evaluate();
    detail::Vector<Var> sources;
    for (const AnyTensor& x : inputs) sources.push_back(detail::var_of(x));
    const Var loss = detail::ops::sum(detail::var_of(y) * shaped_like(detail::var_of(y), weights_for(y)));
    detail::Vector<Var> gradients = detail::gradients_of(loss, sources);
    for (Var& each : gradients) each = detail::ops::flatten(each);
    return detail::tensor_of<AnyTensor>(detail::ops::cat(gradients, 0));
  }

  [[nodiscard]] Values central_differences() const {
    constexpr double step = 1e-6;
    Values slopes;
    for (const AnyTensor& x : inputs) {
      const Values centre = values_of(x);
      const auto moved = [&](std::size_t element, double distance) {
        Values values = centre;
        values[element] += distance;
        x.assign(detail::tensor_of<AnyTensor>(shaped_like(detail::var_of(x), values)));
      };
      for (std::size_t i = 0; i < centre.size(); ++i) {
        moved(i, step);
        const double above = weighted_sum();
        moved(i, -step);
        slopes.push_back((above - weighted_sum()) / (2 * step));
        moved(i, 0);
      }
    }
    return slopes;
  }
};

/// Checks the derivatives up to `order`.
void check_derivatives(const std::string& name, const Function& function, int order) {
  INFO(name);
  for (const AnyTensor& x : function.inputs) x.requires_grad();
  check_values(function.derivative(), function.central_differences(), {.relative = 1e-6, .absolute = 1e-7});
  if (order > 1) check_derivatives("derived", {[&] { return function.derivative(); }, function.inputs}, order - 1);
}

}  // namespace

// The expression, and then the tensors to differentiate it by.
#define CHECK_DERIVATIVES(order, y, ...) check_derivatives(#y, {[&]() -> AnyTensor { return y; }, {__VA_ARGS__}}, order)
#define CHECK_GRADIENT(y, ...) CHECK_DERIVATIVES(1, y, __VA_ARGS__)
#define CHECK_GRADIENT_TWICE(y, ...) CHECK_DERIVATIVES(2, y, __VA_ARGS__)

TEST_CASE("gradients of functions") {
  const Tensor x = input<2, 3>(0);
  const Tensor positive = input<2, 3>(1, false);
  const Tensor above_one = (positive + 1).realize();
  CHECK_GRADIENT(stack(axis<0>, -x, x.abs(), x.sign(), x.square(), x.reciprocal()), x);
  CHECK_GRADIENT(stack(axis<0>, x.floor(), x.ceil(), x.trunc(), x.round()) * x, x);
  CHECK_GRADIENT_TWICE(stack(axis<0>, x.exp(), x.exp2(), x.expm1(), x.log1p(), x.erf()), x);
  CHECK_GRADIENT_TWICE(stack(axis<0>, x.sin(), x.cos(), x.tan(), x.sinh(), x.cosh(), x.tanh()), x);
  CHECK_GRADIENT(stack(axis<0>, x.asin(), x.acos(), x.atan(), x.asinh(), x.atanh(), above_one.acosh()), x, above_one);
  CHECK_GRADIENT(stack(axis<0>, positive.sqrt(), positive.rsqrt(), positive.log(), positive.log2(), positive.log10()),
                 positive);
}

TEST_CASE("gradients of activations") {
  const Tensor x = (input<2, 3>(0) * 8).realize();
  CHECK_GRADIENT(stack(axis<0>, x.relu(), x.relu6(), x.leaky_relu(0.2), x.hardtanh(-2, 3), x.softsign()), x);
  CHECK_GRADIENT(stack(axis<0>, x.hardsigmoid(), x.hardswish(), x.elu(0.5), x.celu(2), x.selu()), x);
  CHECK_GRADIENT_TWICE(stack(axis<0>, x.sigmoid(), x.logsigmoid(), x.silu(), x.softplus(2)), x);
  CHECK_GRADIENT(stack(axis<0>, x.gelu(), x.gelu_erf(), x.quick_gelu(), x.mish()), x);
}

TEST_CASE("gradients of broadcasting operations") {
  const Tensor x = input<2, 3>(0);
  const Tensor row = input<3>(1);
  const Tensor column = input<2, 1>(2, false);
  CHECK_GRADIENT_TWICE(stack(axis<0>, x + row, x - row, x * row, x / row), x, row);
  CHECK_GRADIENT(stack(axis<0>, x % row, x.fmod(row), x.floor_div(row), x.copysign(row)), x, row);
  CHECK_GRADIENT(stack(axis<0>, x.maximum(row), x.minimum(row), x.logaddexp(row), x.leaky_relu(row)), x, row);
  CHECK_GRADIENT(stack(axis<0>, x.pow(3), x.pow(-2), x.pow(0), x.pow(11)), x);
  CHECK_GRADIENT_TWICE(column.pow(row), column, row);
  CHECK_GRADIENT(row.copysign(x), x, row);
  CHECK_GRADIENT(stack(axis<0>, x.clamp(row, column), x.lerp(row, column), (x > 0).where(row, column)), x, row, column);
  CHECK_GRADIENT(x.masked_fill(row > 0, column), x, column);
}

TEST_CASE("gradients of reductions") {
  const Tensor x = input<2, 3>(0);
  const Tensor<double, 3, 3> with_zeros{{0.5, 0, 2}, {0, 3, 0}, {1.5, -1, 2}};
  CHECK_GRADIENT(stack(axis<0>, x.sum(axis<0>), x.mean(axis<0>), x.max(axis<0>), x.min(axis<0>)), x);
  CHECK_GRADIENT_TWICE(stack(axis<0>, x.prod(axis<1>), x.logsumexp(axis<1>), x.var(axis<1>), x.std(axis<1>)), x);
  CHECK_GRADIENT(stack(axis<0>, x.norm(), x.norm(1), x.norm(3), x.norm(inf), x.norm(-inf), x.norm(0)), x);
  CHECK_GRADIENT(std::apply(std::multiplies(), x.std_mean(axis<1>, keepdim)), x);
  CHECK_GRADIENT_TWICE(with_zeros.prod(axis<1>), with_zeros);
  CHECK_GRADIENT_TWICE(with_zeros.cumprod(axis<1>), with_zeros);
  CHECK_GRADIENT_TWICE(x.scatter_reduce(axis<0>, Tensor<int, 3, 3>(), with_zeros, reduction::prod), x, with_zeros);
}

TEST_CASE("a zero factor hides an overflow of the others from their gradients") {
  const Tensor x = Tensor<float, 4>{1e30F, 0, 1e30F, 0}.requires_grad();
  x.prod().backward();
  check_values(x.grad(), {0, 0, 0, 0});
  x.cumprod().sum().backward();
  check_values(x.grad(), {1, HUGE_VAL, 0, 0});
}

TEST_CASE("gradients along an axis") {
  const Tensor x = input<2, 3>(0);
  CHECK_GRADIENT_TWICE(x.softmax(), x);
  CHECK_GRADIENT_TWICE(x.log_softmax(axis<0>), x);
  CHECK_GRADIENT_TWICE(x.layernorm(), x);
  CHECK_GRADIENT(x.normalize(), x);
  CHECK_GRADIENT(stack(axis<0>, x.cumsum(), x.cumprod(axis<1>), x.logcumsumexp(axis<1>)), x);
  CHECK_GRADIENT(std::get<0>(x.cummax(axis<1>)) * std::get<0>(x.cummin()), x);
  CHECK_GRADIENT(std::get<0>(x.sort(descending)), x);
  CHECK_GRADIENT(std::get<0>(x.topk(top<2>)), x);
}

TEST_CASE("gradients of movements") {
  const Tensor x = input<2, 3>(0);
  const Tensor row = input<3>(1);
  const Tensor cube = input<2, 3, 2>(2);
  const Tensor fill = input<>(3);
  CHECK_GRADIENT(cube.permute(axis<1, 2, 0>).flatten(axis<1>).unflatten(axis<1>, shape<2, 2>).transpose(), cube);
  CHECK_GRADIENT(cube.rearrange(pattern<"a b c -> c (b a)">), cube);
  CHECK_GRADIENT(x.unsqueeze(axis<1>).expand(shape<2, -1, 2, -1>), x);
  CHECK_GRADIENT(x.repeat(shape<2, 2>).repeat_interleave(repeats<2>, axis<1>), x);
  CHECK_GRADIENT(stack(axis<1>, x.flip(), x.roll(1, axis<1>), x.roll(-2), x.tril(), x.triu(diagonal<1>)), x);
  CHECK_GRADIENT(x.contiguous(channels_last) * x.contiguous_backward() * x.clone(), x);
  CHECK_GRADIENT(x.diagonal(diagonal<1>), x);
  CHECK_GRADIENT(row.diag(diagonal<-1>), row);
  CHECK_GRADIENT_TWICE(x.unfold(axis<1>, length<2>).square(), x);
  CHECK_GRADIENT(x.pad(padding<2, -1, 0, 1>, fill), x, fill);
  CHECK_GRADIENT(
      cat(axis<1>, x.pad(padding<2, 1>, reflect), x.pad(padding<2, 1>, replicate), x.pad(padding<2, 1>, circular)), x);
  CHECK_GRADIENT(cube.slice(at<1>, range<2, -4, -2>), cube);
  CHECK_GRADIENT(std::apply(std::multiplies(), x.split(sizes<1, 2>, axis<1>)), x);
}

TEST_CASE("gradients of indexing") {
  const Tensor x = input<2, 3>(0);
  const Tensor source = input<2, 2>(1);
  const Tensor<int, 2, 2> distinct{{2, 0}, {-2, 7}};
  const Tensor<int, 2, 2> repeated{{1, 1}, {0, -1}};
  const Tensor<int> start = 1;
  CHECK_GRADIENT_TWICE(x[repeated].square(), x);
  CHECK_GRADIENT(x.gather(axis<1>, repeated) * x.gather(axis<1>, distinct), x);
  CHECK_GRADIENT(x.narrow(axis<1>, start, length<2>), x);
  CHECK_GRADIENT(x.with_slice(axis<1>, start, source), x, source);
  CHECK_GRADIENT(x.scatter(axis<1>, distinct, source), x, source);
  CHECK_GRADIENT(x.scatter_add(axis<1>, repeated, source), x, source);
  CHECK_GRADIENT(x.scatter_reduce(axis<1>, repeated, source, reduction::mean, exclude_self), x, source);
  CHECK_GRADIENT(x.scatter_reduce(axis<1>, repeated, source, reduction::prod), x, source);
  CHECK_GRADIENT(x.scatter_reduce(axis<1>, repeated, source, reduction::max), x, source);
  CHECK_GRADIENT(x.scatter_reduce(axis<1>, distinct, source, reduction::min, exclude_self), x, source);
}

TEST_CASE("gradients of products") {
  const Tensor x = input<2, 3>(0);
  const Tensor row = input<3>(1);
  const Tensor cube = input<2, 3, 2>(2);
  const Tensor bias = input<2>(3);
  CHECK_GRADIENT_TWICE(x.linear(cube, bias), x, cube, bias);
  CHECK_GRADIENT(x.matmul(row) * row.matmul(cube) * row.dot(row), x, row, cube);
  CHECK_GRADIENT(einsum<"iji,kj,k->j">(cube, x, bias), cube, x, bias);

  const Tensor queries = input<4, 2, 2>(4);
  const Tensor values = input<2, 3, 2>(5);
  CHECK_GRADIENT(queries.scaled_dot_product_attention(cube, values, x), queries, cube, values, x);
  CHECK_GRADIENT(cube.scaled_dot_product_attention(cube, values, causal), cube, values);
}

TEST_CASE("gradients of windows") {
  const Tensor image = input<1, 2, 4, 3>(0);
  const Tensor filter = input<2, 2, 2, 2>(1);
  const Tensor grouped = input<2, 1, 2, 2>(2);
  const Tensor bias = input<2>(3);
  CHECK_GRADIENT_TWICE(image.conv2d(filter, bias, stride<2>, padding<1>), image, filter, bias);
  CHECK_GRADIENT(image.conv2d(grouped, groups<2>, dilation<2, 1>, padding<1, 0, 0, 2>), image, grouped);
  CHECK_GRADIENT(image.conv_transpose2d(grouped, bias, groups<2>, stride<2>, padding<1>, output_padding<1>), image,
                 grouped, bias);
  CHECK_GRADIENT(image.max_pool2d(kernel<3>, stride<2>, padding<1>, ceil_mode), image);
  CHECK_GRADIENT(image.avg_pool2d(kernel<3>, stride<2>, padding<1>, ceil_mode), image);
  CHECK_GRADIENT(image.max_pool1d(stride<1>) * image.avg_pool1d(), image);
  CHECK_GRADIENT(image.adaptive_avg_pool2d(shape<3, 1>), image);
  CHECK_GRADIENT(image.interpolate(shape<3, 5>, nearest) * image.interpolate(shape<3, 5>, bilinear), image);
  const Tensor grid = input<1, 2, 2, 2>(4);
  CHECK_GRADIENT_TWICE(image.grid_sample(grid * 1.5), image, grid);
  CHECK_GRADIENT(image.grid_sample(grid * 4, bicubic, reflect), image, grid);
}

TEST_CASE("gradients of losses") {
  const Tensor x = input<3, 3>(0);
  const Tensor p = input<3, 3>(1, false);
  const Tensor targets = input<3, 3>(2, false);
  const Tensor weights = input<3>(3, false);
  const Tensor<int, 3> labels{2, -100, 0};
  CHECK_GRADIENT_TWICE(x.cross_entropy(labels), x);
  CHECK_GRADIENT(x.cross_entropy(labels, weights, label_smoothing(0.2)), x, weights);
  CHECK_GRADIENT(x.cross_entropy(targets, weights, reduction::none), x, targets, weights);
  CHECK_GRADIENT(x.nll_loss(labels, reduction::sum), x);
  CHECK_GRADIENT(x.mse_loss(targets) + x.l1_loss(targets, weights), x, targets, weights);
  CHECK_GRADIENT_TWICE(p.binary_crossentropy(targets), p, targets);
  CHECK_GRADIENT(x.binary_crossentropy_logits(targets), x, targets);
}

TEST_CASE("gradients of layers") {
  const Tensor x = input<2, 4, 2>(0);
  const Tensor h = input<2, 2>(1);
  const nn::BatchNorm<4, dtype<double>> batch_norm;
  const nn::GroupNorm<2, 4, dtype<double>> group_norm;
  const nn::RMSNorm<2, dtype<double>> rms_norm;
  const nn::LSTMCell<2, 2, dtype<double>> lstm;
  CHECK_GRADIENT(batch_norm(x), x, batch_norm.weight, batch_norm.bias);
  CHECK_GRADIENT(group_norm(x), x, group_norm.weight, group_norm.bias);
  CHECK_GRADIENT(rms_norm(x), x, rms_norm.weight);
  CHECK_GRADIENT(std::get<0>(lstm(h, h, h)), h, lstm.weight_hh, lstm.bias_ih);

  const Training training;
  CHECK_GRADIENT(batch_norm(x), x, batch_norm.weight, batch_norm.bias);
  CHECK_GRADIENT((manual_seed(0), x.dropout(0.3)), x);
}

TEST_CASE("a custom gradient replaces the composed one") {
  with_and_without_jit([](Mode mode) {
    using Pair = Tensor<float, 2>;
    const Pair x = Pair{0.25, 1.75}.requires_grad();
    const Tensor scale = Tensor<float>(2).requires_grad();
    const Pair y;
    const auto step = mode([&] {
      const Tensor rounded = custom_gradient(
          x.round(), [](const Pair& dy) { return dy; }, x);
      const auto rule = [](const Pair& dy) { return std::tuple{dy * 10, dy.sum()}; };
      const Tensor scaled = custom_gradient(rounded * scale, rule, rounded, scale);
      (scaled * Pair{1, 3}).sum().backward();
      y.assign(scaled.detach());
    });
    for (int calls = 1; calls <= 4; ++calls) {
      step();
      check_values(y, {0, 4});
      check_values(x.grad(), {10.0 * calls, 30.0 * calls});
      check_values(scale.grad(), {4.0 * calls});
    }
  });
}

TEST_CASE("a gradient has the type of its tensor, across casts") {
  const Tensor x = Tensor<half, 2>{1, 2}.requires_grad();
  (x.cast(dtype<double>).square() + x.cast(dtype<int>)).sum().backward();
  check_same(x.grad(), Tensor<half, 2>{2, 4});
}

TEST_CASE("clamp passes the gradient at its bounds") {
  const Tensor x = Tensor<float, 4>{-2, -1, 3, 4}.requires_grad();
  x.clamp(-1, 3).sum().backward();
  check_values(x.grad(), {0, 1, 1, 0});
}
