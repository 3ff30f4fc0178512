// Reading and assigning tensors, and the gradients that leaves collect.
#pragma once

#include <utility>

#include "tinygrad/engine/backlog.hpp"
#include "tinygrad/engine/placing.hpp"
#include "tinygrad/engine/tracer.hpp"
#include "tinygrad/graph/autograd/backward.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

inline void require_handle(const Ref<Cell>& cell) {
  if (!cell) fail("tensor", "was used after being moved from");
}

inline Cell& cell_in_use(const Ref<Cell>& cell, bool writes = false) {
  require_handle(cell);
  Tracer* tracer = thread_context().tracer;
  return tracer != nullptr ? *tracer->resolve(cell, writes) : *cell;
}

TINYGRAD_API Ref<Cell> make_cell(const Var& content) {
  auto cell = Ref<Cell>::make();
  cell->content = Var(content.value, content.history);
  add_to_backlog(content);
  return cell;
}

TINYGRAD_API Var read(const Ref<Cell>& cell) { return cell_in_use(cell).content; }

inline void set_value(Cell& cell, const Ref<Value>& value) {
  cell.content.value = value;
  cell.unrounded = {};
  cell.untouched = false;
  if (!value->lengths.empty() && cell.leaf && cell.leaf->gradient->untouched)
    cell.leaf->gradient = untouched_gradient(cell.content);
}

TINYGRAD_API void assign(const Ref<Cell>& cell, const Var& given) {
  Cell& target = cell_in_use(cell, true);
  Value& old = *target.content.value;
  const Var content = old.device != nullptr ? to_device(given, old.device) : given;
  ensure(old.dtype == content.dtype() && old.shape == content.shape(), "an assignment keeps type and shape");
  if (const Ints own = shape_with_bounds(target.content); own != shape_with_bounds(content))
    fail("assign", "a tensor of shape ", shape_in_words(own), " cannot take one of ",
         shape_in_words(shape_with_bounds(content)));
  if (thread_context().recording == 0 && &old != content.value.get()) {
    content.value->replaces = old.pending.exchange(false) ? old.replaces.load() : old.serial;
    set_pending(content.value);
  }
  if (!target.requires_grad) target.content.history = thread_context().no_grad ? Ref<History>() : content.history;
  set_value(target, content.value);
  add_to_backlog(content);
}

TINYGRAD_API void assign_rounded(const Ref<Cell>& cell, const Var& content) {
  const Var rounded = ops::cast(content, read(cell).dtype());
  assign(cell, rounded);
  if (rounded.value != content.value) cell_in_use(cell).unrounded = content.value;
}

TINYGRAD_API Var read_unrounded(const Ref<Cell>& cell) {
  const Cell& source = cell_in_use(cell);
  return source.unrounded ? Var(source.unrounded) : ops::cast(source.content, computed_as(source.content.dtype()));
}

TINYGRAD_API void replace_contents(const Replacements& replacements) {
  if (thread_context().recording != 0)
    fail("jit", "a quantised layer cannot be made, loaded or converted while recording");
  Vector<Var> contents;  // All are on their devices before any cell changes.
  for (const Replacement& each : replacements)
    contents.push_back(to_device(each.content, each.cell->content.value->device));
  for (int i = 0; i < contents.size(); ++i) {
    Cell& cell = *replacements[i].cell;
    if (cell.content.dtype() != contents[i].dtype() || cell.content.shape() != contents[i].shape()) cell.leaf = {};
    contents[i].value->mark_as_weight();
    set_value(cell, contents[i].value);
    set_requires_grad(replacements[i].cell, replacements[i].requires_grad);
  }
}

TINYGRAD_API void move_cell(const Ref<Cell>& cell, const Placement& device) {
  if (thread_context().recording != 0) fail("move_to", "cannot be called while jit records");
  Cell& target = cell_in_use(cell, true);
  const Var moved = to_device(target.requires_grad ? detach(target.content) : target.content, &device);
  if (target.content.value->is_stored_first) moved.value->is_stored_first = true;
  if (target.content.value->is_weight) moved.value->is_weight = true;
  if (target.leaf) move_cell(target.leaf->gradient, device);
  if (!target.requires_grad) target.content.history = moved.history;
  target.content.value = moved.value;
}

TINYGRAD_API void set_requires_grad(const Ref<Cell>& cell, bool wanted) {
  Cell& target = cell_in_use(cell);
  if (wanted) {
    if (!is_float(target.content.dtype())) fail("requires_grad", "needs a float tensor, got ", target.content.dtype());
    make_leaf(target);
    target.content.value->mark_as_weight();
  }
  target.requires_grad = wanted;
  target.content.history = wanted ? target.leaf : Ref<History>();
}

TINYGRAD_API bool requires_grad(const Ref<Cell>& cell) { return cell_in_use(cell).requires_grad; }

TINYGRAD_API Ref<Cell> gradient_cell(const Ref<Cell>& cell) {
  const Cell& owner = cell_in_use(cell);
  if (!owner.leaf && owner.content.history)
    fail("grad",
         "only leaves keep a gradient, and this tensor is computed from others; update a leaf with assign(), not with "
         "=");
  return owner.leaf ? owner.leaf->gradient : untouched_gradient(owner.content);
}

TINYGRAD_API bool has_gradient(const Ref<Cell>& cell) {
  const Cell& owner = cell_in_use(cell);
  if (!owner.leaf) return false;
  Tracer* tracer = thread_context().tracer;
  return !(tracer != nullptr ? tracer->is_untouched(owner.leaf->gradient) : owner.leaf->gradient->untouched);
}

/// A handle to the old gradient keeps its value.
TINYGRAD_API void zero_gradient(const Ref<Cell>& cell) {
  const Cell& owner = cell_in_use(cell);
  if (owner.leaf && !owner.leaf->gradient->untouched) owner.leaf->gradient = untouched_gradient(owner.content);
}

TINYGRAD_API void note_role(const Ref<Cell>& cell, std::string role, const Ref<Cell>& owner) {
  if (Tracer* tracer = thread_context().tracer) tracer->roles[cell.get()] = {std::move(role), owner.get()};
}

inline GradientCheck gradient_check() {
  if (!current_settings().check) return nullptr;
  return [](const History& step, const Var& gradient, const Vector<Var>& sources) {
    check_for_new_nan("the gradient of ", step.operation, gradient, sources);
  };
}

TINYGRAD_API void backward(const Var& loss) {
  const Override no_history(thread_context().no_grad, true);
  const auto in_one_piece = without_backlog();
  for (const auto& [leaf, gradient] : leaf_gradients(loss, gradient_check())) {
    const Ref<Cell>& total = leaf->gradient;
    assign(total, total->untouched ? gradient : read(total) + gradient);
  }
  if (thread_context().recording == 0) set_pending(loss.value);
}

TINYGRAD_API Vector<Var> gradients_of(const Var& loss, const Vector<Var>& sources) {
  return source_gradients(loss, sources, gradient_check());
}

TINYGRAD_API void realize(const Vector<Var>& values) {
  Values roots;
  for (const Var& x : values) roots.push_back(x.value);
  if (Tracer* tracer = thread_context().tracer) {
    for (Ref<Value>& collective : std::exchange(tracer->collectives, {})) roots.push_back(std::move(collective));
    tracer->realizes.push_back(std::move(roots));
  } else {
    realize_values(roots);
  }
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
