// The driver's objects, and the rules for using them.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "common.hpp"
#include "host_program.hpp"
#include "kernel_text.hpp"
#include "ptx.hpp"

namespace cuda_fake {

#define FAKE_STATUSES(X)               \
  X(CUDA_SUCCESS, 0)                   \
  X(CUDA_ERROR_INVALID_VALUE, 1)       \
  X(CUDA_ERROR_OUT_OF_MEMORY, 2)       \
  X(CUDA_ERROR_NOT_INITIALIZED, 3)     \
  X(CUDA_ERROR_NO_DEVICE, 100)         \
  X(CUDA_ERROR_INVALID_DEVICE, 101)    \
  X(CUDA_ERROR_INVALID_CONTEXT, 201)   \
  X(CUDA_ERROR_NO_BINARY_FOR_GPU, 209) \
  X(CUDA_ERROR_INVALID_HANDLE, 400)    \
  X(CUDA_ERROR_NOT_FOUND, 500)         \
  X(CUDA_ERROR_NOT_READY, 600)         \
  X(CUDA_ERROR_LAUNCH_FAILED, 719)

#define FAKE_ENUMERATOR(name, value) name = (value),
enum Status { FAKE_STATUSES(FAKE_ENUMERATOR) };

/// Ends a call to the driver.
struct Refusal {
  Status status;
  std::string reason;
};

inline void require(bool holds, const char* reason, Status status = CUDA_ERROR_INVALID_VALUE) {
  if (!holds) throw Refusal{status, reason};
}

/// A device and its primary context.
struct Context {
  int references = 0;
  int architecture = 0;
  int multiprocessors = 0;
  std::size_t capacity = 0;
  std::size_t allocated = 0;
  bool dry_run = false;
  std::string fault;  ///< once set, it fails every call

  /// From the table of compute capabilities in the CUDA programming guide.
  [[nodiscard]] int opt_in_shared_bytes() const {
    return (architecture == 75 ? 64 : architecture == 80 ? 163 : architecture == 90 ? 227 : 99) << 10;
  }
};

/// Queued work holds on to what it uses, so that it can tell if that was destroyed too early.
struct Object {
  Object() = default;
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object() = default;

  Context* context = nullptr;
  bool destroyed = false;
};

struct Memory : Object {
  Memory(std::size_t bytes, bool is_pinned) : block(bytes, 256), pinned(is_pinned) {}

  /// A device pointer has this bit on top of the host's address, so that the host cannot follow it.
  static constexpr CudaPointer device_bit = CudaPointer{1} << 54;

  [[nodiscard]] CudaPointer address() const {
    return reinterpret_cast<std::uintptr_t>(block.data()) | (pinned ? 0 : device_bit);
  }

  simt::FencedBlock block;
  bool pinned;
};

struct Place {
  std::shared_ptr<Memory> memory;  ///< null for a null pointer
  std::size_t offset = 0;

  [[nodiscard]] unsigned char* on_host() const {
    if (!memory) return nullptr;
    require(!memory->destroyed, "memory was freed before the work that uses it had run");
    return memory->block.data() + offset;
  }
};

/// Work runs only when the host waits for it.
struct Stream : Object {
  std::deque<std::function<void()>> queue;
  long long enqueued = 0;
  long long finished = 0;

  void push(std::function<void()> work) {
    queue.push_back(std::move(work));
    ++enqueued;
  }

  void run_until(long long count) {
    for (; finished < count; ++finished, queue.pop_front()) {
      try {
        if (context->fault.empty()) queue.front()();
      } catch (const Refusal& refusal) {
        context->fault = refusal.reason;
      } catch (const std::exception& error) {
        context->fault = error.what();
      }
    }
    require(context->fault.empty(), context->fault.c_str(), CUDA_ERROR_LAUNCH_FAILED);
  }
};

struct Event : Object {
  bool timed = false;
  std::weak_ptr<Stream> stream;
  long long position = 0;  ///< it has happened when the stream has finished this much
  std::chrono::steady_clock::time_point time;

  [[nodiscard]] bool is_pending() const { return !stream.expired() && stream.lock()->finished < position; }
};

struct Module : Object {
  explicit Module(const std::string& source) : signatures(signatures_in(source)), program(host_program_for(source)) {}

  std::vector<Signature> signatures;
  simt::HostProgram program;
  std::vector<void*> functions;
};

struct Function : Object {
  std::shared_ptr<Module> module;
  const Signature* signature = nullptr;
  unsigned max_dynamic_shared_bytes = 48 << 10;
};

/// A launch, with its arguments as they were at the call. It has no function if it is an empty node.
struct Kernel {
  std::shared_ptr<Function> function;
  unsigned groups = 0;
  unsigned threads = 0;
  unsigned shared_bytes = 0;
  std::vector<CudaPointer> pointers;

  void run(const std::vector<Place>& places) const {
    require(!function->destroyed, "a module was unloaded before its kernel had run");
    std::vector<void*> arguments(places.size());
    for (std::size_t index = 0; index < places.size(); ++index) arguments[index] = places[index].on_host();
    if (function->context->dry_run) return;
    const std::string& name = function->signature->name;
    const std::string fault =
        function->module->program.run(name, {groups, threads, arguments.data(), shared_bytes, &ptx::instructions});
    require(fault.empty(), text_of("kernel ", name, ": ", fault).c_str());
  }
};

struct Graph : Object {
  struct Node {
    const Graph* graph;
    std::size_t index;
    Kernel kernel;
    std::vector<std::size_t> dependencies;
  };
  std::deque<Node> nodes;

  /// As far from the order of creation as the edges allow: always the latest node that is ready.
  [[nodiscard]] std::vector<std::size_t> latest_first() const {
    std::vector<std::size_t> waiting(nodes.size());
    std::vector<std::vector<std::size_t>> followers(nodes.size());
    std::set<std::size_t> ready;
    for (const Node& node : nodes) {
      waiting[node.index] = node.dependencies.size();
      for (const std::size_t earlier : node.dependencies) followers[earlier].push_back(node.index);
      if (node.dependencies.empty()) ready.insert(node.index);
    }
    std::vector<std::size_t> order;
    while (!ready.empty()) {
      order.push_back(*ready.rbegin());
      ready.erase(order.back());
      for (const std::size_t follower : followers[order.back()]) {
        if (--waiting[follower] == 0) ready.insert(follower);
      }
    }
    return order;
  }
};

struct GraphInstance : Object {
  std::shared_ptr<Graph> graph;
  std::vector<Kernel> kernels;
  std::vector<std::size_t> order;
};

}  // namespace cuda_fake
