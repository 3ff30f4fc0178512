// The layers of transformers: attention with its projections, and rotary embeddings of positions.
#pragma once

#include <cstdint>
#include <type_traits>

#include "tinygrad/calls/rotary.hpp"
#include "tinygrad/nn/layers.hpp"

namespace tinygrad {
namespace detail::calls {

template <i64 Width, i64 Heads>
struct MultiheadAttention : Layer<Key::no_bias, Key::batch_first> {
  static constexpr Outcome rule(const Signature& call) {
    return Layer::rule(call).needs(Heads > 0 && Width % Heads == 0, Problem::heads_do_not_divide_width);
  }
};

/// Operands: the queries, the keys and the values.
template <i64 Width, bool BatchFirst>
struct multihead_attention {
  static constexpr Syntax syntax{.least_operands = 3, .operands = 3, .rank = 2};
  static constexpr Outcome rule(const Signature& call) {
    const int batch_axis = BatchFirst ? 0 : 1;
    Outcome attended{float_for(call.promoted()), call.shape().with(call.rank() - 1, Width)};
    if (call.rank() > 3 || call.rank(1) != call.rank()) return attended.needs(false, Problem::wrong_number_of_axes);
    for (int i = 0; i < 3; ++i) attended = attended.needs(is_float(call.dtype(i)), Problem::needs_floats);
    return attended.needs(call.shape().back() == Width && call.shape(1).back() == Width, Problem::inner_extents_differ)
        .needs(call.shape(2) == call.shape(1), Problem::shapes_differ)
        .needs(call.rank() == 2 || call.shape(1)[batch_axis] == call.shape()[batch_axis], Problem::shapes_differ);
  }
};

/// Operands: the input, and perhaps a mask. Floats there are more likely meant as keys, whose values are missing.
template <i64 Width>
struct self_attention {
  static constexpr Syntax syntax{.operands = 2, .rank = 2};
  static constexpr Outcome rule(const Signature& call) {
    return Outcome{float_for(call.dtype()), call.shape().with(call.rank() - 1, Width)}
        .needs(call.rank() <= 3, Problem::wrong_number_of_axes)
        .needs(is_float(call.dtype()), Problem::needs_floats)
        .needs(call.shape().back() == Width, Problem::inner_extents_differ)
        .needs(call.operands() == 1 || !is_float(call.dtype(1)), Problem::missing_operand);
  }
};

template <i64 Width>
struct RotaryEmbedding {
  static constexpr Syntax syntax{.optional = {Key::interleaved}, .least_operands = 0, .operands = 0};
  static constexpr Outcome rule(const Signature& /*call*/) {
    return Outcome{}.needs(Width % 2 == 0, Problem::width_is_odd);
  }
};

}  // namespace detail::calls

namespace nn {

/// Inputs are (length, batch, Width), (batch, length, Width) with `batch_first`, or (length, Width). Also takes
/// `no_bias`.
///
/// The options of a call go to `scaled_dot_product_attention`. So a mask broadcasts to (batch, Heads, queries, keys) in
/// either layout, and is true where a query attends: the opposite of the masks of PyTorch's layer.
template <std::int64_t Width, std::int64_t Heads, auto... Tags>
class MultiheadAttention {
  using Options = detail::LayerOptions<detail::calls::MultiheadAttention<Width, Heads>, Tags...>;
  using Weight = typename Options::template Weight<3 * Width, Width>;
  using Bias = typename Options::template Bias<3 * Width>;
  using Output = Linear<Width, Width, Options::weight_type, Options::template if_given<detail::tag::no_bias>>;
  static constexpr bool is_batch_first = Options::tags.has(detail::Key::batch_first);

 public:
  /// For the queries, the keys and the values in turn. Its bound is Glorot's: sqrt(6 / (Width + 3 * Width)).
  Weight in_proj_weight = detail::scaled_uniform<Weight>(4.0 * Width / 6);
  Bias in_proj_bias = detail::filled_with<Bias>(0);
  Output out_proj{.bias = detail::filled_with<decltype(Output::bias)>(0)};
  TINYGRAD_MODULE(MultiheadAttention, in_proj_weight, in_proj_bias, out_proj);

  template <Expr Q, Expr K, Expr V>
  auto operator()(const Q& queries, const K& keys, const V& values, const auto&... options) const {
    using Checked = decltype(detail::check<detail::calls::multihead_attention<Width, is_batch_first>, Q, K, V>());
    if constexpr (detail::passed<Checked> && detail::passed<typename Options::Checked>) {
      return attend(projected<0, 1>(queries), projected<1, 2>(keys), projected<2, 3>(values), options...);
    } else {
      return detail::TensorFor<Checked>();
    }
  }

  /// Self-attention, with one product for all three projections. A mask must be of bools here.
  template <Expr X, class... Given>
  requires((0 + ... + int{Expr<Given>}) < 2) auto operator()(const X& x, const Given&... options) const {
    using Checked = decltype(detail::check<detail::calls::self_attention<Width>, X,
                                           std::conditional_t<Expr<Given>, Given, detail::tag::absent>...>());
    if constexpr (detail::passed<Checked> && detail::passed<typename Options::Checked>) {
      const auto [queries, keys, values] = projected<0, 3>(x).split(sizes<Width, Width, Width>, axis<-1>);
      return attend(queries, keys, values, options...);
    } else {
      return detail::TensorFor<Checked>();
    }
  }

 private:
  /// By the projections from number `First` up to `Last`.
  template <int First, int Last, Expr X>
  auto projected(const X& x) const {
    const auto rows_of = []<class Member>(const Member& member) {
      if constexpr (Expr<Member>) {
        return detail::in_type_of<X>(member.slice(range<First * Width, Last * Width>));
      } else {
        return member;
      }
    };
    return detail::build<detail::calls::linear_layer>(x, rows_of(in_proj_weight), rows_of(in_proj_bias));
  }

  auto attend(const auto& queries, const auto& keys, const auto& values, const auto&... options) const {
    return out_proj(joined(by_head(queries).scaled_dot_product_attention(by_head(keys), by_head(values), options...)));
  }

  /// To (batch, head, length, channel), or the same without a batch.
  template <Expr X>
  static auto by_head(const X& x) {
    const auto heads = x.unflatten(axis<-1>, shape<Heads, Width / Heads>);
    if constexpr (X::ndim == 3 && !is_batch_first) {
      return heads.permute(axis<1, 2, 0, 3>);
    } else {
      return heads.transpose(axis<-3, -2>);
    }
  }

  /// Undoes `by_head`.
  template <Expr X>
  static auto joined(const X& heads) {
    if constexpr (X::ndim == 4 && !is_batch_first) {
      return heads.permute(axis<2, 0, 1, 3>).flatten(axis<-2>);
    } else {
      return heads.transpose(axis<-3, -2>).flatten(axis<-2>);
    }
  }
};

/// Turns pair i of the last axis by `position * base^(-2 i / Width)`. The pairs are (i, i + Width / 2), as in Hugging
/// Face's Llama, or (2 i, 2 i + 1) with `interleaved`.
template <std::int64_t Width, auto... Tags>
class RotaryEmbedding {
  using Options = detail::LayerOptions<detail::calls::RotaryEmbedding<Width>, Tags...>;

 public:
  RotaryEmbedding() : RotaryEmbedding(10000) {}
  explicit RotaryEmbedding(double base) : turns_(detail::calls::turns_per_position(Width / 2, base)) {}
  TINYGRAD_MODULE(RotaryEmbedding);

  /// `x` is (..., length, Width). An integer or a scalar tensor is the position of its first row. Any other tensor has
  /// the position of each row: it is (length), or has an axis for each of those of `x` but the last.
  template <detail::TensorOrNumber Positions = int>
  auto operator()(const Expr auto& x, const Positions& positions = 0) const {
    using namespace detail;
    using Turns = typed::Expression<Tensor<std::uint64_t, Width / 2>, typed::Leaf>;
    using Operation = std::conditional_t<passed<typename Options::Checked>, calls::rotary_embedding,
                                         calls::Quiet<calls::rotary_embedding>>;
    return build<Operation>(x, positions, Turns(turns_), Options::template if_given<tag::interleaved>);
  }

 private:
  detail::Var turns_;  ///< made once, so that the calls in one step can share their sines and cosines
};

}  // namespace nn
}  // namespace tinygrad
