// Arrays whose elements are read at their first use, so that a look at a huge file costs only what is looked at.
// The memory is set aside beforehand, which is free until it is touched, so the array's address never changes.
#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/io/source.hpp"
#include "tinygrad/io/stored_array.hpp"

namespace tinygrad::detail::io {

/// A file up to this size is read at once. That takes a moment, and afterwards nothing can go wrong with it.
inline constexpr u64 most_read_at_once = u64{64} << 20;

/// Stretches of an array's bytes, at even distances.
struct Runs {
  u64 first;
  u64 bytes;  ///< in each
  u64 stride;
  u64 count;
};

class DeferredElements final : public DeferredRead {
 public:
  struct Task {
    Source file;
    u64 offset;
    u64 size;  ///< in the file
    bool is_bool;
    const Float8* float8;
    Allocation destination;
  };

  explicit DeferredElements(Task task) : task_(Ref<Task>::make(std::move(task))) {}

  void finish() override {
    const std::lock_guard lock(mutex_);
    if (!task_) return;
    if (task_->float8 != nullptr) {
      widen(*task_->float8, task_->file.read(task_->offset, task_->size).view(), task_->destination.start);
    } else {
      const std::span<char> elements(task_->destination.start, task_->size);
      task_->file.read_into(task_->offset, elements);
      if (task_->is_bool) make_0_or_1(elements);
    }
    task_ = {};  // The file closes with the last of its tasks.
  }

  /// Reads only `runs`, to one after another. Returns false if the array has been read, or must be converted.
  bool read_runs(const Runs& runs, char* destination) {
    const std::lock_guard lock(mutex_);
    if (!task_ || task_->float8 != nullptr || task_->is_bool) return false;
    for (u64 run = 0; run < runs.count; ++run)
      task_->file.read_into(task_->offset + runs.first + run * runs.stride,
                            {destination + run * runs.bytes, runs.bytes});
    return true;
  }

 private:
  std::mutex mutex_;
  Ref<Task> task_;  ///< empty once it is done
};

/// For row-major, little-endian elements at `offset` in an open file.
inline Array deferred_array(const std::string& name, const StoredArray& layout, const Source& file, u64 offset,
                            std::string_view where) {
  const DType dtype = layout.float8 != nullptr ? DType::bf16 : layout.dtype;
  const u64 size = checked_byte_count(dtype, layout.shape, where);
  const Allocation memory = size < large_block_bytes ? allocate_bytes(size, where) : allocate_pages(size, where);
  DeferredElements::Task task{
      .file = file,
      .offset = offset,
      .size = checked_byte_count(layout.dtype, layout.shape, where),
      .is_bool = dtype == DType::boolean,
      .float8 = layout.float8,
      .destination = memory,
  };
  return {name, dtype, layout.shape, memory.bytes.data, std::make_shared<DeferredElements>(std::move(task))};
}

}  // namespace tinygrad::detail::io
