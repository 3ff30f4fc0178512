// A plain evaluator of the lazy graph: one element at a time, floats in double, sharing no code with the compiler.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <unordered_map>
#include <vector>

#include "scalar_reference.hpp"
#include "tinygrad/base/element.hpp"
#include "tinygrad/ir/geometry.hpp"
#include "tinygrad/waist/api.hpp"

namespace tinygrad::detail::reference {

inline void for_each_point(const Ints& extents, const std::function<void(const Ints&)>& visit) {
  Ints point = Ints::filled(extents.size(), 0);
  for (i64 left = extents.product(); left > 0; --left) {
    visit(point);
    for (int i = extents.size() - 1; i >= 0 && ++point[i] == extents[i]; --i) point[i] = 0;
  }
}

/// Row-major. It reads 0 outside.
struct Array {
  DType dtype;
  Ints extents;
  std::vector<Number> elements;

  Array(DType type, const Ints& size, Number fill = 0)
      : dtype(type), extents(size), elements(static_cast<std::size_t>(size.product()), precise(fill, type)) {}

  /// -1 outside.
  [[nodiscard]] i64 position(const Ints& point) const {
    i64 flat = 0;
    for (int i = 0; i < extents.size(); ++i) {
      if (point[i] < 0 || point[i] >= extents[i]) return -1;
      flat = flat * extents[i] + point[i];
    }
    return flat;
  }
  Number operator()(const Ints& point) const {
    return position(point) < 0 ? precise(0, dtype) : item(elements, position(point));
  }

  /// `Op::where` replaces.
  void combine(Op combiner, const Ints& point, Number term) {
    if (position(point) < 0) return;
    Number& total = item(elements, position(point));
    total = combiner == Op::where ? term : evaluate_scalar(combiner, dtype, {total, term});
  }
};

/// The largest difference, as a share of the largest value or of 1.
inline double error_of(const Array& got, const Array& wanted) {
  double scale = 1;
  double worst = 0;
  for (std::size_t i = 0; i < wanted.elements.size(); ++i) {
    const double difference = std::abs(got.elements[i].real() - wanted.elements[i].real());
    scale = std::max(scale, std::abs(wanted.elements[i].real()));
    if (std::isnan(difference)) return infinity;
    worst = std::max(worst, difference);
  }
  return worst / scale;
}

/// Realizes `x`.
inline Array read_back(const Var& x) {
  Array array(x.dtype(), real_shape(x));
  const std::shared_ptr<const void> data = host_view(x);
  for (i64 i = 0; i < array.extents.product(); ++i)
    item(array.elements, i) = precise(element_at(data.get(), x.dtype(), i), x.dtype());
  return array;
}

inline Var upload(const Array& array) {
  std::vector<u64> room(array.elements.size());
  for (int i = 0; i < count_of(array.elements); ++i) set_element(room.data(), array.dtype, i, item(array.elements, i));
  return from_host(array.dtype, array.extents, room.data());
}

/// Evaluate a value before realizing it, as that drops its operands.
class Evaluator {
 public:
  const Array& operator()(const Ref<Value>& value) {
    if (const auto known = arrays_.find(value->serial); known != arrays_.end()) return known->second;
    std::vector<const Array*> operands;
    for (const Ref<Value>& operand : value->operands) operands.push_back(&(*this)(operand));
    return arrays_.emplace(value->serial, value->buffer ? read_back(Var(value)) : evaluate(*value, operands))
        .first->second;
  }

 private:
  using Operands = std::vector<const Array*>;

  static Array evaluate(const Value& value, const Operands& x) {
    const Attributes& given = value.attributes;
    Array result(value.dtype, value.shape);
    switch (value.op) {
      case Op::reshape:
      case Op::contiguous: result.elements = x[0]->elements; return result;
      case Op::cat: return joined(result, x, given[0]);
      case Op::reduce: return reduced(value, *x[0]);
      case Op::scan: return scanned(*x[0], static_cast<Op>(given[0]), given[1]);
      case Op::argsort: return sorted(result, *x[0], given[0]);
      case Op::contract: return contracted(result, x, decode_contraction(given));
      case Op::fold: return folded(result, *x[0], decode_windows(given));
      case Op::scatter:
        result = *x[0];
        for_each_point(x[1]->extents, [&](const Ints& point) {
          result.combine(static_cast<Op>(given[0]), point.with(given[1], (*x[1])(point).bits), (*x[2])(point));
        });
        return result;
      default:
        for_each_point(value.shape,
                       [&](const Ints& point) { result.combine(Op::where, point, element(value, x, point)); });
    }
    return result;
  }

  static Number element(const Value& value, const Operands& x, const Ints& point) {
    Ints source = point;
    switch (value.op) {
      case Op::constant:
      case Op::number: return precise({value.dtype, value.attributes[0]}, value.dtype);
      case Op::iota: return precise(point[0], value.dtype);
      case Op::gather: return (*x[0])(point.with(value.attributes[0], (*x[1])(point).bits));
      case Op::window: return (*x[0])(under_window(point, decode_windows(value.attributes)));
      case Op::permute:
        for (int i = 0; i < point.size(); ++i) source[value.attributes[i]] = point[i];
        return (*x[0])(source);
      case Op::expand:
        for (int i = 0; i < point.size(); ++i) source[i] %= x[0]->extents[i];
        return (*x[0])(source);
      default: break;
    }
    std::vector<Number> scalars;
    for (const Array* operand : x) scalars.push_back((*operand)(point));
    return evaluate_scalar(value.op, value.dtype, scalars);
  }

  static Ints under_window(const Ints& point, const Vector<Window>& windows) {
    Ints source;
    int next_tap = windows.size();
    for (const Window& window : windows) {
      const i64 tap = window.taps > 0 ? point[next_tap++] : 0;
      source.push_back(window.start + point[source.size()] * window.step + tap * window.dilation);
    }
    return source;
  }

  /// The extra axes of a fold are only ever summed, so all terms go to their first position.
  static Array folded(Array result, const Array& x, const Vector<Window>& windows) {
    const Ints first = Ints::filled(result.extents.size() - windows.size(), 0);
    for_each_point(x.extents,
                   [&](const Ints& point) { result.combine(Op::add, under_window(point, windows) + first, x(point)); });
    return result;
  }

  static Array joined(Array result, const Operands& x, i64 along) {
    i64 start = 0;
    for (const Array* part : x) {
      for_each_point(part->extents, [&](const Ints& point) {
        result.combine(Op::where, point.with(along, point[along] + start), (*part)(point));
      });
      start += part->extents[along];
    }
    return result;
  }

  static Array reduced(const Value& value, const Array& x) {
    const auto combiner = static_cast<Op>(value.attributes[0]);
    Array result(value.dtype, value.shape, identity_of(combiner, value.dtype));
    for_each_point(x.extents, [&](const Ints& point) {
      Ints target = point;
      for (int i = 0; i < point.size(); ++i) target[i] %= value.shape[i];
      result.combine(combiner, target, x(point));
    });
    return result;
  }

  static Array scanned(Array x, Op combiner, i64 along) {
    for_each_point(x.extents,
                   [&](const Ints& point) { x.combine(combiner, point.with(along, point[along] + 1), x(point)); });
    return x;
  }

  static Array sorted(Array result, const Array& keys, i64 along) {
    for_each_point(keys.extents.with(along, 1), [&](const Ints& row) {
      std::vector<i64> order(static_cast<std::size_t>(keys.extents[along]));
      std::iota(order.begin(), order.end(), 0);
      std::stable_sort(order.begin(), order.end(),
                       [&](i64 a, i64 b) { return is_less(keys(row.with(along, a)), keys(row.with(along, b))); });
      for (int i = 0; i < count_of(order); ++i)
        result.combine(Op::where, row.with(along, i), precise(item(order, i), DType::i32));
    });
    return result;
  }

  static Array contracted(Array result, const Operands& x, const Contraction& contraction) {
    for_each_point(contraction.loops, [&](const Ints& loops) {
      const auto point_in = [&](int tensor) {
        Ints point;
        for (const Subscript& each : contraction.subscripts[tensor]) {
          const auto loop = [&](i64 which) { return which == Subscript::none ? 0 : loops[which]; };
          point.push_back(each.offset + each.step * loop(each.major) + each.dilation * loop(each.minor));
        }
        return point;
      };
      const Number a = (*x[0])(point_in(0));
      const Number b = (*x[1])(point_in(1));
      const i64 place = result.position(point_in(2));
      if (place < 0) return;
      Number& total = item(result.elements, place);
      total = is_float(result.dtype) ? Number(total.real() + a.real() * b.real())
                                     : evaluate_scalar(Op::add, result.dtype, {total, evaluate_whole(Op::mul, a, b)});
    });
    return result;
  }

  std::unordered_map<u64, Array> arrays_;  ///< by serial
};

}  // namespace tinygrad::detail::reference
