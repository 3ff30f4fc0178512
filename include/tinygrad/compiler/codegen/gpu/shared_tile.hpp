// A matrix in a group's shared memory, which all its threads fill together.
#pragma once

#include "tinygrad/compiler/codegen/gpu/matrix_unit.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// `x` in the narrow float type `dtype`, if it is only a widened value of that type.
inline Node narrowed(Node x, DType dtype) {
  if (x->op == Op::cast && x[0].dtype() == dtype) return x[0];
  if (is_literal(x, 0)) return cast(x, dtype);
  if (x->op != Op::where) return {};
  const Node yes = narrowed(x[1], dtype);
  const Node no = narrowed(x[2], dtype);
  return yes && no ? select(x[0], yes, no) : Node();
}

/// A padded operand is zero wherever its condition fails, and so is a masked load. Anything else stays as it is.
inline Node as_masked_load(Node x) {
  if (x->op != Op::where || !is_literal(x[2], 0)) return x;
  const Node kept = as_masked_load(x[1]);
  if (kept->op != Op::load) return x;
  return kept.mask() == x[0] ? kept : masked(kept, x[0]);
}

/// `x` in a type that holds its values, if possible as a plain load.
inline Node staged_as(Node x, DType dtype) {
  const Node narrow = is_narrow_float(dtype) ? narrowed(x, dtype) : Node();
  return as_masked_load(narrow ? narrow : cast(x, dtype));
}

struct TileShape {
  DType dtype;
  int lines;
  int length;  ///< of a line; whole runs
  int stages = 1;
  int padding = widest_access(dtype);  ///< after each line, which spreads a column over the banks
  int run = widest_access(dtype);      ///< neighbours in a line that one thread brings in

  [[nodiscard]] int pitch() const { return length + padding; }
  [[nodiscard]] i64 elements() const { return i64{stages} * lines * pitch(); }
  [[nodiscard]] i64 bytes() const { return round_up(elements() * bytes_of(dtype), scratch_alignment); }
};

class SharedTile {
 public:
  using Source = FunctionRef<Node(Node line, Node position)>;

  SharedTile() = default;
  SharedTile(const GpuJob& job, ThreadWriter& writer, Node thread, const TileShape& shape)
      : writer_(&writer),
        thread_(thread),
        shape_(shape),
        buffer_(add_scratch(job.program, writer.graph(), shape.dtype, shape.elements())) {}

  [[nodiscard]] const TileShape& shape() const { return shape_; }

  [[nodiscard]] Node at(Node line, Node position, Node stage = {}) const {
    return load(buffer_, (stage ? stage * shape_.lines + line : line) * shape_.pitch() + position);
  }

  /// For a product that sums along its lines.
  [[nodiscard]] Factor along_lines(Node stage = {}) const {
    return {[tile = *this, stage](Node position, Node depth) { return tile.at(position, depth, stage); }, true};
  }

  /// For a product that sums over its lines.
  [[nodiscard]] Factor over_lines(Node stage = {}) const {
    return {[tile = *this, stage](Node position, Node depth) { return tile.at(depth, position, stage); }, false};
  }

  /// Neighbouring threads go along a line or, if the source lies that way, `across_lines`. The elements may arrive as
  /// late as `ThreadWriter::arrive`.
  void fill(Source source, Node stage = {}, bool across_lines = false) const {
    constexpr i64 most_unrolled = 8;
    const i64 threads = extent_of(thread_);
    const i64 runs_in_line = shape_.length / shape_.run;
    const i64 rounds = ceil_div(shape_.lines * runs_in_line, threads);
    const FunctionBuilder::Nest nest(*writer_);
    const Node run = writer_->loop(rounds, static_cast<int>(std::min(rounds, most_unrolled))) * threads + thread_;
    writer_->when(run < shape_.lines * runs_in_line);
    const Node line = across_lines ? run % shape_.lines : run / runs_in_line;
    const Node first = (across_lines ? run / shape_.lines : run % runs_in_line) * shape_.run;

    Nodes values;
    Vector<Store> stores;
    for (int lane = 0; lane < shape_.run; ++lane)
      stores.push_back({at(line, first + lane, stage), values.push_back(source(line, first + lane))});
    const bool is_aligned = shape_.padding % widest_access(shape_.dtype) == 0;
    const Nodes wholes = is_aligned ? writer_->as_copied_loads(values) : Nodes();
    if (wholes.size() != 1) return writer_->store(stores);
    writer_->copy(stores[0].target, wholes[0], writer_->index(access_bytes));
  }

 private:
  ThreadWriter* writer_ = nullptr;
  Node thread_;
  TileShape shape_{};
  Node buffer_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
