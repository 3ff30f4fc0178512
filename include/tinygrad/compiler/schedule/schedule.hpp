// The scheduler's driver: a computation goes in, and kernels over numbered buffers come out, in order.
#pragma once

#include <memory>
#include <span>

#include "tinygrad/compiler/schedule/bands.hpp"
#include "tinygrad/compiler/schedule/gpu_forms.hpp"
#include "tinygrad/compiler/schedule/in_place.hpp"
#include "tinygrad/compiler/schedule/invariant.hpp"
#include "tinygrad/compiler/schedule/origins.hpp"
#include "tinygrad/compiler/schedule/padded_channels.hpp"
#include "tinygrad/compiler/schedule/padded_rows.hpp"
#include "tinygrad/compiler/schedule/phases.hpp"
#include "tinygrad/compiler/schedule/slices.hpp"
#include "tinygrad/compiler/schedule/sparse.hpp"
#include "tinygrad/compiler/schedule/split.hpp"
#include "tinygrad/compiler/schedule/storage.hpp"
#include "tinygrad/compiler/schedule/verify_kernel.hpp"
#include "tinygrad/compiler/schedule/winograd.hpp"
#include "tinygrad/compiler/schedule/word_products.hpp"
#include "tinygrad/ir/computation.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

struct Schedule {
  Ref<Graph> graph = Ref<Graph>::make();  ///< owns every node below
  Vector<Kernel> kernels;
  Vector<Chain> chains;
  Nodes buffers;                 ///< by id; the inputs come first
  Vector<StoredTensor> outputs;  ///< in an input's buffer if written in place, or if equal to that input

  Vector<std::string> origins;  ///< by group: the operations that it carries out

  // For a drawing.
  Ref<Graph> tensors = Ref<Graph>::make();
  Vector<Nodes> groups;  ///< the tensors that were fused into one stage, from which kernels were then made
  Nodes output_tensors;
};

class Scheduler {
 public:
  Scheduler(const Computation& computation, const CompileOptions& options, Span<const InputLayout> layouts)
      : computation_(computation), options_(options), target_(options.target) {
    const auto rewritten = [&](Node node) {
      node = SparseSum::rewritten(past_other_slices(without_round_trip(node)));
      const Node filled = with_channels_filled_up(node, target_);
      return filled != node ? filled : with_convolution_layouts(node, target_);
    };
    auto [inputs, outputs, origins] = decode(tensors_, computation, rewritten);
    inputs_ = std::move(inputs);
    outputs_ = std::move(outputs);
    origins_ = std::move(origins);
    ensure(inputs_.size() == layouts.size(), "each input has an axis order");
    stored_.resize(tensors_.size());
    replaced_.resize(stored_.size());
    for (int i = 0; i < inputs_.size(); ++i) {
      const Node input = inputs_[i];
      stored_[input->id] = {buffers_.add(input.dtype(), input->shape.product(), layouts[i].is_invariant),
                            layouts[i].order};
    }
    for (int i = 0; i < outputs_.size(); ++i) {
      const int replaces = computation.outputs[i].replaces;
      if (replaces != Output::nothing) replaced_[outputs_[i]->id] = inputs_[replaces];
    }
  }

  Schedule run() && {
    Vector<Stage> fused = fuse(make_stages(), buffers_, inputs_.size(), target_);
    for (const Node output : outputs_) schedule_.outputs.push_back(stored_[output->id]);
    drop_unread_stores(fused);
    if (target_.is_gpu()) {
      for (Stage& stage : fused) stage.kernel = in_form_for_gpu(stage, options_);
      if (!options_.plain_loops) fused = RowPadder(buffers_, given_and_results()).padded(std::move(fused));
    }
    for (const Stage& stage : fused) {
      const int first = schedule_.kernels.size();
      const bool may_transform =
          options_.winograd && !options_.plain_loops && !target_.is_gpu() && stage.strides.empty();
      for (Kernel& part : may_transform ? with_winograd(stage.kernel, buffers_, target_) : split_into_phases(stage)) {
        if (!options_.plain_loops && !target_.is_gpu()) part = with_factors_in_words(part, target_);
        append_split(schedule_.kernels, std::move(part), buffers_, options_);
      }
      for (Kernel& kernel : Span<Kernel>(schedule_.kernels).from(first)) kernel.group = schedule_.groups.size();
      schedule_.groups.push_back(stage.tensors);
      schedule_.origins.push_back(origin_text(computed_for(stage.tensors, stored_, origins_), origins_));
    }
    Nodes results;
    for (const StoredTensor& output : schedule_.outputs) results.push_back(output.buffer);
    verify_kernels(schedule_.kernels, buffers_.all, inputs_.size(), results);
    if (buffers_.invariant.contains(true)) mark_invariant_work(schedule_.kernels, buffers_, results);
    if (!target_.is_gpu()) mark_shared_operands(schedule_.kernels);
    write_in_place();
    if (!options_.plain_loops && !target_.is_gpu()) plan_bands();
    schedule_.buffers = buffers_.all;
    schedule_.output_tensors = outputs_;
    return std::move(schedule_);
  }

 private:
  /// An output keeps the order of the input that it replaces, so that a repeated step is planned once.
  [[nodiscard]] Optional<Ints> fixed_order(Node tensor) const {
    if (tensor->op == Op::contiguous && !tensor->attributes.empty()) {
      return canonical_order(tensor->shape, Ints(tensor->attributes));
    }
    const Node replaced = replaced_[tensor->id];
    if (replaced && replaced->shape == tensor->shape) return stored_[replaced->id].order;
    return std::nullopt;
  }

  Vector<Stage> make_stages() {
    const Vector<bool> is_stored = choose_stored(tensors_, outputs_);
    Vector<Stage> stages;
    for (int id = 0; id < tensors_.size(); ++id) {
      const Node tensor = tensors_[id];
      if (!is_stored[id] || tensor->op == Op::input) continue;
      const Optional<Ints> order = fixed_order(tensor);
      const StoredTensor* operand = tensor->op == Op::contiguous ? &stored_[tensor[0]->id] : nullptr;
      if (operand != nullptr && operand->buffer && operand->order == order.value_or(operand->order)) {
        stored_[id] = *operand;
      } else if (tensor->shape.product() == 0) {
        stored_[id] = {buffers_.add(tensor.dtype(), 0), row_major(tensor->shape.size())};
      } else {
        for (Stage& stage : StageBuilder(buffers_, stored_, tensor, order).build()) {
          if (const Node replaced = replaced_[id]) stage.overwrites = stored_[replaced->id].buffer;
          stages.push_back(std::move(stage));
        }
      }
    }
    return stages;
  }

  /// This is where fusion saves its memory traffic.
  void drop_unread_stores(Vector<Stage>& fused) const {
    Vector<bool> needed(buffers_.all.size());
    for (const StoredTensor& output : schedule_.outputs) needed[buffer_id(output.buffer)] = true;
    for (int i = fused.size() - 1; i >= 0; --i) {
      Kernel& kernel = fused[i].kernel;
      kernel.stores.erase_if([&](const Store& store) { return !needed[buffer_id(store.buffer())]; });
      for (const Node access : kernel.find(Op::load)) needed[buffer_id(access.buffer())] = true;
      if (kernel.stores.empty()) continue;
      if (kernel.form == Form::reduce && kernel.find(Op::reduce).empty()) keep_as_map(kernel);
      if (kernel.form == Form::scan && kernel.find(Op::scan).empty()) keep_as_map(kernel);
      if (kernel.form == Form::block_product && kernel.find(Op::block_product).empty()) keep_as_map(kernel);
    }
    fused.erase_if([](const Stage& stage) { return stage.kernel.stores.empty(); });
  }

  /// A kernel whose reductions nobody reads. What is left of it runs either once a row or once a point.
  static void keep_as_map(Kernel& kernel) {
    int count = 0;
    for (const Store& store : kernel.stores) count += kernel.is_inner(store) ? 1 : 0;
    if (count > 0 && count < kernel.stores.size()) return;
    const Nodes axes = count > 0 ? kernel.axes() : kernel.outer;
    kernel = {Form::map, axes, {}, kernel.stores, kernel.limits_on(axes)};
  }

  void write_in_place() {
    InPlacePlanner planner(schedule_.kernels, buffers_.all.size());
    for (const StoredTensor& output : schedule_.outputs) planner.pin(output.buffer);
    Nodes homes(buffers_.all.size());
    for (int i = 0; i < outputs_.size(); ++i) {
      const int input = computation_.outputs[i].replaces;
      const Node buffer = schedule_.outputs[i].buffer;
      if (input != Output::nothing && planner.offer(buffer, buffers_.all[input])) {
        homes[buffer_id(buffer)] = buffers_.all[input];
      }
    }
    for (const Node buffer : buffers_.all) {
      if (buffer_id(buffer) < inputs_.size() || buffers_.are_invariant({buffer})) planner.pin(buffer);
    }
    planner.recycle_temporaries();
    planner.apply();
    for (StoredTensor& output : schedule_.outputs) {
      if (const Node home = homes[buffer_id(output.buffer)]) output.buffer = home;
    }
  }

  /// The buffers whose layout the caller sees.
  [[nodiscard]] Nodes given_and_results() const {
    Nodes kept(buffers_.all.begin(), buffers_.all.begin() + inputs_.size());
    for (const StoredTensor& output : schedule_.outputs) kept.push_back(output.buffer);
    return kept;
  }

  void plan_bands() {
    const Nodes kept = given_and_results();
    schedule_.chains = BandPlanner(schedule_.kernels, buffers_, kept, target_).plan();
  }

  const Computation& computation_;
  const CompileOptions& options_;
  const Target& target_;
  Schedule schedule_;
  Graph& tensors_ = *schedule_.tensors;
  Nodes inputs_;
  Nodes outputs_;
  Vector<StoredTensor> stored_;  ///< by the id of a tensor
  Nodes replaced_;               ///< likewise: the input that it replaces
  Vector<Origin> origins_;       ///< likewise
  Buffers buffers_{*schedule_.graph};
};

inline Schedule make_schedule(const Computation& computation, const CompileOptions& options,
                              Span<const InputLayout> layouts) {
  return Scheduler(computation, options, layouts).run();
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
