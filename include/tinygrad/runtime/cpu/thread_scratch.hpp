// Working memory for tasks: one block per thread, which only grows and is freed when its thread ends.
#pragma once

#include <pthread.h>
#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <new>

#include "tinygrad/base/error.hpp"
#include "tinygrad/runtime/cpu/host_memory.hpp"

namespace tinygrad::detail {

/// Uses a POSIX key because a `thread_local` would be gone by the time static destructors run, and they may launch.
class ThreadScratch {
 public:
  ThreadScratch() {
    if (::pthread_key_create(&key_, &unmap) != 0) fail("CPU", "the process has no thread-specific key left");
  }
  ThreadScratch(const ThreadScratch&) = delete;
  ThreadScratch& operator=(const ThreadScratch&) = delete;
  ~ThreadScratch() {
    unmap(::pthread_getspecific(key_));
    ::pthread_key_delete(key_);
  }

  /// The calling thread's block, at least `bytes` long and aligned to a cache line; null when there is no room.
  [[nodiscard]] void* reserve(std::size_t bytes) const noexcept {
    auto* header = static_cast<Header*>(::pthread_getspecific(key_));
    if (header == nullptr || header->usable_bytes < bytes) header = replace(header, bytes);
    return header == nullptr ? nullptr : header + 1;
  }

 private:
  struct alignas(cache_line_bytes) Header {
    std::size_t usable_bytes;
  };

  TINYGRAD_OUTLINE Header* replace(Header* old, std::size_t bytes) const noexcept {
    if (bytes > PTRDIFF_MAX) return nullptr;
    const std::size_t mapped_bytes = whole_pages(sizeof(Header) + bytes);
    char* const pages = map_pages(mapped_bytes);
    if (pages == nullptr) return nullptr;
    auto* header = new (pages) Header{mapped_bytes - sizeof(Header)};
    const bool stored = ::pthread_setspecific(key_, header) == 0;
    unmap(stored ? old : header);
    return stored ? header : nullptr;
  }

  static void unmap(void* header) {
    if (header != nullptr) ::munmap(header, sizeof(Header) + static_cast<Header*>(header)->usable_bytes);
  }

  pthread_key_t key_{};
};

}  // namespace tinygrad::detail
