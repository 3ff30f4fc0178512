// The CPU tiling of a contraction: matrix products and all three directions of convolution.
//
//   task (batch, row tiles, column tiles)
//     for each block of k:  pack B, unless a first launch packed all of it
//       for each group of row tiles:  pack A, unless it is read in place
//         for each row tile, for each column tile:  tile
//   tile: accumulate in registers; add the earlier blocks' sums; keep them, or after the last block run the epilogue
#pragma once

#include <string>
#include <vector>

#include "tinygrad/codegen/cpu/packing.hpp"

namespace tinygrad::detail {

class MatmulTiler {
 public:
  MatmulTiler(const Kernel& kernel, const Matmul& matmul, const MatmulTiling& tiling, LoopProgram& program)
      : kernel_(kernel),
        matmul_(matmul),
        tiling_(tiling),
        program_(program),
        graph_(kernel.graph()),
        depth_(kernel, tiling),
        dtype_(matmul.sum.dtype()),
        row_tiles_(ceil_div(volume(matmul.m), tiling.rows)),
        column_tiles_(ceil_div(volume(matmul.n), tiling.columns())) {
    const i64 b_panel = tiling.depth() * tiling.columns();
    if (tiling.shares_b) {
      const i64 elements = volume(matmul.g) * depth_.blocks() * column_tiles_ * b_panel;
      packed_b_ = program.arguments.emplace_back(make_buffer(graph_, count_of(program.arguments), dtype_, elements));
    } else {
      packed_b_ = add_scratch(tiling.task_column_tiles * b_panel);
    }
    if (tiling.packed_row_tiles > 0) packed_a_ = add_scratch(tiling.packed_row_tiles * tiling.depth() * tiling.rows);
    if (depth_.blocks() > 1) {
      earlier_sums_ = add_scratch(tiling.task_row_tiles * tiling.task_column_tiles * tiling.rows * tiling.columns());
    }
  }

  void emit() {
    if (tiling_.shares_b) emit_shared_packing();
    for (const Span& rows : spans(volume(matmul_.m), tiling_.rows)) {
      for (const Span& columns : spans(volume(matmul_.n), tiling_.columns())) {
        variants_.push_back({rows, columns, emit_tile(rows, columns)});
      }
    }
    emit_tasks();
  }

 private:
  /// Tiles `first` to `last` along one side, each `size` long: the full ones, or the short one at the end.
  struct Span {
    i64 first;
    i64 last;
    i64 size;

    [[nodiscard]] Node has(Node tile) const { return (tile >= first) & (tile <= last); }
  };

  struct Variant {
    Span rows;
    Span columns;
    int function;
  };

  /// The parameters of a tile function.
  struct Tile {
    Point batch;
    Node row;
    Node column;
    Node block;
    Node a_panel;  ///< where each starts in its buffer
    Node b_panel;
    Node sums;
    i64 rows;
    i64 columns;
  };

  static std::vector<Span> spans(i64 total, i64 side) {
    std::vector<Span> found;
    if (total >= side) found.push_back({0, total / side - 1, side});
    if (total % side != 0) found.push_back({total / side, total / side, total % side});
    return found;
  }

  Node add_scratch(i64 elements) {
    return program_.scratch.emplace_back(
        make_buffer(graph_, count_of(program_.scratch), dtype_, elements, Space::scratch));
  }

  [[nodiscard]] Panels a_panels() const { return {matmul_.a, matmul_.m, tiling_.rows, packed_a_, false}; }
  [[nodiscard]] Panels b_panels() const { return {matmul_.b, matmul_.n, tiling_.columns(), packed_b_, true}; }

  [[nodiscard]] Node shared_b_panel(Node batch, Node block, Node column) const {
    return ((batch * depth_.blocks() + block) * column_tiles_ + column) * (tiling_.depth() * tiling_.columns());
  }

  void emit_shared_packing() {
    constexpr i64 task_elements = 16384;
    const i64 panels = even_piece(column_tiles_, task_elements / (tiling_.depth() * tiling_.columns()));
    const i64 pieces = ceil_div(column_tiles_, panels);
    FunctionBuilder builder(graph_, "pack");
    const Node task = builder.task(volume(matmul_.g) * depth_.blocks() * pieces);
    const Node batch = task / (pieces * depth_.blocks());
    const Node block = task / pieces % depth_.blocks();
    const Node first = task % pieces * panels;
    Packer(builder, tiling_, depth_, b_panels())
        .emit(Point().with_flat(matmul_.g, batch), block, first, minimum(first + panels, column_tiles_),
              shared_b_panel(batch, block, first));
    builder.finish(program_);
  }

  void emit_tasks() {
    const i64 row_pieces = ceil_div(row_tiles_, tiling_.task_row_tiles);
    const i64 column_pieces = ceil_div(column_tiles_, tiling_.task_column_tiles);
    FunctionBuilder builder(graph_, "run");
    const Node task = builder.task(volume(matmul_.g) * column_pieces * row_pieces);
    const Node batch = task / (row_pieces * column_pieces);
    const Point point = Point().with_flat(matmul_.g, batch);
    const Node top = task % row_pieces * tiling_.task_row_tiles;
    const Node bottom = minimum(top + tiling_.task_row_tiles, row_tiles_);
    const Node left = task / row_pieces % column_pieces * tiling_.task_column_tiles;
    const Node right = minimum(left + tiling_.task_column_tiles, column_tiles_);

    const Node block = builder.loop(depth_.blocks());
    if (!tiling_.shares_b)
      Packer(builder, tiling_, depth_, b_panels()).emit(point, block, left, right, builder.index(0));
    const i64 group = packed_a_ ? tiling_.packed_row_tiles : tiling_.task_row_tiles;
    const Node first_row = top + builder.loop(ceil_div(tiling_.task_row_tiles, group)) * group;
    const Node end_row = minimum(first_row + group, bottom);
    if (packed_a_)
      Packer(builder, tiling_, depth_, a_panels()).emit(point, block, first_row, end_row, builder.index(0));

    const Node row = builder.loop(first_row, end_row);
    const Node column = builder.loop(left, right);
    const Node a_panel = (row - first_row) * (tiling_.depth() * tiling_.rows);
    const Node b_panel = tiling_.shares_b ? shared_b_panel(batch, block, column)
                                          : (column - left) * (tiling_.depth() * tiling_.columns());
    const Node sums = ((row - top) * tiling_.task_column_tiles + column - left) * (tiling_.rows * tiling_.columns());
    for (const Variant& variant : variants_) {
      const FunctionBuilder::Nest nest(builder);
      builder.when(variant.rows.has(row) & variant.columns.has(column));
      builder.call(variant.function, {batch, row, column, block, a_panel, b_panel, sums});
    }
    builder.finish(program_);
  }

  int emit_tile(const Span& rows, const Span& columns) {
    FunctionBuilder builder(graph_, text_of("tile_", rows.size, "x", columns.size));
    const auto place_in = [&](Node buffer) { return builder.parameter(0, buffer ? buffer_elements(buffer) : 0); };
    const Tile tile{Point().with_flat(matmul_.g, builder.parameter(0, volume(matmul_.g) - 1)),
                    builder.parameter(rows.first, rows.last),
                    builder.parameter(columns.first, columns.last),
                    builder.parameter(0, depth_.blocks() - 1),
                    place_in(packed_a_),
                    place_in(packed_b_),
                    place_in(earlier_sums_),
                    rows.size,
                    columns.size};
    const Node zero = Lanes(graph_, tiling_.width, tiling_.width).spread(constant_like(matmul_.sum, 0));
    const Nodes sums = builder.declare(Nodes(static_cast<std::size_t>(tile.rows * vectors_of(tile)), zero));
    emit_prefetch(builder, tile);
    emit_products(builder, tile, sums);
    if (earlier_sums_) emit_carry(builder, tile, sums);
    emit_epilogue(builder, tile, sums);
    return builder.finish(program_);
  }

  [[nodiscard]] i64 vectors_of(const Tile& tile) const { return ceil_div(tile.columns, tiling_.width); }

  [[nodiscard]] Point row_of(const Tile& tile, const Operand& row) const {
    return tile.batch.with_flat(matmul_.m, tile.row * tiling_.rows + row);
  }

  /// Short sums would otherwise wait for the cache lines that they store to.
  void emit_prefetch(FunctionBuilder& builder, const Tile& tile) const {
    Nodes places;
    for (i64 row = 0; row < tile.rows; ++row) {
      const Node target =
          row_of(tile, row).with_flat(matmul_.n, tile.column * tiling_.columns())(kernel_.stores[0].target);
      places.push_back(graph_.make(Op::offset, target[0]->type, {target[0], target[1]}));
    }
    builder.prefetch(places);
  }

  /// Pointers to the start of a segment in each row of A. A row that lies in the padding points at zeros.
  Nodes declare_rows(FunctionBuilder& builder, const Tile& tile, Node segment, Node zeros) const {
    Nodes pointers;
    for (i64 row = 0; row < tile.rows; ++row) {
      const Point start = depth_.at(row_of(tile, row), segment, builder.index(0));
      const Node inside = graph_.make(Op::offset, matmul_.a[0]->type, {matmul_.a[0], start(matmul_.a[1])});
      pointers.push_back(zeros ? select(start(matmul_.a[2]), inside, zeros) : inside);
    }
    return builder.declare(pointers);
  }

  void emit_products(FunctionBuilder& builder, const Tile& tile, const Nodes& sums) const {
    constexpr int unroll = 4;
    const FunctionBuilder::Nest nest(builder);
    Nodes a;
    Node step;
    if (packed_a_) {
      step = builder.loop(builder.index(0), depth_.block_length(tile.block), unroll);
      for (i64 row = 0; row < tile.rows; ++row) a.push_back(load(packed_a_, tile.a_panel + step * tiling_.rows + row));
    } else {
      const Node zeros =
          is_true(matmul_.a[2]) ? Node() : builder.declare_array(dtype_, tiling_.segment_length, Space::zeros);
      const Node segment = depth_.loop(builder, tile.block);
      const Nodes pointers = declare_rows(builder, tile, segment, zeros);
      step = builder.loop(builder.index(0), depth_.length(segment), unroll);
      for (const Node pointer : pointers)
        a.push_back(load(pointer, step * stride_along(matmul_.a[1], depth_.run()).value()));
      step = depth_.start(segment, tile.block) + step;
    }
    Lanes lanes(graph_, tiling_.width, tiling_.width);
    Nodes updated;
    for (const Node factor : a) {
      for (i64 vector = 0; vector < vectors_of(tile); ++vector) {
        const Node b = load(packed_b_, tile.b_panel + step * tiling_.columns() + vector * tiling_.width + lanes.lane());
        updated.push_back(lanes.vector(fused(factor, b, extract(sums[updated.size()], lanes.lane()))));
      }
    }
    builder.assign(sums, updated);
  }

  /// The tile's vectors, laid side by side in `buffer` from `start` on.
  [[nodiscard]] std::vector<Store> spilled(const Nodes& sums, Node buffer, Node start, const Lanes& lanes) const {
    std::vector<Store> stores;
    for (const Node sum : sums) {
      stores.push_back(
          {load(buffer, start + count_of(stores) * tiling_.width + lanes.lane()), extract(sum, lanes.lane())});
    }
    return stores;
  }

  /// Leaves a block open that only the last block of k enters.
  void emit_carry(FunctionBuilder& builder, const Tile& tile, const Nodes& sums) const {
    Lanes lanes(graph_, tiling_.width, tiling_.width);
    const std::vector<Store> kept = spilled(sums, earlier_sums_, tile.sums, lanes);
    {
      const FunctionBuilder::Nest nest(builder);
      builder.when(tile.block > 0);
      Nodes totals;
      for (const Store& store : kept) totals.push_back(lanes.vector(store.value + store.target));
      builder.assign(sums, totals);
    }
    {
      const FunctionBuilder::Nest nest(builder);
      builder.when(tile.block < depth_.blocks() - 1);
      lanes.store(builder, kept);
    }
    builder.when(equal(tile.block, depth_.blocks() - 1));
  }

  /// A light epilogue is unrolled, which keeps the sums in registers. A heavy one loops over them in memory.
  void emit_epilogue(FunctionBuilder& builder, const Tile& tile, const Nodes& sums) const {
    constexpr int most_unrolled_work = 12;
    const Node array = builder.declare_array(dtype_, count_of(sums) * i64{tiling_.width});
    Lanes whole(graph_, tiling_.width, tiling_.width);
    whole.store(builder, spilled(sums, array, builder.index(0), whole));

    const bool light = work_of(kernel_.nodes()) - work_of(reachable({matmul_.sum})) <= most_unrolled_work;
    const Node row = builder.loop(tile.rows, light ? static_cast<int>(tile.rows) : 1);
    for (i64 offset = 0; offset < tile.columns; offset += tiling_.width) {
      Lanes lanes(graph_, tiling_.width, std::min<i64>(tiling_.width, tile.columns - offset));
      const Node sum = load(array, row * (vectors_of(tile) * tiling_.width) + offset + lanes.lane());
      const Point point =
          row_of(tile, row).with_flat(matmul_.n, tile.column * tiling_.columns() + offset + lanes.lane());
      lanes.store(builder, point.with(matmul_.sum, sum)(kernel_.stores));
    }
  }

  const Kernel& kernel_;
  const Matmul& matmul_;
  const MatmulTiling& tiling_;
  LoopProgram& program_;
  Graph& graph_;
  Depth depth_;
  DType dtype_;
  i64 row_tiles_;
  i64 column_tiles_;
  Node packed_a_;
  Node packed_b_;
  Node earlier_sums_;
  std::vector<Variant> variants_;
};

}  // namespace tinygrad::detail
