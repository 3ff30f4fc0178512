// Chooses a product's Blocking, by a model of its time. The rates are estimates for an H100, not measurements.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>

#include "tinygrad/compiler/codegen/gpu/products/gpu_blocking.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

class BlockingRules {
 public:
  struct Choice {
    Blocking blocking;
    double seconds = infinity;
  };

  /// For `parts` products like `matmul`, each over `depth` inner points.
  BlockingRules(const Matmul& matmul, i64 parts, i64 depth, const Target& target, bool allows_tf32)
      : matmul_(matmul), target_(target), batch_(volume(matmul.g) * parts), depth_(depth), staged_(matmul.sum.dtype()) {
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

  [[nodiscard]] Choice choose() const {
    Choice best{};
    using Shapes = Span<const Shape>;
    for (const Shape& shape : units_ == MatrixUnits::none ? Shapes(thread_shapes) : Shapes(warp_shapes)) {
      const Optional<Blocking> blocking = completed(shape.blocking);
      const double seconds = blocking ? estimated_seconds(*blocking, shape.speed) : infinity;
      if (blocking && seconds < best.seconds) best = {*blocking, seconds};
    }
    ensure(best.seconds < infinity, "the smallest block fits any device");
    return best;
  }

 private:
  /// With its speed on a full GPU, as a share of the best one's.
  struct Shape {
    Blocking blocking;
    double speed;
  };

  // Rows, columns, tile rows, tile columns, depth, stages, groups to a compute unit.
  static constexpr Shape thread_shapes[] = {
      {{128, 128, 8, 8, 8, 2, 2}, 1},    {{128, 64, 8, 8, 16, 2, 3}, 0.95}, {{64, 128, 8, 8, 16, 2, 3}, 0.95},
      {{64, 64, 8, 4, 16, 2, 4}, 0.8},   {{128, 32, 8, 4, 16, 2, 4}, 0.72}, {{32, 128, 8, 4, 16, 2, 4}, 0.72},
      {{64, 32, 4, 4, 16, 2, 4}, 0.58},  {{32, 64, 4, 4, 16, 2, 4}, 0.58},  {{32, 32, 4, 4, 16, 2, 8}, 0.5},
      {{128, 16, 4, 4, 16, 2, 4}, 0.45}, {{16, 128, 4, 4, 16, 2, 4}, 0.45}, {{16, 16, 2, 2, 16, 2, 8}, 0.22},
  };
  // A warp needs 32 columns to store 16 bytes of narrow floats at a time.
  static constexpr Shape warp_shapes[] = {
      {{128, 128, 64, 64, 32, 4, 2}, 1}, {{128, 64, 64, 32, 32, 4, 2}, 0.8}, {{64, 128, 32, 64, 32, 4, 2}, 0.8},
      {{64, 64, 32, 32, 32, 4, 3}, 0.6}, {{64, 32, 16, 32, 32, 4, 4}, 0.4},  {{32, 64, 16, 32, 32, 4, 4}, 0.4},
      {{32, 32, 16, 32, 32, 4, 4}, 0.3}, {{32, 16, 16, 16, 32, 4, 8}, 0.15},
  };

  [[nodiscard]] bool has_aligned_lines(Node operand) const {
    for (const Node access : find_in(operand, Op::load)) {
      for (const Term& term : Sum(access.address()).terms) {
        if (std::abs(term.factor) != 1 && term.factor % widest_access(staged_) != 0) return false;
      }
    }
    return true;
  }

  [[nodiscard]] i64 groups_per_unit(const Blocking& blocking) const {
    const i64 groups = ceil_div(volume(matmul_.m), blocking.rows) * ceil_div(volume(matmul_.n), blocking.columns);
    return ceil_div(batch_ * groups, target_.compute_units);
  }

  /// As deep as the shared memory allows.
  [[nodiscard]] Optional<Blocking> completed(Blocking blocking) const {
    blocking.units = units_;
    blocking.staged = staged_;
    const int most_sums = staged_ == DType::f64 || units_ == MatrixUnits::simdgroup ? 32 : 128;
    if (blocking.sums_per_thread() > most_sums) return std::nullopt;
    // Registers are limited only to make room for groups that exist.
    blocking.least_groups =
        staged_ == DType::f64 ? 1 : static_cast<int>(std::min<i64>(blocking.least_groups, groups_per_unit(blocking)));
    // Sums that take half of a thread's registers leave none for the addresses and masks of single elements.
    constexpr int unit_registers = 65536;
    const bool is_tight = 2 * blocking.rows * blocking.columns * blocking.least_groups >= unit_registers;
    if (is_tight && !(has_aligned_lines(matmul_.a) && has_aligned_lines(matmul_.b))) return std::nullopt;
    if (units_ != MatrixUnits::mma_sync) blocking.stages = 2;
    if (units_ != MatrixUnits::none && !is_narrow_float(staged_)) blocking.depth /= 2;
    const int least_depth = std::max(blocking.step(), 4);
    blocking.depth = std::max(power_of_two_from(depth_, blocking.depth), least_depth);
    while (!fits(blocking, target_) && blocking.stages > 2) --blocking.stages;
    while (!fits(blocking, target_) && blocking.depth > least_depth) blocking.depth /= 2;
    if (!fits(blocking, target_)) return std::nullopt;
    return blocking;
  }

  /// Of the busiest compute unit, which is slower while it has too few threads to hide latencies.
  [[nodiscard]] double estimated_seconds(const Blocking& blocking, double speed) const {
    double products_per_second = 170e9;
    if (units_ == MatrixUnits::mma_sync) products_per_second = is_narrow_float(staged_) ? 1400e9 : 600e9;
    const auto rounds = static_cast<double>(groups_per_unit(blocking));
    const auto depth = static_cast<double>(round_up(depth_, blocking.depth));
    const double arithmetic =
        rounds * blocking.rows * blocking.columns * (depth / (products_per_second * speed) + 1e-10);
    const double latency = std::ceil(rounds / blocking.least_groups) * depth / blocking.depth * 0.35e-6;
    return std::hypot(arithmetic * (1 + 32 / (rounds * blocking.threads())), latency);
  }

  const Matmul& matmul_;
  const Target& target_;
  i64 batch_;
  i64 depth_;
  DType staged_;
  MatrixUnits units_ = MatrixUnits::none;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
