// The version, and how the library is built: header-only by default, or with the engine compiled once.
#pragma once

#include <cstdint>

// CMakeLists.txt reads these.
#define TINYGRAD_VERSION_MAJOR 0
#define TINYGRAD_VERSION_MINOR 1
#define TINYGRAD_VERSION_PATCH 0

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

// For one-line forwarders, which would otherwise each be a function in a build that does not optimise.
#define TINYGRAD_INLINE __attribute__((always_inline))

// Code between these is barely optimised in a header-only build, because it runs too seldom to repay the build time.
// They enclose all but the includes of each header in the folders that tests/project/layers.cmake calls cold.
#if defined(TINYGRAD_SEPARATE_COMPILATION) || !defined(__OPTIMIZE__) || defined(__OPTIMIZE_SIZE__)
#define TINYGRAD_BEGIN_COLD
#define TINYGRAD_END_COLD
#elif defined(__clang__)
#define TINYGRAD_BEGIN_COLD _Pragma("clang optimize off")
#define TINYGRAD_END_COLD _Pragma("clang optimize on")
#else
#define TINYGRAD_BEGIN_COLD _Pragma("GCC push_options") _Pragma("GCC optimize(\"Og\")")
#define TINYGRAD_END_COLD _Pragma("GCC pop_options")
#endif

namespace tinygrad::detail {

using i64 = std::int64_t;
using u64 = std::uint64_t;

}  // namespace tinygrad::detail
