// Batches of matrices in float64 on the host, against which the routines are checked.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <random>
#include <vector>

#include "support/tensors.hpp"
#include "tinygrad/calls/apply.hpp"

namespace tests {

struct HostMatrices {
  HostMatrices(int count, int height, int width)
      : items(count), rows(height), columns(width), values(static_cast<std::size_t>(count * height * width)) {}

  /// A vector becomes one row.
  explicit HostMatrices(const tinygrad::detail::Var& x)
      : items(static_cast<int>(x.shape()[0])),
        rows(x.rank() == 3 ? static_cast<int>(x.shape()[1]) : 1),
        columns(x.rank() > 1 ? static_cast<int>(x.shape().back()) : 1),
        values(values_of(tinygrad::detail::tensor_of<tinygrad::AnyTensor>(x))) {}

  static HostMatrices filled(int items, int rows, int columns, const std::function<double(int, int, int)>& element) {
    HostMatrices made(items, rows, columns);
    auto next = made.values.begin();
    for (int item = 0; item < items; ++item) {
      for (int i = 0; i < rows * columns; ++i) *next++ = element(item, i / columns, i % columns);
    }
    return made;
  }

  /// Standard normal, and exact in float32.
  static HostMatrices random(int items, int rows, int columns, unsigned seed = 1) {
    std::mt19937 generator(seed);
    std::normal_distribution<float> normal;
    return filled(items, rows, columns, [&](int, int, int) { return normal(generator); });
  }

  static HostMatrices identity(int items, int size) {
    return filled(items, size, size, [](int, int i, int j) { return i == j ? 1 : 0; });
  }

  double operator()(int item, int row, int column) const {
    const int position = (item * rows + row) * columns + column;
    return values[static_cast<std::size_t>(position)];
  }

  [[nodiscard]] HostMatrices transposed() const {
    return filled(items, columns, rows, [this](int item, int i, int j) { return (*this)(item, j, i); });
  }

  [[nodiscard]] HostMatrices scaled(double factor) const {
    return filled(items, rows, columns, [&](int item, int i, int j) { return (*this)(item, i, j) * factor; });
  }

  [[nodiscard]] HostMatrices with_columns_times(const HostMatrices& row) const {
    return filled(items, rows, columns, [&](int item, int i, int j) { return (*this)(item, i, j) * row(item, 0, j); });
  }

  friend HostMatrices operator*(const HostMatrices& a, const HostMatrices& b) {
    return filled(a.items, a.rows, b.columns, [&](int item, int i, int j) {
      double sum = 0;
      for (int k = 0; k < a.columns; ++k) sum += a(item, i, k) * b(item, k, j);
      return sum;
    });
  }

  [[nodiscard]] double largest() const {
    double found = 0;
    for (const double value : values) found = std::max(found, std::abs(value));
    return found;
  }

  [[nodiscard]] tinygrad::detail::Var on_device(tinygrad::detail::DType dtype = tinygrad::detail::DType::f32) const {
    using namespace tinygrad::detail;
    const std::vector<float> floats(values.begin(), values.end());
    return from_host(dtype, {items, rows, columns},
                     dtype == DType::f32 ? static_cast<const void*>(floats.data()) : values.data());
  }

  int items;
  int rows;
  int columns;
  Values values;
};

/// Within `share` of the largest wanted element.
inline void check_near(const HostMatrices& got, const HostMatrices& wanted, double share, Place place = Place()) {
  const std::string found = difference(got.values, wanted.values, {.absolute = share * wanted.largest()});
  CHECK_MESSAGE(found.empty(), std::string(place.file), ":", place.line, ": ", found);
}

template <class Operation>
tinygrad::detail::Var called(std::initializer_list<tinygrad::detail::Given> arguments) {
  return tinygrad::detail::apply(tinygrad::detail::operation_of<Operation>, arguments);
}

inline bool has_double() { return tinygrad::detail::default_device()->has_double; }

}  // namespace tests
