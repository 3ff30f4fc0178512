// The CPU tiling of a contraction: matrix products and all three directions of convolution.
//
//   task (batch, row tiles, column tiles)
//     for each block of k:  pack B, unless a first launch packed all of it
//       for each group of row tiles:  pack A, unless it is read in place or a first launch packed it
//         for each row tile, for each column tile:  prefetch a slice of what comes next; tile
#pragma once

#include <string>

#include "tinygrad/compiler/codegen/cpu/lookahead.hpp"
#include "tinygrad/compiler/codegen/cpu/tile.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

class MatmulTiler {
 public:
  MatmulTiler(const Kernel& kernel, const Matmul& matmul, const MatmulTiling& tiling, LoopProgram& program)
      : kernel_(kernel),
        matmul_(matmul),
        tiling_(tiling),
        program_(program),
        graph_(kernel.graph()),
        k_blocks_(kernel, tiling),
        a_(panels_of(shifts_a(matmul, tiling) ? matmul.a ^ sign_bits : matmul.a, matmul.m, tiling.rows, tiling.shares_a,
                     tiling.packed_row_tiles)),
        b_(panels_of(matmul.b, matmul.n, tiling.columns(), tiling.shares_b, tiling.task_column_tiles)),
        row_pieces_(ceil_div(a_.count(), tiling.task_row_tiles)),
        column_pieces_(ceil_div(b_.count(), tiling.task_column_tiles)) {
    a_.by_rows = packs_by_rows(matmul, k_blocks_.run());
    b_.pads_vectors = true;
    if (workspace_elements_ > 0) {
      const Node workspace = add_workspace(program, graph_, matmul.operand_type(), workspace_elements_);
      program.workspace_format = {matmul.g.size(), tiling.width, tiling.columns(), tiling.segment_length,
                                  tiling.block_segments};
      if (tiling.shares_a) a_.buffer = workspace;
      if (tiling.shares_b) b_.buffer = workspace;
    }
    if (k_blocks_.count() > 1) {
      const i64 task_sums = tiling.task_row_tiles * tiling.task_column_tiles * tiling.rows * tiling.columns();
      earlier_sums_ = add_scratch(program, graph_, matmul.sum_type(), task_sums);
    }
  }

  void emit() {
    if (workspace_elements_ > 0) emit_shared_packing();
    const TileWriter writer(kernel_, matmul_, tiling_, a_.buffer, b_.buffer, earlier_sums_);
    for (const TileSpan& rows : tile_spans(volume(matmul_.m), tiling_.rows)) {
      for (const TileSpan& columns : tile_spans(volume(matmul_.n), tiling_.columns())) {
        variants_.push_back({rows, columns, writer.emit(rows, columns, program_)});
      }
    }
    emit_tasks();
  }

 private:
  struct Variant {
    TileSpan rows;
    TileSpan columns;
    int function;
  };

  /// A first launch packs all of the operand into a workspace, or else each task packs `tiles` of it into scratch.
  [[nodiscard]] Panels panels_of(Node value, const Nodes& axes, i64 side, bool is_shared, i64 tiles) {
    Panels panels{value, axes, side};
    if (is_shared) {
      panels.start = workspace_elements_;
      workspace_elements_ +=
          round_up(volume(matmul_.g) * k_blocks_.count() * panels.count() * tiling_.depth() * side + tiling_.width, 16);
    } else if (tiles > 0) {
      panels.buffer =
          add_scratch(program_, graph_, matmul_.operand_type(), tiles * tiling_.depth() * side + tiling_.width);
    }
    return panels;
  }

  /// The panels that reach to the last point within the limits.
  [[nodiscard]] Node live_count(const Panels& panels) const {
    return (kernel_.live_span(panels.axes) + (panels.side - 1)) / panels.side;
  }

  [[nodiscard]] Node shared_panel(const Panels& panels, Node batch, Node block, Node tile) const {
    return ((batch * k_blocks_.count() + block) * panels.count() + tile) * (tiling_.depth() * panels.side) +
           panels.start;
  }

  void emit_shared_packing() {
    constexpr i64 task_elements = 32768;
    Vector<const Panels*> shared;
    if (tiling_.shares_a) shared.push_back(&a_);
    if (tiling_.shares_b) shared.push_back(&b_);
    const auto per_task = [&](const Panels* panels) {
      return even_piece(panels->count(), task_elements / (tiling_.depth() * panels->side));
    };
    const auto pieces_of = [&](const Panels* panels) { return ceil_div(panels->count(), per_task(panels)); };
    i64 pieces = 0;
    for (const Panels* panels : shared) pieces += pieces_of(panels);

    FunctionBuilder builder(graph_, "pack");
    const Node task = builder.task(volume(matmul_.g) * k_blocks_.count() * pieces);
    const Node batch = task / (pieces * k_blocks_.count());
    const Node block = task / pieces % k_blocks_.count();
    const Point point = Point().with_flat(matmul_.g, batch);
    const bool serves_any_limits = kernel_.packs_b_apart();
    if (!serves_any_limits) builder.when(point(kernel_.is_live(matmul_.g)) & k_blocks_.may_be_live(point, block));
    Node piece = task % pieces;
    for (const Panels* panels : shared) {
      const FunctionBuilder::Nest nest(builder);
      builder.when(within(piece, pieces_of(panels)));
      const Node first = builder.declare({piece}, {0, pieces_of(panels) - 1})[0] * per_task(panels);
      const Node end = serves_any_limits ? builder.index(panels->count()) : live_count(*panels);
      Packer(builder, tiling_, k_blocks_, *panels)
          .emit(point, block, first, minimum(first + per_task(panels), end),
                shared_panel(*panels, batch, block, first));
      piece = piece - pieces_of(panels);
    }
    builder.finish(program_);
  }

  /// One block of k for one task. Rounds are numbered through all tasks, which threads take mostly in order.
  struct Round {
    Node batch;
    Point point;
    Node block;
    Node top;
    Node left;
  };

  [[nodiscard]] Round round_at(Node task, Node block) const {
    const Node batch = task / (row_pieces_ * column_pieces_);
    return {batch, Point().with_flat(matmul_.g, batch), block, task % row_pieces_ * tiling_.task_row_tiles,
            task / row_pieces_ % column_pieces_ * tiling_.task_column_tiles};
  }

  /// The number of this task, and that of the next if it is not simply one more.
  struct Turn {
    Node task;
    Node next;
  };

  /// Where a limit leaves only some pieces of rows, their tasks are spread evenly over all, and keep their order.
  Turn start_task(FunctionBuilder& builder) const {
    const i64 tasks = volume(matmul_.g) * column_pieces_ * row_pieces_;
    const Node task = builder.task(tasks);
    if (!kernel_.is_limited(matmul_.m) || !Number(tasks).fits(DType::i32)) return {task, {}};
    const auto wide = [](Node index) { return cast(index, DType::i64); };
    const Node pieces = wide((live_count(a_) + (tiling_.task_row_tiles - 1)) / tiling_.task_row_tiles);
    const Node number = divide(wide(task) * pieces, row_pieces_);
    builder.when(number < divide(wide(task + 1) * pieces, row_pieces_));
    const auto among_all = [&](Node live) {
      const Node place = divide(live, pieces) * row_pieces_ + apply(Op::rem, live, pieces);
      return graph_.make(Op::to_index, {DType::index}, {select(place < tasks, place, 0)}, {tasks});
    };
    const Nodes found = builder.declare({among_all(number), among_all(number + 1)}, {0, tasks - 1});
    return {found[0], found[1]};
  }

  [[nodiscard]] bool packs_a() const { return a_.buffer && !tiling_.shares_a; }
  [[nodiscard]] i64 row_group() const { return packs_a() ? tiling_.packed_row_tiles : 1; }

  void emit_tasks() {
    FunctionBuilder builder(graph_, "run");
    const auto [task, next_task] = start_task(builder);
    const Round start = round_at(task, builder.index(0));
    builder.when(start.point(kernel_.is_live(matmul_.g)) & (start.top < live_count(a_)) &
                 (start.left < live_count(b_)));
    const Round now = round_at(task, builder.loop(k_blocks_.count()));
    // The first block starts the sums, and the last one runs the epilogue.
    builder.when(k_blocks_.may_be_live(now.point, now.block) | equal(now.block, 0) |
                 equal(now.block, k_blocks_.count() - 1));
    const Node moves_on = (now.block + 1) / k_blocks_.count();
    const Round next = round_at(next_task ? select(moves_on > 0, next_task, task) : task + moves_on,
                                (now.block + 1) % k_blocks_.count());
    const Node bottom = minimum(now.top + tiling_.task_row_tiles, live_count(a_));
    const Node right = minimum(now.left + tiling_.task_column_tiles, live_count(b_));

    if (!tiling_.shares_b)
      Packer(builder, tiling_, k_blocks_, b_).emit(now.point, now.block, now.left, right, builder.index(0));
    const i64 group = row_group();
    const Node first_row = now.top + builder.loop(builder.index(0), (bottom - now.top + (group - 1)) / group) * group;
    const Node end_row = minimum(first_row + group, bottom);
    if (packs_a())
      Packer(builder, tiling_, k_blocks_, a_).emit(now.point, now.block, first_row, end_row, builder.index(0));

    const Node row = first_row + builder.loop(builder.index(0), minimum(bottom - first_row, group));
    const Node column =
        now.left + builder.loop(builder.index(0), minimum(live_count(b_) - now.left, tiling_.task_column_tiles));
    const Node tile_in_round = (row - now.top) * tiling_.task_column_tiles + column - now.left;
    fetch_next_b(builder, next, tile_in_round);
    fetch_next_a(builder, now, next, first_row + group, bottom,
                 (row - first_row) * tiling_.task_column_tiles + column - now.left);

    const Node a_panel = tiling_.shares_a ? shared_panel(a_, now.batch, now.block, row)
                                          : (row - first_row) * (tiling_.depth() * tiling_.rows);
    const Node b_panel = tiling_.shares_b ? shared_panel(b_, now.batch, now.block, column)
                                          : (column - now.left) * (tiling_.depth() * tiling_.columns());
    for (const Variant& variant : variants_) {
      const FunctionBuilder::Nest nest(builder);
      builder.when(variant.rows.has(row) & variant.columns.has(column));
      builder.call(variant.function, {now.batch, row, column, now.block, a_panel, b_panel,
                                      tile_in_round * (tiling_.rows * tiling_.columns())});
    }
    builder.finish(program_);
  }

  /// The group of rows from `row` on, or the next round's first if that is the `bottom`.
  void fetch_next_a(FunctionBuilder& builder, const Round& now, const Round& next, Node row, Node bottom,
                    Node tile) const {
    if (tiling_.shares_a) return;
    const Lookahead ahead(k_blocks_, tiling_, matmul_.a, matmul_.m,
                          volume(matmul_.g) * volume(matmul_.m) * volume(kernel_.inner));
    for (const bool is_last : {false, true}) {
      const FunctionBuilder::Nest nest(builder);
      builder.when(is_last ? row >= bottom : row < bottom);
      const Round& round = is_last ? next : now;
      const OperandBlock block{round.point, round.block, (is_last ? next.top : row) * tiling_.rows,
                               row_group() * tiling_.rows};
      ahead.emit(builder, block, tile, row_group() * tiling_.task_column_tiles);
    }
  }

  void fetch_next_b(FunctionBuilder& builder, const Round& next, Node tile) const {
    const i64 tiles = tiling_.task_row_tiles * tiling_.task_column_tiles;
    if (!tiling_.shares_b) {
      const Lookahead ahead(k_blocks_, tiling_, matmul_.b, matmul_.n,
                            volume(matmul_.g) * volume(matmul_.n) * volume(kernel_.inner));
      return ahead.emit(
          builder,
          {next.point, next.block, next.left * tiling_.columns(), tiling_.task_column_tiles * tiling_.columns()}, tile,
          tiles);
    }
    if (k_blocks_.count() == 1 && row_pieces_ > 1) return;  // The next round mostly has the same block.
    const i64 line = line_bytes / bytes_of(matmul_.operand_type());
    const i64 lines = ceil_div(tiling_.task_column_tiles * tiling_.depth() * tiling_.columns(), line);
    const FunctionBuilder::Nest nest(builder);
    const Node place = shared_panel(b_, next.batch, next.block, next.left) +
                       builder.loop_piece(tile, ceil_div(lines, tiles), lines) * line;
    builder.prefetch({pointer_into(b_.buffer, place)}, Fetch::for_later);
  }

  const Kernel& kernel_;
  const Matmul& matmul_;
  const MatmulTiling& tiling_;
  LoopProgram& program_;
  Graph& graph_;
  KBlocks k_blocks_;
  i64 workspace_elements_ = 0;
  Panels a_;
  Panels b_;
  i64 row_pieces_;
  i64 column_pieces_;
  Node earlier_sums_;
  Vector<Variant> variants_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
