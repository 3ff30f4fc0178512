// What a file holds, in terms that need no tensors.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/base/dtype.hpp"

namespace tinygrad::detail::quant {
struct StoredBlocks;
}

namespace tinygrad::detail::io {

/// Elements that are still in their file.
class DeferredRead {
 public:
  virtual ~DeferredRead() = default;

  /// Reads them, unless that has been done. Any thread may call this.
  virtual void finish() = 0;

  /// What they are decoded from, if it is a tensor of a GGUF file.
  [[nodiscard]] virtual const quant::StoredBlocks* blocks() const { return nullptr; }
};

struct Array {
  std::string name;
  DType dtype = DType::f32;
  Vector<i64> shape;
  /// Row-major, in native byte order, aligned to the element size, bools 0 or 1.
  /// It owns its memory or keeps a file mapping alive, and other arrays may share it.
  std::shared_ptr<const std::byte> data;
  /// If there is one, `data` must not be looked at until it has finished.
  std::shared_ptr<DeferredRead> deferred = {};
};

inline std::size_t byte_count(const Array& array) {
  auto count = static_cast<std::size_t>(bytes_of(array.dtype));
  for (const i64 extent : array.shape) count *= static_cast<std::size_t>(extent);
  return count;
}

/// An entry of a file that gave no array.
struct Omission {
  std::string name;
  std::string reason;   ///< worded to follow the name: "is a sparse tensor"
  bool is_data = true;  ///< an array of some kind, or something that holds one; not a setting
};

struct Contents {
  Vector<Array> arrays;
  Vector<Omission> omissions;
};

}  // namespace tinygrad::detail::io
