// What the CPU tilings walk a kernel with: an axis cut into vectors.
#pragma once

#include <algorithm>

#include "tinygrad/base/target.hpp"
#include "tinygrad/compiler/codegen/cpu/lanes.hpp"

TINYGRAD_BEGIN_COLD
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
struct LaneGroup {
  Point point;
  i64 count;
};

using LaneGroups = Vector<LaneGroup>;

inline LaneGroups with(LaneGroups lane_groups, Node axis, Node value) {
  for (LaneGroup& lane_group : lane_groups) lane_group.point = lane_group.point.with(axis, value);
  return lane_groups;
}

/// Piece number `piece` of an axis, whose pieces have `length` points, in groups of `vectors` vectors.
struct AxisPiece {
  Node axis;
  Node piece;
  i64 length;
  int width;
  int vectors;

  /// The axis, counted from the start of the piece.
  [[nodiscard]] Node offset() const { return axis - piece * length; }

  /// A loop over the full groups, and then whatever the last piece has left.
  void for_each(FunctionBuilder& builder, const Point& point, FunctionRef<void(const LaneGroups&)> body) const {
    const i64 extent = extent_of(axis);
    const i64 step = i64{width} * vectors;
    const auto groups_from = [&](Node start, i64 points) {
      LaneGroups lane_groups;
      for (i64 done = 0; done < points; done += width) {
        const i64 count = std::min<i64>(width, points - done);
        lane_groups.push_back({point.with(axis, start + done + Lanes(builder.graph(), width, count).lane()), count});
      }
      return lane_groups;
    };
    if (extent >= step) {
      const FunctionBuilder::Nest nest(builder);
      body(groups_from(builder.loop_piece(piece, ceil_div(length, step), extent / step) * step, step));
    }
    if (extent % step != 0) {
      const FunctionBuilder::Nest nest(builder);
      builder.when(equal(piece, (extent - 1) / length));
      body(groups_from(builder.index(extent / step * step), extent % step));
    }
  }

  /// Performs `stores` at each point.
  void store(FunctionBuilder& builder, const Point& point, const Vector<Store>& stores) const {
    AxisPiece{axis, piece, length, width, 1}.for_each(builder, point, [&](const LaneGroups& lane_groups) {
      Lanes(builder.graph(), width, lane_groups[0].count).store(builder, lane_groups[0].point(stores));
    });
  }
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
