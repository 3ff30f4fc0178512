// Metal source in, compute pipelines out. Metal keeps its own cache between runs, and offers no binary to store.
#pragma once

#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/base/error.hpp"
#include "tinygrad/base/ints.hpp"
#include "tinygrad/runtime/building/compile_each.hpp"
#include "tinygrad/runtime/cpu/thread_pool.hpp"
#include "tinygrad/runtime/device.hpp"
#include "tinygrad/runtime/metal/framework.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::metal {

/// Even safe math fuses a product with a sum, and no compile option says otherwise.
inline constexpr std::string_view source_prelude = "#pragma METAL fp contract(off)\n#line 1\n";

/// What an `Entry` points to.
struct Pipeline {
  Owned state;
  std::string name;
  u64 max_threads = 0;  ///< below the device's limit if the kernel says so, or needs many registers
};

/// Thread-safe. The pipelines live as long as the builder.
class PipelineBuilder {
 public:
  PipelineBuilder(std::string device_name, const objc::Runtime& runtime, Id gpu, int threads)
      : device_name_(std::move(device_name)), runtime_(runtime), gpu_(gpu), threads_(threads) {}

  TINYGRAD_OUTLINE std::vector<Binary> build(Span<const Source> sources) {
    std::vector<Binary> binaries(static_cast<std::size_t>(sources.size()));
    compile_each(threads_, sources.size(), [&](int index) { item(binaries, index) = build_one(sources[index]); });
    return binaries;
  }

 private:
  Binary build_one(const Source& source) {
    const objc::Pool pool(runtime_);
    const Owned library = compile(source.text);
    Binary binary;
    for (const std::string& name : source.entries) {
      Pipeline pipeline = link(library, name, source.text);
      const std::lock_guard lock(mutex_);
      binary.entries.push_back(&pipelines_.emplace_back(std::move(pipeline)));
    }
    return binary;
  }

  /// Fast math is the default. macOS 15 split its switch in two.
  [[nodiscard]] Owned safe_options() const {
    Owned options(runtime_, runtime_.send<Id>(runtime_.class_named("MTLCompileOptions"), "new"));
    runtime_.send(options.get(), "setLanguageVersion:", language_3_0);
    if (runtime_.responds(options.get(), "setMathMode:")) {
      runtime_.send(options.get(), "setMathMode:", math_safe);
      runtime_.send(options.get(), "setMathFloatingPointFunctions:", functions_precise);
    } else {
      runtime_.send(options.get(), "setFastMathEnabled:", false);
    }
    return options;
  }

  [[nodiscard]] Owned compile(const std::string& text) const {
    Id string = runtime_.string(text_of(source_prelude, text));
    if (string == nullptr) fail(device_name_, "a kernel's source is not UTF-8:\n\n", text);
    Id error = nullptr;  // warnings set it too
    Id library = runtime_.send<Id>(gpu_, "newLibraryWithSource:options:error:", string, safe_options().get(), &error);
    if (library == nullptr) fail(device_name_, "failed to compile a kernel:\n", runtime_.reason(error), "\n\n", text);
    return {runtime_, library};
  }

  [[nodiscard]] Pipeline link(const Owned& library, const std::string& name, const std::string& text) const {
    const Owned function(runtime_, runtime_.send<Id>(library.get(), "newFunctionWithName:", runtime_.string(name)));
    if (!function) fail(device_name_, "the source has no kernel \"", name, "\":\n\n", text);
    Id error = nullptr;
    Id state = runtime_.send<Id>(gpu_, "newComputePipelineStateWithFunction:error:", function.get(), &error);
    if (state == nullptr) fail(device_name_, "failed to build ", name, ":\n", runtime_.reason(error), "\n\n", text);
    return {{runtime_, state}, name, runtime_.send<u64>(state, "maxTotalThreadsPerThreadgroup")};
  }

  std::string device_name_;
  const objc::Runtime& runtime_;
  Id gpu_;
  ThreadPool threads_;
  std::mutex mutex_;
  StableVector<Pipeline> pipelines_;
};

}  // namespace tinygrad::detail::metal
TINYGRAD_END_COLD
