// The backends by name, and the devices that have been opened. Each is opened at its first use, and never closed.
#pragma once

#include <algorithm>
#include <atomic>
#include <charconv>
#include <mutex>
#include <string>
#include <vector>

#include "tinygrad/base/settings.hpp"
#include "tinygrad/base/text.hpp"
#include "tinygrad/compiler/compile_options.hpp"
#include "tinygrad/engine/running/buffer.hpp"
#include "tinygrad/engine/running/executable.hpp"
#include "tinygrad/engine/running/prepared.hpp"
#include "tinygrad/runtime/cpu/cpu_device.hpp"
#include "tinygrad/runtime/cuda/cuda_device.hpp"
#include "tinygrad/runtime/metal/metal_device.hpp"
#include "tinygrad/runtime/opencl/opencl_device.hpp"
#include "tinygrad/waist/api.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

struct DeviceCaches {
  std::mutex mutex;
  HashMap<CacheKey, LoadedKernel> kernels;
  HashMap<CacheKey, Ref<const Executable>> programs;
  i64 program_key_words = 0;
};

/// A GPU's smallest tiles keep 32 lines of floats in shared memory, and a thread's sums must fit in its registers.
inline i64 most_attention_channels(const Target& target) {
  return target.is_gpu() ? std::min<i64>(target.shared_bytes / 256, 256) : INT64_MAX;
}

struct OpenDevice : Placement {
  OpenDevice(std::string usual_name, Device& opened)
      : Placement{std::move(usual_name), opened.target().has_double,
                  opened.target().matrix_units == MatrixUnits::mma_sync, !opened.target().is_gpu(),
                  most_attention_channels(opened.target())},
        runtime(&opened) {}

  Device* const runtime;
  mutable MemoryPool pool{*runtime};
  mutable DeviceCaches caches;
  mutable PreparedStore prepared;
};

inline const OpenDevice& opened(const Placement& placement) { return static_cast<const OpenDevice&>(placement); }

/// A `Backend` on the library's own containers.
struct BackendEntry {
  std::string name;
  Closure<Vector<std::string>()> list;
  Closure<Device*(int index)> open;  ///< The caller owns the device.
};

class DeviceTable {
 public:
  explicit DeviceTable(const Settings& settings) : settings_(settings) {
    backends_.emplace_back(BackendEntry{"CPU",
                                        [] { return Vector<std::string>{std::string(detect_host_cpu().vector_unit)}; },
                                        [&settings](int /*index*/) { return new CpuDevice(settings); }});
    add_built_in<OpenClDevice>("CL");
    add_built_in<CudaDevice>("CUDA");
    add_built_in<MetalDevice>("METAL");
  }

  void add(const Backend& backend) {
    const std::string name = in_upper_case(backend.name);
    const auto is_plain = [](char letter) { return is_ascii_alphanumeric(letter) || letter == '_'; };
    if (name.empty() || !all_of(name, is_plain))
      fail("register_backend", "needs a name of letters, digits and underscores, got \"", name, "\"");
    if (!backend.list || !backend.open) fail("register_backend", name, " needs both `list` and `open`");
    const std::lock_guard lock(mutex_);
    if (find_backend(name) != nullptr) fail("register_backend", "there is already a backend ", name);
    backends_.emplace_back(BackendEntry{name, [list = backend.list] { return Vector<std::string>(list()); },
                                        [open = backend.open](int index) { return open(index).release(); }});
  }

  /// Takes "NAME" or "NAME:N", in any case.
  const OpenDevice& open(const std::string& name) {
    const std::lock_guard lock(mutex_);
    const std::size_t colon = std::min(name.find(':'), name.size());
    const BackendEntry* backend = find_backend(in_upper_case(name.substr(0, colon)));
    const int index = colon == name.size() ? 0 : index_in(std::string_view(name).substr(colon + 1));
    if (backend == nullptr || index < 0) {
      std::string known;
      for (const BackendEntry& each : backends_) known += text_of(known.empty() ? "" : ", ", each.name);
      fail("device", "there is no device \"", name, "\"; a name is one of ", known, ", with an optional \":N\"");
    }
    const std::string usual = usual_name(*backend, index);
    for (const OpenDevice& device : open_) {
      if (device.name == usual) return device;
    }
    if (const int count = backend->list().size(); index >= count)
      fail("device", "there is no device \"", name, "\"; ", backend->name, " has ", count, ", counted from 0");
    Device* const runtime = backend->open(index);
    if (runtime == nullptr) fail(usual, "the backend did not open the device");
    return open_.emplace_back(usual, *runtime);
  }

  /// The ranks of a host take a backend's devices in turn.
  const OpenDevice& open_for_rank(const std::string& backend_name, int local_rank) {
    const std::lock_guard lock(mutex_);
    const BackendEntry* backend = find_backend(in_upper_case(backend_name));
    if (backend == nullptr) return open(backend_name);
    return open(usual_name(*backend, local_rank % std::max(backend->list().size(), 1)));
  }

  /// If the default is still the backend that the environment names, it becomes this rank's device of that.
  void spread_default(int local_rank) {
    const OpenDevice* current = default_;
    if (current == nullptr || current->name == in_upper_case(settings_.device))
      default_ = &open_for_rank(settings_.device, local_rank);
  }

  /// Leaves out the backends that have no driver here.
  std::vector<DeviceInfo> list() {
    const std::lock_guard lock(mutex_);
    std::vector<DeviceInfo> found;
    for (const BackendEntry& backend : backends_) {
      try {
        int index = 0;
        for (const std::string& description : backend.list())
          found.push_back({usual_name(backend, index++), description});
      } catch (const Error&) {
        continue;
      }
    }
    return found;
  }

  /// Its memory is the process's own.
  const OpenDevice& host() { return opened_once(host_, "CPU"); }

  const OpenDevice& get_default() { return opened_once(default_, settings_.device); }
  void set_default(const OpenDevice& device) { default_ = &device; }

  void for_each_pool(FunctionRef<void(MemoryPool&)> action) {
    const std::lock_guard lock(mutex_);
    for (const OpenDevice& device : open_) action(device.pool);
  }

 private:
  template <class Runtime>
  void add_built_in(const char* name) {
    backends_.emplace_back(BackendEntry{name, [this] { return Runtime::list(settings_); },
                                        [this](int index) { return new Runtime(index, settings_); }});
  }

  [[nodiscard]] const BackendEntry* find_backend(const std::string& name) const {
    for (const BackendEntry& backend : backends_) {
      if (backend.name == name) return &backend;
    }
    return nullptr;
  }

  /// Negative for anything but a whole number.
  static int index_in(std::string_view text) {
    int index = -1;
    return std::from_chars(text.data(), text.data() + text.size(), index).ptr == text.data() + text.size() ? index : -1;
  }

  static std::string usual_name(const BackendEntry& backend, int index) {
    return index == 0 ? backend.name : text_of(backend.name, ':', index);
  }

  const OpenDevice& opened_once(std::atomic<const OpenDevice*>& slot, const std::string& name) {
    if (const OpenDevice* none = nullptr; slot == nullptr) slot.compare_exchange_strong(none, &open(name));
    return *slot;
  }

  const Settings& settings_;
  std::recursive_mutex mutex_;  ///< A user's backend may open another device.
  StableVector<BackendEntry> backends_;
  StableVector<OpenDevice> open_;
  std::atomic<const OpenDevice*> host_{nullptr};
  std::atomic<const OpenDevice*> default_{nullptr};
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
