// The innermost function of a matrix product: a tile of sums in registers, over one block of k. It adds the earlier
// blocks' sums, and then keeps the total or, after the last block, runs the epilogue.
#pragma once

#include <algorithm>
#include <vector>

#include "tinygrad/compiler/codegen/cpu/packing.hpp"

namespace tinygrad::detail {

/// Tiles `first` to `last` along one side, each `size` long: the full ones, or the short one at the end.
struct TileSpan {
  i64 first;
  i64 last;
  i64 size;

  [[nodiscard]] Node has(Node tile) const { return (tile >= first) & (tile <= last); }
};

class TileWriter {
 public:
  /// `a` is null where A is read in place, and `earlier_sums` where there is one block.
  TileWriter(const Kernel& kernel, const Matmul& matmul, const MatmulTiling& tiling, Node a, Node b, Node earlier_sums)
      : kernel_(kernel),
        matmul_(matmul),
        tiling_(tiling),
        graph_(kernel.graph()),
        depth_(kernel, tiling),
        dtype_(matmul.sum.dtype()),
        packed_a_(a),
        packed_b_(b),
        earlier_sums_(earlier_sums) {}

  /// Returns the number of the function, whose parameters are those of `Tile`.
  int emit(const TileSpan& rows, const TileSpan& columns, LoopProgram& program) const {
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
    return builder.finish(program);
  }

 private:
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

  [[nodiscard]] i64 vectors_of(const Tile& tile) const { return ceil_div(tile.columns, tiling_.width); }

  [[nodiscard]] Point row_of(const Tile& tile, const Operand& row) const {
    return tile.batch.with_flat(matmul_.m, tile.row * tiling_.rows + row);
  }

  /// What the epilogue loads and stores arrives while the products run.
  void emit_prefetch(FunctionBuilder& builder, const Tile& tile) const {
    Nodes places;
    for (const Node access : epilogue_streams(kernel_, matmul_)) {
      for (i64 row = 0; row < tile.rows; ++row) {
        const Node address = row_of(tile, row).with_flat(matmul_.n, tile.column * tiling_.columns())(access[1]);
        places.push_back(graph_.make(Op::offset, access[0]->type, {access[0], address}));
      }
    }
    const FunctionBuilder::Nest nest(builder);
    builder.when(equal(tile.block, depth_.blocks() - 1));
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
  Graph& graph_;
  Depth depth_;
  DType dtype_;
  Node packed_a_;
  Node packed_b_;
  Node earlier_sums_;
};

}  // namespace tinygrad::detail
