// Attention by tiles of queries, with a query in each lane. Scores lie in scratch memory as (key, query), so a softmax
// runs down its columns and never joins lanes, and keys and values are read one element at a time, as they lie.
// Where the products take bfloat16 in pairs, each element of their factors is a word of two neighbouring terms.
#pragma once

#include "tinygrad/compiler/codegen/cpu/attention_writer.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

class AttentionTiles : protected AttentionWriter {
 protected:
  using Element = FunctionRef<Node(Node, Node)>;

  /// The queries, or the keys, from `first` on.
  struct Block {
    Node first;
    Node count;
  };

  /// Sums of `left(row, step) * right(step, column)`. `steps` opens the loops and gives the step, and `finish` says
  /// what to store for a row, a column and their sum.
  struct Product {
    FunctionRef<Node()> steps;
    Element left;
    Element right;
    FunctionRef<Store(Node, Node, Node)> finish;
  };

  /// A block of rows of `source` in scratch, as the factor of a product that sums along `depth`, one of its two axes.
  struct Rows {
    Node source;
    Node row_axis;
    Node channel_axis;
    Node depth;
    Node buffer;
  };

  AttentionTiles(const Kernel& kernel, const AttentionTiling& tiling, LoopProgram& program)
      : AttentionWriter(kernel, tiling, program),
        turned_queries_(scratch(tiling.query_block() * extent_of(attention_.channel))),
        biases_(has_mask() ? scratch(tiling.key_block * tiling.tile_queries()) : Node()) {}

  /// The axis that counts a product's steps along `axis`.
  [[nodiscard]] Node steps_along(Node axis) const { return tiling_.in_pairs ? word_axis(axis, 2) : axis; }
  [[nodiscard]] Node steps_for(Node count) const {
    return (count + (tiling_.step_length() - 1)) / tiling_.step_length();
  }

  /// What those steps take of `source`, up to `end`.
  [[nodiscard]] Node factor_along(Node axis, Node source, const detail::Operand& end) const {
    return tiling_.in_pairs ? words_along(axis, cast(before_widening(source), DType::bf16), end, DType::f32) : source;
  }

  /// Room for `count` rows.
  Rows add_rows(Node source, Node row_axis, Node channel_axis, Node depth, i64 count) {
    return {source, row_axis, channel_axis, depth, scratch(count * in_whole_vectors(channel_axis))};
  }

  /// The rows of the keys or the values, which `loop_over_keys` copies.
  Rows add_key_rows(int operand, Node depth) {
    const Node source = attention_[operand];
    const Node channel_axis = operand == Operand::keys ? attention_.channel : attention_.value_channel;
    for (const Rows& rows : key_rows_) {
      if (rows.source == source && rows.channel_axis == channel_axis && !tiling_.in_pairs) return rows;
    }
    return key_rows_.push_back(add_rows(source, attention_.key, channel_axis, depth, tiling_.key_block));
  }

  void copy_in(const Rows& rows, const Block& block) {
    if (rows.depth == rows.row_axis) {
      copy_rows(rows.buffer, factor_along(rows.depth, rows.source, block.first + block.count), steps_along(rows.depth),
                rows.channel_axis, block.first / tiling_.step_length(), steps_for(block.count));
    } else {
      copy_rows(rows.buffer, factor_along(rows.depth, rows.source, extent_of(rows.depth)), rows.row_axis,
                steps_along(rows.depth), block.first, block.count);
    }
  }

  /// The coordinate along the depth counts steps.
  [[nodiscard]] Node element_of(const Rows& rows, Node row, Node channel) const {
    const Node channels = rows.depth == rows.row_axis ? rows.channel_axis : steps_along(rows.depth);
    return load(rows.buffer, row * in_whole_vectors(channels) + channel);
  }

  /// Two floats as one step takes them. The second counts only if `has_second`.
  [[nodiscard]] Node pair_of(Node first, Node second, Node has_second) const {
    const Nodes parts{cast(first, DType::bf16), cast(select(has_second, second, 0), DType::bf16)};
    return graph_.make(Op::word, {DType::f32}, parts);
  }

  /// Puts the pairs of a tile's first `count` rows `from(key, column)` at `to(step, column)`.
  void pair_up_keys(Element to, Element from, Node count) {
    const FunctionBuilder::Nest nest(builder_);
    const Node step = builder_.loop(builder_.index(0), steps_for(count));
    const Node key = step * 2;
    write_columns([&](int /*vector*/, Node column) {
      return Vector<Store>{{to(step, column), pair_of(from(key, column), from(key + 1, column), key + 1 < count)}};
    });
  }

  [[nodiscard]] Block query_block(Node number) const {
    const Node first = number * tiling_.query_block();
    return {first, minimum(attention_.query_count - first, tiling_.query_block())};
  }

  /// Opens a loop over the tiles of `queries`, and gives the first query of each, counted within the block.
  Node loop_over_tiles(const Block& queries) {
    const i64 side = tiling_.tile_queries();
    return builder_.loop(builder_.index(0), (queries.count + (side - 1)) / side) * side;
  }

  /// Opens a loop over the blocks of keys in [begin, end), and copies the rows of each.
  Block loop_over_keys(Node begin, Node end) {
    const i64 size = tiling_.key_block;
    const Node first = begin + builder_.loop(builder_.index(0), (end - begin + (size - 1)) / size) * size;
    const Block block{first, minimum(end - first, size)};
    for (const Rows& rows : key_rows_) copy_in(rows, block);
    return block;
  }

  /// In a buffer that has `depth` rows for each tile of queries.
  [[nodiscard]] Node turned(Node buffer, i64 depth, Node row, Node query) const {
    const i64 side = tiling_.tile_queries();
    return load(buffer, (query / side * depth + row) * side + query % side);
  }

  /// The place in its tile of the query in each lane of vector number `vector`.
  [[nodiscard]] Node column_of(int vector) const { return lane() + vector * tiling_.width; }

  /// A variable for each vector of a tile.
  Nodes declare_columns(FunctionRef<Node(Node column)> start) {
    Nodes starts;
    for (int vector = 0; vector < tiling_.vectors; ++vector)
      starts.push_back(lanes(tiling_.width).vector(start(column_of(vector))));
    return builder_.declare(starts);
  }

  /// One statement for all the vectors of a tile. A target is a place in memory, or one of `declare_columns`.
  void write_columns(FunctionRef<Vector<Store>(int vector, Node column)> stores) {
    Vector<Store> writes;
    for (int vector = 0; vector < tiling_.vectors; ++vector) {
      Lanes whole = lanes(tiling_.width);
      for (const Store& store : stores(vector, column_of(vector))) {
        if (store.target->op == Op::variable) writes.push_back({store.target, whole.vector(store.value)});
        whole.append_writes(writes, {store});
      }
    }
    write(builder_, writes, tiling_.vectors);
  }

  [[nodiscard]] Node in_lane(Node variable) const { return extract(variable, lane()); }

  /// Fills `buffer` with `source`, which has a row of channels for each query. Squares are turned in registers.
  void turn_in(Node buffer, Node source, Node channel_axis, const Block& queries) {
    const FunctionBuilder::Nest nest(builder_);
    const Node tile = loop_over_tiles(queries);
    const Node first = tile + builder_.loop(tiling_.vectors) * tiling_.width;
    for_each_vector(channel_axis, [&](Node start, i64 channels) {
      Nodes rows;
      for (int row = 0; row < tiling_.width; ++row) {
        Lanes some = lanes(channels);
        const Node query = queries.first + first + row;
        const Point point = at(attention_.query, query, channel_axis, start + some.lane());
        rows.push_back(some.vector(point.only_if(query < attention_.query_count)(source)));
      }
      const Nodes columns = builder_.declare(transposed(rows));
      Vector<Store> stores;
      for (int i = 0; i < channels; ++i)
        stores.push_back({turned(buffer, extent_of(channel_axis), start + i, first + lane()), in_lane(columns[i])});
      lanes(tiling_.width).store(builder_, stores);
    });
  }

  /// The same for a factor of `multiply_along_channels`.
  void turn_factor_in(Node buffer, Node source, Node channel_axis, const Block& queries) {
    turn_in(buffer, factor_along(channel_axis, source, extent_of(channel_axis)), steps_along(channel_axis), queries);
  }

  /// The other way: stores `value(channel, query)` to `target`.
  void turn_out(Node target, Node channel_axis, const Block& queries, Element value) {
    const FunctionBuilder::Nest nest(builder_);
    const Node tile = loop_over_tiles(queries);
    const Node first = tile + builder_.loop(tiling_.vectors) * tiling_.width;
    for_each_vector(channel_axis, [&](Node start, i64 channels) {
      Nodes columns;
      for (int i = 0; i < tiling_.width; ++i)
        columns.push_back(lanes(tiling_.width).vector(i < channels ? value(start + i, first + lane()) : real(0)));
      const Nodes rows = builder_.declare(transposed(columns));
      for (int row = 0; row < tiling_.width; ++row) {
        const FunctionBuilder::Nest each(builder_);
        Lanes some = lanes(channels);
        builder_.when(first + row < queries.count);
        const Point point = at(attention_.query, queries.first + first + row, channel_axis, start + some.lane());
        some.store(builder_, {{point(target), extract(rows[row], some.lane())}});
      }
    });
  }

  /// How many keys of the block reach to the last one that the tile from query `first` on sees. Works out the biases.
  Node visible_keys(Node first, const Block& keys) {
    Node count = minimum(key_end_for(first + tiling_.tile_queries()) - keys.first, keys.count);
    if (has_mask()) count = without_hidden_end(first, {keys.first, count});
    return builder_.declare({select(count > 0, count, 0)}, {0, tiling_.key_block})[0];
  }

  /// `product` as the score of a key of the block, for a column of the tile from query `first` on.
  [[nodiscard]] Node score_of(Node product, Node first, Node column, const Block& keys, Node key) const {
    return masked_score(product * remaining_scale(), biases_ ? bias_place(key, column) : Node(), first + column,
                        keys.first + key);
  }

  /// One tile of sums in registers.
  void multiply(const Product& product, Node first_row, i64 rows, Node first_column, i64 vectors) {
    Lanes whole = lanes(tiling_.width);
    const Nodes sums = builder_.declare(Nodes(rows * vectors, whole.spread(real(0))));
    const auto row_of = [&](int sum) { return first_row + sum / vectors; };
    const auto column_at = [&](int sum) { return first_column + sum % vectors * tiling_.width + lane(); };
    {
      const FunctionBuilder::Nest nest(builder_);
      const Node step = product.steps();
      Nodes updated;
      for (int i = 0; i < sums.size(); ++i) {
        const Nodes operands{product.left(row_of(i), step), product.right(step, column_at(i)), in_lane(sums[i])};
        updated.push_back(whole.vector(apply(tiling_.in_pairs ? Op::dot_bfloat16 : Op::fma, operands)));
      }
      builder_.assign(sums, updated);
    }
    Vector<Store> stores;
    for (int i = 0; i < sums.size(); ++i) stores.push_back(product.finish(row_of(i), column_at(i), in_lane(sums[i])));
    whole.store(builder_, stores);
  }

  /// Opens a loop that gives the first of each tile's rows, for `count` keys and a few more.
  Node loop_over_key_tiles(Node count) {
    return builder_.loop(builder_.index(0), (count + (tiling_.rows - 1)) / tiling_.rows) * tiling_.rows;
  }

  /// Stores at `place(key, column)` the sum over the channels of `count` of the `rows` times the tile of `buffer`.
  void multiply_along_channels(Element place, const Rows& rows, Node count, Node buffer, Node tile) {
    const i64 depth = extent_of(steps_along(rows.channel_axis));
    const FunctionBuilder::Nest nest(builder_);
    multiply({[&] { return builder_.loop(depth, unroll); },
              [&](Node key, Node channel) { return element_of(rows, key, channel); },
              [&](Node channel, Node column) { return turned(buffer, depth, channel, tile + column); },
              [&](Node key, Node column, Node sum) {
                return Store{place(key, column), sum};
              }},
             loop_over_key_tiles(count), tiling_.rows, builder_.index(0), tiling_.vectors);
  }

  /// With a row for each channel. The rows go in tiles of nearly one height, as a flat one would wait for its sums.
  void multiply_for_channels(const Product& product, Node channel_axis) {
    const i64 tiles = ceil_div(extent_of(channel_axis), tiling_.rows);
    const i64 height = extent_of(channel_axis) / tiles;
    const i64 taller = extent_of(channel_axis) % tiles;
    const auto emit_tiles = [&](i64 first, i64 count, i64 rows) {
      const FunctionBuilder::Nest nest(builder_);
      if (count > 0) multiply(product, builder_.loop(count) * rows + first, rows, builder_.index(0), tiling_.vectors);
    };
    emit_tiles(0, taller, height + 1);
    emit_tiles(taller * (height + 1), tiles - taller, height);
  }

  /// Sets the first `count` elements of `buffer`, and those up to a whole vector.
  void fill(Node buffer, Node count, double value) {
    const FunctionBuilder::Nest nest(builder_);
    const Node start = builder_.loop(builder_.index(0), (count + (tiling_.width - 1)) / tiling_.width) * tiling_.width;
    lanes(tiling_.width).store(builder_, {{load(buffer, start + lane()), real(value)}});
  }

  /// The queries of a block, and those up to a whole tile.
  [[nodiscard]] Node in_whole_tiles(const Block& queries) const {
    return (queries.count + (tiling_.tile_queries() - 1)) / tiling_.tile_queries() * tiling_.tile_queries();
  }

  static constexpr int unroll = 4;

  Node turned_queries_;  ///< scaled

 private:
  [[nodiscard]] Node bias_place(Node key, Node column) const {
    return load(biases_, key * tiling_.tile_queries() + column);
  }

  Node without_hidden_end(Node first, const Block& keys) {
    const Nodes ends = declare_columns([&](Node /*column*/) { return constant(graph_, {DType::i32, 0}); });
    {
      const FunctionBuilder::Nest nest(builder_);
      const Node key = builder_.loop(builder_.index(0), keys.count);
      write_columns([&](int vector, Node column) {
        const Node bias = bias_at(minimum(first + column, attention_.query_count - 1), keys.first + key);
        const Node end = select(equal(bias, -infinity), in_lane(ends[vector]), cast(key + 1, DType::i32));
        return Vector<Store>{{bias_place(key, column), bias}, {ends[vector], end}};
      });
    }
    Node furthest = ends[0];
    for (int vector = 1; vector < ends.size(); ++vector) furthest = combine_vectors(Op::max, furthest, ends[vector]);
    return graph_.make(Op::to_index, {DType::index}, {across_lanes(Op::max, furthest)}, {tiling_.key_block + 1});
  }

  Vector<Rows> key_rows_;
  Node biases_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
