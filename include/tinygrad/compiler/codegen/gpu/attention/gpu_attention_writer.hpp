// What attention and its gradients share on a GPU: a group's rows, the loop over the blocks of columns, and the scores.
#pragma once

#include <numbers>

#include "tinygrad/compiler/codegen/gpu/attention/register_tiles.hpp"
#include "tinygrad/ir/products.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// Scores count in powers of two, which saves a product for each. A float mask may be too large for that.
inline double unit_of_scores(const Attention& attention) {
  return attention[AttentionOperand::mask].dtype() == DType::boolean ? std::numbers::log2e : 1;
}

/// Of a score less the peak.
inline Node weight_of(Node excess, const Attention& attention, const Target& target) {
  const Node exponent = excess * (std::numbers::log2e / unit_of_scores(attention));
  return apply(target.matrix_units == MatrixUnits::mma_sync ? Op::quick_exp2 : Op::exp2, Nodes{exponent});
}

class GpuAttentionWriter {
 protected:
  using Operand = AttentionOperand;

  /// The queries or the keys.
  struct Side {
    Node axis;
    Node count;
  };

  GpuAttentionWriter(const GpuJob& job, const GpuAttentionTiling& tiling)
      : job_(job),
        kernel_(job.kernel),
        attention_(kernel_),
        tiling_(tiling),
        by_keys_(goes_by_keys(kernel_)),
        writer_(kernel_.graph(), job.name, job.target),
        blocks_(ceil_div(extent_of(by_keys_ ? attention_.key : attention_.query), tiling.rows)),
        task_(writer_.task(volume(kernel_.outer) * blocks_ * tiling.splits)),
        thread_(writer_.thread(tiling.threads())),
        tiles_(job, tiling, writer_, thread_),
        batch_(Point().with_flat(kernel_.outer, task_ / (blocks_ * tiling.splits))) {
    attention_.query_count = writer_.hold_index(attention_.query_count);
    attention_.key_count = writer_.hold_index(attention_.key_count);
    rows_ = {attention_.query, attention_.query_count};
    columns_ = {attention_.key, attention_.key_count};
    if (by_keys_) std::swap(rows_, columns_);
    // Late queries and early keys have the most to do if attention is causal, and long tasks are best started first.
    const Node block = task_ / tiling.splits % blocks_;
    first_row_ = (by_keys_ ? block : block * -1 + (blocks_ - 1)) * tiling.rows;
    writer_.when(batch_(kernel_.is_live(kernel_.outer)) & (first_row_ < rows_.count));
    scale_ = writer_.hold({batch_(attention_[Operand::scale])})[0];
  }

  [[nodiscard]] Node real(double value) const { return constant(kernel_.graph(), Number(value).as(DType::f32)); }
  [[nodiscard]] Node weight_of(Node excess) const { return detail::weight_of(excess, attention_, job_.target); }
  SharedTile tile(const TileShape& shape) { return {job_, writer_, thread_, shape}; }

  /// A channel of a query or of a key, which may not exist.
  [[nodiscard]] Point at(const Side& side, Node position, Node channel_axis, Node channel) const {
    return batch_.with(side.axis, position)
        .with(channel_axis, channel)
        .only_if((position < side.count) & (channel < extent_of(channel_axis)));
  }

  /// Fills `tile` with the lines of `source` from `first` on, and with zeros where there are none.
  void bring(const SharedTile& tile, Node source, const Side& side, Node channel_axis, Node first, Node stage = {}) {
    const Node value = staged_as(source, tiling_.staged);
    tile.fill([&](Node line, Node channel) { return at(side, first + line, channel_axis, channel).or_zero(value); },
              stage, !lies_along(value, channel_axis) && lies_along(value, side.axis));
  }

  /// The group's own lines of an operand.
  SharedTile resting(int operand, Node channel_axis) {
    const SharedTile own = tile(tiling_.resting(channel_axis));
    bring(own, attention_[operand], rows_, channel_axis, first_row_);
    return own;
  }

  /// Goes through the blocks of columns that the group's rows meet, or through its split's share of them. With two
  /// stages, each block arrives while the one before it is used.
  void for_each_block(FunctionRef<void(Node first, Node stage)> bring, FunctionRef<void(Node first, Node stage)> use) {
    const Node start = first_block();
    const Node end = by_keys_ ? columns_.count : attention_.key_end_for(first_row_ + tiling_.rows);
    const Node blocks = (end + (tiling_.columns - 1)) / tiling_.columns - start;
    const Node turns = writer_.hold_index((blocks + (tiling_.splits - 1)) / tiling_.splits);
    const auto first_in = [&](Node turn) { return (start + turn * tiling_.splits) * tiling_.columns; };
    const auto bring_for = [&](Node turn) {
      const FunctionBuilder::Nest nest(writer_);
      writer_.when(turn < turns);
      bring(first_in(turn), turn % tiling_.stages);
    };
    if (tiling_.stages > 1) bring_for(writer_.index(0));
    {
      const FunctionBuilder::Nest nest(writer_);
      const Node turn = writer_.loop(writer_.index(0), turns, 1);
      if (tiling_.stages == 1) {
        writer_.barrier();
        bring(first_in(turn), writer_.index(0));
      }
      writer_.arrive();
      if (tiling_.stages > 1) bring_for(turn + 1);
      use(first_in(turn), turn % tiling_.stages);
    }
    writer_.finish_copies();
  }

  /// Turns products into scores, which are -infinity where a query does not see a key.
  void score(const RegisterTile& tile, Node first_column) {
    const Node mask = attention_[Operand::mask];
    const auto place_of = [&](int row, int column) {
      return MatrixIndex{first_row_ + tiles_.rows[row], first_column + tile.columns[column]};
    };
    tiles_.update(tile, [&](int row, int column, Node product) {
      const Node plain = product * (scale_ * unit_of_scores(attention_));
      if (!attention_.has_mask()) return plain;
      const Node given = mask_at(place_of(row, column));
      if (mask.dtype() == DType::boolean) return select(given, plain, -infinity);
      return select(equal(given, -infinity), given, plain + given);
    });

    // Few blocks reach past the end, or across the diagonal.
    const Node last_column = first_column + (tiling_.columns - 1);
    const FunctionBuilder::Nest nest(writer_);
    writer_.when(~((last_column < columns_.count) &
                   is_in_order(by_keys_ ? MatrixIndex{first_row_ + (tiling_.rows - 1), first_column}
                                        : MatrixIndex{first_row_, last_column})));
    tiles_.update(tile, [&](int row, int column, Node value) {
      const MatrixIndex place = place_of(row, column);
      return select((place.column < columns_.count) & is_in_order(place), value, -infinity);
    });
  }

  /// Stores the group's lines of a result, if the kernel has it.
  void store(AttentionResult result, const RegisterTile& tile, Node channel_axis) {
    const Node target = target_of(kernel_, result);
    if (!target) return;
    tiles_.store(tile, widest_access(target.dtype()),
                 [&](Node row, Node channel) { return at(rows_, first_row_ + row, channel_axis, channel)(target); });
  }

  const GpuJob& job_;
  const Kernel& kernel_;
  Attention attention_;
  const GpuAttentionTiling& tiling_;
  bool by_keys_;
  ThreadWriter writer_;
  i64 blocks_;  ///< of rows
  Node task_;
  Node thread_;
  RegisterTiles tiles_;
  Point batch_;
  Side rows_;
  Side columns_;
  Node first_row_;
  Node scale_;

 private:
  Node first_block() {
    if (!by_keys_ || attention_.causality == Causality::none) return task_ % tiling_.splits;
    const Node first_query = first_row_ - attention_.diagonal();
    return writer_.hold_index(select(first_query > 0, first_query, 0), {0, extent_of(columns_.axis) + tiling_.rows}) /
           tiling_.columns;
  }

  [[nodiscard]] Node is_in_order(const MatrixIndex& place) const {
    return by_keys_ ? attention_.is_in_order(place.column, place.row) : attention_.is_in_order(place.row, place.column);
  }

  /// A mask that is the same along one side is read once for it.
  [[nodiscard]] Node mask_at(const MatrixIndex& place) const {
    const Node mask = attention_[Operand::mask];
    Point point = batch_;
    if (depends_on(mask, rows_.axis)) point = point.with(rows_.axis, place.row).only_if(place.row < rows_.count);
    if (depends_on(mask, columns_.axis))
      point = point.with(columns_.axis, place.column).only_if(place.column < columns_.count);
    return point(mask);
  }
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
