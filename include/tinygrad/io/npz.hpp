// NumPy's npz: a zip archive with one npy file for each array.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tinygrad/io/npy.hpp"
#include "tinygrad/io/zip.hpp"

namespace tinygrad::detail::io {

/// In the archive's order. No array depends on `file`.
inline std::vector<Array> read_npz(const Bytes& file, std::string_view where) {
  constexpr std::string_view suffix = ".npy";
  expect_format(file.view(), zip_format, "an npz file", where);
  const ZipArchive archive(file.view(), where);
  for (const ZipEntry& entry : archive.entries()) {
    if (entry.name.ends_with("/data.pkl")) fail(where, "is a PyTorch checkpoint, not an npz file");
  }

  std::vector<Array> arrays;
  for (const ZipEntry& entry : archive.entries()) {
    const bool is_folder = entry.name.ends_with('/');
    if (is_folder) continue;
    const std::string place = inside(where, "entry", entry.name);
    if (!entry.name.ends_with(suffix)) fail(place, "is not an npy file");
    arrays.push_back(read_npy(archive.extract(entry), place));
    arrays.back().name = entry.name.substr(0, entry.name.size() - suffix.size());
  }
  return arrays;
}

inline std::vector<Array> read_npz(const std::string& path) { return read_npz(map_file(path), path); }

}  // namespace tinygrad::detail::io
