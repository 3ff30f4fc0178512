// The CPU tiling of a sort: each task takes rows, and sorts each by a stable, bottom-up merge. In a short
// row each key counts those that come before it instead, which takes more steps, but in vectors.
#pragma once

#include "tinygrad/compiler/codegen/cpu/cpu_nest.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// A row in scratch. Keys move with their positions, so that a merge waits for one load in each step, not two.
struct SortedRuns {
  Node keys;
  Node positions;
};

/// The writes that move the element at `left`, or else the one at `right`, to `place`.
inline Vector<Store> moved(const SortedRuns& from, const SortedRuns& to, Node take_left, Node left, Node right,
                           Node place) {
  const auto chosen = [&](Node buffer) { return select(take_left, load(buffer, left), load(buffer, right)); };
  return {{load(to.keys, place), chosen(from.keys)}, {load(to.positions, place), chosen(from.positions)}};
}

/// Merges each whole pair of runs from both ends at once. The two chains overlap, and neither can run out of a run.
inline void emit_whole_merges(FunctionBuilder& builder, const SortedRuns& from, const SortedRuns& to, i64 length) {
  const i64 size = buffer_elements(from.keys);
  if (size < 2 * length) return;
  const FunctionBuilder::Nest nest(builder);
  const Node start = builder.loop(size / (2 * length)) * (2 * length);
  const Node last = start + (2 * length - 1);
  // How many each end has taken from the run that it prefers on a tie.
  const Nodes taken = builder.declare({builder.index(0), builder.index(0)}, {0, length});
  const Node step = builder.loop(length);

  const Node low_left = start + taken[0];
  const Node low_right = start + length + step - taken[0];
  const Node high_right = last - taken[1];
  const Node high_left = last - length - step + taken[1];
  const Node low_takes_left = load(from.keys, low_left) <= load(from.keys, low_right);
  const Node high_takes_left = load(from.keys, high_left) > load(from.keys, high_right);
  Vector<Store> writes = moved(from, to, low_takes_left, low_left, low_right, start + step);
  writes.append(moved(from, to, high_takes_left, high_left, high_right, last - step));
  writes.append({{taken[0], select(low_takes_left, taken[0] + 1, taken[0])},
                 {taken[1], select(high_takes_left, taken[1], taken[1] + 1)}});
  write(builder, writes);
}

/// Merges what the whole pairs leave: one run, or a run and a shorter one.
inline void emit_last_merge(FunctionBuilder& builder, const SortedRuns& from, const SortedRuns& to, i64 length) {
  const i64 size = buffer_elements(from.keys);
  const i64 start = size / (2 * length) * (2 * length);
  if (start == size) return;
  const FunctionBuilder::Nest nest(builder);
  const i64 middle = std::min(start + length, size);
  const Nodes cursors = builder.declare({builder.index(start), builder.index(middle)}, {0, size});
  const Node place = builder.loop(builder.index(start), builder.index(size));

  const Node left = minimum(cursors[0], size - 1);
  const Node right = minimum(cursors[1], size - 1);
  const Node take_left =
      (cursors[1] >= size) | ((cursors[0] < middle) & (load(from.keys, left) <= load(from.keys, right)));
  Vector<Store> writes = moved(from, to, take_left, left, right, place);
  writes.append({{cursors[0], select(take_left, cursors[0] + 1, cursors[0])},
                 {cursors[1], select(take_left, cursors[1], cursors[1] + 1)}});
  write(builder, writes);
}

/// Fills `ranks` with the place of each of `keys` along `axis`.
inline void emit_counting(FunctionBuilder& builder, Node keys, Node ranks, Node axis, int width) {
  const AxisPiece whole{axis, builder.index(0), extent_of(axis), width, 1};
  whole.for_each(builder, {}, [&](const LaneGroups& lane_groups) {
    Lanes lanes(builder.graph(), width, lane_groups[0].count);
    const Node position = lane_groups[0].point(axis);
    const Node first = lanes.at_lane(position, 0);
    const Nodes kept = builder.declare({lanes.vector(load(keys, position)), lanes.vector(constant_like(ranks, 0))});
    const Node own = extract(kept[0], lanes.lane());
    const Node rank = extract(kept[1], lanes.lane());
    // Outside the vector's own stretch, a tie goes the same way in all lanes.
    const Node ends[] = {builder.index(0), first, first + lane_groups[0].count, builder.index(extent_of(axis))};
    for (int stretch = 0; stretch < 3; ++stretch) {
      const FunctionBuilder::Nest nest(builder);
      const Node other = builder.loop(ends[stretch], ends[stretch + 1]);
      const Node key = load(keys, other);
      const Node comes_before[] = {key <= own, (key < own) | (equal(key, own) & (other < position)), key < own};
      builder.assign({kept[1]}, {lanes.vector(rank + cast(comes_before[stretch], DType::i32))});
    }
    lanes.store(builder, {{load(ranks, position), rank}});
  });
}

inline void emit_sort(const Kernel& kernel, int width, LoopProgram& program) {
  Graph& graph = kernel.graph();
  const Store& store = kernel.stores[0];
  const Node axis = kernel.inner[0];
  const Node key = store.value[0];
  const auto new_runs = [&] {
    return SortedRuns{add_scratch(program, graph, key.dtype(), extent_of(axis)),
                      add_scratch(program, graph, DType::i32, extent_of(axis))};
  };
  SortedRuns runs = new_runs();
  SortedRuns spare = new_runs();

  FunctionBuilder builder(graph, "run");
  Lanes scalar(graph, 1, 1);
  const i64 rows = volume(kernel.outer);
  const i64 rows_per_task = ceil_div(task_points_for(kernel), 16);
  const Node task = start_tasks(builder, kernel, ceil_div(rows, rows_per_task));
  const Point row = Point().with_flat(kernel.outer, builder.loop_piece(task, rows_per_task, rows));
  builder.when(row(kernel.is_live(kernel.outer)));
  const auto for_each_element = [&](const Vector<Store>& stores) {
    const FunctionBuilder::Nest nest(builder);
    scalar.store(builder, row.with_loops(builder, kernel.inner)(stores));
  };

  constexpr i64 most_counted_vectors = 16;
  if (width > 1 && extent_of(axis) <= most_counted_vectors * width) {
    for_each_element({{load(runs.keys, axis), key}});
    emit_counting(builder, runs.keys, spare.positions, axis, width);
    const Node rank = graph.make(Op::to_index, {DType::index}, {load(spare.positions, axis)}, {extent_of(axis)});
    for_each_element({{load(runs.positions, rank), cast(axis, DType::i32)}});
  } else {
    for_each_element({{load(runs.keys, axis), key}, {load(runs.positions, axis), cast(axis, DType::i32)}});
    for (i64 length = 1; length < extent_of(axis); length *= 2) {
      emit_whole_merges(builder, runs, spare, length);
      emit_last_merge(builder, runs, spare, length);
      std::swap(runs, spare);
    }
  }
  for_each_element({{store.target, load(runs.positions, axis)}});
  builder.finish(program);
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
