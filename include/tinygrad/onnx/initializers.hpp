// A model's initializers as tensors. Some are parameters, some are state that training leaves alone, and the small
// ones among the latter are constants that plans are made with.
#pragma once

#include <vector>

#include "tinygrad/onnx/interpreter.hpp"

namespace tinygrad::detail::onnx {

class Initializers {
 public:
  explicit Initializers(const LinkedModel& model) : positions_(model.names.size(), absent) {
    const Uses uses = uses_in(model);
    for (const auto& [value, array, is_named] : model.initializers) {
      positions_[value] = static_cast<int>(tensors_.size());
      const Ref<Cell> cell = make_cell(wrap_host(array.dtype, Ints(array.shape), array.data.get(), array.data, true));
      tensors_.push_back(FileTensor::of(cell, array.deferred));
      const Var& x = cell->content;
      x.value->mark_as_weight();
      if (!is_named) x.value->device = nullptr;  // It follows the others, which are all that a visit reaches.

      const bool is_number = x.rank() == 0 || (x.numel() == 1 && !uses.beyond_scaling.contains(value));
      constexpr i64 most_floats = 64;
      if (is_named && is_float(x.dtype()) && !is_number && !uses.as_setting.contains(value)) {
        set_requires_grad(cell, true);
      } else if (x.numel() <= (is_float(x.dtype()) ? most_floats : Known::most_elements)) {
        small_.push_back(value);
      }
    }
  }

  [[nodiscard]] bool has(int value) const { return positions_[value] != absent; }
  [[nodiscard]] const AnyTensor& tensor(int value) const { return item(tensors_, positions_[value]); }

  /// Changes when the user assigns to a constant, or asks for its gradient.
  [[nodiscard]] Vector<u64> version() const {
    Vector<u64> serials;
    for (const int value : small_) {
      const Cell& cell = *cell_of(tensor(value));
      serials.push_back(cell.content.history ? 0 : cell.content.value->serial);
    }
    return serials;
  }

  /// They are read as they are now, even while a caller's `jit` records.
  [[nodiscard]] Constants constants() const {
    const Override no_recording(thread_context().recording, u64{0});
    const Override no_tracer(thread_context().tracer, static_cast<Tracer*>(nullptr));
    Constants constants(positions_.size());
    for (const int value : small_) {
      const Var x = var_of(tensor(value));
      if (!x.history)
        constants[value] = Ref<const Known>::make(Known::in_memory(x.dtype(), x.shape(), host_view(x).get()));
    }
    return constants;
  }

 private:
  struct Uses {
    HashSet<int> as_setting;
    HashSet<int> beyond_scaling;
  };

  static Uses uses_in(const LinkedModel& model) {
    Uses uses;
    // From the last node back, so that what an Identity hands on is known by its turn.
    for (int i = model.all_nodes.size() - 1; i >= 0; --i) {
      const Node& node = *model.all_nodes[i];
      const bool is_alias = node.type == "Identity";
      const bool scales = node.type == "Mul" || node.type == "Div" || node.type == "Sqrt" || node.type == "Where";
      for (int position = 0; position < node.inputs.size(); ++position) {
        const bool is_setting = (node.definition->settings >> std::min(position, 31) & 1U) != 0;
        if (is_alias ? uses.as_setting.contains(node.outputs[0]) : is_setting)
          uses.as_setting.insert(node.inputs[position]);
        if (is_alias ? uses.beyond_scaling.contains(node.outputs[0]) : !scales)
          uses.beyond_scaling.insert(node.inputs[position]);
      }
    }
    return uses;
  }

  std::vector<AnyTensor> tensors_;
  Vector<int> positions_;  ///< of each value among `tensors_`
  Vector<int> small_;
};

}  // namespace tinygrad::detail::onnx
