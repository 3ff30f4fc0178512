// The state behind the fake of the driver: contexts, and the tables that check every handle and pointer.
#pragma once

#include <algorithm>
#include <climits>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "objects.hpp"

namespace cuda_fake {

/// Plain data, as static objects still call the driver after this thread's destructors have run.
struct ThreadState {
  Context* contexts[8];
  int depth;
  char last_reason[4096];
};
inline thread_local ThreadState this_thread;

struct Driver {
  std::mutex mutex;
  int devices = 0;
  Context contexts[2];
  std::map<void*, std::shared_ptr<Object>> objects;
  std::map<CudaPointer, std::shared_ptr<Memory>> memory;
  std::map<std::string, long long, std::less<>> counts;

  /// A context that is in use keeps its settings.
  void initialize() {
    devices = environment_number("TINYGRAD_FAKE_DEVICES", 2, "2");
    require(devices > 0, "no CUDA-capable device is detected", CUDA_ERROR_NO_DEVICE);
    for (Context& context : contexts) {
      if (context.references > 0) continue;
      context.architecture = environment_number("TINYGRAD_FAKE_SM", 999, "90");
      context.multiprocessors = environment_number("TINYGRAD_FAKE_UNITS", 999, "4");
      context.capacity = static_cast<std::size_t>(environment_number("TINYGRAD_FAKE_MEMORY", 1 << 20, "4096")) << 20;
      context.dry_run = is_dry_run();
      context.fault.clear();
    }
  }

  Context& device(int index) {
    require(devices > 0, "cuInit has not succeeded", CUDA_ERROR_NOT_INITIALIZED);
    require(index >= 0 && index < devices, "no such device", CUDA_ERROR_INVALID_DEVICE);
    return contexts[index];
  }

  static Context& current() {
    require(this_thread.depth > 0, "no context is current on this thread", CUDA_ERROR_INVALID_CONTEXT);
    Context& context = *this_thread.contexts[this_thread.depth - 1];
    require(context.references > 0, "the current context has been released", CUDA_ERROR_INVALID_CONTEXT);
    return context;
  }

  /// For all calls but those that destroy.
  static Context& healthy() {
    require(current().fault.empty(), current().fault.c_str(), CUDA_ERROR_LAUNCH_FAILED);
    return current();
  }

  template <class T, class... Arguments>
  T& create(void** handle, Arguments&&... arguments) {
    const auto object = std::make_shared<T>(std::forward<Arguments>(arguments)...);
    object->context = &healthy();
    *handle = object.get();
    objects[*handle] = object;
    ++live_objects;
    return *object;
  }

  template <class T>
  std::shared_ptr<T> find(void* handle) {
    const auto found = objects.find(handle);
    auto object = found == objects.end() ? nullptr : std::dynamic_pointer_cast<T>(found->second);
    require(object != nullptr, "not a live handle of this kind", CUDA_ERROR_INVALID_HANDLE);
    require(object->context == &current(), "the handle belongs to another context", CUDA_ERROR_INVALID_HANDLE);
    return object;
  }

  template <class T>
  void destroy(void* handle) {
    find<T>(handle)->destroyed = true;
    objects.erase(handle);
    --live_objects;
  }

  Memory& allocate(std::size_t bytes, bool pinned) {
    Context& context = healthy();
    require(bytes > 0, "cannot allocate nothing");
    require(pinned || bytes <= context.capacity - context.allocated, "out of memory", CUDA_ERROR_OUT_OF_MEMORY);
    const auto block = std::make_shared<Memory>(bytes, pinned);
    block->context = &context;
    if (!context.dry_run) std::memset(block->block.data(), simt::poison, bytes);
    if (!pinned) context.allocated += bytes;
    memory[block->address()] = block;
    ++live_objects;
    return *block;
  }

  /// Does not wait for work that uses the memory: cuda.h only says that it may.
  void release(CudaPointer address, bool pinned) {
    const Place start = place(address, 0, pinned);
    require(start.offset == 0, "not the start of an allocation");
    start.memory->destroyed = true;
    if (!pinned) current().allocated -= start.memory->block.size();
    memory.erase(address);
    --live_objects;
  }

  Place place(CudaPointer address, std::size_t bytes, bool pinned) {
    const char* const outside =
        pinned ? "host memory that is not pinned" : "a pointer or range outside every live allocation";
    auto found = memory.upper_bound(address);
    require(found != memory.begin(), outside);
    const auto& [start, block] = *--found;
    require(block->pinned == pinned && address - start + bytes <= block->block.size(), outside);
    require(block->context == &current(), "the memory belongs to another device");
    return {block, address - start};
  }

  void enqueue(void* stream, std::function<void()> work) {
    healthy();
    find<Stream>(stream)->push(std::move(work));
  }

  /// Both ends are read only when the copy runs.
  void enqueue_copy(void* stream, const Place& to, const Place& from, std::size_t bytes) {
    const std::size_t distance = std::max(to.offset, from.offset) - std::min(to.offset, from.offset);
    require(to.memory != from.memory || distance >= bytes, "the ranges of a copy overlap");
    const bool reaches_host = to.memory->pinned;
    enqueue(stream, [=] {
      unsigned char* const target = to.on_host();
      const unsigned char* const source = from.on_host();
      if (!to.memory->context->dry_run)
        std::memcpy(target, source, bytes);
      else if (reaches_host)
        std::memset(target, 0, bytes);
    });
  }

  Kernel checked_kernel(const CudaKernelNode& node) {
    Kernel kernel{find<Function>(node.function), node.grid[0], node.block[0], node.shared_bytes, {}};
    const Signature& signature = *kernel.function->signature;
    require(node.grid[1] == 1 && node.grid[2] == 1 && node.block[1] == 1 && node.block[2] == 1,
            "the fake runs one dimension");
    require(kernel.groups >= 1 && kernel.groups <= INT_MAX, "a grid needs from 1 to 2^31 - 1 blocks");
    require(kernel.threads >= 1 && kernel.threads <= simt::max_threads, "a block needs from 1 to 1024 threads");
    require(kernel.threads <= signature.max_threads, "more threads than the kernel's launch bounds allow");
    require(kernel.shared_bytes <= kernel.function->max_dynamic_shared_bytes,
            "more shared memory than the function's limit");
    require(node.parameters != nullptr && node.extra == nullptr, "the fake takes arguments only as a list");
    for (std::size_t index = 0; index < signature.parameter_types.size(); ++index) {
      kernel.pointers.push_back(*static_cast<const CudaPointer*>(node.parameters[index]));
    }
    return kernel;
  }

  void enqueue_kernel(void* stream, const Kernel& kernel) {
    if (!kernel.function) return;
    std::vector<Place> places;
    for (const CudaPointer pointer : kernel.pointers)
      places.push_back(pointer == 0 ? Place{} : place(pointer, 0, false));
    enqueue(stream, [kernel, places = std::move(places)] { kernel.run(places); });
  }

  static std::size_t index_in(const Graph& graph, void* handle) {
    const auto* const node = static_cast<const Graph::Node*>(handle);
    require(node != nullptr && !graph.destroyed && node->graph == &graph, "not a node of this graph");
    return node->index;
  }

  void* add_node(void* handle, void* const* dependencies, std::size_t count, Kernel kernel) {
    Graph& graph = *find<Graph>(handle);
    std::set<std::size_t> earlier;
    for (std::size_t index = 0; index < count; ++index) {
      require(earlier.insert(index_in(graph, dependencies[index])).second, "a dependency is listed twice");
    }
    graph.nodes.push_back({&graph, graph.nodes.size(), std::move(kernel), {earlier.begin(), earlier.end()}});
    return &graph.nodes.back();
  }
};

}  // namespace cuda_fake
