// Builds files in memory, for the cases that no real library would write.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tinygrad/io/bytes.hpp"
#include "tinygrad/io/crc32.hpp"

namespace io_test {

using tinygrad::detail::u64;
namespace io = tinygrad::detail::io;

inline std::string little_endian(u64 number, int width) {
  std::string bytes;
  io::append_little_endian(bytes, number, width);
  return bytes;
}

inline std::string safetensors_of(const std::string& header, const std::string& data = "") {
  return little_endian(header.size(), 8) + header + data;
}

inline std::string npy_of(const std::string& header, const std::string& data = "") {
  return "\x93NUMPY" + little_endian(1, 2) + little_endian(header.size(), 2) + header + data;
}

struct Member {
  std::string name;
  std::string content;
};

/// Stored entries with true checksums.
inline std::string zip_of(const std::vector<Member>& members, const std::string& comment = "") {
  const auto zeros = [](u64 count) { return std::string(count, '\0'); };
  std::string entries;
  std::string directory;
  for (const Member& member : members) {
    const std::string size = little_endian(member.content.size(), 4);
    std::string common = zeros(10);  // version, flags, method, time and date
    common += little_endian(io::crc32_of(member.content), 4);
    common += size + size + little_endian(member.name.size(), 2) + zeros(2);
    directory += "PK\1\2" + zeros(2) + common + zeros(10) + little_endian(entries.size(), 4) + member.name;
    entries += "PK\3\4" + common + member.name + member.content;
  }
  const std::string count = little_endian(members.size(), 2);
  const std::string place = little_endian(directory.size(), 4) + little_endian(entries.size(), 4);
  return entries + directory + "PK\5\6" + zeros(4) + count + count + place + little_endian(comment.size(), 2) + comment;
}

}  // namespace io_test
