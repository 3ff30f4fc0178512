// Tensors by name, and the ways to choose and rename them before they are loaded.
#pragma once

#include <exception>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "tinygrad/tensor/any_tensor.hpp"

namespace tinygrad {
namespace detail {

/// Whether `name` is `prefix`, or goes on from it with a dot. A dot at the end of `prefix` is optional.
inline bool lies_under(std::string_view name, std::string_view prefix) {
  if (!name.starts_with(prefix)) return false;
  return prefix.empty() || prefix.ends_with('.') || name.size() == prefix.size() || name[prefix.size()] == '.';
}

}  // namespace detail

namespace nn {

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

  [[nodiscard]] const AnyTensor& at(const std::string& name) const {
    const auto found = find(name);
    if (found == end()) detail::fail(origin(), "has no tensor named \"", name, '"', why_absent(*this, name));
    return found->second;
  }
  AnyTensor& at(const std::string& name) { return const_cast<AnyTensor&>(std::as_const(*this).at(name)); }

  /// Handles to the same tensors under the names that `rule` gives. It is an error if two get one name.
  [[nodiscard]] StateDict renamed(const Rule& rule) const {
    StateDict result;
    result.path = path;
    for (const auto& [name, tensor] : *this) {
      const std::optional<std::string> new_name = rule(name);
      if (new_name && !result.emplace(*new_name, tensor).second) fail_as_merged(rule, name, *new_name);
    }
    for (const auto& [name, entry] : left_out) {
      if (const std::optional<std::string> new_name = tried(rule, name)) result.left_out.emplace(*new_name, entry);
    }
    return result;
  }

  /// All but `prefix` and the names under it: "pooler" skips "pooler.weight", but not "pooler2.weight".
  [[nodiscard]] StateDict without(const std::string& prefix) const {
    return renamed([&](const std::string& name) -> std::optional<std::string> {
      if (detail::lies_under(name, prefix)) return std::nullopt;
      return name;
    });
  }

  /// Only the names under `prefix`, with that taken off. It is an error if there are none.
  [[nodiscard]] StateDict within(const std::string& prefix) const {
    StateDict result = renamed([&](const std::string& name) -> std::optional<std::string> {
      if (!detail::lies_under(name, prefix)) return std::nullopt;
      const bool has_dot_left = name.size() > prefix.size() && !prefix.empty() && !prefix.ends_with('.');
      return name.substr(prefix.size() + (has_dot_left ? 1 : 0));
    });
    if (!result.empty() || prefix.empty()) return result;
    const std::string why = why_absent(*this, prefix);
    detail::fail(origin(), "has no tensor under \"", prefix, '"', why.empty() ? outermost_names() : why);
  }

  std::string path;                         ///< of the file that it came from, if any
  std::map<std::string, LeftOut> left_out;  ///< the entries of that file that are not here

 private:
  /// The end of a message about a missing name: why it, or what it would be part of, was left out. Else nothing.
  friend std::string why_absent(const StateDict& state, const std::string& name) {
    for (std::string part = name;; part.erase(part.rfind('.'))) {
      if (const auto found = state.left_out.find(part); found != state.left_out.end()) {
        return detail::text_of(": \"", part, "\" was left out, as it ", found->second.reason);
      }
      if (part.find('.') == std::string::npos) return {};
    }
  }

  /// A rule is written for the names of tensors, and may choke on that of a setting, which then keeps it.
  static std::optional<std::string> tried(const Rule& rule, const std::string& name) {
    try {
      return rule(name);
    } catch (const std::exception&) {
      return name;
    }
  }

  [[nodiscard]] std::string origin() const { return path.empty() ? "state" : path; }

  /// The end of a message that shows how the names start.
  [[nodiscard]] std::string outermost_names() const {
    constexpr int most_shown = 8;
    std::string text;
    std::string last;
    int shown = 0;
    for (const auto& [name, tensor] : *this) {
      const std::string outermost = name.substr(0, name.find('.'));
      if (shown > 0 && outermost == last) continue;
      if (shown == most_shown) return text + ", ...";
      text += detail::text_of(shown++ == 0 ? "; its names start with \"" : ", \"", outermost, '"');
      last = outermost;
    }
    return text;
  }

  [[noreturn]] void fail_as_merged(const Rule& rule, const std::string& second, const std::string& new_name) const {
    auto first = begin();
    while (first->first != second && rule(first->first) != new_name) ++first;
    detail::fail(origin(), "\"", first->first, "\" and \"", second, "\" would both be renamed \"", new_name, '"');
  }
};

}  // namespace nn
}  // namespace tinygrad
