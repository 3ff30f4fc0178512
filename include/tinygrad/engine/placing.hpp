// Devices as users see them, and moving values between them.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "tinygrad/engine/host.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

TINYGRAD_API const Placement* find_device(const std::string& name) { return &engine().devices.open(name); }
TINYGRAD_API std::vector<DeviceInfo> list_devices() { return engine().devices.list(); }
TINYGRAD_API const Placement* default_device() {
  const Placement* scoped = current_settings().default_device;
  return scoped != nullptr ? scoped : &engine().devices.get_default();
}
TINYGRAD_API void set_default_device(const Placement& device) { engine().devices.set_default(opened(device)); }
TINYGRAD_API void synchronize(const Placement& device) { opened(device).runtime->wait(); }
TINYGRAD_API void add_backend(const Backend& backend) { engine().devices.add(backend); }

/// A copy of the recipe of a lazy value that needs nothing from any device, as a new tensor's does not; else nothing.
inline Ref<Value> recipe_of(const Value& value) {
  const std::lock_guard lock(engine().graph_mutex);
  const auto is_placed = [](const Ref<Value>& operand) { return operand->device != nullptr; };
  if (value.buffer || value.op == Op::input || any_of(value.operands, is_placed)) return {};
  Ref<Value> copy = make_value(value.op, value.dtype, value.shape, {}, value.attributes);
  copy->operands = value.operands;
  copy->lengths = value.lengths;
  return copy;
}

/// A replay runs on one device, to which it copies its inputs. So those are all that can move while recording.
inline Ref<Value> recorded_on(const Var& x, const Placement& device) {
  if (x.value->op != Op::input && x.value->recording == thread_context().recording) {
    fail("jit", "a function runs on one device, so what it computes on ", x.value->device->name, " cannot move to ",
         device.name, " inside it; move its arguments or its results");
  }
  return primitive(Op::reshape, x.dtype(), x.shape(), {detach(x)}).value;
}

inline Ref<Value> value_on(const Var& x, const Placement* device) {
  Ref<Value> moved = recipe_of(*x.value);
  if (!moved && thread_context().recording != 0) moved = recorded_on(x, *device);
  if (moved) {
    moved->device = device;
    return moved;
  }
  moved = realized(x.dtype(), x.shape(), buffer_to_read(x), device, x.lengths()).value;
  Ref<Buffer> buffer = moved->buffer;
  if (device != nullptr) bring(*moved, buffer, opened(*device));
  moved->is_borrowed = buffer->may_change;
  moved->buffer = std::move(buffer);
  return moved;
}

TINYGRAD_API Var to_device(const Var& x, const Placement* device) {
  const Placement* origin = x.value->device;
  if (origin == device || (device == nullptr && thread_context().recording != 0)) return x;
  const auto gradient = [origin](const Backward& step) {
    return origin == nullptr ? step.dy : to_device(step.dy, origin);
  };
  return with_gradient(Var(value_on(x, device)), {x}, gradient);
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
