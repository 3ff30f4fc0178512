// Sums, broadcasts and gathers over all ranks, with their gradients. Each `purpose` is as in `Collective`.
#pragma once

#include <string>

#include "tinygrad/graph/ops/reduce.hpp"
#include "tinygrad/waist/api.hpp"

namespace tinygrad::detail::ops {

/// Narrower types are widened for a sum, so that it rounds once and wraps as the library's own do.
constexpr DType summed_as(DType dtype) {
  return bytes_of(dtype) >= 4 ? dtype : is_float(dtype) ? DType::f32 : DType::i32;
}

inline std::string purpose_of(std::string_view operation, const Var& x) {
  return text_of(operation, " of ", x.dtype(), x.shape());
}

inline Var all_reduce(const Var& x, const std::string& purpose) {
  if (ranks().count == 1) return unshared(x);
  const Var total = exchange({.purpose = purpose}, {cast(detach(x), summed_as(x.dtype()))});
  return with_gradient(cast(total, x.dtype()), {x},
                       [purpose](const Backward& step) { return all_reduce(step.dy, "the gradient of " + purpose); });
}

inline Var broadcast(const Var& x, int root, const std::string& purpose) {
  if (ranks().count == 1) return unshared(x);
  const auto gradient = [root, purpose](const Backward& step) {
    // A choice rather than plain zeros, so that every rank takes part in a second derivative too.
    return where(Var(ranks().own == root), all_reduce(step.dy, "the gradient of " + purpose), 0);
  };
  return with_gradient(exchange({Collective::Kind::broadcast, root, purpose}, {detach(x)}), {x}, gradient);
}

inline Var reduce_scatter(const Var& parts, const std::string& purpose);

/// With a new first axis, for the ranks.
inline Var all_gather(const Var& x, const std::string& purpose) {
  if (ranks().count == 1) return unsqueeze(unshared(x), 0);
  const Var copies = expand(unsqueeze(detach(x), 0), x.shape().inserting(0, ranks().count));
  const auto gradient = [purpose](const Backward& step) {
    return reduce_scatter(step.dy, "the gradient of " + purpose);
  };
  return with_gradient(exchange({Collective::Kind::all_gather, 0, purpose}, {copies}), {x}, gradient);
}

/// The first axis, which is for the ranks, goes.
inline Var reduce_scatter(const Var& parts, const std::string& purpose) {
  const Ints shape = parts.shape().slice(1);
  if (ranks().count == 1) return reshape(unshared(parts), shape);
  const Var totals =
      exchange({Collective::Kind::reduce_scatter, 0, purpose}, {cast(detach(parts), summed_as(parts.dtype()))});
  const auto gradient = [purpose](const Backward& step) { return all_gather(step.dy, "the gradient of " + purpose); };
  return with_gradient(cast(reshape(slice(totals, 0, ranks().own, 1), shape), parts.dtype()), {parts}, gradient);
}

}  // namespace tinygrad::detail::ops
