// Checks that a tensor's type, shape and attributes follow from its operands, so that a mistake in an operation or a
// rewrite is an internal error rather than a kernel that reads other memory.
#pragma once

#include <algorithm>

#include "tinygrad/ir/attention_primitive.hpp"
#include "tinygrad/ir/block_product.hpp"
#include "tinygrad/ir/geometry.hpp"
#include "tinygrad/ir/node.hpp"
#include "tinygrad/ir/routine.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

class TensorVerifier {
 public:
  static void verify(Node tensor) {
    const TensorVerifier verifier(tensor);
    const OpInfo& row = info(tensor->op);
    verifier.require(row.family != Family::kernel && tensor.dtype() != DType::index, "is an operation on tensors");
    verifier.require(row.arity < 0 ? !tensor->operands.empty() : row.arity == tensor->operands.size(),
                     "has the right number of operands");
    for (const i64 extent : tensor->shape) verifier.require(extent >= 0, "has no negative extent");
    verifier.lengths();
    if (row.family == Family::source) verifier.source();
    if (row.family == Family::elementwise) verifier.elementwise();
    if (row.family == Family::view) verifier.view();
    if (row.family == Family::stored) verifier.stored();
  }

 private:
  explicit TensorVerifier(Node tensor) : x_(tensor), shape_(tensor->shape), attributes_(tensor->attributes) {}

  void require(bool holds, const char* rule) const {
    if (holds) return;
    std::string operands;
    for (const Node operand : x_->operands) operands += text_of(" ", operand.dtype(), operand->shape);
    broken(text_of("every ", info(x_->op).name, " ", rule, ", but one makes ", x_.dtype(), shape_, " of", operands));
  }

  /// An axis of extent 1 gets no loop, so a bounded one has room for two elements at least.
  void lengths() const {
    require(x_->lengths.empty() || x_->lengths.size() == shape_.size(), "has a length for each axis, or none");
    for (int axis = 0; axis < shape_.size(); ++axis)
      require(length_position(x_, axis) == no_length || shape_[axis] > 1, "has room on its bounded axes");
  }

  void source() const {
    if (x_->op == Op::iota) return require(shape_.size() == 1, "has one axis");
    require(attributes_.size() == 1, "has one attribute");
  }

  void elementwise() const {
    const DType given = x_->operands.back().dtype();
    require(accepts(x_->op, given), "accepts its operands' type");
    for (int i = 0; i < x_->operands.size(); ++i) {
      const bool is_condition = x_->op == Op::where && i == 0;
      require(x_[i].dtype() == (is_condition ? DType::boolean : given), "has operands of one type");
      require(x_[i]->shape == shape_, "has its operands' shape");
    }
    if (x_->op == Op::bitcast) return require(bytes_of(given) == bytes_of(x_.dtype()), "keeps the size of an element");
    require(x_->op == Op::cast || x_.dtype() == (is_comparison(x_->op) ? DType::boolean : given), "has the right type");
  }

  void view() const {
    const Ints& from = x_[0]->shape;
    require(x_.dtype() == x_[0].dtype(), "keeps the type");
    switch (x_->op) {
      case Op::reshape: return require(shape_.product() == from.product(), "keeps the number of elements");
      case Op::expand: return require(expands_to(from, shape_), "widens only axes of extent 1");
      case Op::permute:
        return require(is_order(from) && shape_ == from.picking(Ints(attributes_)), "reorders its axes");
      case Op::window: return windows(from, shape_);
      case Op::fold: return windows(shape_.slice(0, decode_windows(attributes_).size()), from);
      default: require(x_[1]->shape == shape_, "has the shape of its indices"); return indices(axis_at(0));
    }
  }

  void stored() const {
    if (x_->op == Op::block_product) return block_product();
    if (x_->op == Op::attention) return attention();
    const Ints& from = x_[0]->shape;
    require(x_.dtype() == (x_->op == Op::argsort ? DType::i32 : x_[0].dtype()), "has the right type");
    switch (x_->op) {
      case Op::cat: return parts(axis_at(0));
      case Op::collective: return;
      case Op::contract: return contraction();
      case Op::routine:
        require(attributes_.size() == RoutineAttribute::count && shape_.size() >= 2, "has a writer and matrices");
        require(x_->operands.size() <= most_routine_operands, "has few operands");
        for (const Node operand : x_->operands) {
          const int batch = shape_.size() - 2;
          require(operand->shape.size() == shape_.size() && operand->shape.slice(0, batch) == shape_.slice(0, batch),
                  "has operands with its own batch axes");
        }
        return;
      case Op::reduce: combiner(); return require(expands_to(shape_, from), "shrinks axes only to 1");
      case Op::contiguous: require(attributes_.empty() || is_order(from), "names each axis once"); break;
      case Op::argsort: require(axis_at(0) >= 0 && is_integer(x_[0].dtype()), "sorts integers"); break;
      case Op::scan:
        combiner();
        require(axis_at(1) >= 0, "has an axis");
        break;
      default:
        combiner();
        indices(axis_at(1));
        require(x_[2]->shape == x_[1]->shape && x_[2].dtype() == x_.dtype(), "has an update for each index");
    }
    require(shape_ == from, "keeps the shape");
  }

  [[nodiscard]] i64 axis_at(int position) const {
    const i64 axis = position < attributes_.size() ? attributes_[position] : -1;
    require(axis >= 0 && axis < shape_.size(), "names one of its axes");
    return axis;
  }

  [[nodiscard]] bool is_order(const Ints& shape) const {
    const auto is_named = [&](i64 axis) { return attributes_.contains(axis); };
    const Ints axes = row_major(shape.size());
    return attributes_.size() == shape.size() && all_of(axes, is_named);
  }

  static bool expands_to(const Ints& small, const Ints& large) {
    bool fits = small.size() == large.size();
    for (int axis = 0; fits && axis < small.size(); ++axis) fits = small[axis] == 1 || small[axis] == large[axis];
    return fits;
  }

  void combiner() const {
    require(!attributes_.empty(), "has a combiner");
    const auto op = combiner_in(attributes_);
    const bool is_known = op == Op::add || op == Op::mul || op == Op::max || op == Op::min || op == Op::logaddexp ||
                          (op == Op::where && x_->op == Op::scatter);
    require(is_known && accepts(op, x_.dtype()), "has a combiner for its type");
  }

  void indices(i64 axis) const {
    const Ints& table = x_[0]->shape;
    const Ints& given = x_[1]->shape;
    require(is_integer(x_[1].dtype()) && given.size() == table.size(), "has integer indices of its own rank");
    for (int other = 0; other < table.size(); ++other)
      require(other == axis || given[other] <= table[other], "has indices that are no larger on the other axes");
  }

  void parts(i64 axis) const {
    i64 extent = 0;
    for (const Node part : x_->operands) {
      require(part.dtype() == x_.dtype() && part->shape.size() == shape_.size(), "joins parts of one type and rank");
      require(part->shape.with(axis, shape_[axis]) == shape_, "joins parts that agree on the other axes");
      extent += part->shape[axis];
    }
    require(extent == shape_[axis], "is as long as its parts");
  }

  /// `windowed` has the positions on each axis of `plain`, and then the taps.
  void windows(const Ints& plain, const Ints& windowed) const {
    Ints taps;
    const Vector<Window> axes = decode_windows(attributes_);
    for (const Window& axis : axes) {
      require(axis.step != 0, "moves at each step");
      if (axis.taps > 0) taps.push_back(axis.taps);
    }
    require(axes.size() == plain.size() && windowed.slice(plain.size()) == taps, "has a window for each axis");
  }

  void contraction() const {
    const Contraction product = decode_contraction(attributes_);
    require(x_[1].dtype() == x_.dtype() && accepts(Op::mul, x_.dtype()), "multiplies numbers of one type");
    for (int tensor = 0; tensor < 3; ++tensor) {
      const Vector<Subscript>& subscripts = product.subscripts[tensor];
      const Ints& shape = tensor == Contraction::result ? shape_ : x_[tensor]->shape;
      require(subscripts.size() == shape.size(), "has a subscript for each axis");
      for (const Subscript& subscript : subscripts)
        require(std::max(subscript.major, subscript.minor) < product.loops.size(), "subscripts by its own loops");
    }
  }

  void attention() const {
    const int rank = shape_.size();
    const bool is_gradient = attributes_.size() == 3 && attention_result_of(x_) >= AttentionResult::query_gradient;
    const int operands = is_gradient ? AttentionOperand::count : AttentionOperand::output_gradient;
    require(attributes_.size() == 3 && x_->operands.size() == operands && rank >= 2 &&
                computed_as(x_.dtype()) == DType::f32,
            "has the operands for its result");
    const Ints batch = shape_.slice(0, rank - 2);
    const i64 query_count = x_[AttentionOperand::queries]->shape[rank - 2];
    const i64 key_count = x_[AttentionOperand::keys]->shape[rank - 2];
    const Ints queries = batch + Ints{query_count, x_[AttentionOperand::queries]->shape.back()};
    const Ints keys = queries.with(rank - 2, key_count);
    const Ints values = keys.with(rank - 1, x_[AttentionOperand::values]->shape.back());
    const Ints output = values.with(rank - 2, query_count);
    const Ints row = queries.with(rank - 1, 1);
    const Ints of_operands[] = {queries, keys, values, {}, queries.with(rank - 1, key_count), output, row, row, row};
    const Ints of_results[] = {output, row, row, queries, keys, values};
    for (int i = 0; i < operands; ++i) require(x_[i]->shape == of_operands[i], "has operands that fit together");
    require(shape_ == of_results[static_cast<int>(attention_result_of(x_))], "has the shape of its result");
  }

  void block_product() const {
    const Ints& codes = x_[BlockOperand::codes]->shape;
    require(attributes_.size() == 2 && !shape_.empty() && codes.size() == shape_.size() + 1, "has groups of codes");
    require(codes.back() % codes_per_word == 0 && shape_.back() % block_columns == 0, "has whole words and vectors");
    const Ints by_row = shape_.with(shape_.size() - 1, codes[codes.size() - 2]);
    const Ints by_column{shape_.back(), by_row.back()};
    const Ints shapes[] = {by_row + Ints{codes.back()},
                           by_row,
                           by_row,
                           by_column + Ints{codes.back() / codes_per_word},
                           by_column,
                           by_column};
    const DType totals = attributes_[1] != 0 ? DType::f32 : DType::i32;
    const DType types[] = {DType::i8, DType::f32, totals, DType::i32, DType::f32, DType::f32};
    for (int i = 0; i < BlockOperand::count; ++i)
      require(x_[i]->shape == shapes[i] && x_[i].dtype() == types[i], "has operands that fit together");
  }

  Node x_;
  const Ints& shape_;
  const Attributes& attributes_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
