// What to call the tensors of a recording, given the user's names and the roles that optimizers have noted.
#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "tinygrad/engine/cells.hpp"
#include "tinygrad/jit/recording.hpp"

namespace tinygrad::detail {

inline std::string in_lower_case(std::string text) {
  for (char& c : text) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return text;
}

class TensorLabels {
 public:
  TensorLabels(const char* caller, const std::vector<NamedCell>& names) {
    std::unordered_map<std::string, const Cell*> by_name;
    for (const auto& [name, cell] : names) {
      require_handle(cell);
      const auto [known, is_new] = by_name.try_emplace(name, cell.get());
      if (known->second != cell.get())
        fail(caller, "two tensors are named \"", name, "\"; give one of the state dicts a prefix");
      if (is_new) given_[cell.get()].push_back(name);
    }
  }

  /// Records a step with no checks, and learns the roles of its tensors.
  std::shared_ptr<Recording> record(const Cells& arguments, const TracedCall& callable) {
    Settings unchecked = current_settings();
    unchecked.check = false;
    const Override<const Settings*> scope(thread_context().settings, &unchecked);
    return detail::record(arguments, [&](const Cells& stand_ins) {
      Cells results = callable(stand_ins);
      roles_ = thread_context().recorder->roles;
      return results;
    });
  }

  /// The user's names for it; several if it is tied.
  [[nodiscard]] std::vector<std::string> given_to(const Cell* cell) const {
    return given_.contains(cell) ? given_.at(cell) : std::vector<std::string>();
  }

  std::string of(const Cell* cell) {
    if (const auto role = roles_.find(cell); role != roles_.end()) {
      const auto& [name, owner] = role->second;
      return in_lower_case(name) + (owner != nullptr ? "." + of(owner) : "");
    }
    if (given_.contains(cell)) return given_.at(cell)[0];
    return text_of("tensor.", unnamed_.try_emplace(cell, count_of(unnamed_)).first->second);
  }

  std::string of_port(const Recording& recording, int position) {
    const Port& port = item(recording.ports, position);
    if (port.kind == Port::Kind::gradient) return "grad." + of_port(recording, port.position);
    return port.kind == Port::Kind::argument ? text_of("arg", port.position) : of(port.cell.get());
  }

 private:
  std::unordered_map<const Cell*, std::vector<std::string>> given_;
  std::unordered_map<const Cell*, Recorder::Role> roles_;
  std::unordered_map<const Cell*, int> unnamed_;
};

}  // namespace tinygrad::detail
