// Fetches the next block of a matrix product's operand into cache, a slice before each tile of the present one, so
// that waiting for memory overlaps with the products.
#pragma once

#include "tinygrad/compiler/codegen/cpu/packing.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// Positions [first, first + count) of an operand's axes, over one block of k.
struct OperandBlock {
  Point batch;
  Node block;
  Node first;
  i64 count;
};

class Lookahead {
 public:
  /// It does nothing for an operand that is small, or that a convolution reads several times over.
  Lookahead(const KBlocks& k_blocks, const MatmulTiling& tiling, Node value, Nodes axes, i64 points)
      : k_blocks_(k_blocks), tiling_(tiling), axes_(std::move(axes)) {
    const Node access = leading_load(find_in(value, Op::load), 0);
    if (!access || buffer_bytes(access.buffer()) < tiling.least_fetched_bytes ||
        points > buffer_elements(access.buffer()))
      return;
    along_run_ = runs_along(value, k_blocks.run());
    const bool is_indirect = !find_in(access.address(), Op::to_index).empty();
    if (is_indirect || (!along_run_ && stride_along(access.address(), axes_.back()) != 1)) return;
    // The parts of a word are neighbours along k, or else come from a row each.
    const bool spans_rows = value->op == Op::word && !along_run_;
    for (const Node part : spans_rows ? value->operands : Nodes{access}) {
      if (const Node source = leading_load(find_in(part, Op::load), 0)) accesses_.push_back(source);
    }
    step_bytes_ = bytes_of(access.dtype()) * (along_run_ ? parts_of(value) : 1);
  }

  /// Slice number `slice` of `slices`.
  void emit(FunctionBuilder& builder, const OperandBlock& next, Node slice, i64 slices) const {
    if (accesses_.empty()) return;
    constexpr i64 most_lines_at_once = 24;
    const i64 line = line_bytes / step_bytes_;
    const i64 rows = along_run_ ? next.count * tiling_.block_segments : tiling_.depth();
    const i64 row_lines = ceil_div(along_run_ ? tiling_.segment_length : next.count, line);
    // The processor follows a long row by itself, where asking for all of it at once would stall.
    const i64 lines =
        rows * row_lines > most_lines_at_once * slices ? ceil_div(most_lines_at_once * slices, rows) : row_lines;
    const i64 pieces = std::min(lines, ceil_div(slices, rows));  // of a row

    const FunctionBuilder::Nest nest(builder);
    const Node row = builder.loop_piece(slice / pieces, ceil_div(rows, slices / pieces), rows);
    const Node across = builder.loop_piece(slice % pieces, ceil_div(lines, pieces), lines) * line;
    const i64 per_segment = along_run_ ? next.count : tiling_.segment_length;
    const Node segment = next.block * tiling_.block_segments + row / per_segment;
    const Node position = next.first + (along_run_ ? row % per_segment : across);
    const Point point =
        k_blocks_.at(next.batch.with_flat(axes_, position), segment, along_run_ ? across : row % per_segment);
    Nodes places;
    for (const Node access : accesses_) places.push_back(pointer_into(access.buffer(), point(access.address())));
    builder.prefetch(places, Fetch::for_later);
  }

 private:
  const KBlocks& k_blocks_;
  const MatmulTiling& tiling_;
  Nodes axes_;
  Nodes accesses_;
  int step_bytes_ = 1;      ///< along memory
  bool along_run_ = false;  ///< memory runs along k rather than along the positions
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
