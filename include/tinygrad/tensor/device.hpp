// Where tensors live and kernels run.
#pragma once

#include <string>
#include <utility>

#include "tinygrad/engine/api.hpp"

namespace tinygrad {

class Device {
 public:
  /// Throws for an unknown name, and lists the known ones.
  static Device get(const std::string& name) { return Device(detail::find_device(name)); }
  static Device get_default() { return Device(detail::default_device()); }
  static void set_default(const Device& device) { detail::set_default_device(device.name_); }

  [[nodiscard]] const std::string& name() const { return name_; }

  /// Returns when all work given to this device is done.
  void synchronize() const { detail::synchronize(name_); }

  friend bool operator==(const Device&, const Device&) = default;

 private:
  explicit Device(std::string name) : name_(std::move(name)) {}

  std::string name_;
};

}  // namespace tinygrad
