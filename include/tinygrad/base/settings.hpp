// The TINYGRAD_* environment variables, parsed and checked.
#pragma once

#include <charconv>
#include <cstdlib>
#include <string>
#include <string_view>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/base/error.hpp"
#include "tinygrad/base/target.hpp"

namespace tinygrad::detail {

struct Placement;

struct Settings {
  static constexpr int most_debug = 4;
  static constexpr int most_beam = 64;

  std::string device = "CPU";  ///< TINYGRAD_DEVICE
  int debug = 0;               ///< TINYGRAD_DEBUG: how much to report on standard error
  bool noopt = false;          ///< TINYGRAD_NOOPT: plain loops
  bool winograd = true;        ///< TINYGRAD_WINOGRAD: 3x3 convolutions may take fewer products, and round differently
  int beam = 0;                ///< TINYGRAD_BEAM: how many tilings of each kernel a search keeps going
  bool check = false;          ///< TINYGRAD_CHECK: a new NaN or an index out of range throws
  int threads = 0;             ///< TINYGRAD_THREADS; 0 takes what the process may use
  std::string cache = {};      ///< TINYGRAD_CACHE: a folder, "0" for none, empty for the user's cache folder
  std::string compiler = {};   ///< TINYGRAD_CC: a C compiler to run in place of libclang
  std::string clang_module = {};              ///< TINYGRAD_CLANG_MODULE: where the libclang module is, if it has moved
  bool tf32 = false;                          ///< TINYGRAD_TF32: matrix units may round float32 operands to 11 bits
  std::string opencl_module = {};             ///< TINYGRAD_OPENCL_MODULE: where the OpenCL module is, if it has moved
  std::string cuda_library = {};              ///< TINYGRAD_CUDA_LIBRARY: the driver to load
  std::string nvrtc_library = {};             ///< TINYGRAD_NVRTC_LIBRARY: the CUDA compiler to load
  std::string metal_library = {};             ///< TINYGRAD_METAL_LIBRARY: one library in place of Apple's
  Optional<Target> target = {};               ///< tiles as for another device of the same language
  const Placement* default_device = nullptr;  ///< in place of the process's
};

inline std::string environment_text(const char* name, std::string_view fallback = "") {
  const char* text = std::getenv(name);
  return std::string(text == nullptr || *text == '\0' ? fallback : text);
}

inline int environment_number(const char* name, int most, std::string_view fallback = "0") {
  const std::string text = environment_text(name, fallback);
  const char* end = text.data() + text.size();
  int number = 0;
  const auto [stop, error] = std::from_chars(text.data(), end, number);
  if (error != std::errc{} || stop != end || number < 0 || number > most) {
    fail(name, "needs a whole number from 0 to ", most, ", got \"", text, "\"");
  }
  return number;
}

inline Settings settings_from_environment() {
  return {
      .device = environment_text("TINYGRAD_DEVICE", "CPU"),
      .debug = environment_number("TINYGRAD_DEBUG", Settings::most_debug),
      .noopt = environment_number("TINYGRAD_NOOPT", 1) == 1,
      .winograd = environment_number("TINYGRAD_WINOGRAD", 1, "1") == 1,
      .beam = environment_number("TINYGRAD_BEAM", Settings::most_beam),
      .check = environment_number("TINYGRAD_CHECK", 1) == 1,
      .threads = environment_number("TINYGRAD_THREADS", 1024),
      .cache = environment_text("TINYGRAD_CACHE"),
      .compiler = environment_text("TINYGRAD_CC"),
      .clang_module = environment_text("TINYGRAD_CLANG_MODULE"),
      .tf32 = environment_number("TINYGRAD_TF32", 1) == 1,
      .opencl_module = environment_text("TINYGRAD_OPENCL_MODULE"),
      .cuda_library = environment_text("TINYGRAD_CUDA_LIBRARY"),
      .nvrtc_library = environment_text("TINYGRAD_NVRTC_LIBRARY"),
      .metal_library = environment_text("TINYGRAD_METAL_LIBRARY"),
  };
}

}  // namespace tinygrad::detail
