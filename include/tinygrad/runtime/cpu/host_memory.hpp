// Host memory: blocks for tensors, and whole pages for code and scratch.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdlib>

#include "tinygrad/base/error.hpp"
#include "tinygrad/base/system.hpp"

namespace tinygrad::detail {

inline constexpr std::size_t cache_line_bytes = 64;

constexpr std::size_t aligned_size(std::size_t bytes, std::size_t alignment) {
  return (bytes + alignment - 1) / alignment * alignment;
}

inline std::size_t whole_pages(std::size_t bytes) {
  return aligned_size(bytes, static_cast<std::size_t>(::sysconf(_SC_PAGESIZE)));
}

/// Zero-filled and writable; null when there is no room.
inline char* map_pages(std::size_t bytes) {
  void* pages = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return pages == MAP_FAILED ? nullptr : static_cast<char*>(pages);
}

/// Owns zero-filled pages.
class MappedPages {
 public:
  explicit MappedPages(std::size_t bytes) : data_(map_pages(bytes)), bytes_(bytes) {
    if (data_ == nullptr) fail("CPU", "out of memory: needs ", bytes, " bytes");
  }
  MappedPages(const MappedPages&) = delete;
  MappedPages& operator=(const MappedPages&) = delete;
  ~MappedPages() { ::munmap(data_, bytes_); }

  [[nodiscard]] char* data() const { return data_; }

 private:
  char* data_;
  std::size_t bytes_;
};

/// The system backs only aligned ranges with huge pages, so this maps more than it needs and cuts off both ends.
inline void* map_huge_pages(std::size_t bytes) {
  const std::size_t kept = whole_pages(bytes);
  char* const pages = map_pages(kept + huge_page_bytes);
  if (pages == nullptr) return nullptr;
  const auto start = reinterpret_cast<std::uintptr_t>(pages);
  const std::size_t lead = aligned_size(start, huge_page_bytes) - start;
  if (lead != 0) ::munmap(pages, lead);
  ::munmap(pages + lead + kept, huge_page_bytes - lead);
  prefer_huge_pages(pages + lead, kept);
  return pages + lead;
}

/// Blocks that all began on a huge page would compete for the same cache sets, so they start at staggered offsets.
inline constexpr std::size_t stagger_steps = 16;
inline constexpr std::size_t stagger_bytes = 4096 + 5 * cache_line_bytes;

/// Aligned to a cache line; null when there is no room.
inline void* allocate_host_block(std::size_t bytes) {
  if (bytes > PTRDIFF_MAX) return nullptr;
  if (bytes >= huge_page_bytes) {
    static std::atomic<std::size_t> blocks{0};
    char* const pages = static_cast<char*>(map_huge_pages(bytes + stagger_steps * stagger_bytes));
    return pages == nullptr ? nullptr : pages + blocks++ % stagger_steps * stagger_bytes;
  }
  return std::aligned_alloc(cache_line_bytes, aligned_size(bytes == 0 ? 1 : bytes, cache_line_bytes));
}

inline void release_host_block(void* block, std::size_t bytes) noexcept {
  if (block == nullptr) return;
  if (bytes >= huge_page_bytes) {
    ::munmap(static_cast<char*>(block) - reinterpret_cast<std::uintptr_t>(block) % huge_page_bytes,
             bytes + stagger_steps * stagger_bytes);
  } else {
    std::free(block);
  }
}

}  // namespace tinygrad::detail
