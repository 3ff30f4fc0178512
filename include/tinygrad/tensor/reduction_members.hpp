// The members that every tensor and expression has for calls/reductions.hpp.
#pragma once

#include <tuple>
#include <utility>

#include "tinygrad/calls/pointwise.hpp"
#include "tinygrad/calls/reductions.hpp"
#include "tinygrad/tensor/expression.hpp"

namespace tinygrad::detail {

/// The values that `Choice` picks, and their positions.
template <class Choice, Expr E, class... Options>
auto values_and_positions(const E& x, const Options&... options) {
  const auto source = recorded(x);
  auto positions = build_tensor<Choice>(source, options...);
  using Checked = typed::Checked<Choice, TensorOf<E>, Shown<Options>...>;
  constexpr i64 along = Signature(Checked::arguments).axis(Choice::default_axis);
  using Chosen = TensorFor<typed::Checked<calls::cast, decltype(positions), tag::dtype<typename E::value_type>>>;
  return std::tuple{tensor_of<Chosen>(values_at(var_of(source), along, var_of(positions))), std::move(positions)};
}

namespace typed {

template <class Self>
class ReductionMembers {
 public:
  // Options: `axis<...>` (default: all) and `keepdim`.
  auto sum(auto... options) const { return build<calls::sum>(self(), options...); }
  auto prod(auto... options) const { return build<calls::prod>(self(), options...); }
  auto mean(auto... options) const { return build<calls::mean>(self(), options...); }
  auto max(auto... options) const { return build<calls::max>(self(), options...); }
  auto min(auto... options) const { return build<calls::min>(self(), options...); }
  auto any(auto... options) const { return build<calls::any>(self(), options...); }
  auto all(auto... options) const { return build<calls::all>(self(), options...); }
  auto logsumexp(auto... options) const { return build<calls::logsumexp>(self(), options...); }
  auto argmax(auto... options) const { return build<calls::argmax>(self(), options...); }
  auto argmin(auto... options) const { return build<calls::argmin>(self(), options...); }
  /// Also takes a number: the order, by default 2.
  auto norm(auto... options) const { return build<calls::norm>(self(), options...); }
  /// Divides by the norm along `axis<1>`. Also takes the order (2) and then the least divisor (1e-12).
  auto normalize(auto... options) const { return build<calls::normalize>(self(), options...); }

  // These also take `correction<N>` (default: 1).
  auto var(auto... options) const { return build<calls::var>(self(), options...); }
  auto std(auto... options) const { return build<calls::standard_deviation>(self(), options...); }
  auto var_mean(auto... options) const { return with_mean<calls::var>(options...); }
  auto std_mean(auto... options) const { return with_mean<calls::standard_deviation>(options...); }

  // Along `axis<N>`, by default the last.
  auto softmax(auto... options) const { return build<calls::softmax>(self(), options...); }
  auto softmin(auto... options) const { return build<calls::softmin>(self(), options...); }
  auto log_softmax(auto... options) const { return build<calls::log_softmax>(self(), options...); }
  /// Stable, and rising unless `descending`. NaN is greater than all else.
  auto sort(auto... options) const { return values_and_positions<calls::sort>(self(), options...); }
  auto argsort(auto... options) const { return build<calls::argsort>(self(), options...); }
  auto topk(auto... options) const { return values_and_positions<calls::topk>(self(), options...); }

  // Along `axis<N>`, by default the first.
  auto cumsum(auto... options) const { return build<calls::cumsum>(self(), options...); }
  auto cumprod(auto... options) const { return build<calls::cumprod>(self(), options...); }
  auto logcumsumexp(auto... options) const { return build<calls::logcumsumexp>(self(), options...); }
  auto cummax(auto... options) const { return values_and_positions<calls::cummax>(self(), options...); }
  auto cummin(auto... options) const { return values_and_positions<calls::cummin>(self(), options...); }

 private:
  const Self& self() const { return static_cast<const Self&>(*this); }

  template <class Spread>
  auto with_mean(auto... options) const {
    const auto x = recorded(self());
    auto spread = build_tensor<Spread>(x, options...);
    using Mean = typed::CheckedRecipe<calls::mean_beside_variance, TensorOf<Self>, decltype(options)...>;
    return std::tuple{spread,
                      tensor_of<decltype(spread)>(lower_call(Mean::recipe, thread_context().no_grad, {var_of(x)}))};
  }
};

}  // namespace typed
}  // namespace tinygrad::detail
