// The heart of a matrix product on a CPU: a tile of sums in vector registers, and the loop over one block of k that
// adds products to them. What becomes of the sums is the caller's matter.
#pragma once

#include "tinygrad/compiler/codegen/cpu/packing.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// One tile of the result, over one block of k.
struct Tile {
  Point batch;
  Node row;  ///< counted in tiles, as is the column
  Node column;
  Node block;
  Node a_panel;  ///< where each starts in its buffer
  Node b_panel;
  i64 rows;
  i64 columns;
};

class ProductStep {
 public:
  /// `packed_a` is null where A is read in place.
  ProductStep(const Kernel& kernel, const Matmul& matmul, const MatmulTiling& tiling, Node packed_a, Node packed_b)
      : matmul_(matmul), tiling_(tiling), k_blocks_(kernel, tiling), packed_a_(packed_a), packed_b_(packed_b) {}

  [[nodiscard]] i64 vectors_of(const Tile& tile) const { return ceil_div(tile.columns, tiling_.width); }

  [[nodiscard]] Point row_of(const Tile& tile, const Operand& row) const {
    return tile.batch.with_flat(matmul_.m, tile.row * tiling_.rows + row);
  }

  /// A short tile at the end of a long side does too little of the work to repay the time for compiling it unrolled.
  [[nodiscard]] bool is_rare(const Tile& tile) const {
    constexpr i64 many_tiles = 10;
    return (tile.rows < tiling_.rows && volume(matmul_.m) > many_tiles * tiling_.rows) ||
           (tile.columns < tiling_.columns() && volume(matmul_.n) > many_tiles * tiling_.columns());
  }

  /// Variables that start at zero: the vectors of the first row, then those of the second, and so on.
  Nodes declare_sums(FunctionBuilder& builder, const Tile& tile) const {
    return builder.declare(Nodes(tile.rows * vectors_of(tile), zero_vector(builder)));
  }

  void add_products(FunctionBuilder& builder, const Tile& tile, Nodes sums) const {
    if (!shifts_a(matmul_, tiling_)) return add_rows(builder, tile, sums);
    const Nodes excess = builder.declare(Nodes(vectors_of(tile), zero_vector(builder)));
    add_rows(builder, tile, joined(sums, excess));
    Nodes exact;
    for (const Node sum : sums) exact.push_back(combine_vectors(Op::sub, sum, excess[exact.size() % excess.size()]));
    builder.assign(std::move(sums), exact);
  }

 private:
  /// A compiler would regroup the plain additions of unrolled steps, and run out of registers.
  [[nodiscard]] int unroll(const Tile& tile) const {
    return matmul_.sum[0]->op == Op::dot_shorts || is_rare(tile) ? 1 : 4;
  }

  /// What the body of the loop over k sees.
  struct Iteration {
    Node step;  ///< within the packed block
    Nodes a;    ///< an element for each row
  };

  [[nodiscard]] Node zero_vector(const FunctionBuilder& builder) const {
    return Lanes(builder.graph(), tiling_.width, tiling_.width).spread(constant_like(matmul_.sum, 0));
  }

  [[nodiscard]] Node multiplied_and_added(Node a, Node b, Node sum) const {
    const Node term = matmul_.sum[0];
    if (shifts_a(matmul_, tiling_)) return apply(Op::dot_bytes, {a, b, sum});
    if (term->op == Op::mul) return fused(a, b, sum);
    if (term[0] != matmul_.a) std::swap(a, b);
    return term->op == Op::dot_shorts ? sum + apply(term->op, a, b) : apply(term->op, {a, b, sum});
  }

  void add_rows(FunctionBuilder& builder, const Tile& tile, const Nodes& sums) const {
    const FunctionBuilder::Nest nest(builder);
    auto [step, a] = packed_a_ ? loop_over_packed_a(builder, tile) : loop_over_a_in_place(builder, tile);
    if (shifts_a(matmul_, tiling_)) a.push_back(constant_like(matmul_.a, sign_bits));
    Lanes lanes(builder.graph(), tiling_.width, tiling_.width);
    Nodes updated;
    for (const Node factor : a) {
      for (i64 vector = 0; vector < vectors_of(tile); ++vector) {
        const Node b = load(packed_b_, tile.b_panel + step * tiling_.columns() + vector * tiling_.width + lanes.lane());
        updated.push_back(lanes.vector(multiplied_and_added(factor, b, extract(sums[updated.size()], lanes.lane()))));
      }
    }
    builder.assign(sums, updated);
  }

  Iteration loop_over_packed_a(FunctionBuilder& builder, const Tile& tile) const {
    const Node segment = k_blocks_.is_limited() ? k_blocks_.loop(builder, tile.block) : Node();
    const Node steps = segment ? k_blocks_.length(tile.batch, segment) : k_blocks_.block_length(tile.block);
    Node step = builder.loop(builder.index(0), steps, unroll(tile));
    if (segment) step = step + k_blocks_.start(segment, tile.block);
    Nodes a;
    const bool by_rows = packs_by_rows(matmul_, k_blocks_.run());
    for (i64 row = 0; row < tile.rows; ++row)
      a.push_back(load(packed_a_, tile.a_panel + (by_rows ? step + row * tiling_.depth() : step * tiling_.rows + row)));
    return {step, a};
  }

  Iteration loop_over_a_in_place(FunctionBuilder& builder, const Tile& tile) const {
    const Node zeros = is_true(matmul_.a.mask())
                           ? Node()
                           : builder.declare_array(matmul_.operand_type(), tiling_.segment_length, Space::zeros);
    const Node segment = k_blocks_.loop(builder, tile.block);
    const Nodes pointers = declare_rows(builder, tile, segment, zeros);
    const Node step = builder.loop(builder.index(0), k_blocks_.length(tile.batch, segment), unroll(tile));
    const i64 stride = stride_along(matmul_.a.address(), k_blocks_.run()).value();
    Nodes a;
    for (const Node pointer : pointers) a.push_back(load(pointer, step * stride));
    return {k_blocks_.start(segment, tile.block) + step, a};
  }

  /// Pointers to the start of a segment in each row of A. A row that lies in the padding points at zeros.
  Nodes declare_rows(FunctionBuilder& builder, const Tile& tile, Node segment, Node zeros) const {
    Nodes pointers;
    for (i64 row = 0; row < tile.rows; ++row) {
      const Point start = k_blocks_.at(row_of(tile, row), segment, builder.index(0));
      const Node inside = pointer_into(matmul_.a.buffer(), start(matmul_.a.address()));
      pointers.push_back(zeros ? select(start(matmul_.a.mask()), inside, zeros) : inside);
    }
    return builder.declare(pointers);
  }

  const Matmul& matmul_;
  const MatmulTiling& tiling_;
  KBlocks k_blocks_;
  Node packed_a_;
  Node packed_b_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
