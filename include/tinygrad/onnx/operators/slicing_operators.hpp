// ONNX's operators that cut, join, pad and rearrange tensors at places that the host knows.
#pragma once

#include "tinygrad/onnx/operators/shape_operators.hpp"

namespace tinygrad::detail::onnx {

/// `end` may be a length. A bounded axis stays bounded if it is taken from its start.
inline Var sliced(const Var& x, i64 axis, i64 start, const Element& end, i64 step) {
  const Length length = x.length(axis);
  const i64 extent = length.bound;
  if (end.varies()) {
    require(start == 0 && step == 1 && end.is_one_length(), "needs a fixed number where it gets a length");
    require(end.lengths[0].bound <= extent, "may take more than the ", extent, " elements of axis ", axis);
    require_at_most(end.lengths[0], length);
    return end.lengths[0].serial == length.serial ? x : ops::first(x, axis, end.lengths[0]);
  }
  const i64 stop = end.number.bits;
  if (length.varies()) {
    if (start == 0 && step == 1 && stop >= extent) return x;
    const bool takes_last = start == -1 && stop >= extent;
    require(step == 1 && (takes_last || (start == 0 && stop == 1)), "cuts a bounded axis");
    return checked<calls::narrow>(x, Var(start), along(axis), Given(Key::length, {1}));
  }
  require(step != 0, "has a step of 0");
  const auto within = [&](i64 place) { return std::clamp<i64>(place, -extent - 1, extent + 1); };
  // Unlike in Python, a start before the front is the front even when going backward.
  const Selection chosen =
      select_positions({tag::some_positions, std::max(within(start), -extent), within(stop), within(step)}, extent);
  return ops::slice(x, axis, chosen.start, chosen.count, chosen.step);
}

inline Var slice(NodeCall& call) {
  Var x = call[0];
  const Vector<i64> starts = call.list("starts", 1);
  Vector<Element> ends = call[2] ? call.extents(call[2]) : Vector<Element>();
  for (const i64 end : call.integers("ends")) ends.push_back({end});
  const Vector<i64> written = call.list("axes", 3);
  const Ints axes = written.empty() ? row_major(starts.size()) : axes_from_front(written, x.rank());
  const Vector<i64> steps = call[4] ? call.list("steps", 4) : Vector<i64>(starts.size(), 1);
  require(ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
          "needs as many ends, axes and steps as starts");
  for (int i = 0; i < starts.size(); ++i)
    x = sliced(x, axis_from_front(axes[i], x.rank()), starts[i], ends[i], steps[i]);
  return x;
}

inline Var concatenated(const Vector<Var>& parts, i64 axis) {
  Vector<Var> real;
  for (const Var& part : parts) {
    require(part && part.dtype() == parts[0].dtype(), "needs parts of one type");
    // The rule looks for each operand from the first on, so it checks them in pairs.
    if (!real.empty()) checked<calls::cat>(along(axis), parts[0], part);
    real.push_back(part);
  }
  return ops::cat(real, axis_from_front(axis, parts[0].rank()));
}

inline Var split(NodeCall& call) {
  const Var x = call[0];
  const i64 axis = axis_from_front(call.integer("axis", 0), x.rank());
  const i64 extent = x.shape()[axis];
  const i64 count = call.outputs.size();
  require(!x.length(axis).varies(), "cuts a bounded axis");
  require(call.integer("num_outputs", count) == count, "has ", count, " outputs, which num_outputs must be");
  Vector<i64> sizes = call.list("split", 1);
  for (i64 left = extent, even = sizes.empty() ? count : 0; even > 0; --even)
    left -= sizes.push_back(std::min(left, ceil_div(extent, count)));
  require(sizes.size() == count, "needs a size for each of its ", count, " outputs");
  i64 start = 0;
  for (int i = 0; i < count; start += sizes[i++]) {
    require(sizes[i] >= 0 && sizes[i] <= extent - start, "needs sizes that add up to ", extent);
    call.also(i, ops::slice(x, axis, start, sizes[i]));
  }
  require(start == extent, "needs sizes that add up to ", extent);
  return call.outputs[0];
}

/// Positions `before` ahead of the axis to `after` beyond it, mapped back into it.
inline Var padded_from_inside(const Var& x, i64 axis, i64 before, i64 after, std::string_view mode) {
  const i64 extent = x.shape()[axis];
  require(extent > 0, "cannot pad an empty axis with its own elements");
  const Var place = ops::iota(extent + before + after, DType::i64) - before;
  if (mode == "edge" || extent == 1) return ops::take(x, axis, ops::clamp(place, 0, extent - 1));
  if (mode == "wrap") return ops::take(x, axis, ops::mod(place, extent));
  return ops::take(x, axis, extent - 1 - ops::abs(ops::mod(place, 2 * extent - 2) - (extent - 1)));
}

inline Var pad(NodeCall& call) {
  Var x = call[0];
  const Vector<i64> widths = call.list("pads", 1);
  const Ints axes = call[3] ? axes_from_front(call.list("axes", 3), x.rank()) : row_major(x.rank());
  require(widths.size() == 2 * axes.size(), "needs two pads for each of ", axes.size(), " axes");
  const std::string_view mode = call.text("mode", "constant");
  Var value = call.has("value")                ? Var(call.real("value", 0))
              : call[2] && call[2].numel() > 0 ? checked<calls::reshape>(call[2], Given(Key::shape))
                                               : Var();
  if (const Ref<const Known> known = value ? call.run.folder.known(value) : Ref<const Known>();
      known && known->elements[0].number.bits == 0)
    value = {};
  for (int i = 0; i < axes.size(); ++i) {
    const i64 axis = axes[i];
    const i64 before = widths[i];
    const i64 after = widths[i + axes.size()];
    if (before == 0 && after == 0) continue;
    require(!x.length(axis).varies(), "pads a bounded axis");
    require(Number(before).fits(DType::i32) && Number(after).fits(DType::i32), "has pads beyond 2^31");
    checked_shape(x.shape().with(axis, x.shape()[axis] + before + after));
    if (mode == "constant") {
      x = ops::pad(x, Ints::filled(2 * (x.rank() - 1 - static_cast<int>(axis)), 0) + Ints{before, after}, value);
      continue;
    }
    const i64 kept = x.shape()[axis] + std::min<i64>(before, 0) + std::min<i64>(after, 0);
    x = ops::slice(x, axis, std::max<i64>(-before, 0), std::max<i64>(kept, 0));
    x = padded_from_inside(x, axis, std::max<i64>(before, 0), std::max<i64>(after, 0), mode);
  }
  return x;
}

inline Var center_crop_pad(NodeCall& call) {
  Var x = call[0];
  const Ints axes = call.has("axes") ? axes_from_front(call.integers("axes"), x.rank()) : row_major(x.rank());
  const Ints wanted = checked_shape(call.list("shape", 1));
  require(wanted.size() == axes.size(), "needs an extent for each of ", axes.size(), " axes");
  for (int i = 0; i < axes.size(); ++i) x = ops::slice(x, axes[i], (x.shape()[axes[i]] - wanted[i]) / 2, wanted[i]);
  return x;
}

inline Var tile(NodeCall& call) {
  Var x = call[0];
  const Vector<Element> times = call.extents(call[1]);
  require(times.size() == x.rank(), "needs a count for each of ", x.rank(), " axes");
  Vector<Element> spread(times.size(), Element{1});
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.shape()[axis] == 1) {
      spread[axis] = times[axis];
    } else if (!is_same(times[axis], {1})) {
      require(!times[axis].varies() && !x.length(axis).varies(), joins_a_bounded_axis);
      checked_shape(Ints{x.numel(), times[axis].number.bits});
      x = ops::repeat(x, axis, times[axis].number.bits, false);
    }
  }
  return expanded(x, spread);
}

inline Var trilu(NodeCall& call) {
  const i64 offset = std::clamp<i64>(call[1] ? call.whole_number(1) : 0, -INT32_MAX, INT32_MAX);
  return ops::triangle(call.ranked(0, 2), offset, !call.flag("upper", true));
}

inline i64 block_size_of(const NodeCall& call) {
  const i64 size = call.integer("blocksize");
  require(size > 0 && size < 1 << 15, "has the blocksize ", size);
  return size;
}

/// Through a view of `parts`, whose axes then go in `order`. The batch stays first.
inline Var regrouped(const Var& x, const Ints& parts, const Ints& order, const Ints& extents) {
  require(parts.product() == x.shape().slice(1).product(), "has a blocksize that does not divide shape ", x.shape());
  const Ints batch{x.shape()[0]};
  return ops::reshape(ops::permute(ops::reshape(x, batch + parts), order), batch + extents);
}

inline Var depth_to_space(NodeCall& call) {
  const Ints from = call.ranked(0, 4, 4).shape();
  const i64 block = block_size_of(call);
  const i64 channels = from[1] / (block * block);
  const Ints to{channels, from[2] * block, from[3] * block};
  if (call.text("mode", "DCR") == "DCR")
    return regrouped(call[0], {block, block, channels, from[2], from[3]}, {0, 3, 4, 1, 5, 2}, to);
  return regrouped(call[0], {channels, block, block, from[2], from[3]}, {0, 1, 4, 2, 5, 3}, to);
}

inline Var space_to_depth(NodeCall& call) {
  const Ints from = call.ranked(0, 4, 4).shape();
  const i64 block = block_size_of(call);
  return regrouped(call[0], {from[1], from[2] / block, block, from[3] / block, block}, {0, 3, 5, 1, 2, 4},
                   {from[1] * block * block, from[2] / block, from[3] / block});
}

// clang-format off
inline constexpr Operator slicing_operators[] = {
    {"CenterCropPad", 18, 2, 2, 1, Bounded::none, "axes:I", center_crop_pad},
    {"Concat", 4, 1, Operator::any, 1, Bounded::any, "axis:i",
     [](NodeCall& call) { return concatenated(call.inputs, call.integer("axis")); }},
    {"DepthToSpace", 1, 1, 1, 1, Bounded::batch, "blocksize:i mode:s=DCR|CRD@11", depth_to_space},
    {"Pad", 2, 1, 4, 1, Bounded::any, "mode:s=constant|reflect|edge|wrap pads:I@2-10 value:f@2-10", pad, inputs_from(1)},
    {"Slice", 1, 1, 5, 1, Bounded::any, "starts:I@1-9 ends:I@1-9 axes:I@1-9", slice},
    {"SpaceToDepth", 1, 1, 1, 1, Bounded::batch, "blocksize:i", space_to_depth},
    {"Split", 2, 1, 2, Operator::any, Bounded::any, "axis:i split:I@2-12 num_outputs:i@18", split},
    {"Tile", 6, 2, 2, 1, Bounded::any, "", tile},
    {"Trilu", 14, 1, 2, 1, Bounded::any, "upper:i", trilu},
};
// clang-format on

}  // namespace tinygrad::detail::onnx
