// From a computation to a Program: schedule it, build its kernels and place its buffers. Cached by structure.
#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <memory>
#include <vector>

#include "tinygrad/compiler/schedule/memory.hpp"
#include "tinygrad/compiler/schedule/schedule.hpp"
#include "tinygrad/engine/kernels.hpp"
#include "tinygrad/runtime/compile_each.hpp"

namespace tinygrad::detail {

class Planner {
 public:
  /// Gives each kernel the form in which it is called.
  using KernelMaker = std::function<const CompiledKernel&(const IsolatedKernel&)>;

  Planner(const Computation& computation, const Conditions& conditions, KernelMaker make_kernel)
      : make_kernel_(std::move(make_kernel)),
        alignment_(conditions.target.is_gpu() ? access_bytes : 1),
        schedule_(make_schedule(computation, conditions)) {
    program_.inputs = count_of(conditions.input_orders);
    for (const Node buffer : schedule_.buffers) {
      add_buffer(buffer.dtype(), buffer_bytes(buffer),
                 buffer_id(buffer) < program_.inputs ? buffer_id(buffer) : unplaced);
    }
    for (int input = 0; input < count_of(conditions.steady_inputs); ++input) {
      if (item(conditions.steady_inputs, input)) program_.steady_inputs.push_back(input);
    }
    for (std::size_t i = 0; i < computation.outputs.size(); ++i) {
      const StoredTensor& output = schedule_.outputs[i];
      program_.results.push_back(
          {computation.outputs[i].discarded ? -1 : slot_for(output.buffer), output.order, buffer_id(output.buffer)});
    }
  }

  Program plan() && {
    ProgressLine progress(current_settings().beam > 0 ? "tuning kernels" : "writing kernels", schedule_.kernels.size());
    for (const Kernel& kernel : schedule_.kernels) {
      add_calls(kernel);
      progress.advance();
    }
    program_.preparations = program_.calls.size();
    append_with_overlap(every_run_);
    place_temporaries();
    return std::move(program_);
  }

 private:
  /// The slot of a temporary, until memory is planned.
  static constexpr int unplaced = -1;

  int add_buffer(DType dtype, i64 bytes, int slot = unplaced) {
    const int id = count_of(program_.buffers);
    program_.buffers.push_back({dtype, bytes, {slot, 0, id}});
    return id;
  }

  int slot_for(Node buffer) {
    Program::Storage& storage = item(program_.buffers, buffer_id(buffer));
    if (storage.start.slot == unplaced) {
      program_.new_buffer_bytes.push_back(storage.bytes);
      storage.start.slot = program_.numbers_slot() + count_of(program_.new_buffer_bytes);
    }
    return storage.start.slot;
  }

  [[nodiscard]] Program::Place place_in(int buffer, i64 offset = 0) const {
    const Program::Place& start = item(program_.buffers, buffer).start;
    return {start.slot, start.offset + offset, buffer};
  }

  void add_calls(const Kernel& kernel) {
    const IsolatedKernel isolated(kernel, alignment_);
    Program::Call call{&make_kernel_(isolated), {}};
    program_.scratch_bytes = std::max(program_.scratch_bytes, call.kernel->scratch_bytes);
    for (const auto [buffer, offset] : isolated.buffers) call.arguments.push_back(place_in(buffer_id(buffer), offset));
    if (!isolated.numbers.empty()) {
      while (count_of(program_.numbers) * i64{sizeof(u64)} % alignment_ != 0)
        program_.numbers.push_back(isolated.numbers[0]);
      call.arguments.push_back({program_.numbers_slot(), count_of(program_.numbers) * i64{sizeof(u64)}});
      program_.numbers.insert(program_.numbers.end(), isolated.numbers.begin(), isolated.numbers.end());
    }
    if (call.kernel->workspace_bytes > 0) {
      call.arguments.push_back(place_in(add_buffer(call.kernel->arguments.back().dtype, call.kernel->workspace_bytes)));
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

  /// A collective starts where it was scheduled, and finishes only before the first call that uses its buffer.
  void append_with_overlap(const std::vector<Program::Call>& calls) {
    std::vector<Program::Call> under_way;
    const auto finish = [&](const auto& is_due) {
      for (const Program::Call& started : under_way) {
        if (!is_due(started)) continue;
        Program::Call& last = program_.calls.back();
        if (last.kernel == started.kernel) {
          last.entries = Program::Entries::every;
        } else {
          program_.calls.push_back({started.kernel, started.arguments, Program::Entries::rest});
        }
      }
      std::erase_if(under_way, is_due);
    };
    for (const Program::Call& call : calls) {
      finish([&](const Program::Call& started) {
        return std::any_of(call.arguments.begin(), call.arguments.end(),
                           [&](const Program::Place& place) { return place.buffer == started.arguments[0].buffer; });
      });
      program_.calls.push_back(call);
      if (!call.kernel->collective) continue;
      program_.calls.back().entries = Program::Entries::first;
      under_way.push_back(call);
    }
    finish([](const Program::Call& /*started*/) { return true; });
  }

  /// What the preparations leave for later calls goes in the prepared slot, and all else shares the arena.
  void place_temporaries() {
    std::vector<Lifetime> lifetimes(program_.buffers.size());
    for (int now = 0; now < count_of(program_.calls); ++now) {
      for (const Program::Place& place : item(program_.calls, now).arguments) {
        if (place.slot != unplaced) continue;
        Lifetime& lifetime = item(lifetimes, place.buffer);
        lifetime = {item(program_.buffers, place.buffer).bytes, lifetime.first < 0 ? now : lifetime.first, now};
      }
    }
    for (int id = 0; id < count_of(lifetimes); ++id) {
      const int preparations = static_cast<int>(program_.preparations);
      Lifetime& lifetime = item(lifetimes, id);
      if (lifetime.first >= preparations || lifetime.last < preparations) continue;
      item(program_.buffers, id).start = {program_.prepared_slot(), program_.prepared_bytes, id};
      program_.prepared_bytes += round_up(std::exchange(lifetime, {}).bytes, MemoryPlan::alignment);
    }
    const MemoryPlan memory = plan_memory(lifetimes);
    program_.arena_bytes = memory.bytes;
    for (Program::Storage& storage : program_.buffers) {
      Program::Place& start = storage.start;
      if (start.slot == unplaced) start = {program_.arena_slot(), item(memory.offsets, start.buffer), start.buffer};
    }
    for (Program::Call& call : program_.calls) {
      for (Program::Place& place : call.arguments) {
        if (place.slot == unplaced) place = place_in(place.buffer, place.offset);
      }
    }
  }

  KernelMaker make_kernel_;
  int alignment_;  ///< of arguments, in bytes
  Schedule schedule_;
  Program program_;
  std::vector<Program::Call> every_run_;
};

/// What a program depends on besides its computation.
inline std::vector<i64> layout_key(const OpenDevice& device, const Bindings& inputs) {
  std::vector<i64> key = tuning_key(device);
  for (const auto& input : inputs) key.insert(key.end(), input->order.begin(), input->order.end());
  return key;
}

/// All but what is said of the inputs.
inline Conditions conditions_on(const OpenDevice& device) {
  const Settings& settings = current_settings();
  const Target& target = target_for(device);
  return {{}, {}, target, settings.winograd && !settings.noopt, product_time_on(target, settings.tf32)};
}

inline std::shared_ptr<const Program> plan(const OpenDevice& device, const Computation& computation,
                                           const Bindings& inputs, std::vector<bool> steady_inputs = {}) {
  const auto start = std::chrono::steady_clock::now();
  Conditions conditions = conditions_on(device);
  conditions.steady_inputs = std::move(steady_inputs);
  for (const auto& input : inputs) conditions.input_orders.push_back(input->order);
  KernelBatch batch(device);
  Program program = Planner(computation, conditions, std::bind_front(&KernelBatch::add, &batch)).plan();
  batch.build(program.calls);
  report_time(nullptr, *device.runtime, seconds_since(start));
  return std::make_shared<const Program>(std::move(program));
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
