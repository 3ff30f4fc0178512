// What a file holds, in terms that need no tensors.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "tinygrad/base/dtype.hpp"

namespace tinygrad::detail::io {

struct Array {
  std::string name;
  DType dtype = DType::f32;
  std::vector<i64> shape;
  /// Row-major, in native byte order, aligned to the element size, bools 0 or 1.
  /// It owns its memory or keeps a file mapping alive, and other arrays may share it.
  std::shared_ptr<const std::byte> data;
};

inline std::size_t byte_count(const Array& array) {
  auto count = static_cast<std::size_t>(bytes_of(array.dtype));
  for (const i64 extent : array.shape) count *= static_cast<std::size_t>(extent);
  return count;
}

}  // namespace tinygrad::detail::io
