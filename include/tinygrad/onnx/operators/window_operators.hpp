// ONNX's convolutions and poolings.
#pragma once

#include "tinygrad/graph/ops/convolution.hpp"
#include "tinygrad/onnx/operators/reducing_operators.hpp"

namespace tinygrad::detail::onnx {

/// An attribute with `count` values of at least `least`, which is also their default.
inline Ints window_list(const NodeCall& call, std::string_view name, int count, i64 least) {
  const Vector<i64> values = call.integers(name, Vector<i64>(count, least));
  const bool fit = all_of(values, [&](i64 value) { return value >= least && value < 1 << 24; });
  require(values.size() == count && fit, "needs ", count, " ", name, " from ", least, " to 2^24");
  return Ints(values);
}

/// Without what `auto_pad` adds.
inline ops::Sliding sliding_with(const NodeCall& call, const Ints& taps) {
  const int rank = taps.size();
  require(!call.has("kernel_shape") || window_list(call, "kernel_shape", rank, 1) == taps,
          "has a kernel_shape that its weight does not have");
  const Ints pads = window_list(call, "pads", 2 * rank, 0);
  require(call.text("auto_pad", "NOTSET") == "NOTSET" || pads == Ints::filled(2 * rank, 0),
          "has both pads and auto_pad");
  return {taps, window_list(call, "strides", rank, 1), window_list(call, "dilations", rank, 1), pads.slice(0, rank),
          pads.slice(rank)};
}

inline bool pads_to_same(const NodeCall& call) { return call.text("auto_pad", "").starts_with("SAME"); }

/// The part of `total` that goes before an axis.
inline i64 leading_share(const NodeCall& call, i64 total) {
  return call.text("auto_pad", "") == "SAME_UPPER" ? total / 2 : total - total / 2;
}

inline ops::Sliding sliding_over(const NodeCall& call, const Var& x, const Ints& taps) {
  ops::Sliding sliding = sliding_with(call, taps);
  for (int i = 0; i < taps.size() && pads_to_same(call); ++i) {
    const i64 extent = x.shape()[2 + i];
    const i64 total =
        std::max<i64>((ceil_div(extent, sliding.steps[i]) - 1) * sliding.steps[i] + sliding.reach(i) - extent, 0);
    sliding.before[i] = leading_share(call, total);
    sliding.after[i] = total - sliding.before[i];
  }
  return sliding;
}

template <class Operation>
Var convolved(const NodeCall& call, const Var& x, const Var& filter, const Var& bias, const ops::Sliding& sliding) {
  Ints pairs;
  for (int i = sliding.rank() - 1; i >= 0; --i) pairs = pairs + Ints{sliding.before[i], sliding.after[i]};
  return checked<Operation>(x, filter, bias, Given(Key::stride, sliding.steps), Given(Key::dilation, sliding.dilations),
                            Given(Key::padding, pairs), Given(Key::groups, {call.integer("group", 1)}));
}

inline Ints taps_of(const Var& x, const Var& filter) {
  require(x.rank() >= 3 && x.rank() <= 5 && filter.rank() == x.rank(),
          "needs an image and a weight of 3 to 5 axes, got shapes ", x.shape(), " and ", filter.shape());
  return filter.shape().slice(2);
}

inline Var convolution(const NodeCall& call, const Var& x, const Var& filter, const Var& bias) {
  return convolved<calls::conv2d>(call, x, filter, bias, sliding_over(call, x, taps_of(x, filter)));
}

inline Var transposed_convolution(NodeCall& call) {
  ops::Sliding sliding = sliding_with(call, taps_of(call[0], call[1]));
  const Ints added = window_list(call, "output_padding", sliding.rank(), 0);
  Ints wanted = checked_shape(call.integers("output_shape"));
  if (wanted.size() == call[0].rank()) wanted = wanted.slice(2);
  require(wanted.empty() || wanted.size() == sliding.rank(), "needs an output_shape of ", sliding.rank(), " extents");
  for (int i = 0; i < sliding.rank(); ++i) {
    const i64 extent = call[0].shape()[2 + i];
    if (!wanted.empty() || pads_to_same(call)) {
      const i64 whole = (extent - 1) * sliding.steps[i] + sliding.reach(i) + added[i];
      const i64 total = whole - (wanted.empty() ? extent * sliding.steps[i] : wanted[i]);
      sliding.before[i] = leading_share(call, std::max<i64>(total, 0));
      sliding.after[i] = total - sliding.before[i];
    }
    sliding.after[i] -= added[i];
  }
  return convolved<calls::conv_transpose2d>(call, call[0], call[1], call[2], sliding);
}

struct Pooling {
  explicit Pooling(const NodeCall& call)
      : sliding(sliding_over(call, call.ranked(0, 3, 5),
                             window_list(call, "kernel_shape", call.ranked(0, 3, 5).rank() - 2, 1))),
        shape(call[0].shape()),
        taps(Ints::counting(shape.size(), shape.size() + sliding.rank())) {
    require(call.has("kernel_shape"), "needs the attribute kernel_shape");
    for (int i = 0; i < sliding.rank(); ++i) {
      shape[2 + i] = sliding.positions(i, shape[2 + i], call.flag("ceil_mode") && !pads_to_same(call));
      require(shape[2 + i] > 0, "has a window that does not fit in shape ", call[0].shape());
    }
    checked_shape(shape + sliding.taps);
  }

  [[nodiscard]] Var sums(const Var& x) const { return ops::sum(ops::pool_windows(x, sliding, shape), taps, false); }

  ops::Sliding sliding;
  Ints shape;
  Ints taps;  ///< the axes of the windows
};

/// Its positions count through all of the input.
inline Var max_pool(NodeCall& call) {
  const Pooling pooling(call);
  const Var x = call[0];
  if (call.wants(1)) {
    const Ints image = x.shape().slice(2);
    Var place = ops::cast(ops::max_pool_positions(x, pooling.sliding, pooling.shape), DType::i64);
    if (call.flag("storage_order")) {
      Var by_columns = 0;
      for (int i = image.size() - 1; i >= 0; --i)
        by_columns = by_columns * image[i] + ops::mod(ops::floor_div(place, image.slice(i + 1).product()), image[i]);
      place = by_columns;
    }
    call.also(1, place + ops::cast(ops::position_among(x, {0, 1}), DType::i64) * image.product());
  }
  return ops::max_pool(x, pooling.sliding, pooling.shape);
}

inline Var average_pool(NodeCall& call) {
  const Pooling pooling(call);
  const ops::Sliding& sliding = pooling.sliding;
  const bool counts_padding = call.flag("count_include_pad");
  Var count = 1;
  for (int i = 0; i < sliding.rank(); ++i) {
    const Var places = ops::unsqueeze(ops::iota(pooling.shape[2 + i], DType::i64), 1) * sliding.steps[i] +
                       ops::iota(sliding.taps[i], DType::i64) * sliding.dilations[i] - sliding.before[i];
    const Var counts = (places >= (counts_padding ? -sliding.before[i] : 0)) &
                       (places < call[0].shape()[2 + i] + (counts_padding ? sliding.after[i] : 0));
    Var own = ops::along(ops::sum(counts, {1}, false), 2 + i, pooling.shape.size());
    if (const Ref<const Known> known = call.run.folder.known(own)) own = tensor_with(*known);
    count = count * ops::cast(own, computed_as(call[0].dtype()));
  }
  return ops::cast(pooling.sums(call.working(0)) / count, call[0].dtype());
}

inline Var lp_pool(NodeCall& call) {
  const Pooling pooling(call);
  return ops::cast(ops::norm(ops::pool_windows(as_real(call.working(0)), pooling.sliding, pooling.shape), pooling.taps,
                             false, call.integer("p", 2)),
                   call[0].dtype());
}

inline Ints image_axes(const NodeCall& call) { return Ints::counting(2, call.ranked(0, 2).rank()); }

inline Var max_unpool(NodeCall& call) {
  const Var x = call.ranked(0, 3, 5);
  const ops::Sliding sliding = sliding_with(call, window_list(call, "kernel_shape", x.rank() - 2, 1));
  Ints shape = x.shape();
  for (int i = 0; i < sliding.rank(); ++i)
    shape[2 + i] = (shape[2 + i] - 1) * sliding.steps[i] + sliding.taps[i] - sliding.before[i] - sliding.after[i];
  shape = call[2] ? checked_shape(call.list("output_shape", 2)) : checked_shape(shape);
  const Var flat = ops::zeros({shape.product()}, x.dtype());
  require(call[1].shape() == x.shape(), "needs an index for each element");
  return ops::reshape(
      checked<calls::scatter>(flat, call.positions(ops::flatten(call[1]), flat, 0), ops::flatten(x), along(0)), shape);
}

inline Var col2im(NodeCall& call) {
  const Var x = call.ranked(0, 3, 3);
  const Ints image = checked_shape(call.list("image_shape", 1));
  const ops::Sliding sliding = sliding_with(call, checked_shape(call.list("block_shape", 2)));
  require(sliding.rank() == image.size() && sliding.taps.product() > 0, "needs a block with as many axes as its image");
  const Ints front{x.shape()[0], x.shape()[1] / sliding.taps.product()};
  Ints positions;
  Vector<Window> windows = ops::whole_axes(2);
  for (int i = 0; i < sliding.rank(); ++i) {
    positions.push_back(std::max<i64>(sliding.positions(i, image[i]), 0));
    windows.push_back({-sliding.before[i], sliding.steps[i], sliding.taps[i], sliding.dilations[i]});
  }
  const Var blocks = checked<calls::reshape>(x, Given(Key::shape, front + sliding.taps + positions));
  const Ints order = Ints{0, 1} + Ints::counting(2 + image.size(), blocks.rank()) + Ints::counting(2, 2 + image.size());
  return ops::cast(ops::fold(ops::permute(blocks, order), encode(windows), front + image), x.dtype());
}

#define TINYGRAD_ONNX_WINDOW "auto_pad:s=NOTSET|VALID|SAME_UPPER|SAME_LOWER kernel_shape:I pads:I strides:I "
inline constexpr std::string_view convolution_attributes = TINYGRAD_ONNX_WINDOW "dilations:I group:i";

// clang-format off
inline constexpr Operator window_operators[] = {
    {"AveragePool", 7, 1, 1, 1, Bounded::batch, TINYGRAD_ONNX_WINDOW "count_include_pad:i ceil_mode:i@10 dilations:I@19",
     average_pool},
    {"Col2Im", 18, 3, 3, 1, Bounded::none, "dilations:I pads:I strides:I", col2im},
    {"Conv", 1, 2, 3, 1, Bounded::batch, convolution_attributes,
     [](NodeCall& call) { return convolution(call, call[0], call[1], call[2]); }},
    {"ConvTranspose", 1, 2, 3, 1, Bounded::batch,
     TINYGRAD_ONNX_WINDOW "dilations:I group:i output_padding:I output_shape:I", transposed_convolution},
    {"GlobalAveragePool", 1, 1, 1, 1, Bounded::any, "",
     [](NodeCall& call) { return ops::cast(average(call.working(0), image_axes(call), true), call[0].dtype()); }},
    {"GlobalLpPool", 2, 1, 1, 1, Bounded::any, "p:i", [](NodeCall& call) {
       return ops::cast(ops::norm(as_real(call.working(0)), image_axes(call), true, call.integer("p", 2)), call[0].dtype());
     }},
    {"GlobalMaxPool", 1, 1, 1, 1, Bounded::any, "", [](NodeCall& call) { return ops::max(call[0], image_axes(call)); }},
    {"LpPool", 2, 1, 1, 1, Bounded::batch, TINYGRAD_ONNX_WINDOW "p:i ceil_mode:i@18 dilations:I@18", lp_pool},
    {"MaxPool", 1, 1, 1, 2, Bounded::batch, TINYGRAD_ONNX_WINDOW "storage_order:i@8 ceil_mode:i@10 dilations:I@10",
     max_pool},
    {"MaxUnpool", 9, 2, 3, 1, Bounded::none, "kernel_shape:I pads:I strides:I", max_unpool},
};
// clang-format on
#undef TINYGRAD_ONNX_WINDOW

}  // namespace tinygrad::detail::onnx
