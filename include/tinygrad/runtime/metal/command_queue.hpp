// Gathers dispatches and copies into command buffers, here called batches, and knows which of them have finished.
#pragma once

#include <span>
#include <string>
#include <utility>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/base/error.hpp"
#include "tinygrad/runtime/device.hpp"
#include "tinygrad/runtime/metal/framework.hpp"
#include "tinygrad/runtime/metal/pipelines.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::metal {

/// What `Address::memory` points to. A batch holds a reference of its own to each buffer that it uses.
struct Block {
  Owned buffer;
  char* contents = nullptr;  ///< the same memory, as the host sees it
  std::size_t bytes = 0;
  u64 last_batch = 0;  ///< that uses it; batches count from 1
};

inline Block& block_of(Address address) { return *static_cast<Block*>(address.memory); }

/// Commands take effect in order, as encoders are serial and Metal tracks the hazards between them.
/// The caller provides the lock and the autorelease pool.
class CommandQueue {
 public:
  CommandQueue(std::string device_name, const objc::Runtime& runtime, Id gpu)
      : device_name_(std::move(device_name)), runtime_(runtime) {
    const objc::Pool pool(runtime);
    queue_ = {runtime, runtime.send<Id>(gpu, "newCommandQueue")};
    if (!queue_) fail(device_name_, "cannot create a command queue");
    running_.reserve(most_running + 1);  // so that committing cannot throw
  }

  void dispatch(const Pipeline& pipeline, std::span<const Address> arguments, u64 groups, u64 threads) {
    Id encoder = encoder_for(Work::compute);
    runtime_.send(encoder, "setComputePipelineState:", pipeline.state.get());
    for (u64 slot = 0; slot < arguments.size(); ++slot) {
      const Address argument = arguments[slot];
      // An empty argument may lie at the very end of its block, where Metal allows no binding.
      const u64 offset = argument.offset == block_of(argument).bytes ? 0 : argument.offset;
      runtime_.send(encoder, "setBuffer:offset:atIndex:", use(argument), offset, slot);
    }
    runtime_.send(encoder, "dispatchThreadgroups:threadsPerThreadgroup:", Size{groups}, Size{threads});
    ++commands_;
  }

  /// macOS copies only whole words of four bytes.
  static bool can_copy(std::size_t to_offset, std::size_t from_offset, std::size_t bytes) {
    return (to_offset | from_offset | bytes) % 4 == 0;
  }

  void copy(Address to, Address from, u64 bytes) {
    Id encoder = encoder_for(Work::blit);
    runtime_.send(encoder, "copyFromBuffer:sourceOffset:toBuffer:destinationOffset:size:", use(from), u64{from.offset},
                  use(to), u64{to.offset}, bytes);
    ++commands_;
    copied_bytes_ += bytes;
  }

  /// The GPU starts on a batch only once it is committed, and each commit costs a call into the system.
  void commit_if_full() {
    if (commands_ >= commands_per_batch || copied_bytes_ >= copied_bytes_per_batch) commit();
  }

  /// Never blocks.
  [[nodiscard]] bool is_in_use(const Block& block) {
    while (block.last_batch > finished_ && oldest_has_ended()) retire_oldest();
    return block.last_batch > finished_;
  }

  void finish_with(const Block& block) { finish_through(block.last_batch); }
  void finish() { finish_through(open_ ? open_number() : open_number() - 1); }

  /// The GPU's time for the batch that finished last.
  [[nodiscard]] double last_seconds() const { return last_seconds_; }

  /// Reports, once, the first failure among the finished batches.
  void check() {
    if (failure_.empty()) return;
    fail(device_name_,
         "a command buffer failed, so the results of recent work are lost: ", std::exchange(failure_, {}));
  }

 private:
  enum class Work : bool { compute, blit };

  static constexpr int commands_per_batch = 40;
  /// These two bound the staging memory that queued uploads hold. Metal itself blocks at 64 command buffers.
  static constexpr u64 copied_bytes_per_batch = u64{8} << 20;
  static constexpr int most_running = 32;

  [[nodiscard]] u64 open_number() const { return finished_ + static_cast<u64>(running_.size()) + 1; }

  Id use(Address address) {
    block_of(address).last_batch = open_number();
    return block_of(address).buffer.get();
  }

  Id encoder_for(Work work) {
    if (encoder_ && work == work_) return encoder_.get();
    end_encoding();
    if (!open_) open_ = Owned::retain(runtime_, runtime_.send<Id>(queue_.get(), "commandBuffer"));
    const char* const selector = work == Work::compute ? "computeCommandEncoder" : "blitCommandEncoder";
    encoder_ = Owned::retain(runtime_, runtime_.send<Id>(open_.get(), selector));
    if (!encoder_) fail(device_name_, "cannot start a command buffer");
    work_ = work;
    return encoder_.get();
  }

  void end_encoding() {
    if (encoder_) runtime_.send(encoder_.get(), "endEncoding");
    encoder_ = {};
  }

  void commit() {
    end_encoding();
    runtime_.send(open_.get(), "commit");
    running_.push_back(std::move(open_));
    commands_ = 0;
    copied_bytes_ = 0;
    while (running_.size() > most_running || oldest_has_ended()) retire_oldest();
  }

  void finish_through(u64 batch) {
    if (batch == open_number()) commit();
    while (finished_ < batch) retire_oldest();
  }

  [[nodiscard]] bool oldest_has_ended() const {
    return !running_.empty() && runtime_.send<u64>(running_[0].get(), "status") >= status_completed;
  }

  /// A timeout or a page fault shows nowhere but in the status.
  void retire_oldest() {
    Id batch = running_[0].get();
    runtime_.send(batch, "waitUntilCompleted");
    if (runtime_.send<u64>(batch, "status") != status_completed && failure_.empty()) {
      failure_ = text_of('"', runtime_.reason(runtime_.send<Id>(batch, "error")), '"');
    }
    last_seconds_ = runtime_.send<double>(batch, "GPUEndTime") - runtime_.send<double>(batch, "GPUStartTime");
    running_.erase(0);
    ++finished_;
  }

  std::string device_name_;
  const objc::Runtime& runtime_;
  Owned queue_;
  Vector<Owned> running_;  ///< committed, oldest first
  u64 finished_ = 0;
  double last_seconds_ = 0;
  std::string failure_;

  // The batch being filled.
  Owned open_;
  Owned encoder_;
  Work work_ = Work::compute;
  int commands_ = 0;
  u64 copied_bytes_ = 0;
};

}  // namespace tinygrad::detail::metal
TINYGRAD_END_COLD
