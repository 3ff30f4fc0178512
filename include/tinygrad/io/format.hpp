// Tells from a file's first bytes what it is, so that the wrong file gets a useful error and not a parser's.
#pragma once

#include <string_view>

#include "tinygrad/base/error.hpp"

namespace tinygrad::detail::io {

// Each is worded to follow "is" in an error.
inline constexpr std::string_view safetensors_format = "a safetensors file";
inline constexpr std::string_view gguf_format = "a GGUF file";
inline constexpr std::string_view npy_format = "an npy file";
inline constexpr std::string_view zip_format = "a zip archive (npz or PyTorch checkpoint)";
inline constexpr std::string_view torch_sequence_format = "a PyTorch checkpoint in the format from before 1.6";
inline constexpr std::string_view tar_format = "a tar archive (perhaps a very old PyTorch checkpoint)";
inline constexpr std::string_view json_format = "JSON text (perhaps a model's index or a web server's error)";

inline constexpr std::string_view npy_magic = "\x93NUMPY";

struct Signature {
  u64 offset;
  std::string_view magic;
  std::string_view format;
};

/// The number that an old checkpoint starts with, as a binary pickle spells it.
inline constexpr std::string_view torch_magic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

inline constexpr Signature signatures[] = {
    {0, npy_magic, npy_format},
    {0, "PK\3\4", zip_format},
    {0, "PK\5\6", zip_format},  // with no entries
    {0, "version https://git-lfs", "a Git LFS pointer (run `git lfs pull` to fetch what it stands for)"},
    {0, "L119547037146038801333356L", torch_sequence_format},  // pickle protocols 0 and 1
    {2, torch_magic, torch_sequence_format},                   // 2 and 3
    {11, torch_magic, torch_sequence_format},                  // 4 and 5
    {257, "ustar", tar_format},
    {0, "\x1f\x8b\x08", "a gzip file (unpack it first)"},
    {0, "GGUF", gguf_format},
    {0, "\x89HDF", "an HDF5 file"},
};

/// Of a file or its first 1024 bytes. Empty if the format is unknown.
inline std::string_view format_of(std::string_view file) {
  constexpr std::string_view blanks = " \t\r\n";
  constexpr auto npos = std::string_view::npos;

  // Safetensors has no magic, and its header's length can spell another format's, so it is tried first.
  const bool opens_object = file.size() > 8 && (file[8] == '{' || blanks.find(file[8]) != npos);
  if (opens_object && file.substr(4, 4).find_first_not_of('\0') == npos) return safetensors_format;

  for (const Signature& signature : signatures) {
    const bool matches = signature.offset < file.size() && file.substr(signature.offset).starts_with(signature.magic);
    if (matches) return signature.format;
  }
  if (file.size() <= 8) return {};

  const std::string_view start = file.substr(0, 1024);
  const u64 first = start.find_first_not_of(" \t\r\n\xef\xbb\xbf");  // blanks and a byte order mark
  if (first != npos && start.find('\0') == npos) {
    if (start[first] == '<') return "an HTML or XML page (probably a web server's error page)";
    if (start[first] == '{') return json_format;
  }
  if (file[0] == '\x80' && file[1] >= 2 && file[1] <= 5) return "a bare Python pickle";
  return file[8] == '{' ? safetensors_format : std::string_view();
}

/// `wanted` is how errors call the file that was expected: a zip archive may be an npz file or a checkpoint.
inline void expect_format(std::string_view file, std::string_view format, std::string_view wanted,
                          std::string_view where) {
  if (file.empty()) fail(where, "is empty, not ", wanted);
  const std::string_view found = format_of(file);
  if (found == format) return;
  if (!found.empty()) fail(where, "is ", found, ", not ", wanted);
  if (file.size() <= 8) fail(where, "is cut off: ", file.size(), " bytes are too few for ", wanted);
  fail(where, "is not ", wanted, ": its first bytes match no known format");
}

}  // namespace tinygrad::detail::io
