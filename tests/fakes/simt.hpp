// What a GPU kernel sees of the host that runs it. Every kernel includes this, so it includes nothing.
// simt_runner.hpp is the other side.
#pragma once

namespace simt {

constexpr unsigned warp_size = 32;
constexpr unsigned max_threads = 1024;

/// Runs once for a whole warp. It gets what each lane offered, and leaves the results there.
using Combine = void (*)(void* const* lanes);

/// The running thread, and the ways back into the runner.
struct Context {
  unsigned group;
  unsigned thread;
  unsigned groups;
  unsigned threads;
  void* const* arguments;
  const void* extension;  ///< for the fake's own use

  void (*barrier)(int line);
  void (*exchange)(void* offer, Combine combine);
  void (*fail)(const char* reason);  ///< ends the launch, and does not return
  Combine shuffle;                   ///< over `Shuffle`
};

struct Shuffle {
  unsigned long long offered;
  unsigned long long received;
  unsigned from_lane;
};

/// What a library of kernels exports, as `simt_library`.
struct Library {
  Context** context;
  unsigned char** dynamic_shared;
  char* shared_begin;
  char* shared_end;
};

}  // namespace simt

#ifdef SIMT_KERNEL

#define SIMT_EXPORT extern "C" __attribute__((visibility("default")))
#define SIMT_INLINE static inline __attribute__((always_inline))

/// Goes in front of an array that a group shares. They lie in one section, which the runner measures and poisons.
#define SIMT_SHARED static __attribute__((section("simt_shared")))

/// Follows a kernel's text. The rest is the call that one thread makes, and may use `arguments`.
#define SIMT_ENTRY(name, ...) \
  SIMT_EXPORT void simt_entry_##name(void* const* arguments) { __VA_ARGS__; }

extern "C" __attribute__((weak, visibility("hidden"))) char __start_simt_shared[], __stop_simt_shared[];

namespace simt {

static Context* context;
static unsigned char* dynamic_shared;

SIMT_INLINE unsigned lane() { return context->thread % warp_size; }

/// All threads of the group must reach the same line.
SIMT_INLINE void barrier(int line = __builtin_LINE()) { context->barrier(line); }

/// All lanes of the warp must call this with the same `combine`.
SIMT_INLINE void exchange(void* offer, Combine combine) { context->exchange(offer, combine); }

template <class T>
static T shuffle(T value, unsigned from_lane) {
  static_assert(sizeof(T) <= sizeof(Shuffle::offered), "too wide for a shuffle");
  Shuffle mine = {0, 0, from_lane};
  __builtin_memcpy(&mine.offered, &value, sizeof value);
  exchange(&mine, context->shuffle);
  __builtin_memcpy(&value, &mine.received, sizeof value);
  return value;
}

}  // namespace simt

SIMT_EXPORT const simt::Library simt_library = {&simt::context, &simt::dynamic_shared, __start_simt_shared,
                                                __stop_simt_shared};

/// Kernels are built with -fsanitize=alignment, which calls this.
extern "C" void __ubsan_handle_type_mismatch_v1(void*, void*) { simt::context->fail("misaligned access"); }

#endif
