// Tensors to and from files. An error names the file, and a save that fails leaves the old file whole.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "tinygrad/nn/state.hpp"

namespace tinygrad {
namespace detail {

inline AnyTensor tensor_from_file(const io::Array& array, const std::string& path) {
  const std::string origin = array.name.empty() ? path : text_of('"', array.name, "\" in ", path);
  if (array.shape.size() > Ints::capacity)
    fail(origin, "has ", array.shape.size(), " axes; a tensor has at most ", Ints::capacity);
  const Ref<Cell> cell = make_cell(wrap_host(array.dtype, Ints(array.shape), array.data.get(), array.data, true));
  cell->origin = origin;
  return FileTensor::of(cell, array.deferred);
}

inline nn::StateDict state_from_file(const io::Contents& contents, const std::string& path) {
  nn::StateDict state;
  state.path = path;
  for (const io::Array& array : contents.arrays) state.emplace(array.name, tensor_from_file(array, path));
  for (const io::Omission& omission : contents.omissions) {
    state.left_out.emplace(omission.name, nn::LeftOut{omission.reason, omission.is_data});
  }
  return state;
}

inline io::Array array_of(const std::string& name, const Var& x) {
  return {
      name, x.dtype(), {x.shape().begin(), x.shape().end()}, std::static_pointer_cast<const std::byte>(host_view(x))};
}

}  // namespace detail

namespace nn {

inline void safe_save(const StateDict& state, const std::string& path) {
  realize(state);
  std::vector<detail::io::Array> arrays;
  for (const auto& [name, tensor] : state) arrays.push_back(detail::array_of(name, detail::var_of(tensor)));
  detail::write_safetensors_file(path, arrays);
}

/// Takes a file or the index of a sharded model. Each tensor is a copy; in a large file it is made at the first use.
inline StateDict safe_load(const std::string& path) {
  return detail::state_from_file(detail::read_safetensors_file(path), path);
}

/// Like `safe_load`, but the tensors stay in the file, which must not be rewritten in place while they are in use.
inline StateDict safe_map(const std::string& path) {
  return detail::state_from_file(detail::map_safetensors_file(path), path);
}

/// Reads a checkpoint of `torch.save`, or the index of a sharded one, as data: nothing in it is run. Nested dicts
/// flatten to dotted names.
inline StateDict torch_load(const std::string& path) {
  return detail::state_from_file(detail::read_torch_file(path), path);
}

}  // namespace nn

inline nn::StateDict load_npz(const std::string& path) {
  return detail::state_from_file(detail::read_npz_file(path), path);
}

/// With whatever type and shape the file has.
inline AnyTensor load_npy(const std::string& path) {
  return detail::tensor_from_file(detail::read_npy_file(path), path);
}

/// Another type or shape throws.
template <class T, std::int64_t... Dims>
Tensor<T, Dims...> load_npy(const std::string& path) {
  return load_npy(path).as<T, Dims...>();
}

inline void save_npy(const AnyTensor& x, const std::string& path) {
  detail::write_npy_file(path, detail::array_of("", detail::var_of(x)));
}

}  // namespace tinygrad
