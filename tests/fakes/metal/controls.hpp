// What a test can read and set in the Metal fake, while no other thread uses it.
#pragma once

#include <cstdint>

namespace metal_fake {

/// The library exports one, as `metal_fake_controls`.
struct Controls {
  std::int64_t references = 0;  ///< to all objects, so 0 when none is alive
  std::int64_t autoreleases_without_pool = 0;
  std::int64_t commits = 0;
  std::int64_t waits = 0;  ///< for a command buffer that had not run

  std::uint64_t memory_bytes = std::uint64_t{4} << 30;  ///< of each GPU; a buffer may take half
  std::uint64_t pipeline_threads = 1024;                ///< lower, as if kernels needed many registers
  bool has_math_modes = true;                           ///< as from macOS 15 on
  bool runs_at_commit = false;                          ///< instead of at a wait
  bool times_out_once = false;
};

}  // namespace metal_fake
