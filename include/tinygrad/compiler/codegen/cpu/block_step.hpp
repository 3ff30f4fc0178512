// The heart of a product of quantised operands: what one group of codes adds to a tile of sums in registers. A lane is
// a column, so nothing is summed across lanes.
#pragma once

#include "tinygrad/base/target.hpp"
#include "tinygrad/compiler/codegen/cpu/lanes.hpp"
#include "tinygrad/ir/block_product.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// The weights of one group in one vector of columns, as a tile multiplies them. Each is an expression of the lane.
struct GroupWeights {
  Nodes words;
  Node scale;
  Node offset;
};

class BlockStep {
 public:
  BlockStep(const BlockProduct& product, IntegerDots dots, int width)
      : product_(product), dots_(dots), lanes_(product.node.graph(), width, width) {}

  /// `point` has the group and the column. Sums of 16 bits cannot take codes of 8, which go as two digits of 4.
  [[nodiscard]] GroupWeights weights_at(const Point& point) const {
    GroupWeights weights{
        {}, point(product_[BlockOperand::weight_scales]), point(product_[BlockOperand::weight_offsets])};
    for (int digit = 0; digit < digits(); ++digit) {
      for (int step = 0; step < product_.words(); ++step) {
        Node word = at_word(point, step)(product_[BlockOperand::weight_words]);
        if (digits() > 1) word = (word >> (digit * digit_bits)) & 0x0f0f0f0f;
        weights.words.push_back(takes_signed_codes() ? word ^ sign_bits : word);
      }
    }
    return weights;
  }

  [[nodiscard]] int words_per_group() const { return digits() * product_.words(); }

  /// `rows` have the group and a row each. `sums` are the vectors of the first row, then of the second, and so on.
  void add_group(FunctionBuilder& builder, const Vector<Point>& rows, const Vector<GroupWeights>& columns,
                 const Nodes& sums) {
    const Tile tile{builder, rows, columns};
    const Nodes dots = declare(tile, [&](const Point& row, const GroupWeights& /*weights*/, int /*place*/) {
      const bool starts_at_zero = product_.has_offsets || takes_signed_codes();
      return starts_at_zero ? constant(builder.graph(), {DType::i32, 0}) : row(product_[BlockOperand::totals]);
    });
    if (dots_ == IntegerDots::byte_pairs) {
      for (int first = 0; first < words_per_group(); first += run_length()) add_run_of_pairs(tile, dots, first);
    } else {
      add_words(tile, dots);
    }
    update(tile, sums, [&](const Point& row, const GroupWeights& weights, int place) {
      const Node scale = row(product_[BlockOperand::scales]) * weights.scale;
      const Node sum = fused(cast(in_lane(dots[place]), DType::f32), scale, in_lane(sums[place]));
      return product_.has_offsets ? fused(row(product_[BlockOperand::totals]), weights.offset, sum) : sum;
    });
  }

 private:
  static constexpr int digit_bits = 4;

  struct Tile {
    FunctionBuilder& builder;
    const Vector<Point>& rows;
    const Vector<GroupWeights>& columns;
  };
  using TileValue = FunctionRef<Node(const Point& row, const GroupWeights& weights, int place)>;

  [[nodiscard]] int digits() const { return dots_ == IntegerDots::byte_pairs && product_.bits == 8 ? 2 : 1; }

  /// Smaller codes read the same with a sign or without.
  [[nodiscard]] bool takes_signed_codes() const { return dots_ == IntegerDots::signed_bytes && product_.bits == 8; }

  /// How many words' products fit in 16 bits: each adds two, of at most 128 times the largest code.
  [[nodiscard]] int run_length() const { return std::min(128 >> (product_.bits / digits()), product_.words()); }

  [[nodiscard]] Point at_word(const Point& point, int step) const {
    return point.with(product_.code, constant_like(product_.code, step * codes_per_word));
  }

  [[nodiscard]] Node activations(const Point& row, int step) const {
    return word_at(at_word(row, step % product_.words())(product_[BlockOperand::codes]));
  }

  [[nodiscard]] Node in_lane(Node variable) const { return extract(variable, lanes_.lane()); }

  Nodes vectors_of(const Tile& tile, TileValue value) {
    Nodes vectors;
    for (const Point& row : tile.rows) {
      for (const GroupWeights& weights : tile.columns)
        vectors.push_back(lanes_.vector(value(row, weights, vectors.size())));
    }
    return vectors;
  }

  Nodes declare(const Tile& tile, TileValue value) { return tile.builder.declare(vectors_of(tile, value)); }

  void update(const Tile& tile, const Nodes& variables, TileValue value) {
    tile.builder.assign(variables, vectors_of(tile, value));
  }

  void add_words(const Tile& tile, const Nodes& dots) {
    const Op dot = dots_ == IntegerDots::signed_bytes ? Op::dot_signed_bytes : Op::dot_bytes;
    for (int step = 0; step < product_.words(); ++step) {
      update(tile, dots, [&](const Point& row, const GroupWeights& weights, int place) {
        return apply(dot, {weights.words[step], activations(row, step), in_lane(dots[place])});
      });
    }
  }

  /// Adds up in halves of lanes for as long as that cannot overflow, and only then widens.
  void add_run_of_pairs(const Tile& tile, const Nodes& dots, int first) {
    const auto products = [&](const Point& row, const GroupWeights& weights, int step) {
      return apply(Op::dot_byte_pairs, weights.words[step], activations(row, step));
    };
    const Nodes pairs = declare(tile, [&](const Point& row, const GroupWeights& weights, int /*place*/) {
      return products(row, weights, first);
    });
    for (int step = first + 1; step < first + run_length(); ++step) {
      update(tile, pairs, [&](const Point& row, const GroupWeights& weights, int place) {
        return apply(Op::add_shorts, in_lane(pairs[place]), products(row, weights, step));
      });
    }
    const int worth_of_digit = 0x00010001 << (first / product_.words() * digit_bits);
    update(tile, dots, [&](const Point& /*row*/, const GroupWeights& /*weights*/, int place) {
      return in_lane(dots[place]) + apply(Op::dot_shorts, in_lane(pairs[place]), worth_of_digit);
    });
  }

  const BlockProduct& product_;
  IntegerDots dots_;
  Lanes lanes_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
