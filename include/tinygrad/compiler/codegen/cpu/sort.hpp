// The CPU tiling of a sort: each task takes rows, and sorts each by a stable, bottom-up merge of positions.
#pragma once

#include "tinygrad/compiler/codegen/cpu/cpu_nest.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// Merges neighbouring sorted runs of `length` positions from `from` into `to`.
inline void emit_merge_pass(FunctionBuilder& builder, Node keys, Node from, Node to, i64 length) {
  const i64 size = buffer_elements(keys);
  const FunctionBuilder::Nest nest(builder);
  const Node start = builder.loop(ceil_div(size, 2 * length)) * (2 * length);
  const Node middle = minimum(start + length, size);
  const Node end = minimum(start + 2 * length, size);
  const Nodes cursors = builder.declare({start, middle}, {0, size});
  const Node place = builder.loop(start, end);

  const auto position_at = [&](Node cursor) { return load(from, minimum(cursor, size - 1)); };
  const auto key_at = [&](Node cursor) {
    return load(keys, builder.graph().make(Op::to_index, {DType::index}, {position_at(cursor)}, {size}));
  };
  const Node left = cursors[0];
  const Node right = cursors[1];
  const Node take_left = (right >= end) | ((left < middle) & (key_at(left) <= key_at(right)));
  builder.assign({load(to, place), left, right},
                 {select(take_left, position_at(left), position_at(right)), select(take_left, left + 1, left),
                  select(take_left, right, right + 1)});
}

inline void emit_sort(const Kernel& kernel, LoopProgram& program) {
  Graph& graph = kernel.graph();
  const Store& store = kernel.stores[0];
  const Node axis = kernel.inner[0];
  const Node key = store.value[0];
  for (const DType dtype : {key.dtype(), DType::i32, DType::i32}) {
    add_scratch(program, graph, dtype, extent_of(axis));
  }
  const Node keys = program.scratch[0];
  Node positions = program.scratch[1];
  Node spare = program.scratch[2];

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

  for_each_element({{load(keys, axis), key}, {load(positions, axis), cast(axis, DType::i32)}});
  for (i64 length = 1; length < extent_of(axis); length *= 2) {
    emit_merge_pass(builder, keys, positions, spare, length);
    std::swap(positions, spare);
  }
  for_each_element({{store.target, load(positions, axis)}});
  builder.finish(program);
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
