// Copies a state into a module: all of it, or nothing.
#pragma once

#include <cstddef>
#include <cstring>
#include <string>
#include <utility>

#include "tinygrad/graph/ops/arithmetic.hpp"
#include "tinygrad/graph/shard.hpp"
#include "tinygrad/nn/definitions/state_renaming.hpp"
#include "tinygrad/nn/state.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// In the order of the module's members.
inline Vector<NamedCell> tensors_of(ModuleWalk walk, Adoption* adoption = nullptr) {
  Vector<NamedCell> tensors;
  Visitor visitor([&](const std::string& name, const Ref<Cell>& cell) { tensors.push_back({name, cell}); });
  visitor.adoption = adoption;
  walk(visitor);
  return tensors;
}

inline nn::StateDict state_of(const Vector<NamedCell>& tensors) {
  nn::StateDict state;
  for (const NamedCell& tensor : tensors) {
    if (!state.emplace(tensor.name, any_tensor(tensor.cell)).second)
      fail("get_state_dict", "two tensors are named \"", tensor.name, "\"");
  }
  return state;
}

/// Compares a state with a module's own, and gathers every difference before anything changes.
class StateLoader {
 public:
  /// `listed` has the module's tensors in the order of its members, but for those that `adoption` speaks for.
  StateLoader(const Vector<NamedCell>& listed, const Adoption& adoption)
      : listed_(listed), adoption_(adoption), given_(adoption.state), misfits_(adoption.misfits) {
    const nn::StateDict own = state_of(listed);
    // Tied tensors need only one of their names. As in PyTorch, the one listed last decides.
    for (const NamedCell& tensor : listed) {
      if (given_.contains(tensor.name)) deciding_[tensor.cell.get()] = &tensor;
    }
    for (const auto& [name, source] : given_) {
      if (adoption.taken.contains(name)) continue;
      if (const auto target = own.find(name); target == own.end()) {
        report_.unused.push_back(name);
      } else {
        compare(name, target->second, source);
      }
    }
    for (const auto& [name, target] : own) {
      // Many published weights lack this count, and no result depends on it.
      const bool optional = name == "num_batches_tracked" || name.ends_with(".num_batches_tracked");
      if (!deciding_.contains(cell_of(target).get()) && !optional) report_.missing.push_back(name);
    }
    for (const std::string& name : adoption.missing) report_.missing.push_back(name);
  }

  nn::LoadReport load(nn::LoadOptions options) && {
    std::string problems = misfits_;
    if (options.strict) {
      for (const std::string& name : report_.missing) problems += "\n  missing: " + name + why_absent(given_, name);
      for (const std::string& name : report_.unused) problems += "\n  unused: " + name;
    }
    if (!problems.empty()) fail("load_state_dict", origin(), " does not fit the module:", problems);

    // The state may hold the module's own tensors under other names, so all are read before any is assigned.
    Vector<std::pair<Ref<Cell>, Var>> assignments;
    for (const NamedCell& tensor : listed_) {
      if (!given_.contains(tensor.name)) continue;
      if (const NamedCell& deciding = *deciding_.at(tensor.cell.get()); &deciding != &tensor) {
        report_if_different(tensor, deciding);
        continue;
      }
      const Var target = read(tensor.cell);
      const Var source = to_device(value_for(tensor), target.value->device);
      assignments.push_back({tensor.cell, ops::unshared(ops::cast(with_bounds_of(target, source), target.dtype()))});
    }
    Replacements replacements = options.strict ? adoption_.if_absent : Replacements();
    for (const Closure<Replacements()>& conversion : adoption_.conversions) replacements.append(conversion());
    replace_contents(replacements);
    for (const auto& [cell, value] : assignments) {
      value.value->mark_as_weight();
      assign(cell, value);
    }
    return std::move(report_);
  }

 private:
  [[nodiscard]] std::string origin() const { return given_.path.empty() ? "the state" : given_.path; }
  [[nodiscard]] Var value_for(const NamedCell& tensor) const {
    const AnyTensor& source = given_.at(tensor.name);
    const bool takes_part = tensor.cell->shard && FileTensor::shard_of(source) == nullptr;
    return takes_part ? tensor.cell->shard->loaded_part_of(source) : detach(var_of(source));
  }

  static bool can_hold(const Var& target, const Var& source) {
    const Ints given = real_shape(source);
    bool fits = target.rank() == given.size();
    for (int axis = 0; fits && axis < given.size(); ++axis) {
      const Length length = target.length(axis);
      fits = length.varies() ? given[axis] <= length.bound : given[axis] == length.bound;
    }
    return fits;
  }

  /// A file holds only the real elements of a bounded tensor.
  static Var with_bounds_of(const Var& target, Var source) {
    const Ints given = real_shape(source);
    for (int axis = 0; axis < given.size(); ++axis) {
      const Length length = target.length(axis);
      source = length.varies() ? ops::first(source, axis, known_length(given[axis], length.bound))
                               : ops::padded_along(source, axis, given[axis]);
    }
    return source;
  }

  /// A shard takes the whole tensor, or the same part of it.
  void compare(const std::string& name, const AnyTensor& own, const AnyTensor& given) {
    const Shard* const own_part = FileTensor::shard_of(own);
    const Shard* const given_part = FileTensor::shard_of(given);
    if (given_part != nullptr && (own_part == nullptr || own_part->place != given_part->place)) {
      misfits_ +=
          text_of("\n  only a part: ", name, " is spread over the ranks; load dist::gather_state of its module");
      return;
    }
    const Var source = FileTensor::form_of(given);
    Var target = var_of(own);
    if (own_part != nullptr && given_part == nullptr) target = ops::zeros(own_part->place.whole_shape, target.dtype());
    const bool converts = target.dtype() == source.dtype() || (is_float(target.dtype()) && is_float(source.dtype()));
    if (converts && can_hold(target, source)) return;
    misfits_ += text_of("\n  ", converts ? "wrong shape: " : "wrong type: ", name, " needs ", target.dtype(),
                        shape_in_words(shape_with_bounds(target)), ", got ", source.dtype(), real_shape(source));
  }

  static bool have_same_elements(const Var& a, const Var& b) {
    const Ints shape = real_shape(a);
    if (shape != real_shape(b)) return false;
    if (a.value == b.value || shape.product() == 0) return true;
    const DType common = promote(a.dtype(), b.dtype());
    const auto bytes = static_cast<std::size_t>(shape.product() * bytes_of(common));
    return std::memcmp(host_view(ops::cast(a, common)).get(), host_view(ops::cast(b, common)).get(), bytes) == 0;
  }

  void report_if_different(const NamedCell& outvoted, const NamedCell& deciding) {
    const bool can_read = thread_context().recording == 0;
    if (!can_read || have_same_elements(value_for(outvoted), value_for(deciding))) return;
    report_.unused.push_back(outvoted.name);
    warn(text_of("load_state_dict: \"", outvoted.name, "\" and \"", deciding.name,
                 "\" are tied in the module but differ in ", origin(), "; both now hold \"", deciding.name, '"'));
  }

  const Vector<NamedCell>& listed_;
  const Adoption& adoption_;
  const nn::StateDict& given_;
  HashMap<const Cell*, const NamedCell*> deciding_;  // for each tensor that the state has a value for
  nn::LoadReport report_;
  std::string misfits_;
};

TINYGRAD_API nn::StateDict state_dict_of(ModuleWalk walk) { return state_of(tensors_of(walk)); }

TINYGRAD_API nn::LoadReport load_state(ModuleWalk walk, const nn::StateDict& state, nn::LoadOptions options) {
  Adoption adoption{state};
  const Vector<NamedCell> listed = tensors_of(walk, &adoption);
  return StateLoader(listed, adoption).load(options);
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
