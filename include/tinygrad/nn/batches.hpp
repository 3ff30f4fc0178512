// Cuts data in host memory into batches of one type. The last is short if its size is bounded, and else padded.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <numeric>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "tinygrad/graph/ops/conventions.hpp"
#include "tinygrad/tensor/tensor.hpp"

namespace tinygrad {
namespace detail {

/// Draws from this thread's generator, so a seed or a restored random state gives the same order on any platform.
TINYGRAD_API void shuffle_rows(std::vector<std::size_t>& order);

/// Gives every rank the order that rank 0 has, as their generators may differ.
TINYGRAD_API void agree_on_rows(std::vector<std::size_t>& order, i64 batch_size);

}  // namespace detail

namespace nn {

/// A view of rows of shape `Dims` that lie one after another.
template <class T, std::int64_t... Dims>
class Samples {
  static constexpr auto row_size = static_cast<std::size_t>(detail::Ints{Dims...}.product());

 public:
  /// `filler` fills the rows that a short batch lacks.
  explicit Samples(std::span<const T> values, T filler = {}) : values_(values), filler_(filler) {
    static_assert(((Dims > 0) && ...), "samples: a sample has at least one value");
    if (values.size() % row_size != 0) {
      detail::fail("samples", values.size(), " values are not a whole number of rows of shape ", detail::Ints{Dims...});
    }
  }

  [[nodiscard]] std::size_t size() const { return values_.size() / row_size; }

  /// The given rows, and then filler up to `Size` rows unless that is bounded.
  template <std::int64_t Size>
  [[nodiscard]] Tensor<T, Size, Dims...> take(std::span<const std::size_t> rows) const {
    if (detail::count_of(rows) > bound_of(Size))
      detail::fail("samples", rows.size(), " rows do not fit in a batch of ", bound_of(Size));
    const std::size_t total = (detail::is_bounded(Size) ? rows.size() : static_cast<std::size_t>(Size)) * row_size;
    const auto batch = std::make_unique<T[]>(total);
    T* next = batch.get();
    for (const std::size_t row : rows) {
      if (row >= size()) detail::fail("samples", "there is no row ", row, " among ", size());
      next = std::copy_n(values_.data() + row * row_size, row_size, next);
    }
    std::fill(next, batch.get() + total, filler_);
    if constexpr (detail::is_bounded(Size)) {
      return Tensor<T, Size, Dims...>::from(std::span(batch.get(), total), {rows.size()});
    } else {
      return Tensor<T, Size, Dims...>::from(std::span(batch.get(), total));
    }
  }

 private:
  std::span<const T> values_;
  T filler_;
};

/// `values`, which must outlive the result, as rows of shape `Dims`.
template <std::int64_t... Dims, class Range, class T = std::iter_value_t<decltype(std::begin(std::declval<Range&>()))>>
Samples<T, Dims...> samples(Range&& values, std::type_identity_t<T> filler = {}) {
  static_assert(std::ranges::borrowed_range<Range>,
                "samples: the values must outlive the view, so they cannot be a temporary");
  return Samples<T, Dims...>(values, filler);
}

/// The same with -100 for filler: the label that losses ignore and no prediction equals.
template <std::int64_t... Dims, class Range>
auto labels(Range&& values) {
  static_assert(std::signed_integral<std::iter_value_t<decltype(std::begin(values))>>,
                "labels: losses ignore the filler -100 only in a signed integer; use nn::samples for other targets");
  return samples<Dims...>(std::forward<Range>(values), detail::ops::ignored_label);
}

/// One pass over samples. Each batch is a tuple of a tensor for each column, and then the number of real rows.
template <std::int64_t Size, class... Columns>
class Batches {
  static_assert(sizeof...(Columns) > 0, "batches: a batch has at least one column");
  static constexpr auto rows = static_cast<std::size_t>(bound_of(Size));

 public:
  explicit Batches(const Columns&... columns) : columns_(columns...), order_(std::get<0>(columns_).size()) {
    static_assert(Size > 0, "batches: a batch has at least one row");
    for (const std::size_t count : {columns.size()...}) {
      if (count != order_.size())
        detail::fail("batches", "one column has ", order_.size(), " rows and another has ", count);
    }
    std::iota(order_.begin(), order_.end(), std::size_t{0});
  }

  /// The same rows in a new random order.
  [[nodiscard]] Batches shuffled() const {
    Batches pass = *this;
    detail::shuffle_rows(pass.order_);
    return ranks_.count > 1 ? pass.sharded() : pass;
  }

  /// This rank's share. The rows are dealt out in turn, in the order that rank 0 has, and every rank gets as many
  /// batches as the others. All ranks must call it, and `shuffled` on its result, together.
  [[nodiscard]] Batches sharded() const {
    Batches pass = *this;
    pass.ranks_ = detail::ranks();
    if (pass.ranks_.count > 1) detail::agree_on_rows(pass.order_, bound_of(Size));
    return pass;
  }

  /// Without a short last batch, whose filler would count in batch statistics.
  [[nodiscard]] Batches drop_last() const {
    Batches pass = *this;
    pass.drops_last_ = true;
    return pass;
  }

  /// How many batches there are.
  [[nodiscard]] std::size_t size() const {
    return (order_.size() + (drops_last_ ? 0 : rows_of_all() - 1)) / rows_of_all();
  }

  auto operator[](std::size_t position) const {
    if (position >= size()) detail::fail("batches", "there is no batch ", position, " among ", size());
    const std::size_t end = std::min((position + 1) * rows_of_all(), order_.size());
    std::vector<std::size_t> chosen;
    for (std::size_t i = position * rows_of_all() + static_cast<std::size_t>(ranks_.own); i < end;
         i += static_cast<std::size_t>(ranks_.count))
      chosen.push_back(order_[i]);
    return std::apply(
        [&](const Columns&... each) {
          return std::tuple{each.template take<Size>(chosen)..., detail::count_of(chosen)};
        },
        columns_);
  }

  class Iterator {
   public:
    Iterator(const Batches& pass, std::size_t position) : pass_(&pass), position_(position) {}
    auto operator*() const { return (*pass_)[position_]; }
    Iterator& operator++() {
      ++position_;
      return *this;
    }
    bool operator==(const Iterator&) const = default;

   private:
    const Batches* pass_;
    std::size_t position_;
  };

  [[nodiscard]] Iterator begin() const { return {*this, 0}; }
  [[nodiscard]] Iterator end() const { return {*this, size()}; }

 private:
  [[nodiscard]] std::size_t rows_of_all() const { return rows * static_cast<std::size_t>(ranks_.count); }

  std::tuple<Columns...> columns_;
  std::vector<std::size_t> order_;
  detail::Ranks ranks_;  ///< that share the rows
  bool drops_last_ = false;
};

/// With `upto<128>` for the size, the last batch has no filler.
/// `for (auto [x, y, count] : nn::batches<128>(nn::samples<28, 28>(pixels), nn::labels(digits)).shuffled())`
template <std::int64_t Size, class... Columns>
Batches<Size, Columns...> batches(const Columns&... columns) {
  return Batches<Size, Columns...>(columns...);
}

}  // namespace nn
}  // namespace tinygrad
