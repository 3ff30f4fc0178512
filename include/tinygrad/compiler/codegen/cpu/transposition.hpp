// The CPU tiling of a map that reads some operands across the order in which it writes. A task transposes a block of
// each into scratch, by squares of vectors, so that it uses whole cache lines on both sides.
#pragma once

#include <algorithm>

#include "tinygrad/compiler/codegen/cpu/lane_groups.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

struct Transposition {
  Node rows;     ///< the axis along which `crosswise` lie in memory
  Node columns;  ///< the last axis
  Nodes crosswise;
};

struct TranspositionTiling {
  int width = 1;
  i64 rows = 1;  ///< in a block; like `columns`, a multiple of `width`
  i64 columns = 1;
};

/// Nothing unless both axes are at least `width` long.
inline Optional<Transposition> as_transposition(const Kernel& kernel, int width) {
  if (kernel.form != Form::map || !kernel.limits.empty() || kernel.outer.size() < 2 || width == 1) return std::nullopt;
  const Node columns = kernel.outer.back();
  for (const Node rows : all_but_last(kernel.outer)) {
    Nodes loads = kernel.find(Op::load);
    loads.erase_if([&](Node access) {
      return access.dtype() == DType::boolean || !is_true(access.mask()) ||
             !find_in(access.address(), Op::to_index).empty() || stride_along(access.address(), rows) != 1 ||
             stride_along(access.address(), columns).value_or(0) < width;
    });
    if (!loads.empty() && std::min(extent_of(rows), extent_of(columns)) >= width)
      return Transposition{rows, columns, loads};
  }
  return std::nullopt;
}

/// Nothing where plain loops do as well, or where the squares would cost more to compile than they save.
inline Optional<TranspositionTiling> choose_transposition_tiling(const Kernel& kernel, const Target& target) {
  constexpr int most_operands = 2;
  const int width = lanes_for(kernel, target);
  const Optional<Transposition> found = as_transposition(kernel, width);
  if (!found || found->crosswise.size() > most_operands || volume(kernel.outer) < target.l1_bytes) return std::nullopt;
  const auto side = [&](Node axis, i64 most) { return round_up(even_piece(extent_of(axis), most), width); };
  return TranspositionTiling{width, side(found->rows, 64), side(found->columns, 64)};
}

class TranspositionTiler {
 public:
  TranspositionTiler(const Kernel& kernel, const TranspositionTiling& tiling, LoopProgram& program)
      : kernel_(kernel),
        axes_(as_transposition(kernel, tiling.width).value()),
        tiling_(tiling),
        program_(program),
        builder_(kernel.graph(), "run") {}

  void emit() {
    Nodes others = kernel_.outer;
    others.erase_if([this](Node axis) { return axis == axes_.rows || axis == axes_.columns; });
    const i64 down = ceil_div(extent_of(axes_.rows), tiling_.rows);
    const i64 across = ceil_div(extent_of(axes_.columns), tiling_.columns);
    const Node task = builder_.task(volume(others) * down * across);
    const Point point = Point().with_flat(others, task / (down * across));
    row_block_ = task / across % down;
    column_block_ = task % across;

    Point from_scratch;
    for (const Node access : axes_.crosswise) {
      const Node block =
          add_scratch(program_, kernel_.graph(), access.dtype(), (tiling_.width + tiling_.rows) * pitch());
      emit_squares(point, access, block);
      from_scratch = from_scratch.with(access, load(block, place_of(axes_.rows, axes_.columns)));
    }
    const Node row = builder_.loop_piece(row_block_, tiling_.rows, extent_of(axes_.rows));
    AxisPiece{axes_.columns, column_block_, tiling_.columns, tiling_.width, 1}.store(
        builder_, point.with(axes_.rows, row), from_scratch(kernel_.stores));
    builder_.finish(program_);
  }

 private:
  // The last square along an axis steps back to fit, perhaps out of its block. So scratch has a margin before both
  // axes.

  [[nodiscard]] i64 pitch() const { return tiling_.width + tiling_.columns; }

  [[nodiscard]] Node place_of(Node row, Node column) const {
    return (row - row_block_ * tiling_.rows + tiling_.width) * pitch() + column - column_block_ * tiling_.columns +
           tiling_.width;
  }

  /// Opens a loop over the squares of a block along `axis`, and gives where each starts.
  Node square_starts(Node axis, Node block, i64 length) {
    const int width = tiling_.width;
    const Node square = builder_.loop_piece(block, length / width, ceil_div(extent_of(axis), width));
    return minimum(square * width, extent_of(axis) - width);
  }

  void emit_squares(const Point& point, Node access, Node block) {
    const FunctionBuilder::Nest nest(builder_);
    const Node column = square_starts(axes_.columns, column_block_, tiling_.columns);
    const Node row = square_starts(axes_.rows, row_block_, tiling_.rows);
    Lanes lanes(kernel_.graph(), tiling_.width, tiling_.width);
    Nodes vectors;
    for (int i = 0; i < tiling_.width; ++i)
      vectors.push_back(
          lanes.vector(point.with(axes_.rows, row + lanes.lane()).with(axes_.columns, column + i)(access)));
    vectors = transposed(vectors);
    Vector<Store> stores;
    for (int i = 0; i < tiling_.width; ++i)
      stores.push_back({load(block, place_of(row + i, column + lanes.lane())), extract(vectors[i], lanes.lane())});
    lanes.store(builder_, stores);
  }

  const Kernel& kernel_;
  Transposition axes_;
  TranspositionTiling tiling_;
  LoopProgram& program_;
  FunctionBuilder builder_;
  Node row_block_;
  Node column_block_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
