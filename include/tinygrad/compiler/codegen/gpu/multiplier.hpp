// Multiplies the blocks in shared memory into each thread's sums: by plain arithmetic, or by a warp's matrix unit.
#pragma once

#include "tinygrad/compiler/codegen/gpu/staging.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// A place in a matrix.
struct MatrixIndex {
  Node row;
  Node column;
};

/// One instruction adds `rows x step` of A times `step x columns` of B. Each list says which elements a thread holds.
struct FragmentLayout {
  int rows;
  int columns;
  Vector<MatrixIndex> a;  ///< empty where fragments are loaded whole
  Vector<MatrixIndex> b;
  Vector<MatrixIndex> sums;
};

/// From the PTX manual, for m16n8k16 and m16n8k8. Apple documents no layout; this is the one that MLX relies on.
inline FragmentLayout fragment_layout(const Blocking& blocking, Node lane) {
  if (blocking.units == MatrixUnits::simdgroup) {
    const Node row = lane / 16 * 4 + lane / 2 % 4;
    const Node column = lane / 8 % 2 * 4 + lane % 2 * 2;
    const Vector<MatrixIndex> pair{{row, column}, {row, column + 1}};
    return {8, 8, pair, pair, pair};
  }
  const Node quad = lane / 4;
  const Node seat = lane % 4;
  FragmentLayout layout{
      16, 8, {}, {}, {{quad, seat * 2}, {quad, seat * 2 + 1}, {quad + 8, seat * 2}, {quad + 8, seat * 2 + 1}}};
  if (is_narrow_float(blocking.staged)) return layout;
  layout.a = {{quad, seat}, {quad + 8, seat}, {quad, seat + 4}, {quad + 8, seat + 4}};
  layout.b = {{seat, quad}, {seat + 4, quad}};
  return layout;
}

class Multiplier {
 public:
  struct Result {
    MatrixIndex place;  ///< in the block
    Node value;
  };

  Multiplier(const Blocking& blocking, ThreadWriter& writer, Node thread, const StagedOperand& a,
             const StagedOperand& b, DType dtype)
      : blocking_(blocking), writer_(writer), a_(a), b_(b), lane_(thread % 32) {
    Node zero = constant(writer.graph(), Number(0).as(dtype));
    if (has_units()) {
      place_warp(thread / 32);
      zero = pack(Nodes(layout_.sums.size(), zero));
    } else {
      place_thread(thread);
    }
    sums_ = writer.declare(Nodes(rows_.size() * columns_.size(), zero));
  }

  /// Reads what one step needs from shared memory: a factor for each row, and then one for each column.
  Nodes read(Node stage, int depth) {
    const Nodes a = factors(a_, rows_, stage, depth);
    return joined(a, factors(b_, columns_, stage, depth));
  }

  void add(const Nodes& read) {
    const Attributes dtype{static_cast<i64>(blocking_.staged)};
    Nodes values;
    for (const Node sum : sums_) {
      const Node left = read[values.size() / columns_.size()];
      const Node right = read[rows_.size() + values.size() % columns_.size()];
      values.push_back(has_units() ? writer_.graph().make(Op::matrix_fma, sum->type, {left, right, sum}, dtype)
                                   : fused(left, right, sum));
    }
    writer_.assign(sums_, values);
  }

  /// Adds the product of the blocks in `stage`.
  void multiply(Node stage) {
    for (int depth = 0; depth < blocking_.depth; depth += blocking_.step()) add(read(stage, depth));
  }

  /// Hands over the sums, in batches. In a `rolled` loop over the rows, `use` is written once, and each row's sums move
  /// up in turn; else the compiler would start all rows' loads at once, and run out of registers.
  void for_results(bool rolled, FunctionRef<void(const Vector<Result>&)> use) {
    if (!rolled) {
      for (int row = 0; row < rows_.size(); ++row) use_row(rows_[row], row * columns_.size(), use);
      return;
    }
    const FunctionBuilder::Nest nest(writer_);
    use_row(rows_[0] + row_offset(writer_.loop(rows_.size(), 1)), 0, use);
    const int across = columns_.size();
    writer_.assign({sums_.begin(), sums_.end() - across}, {sums_.begin() + across, sums_.end()});
  }

 private:
  void use_row(Node row, int first_sum, FunctionRef<void(const Vector<Result>&)> use) const {
    constexpr int batch = 8;
    Vector<Result> results;
    for (int i = 0; i < columns_.size(); ++i) {
      const Node sum = sums_[first_sum + i];
      if (!has_units()) results.push_back({{row, columns_[i]}, sum});
      for (int j = 0; j < layout_.sums.size(); ++j) {
        const MatrixIndex& element = layout_.sums[j];
        results.push_back({{row + element.row, columns_[i] + element.column}, extract(sum, writer_.index(j))});
      }
      if (results.size() >= batch || i + 1 == columns_.size()) use(std::exchange(results, {}));
    }
  }

  /// From a thread's first row or column to its number `i`, of `count`, among `members` threads.
  static Node spread(Node i, int count, int members) {
    const int run = std::min(count, 4);
    return i / run * (run * members) + i % run;
  }

  [[nodiscard]] Node row_offset(Node i) const {
    return has_units() ? i * layout_.rows : spread(i, blocking_.tile_rows, blocking_.rows / blocking_.tile_rows);
  }

  [[nodiscard]] bool has_units() const { return blocking_.units != MatrixUnits::none; }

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
    layout_ = fragment_layout(blocking_, lane_);
    const int across = blocking_.columns / blocking_.tile_columns;
    for (int row = 0; row < blocking_.tile_rows; row += layout_.rows)
      rows_.push_back(warp / across * blocking_.tile_rows + row);
    for (int column = 0; column < blocking_.tile_columns; column += layout_.columns)
      columns_.push_back(warp % across * blocking_.tile_columns + column);
  }

  /// The element, or the fragment, at each of `positions`.
  Nodes factors(const StagedOperand& operand, const Nodes& positions, Node stage, int depth) {
    const bool is_a = &operand == &a_;
    if (has_units() && layout_.a.empty()) return whole_fragments(operand, positions, stage, depth);
    Nodes elements;
    for (const Node position : positions) {
      if (!has_units()) elements.push_back(operand.at(stage, position, writer_.index(depth)));
      for (const auto& [row, column] : is_a ? layout_.a : layout_.b)
        elements.push_back(operand.at(stage, position + (is_a ? row : column), (is_a ? column : row) + depth));
    }
    elements = writer_.hold(elements);
    if (!has_units()) return elements;
    Nodes fragments;
    const int size = elements.size() / positions.size();
    for (auto first = elements.begin(); first != elements.end(); first += size)
      fragments.push_back(pack({first, first + size}));
    return fragments;
  }

  /// One load gives four 8x8 matrices, for each of which eight threads name a line: a fragment of A, or two of B.
  Nodes whole_fragments(const StagedOperand& operand, const Nodes& positions, Node stage, int depth) {
    const bool is_a = &operand == &a_;
    const Node side = (is_a ? lane_ / 8 % 2 : lane_ / 16) * 8;
    const Node deep = (is_a ? lane_ / 16 : lane_ / 8 % 2) * 8 + depth;
    Nodes fragments;
    for (int i = 0; i < positions.size(); i += is_a ? 1 : 2) {
      const Node line = operand.lies_along_depth ? operand.at(stage, positions[i] + side + lane_ % 8, deep)
                                                 : operand.at(stage, positions[i] + side, deep + lane_ % 8);
      const Node four = writer_.declare({writer_.graph().make(
          Op::fragments, {DType::u32, 4}, {line.buffer(), line.address()}, {operand.lies_along_depth ? 0 : 1})})[0];
      const auto part = [&](int j) { return extract(four, writer_.index(j)); };
      fragments = joined(fragments, is_a ? Nodes{four} : Nodes{pack({part(0), part(1)}), pack({part(2), part(3)})});
    }
    return fragments;
  }

  const Blocking& blocking_;
  ThreadWriter& writer_;
  const StagedOperand& a_;
  const StagedOperand& b_;
  Node lane_;
  FragmentLayout layout_{};
  Nodes rows_;  ///< of this thread's sums in the block, or of its warp's fragments
  Nodes columns_;
  Nodes sums_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
