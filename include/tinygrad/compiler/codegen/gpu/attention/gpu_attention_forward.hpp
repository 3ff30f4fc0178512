// The output of attention on a GPU, by an online softmax (Dao, 2023).
//
//   group (batch, block of queries, split)
//     for each of the split's blocks of keys:
//       scores; their peak; weights; sums = sums * exp(old peak - peak) + weights * values
//     output = sums / total of the weights
//
// With several splits, each leaves its sums, peak and total in the workspace, and a second launch joins them.
#pragma once

#include "tinygrad/compiler/codegen/gpu/attention/gpu_attention_writer.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

class GpuAttentionForward : GpuAttentionWriter {
 public:
  GpuAttentionForward(const GpuJob& job, const GpuAttentionTiling& tiling)
      : GpuAttentionWriter(job, tiling),
        channels_(extent_of(attention_.value_channel)),
        lines_(volume(kernel_.outer) * extent_of(attention_.query) * tiling.splits) {}

  void emit() {
    const Node split = task_ % tiling_.splits;
    if (tiling_.splits > 1) writer_.when(split < live_splits(attention_, first_row_));
    const SharedTile queries = resting(Operand::queries, attention_.channel);
    const SharedTile keys = tile(tiling_.passing(attention_.channel));
    const SharedTile values = tile(tiling_.passing(attention_.value_channel));
    sums_ = tiles_.zeros(values.shape().length, 4);
    peaks_ = writer_.declare(Nodes(tiling_.own_rows, real(-infinity)));
    totals_ = writer_.declare(Nodes(tiling_.own_rows, real(0)));
    for_each_block(
        [&](Node first, Node stage) {
          bring(keys, attention_[Operand::keys], columns_, attention_.channel, first, stage);
          bring(values, visible_values(), columns_, attention_.value_channel, first, stage);
        },
        [&](Node first, Node stage) {
          const RegisterTile scores = tiles_.products_of_lines(queries, keys, stage);
          score(scores, first);
          weigh(scores);
          tiles_.add_weighted(sums_, scores, values, stage);
        });
    tiles_.join(Op::add, totals_);
    if (tiling_.splits == 1) return finish_whole();
    finish_split(split);
    join_splits();
  }

 private:
  /// The rows that a mask hides from a single query may hold anything, as those of a cache do.
  [[nodiscard]] Node visible_values() const {
    const Node mask = attention_[Operand::mask];
    if (!is_constant(attention_.query)) return attention_[Operand::values];
    return select(mask.dtype() == DType::boolean ? mask : ~equal(mask, -infinity), attention_[Operand::values], 0);
  }

  /// Turns scores into weights, and brings all that came before to their peak.
  void weigh(const RegisterTile& scores) {
    Nodes tops = peaks_;
    for (int i = 0; i < tops.size(); ++i) {
      for (const Node each : scores.values[i]) tops[i] = apply(Op::fmax, tops[i], each);
    }
    tops = writer_.hold(tops);
    tiles_.join(Op::fmax, tops);
    Nodes decays;
    for (int i = 0; i < tops.size(); ++i) decays.push_back(weight_of(peaks_[i] - shift_for(tops[i])));
    decays = writer_.hold(decays);
    tiles_.update(scores, [&](int row, int /*column*/, Node each) { return weight_of(each - shift_for(tops[row])); });
    tiles_.update(sums_, [&](int row, int /*column*/, Node sum) { return sum * decays[row]; });

    Vector<Store> stores;
    for (int i = 0; i < tops.size(); ++i) {
      Node total = totals_[i] * decays[i];
      for (const Node weight : scores.values[i]) total = total + weight;
      stores.append({{totals_[i], total}, {peaks_[i], tops[i]}});
    }
    writer_.store(stores);
  }

  /// What the gradients need, if the kernel stores it.
  [[nodiscard]] Vector<Store> statistics(const Point& query, Node peak, Node total) const {
    Vector<Store> stores;
    if (const Node target = target_of(kernel_, AttentionResult::peak))
      stores.push_back({query(target), shift_for(peak)});
    if (const Node target = target_of(kernel_, AttentionResult::reciprocal_total))
      stores.push_back({query(target), reciprocal_of(total)});
    return stores;
  }

  void finish_whole() {
    tiles_.update(sums_, [&](int row, int /*column*/, Node sum) { return sum * reciprocal_of(totals_[row]); });
    store(AttentionResult::output, sums_, attention_.value_channel);
    for (int i = 0; i < peaks_.size(); ++i) {
      const Point query = at(rows_, first_row_ + tiles_.rows[i], attention_.channel, writer_.index(0));
      writer_.store(statistics(query.only_if(tiles_.leads()), peaks_[i], totals_[i]));
    }
    writer_.finish(job_.program);
  }

  /// Those that have any key for the block of queries from `first` on.
  [[nodiscard]] Node live_splits(const Attention& attention, Node first) const {
    const Node blocks = (attention.key_end_for(first + tiling_.rows) + (tiling_.columns - 1)) / tiling_.columns;
    return minimum(blocks, tiling_.splits);
  }

  /// The workspace has a line of sums for each query and split, then the peak of each, and then the totals.
  struct Partial {
    Node sum;
    Node peak;
    Node total;
  };

  [[nodiscard]] Partial partial(Node split) const {
    const Node workspace = job_.program.workspace;
    const Node line = flat_index(kernel_.graph(), joined(kernel_.outer, {attention_.query})) * tiling_.splits + split;
    return {load(workspace, line * channels_ + attention_.value_channel), load(workspace, line + lines_ * channels_),
            load(workspace, line + lines_ * (channels_ + 1))};
  }

  void finish_split(Node split) {
    add_workspace(job_.program, kernel_.graph(), DType::f32, lines_ * (channels_ + 2));
    const Partial own = partial(split);
    const auto point_at = [&](Node row, Node channel) {
      return at(rows_, first_row_ + row, attention_.value_channel, channel);
    };
    tiles_.store(sums_, 4, [&](Node row, Node channel) { return point_at(row, channel)(own.sum); });
    for (int i = 0; i < peaks_.size(); ++i) {
      const Point query = point_at(tiles_.rows[i], writer_.index(0)).only_if(tiles_.leads());
      writer_.store({{query(own.peak), peaks_[i]}, {query(own.total), totals_[i]}});
    }
    writer_.finish(job_.program);
  }

  /// A thread for each element of the output.
  void join_splits() const {
    const Attention attention(kernel_);
    ThreadWriter writer(kernel_.graph(), job_.name + "_join", job_.target);
    Nodes axes = joined(kernel_.outer, {attention.query, attention.value_channel});
    axes.erase_if(is_constant);
    const Node task = writer.task(ceil_div(volume(axes), tiling_.threads()));
    const Node flat = task * tiling_.threads() + writer.thread(tiling_.threads());
    const Point point = Point().with_flat(axes, flat);
    const Node query = point(attention.query);
    writer.when((flat < volume(axes)) & point(kernel_.is_live(kernel_.outer)) & (query < attention.query_count));
    const Node splits = writer.hold_index(live_splits(attention, query / tiling_.rows * tiling_.rows));

    const Nodes own = writer.declare({real(0), real(-infinity), real(0)});
    const Partial all{own[0], own[1], own[2]};
    const auto for_each_split = [&](FunctionRef<Vector<Store>(const Partial&)> step) {
      const FunctionBuilder::Nest nest(writer);
      writer.store(point(step(partial(writer.loop(writer.index(0), splits, 4)))));
    };
    for_each_split([&](const Partial& each) {
      return Vector<Store>{{all.peak, apply(Op::fmax, all.peak, each.peak)}};
    });
    for_each_split([&](const Partial& each) {
      const Node share = weight_of(each.peak - shift_for(all.peak));
      return Vector<Store>{{all.sum, fused(each.sum, share, all.sum)},
                           {all.total, fused(each.total, share, all.total)}};
    });

    Vector<Store> stores = statistics(point.only_if(equal(point(attention.value_channel), 0)), all.peak, all.total);
    if (const Node output = target_of(kernel_, AttentionResult::output))
      stores.push_back({point(output), cast(all.sum * reciprocal_of(all.total), output.dtype())});
    writer.store(stores);
    writer.finish(job_.program);
  }

  i64 channels_;  ///< of the values
  i64 lines_;     ///< of the workspace
  RegisterTile sums_;
  Nodes peaks_;   ///< for each of the thread's rows
  Nodes totals_;  ///< likewise, and until the end only of its own columns
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
