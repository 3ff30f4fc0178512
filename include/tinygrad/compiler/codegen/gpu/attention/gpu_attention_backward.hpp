// The gradients of attention on a GPU. One kernel has queries for its rows and another has keys, so that no sum is
// shared by groups. Both compute the weights again.
//
//   group (batch, block of rows)
//     for each block of columns:
//       weights; slopes = weights * (values . dy - mean slope)
//       dq += slopes * keys;  or:  dk += slopes * queries, dv += weights * dy
#pragma once

#include "tinygrad/compiler/codegen/gpu/attention/gpu_attention_writer.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

class GpuAttentionBackward : GpuAttentionWriter {
 public:
  GpuAttentionBackward(const GpuJob& job, const GpuAttentionTiling& tiling)
      : GpuAttentionWriter(job, tiling),
        own_for_scores_(resting(by_keys_ ? Operand::keys : Operand::queries, attention_.channel)),
        for_scores_(tile(tiling.passing(attention_.channel))),
        for_slopes_(tile(tiling.passing(attention_.value_channel))),
        peaks_(tile(tiling.statistic(by_keys_))),
        reciprocals_(tile(tiling.statistic(by_keys_))),
        mean_slopes_(tile(tiling.statistic(by_keys_))) {}

  void emit() {
    if (needs_slopes(kernel_)) {
      own_for_slopes_ = resting(by_keys_ ? Operand::values : Operand::output_gradient, attention_.value_channel);
      sums_of_slopes_ = tiles_.zeros(for_scores_.shape().length, 4);
    }
    if (gives_values()) sums_of_weights_ = tiles_.zeros(for_slopes_.shape().length, 4);
    if (!by_keys_) bring_statistics(rows_, first_row_, {});
    for_each_block([this](Node first, Node stage) { bring_block(first, stage); },
                   [this](Node first, Node stage) { add_block(first, stage); });

    store(AttentionResult::value_gradient, sums_of_weights_, attention_.value_channel);
    if (own_for_slopes_) {
      tiles_.update(sums_of_slopes_, [&](int /*row*/, int /*column*/, Node sum) { return sum * scale_; });
      store(by_keys_ ? AttentionResult::key_gradient : AttentionResult::query_gradient, sums_of_slopes_,
            attention_.channel);
    }
    writer_.finish(job_.program);
  }

 private:
  [[nodiscard]] bool gives_values() const {
    return static_cast<bool>(target_of(kernel_, AttentionResult::value_gradient));
  }

  void bring_statistics(const Side& queries, Node first, Node stage) {
    const auto fill = [&](const SharedTile& statistic, int operand) {
      statistic.fill(
          [&](Node /*line*/, Node query) {
            return at(queries, first + query, attention_.channel, writer_.index(0)).or_zero(attention_[operand]);
          },
          stage);
    };
    fill(peaks_, Operand::peak);
    fill(reciprocals_, Operand::reciprocal_total);
    if (own_for_slopes_) fill(mean_slopes_, Operand::mean_slope);
  }

  void bring_block(Node first, Node stage) {
    bring(for_scores_, attention_[by_keys_ ? Operand::queries : Operand::keys], columns_, attention_.channel, first,
          stage);
    bring(for_slopes_, attention_[by_keys_ ? Operand::output_gradient : Operand::values], columns_,
          attention_.value_channel, first, stage);
    if (by_keys_) bring_statistics(columns_, first, stage);
  }

  void add_block(Node first, Node stage) {
    const RegisterTile weights = tiles_.products_of_lines(own_for_scores_, for_scores_, stage);
    const auto of_query = [&](const SharedTile& statistic, int row, int column) {
      return by_keys_ ? statistic.at(writer_.index(0), weights.columns[column], stage)
                      : statistic.at(writer_.index(0), tiles_.rows[row]);
    };
    score(weights, first);
    tiles_.update(weights, [&](int row, int column, Node each) {
      return weight_of(each - of_query(peaks_, row, column)) * of_query(reciprocals_, row, column);
    });
    if (gives_values()) tiles_.add_weighted(sums_of_weights_, weights, for_slopes_, stage);
    if (!own_for_slopes_) return;
    const RegisterTile slopes = tiles_.products_of_lines(*own_for_slopes_, for_slopes_, stage);
    tiles_.update(slopes, [&](int row, int column, Node each) {
      return weights.values[row][column] * (each - of_query(mean_slopes_, row, column));
    });
    tiles_.add_weighted(sums_of_slopes_, slopes, for_scores_, stage);
  }

  // The scores are products of queries and keys, and the slopes start as products of dy and values.
  SharedTile own_for_scores_;
  Optional<SharedTile> own_for_slopes_;
  SharedTile for_scores_;
  SharedTile for_slopes_;

  SharedTile peaks_;
  SharedTile reciprocals_;
  SharedTile mean_slopes_;
  RegisterTile sums_of_slopes_;   ///< the gradient of the queries or of the keys
  RegisterTile sums_of_weights_;  ///< that of the values
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
