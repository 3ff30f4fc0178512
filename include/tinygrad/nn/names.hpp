// Names for the tensors that a step captures.
#pragma once

#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

#include "tinygrad/nn/state.hpp"

namespace tinygrad {

/// One state dict, several in braces, or `{{"w", w}, {"b", b}}`.
class TensorNames {
 public:
  TensorNames() = default;
  TensorNames(const nn::StateDict& state) : TensorNames(std::initializer_list<nn::StateDict>{state}) {}
  TensorNames(std::initializer_list<nn::StateDict> states) {
    for (const nn::StateDict& state : states) {
      for (const auto& [name, tensor] : state) cells_.push_back({name, detail::cell_of(tensor)});
    }
  }
  TensorNames(std::initializer_list<std::pair<std::string, AnyTensor>> tensors) {
    for (const auto& [name, tensor] : tensors) cells_.push_back({name, detail::cell_of(tensor)});
  }

 private:
  friend const detail::Vector<detail::NamedCell>& named_cells(const TensorNames& names) { return names.cells_; }

  detail::Vector<detail::NamedCell> cells_;
};

}  // namespace tinygrad
