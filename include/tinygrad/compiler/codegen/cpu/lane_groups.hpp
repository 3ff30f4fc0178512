// What the CPU tilings walk a kernel with: an axis cut into vectors.
#pragma once

#include <cmath>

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

/// Makes the function an entry with `count` tasks, and gives the number of each. Threads take runs of neighbouring
/// tasks, and limits leave only the first ones with work. So the tasks of a kernel that has limits are interleaved.
inline Node start_tasks(FunctionBuilder& builder, const Kernel& kernel, i64 count) {
  if (!kernel.is_limited(kernel.outer)) return builder.task(count);
  const auto side = static_cast<i64>(std::sqrt(static_cast<double>(count)));
  const Node task = builder.task(round_up(count, side));
  const Node interleaved = task % side * ceil_div(count, side) + task / side;
  builder.when(interleaved < count);
  return builder.declare({interleaved}, {0, count - 1})[0];
}

/// The points of `axis` at which no load is in the padding because of that axis alone.
inline Bounds interior_of(const Kernel& kernel, Node axis) {
  Bounds interior = axis->bounds;
  Nodes masks;
  for (const Node access : kernel.find(Op::load)) masks.push_back(access.mask());
  for (const Node test : reachable(masks)) {
    if (test->op != Op::less || test[0].dtype() != DType::index) continue;
    const Sum difference(test[0]);
    if (difference.terms.size() != 1 || difference.terms[0].atom != axis) continue;
    const i64 factor = difference.terms[0].factor;
    if (factor > 0) interior.high = std::min(interior.high, (-difference.constant - 1) / factor);
    if (factor < 0) interior.low = std::max(interior.low, difference.constant / -factor + 1);
  }
  return interior;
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
  Node end = {};                   ///< of the points that are needed, if that is not all
  Optional<Bounds> interior = {};  ///< gets code of its own, whose bounds decide the masks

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
    const Node needed = end ? point(end) : builder.index(extent);
    if (extent >= step) {
      const FunctionBuilder::Nest nest(builder);
      const Node groups = minimum((needed + (step - 1)) / step, extent / step);
      const Node group = builder.loop_piece(piece, ceil_div(length, step), groups);
      const Bounds inner = interior ? Bounds{ceil_div(interior->low, step), (interior->high + 1) / step - 1} : Bounds();
      const i64 inner_count = inner.high - inner.low + 1;
      if (interior && width > 1 && inner_count < extent / step && 2 * inner_count >= extent / step) {
        const Node is_inner = (group >= inner.low) & (group <= inner.high);
        {
          const FunctionBuilder::Nest inside(builder);
          builder.when(is_inner);
          body(groups_from(builder.declare({group}, inner)[0] * step, step));
        }
        builder.when(~is_inner);
      }
      body(groups_from(group * step, step));
    }
    if (extent % step != 0) {
      const FunctionBuilder::Nest nest(builder);
      builder.when(equal(piece, (extent - 1) / length) & (needed > extent / step * step));
      body(groups_from(builder.index(extent / step * step), extent % step));
    }
  }

  /// Performs `stores` at each point.
  void store(FunctionBuilder& builder, const Point& point, const Vector<Store>& stores) const {
    AxisPiece{axis, piece, length, width, 1, end}.for_each(builder, point, [&](const LaneGroups& lane_groups) {
      Lanes(builder.graph(), width, lane_groups[0].count).store(builder, lane_groups[0].point(stores));
    });
  }
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
