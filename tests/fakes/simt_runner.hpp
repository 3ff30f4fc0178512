// Runs a grid of GPU threads on the calling thread: one group at a time, and a fiber for each thread that waits.
#pragma once

#include <cstddef>
#include <functional>
#include <string>

#include "simt.hpp"

namespace simt {

/// Fills memory that holds no value yet. It reads as NaN in every floating type.
constexpr int poison = 0xff;

/// A function that SIMT_ENTRY made, and its library.
struct Code {
  const Library* library = nullptr;
  void (*entry)(void* const* arguments) = nullptr;

  [[nodiscard]] std::size_t static_shared_bytes() const {
    return static_cast<std::size_t>(library->shared_end - library->shared_begin);
  }
};

struct Grid {
  unsigned groups = 1;
  unsigned threads = 1;
  void* const* arguments = nullptr;
  std::size_t dynamic_shared_bytes = 0;
  const void* extension = nullptr;
};

/// Returns the first fault and where it happened, or nothing. `code` is asked before each group. Launches take turns.
///
/// A warp runs as far as it can before the next one starts, and groups, warps and lanes go forwards and backwards by
/// turns, so that a missing barrier changes the result. Faults are barriers and exchanges that only some threads reach,
/// misaligned accesses, and accesses to unmapped memory.
std::string run(const Grid& grid, const std::function<Code()>& code);

// For code that kernels call while they run.
const Context& running();
[[noreturn]] void fail(const char* reason);
bool is_in_dynamic_shared(const void* address, std::size_t bytes);

/// Differs for each group that has ever run.
unsigned long long group_serial();

/// Pages whose last `alignment` bytes hold the end of the block, between two pages that fault.
class FencedBlock {
 public:
  /// Throws `std::bad_alloc`. The contents are zeros, and cost nothing until they are touched.
  FencedBlock(std::size_t bytes, std::size_t alignment);
  FencedBlock(const FencedBlock&) = delete;
  FencedBlock& operator=(const FencedBlock&) = delete;
  ~FencedBlock();

  [[nodiscard]] unsigned char* data() const { return data_; }
  [[nodiscard]] std::size_t size() const { return size_; }

 private:
  std::size_t size_;
  std::size_t mapped_bytes_ = 0;
  void* mapping_ = nullptr;
  unsigned char* data_ = nullptr;
};

}  // namespace simt
