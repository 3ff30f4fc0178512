// How a matrix product is cut up on a CPU: register tiles inside cache blocks inside tasks. Rules pick the numbers.
#pragma once

#include <algorithm>
#include <limits>

#include "tinygrad/base/target.hpp"
#include "tinygrad/ir/products.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// The last inner axis is the run. A segment is a run, or a piece of a long one; a block of k is several segments.
/// A 3x3 convolution of 64 channels has nine runs of 64, and a block of about 200 takes three of them.
struct MatmulTiling {
  static constexpr i64 usual_packed_row_tiles = 8;

  IntegerDots dots = IntegerDots::portable;
  int width = 1;    ///< lanes in a vector
  int rows = 1;     ///< of a tile
  int vectors = 1;  ///< across a tile
  i64 segment_length = 1;
  i64 block_segments = 1;
  i64 task_row_tiles = 1;
  i64 task_column_tiles = 1;
  i64 packed_row_tiles = 0;     ///< how much of A is packed at a time; 0 reads it in place
  i64 least_fetched_bytes = 0;  ///< a smaller operand is not prefetched
  bool shares_a = false;        ///< a first launch packs all of A, rather than each task its own part
  bool shares_b = false;        ///< likewise for B

  [[nodiscard]] i64 columns() const { return i64{width} * vectors; }
  [[nodiscard]] i64 depth() const { return segment_length * block_segments; }

  /// Cuts k into even blocks of about `most` steps or fewer.
  void set_depth(const Kernel& kernel, i64 most) {
    const i64 run = extent_of(kernel.inner.back());
    segment_length = run <= most ? run : std::min(round_up(even_piece(run, most), width), run);
    block_segments = run <= most ? even_piece(volume(kernel.inner) / run, most / run) : 1;
  }
};

/// Whether a packed A keeps each of its rows in one piece, which takes no transposing.
inline bool packs_by_rows(const Matmul& matmul, Node run) {
  return runs_along(matmul.a, run) && !lies_along(matmul.a, matmul.m.back());
}

/// A masked row points at zeros, which needs each row to be one stream under one mask.
inline bool can_read_in_place(const Matmul& matmul, Node run) {
  if (matmul.a->op != Op::load || depends_on(matmul.a.mask(), run)) return false;
  const Optional<i64> stride = stride_along(matmul.a.address(), run);
  return stride == 1 || (stride && is_true(matmul.a.mask()));
}

/// A is read where it lies if its rows are streams, or if it is used too little to repay a copy.
inline bool reads_in_place(const Matmul& matmul, Node run, i64 tile_columns) {
  return can_read_in_place(matmul, run) && (lies_along(matmul.a, run) || volume(matmul.n) <= 2 * tile_columns);
}

/// The places that the epilogue loads and stores for each result, along rows of memory.
inline Nodes epilogue_streams(const Kernel& kernel, const Matmul& matmul) {
  const Nodes operands = reachable({matmul.sum});
  Nodes streams;
  for (const Node access : kernel.accesses()) {
    const bool is_stream =
        access.address()->axes == axis_set(kernel.outer) && stride_along(access.address(), matmul.n.back()) == 1;
    if (is_stream && !operands.contains(access) && !streams.contains(access)) streams.push_back(access);
  }
  return streams;
}

/// x86 multiplies bytes without a sign by bytes with one. So A gets 128 added, and a further row of sums takes that
/// out.
inline bool shifts_a(const Matmul& matmul, const MatmulTiling& tiling) {
  return matmul.sum[0]->op == Op::dot_signed_bytes && tiling.dots == IntegerDots::mixed_bytes;
}

/// The largest tile that leaves a register for each vector of B and two for A, and without FMA two for products. Its
/// rows fit one set of the L1 cache.
inline void choose_tile(MatmulTiling& tiling, const Matmul& matmul, const Target& target) {
  tiling.width = std::max(target.vector_bytes / bytes_of(matmul.sum_type()), 1);
  const i64 needed = ceil_div(volume(matmul.n), tiling.width);
  const i64 usual = target.vector_registers >= 32 ? 4 : 2;
  tiling.vectors = static_cast<int>(needed <= usual + 1 ? needed : usual);
  const int spare = target.has_fma ? 2 : 4;
  const int fitting =
      (target.vector_registers - spare - tiling.vectors) / tiling.vectors - int{shifts_a(matmul, tiling)};
  tiling.rows = static_cast<int>(even_piece(volume(matmul.m), std::min({fitting, 6, std::max(target.l1_ways - 2, 4)})));
  // A last tile of one row waits for its own sums, and takes as long as four rows. That matters among few tiles.
  constexpr i64 few_rows = 100;
  if (tiling.rows == 6 && volume(matmul.m) % 6 == 1 && volume(matmul.m) % 5 != 1 && volume(matmul.m) < few_rows)
    tiling.rows = 5;
}

/// A tile's rows of A stay in L1 while the block of B streams from L2. Nearby depths differ by under 5%.
inline void choose_depth(MatmulTiling& tiling, const Kernel& kernel, const Matmul& matmul, const Target& target) {
  const i64 bytes = bytes_of(matmul.operand_type());
  tiling.set_depth(kernel, target.l1_bytes / bytes / (runs_along(matmul.a, kernel.inner.back()) ? 14 : 32));
}

/// Weighs the ways to cut a product into tasks. Costs are cycles for one step of k, measured on one AVX2 processor;
/// only their ratios matter.
class TaskChooser {
 public:
  TaskChooser(const Kernel& kernel, const Matmul& matmul, const MatmulTiling& tiling, const Target& target)
      : best_(tiling),
        row_tiles_(ceil_div(usual_count(kernel, matmul.m), tiling.rows)),
        column_tiles_(ceil_div(usual_count(kernel, matmul.n), tiling.columns())),
        batches_(volume(matmul.g)),
        steps_(volume(kernel.inner)),
        epilogue_streams_(epilogue_streams(kernel, matmul).size()),
        in_place_(reads_in_place(matmul, kernel.inner.back(), tiling.columns())),
        by_rows_(packs_by_rows(matmul, kernel.inner.back())),
        invariant_(kernel.packs_b_apart()),
        may_share_a_(!in_place_ && !invariant_ && !is_recomputed(matmul.a)),
        may_share_b_(!is_recomputed(matmul.b)),
        packing_a_(by_rows_
                       ? real(tiling.rows * (3 + work_of(reachable({matmul.a})))) / (2 * tiling.width)
                       : packing_cycles(matmul.a, matmul.m.back(), kernel.inner.back(), tiling.rows, tiling.width)),
        packing_b_(packing_cycles(matmul.b, matmul.n.back(), kernel.inner.back(), tiling.columns(), tiling.width)),
        cache_elements_(target.l2_bytes / bytes_of(matmul.operand_type())),
        waiting_threads_(std::max(target.compute_units - 1, 1)) {}

  MatmulTiling choose() && {
    MatmulTiling candidate = best_;
    for (const i64 rows : even_pieces(row_tiles_)) {
      for (const i64 columns : even_pieces(column_tiles_)) {
        candidate.task_row_tiles = rows;
        candidate.task_column_tiles = columns;
        candidate.packed_row_tiles =
            in_place_ ? 0 : even_piece(rows, by_rows_ ? 1 : MatmulTiling::usual_packed_row_tiles);
        for (const int sharing : {0, 1, 2, 3}) {
          candidate.shares_a = sharing >= 2;
          candidate.shares_b = sharing % 2 == 1;
          consider(candidate);
        }
      }
    }
    return best_;
  }

 private:
  /// Tasks that suit a short length serve a long one nearly as well, while large ones would leave threads idle.
  static i64 usual_count(const Kernel& kernel, const Nodes& axes) {
    constexpr i64 short_length = 192;
    return kernel.is_limited(axes) ? std::min(volume(axes), short_length) : volume(axes);
  }

  static double real(i64 count) { return static_cast<double>(count); }

  static double packing_cycles(Node operand, Node across, Node run, i64 side, int width) {
    const double vectors = real(ceil_div(side, width));
    double moving = 1.5 * real(side);  // element by element
    if (lies_along(operand, across)) {
      moving = 2 + vectors;
    } else if (runs_along(operand, run)) {
      moving = 2 + 2 * vectors;  // transposed in registers
    }
    return moving + vectors * (work_of(reachable({operand})) - 1) / 2;
  }

  static Vector<i64> even_pieces(i64 total) {
    Vector<i64> sizes;
    for (i64 pieces = 1; sizes.empty() || sizes.back() > 1; pieces += 1 + pieces / 8) {
      if (sizes.empty() || ceil_div(total, pieces) < sizes.back()) sizes.push_back(ceil_div(total, pieces));
    }
    return sizes;
  }

  void consider(const MatmulTiling& tiling) {
    if ((tiling.shares_a && !may_share_a_) || (tiling.shares_b ? !may_share_b_ : invariant_)) return;
    const i64 rows = tiling.task_row_tiles;
    const i64 columns = tiling.task_column_tiles;
    const i64 carried = steps_ > tiling.depth() ? rows * tiling.rows : 0;
    const bool stays_cached = (tiling.depth() + carried) * columns * tiling.columns() <= cache_elements_ * 6 / 10;
    if (!stays_cached && (rows > 1 || columns > 1)) return;

    // An element that comes from beyond L2 costs a little even when prefetched, and much more in a pass of its own.
    constexpr double fetching = 0.2;
    constexpr double passing = 0.8;
    const auto operand = [&](bool shared, double packing, i64 side, i64 task_uses, i64 all_uses) {
      const double fetched = fetching * real(side) / real(task_uses);
      return fetched + (shared ? (packing + passing * real(side)) / real(all_uses) : packing / real(task_uses));
    };
    const double a = operand(tiling.shares_a, in_place_ ? 0 : packing_a_, tiling.rows, columns, column_tiles_);
    const double b = invariant_ ? operand(false, 0, tiling.columns(), rows, row_tiles_)
                                : operand(tiling.shares_b, packing_b_, tiling.columns(), rows, row_tiles_);
    // The epilogue's rows come from memory faster the longer they are.
    constexpr double starting_a_row = 40;
    const double epilogue = starting_a_row * real(epilogue_streams_ * tiling.rows) / real(columns);
    const double cycles = ((tiling.rows * tiling.vectors / 2.0 + a + b) * real(steps_) + epilogue) *
                          real(batches_ * row_tiles_ * column_tiles_);

    // Threads wait for the last task, and each task and launch has its price.
    constexpr double task_cycles = 500;
    constexpr double launch_cycles = 4000;
    const double tasks = real(batches_ * ceil_div(row_tiles_, rows) * ceil_div(column_tiles_, columns));
    const bool launches_twice = !invariant_ && (tiling.shares_a || tiling.shares_b);
    const double cost =
        cycles * (1 + waiting_threads_ / tasks) + tasks * task_cycles + (launches_twice ? launch_cycles : 0);
    if (cost >= least_cost_) return;
    least_cost_ = cost;
    best_ = tiling;
  }

  MatmulTiling best_;
  double least_cost_ = std::numeric_limits<double>::max();
  i64 row_tiles_;
  i64 column_tiles_;
  i64 batches_;
  i64 steps_;
  i64 epilogue_streams_;
  bool in_place_;
  bool by_rows_;
  bool invariant_;
  bool may_share_a_;
  bool may_share_b_;
  double packing_a_;
  double packing_b_;
  i64 cache_elements_;
  int waiting_threads_;
};

inline MatmulTiling choose_matmul_tiling(const Kernel& kernel, const Matmul& matmul, const Target& target) {
  MatmulTiling tiling{.dots = target.integer_dots, .least_fetched_bytes = target.l2_bytes};
  choose_tile(tiling, matmul, target);
  choose_depth(tiling, kernel, matmul, target);
  return TaskChooser(kernel, matmul, tiling, target).choose();
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
