// A module's tensors as a list or by name, and the ways to copy them into another module.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tinygrad/nn/adoption.hpp"
#include "tinygrad/nn/module.hpp"
#include "tinygrad/nn/state_dict.hpp"

namespace tinygrad {
namespace nn {

struct LoadOptions {
  bool strict = true;  ///< missing and unused names are errors; wrong shapes and types always are
};

struct LoadReport {
  std::vector<std::string> missing;  ///< in the module but not in the state
  std::vector<std::string> unused;   ///< in the state but not in the module, or outvoted by a name tied to it
};

}  // namespace nn

namespace detail {

/// Takes a visitor through a module, for code that need not know the module's type.
using ModuleWalk = FunctionRef<void(Visitor)>;

TINYGRAD_API std::vector<AnyTensor> parameters_of(ModuleWalk walk);
TINYGRAD_API nn::StateDict state_dict_of(ModuleWalk walk);
TINYGRAD_API nn::LoadReport load_state(ModuleWalk walk, const nn::StateDict& state, nn::LoadOptions options);

/// Points the handles of a module's plain copy at new tensors with the same values.
TINYGRAD_API void separate(ModuleWalk original, ModuleWalk copy);

}  // namespace detail

namespace nn {

/// The tensors that require a gradient, each once, in the order listed.
template <class... Modules>
std::vector<AnyTensor> get_parameters(const Modules&... modules) {
  return detail::parameters_of([&]([[maybe_unused]] detail::Visitor visitor) { (visitor.visit("", modules), ...); });
}

/// Handles to all tensors, so later updates show in it; `clone` it for a snapshot. Names start with `prefix` and a dot.
template <class Module>
StateDict get_state_dict(const Module& module, const std::string& prefix = "") {
  return detail::state_dict_of([&](detail::Visitor visitor) { visitor.visit(prefix, module); });
}

/// Assigns each tensor of `module` from `state`, converting between float types. If anything does not fit, the error
/// lists it all and nothing has changed.
template <class Module>
LoadReport load_state_dict(const Module& module, const StateDict& state, LoadOptions options = {}) {
  return detail::load_state([&](detail::Visitor visitor) { visitor.visit("", module); }, state, options);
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
  detail::Visitor visitor([&](const std::string& /*name*/, const detail::Ref<detail::Cell>& cell) {
    detail::move_cell(cell, *detail::placement_of(device));
  });
  visitor.visits_empty = true;
  visitor.visit("", module);
}

/// This thread's generator, which saves and loads like a module.
struct RandomState {
  Tensor<std::uint64_t> state = detail::typed::Access::handle<Tensor<std::uint64_t>>(detail::random_state_cell());
  TINYGRAD_MODULE(RandomState, state);
};

inline RandomState random_state() { return {}; }

}  // namespace nn
}  // namespace tinygrad
