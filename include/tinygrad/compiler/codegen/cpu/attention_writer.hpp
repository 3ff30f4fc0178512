// What the CPU tilings of attention share: which keys a query sees, and moving operands into scratch memory.
#pragma once

#include <algorithm>

#include "tinygrad/compiler/codegen/cpu/lane_groups.hpp"
#include "tinygrad/ir/attention_primitive.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// The defaults are scalar loops.
struct AttentionTiling {
  int width = 1;          ///< lanes in a vector
  int vectors = 1;        ///< across a tile
  int rows = 1;           ///< of a tile of sums in registers
  i64 query_tiles = 1;    ///< in a block of queries
  i64 key_block = 16;     ///< a multiple of `rows`
  bool by_rows = false;   ///< each query goes alone, with vectors along its channels
  bool in_pairs = false;  ///< each step of a product takes a word of two bfloat16

  [[nodiscard]] int step_length() const { return in_pairs ? 2 : 1; }
  [[nodiscard]] i64 tile_queries() const { return i64{width} * vectors; }
  [[nodiscard]] i64 query_block() const { return query_tiles * tile_queries(); }
};

inline AttentionTiling choose_attention_tiling(const Kernel& kernel, const Target& target) {
  const Attention attention(kernel);
  const i64 queries = extent_of(attention.query);
  AttentionTiling tiling{.width = std::max(target.vector_bytes / 4, 1)};
  tiling.vectors = queries > tiling.width ? 2 : 1;
  tiling.rows = target.vector_registers >= 32 ? 8 : target.has_fma ? 6 : 4;
  // A block of keys and one of values about fill the first cache, and a block of queries repays copying them.
  const i64 usual_keys = std::max<i64>(target.l1_bytes / 1024 * 3, tiling.rows);
  tiling.key_block = round_up(std::min({usual_keys, i64{96}, extent_of(attention.key)}), tiling.rows);
  const i64 usual_queries = std::min<i64>(target.l2_bytes / 256, gives_gradients(kernel) ? 128 : 256);
  tiling.query_tiles = even_piece(ceil_div(queries, tiling.tile_queries()), usual_queries / tiling.tile_queries());
  tiling.by_rows = !gives_gradients(kernel) && 2 * queries < tiling.width;
  const auto is_narrow = [&](int operand) { return holds_bfloat16(attention[operand]); };
  const auto has_two_words = [](Node axis) { return extent_of(axis) > 2; };
  tiling.in_pairs =
      target.multiplies_bfloat16() && !tiling.by_rows && is_narrow(AttentionOperand::queries) &&
      is_narrow(AttentionOperand::keys) && is_narrow(AttentionOperand::values) &&
      all_of(Nodes{attention.query, attention.key, attention.channel, attention.value_channel}, has_two_words);
  return tiling;
}

class AttentionWriter {
 protected:
  using Operand = AttentionOperand;

  AttentionWriter(const Kernel& kernel, const AttentionTiling& tiling, LoopProgram& program)
      : kernel_(kernel),
        attention_(kernel),
        tiling_(tiling),
        program_(program),
        graph_(kernel.graph()),
        builder_(graph_, "run") {}

  /// Makes `pieces` tasks for each point of the batch, and returns the number of this one's piece.
  Node start_task(i64 pieces) {
    const Node task = start_tasks(builder_, kernel_, volume(kernel_.outer) * pieces);
    batch_ = Point().with_flat(kernel_.outer, task / pieces);
    builder_.when(batch_(kernel_.is_live(kernel_.outer)));
    key_count_ = has_mask() && !depends_on(attention_[Operand::mask], attention_.query) ? end_of_visible_keys()
                                                                                        : attention_.key_count;
    return task % pieces;
  }

  Node scratch(i64 elements) { return add_scratch(program_, graph_, DType::f32, elements); }
  [[nodiscard]] Node real(double value) const { return constant(graph_, Number(value).as(DType::f32)); }
  [[nodiscard]] Lanes lanes(i64 count) const { return {graph_, tiling_.width, count}; }
  [[nodiscard]] Node lane() const { return lanes(tiling_.width).lane(); }
  [[nodiscard]] i64 in_whole_vectors(Node axis) const { return round_up(extent_of(axis), tiling_.width); }

  // Scaled queries would not fit bfloat16. In pairs it is their products that are scaled.
  [[nodiscard]] Node scaled_queries() const {
    return attention_[Operand::queries] * (tiling_.in_pairs ? real(1) : attention_[Operand::scale]);
  }
  [[nodiscard]] Node remaining_scale() const { return tiling_.in_pairs ? attention_[Operand::scale] : real(1); }

  /// This task's point, with values for two of the inner axes.
  [[nodiscard]] Point at(Node axis, Node value, Node other_axis, Node other_value) const {
    return batch_.with(axis, value).with(other_axis, other_value);
  }

  /// A loop over the whole vectors of `axis`, and then the short one.
  void for_each_vector(Node axis, FunctionRef<void(Node start, i64 count)> body) {
    const i64 whole = extent_of(axis) / tiling_.width;
    if (whole > 0) {
      const FunctionBuilder::Nest nest(builder_);
      body(builder_.loop(whole) * tiling_.width, tiling_.width);
    }
    if (const i64 rest = extent_of(axis) % tiling_.width; rest > 0) body(builder_.index(whole * tiling_.width), rest);
  }

  /// Copies `count` rows of `source` from `first` on into `buffer`, each filled up to whole vectors with zeros.
  void copy_rows(Node buffer, Node source, Node row_axis, Node channel_axis, Node first, Node count) {
    const FunctionBuilder::Nest nest(builder_);
    const Node row = builder_.loop(builder_.index(0), count);
    for_each_vector(channel_axis, [&](Node start, i64 channels) {
      Lanes some = lanes(channels);
      const Node vector = some.vector(at(row_axis, first + row, channel_axis, start + some.lane())(source), 0);
      const Node place = load(buffer, row * in_whole_vectors(channel_axis) + start + lane());
      lanes(tiling_.width).store(builder_, {{place, extract(vector, lane())}});
    });
  }

  [[nodiscard]] bool has_mask() const { return attention_.has_mask(); }

  /// What the mask adds to a score.
  [[nodiscard]] Node bias_at(Node query, Node key) const {
    const Node mask = at(attention_.query, query, attention_.key, key)(attention_[Operand::mask]);
    return mask.dtype() == DType::boolean ? select(mask, real(0), -infinity) : mask;
  }

  /// The keys from this one on are hidden from all queries before `query_end`.
  [[nodiscard]] Node key_end_for(Node query_end) const { return attention_.key_end_for(query_end, key_count_); }

  /// `product` as a score. `bias` counts only if there is a mask.
  [[nodiscard]] Node masked_score(Node product, Node bias, Node query, Node key) const {
    const Node score = has_mask() ? select(equal(bias, -infinity), bias, product + bias) : product;
    return select(attention_.is_in_order(query, key), score, -infinity);
  }

  /// What the gradients need, if the kernel stores it.
  void store_statistics(Node query, Node shift, Node reciprocal) {
    const Point point = at(attention_.query, query, builder_.index(0), {});
    Vector<Store> stores;
    if (const Node target = target_of(kernel_, AttentionResult::peak)) stores.push_back({point(target), shift});
    if (const Node target = target_of(kernel_, AttentionResult::reciprocal_total))
      stores.push_back({point(target), reciprocal});
    write(builder_, stores);
  }

  /// Unlike `Op::max` it passes over NaN, which reaches the result through its weight.
  static Node larger(Node peak, Node score) { return select(peak < score, score, peak); }

  const Kernel& kernel_;
  const Attention attention_;
  const AttentionTiling& tiling_;
  LoopProgram& program_;
  Graph& graph_;
  FunctionBuilder builder_;

 private:
  /// For a mask that is the same for all queries, as that of padded sentences is.
  Node end_of_visible_keys() {
    const Node end = builder_.declare({builder_.index(0)}, {0, extent_of(attention_.key)})[0];
    const FunctionBuilder::Nest nest(builder_);
    const Node key = builder_.loop(builder_.index(0), attention_.key_count);
    const Node is_hidden = legalize_for_cpu(equal(bias_at(builder_.index(0), key), -infinity));
    builder_.assign({end}, {select(is_hidden, end, key + 1)});
    return end;
  }

  Point batch_;
  Node key_count_;  ///< without those at the end that no query sees
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
