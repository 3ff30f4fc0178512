// A path in, the file's bytes out. The system reads a page when it is first touched.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>

#include "tinygrad/io/bytes.hpp"
#include "tinygrad/io/source.hpp"

namespace tinygrad::detail::io {

inline Bytes map_file(const std::string& path) {
  const InputFile file(path);
  const u64 size = file.size();
  if (size == 0) return {};
  void* start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (start == MAP_FAILED) fail_with_errno(path, "map into memory");
  return owning_pages(start, size, /*is_mapped=*/true);
}

/// Gives back the memory of a mapped range that has been copied. Reading it again still works.
inline void release_pages(const Bytes& source, u64 offset, u64 count) {
  if (!source.is_mapped) return;
  const std::byte* start = source.data.get() + offset;
  const u64 into_page = reinterpret_cast<std::uintptr_t>(start) % static_cast<u64>(::sysconf(_SC_PAGESIZE));
  ::madvise(const_cast<std::byte*>(start - into_page), into_page + count, MADV_DONTNEED);
}

/// Lets go of a long run's mapped pages as it goes, so that a file whose arrays must be copied is not in memory twice.
inline void copy_out(const Bytes& source, u64 offset, u64 count, char* destination) {
  constexpr u64 piece = u64{1} << 20;
  for (u64 done = 0; done < count; done += piece) {
    const u64 size = std::min(piece, count - done);
    std::memcpy(destination + done, source.data.get() + offset + done, size);
    if (count >= piece) release_pages(source, offset + done, size);
  }
}

}  // namespace tinygrad::detail::io
