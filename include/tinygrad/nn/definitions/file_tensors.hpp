// Defines nn/files.hpp.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "tinygrad/nn/files.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad {
namespace detail {

TINYGRAD_API AnyTensor tensor_from_file(const io::Array& array, const std::string& path) {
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
  const Ints shape = real_shape(x);
  return {name, x.dtype(), {shape.begin(), shape.end()}, std::static_pointer_cast<const std::byte>(host_view(x))};
}

}  // namespace detail

namespace nn {

TINYGRAD_API void safe_save(const StateDict& state, const std::string& path) {
  for (const auto& [name, tensor] : state) {
    if (detail::FileTensor::shard_of(tensor) != nullptr)
      detail::fail(path, '"', name, "\" is only this rank's part; call dist::save_state on all ranks");
  }
  realize(state);
  detail::Vector<detail::io::Array> arrays;
  for (const auto& [name, tensor] : state) arrays.push_back(detail::array_of(name, detail::var_of(tensor)));
  detail::write_safetensors_file(path, arrays);
}

TINYGRAD_API StateDict safe_load(const std::string& path) {
  return detail::state_from_file(detail::read_safetensors_file(path), path);
}

TINYGRAD_API StateDict safe_map(const std::string& path) {
  return detail::state_from_file(detail::map_safetensors_file(path), path);
}

TINYGRAD_API StateDict torch_load(const std::string& path) {
  return detail::state_from_file(detail::read_torch_file(path), path);
}

}  // namespace nn

TINYGRAD_API nn::StateDict load_npz(const std::string& path) {
  return detail::state_from_file(detail::read_npz_file(path), path);
}

TINYGRAD_API AnyTensor load_npy(const std::string& path) {
  return detail::tensor_from_file(detail::read_npy_file(path), path);
}

TINYGRAD_API void save_npy(const AnyTensor& x, const std::string& path) {
  detail::write_npy_file(path, detail::array_of("", detail::var_of(x)));
}

}  // namespace tinygrad
TINYGRAD_END_COLD
