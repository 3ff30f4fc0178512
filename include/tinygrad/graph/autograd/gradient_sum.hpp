// Adds up the gradient of one tensor. An unrolled loop brings it in many small parts, and adding each to the total
// would pass over the whole tensor each time. So slices are joined instead, and the products of a weight become one.
#pragma once

#include "tinygrad/graph/autograd/rules.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

class GradientSum {
 public:
  /// Counts a step that reads the tensor as `operand`. All are counted before any gradient arrives.
  void expect(const History& step, int operand) {
    expected_slices_ += range_taken_by(step) ? 1 : 0;
    expected_products_ += is_thin_product(step, operand) ? 1 : 0;
  }

  /// Returns whether it keeps this step's share for later. It then needs no gradient rule.
  bool defer(const History& step, int operand, const Var& dy) {
    constexpr int least_products = 4;
    if (const Optional<AxisRange> range = expected_slices_ > 1 ? range_taken_by(step) : std::nullopt) {
      slices_.push_back({*range, dy});
    } else if (expected_products_ >= least_products && is_thin_product(step, operand)) {
      products_.push_back({step.attributes, operand, step.inputs[1 - operand], dy});
    } else {
      return false;
    }
    tensor_ = step.inputs[operand];
    return true;
  }

  void add(const Var& dx) { total_ = total_ ? total_ + dx : dx; }

  /// Adds what was deferred.
  void finish() {
    while (!slices_.empty()) add(ops::with_lengths_of(tensor_, take_joined_slices()));
    while (!products_.empty()) add(ops::with_lengths_of(tensor_, take_stacked_products()));
    tensor_ = {};
  }

  /// Nothing if it is zero.
  [[nodiscard]] const Var& total() const { return total_; }

 private:
  struct Slice {
    AxisRange range;
    Var gradient;
  };

  struct Product {
    Attributes attributes;
    int operand;
    Var other;
    Var dy;

    [[nodiscard]] bool stacks_with(const Product& next) const {
      return attributes == next.attributes && operand == next.operand && are_alike(other, next.other) &&
             are_alike(dy, next.dy);
    }
    static bool are_alike(const Var& a, const Var& b) { return a.shape() == b.shape() && a.lengths() == b.lengths(); }
  };

  static Optional<AxisRange> range_taken_by(const History& step) {
    if (step.op != Op::window) return std::nullopt;
    const Var& x = step.inputs[0];
    const Var y(step.output);
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (x.length(axis).varies() != y.length(axis).varies()) return std::nullopt;
    }
    return y.numel() > 0 ? range_of_slice(decode_windows(step.attributes), x.shape(), y.shape()) : std::nullopt;
  }

  /// One whose other tensors are cheaper to copy than the gradient of `operand` is to add. A convolution is not
  /// stacked.
  static bool is_thin_product(const History& step, int operand) {
    if (step.op != Op::contract) return false;
    const Var& other = step.inputs[1 - operand];
    const Contraction contraction = decode_contraction(step.attributes);
    for (const Vector<Subscript>& subscripts : contraction.subscripts) {
      const auto is_window = [](const Subscript& subscript) { return subscript.minor != Subscript::none; };
      if (any_of(subscripts, is_window) || subscripts.size() == Ints::capacity) return false;
    }
    return contraction.loops.size() < Ints::capacity &&
           other.numel() + step.output->shape.product() < 2 * step.inputs[operand].numel();
  }

  /// As many as lie side by side along one axis, with zeros between them.
  Var take_joined_slices() {
    sort(slices_, [](const Slice& a, const Slice& b) { return a.range.start < b.range.start; });
    const i64 axis = slices_[0].range.axis;
    Vector<Var> parts;
    AxisRange last{axis, 0, 0};
    const auto fill_up_to = [&](i64 position) {
      if (position > last.end()) parts.push_back(ops::slice(ops::zeros_like(tensor_), axis, 0, position - last.end()));
    };
    slices_.erase_if([&](const Slice& slice) {
      if (slice.range == last) {
        parts.back() = parts.back() + slice.gradient;
        return true;
      }
      if (slice.range.axis != axis || slice.range.start < last.end()) return false;
      fill_up_to(slice.range.start);
      parts.push_back(slice.gradient);
      last = slice.range;
      return true;
    });
    fill_up_to(tensor_.shape()[axis]);
    return ops::cat(parts, axis);
  }

  /// The products that are like the newest, as one with a loop over them.
  Var take_stacked_products() {
    const Product model = products_[0];
    Vector<Var> others;
    Vector<Var> dys;
    for (int i = products_.size() - 1; i >= 0; --i) {  // oldest first, as the loop's own results are joined
      if (!model.stacks_with(products_[i])) continue;
      others.push_back(ops::unsqueeze(products_[i].other, 0));
      dys.push_back(ops::unsqueeze(products_[i].dy, 0));
    }
    products_.erase_if([&](const Product& product) { return model.stacks_with(product); });

    Contraction contraction = decode_contraction(model.attributes);
    std::swap(contraction.subscripts[model.operand], contraction.subscripts[Contraction::result]);
    for (const int side : {0, 1}) contraction.subscripts[side].insert(0, {contraction.loops.size()});
    contraction.loops.push_back(others.size());
    const Var other = ops::cat(others, 0);
    const Var dy = ops::cat(dys, 0);
    return ops::contract(model.operand == 0 ? dy : other, model.operand == 0 ? other : dy, contraction,
                         tensor_.shape());
  }

  Var total_;
  Var tensor_;  ///< while anything is deferred
  int expected_slices_ = 0;
  int expected_products_ = 0;
  Vector<Slice> slices_;
  Vector<Product> products_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
