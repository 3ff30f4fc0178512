// Shared ranges of bytes, and a cursor that cannot read past the end of one.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>

#include "tinygrad/base/error.hpp"
#include "tinygrad/base/system.hpp"

namespace tinygrad::detail::io {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && sizeof(std::size_t) == sizeof(u64),
              "tinygrad's file formats need a little-endian 64-bit host");

/// Read-only memory that lives as long as any slice of it.
struct Bytes {
  std::shared_ptr<const std::byte> data;
  u64 size = 0;
  bool is_mapped = false;  ///< from a file, so a page that is let go comes back when it is next read

  std::string_view view() const { return {reinterpret_cast<const char*>(data.get()), size}; }

  Bytes slice(u64 offset, u64 count) const {
    ensure(offset <= size && count <= size - offset, "a slice lies outside its bytes");
    return {{data, data.get() + offset}, count, is_mapped};
  }
};

/// New memory, to be filled through `start` before `bytes` is handed on.
struct Allocation {
  char* start;
  Bytes bytes;
};

/// From this size on it asks for huge pages, or most of the time of a read would go to page faults.
inline constexpr u64 large_block_bytes = 2 * huge_page_bytes;

/// Takes over what `mmap` returned.
inline Bytes owning_pages(void* start, u64 size, bool is_mapped) {
  const auto unmap = [size](std::byte* memory) { ::munmap(memory, size); };
  return {{static_cast<std::byte*>(start), unmap}, size, is_mapped};
}

/// Whole pages that cost nothing until they are touched, even if they would not all fit in memory.
inline Allocation allocate_pages(u64 size, std::string_view where) {
  void* start = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) fail(where, "there is no memory for ", size, " bytes");
  prefer_huge_pages(start, size);
  return {static_cast<char*>(start), owning_pages(start, size, /*is_mapped=*/false)};
}

inline Allocation allocate_bytes(u64 size, std::string_view where) {
  constexpr std::size_t cache_line = 64;
  void* start = nullptr;
  if (::posix_memalign(&start, size < large_block_bytes ? cache_line : huge_page_bytes, size == 0 ? 1 : size) != 0) {
    fail(where, "there is no memory for ", size, " bytes");
  }
  if (size >= large_block_bytes) prefer_huge_pages(start, size - size % huge_page_bytes);
  const auto release = [](std::byte* memory) { std::free(memory); };
  return {static_cast<char*>(start), {{static_cast<std::byte*>(start), release}, size}};
}

inline Bytes copy_of(std::string_view source, std::string_view where) {
  const Allocation copy = allocate_bytes(source.size(), where);
  source.copy(copy.start, source.size());
  return copy.bytes;
}

inline void append_little_endian(std::string& bytes, u64 number, int width) {
  for (int i = 0; i < width; ++i) bytes += static_cast<char>(number >> (8 * i));
}

[[noreturn]] inline void fail_cut_off(std::string_view where, std::string_view what, u64 needed, u64 left) {
  fail(where, "is cut off: ", what, " needs ", needed, " bytes, but only ", left, " are left");
}

/// Reads binary fields in order. `what` names the structure that they belong to.
class Cursor {
 public:
  Cursor(std::string_view bytes, std::string_view where, std::string_view what)
      : rest_(bytes), where_(where), what_(what) {}

  std::string_view rest() const { return rest_; }

  TINYGRAD_OUTLINE std::string_view take(u64 count) {
    if (count > rest_.size()) fail_cut_off(where_, what_, count, rest_.size());
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  void skip(u64 count) { take(count); }

  /// An unsigned little-endian number of at most eight bytes.
  TINYGRAD_OUTLINE u64 number(u64 width) {
    u64 value = 0;
    take(width).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

 private:
  std::string_view rest_;
  std::string_view where_;
  std::string_view what_;
};

}  // namespace tinygrad::detail::io
