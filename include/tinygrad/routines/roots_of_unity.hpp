// Tables of complex numbers on the unit circle. The host works them out in float64, which not every device has, and
// keeps the latest few.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <numbers>

#include "tinygrad/graph/value.hpp"
#include "tinygrad/waist/api.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::ops {

/// e^(-2 pi i m / order), where m is a product of the coordinates in the table.
struct RootTable {
  enum class Exponent : std::uint8_t { row, row_times_column, row_squared };

  Exponent exponent;
  i64 order;
  i64 rows;
  i64 columns;
  DType dtype;

  friend bool operator==(const RootTable&, const RootTable&) = default;

  /// Each real part is followed by its imaginary one.
  [[nodiscard]] std::shared_ptr<std::byte[]> elements() const {
    std::shared_ptr<std::byte[]> memory(new std::byte[static_cast<std::size_t>(2 * rows * columns * bytes_of(dtype))]);
    std::byte* next = memory.get();
    for (i64 i = 0; i < rows * columns; ++i) {
      const i64 row = i / columns;
      const i64 m = row * (exponent == Exponent::row ? 1 : exponent == Exponent::row_squared ? row : i % columns);
      // Whole quarters of a turn are taken off first, so that they come out exact.
      const i64 quarters = 4 * (m % order) / order;
      const auto rest = static_cast<double>(4 * (m % order) - quarters * order) / static_cast<double>(order);
      const double cosine = std::cos(rest * (std::numbers::pi / 2));
      const double sine = std::sin(rest * (std::numbers::pi / 2));
      const double cosines[] = {cosine, -sine, -cosine, sine};
      for (const i64 shift : {0, 1}) {
        Number(cosines[(quarters + shift) % 4]).as(dtype).write(next);
        next += bytes_of(dtype);
      }
    }
    return memory;
  }
};

/// Of shape (rows, columns, 2). It goes to whichever device needs it.
inline Var roots_of_unity(const RootTable& wanted) {
  struct Kept {
    RootTable table;
    std::shared_ptr<std::byte[]> elements;
  };
  constexpr int most_kept = 16;
  static std::mutex mutex;
  static auto& kept = *new Vector<Kept>;  // Transforms may still run while the process exits.
  const std::lock_guard lock(mutex);
  const int found = position_where(kept, [&](const Kept& each) { return each.table == wanted; });
  const Kept latest = found >= 0 ? kept[found] : Kept{wanted, wanted.elements()};
  if (found >= 0 || kept.size() == most_kept) kept.erase(std::max(found, 0));
  kept.push_back(latest);
  Var table = wrap_host(wanted.dtype, {wanted.rows, wanted.columns, 2}, latest.elements.get(), latest.elements, true);
  table.value->device = nullptr;
  return table;
}

}  // namespace tinygrad::detail::ops
TINYGRAD_END_COLD
