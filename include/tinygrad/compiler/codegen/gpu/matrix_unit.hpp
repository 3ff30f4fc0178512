// A warp's matrix unit: which thread holds which elements of a fragment, and how fragments are read and multiplied.
#pragma once

#include "tinygrad/compiler/codegen/gpu/writer.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

inline constexpr int warp_threads = 32;

/// A place in a matrix.
struct MatrixIndex {
  Node row;
  Node column;
};

/// One factor of a product, in shared memory. A position is a row of A, or a column of B.
struct Factor {
  Closure<Node(Node position, Node depth)> at;
  bool lies_along_depth;
};

/// The depth of one instruction. Bytes are staged four to an int32.
inline int instruction_depth(DType staged) { return is_narrow_float(staged) ? 16 : 8; }

/// One instruction adds `rows x depth` of A times `depth x columns` of B. The layouts are from the PTX manual, for
/// m16n8k8, m16n8k16 and m16n8k32. Apple documents none; this is the one that MLX relies on.
class MatrixUnit {
 public:
  static constexpr int columns = 8;

  /// Neighbours in one row of a result.
  struct Run {
    Node column;
    Nodes values;
  };

  MatrixUnit() = default;
  MatrixUnit(ThreadWriter& writer, MatrixUnits kind, DType staged, Node thread)
      : rows(kind == MatrixUnits::simdgroup ? 8 : 16),
        depth(instruction_depth(staged)),
        row_mates{1, kind == MatrixUnits::simdgroup ? 8 : 2},
        writer_(&writer),
        staged_(staged),
        lane_(thread % warp_threads) {
    if (kind == MatrixUnits::simdgroup) {
      const Node row = lane_ / 16 * 4 + lane_ / 2 % 4;
      const Node column = lane_ / 8 % 2 * 4 + lane_ % 2 * 2;
      sums = a_ = b_ = {{row, column}, {row, column + 1}};
      return;
    }
    const Node quad = lane_ / 4;
    const Node seat = lane_ % 4;
    sums = {{quad, seat * 2}, {quad, seat * 2 + 1}, {quad + 8, seat * 2}, {quad + 8, seat * 2 + 1}};
    a_ = {{quad, seat}, {quad + 8, seat}, {quad, seat + 4}, {quad + 8, seat + 4}};
    b_ = {{seat, quad}, {seat + 4, quad}};
  }

  /// The fragments of A from each of `positions` on.
  [[nodiscard]] Nodes read_a(const Factor& a, const Nodes& positions, Node first) const {
    return is_narrow_float(staged_) ? read_whole(a, positions, first, true) : read(a, positions, first, a_, true);
  }

  /// Narrow floats come two fragments at a time.
  [[nodiscard]] Nodes read_b(const Factor& b, const Nodes& positions, Node first) const {
    return is_narrow_float(staged_) ? read_whole(b, positions, first, false) : read(b, positions, first, b_, false);
  }

  /// A fragment of A from what a thread holds of earlier sums: for each of its rows in a fragment, `depth / 4` values.
  [[nodiscard]] Node as_a(const Vector<Nodes>& by_row) const {
    const bool in_pairs = is_narrow_float(staged_);
    Nodes registers;
    for (int column = 0; column < by_row[0].size(); column += in_pairs ? 2 : 1) {
      for (const Nodes& row : by_row)
        registers.push_back(in_pairs ? narrow_pair(row[column], row[column + 1]) : row[column]);
    }
    return writer_->declare({pack(registers)})[0];
  }

  /// To go with `as_a`. Single sums do not lie as A does, but any order of the depth serves if B has it too.
  [[nodiscard]] Nodes read_b_for_sums(const Factor& b, const Nodes& positions, Node first) const {
    if (is_narrow_float(staged_) || rows == columns) return read_b(b, positions, first);
    return read(b, positions, first, {{sums[0].column, sums[0].row}, {sums[1].column, sums[0].row}}, false);
  }

  [[nodiscard]] Node product(Node a, Node b, Node sum) const {
    return writer_->graph().make(Op::matrix_fma, sum->type, {a, b, sum}, {static_cast<i64>(staged_)});
  }

  /// `values` are a thread's pairs in one row of neighbouring fragments. It trades them with its row mates for runs of
  /// up to `length`, which it can store at once.
  [[nodiscard]] Vector<Run> in_runs(Nodes values, int length) const {
    int run = 2;
    Node start = writer_->index(0);
    for (const int mate : row_mates) {
      const Node side = lane_ / mate % 2;
      const bool trades = run < length && values.size() % (2 * run) == 0;
      start = start + side * (trades ? 4 * run : mate == 1 ? 2 : 4);
      if (!trades) continue;
      values = traded(values, run, mate, equal(side, 1));
      run *= 2;
    }
    Vector<Run> runs;
    for (int first = 0; first < values.size(); first += run)
      runs.push_back({start + first * 4, {values.begin() + first, values.begin() + first + run}});
    return runs;
  }

  int rows = 0;
  int depth = 0;
  Vector<int> row_mates;     ///< the bits in which the four threads differ that share a row of sums
  Vector<MatrixIndex> sums;  ///< those of a fragment that this thread holds, row by row

 private:
  [[nodiscard]] Node narrow_pair(Node low, Node high) const {
    return writer_->graph().make(Op::narrow_pair, {DType::u32}, {low, high}, {static_cast<i64>(staged_)});
  }

  /// Of each two runs, the lower mate keeps the first and the upper the second. Each gets the other's part of it.
  [[nodiscard]] Nodes traded(const Nodes& values, int run, int mate, Node is_upper) const {
    Nodes given;
    for (int first = 0; first < values.size(); first += 2 * run) {
      for (int i = first; i < first + run; ++i)
        given.push_back(exchanged(select(is_upper, values[i], values[i + run]), mate));
    }
    const Nodes received = writer_->hold(given);
    Nodes result;
    for (int i = 0; i < values.size(); ++i) {
      const Node other = received[i / (2 * run) * run + i % run];
      result.push_back(i / run % 2 == 0 ? select(is_upper, other, values[i]) : select(is_upper, values[i], other));
    }
    return writer_->hold(result);
  }

  [[nodiscard]] Nodes read(const Factor& factor, const Nodes& positions, Node first, const Vector<MatrixIndex>& layout,
                           bool is_a) const {
    Nodes elements;
    for (const Node position : positions) {
      for (const auto& [row, column] : layout)
        elements.push_back(factor.at(position + (is_a ? row : column), first + (is_a ? column : row)));
    }
    elements = writer_->hold(elements);
    Nodes fragments;
    for (auto next = elements.begin(); next != elements.end(); next += layout.size())
      fragments.push_back(pack({next, next + layout.size()}));
    return fragments;
  }

  /// One load gives four 8x8 matrices, for each of which eight threads name a line: a fragment of A, or two of B.
  [[nodiscard]] Nodes read_whole(const Factor& factor, const Nodes& positions, Node first, bool is_a) const {
    const Node side = (is_a ? lane_ / 8 % 2 : lane_ / 16) * 8;
    const Node deep = (is_a ? lane_ / 16 : lane_ / 8 % 2) * 8 + first;
    Nodes fragments;
    for (int i = 0; i < positions.size(); i += is_a ? 1 : 2) {
      const Node line = factor.lies_along_depth ? factor.at(positions[i] + side + lane_ % 8, deep)
                                                : factor.at(positions[i] + side, deep + lane_ % 8);
      const Node four = writer_->declare({writer_->graph().make(
          Op::fragments, {DType::u32, 4}, {line.buffer(), line.address()}, {factor.lies_along_depth ? 0 : 1})})[0];
      const auto part = [&](int j) { return extract(four, writer_->index(j)); };
      fragments = joined(fragments, is_a ? Nodes{four} : Nodes{pack({part(0), part(1)}), pack({part(2), part(3)})});
    }
    return fragments;
  }

  ThreadWriter* writer_ = nullptr;
  DType staged_ = DType::f32;
  Node lane_;
  Vector<MatrixIndex> a_;
  Vector<MatrixIndex> b_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
