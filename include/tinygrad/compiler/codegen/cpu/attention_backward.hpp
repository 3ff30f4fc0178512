// The gradients of attention on a CPU. The weights are computed again, a block at a time, and no sum is shared by
// tasks.
//
//   task (batch; and a block of queries or a range of keys, if only their gradients are wanted)
//     for each block of queries, for each block of keys:
//       for each tile of queries:  weights; slopes = weights * (values . dy - mean slope); dq += slopes * keys
//       dv += weights * dy; dk += slopes * queries
#pragma once

#include "tinygrad/compiler/codegen/cpu/attention_tiles.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

class AttentionBackward : AttentionTiles {
 public:
  AttentionBackward(const Kernel& kernel, const AttentionTiling& tiling, LoopProgram& program)
      : AttentionTiles(kernel, tiling, program),
        query_target_(target_of(kernel, AttentionResult::query_gradient)),
        key_range_(round_up(std::min(extent_of(attention_.key), query_target_ ? INT64_MAX : 4 * tiling.key_block),
                            tiling.key_block)),
        keys_(add_key_rows(Operand::keys, attention_.channel)),
        values_(add_key_rows(Operand::values, attention_.value_channel)),
        keys_for_slopes_(query_target_ ? add_key_rows(Operand::keys, attention_.key) : Rows()),
        turned_dy_(scratch(tiling.query_block() * extent_of(attention_.value_channel))),
        weights_(scratch(tiling.query_block() * tiling.key_block)),
        slopes_(scratch(tiling.query_block() * tiling.key_block)),
        paired_slopes_(query_target_ && tiling.in_pairs ? scratch(tiling.tile_queries() * tiling.key_block) : Node()),
        peaks_(scratch(tiling.query_block())),
        reciprocals_(scratch(tiling.query_block())),
        mean_slopes_(scratch(tiling.query_block())),
        query_sums_(query_target_ ? scratch(tiling.query_block() * extent_of(attention_.channel)) : Node()) {
    add_key_gradient(AttentionResult::key_gradient, slopes_, scaled_queries(), attention_.channel, remaining_scale());
    add_key_gradient(AttentionResult::value_gradient, weights_, attention_[Operand::output_gradient],
                     attention_.value_channel, real(1));
  }

  void emit() {
    const i64 query_blocks = ceil_div(extent_of(attention_.query), tiling_.query_block());
    const bool by_queries = key_gradients_.empty();
    const Node piece = start_task(by_queries ? query_blocks : ceil_div(extent_of(attention_.key), key_range_));
    const Node first_key = by_queries ? builder_.index(0) : piece * key_range_;
    const Block range{first_key, minimum(attention_.key_count - first_key, key_range_)};
    for (const KeyGradient& each : key_gradients_) {
      const Node rows = (range.count + (tiling_.rows - 1)) / tiling_.rows * tiling_.rows;
      fill(each.sums, rows * in_whole_vectors(each.rows.channel_axis), 0);
    }
    {
      const FunctionBuilder::Nest nest(builder_);
      emit_query_block(query_block(by_queries ? piece : builder_.loop(query_blocks)), range);
    }
    for (const KeyGradient& each : key_gradients_) store(each, range);
    builder_.finish(program_);
  }

 private:
  /// That of the keys or of the values: for each key, the sum over the queries of a factor times one of the rows.
  struct KeyGradient {
    Node target;
    Node factors;
    Rows rows;  ///< for a block of queries
    Node scale;
    Node sums;
  };

  void add_key_gradient(AttentionResult result, Node factors, Node source, Node channel_axis, Node scale) {
    const Node target = target_of(kernel_, result);
    if (!target) return;
    const Rows rows = add_rows(source, attention_.query, channel_axis, attention_.query, tiling_.query_block());
    key_gradients_.push_back({target, factors, rows, scale, scratch(key_range_ * in_whole_vectors(channel_axis))});
  }

  [[nodiscard]] Node of_score(Node buffer, Node key, Node query) const {
    return turned(buffer, tiling_.key_block, key, query);
  }
  [[nodiscard]] Node query_sum(Node channel, Node query) const {
    return turned(query_sums_, extent_of(attention_.channel), channel, query);
  }

  void emit_query_block(const Block& queries, const Block& range) {
    const Node key_end = minimum(key_end_for(queries.first + queries.count), range.first + range.count);
    builder_.when(query_target_ ? queries.count > 0 : (queries.count > 0) & (key_end > range.first));
    bring_in(queries);
    {
      const FunctionBuilder::Nest nest(builder_);
      const Block keys = loop_over_keys(range.first, key_end);
      const Node reach = builder_.declare({builder_.index(0)}, {0, tiling_.key_block})[0];
      {
        const FunctionBuilder::Nest tiles(builder_);
        const Node tile = loop_over_tiles(queries);
        const Node count = visible_keys(queries.first + tile, keys);
        builder_.assign({reach}, {select(count > reach, count, reach)});
        emit_tile(queries, tile, keys, count);
      }
      for (const KeyGradient& each : key_gradients_) add_to(each, queries, keys.first - range.first, reach);
    }
    if (!query_target_) return;
    turn_out(query_target_, attention_.channel, queries,
             [&](Node channel, Node query) { return query_sum(channel, query) * attention_[Operand::scale]; });
  }

  void bring_in(const Block& queries) {
    const Node dy = attention_[Operand::output_gradient];
    {
      const FunctionBuilder::Nest nest(builder_);
      const Node query = builder_.loop(builder_.index(0), in_whole_tiles(queries));
      const Point point =
          at(attention_.query, queries.first + query, builder_.index(0), {}).only_if(query < queries.count);
      Nodes statistics;
      for (const int operand : {Operand::peak, Operand::reciprocal_total, Operand::mean_slope})
        statistics.push_back(legalize_for_cpu(point(attention_[operand])));
      builder_.assign({load(peaks_, query), load(reciprocals_, query), load(mean_slopes_, query)}, statistics);
    }
    turn_factor_in(turned_dy_, dy, attention_.value_channel, queries);
    turn_factor_in(turned_queries_, scaled_queries(), attention_.channel, queries);
    for (const KeyGradient& each : key_gradients_) copy_in(each.rows, queries);
    if (query_target_) fill(query_sums_, in_whole_tiles(queries) * extent_of(attention_.channel), 0);
  }

  void emit_tile(const Block& queries, Node tile, const Block& keys, Node count) {
    const auto weights = [&](Node key, Node column) { return of_score(weights_, key, tile + column); };
    const auto slopes = [&](Node key, Node column) { return of_score(slopes_, key, tile + column); };
    multiply_along_channels(weights, keys_, count, turned_queries_, tile);
    multiply_along_channels(slopes, values_, count, turned_dy_, tile);
    {
      const FunctionBuilder::Nest nest(builder_);
      const Node key = builder_.loop(builder_.index(0), count);
      write_columns([&](int /*vector*/, Node column) {
        const Node query = tile + column;
        const Node score = score_of(of_score(weights_, key, query), queries.first + tile, column, keys, key);
        const Node weight = softmax_exp_f32(score - load(peaks_, query)) * load(reciprocals_, query);
        const Node slope = weight * (of_score(slopes_, key, query) - load(mean_slopes_, query));
        return Vector<Store>{{of_score(weights_, key, query), weight}, {of_score(slopes_, key, query), slope}};
      });
    }
    if (!key_gradients_.empty()) {
      const FunctionBuilder::Nest nest(builder_);
      const Node key = builder_.loop(count, (keys.count + (tiling_.rows - 1)) / tiling_.rows * tiling_.rows);
      write_columns([&](int /*vector*/, Node column) {
        return Vector<Store>{{of_score(weights_, key, tile + column), real(0)},
                             {of_score(slopes_, key, tile + column), real(0)}};
      });
    }
    if (!query_target_) return;
    builder_.when(count > 0);
    const auto factors = [&](Node step, Node column) {
      return paired_slopes_ ? load(paired_slopes_, step * tiling_.tile_queries() + column) : slopes(step, column);
    };
    if (paired_slopes_) pair_up_keys(factors, slopes, count);
    multiply_for_channels(
        {[&] { return builder_.loop(builder_.index(0), steps_for(count), unroll); },
         [&](Node channel, Node step) { return element_of(keys_for_slopes_, step, channel); }, factors,
         [&](Node channel, Node column, Node sum) {
           const Node place = query_sum(channel, tile + column);
           return Store{place, place + sum};
         }},
        attention_.channel);
  }

  /// The pairs of a tile's queries take the first half of each row, for `count` keys and a few more.
  void pair_up_queries(Node factors, const Block& queries, Node count) {
    const FunctionBuilder::Nest nest(builder_);
    const Node tile = loop_over_tiles(queries);
    const Node first_key = loop_over_key_tiles(count);
    const Node key = first_key + builder_.loop(tiling_.rows);
    Lanes pairs = lanes(tiling_.tile_queries() / 2);
    const Node query = tile + pairs.lane() * 2;
    const Node pair =
        pair_of(of_score(factors, key, query), of_score(factors, key, query + 1), query + 1 < queries.count);
    pairs.store(builder_, {{of_score(factors, key, tile + pairs.lane()), pair}});
  }

  /// For `count` keys from `first` on, which counts within the task's range.
  void add_to(const KeyGradient& gradient, const Block& queries, Node first, Node count) {
    if (tiling_.in_pairs) pair_up_queries(gradient.factors, queries, count);
    const i64 row = in_whole_vectors(gradient.rows.channel_axis);
    const i64 side = tiling_.tile_queries();
    const i64 tile_steps = side / tiling_.step_length();
    const auto steps = [&] {
      const Node tile = loop_over_tiles(queries);
      const Node step = builder_.loop(builder_.index(0), steps_for(minimum(queries.count - tile, side)), unroll);
      return tile / tiling_.step_length() + step;
    };
    const auto factor = [&](Node key, Node step) {
      return of_score(gradient.factors, key, step / tile_steps * side + step % tile_steps);
    };
    const auto element = [&](Node step, Node channel) { return element_of(gradient.rows, step, channel); };
    const auto finish = [&](Node key, Node channel, Node sum) {
      const Node place = load(gradient.sums, (first + key) * row + channel);
      return Store{place, place + sum};
    };
    const auto emit_columns = [&](i64 first_vector, i64 tiles, i64 vectors) {
      if (tiles == 0) return;
      const FunctionBuilder::Nest nest(builder_);
      const Node channel = (builder_.loop(tiles) * vectors + first_vector) * tiling_.width;
      multiply({steps, factor, element, finish}, loop_over_key_tiles(count), tiling_.rows, channel, vectors);
    };
    const i64 vectors = row / tiling_.width;
    emit_columns(0, vectors / 2, 2);
    emit_columns(vectors / 2 * 2, vectors % 2, 1);
  }

  void store(const KeyGradient& gradient, const Block& range) {
    const FunctionBuilder::Nest nest(builder_);
    const Node key = builder_.loop(builder_.index(0), range.count);
    const Node channel_axis = gradient.rows.channel_axis;
    for_each_vector(channel_axis, [&](Node start, i64 channels) {
      Lanes some = lanes(channels);
      const Node channel = start + some.lane();
      const Node place = at(attention_.key, range.first + key, channel_axis, channel)(gradient.target);
      some.store(builder_,
                 {{place, load(gradient.sums, key * in_whole_vectors(channel_axis) + channel) * gradient.scale}});
    });
  }

  Node query_target_;
  i64 key_range_;  ///< of a task
  Rows keys_;
  Rows values_;
  Rows keys_for_slopes_;
  Node turned_dy_;
  Node weights_;
  Node slopes_;         ///< the gradient of the scores
  Node paired_slopes_;  ///< of one tile
  Node peaks_;
  Node reciprocals_;
  Node mean_slopes_;
  Node query_sums_;
  Vector<KeyGradient> key_gradients_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
