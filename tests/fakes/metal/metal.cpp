// Stands in for libobjc, CoreGraphics and Metal. Work runs only when it is waited for, so a missing wait shows.
#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <deque>
#include <functional>
#include <memory>

#include "host_program.hpp"
#include "objects.hpp"
#include "shader.hpp"
#include "tinygrad/base/settings.hpp"

metal_fake::Controls metal_fake_controls;

namespace metal_fake {
namespace {

constexpr i64 threadgroup_bytes = 32 << 10;
constexpr std::size_t command_buffers_per_queue = 64;

struct Size {
  u64 width;
  u64 height;
  u64 depth;
};

/// The part of a device that its objects refer to.
struct Chip {
  std::string name;
  u64 registry_id;
  bool is_apple7;
  u64 used_bytes = 0;
};

std::nullptr_t report(Object** error, const std::string& reason) {
  if (error != nullptr) *error = autoreleased(new Failure(reason));
  return nullptr;
}

struct Buffer final : Object {
  Chip& chip;
  std::unique_ptr<simt::FencedBlock> memory;

  /// Metal's are zeroed, but the library hands used blocks out again, so nothing may rely on that.
  Buffer(Chip& owner, std::unique_ptr<simt::FencedBlock> block) : chip(owner), memory(std::move(block)) {
    chip.used_bytes += memory->size();
    std::memset(memory->data(), simt::poison, std::min<u64>(memory->size(), 16 << 20));
  }
  ~Buffer() override { chip.used_bytes -= memory->size(); }

  void* contents() { return memory->data(); }
  Implementation find(std::string_view selector) const override {
    return selector == "contents" ? method<&Buffer::contents>() : Object::find(selector);
  }
};

struct CompileOptions final : Object {
  bool fast_arithmetic = true;
  bool fast_functions = true;

  void set_fast_math(bool on) { fast_arithmetic = fast_functions = on; }
  void set_math_mode(i64 mode) { fast_arithmetic = mode != 0; }
  void set_functions(i64 kind) { fast_functions = kind != 1; }
  void set_version(u64 version) { require(version >> 16 == 3 && (version & 0xffff) <= 2, "unknown language version"); }

  Implementation find(std::string_view selector) const override {
    if (selector == "setFastMathEnabled:") return method<&CompileOptions::set_fast_math>();
    if (selector == "setLanguageVersion:") return method<&CompileOptions::set_version>();
    if (!controls.has_math_modes) return Object::find(selector);
    if (selector == "setMathMode:") return method<&CompileOptions::set_math_mode>();
    if (selector == "setMathFloatingPointFunctions:") return method<&CompileOptions::set_functions>();
    return Object::find(selector);
  }
};

struct CompileOptionsClass final : Object {
  Object* create() { return new CompileOptions; }
  Implementation find(std::string_view selector) const override {
    return selector == "new" ? method<&CompileOptionsClass::create>() : Object::find(selector);
  }
};

struct Program {
  Shader shader;
  simt::HostProgram host;

  explicit Program(const std::string& source)
      : shader(source), host({"-I" METAL_FAKE_FOLDER, {METAL_FAKE_FOLDER "/metal_stdlib"}}, shader.host_text) {
    host.build();
  }
};

struct Function final : Object {
  std::shared_ptr<Program> program;
  std::string name;

  Function(std::shared_ptr<Program> owner, std::string kernel) : program(std::move(owner)), name(std::move(kernel)) {}
};

struct Library final : Object {
  std::shared_ptr<Program> program;

  explicit Library(std::shared_ptr<Program> compiled) : program(std::move(compiled)) {}
  Object* new_function(Object* name) {
    const std::string& text = expect<String>(name, "string").text;
    return program->shader.kernels.contains(text) ? new Function(program, text) : nullptr;
  }
  Implementation find(std::string_view selector) const override {
    return selector == "newFunctionWithName:" ? method<&Library::new_function>() : Object::find(selector);
  }
};

struct Pipeline final : Object {
  Chip& chip;
  Strong<Function> function;
  const Kernel& kernel = function->program->shader.kernels.at(function->name);
  u64 threads = std::min(static_cast<u64>(kernel.threads), controls.pipeline_threads);

  Pipeline(Chip& owner, Function& compiled) : chip(owner), function(&compiled) {}
  u64 max_total_threads() { return threads; }
  Implementation find(std::string_view selector) const override {
    if (selector == "maxTotalThreadsPerThreadgroup") return method<&Pipeline::max_total_threads>();
    return Object::find(selector);
  }
};

struct CommandBuffer;

struct Queue final : Object {
  Chip& chip;
  std::deque<Strong<CommandBuffer>> committed;
  std::size_t unfinished = 0;

  explicit Queue(Chip& owner) : chip(owner) {}
  Object* command_buffer();
  void run_oldest();
  Implementation find(std::string_view selector) const override {
    return selector == "commandBuffer" ? method<&Queue::command_buffer>() : Object::find(selector);
  }
};

struct CommandBuffer final : Object {
  enum Status : u64 { not_enqueued = 0, committed = 2, completed = 4, failed = 5 };
  /// Returns its fault, if it has one.
  using Command = std::function<std::string()>;

  Strong<Queue> queue;
  std::vector<Command> commands;
  bool is_encoding = false;
  Status state = not_enqueued;
  std::string fault;
  double started = 0;
  double ended = 0;

  explicit CommandBuffer(Queue& owner) : queue(&owner) { ++queue->unfinished; }
  ~CommandBuffer() override { queue->unfinished -= state < completed ? 1 : 0; }

  static double now() {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
  }

  void run() {
    started = now();
    if (std::exchange(controls.times_out_once, false)) fault = "GPU Timeout Error";
    for (const Command& command : commands) {
      if (fault.empty()) fault = command();
    }
    ended = now();
    commands.clear();
    state = fault.empty() ? completed : failed;
    --queue->unfinished;
  }

  template <class Kind>
  Object* encoder() {
    require(state == not_enqueued, "the command buffer has already been committed");
    require(!is_encoding, "a command encoder is already encoding to this command buffer");
    return autoreleased(new Kind(*this));
  }

  void commit() {
    require(state == not_enqueued, "the command buffer has already been committed");
    require(!is_encoding, "commit of a command buffer whose encoder has not ended");
    state = committed;
    ++controls.commits;
    queue->committed.emplace_back(this);
    while (controls.runs_at_commit && state == committed) queue->run_oldest();
  }

  void wait() {
    require(state != not_enqueued, "a wait for a command buffer that is not committed would never end");
    if (state == committed) ++controls.waits;
    while (state == committed) queue->run_oldest();
  }

  u64 status() { return state; }
  Object* error() { return state == failed ? autoreleased(new Failure(fault)) : nullptr; }
  double start_time() { return started; }
  double end_time() { return ended; }
  Implementation find(std::string_view selector) const override;
};

Object* Queue::command_buffer() {
  while (unfinished >= command_buffers_per_queue) {
    require(!committed.empty(), "the queue is full of command buffers that are not committed");
    run_oldest();
  }
  return autoreleased(new CommandBuffer(*this));
}

void Queue::run_oldest() {
  const Strong<CommandBuffer> oldest = committed.front();
  committed.pop_front();
  oldest->run();
}

/// Keeps its buffer alive, as a command buffer does.
struct Place {
  Strong<Buffer> buffer;
  unsigned char* address = nullptr;
};

struct Encoder : Object {
  Strong<CommandBuffer> owner;
  bool is_open = true;

  explicit Encoder(CommandBuffer& commands) : owner(&commands) { owner->is_encoding = true; }
  void before_freeing() override { require(!is_open, "a command encoder is released without endEncoding"); }
  void require_open() const { require(is_open, "the command encoder has ended"); }

  void end() {
    require_open();
    is_open = owner->is_encoding = false;
  }

  [[nodiscard]] Place place(Object* object, u64 offset, u64 bytes) const {
    require_open();
    auto& buffer = expect<Buffer>(object, "buffer");
    const u64 length = buffer.memory->size();
    require(&buffer.chip == &owner->queue->chip, "a buffer belongs to another device");
    require(offset < length && bytes <= length - offset, "offset ", offset, " and size ", bytes, " exceed ", length);
    require(offset % 4 == 0, "offset ", offset, " is not a multiple of 4");
    return {Strong(&buffer), buffer.memory->data() + offset};
  }

  Implementation find(std::string_view selector) const override {
    return selector == "endEncoding" ? method<&Encoder::end>() : Object::find(selector);
  }
};

struct BlitEncoder final : Encoder {
  using Encoder::Encoder;

  void copy(Object* source, u64 source_offset, Object* destination, u64 destination_offset, u64 bytes) {
    const Place from = place(source, source_offset, bytes);
    const Place to = place(destination, destination_offset, bytes);
    require(bytes > 0 && bytes % 4 == 0, "size ", bytes, " is not a positive multiple of 4");
    require(from.address + bytes <= to.address || to.address + bytes <= from.address, "a copy overlaps itself");
    owner->commands.emplace_back([=] {
      std::memcpy(to.address, from.address, bytes);
      return std::string();
    });
  }

  Implementation find(std::string_view selector) const override {
    if (selector == "copyFromBuffer:sourceOffset:toBuffer:destinationOffset:size:") return method<&BlitEncoder::copy>();
    return Encoder::find(selector);
  }
};

struct ComputeEncoder final : Encoder {
  Strong<Pipeline> pipeline;
  Place slots[buffer_slots];

  using Encoder::Encoder;

  void set_pipeline(Object* state) {
    require_open();
    pipeline = Strong(&expect<Pipeline>(state, "pipeline"));
    require(&pipeline->chip == &owner->queue->chip, "a pipeline belongs to another device");
  }

  void set_buffer(Object* buffer, u64 offset, u64 slot) {
    require(slot < buffer_slots, "buffer index ", slot, " must be below ", buffer_slots);
    slots[slot] = place(buffer, offset, 0);
  }

  void dispatch(Size groups, Size threads) {
    require_open();
    require(pipeline.get() != nullptr, "no pipeline is set");
    require(groups.height == 1 && groups.depth == 1 && threads.height == 1 && threads.depth == 1,
            "grids have one dimension here");
    require(groups.width > 0 && groups.width <= UINT32_MAX, groups.width, " groups are out of range");
    require(threads.width > 0 && threads.width <= pipeline->threads, threads.width, " threads in a group must be 1 to ",
            pipeline->threads);
    for (const i64 slot : pipeline->kernel.slots) {
      require(slots[slot].address != nullptr, "missing buffer binding at index ", slot);
    }
    const simt::Grid shape = {static_cast<unsigned>(groups.width), static_cast<unsigned>(threads.width)};
    owner->commands.emplace_back([shape, function = pipeline->function, bound = std::to_array(slots)] {
      void* arguments[buffer_slots];
      std::transform(bound.begin(), bound.end(), arguments, [](const Place& each) { return each.address; });
      const std::string fault = function->program->host.run(function->name, {shape.groups, shape.threads, arguments});
      return fault.empty() ? fault : text_of(function->name, ": ", fault);
    });
  }

  Implementation find(std::string_view selector) const override {
    if (selector == "setComputePipelineState:") return method<&ComputeEncoder::set_pipeline>();
    if (selector == "setBuffer:offset:atIndex:") return method<&ComputeEncoder::set_buffer>();
    if (selector == "dispatchThreadgroups:threadsPerThreadgroup:") return method<&ComputeEncoder::dispatch>();
    return Encoder::find(selector);
  }
};

Implementation CommandBuffer::find(std::string_view selector) const {
  if (selector == "computeCommandEncoder") return method<&CommandBuffer::encoder<ComputeEncoder>>();
  if (selector == "blitCommandEncoder") return method<&CommandBuffer::encoder<BlitEncoder>>();
  if (selector == "commit") return method<&CommandBuffer::commit>();
  if (selector == "waitUntilCompleted") return method<&CommandBuffer::wait>();
  if (selector == "status") return method<&CommandBuffer::status>();
  if (selector == "error") return method<&CommandBuffer::error>();
  if (selector == "GPUStartTime") return method<&CommandBuffer::start_time>();
  if (selector == "GPUEndTime") return method<&CommandBuffer::end_time>();
  return Object::find(selector);
}

struct Device final : Object {
  Chip chip;

  explicit Device(Chip facts) : chip(std::move(facts)) {}

  Object* name() { return autoreleased(new String(chip.name)); }
  u64 registry_id() { return chip.registry_id; }
  bool supports(i64 family) { return family == 2002 || (chip.is_apple7 && family >= 1001 && family <= 1007); }
  u64 working_set() { return controls.memory_bytes; }
  u64 longest_buffer() { return controls.memory_bytes / 2; }
  u64 threadgroup_memory() { return threadgroup_bytes; }
  Size threads_per_group() { return {max_threads, max_threads, max_threads}; }
  Object* new_queue() { return new Queue(chip); }

  Object* new_buffer(u64 length, u64 options) {
    require(options == 0, "only shared buffers with tracked hazards are offered");
    require(length > 0 && length <= longest_buffer(), "a buffer cannot have ", length, " bytes");
    if (chip.used_bytes + length > controls.memory_bytes) return nullptr;
    return new Buffer(chip, std::make_unique<simt::FencedBlock>(length, 64));
  }

  Object* new_library(Object* source, Object* options, Object** error) {
    const std::string& text = expect<String>(source, "string").text;
    const auto* const chosen = options == nullptr ? nullptr : &expect<CompileOptions>(options, "set of options");
    require(chosen != nullptr && !chosen->fast_arithmetic && !chosen->fast_functions, "fast math is on");
    require(text.starts_with("#pragma METAL fp contract(off)\n"), "products and sums may be fused");
    try {
      auto program = std::make_shared<Program>(text);
      if (tinygrad::detail::environment_text("TINYGRAD_FAKE_ADDRESS_SPACES") == "1") check_address_spaces(text);
      return new Library(std::move(program));
    } catch (const tinygrad::Error& failure) {
      return report(error, failure.what());
    }
  }

  Object* new_pipeline(Object* object, Object** error) {
    auto& function = expect<Function>(object, "function");
    i64 bytes = 0;
    void* const arguments[] = {&bytes};
    function.program->host.code(text_of(function.name, Shader::measure_suffix)).entry(arguments);
    if (bytes > threadgroup_bytes) {
      return report(error,
                    text_of("threadgroup memory size (", bytes, ") exceeds the maximum (", threadgroup_bytes, ')'));
    }
    if (function.program->shader.uses_matrices && !chip.is_apple7) return report(error, "no SIMD-group matrices");
    return new Pipeline(chip, function);
  }

  Implementation find(std::string_view selector) const override {
    if (selector == "name") return method<&Device::name>();
    if (selector == "registryID") return method<&Device::registry_id>();
    if (selector == "supportsFamily:") return method<&Device::supports>();
    if (selector == "recommendedMaxWorkingSetSize") return method<&Device::working_set>();
    if (selector == "maxBufferLength") return method<&Device::longest_buffer>();
    if (selector == "maxThreadgroupMemoryLength") return method<&Device::threadgroup_memory>();
    if (selector == "maxThreadsPerThreadgroup") return method<&Device::threads_per_group>();
    if (selector == "newCommandQueue") return method<&Device::new_queue>();
    if (selector == "newBufferWithLength:options:") return method<&Device::new_buffer>();
    if (selector == "newComputePipelineStateWithFunction:error:") return method<&Device::new_pipeline>();
    if (selector != "newLibraryWithSource:options:error:") return Object::find(selector);
    return reinterpret_cast<Implementation>(&Method<&Device::new_library>::concurrent);
  }
};

Object* const string_class = immortal(new StringClass);
Object* const options_class = immortal(new CompileOptionsClass);
Object* const apple_gpu = immortal(new Device({"Apple GPU fake", 0x1001, true}));
Object* const other_gpu = immortal(new Device({"Mac2 GPU fake", 0x1000, false}));

}  // namespace

FAKE_EXPORT Object* objc_getClass(const char* name) {
  if (std::string_view(name) == "NSString") return string_class;
  return std::string_view(name) == "MTLCompileOptions" ? options_class : nullptr;
}

FAKE_EXPORT Selector sel_registerName(const char* name) {
  const std::lock_guard lock(world.mutex);
  const auto known = world.selectors.find(std::string_view(name));
  return &*(known != world.selectors.end() ? known : world.selectors.emplace(name).first);
}

FAKE_EXPORT void* objc_autoreleasePoolPush() { return innermost_pool = new Pool{innermost_pool, {}}; }

FAKE_EXPORT void objc_autoreleasePoolPop(void* token) {
  require(token == innermost_pool, "pools are popped out of order");
  const std::unique_ptr<Pool> pool(std::exchange(innermost_pool, innermost_pool->outer));
  for (Object* object : pool->objects) object->release();
}

FAKE_EXPORT Object* MTLCreateSystemDefaultDevice() { return apple_gpu->retain(); }

/// The default need not come first.
FAKE_EXPORT Object* MTLCopyAllDevices() {
  auto* const all = new Array;
  all->items = {Strong(other_gpu), Strong(apple_gpu)};
  return all;
}

}  // namespace metal_fake
