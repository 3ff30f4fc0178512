// CUDA sources in, launchable functions out: from the disk cache where it can, else compiled in parallel.
#pragma once

#include <cstddef>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/base/error.hpp"
#include "tinygrad/base/ints.hpp"
#include "tinygrad/base/settings.hpp"
#include "tinygrad/runtime/building/compile_each.hpp"
#include "tinygrad/runtime/building/disk_cache.hpp"
#include "tinygrad/runtime/cpu/cpu_count.hpp"
#include "tinygrad/runtime/cpu/thread_pool.hpp"
#include "tinygrad/runtime/cuda/cuda_context.hpp"
#include "tinygrad/runtime/cuda/nvrtc.hpp"
#include "tinygrad/runtime/device.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// Thread-safe. The functions stay loaded as long as the builder lives.
class CudaKernelBuilder {
 public:
  CudaKernelBuilder(const CudaContext& context, const Settings& settings)
      : context_(context),
        driver_(context.driver),
        nvrtc_setting_(settings.nvrtc_library),
        cache_(kernel_cache_folder(settings.cache)),
        pool_(settings.threads > 0 ? settings.threads : usable_cpus()) {
    // NVRTC's version is left out, so that a warm cache never loads its 100 MB: any version's image stays right.
    setup_ = text_of("CUDA ", context.device.driver_version, " sm_", context.device.architecture, '\n',
                     settings.cuda_library, '\n', nvrtc_setting_, '\n');
    for (const char* flag : nvrtc_flags) setup_ += text_of(flag, '\n');
  }

  DiskCache& cache() { return cache_; }

  TINYGRAD_OUTLINE std::vector<Binary> build(Span<const Source> sources) {
    Vector<Unit> units(sources.size());
    Vector<Unit*> missing;
    for (int index = 0; index < sources.size(); ++index) {
      Unit& unit = units[index];
      unit.source = &sources[index].text;
      unit.image = cache_.load(setup_ + *unit.source);
      if (!unit.image.empty()) continue;
      unit.compiler = &compiler();
      missing.push_back(&unit);
    }
    compile_each(pool_, missing.size(), [&](int index) {
      Unit& unit = *missing[index];
      unit.image = unit.compiler->build(*unit.source).image;
    });

    const CudaContext::Scope scope(context_);
    std::vector<Binary> binaries(static_cast<std::size_t>(sources.size()));
    for (int index = 0; index < sources.size(); ++index) {
      const Unit& unit = units[index];
      item(binaries, index) = {load(unit.image, sources[index].entries), unit.compiler == nullptr};
      // Only now, so that an image which the driver refuses is not kept.
      if (unit.compiler != nullptr) cache_.store(setup_ + *unit.source, unit.image);
    }
    return binaries;
  }

 private:
  struct Unit {
    const std::string* source = nullptr;
    const Nvrtc* compiler = nullptr;  ///< null if the cache had the image
    std::string image;
  };

  const Nvrtc& compiler() {
    const std::lock_guard lock(mutex_);
    if (!nvrtc_) nvrtc_ = Ref<Nvrtc>::make(driver_.owner(), nvrtc_setting_, context_.device);
    return *nvrtc_;
  }

  std::vector<Entry> load(const std::string& image, const std::vector<std::string>& names) {
    CudaContext::Object module = context_.create(driver_.load_module, driver_.unload_module, image.c_str());
    std::vector<Entry> entries(names.size());
    for (std::size_t index = 0; index < names.size(); ++index) entries[index] = function_in(module.get(), names[index]);
    const std::lock_guard lock(mutex_);
    modules_.push_back(std::move(module));
    return entries;
  }

  [[nodiscard]] Entry function_in(void* module, const std::string& name) const {
    void* function = nullptr;
    const int status = driver_.find_function.attempt(&function, module, name.c_str());
    if (status != cuda_success) fail(driver_.owner(), "cannot load kernel ", name, ": ", driver_.explain(status));
    // A launch gets more than 48 KiB of shared memory only if its function has opted in.
    int static_bytes = 0;
    driver_.function_attribute(&static_bytes, cuda_static_shared_bytes, function);
    driver_.set_function_attribute(function, cuda_dynamic_shared_limit, context_.device.shared_bytes - static_bytes);
    return function;
  }

  const CudaContext& context_;
  const CudaDriver& driver_;
  std::string nvrtc_setting_;
  std::string setup_;  ///< starts every key
  DiskCache cache_;
  ThreadPool pool_;

  std::mutex mutex_;
  Ref<Nvrtc> nvrtc_;
  Vector<CudaContext::Object> modules_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
