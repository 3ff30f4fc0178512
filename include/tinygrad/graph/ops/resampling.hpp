// Reading float32 or float64 tensors between their elements. A place is a coordinate at which element i lies at i, and
// its taps are the elements around it. Each result is a weighted sum of taps, so its gradient is a single scatter.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "tinygrad/graph/ops/gather.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::ops {

enum class Interpolation : std::uint8_t { nearest, linear, cubic };
enum class Outside : std::uint8_t { zeros, border, reflection };

struct Sampling {
  Interpolation interpolation = Interpolation::linear;
  Outside outside = Outside::zeros;
  bool aligns_corners = false;  ///< -1 and 1 are the centres of the end elements, rather than their outer edges
};

struct Filter {
  Interpolation interpolation = Interpolation::linear;  ///< linear or cubic
  double cubic_coefficient = -0.75;
  double stretch = 1;             ///< Above 1 the filter is that much wider, and its weights are scaled to sum to 1.
  bool excludes_outside = false;  ///< Taps beyond the axis leave their weight to the rest, rather than read its edge.
};

/// How many taps lie on each side of a place.
inline i64 reach_of(const Filter& filter) {
  const double radius = filter.interpolation == Interpolation::cubic ? 2 : 1;
  return static_cast<i64>(std::ceil(radius * std::max(filter.stretch, 1.0)));
}

/// How far each tap lies beyond the floor of its place.
inline Var tap_offsets(const Filter& filter) { return iota(2 * reach_of(filter)) - (reach_of(filter) - 1); }

/// Their sum is 1 unless the filter is stretched. A tap's side of the place comes from its offset, as `abs` would have
/// no gradient at a whole place.
inline Var tap_weights(const Var& places, const Var& offsets, const Filter& filter) {
  const Var fraction = places - to_whole<Op::floor>(detach(places));
  const Var steps = cast(offsets, places.dtype());
  const double stretch = std::max(filter.stretch, 1.0);
  if (filter.interpolation == Interpolation::linear) {
    const Var height = where(offsets <= 0, (stretch + steps) - fraction, (stretch - steps) + fraction);
    return where(height < 0, 0, height);
  }
  // Keys' cubic convolution kernel.
  const double a = filter.cubic_coefficient;
  const Var distance = where(offsets <= 0, fraction - steps, steps - fraction) / stretch;
  const Var inner = (distance * (a + 2) - (a + 3)) * square(distance) + 1;
  const Var outer = (distance - 1) * square(distance - 2) * a;
  return where(distance <= 1, inner, where(distance >= 2, 0, outer));
}

/// Moves the places whose taps all lie beyond the axis nearer to it, so that their positions cannot overflow.
inline Var near_axis(const Var& places, i64 extent, const Filter& filter) {
  return hardtanh(places, -reach_of(filter) - 1, extent + reach_of(filter));
}

/// Leaves room for the taps beyond the ends.
inline DType position_type(i64 extent) { return Number(2 * extent).fits(DType::i32) ? DType::i32 : DType::i64; }

/// Resamples `axis` of `x` at `places`, a vector of the type of `x`, as ONNX's Resize does. Other axes may be bounded.
inline Var resampled(const Var& x, i64 axis, const Var& places, const Filter& filter) {
  ensure(filter.interpolation != Interpolation::nearest, "a filter is linear or cubic");
  const i64 extent = x.shape()[axis];
  const Var offsets = along(tap_offsets(filter), 0, 2);
  const Var near = near_axis(places, extent, filter);
  Var positions = cast(to_whole<Op::floor>(near), position_type(extent)) + offsets;
  Var weights = tap_weights(near, offsets, filter);
  if (filter.excludes_outside) {
    weights = where((positions >= 0) & (positions < extent), weights, 0);
  } else {
    positions = minimum(maximum(positions, 0), extent - 1);
  }
  if (filter.excludes_outside || filter.stretch > 1) {
    const Var total = sum(weights, {0});
    weights = weights / where(equal(total, 0), 1, total);
  }

  // Both tables are (tap, place), and are stored, as every line of `x` reads them.
  const Ints by_tap = x.shape().with(axis, places.numel()).inserting(axis, offsets.numel());
  const Var taps = reshape(take(x, axis, flatten(contiguous(positions))), by_tap);
  const Ints table = weights.shape() + Ints::filled(x.rank() - 1 - static_cast<int>(axis), 1);
  return sum(taps * reshape(contiguous(weights), table), {axis}, false);
}

/// The places that a grid's coordinates, which run from -1 to 1, stand for.
inline Var places_of(const Var& coordinates, i64 extent, const Sampling& sampling) {
  if (sampling.aligns_corners) return (coordinates + 1) * (static_cast<double>(extent - 1) / 2);
  return (coordinates + 1) * (static_cast<double>(extent) / 2) - 0.5;
}

/// Where `places` read, unless what lies outside is zeros. As in PyTorch, no gradient passes at the end elements.
inline Var moved_inside(Var places, i64 extent, const Sampling& sampling) {
  if (sampling.outside == Outside::zeros) return places;
  if (sampling.outside == Outside::reflection && extent > 1) {
    const double mirror = sampling.aligns_corners ? 0 : -0.5;
    const i64 period = 2 * (sampling.aligns_corners ? extent - 1 : extent);
    const Var distance = places - mirror;
    places = abs(distance - to_whole<Op::round>(detach(distance) / period) * period) + mirror;
  }
  return hardtanh(places, 0, extent - 1);
}

/// The taps along one axis of a grid. Both members broadcast against the coordinates.
struct GridTaps {
  Var places;   ///< whole numbers, or NaN
  Var weights;  ///< nothing for the nearest element
};

/// The taps lie along `tap_axis`, on which `coordinates` has extent 1.
inline GridTaps grid_taps(const Var& coordinates, i64 extent, i64 tap_axis, const Sampling& sampling) {
  const Filter filter{.interpolation = sampling.interpolation};
  const bool is_cubic = sampling.interpolation == Interpolation::cubic;
  // As in PyTorch, a cubic filter stays where it is, and each of its taps is moved instead.
  Var places = places_of(coordinates, extent, sampling);
  if (!is_cubic) places = moved_inside(places, extent, sampling);
  if (sampling.outside != Outside::reflection) places = near_axis(places, extent, filter);
  if (sampling.interpolation == Interpolation::nearest) return {to_whole<Op::round>(detach(places)), {}};
  const Var offsets = along(tap_offsets(filter), tap_axis, coordinates.rank());
  const Var taps = to_whole<Op::floor>(detach(places)) + offsets;
  return {is_cubic ? moved_inside(taps, extent, sampling) : taps, tap_weights(places, offsets, filter)};
}

/// As ONNX's GridSample and PyTorch's grid_sample; `nearest` rounds halves to even. `x` is (batch, channel, one to
/// three spatial axes), and `grid` is (batch, the result's spatial axes, a coordinate for each, innermost first). The
/// batch and the channels may be bounded.
inline Var grid_sample(const Var& x, const Var& grid, const Sampling& sampling) {
  const int spatial = x.rank() - 2;
  const Ints result_extents = grid.shape().slice(1, grid.rank() - 1);
  const i64 image_size = x.shape().slice(2).product();
  Length batch = x.length(0);
  meet(batch, grid.length(0));

  // What follows is (batch, channel, an axis of taps for each spatial axis, point).
  const Ints by_point = Ints{x.shape()[0]} + Ints::filled(1 + spatial, 1) + Ints{result_extents.product()};
  const Var points = cast(with_length(grid, 0, batch), x.dtype());
  Var positions;
  Var is_inside;
  Var weights;
  for (int i = 0; i < spatial; ++i) {
    const i64 extent = x.shape()[2 + i];
    const Var coordinates = reshape(slice(points, grid.rank() - 1, spatial - 1 - i, 1), by_point);
    const GridTaps taps = grid_taps(coordinates, extent, 2 + i, sampling);
    const Var own = cast(taps.places, position_type(image_size));
    const Var fits = (taps.places >= 0) & (taps.places < extent);
    positions = positions ? positions * extent + own : own;
    is_inside = is_inside ? is_inside & fits : fits;
    weights = weights ? weights * taps.weights : taps.weights;
  }

  const Ints front = x.shape().slice(0, 2);
  const Ints by_tap = positions.shape().with(1, front[1]);
  const i64 reads = by_tap.slice(2).product();
  const Var indices = expand(reshape(where(is_inside, positions, -1), {front[0], 1, reads}), front + Ints{reads},
                             LengthRule::without_fixed({batch, x.length(1), Length::fixed(reads)}));
  const Var values = gather(reshape(x, front + Ints{image_size}), 2, indices);
  if (weights)
    return reshape(sum(reshape(values, by_tap) * weights, Ints::counting(2, 2 + spatial)), front + result_extents);
  // The nearest element gives the grid a gradient of zero, rather than none.
  const auto to_values = [](const Backward& step) { return step.operand == 0 ? step.dy : Var(); };
  return reshape(with_gradient(values, {values, grid}, to_values), front + result_extents);
}

}  // namespace tinygrad::detail::ops
TINYGRAD_END_COLD
