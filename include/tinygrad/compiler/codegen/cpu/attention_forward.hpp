// The output of attention on a CPU, by an online softmax (Milakov and Gimelshein, 2018; Dao et al., 2022).
//
//   task (batch, block of queries)
//     for each block of keys, for each tile of queries that sees any of them:
//       scores; their peak; weights; sums = sums * exp(old peak - peak) + weights * values
//     output = sums / total of the weights
#pragma once

#include "tinygrad/compiler/codegen/cpu/attention_tiles.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

class AttentionForward : AttentionTiles {
 public:
  AttentionForward(const Kernel& kernel, const AttentionTiling& tiling, LoopProgram& program)
      : AttentionTiles(kernel, tiling, program),
        keys_(add_key_rows(Operand::keys, attention_.channel)),
        values_(add_key_rows(Operand::values, attention_.key)),
        scores_(scratch(tiling.key_block * tiling.tile_queries())),
        sums_(scratch(tiling.query_block() * extent_of(attention_.value_channel))),
        peaks_(scratch(tiling.query_block())),
        totals_(scratch(tiling.query_block())) {}

  void emit() {
    const i64 blocks = ceil_div(extent_of(attention_.query), tiling_.query_block());
    // Later causal queries see more keys, and long tasks are best started first.
    const Block queries = query_block(start_task(blocks) * -1 + (blocks - 1));
    builder_.when(queries.count > 0);
    turn_factor_in(turned_queries_, scaled_queries(), attention_.channel, queries);
    fill(sums_, in_whole_tiles(queries) * extent_of(attention_.value_channel), 0);
    fill(peaks_, in_whole_tiles(queries), -infinity);
    fill(totals_, in_whole_tiles(queries), 0);
    {
      const FunctionBuilder::Nest nest(builder_);
      const Block keys = loop_over_keys(builder_.index(0), key_end_for(queries.first + queries.count));
      attend(queries, loop_over_tiles(queries), keys);
    }
    store_results(queries);
    builder_.finish(program_);
  }

 private:
  [[nodiscard]] Node score_place(Node key, Node column) const {
    return load(scores_, key * tiling_.tile_queries() + column);
  }
  [[nodiscard]] Node sum_place(Node channel, Node query) const {
    return turned(sums_, extent_of(attention_.value_channel), channel, query);
  }

  void attend(const Block& queries, Node tile, const Block& keys) {
    const Node count = visible_keys(queries.first + tile, keys);
    builder_.when(count > 0);
    const auto scores = [&](Node key, Node column) { return score_place(key, column); };
    multiply_along_channels(scores, keys_, count, turned_queries_, tile);

    const Nodes peaks = declare_columns([&](Node column) { return load(peaks_, tile + column); });
    for_each_key(count, [&](Node key, int vector, Node column) {
      const Node score = score_of(score_place(key, column), queries.first + tile, column, keys, key);
      return Vector<Store>{{score_place(key, column), score}, {peaks[vector], larger(in_lane(peaks[vector]), score)}};
    });
    const auto of_column = [&](const Nodes& variables, Node column) {
      return in_lane(variables[lanes(tiling_.width).at_lane(column, 0)->bounds.low / tiling_.width]);
    };
    const Nodes shifts = declare_columns([&](Node column) { return shift_for(of_column(peaks, column)); });
    const Nodes decays = declare_columns(
        [&](Node column) { return softmax_exp_f32(load(peaks_, tile + column) - of_column(shifts, column)); });

    const Nodes totals = declare_columns([&](Node /*column*/) { return real(0); });
    for_each_key(count, [&](Node key, int vector, Node column) {
      const Node weight = softmax_exp_f32(score_place(key, column) - in_lane(shifts[vector]));
      return Vector<Store>{{score_place(key, column), weight}, {totals[vector], in_lane(totals[vector]) + weight}};
    });
    write_columns([&](int vector, Node column) {
      const Node total = load(totals_, tile + column);
      return Vector<Store>{{load(peaks_, tile + column), in_lane(peaks[vector])},
                           {total, fused(total, in_lane(decays[vector]), in_lane(totals[vector]))}};
    });

    if (tiling_.in_pairs) pair_up_keys(scores, scores, count);
    multiply_for_channels({[&] { return builder_.loop(builder_.index(0), steps_for(count), unroll); },
                           [&](Node channel, Node step) { return element_of(values_, step, channel); }, scores,
                           [&](Node channel, Node column, Node sum) {
                             const Node place = sum_place(channel, tile + column);
                             return Store{place, fused(place, of_column(decays, column), sum)};
                           }},
                          attention_.value_channel);
  }

  void for_each_key(Node count, FunctionRef<Vector<Store>(Node key, int vector, Node column)> stores) {
    const FunctionBuilder::Nest nest(builder_);
    const Node key = builder_.loop(builder_.index(0), count, 2);
    write_columns([&](int vector, Node column) { return stores(key, vector, column); });
  }

  void store_results(const Block& queries) {
    {
      const FunctionBuilder::Nest nest(builder_);
      const Node tile = loop_over_tiles(queries);
      write_columns([&](int /*vector*/, Node column) {
        const Node total = load(totals_, tile + column);
        return Vector<Store>{{total, reciprocal_of(total)}};
      });
    }
    if (const Node output = target_of(kernel_, AttentionResult::output)) {
      turn_out(output, attention_.value_channel, queries,
               [&](Node channel, Node query) { return sum_place(channel, query) * load(totals_, query); });
    }
    const FunctionBuilder::Nest nest(builder_);
    const Node query = builder_.loop(builder_.index(0), queries.count);
    store_statistics(queries.first + query, shift_for(load(peaks_, query)), load(totals_, query));
  }

  Rows keys_;
  Rows values_;
  Node scores_;  ///< and then the weights
  Node sums_;
  Node peaks_;
  Node totals_;  ///< and in the end their reciprocals
};

/// For fewer queries than would fill a vector, as in decoding. Each reads the keys and the values where they lie.
class AttentionByRows : AttentionWriter {
 public:
  AttentionByRows(const Kernel& kernel, const AttentionTiling& tiling, LoopProgram& program)
      : AttentionWriter(kernel, tiling, program),
        query_(scratch(in_whole_vectors(attention_.channel))),
        scores_(scratch(extent_of(attention_.key) + tiling.width)) {}

  void emit() {
    const Node query = start_task(extent_of(attention_.query));
    builder_.when(query < attention_.query_count);
    const Node end = key_end_for(query + 1);
    const Node count = builder_.declare({select(end > 0, end, 0)}, {0, extent_of(attention_.key)})[0];
    copy_rows(query_, scaled_queries(), attention_.query, attention_.channel, query, builder_.index(1));
    const Node shift = builder_.declare({shift_for(emit_scores(query, count))})[0];
    const Node reciprocal = builder_.declare({reciprocal_of(emit_weights(count, shift))})[0];
    store_statistics(query, shift, reciprocal);
    constexpr i64 most_vectors = 8;
    const i64 group = most_vectors * tiling_.width;
    const Node output = target_of(kernel_, AttentionResult::output);
    for (i64 first = 0; output && first < extent_of(attention_.value_channel); first += group) {
      const i64 channels = std::min(group, extent_of(attention_.value_channel) - first);
      emit_sums(output, query, count, reciprocal, first, channels);
    }
    builder_.finish(program_);
  }

 private:
  /// Returns their peak.
  Node emit_scores(Node query, Node count) {
    const Node peak = builder_.declare({real(-infinity)})[0];
    const FunctionBuilder::Nest nest(builder_);
    const Node key = builder_.loop(builder_.index(0), count);
    Lanes whole = lanes(tiling_.width);
    const Node sum = builder_.declare({whole.spread(real(0))})[0];
    for_each_vector(attention_.channel, [&](Node start, i64 channels) {
      Lanes some = lanes(channels);
      const Point point = at(attention_.key, key, attention_.channel, start + some.lane());
      const Node element = extract(some.vector(point(attention_[Operand::keys]), 0), lane());
      builder_.assign({sum}, {whole.vector(fused(load(query_, start + lane()), element, extract(sum, lane())))});
    });
    const Node bias = has_mask() ? legalize_for_cpu(bias_at(query, key)) : Node();
    const Node score = masked_score(across_lanes(Op::add, sum), bias, query, key);
    builder_.assign({load(scores_, key), peak}, {score, larger(peak, score)});
    return peak;
  }

  /// Returns their total.
  Node emit_weights(Node count, Node shift) {
    Lanes whole = lanes(tiling_.width);
    whole.store(builder_, {{load(scores_, count + lane()), real(-infinity)}});
    const Node total = builder_.declare({whole.spread(real(0))})[0];
    const FunctionBuilder::Nest nest(builder_);
    const Node first = builder_.loop(builder_.index(0), (count + (tiling_.width - 1)) / tiling_.width) * tiling_.width;
    const Node place = load(scores_, first + lane());
    const Node weight = softmax_exp_f32(place - shift);
    Vector<Store> writes{{total, whole.vector(extract(total, lane()) + weight)}};
    whole.append_writes(writes, {{place, weight}});
    write(builder_, writes);
    return across_lanes(Op::add, total);
  }

  void emit_sums(Node output, Node query, Node count, Node reciprocal, i64 first, i64 channels) {
    const auto lanes_of = [&](int vector) {
      return lanes(std::min<i64>(channels - i64{vector} * tiling_.width, tiling_.width));
    };
    const auto channel_of = [&](int vector) { return lanes_of(vector).lane() + (first + i64{vector} * tiling_.width); };
    const Nodes sums = builder_.declare(Nodes(ceil_div(channels, tiling_.width), lanes_of(0).spread(real(0))));
    {
      const FunctionBuilder::Nest nest(builder_);
      const Node key = builder_.loop(builder_.index(0), count);
      const Node weight = load(scores_, key);
      if (has_mask()) builder_.when(~equal(weight, 0.0));  // The rows that a mask hides may hold anything.
      Nodes updated;
      for (int i = 0; i < sums.size(); ++i) {
        const Node value =
            at(attention_.key, key, attention_.value_channel, channel_of(i))(attention_[Operand::values]);
        updated.push_back(lanes_of(i).vector(fused(weight, value, extract(sums[i], lanes_of(i).lane()))));
      }
      builder_.assign(sums, updated);
    }
    for (int i = 0; i < sums.size(); ++i) {
      const Node place = at(attention_.query, query, attention_.value_channel, channel_of(i))(output);
      lanes_of(i).store(builder_, {{place, extract(sums[i], lanes_of(i).lane()) * reciprocal}});
    }
  }

  Node query_;   ///< scaled
  Node scores_;  ///< and then the weights
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
