// What a program knows of a kernel: how to call it, what it costs, and its source.
#pragma once

#include <cstdint>
#include <string>

#include "tinygrad/base/collective.hpp"
#include "tinygrad/base/ints.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

struct GeneratedKernel {
  enum class Role : std::uint8_t {
    tensor,     ///< a part of one of the schedule's buffers
    numbers,    ///< the run's numbers that the kernel uses, a word each
    workspace,  ///< memory that the first entry fills for the others
  };

  struct Argument {
    Role role;
    DType dtype;
    i64 bytes;
    bool is_written;
  };

  /// A function of the source that is launched.
  struct EntryPoint {
    std::string name;
    i64 tasks;
  };

  std::string name;  ///< its form and extents
  Vector<Argument> arguments;
  Vector<EntryPoint> entries;  ///< in the order of their launches
  int threads = 1;
  Ints workspace_format;
  i64 scratch_bytes = 0;
  i64 flops = 0;
  i64 bytes = 0;
  std::string source;
  Optional<Collective> collective;  ///< in place of entries and source

  /// Null if it needs none.
  [[nodiscard]] const Argument* workspace() const {
    return arguments.back().role == Role::workspace ? &arguments.back() : nullptr;
  }
};

using GeneratedKernels = Vector<Ref<const GeneratedKernel>>;

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
