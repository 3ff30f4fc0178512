// A chain of layers, and the layers without weights that go between the others.
#pragma once

#include <cstdint>
#include <tuple>

#include "tinygrad/nn/layer_options.hpp"

namespace tinygrad {
namespace detail::typed {

struct Weightless {
  TINYGRAD_MODULE(Weightless);
};

}  // namespace detail::typed

namespace nn {

/// Its tensors are named by position, as in "0.weight".
template <class... Layers>
class Sequential {
 public:
  // Braces make the layers from first to last, so that every standard library draws their weights in one order.
  std::tuple<Layers...> layers{Layers{}...};

  auto operator()(const Expr auto& x) {
    return std::apply([&](auto&... each) { return x.sequential(each...); }, layers);
  }
  auto operator()(const Expr auto& x) const {
    return std::apply([&](const auto&... each) { return x.sequential(each...); }, layers);
  }

 private:
  friend class detail::Visitor;
  void tinygrad_visit(detail::Visitor& visitor) const { visitor.visit("", layers); }
};

struct Identity : detail::typed::Weightless {
  auto operator()(const Expr auto& x) const { return x; }
};

struct ReLU : detail::typed::Weightless {
  auto operator()(const Expr auto& x) const { return x.relu(); }
};

struct LeakyReLU : detail::typed::Weightless {
  double negative_slope = 0.01;
  auto operator()(const Expr auto& x) const { return x.leaky_relu(negative_slope); }
};

/// The exact form, as in PyTorch's layer.
struct GELU : detail::typed::Weightless {
  auto operator()(const Expr auto& x) const { return x.gelu_erf(); }
};

struct SiLU : detail::typed::Weightless {
  auto operator()(const Expr auto& x) const { return x.silu(); }
};

struct Sigmoid : detail::typed::Weightless {
  auto operator()(const Expr auto& x) const { return x.sigmoid(); }
};

struct Tanh : detail::typed::Weightless {
  auto operator()(const Expr auto& x) const { return x.tanh(); }
};

/// Along the last axis.
struct Softmax : detail::typed::Weightless {
  auto operator()(const Expr auto& x) const { return x.softmax(); }
};

/// Along the last axis.
struct LogSoftmax : detail::typed::Weightless {
  auto operator()(const Expr auto& x) const { return x.log_softmax(); }
};

/// Joins every axis but the first.
struct Flatten : detail::typed::Weightless {
  auto operator()(const Expr auto& x) const { return x.flatten(axis<1>); }
};

struct Dropout : detail::typed::Weightless {
  double p = 0.5;
  auto operator()(const Expr auto& x) const { return x.dropout(p); }
};

/// Takes the tags of `max_pool2d`; an integer is the kernel.
template <auto... Tags>
struct MaxPool2d : detail::typed::Weightless {
  auto operator()(const Expr auto& x) const { return x.max_pool2d(detail::kernel_tag<Tags>()...); }
};

/// Takes the tags of `avg_pool2d`; an integer is the kernel.
template <auto... Tags>
struct AvgPool2d : detail::typed::Weightless {
  auto operator()(const Expr auto& x) const { return x.avg_pool2d(detail::kernel_tag<Tags>()...); }
};

template <std::int64_t Height, std::int64_t Width = Height>
struct AdaptiveAvgPool2d : detail::typed::Weightless {
  auto operator()(const Expr auto& x) const { return x.adaptive_avg_pool2d(shape<Height, Width>); }
};

}  // namespace nn
}  // namespace tinygrad
