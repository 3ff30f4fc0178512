// `einsum<"ij,jk->ik">(a, b)`, with NumPy's notation: an ellipsis stands for broadcast axes, and without an arrow the
// result has the letters that appear once, in alphabetical order.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string_view>

#include "tinygrad/calls/recipe.hpp"

namespace tinygrad::detail {

/// A letter's label is its code. The axes of an ellipsis are labelled ..., -2, -1.
class Formula {
 public:
  constexpr explicit Formula(const Signature& call) : call_(call), text_(call.find(Key::pattern).text) {}

  [[nodiscard]] constexpr Ints operand_labels(int operand) const {
    std::string_view rest = inputs();
    for (int i = 0; i < operand; ++i) rest = rest.substr(std::min(rest.find(','), rest.size() - 1) + 1);
    const std::string_view term = rest.substr(0, rest.find(','));
    return labels_of(term, call_.rank(operand) - labels_of(term, 0).size());
  }

  [[nodiscard]] constexpr Ints result_labels() const {
    i64 broadcast_axes = 0;
    for (int i = 0; i < call_.operands(); ++i) {
      for (const i64 label : operand_labels(i)) broadcast_axes = std::max(broadcast_axes, -label);
    }
    if (inputs() != text_) return labels_of(text_.substr(inputs().size() + 2), broadcast_axes);
    Ints labels = Ints::counting(-broadcast_axes, 0);
    for (char letter = 'A'; letter <= 'z'; ++letter) {
      if (is_letter(letter) && std::count(text_.begin(), text_.end(), letter) == 1) labels.push_back(letter);
    }
    return labels;
  }

  [[nodiscard]] constexpr Outcome outcome() const {
    Outcome result{call_.promoted()};
    const Ints wanted = result_labels();
    if (std::count(text_.begin(), text_.end(), ',') + 1 != call_.operands())
      return result.shaped(Ints::filled(wanted.size(), 1)).needs(false, Problem::malformed_pattern);
    for (int i = 0; i < wanted.size(); ++i) {
      result.shape.push_back(extent_of(wanted[i]));
      result = result.needs(wanted.find(wanted[i]) == i && wanted[i] != invalid && result.shape[i] >= 0,
                            Problem::malformed_pattern);
    }
    for (int operand = 0; operand < call_.operands(); ++operand) {
      const Ints labels = operand_labels(operand);
      const Ints& extents = call_.shape(operand);
      result = result.needs(!labels.contains(invalid), Problem::malformed_pattern)
                   .needs(labels.size() == extents.size(), Problem::pattern_does_not_fit_shape);
      for (int i = 0; i < labels.size(); ++i) {
        if (labels.find(labels[i]) < i) result = with_fixed(result, call_, {labels.find(labels[i]), i}, operand);
        const bool broadcasts = extents[i] == 1 || extents[i] == extent_of(labels[i]);
        result =
            result.needs(broadcasts && extents[i] == extents[labels.find(labels[i])], Problem::inner_extents_differ);
      }
    }
    return result.needs(result.dtype != DType::boolean, Problem::needs_numbers_not_bools);
  }

 private:
  static constexpr i64 invalid = 0;

  static constexpr bool is_letter(char letter) {
    return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z');
  }

  static constexpr Ints labels_of(std::string_view term, i64 broadcast_axes) {
    Ints labels;
    bool seen_ellipsis = false;
    for (std::size_t i = 0; i < term.size(); ++i) {
      if (term.substr(i, 3) == "..." && !seen_ellipsis) {
        labels = labels + Ints::counting(-broadcast_axes, 0);
        seen_ellipsis = true;
        i += 2;
      } else if (term[i] != ' ') {
        labels.push_back(is_letter(term[i]) ? term[i] : invalid);
      }
    }
    return labels;
  }

  [[nodiscard]] constexpr std::string_view inputs() const { return text_.substr(0, text_.find("->")); }

  /// -1 if no operand has the label.
  [[nodiscard]] constexpr i64 extent_of(i64 label) const {
    i64 extent = -1;
    for (int operand = 0; operand < call_.operands(); ++operand) {
      const int position = operand_labels(operand).find(label);
      if (position >= 0 && (extent == -1 || extent == 1)) extent = call_.shape(operand)[position];
    }
    return extent;
  }

  const Signature& call_;
  std::string_view text_;
};

namespace calls {

struct einsum {
  static constexpr const char* name = "einsum";
  static constexpr Syntax syntax{.required = {Key::pattern}, .operands = Syntax::any, .eager = true};
  static constexpr Outcome rule(const Signature& call) { return Formula(call).outcome(); }
  TINYGRAD_API static Lowering lower;
};

}  // namespace calls
}  // namespace tinygrad::detail
