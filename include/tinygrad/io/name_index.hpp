// Finds things by name, and refuses a name that comes twice: no reader could know which one was meant.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "tinygrad/io/limits.hpp"
#include "tinygrad/io/messages.hpp"

namespace tinygrad::detail::io {

class NameIndex {
 public:
  TINYGRAD_OUTLINE void add(std::string_view name, std::string_view where) {
    const u64 position = positions_.size();
    if (position == max_arrays) fail(where, "has more names than the limit of ", max_arrays);
    if (!positions_.try_emplace(std::string(name), position).second) {
      fail(where, "the name ", in_quotes(name), " occurs twice");
    }
  }

  /// How many names were added before this one.
  TINYGRAD_OUTLINE std::optional<u64> find(std::string_view name) const {
    const auto found = positions_.find(std::string(name));
    if (found == positions_.end()) return std::nullopt;
    return found->second;
  }

 private:
  std::unordered_map<std::string, u64> positions_;
};

}  // namespace tinygrad::detail::io
