// How a group takes a block of a matrix product: the choices, and the rules that make them.
#pragma once

#include <algorithm>
#include <optional>

#include "tinygrad/codegen/gpu/grouping.hpp"

namespace tinygrad::detail {

/// A group multiplies `rows x depth` of A by `depth x columns` of B at a time. Each of its members, a thread or with
/// matrix units a warp, keeps a tile of the sums. All sides are powers of two.
struct Blocking {
  int rows;
  int columns;
  int tile_rows;
  int tile_columns;
  int depth = 16;
  int stages = 2;  ///< blocks in shared memory; above 2 only where they can be copied there directly
  MatrixUnits units = MatrixUnits::none;
  DType staged = DType::f32;  ///< the operands' type in shared memory

  [[nodiscard]] int members() const { return rows / tile_rows * (columns / tile_columns); }
  [[nodiscard]] int threads() const { return members() * (units == MatrixUnits::none ? 1 : 32); }
  [[nodiscard]] int sums_per_thread() const { return rows * columns / threads(); }

  /// The depth of one instruction.
  [[nodiscard]] int step() const { return units == MatrixUnits::none ? 1 : is_narrow_float(staged) ? 16 : 8; }

  /// Elements from one line of a block in shared memory to the next. The padding spreads a column over the banks.
  [[nodiscard]] int pitch(int side, bool lies_along_depth) const {
    if (units == MatrixUnits::none) return side + 4;
    return lies_along_depth ? depth + widest_access(staged) : side + 8;
  }

  [[nodiscard]] int stage_elements(int side, bool lies_along_depth) const {
    return pitch(side, lies_along_depth) * (lies_along_depth && units != MatrixUnits::none ? side : depth);
  }

  [[nodiscard]] i64 shared_bytes() const {
    const auto most = [&](int side) { return std::max(stage_elements(side, true), stage_elements(side, false)); };
    return i64{stages} * (most(rows) + most(columns)) * bytes_of(staged) + 128;
  }
};

inline bool fits(const Blocking& blocking, const Target& target) {
  const bool has_units = blocking.units != MatrixUnits::none;
  return std::min(blocking.tile_rows, blocking.tile_columns) >= (has_units ? 16 : 1) &&
         blocking.rows >= blocking.tile_rows && blocking.columns >= blocking.tile_columns &&
         blocking.depth >= std::max(blocking.step(), 4) && blocking.stages >= 2 && blocking.threads() >= 32 &&
         blocking.threads() <= std::min(target.max_threads, 512) && blocking.sums_per_thread() <= 128 &&
         blocking.shared_bytes() <= target.shared_bytes;
}

/// `x` in the narrow float type `dtype`, if it is only a widened value of that type.
inline Node narrowed(Node x, DType dtype) {
  if (x->op == Op::cast && x[0].dtype() == dtype) return x[0];
  if (is_literal(x, 0)) return cast(x, dtype);
  if (x->op != Op::where) return {};
  const Node yes = narrowed(x[1], dtype);
  const Node no = narrowed(x[2], dtype);
  return yes && no ? select(x[0], yes, no) : Node();
}

class BlockingRules {
 public:
  BlockingRules(const Kernel& kernel, const Matmul& matmul, const Target& target, bool allows_tf32)
      : matmul_(matmul), target_(target), depth_(volume(kernel.inner)), staged_(matmul.sum.dtype()) {
    if (staged_ != DType::f32) return;
    bool may_round = allows_tf32;
    for (const DType dtype : {DType::f16, DType::bf16}) {
      if (!narrowed(matmul.a, dtype) || !narrowed(matmul.b, dtype)) continue;
      may_round = true;
      if (target.matrix_units == MatrixUnits::mma_sync) staged_ = dtype;
    }
    // Metal's units keep all of a float32's digits.
    if (may_round || target.matrix_units == MatrixUnits::simdgroup) units_ = target.matrix_units;
  }

  [[nodiscard]] Blocking choose() const {
    std::optional<Blocking> best;
    double least = infinity;
    const auto consider = [&](const Shape& shape) {
      const std::optional<Blocking> blocking = completed(shape.blocking);
      const double time = blocking ? estimated_time(*blocking, shape.speed) : infinity;
      if (time < least) best = blocking;
      least = std::min(least, time);
    };
    if (units_ == MatrixUnits::none) {
      for (const Shape& shape : thread_shapes) consider(shape);
    } else {
      for (const Shape& shape : warp_shapes) consider(shape);
    }
    ensure(best.has_value(), "the smallest block fits any device");
    return best.value();
  }

 private:
  /// With its speed on a full H100, as a share of the best one's.
  struct Shape {
    Blocking blocking;
    double speed;
  };

  static constexpr Shape thread_shapes[] = {
      {{128, 128, 8, 8}, 1},   {{128, 64, 8, 8}, 0.95}, {{64, 128, 8, 8}, 0.95}, {{64, 64, 8, 4}, 0.8},
      {{128, 32, 8, 4}, 0.72}, {{32, 128, 8, 4}, 0.72}, {{64, 32, 4, 4}, 0.58},  {{32, 64, 4, 4}, 0.58},
      {{32, 32, 4, 4}, 0.5},   {{128, 16, 4, 4}, 0.45}, {{16, 128, 4, 4}, 0.45}, {{16, 16, 2, 2}, 0.22},
  };
  static constexpr Shape warp_shapes[] = {
      {{128, 128, 64, 64}, 1}, {{128, 64, 64, 32}, 0.8}, {{64, 128, 32, 64}, 0.8}, {{64, 64, 32, 32}, 0.6},
      {{64, 32, 32, 16}, 0.4}, {{32, 64, 16, 32}, 0.4},  {{32, 32, 16, 16}, 0.3},  {{32, 16, 16, 16}, 0.15},
  };

  /// As deep as the shared memory allows, up to what hides the latency of the next block.
  [[nodiscard]] std::optional<Blocking> completed(Blocking blocking) const {
    blocking.units = units_;
    blocking.staged = staged_;
    const int most_sums = staged_ == DType::f64 || units_ == MatrixUnits::simdgroup ? 32 : 128;
    if (blocking.sums_per_thread() > most_sums) return std::nullopt;
    if (units_ == MatrixUnits::mma_sync) blocking.stages = 4;
    const int least_depth = std::max(blocking.step(), 4);
    blocking.depth = std::max(power_of_two_from(depth_, is_narrow_float(staged_) ? 32 : 16), least_depth);
    while (!fits(blocking, target_) && blocking.stages > 2) --blocking.stages;
    while (!fits(blocking, target_) && blocking.depth > least_depth) blocking.depth /= 2;
    return fits(blocking, target_) ? std::optional(blocking) : std::nullopt;
  }

  /// That of the busiest compute unit, which is slower while it has too few threads to hide latencies.
  [[nodiscard]] double estimated_time(const Blocking& blocking, double speed) const {
    const i64 groups =
        volume(matmul_.g) * ceil_div(volume(matmul_.m), blocking.rows) * ceil_div(volume(matmul_.n), blocking.columns);
    const auto rounds = static_cast<double>(ceil_div(groups, target_.compute_units));
    const double threads = rounds * blocking.threads();
    return rounds * blocking.rows * blocking.columns / speed * (1 + 96 / threads);
  }

  const Matmul& matmul_;
  const Target& target_;
  i64 depth_;
  DType staged_;
  MatrixUnits units_ = MatrixUnits::none;
};

}  // namespace tinygrad::detail
