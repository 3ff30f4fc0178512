// Multiplies the blocks in shared memory into each thread's sums: by plain arithmetic, or by a warp's matrix unit.
#pragma once

#include "tinygrad/compiler/codegen/gpu/products/gpu_blocking.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

class Multiplier {
 public:
  /// Neighbours in a row of the block.
  struct Run {
    MatrixIndex first;
    Nodes values;
  };
  using RunUser = FunctionRef<void(const Run&)>;

  Multiplier(const Blocking& blocking, ThreadWriter& writer, Node thread, DType dtype)
      : blocking_(blocking), writer_(writer) {
    Node zero = constant(writer.graph(), Number(0).as(dtype));
    if (blocking.units != MatrixUnits::none) {
      unit_ = MatrixUnit(writer, blocking.units, blocking.staged, thread);
      place_warp(thread / warp_threads);
      zero = pack(Nodes(unit_->sums.size(), zero));
    } else {
      place_thread(thread);
    }
    sums_ = writer.declare(Nodes(rows_.size() * columns_.size(), zero));
  }

  /// Reads what one step needs from shared memory: a factor for each row, and then one for each column.
  Nodes read(const Factor& a, const Factor& b, Node depth) {
    const Nodes left = unit_ ? unit_->read_a(a, rows_, depth) : elements(a, rows_, depth);
    return joined(left, unit_ ? unit_->read_b(b, columns_, depth) : elements(b, columns_, depth));
  }

  void add(const Nodes& read) {
    Nodes values;
    for (const Node sum : sums_) {
      const Node left = read[values.size() / columns_.size()];
      const Node right = read[rows_.size() + values.size() % columns_.size()];
      values.push_back(unit_ ? unit_->product(left, right, sum) : fused(left, right, sum));
    }
    writer_.assign(sums_, values);
  }

  /// For a step on matrix units whose products are not simply added. They are summed onto `start`, and `fold` gives the
  /// new sum from that and the old one.
  void add_folded(const Nodes& read, FunctionRef<Node(const MatrixIndex&)> start,
                  FunctionRef<Node(const MatrixIndex&, Node product, Node sum)> fold) {
    Vector<Store> stores;
    for (const Node sum : sums_) {
      const int row = stores.size() / columns_.size();
      const int column = stores.size() % columns_.size();
      Vector<MatrixIndex> places;
      Nodes lanes;
      for (const MatrixIndex& element : unit_->sums)
        lanes.push_back(start(places.push_back({rows_[row] + element.row, columns_[column] + element.column})));
      const Node products = unit_->product(read[row], read[rows_.size() + column], pack(lanes));
      for (int i = 0; i < lanes.size(); ++i)
        lanes[i] = fold(places[i], extract(products, writer_.index(i)), extract(sum, writer_.index(i)));
      stores.push_back({sum, pack(lanes)});
    }
    writer_.store(stores);
  }

  /// Hands over the sums; from matrix units in runs of up to `length`. In a `rolled` loop over the rows, `use` is
  /// written once, and each row's sums move up in turn; else the compiler would start all rows' loads at once, and run
  /// out of registers.
  void for_results(bool rolled, int length, RunUser use) {
    if (!rolled) {
      for (int row = 0; row < rows_.size(); ++row) use_row(rows_[row], row * columns_.size(), length, use);
      return;
    }
    const FunctionBuilder::Nest nest(writer_);
    use_row(rows_[0] + row_offset(writer_.loop(rows_.size(), 1)), 0, length, use);
    const int across = columns_.size();
    writer_.assign({sums_.begin(), sums_.end() - across}, {sums_.begin() + across, sums_.end()});
  }

 private:
  void use_row(Node row, int first_sum, int length, RunUser use) const {
    const Span<const Node> sums = Span<const Node>(sums_).from(first_sum).first(columns_.size());
    const int run = std::min(columns_.size(), 4);
    for (int i = 0; !unit_ && i < sums.size(); i += run)
      use({{row, columns_[i]}, {sums.begin() + i, sums.begin() + i + run}});
    for (int pair = 0; unit_ && pair < unit_->sums.size(); pair += 2) {
      Nodes values;
      for (const Node sum : sums)
        values.append({extract(sum, writer_.index(pair)), extract(sum, writer_.index(pair + 1))});
      for (const MatrixUnit::Run& each : unit_->in_runs(values, length))
        use({{row + unit_->sums[pair].row, columns_[0] + each.column}, each.values});
    }
  }

  /// From a thread's first row or column to its number `i`, of `count`, among `members` threads.
  static Node spread(Node i, int count, int members) {
    const int run = std::min(count, 4);
    return i / run * (run * members) + i % run;
  }

  [[nodiscard]] Node row_offset(Node i) const {
    return unit_ ? i * unit_->rows : spread(i, blocking_.tile_rows, blocking_.rows / blocking_.tile_rows);
  }

  /// A thread's rows and columns come in runs of four, far apart, so that a warp's vectors lie side by side. A warp is
  /// 4 x 8 threads, which reads the least from shared memory.
  void place_thread(Node thread) {
    const int down = blocking_.rows / blocking_.tile_rows;
    const int across = blocking_.columns / blocking_.tile_columns;
    MatrixIndex own{thread / across, thread % across};
    if (down % 4 == 0 && across % 8 == 0)
      own = {thread / 32 / (across / 8) * 4 + thread / 8 % 4, thread / 32 % (across / 8) * 8 + thread % 8};
    const auto positions = [this](Node member, int members, int count) {
      Nodes found;
      for (int i = 0; i < count; ++i)
        found.push_back(member * std::min(count, 4) + spread(writer_.index(i), count, members));
      return found;
    };
    rows_ = positions(own.row, down, blocking_.tile_rows);
    columns_ = positions(own.column, across, blocking_.tile_columns);
  }

  void place_warp(Node warp) {
    const int across = blocking_.columns / blocking_.tile_columns;
    for (int row = 0; row < blocking_.tile_rows; row += unit_->rows)
      rows_.push_back(warp / across * blocking_.tile_rows + row);
    for (int column = 0; column < blocking_.tile_columns; column += MatrixUnit::columns)
      columns_.push_back(warp % across * blocking_.tile_columns + column);
  }

  Nodes elements(const Factor& factor, const Nodes& positions, Node depth) {
    Nodes found;
    for (const Node position : positions) found.push_back(factor.at(position, depth));
    return writer_.hold(found);
  }

  const Blocking& blocking_;
  ThreadWriter& writer_;
  Optional<MatrixUnit> unit_;
  Nodes rows_;  ///< of this thread's sums in the block, or of its warp's fragments
  Nodes columns_;
  Nodes sums_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
