// Runs a Program on buffers.
#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "tinygrad/engine/prepared.hpp"
#include "tinygrad/engine/transfer.hpp"

namespace tinygrad::detail {

/// What a program that is run again and again keeps from one run to the next.
struct RunCache {
  PreparedCache prepared;
  std::vector<std::unique_ptr<Sequence>> sequences;  ///< on a GPU, for each stretch after the preparations; may be null
};

inline void append_launches(std::vector<Launch>& launches, const Program::Call& call,
                            std::span<const Address> arguments) {
  const CompiledKernel& kernel = *call.kernel;
  const std::size_t end = call.entries == Program::Entries::first ? 1 : kernel.entries.size();
  for (std::size_t i = call.entries == Program::Entries::rest ? 1 : 0; i < end; ++i)
    launches.push_back({kernel.entries[i], arguments, kernel.tasks[i], static_cast<std::size_t>(kernel.scratch_bytes),
                        kernel.threads});
}

inline bool is_timed() { return engine().profiling.load(std::memory_order_relaxed) || current_settings().debug >= 2; }

/// The collectives of one run that are under way.
class Exchanges {
 public:
  /// A profile gets the time that the caller waits.
  void perform(Device& device, const Program::Call& call, const Bindings& slots) {
    const auto start = std::chrono::steady_clock::now();
    const Program::Place& place = call.arguments[0];
    if (call.entries != Program::Entries::rest) {
      Group* const group = engine().group;
      ensure(group != nullptr, "a collective runs only in a job of several ranks");
      started_[place.buffer] =
          group->start(*call.kernel->collective, device, item(slots, place.slot)->address(place.offset),
                       call.entries == Program::Entries::first);
    }
    if (call.entries == Program::Entries::first) return;
    started_.extract(place.buffer).mapped()->finish();
    if (is_timed()) report_time(call.kernel, device, seconds_since(start));
  }

 private:
  std::map<int, std::unique_ptr<Exchange>> started_;  ///< by buffer
};

inline void launch_kernels(Device& device, Calls calls, const Bindings& slots, Sequence* sequence) {
  Engine& state = engine();
  const bool timed = is_timed();
  std::size_t places = 0;
  for (const Program::Call& call : calls) places += call.arguments.size();
  std::vector<Address> addresses;
  addresses.reserve(places);  // The launches point into it.
  std::vector<Launch> launches;
  launches.reserve(calls.size());
  Counters done;
  for (const Program::Call& call : calls) {
    for (const Program::Place& place : call.arguments)
      addresses.push_back(item(slots, place.slot)->address(place.offset));
    append_launches(launches, call, std::span(addresses).last(call.arguments.size()));
    if (timed) report_time(call.kernel, device, device.time(std::exchange(launches, {})));
    if (call.entries == Program::Entries::first) continue;
    ++done.kernels;
    done.flops += call.kernel->flops;
    done.bytes += call.kernel->bytes;
  }
  if (sequence != nullptr && !timed) {
    sequence->launch(launches);
  } else {
    for (const Launch& launch : launches) device.launch(launch);
  }
  state.kernels_run.fetch_add(done.kernels, std::memory_order_relaxed);
  state.flops.fetch_add(done.flops, std::memory_order_relaxed);
  state.bytes.fetch_add(done.bytes, std::memory_order_relaxed);
}

inline void launch_calls(Device& device, Calls calls, const Bindings& slots, const RunCache* cache) {
  Exchanges exchanges;
  for (std::size_t position = 0; !calls.empty(); ++position) {
    const Calls stretch = take_stretch(calls);
    if (stretch[0].kernel->collective) {
      exchanges.perform(device, stretch[0], slots);
    } else {
      const bool has_sequences = cache != nullptr && !cache->sequences.empty();
      launch_kernels(device, stretch, slots, has_sequences ? cache->sequences[position].get() : nullptr);
    }
  }
}

/// Returns a buffer for each result. The caller has made sure that nothing else reads the overwritten inputs.
/// All memory is taken before the first launch, so running out of it changes nothing. A program with
/// preparations needs a `cache`.
inline Bindings run(const OpenDevice& device, const Program& program, Bindings slots, std::span<const u64> numbers,
                    RunCache* cache = nullptr) {
  slots.reserve(slots.size() + 3 + program.new_buffer_bytes.size());
  std::vector<u64> words;
  for (const i64 number : program.numbers) words.push_back(item(numbers, number));
  slots.push_back(program.arena_bytes > 0 ? new_buffer(device, program.arena_bytes) : nullptr);
  const bool has_preparations = cache != nullptr && program.preparations > 0;
  const std::shared_ptr<Buffer> prepared = has_preparations ? cache->prepared.find(program, slots) : nullptr;
  const bool prepares = has_preparations && !prepared;
  slots.push_back(prepares ? new_buffer(device, program.prepared_bytes) : prepared);
  slots.push_back(words.empty() ? nullptr : uploaded(device, words.data(), count_of(words) * i64{sizeof(u64)}));
  for (const i64 bytes : program.new_buffer_bytes) slots.push_back(new_buffer(device, bytes));

  Bindings results;
  for (const Program::Result& result : program.results) {
    std::shared_ptr<Buffer> buffer = result.slot < 0 ? nullptr : item(slots, result.slot);
    results.push_back(buffer && buffer->may_change ? copy_of(*buffer, device) : buffer);
  }

  if (program.scratch_bytes > 0) device.runtime->reserve_scratch(static_cast<std::size_t>(program.scratch_bytes));
  const std::span calls(program.calls);
  if (prepares) launch_calls(*device.runtime, calls.first(program.preparations), slots, nullptr);
  launch_calls(*device.runtime, calls.subspan(program.preparations), slots, cache);

  if (prepares) cache->prepared.keep(program, slots, item(slots, program.prepared_slot()));
  for (const i64 input : program.overwritten_inputs) item(slots, input)->version = next_serial();
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (results[i] && results[i]->order != program.results[i].order) results[i]->order = program.results[i].order;
  }
  return results;
}

}  // namespace tinygrad::detail
