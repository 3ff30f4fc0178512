// OpenCL C sources in, kernels out: from binaries in the disk cache where it can, else compiled in parallel.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tinygrad/base/error.hpp"
#include "tinygrad/base/ints.hpp"
#include "tinygrad/base/settings.hpp"
#include "tinygrad/runtime/building/compile_each.hpp"
#include "tinygrad/runtime/building/disk_cache.hpp"
#include "tinygrad/runtime/cpu/cpu_count.hpp"
#include "tinygrad/runtime/cpu/thread_pool.hpp"
#include "tinygrad/runtime/device.hpp"
#include "tinygrad/runtime/opencl/opencl_driver.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

class OpenClBuilder {
 public:
  OpenClBuilder(std::string name, const TinygradClCalls& calls, const OpenClFacts& facts, const Settings& settings)
      : name_(std::move(name)),
        calls_(calls),
        identity_(facts.identity),
        flags_(text_of("-cl-std=CL1.2 -w", facts.can_round_correctly ? " -cl-fp32-correctly-rounded-divide-sqrt" : "")),
        prelude_(prelude_for(facts)),
        cache_(kernel_cache_folder(settings.cache)),
        // Asking for a binary can make a driver compile again. Oclgrind quotes the source only if it has seen it.
        keeps_binaries_(!kernel_cache_folder(settings.cache).empty() && !facts.is_oclgrind),
        threads_(facts.is_oclgrind ? 1 : settings.threads) {}

  DiskCache& cache() { return cache_; }

  TINYGRAD_OUTLINE std::vector<Binary> build(void* queue, Span<const Source> sources) {
    if (calls_.is_exiting()) fail(name_, "cannot compile a kernel: the process is exiting");
    std::vector<Binary> binaries(static_cast<std::size_t>(sources.size()));
    ThreadPool pool(threads_ > 0 ? threads_ : usable_cpus());
    compile_each(pool, sources.size(), [&](int index) { item(binaries, index) = build_one(queue, sources[index]); });
    return binaries;
  }

 private:
  /// A product and a sum are to fuse only where the source calls `fma`. A device without that instruction would take
  /// dozens of others to round once, so there they round twice, as on a CPU without it.
  static std::string prelude_for(const OpenClFacts& facts) {
    return text_of("#pragma OPENCL FP_CONTRACT OFF\n",
                   facts.has_fma ? "" : "#undef fma\n#define fma(a, b, c) ((a) * (b) + (c))\n", "#line 1\n");
  }

  static TinygradClSink sink_into(std::string& text) {
    const auto receive = [](void* context, const char* bytes, std::size_t size) {
      static_cast<std::string*>(context)->assign(bytes, size);
    };
    return {receive, &text};
  }

  Binary build_one(void* queue, const Source& source) {
    const std::string key = text_of(identity_, flags_, '\n', prelude_, source.text);
    void* program = keeps_binaries_ ? load(queue, key) : nullptr;
    Binary binary{.entries = {}, .from_cache = program != nullptr};
    if (program == nullptr) program = compile(queue, source.text, key);
    for (const std::string& entry : source.entries) {
      void* kernel = nullptr;
      const int status = calls_.find(program, entry.c_str(), &kernel);
      if (status != 0) fail(name_, "cannot load the kernel ", entry, ": ", opencl_status_text(status));
      binary.entries.push_back(kernel);
    }
    return binary;
  }

  /// Null on a miss, and if the driver refuses the binary.
  void* load(void* queue, const std::string& key) const {
    const std::string saved = cache_.load(key);
    std::string log;
    void* program = nullptr;
    if (!saved.empty()) calls_.build(queue, saved.data(), saved.size(), true, flags_.c_str(), sink_into(log), &program);
    return program;
  }

  void* compile(void* queue, const std::string& source, const std::string& key) {
    const std::string text = text_of(prelude_, source);
    std::string log;
    void* program = nullptr;
    const int status = calls_.build(queue, text.data(), text.size(), false, flags_.c_str(), sink_into(log), &program);
    if (status != 0)
      fail(name_, "failed to compile a kernel (", opencl_status_text(status), "):\n", log, "\n\n", source);
    std::string binary;
    if (keeps_binaries_ && calls_.save(program, sink_into(binary)) == 0) cache_.store(key, binary);
    return program;
  }

  std::string name_;
  const TinygradClCalls& calls_;
  std::string identity_;
  std::string flags_;
  std::string prelude_;
  DiskCache cache_;
  bool keeps_binaries_;
  int threads_;  ///< 0 for as many as the process may use
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
