// A module's tensors as a list or by name, and the ways to copy them into another module.
#pragma once

#include <functional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "tinygrad/nn/module.hpp"
#include "tinygrad/nn/state_loader.hpp"

namespace tinygrad {
namespace detail {

/// In the order of its members.
template <class Module>
Vector<NamedCell> tensors_of(const Module& module, const std::string& prefix = "") {
  Vector<NamedCell> tensors;
  Visitor([&](const std::string& name, const Ref<Cell>& cell) {
    tensors.push_back({name, cell});
  }).visit(prefix, module);
  return tensors;
}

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
  return detail::state_of(detail::tensors_of(module, prefix));
}

/// Assigns each tensor of `module` from `state`, converting between float types. If anything does not fit, the error
/// lists it all and nothing has changed.
template <class Module>
LoadReport load_state_dict(const Module& module, const StateDict& state, LoadOptions options = {}) {
  return detail::StateLoader(detail::tensors_of(module), state).load(options);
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
