// What a backend provides: allocate, copy, compile, launch and wait. Every member may be called from any thread.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tinygrad/base/config.hpp"
#include "tinygrad/base/target.hpp"

namespace tinygrad::detail {

/// One self-contained translation unit, and the functions in it that will be launched.
struct Source {
  std::string text;
  std::vector<std::string> entries;
};

/// A launchable function. It stays valid as long as its device.
using Entry = const void*;

struct Binary {
  std::vector<Entry> entries;  ///< in the order of `Source::entries`
  bool from_cache = false;     ///< no compiler ran for it
};

/// A place in device memory. `memory` is opaque, as some devices have no pointer arithmetic on the host.
struct Address {
  void* memory = nullptr;
  std::size_t offset = 0;
};

/// In C an entry is `void(void* const* arguments, int64_t task, void* scratch)`, called once for each task.
/// On a GPU a task is a group of threads in a grid of one dimension, and the entry has a parameter for each argument:
/// a pointer in CUDA, a buffer slot in Metal, and in OpenCL a buffer followed by a `ulong` offset in bytes.
struct Launch {
  Entry entry = nullptr;
  std::span<const Address> arguments;
  i64 tasks = 1;
  /// Private to a running task; aligned to 64 bytes, contents undefined. In CUDA it is dynamic shared memory, while
  /// OpenCL and Metal kernels declare their own.
  std::size_t scratch_bytes = 0;
  int threads = 1;  ///< in a group
};

/// For each launch of a list, the earlier ones that it has to wait for. Some may be repeated, or implied by others.
using Dependencies = std::vector<std::vector<int>>;

/// What a device keeps to repeat one list of launches quickly. It may be destroyed while they still run.
class Sequence {
 public:
  Sequence() = default;
  Sequence(const Sequence&) = delete;
  Sequence& operator=(const Sequence&) = delete;
  virtual ~Sequence() = default;

  /// Acts like launching each in turn. From one call to the next, only the addresses of arguments differ.
  virtual void launch(std::span<const Launch> launches) = 0;
};

class Device {
 public:
  Device() = default;
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  [[nodiscard]] virtual std::string name() const = 0;
  [[nodiscard]] virtual const Target& target() const = 0;

  /// Aligned to 64 bytes or more. Returns null when there is no room. Work that uses a block may still be under way
  /// when it is released.
  virtual void* allocate(std::size_t bytes) = 0;
  virtual void release(void* memory, std::size_t bytes) noexcept = 0;

  /// The host memory is free for other use when these return.
  virtual void upload(Address to, const void* from, std::size_t bytes) = 0;
  virtual void download(void* to, Address from, std::size_t bytes) = 0;
  virtual void copy(Address to, Address from, std::size_t bytes) = 0;

  /// Builds all sources together. A failure throws an `Error` that carries the compiler's log and the source.
  virtual std::vector<Binary> compile(std::span<const Source> sources) = 0;

  /// Notes that outlast the process, kept apart for each kind of device. Any may be lost, and then reads as empty.
  virtual std::string recall(const std::string& /*key*/) { return {}; }
  virtual void remember(const std::string& /*key*/, const std::string& /*note*/) {}

  /// Comes before a list of launches, of which none needs more scratch than this. A device that could fail to find it
  /// throws here, before anything is overwritten.
  virtual void reserve_scratch(std::size_t /*bytes*/) {}

  /// Launches and copies take effect in the order of the calls; `wait` returns when all have.
  virtual void launch(const Launch& launch) = 0;
  virtual void wait() = 0;

  /// Null if the device has no faster way than `launch`.
  virtual std::unique_ptr<Sequence> make_sequence(const Dependencies& /*dependencies*/) { return nullptr; }

  /// Runs `launches` after all earlier work, and returns the seconds that they took.
  virtual double time(std::span<const Launch> launches) {
    wait();
    const auto start = std::chrono::steady_clock::now();
    for (const Launch& each : launches) launch(each);
    wait();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
};

struct Backend {
  std::string name;
  std::function<std::vector<std::string>()> list;  ///< describes each device; throws an `Error` if there is no driver
  std::function<std::unique_ptr<Device>(int index)> open;
};

}  // namespace tinygrad::detail
