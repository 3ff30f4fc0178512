// Moves values between a device and row-major host memory.
#pragma once

#include <cstddef>
#include <cstring>
#include <memory>

#include "tinygrad/engine/realize.hpp"
#include "tinygrad/waist/api.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

inline Var realized(DType dtype, const Ints& shape, Ref<Buffer> buffer, const Placement* device, Lengths lengths = {}) {
  Ref<Value> value = make_value(Op::input, dtype, shape);
  value->lengths = std::move(lengths);
  value->device = device;
  value->buffer = std::move(buffer);
  return Var(std::move(value));
}

TINYGRAD_API Var from_host(DType dtype, const Ints& shape, const void* data, const Placement* device) {
  const OpenDevice& home = device != nullptr ? opened(*device) : engine().devices.host();
  return realized(dtype, shape, uploaded(home, data, shape.product() * bytes_of(dtype), row_major(shape.size())),
                  device);
}

/// Host memory with the strides of its axes, in elements.
template <class Byte>
struct Strided {
  Byte* first;
  Ints strides;
};

inline void copy_strided(const Ints& extents, int element_bytes, const Strided<std::byte>& to,
                         const Strided<const std::byte>& from) {
  if (extents.product() == 0) return;
  int axes = extents.size();
  i64 run = 1;  // Neighbours on both sides are copied together.
  for (; axes > 0 && (extents[axes - 1] == 1 || (to.strides[axes - 1] == run && from.strides[axes - 1] == run)); --axes)
    run *= extents[axes - 1];
  Ints at = Ints::filled(axes, 0);
  i64 target = 0;
  i64 source = 0;
  for (i64 left = extents.product(); left > 0; left -= run) {
    std::memcpy(to.first + target * element_bytes, from.first + source * element_bytes,
                static_cast<std::size_t>(run * element_bytes));
    for (int axis = axes - 1; axis >= 0; --axis) {
      const i64 step = ++at[axis] < extents[axis] ? 1 : 1 - std::exchange(at[axis], 0);
      target += step * to.strides[axis];
      source += step * from.strides[axis];
      if (at[axis] > 0) break;
    }
  }
}

/// The buffer stays on the host until a run needs it elsewhere.
TINYGRAD_API Var bounded_from_host(DType dtype, const Ints& extents, const Ints& real, const void* data) {
  const Ints shape = room_for(extents);
  const Ints order = row_major(shape.size());
  Ref<Buffer> buffer = new_buffer(engine().devices.host(), shape.product() * bytes_of(dtype));
  buffer->order = order;
  copy_strided(real, bytes_of(dtype), {static_cast<std::byte*>(buffer->address().memory), strides_of(shape, order)},
               {static_cast<const std::byte*>(data), strides_of(real, order)});
  Lengths lengths;
  for (int axis = 0; axis < shape.size(); ++axis) {
    const i64 extent = extents[axis];
    lengths.push_back(is_bounded(extent) ? known_length(real[axis], bound_of(extent)) : Length::fixed(extent));
  }
  return realized(dtype, shape, std::move(buffer), default_device(), std::move(lengths));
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

TINYGRAD_API Var zeros_on_demand(DType dtype, const Ints& shape) {
  const OpenDevice& host = engine().devices.host();
  const i64 bytes = shape.product() * bytes_of(dtype);
  if (default_device() != &host || thread_context().recording != 0 || bytes == 0) {
    Var zeros(make_value(Op::constant, dtype, shape, {}, {0}));
    zeros.value->device = default_device();
    return zeros;
  }
  const auto pages = std::make_shared<MappedPages>(static_cast<std::size_t>(bytes));
  avoid_huge_pages(pages->data(), static_cast<std::size_t>(bytes));
  return realized(dtype, shape, Ref<Buffer>::make(*host.runtime, pages, bytes, row_major(shape.size())), &host);
}

inline Ref<Buffer> buffer_to_read(const Var& x) {
  if (thread_context().recording != 0) {
    fail("jit",
         "a tensor cannot be read on the host while recording, as a replay would not repeat the read; return it");
  }
  return buffers_of({Link(x.value)})[0];
}

/// Whether the real elements of `x` lie at the start of `buffer`, in row-major order.
inline bool is_row_major(const Var& x, const Buffer& buffer) {
  return buffer.order == row_major(x.rank()) && (!x.is_bounded() || real_shape(x).slice(1) == x.shape().slice(1));
}

inline void copy_row_major(const Var& x, const Buffer& buffer, std::byte* to) {
  const Ints real = real_shape(x);
  const auto bytes = static_cast<std::size_t>(real.product() * bytes_of(x.dtype()));
  if (bytes == 0) return;
  if (is_row_major(x, buffer)) return buffer.device().download(to, buffer.address(), bytes);

  const OpenDevice& host = engine().devices.host();
  const Ref<Buffer> copy = lies_on(buffer, host) ? Ref<Buffer>() : new_buffer(host, buffer.bytes());
  if (copy)
    buffer.device().download(copy->address().memory, buffer.address(), static_cast<std::size_t>(buffer.bytes()));
  const auto* const stored = static_cast<const std::byte*>((copy ? *copy : buffer).address().memory);
  copy_strided(real, bytes_of(x.dtype()), {to, strides_of(real, row_major(x.rank()))},
               {stored, strides_of(x.shape(), buffer.order)});
}

TINYGRAD_API void to_host(const Var& x, void* data) {
  copy_row_major(x, *buffer_to_read(x), static_cast<std::byte*>(data));
}

/// Sharing the buffer keeps it from being overwritten in place.
inline std::shared_ptr<const void> view_of(const Var& x, Ref<Buffer> buffer, bool may_share) {
  const OpenDevice& host = engine().devices.host();
  if (!may_share || !is_row_major(x, *buffer) || !lies_on(*buffer, host)) {
    const Ref<Buffer> stored = std::exchange(buffer, new_buffer(host, real_shape(x).product() * bytes_of(x.dtype())));
    copy_row_major(x, *stored, static_cast<std::byte*>(buffer->address().memory));
  }
  ++buffer->views;
  return {buffer->address().memory, [buffer](const void* /*memory*/) { --buffer->views; }};
}

TINYGRAD_API std::shared_ptr<const void> host_view(const Var& x) { return view_of(x, buffer_to_read(x), true); }

TINYGRAD_API std::shared_ptr<const void> lent_view(const Var& x) {
  const Ref<Buffer> buffer = buffer_to_read(x);
  // The value's own owners are its tensor and `x`. The buffer's are that value and this function.
  const bool is_shared = x.value.owners() > 2 || buffer.owners() - buffer->views > 2;
  return view_of(x, buffer, !is_shared && (buffer->is_writable() || buffer->may_change));
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
