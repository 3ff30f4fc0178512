// Where tensors live and kernels run.
#pragma once

#include <string>
#include <vector>

#include "tinygrad/waist/api.hpp"

namespace tinygrad {

class Device;

namespace detail {
inline tinygrad::Device device_of(const Var& x);
inline const Placement* placement_of(const tinygrad::Device& device);
}  // namespace detail

class Device {
 public:
  /// Takes "CPU", "CL", "CUDA" or "METAL", with an optional ":N". Throws for a device that is not there, and says why.
  static Device get(const std::string& name) { return Device(detail::find_device(name)); }

  /// The devices of this machine. None is opened.
  static std::vector<DeviceInfo> list() { return detail::list_devices(); }

  /// Where new tensors go, on all threads.
  static Device get_default() { return Device(detail::default_device()); }
  static void set_default(const Device& device) { detail::set_default_device(*device.placement_); }

  [[nodiscard]] const std::string& name() const { return placement_->name; }

  /// Returns when all work given to this device is done.
  void synchronize() const { detail::synchronize(*placement_); }

  friend bool operator==(const Device&, const Device&) = default;

 private:
  friend Device detail::device_of(const detail::Var& x);
  friend const detail::Placement* detail::placement_of(const Device& device);

  explicit Device(const detail::Placement* placement) : placement_(placement) {}

  const detail::Placement* placement_;
};

namespace detail {

inline tinygrad::Device device_of(const Var& x) {
  return tinygrad::Device(x.value->device != nullptr ? x.value->device : default_device());
}
inline const Placement* placement_of(const tinygrad::Device& device) { return device.placement_; }

/// A new tensor that has no device yet, on the default one.
TINYGRAD_API Var placed(const Var& x);

}  // namespace detail
}  // namespace tinygrad
