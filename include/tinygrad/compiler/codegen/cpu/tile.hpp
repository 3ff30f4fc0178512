// The innermost function of a matrix product: a tile of sums in registers, over one block of k. It adds the earlier
// blocks' sums, and then keeps the total or, after the last block, runs the epilogue.
#pragma once

#include <algorithm>

#include "tinygrad/compiler/codegen/cpu/product_step.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// Tiles `first` to `last` along one side, each `size` long: the full ones, or the short one at the end.
struct TileSpan {
  i64 first;
  i64 last;
  i64 size;

  [[nodiscard]] Node has(Node tile) const { return (tile >= first) & (tile <= last); }
};

inline Vector<TileSpan> tile_spans(i64 total, i64 side) {
  Vector<TileSpan> found;
  if (total >= side) found.push_back({0, total / side - 1, side});
  if (total % side != 0) found.push_back({total / side, total / side, total % side});
  return found;
}

/// A tile's vectors, laid side by side in `buffer` from `start` on.
inline Vector<Store> spilled(const Nodes& sums, Node buffer, Node start, const Lanes& lanes) {
  Vector<Store> stores;
  for (const Node sum : sums)
    stores.push_back(
        {load(buffer, start + stores.size() * sum->type.lanes + lanes.lane()), extract(sum, lanes.lane())});
  return stores;
}

class TileWriter {
 public:
  /// `a` is null where A is read in place, and `earlier_sums` where there is one block.
  TileWriter(const Kernel& kernel, const Matmul& matmul, const MatmulTiling& tiling, Node a, Node b, Node earlier_sums)
      : kernel_(kernel),
        matmul_(matmul),
        tiling_(tiling),
        graph_(kernel.graph()),
        k_blocks_(kernel, tiling),
        step_(kernel, matmul, tiling, a, b),
        packed_a_(a),
        packed_b_(b),
        earlier_sums_(earlier_sums) {}

  /// Returns the number of the function, whose parameters are those of `Tile` and where its earlier sums start.
  int emit(const TileSpan& rows, const TileSpan& columns, LoopProgram& program) const {
    FunctionBuilder builder(graph_, text_of("tile_", rows.size, "x", columns.size));
    const auto place_in = [&](Node buffer) { return builder.parameter(0, buffer ? buffer_elements(buffer) : 0); };
    const Tile tile{Point().with_flat(matmul_.g, builder.parameter(0, volume(matmul_.g) - 1)),
                    builder.parameter(rows.first, rows.last),
                    builder.parameter(columns.first, columns.last),
                    builder.parameter(0, k_blocks_.count() - 1),
                    place_in(packed_a_),
                    place_in(packed_b_),
                    rows.size,
                    columns.size};
    const Node carried = place_in(earlier_sums_);
    const Nodes sums = step_.declare_sums(builder, tile);
    emit_prefetch(builder, tile);
    step_.add_products(builder, tile, sums);
    if (earlier_sums_) emit_carry(builder, tile, sums, carried);
    emit_epilogue(builder, tile, sums);
    return builder.finish(program);
  }

 private:
  /// What the epilogue loads and stores arrives while the products run.
  void emit_prefetch(FunctionBuilder& builder, const Tile& tile) const {
    Nodes places;
    for (const Node access : epilogue_streams(kernel_, matmul_)) {
      for (i64 row = 0; row < tile.rows; ++row) {
        const Node address =
            step_.row_of(tile, row).with_flat(matmul_.n, tile.column * tiling_.columns())(access.address());
        places.push_back(pointer_into(access.buffer(), address));
      }
    }
    const FunctionBuilder::Nest nest(builder);
    builder.when(equal(tile.block, k_blocks_.count() - 1));
    builder.prefetch(places);
  }

  /// Leaves a block open that only the last block of k enters.
  void emit_carry(FunctionBuilder& builder, const Tile& tile, const Nodes& sums, Node carried) const {
    Lanes lanes(graph_, tiling_.width, tiling_.width);
    const Vector<Store> kept = spilled(sums, earlier_sums_, carried, lanes);
    {
      const FunctionBuilder::Nest nest(builder);
      builder.when(tile.block > 0);
      Nodes totals;
      for (const Store& store : kept) totals.push_back(lanes.vector(store.value + store.target));
      builder.assign(sums, totals);
    }
    {
      const FunctionBuilder::Nest nest(builder);
      builder.when(tile.block < k_blocks_.count() - 1);
      lanes.store(builder, kept);
    }
    builder.when(equal(tile.block, k_blocks_.count() - 1));
  }

  /// A light epilogue is unrolled, which keeps the sums in registers. A heavy one loops over them in memory.
  void emit_epilogue(FunctionBuilder& builder, const Tile& tile, const Nodes& sums) const {
    constexpr int most_unrolled_work = 12;
    const Node array = builder.declare_array(matmul_.sum_type(), sums.size() * i64{tiling_.width});
    Lanes whole(graph_, tiling_.width, tiling_.width);
    whole.store(builder, spilled(sums, array, builder.index(0), whole));

    const bool light = work_of(kernel_.nodes()) - work_of(reachable({matmul_.sum})) <= most_unrolled_work;
    const Node row = builder.loop(tile.rows, light && !step_.is_rare(tile) ? static_cast<int>(tile.rows) : 1);
    for (i64 offset = 0; offset < tile.columns; offset += tiling_.width) {
      Lanes lanes(graph_, tiling_.width, std::min<i64>(tiling_.width, tile.columns - offset));
      const Node sum = load(array, row * (step_.vectors_of(tile) * tiling_.width) + offset + lanes.lane());
      const Point point =
          step_.row_of(tile, row).with_flat(matmul_.n, tile.column * tiling_.columns() + offset + lanes.lane());
      lanes.store(builder, point.with(matmul_.sum, sum)(kernel_.stores));
    }
  }

  const Kernel& kernel_;
  const Matmul& matmul_;
  const MatmulTiling& tiling_;
  Graph& graph_;
  KBlocks k_blocks_;
  ProductStep step_;
  Node packed_a_;
  Node packed_b_;
  Node earlier_sums_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
