// The GPU tiling of a contraction: matrix products and, as their operands' indices say, all directions of convolution.
// A group keeps a block of sums in registers, and multiplies one block of the depth while the next ones arrive.
#pragma once

#include <utility>

#include "tinygrad/compiler/codegen/gpu/multiplier.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

class BlockTiler {
 public:
  BlockTiler(const GpuJob& job, const Matmul& matmul, const Blocking& blocking)
      : job_(job),
        matmul_(matmul),
        blocking_(blocking),
        writer_(job.kernel.graph(), job.name, job.target),
        blocks_(ceil_div(volume(job.kernel.inner), blocking.depth)),
        corner_(place_group()),
        thread_(writer_.thread(blocking.threads(), blocking.least_groups)),
        a_(job, blocking, writer_, thread_, {matmul.a, batch_, matmul.m, corner_.row, blocking.rows}),
        b_(job, blocking, writer_, thread_, {matmul.b, batch_, matmul.n, corner_.column, blocking.columns}),
        multiplier_(blocking, writer_, thread_, a_, b_, matmul.sum.dtype()) {}

  void emit() {
    const Kernel& kernel = job_.kernel;
    writer_.when(batch_(kernel.is_live(matmul_.g)) & kernel.has_live_point(matmul_.m, corner_.row, blocking_.rows) &
                 kernel.has_live_point(matmul_.n, corner_.column, blocking_.columns));
    const bool copies = blocking_.stages > 2 && blocking_.depth > blocking_.step() && blocks_ >= blocking_.stages &&
                        a_.can_be_copied(blocks_) && b_.can_be_copied(blocks_);
    for (StagedOperand* operand : {&a_, &b_})
      operand->allocate(job_.program, copies ? blocking_.stages : blocks_ > 1 ? 2 : 1);
    if (copies) {
      emit_with_copies();
    } else {
      emit_through_registers();
    }
    emit_epilogue();
    writer_.finish(job_.program);
  }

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

  void emit_through_registers() {
    const auto bring = [&](Node block, Node meanwhile) {
      const StagedOperand::Share a = a_.fetch(block);
      const StagedOperand::Share b = b_.fetch(block);
      if (meanwhile) multiplier_.multiply(meanwhile % 2);
      a_.put(a, block % 2);
      b_.put(b, block % 2);
      writer_.barrier();
    };
    bring(writer_.index(0), {});
    if (blocks_ > 1) {
      const FunctionBuilder::Nest nest(writer_);
      const Node block = writer_.loop(blocks_ - 1);
      bring(block + 1, block);
    }
    multiplier_.multiply(writer_.index((blocks_ - 1) % 2));
  }

  /// Each step's factors are read during the step before, across the barrier too, so the matrix units never wait.
  /// Copies past the last block read nothing.
  void emit_with_copies() {
    const int stages = blocking_.stages;
    const auto bring = [&](Node block) {
      for (StagedOperand* operand : {&a_, &b_}) operand->copy(block, block % stages);
      writer_.commit();
    };
    const auto arrive_at = [&](Node block) {
      writer_.await(stages - 2);
      writer_.barrier();
      return multiplier_.read(block % stages, 0);
    };
    for (int block = 0; block < stages - 1; ++block) bring(writer_.index(block));
    const Nodes first = writer_.declare(arrive_at(writer_.index(0)));
    {
      const FunctionBuilder::Nest nest(writer_);
      const Node block = writer_.loop(blocks_, 1);
      Nodes factors = first;
      for (int depth = blocking_.step(); depth < blocking_.depth; depth += blocking_.step()) {
        multiplier_.add(std::exchange(factors, multiplier_.read(block % stages, depth)));
        if (depth == blocking_.step()) bring(block + (stages - 1));
      }
      const Nodes next = arrive_at(block + 1);
      multiplier_.add(factors);
      writer_.assign(first, next);
    }
    writer_.await(0);
  }

  /// Whether it computes much, or loads anything for each row.
  [[nodiscard]] bool has_heavy_epilogue() const {
    const Nodes operands = reachable({matmul_.sum});
    for (const Node access : job_.kernel.find(Op::load)) {
      if (!operands.contains(access) && (access->axes & axis_set(matmul_.m)) != 0) return true;
    }
    return work_of(job_.kernel.nodes()) - work_of(operands) > 8;
  }

  void emit_epilogue() {
    multiplier_.for_results(has_heavy_epilogue(), [this](const Vector<Multiplier::Result>& batch) {
      Vector<Store> stores;
      for (const auto& [place, value] : batch) {
        const Node m = corner_.row + place.row;
        const Node n = corner_.column + place.column;
        const Point point = batch_.with_flat(matmul_.m, m).with_flat(matmul_.n, n).with(matmul_.sum, value);
        for (const Store& store : point.only_if((m < volume(matmul_.m)) & (n < volume(matmul_.n)))(job_.kernel.stores))
          stores.push_back(store);
      }
      writer_.store(stores);
    });
  }

  const GpuJob& job_;
  const Matmul& matmul_;
  const Blocking& blocking_;
  ThreadWriter writer_;
  i64 blocks_;
  Point batch_;
  MatrixIndex corner_;
  Node thread_;
  StagedOperand a_;
  StagedOperand b_;
  Multiplier multiplier_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
