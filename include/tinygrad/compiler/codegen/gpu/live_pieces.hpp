// Lets a loop over a kernel's inner axes pass over the pieces that lie beyond their limits.
#pragma once

#include "tinygrad/compiler/codegen/gpu/writer.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// The inner axes in pieces of `length` points, for a thread that works on the outer `points`. Of axes 8 x 512 with a
/// limit of 100 on the second, and pieces of 64, the live ones are 0, 1, 8, 9, 16, 17 and so on.
class LivePieces {
 public:
  LivePieces(ThreadWriter& writer, const Kernel& kernel, const Vector<Point>& points, i64 length)
      : writer_(writer), all_(ceil_div(volume(kernel.inner), length)) {
    Node last = writer.index(0);  // the last live position of the axes so far
    i64 stride = volume(kernel.inner);
    Node rows;
    for (const Node axis : kernel.inner) {
      const i64 period = std::exchange(stride, stride / extent_of(axis));
      const Node end = end_of(kernel, axis, points);
      if (!is_constant(end) && axis != kernel.inner[0] && period % length == 0 && period > length) {
        rows = last + 1;
        in_row_ = period / length;
        live_in_row_ = writer.hold({as_word((end * stride + (length - 1)) / length)})[0];
      }
      last = last * extent_of(axis) + end - 1;
    }
    count = writer.hold_index(rows ? as_index(as_word(rows) * live_in_row_, all_ + 1) : last / length + 1, {1, all_});
  }

  /// Which piece is live piece number `i`.
  [[nodiscard]] Node operator[](Node i) const {
    return live_in_row_ ? writer_.hold_index(as_index(piece_for(i), all_)) : i;
  }

  /// The same, but from `count` on it is one that adds nothing, and may lie beyond the axes.
  [[nodiscard]] Node or_spare(Node i) const {
    return live_in_row_ ? writer_.hold_index(as_index(select(i < count, piece_for(i), all_), all_ + 1)) : i;
  }

  Node count;  ///< at least 1

 private:
  [[nodiscard]] Node piece_for(Node i) const {
    return divide(as_word(i), live_in_row_) * in_row_ + apply(Op::rem, as_word(i), live_in_row_);
  }

  [[nodiscard]] Node as_word(Node index) const {
    return cast(index, Number(2 * all_).fits(DType::u32) ? DType::u32 : DType::u64);
  }

  /// A limit that is not the same for all of `points` is left out, which is never wrong.
  [[nodiscard]] Node end_of(const Kernel& kernel, Node axis, const Vector<Point>& points) const {
    const Node end = points[0](kernel.end_of(axis));
    const bool is_shared = all_of(points, [&](const Point& point) { return point(kernel.end_of(axis)) == end; });
    if (is_constant(end) || !is_shared || (end->axes & axis_set(kernel.axes())) != 0)
      return writer_.index(extent_of(axis));
    return writer_.hold_index(select(end > 0, end, 1), {1, extent_of(axis)});
  }

  ThreadWriter& writer_;
  i64 all_;
  i64 in_row_ = 0;
  Node live_in_row_;  ///< nothing if the live pieces are simply the first
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
