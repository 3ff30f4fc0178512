// A module's tensors as a list or by name, and the ways to copy them into another module.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "tinygrad/nn/module.hpp"

namespace tinygrad {
namespace nn {

/// Tensors by dotted name: a `std::map` whose `at` says what is missing.
class StateDict : public std::map<std::string, AnyTensor> {
 public:
  using map::map;

  [[nodiscard]] const AnyTensor& at(const std::string& name) const {
    const auto found = find(name);
    if (found == end()) detail::fail(path.empty() ? "state" : path, "has no tensor named \"", name, "\"");
    return found->second;
  }
  AnyTensor& at(const std::string& name) { return const_cast<AnyTensor&>(std::as_const(*this).at(name)); }

  std::string path;  ///< of the file that it came from, if any
};

struct LoadOptions {
  bool strict = true;  ///< missing and unused names are errors; wrong shapes and types always are
};

struct LoadReport {
  std::vector<std::string> missing;  ///< in the module but not in the state
  std::vector<std::string> unused;   ///< in the state but not in the module
};

}  // namespace nn

namespace detail {

inline AnyTensor any_tensor(const Ref<Cell>& cell) { return typed::Access::handle<AnyTensor>(cell); }

/// Compares a state with a module's own, and gathers every difference before anything changes.
class StateLoader {
 public:
  StateLoader(const nn::StateDict& own, const nn::StateDict& given) : own_(own), given_(given) {
    std::unordered_set<const Cell*> covered;  // Tied tensors need only one of their names.
    for (const auto& [name, source] : given) {
      if (const auto target = own.find(name); target == own.end()) {
        report_.unused.push_back(name);
      } else {
        covered.insert(cell_of(target->second).get());
        compare(name, var_of(target->second), var_of(source));
      }
    }
    for (const auto& [name, target] : own) {
      // Many published weights lack this count, and no result depends on it.
      const bool optional = name == "num_batches_tracked" || name.ends_with(".num_batches_tracked");
      if (!covered.contains(cell_of(target).get()) && !optional) report_.missing.push_back(name);
    }
  }

  nn::LoadReport load(nn::LoadOptions options) && {
    std::string problems = misfits_;
    for (const std::string& name : report_.missing) problems += options.strict ? "\n  missing: " + name : "";
    for (const std::string& name : report_.unused) problems += options.strict ? "\n  unused: " + name : "";
    if (!problems.empty())
      fail("load_state_dict", given_.path.empty() ? "the state" : given_.path, " does not fit the module:", problems);

    // The state may hold the module's own tensors under other names, so all are read before any is assigned.
    std::vector<std::pair<Ref<Cell>, Var>> assignments;
    for (const auto& [name, target] : own_) {
      if (!given_.contains(name)) continue;
      const Var source = to_device(detach(var_of(given_.at(name))), var_of(target).value->device);
      assignments.emplace_back(cell_of(target), ops::unshared(ops::cast(source, var_of(target).dtype())));
    }
    for (const auto& [cell, value] : assignments) {
      value.value->is_parameter = true;
      assign(cell, value);
    }
    return std::move(report_);
  }

 private:
  void compare(const std::string& name, const Var& target, const Var& source) {
    const bool converts = target.dtype() == source.dtype() || (is_float(target.dtype()) && is_float(source.dtype()));
    if (converts && target.shape() == source.shape()) return;
    misfits_ += text_of("\n  ", converts ? "wrong shape: " : "wrong type: ", name, " needs ", target.dtype(),
                        target.shape(), ", got ", source.dtype(), source.shape());
  }

  const nn::StateDict& own_;
  const nn::StateDict& given_;
  nn::LoadReport report_;
  std::string misfits_;
};

using ModuleWalk = std::function<void(Visitor)>;

/// Points the handles of a module's plain copy at new tensors with the same values.
TINYGRAD_OUTLINE inline void separate(const ModuleWalk& original, const ModuleWalk& copy) {
  std::unordered_set<const Ref<Cell>*> original_handles;
  std::unordered_map<const Cell*, Ref<Cell>> twins;
  original(Visitor([&](const std::string& /*name*/, const Ref<Cell>& cell) {
    original_handles.insert(&cell);
    Ref<Cell>& twin = twins[cell.get()];
    if (twin) return;
    twin = make_cell(ops::unshared(detach(read(cell))));
    if (requires_grad(cell)) set_requires_grad(twin, true);
  }));
  const auto redirect = [&](const std::string& name, const Ref<Cell>& cell) {
    if (original_handles.contains(&cell)) fail("clone", "cannot copy \"", name, "\", which is held by reference");
    if (twins.contains(cell.get())) const_cast<Ref<Cell>&>(cell) = twins.at(cell.get());  // It belongs to the copy.
  };
  copy(Visitor(redirect, redirect));
}

}  // namespace detail

namespace nn {

/// The tensors that require a gradient, each once, in the order listed.
template <class... Modules>
std::vector<AnyTensor> get_parameters(const Modules&... modules) {
  std::vector<AnyTensor> parameters;
  std::unordered_set<const detail::Cell*> seen;
  detail::Visitor visitor([&](const std::string& name, const detail::Ref<detail::Cell>& cell) {
    if (detail::requires_grad(cell) && seen.insert(cell.get()).second)
      parameters.push_back(detail::ParameterName::given(name, cell));
  });
  (visitor.visit("", modules), ...);
  return parameters;
}

/// Handles to all tensors, so later updates show in it; `clone` it for a snapshot. Names start with `prefix` and a dot.
template <class Module>
StateDict get_state_dict(const Module& module, const std::string& prefix = "") {
  StateDict state;
  detail::Visitor([&](const std::string& name, const detail::Ref<detail::Cell>& cell) {
    if (!state.emplace(name, detail::any_tensor(cell)).second)
      detail::fail("get_state_dict", "two tensors are named \"", name, "\"");
  }).visit(prefix, module);
  return state;
}

/// Assigns each tensor of `module` from `state`, converting between float types. If anything does not fit, the error
/// lists it all and nothing has changed.
template <class Module>
LoadReport load_state_dict(const Module& module, const StateDict& state, LoadOptions options = {}) {
  const StateDict own = get_state_dict(module);
  return detail::StateLoader(own, state).load(options);
}

/// A copy that shares no tensor with `module`, where a plain copy shares them all. Tied tensors stay tied, and an
/// optimizer follows the parameters that are cloned with it.
template <class Module>
Module clone(const Module& module) {
  Module copy = module;
  detail::separate([&](detail::Visitor visitor) { visitor.visit("", module); },
                   [&](detail::Visitor visitor) { visitor.visit("", copy); });
  return copy;
}

/// Moves every tensor of `module` to `device`, with its gradient. All handles follow, an optimizer's too; the
/// optimizer's own state moves when it is given here, as it is a module. If memory runs out, some have moved.
template <class Module>
void move_to(const Module& module, const Device& device) {
  detail::Visitor([&](const std::string& /*name*/, const detail::Ref<detail::Cell>& cell) {
    detail::move_cell(cell, *detail::placement_of(device));
  }).visit("", module);
}

/// This thread's generator, which saves and loads like a module.
struct RandomState {
  Tensor<std::uint64_t> state = detail::typed::Access::handle<Tensor<std::uint64_t>>(detail::random_state_cell());
  TINYGRAD_MODULE(RandomState, state);
};

inline RandomState random_state() { return {}; }

}  // namespace nn
}  // namespace tinygrad
