// The OpenCL backend: buffers and kernels of any OpenCL 1.2 device, on one in-order queue.
#pragma once

#include <algorithm>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/base/error.hpp"
#include "tinygrad/base/settings.hpp"
#include "tinygrad/runtime/device.hpp"
#include "tinygrad/runtime/notices.hpp"
#include "tinygrad/runtime/opencl/opencl_builder.hpp"
#include "tinygrad/runtime/opencl/opencl_driver.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

class OpenClDevice final : public Device {
 public:
  static Vector<std::string> list(const Settings& settings) {
    Vector<std::string> descriptions;
    for (const OpenClFacts& facts : opencl_devices(opencl_calls(settings))) descriptions.push_back(facts.description);
    return descriptions;
  }

  OpenClDevice(int index, const Settings& settings)
      : name_(index == 0 ? "CL" : text_of("CL:", index)),
        calls_(opencl_calls(settings)),
        facts_(usable_device(index)),
        builder_(name_, calls_, facts_, settings) {
    check(calls_.open(static_cast<std::size_t>(index), &queue_), "opening the device");
    announce(settings.debug,
             text_of(name_, ": ", facts_.description, ", compute units: ", facts_.target.compute_units,
                     ", memory: ", facts_.memory_bytes >> 20, " MiB, kernel cache: ", builder_.cache().description()));
  }

  ~OpenClDevice() override { calls_.close(queue_); }

  [[nodiscard]] std::string name() const override { return name_; }
  [[nodiscard]] const Target& target() const override { return facts_.target; }

  /// It keeps its own count, as drivers promise more than they have, and fail at some later launch.
  void* allocate(std::size_t bytes) override {
    const std::lock_guard lock(mutex_);
    if (bytes > facts_.memory_bytes - allocated_bytes_) return nullptr;
    void* buffer = nullptr;
    const int status = calls_.allocate(queue_, std::max<std::size_t>(bytes, 1), &buffer);
    if (opencl_has_no_room(status)) return nullptr;
    check(status, "an allocation");
    allocated_bytes_ += bytes;
    return buffer;
  }

  /// OpenCL keeps a buffer until the commands that use it have run.
  void release(void* memory, std::size_t bytes) noexcept override {
    if (memory == nullptr) return;
    const std::lock_guard lock(mutex_);
    calls_.release(memory);
    allocated_bytes_ -= bytes;
  }

  void upload(Address to, const void* from, std::size_t bytes) override {
    const std::lock_guard lock(mutex_);
    if (bytes != 0) check(calls_.upload(queue_, plain(to), from, bytes), "an upload");
  }

  void download(void* to, Address from, std::size_t bytes) override {
    const std::lock_guard lock(mutex_);
    if (bytes != 0) check(calls_.download(queue_, to, plain(from), bytes), "a download");
  }

  void copy(Address to, Address from, std::size_t bytes) override {
    if (to.memory == from.memory && to.offset < from.offset + bytes && from.offset < to.offset + bytes) {
      std::string overlapping(bytes, '\0');  // which OpenCL refuses to copy
      download(overlapping.data(), from, bytes);
      return upload(to, overlapping.data(), bytes);
    }
    const std::lock_guard lock(mutex_);
    if (bytes != 0) check(calls_.copy(queue_, plain(to), plain(from), bytes), "a copy");
  }

  std::vector<Binary> compile(std::span<const Source> sources) override {
    std::unique_lock lock(mutex_, std::defer_lock);
    if (facts_.is_oclgrind) lock.lock();  // unlike real drivers, it cannot build beside other calls
    return builder_.build(queue_, sources);
  }

  std::string recall(const std::string& key) override { return builder_.cache().load(note_key(key)); }
  void remember(const std::string& key, const std::string& note) override {
    builder_.cache().store(note_key(key), note);
  }

  void launch(const Launch& launch) override {
    if (launch.tasks == 0) return;
    Vector<TinygradClAddress> arguments;
    for (const Address& argument : launch.arguments) arguments.push_back(plain(argument));
    const auto groups = static_cast<std::size_t>(launch.tasks);
    const auto threads = static_cast<std::size_t>(launch.threads);
    void* const kernel = const_cast<void*>(launch.entry);
    const std::lock_guard lock(mutex_);
    check(calls_.launch(queue_, kernel, arguments.data(), launch.arguments.size(), groups, threads), "a launch");
  }

  void wait() override {
    const std::lock_guard lock(mutex_);
    check(calls_.wait(queue_), "queued work");
  }

 private:
  static TinygradClAddress plain(Address address) { return {address.memory, address.offset}; }

  [[nodiscard]] OpenClFacts usable_device(int index) const {
    const Vector<OpenClFacts> devices = opencl_devices(calls_);
    if (index < 0 || index >= devices.size()) {
      fail(name_, "there is no such device: OpenCL has ", devices.size());
    }
    const OpenClFacts& facts = devices[index];
    if (facts.target.max_threads < 64 || facts.target.shared_bytes < 16 << 10) {
      fail(name_, "kernels need groups of 64 threads with 16384 bytes of local memory, and ", facts.description,
           " allows ", facts.target.max_threads, " with ", facts.target.shared_bytes);
    }
    return facts;
  }

  void check(int status, std::string_view action) const {
    if (status != 0) fail(name_, action, " failed: ", opencl_status_text(status));
  }

  [[nodiscard]] std::string note_key(const std::string& key) const {
    return text_of("note\n", facts_.identity, facts_.target.compute_units, '\n', key);
  }

  std::string name_;
  const TinygradClCalls& calls_;
  OpenClFacts facts_;
  OpenClBuilder builder_;
  std::mutex mutex_;  ///< for the queue, the arguments that kernels hold, and the count of bytes
  void* queue_ = nullptr;
  u64 allocated_bytes_ = 0;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
