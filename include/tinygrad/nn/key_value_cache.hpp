// What a decoder keeps of the tokens that it has read.
#pragma once

#include <cstdint>
#include <tuple>

#include "tinygrad/nn/module.hpp"
#include "tinygrad/tensor/tensor.hpp"

namespace tinygrad::detail {

/// Zeros, which take memory only where they are written.
template <class Handle>
Handle unwritten() {
  constexpr Argument type = typed::Describe<Handle>::argument;
  if constexpr (has_bounds(type.values)) return Handle();
  return tensor_of<Handle>(zeros_on_demand(type.dtype, type.values));
}

}  // namespace tinygrad::detail

namespace tinygrad::nn {

/// The keys and values of one attention layer, for up to `Context` tokens. Copies share them.
template <std::int64_t Batch, std::int64_t Heads, std::int64_t Context, std::int64_t Channels, class T = float>
struct KeyValueCache {
  using Past = Tensor<T, Batch, Heads, Context, Channels>;
  using Filled = Tensor<T, Batch, Heads, upto<Context>, Channels>;

  Past keys = detail::unwritten<Past>();
  Past values = detail::unwritten<Past>();
  TINYGRAD_MODULE(KeyValueCache, keys, values);

  /// Writes those of some tokens from `position` on, which is an integer or a scalar integer tensor. Returns all up to
  /// the last of them, which their queries attend over with `causal_lower_right`.
  std::tuple<Filled, Filled> update(const detail::TensorOrNumber auto& position, const Expr auto& new_keys,
                                    const Expr auto& new_values) const {
    keys.first(axis<2>, position);  // Throws for a negative position, which `with_slice` would count from the end.
    const Tensor all_keys = keys.with_slice(axis<2>, position, new_keys);
    const Tensor all_values = values.with_slice(axis<2>, position, new_values);
    const Tensor end = new_keys.extent(axis<2>) + position;
    std::tuple<Filled, Filled> filled{all_keys.first(axis<2>, end), all_values.first(axis<2>, end)};
    // Last, so that an error above leaves the cache as it was.
    keys.assign(all_keys);
    values.assign(all_values);
    return filled;
  }
};

}  // namespace tinygrad::nn
