// Buffers: making them, and bringing them to the device that needs them.
#pragma once

#include <cstddef>
#include <mutex>
#include <utility>

#include "tinygrad/engine/engine_state.hpp"

namespace tinygrad::detail {

inline Ref<Buffer> new_buffer(const OpenDevice& device, i64 bytes, const Ints& order = {}) {
  return Ref<Buffer>::make(device.pool, bytes, order);
}

inline Ref<Buffer> uploaded(const OpenDevice& device, const void* data, i64 bytes, const Ints& order = {}) {
  Ref<Buffer> buffer = new_buffer(device, bytes, order);
  if (bytes > 0) device.runtime->upload(buffer->address(), data, static_cast<std::size_t>(bytes));
  return buffer;
}

inline bool lies_on(const Buffer& buffer, const OpenDevice& device) { return &buffer.device() == device.runtime; }

/// From any device. Between two that are not the host, the bytes pass through it.
inline Ref<Buffer> copy_of(const Buffer& original, const OpenDevice& device) {
  const OpenDevice& host = engine().devices.host();
  const auto bytes = static_cast<std::size_t>(original.bytes());
  if (lies_on(original, host)) return uploaded(device, original.address().memory, original.bytes(), original.order);
  if (!lies_on(original, device) && &device != &host) return copy_of(*copy_of(original, host), device);
  Ref<Buffer> copy = new_buffer(device, original.bytes(), original.order);
  if (bytes > 0 && &device == &host) original.device().download(copy->address().memory, original.address(), bytes);
  if (bytes > 0 && &device != &host) original.device().copy(copy->address(), original.address(), bytes);
  return copy;
}

/// A value may be stored away from where it is needed: in a mapped file, in the user's memory, or, if it has no device
/// of its own, wherever it was last used. This replaces `buffer`, its storage, by a copy on `device`. The value keeps
/// that copy if it may live there.
inline void bring(Value& value, Ref<Buffer>& buffer, const OpenDevice& device) {
  if (lies_on(*buffer, device)) return;
  const bool moves = !buffer->may_change && (value.device == nullptr || value.device == &device);
  buffer = copy_of(*buffer, device);
  Ref<Buffer> released = buffer;  // It dies after the lock is let go, as a user's deleter may run.
  const std::lock_guard lock(engine().graph_mutex);
  if (moves) std::swap(value.buffer, released);
}

}  // namespace tinygrad::detail
