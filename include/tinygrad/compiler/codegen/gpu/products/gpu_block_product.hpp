// A product of quantised operands on CUDA's matrix units. One instruction multiplies a group's codes as integers, and
// its sums are scaled and added as floats. So the codes are never widened, and the integers are those of a CPU.
#pragma once

#include <bit>

#include "tinygrad/compiler/codegen/gpu/products/product_writer.hpp"
#include "tinygrad/compiler/codegen/gpu/shared_tile.hpp"
#include "tinygrad/ir/block_product.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// The largest block that gives each compute unit a group. Its depth counts words.
inline Blocking blocking_of_codes(const Kernel& kernel, const Target& target) {
  const BlockProduct product(kernel);
  const i64 rows = volume(product.rows);
  Blocking chosen{};
  for (const Blocking& each : {Blocking{128, 64, 64, 32}, {64, 64, 32, 32}, {32, 32, 16, 16}, {16, 32, 16, 16}}) {
    chosen = each;
    const i64 groups = ceil_div(rows, each.rows) * ceil_div(volume(product.columns), each.columns);
    if (each.rows < 2 * rows && (groups >= target.compute_units || each.rows <= 32)) break;
  }
  chosen.depth = 32;
  chosen.stages = 1;
  chosen.units = MatrixUnits::mma_sync;
  chosen.staged = DType::i32;
  return chosen;
}

class CodeTiler : ProductWriter {
 public:
  CodeTiler(const GpuJob& job, const BlockProduct& product, const Blocking& blocking)
      : ProductWriter(job, {product.node, {}, {}, {}, product.rows, product.columns}, blocking),
        product_(product),
        groups_(blocking.depth / step),
        rows_{product.rows, corner_.row, blocking.rows},
        columns_{product.columns, corner_.column, blocking.columns} {}

  void emit() {
    {
      const FunctionBuilder::Nest nest(writer_);
      first_group_ = writer_.loop(ceil_div(extent_of(product_.group), groups_), 1) * groups_;
      writer_.barrier();
      add_block();
    }
    finish();
  }

 private:
  static constexpr int step = 8;  // words in one instruction; a shorter group is filled up with zeros

  /// The group's part of the rows or of the columns.
  struct Side {
    Nodes axes;
    Node first;
    int count;
  };

  [[nodiscard]] Point at(const Side& side, Node position, Node group) const {
    return Point()
        .with_flat(side.axes, side.first + position)
        .with(product_.group, first_group_ + group)
        .only_if((side.first + position < volume(side.axes)) & (first_group_ + group < extent_of(product_.group)));
  }

  /// A thread unpacks a whole group of weights, whose words share their bits.
  SharedTile words_of(const Side& side, bool of_weights) {
    const SharedTile tile(
        job_, writer_, thread_,
        {.dtype = DType::i32, .lines = side.count, .length = blocking_.depth, .run = of_weights ? step : 4});
    const auto source = [&](Node position, Node word) {
      const Point point = at(side, position, word / step).only_if(word % step < product_.words());
      const Node value = of_weights ? product_.weight_word(word % step) : product_.code_word(word % step);
      return of_weights ? point.or_zero(value) : point(value);
    };
    tile.fill(source, {}, of_weights);
    return tile;
  }

  SharedTile factors_of(const Side& side, int operand) {
    const Node value = product_[operand];
    const SharedTile tile(job_, writer_, thread_, {value.dtype(), groups_, side.count});
    tile.fill([&](Node group, Node position) { return at(side, position, group).or_zero(value); });
    return tile;
  }

  void add_block() {
    const SharedTile codes = words_of(rows_, false);
    const SharedTile weights = words_of(columns_, true);
    const SharedTile scales = factors_of(rows_, BlockOperand::scales);
    const SharedTile totals = factors_of(rows_, BlockOperand::totals);
    const SharedTile weight_scales = factors_of(columns_, BlockOperand::weight_scales);
    const SharedTile offsets =
        product_.has_offsets ? factors_of(columns_, BlockOperand::weight_offsets) : weight_scales;
    writer_.arrive();

    // Converting is slow. An integer that is added to the bits of 1.5 * 2^23 is added to its value too.
    constexpr float bias = 0x1.8p23F;
    const Node bias_bits = constant(writer_.graph(), {DType::i32, std::bit_cast<std::int32_t>(bias)});
    const Node group = writer_.loop(groups_, 1);
    multiplier_.add_folded(
        multiplier_.read(codes.along_lines(), weights.along_lines(), group * step),
        [&](const MatrixIndex& place) {
          return product_.has_offsets ? bias_bits : totals.at(group, place.row) + bias_bits;
        },
        [&](const MatrixIndex& place, Node dots, Node sum) {
          const Node scale = scales.at(group, place.row) * weight_scales.at(group, place.column);
          sum = fused(bitcast(dots, DType::f32) - bias, scale, sum);
          return product_.has_offsets ? fused(totals.at(group, place.row), offsets.at(group, place.column), sum) : sum;
        });
  }

  const BlockProduct& product_;
  int groups_;  ///< of codes in a block
  Side rows_;
  Side columns_;
  Node first_group_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
