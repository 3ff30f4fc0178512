// What `realize` runs once and `jit` replays: kernels, their arguments as places in numbered slots, and one arena.
// A Program never changes. Each run binds its own slots, so runs may overlap.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tinygrad/base/collective.hpp"
#include "tinygrad/base/ints.hpp"
#include "tinygrad/runtime/device.hpp"

namespace tinygrad::detail {

struct CompiledKernel {
  struct Argument {
    DType dtype;
    i64 bytes;
    bool is_written;
  };

  std::string name;  ///< its form and extents
  std::vector<Argument> arguments;
  std::vector<Entry> entries;
  std::vector<i64> tasks;  ///< for each entry
  int threads = 1;
  i64 scratch_bytes = 0;
  i64 workspace_bytes = 0;  ///< if above 0, one more argument, which the first entry fills
  i64 flops = 0;
  i64 bytes = 0;
  std::optional<Collective>
      collective;  ///< in place of entries. The `first` of a call starts it, the `rest` finishes it.
};

struct Program {
  struct Place {
    int slot;
    i64 offset;
    int buffer = -1;  ///< in which it lies, unless it is among the numbers
  };
  struct Storage {
    DType dtype;
    i64 bytes;
    Place start;
  };
  enum class Entries : std::uint8_t { every, first, rest };
  struct Call {
    const CompiledKernel* kernel;  ///< lives as long as the process
    std::vector<Place> arguments;
    Entries entries = Entries::every;
  };
  struct Result {
    int slot;  ///< -1 if discarded
    Ints order;
    int buffer;
  };

  // The slots are the inputs, then these three, then the new buffers for results.
  int inputs = 0;
  [[nodiscard]] int arena_slot() const { return inputs; }
  [[nodiscard]] int prepared_slot() const { return inputs + 1; }
  [[nodiscard]] int numbers_slot() const { return inputs + 2; }

  /// The first `preparations` calls fill the prepared slot, which stays valid while the steady inputs do not change.
  std::vector<Call> calls;
  std::size_t preparations = 0;
  std::vector<i64> steady_inputs;

  std::vector<Storage> buffers;  ///< the inputs first; no call need use the others
  std::vector<Result> results;
  std::vector<i64> new_buffer_bytes;
  std::vector<i64> overwritten_inputs;
  std::vector<i64> numbers;  ///< which of the run's numbers goes in each word of the numbers slot
  i64 arena_bytes = 0;
  i64 prepared_bytes = 0;
  i64 scratch_bytes = 0;  ///< the most that a task needs
};

using Calls = std::span<const Program::Call>;

/// Takes from the front of `calls` the kernels up to the next collective, or else that one collective.
inline Calls take_stretch(Calls& calls) {
  const auto next = std::find_if(calls.begin(), calls.end(),
                                 [](const Program::Call& call) { return call.kernel->collective.has_value(); });
  const Calls stretch = calls.first(std::max<std::size_t>(static_cast<std::size_t>(next - calls.begin()), 1));
  calls = calls.subspan(stretch.size());
  return stretch;
}

}  // namespace tinygrad::detail
