// Names for the tensors that a step captures.
#pragma once

#include <initializer_list>
#include <string>
#include <utility>

#include "tinygrad/nn/state.hpp"

namespace tinygrad {

/// One state dict, several in braces, or `{{"w", w}, {"b", b}}`.
class TensorNames {
 public:
  TensorNames() = default;
  TINYGRAD_API TensorNames(const nn::StateDict& state);
  TINYGRAD_API TensorNames(std::initializer_list<nn::StateDict> states);
  TINYGRAD_API TensorNames(std::initializer_list<std::pair<std::string, AnyTensor>> tensors);

 private:
  friend const detail::Vector<detail::NamedCell>& named_cells(const TensorNames& names) { return names.cells_; }

  detail::Vector<detail::NamedCell> cells_;
};

}  // namespace tinygrad
