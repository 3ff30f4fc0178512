// From a computation to what a device can run, cached by structure.
#pragma once

#include <mutex>

#include "tinygrad/engine/kernel_cache.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

inline Vector<InputLayout> layouts_of(const Bindings& inputs) {
  Vector<InputLayout> layouts;
  for (const Ref<Buffer>& input : inputs) layouts.push_back({input->order});
  return layouts;
}

/// All that the program for one computation depends on.
inline CacheKey layout_key(const OpenDevice& device, const Bindings& inputs) {
  CacheKey key{options_for(device), {}};
  for (const Ref<Buffer>& input : inputs) key.words.append(input->order);
  return key;
}

inline Ref<const Executable> cached_executable(const OpenDevice& device, const Computation& computation,
                                               const Bindings& inputs) {
  constexpr i64 most_key_words = i64{1} << 23;  // Beyond this the cache starts afresh; the kernels stay.
  CacheKey key = layout_key(device, inputs);
  key.words.append(computation.words);
  for (const Output& output : computation.outputs) key.words.append({output.step, output.replaces});
  key.words.append({computation.words.size(), computation.outputs.size()});

  DeviceCaches& caches = device.caches;
  std::unique_lock lock(caches.mutex);
  if (const Ref<const Executable>* known = caches.programs.find(key)) return *known;
  lock.unlock();
  Ref<const Executable> made = make_executable(device, computation, key.options, layouts_of(inputs));
  lock.lock();
  if (caches.program_key_words > most_key_words) {
    caches.programs = {};
    caches.program_key_words = 0;
  }
  caches.program_key_words += key.words.size();
  caches.programs[key] = made;
  return made;
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
