// What `realize` runs once and `jit` replays: calls of kernels, whose arguments lie in numbered slots.
// A Program never changes, and knows no device. Each run binds its own slots, so runs may overlap.
#pragma once

#include <cstdint>

#include "tinygrad/compiler/program/generated_kernel.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

enum class CallKind : std::uint8_t {
  whole_kernel,
  pack_weights,     ///< the first entry of a product, which packs B into the workspace
  multiply_packed,  ///< its other entries
  exchange,         ///< a collective from start to finish
  start_exchange,   ///< a collective that later calls overlap with
  finish_exchange,
};

constexpr bool is_exchange(CallKind kind) { return kind >= CallKind::exchange; }

/// Whether a call of this kind launches the kernel's entry number `entry`.
constexpr bool launches_entry(CallKind kind, int entry) {
  return kind == CallKind::whole_kernel || kind == (entry == 0 ? CallKind::pack_weights : CallKind::multiply_packed);
}

struct Program {
  struct Location {
    int slot;
    i64 offset;
    int buffer = -1;     ///< in which it lies, unless it is among the numbers
    i64 band_bytes = 0;  ///< by which it has moved since the call for the band before
  };
  struct Storage {
    DType dtype;
    i64 bytes;
    Location start;
  };
  struct Call {
    CallKind kind;
    int kernel;  ///< by position in `kernels`
    Vector<Location> arguments;
    int origin = 0;  ///< by position in `origins`
  };
  struct Result {
    int slot;  ///< -1 if discarded
    Ints order;
    int buffer;
  };

  /// A buffer that the preparations leave for each run. Programs share those that have one recipe and the same inputs.
  struct Prepared {
    int buffer;
    Vector<i64> recipe;  ///< says how it is made from those inputs, in words of no one program
    Vector<int> inputs;
  };

  // The slots are the inputs, then these two, then the new buffers for results and further arenas, and then the
  // prepared ones.
  int inputs = 0;
  [[nodiscard]] int arena_slot() const { return inputs; }
  [[nodiscard]] int numbers_slot() const { return inputs + 1; }
  [[nodiscard]] int first_prepared_slot() const { return numbers_slot() + 1 + new_buffer_bytes.size(); }

  GeneratedKernels kernels;  ///< each distinct one once
  [[nodiscard]] const GeneratedKernel& kernel_of(const Call& call) const { return *kernels[call.kernel]; }

  Vector<std::string> origins;  ///< such as "conv2d + relu"

  /// The first `preparation_count` calls fill the prepared buffers, which stay valid until their inputs change.
  Vector<Call> calls;
  int preparation_count = 0;
  Vector<Prepared> prepared;
  [[nodiscard]] Span<const Call> preparations() const { return Span<const Call>(calls).first(preparation_count); }
  [[nodiscard]] Span<const Call> calls_of_each_run() const { return Span<const Call>(calls).from(preparation_count); }

  Vector<Storage> buffers;  ///< the inputs first; no call need use the others
  Vector<Result> results;
  Vector<i64> new_buffer_bytes;
  Vector<int> overwritten_inputs;
  Vector<i64> numbers;  ///< which of the run's numbers goes in each word of the numbers slot
  i64 arena_bytes = 0;
  i64 scratch_bytes = 0;  ///< the most that a task needs
};

using Calls = Span<const Program::Call>;

/// Takes from the front of `calls` the kernels up to the next exchange, or else that one exchange.
inline Calls take_batch(Calls& calls) {
  int count = 1;
  while (!is_exchange(calls[0].kind) && count < calls.size() && !is_exchange(calls[count].kind)) ++count;
  const Calls batch = calls.first(count);
  calls = calls.from(count);
  return batch;
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
