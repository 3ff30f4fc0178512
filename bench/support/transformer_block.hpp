// A block of GPT-2's kind. Unlike those of models::GPT2, it keeps float weights and computes in the type of its input.
#pragma once

#include <cstdint>
#include <tinygrad.hpp>

namespace bench {

template <std::int64_t Width, std::int64_t Heads>
struct TransformerBlock {
  tinygrad::nn::LayerNorm<Width> attention_norm;
  tinygrad::nn::Linear<Width, 3 * Width> qkv;
  tinygrad::nn::Linear<Width, Width> merge;
  tinygrad::nn::LayerNorm<Width> mlp_norm;
  tinygrad::nn::Linear<Width, 4 * Width> widen;
  tinygrad::nn::Linear<4 * Width, Width> narrow;
  TINYGRAD_MODULE(TransformerBlock, attention_norm, qkv, merge, mlp_norm, widen, narrow);

  /// `x` is (batch, token, channel). The options are those of attention.
  template <class States>
  States operator()(const States& x, auto... options) const {
    using namespace tinygrad;
    const Tensor heads = qkv(attention_norm(x)).rearrange(pattern<"b t (h c) -> b h t c">, given<"h", 3 * Heads>);
    const auto [queries, keys, values] = heads.chunk(parts<3>, axis<1>);
    const Tensor attended = queries.scaled_dot_product_attention(keys, values, options...);
    const Tensor mixed = x + merge(attended.rearrange(pattern<"b h t c -> b t (h c)">));
    return mixed + narrow(widen(mlp_norm(mixed)).gelu());
  }
};

}  // namespace bench
