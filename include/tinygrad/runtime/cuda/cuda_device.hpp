// The CUDA backend: device memory, kernels compiled by NVRTC, and one stream that the host runs ahead of.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tinygrad/base/error.hpp"
#include "tinygrad/base/settings.hpp"
#include "tinygrad/runtime/cuda/cuda_context.hpp"
#include "tinygrad/runtime/cuda/cuda_graph.hpp"
#include "tinygrad/runtime/cuda/cuda_kernel_builder.hpp"
#include "tinygrad/runtime/cuda/cuda_launch.hpp"
#include "tinygrad/runtime/cuda/cuda_staging.hpp"
#include "tinygrad/runtime/device.hpp"
#include "tinygrad/runtime/notices.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

class CudaDevice final : public Device {
 public:
  /// A description of each device, in the order of their indices.
  static Vector<std::string> list(const Settings& settings) {
    const CudaDriver driver("CUDA", settings);
    Vector<std::string> descriptions(driver.devices());
    int index = 0;
    for (std::string& description : descriptions) description = driver.properties(index++).description();
    return descriptions;
  }

  CudaDevice(int index, const Settings& settings)
      : context_(index == 0 ? "CUDA" : text_of("CUDA:", index), index, settings), builder_(context_, settings) {
    const CudaProperties& device = context_.device;
    announce(settings.debug,
             text_of(driver_.owner(), ": ", device.description(), ", driver for CUDA ", device.driver_version / 1000,
                     '.', device.driver_version % 1000 / 10, ", kernel cache: ", builder_.cache().description()));
  }

  ~CudaDevice() override { context_.clean_up(driver_.await_stream, context_.stream()); }

  [[nodiscard]] std::string name() const override { return driver_.owner(); }
  [[nodiscard]] const Target& target() const override { return target_; }
  [[nodiscard]] const CudaContext& context() const { return context_; }

  void* allocate(std::size_t bytes) override {
    if (bytes > context_.device.memory_bytes) return nullptr;
    const Scope scope(context_);
    CudaPointer pointer = 0;
    const int status = driver_.allocate.attempt(&pointer, std::max<std::size_t>(bytes, 1));
    if (status == cuda_out_of_memory) return nullptr;
    driver_.allocate.check(status);
    return reinterpret_cast<void*>(pointer);  // NOLINT(performance-no-int-to-ptr): the host never follows it
  }

  void release(void* memory, std::size_t /*bytes*/) noexcept override {
    if (memory == nullptr) return;
    context_.clean_up(driver_.await_stream, context_.stream());  // cuMemFree does not promise to wait
    context_.clean_up(driver_.release, cuda_pointer({memory}));
  }

  void upload(Address to, const void* from, std::size_t bytes) override {
    const Scope scope(context_);
    staging_.upload(cuda_pointer(to), static_cast<const char*>(from), bytes);
  }

  void download(void* to, Address from, std::size_t bytes) override {
    const Scope scope(context_);
    staging_.download(static_cast<char*>(to), cuda_pointer(from), bytes);
  }

  void copy(Address to, Address from, std::size_t bytes) override {
    if (bytes == 0 || cuda_pointer(to) == cuda_pointer(from)) return;
    const Scope scope(context_);
    driver_.copy(cuda_pointer(to), cuda_pointer(from), bytes, context_.stream());
  }

  std::vector<Binary> compile(std::span<const Source> sources) override { return builder_.build(sources); }

  std::string recall(const std::string& key) override { return builder_.cache().load(note_key(key)); }
  void remember(const std::string& key, const std::string& note) override {
    builder_.cache().store(note_key(key), note);
  }

  void launch(const Launch& launch) override {
    const Scope scope(context_);
    enqueue(launch);
  }

  void wait() override {
    const Scope scope(context_);
    driver_.await_stream(context_.stream());
  }

  /// The sequence must not outlive the device.
  std::unique_ptr<Sequence> make_sequence(const Dependencies& dependencies) override {
    return std::unique_ptr<Sequence>(new CudaGraph(context_, dependencies));
  }

  double time(std::span<const Launch> launches) override {
    const Scope scope(context_);
    const CudaContext::Object start = context_.create_event(cuda_timed_event);
    const CudaContext::Object stop = context_.create_event(cuda_timed_event);
    hold_stream_for(launches.size());
    driver_.record_event(start.get(), context_.stream());
    for (const Launch& each : launches) enqueue(each);
    driver_.record_event(stop.get(), context_.stream());
    driver_.await_event(stop.get());
    float milliseconds = 0;
    driver_.milliseconds_between(&milliseconds, start.get(), stop.get());
    return static_cast<double>(milliseconds) / 1000;
  }

 private:
  using Scope = CudaContext::Scope;

  static Target target_of(const CudaProperties& device) {
    return {
        .has_fma = true,
        .language = Language::cuda,
        .compute_units = device.multiprocessors,
        .max_threads = CudaLaunch::max_threads,
        .warp = 32,
        .shared_bytes = device.shared_bytes,
        .matrix_units = device.architecture >= 80 ? MatrixUnits::mma_sync : MatrixUnits::none,
    };
  }

  [[nodiscard]] std::string note_key(const std::string& key) const {
    return text_of("note\nCUDA ", context_.device.description(), '\n', key);
  }

  void enqueue(const Launch& launch) {
    if (launch.tasks <= 0) return;
    const CudaLaunch kernel(context_, launch);
    const CudaKernelNode& node = kernel.node();
    driver_.launch(node.function, node.grid[0], 1, 1, node.block[0], 1, 1, node.shared_bytes, context_.stream(),
                   node.parameters, nullptr);
  }

  /// Pauses the stream for longer than the host needs to enqueue that many launches, so that they run back to back.
  void hold_stream_for(std::size_t launches) {
    const std::uintptr_t microseconds = 20 + 8 * std::min<std::size_t>(launches, 1000);
    const auto pause = [](void* length) {
      ::usleep(static_cast<useconds_t>(reinterpret_cast<std::uintptr_t>(length)));
    };
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a number needs no lifetime
    driver_.launch_on_host(context_.stream(), pause, reinterpret_cast<void*>(microseconds));
  }

  const CudaContext context_;
  const CudaDriver& driver_ = context_.driver;
  const Target target_ = target_of(context_.device);
  CudaStaging staging_{context_};
  CudaKernelBuilder builder_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
