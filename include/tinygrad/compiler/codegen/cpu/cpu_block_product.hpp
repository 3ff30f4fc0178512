// The CPU tiling of a product of quantised operands.
//
//   task (column tiles, row tiles)
//     for each column tile:  unpack its weights into scratch, unless there is only one row tile
//       for each row tile:  a step for each group of codes;  the epilogue
#pragma once

#include <algorithm>

#include "tinygrad/compiler/codegen/cpu/block_step.hpp"
#include "tinygrad/compiler/codegen/cpu/lane_groups.hpp"
#include "tinygrad/compiler/codegen/cpu/tile.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// The defaults are scalar loops.
struct BlockTiling {
  IntegerDots dots = IntegerDots::portable;
  int width = 1;    ///< lanes in a vector
  int rows = 1;     ///< of a tile
  int vectors = 1;  ///< side by side in a tile
  int streams = 1;  ///< A tile has that many vectors in each of this many equal parts of the columns.
  i64 task_row_tiles = 1;
  i64 task_column_tiles = 1;

  [[nodiscard]] i64 side() const { return i64{width} * vectors; }
};

/// Tasks of about `wanted` tiles, as many for each thread.
inline i64 tiles_per_task(i64 tiles, i64 wanted, i64 threads) {
  return ceil_div(tiles, round_up(ceil_div(tiles, std::max<i64>(wanted, 1)), threads));
}

/// The sizes were measured on one processor with AVX2, and one with AVX-512 VNNI.
inline BlockTiling choose_block_tiling(const Kernel& kernel, const Target& target) {
  const BlockProduct product(kernel);
  const i64 rows = volume(product.rows);
  const i64 columns = volume(product.columns);
  const i64 depth = volume(kernel.inner);
  BlockTiling tiling{.dots = target.integer_dots, .width = std::max(target.vector_bytes / 4, 1)};
  const int panel_vectors = std::min(static_cast<int>(block_columns) / tiling.width, 4);
  tiling.vectors = std::max(panel_vectors, 2);
  const int sums = target.vector_registers >= 32 ? 12 : 8;
  tiling.rows = static_cast<int>(even_piece(rows, sums / tiling.vectors));

  // With one row tile the weights come from memory, which gives two long streams faster than one.
  constexpr i64 least_streamed_weights = i64{1} << 21;
  if (rows == tiling.rows) tiling.vectors = panel_vectors;
  if (rows == 1 && columns * depth >= least_streamed_weights && columns % (2 * block_columns) == 0) tiling.streams = 2;

  const i64 task_activations = 2 * target.l2_bytes;
  const i64 task_weights = i64{1} << (rows == tiling.rows ? 16 : 17);
  const i64 tile_columns = tiling.side() * tiling.streams;
  tiling.task_row_tiles = tiles_per_task(ceil_div(rows, tiling.rows), task_activations / depth / tiling.rows, 1);
  tiling.task_column_tiles =
      tiles_per_task(ceil_div(columns, tile_columns), task_weights / depth / tile_columns, target.compute_units);
  return tiling;
}

class BlockProductTiler {
 public:
  BlockProductTiler(const Kernel& kernel, const BlockTiling& tiling, LoopProgram& program)
      : kernel_(kernel),
        product_(kernel),
        tiling_(tiling),
        program_(program),
        graph_(kernel.graph()),
        step_(product_, tiling.dots, tiling.width),
        lanes_(graph_, tiling.width, tiling.width),
        row_tiles_(ceil_div(volume(product_.rows), tiling.rows)),
        stream_columns_(volume(product_.columns) / tiling.streams) {
    if (row_tiles_ == 1) return;
    const i64 scales = extent_of(product_.group) * tiling.side();
    words_ = add_scratch(program, graph_, DType::i32, scales * step_.words_per_group());
    scales_ = add_scratch(program, graph_, DType::f32, scales);
    if (product_.has_offsets) offsets_ = add_scratch(program, graph_, DType::f32, scales);
  }

  /// Neighbouring tasks share their weights, and so the rows beyond a limit leave each thread the same work.
  void emit() {
    FunctionBuilder builder(graph_, "run");
    const i64 row_pieces = ceil_div(row_tiles_, tiling_.task_row_tiles);
    const i64 column_tiles = ceil_div(stream_columns_, tiling_.side());
    const Node task = builder.task(row_pieces * ceil_div(column_tiles, tiling_.task_column_tiles));
    const Node live_tiles = (kernel_.live_span(product_.rows) + (tiling_.rows - 1)) / tiling_.rows;
    builder.when(task % row_pieces * tiling_.task_row_tiles < live_tiles);
    const Node column = builder.loop_piece(task / row_pieces, tiling_.task_column_tiles, column_tiles);
    for (const TileSpan& columns : tile_spans(stream_columns_, tiling_.side())) {
      const FunctionBuilder::Nest with_columns(builder);
      builder.when(columns.has(column));
      if (words_) builder.call(emit_unpacking(columns), {column});
      const Node row = builder.loop_piece(task % row_pieces, tiling_.task_row_tiles, live_tiles);
      builder.when(kernel_.has_live_point(product_.rows, row * tiling_.rows, tiling_.rows));
      for (const TileSpan& rows : tile_spans(volume(product_.rows), tiling_.rows)) {
        const FunctionBuilder::Nest with_rows(builder);
        builder.when(rows.has(row));
        builder.call(emit_tile(rows, columns), {row, column});
      }
    }
    builder.finish(program_);
  }

 private:
  /// The rows, or the columns, from `first` on.
  struct Range {
    Node first;
    i64 count;
  };

  [[nodiscard]] Point at_group(Node group) const {
    return is_constant(product_.group) ? Point() : Point().with(product_.group, group);
  }

  /// One for each vector of `columns`, as the operands have them. Also asks for those that lie some way further on.
  Vector<GroupWeights> stored_weights(FunctionBuilder& builder, Node group, const Range& columns) const {
    constexpr i64 words_ahead = 256;
    constexpr i64 factors_ahead = 64;
    Vector<GroupWeights> vectors;
    for (i64 offset = 0; offset < columns.count; offset += tiling_.width) {
      const Point point = at_group(group).with_flat(product_.columns, columns.first + offset + lanes_.lane());
      const GroupWeights& weights = vectors.push_back(step_.weights_at(point));
      if (offset % block_columns != 0 || tiling_.width == 1) continue;
      Nodes lines;
      for (const Node access : reachable(joined(weights.words, {weights.scale}))) {
        if (access->op != Op::load) continue;
        const i64 ahead = access.dtype() == DType::i32 ? words_ahead : factors_ahead;
        lines.push_back(pointer_into(access.buffer(), lanes_.at_lane(access.address(), 0) + ahead));
      }
      builder.prefetch(lines, Fetch::for_later);
    }
    return vectors;
  }

  /// The same, as scratch has them.
  [[nodiscard]] Vector<GroupWeights> unpacked_weights(Node group, const Range& columns) const {
    Vector<GroupWeights> vectors;
    for (i64 offset = 0; offset < columns.count; offset += tiling_.width) {
      const auto place = [&](Node buffer, Node line) {
        return buffer ? load(buffer, line * tiling_.side() + offset + lanes_.lane()) : Node();
      };
      GroupWeights& places = vectors.push_back({{}, place(scales_, group), place(offsets_, group)});
      for (int word = 0; word < step_.words_per_group(); ++word)
        places.words.push_back(place(words_, group * step_.words_per_group() + word));
    }
    return vectors;
  }

  int emit_unpacking(const TileSpan& span) {
    FunctionBuilder builder(graph_, text_of("unpack_", span.size));
    const Range columns{builder.parameter(span.first, span.last) * tiling_.side(), span.size};
    const Node group = builder.loop(extent_of(product_.group));
    const Vector<GroupWeights> weights = stored_weights(builder, group, columns);
    const Vector<GroupWeights> places = unpacked_weights(group, columns);
    for (int i = 0; i < weights.size(); ++i) {
      Vector<Store> stores{{places[i].scale, weights[i].scale}};
      if (offsets_) stores.push_back({places[i].offset, weights[i].offset});
      for (int word = 0; word < step_.words_per_group(); ++word)
        stores.push_back({places[i].words[word], weights[i].words[word]});
      lanes_.store(builder, stores);
    }
    return builder.finish(program_);
  }

  int emit_tile(const TileSpan& row_span, const TileSpan& column_span) {
    FunctionBuilder builder(graph_, text_of("tile_", row_span.size, "x", column_span.size));
    const Range rows{builder.parameter(row_span.first, row_span.last) * tiling_.rows, row_span.size};
    const Node first_column = builder.parameter(column_span.first, column_span.last) * tiling_.side();
    const auto columns_of = [&](int stream) {
      return Range{first_column + stream * stream_columns_, column_span.size};
    };
    const Node zero = lanes_.spread(constant_like(product_.node, 0));
    Vector<Nodes> sums(tiling_.streams);
    for (Nodes& own : sums) own = builder.declare(Nodes(rows.count * column_span.size / tiling_.width, zero));
    {
      const FunctionBuilder::Nest nest(builder);
      const Node group = builder.loop(extent_of(product_.group));
      Vector<Point> points;
      for (i64 row = 0; row < rows.count; ++row)
        points.push_back(at_group(group).with_flat(product_.rows, rows.first + row));
      for (int stream = 0; stream < tiling_.streams; ++stream) {
        const Range columns = columns_of(stream);
        step_.add_group(builder, points,
                        words_ ? unpacked_weights(group, columns) : stored_weights(builder, group, columns),
                        sums[stream]);
      }
    }
    for (int stream = 0; stream < tiling_.streams; ++stream)
      emit_epilogue(builder, sums[stream], rows, columns_of(stream));
    return builder.finish(program_);
  }

  void emit_epilogue(FunctionBuilder& builder, const Nodes& sums, const Range& rows, const Range& columns) {
    const Node array = builder.declare_array(DType::f32, rows.count * columns.count);
    lanes_.store(builder, spilled(sums, array, builder.index(0), lanes_));
    const FunctionBuilder::Nest nest(builder);
    const Node row = builder.loop(rows.count);
    for (i64 offset = 0; offset < columns.count; offset += tiling_.width) {
      const Node column = lanes_.lane() + offset;
      const Point point =
          Point().with_flat(product_.rows, rows.first + row).with_flat(product_.columns, columns.first + column);
      lanes_.store(builder, point.with(product_.node, load(array, row * columns.count + column))(kernel_.stores));
    }
  }

  const Kernel& kernel_;
  const BlockProduct product_;
  const BlockTiling& tiling_;
  LoopProgram& program_;
  Graph& graph_;
  BlockStep step_;
  Lanes lanes_;
  i64 row_tiles_;
  i64 stream_columns_;
  Node words_;  ///< in scratch, like the next two; null where tiles read the weights as they lie
  Node scales_;
  Node offsets_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
