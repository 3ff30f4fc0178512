// The file formats behind the narrow waist, so that programs built on tinygrad::compiled never parse their parsers.
#pragma once

#include <cstdio>
#include <string>
#include <vector>

#include "tinygrad/engine/api.hpp"
#include "tinygrad/io/read.hpp"

namespace tinygrad::detail {

TINYGRAD_API void warn(const std::string& line) {
  std::fputs(text_of("tinygrad: ", io::printable(line), '\n').c_str(), stderr);
}

inline io::Contents contents_of_file(FileFormat format, const std::string& path) {
  switch (format) {
    case FileFormat::safetensors: return io::read_safetensors(path);
    case FileFormat::mapped_safetensors: return io::map_safetensors(path);
    case FileFormat::npy: return {{io::read_npy(path)}, {}};
    case FileFormat::npz: return io::read_npz(path);
    default: return io::read_torch(path);
  }
}

TINYGRAD_API io::Contents read_contents(FileFormat format, const std::string& path) {
  io::Contents contents = contents_of_file(format, path);
  const std::string summary = io::summary_of_omissions(contents);
  if (!summary.empty()) warn(text_of(path, ": ", summary));
  return contents;
}

TINYGRAD_API void write_arrays(FileFormat format, const std::string& path, const std::vector<io::Array>& arrays) {
  if (format == FileFormat::safetensors) return io::write_safetensors(path, arrays);
  ensure(format == FileFormat::npy && arrays.size() == 1, "only safetensors and npy are written");
  io::write_npy(path, arrays[0]);
}

}  // namespace tinygrad::detail
