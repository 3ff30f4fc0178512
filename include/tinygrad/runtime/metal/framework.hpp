// Apple's libraries, the constants of theirs that are used, and what they say about each GPU.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/base/settings.hpp"
#include "tinygrad/base/shared_library.hpp"
#include "tinygrad/base/target.hpp"
#include "tinygrad/runtime/metal/objc.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::metal {

using objc::Id;
using objc::Owned;

/// MTLSize
struct Size {
  u64 width = 1;
  u64 height = 1;
  u64 depth = 1;
};

inline constexpr i64 family_apple7 = 1007;    // MTLGPUFamilyApple7: M1 and later
inline constexpr u64 storage_shared = 0;      // MTLResourceStorageModeShared, with hazards tracked
inline constexpr u64 status_completed = 4;    // MTLCommandBufferStatusCompleted; only ...Error follows it
inline constexpr i64 math_safe = 0;           // MTLMathModeSafe
inline constexpr i64 functions_precise = 1;   // MTLMathFloatingPointFunctionsPrecise
inline constexpr u64 language_3_0 = 3 << 16;  // MTLLanguageVersion3_0
inline constexpr int buffer_slots = 31;

class Framework {
 public:
  explicit Framework(const Settings& settings)
      : metal_(open(settings, "/System/Library/Frameworks/Metal.framework/Metal")),
        runtime_(open(settings, "/usr/lib/libobjc.A.dylib")) {
    // Without it, a command-line program has no default device.
    open(settings, "/System/Library/Frameworks/CoreGraphics.framework/CoreGraphics");
  }

  [[nodiscard]] const objc::Runtime& runtime() const { return runtime_; }

  /// The system's default comes first.
  [[nodiscard]] Vector<Owned> gpus() const {
    const objc::Pool pool(runtime_);
    Vector<Owned> found;
    Owned preferred(runtime_, metal_.find<Id()>("MTLCreateSystemDefaultDevice")());
    const u64 preferred_id = runtime_.send<u64>(preferred.get(), "registryID");
    if (preferred) found.push_back(std::move(preferred));
    const Owned all(runtime_, metal_.find<Id()>("MTLCopyAllDevices")());
    for (u64 index = 0; index < runtime_.send<u64>(all.get(), "count"); ++index) {
      Id gpu = runtime_.send<Id>(all.get(), "objectAtIndex:", index);
      if (runtime_.send<u64>(gpu, "registryID") != preferred_id) found.push_back(Owned::retain(runtime_, gpu));
    }
    return found;
  }

 private:
  static SharedLibrary open(const Settings& settings, const char* path) {
    if (settings.metal_library.empty()) return {"METAL", {path}, "needs Apple's Metal framework, which only macOS has"};
    return {"METAL", {settings.metal_library}, "cannot load the library that TINYGRAD_METAL_LIBRARY names"};
  }

  SharedLibrary metal_;
  objc::Runtime runtime_;
};

/// Metal does not tell. These are the fewest cores that each of Apple's tiers has had, roughly.
inline int estimated_cores(std::string_view model) {
  if (!model.starts_with("Apple")) return 16;
  if (model.ends_with("Ultra")) return 48;
  if (model.ends_with("Max")) return 24;
  return model.ends_with("Pro") ? 14 : 8;
}

struct GpuFacts {
  std::string model;
  u64 memory_bytes = 0;  ///< beyond this the system would start to page
  Target target = {.max_buffers = buffer_slots, .language = Language::metal, .has_double = false};

  GpuFacts(const objc::Runtime& runtime, Id gpu) {
    const objc::Pool pool(runtime);
    model = runtime.text(runtime.send<Id>(gpu, "name"));
    memory_bytes = runtime.send<u64>(gpu, "recommendedMaxWorkingSetSize");
    target.largest_buffer = static_cast<i64>(runtime.send<u64>(gpu, "maxBufferLength"));
    target.compute_units = estimated_cores(model);
    target.max_threads = static_cast<int>(runtime.send<Size>(gpu, "maxThreadsPerThreadgroup").width);
    target.shared_bytes = static_cast<i64>(runtime.send<u64>(gpu, "maxThreadgroupMemoryLength"));
    // AMD's and Intel's GPUs have SIMD groups of other widths, which may even vary by kernel.
    if (runtime.ask(gpu, "supportsFamily:", family_apple7)) {
      target.warp = 32;
      target.matrix_units = MatrixUnits::simdgroup;
    }
  }

  [[nodiscard]] std::string description() const { return text_of(model, ", ", memory_bytes >> 20, " MiB"); }
};

}  // namespace tinygrad::detail::metal
TINYGRAD_END_COLD
