// Defines nn/optimizer.hpp: an optimizer's state, and one step of its update rule.
#pragma once

#include <utility>
#include <vector>

#include "tinygrad/graph/ops/arithmetic.hpp"
#include "tinygrad/graph/shard.hpp"
#include "tinygrad/nn/definitions/transaction.hpp"
#include "tinygrad/nn/optimizer.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad {
namespace detail {

TINYGRAD_API Var OptimizerStep::Parameter::own(const Var& vector) const {
  return ops::cast(ops::reshape(ops::slice(vector, 0, position, 1), {}), weight.dtype());
}

inline void require_within(const char* owner, const char* option, double value, double below = infinity) {
  const bool is_finite = !Number(value).is_nan() && !Number(value).is_infinite();
  if (is_finite && value >= 0 && (Number(below).is_infinite() || value < below)) return;
  fail(owner, option, below == 1 ? " must be at least 0 and below 1" : " must be finite and at least 0", ", got ",
       value);
}

/// Stored before their first use, so that the first step runs the same kernels as the rest.
inline AnyTensor stored_zeros(const Ints& extents, DType type) {
  const Var nothing = ops::zeros(extents, type);
  nothing.value->is_stored_first = true;
  return tensor_of<AnyTensor>(nothing);
}

struct OptimizerAccess {
  static void step_if(const nn::optim::Optimizer& optimizer, const Var& condition, Transaction& transaction) {
    optimizer.step_if(condition, transaction);
  }
  static const AnyTensor& lr(const nn::optim::Optimizer& optimizer) { return optimizer.lr_; }
};

}  // namespace detail

namespace nn::optim {

TINYGRAD_API Optimizer::Optimizer(const std::vector<AnyTensor>& parameters, double lr, detail::UpdateRule rule)
    : rule_(std::move(rule)) {
  using namespace detail;
  HashSet<const Cell*> seen;
  DType rate_type = DType::f32;
  for (const AnyTensor& parameter : parameters) {
    if (!seen.insert(cell_of(parameter).get())) continue;
    const Var weight = var_of(parameter);
    if (!is_float(weight.dtype()))
      fail(rule_.name, "parameter ", params_.size(), " must hold floats, got ", weight.dtype());
    if (weight.history && !requires_grad(cell_of(parameter))) {
      fail(rule_.name, "parameter ", params_.size(),
           " is computed from other tensors; call requires_grad() on it to make it a leaf");
    }
    params_.push_back(parameter);
    rate_type = promote(rate_type, weight.dtype());
    for (int i = 0; i < rule_.moments.size(); ++i) {
      moments_.push_back(stored_zeros(weight.shape(), computed_as(weight.dtype())));
      cell_of(moments_.back())->shard = cell_of(parameter)->shard;
    }
  }
  if (params_.empty()) fail(rule_.name, "got no parameters");
  require_within(rule_.name, "lr", lr);
  lr_ = tensor_of<AnyTensor>(ops::cast(ops::number(lr), rate_type));
  step_ = stored_zeros({}, DType::i64);
  skipped_ = stored_zeros({count_of(params_)}, DType::i64);
}

TINYGRAD_API void Optimizer::zero_grad() const {
  for (const AnyTensor& parameter : params_) parameter.zero_grad();
}

TINYGRAD_API void Optimizer::step() const {
  detail::Transaction::run(rule_.name, [this](detail::Transaction& transaction) { step_if({}, transaction); });
}

TINYGRAD_API void Optimizer::set_lr(double lr) const {
  detail::require_within(rule_.name, "lr", lr);
  detail::assign_broadcast(detail::cell_of(lr_), detail::user_number(lr));
}

TINYGRAD_API Tensor<float> Optimizer::lr() const { return lr_.cast(dtype<float>).as<float>(); }

TINYGRAD_API void Optimizer::tinygrad_visit(detail::Visitor& visitor) const {
  for (int which = 0; which < rule_.moments.size(); ++which) {
    for (int i = 0; i < detail::count_of(params_); ++i)
      visitor.visit(detail::text_of(rule_.moments[which], '.', i), moment(i, which));
  }
  visitor("lr, step, skipped", lr_, step_, skipped_);
  visitor.borrows(params_);
}

TINYGRAD_API void Optimizer::step_if(const detail::Var& condition, detail::Transaction& transaction) const {
  using namespace detail;
  for (const auto& [tensor, value] : updates()) {
    const Var old = var_of(*tensor);
    const Var updated = ops::cast(value, old.dtype());
    transaction.assign(cell_of(*tensor), condition ? ops::where(condition, updated, old) : updated);
  }
  if (thread_context().recording != 0) note_roles();
}

TINYGRAD_API void Optimizer::note_roles() const {
  using namespace detail;
  const auto note = [&](const AnyTensor& tensor, const char* part, const Ref<Cell>& owner = {}) {
    note_role(cell_of(tensor), text_of(rule_.name, "_", part), owner);
  };
  for (int i = 0; i < count_of(params_); ++i) {
    for (int which = 0; which < rule_.moments.size(); ++which)
      note(moment(i, which), rule_.moments[which].c_str(), cell_of(item(params_, i)));
  }
  note(lr_, "lr");
  note(step_, "step");
  note(skipped_, "skipped");
}

/// An elementwise rule works on parts, and any other on whole tensors. Moments are parts if the weight is one, or if
/// the optimizer is sharded.
TINYGRAD_API void Optimizer::reshard(detail::OptimizerStep::Parameter& parameter, bool is_for_rule) const {
  using namespace detail;
  const Ref<Cell>& weight = cell_of(item(params_, parameter.position));
  const Shard* const shard = (moments_.empty() ? weight : cell_of(moment(parameter.position, 0)))->shard.get();
  if (shard == nullptr) return;
  const auto convert = [&](Var& x, bool is_stored_whole) {
    if (is_stored_whole != rule_.is_elementwise) return;
    x = is_for_rule == is_stored_whole ? shard->part_of(x) : shard->gathered(x);
  };
  convert(parameter.weight, !weight->shard);
  if (is_for_rule) convert(parameter.gradient, !weight->shard);
  for (Var& each : parameter.moments) convert(each, false);
}

TINYGRAD_API detail::Vector<Optimizer::Update> Optimizer::updates() const {
  using namespace detail;
  OptimizerStep now{var_of(lr_), {}, {}};
  Vector<i64> sits_out;
  for (int i = 0; i < count_of(params_); ++i) {
    const Ref<Cell>& cell = cell_of(item(params_, i));
    if (sits_out.push_back(has_gradient(cell) ? 0 : 1) == 1) continue;
    const DType working = computed_as(read(cell).dtype());
    OptimizerStep::Parameter& parameter =
        now.parameters.push_back({i, ops::cast(read(cell), working), read_unrounded(gradient_cell(cell)), {}});
    for (int which = 0; which < rule_.moments.size(); ++which) parameter.moments.push_back(var_of(moment(i, which)));
    reshard(parameter, true);
  }
  Vector<Update> changes{{&step_, var_of(step_) + 1}};
  now.counts = ops::cast(changes[0].value - var_of(skipped_), now.lr.dtype());
  if (now.parameters.size() < count_of(params_)) {
    changes.push_back(
        {&skipped_, var_of(skipped_) + from_host(DType::i64, {sits_out.size()}, sits_out.data(), nullptr)});
  }
  rule_.apply(now);
  for (OptimizerStep::Parameter& parameter : now.parameters) {
    reshard(parameter, false);
    const Var before[] = {var_of(item(params_, parameter.position)), parameter.gradient};
    check_for_new_nan("the step of ", rule_.name, parameter.weight, before);
    for (int which = 0; which < rule_.moments.size(); ++which)
      changes.push_back({&moment(parameter.position, which), parameter.moments[which]});
    changes.push_back({&item(params_, parameter.position), parameter.weight});
  }
  return changes;
}

}  // namespace nn::optim
}  // namespace tinygrad
TINYGRAD_END_COLD
