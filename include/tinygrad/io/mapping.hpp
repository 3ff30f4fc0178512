// A path in, the file's bytes out. The system reads a page when it is first touched.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>

#include "tinygrad/io/bytes.hpp"
#include "tinygrad/io/descriptor.hpp"

namespace tinygrad::detail::io {

inline Bytes map_file(const std::string& path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), path, "open");
  struct stat status = {};
  if (::fstat(file.number(), &status) != 0) fail_with_errno(path, "open");
  if (S_ISDIR(status.st_mode)) fail(path, "is a folder, not a file");
  if (!S_ISREG(status.st_mode)) fail(path, "is a pipe or a device, not a regular file");

  const auto size = static_cast<u64>(status.st_size);
  if (size == 0) return {};
  void* start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (start == MAP_FAILED) fail_with_errno(path, "map into memory");
  const auto unmap = [size](std::byte* memory) { ::munmap(memory, size); };
  return {{static_cast<std::byte*>(start), unmap}, size, true};
}

/// Lets go of a long run's mapped pages as it goes, so that a file whose arrays must be copied is not in memory twice.
inline void copy_out(const Bytes& source, u64 offset, u64 count, char* destination) {
  constexpr u64 piece = u64{1} << 20;
  for (u64 done = 0; done < count; done += piece) {
    const std::byte* start = source.data.get() + offset + done;
    const u64 size = std::min(piece, count - done);
    std::memcpy(destination + done, start, size);
    if (!source.is_mapped || count < piece) continue;
    const u64 into_page = reinterpret_cast<std::uintptr_t>(start) % static_cast<u64>(::sysconf(_SC_PAGESIZE));
    ::madvise(const_cast<std::byte*>(start - into_page), into_page + size, MADV_DONTNEED);
  }
}

}  // namespace tinygrad::detail::io
