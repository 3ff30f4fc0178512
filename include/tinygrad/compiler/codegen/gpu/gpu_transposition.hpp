// The GPU tiling of a map that reads along one axis and writes along another. A group turns a square of such operands
// in shared memory, so that it does both in whole lines.
#pragma once

#include "tinygrad/compiler/codegen/gpu/shared_tile.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

struct Turning {
  static constexpr int threads = 64;

  int axis;  ///< along which the operands lie, by position
  int side;
};

inline TileShape square_for(Node access, int side) {
  return {.dtype = access.dtype(), .lines = side, .length = side, .padding = 1};
}

/// The loads that lie along the turning's axis, as many as have room.
inline Nodes turned_loads(const Kernel& kernel, const Turning& turning, const Target& target) {
  Nodes loads;
  i64 room = std::min<i64>(target.shared_bytes, 32 << 10);
  for (const Node access : kernel.find(Op::load)) {
    const bool is_turned = stride_along(access.address(), kernel.outer[turning.axis]) == 1 &&
                           stride_along(access.address(), kernel.outer.back()).value_or(0) > 1;
    if (is_turned && (room -= square_for(access, turning.side).bytes()) >= 0) loads.push_back(access);
  }
  return loads;
}

/// Nothing unless both axes are long enough to fill most of a square.
inline Optional<Turning> choose_turning(const Kernel& kernel, const Target& target) {
  constexpr i64 least_extent = 24;
  if (kernel.form != Form::map || kernel.outer.empty() || extent_of(kernel.outer.back()) < least_extent)
    return std::nullopt;
  for (int axis = 0; axis + 1 < kernel.outer.size(); ++axis) {
    const Nodes loads = turned_loads(kernel, {axis, 32}, target);
    const i64 shorter = std::min(extent_of(kernel.outer[axis]), extent_of(kernel.outer.back()));
    if (loads.empty() || shorter < least_extent) continue;
    const bool is_narrow = all_of(loads, [](Node access) { return bytes_of(access.dtype()) <= 2; });
    return Turning{axis, is_narrow && shorter >= 64 ? 64 : 32};
  }
  return std::nullopt;
}

inline void emit_transposition(const GpuJob& job, const Turning& turning) {
  const Kernel& kernel = job.kernel;
  const Node down = kernel.outer[turning.axis];
  const Node across = kernel.outer.back();
  Nodes others(kernel.outer.begin(), kernel.outer.end() - 1);
  others.erase(turning.axis);
  const int side = turning.side;
  const i64 squares_down = ceil_div(extent_of(down), side);
  const i64 squares_across = ceil_div(extent_of(across), side);

  ThreadWriter writer(kernel.graph(), job.name, job.target);
  const Node task = writer.task(volume(others) * squares_down * squares_across);
  const Node thread = writer.thread(Turning::threads);
  const Point batch = Point().with_flat(others, task / (squares_down * squares_across));
  const MatrixIndex corner{task / squares_across % squares_down * side, task % squares_across * side};
  const auto point_at = [&](Node row, Node column) {
    return batch.with(down, corner.row + row)
        .with(across, corner.column + column)
        .only_if((corner.row + row < extent_of(down)) & (corner.column + column < extent_of(across)));
  };
  writer.when(point_at(writer.index(0), writer.index(0))(kernel.is_live(kernel.outer)));

  const Nodes loads = turned_loads(kernel, turning, job.target);
  Vector<SharedTile> squares;
  for (const Node access : loads) {
    squares.push_back(SharedTile(job, writer, thread, square_for(access, side)));
    squares.back().fill([&](Node column, Node row) { return point_at(row, column)(access); });
  }
  writer.barrier();

  const int width = side / 8;
  const Node row = writer.loop(side / 8, work_of(kernel.nodes()) < 40 ? 4 : 1) * 8 + thread / 8;
  Vector<Store> stores;
  for (int lane = 0; lane < width; ++lane) {
    const Node column = thread % 8 * width + lane;
    Point point = point_at(row, column);
    for (int i = 0; i < loads.size(); ++i) point = point.with(loads[i], squares[i].at(column, row));
    for (const Store& store : kernel.stores)
      stores.push_back({point_at(row, column)(store.target), point(store.value)});
  }
  writer.store(stores);
  writer.finish(job.program);
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
