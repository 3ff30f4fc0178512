// The file formats behind the narrow waist, so that programs built on tinygrad::compiled never parse their parsers.
#pragma once

#include <cstdio>
#include <string>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/io/read.hpp"
#include "tinygrad/waist/api.hpp"

namespace tinygrad::detail {

TINYGRAD_API void warn(const std::string& line) {
  std::fputs(text_of("tinygrad: ", io::printable(line), '\n').c_str(), stderr);
}

inline io::Contents reported(io::Contents contents, const std::string& path) {
  const std::string summary = io::summary_of_omissions(contents);
  if (!summary.empty()) warn(text_of(path, ": ", summary));
  return contents;
}

TINYGRAD_API io::Contents read_safetensors_file(const std::string& path) {
  return reported(io::read_safetensors(path), path);
}

TINYGRAD_API io::Contents map_safetensors_file(const std::string& path) {
  return reported(io::map_safetensors(path), path);
}

TINYGRAD_API io::Contents read_torch_file(const std::string& path) { return reported(io::read_torch(path), path); }
TINYGRAD_API io::Contents read_npz_file(const std::string& path) { return reported(io::read_npz(path), path); }
TINYGRAD_API io::Array read_npy_file(const std::string& path) { return io::read_npy(path); }

TINYGRAD_API void write_safetensors_file(const std::string& path, Span<const io::Array> arrays) {
  io::write_safetensors(path, arrays);
}

TINYGRAD_API void write_npy_file(const std::string& path, const io::Array& array) { io::write_npy(path, array); }

}  // namespace tinygrad::detail
