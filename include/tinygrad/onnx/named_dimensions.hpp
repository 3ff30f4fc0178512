// A model's inputs against what its file declares, and which of their named dimensions run as bounded axes.
#pragma once

#include <map>
#include <mutex>
#include <string>

#include "tinygrad/onnx/stage_plans.hpp"

namespace tinygrad::detail::onnx {

using Sizes = std::map<std::string, i64, std::less<>>;

/// Such as "int64(batch, 128)".
inline std::string type_in_words(const ValueProto& declared, const Sizes& bounds = {}) {
  std::string text(declared.type == 0 ? "any type" : element_type(declared.type).name);
  if (!declared.has_shape) return text + " of any shape";
  text += '(';
  for (const DimensionProto& dimension : declared.shape) {
    if (text.back() != '(') text += ", ";
    text += dimension.extent >= 0    ? text_of(dimension.extent)
            : dimension.name.empty() ? "?"
                                     : io::printable(dimension.name, 100);
    if (const auto bound = bounds.find(dimension.name); bound != bounds.end()) text += text_of(" <= ", bound->second);
  }
  return text + ')';
}

inline bool fits(const Var& x, const ValueProto& declared, const Sizes& bounds) {
  if (declared.type != 0 && element_type(declared.type).dtype != x.dtype()) return false;
  if (!declared.has_shape) return true;
  bool holds = x.rank() == declared.shape.size();
  for (int axis = 0; holds && axis < x.rank(); ++axis) {
    const auto [extent, name] = declared.shape[axis];
    const Length length = x.length(axis);
    const auto bound = bounds.find(name);
    holds = extent >= 0 ? length.bound == extent && !length.varies()
                        : bound == bounds.end() || length.bound <= bound->second;
  }
  return holds;
}

/// The real elements of `x`, as a tensor of fixed shape.
inline Var without_padding(const Var& x) {
  if (!x.is_bounded()) return x;
  const std::shared_ptr<const void> elements = host_view(x);
  return from_host(x.dtype(), real_shape(x), elements.get(), x.value->device);
}

class NamedDimensions {
 public:
  NamedDimensions(const LinkedModel& model, Sizes bounds) : model_(model), passing_(std::move(bounds)) {}

  /// The bounds that the graph lets pass, as far as is known.
  Sizes passing() const {
    const std::lock_guard lock(mutex_);
    return passing_;
  }

  /// Why a bound does not pass.
  std::string reason(const std::string& name) const {
    const std::lock_guard lock(mutex_);
    return stopped_.contains(name) ? stopped_.at(name) : "";
  }

  /// The bounds that serve these inputs. A dimension of size 0, or of two sizes, is planned as it is.
  Sizes serving(const Vector<Input>& inputs) const {
    Sizes bounds = passing();
    Sizes sizes;
    for_each_dimension(inputs, [&](int input, int axis, std::string_view name) {
      const i64 size = inputs[input].tensor.shape()[axis];
      if (size == 0 || sizes.emplace(name, size).first->second != size) bounds.erase(std::string(name));
    });
    return bounds;
  }

  /// Copies of `inputs` in which the dimensions of `bounds` are bounded axes.
  Vector<Input> bounded(const Vector<Input>& inputs, const Sizes& bounds) const {
    const Vector<Ints> extents = extents_with(inputs, bounds);
    Vector<Input> copies = inputs;
    for (int i = 0; i < inputs.size(); ++i) {
      const Var& x = inputs[i].tensor;
      if (!has_bounds(extents[i])) continue;
      copies[i].tensor = bounded_from_host(x.dtype(), extents[i], x.shape(), host_view(x).get());
      copies[i].tensor.value->device = x.value->device;
    }
    return copies;
  }

  /// Builds the graph with one bound after another, and stops those that fail. Only the types and shapes of `inputs`
  /// count, and nothing is computed.
  void try_bounds(const Start& start, const Vector<Input>& inputs) {
    if (failure(start, inputs, passing()).empty()) return;
    Sizes accepted;
    for (const auto& [name, bound] : passing()) {
      accepted[name] = bound;
      const std::string why = failure(start, inputs, accepted);
      if (why.empty()) continue;
      accepted.erase(name);
      const std::lock_guard lock(mutex_);
      passing_.erase(name);
      stopped_[name] = why.substr(std::min(why.size(), model_.path.size() + 2));
    }
  }

 private:
  void for_each_dimension(const Vector<Input>& inputs,
                          FunctionRef<void(int input, int axis, std::string_view name)> action) const {
    for (int i = 0; i < inputs.size(); ++i) {
      const int position = position_where(model_.graph.inputs, [&](int value) { return value == inputs[i].value; });
      const Vector<DimensionProto>& shape = item(model_.declared().inputs, position).shape;
      for (int axis = 0; axis < shape.size(); ++axis) {
        if (shape[axis].extent < 0) action(i, axis, shape[axis].name);
      }
    }
  }

  Vector<Ints> extents_with(const Vector<Input>& inputs, const Sizes& bounds) const {
    Vector<Ints> extents;
    for (const Input& input : inputs) extents.push_back(input.tensor.shape());
    for_each_dimension(inputs, [&](int input, int axis, std::string_view name) {
      if (const auto bound = bounds.find(name); bound != bounds.end())
        extents[input][axis] = bound_mark + bound->second;
    });
    return extents;
  }

  std::string failure(const Start& start, const Vector<Input>& inputs, const Sizes& bounds) const {
    const Override no_history(thread_context().no_grad, true);
    const Vector<Ints> extents = extents_with(inputs, bounds);
    try {
      Interpreter trial(start, true);
      for (int i = 0; i < inputs.size(); ++i) {
        Lengths lengths;
        for (const i64 extent : extents[i])
          lengths.push_back(is_bounded(extent) ? known_length(bound_of(extent), bound_of(extent))
                                               : Length::fixed(extent));
        const Ints shape = checked_shape(room_for(extents[i]));
        trial.bind(inputs[i].value,
                   primitive(Op::input, inputs[i].tensor.dtype(), shape, {}, {}, LengthRule::without_fixed(lengths)));
      }
      trial.run_all();
      return {};
    } catch (const Error& error) {
      return error.what();
    }
  }

  const LinkedModel& model_;
  mutable std::mutex mutex_;
  Sizes passing_;
  std::map<std::string, std::string> stopped_;
};

}  // namespace tinygrad::detail::onnx
