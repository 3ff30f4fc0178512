// The scheduler's driver: a computation goes in, and kernels over numbered buffers come out, in order.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "tinygrad/compiler/schedule/in_place.hpp"
#include "tinygrad/compiler/schedule/phases.hpp"
#include "tinygrad/compiler/schedule/sparse.hpp"
#include "tinygrad/compiler/schedule/split.hpp"
#include "tinygrad/compiler/schedule/steady.hpp"
#include "tinygrad/compiler/schedule/storage.hpp"
#include "tinygrad/compiler/schedule/verify_kernel.hpp"
#include "tinygrad/compiler/schedule/winograd.hpp"
#include "tinygrad/ir/computation.hpp"

namespace tinygrad::detail {

/// What a schedule depends on besides its computation.
struct Conditions {
  std::vector<Ints> input_orders;
  std::vector<bool> steady_inputs = {};  ///< those that rarely change; empty for none
  Target target = {};
  bool winograd = true;
  ProductTime product_time = {};  ///< for a GPU
};

struct Schedule {
  std::unique_ptr<Graph> graph = std::make_unique<Graph>();  ///< owns every node below
  std::vector<Kernel> kernels;
  Nodes buffers;                      ///< by id; the inputs come first
  std::vector<StoredTensor> outputs;  ///< in an input's buffer if written in place, or if equal to that input

  // For a drawing.
  std::unique_ptr<Graph> tensors = std::make_unique<Graph>();
  std::vector<Nodes> groups;  ///< the tensors that were fused into one stage, from which kernels were then made
  Nodes output_tensors;
};

class Scheduler {
 public:
  Scheduler(const Computation& computation, const Conditions& conditions)
      : computation_(computation), conditions_(conditions), target_(conditions.target) {
    const auto rewritten = [&](Node node) { return with_convolution_layouts(SparseSum::rewritten(node), target_); };
    auto [inputs, outputs] = decode(tensors_, computation, rewritten);
    inputs_ = std::move(inputs);
    outputs_ = std::move(outputs);
    ensure(inputs_.size() == conditions.input_orders.size(), "each input has an axis order");
    stored_.resize(static_cast<std::size_t>(tensors_.size()));
    replaced_.resize(stored_.size());
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      const Node input = inputs_[i];
      const bool is_steady = !conditions.steady_inputs.empty() && conditions.steady_inputs[i];
      item(stored_, input->id) = {buffers_.add(input.dtype(), input->shape.product(), is_steady),
                                  conditions.input_orders[i]};
    }
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      const int replaces = computation.outputs[i].replaces;
      if (replaces != Output::nothing) item(replaced_, outputs_[i]->id) = item(inputs_, replaces);
    }
  }

  Schedule run() && {
    std::vector<Stage> fused = fuse(make_stages(), buffers_, count_of(inputs_), target_);
    for (const Node output : outputs_) schedule_.outputs.push_back(item(stored_, output->id));
    drop_unread_stores(fused);
    for (const Stage& stage : fused) {
      if (stage.kernel.stores.empty()) continue;
      const std::size_t first = schedule_.kernels.size();
      const bool may_transform = conditions_.winograd && !target_.is_gpu() && stage.strides.empty();
      for (Kernel& part : may_transform ? with_winograd(stage.kernel, buffers_) : split_into_phases(stage)) {
        append_split(schedule_.kernels, std::move(part), buffers_, target_, conditions_.product_time);
      }
      for (Kernel& kernel : std::span(schedule_.kernels).subspan(first)) kernel.group = count_of(schedule_.groups);
      schedule_.groups.push_back(stage.tensors);
    }
    Nodes results;
    for (const StoredTensor& output : schedule_.outputs) results.push_back(output.buffer);
    verify_kernels(schedule_.kernels, buffers_.all, count_of(inputs_), results);
    if (!conditions_.steady_inputs.empty()) mark_steady_work(schedule_.kernels, buffers_, results);
    write_in_place();
    schedule_.buffers = buffers_.all;
    schedule_.output_tensors = outputs_;
    return std::move(schedule_);
  }

 private:
  /// An output keeps the order of the input that it replaces, so that a repeated step is planned once.
  [[nodiscard]] std::optional<Ints> fixed_order(Node tensor) const {
    if (tensor->op == Op::contiguous && !tensor->attributes.empty()) {
      return canonical_order(tensor->shape, Ints(tensor->attributes));
    }
    const Node replaced = item(replaced_, tensor->id);
    if (replaced && replaced->shape == tensor->shape) return item(stored_, replaced->id).order;
    return std::nullopt;
  }

  std::vector<Stage> make_stages() {
    const std::vector<bool> is_stored = choose_stored(tensors_, outputs_);
    std::vector<Stage> stages;
    for (int id = 0; id < tensors_.size(); ++id) {
      const Node tensor = tensors_[id];
      if (!item(is_stored, id) || tensor->op == Op::input) continue;
      const std::optional<Ints> order = fixed_order(tensor);
      const StoredTensor* operand = tensor->op == Op::contiguous ? &item(stored_, tensor[0]->id) : nullptr;
      if (operand != nullptr && operand->buffer && operand->order == order.value_or(operand->order)) {
        item(stored_, id) = *operand;
      } else if (tensor->shape.product() == 0) {
        item(stored_, id) = {buffers_.add(tensor.dtype(), 0), row_major(tensor->shape.size())};
      } else {
        for (Stage& stage : StageBuilder(buffers_, stored_, tensor, order).build()) {
          if (const Node replaced = item(replaced_, id)) stage.overwrites = item(stored_, replaced->id).buffer;
          stages.push_back(std::move(stage));
        }
      }
    }
    return stages;
  }

  /// This is where fusion saves its memory traffic.
  void drop_unread_stores(std::vector<Stage>& fused) const {
    std::vector<bool> needed(buffers_.all.size());
    for (const StoredTensor& output : schedule_.outputs) item(needed, buffer_id(output.buffer)) = true;
    for (auto stage = fused.rbegin(); stage != fused.rend(); ++stage) {
      Kernel& kernel = stage->kernel;
      std::erase_if(kernel.stores, [&](const Store& store) { return !item(needed, buffer_id(store.buffer())); });
      for (const Node access : kernel.find(Op::load)) item(needed, buffer_id(access[0])) = true;
      if (kernel.form == Form::reduce && kernel.find(Op::reduce).empty()) keep_as_map(kernel);
    }
  }

  /// A kernel whose reductions nobody reads. What is left of it runs either once a row or once a point.
  static void keep_as_map(Kernel& kernel) {
    const auto inner = [&](const Store& store) { return kernel.is_inner(store); };
    const auto count = std::count_if(kernel.stores.begin(), kernel.stores.end(), inner);
    if (count > 0 && count < count_of(kernel.stores)) return;
    kernel = {Form::map, count > 0 ? kernel.axes() : kernel.outer, {}, kernel.stores};
  }

  void write_in_place() {
    InPlacePlanner planner(schedule_.kernels, count_of(buffers_.all));
    for (const StoredTensor& output : schedule_.outputs) planner.pin(output.buffer);
    Nodes homes(buffers_.all.size());
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      const int input = computation_.outputs[i].replaces;
      const Node buffer = schedule_.outputs[i].buffer;
      if (input != Output::nothing && planner.offer(buffer, item(buffers_.all, input))) {
        item(homes, buffer_id(buffer)) = item(buffers_.all, input);
      }
    }
    for (const Node buffer : buffers_.all) {
      if (buffer_id(buffer) < count_of(inputs_) || buffers_.are_steady({buffer})) planner.pin(buffer);
    }
    planner.recycle_temporaries();
    planner.apply();
    for (StoredTensor& output : schedule_.outputs) {
      if (const Node home = item(homes, buffer_id(output.buffer))) output.buffer = home;
    }
  }

  const Computation& computation_;
  const Conditions& conditions_;
  const Target& target_;
  Schedule schedule_;
  Graph& tensors_ = *schedule_.tensors;
  Nodes inputs_;
  Nodes outputs_;
  std::vector<StoredTensor> stored_;  ///< by the id of a tensor
  Nodes replaced_;                    ///< likewise: the input that it replaces
  Buffers buffers_{*schedule_.graph};
};

inline Schedule make_schedule(const Computation& computation, const Conditions& conditions) {
  return Scheduler(computation, conditions).run();
}

}  // namespace tinygrad::detail
