// Copies between the host and a device. They go through pinned memory, as only such copies are asynchronous.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <mutex>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/runtime/cuda/cuda_context.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// Thread-safe. Callers hold a `CudaContext::Scope`.
class CudaStaging {
 public:
  static constexpr std::size_t block_bytes = std::size_t{4} << 20;
  static constexpr int max_upload_blocks = 16;

  explicit CudaStaging(const CudaContext& context) : context_(context), driver_(context.driver) {}

  /// Waits only if the whole ring is still in flight. Small uploads share a block.
  void upload(CudaPointer to, const char* from, std::size_t bytes) {
    const std::lock_guard lock(uploading_);
    for (std::size_t done = 0; done < bytes; done += block_bytes) {
      const std::size_t count = std::min(block_bytes, bytes - done);
      if (count > block_bytes - used_) advance_ring();
      char* const staged = ring_.back().data() + used_;
      std::memcpy(staged, from + done, count);
      driver_.upload(to + done, staged, count, context_.stream());
      used_ += (count + alignment - 1) / alignment * alignment;
    }
  }

  /// The device fills one block while the host empties the other.
  void download(char* to, CudaPointer from, std::size_t bytes) {
    const std::lock_guard lock(downloading_);
    const auto block_at = [&](std::size_t start) -> Block& { return landing_[start / block_bytes % 2]; };
    const auto request = [&](std::size_t start) {
      if (start >= bytes) return;
      Block& block = block_at(start);
      if (!block.memory) block = new_block();
      driver_.download(block.data(), from + start, std::min(block_bytes, bytes - start), context_.stream());
      driver_.record_event(block.copied.get(), context_.stream());
    };
    request(0);
    for (std::size_t done = 0; done < bytes; done += block_bytes) {
      request(done + block_bytes);
      driver_.await_event(block_at(done).copied.get());
      std::memcpy(to + done, block_at(done).data(), std::min(block_bytes, bytes - done));
    }
  }

 private:
  static constexpr std::size_t alignment = 256;

  struct Block {
    CudaContext::Object memory;
    CudaContext::Object copied;  ///< an event that follows the last copy from or to `memory`

    [[nodiscard]] char* data() const { return static_cast<char*>(memory.get()); }
  };

  [[nodiscard]] Block new_block() const {
    Block block;
    block.memory = context_.create(driver_.allocate_pinned, driver_.release_pinned, block_bytes, 0U);
    block.copied = context_.create_event(cuda_untimed_event);
    return block;
  }

  [[nodiscard]] bool is_in_flight(const Block& block) const {
    const int status = driver_.query_event.attempt(block.copied.get());
    if (status != cuda_not_ready) driver_.query_event.check(status);
    return status == cuda_not_ready;
  }

  /// The ring grows only while the host is ahead of the device.
  void advance_ring() {
    if (!ring_.empty()) driver_.record_event(ring_.back().copied.get(), context_.stream());
    if (ring_.empty() || (ring_.size() < max_upload_blocks && is_in_flight(ring_[0]))) {
      ring_.push_back(new_block());
    } else {
      driver_.await_event(ring_[0].copied.get());
      Block oldest = std::move(ring_[0]);
      ring_.erase(0);
      ring_.push_back(std::move(oldest));
    }
    used_ = 0;
  }

  const CudaContext& context_;
  const CudaDriver& driver_;

  std::mutex uploading_;
  Vector<Block> ring_;              ///< oldest first; the last is being filled
  std::size_t used_ = block_bytes;  ///< of the last

  std::mutex downloading_;
  Block landing_[2];
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
