// Tensors by name, and the ways to choose and rename them before they are loaded.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "tinygrad/tensor/any_tensor.hpp"

namespace tinygrad::nn {

/// An entry of a file that gave no tensor.
struct LeftOut {
  std::string reason;    ///< worded to follow its name, as in "is a sparse tensor"
  bool is_data = false;  ///< an array of some kind, or something that holds one; not a setting
};

/// Tensors by dotted name: a `std::map` whose `at` says what is missing.
class StateDict : public std::map<std::string, AnyTensor> {
 public:
  /// Gives a name's new name, or nothing to skip it.
  using Rule = std::function<std::optional<std::string>(const std::string&)>;

  using map::map;

  [[nodiscard]] TINYGRAD_API const AnyTensor& at(const std::string& name) const;
  AnyTensor& at(const std::string& name) { return const_cast<AnyTensor&>(std::as_const(*this).at(name)); }

  /// Handles to the same tensors under the names that `rule` gives. It is an error if two get one name.
  [[nodiscard]] TINYGRAD_API StateDict renamed(const Rule& rule) const;

  /// All but `prefix` and the names under it: "pooler" skips "pooler.weight", but not "pooler2.weight".
  [[nodiscard]] TINYGRAD_API StateDict without(const std::string& prefix) const;

  /// Only the names under `prefix`, with that taken off. It is an error if there are none.
  [[nodiscard]] TINYGRAD_API StateDict within(const std::string& prefix) const;

  std::string path;                         ///< of the file that it came from, if any
  std::map<std::string, LeftOut> left_out;  ///< the entries of that file that are not here
};

}  // namespace tinygrad::nn
