// Settings from code.
#pragma once

#include <optional>

#include "tinygrad/base/settings.hpp"
#include "tinygrad/tensor/device_handle.hpp"

namespace tinygrad {

/// While it lives, this thread has other settings than the TINYGRAD_* variables of the same names give.
class ScopedSettings {
 public:
  /// What is left out stays as it is.
  struct Changes {
    std::optional<int> debug = {};
    std::optional<bool> check = {};
    std::optional<bool> noopt = {};
    std::optional<int> beam = {};
    std::optional<bool> winograd = {};
    std::optional<bool> tf32 = {};
    std::optional<Device> device = {};
  };

  [[nodiscard]] explicit ScopedSettings(const Changes& changes) : settings_(changed(changes)) {
    if (settings_.debug >= 1) detail::show_notices();
  }

 private:
  TINYGRAD_API static detail::Settings changed(const Changes& changes);

  detail::Settings settings_;
  detail::Override<const detail::Settings*> active_{detail::thread_context().settings, &settings_};
};

}  // namespace tinygrad
