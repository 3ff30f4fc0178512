// Matrices that lie in a group's registers, and their products: on matrix units, or by plain arithmetic. The rows are
// divided among the warps, so that whatever is done along a row stays among a few threads.
#pragma once

#include "tinygrad/compiler/codegen/gpu/attention/gpu_attention_tiling.hpp"
#include "tinygrad/compiler/codegen/gpu/grouping.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// One thread's part.
struct RegisterTile {
  Nodes columns;
  Vector<Nodes> values;  ///< a variable for each of the thread's rows and columns
};

class RegisterTiles {
 public:
  RegisterTiles(const GpuJob& job, const GpuAttentionTiling& tiling, ThreadWriter& writer, Node thread)
      : job_(job), tiling_(tiling), writer_(writer), thread_(thread) {
    if (tiling.units != MatrixUnits::none) unit_ = MatrixUnit(writer, tiling.units, tiling.staged, thread);
    for (int i = 0; i < tiling.own_rows; ++i) {
      rows.push_back(unit_ ? first_row_of_warp() + unit_->sums[0].row + 8 * i
                           : thread / tiling.sharers + i * (tiling.rows / tiling.own_rows));
    }
  }

  /// Whether this is the first of the threads that share its rows.
  [[nodiscard]] Node leads() const { return equal(unit_ ? unit_->sums[0].column : sharer(), 0); }

  /// Without matrix units, a thread's columns come in runs of up to `run`.
  RegisterTile zeros(int width, int run) {
    const int count = width / tiling_.sharers;
    run = std::gcd(run, count);
    RegisterTile tile;
    for (int j = 0; j < count; ++j) {
      tile.columns.push_back(unit_ ? unit_->sums[j % 2].column + j / 2 * MatrixUnit::columns
                                   : (sharer() + j / run * tiling_.sharers) * run + j % run);
    }
    const Node zero = constant(writer_.graph(), Number(0).as(DType::f32));
    for (int i = 0; i < rows.size(); ++i) tile.values.push_back(writer_.declare(Nodes(count, zero)));
    return tile;
  }

  /// Gives each element a new value. `row` and `column` count the thread's own.
  void update(const RegisterTile& tile, FunctionRef<Node(int row, int column, Node value)> change) {
    Vector<Store> stores;
    for (int i = 0; i < rows.size(); ++i) {
      for (int j = 0; j < tile.columns.size(); ++j)
        stores.push_back({tile.values[i][j], change(i, j, tile.values[i][j])});
    }
    writer_.store(stores);
  }

  /// The products of each line of `a` with each line of `b`.
  RegisterTile products_of_lines(const SharedTile& a, const SharedTile& b, Node stage) {
    RegisterTile sums = zeros(b.shape().lines, 1);
    if (!unit_) {
      add_plainly(sums, a.along_lines(), b.along_lines(stage), a.shape().length);
      return sums;
    }
    Nodes first_rows;
    for (int row = 0; row < 8 * rows.size(); row += unit_->rows) first_rows.push_back(first_row_of_warp() + row);
    const FunctionBuilder::Nest nest(writer_);
    const int steps = a.shape().length / unit_->depth;
    const Node first = writer_.loop(steps, std::min(steps, 4)) * unit_->depth;
    add_on_units(sums, unit_->read_a(a.along_lines(), first_rows, first),
                 [&](const Nodes& positions) { return unit_->read_b(b.along_lines(stage), positions, first); });
    return sums;
  }

  /// Adds the lines of `b`, weighted by the columns of `a`. A loop around this needs a barrier of its own.
  void add_weighted(const RegisterTile& sums, const RegisterTile& a, const SharedTile& b, Node stage) {
    if (!unit_)
      return add_plainly(sums, shared(a, tiling_.weights()).along_lines(), b.over_lines(stage), tiling_.columns);
    const int own_depth = unit_->depth / tiling_.sharers;
    for (int column = 0; column < a.columns.size(); column += own_depth) {
      Nodes fragments;
      for (int row = 0; row < rows.size(); row += rows_in_fragment()) {
        Vector<Nodes> by_row;
        for (const Nodes& all : Span<const Nodes>(a.values).from(row).first(rows_in_fragment()))
          by_row.push_back({all.begin() + column, all.begin() + column + own_depth});
        fragments.push_back(unit_->as_a(by_row));
      }
      add_on_units(sums, fragments, [&](const Nodes& positions) {
        return unit_->read_b_for_sums(b.over_lines(stage), positions, writer_.index(i64{column} * tiling_.sharers));
      });
    }
  }

  /// Combines a variable for each row over the threads that share it. A loop around this needs a barrier of its own.
  void join(Op combiner, const Nodes& totals) {
    if (job_.target.warp == 0) return join_in_shared_memory(combiner, totals);
    for (int bit = 0; 1 << bit < tiling_.sharers; ++bit) {
      Nodes given;
      for (const Node total : totals) given.push_back(exchanged(total, unit_ ? unit_->row_mates[bit] : 1 << bit));
      given = writer_.hold(given);
      Vector<Store> stores;
      for (int i = 0; i < totals.size(); ++i) stores.push_back({totals[i], apply(combiner, totals[i], given[i])});
      writer_.store(stores);
    }
  }

  /// `place` gives a load for each element. Neighbours go together, up to `run` of them.
  void store(const RegisterTile& tile, int run, FunctionRef<Node(Node row, Node column)> place) {
    for (int i = 0; i < rows.size(); ++i) {
      Vector<Store> stores;
      const auto add = [&](Node column, Node value) {
        const Node target = place(rows[i], column);
        stores.push_back({target, cast(value, target.dtype())});
      };
      for (int j = 0; !unit_ && j < tile.columns.size(); ++j) add(tile.columns[j], tile.values[i][j]);
      for (const auto& [column, values] : unit_ ? unit_->in_runs(tile.values[i], run) : Vector<MatrixUnit::Run>()) {
        for (int lane = 0; lane < values.size(); ++lane) add(column + lane, values[lane]);
      }
      writer_.store(stores);
    }
  }

  Nodes rows;  ///< this thread's, within the group's

 private:
  [[nodiscard]] Node sharer() const { return thread_ % tiling_.sharers; }
  [[nodiscard]] Node first_row_of_warp() const { return thread_ / warp_threads * (8 * tiling_.own_rows); }
  [[nodiscard]] int rows_in_fragment() const { return unit_->rows / 8; }

  SharedTile shared(const RegisterTile& tile, const TileShape& shape) {
    const SharedTile copy(job_, writer_, thread_, shape);
    store(tile, 1, [&](Node row, Node column) { return copy.at(row, column); });
    writer_.barrier();
    return copy;
  }

  void join_in_shared_memory(Op combiner, const Nodes& totals) {
    RegisterTile own{{sharer()}, {}};
    for (const Node total : totals) own.values.push_back({total});
    const SharedTile parts = shared(own, tiling_.row_parts());
    Vector<Store> stores;
    for (int i = 0; i < rows.size(); ++i) {
      Node total = parts.at(rows[i], writer_.index(0));
      for (int j = 1; j < tiling_.sharers; ++j) total = apply(combiner, total, parts.at(rows[i], writer_.index(j)));
      stores.push_back({totals[i], total});
    }
    writer_.store(stores);
  }

  void add_plainly(const RegisterTile& sums, const Factor& a, const Factor& b, int depth) {
    constexpr int step = 4;
    const FunctionBuilder::Nest nest(writer_);
    const Node first = writer_.loop(depth / step, 2) * step;
    update(sums, [&](int row, int column, Node sum) {
      for (int k = 0; k < step; ++k)
        sum = fused(a.at(rows[row], first + k), b.at(sums.columns[column], first + k), sum);
      return sum;
    });
  }

  /// One step of the depth. B is read a few fragments at a time, which saves registers.
  void add_on_units(const RegisterTile& sums, const Nodes& a, FunctionRef<Nodes(const Nodes& positions)> read_b) {
    constexpr int batch = 4;
    const int fragments = sums.columns.size() / 2;
    for (int first = 0; first < fragments; first += batch) {
      Nodes positions;
      for (int j = first; j < std::min(first + batch, fragments); ++j)
        positions.push_back(writer_.index(i64{j} * MatrixUnit::columns));
      const Nodes b = read_b(positions);
      Vector<Store> stores;
      for (int i = 0; i < a.size(); ++i) {
        for (int j = 0; j < b.size(); ++j) {
          const Nodes own = fragment_of(sums, i, first + j);
          const Node result = unit_->product(a[i], b[j], pack(own));
          for (int k = 0; k < own.size(); ++k) stores.push_back({own[k], extract(result, writer_.index(k))});
        }
      }
      write(writer_, stores);
    }
  }

  [[nodiscard]] Nodes fragment_of(const RegisterTile& tile, int down, int across) const {
    Nodes own;
    for (const Nodes& row : Span<const Nodes>(tile.values).from(down * rows_in_fragment()).first(rows_in_fragment()))
      own.append({row[2 * across], row[2 * across + 1]});
    return own;
  }

  const GpuJob& job_;
  const GpuAttentionTiling& tiling_;
  ThreadWriter& writer_;
  Node thread_;
  Optional<MatrixUnit> unit_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
