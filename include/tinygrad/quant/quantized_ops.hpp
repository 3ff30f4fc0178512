// Operations on a packed matrix: its weights as floats, and its product with activations.
#pragma once

#include "tinygrad/graph/ops/contract.hpp"
#include "tinygrad/graph/ops/gather.hpp"
#include "tinygrad/graph/ops/reduce.hpp"
#include "tinygrad/ir/products.hpp"
#include "tinygrad/quant/packed_matrix.hpp"

namespace tinygrad::detail::quant {

inline Var recomputed(const Var& x) { return primitive(Op::recompute, x.dtype(), x.shape(), {x}); }

/// Activations as codes from -127 to 127, in blocks that share a scale.
struct RoundedActivations {
  static constexpr i64 block = 32;

  explicit RoundedActivations(const Var& x) {
    const int axis = x.rank();
    const Var blocks = ops::reshape(x, x.shape().with(axis - 1, x.shape().back() / block) + Ints{block});
    // Magnitudes compare as their bits do, with NaN above all, and integers compare in one instruction.
    const Var peaks = ops::bitcast(ops::max(ops::bitcast(blocks, DType::i32) & 0x7fffffff, {axis}), DType::f32);
    // Beside 1.5 * 2^23 a float has no fraction, so the sum has the nearest integer in its low bits.
    const Var rounded = blocks * (127 / ops::maximum(peaks, 1e-30)) + 0x1.8p23;
    codes = ops::contiguous(ops::cast(ops::bitcast(rounded, DType::i32), DType::i8), row_major(axis + 1));
    scales = peaks / 127;
  }

  [[nodiscard]] Var values() const { return ops::cast(codes, DType::f32) * scales; }

  Var codes;   ///< (..., block, code)
  Var scales;  ///< (..., block, 1)
};

/// Views of a packed matrix, which have a row for each of its rows and for those that fill up its last panel.
class Unpacked {
 public:
  Unpacked(PackedMatrix matrix, const Encoding& encoding, i64 rows)
      : matrix_(std::move(matrix)), encoding_(encoding), rows_(rows) {}

  /// float32 (row, column)
  [[nodiscard]] Var weights() const {
    const Var codes = (ops::unsqueeze(words(), 3) >> multiples(codes_per_word, 8)) & 255;
    const auto spread = [](const Var& by_group) { return ops::reshape(by_group, by_group.shape() + Ints{1, 1}); };
    Var values = spread(factor(0)) * ops::cast(codes - encoding_.zero(), DType::f32);
    if (encoding_.has_offsets) values = values + spread(factor(1));
    const i64 all_rows = values.shape()[0];
    return recomputed(ops::slice(ops::reshape(values, {all_rows, values.numel() / all_rows}), 0, 0, rows_));
  }

  /// `x` times the transposed weights, without history. `x` is float32, and is rounded to 8 bits.
  [[nodiscard]] Var rounded_product(const Var& x) const {
    const RoundedActivations activations(x);
    const Placement* const device = common_placement("linear", x.value->device, matrix_.codes.value->device);
    // Without matrix units for bytes, a GPU multiplies many rows faster as floats.
    const bool has_few_rows = x.numel() <= memory_bound_rows * x.shape().back();
    if (device == nullptr || !(device->is_cpu || device->multiplies_narrow_floats || has_few_rows))
      return ops::matmul(ops::reshape(activations.values(), x.shape()), weights(), true);

    const int last = x.rank() - 1;
    const Ints by_group = x.shape().with(last, x.shape().back() / encoding_.group);
    const Var codes = ops::reshape(activations.codes, by_group + Ints{encoding_.group});
    const Var scales = ops::reshape(
        ops::expand(activations.scales,
                    activations.scales.shape().with(last + 1, RoundedActivations::block / encoding_.group)),
        by_group);
    const Var sums = ops::reduce(Op::add, codes, {last + 1}, false, DType::i32);
    const Var totals = encoding_.has_offsets ? ops::cast(sums, DType::f32) * scales : sums * -encoding_.zero();
    const Var weight_scales = recomputed(factor(0));
    const Var offsets = encoding_.has_offsets ? recomputed(factor(1)) : ops::zeros_like(weight_scales);

    const i64 all_rows = weight_scales.shape()[0];
    Lengths lengths = x.lengths();
    if (x.is_bounded()) lengths.back() = Length::fixed(all_rows);
    const Var product = primitive(Op::block_product, DType::f32, x.shape().with(last, all_rows),
                                  {codes, scales, totals, recomputed(words()), weight_scales, offsets},
                                  {encoding_.bits, encoding_.has_offsets ? 1 : 0}, std::move(lengths));
    return ops::slice(product, last, 0, rows_);
  }

 private:
  /// 0, `step`, 2 * `step`, ... As a slice of an iota, each becomes a literal in an unrolled kernel.
  static Var multiples(i64 count, i64 step) { return ops::slice(ops::iota(count * step), 0, 0, count, step); }

  /// From (panel, a, b, row in the panel) to (row, a, b).
  static Var by_row(const Var& packed) {
    const Ints& shape = packed.shape();
    return ops::reshape(ops::permute(packed, {0, 3, 1, 2}), {shape[0] * block_columns, shape[1], shape[2]});
  }

  /// int32 (row, group, word), with a code in each byte.
  [[nodiscard]] Var words() const {
    Var stored = by_row(matrix_.codes);
    if (encoding_.bits == 8) return stored;
    constexpr int each_byte = 0x01010101;
    const i64 count = encoding_.group / codes_per_word;
    const Var pairs = ops::unsqueeze(ops::slice(stored, 2, 0, count / 2), 3);
    Var low = ops::reshape((pairs >> multiples(2, 4)) & (each_byte * 15), stored.shape().with(2, count));
    const int high_bits = encoding_.bits - 4;
    if (high_bits == 0) return low;
    const Var high =
        (ops::slice(stored, 2, count / 2, 1) >> multiples(count, high_bits)) & (each_byte * ((1 << high_bits) - 1));
    return low | (high << 4);
  }

  /// float32 (row, group): the scales, or the offsets.
  [[nodiscard]] Var factor(i64 which) const {
    const auto chosen = [&](const Var& packed) {
      return ops::cast(ops::slice(by_row(packed), 2, which, 1), DType::f32);
    };
    Var factors = chosen(matrix_.scales);
    const i64 all_rows = factors.shape()[0];
    if (const i64 groups = encoding_.groups_per_block(); groups > 1)
      factors = factors * ops::reshape(chosen(matrix_.multipliers), factors.shape().with(2, groups));
    return ops::reshape(factors, {all_rows, factors.numel() / all_rows});
  }

  PackedMatrix matrix_;
  const Encoding& encoding_;
  i64 rows_;
};

/// `x` times the transposed weights. The gradient passes through the rounding of `x` as if there were none.
inline Var quantized_product(const Var& x, const PackedMatrix& matrix, const Encoding& encoding, i64 rows,
                             bool rounds_activations) {
  const Unpacked unpacked(matrix, encoding, rows);
  const Var product = rounds_activations
                          ? ops::cast(unpacked.rounded_product(ops::cast(detach(x), DType::f32)), x.dtype())
                          : ops::matmul(detach(x), unpacked.weights(), true);
  return with_gradient(product, {x},
                       [unpacked](const Backward& step) { return ops::matmul(step.dy, unpacked.weights()); });
}

}  // namespace tinygrad::detail::quant
