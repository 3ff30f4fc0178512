// The system calls that Linux and macOS spell differently.
#pragma once

#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __APPLE__
#include <crt_externs.h>
#include <sys/sysctl.h>
#else
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <ctime>
#include <string>

#include "tinygrad/base/config.hpp"

namespace tinygrad::detail {

inline constexpr std::size_t huge_page_bytes = std::size_t{2} << 20;

inline i64 cpus_online() { return std::max<i64>(::sysconf(_SC_NPROCESSORS_ONLN), 1); }

#ifdef __APPLE__

inline constexpr bool is_macos = true;

// What libc++ builds `std::atomic::wait` on. No header declares them.
extern "C" int __ulock_wait(std::uint32_t operation, void* word, std::uint64_t value, std::uint32_t microseconds);
extern "C" int __ulock_wake(std::uint32_t operation, void* word, std::uint64_t value);
inline constexpr std::uint32_t ulock_compare_and_wait = 1;
inline constexpr std::uint32_t ulock_wake_all = 0x100;

inline void sleep_while_equal(void* word, std::uint32_t value) { __ulock_wait(ulock_compare_and_wait, word, value, 0); }
inline void wake_sleepers(void* word, int most) {
  __ulock_wake(ulock_compare_and_wait | (most > 1 ? ulock_wake_all : 0), word, 0);
}

inline u64 thread_number() {
  u64 number = 0;
  ::pthread_threadid_np(nullptr, &number);
  return number;
}

inline char** environment_block() { return *::_NSGetEnviron(); }
inline timespec time_of_last_change(const struct stat& status) { return status.st_mtimespec; }
inline void prefer_huge_pages(void* /*pages*/, std::size_t /*bytes*/) {}
inline void avoid_huge_pages(void* /*pages*/, std::size_t /*bytes*/) {}
inline void zero_in_forked_child(void* /*pages*/, std::size_t /*bytes*/) {}
inline i64 cpus_in_affinity_mask() { return cpus_online(); }

/// 0 if there is none. Some have 32 bits, which fill the low half.
inline i64 system_number(const char* name) {
  i64 number = 0;
  std::size_t bytes = sizeof number;
  return ::sysctlbyname(name, &number, &bytes, nullptr, 0) == 0 ? number : 0;
}

inline std::string system_text(const char* name) {
  char text[256] = {};
  std::size_t bytes = sizeof text - 1;
  return ::sysctlbyname(name, text, &bytes, nullptr, 0) == 0 ? text : "";
}

#else

inline constexpr bool is_macos = false;

/// Returns at once if the 32-bit word holds another value, and may return early.
inline void sleep_while_equal(void* word, std::uint32_t value) {
  ::syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, nullptr);
}
inline void wake_sleepers(void* word, int most) { ::syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, most); }

/// No other running thread of any process has the same.
inline u64 thread_number() { return static_cast<u64>(::syscall(SYS_gettid)); }

inline char** environment_block() { return environ; }
inline timespec time_of_last_change(const struct stat& status) { return status.st_mtim; }
inline void prefer_huge_pages(void* pages, std::size_t bytes) { ::madvise(pages, bytes, MADV_HUGEPAGE); }
inline void avoid_huge_pages(void* pages, std::size_t bytes) { ::madvise(pages, bytes, MADV_NOHUGEPAGE); }
inline void zero_in_forked_child(void* pages, std::size_t bytes) { ::madvise(pages, bytes, MADV_WIPEONFORK); }

inline i64 cpus_in_affinity_mask() {
  cpu_set_t mask[8];  // room for 8192 CPUs, the most that Linux supports
  return ::sched_getaffinity(0, sizeof mask, mask) == 0 ? CPU_COUNT_S(sizeof mask, mask) : cpus_online();
}

#endif

}  // namespace tinygrad::detail
