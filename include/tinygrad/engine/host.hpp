// Moves values between a device and row-major host memory.
#pragma once

#include <cstddef>
#include <cstring>
#include <memory>

#include "tinygrad/engine/realize.hpp"
#include "tinygrad/waist/api.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

inline Var realized(DType dtype, const Ints& shape, Ref<Buffer> buffer, const Placement* device) {
  Ref<Value> value = make_value(Op::input, dtype, shape);
  value->device = device;
  value->buffer = std::move(buffer);
  return Var(std::move(value));
}

TINYGRAD_API Var from_host(DType dtype, const Ints& shape, const void* data, const Placement* device) {
  const OpenDevice& home = device != nullptr ? opened(*device) : engine().devices.host();
  return realized(dtype, shape, uploaded(home, data, shape.product() * bytes_of(dtype), row_major(shape.size())),
                  device);
}

TINYGRAD_API Var wrap_host(DType dtype, const Ints& shape, const void* data, std::shared_ptr<const void> owner,
                           bool unchanging) {
  const i64 bytes = shape.product() * bytes_of(dtype);
  if (data == nullptr && bytes > 0) fail("from_blob", "needs memory for shape ", shape, ", got a null pointer");
  Var wrapped = realized(dtype, shape,
                         Ref<Buffer>::make(*engine().devices.host().runtime, data, bytes, row_major(shape.size()),
                                           std::move(owner), unchanging),
                         default_device());
  wrapped.value->is_borrowed = !unchanging;
  return wrapped;
}

inline Ref<Buffer> buffer_to_read(const Var& x) {
  if (thread_context().recording != 0) {
    fail("jit",
         "a tensor cannot be read on the host while recording, as a replay would not repeat the read; return it");
  }
  return buffers_of({Link(x.value)})[0];
}

inline void copy_row_major(const Var& x, const Buffer& buffer, std::byte* to) {
  const auto bytes = static_cast<std::size_t>(buffer.bytes());
  if (bytes == 0) return;
  if (buffer.order == row_major(x.rank())) return buffer.device().download(to, buffer.address(), bytes);
  const Ref<Buffer> copy = new_buffer(engine().devices.host(), buffer.bytes());
  auto* const stored = static_cast<std::byte*>(copy->address().memory);
  buffer.device().download(stored, buffer.address(), bytes);

  const Ints& shape = x.shape();
  const Ints strides = strides_of(shape, buffer.order);
  const int size = bytes_of(x.dtype());
  Ints at = Ints::filled(shape.size(), 0);
  i64 offset = 0;
  for (const std::byte* end = to + bytes; to != end; to += size) {
    std::memcpy(to, stored + offset * size, static_cast<std::size_t>(size));
    for (int axis = shape.size() - 1; axis >= 0; --axis) {
      offset += strides[axis];
      if (++at[axis] < shape[axis]) break;
      offset -= std::exchange(at[axis], 0) * strides[axis];
    }
  }
}

TINYGRAD_API void to_host(const Var& x, void* data) {
  copy_row_major(x, *buffer_to_read(x), static_cast<std::byte*>(data));
}

inline std::shared_ptr<const void> shared_with_user(const Ref<Buffer>& buffer) {
  return {buffer->address().memory, [buffer](const void* /*memory*/) {}};
}

/// Sharing the buffer keeps it from being overwritten in place.
TINYGRAD_API std::shared_ptr<const void> host_view(const Var& x) {
  Ref<Buffer> buffer = buffer_to_read(x);
  const OpenDevice& host = engine().devices.host();
  if (buffer->order != row_major(x.rank()) || !lies_on(*buffer, host)) {
    const Ref<Buffer> stored = std::exchange(buffer, new_buffer(host, buffer->bytes()));
    copy_row_major(x, *stored, static_cast<std::byte*>(buffer->address().memory));
  }
  return shared_with_user(buffer);
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
