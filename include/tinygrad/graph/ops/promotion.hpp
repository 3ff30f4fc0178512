// The type and shape that mixing operands gives, at compile time and at run time: PyTorch's promotion and NumPy's
// broadcasting.
#pragma once

#include <algorithm>

#include "tinygrad/base/dtype.hpp"
#include "tinygrad/base/ints.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// A weaker operand changes the result's type only if it is of a higher category.
enum class Strength : std::uint8_t { number, scalar_tensor, tensor };

struct Promotion {
  DType dtype = DType::boolean;
  Strength strength = Strength::number;

  static constexpr Promotion of(DType dtype, int rank, bool is_number) {
    if (!is_number) return {dtype, rank == 0 ? Strength::scalar_tensor : Strength::tensor};
    if (is_float(dtype)) return {DType::f32, Strength::number};
    return {is_integer(dtype) ? DType::i64 : dtype, Strength::number};
  }

  [[nodiscard]] constexpr Promotion with(Promotion other) const {
    if (other.strength > strength) return other.with(*this);
    const bool counts = other.strength == strength || info(other.dtype).category > info(dtype).category;
    return {counts ? promote(dtype, other.dtype) : dtype, strength};
  }
};

/// `shape` with leading axes of extent 1 up to `rank`.
constexpr Ints with_rank(const Ints& shape, int rank) { return Ints::filled(rank - shape.size(), 1) + shape; }

/// Where the shapes disagree, the result has the extents of `a`; `broadcasts_to` tells.
constexpr Ints broadcast_shape(const Ints& a, const Ints& b) {
  const int rank = std::max(a.size(), b.size());
  Ints result = with_rank(a, rank);
  const Ints other = with_rank(b, rank);
  for (int axis = 0; axis < rank; ++axis) {
    if (result[axis] == 1) result[axis] = other[axis];
  }
  return result;
}

constexpr bool broadcasts_to(const Ints& from, const Ints& to) { return broadcast_shape(from, to) == to; }

/// Where a reshape of `from` into `to` puts `axis`, or -1 if it splits or joins that axis.
constexpr int axis_after_reshape(const Ints& from, int axis, const Ints& to) {
  i64 before = 1;
  for (const i64 extent : from.slice(0, axis)) before *= std::max<i64>(extent, 1);
  i64 passed = 1;
  for (int place = 0; place < to.size(); ++place) {
    if (passed == before && to[place] == from[axis]) return place;
    passed *= std::max<i64>(to[place], 1);
  }
  return -1;
}

/// `shape` after reducing `axes`.
constexpr Ints reduced_shape(const Ints& shape, const Ints& axes, bool keep) {
  Ints result;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (keep || !axes.contains(axis)) result.push_back(axes.contains(axis) ? 1 : shape[axis]);
  }
  return result;
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
