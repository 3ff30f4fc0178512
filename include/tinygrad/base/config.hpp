// How the library is built: header-only by default, or with the engine compiled once.
#pragma once

#include <cstdint>

// One copy per process, however many shared libraries include the header.
#define TINYGRAD_SHARED __attribute__((visibility("default")))

// Marks the engine's entry points. Target tinygrad::compiled defines TINYGRAD_SEPARATE_COMPILATION.
#ifdef TINYGRAD_SEPARATE_COMPILATION
#define TINYGRAD_API TINYGRAD_SHARED
#else
#define TINYGRAD_API inline
#endif

// For code that builds graphs or kernels: inlining it everywhere would cost build time and win nothing.
#define TINYGRAD_OUTLINE __attribute__((noinline))

namespace tinygrad::detail {

using i64 = std::int64_t;
using u64 = std::uint64_t;

}  // namespace tinygrad::detail
