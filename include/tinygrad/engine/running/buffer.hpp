// Device memory: a pool that keeps freed blocks, as new pages cost twenty times what reading them does.
#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <memory>
#include <mutex>
#include <utility>

#include "tinygrad/base/context.hpp"
#include "tinygrad/base/ints.hpp"
#include "tinygrad/runtime/cpu/host_memory.hpp"
#include "tinygrad/runtime/device.hpp"

namespace tinygrad::detail {

class MemoryPool {
 public:
  struct Usage {
    i64 used = 0;
    i64 peak = 0;
    i64 allocations = 0;  ///< from the device
  };

  explicit MemoryPool(Device& device) : device_(device) {}

  [[nodiscard]] Device& device() const { return device_; }

  void* take(i64 bytes) {
    const i64 size = block_size(bytes);
    const std::lock_guard lock(mutex_);
    void* block = nullptr;
    if (Vector<void*>* const idle = idle_.find(size); idle != nullptr && !idle->empty()) {
      block = idle->back();
      idle->pop_back();
      idle_bytes_ -= size;
    } else {
      block = allocate(bytes);
    }
    usage_.used += bytes;
    usage_.peak = std::max(usage_.peak, usage_.used);
    most_ever_used_ = std::max(most_ever_used_, usage_.used);
    return block;
  }

  void give(void* block, i64 bytes) {
    const std::lock_guard lock(mutex_);
    idle_[block_size(bytes)].push_back(block);
    idle_bytes_ += block_size(bytes);
    usage_.used -= bytes;
  }

  Usage usage() {
    const std::lock_guard lock(mutex_);
    return usage_;
  }

  void reset_peak() {
    const std::lock_guard lock(mutex_);
    usage_.peak = usage_.used;
  }

 private:
  /// Sixteen sizes to each doubling.
  static i64 block_size(i64 bytes) {
    const auto step = static_cast<i64>(std::bit_floor(static_cast<u64>(bytes)) / 16);
    return round_up(std::max<i64>(bytes, 1), std::max<i64>(step, 64));
  }

  /// A repeating step stops getting here, so this is where blocks that no longer fit anything are let go.
  void* allocate(i64 bytes) {
    const i64 size = block_size(bytes);
    constexpr i64 always_kept = i64{64} << 20;
    if (idle_bytes_ > most_ever_used_ + always_kept) release_idle();
    void* block = device_.allocate(static_cast<std::size_t>(size));
    if (block == nullptr) {
      release_idle();
      block = device_.allocate(static_cast<std::size_t>(size));
    }
    if (block == nullptr)
      fail(device_.name(), "out of memory: cannot allocate ", bytes, " bytes with ", usage_.used, " in use");
    ++usage_.allocations;
    return block;
  }

  void release_idle() {
    for (const auto& [size, blocks] : idle_) {
      for (void* block : blocks) device_.release(block, static_cast<std::size_t>(size));
    }
    idle_ = {};
    idle_bytes_ = 0;
  }

  Device& device_;
  std::mutex mutex_;
  HashMap<i64, Vector<void*>> idle_;
  i64 idle_bytes_ = 0;
  i64 most_ever_used_ = 0;
  Usage usage_;
};

/// The storage of a realized value.
class Buffer {
 public:
  Buffer(MemoryPool& pool, i64 size, const Ints& axis_order = {})
      : order(axis_order), device_(pool.device()), pool_(&pool), memory_(pool.take(size)), bytes_(size) {
    thread_context().bytes_taken += size;
  }

  /// Host memory that is someone else's, and is never written.
  Buffer(Device& host, const void* memory, i64 size, const Ints& axis_order, std::shared_ptr<const void> owner,
         bool unchanging)
      : order(axis_order),
        may_change(!unchanging),
        device_(host),
        memory_(const_cast<void*>(memory)),
        bytes_(size),
        owner_(std::move(owner)),
        is_writable_(false) {
    thread_context().bytes_taken += size;
  }

  /// Pages of the host that are its own, and that lie outside the pool.
  Buffer(Device& host, const std::shared_ptr<MappedPages>& pages, i64 size, const Ints& axis_order)
      : order(axis_order), device_(host), memory_(pages->data()), bytes_(size), owner_(pages) {}

  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() {
    if (pool_ != nullptr) pool_->give(memory_, bytes_);
  }

  [[nodiscard]] Address address(i64 offset = 0) const { return {memory_, static_cast<std::size_t>(offset)}; }
  [[nodiscard]] Device& device() const { return device_; }
  [[nodiscard]] i64 bytes() const { return bytes_; }
  [[nodiscard]] bool is_writable() const { return is_writable_; }

  Ints order;                   ///< of the axes in memory, outermost first
  u64 version = next_serial();  ///< new with each write in place, and shared with no other buffer
  bool may_change = false;      ///< behind the library's back, so no other value may share it
  std::atomic<int> views = 0;   ///< how many of its owners are the user's pointers into it

 private:
  Device& device_;
  MemoryPool* pool_ = nullptr;
  void* memory_;
  i64 bytes_;
  std::shared_ptr<const void> owner_;
  bool is_writable_ = true;
};

using Bindings = Vector<Ref<Buffer>>;

}  // namespace tinygrad::detail
