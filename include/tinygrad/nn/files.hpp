// Tensors to and from files. An error names the file, and a save that fails leaves the old file whole.
#pragma once

#include <cstdint>
#include <string>

#include "tinygrad/nn/state.hpp"

namespace tinygrad {
namespace nn {

TINYGRAD_API void safe_save(const StateDict& state, const std::string& path);

/// Takes a file or the index of a sharded model. Each tensor is a copy; in a large file it is made at the first use.
TINYGRAD_API StateDict safe_load(const std::string& path);

/// Like `safe_load`, but the tensors stay in the file, which must not be rewritten in place while they are in use.
TINYGRAD_API StateDict safe_map(const std::string& path);

/// Reads a checkpoint of `torch.save`, or the index of a sharded one, as data: nothing in it is run. Nested dicts
/// flatten to dotted names.
TINYGRAD_API StateDict torch_load(const std::string& path);

}  // namespace nn

TINYGRAD_API nn::StateDict load_npz(const std::string& path);

/// With whatever type and shape the file has.
TINYGRAD_API AnyTensor load_npy(const std::string& path);

/// Another type or shape throws.
template <class T, std::int64_t... Dims>
Tensor<T, Dims...> load_npy(const std::string& path) {
  return load_npy(path).as<T, Dims...>();
}

TINYGRAD_API void save_npy(const AnyTensor& x, const std::string& path);

}  // namespace tinygrad
