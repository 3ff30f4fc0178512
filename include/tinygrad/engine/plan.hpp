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
  Planner(const OpenDevice& device, const Computation& computation, const Conditions& conditions)
      : device_(device),
        alignment_(conditions.target.is_gpu() ? access_bytes : 1),
        schedule_(make_schedule(computation, conditions)) {
    program_.inputs = count_of(conditions.input_orders);
    for (int id = 0; id < count_of(schedule_.buffers); ++id) {
      homes_.push_back({id < program_.inputs ? id : unplaced, buffer_bytes(item(schedule_.buffers, id))});
    }
    for (int input = 0; input < count_of(conditions.steady_inputs); ++input) {
      if (item(conditions.steady_inputs, input)) program_.steady_inputs.push_back(input);
    }
    for (std::size_t i = 0; i < computation.outputs.size(); ++i) {
      const StoredTensor& output = schedule_.outputs[i];
      program_.results.push_back({computation.outputs[i].discarded ? -1 : slot_for(output.buffer), output.order});
    }
  }

  Program plan() && {
    KernelBatch batch(device_);
    for (const Kernel& kernel : schedule_.kernels) add_calls(kernel, batch);
    program_.preparations = program_.calls.size();
    program_.calls.insert(program_.calls.end(), every_run_.begin(), every_run_.end());
    batch.build(program_.calls);
    place_temporaries();
    return std::move(program_);
  }

 private:
  /// Until memory is planned, slot `unplaced - n` stands for home number n.
  static constexpr int unplaced = -1;

  struct Home {
    int slot;
    i64 bytes;
  };

  int slot_for(Node buffer) {
    Home& home = item(homes_, buffer_id(buffer));
    if (home.slot == unplaced) {
      program_.new_buffer_bytes.push_back(home.bytes);
      home.slot = program_.numbers_slot() + count_of(program_.new_buffer_bytes);
    }
    return home.slot;
  }

  [[nodiscard]] Program::Place place_in(int home, i64 offset = 0) const {
    return {item(homes_, home).slot != unplaced ? item(homes_, home).slot : unplaced - home, offset};
  }

  void add_calls(const Kernel& kernel, KernelBatch& batch) {
    const IsolatedKernel isolated(kernel, alignment_);
    Program::Call call{&batch.add(isolated), {}};
    for (const auto [buffer, offset] : isolated.buffers) call.arguments.push_back(place_in(buffer_id(buffer), offset));
    if (!isolated.numbers.empty()) {
      while (count_of(program_.numbers) * i64{sizeof(u64)} % alignment_ != 0)
        program_.numbers.push_back(isolated.numbers[0]);
      call.arguments.push_back({program_.numbers_slot(), count_of(program_.numbers) * i64{sizeof(u64)}});
      program_.numbers.insert(program_.numbers.end(), isolated.numbers.begin(), isolated.numbers.end());
    }
    if (call.kernel->workspace_bytes > 0) {
      homes_.push_back({unplaced, call.kernel->workspace_bytes});
      call.arguments.push_back(place_in(count_of(homes_) - 1));
      if (kernel.steady == Steady::operand_b) prepare_workspace(isolated, call);
    }
    for (const Node buffer : kernel.written()) {
      if (buffer_id(buffer) < program_.inputs) program_.overwritten_inputs.push_back(buffer_id(buffer));
    }
    (kernel.steady == Steady::all ? program_.calls : every_run_).push_back(std::move(call));
  }

  /// Moves the packing of B to the preparations. Each half gets the workspace for the arguments that it does not use.
  void prepare_workspace(const IsolatedKernel& isolated, Program::Call& call) {
    Program::Call& packing =
        program_.calls.emplace_back(Program::Call{call.kernel, call.arguments, Program::Entries::first});
    call.entries = Program::Entries::rest;
    const Matmul matmul = as_matmul(isolated.kernel).value();
    Kernel rest = isolated.kernel;
    rest.rewrite(Rewriter(rest.graph()).replace(matmul.sum, matmul.a));
    for (std::size_t i = 0; i < isolated.arguments.size(); ++i) {
      if (!contains(reachable({matmul.b}), isolated.arguments[i])) packing.arguments[i] = call.arguments.back();
      if (!contains(rest.find(Op::buffer), isolated.arguments[i])) call.arguments[i] = call.arguments.back();
    }
  }

  /// What the preparations leave for later calls goes in the prepared slot, and all else shares the arena.
  void place_temporaries() {
    std::vector<Lifetime> lifetimes(homes_.size());
    for (int now = 0; now < count_of(program_.calls); ++now) {
      for (const Program::Place& place : item(program_.calls, now).arguments) {
        if (place.slot > unplaced) continue;
        Lifetime& lifetime = item(lifetimes, unplaced - place.slot);
        lifetime = {item(homes_, unplaced - place.slot).bytes, lifetime.first < 0 ? now : lifetime.first, now};
      }
    }
    std::vector<Program::Place> starts(homes_.size(), {program_.arena_slot(), 0});
    for (std::size_t i = 0; i < homes_.size(); ++i) {
      const int preparations = static_cast<int>(program_.preparations);
      if (lifetimes[i].first >= preparations || lifetimes[i].last < preparations) continue;
      starts[i] = {program_.prepared_slot(), program_.prepared_bytes};
      program_.prepared_bytes += round_up(std::exchange(lifetimes[i], {}).bytes, MemoryPlan::alignment);
    }
    const MemoryPlan memory = plan_memory(lifetimes);
    program_.arena_bytes = memory.bytes;
    for (Program::Call& call : program_.calls) {
      for (Program::Place& place : call.arguments) {
        if (place.slot > unplaced) continue;
        const Program::Place start = item(starts, unplaced - place.slot);
        place = {start.slot, start.offset + item(memory.offsets, unplaced - place.slot) + place.offset};
      }
    }
  }

  const OpenDevice& device_;
  int alignment_;  ///< of arguments, in bytes
  Schedule schedule_;
  Program program_;
  std::vector<Program::Call> every_run_;
  std::vector<Home> homes_;  ///< by buffer id, and then those of workspaces
};

/// What a program depends on besides its computation.
inline std::vector<i64> layout_key(const OpenDevice& device, const Bindings& inputs) {
  std::vector<i64> key = tuning_key(device);
  for (const auto& input : inputs) key.insert(key.end(), input->order.begin(), input->order.end());
  return key;
}

inline std::shared_ptr<const Program> plan(const OpenDevice& device, const Computation& computation,
                                           const Bindings& inputs, std::vector<bool> steady_inputs = {}) {
  const Settings& settings = current_settings();
  Conditions conditions{{}, std::move(steady_inputs), target_for(device), settings.winograd && !settings.noopt};
  conditions.product_time = product_time_on(conditions.target, settings.tf32);
  for (const auto& input : inputs) conditions.input_orders.push_back(input->order);
  return std::make_shared<const Program>(Planner(device, computation, conditions).plan());
}

inline std::shared_ptr<const Program> cached_plan(const OpenDevice& device, const Computation& computation,
                                                  const Bindings& inputs) {
  constexpr i64 most_key_words = i64{1} << 23;  // Beyond this the cache starts afresh; the kernels stay.
  std::vector<i64> key = layout_key(device, inputs);
  key.insert(key.end(), computation.words.begin(), computation.words.end());
  for (const Output& output : computation.outputs) key.insert(key.end(), {output.step, output.replaces});
  key.insert(key.end(), {count_of(computation.words), count_of(computation.outputs)});

  Engine& state = engine();
  std::unique_lock lock(state.cache_mutex);
  if (const auto known = state.programs.find(key); known != state.programs.end()) return known->second;
  lock.unlock();
  std::shared_ptr<const Program> program = plan(device, computation, inputs);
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
