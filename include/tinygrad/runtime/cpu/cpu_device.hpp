// The CPU backend: host memory, kernels compiled from C, and a thread pool. Every call finishes before it returns.
#pragma once

#include <cstring>
#include <span>
#include <string>
#include <vector>

#include "tinygrad/base/error.hpp"
#include "tinygrad/base/settings.hpp"
#include "tinygrad/runtime/cpu/cpu_count.hpp"
#include "tinygrad/runtime/cpu/host_cpu.hpp"
#include "tinygrad/runtime/cpu/host_memory.hpp"
#include "tinygrad/runtime/cpu/thread_pool.hpp"
#include "tinygrad/runtime/cpu/toolchain/kernel_builder.hpp"
#include "tinygrad/runtime/device.hpp"
#include "tinygrad/runtime/notices.hpp"

namespace tinygrad::detail {

class CpuDevice final : public Device {
 public:
  static constexpr std::size_t max_arguments = 64;

  explicit CpuDevice(const Settings& settings, KernelFormat format = native_kernel_format)
      : builder_(settings, host_, format) {
    set_threads(settings.threads > 0 ? settings.threads : usable_cpus());
    announce(settings.debug, text_of("CPU: ", host_.vector_unit, ", threads: ", threads(),
                                     ", kernel cache: ", builder_.cache().description()));
  }

  [[nodiscard]] std::string name() const override { return "CPU"; }
  [[nodiscard]] const Target& target() const override { return host_.target; }
  [[nodiscard]] int threads() const { return pool_->threads(); }

  /// No other thread may be using the device.
  void set_threads(int count) {
    pool_ = Ref<ThreadPool>::make(count);
    host_.target.compute_units = threads();
  }

  void* allocate(std::size_t bytes) override { return allocate_host_block(bytes); }
  void release(void* memory, std::size_t bytes) noexcept override { release_host_block(memory, bytes); }

  void upload(Address to, const void* from, std::size_t bytes) override { move_bytes(pointer(to), from, bytes); }
  void download(void* to, Address from, std::size_t bytes) override { move_bytes(to, pointer(from), bytes); }
  void copy(Address to, Address from, std::size_t bytes) override { move_bytes(pointer(to), pointer(from), bytes); }

  std::vector<Binary> compile(std::span<const Source> sources) override { return builder_.build(sources, *pool_); }

  std::string recall(const std::string& key) override { return builder_.cache().load(note_key(key)); }
  void remember(const std::string& key, const std::string& note) override {
    builder_.cache().store(note_key(key), note);
  }

  /// Only the caller needs it: a worker that finds none takes no tasks.
  void reserve_scratch(std::size_t bytes) override { pool_->run({.scratch_bytes = bytes}); }

  void launch(const Launch& launch) override {
    const std::size_t count = launch.arguments.size();
    if (count > max_arguments) fail("CPU", "a kernel takes at most ", max_arguments, " arguments, got ", count);
    void* arguments[max_arguments];
    for (std::size_t index = 0; index < count; ++index) arguments[index] = pointer(launch.arguments[index]);
    const auto function = reinterpret_cast<PoolJob::Function>(const_cast<void*>(launch.entry));
    pool_->run({function, arguments, launch.tasks, launch.scratch_bytes});
  }

  void wait() override {}

 private:
  [[nodiscard]] std::string note_key(const std::string& key) const {
    return text_of("note\n", host_.identity, '\n', threads(), '\n', key);
  }

  static void* pointer(Address address) { return static_cast<char*>(address.memory) + address.offset; }

  /// An empty tensor may have a null address, which `memmove` forbids.
  static void move_bytes(void* to, const void* from, std::size_t bytes) {
    if (bytes != 0) std::memmove(to, from, bytes);
  }

  HostCpu host_ = detect_host_cpu();
  CpuKernelBuilder builder_;
  Ref<ThreadPool> pool_;
};

}  // namespace tinygrad::detail
