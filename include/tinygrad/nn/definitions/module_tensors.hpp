// Listing, naming and copying a module's tensors.
#pragma once

#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

#include "tinygrad/graph/ops/views.hpp"
#include "tinygrad/nn/names.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad {
namespace detail {

TINYGRAD_API std::vector<AnyTensor> parameters_of(ModuleWalk walk) {
  std::vector<AnyTensor> parameters;
  HashSet<const Cell*> seen;
  walk(Visitor([&](const std::string& name, const Ref<Cell>& cell) {
    if (requires_grad(cell) && seen.insert(cell.get())) parameters.push_back(ParameterName::given(name, cell));
  }));
  return parameters;
}

TINYGRAD_API void separate(ModuleWalk original, ModuleWalk copy) {
  HashSet<const Ref<Cell>*> original_handles;
  HashMap<const Cell*, Ref<Cell>> twins;
  Visitor twinning([&](const std::string& /*name*/, const Ref<Cell>& cell) {
    original_handles.insert(&cell);
    Ref<Cell>& twin = twins[cell.get()];
    if (twin) return;
    twin = make_cell(ops::unshared(detach(read(cell))));
    twin->shard = cell->shard;
    if (requires_grad(cell)) set_requires_grad(twin, true);
  });
  twinning.visits_empty = true;
  original(twinning);
  const auto redirect = [&](const std::string& name, const Ref<Cell>& cell) {
    if (original_handles.contains(&cell)) fail("clone", "cannot copy \"", name, "\", which is held by reference");
    if (twins.contains(cell.get())) const_cast<Ref<Cell>&>(cell) = twins.at(cell.get());  // It belongs to the copy.
  };
  Visitor redirecting(redirect, redirect);
  redirecting.visits_empty = true;
  copy(redirecting);
}

}  // namespace detail

TINYGRAD_API TensorNames::TensorNames(const nn::StateDict& state)
    : TensorNames(std::initializer_list<nn::StateDict>{state}) {}

TINYGRAD_API TensorNames::TensorNames(std::initializer_list<nn::StateDict> states) {
  for (const nn::StateDict& state : states) {
    for (const auto& [name, tensor] : state) cells_.push_back({name, detail::cell_of(tensor)});
  }
}

TINYGRAD_API TensorNames::TensorNames(std::initializer_list<std::pair<std::string, AnyTensor>> tensors) {
  for (const auto& [name, tensor] : tensors) cells_.push_back({name, detail::cell_of(tensor)});
}

}  // namespace tinygrad
TINYGRAD_END_COLD
