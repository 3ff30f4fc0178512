// The GPU tiling of a contraction: matrix products and, as their operands' indices say, all directions of convolution.
// A group keeps a block of sums in registers, and multiplies one block of the depth while the next ones arrive.
#pragma once

#include <utility>

#include "tinygrad/compiler/codegen/gpu/live_pieces.hpp"
#include "tinygrad/compiler/codegen/gpu/products/product_writer.hpp"
#include "tinygrad/compiler/codegen/gpu/products/staging.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

class BlockTiler : ProductWriter {
 public:
  BlockTiler(const GpuJob& job, const Matmul& matmul, const Blocking& blocking)
      : ProductWriter(job, matmul, blocking),
        blocks_(ceil_div(volume(job.kernel.inner), blocking.depth)),
        live_(writer_, job.kernel, {batch_}, blocking.depth),
        a_(job, blocking, writer_, thread_, {matmul.a, batch_, matmul.m, corner_.row, blocking.rows}),
        b_(job, blocking, writer_, thread_, {matmul.b, batch_, matmul.n, corner_.column, blocking.columns}) {}

  void emit() {
    const bool copies = blocking_.stages > 2 && blocking_.depth > blocking_.step() && blocks_ >= blocking_.stages &&
                        a_.can_be_copied(blocks_) && b_.can_be_copied(blocks_);
    for (StagedOperand* operand : {&a_, &b_})
      operand->allocate(job_.program, copies ? blocking_.stages : blocks_ > 1 ? 2 : 1);
    if (copies) {
      emit_with_copies();
    } else {
      emit_through_registers();
    }
    finish();
  }

 private:
  Nodes read(Node stage, int depth) { return multiplier_.read(a_.in(stage), b_.in(stage), writer_.index(depth)); }

  void multiply(Node stage) {
    for (int depth = 0; depth < blocking_.depth; depth += blocking_.step()) multiplier_.add(read(stage, depth));
  }

  void emit_through_registers() {
    const auto bring = [&](Node turn, Node meanwhile) {
      const Node block = live_[turn];
      const StagedOperand::Share a = a_.fetch(block);
      const StagedOperand::Share b = b_.fetch(block);
      if (meanwhile) multiply(meanwhile % 2);
      a_.put(a, turn % 2);
      b_.put(b, turn % 2);
      writer_.barrier();
    };
    bring(writer_.index(0), {});
    if (blocks_ > 1) {
      const FunctionBuilder::Nest nest(writer_);
      const Node turn = writer_.loop(writer_.index(0), live_.count - 1);
      bring(turn + 1, turn);
    }
    multiply((live_.count - 1) % 2);
  }

  /// Each step's factors are read during the step before, across the barrier too, so the matrix units never wait.
  /// Copies past the last block read nothing.
  void emit_with_copies() {
    const int stages = blocking_.stages;
    const auto bring = [&](Node turn) {
      const Node block = live_.or_spare(turn);
      for (StagedOperand* operand : {&a_, &b_}) operand->copy(block, turn % stages);
      writer_.commit();
    };
    const auto arrive_at = [&](Node turn) {
      writer_.await(stages - 2);
      writer_.barrier();
      return read(turn % stages, 0);
    };
    for (int turn = 0; turn < stages - 1; ++turn) bring(writer_.index(turn));
    const Nodes first = writer_.declare(arrive_at(writer_.index(0)));
    {
      const FunctionBuilder::Nest nest(writer_);
      const Node turn = writer_.loop(writer_.index(0), live_.count, 1);
      Nodes factors = first;
      for (int depth = blocking_.step(); depth < blocking_.depth; depth += blocking_.step()) {
        multiplier_.add(std::exchange(factors, read(turn % stages, depth)));
        if (depth == blocking_.step()) bring(turn + (stages - 1));
      }
      const Nodes next = arrive_at(turn + 1);
      multiplier_.add(factors);
      writer_.assign(first, next);
    }
    writer_.await(0);
  }

  i64 blocks_;
  LivePieces live_;
  StagedOperand a_;
  StagedOperand b_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
