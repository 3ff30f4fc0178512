// The fake of the CUDA driver: its entry points.
#include <cstdio>
#include <string_view>

#include "serve.hpp"

namespace cuda_fake {
namespace {

using namespace tinygrad::detail;  // the constants of cuda_api.hpp

Place on_device(CudaPointer pointer, std::size_t bytes) { return driver.place(pointer, bytes, false); }
Place pinned(const void* pointer, std::size_t bytes) {
  return driver.place(reinterpret_cast<std::uintptr_t>(pointer), bytes, true);
}

}  // namespace

/// For tests: the calls of one of the driver's symbols, or "refused" calls, "live" objects, "nvrtc starts" or
/// "matrix instructions".
FAKE_EXPORT long long fake_count(const char* what) {
  const std::lock_guard lock(driver.mutex);
  driver.counts["live"] = live_objects;
  driver.counts["nvrtc starts"] = nvrtc_starts;
  driver.counts["matrix instructions"] = ptx::matrix_instructions();
  return driver.counts[what];
}

FAKE_EXPORT int cuGetErrorName(int status, const char** name) {
  *name = nullptr;
#define FAKE_NAME(enumerator, value) \
  if (status == (value)) *name = #enumerator;
  FAKE_STATUSES(FAKE_NAME)
  return *name == nullptr ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

FAKE_EXPORT int cuGetErrorString(int /*status*/, const char** text) {
  *text = this_thread.last_reason;
  return CUDA_SUCCESS;
}

// Devices and contexts.

FAKE_EXPORT int cuInit(unsigned flags) {
  return serve([&] {
    require(flags == 0, "the flags must be 0");
    driver.initialize();
  });
}

FAKE_EXPORT int cuDriverGetVersion(int* version) {
  return serve([&] { *version = 13000; });
}

FAKE_EXPORT int cuDeviceGetCount(int* count) {
  return serve([&] {
    driver.device(0);
    *count = driver.devices;
  });
}

FAKE_EXPORT int cuDeviceGet(int* device, int index) {
  return serve([&] {
    driver.device(index);
    *device = index;
  });
}

FAKE_EXPORT int cuDeviceGetName(char* name, int size, int device) {
  return serve([&] {
    driver.device(device);
    std::snprintf(name, static_cast<std::size_t>(size), "CUDA fake %d", device);
  });
}

FAKE_EXPORT int cuDeviceGetAttribute(int* value, int attribute, int device) {
  return serve([&] {
    const Context& context = driver.device(device);
    switch (attribute) {
      case cuda_multiprocessors: *value = context.multiprocessors; break;
      case cuda_major_version: *value = context.architecture / 10; break;
      case cuda_minor_version: *value = context.architecture % 10; break;
      case cuda_opt_in_shared_bytes: *value = context.opt_in_shared_bytes(); break;
      default: require(false, "the fake lacks this attribute");
    }
  });
}

FAKE_EXPORT int cuDeviceTotalMem_v2(std::size_t* bytes, int device) {
  return serve([&] { *bytes = driver.device(device).capacity; });
}

FAKE_EXPORT int cuDevicePrimaryCtxRetain(void** context, int device) {
  return serve([&] {
    ++driver.device(device).references;
    ++live_objects;
    *context = &driver.device(device);
  });
}

FAKE_EXPORT int cuDevicePrimaryCtxRelease_v2(int device) {
  return serve([&] {
    require(driver.device(device).references > 0, "the context is not retained", CUDA_ERROR_INVALID_CONTEXT);
    --driver.device(device).references;
    --live_objects;
  });
}

FAKE_EXPORT int cuCtxPushCurrent_v2(void* context) {
  return serve([&] {
    require(context == &driver.contexts[0] || context == &driver.contexts[1], "not a context",
            CUDA_ERROR_INVALID_CONTEXT);
    require(this_thread.depth < std::ssize(this_thread.contexts), "contexts are pushed and never popped");
    this_thread.contexts[this_thread.depth++] = static_cast<Context*>(context);
  });
}

FAKE_EXPORT int cuCtxPopCurrent_v2(void** context) {
  return serve([&] {
    *context = &Driver::current();
    --this_thread.depth;
  });
}

// Memory.

FAKE_EXPORT int cuMemAlloc_v2(CudaPointer* pointer, std::size_t bytes) {
  return serve([&] { *pointer = driver.allocate(bytes, false).address(); });
}

FAKE_EXPORT int cuMemFree_v2(CudaPointer pointer) {
  return serve([&] { driver.release(pointer, false); });
}

FAKE_EXPORT int cuMemHostAlloc(void** pointer, std::size_t bytes, unsigned /*flags*/) {
  return serve([&] { *pointer = driver.allocate(bytes, true).block.data(); });
}

FAKE_EXPORT int cuMemFreeHost(void* pointer) {
  return serve([&] { driver.release(reinterpret_cast<std::uintptr_t>(pointer), true); });
}

FAKE_EXPORT int cuMemcpyHtoDAsync_v2(CudaPointer to, const void* from, std::size_t bytes, void* stream) {
  return serve([&] { driver.enqueue_copy(stream, on_device(to, bytes), pinned(from, bytes), bytes); });
}

FAKE_EXPORT int cuMemcpyDtoHAsync_v2(void* to, CudaPointer from, std::size_t bytes, void* stream) {
  return serve([&] { driver.enqueue_copy(stream, pinned(to, bytes), on_device(from, bytes), bytes); });
}

FAKE_EXPORT int cuMemcpyDtoDAsync_v2(CudaPointer to, CudaPointer from, std::size_t bytes, void* stream) {
  return serve([&] { driver.enqueue_copy(stream, on_device(to, bytes), on_device(from, bytes), bytes); });
}

// Streams and events.

FAKE_EXPORT int cuStreamCreate(void** stream, unsigned /*flags*/) {
  return serve([&] { driver.create<Stream>(stream); });
}

FAKE_EXPORT int cuStreamSynchronize(void* handle) {
  return serve([&] {
    Stream& stream = *driver.find<Stream>(handle);
    stream.run_until(stream.enqueued);
  });
}

FAKE_EXPORT int cuStreamWaitEvent(void* stream, void* handle, unsigned /*flags*/) {
  return serve([&] {
    const Event& event = *driver.find<Event>(handle);
    if (event.is_pending())
      driver.enqueue(stream, [other = event.stream.lock(), until = event.position] { other->run_until(until); });
  });
}

FAKE_EXPORT int cuStreamDestroy_v2(void* stream) {
  return serve([&] {
    require(driver.find<Stream>(stream)->queue.empty(), "the fake destroys only a stream that has been waited for");
    driver.destroy<Stream>(stream);
  });
}

FAKE_EXPORT int cuEventCreate(void** event, unsigned flags) {
  return serve([&] { driver.create<Event>(event).timed = (flags & cuda_untimed_event) == 0; });
}

FAKE_EXPORT int cuEventRecord(void* handle, void* stream) {
  return serve([&] {
    const std::shared_ptr<Event> event = driver.find<Event>(handle);
    driver.enqueue(stream, [event] { event->time = std::chrono::steady_clock::now(); });
    event->stream = driver.find<Stream>(stream);
    event->position = driver.find<Stream>(stream)->enqueued;
  });
}

FAKE_EXPORT int cuEventQuery(void* event) {
  return serve([&] {
    Driver::healthy();
    require(!driver.find<Event>(event)->is_pending(), "not ready", CUDA_ERROR_NOT_READY);
  });
}

FAKE_EXPORT int cuEventSynchronize(void* handle) {
  return serve([&] {
    Driver::healthy();
    const Event& event = *driver.find<Event>(handle);
    if (event.is_pending()) event.stream.lock()->run_until(event.position);
  });
}

FAKE_EXPORT int cuEventElapsedTime(float* milliseconds, void* start, void* stop) {
  return serve([&] {
    const auto time_of = [](void* handle) {
      const Event& event = *driver.find<Event>(handle);
      require(event.timed && event.position > 0, "the event has no time", CUDA_ERROR_INVALID_HANDLE);
      require(!event.is_pending(), "not ready", CUDA_ERROR_NOT_READY);
      return event.time;
    };
    *milliseconds = std::chrono::duration<float, std::milli>(time_of(stop) - time_of(start)).count();
  });
}

FAKE_EXPORT int cuEventDestroy_v2(void* event) {
  return serve([&] { driver.destroy<Event>(event); });
}

// Modules and launches.

FAKE_EXPORT int cuModuleLoadData(void** module, const void* image) {
  return serve([&] {
    std::string_view text = static_cast<const char*>(image);
    const std::string_view kind = take_field(text, '_');
    const auto built_for = leading_number(take_field(text, '\n'));
    const int device = Driver::current().architecture;
    const bool fits = built_for <= device && (kind == "compute" || (kind == "sm" && built_for / 10 == device / 10));
    require(fits, "the image is not for this device", CUDA_ERROR_NO_BINARY_FOR_GPU);
    driver.create<Module>(module, std::string(text));
  });
}

FAKE_EXPORT int cuModuleGetFunction(void** handle, void* module_handle, const char* name) {
  return serve([&] {
    const std::shared_ptr<Module> module = driver.find<Module>(module_handle);
    const auto found = std::find_if(module->signatures.begin(), module->signatures.end(),
                                    [&](const Signature& signature) { return signature.name == name; });
    require(found != module->signatures.end(), "named symbol not found", CUDA_ERROR_NOT_FOUND);
    auto& function = driver.create<Function>(handle);
    function.module = module;
    function.signature = &*found;
    module->functions.push_back(*handle);
  });
}

FAKE_EXPORT int cuModuleUnload(void* module) {
  return serve([&] {
    for (void* const function : driver.find<Module>(module)->functions) driver.destroy<Function>(function);
    driver.destroy<Module>(module);
  });
}

FAKE_EXPORT int cuFuncGetAttribute(int* value, int attribute, void* function) {
  return serve([&] {
    driver.find<Function>(function);
    require(attribute == cuda_static_shared_bytes, "the fake lacks this attribute");
    *value = 0;  // it compiles only the dynamic kind
  });
}

FAKE_EXPORT int cuFuncSetAttribute(void* function, int attribute, int value) {
  return serve([&] {
    require(attribute == cuda_dynamic_shared_limit, "the fake lacks this attribute");
    require(value >= 0 && value <= Driver::current().opt_in_shared_bytes(), "more shared memory than the device has");
    driver.find<Function>(function)->max_dynamic_shared_bytes = static_cast<unsigned>(value);
  });
}

FAKE_EXPORT int cuLaunchKernel(void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                               unsigned block_y, unsigned block_z, unsigned shared_bytes, void* stream,
                               void** parameters, void** extra) {
  const CudaKernelNode node = {
      function, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, parameters, extra};
  return serve([&] { driver.enqueue_kernel(stream, driver.checked_kernel(node)); });
}

FAKE_EXPORT int cuLaunchHostFunc(void* stream, void (*function)(void*), void* argument) {
  return serve([&] { driver.enqueue(stream, [=] { function(argument); }); });
}

// Graphs.

FAKE_EXPORT int cuGraphCreate(void** graph, unsigned /*flags*/) {
  return serve([&] { driver.create<Graph>(graph); });
}

FAKE_EXPORT int cuGraphAddKernelNode_v2(void** node, void* graph, void* const* dependencies, std::size_t count,
                                        const CudaKernelNode* kernel) {
  return serve([&] { *node = driver.add_node(graph, dependencies, count, driver.checked_kernel(*kernel)); });
}

FAKE_EXPORT int cuGraphAddEmptyNode(void** node, void* graph, void* const* dependencies, std::size_t count) {
  return serve([&] { *node = driver.add_node(graph, dependencies, count, {}); });
}

FAKE_EXPORT int cuGraphDestroy(void* graph) {
  return serve([&] { driver.destroy<Graph>(graph); });
}

FAKE_EXPORT int cuGraphInstantiateWithFlags(void** handle, void* graph_handle, unsigned long long /*flags*/) {
  return serve([&] {
    const std::shared_ptr<Graph> graph = driver.find<Graph>(graph_handle);
    auto& instance = driver.create<GraphInstance>(handle);
    instance.graph = graph;
    instance.order = graph->latest_first();
    for (const Graph::Node& node : graph->nodes) instance.kernels.push_back(node.kernel);
  });
}

FAKE_EXPORT int cuGraphExecKernelNodeSetParams_v2(void* handle, void* node, const CudaKernelNode* parameters) {
  return serve([&] {
    GraphInstance& instance = *driver.find<GraphInstance>(handle);
    Kernel& kernel = instance.kernels.at(Driver::index_in(*instance.graph, node));
    require(kernel.function != nullptr, "not a kernel node");
    kernel = driver.checked_kernel(*parameters);
  });
}

FAKE_EXPORT int cuGraphLaunch(void* handle, void* stream) {
  return serve([&] {
    const GraphInstance& instance = *driver.find<GraphInstance>(handle);
    for (const std::size_t index : instance.order) driver.enqueue_kernel(stream, instance.kernels[index]);
  });
}

FAKE_EXPORT int cuGraphExecDestroy(void* instance) {
  return serve([&] { driver.destroy<GraphInstance>(instance); });
}

TINYGRAD_CUDA_FUNCTIONS(FAKE_CHECK_TYPE)

}  // namespace cuda_fake
