// Finds things by name, and refuses a name that comes twice: no reader could know which one was meant.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/io/limits.hpp"
#include "tinygrad/io/messages.hpp"

namespace tinygrad::detail::io {

class NameIndex {
 public:
  TINYGRAD_OUTLINE void add(std::string_view name, std::string_view where) {
    const int position = positions_.size();
    if (position == max_arrays) fail(where, "has more names than the limit of ", max_arrays);
    const auto insertion = positions_.insert(std::string(name));
    if (!insertion.is_new) fail(where, "the name ", in_quotes(name), " occurs twice");
    insertion.value = position;
  }

  /// How many names were added before this one.
  TINYGRAD_OUTLINE Optional<int> find(std::string_view name) const {
    const int* const found = positions_.find(std::string(name));
    if (found == nullptr) return std::nullopt;
    return *found;
  }

 private:
  HashMap<std::string, int> positions_;
};

}  // namespace tinygrad::detail::io
