// The Metal backend: buffers that the host and the GPU share, and work that is queued in batches.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <mutex>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/base/error.hpp"
#include "tinygrad/base/settings.hpp"
#include "tinygrad/runtime/building/disk_cache.hpp"
#include "tinygrad/runtime/cpu/cpu_count.hpp"
#include "tinygrad/runtime/device.hpp"
#include "tinygrad/runtime/metal/command_queue.hpp"
#include "tinygrad/runtime/metal/framework.hpp"
#include "tinygrad/runtime/metal/pipelines.hpp"
#include "tinygrad/runtime/notices.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

class MetalDevice final : public Device {
 public:
  static Vector<std::string> list(const Settings& settings) {
    const metal::Framework framework(settings);
    Vector<std::string> descriptions;
    for (const objc::Owned& gpu : framework.gpus()) {
      descriptions.push_back(metal::GpuFacts(framework.runtime(), gpu.get()).description());
    }
    return descriptions;
  }

  MetalDevice(int index, const Settings& settings)
      : name_(index == 0 ? "METAL" : text_of("METAL:", index)),
        framework_(settings),
        gpu_(find_gpu(index)),
        facts_(runtime_, gpu_.get()),
        builder_(name_, runtime_, gpu_.get(), settings.threads > 0 ? settings.threads : usable_cpus()),
        queue_(name_, runtime_, gpu_.get()),
        notes_(kernel_cache_folder(settings.cache)) {
    const char* const units = target().matrix_units == MatrixUnits::none ? "" : ", SIMD-group matrices";
    announce(settings.debug, text_of(name_, ": ", facts_.description(), units));
  }

  ~MetalDevice() override {
    const objc::Pool pool(runtime_);
    queue_.finish();
  }

  [[nodiscard]] std::string name() const override { return name_; }
  [[nodiscard]] const Target& target() const override { return facts_.target; }

  void* allocate(std::size_t bytes) override {
    const Turn turn(*this);
    if (bytes > facts_.memory_bytes - allocated_bytes_) return nullptr;
    metal::Block block = new_block(bytes);
    if (!block.buffer) {
      queue_.finish();  // which frees the released blocks that work still held
      block = new_block(bytes);
    }
    if (!block.buffer) return nullptr;
    allocated_bytes_ += bytes;
    return new metal::Block(std::move(block));
  }

  void release(void* memory, std::size_t bytes) noexcept override {
    if (memory == nullptr) return;
    const Turn turn(*this);
    delete static_cast<metal::Block*>(memory);
    allocated_bytes_ -= bytes;
  }

  void upload(Address to, const void* from, std::size_t bytes) override {
    if (bytes == 0) return;
    check_range(to, bytes);
    const Turn turn(*this);
    if (queue_.is_in_use(metal::block_of(to)) && queue_upload(to, from, bytes)) return;
    std::memcpy(on_host(to), from, bytes);
  }

  void download(void* to, Address from, std::size_t bytes) override {
    if (bytes == 0) return;
    check_range(from, bytes);
    const Turn turn(*this);
    const char* const source = on_host(from);
    queue_.check();
    std::memcpy(to, source, bytes);
  }

  void copy(Address to, Address from, std::size_t bytes) override {
    if (bytes == 0) return;
    check_range(to, bytes);
    check_range(from, bytes);
    const Turn turn(*this);
    const bool overlap = to.memory == from.memory && to.offset < from.offset + bytes && from.offset < to.offset + bytes;
    if (overlap || !metal::CommandQueue::can_copy(to.offset, from.offset, bytes)) {
      std::memmove(on_host(to), on_host(from), bytes);
      return;
    }
    queue_.copy(to, from, bytes);
    queue_.commit_if_full();
  }

  std::vector<Binary> compile(std::span<const Source> sources) override { return builder_.build(sources); }

  std::string recall(const std::string& key) override { return notes_.load(note_key(key)); }
  void remember(const std::string& key, const std::string& note) override { notes_.store(note_key(key), note); }

  void launch(const Launch& launch) override {
    const Turn turn(*this);
    dispatch(launch);
    queue_.commit_if_full();
  }

  void wait() override {
    const Turn turn(*this);
    queue_.finish();
    queue_.check();
  }

  /// By the GPU's clock, in a batch of their own.
  double time(std::span<const Launch> launches) override {
    const Turn turn(*this);
    queue_.finish();
    bool any = false;
    for (const Launch& each : launches) any = dispatch(each) || any;
    queue_.finish();
    queue_.check();
    return any ? queue_.last_seconds() : 0;
  }

 private:
  /// What each call holds while it talks to Metal.
  struct Turn {
    explicit Turn(MetalDevice& device) : lock(device.mutex_), pool(device.runtime_) {}
    std::lock_guard<std::mutex> lock;
    objc::Pool pool;
  };

  static constexpr std::size_t staging_block_bytes = std::size_t{256} << 10;
  static constexpr std::size_t largest_queued_upload = std::size_t{8} << 20;

  [[nodiscard]] objc::Owned find_gpu(int index) const {
    Vector<objc::Owned> gpus = framework_.gpus();
    if (index < 0 || index >= gpus.size()) fail(name_, "there is no such device; Metal has ", gpus.size());
    return std::move(gpus[index]);
  }

  [[nodiscard]] std::string note_key(const std::string& key) const {
    return text_of("note\nMETAL\n", facts_.model, '\n', key);
  }

  /// Without a buffer if there is no room. Metal has no empty buffers.
  [[nodiscard]] metal::Block new_block(std::size_t bytes) const {
    if (bytes > static_cast<u64>(target().largest_buffer)) return {};
    const u64 length = std::max<u64>(bytes, 1);
    const auto buffer =
        runtime_.send<objc::Id>(gpu_.get(), "newBufferWithLength:options:", length, metal::storage_shared);
    return {{runtime_, buffer}, runtime_.send<char*>(buffer, "contents"), bytes};
  }

  /// Metal checks nothing unless its validation layer is on.
  void check_range(Address address, std::size_t bytes) const {
    if (address.memory == nullptr) fail(name_, "an address has no memory");
    const std::size_t size = metal::block_of(address).bytes;
    if (address.offset > size || bytes > size - address.offset) {
      fail(name_, bytes, " bytes at offset ", address.offset, " lie outside a block of ", size);
    }
  }

  /// Waits until no work uses the block.
  char* on_host(Address address) {
    queue_.finish_with(metal::block_of(address));
    return metal::block_of(address).contents + address.offset;
  }

  /// Has the GPU fetch the bytes when their turn comes, if it can. No staging byte is written twice: a full block is
  /// left to the batches that read it.
  bool queue_upload(Address to, const void* from, std::size_t bytes) {
    if (bytes > largest_queued_upload || !metal::CommandQueue::can_copy(to.offset, 0, bytes)) return false;
    if (bytes > staging_.bytes - staged_bytes_) {
      metal::Block fresh = new_block(std::max(bytes, staging_block_bytes));
      if (!fresh.buffer) return false;
      staging_ = std::move(fresh);
      staged_bytes_ = 0;
    }
    std::memcpy(staging_.contents + staged_bytes_, from, bytes);
    queue_.copy(to, {&staging_, staged_bytes_}, bytes);
    staged_bytes_ += bytes;
    queue_.commit_if_full();
    return true;
  }

  /// Returns whether there was anything to run.
  bool dispatch(const Launch& launch) {
    const auto& pipeline = *static_cast<const metal::Pipeline*>(launch.entry);
    const auto threads = static_cast<u64>(launch.threads);
    if (threads < 1 || threads > pipeline.max_threads) {
      fail(name_, pipeline.name, " allows 1 to ", pipeline.max_threads, " threads in a group, got ", launch.threads);
    }
    if (launch.arguments.size() > metal::buffer_slots) {
      fail(name_, "a kernel takes at most ", metal::buffer_slots, " arguments, got ", launch.arguments.size());
    }
    if (launch.tasks > UINT32_MAX) fail(name_, "a launch has at most ", UINT32_MAX, " groups, got ", launch.tasks);
    if (launch.tasks <= 0) return false;
    for (const Address& argument : launch.arguments) check_range(argument, 0);
    queue_.dispatch(pipeline, launch.arguments, static_cast<u64>(launch.tasks), threads);
    return true;
  }

  std::string name_;
  metal::Framework framework_;
  const objc::Runtime& runtime_ = framework_.runtime();
  objc::Owned gpu_;
  metal::GpuFacts facts_;
  metal::PipelineBuilder builder_;
  metal::CommandQueue queue_;
  DiskCache notes_;

  std::mutex mutex_;  ///< guards the queue, each block's `last_batch`, and what follows
  u64 allocated_bytes_ = 0;
  metal::Block staging_;
  std::size_t staged_bytes_ = 0;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
