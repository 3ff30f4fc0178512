// Reading GGUF, the format of llama.cpp's models. Optional.
#pragma once

#include <string>
#include <tinygrad.hpp>
#include <utility>

#include "tinygrad/quant/gguf_reader.hpp"
#include "tinygrad/quantized.hpp"

namespace tinygrad::nn {

/// A file's tensors by name, and its settings.
struct Gguf : StateDict {
  GgufMetadata metadata;
};

/// Maps the file, which must not be rewritten in place while the result is in use. A quantised tensor is one of floats
/// that are decoded at their first use; a quantised layer takes its blocks instead.
inline Gguf gguf_load(const std::string& path) {
  auto [metadata, arrays] = detail::gguf::Reader::read(detail::io::map_file(path), path);
  Gguf file;
  file.path = path;
  file.metadata = std::move(metadata);
  for (const detail::io::Array& array : arrays) file.emplace(array.name, detail::tensor_from_file(array, path));
  return file;
}

}  // namespace tinygrad::nn
