// Runs a Program on buffers.
#pragma once

#include <chrono>
#include <memory>
#include <span>
#include <utility>

#include "tinygrad/compiler/program/dependencies.hpp"
#include "tinygrad/engine/running/prepared.hpp"
#include "tinygrad/engine/running/transfer.hpp"

namespace tinygrad::detail {

/// What a program that is run again and again keeps from one run to the next.
struct RunCache {
  PreparedCache prepared;
  StableVector<std::unique_ptr<Sequence>> sequences;  ///< on a GPU, for each batch of each run's calls; may be null

  void make_sequences(Device& device, const Program& program) {
    for (Calls rest = program.calls_of_each_run(); !rest.empty();) {
      const Calls batch = take_batch(rest);
      const Vector<Vector<int>> waits = dependencies_of(program, batch);
      Dependencies dependencies(static_cast<std::size_t>(waits.size()));
      for (int i = 0; i < waits.size(); ++i) item(dependencies, i) = standard_vector(waits[i]);
      sequences.emplace_back(batch.size() > 1 ? device.make_sequence(dependencies) : nullptr);
    }
  }
};

/// Launches the calls of one run, whose slots are bound.
class Launcher {
 public:
  Launcher(Device& device, const Executable& executable, const Bindings& slots)
      : device_(device), executable_(executable), slots_(slots) {}

  void launch(Calls calls, const RunCache* cache) {
    for (int position = 0; !calls.empty(); ++position) {
      const Calls batch = take_batch(calls);
      if (is_exchange(batch[0].kind)) {
        exchange(batch[0]);
      } else {
        const bool has_sequences = cache != nullptr && !cache->sequences.empty();
        launch_kernels(batch, has_sequences ? cache->sequences[position].get() : nullptr);
      }
    }
  }

 private:
  [[nodiscard]] Address address_of(const Program::Location& argument) const {
    return slots_[argument.slot]->address(argument.offset);
  }

  [[nodiscard]] TimedCall timed(const Program::Call& call) const {
    const Program& program = executable_.program;
    return {&program.kernel_of(call), program.origins[call.origin], call.kind == CallKind::pack_weights};
  }

  void launch_kernels(Calls calls, Sequence* sequence) {
    int arguments = 0;
    for (const Program::Call& call : calls) arguments += call.arguments.size();
    Vector<Address> addresses;
    addresses.reserve(arguments);  // The launches point into it.
    Vector<Launch> launches;
    launches.reserve(calls.size());
    Counters done;
    for (const Program::Call& call : calls) {
      const LoadedKernel& kernel = *executable_.kernels[call.kernel];
      for (const Program::Location& argument : call.arguments) addresses.push_back(address_of(argument));
      kernel.append_launches(launches, call.kind, Span<const Address>(addresses).last(call.arguments.size()));
      if (is_timed_) {
        report_time(timed(call), device_, device_.time(launches));
        launches.clear();
      }
      if (call.kind == CallKind::pack_weights) continue;
      ++done.kernels;
      done.flops += kernel.generated->flops;
      done.bytes += kernel.generated->bytes;
    }
    if (sequence != nullptr && !is_timed_) {
      sequence->launch(launches);
    } else {
      for (const Launch& each : launches) device_.launch(each);
    }
    Engine& state = engine();
    state.kernels_run.fetch_add(done.kernels, std::memory_order_relaxed);
    state.flops.fetch_add(done.flops, std::memory_order_relaxed);
    state.bytes.fetch_add(done.bytes, std::memory_order_relaxed);
  }

  /// A profile gets the time that the caller waits.
  void exchange(const Program::Call& call) {
    const auto start = std::chrono::steady_clock::now();
    const GeneratedKernel& kernel = executable_.program.kernel_of(call);
    std::unique_ptr<Exchange>& under_way = exchanges_[call.arguments[0].buffer];
    if (call.kind != CallKind::finish_exchange) {
      Group* const group = engine().group;
      ensure(group != nullptr, "a collective runs only in a job of several ranks");
      const bool overlaps = call.kind == CallKind::start_exchange;
      under_way = group->start(*kernel.collective, device_, address_of(call.arguments[0]), overlaps);
      if (overlaps) return;
    }
    std::exchange(under_way, nullptr)->finish();
    if (is_timed_) report_time(timed(call), device_, seconds_since(start));
  }

  Device& device_;
  const Executable& executable_;
  const Bindings& slots_;
  bool is_timed_ = engine().profiling.load(std::memory_order_relaxed) || current_settings().debug >= 2;
  HashMap<int, std::unique_ptr<Exchange>> exchanges_;  ///< by buffer
};

/// Empty if the program takes no numbers.
inline Ref<Buffer> numbers_buffer(const OpenDevice& device, const Program& program, Span<const u64> numbers) {
  if (program.numbers.empty()) return {};
  Vector<u64> words;
  for (const i64 number : program.numbers) words.push_back(numbers[number]);
  return uploaded(device, words.data(), words.size() * i64{sizeof(u64)});
}

/// Returns a buffer for each result. The caller has made sure that nothing else reads the overwritten inputs.
/// All memory is taken before the first launch, so running out of it changes nothing. A program with
/// preparations needs a `cache`.
inline Bindings run(const OpenDevice& device, const Executable& executable, Bindings slots, Span<const u64> numbers,
                    RunCache* cache = nullptr) {
  const Program& program = executable.program;
  slots.reserve(program.first_prepared_slot() + program.prepared.size());
  slots.push_back(program.arena_bytes > 0 ? new_buffer(device, program.arena_bytes) : Ref<Buffer>());
  slots.push_back(numbers_buffer(device, program, numbers));
  for (const i64 bytes : program.new_buffer_bytes) slots.push_back(new_buffer(device, bytes));
  if (!program.prepared.empty()) slots.append(cache->prepared.find(program, slots, device.prepared));
  const bool prepares = slots.size() < program.first_prepared_slot() + program.prepared.size();
  for (int i = 0; prepares && i < program.prepared.size(); ++i)
    slots.push_back(new_buffer(device, program.buffers[program.prepared[i].buffer].bytes));

  Bindings results;
  for (const Program::Result& result : program.results) {
    Ref<Buffer>& buffer = results.push_back(result.slot < 0 ? Ref<Buffer>() : slots[result.slot]);
    if (buffer && buffer->may_change) buffer = copy_of(*buffer, device);
  }

  if (program.scratch_bytes > 0) device.runtime->reserve_scratch(static_cast<std::size_t>(program.scratch_bytes));
  Launcher launcher(*device.runtime, executable, slots);
  if (prepares) launcher.launch(program.preparations(), nullptr);
  launcher.launch(program.calls_of_each_run(), cache);

  if (prepares) cache->prepared.keep(program, slots, device.prepared);
  for (const int input : program.overwritten_inputs) slots[input]->version = next_serial();
  for (int i = 0; i < results.size(); ++i) {
    if (results[i] && results[i]->order != program.results[i].order) results[i]->order = program.results[i].order;
  }
  return results;
}

}  // namespace tinygrad::detail
