// How a member whose types and shapes follow a state, such as a quantised weight, takes part in a load. It first says
// what it takes and what is wrong. Only if all of the state fits do its conversions run.
#pragma once

#include <string>

#include "tinygrad/nn/state_dict.hpp"

namespace tinygrad::detail {

struct Adoption {
  /// Null if the state has no such tensor.
  const AnyTensor* take(const std::string& name) {
    const auto found = state.find(name);
    if (found == state.end()) return nullptr;
    taken.insert(name);
    return &found->second;
  }

  /// Whether `given` has floats of this shape. If not, that is a misfit.
  bool fits_floats(const std::string& name, const AnyTensor& given, const Ints& shape) {
    const Var form = FileTensor::form_of(given);
    if (is_float(form.dtype()) && shape_with_bounds(form) == shape) return true;
    misfits += text_of("\n  wrong ", is_float(form.dtype()) ? "shape: " : "type: ", name, " needs floats of shape ",
                       shape, ", got ", form.dtype(), shape_in_words(shape_with_bounds(form)));
    return false;
  }

  const nn::StateDict& state;
  HashSet<std::string> taken = {};
  Vector<std::string> missing = {};
  std::string misfits = {};  ///< a line for each
  Vector<Closure<Replacements()>> conversions = {};
  Replacements if_absent = {};  ///< remove the optional tensors that the state lacks, unless it is only a part
};

}  // namespace tinygrad::detail
