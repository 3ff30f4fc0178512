// Copies an operand of a matrix product into panels that a tile reads front to back. The operand is any expression,
// so padding, strides and conversions are all resolved here.
#pragma once

#include "tinygrad/compiler/codegen/cpu/cpu_blocking.hpp"
#include "tinygrad/compiler/codegen/cpu/cpu_nest.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// Walks the inner axes by segment and block.
class KBlocks {
 public:
  KBlocks(const Kernel& kernel, const MatmulTiling& tiling)
      : kernel_(kernel),
        tiling_(tiling),
        runs_(kernel.inner.begin(), kernel.inner.end() - 1),
        run_(kernel.inner.back()),
        pieces_(ceil_div(extent_of(run_), tiling.segment_length)) {}

  [[nodiscard]] Node run() const { return run_; }
  [[nodiscard]] i64 segments() const { return volume(runs_) * pieces_; }
  [[nodiscard]] i64 count() const { return ceil_div(segments(), tiling_.block_segments); }

  /// Opens a loop over the segments of `block`.
  Node loop(FunctionBuilder& builder, Node block) const {
    return builder.loop_piece(block, tiling_.block_segments, segments());
  }

  /// Whether limits leave gaps between the steps that a packed block holds.
  [[nodiscard]] bool is_limited() const { return kernel_.is_limited(kernel_.inner); }

  /// The steps of a segment that are within the limits.
  [[nodiscard]] Node length(const Point& batch, Node segment) const {
    const Node left = segment % pieces_ * -tiling_.segment_length + batch(kernel_.end_of(run_));
    const Node steps = minimum(left, tiling_.segment_length);
    return select(batch.with_flat(runs_, segment / pieces_)(kernel_.is_live(runs_)) & (steps > 0), steps, 0);
  }

  /// False if all of `block` is beyond the limits.
  [[nodiscard]] Node may_be_live(const Point& batch, Node block) const {
    return pieces_ > 1 ? length(batch, block) > 0 : block * tiling_.block_segments < batch(kernel_.live_span(runs_));
  }

  /// The steps in all of `block`, which lie side by side once packed, unless there are limits.
  [[nodiscard]] Node block_length(Node block) const {
    if (pieces_ > 1) return length({}, block);
    return minimum(block * -tiling_.block_segments + segments(), tiling_.block_segments) * tiling_.segment_length;
  }

  /// The place of a segment's first step within its packed block.
  [[nodiscard]] Node start(Node segment, Node block) const {
    return (segment - block * tiling_.block_segments) * tiling_.segment_length;
  }

  [[nodiscard]] Point at(const Point& point, Node segment, Node step) const {
    return at(point, segment).with(run_, segment % pieces_ * tiling_.segment_length + step);
  }

  /// The run of a segment in vectors, and the point that it starts from.
  [[nodiscard]] AxisPiece vectors_of(Node segment) const {
    return {run_, segment % pieces_, tiling_.segment_length, tiling_.width, 1, kernel_.end_of(run_)};
  }
  [[nodiscard]] Point at(const Point& point, Node segment) const { return point.with_flat(runs_, segment / pieces_); }

 private:
  const Kernel& kernel_;
  const MatmulTiling& tiling_;
  Nodes runs_;
  Node run_;
  i64 pieces_;
};

/// One operand's panels. Panel p holds positions [p * side, (p + 1) * side) of `axes`, step by step.
struct Panels {
  Node value;
  Nodes axes;
  i64 side;
  Node buffer = {};
  i64 start = 0;              ///< in the buffer
  bool pads_vectors = false;  ///< tiles read whole vectors, so a short one is filled with zeros
  bool by_rows = false;       ///< a panel holds all the steps of one position, and then those of the next

  [[nodiscard]] i64 count() const { return ceil_div(volume(axes), side); }
};

class Packer {
 public:
  Packer(FunctionBuilder& builder, const MatmulTiling& tiling, const KBlocks& k_blocks, Panels panels)
      : builder_(builder), tiling_(tiling), k_blocks_(k_blocks), panels_(std::move(panels)) {}

  /// Packs panels [first, end) of `block`. Panel `first` goes to element `base` of the buffer.
  void emit(const Point& batch, Node block, Node first, Node end, Node base) {
    batch_ = batch;
    block_ = block;
    first_ = first;
    end_ = end;
    base_ = base;
    if (panels_.by_rows) return emit_rows();
    const bool transposes =
        !lies_along(panels_.value, panels_.axes.back()) && runs_along(panels_.value, k_blocks_.run());
    if (transposes && tiling_.segment_length >= tiling_.width) return emit_transposing();
    emit_copying();
  }

 private:
  using PanelBody = FunctionRef<void(Node panel, i64 filled)>;

  void for_each_panel(PanelBody body) {
    const i64 full = volume(panels_.axes) / panels_.side;
    if (full > 0) {
      const FunctionBuilder::Nest nest(builder_);
      body(builder_.loop(first_, minimum(end_, full)), panels_.side);
    }
    if (const i64 rest = volume(panels_.axes) % panels_.side; rest > 0) {
      const FunctionBuilder::Nest nest(builder_);
      builder_.when((first_ <= full) & (end_ > full));
      body(builder_.index(full), rest);
    }
  }

  [[nodiscard]] Node element(Node position, Node segment, Node step) const {
    return k_blocks_.at(batch_.with_flat(panels_.axes, position), segment, step)(panels_.value);
  }

  /// Writes `vector`, which has `count` positions from `offset` on.
  void write(Node vector, Node panel, Node segment, Node step, i64 offset, i64 count) {
    Lanes lanes(builder_.graph(), tiling_.width, panels_.pads_vectors ? tiling_.width : count);
    const Node row = (panel - first_) * tiling_.depth() + k_blocks_.start(segment, block_) + step;
    const Node target = load(panels_.buffer, base_ + row * panels_.side + offset + lanes.lane());
    lanes.store(builder_, {{target, extract(vector, lanes.lane())}});
  }

  void copy_step(Node panel, i64 filled, Node segment, Node step) {
    for (i64 offset = 0; offset < filled; offset += tiling_.width) {
      const i64 count = std::min<i64>(tiling_.width, filled - offset);
      Lanes lanes(builder_.graph(), tiling_.width, count);
      const Node value = element(panel * panels_.side + offset + lanes.lane(), segment, step);
      write(panels_.pads_vectors ? lanes.vector(value, 0) : lanes.vector(value), panel, segment, step, offset, count);
    }
  }

  void emit_rows() {
    const FunctionBuilder::Nest nest(builder_);
    const Node row = builder_.loop(first_ * panels_.side, minimum(end_ * panels_.side, volume(panels_.axes)));
    const Node segment = k_blocks_.loop(builder_, block_);
    const AxisPiece steps = k_blocks_.vectors_of(segment);
    const Node start = base_ + (row - first_ * panels_.side) * tiling_.depth() + k_blocks_.start(segment, block_);
    steps.store(builder_, k_blocks_.at(batch_.with_flat(panels_.axes, row), segment),
                {{load(panels_.buffer, start + steps.offset()), panels_.value}});
  }

  /// A few source rows at a time, so that reads run along memory while a panel's coordinates are worked out once.
  void emit_copying() {
    constexpr i64 source_rows = 8;
    const i64 group = even_piece(tiling_.segment_length, source_rows);
    const FunctionBuilder::Nest nest(builder_);
    const Node segment = k_blocks_.loop(builder_, block_);
    const Node start = builder_.loop(ceil_div(tiling_.segment_length, group)) * group;
    for_each_panel([&](Node panel, i64 filled) {
      copy_step(panel, filled, segment,
                builder_.loop(start, minimum(start + group, k_blocks_.length(batch_, segment))));
    });
  }

  /// The source runs along k, so squares are read by rows and turned in registers.
  void emit_transposing() {
    const int width = tiling_.width;
    for_each_panel([&](Node panel, i64 filled) {
      const Node segment = k_blocks_.loop(builder_, block_);
      const Node squares = k_blocks_.length(batch_, segment) / width;
      {
        const FunctionBuilder::Nest nest(builder_);
        const Node step = builder_.loop(builder_.index(0), squares) * width;
        for (i64 offset = 0; offset < filled; offset += width) {
          transpose_square(panel, segment, step, offset, std::min<i64>(width, filled - offset));
        }
      }
      if (extent_of(k_blocks_.run()) % width == 0 && !k_blocks_.is_limited()) return;
      copy_step(panel, filled, segment, builder_.loop(squares * width, k_blocks_.length(batch_, segment)));
    });
  }

  void transpose_square(Node panel, Node segment, Node step, i64 offset, i64 count) {
    Lanes lanes(builder_.graph(), tiling_.width, tiling_.width);
    Nodes rows;
    for (i64 row = 0; row < tiling_.width; ++row) {
      const Node position = panel * panels_.side + offset + row;
      rows.push_back(lanes.vector(row < count ? element(position, segment, step + lanes.lane())
                                              : constant_like(panels_.value, 0)));
    }
    const Nodes columns = builder_.declare(transposed(rows));
    for (int i = 0; i < tiling_.width; ++i) write(columns[i], panel, segment, step + i, offset, count);
  }

  FunctionBuilder& builder_;
  const MatmulTiling& tiling_;
  const KBlocks& k_blocks_;
  Panels panels_;
  Point batch_;
  Node block_;
  Node first_;
  Node end_;
  Node base_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
