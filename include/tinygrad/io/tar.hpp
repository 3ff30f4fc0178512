// Tar archives, as the first PyTorch checkpoints use them: a header of one block before each member, and no directory.
#pragma once

#include <optional>
#include <string_view>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/io/limits.hpp"
#include "tinygrad/io/source.hpp"

namespace tinygrad::detail::io {

struct TarMember {
  u64 offset = 0;
  u64 size = 0;
};

inline u64 tar_member_size(std::string_view header, std::string_view where) {
  constexpr u64 field_offset = 124;
  constexpr u64 field_size = 11;
  u64 size = 0;
  for (const char digit : header.substr(field_offset, field_size)) {
    if (digit < '0' || digit > '7') fail(where, "the tar archive is damaged: a member's size is not an octal number");
    size = size * 8 + static_cast<u64>(digit - '0');
  }
  return size;
}

/// Looks among the first `max_tar_members`. What it returns lies within the file.
inline Optional<TarMember> find_tar_member(const Source& file, std::string_view name, std::string_view where) {
  constexpr u64 block = 512;
  u64 offset = 0;
  for (u64 count = 0; count < max_tar_members; ++count) {
    const Bytes header = file.read_claimed(offset, block, where, "a tar header");
    const std::string_view found = header.view().substr(0, header.view().find('\0'));
    if (found.empty()) break;  // Blocks of zeros end the archive.
    const TarMember member{offset + block, tar_member_size(header.view(), where)};
    file.require_range(member.offset, member.size, where, "a tar member");
    if (found == name) return member;
    offset = member.offset + (member.size + block - 1) / block * block;
  }
  return std::nullopt;
}

}  // namespace tinygrad::detail::io
