// From a computation to a Program: schedule it, build its kernels and place its buffers. Cached by structure.
#pragma once

#include <memory>
#include <vector>

#include "tinygrad/engine/kernels.hpp"
#include "tinygrad/schedule/memory.hpp"
#include "tinygrad/schedule/schedule.hpp"

namespace tinygrad::detail {

class Planner {
 public:
  Planner(const Computation& computation, const std::vector<Ints>& input_orders)
      : schedule_(make_schedule(computation, input_orders, engine().device->target())),
        slots_(schedule_.buffers.size(), in_arena),
        lifetimes_(slots_.size()) {
    program_.inputs = count_of(input_orders);
    for (int input = 0; input < program_.inputs; ++input) item(slots_, input) = input;
    for (std::size_t i = 0; i < computation.outputs.size(); ++i) {
      const StoredTensor& output = schedule_.outputs[i];
      program_.results.push_back({computation.outputs[i].discarded ? -1 : slot_for(output.buffer), output.order});
    }
  }

  Program plan() && {
    KernelBatch batch(current_settings());
    for (const Kernel& kernel : schedule_.kernels) add_call(kernel, batch);
    batch.build(program_.calls);

    const MemoryPlan memory = plan_memory(lifetimes_);
    program_.arena_bytes = memory.bytes;
    for (Program::Call& call : program_.calls) {
      for (Program::Place& place : call.arguments) {
        if (place.slot == in_arena) place = {program_.arena_slot(), item(memory.offsets, place.offset)};
      }
    }
    return std::move(program_);
  }

 private:
  /// Until memory is planned, the offset of such a place is the number of its lifetime.
  static constexpr int in_arena = -1;

  int slot_for(Node buffer) {
    int& slot = item(slots_, buffer_id(buffer));
    if (slot == in_arena) {
      program_.new_buffer_bytes.push_back(buffer_bytes(buffer));
      slot = program_.numbers_slot() + count_of(program_.new_buffer_bytes);
    }
    return slot;
  }

  Program::Place temporary(i64 id, i64 bytes) {
    const int now = count_of(program_.calls);
    Lifetime& lifetime = item(lifetimes_, id);
    lifetime = {bytes, lifetime.first < 0 ? now : lifetime.first, now};
    return {in_arena, id};
  }

  void add_call(const Kernel& kernel, KernelBatch& batch) {
    const IsolatedKernel isolated(kernel);
    Program::Call call{&batch.add(isolated), {}};
    for (const i64 id : isolated.buffers) {
      const int slot = item(slots_, id);
      call.arguments.push_back(slot == in_arena ? temporary(id, buffer_bytes(item(schedule_.buffers, id)))
                                                : Program::Place{slot, 0});
    }
    if (!isolated.numbers.empty()) {
      call.arguments.push_back({program_.numbers_slot(), count_of(program_.numbers) * i64{sizeof(u64)}});
      program_.numbers.insert(program_.numbers.end(), isolated.numbers.begin(), isolated.numbers.end());
    }
    if (call.kernel->workspace_bytes > 0) {
      lifetimes_.emplace_back();
      call.arguments.push_back(temporary(count_of(lifetimes_) - 1, call.kernel->workspace_bytes));
    }
    for (const Store& store : kernel.stores) {
      if (buffer_id(store.buffer()) < program_.inputs) program_.overwritten_inputs.push_back(buffer_id(store.buffer()));
    }
    program_.calls.push_back(std::move(call));
  }

  Schedule schedule_;
  Program program_;
  std::vector<int> slots_;           ///< by buffer id
  std::vector<Lifetime> lifetimes_;  ///< by buffer id, and then those of workspaces
};

/// What a program depends on besides its computation.
inline std::vector<i64> layout_key(const Bindings& inputs) {
  std::vector<i64> key{current_settings().noopt ? 1 : 0};
  for (const auto& input : inputs) key.insert(key.end(), input->order.begin(), input->order.end());
  return key;
}

inline std::shared_ptr<const Program> plan(const Computation& computation, const Bindings& inputs) {
  std::vector<Ints> orders;
  for (const auto& input : inputs) orders.push_back(input->order);
  return std::make_shared<const Program>(Planner(computation, orders).plan());
}

inline std::shared_ptr<const Program> cached_plan(const Computation& computation, const Bindings& inputs) {
  constexpr i64 most_key_words = i64{1} << 23;  // Beyond this the cache starts afresh; the kernels stay.
  std::vector<i64> key = layout_key(inputs);
  key.insert(key.end(), computation.words.begin(), computation.words.end());
  for (const Output& output : computation.outputs) key.insert(key.end(), {output.step, output.replaces});
  key.insert(key.end(), {count_of(computation.words), count_of(computation.outputs)});

  Engine& state = engine();
  std::unique_lock lock(state.cache_mutex);
  if (const auto known = state.programs.find(key); known != state.programs.end()) return known->second;
  lock.unlock();
  std::shared_ptr<const Program> program = plan(computation, inputs);
  lock.lock();
  if (state.program_key_words > most_key_words) {
    state.programs.clear();
    state.program_key_words = 0;
  }
  state.program_key_words += count_of(key);
  state.programs.emplace(std::move(key), program);
  return program;
}

}  // namespace tinygrad::detail
