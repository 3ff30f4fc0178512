// The calls that the OpenCL backend is made of. No C++ type, exception or allocation crosses them, so a module that
// provides them may be built with other flags than the program.
#pragma once

#include <cstddef>
#include <cstdint>

extern "C" {

/// Receives bytes that are valid only during the call.
struct TinygradClSink {
  void (*receive)(void* context, const char* bytes, std::size_t size);
  void* context;
};

/// The texts are valid only during the call that passes them.
struct TinygradClFacts {
  const char* name;
  const char* platform;
  const char* version;  ///< of the platform, the device and its driver
  std::uint64_t memory_bytes;
  std::uint64_t local_bytes;
  std::size_t parameter_bytes;
  std::size_t max_threads;
  std::uint32_t compute_units;
  bool has_double;
  bool can_round_correctly;  ///< division and square root in float32
  bool is_oclgrind;
  // From version 2 on.
  bool has_fma;  ///< in float32, as an instruction
  bool has_subnormals;
  std::uint64_t largest_buffer;
};

struct TinygradClAddress {
  void* buffer;
  std::uint64_t offset;
};

/// A `queue` is an opened device. Only `build`, `save` and `find` may run alongside other calls on the same queue.
/// An `int` result is an OpenCL status. A program and its kernels last as long as their queue.
struct TinygradClCalls {
  /// Passes the devices of all platforms, GPUs first. That order gives `open` its index.
  int (*list)(void (*receive)(void* context, const TinygradClFacts* facts), void* context);
  int (*open)(std::size_t index, void** queue);
  int (*close)(void* queue);

  int (*allocate)(void* queue, std::size_t bytes, void** buffer);
  int (*release)(void* buffer);
  int (*upload)(void* queue, TinygradClAddress to, const void* from, std::size_t bytes);
  int (*download)(void* queue, void* to, TinygradClAddress from, std::size_t bytes);
  int (*copy)(void* queue, TinygradClAddress to, TinygradClAddress from, std::size_t bytes);

  /// `code` is source text, or what `save` once gave.
  int (*build)(void* queue, const char* code, std::size_t size, bool is_binary, const char* flags, TinygradClSink log,
               void** program);
  int (*save)(void* program, TinygradClSink binary);
  int (*find)(void* program, const char* name, void** kernel);

  int (*launch)(void* queue, void* kernel, const TinygradClAddress* arguments, std::size_t count, std::size_t groups,
                std::size_t threads);
  int (*wait)(void* queue);

  /// True once the exit of the process may have destroyed the driver's static objects.
  bool (*is_exiting)();
};

/// What the module exports. A version only adds to the ends of structs, so one table serves programs of both.
__attribute__((visibility("default"))) const TinygradClCalls* tinygrad_opencl_calls_v2();
__attribute__((visibility("default"))) const TinygradClCalls* tinygrad_opencl_calls_v1();
}
