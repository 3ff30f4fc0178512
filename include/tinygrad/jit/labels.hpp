// What to call the tensors of a recording, given the user's names and the roles that optimizers have noted.
#pragma once

#include <string>

#include "tinygrad/base/text.hpp"
#include "tinygrad/engine/cells.hpp"
#include "tinygrad/jit/recording.hpp"

namespace tinygrad::detail {

class TensorLabels {
 public:
  TensorLabels(const char* caller, const Vector<NamedCell>& names) {
    HashMap<std::string, const Cell*> by_name;
    for (const auto& [name, cell] : names) {
      require_handle(cell);
      const auto [known, is_new] = by_name.insert(name);
      if (is_new) known = cell.get();
      if (known != cell.get())
        fail(caller, "two tensors are named \"", name, "\"; give one of the state dicts a prefix");
      if (is_new) given_[cell.get()].push_back(name);
    }
  }

  /// Records a step with no checks, and learns the roles of its tensors.
  Ref<Recording> record(const Cells& arguments, const TracedCall& callable) {
    Settings unchecked = current_settings();
    unchecked.check = false;
    const Override<const Settings*> scope(thread_context().settings, &unchecked);
    return detail::record(arguments, [&](const Cells& stand_ins) {
      Cells results = callable(stand_ins);
      roles_ = thread_context().tracer->roles;
      return results;
    });
  }

  /// The user's names for it; several if it is tied.
  [[nodiscard]] Vector<std::string> given_to(const Cell* cell) const {
    return given_.contains(cell) ? given_.at(cell) : Vector<std::string>();
  }

  std::string of(const Cell* cell) {
    if (const Tracer::Role* const role = roles_.find(cell))
      return in_lower_case(role->name) + (role->owner != nullptr ? "." + of(role->owner) : "");
    if (given_.contains(cell)) return given_.at(cell)[0];
    const auto [number, is_new] = unnamed_.insert(cell);
    if (is_new) number = unnamed_.size() - 1;
    return text_of("tensor.", number);
  }

  std::string of_port(const Recording& recording, int position) {
    const Port& port = recording.ports[position];
    if (port.kind == Port::Kind::gradient) return "grad." + of_port(recording, port.position);
    return port.kind == Port::Kind::argument ? text_of("arg", port.position) : of(port.cell.get());
  }

 private:
  HashMap<const Cell*, Vector<std::string>> given_;
  HashMap<const Cell*, Tracer::Role> roles_;
  HashMap<const Cell*, int> unnamed_;
};

}  // namespace tinygrad::detail
