// What the CPU tilings walk a kernel with: an axis cut into vectors.
#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "tinygrad/base/target.hpp"
#include "tinygrad/compiler/codegen/cpu/lanes.hpp"

namespace tinygrad::detail {

inline constexpr i64 line_bytes = 64;

/// As many as fill a register with the type that most of the work is in. A float64 sum of costly float32 terms takes
/// two registers, which costs less than computing the terms at half the width.
inline int lanes_for(const Kernel& kernel, const Target& target) {
  int wide_work = 0;
  int other_work = 0;
  for (const Node node : kernel.nodes()) {
    if (node->axes == 0 || node.dtype() == DType::index) continue;
    (node.dtype() == DType::f64 ? wide_work : other_work) += work_of({node});
  }
  const bool is_mostly_wide = wide_work > 0 && wide_work >= other_work;
  return std::max(target.vector_bytes / (is_mostly_wide ? 8 : 4), 1);
}

/// One vector's worth of points.
struct Strip {
  Point point;
  i64 count;
};

using Strips = std::vector<Strip>;

inline Strips with(Strips strips, Node axis, Node value) {
  for (Strip& strip : strips) strip.point = strip.point.with(axis, value);
  return strips;
}

/// Piece number `piece` of an axis, whose pieces have `length` points, in groups of `vectors` vectors.
struct Stretch {
  Node axis;
  Node piece;
  i64 length;
  int width;
  int vectors;

  /// The axis, counted from the start of the piece.
  [[nodiscard]] Node offset() const { return axis - piece * length; }

  /// A loop over the full groups, and then whatever the last piece has left.
  void for_each(FunctionBuilder& builder, const Point& point, const std::function<void(const Strips&)>& body) const {
    const i64 extent = extent_of(axis);
    const i64 step = i64{width} * vectors;
    const auto strips_from = [&](Node start, i64 points) {
      Strips strips;
      for (i64 done = 0; done < points; done += width) {
        const i64 count = std::min<i64>(width, points - done);
        strips.push_back({point.with(axis, start + done + Lanes(builder.graph(), width, count).lane()), count});
      }
      return strips;
    };
    if (extent >= step) {
      const FunctionBuilder::Nest nest(builder);
      body(strips_from(builder.loop_piece(piece, ceil_div(length, step), extent / step) * step, step));
    }
    if (extent % step != 0) {
      const FunctionBuilder::Nest nest(builder);
      builder.when(equal(piece, (extent - 1) / length));
      body(strips_from(builder.index(extent / step * step), extent % step));
    }
  }

  /// Performs `stores` at each point.
  void store(FunctionBuilder& builder, const Point& point, const std::vector<Store>& stores) const {
    Stretch{axis, piece, length, width, 1}.for_each(builder, point, [&](const Strips& strips) {
      Lanes(builder.graph(), width, strips[0].count).store(builder, strips[0].point(stores));
    });
  }
};

}  // namespace tinygrad::detail
