// ONNX's operators that sample images between their pixels.
#pragma once

#include <algorithm>
#include <cmath>

#include "tinygrad/graph/ops/contract.hpp"
#include "tinygrad/graph/ops/resampling.hpp"
#include "tinygrad/onnx/operators/indexing_operators.hpp"

namespace tinygrad::detail::onnx {

/// How Resize treats one axis. The arithmetic is in float, as in ONNX Runtime, so that ties fall the same way.
struct ResizedAxis {
  i64 axis = 0;
  i64 extent = 0;
  i64 size = 0;
  float scale = 1;
  float start = 0;  ///< of the region, as a share of the axis
  float end = 1;

  /// Where in the input element `position` of the result lies.
  [[nodiscard]] float source(i64 position, std::string_view mapping) const {
    const auto x = static_cast<float>(position);
    const auto last = static_cast<float>(extent - 1);
    if (mapping == "asymmetric") return x / scale;
    if (mapping == "tf_half_pixel_for_nn") return (x + 0.5F) / scale;
    if (mapping == "align_corners") return size == 1 ? 0 : x * last / static_cast<float>(size - 1);
    if (mapping == "tf_crop_and_resize")
      return size == 1 ? (start + end) / 2 * last
                       : start * last + x * (end - start) * last / static_cast<float>(size - 1);
    if (mapping == "pytorch_half_pixel" && size == 1) return 0;
    const float centred = (x + 0.5F) / scale - 0.5F;
    if (mapping != "half_pixel_symmetric") return centred;
    return centred + (static_cast<float>(extent) - static_cast<float>(size) / scale) / 2;
  }
};

inline Vector<double> reals_of(const NodeCall& call, const Var& x) {
  Vector<double> values;
  for (const Number value : x ? call.numbers(x) : Vector<Number>()) values.push_back(value.real());
  return values;
}

inline void keep_aspect_ratio(Vector<ResizedAxis>& axes, std::string_view policy) {
  float common = axes[0].scale;
  for (const ResizedAxis& each : axes)
    common = policy == "not_larger" ? std::min(common, each.scale) : std::max(common, each.scale);
  for (ResizedAxis& each : axes) {
    each.scale = common;
    each.size = std::lround(common * static_cast<float>(each.extent));
  }
}

inline Vector<ResizedAxis> resized_axes(const NodeCall& call) {
  const Var x = call.ranked(0, 1);
  const bool is_old = call.node.opset < 11;
  const Ints axes = call.has("axes") ? axes_from_front(call.integers("axes"), x.rank()) : row_major(x.rank());
  const Vector<double> scales =
      call.has("scales") ? call.attribute("scales").proto->reals : reals_of(call, call[is_old ? 1 : 2]);
  const Vector<Element> sizes = call[3] ? call.extents(call[3]) : Vector<Element>();
  const bool crops = call.text("coordinate_transformation_mode", "") == "tf_crop_and_resize";
  const Vector<double> region = crops ? reals_of(call, call[1]) : Vector<double>();
  require(!axes.empty() && scales.size() + sizes.size() == axes.size() && (scales.empty() || sizes.empty()),
          "needs either a scale or a size for each of ", axes.size(), " axes");
  require(!crops || region.size() == 2 * axes.size(), "needs a start and an end of its region for each axis");

  Vector<ResizedAxis> all;
  for (int i = 0; i < axes.size(); ++i) {
    ResizedAxis& each = all.push_back({axes[i], x.shape()[axes[i]], x.shape()[axes[i]]});
    if (crops) each.start = static_cast<float>(region[i]), each.end = static_cast<float>(region[i + axes.size()]);
    if (sizes.empty()) {
      require(scales[i] > 0 && scales[i] * static_cast<double>(each.extent) < 0x1p24, "cannot scale an extent of ",
              each.extent, " by ", scales[i]);
      each.scale = static_cast<float>(scales[i]);
      each.size = static_cast<i64>(each.scale * static_cast<float>(each.extent));
    } else if (!is_same(sizes[i], Element::of(x.length(each.axis)))) {
      each.size = sizes[i].number.bits;
      require(!sizes[i].varies() && each.size >= 0 && each.size < 1 << 24 && each.extent > 0,
              "cannot resize an extent of ", each.extent, " to ", each.size);
      each.scale = static_cast<float>(each.size) / static_cast<float>(each.extent);
    }
  }
  const std::string_view policy = call.text("keep_aspect_ratio_policy", "stretch");
  if (!sizes.empty() && policy != "stretch") keep_aspect_ratio(all, policy);
  return all;
}

inline Var nearest_along(const NodeCall& call, const Var& x, const ResizedAxis& resized, const Vector<float>& places) {
  const std::string_view old_rounding = resized.scale < 1 ? "ceil" : "floor";
  const std::string_view rounding =
      call.text("nearest_mode", call.node.opset < 11 ? old_rounding : "round_prefer_floor");
  const i64 times = resized.size / resized.extent;
  bool repeats = times * resized.extent == resized.size;
  Vector<i64> nearest;
  for (const float place : places) {
    const float rounded = rounding == "floor"               ? std::floor(place)
                          : rounding == "ceil"              ? std::ceil(place)
                          : rounding == "round_prefer_ceil" ? std::floor(place + 0.5F)
                                                            : std::ceil(place - 0.5F);
    const i64 position = std::clamp<i64>(Number(rounded).as(DType::i64).bits, 0, resized.extent - 1);
    repeats = repeats && position == nearest.size() / times;
    nearest.push_back(position);
  }
  return repeats ? ops::repeat(x, resized.axis, times, true)
                 : ops::take(x, resized.axis, call.constant(DType::i32, {resized.size}, nearest));
}

inline Var resize(NodeCall& call) {
  const std::string_view mode = call.text("mode", "nearest");
  const std::string_view mapping =
      call.text("coordinate_transformation_mode", call.node.opset < 11 ? "asymmetric" : "half_pixel");
  Var x = mode == "nearest" ? call[0] : ops::cast(call[0], computed_as(float_for(call[0].dtype())));
  Var is_outside;
  for (const ResizedAxis& each : resized_axes(call)) {
    if (each.scale == 1 && each.start == 0 && each.end == 1) continue;
    require(!x.length(each.axis).varies() && each.extent > 0, "resizes a bounded or an empty axis");
    checked_shape(x.shape().with(each.axis, each.size));
    Vector<float> places;
    for (i64 position = 0; position < each.size; ++position) places.push_back(each.source(position, mapping));
    const Var sources = call.constant(mode == "nearest" ? DType::f32 : x.dtype(), {each.size}, places);
    if (mapping == "tf_crop_and_resize") {
      const Var own = ops::along((sources < 0) | (sources > each.extent - 1), each.axis, x.rank());
      is_outside = is_outside ? is_outside | own : own;
    }
    const ops::Filter filter{
        mode == "cubic" ? ops::Interpolation::cubic : ops::Interpolation::linear, call.real("cubic_coeff_a", -0.75),
        call.flag("antialias") ? std::clamp<double>(1 / each.scale, 1, 2 * static_cast<double>(each.extent)) : 1,
        call.flag("exclude_outside")};
    x = mode == "nearest" ? nearest_along(call, x, each, places) : ops::resampled(x, each.axis, sources, filter);
  }
  if (is_outside) x = ops::where(is_outside, call.real("extrapolation_value", 0), x);
  return ops::cast(x, call[0].dtype());
}

inline Var grid_sample(NodeCall& call) {
  const Var x = call.ranked(0, 3, 5);
  const Var grid = call.ranked(1, x.rank(), x.rank());
  require(grid.shape()[0] == x.shape()[0] && grid.shape().back() == x.rank() - 2 && x.shape().slice(2).product() > 0,
          "cannot sample shape ", x.shape(), " at a grid of shape ", grid.shape());
  const std::string_view mode = call.text("mode", "linear");
  const std::string_view outside = call.text("padding_mode", "zeros");
  const ops::Sampling sampling{mode == "nearest"         ? ops::Interpolation::nearest
                               : mode.ends_with("cubic") ? ops::Interpolation::cubic
                                                         : ops::Interpolation::linear,
                               outside == "zeros"    ? ops::Outside::zeros
                               : outside == "border" ? ops::Outside::border
                                                     : ops::Outside::reflection,
                               call.flag("align_corners")};
  const DType real = computed_as(float_for(x.dtype()));
  return ops::cast(ops::grid_sample(ops::cast(x, real), ops::cast(grid, real), sampling), x.dtype());
}

inline Var affine_grid(NodeCall& call) {
  const Var theta = call.working(0);
  const Ints size = checked_shape(call.list("size", 1));
  const int rank = size.size() - 2;
  require(rank >= 2 && theta.shape() == Ints{size[0], rank, rank + 1}, "has a theta of shape ", theta.shape(),
          " for size ", size);
  const auto column = [&](int which) {
    return ops::reshape(ops::slice(theta, 2, which, 1), Ints{size[0]} + Ints::filled(rank, 1) + Ints{rank});
  };
  Var grid = column(rank);
  for (int i = 0; i < rank; ++i) {
    const i64 extent = size[2 + i];
    const Var steps = ops::cast(ops::iota(extent), theta.dtype()) * 2;
    const Var places = call.flag("align_corners") ? steps / std::max<i64>(extent - 1, 1) - 1 : (steps + 1) / extent - 1;
    grid = grid + ops::along(places, 1 + i, rank + 2) * column(rank - 1 - i);
  }
  return ops::cast(grid, call[0].dtype());
}

/// For one axis of RoiAlign, the share that each pixel has in each bin of each region: (region, bin, pixel).
inline Var bin_weights(const NodeCall& call, const Known& regions, int corner, i64 bins, i64 extent) {
  const bool is_centred =
      call.text("coordinate_transformation_mode", call.node.opset < 16 ? "" : "half_pixel") == "half_pixel";
  const Ints shape = checked_shape(Ints{regions.shape[0], bins, extent});
  require(shape.product() < 1 << 28, "has too many regions or bins");
  Vector<float> weights(shape.product());
  for (i64 region = 0; region < shape[0]; ++region) {
    const auto edge = [&](int which) {
      return regions.elements[4 * region + which].number.real() * call.real("spatial_scale", 1) -
             (is_centred ? 0.5 : 0);
    };
    const double width =
        std::max(edge(corner + 2) - edge(corner), is_centred ? std::numeric_limits<double>::lowest() : 1.0) /
        static_cast<double>(bins);
    const double samples =
        call.integer("sampling_ratio", 0) > 0 ? static_cast<double>(call.integer("sampling_ratio")) : std::ceil(width);
    require(samples < 1 << 16, "needs ", samples, " samples in a bin");
    for (i64 bin = 0; bin < bins; ++bin) {
      for (int sample = 0; sample < samples; ++sample) {
        const double place = edge(corner) + width * (static_cast<double>(bin) + (sample + 0.5) / samples);
        if (!(place >= -1 && place <= static_cast<double>(extent))) continue;
        const double inside = std::clamp(place, 0.0, static_cast<double>(extent - 1));
        const auto below = static_cast<i64>(inside);
        float* const row = &weights[(region * bins + bin) * extent];
        row[below] += static_cast<float>((1 - (inside - std::floor(inside))) / samples);
        row[std::min(below + 1, extent - 1)] += static_cast<float>((inside - std::floor(inside)) / samples);
      }
    }
  }
  return ops::cast(from_host(DType::f32, shape, weights.data(), nullptr), computed_as(call[0].dtype()));
}

inline Var roi_align(NodeCall& call) {
  const Var x = ops::cast(call.ranked(0, 4, 4), computed_as(call[0].dtype()));
  const Ref<const Known> regions = call.data_of(call.ranked(1, 2, 2));
  require(regions->shape[1] == 4 && call[2].shape() == Ints{regions->shape[0]} && x.numel() > 0,
          "needs four corners and an image for each region");
  const Var images = ops::rows(x, call.positions(call[2], x, 0));
  const Var by_row = bin_weights(call, *regions, 1, call.integer("output_height", 1), x.shape()[2]);
  const Var by_column = bin_weights(call, *regions, 0, call.integer("output_width", 1), x.shape()[3]);
  return ops::cast(ops::matmul(ops::matmul(ops::unsqueeze(by_row, 1), images), ops::unsqueeze(by_column, 1), true),
                   call[0].dtype());
}

// clang-format off
inline constexpr Operator resizing_operators[] = {
    {"AffineGrid", 20, 2, 2, 1, Bounded::none, "align_corners:i", affine_grid},
    {"GridSample", 16, 2, 2, 1, Bounded::batch,
     "align_corners:i mode:s=nearest|linear|cubic|bilinear|bicubic padding_mode:s=zeros|border|reflection", grid_sample},
    {"Resize", 10, 1, 4, 1, Bounded::any,
     "mode:s=nearest|linear|cubic cubic_coeff_a:f@11 exclude_outside:i@11 extrapolation_value:f@11 antialias:i@18 "
     "axes:I@18 keep_aspect_ratio_policy:s=stretch|not_larger|not_smaller@18 "
     "nearest_mode:s=round_prefer_floor|round_prefer_ceil|floor|ceil@11 coordinate_transformation_mode:s=half_pixel|"
     "half_pixel_symmetric|pytorch_half_pixel|align_corners|asymmetric|tf_half_pixel_for_nn|tf_crop_and_resize@11",
     resize, inputs_from(1)},
    {"RoiAlign", 10, 3, 3, 1, Bounded::none,
     "mode:s=avg output_height:i output_width:i sampling_ratio:i spatial_scale:f "
     "coordinate_transformation_mode:s=half_pixel|output_half_pixel@16", roi_align, inputs_from(1)},
    {"Upsample", 7, 1, 2, 1, Bounded::any, "mode:s=nearest|linear scales:F@7-8", resize, inputs_from(1)},
};
// clang-format on

}  // namespace tinygrad::detail::onnx
