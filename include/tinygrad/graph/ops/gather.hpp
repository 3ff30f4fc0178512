// Reading and writing at positions that a tensor gives. An index out of range reads 0 and writes nothing.
#pragma once

#include <algorithm>

#include "tinygrad/graph/ops/statistics.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::ops {

/// A negative index counts from the end of `axis` of `x`.
inline Var from_end(const Var& indices, const Var& x, i64 axis) {
  if (!is_signed(indices.dtype())) return indices;
  const bool is_narrow = bytes_of(indices.dtype()) <= 4 && Number(x.shape()[axis]).fits(DType::i32);
  const Var wide = cast(indices, is_narrow ? DType::i32 : DType::i64);
  return where(wide < 0, wide + extent_along(x, axis), wide);
}

/// `indices` has the rank of `x`, and is no larger on the other axes.
inline Var gather(const Var& x, i64 axis, const Var& indices) {
  return primitive(Op::gather, x.dtype(), indices.shape(), {x, indices}, {axis});
}

/// `updates` has the shape of `indices` and the type of `base`. `combiner` is `where` to replace.
inline Var scatter(Op combiner, const Var& base, i64 axis, const Var& indices, const Var& updates) {
  const DType working = accepts(combiner, base.dtype()) ? base.dtype()
                        : is_float(base.dtype())        ? DType::f32
                                                        : DType::i32;
  return cast(primitive(Op::scatter, working, base.shape(), {cast(base, working), indices, cast(updates, working)},
                        {static_cast<i64>(combiner), axis}),
              base.dtype());
}

/// The same, except that an element which is written to loses its own value.
inline Var scatter_excluding_base(Op combiner, const Var& base, i64 axis, const Var& indices, const Var& updates) {
  const auto blanked = [&](Number blank) {
    return scatter(Op::where, base, axis, indices, full_like(updates, literal(blank), base.dtype()));
  };
  Var result = scatter(combiner, blanked(identity_of(combiner, base.dtype())), axis, indices, updates);
  if (!result.history || (combiner != Op::max && combiner != Op::min)) return result;
  // The blank is an infinity, and would take a share of the gradient from an infinite update. NaN ties with nothing.
  return with_history(result.value, Op::scatter, {blanked(not_a_number), indices, updates},
                      {static_cast<i64>(combiner), axis});
}

/// A vector of indices along `axis`, repeated over the other axes of `x`.
inline Var spread_indices(const Var& x, i64 axis, const Var& vector) {
  Lengths lengths = x.lengths();
  if (x.is_bounded()) lengths[axis] = vector.length(0);
  return expand(along(vector, axis, x.rank()), x.shape().with(axis, vector.numel()),
                LengthRule::without_fixed(std::move(lengths)));
}

inline Var take(const Var& x, i64 axis, const Var& vector) { return gather(x, axis, spread_indices(x, axis, vector)); }

/// Bounded axes cannot be flattened, so the table is spread over them instead. Its gradient is not.
inline Var rows_for_bounded(const Var& table, const Var& indices) {
  const Ints shape = indices.shape() + table.shape().slice(1);
  Lengths lengths = all_lengths(indices);
  for (int axis = 1; axis < table.rank(); ++axis) lengths.push_back(table.length(axis));
  const Ints ones = Ints::filled(indices.rank() - 1, 1);
  const Var spread_table = expand(reshape(detach(table), table.shape().slice(0, 1) + ones + table.shape().slice(1)),
                                  shape.with(0, table.shape()[0]));
  const Var places = expand(reshape(indices, indices.shape() + Ints::filled(table.rank() - 1, 1)), shape, lengths);

  const auto gradient = [](const Backward& step) {
    const Var& source = step.x[0];
    const Var all_indices = flatten(padded(cast(step.x[1], DType::i64), -1));
    Var updates = step.dy;
    for (int axis = 0; axis < step.x[1].rank(); ++axis)
      updates = padded_along(updates, axis, updates.length(axis).bound);
    return scatter(Op::add, zeros_like(source), 0, spread_indices(source, 0, all_indices),
                   reshape(updates, source.shape().with(0, all_indices.numel())));
  };
  return with_gradient(gather(spread_table, 0, places), {table, indices}, gradient);
}

inline Var rows(const Var& table, const Var& indices) {
  if (indices.is_bounded()) return rows_for_bounded(table, indices);
  return reshape(take(table, 0, flatten(indices)), indices.shape() + table.shape().slice(1));
}

/// `start` as an index along `axis` of `x`.
inline Var start_along(const Var& x, i64 axis, const Var& start) {
  return cast(from_end(start.weak ? cast(start, DType::i64) : start, x, axis), DType::i64);
}

/// In a recording a number is a literal, so each start would get kernels of its own. As a window it is only an offset
/// into memory, which kernels share.
inline bool is_fixed_start(const Var& x, i64 axis, const Var& start) {
  return start.weak && thread_context().recording != 0 && !x.length(axis).varies();
}

inline Var narrow(const Var& x, i64 axis, const Var& start, i64 length) {
  if (is_fixed_start(x, axis, start)) return slice(x, axis, number_of(start).bits, length);
  return take(x, axis, iota(length, DType::i64) + start_along(x, axis, start));
}

inline Var with_slice(const Var& x, i64 axis, const Var& start, const Var& update) {
  const bool is_window = is_fixed_start(x, axis, start) && !update.length(axis).varies() &&
                         number_of(start).bits + update.shape()[axis] <= x.shape()[axis];
  const Var places = is_window
                         ? slice(iota(x.shape()[axis], DType::i64), 0, number_of(start).bits, update.shape()[axis])
                         : positions_along(update, axis, DType::i64) + start_along(x, axis, start);
  return scatter(Op::where, x, axis, spread_indices(x, axis, places), cast(update, x.dtype()));
}

inline Var flip(Var x, const Ints& axes) {
  for (const i64 axis : axes) {
    const i64 extent = x.shape()[axis];
    x = x.length(axis).varies() ? take(x, axis, extent_along(x, axis) - 1 - positions_along(x, axis))
                                : slice(x, axis, extent - 1, extent, -1);
  }
  return x;
}

inline Var roll(const Var& x, i64 axis, const Var& shift) {
  if (x.shape()[axis] == 0) return x;
  if (is_fixed_start(x, axis, shift)) {
    const i64 extent = x.shape()[axis];
    const i64 wrapped = (number_of(shift).bits % extent + extent) % extent;
    return cat({slice(x, axis, extent - wrapped, wrapped), slice(x, axis, 0, extent - wrapped)}, axis);
  }
  const Var sources = positions_along(x, axis, DType::i64) - mod(cast(shift, DType::i64), extent_along(x, axis));
  return take(x, axis, from_end(sources, x, axis));
}

inline Var one_hot(const Var& labels, i64 classes) {
  return cast(equal(unsqueeze(cast(labels, DType::i64), labels.rank()), iota(classes)), DType::i32);
}

/// Gives the last axes of `x` the extents `image`. Each element goes to its index among those axes, counted row-major,
/// and the rest are zeros.
inline Var unpool(const Var& x, const Var& indices, const Ints& image) {
  const int axis = x.rank() - image.size();
  const Ints front = x.shape().slice(0, axis);
  Lengths lengths;
  for (int i = 0; i < axis; ++i) meet(lengths.push_back(x.length(i)), indices.length(i));
  lengths.push_back(Length::fixed(image.product()));
  const Var blank = with_lengths(zeros(front + Ints{image.product()}, x.dtype()), lengths);
  const Ints flat = front + Ints{x.shape().slice(axis).product()};
  return reshape(scatter(Op::where, blank, axis, reshape(indices, flat), reshape(x, flat)), front + image);
}

enum class Border : std::uint8_t { reflect, replicate, circular };

/// `pairs` as for `pad`.
inline Var pad_from_inside(Var x, const Ints& pairs, Border border) {
  for (int i = 0; i < pairs.size(); i += 2) {
    if (pairs[i] == 0 && pairs[i + 1] == 0) continue;
    const int axis = x.rank() - 1 - i / 2;
    const i64 last = x.shape()[axis] - 1;
    const Var place = iota(last + 1 + pairs[i] + pairs[i + 1]) - pairs[i];
    switch (border) {
      case Border::reflect: x = take(x, axis, last - abs(last - abs(place))); break;
      case Border::replicate: x = take(x, axis, minimum(maximum(place, 0), last)); break;
      case Border::circular: {  // As in PyTorch, only what a negative width leaves wraps around.
        const i64 first = std::max<i64>(-pairs[i], 0);
        const i64 kept = last + 1 - first + std::min<i64>(pairs[i + 1], 0);
        x = take(x, axis, first == 0 ? mod(place, kept) : mod(place - first, kept) + first);
        break;
      }
    }
  }
  return x;
}

/// Resizes one axis, with PyTorch's choice of source pixels.
inline Var resize_nearest(const Var& x, i64 axis, i64 size) {
  const i64 extent = x.shape()[axis];
  const float scale = static_cast<float>(extent) / static_cast<float>(size);
  return size == extent ? x : take(x, axis, minimum(cast(iota(size) * scale, DType::i32), extent - 1));
}

inline Var resize_linear(const Var& x, i64 axis, i64 size) {
  const i64 extent = x.shape()[axis];
  if (size == extent) return x;
  // The centre of output pixel i lies at ((2i + 1) * extent - size) / (2 * size), kept as an exact fraction.
  const Var numerator = maximum((iota(size, DType::i64) * 2 + 1) * extent - size, 0);
  const Var left = binary(Op::div, numerator, 2 * size);
  const Var weight = along(cast(numerator - left * (2 * size), x.dtype()) / (2 * size), axis, x.rank());
  return take(x, axis, left) * (1 - weight) + take(x, axis, minimum(left + 1, extent - 1)) * weight;
}

/// Averages one axis down to `size` windows, which may overlap.
inline Var adaptive_average(const Var& x, i64 axis, i64 size) {
  const i64 extent = x.shape()[axis];
  if (extent % size == 0)
    return mean(reshape(x, x.shape().with(axis, extent / size).inserting(axis, size)), {axis + 1}, false);
  const i64 longest = ceil_div(extent, size) + 1;
  const Var window_number = reshape(iota(size, DType::i64), {size, 1});
  const Var start = binary(Op::div, window_number * extent, size);
  const Var end = binary(Op::div, (window_number + 1) * extent + (size - 1), size);
  const Var places = start + iota(longest);
  const Var terms = take(x, axis, flatten(where(places < end, places, -1)));
  const Var totals = sum(reshape(terms, x.shape().with(axis, longest).inserting(axis, size)), {axis + 1}, false);
  return totals / along(flatten(end - start), axis, x.rank());
}

}  // namespace tinygrad::detail::ops
TINYGRAD_END_COLD
