// The file formats behind the narrow waist, so that programs built on tinygrad::compiled never parse their parsers.
#pragma once

#include <string>
#include <vector>

#include "tinygrad/engine/api.hpp"
#include "tinygrad/io/npy.hpp"
#include "tinygrad/io/npz.hpp"
#include "tinygrad/io/safetensors.hpp"
#include "tinygrad/io/torch.hpp"

namespace tinygrad::detail {

TINYGRAD_API std::vector<io::Array> read_arrays(FileFormat format, const std::string& path) {
  switch (format) {
    case FileFormat::safetensors: return io::read_safetensors(path);
    case FileFormat::npy: return {io::read_npy(path)};
    case FileFormat::npz: return io::read_npz(path);
    default: return io::read_torch(path);
  }
}

TINYGRAD_API void write_arrays(FileFormat format, const std::string& path, const std::vector<io::Array>& arrays) {
  if (format == FileFormat::safetensors) return io::write_safetensors(path, arrays);
  ensure(format == FileFormat::npy && arrays.size() == 1, "only safetensors and npy are written");
  io::write_npy(path, arrays[0]);
}

}  // namespace tinygrad::detail
