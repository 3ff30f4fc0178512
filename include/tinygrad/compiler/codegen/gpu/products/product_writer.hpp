// What every product on a GPU shares: which block of the result a group takes, and the epilogue.
#pragma once

#include "tinygrad/compiler/codegen/gpu/products/multiplier.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

class ProductWriter {
 protected:
  ProductWriter(const GpuJob& job, const Matmul& matmul, const Blocking& blocking)
      : job_(job),
        matmul_(matmul),
        blocking_(blocking),
        writer_(job.kernel.graph(), job.name, job.target),
        corner_(place_group()),
        thread_(writer_.thread(blocking.threads(), blocking.least_groups)),
        multiplier_(blocking, writer_, thread_, matmul.sum.dtype()) {
    const Kernel& kernel = job.kernel;
    writer_.when(batch_(kernel.is_live(matmul.g)) & kernel.has_live_point(matmul.m, corner_.row, blocking.rows) &
                 kernel.has_live_point(matmul.n, corner_.column, blocking.columns));
  }

  void finish() {
    const int length = longest_store();
    multiplier_.for_results(has_heavy_epilogue(), length, [&](const Multiplier::Run& run) {
      const i64 columns = volume(matmul_.n);
      const Node first = corner_.column + run.first.column;
      const int size = run.values.size();
      const int rest = static_cast<int>(columns % size);
      if (rest == 0 || length == 1) return store(run, size, [&](Node column) { return column < columns; });
      // A row's last few elements go apart, so that each of the other runs has one mask.
      store(run, size, [&](Node /*column*/) { return first < columns - rest; });
      const FunctionBuilder::Nest nest(writer_);
      writer_.when(equal(first, columns - rest));
      store(run, rest, [&](Node /*column*/) { return truth(writer_.graph(), true); });
    });
    writer_.finish(job_.program);
  }

  const GpuJob& job_;
  Matmul matmul_;
  const Blocking& blocking_;
  ThreadWriter writer_;
  Point batch_;
  MatrixIndex corner_;
  Node thread_;
  Multiplier multiplier_;

 private:
  /// Groups that run together take a band of rows, and so share both operands in the cache.
  MatrixIndex place_group() {
    const i64 down = ceil_div(volume(matmul_.m), blocking_.rows);
    const i64 across = ceil_div(volume(matmul_.n), blocking_.columns);
    const int band = largest_divisor(down, 8);
    const Node task = writer_.task(volume(matmul_.g) * down * across);
    batch_ = Point().with_flat(matmul_.g, task / (down * across));
    return {(task / (band * across) % (down / band) * band + task % band) * blocking_.rows,
            task / band % across * blocking_.columns};
  }

  /// In elements, of the result that has the most in an aligned vector.
  [[nodiscard]] int longest_store() const {
    int longest = 1;
    for (const Store& each : job_.kernel.stores) {
      const int widest = widest_access(each.buffer().dtype());
      const bool has_runs = matmul_.n.size() == 1 || extent_of(matmul_.n.back()) % widest == 0;
      if (has_runs && is_aligned_along(each.target, matmul_.n.back(), widest)) longest = std::max(longest, widest);
    }
    return longest;
  }

  /// Whether it computes much, or loads anything for each row.
  [[nodiscard]] bool has_heavy_epilogue() const {
    const Nodes operands = reachable({matmul_.sum});
    for (const Node access : job_.kernel.find(Op::load)) {
      if (!operands.contains(access) && (access->axes & axis_set(matmul_.m)) != 0) return true;
    }
    return work_of(job_.kernel.nodes()) - work_of(operands) > 8;
  }

  void store(const Multiplier::Run& run, int count, FunctionRef<Node(Node column)> exists) {
    const Node m = corner_.row + run.first.row;
    Vector<Store> stores;
    for (int i = 0; i < count; ++i) {
      const Node n = corner_.column + run.first.column + i;
      const Point point = batch_.with_flat(matmul_.m, m).with_flat(matmul_.n, n).with(matmul_.sum, run.values[i]);
      stores.append(point.only_if((m < volume(matmul_.m)) & exists(n))(job_.kernel.stores));
    }
    writer_.store(stores);
  }
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
