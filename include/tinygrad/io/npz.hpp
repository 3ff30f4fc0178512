// NumPy's npz: a zip archive with one npy file for each array.
#pragma once

#include <string>
#include <string_view>

#include "tinygrad/io/npy.hpp"
#include "tinygrad/io/zip.hpp"

namespace tinygrad::detail::io {

/// In the archive's order. No array depends on `file`.
inline Contents read_npz(const Source& file, std::string_view where) {
  constexpr std::string_view suffix = ".npy";
  expect_format(file.head().view(), zip_format, "an npz file", where);
  const ZipArchive archive(file, where);
  for (const ZipEntry& entry : archive.entries()) {
    if (entry.name.ends_with("/data.pkl")) fail(where, "is a PyTorch checkpoint, not an npz file");
  }

  Contents contents;
  for (const ZipEntry& entry : archive.entries()) {
    const bool is_folder = entry.name.ends_with('/');
    if (is_folder) continue;
    const Source member = archive.extract(entry);  // even if it is left out, as only this tells that its name is sound
    if (!entry.name.ends_with(suffix)) {
      contents.omissions.push_back({std::string(entry.name), "is not an npy file"});
      continue;
    }
    const std::string name(entry.name.substr(0, entry.name.size() - suffix.size()));
    const std::string place = inside(where, "entry", entry.name);
    const npy::Header header = npy::read_header(member, place);
    if (npy::dtype_of(header)) {
      contents.arrays.push_back(npy::read_elements(member, header, place));
      contents.arrays.back().name = name;
    } else {
      contents.omissions.push_back({name, npy::why_unreadable(header)});
    }
  }
  return contents;
}

}  // namespace tinygrad::detail::io
