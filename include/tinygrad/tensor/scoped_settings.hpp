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
  static int within(const char* name, int value, int most) {
    if (value < 0 || value > most)
      detail::fail("ScopedSettings", name, " needs a whole number from 0 to ", most, ", got ", value);
    return value;
  }

  TINYGRAD_OUTLINE static detail::Settings changed(const Changes& changes) {
    detail::Settings settings = detail::settings_in_force();
    settings.debug = within("debug", changes.debug.value_or(settings.debug), detail::Settings::most_debug);
    settings.check = changes.check.value_or(settings.check);
    settings.noopt = changes.noopt.value_or(settings.noopt);
    settings.beam = within("beam", changes.beam.value_or(settings.beam), detail::Settings::most_beam);
    settings.winograd = changes.winograd.value_or(settings.winograd);
    settings.tf32 = changes.tf32.value_or(settings.tf32);
    if (changes.device) settings.default_device = detail::placement_of(*changes.device);
    return settings;
  }

  detail::Settings settings_;
  detail::Override<const detail::Settings*> active_{detail::thread_context().settings, &settings_};
};

}  // namespace tinygrad
