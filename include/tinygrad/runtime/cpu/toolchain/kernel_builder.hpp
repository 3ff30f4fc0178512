// C sources in, callable functions out: from the disk cache where it can, else compiled in parallel.
#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/base/error.hpp"
#include "tinygrad/base/ints.hpp"
#include "tinygrad/base/settings.hpp"
#include "tinygrad/runtime/building/compile_each.hpp"
#include "tinygrad/runtime/building/disk_cache.hpp"
#include "tinygrad/runtime/cpu/host_cpu.hpp"
#include "tinygrad/runtime/cpu/thread_pool.hpp"
#include "tinygrad/runtime/cpu/toolchain/compiler_choice.hpp"
#include "tinygrad/runtime/cpu/toolchain/elf_loader.hpp"
#include "tinygrad/runtime/cpu/toolchain/library_loader.hpp"
#include "tinygrad/runtime/device.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// Thread-safe. The functions stay loaded as long as the builder lives.
class CpuKernelBuilder {
 public:
  CpuKernelBuilder(const Settings& settings, const HostCpu& host, KernelFormat format = native_kernel_format)
      : format_(format),
        flags_(text_of(kernel_flags, ' ', host.flags)),
        cpu_identity_(host.identity),
        compilers_(settings, format),
        cache_(kernel_cache_folder(settings.cache)) {}

  DiskCache& cache() { return cache_; }

  TINYGRAD_OUTLINE std::vector<Binary> build(Span<const Source> sources, ThreadPool& pool) {
    if (sources.empty()) return {};
    Batch batch{&compilers_.preferred(), sources, Vector<Unit>(sources.size())};
    if (!find_in_cache(batch)) {
      const CCompiler* const preferred = batch.compiler;
      batch.compiler = &compilers_.started();
      if (batch.compiler == preferred || !find_in_cache(batch)) {
        compile_each(pool, sources.size(), [&](int index) {
          if (!batch.units[index].from_cache) compile(*batch.compiler, sources[index].text, batch.units[index]);
        });
      }
    }
    std::vector<Binary> binaries(static_cast<std::size_t>(sources.size()));
    for (int index = 0; index < sources.size(); ++index) {
      const Unit& unit = batch.units[index];
      item(binaries, index) = {load(unit.object, sources[index].entries), unit.from_cache};
      // Only now, so that an object which does not load is not kept.
      if (!unit.from_cache) cache_.store(unit.key, unit.object);
    }
    return binaries;
  }

 private:
  struct Unit {
    std::string key;
    std::string object;
    bool from_cache = false;
  };

  struct Batch {
    const CCompiler* compiler;
    Span<const Source> sources;
    Vector<Unit> units;  ///< one for each source
  };

  /// Returns whether all were found.
  bool find_in_cache(Batch& batch) const {
    const std::string setup = text_of(batch.compiler->identity(), '\n', cpu_identity_, '\n', flags_, '\n');
    bool complete = true;
    for (int index = 0; index < batch.units.size(); ++index) {
      Unit& unit = batch.units[index];
      unit.key = text_of(setup, kernel_prelude, batch.sources[index].text);
      unit.object = cache_.load(unit.key);
      unit.from_cache = !unit.object.empty();
      complete = complete && unit.from_cache;
    }
    return complete;
  }

  void compile(const CCompiler& compiler, const std::string& source, Unit& unit) const {
    CompilerOutput output = compiler.compile(text_of(kernel_prelude, source), flags_);
    if (output.object.empty()) fail(compiler.name(), "failed to compile a kernel:\n", output.log, "\n\n", source);
    unit.object = std::move(output.object);
  }

  std::vector<Entry> load(const std::string& object, const std::vector<std::string>& names) {
    std::vector<Entry> entries(names.size());
    const std::lock_guard lock(loading_);
    if (format_ == KernelFormat::library) {
      const LoadedLibrary& library = libraries_.emplace_back(object, cache_);
      for (std::size_t index = 0; index < names.size(); ++index) entries[index] = library.function(names[index]);
      return entries;
    }
#ifdef __ELF__
    const ElfFile file(object);
    const LoadedObject& loaded = objects_.emplace_back(file);
    for (std::size_t index = 0; index < names.size(); ++index) entries[index] = loaded.function(file, names[index]);
    return entries;
#else
    broken("this system's object files cannot be loaded");
#endif
  }

  KernelFormat format_;
  std::string flags_;
  std::string cpu_identity_;
  CompilerChoice compilers_;
  DiskCache cache_;
  std::mutex loading_;
  StableVector<LoadedLibrary> libraries_;
#ifdef __ELF__
  StableVector<LoadedObject> objects_;
#endif
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
