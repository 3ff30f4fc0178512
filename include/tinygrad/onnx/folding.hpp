// Works out on the host the small tensors that depend only on constants and shapes. It evaluates the primitives that
// operators lower to, so no operator is written twice.
#pragma once

#include <tinygrad.hpp>

#include "tinygrad/base/element.hpp"
#include "tinygrad/graph/ops/arithmetic.hpp"
#include "tinygrad/onnx/host_numbers.hpp"

namespace tinygrad::detail::onnx {

/// A tensor whose elements the host has, in row-major order.
struct Known {
  static constexpr i64 most_elements = 4096;

  static Known in_memory(DType dtype, const Ints& shape, const void* data) {
    Known known{dtype, shape, {}};
    for (i64 i = 0; i < shape.product(); ++i) known.elements.push_back({element_at(data, dtype, i)});
    return known;
  }

  [[nodiscard]] bool varies() const {
    return any_of(elements, [](const Element& element) { return element.varies(); });
  }

  DType dtype = DType::i64;
  Ints shape;
  Vector<Element> elements;
};

/// With no device of its own, so that it goes where it is needed. It has no lengths.
inline Var tensor_with(const Known& known) {
  const auto is_like_first = [&](const Element& element) {
    return element.number.bits == known.elements[0].number.bits;
  };
  if (known.elements.empty()) return ops::zeros(known.shape, known.dtype);
  if (all_of(known.elements, is_like_first))
    return ops::full(known.shape, ops::literal(known.elements[0].number), known.dtype);
  Vector<u64> memory(known.elements.size());
  for (int i = 0; i < known.elements.size(); ++i) set_element(memory.data(), known.dtype, i, known.elements[i].number);
  return from_host(known.dtype, known.shape, memory.data(), nullptr);
}

class Folder {
 public:
  /// Null if `x` is large, or depends on a tensor that is not known.
  Ref<const Known> known(const Var& x) { return known(x.value); }

  void note(const Var& x, Ref<const Known> elements) { seen_[x.value.get()] = {x.value, std::move(elements)}; }

  Var constant(const Ref<const Known>& elements) {
    Var x = tensor_with(*elements);
    if (elements->elements.size() <= Known::most_elements) note(x, elements);
    return x;
  }

 private:
  using Operands = Vector<Ref<const Known>>;

  struct Seen {
    Ref<Value> value;  ///< so that no other takes its address
    Ref<const Known> known;
  };

  /// Older values are the caller's, and another thread may be realizing them.
  Ref<const Known> known(const Ref<Value>& value) {
    if (const Seen* const seen = seen_.find(value.get())) return seen->known;
    const bool may_fold =
        value->serial > first_serial_ && value->op != Op::input && !value->buffer && value->lengths.empty();
    if (!may_fold || value->shape.product() > Known::most_elements || depth_ == most_depth) return {};
    const Override deeper(depth_, depth_ + 1);
    Operands operands;
    bool has_all = true;
    for (const Ref<Value>& operand : value->operands) has_all = has_all && operands.push_back(known(operand));
    Ref<const Known> result = has_all ? folded(*value, operands) : Ref<const Known>();
    seen_[value.get()] = {value, result};
    return result;
  }

  static Ref<const Known> folded(const Value& value, const Operands& x) {
    Known result{value.dtype, value.shape, {}};
    for (i64 i = 0; i < value.shape.product(); ++i) {
      const Optional<Element> element = element_of(value, x, i);
      if (!element) return {};
      result.elements.push_back(*element);
    }
    return Ref<const Known>::make(std::move(result));
  }

  static Ints coordinates_of(i64 position, Ints shape) {
    for (int axis = shape.size() - 1; axis >= 0; --axis) position /= std::exchange(shape[axis], position % shape[axis]);
    return shape;
  }

  /// Zero outside.
  static Element at(const Known& x, const Ints& place) {
    i64 position = 0;
    for (int axis = 0; axis < x.shape.size(); ++axis) {
      if (place[axis] < 0 || place[axis] >= x.shape[axis]) return {Number(0).as(x.dtype)};
      position = position * x.shape[axis] + place[axis];
    }
    return x.elements[position];
  }

  static Optional<Element> element_of(const Value& value, const Operands& x, i64 position) {
    if (info(value.op).family == Family::elementwise) {
      Vector<Element> operands;
      for (const Ref<const Known>& operand : x) operands.push_back(operand->elements[position]);
      return evaluated(value.op, operands, value.dtype);
    }
    const Ints place = coordinates_of(position, value.shape);
    switch (value.op) {
      case Op::constant:
      case Op::number:
        return value.dtype == DType::u64 ? Optional<Element>() : Element{{value.dtype, value.attributes[0]}};
      case Op::length: return Element::of(length_in(value));
      case Op::iota: return Element{Number(position).as(value.dtype)};
      case Op::contiguous:
      case Op::reshape: return x[0]->elements[position];
      case Op::permute:
      case Op::expand:
      case Op::window: return at(*x[0], place_read(value, x[0]->shape, place));
      case Op::gather: {
        const Element& index = x[1]->elements[position];
        return index.varies() ? Optional<Element>()
                              : at(*x[0], place.with(axis_in(value.attributes), index.number.bits));
      }
      case Op::cat: return joined(x, place, axis_in(value.attributes));
      case Op::reduce: return reduced(value, *x[0], place);
      default: return std::nullopt;
    }
  }

  static Ints place_read(const Value& view, const Ints& shape, const Ints& place) {
    Ints read = place.slice(0, shape.size());
    const Vector<Window> windows = view.op == Op::window ? decode_windows(view.attributes) : Vector<Window>();
    for (int axis = 0, tap = shape.size(); axis < shape.size(); ++axis) {
      if (view.op == Op::permute) read[view.attributes[axis]] = place[axis];
      if (view.op == Op::expand && shape[axis] == 1) read[axis] = 0;
      if (view.op != Op::window) continue;
      const Window& window = windows[axis];
      read[axis] = window.start + place[axis] * window.step + (window.taps > 0 ? place[tap++] * window.dilation : 0);
    }
    return read;
  }

  static Element joined(const Operands& parts, Ints place, i64 axis) {
    int part = 0;
    for (; place[axis] >= parts[part]->shape[axis]; ++part) place[axis] -= parts[part]->shape[axis];
    return at(*parts[part], place);
  }

  static Optional<Element> reduced(const Value& value, const Known& x, const Ints& place) {
    const Op combiner = combiner_in(value.attributes);
    Ints terms = x.shape;
    for (int axis = 0; axis < terms.size(); ++axis) terms[axis] = value.shape[axis] == 1 ? terms[axis] : 1;
    Optional<Element> total = Element{identity_of(combiner, value.dtype)};
    for (i64 term = 0; total && term < terms.product(); ++term) {
      Ints read = coordinates_of(term, terms);
      for (int axis = 0; axis < read.size(); ++axis) read[axis] += place[axis];
      total = evaluated(combiner, {*total, at(x, read)}, value.dtype);
    }
    return total;
  }

  static constexpr int most_depth = 200;

  HashMap<const Value*, Seen> seen_;
  u64 first_serial_ = next_serial();
  int depth_ = 0;
};

}  // namespace tinygrad::detail::onnx
