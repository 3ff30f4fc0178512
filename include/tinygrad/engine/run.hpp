// Runs a Program on buffers.
#pragma once

#include <chrono>
#include <cstdio>
#include <memory>
#include <span>
#include <vector>

#include "tinygrad/engine/prepared.hpp"
#include "tinygrad/engine/state.hpp"

namespace tinygrad::detail {

inline std::shared_ptr<Buffer> new_buffer(i64 bytes, const Ints& order = {}) {
  return std::make_shared<Buffer>(engine().pool, bytes, order);
}

inline std::shared_ptr<Buffer> uploaded(const void* data, i64 bytes, const Ints& order = {}) {
  std::shared_ptr<Buffer> buffer = new_buffer(bytes, order);
  if (bytes > 0) engine().device->upload(buffer->address(), data, static_cast<std::size_t>(bytes));
  return buffer;
}

inline std::shared_ptr<Buffer> copy_of(const Buffer& original) {
  std::shared_ptr<Buffer> copy = new_buffer(original.bytes(), original.order);
  if (copy->bytes() > 0)
    engine().device->copy(copy->address(), original.address(), static_cast<std::size_t>(copy->bytes()));
  return copy;
}

inline void launch(const Program::Call& call, std::span<const Address> arguments) {
  const CompiledKernel& kernel = *call.kernel;
  const std::size_t end = call.entries == Program::Entries::first ? 1 : kernel.entries.size();
  for (std::size_t i = call.entries == Program::Entries::rest ? 1 : 0; i < end; ++i) {
    engine().device->launch(
        {kernel.entries[i], arguments, kernel.tasks[i], static_cast<std::size_t>(kernel.scratch_bytes)});
  }
}

inline double seconds_to_launch(const Program::Call& call, std::span<const Address> arguments) {
  engine().device->wait();
  const auto start = std::chrono::steady_clock::now();
  launch(call, arguments);
  engine().device->wait();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

inline void launch_timed(const Program::Call& call, std::span<const Address> arguments) {
  const CompiledKernel& kernel = *call.kernel;
  Engine& state = engine();
  const double seconds = seconds_to_launch(call, arguments);
  if (current_settings().debug >= 2) std::fputs(Timings::format({&kernel, 1, seconds}).c_str(), stderr);
  const std::lock_guard lock(state.profile_mutex);
  for (Timings* profile : state.profiles) profile->add(kernel, seconds);
}

/// Returns a buffer for each result. The caller has made sure that nothing else reads the overwritten inputs.
/// All memory is taken before the first launch, so running out of it changes nothing.
inline Bindings run(const Program& program, Bindings slots, std::span<const u64> numbers,
                    PreparedCache* cache = nullptr) {
  Engine& state = engine();
  slots.reserve(slots.size() + 3 + program.new_buffer_bytes.size());
  std::vector<u64> words;
  for (const i64 number : program.numbers) words.push_back(item(numbers, number));
  slots.push_back(program.arena_bytes > 0 ? new_buffer(program.arena_bytes) : nullptr);
  const std::shared_ptr<Buffer> prepared = program.preparations > 0 ? cache->find(program, slots) : nullptr;
  const std::span calls = std::span(program.calls).subspan(prepared ? program.preparations : 0);
  slots.push_back(prepared || program.preparations == 0 ? prepared : new_buffer(program.prepared_bytes));
  slots.push_back(words.empty() ? nullptr : uploaded(words.data(), count_of(words) * i64{sizeof(u64)}));
  for (const i64 bytes : program.new_buffer_bytes) slots.push_back(new_buffer(bytes));

  Bindings results;
  for (const Program::Result& result : program.results) {
    std::shared_ptr<Buffer> buffer = result.slot < 0 ? nullptr : item(slots, result.slot);
    results.push_back(buffer && buffer->may_change ? copy_of(*buffer) : buffer);
  }

  const bool timed = state.profiling.load(std::memory_order_relaxed) || current_settings().debug >= 2;
  std::vector<Address> arguments;
  i64 kernels = 0;
  i64 flops = 0;
  i64 bytes = 0;
  for (const Program::Call& call : calls) {
    arguments.clear();
    for (const Program::Place& place : call.arguments)
      arguments.push_back(item(slots, place.slot)->address(place.offset));
    (timed ? launch_timed : launch)(call, arguments);
    if (call.entries == Program::Entries::first) continue;
    ++kernels;
    flops += call.kernel->flops;
    bytes += call.kernel->bytes;
  }
  state.kernels_run.fetch_add(kernels, std::memory_order_relaxed);
  state.flops.fetch_add(flops, std::memory_order_relaxed);
  state.bytes.fetch_add(bytes, std::memory_order_relaxed);

  if (program.preparations > 0 && !prepared) cache->keep(program, slots, item(slots, program.prepared_slot()));
  for (const i64 input : program.overwritten_inputs) item(slots, input)->version = next_serial();
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (results[i] && results[i]->order != program.results[i].order) results[i]->order = program.results[i].order;
  }
  return results;
}

}  // namespace tinygrad::detail
