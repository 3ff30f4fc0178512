// Defines nn/state_dict.hpp.
#pragma once

#include <exception>
#include <optional>
#include <string>
#include <string_view>

#include "tinygrad/nn/state_dict.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad {
namespace detail {

/// Whether `name` is `prefix`, or goes on from it with a dot. A dot at the end of `prefix` is optional.
inline bool lies_under(std::string_view name, std::string_view prefix) {
  if (!name.starts_with(prefix)) return false;
  return prefix.empty() || prefix.ends_with('.') || name.size() == prefix.size() || name[prefix.size()] == '.';
}

/// The end of a message about a missing name: why it, or what it would be part of, was left out. Else nothing.
inline std::string why_absent(const nn::StateDict& state, const std::string& name) {
  for (std::string part = name;; part.erase(part.rfind('.'))) {
    if (const auto found = state.left_out.find(part); found != state.left_out.end()) {
      return text_of(": \"", part, "\" was left out, as it ", found->second.reason);
    }
    if (part.find('.') == std::string::npos) return {};
  }
}

/// A rule is written for the names of tensors, and may choke on that of a setting, which then keeps it.
inline std::optional<std::string> tried_rule(const nn::StateDict::Rule& rule, const std::string& name) {
  try {
    return rule(name);
  } catch (const std::exception&) {
    return name;
  }
}

inline std::string origin_of(const nn::StateDict& state) { return state.path.empty() ? "state" : state.path; }

/// The end of a message that shows how the names start.
inline std::string outermost_names(const nn::StateDict& state) {
  constexpr int most_shown = 8;
  std::string text;
  std::string last;
  int shown = 0;
  for (const auto& [name, tensor] : state) {
    const std::string outermost = name.substr(0, name.find('.'));
    if (shown > 0 && outermost == last) continue;
    if (shown == most_shown) return text + ", ...";
    text += text_of(shown++ == 0 ? "; its names start with \"" : ", \"", outermost, '"');
    last = outermost;
  }
  return text;
}

[[noreturn]] inline void fail_as_merged(const nn::StateDict& state, const nn::StateDict::Rule& rule,
                                        const std::string& second, const std::string& new_name) {
  auto first = state.begin();
  while (first->first != second && rule(first->first) != new_name) ++first;
  fail(origin_of(state), "\"", first->first, "\" and \"", second, "\" would both be renamed \"", new_name, '"');
}

}  // namespace detail

namespace nn {

TINYGRAD_API const AnyTensor& StateDict::at(const std::string& name) const {
  const auto found = find(name);
  if (found == end())
    detail::fail(detail::origin_of(*this), "has no tensor named \"", name, '"', detail::why_absent(*this, name));
  return found->second;
}

TINYGRAD_API StateDict StateDict::renamed(const Rule& rule) const {
  StateDict result;
  result.path = path;
  for (const auto& [name, tensor] : *this) {
    const std::optional<std::string> new_name = rule(name);
    if (new_name && !result.emplace(*new_name, tensor).second) detail::fail_as_merged(*this, rule, name, *new_name);
  }
  for (const auto& [name, entry] : left_out) {
    if (const std::optional<std::string> new_name = detail::tried_rule(rule, name))
      result.left_out.emplace(*new_name, entry);
  }
  return result;
}

TINYGRAD_API StateDict StateDict::without(const std::string& prefix) const {
  return renamed([&](const std::string& name) -> std::optional<std::string> {
    if (detail::lies_under(name, prefix)) return std::nullopt;
    return name;
  });
}

TINYGRAD_API StateDict StateDict::within(const std::string& prefix) const {
  StateDict result = renamed([&](const std::string& name) -> std::optional<std::string> {
    if (!detail::lies_under(name, prefix)) return std::nullopt;
    const bool has_dot_left = name.size() > prefix.size() && !prefix.empty() && !prefix.ends_with('.');
    return name.substr(prefix.size() + (has_dot_left ? 1 : 0));
  });
  if (!result.empty() || prefix.empty()) return result;
  const std::string why = detail::why_absent(*this, prefix);
  detail::fail(detail::origin_of(*this), "has no tensor under \"", prefix, '"',
               why.empty() ? detail::outermost_names(*this) : why);
}

}  // namespace nn
}  // namespace tinygrad
TINYGRAD_END_COLD
