// NVIDIA's run-time compiler: CUDA source in, an image that the driver can load out.
#pragma once

#include <glob.h>

#include <algorithm>
#include <cstddef>
#include <string>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/base/dynamic_loader.hpp"
#include "tinygrad/base/error.hpp"
#include "tinygrad/base/override.hpp"
#include "tinygrad/base/settings.hpp"
#include "tinygrad/runtime/cpu/toolchain/spawned_compiler.hpp"
#include "tinygrad/runtime/cuda/cuda_driver.hpp"
#include "tinygrad/runtime/cuda/cuda_library.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

inline constexpr const char* nvrtc_flags[] = {"--std=c++17", "--fmad=false", "--ftz=false", "--prec-div=true",
                                              "--prec-sqrt=true"};

/// The folders in which pip puts NVIDIA's libraries, as it does for PyTorch: for the `python3` on PATH, and for the
/// user.
inline Vector<std::string> folders_of_nvidia_wheels() {
  const std::string python = find_program("python3");
  Vector<std::string> folders;
  for (const std::string& prefix :
       {python.substr(0, python.rfind("/bin/")), environment_text("HOME") + "/.local", std::string("/usr/local")}) {
    glob_t found{};
    ::glob((prefix + "/lib/python3*/*-packages/nvidia/cu*/lib/").c_str(), 0, nullptr, &found);
    for (std::size_t i = 0; i < found.gl_pathc; ++i) folders.push_back(found.gl_pathv[i]);
    ::globfree(&found);
  }
  return folders;
}

/// Where to look for NVRTC, best first.
inline Vector<std::string> nvrtc_paths(const std::string& setting, const CudaProperties& device) {
  if (!setting.empty()) return {setting};
  Vector<std::string> folders = {""};
  for (const std::string& toolkit : {environment_text("CUDA_HOME"), environment_text("CUDA_PATH")}) {
    if (!toolkit.empty()) folders.push_back(toolkit + "/lib64/");
  }
  folders.push_back("/usr/local/cuda/lib64/");
  const Vector<std::string> wheels = folders_of_nvidia_wheels();
  // What version 13 builds does not load in an older driver, and its oldest target is sm_75. The name without a
  // version may be that one too.
  const bool takes_13 = device.driver_version >= 13000 && device.architecture >= 75;
  Vector<std::string> paths;
  for (const std::string name : {"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so"}) {
    if (!takes_13 && !name.ends_with("12")) continue;
    for (const std::string& folder : folders) paths.push_back(folder + name);
    for (const std::string& folder : wheels) {
      if (!file_identity(folder + name).empty()) paths.push_back(folder + name);
    }
  }
  return paths;
}

/// Thread-safe.
class Nvrtc final : public CudaLibrary {
 public:
  TINYGRAD_OUTLINE Nvrtc(const std::string& owner, const std::string& setting, const CudaProperties& device)
      : CudaLibrary(owner, nvrtc_paths(setting, device),
                    "cannot load NVRTC, which compiles kernels. Install the CUDA toolkit, or set "
                    "TINYGRAD_NVRTC_LIBRARY to the path of libnvrtc.") {
    version(&major_, &minor_);
    if (const int driver = device.driver_version / 1000; major_ > driver) {
      fail(owner, file().path(), " is ", name(), ", whose kernels a driver for CUDA ", driver,
           " cannot load. Set TINYGRAD_NVRTC_LIBRARY to one of version ", driver, '.');
    }
    load_builtins();
    const int architecture = newest_architecture_up_to(device.architecture);
    makes_cubins_ = architecture == device.architecture;
    target_flag_ = text_of("--gpu-architecture=", makes_cubins_ ? "sm_" : "compute_", architecture);
  }

  [[nodiscard]] std::string explain(int status) const override { return error_text_(status); }
  [[nodiscard]] std::string name() const { return text_of("NVRTC ", major_, '.', minor_); }

  struct Output {
    std::string image;  ///< a cubin or, for a device newer than this compiler, PTX that the driver finishes
    std::string log;
  };

  [[nodiscard]] Output build(const std::string& source, Vector<const char*> flags = {}) const {
    void* program = nullptr;
    create_program(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr);
    const AtScopeEnd cleanup([&] { destroy_program.attempt(&program); });

    flags.append(nvrtc_flags);
    flags.push_back(target_flag_.c_str());
    if (major_ >= 13) flags.push_back("--no-cache");  // its own cache would hold a second copy of ours
    const int status = compile.attempt(program, flags.size(), flags.data());
    const std::string log_bytes = output(program, log_size, log);
    const std::string messages = log_bytes.substr(0, log_bytes.find('\0'));
    if (status != cuda_success) {
      fail(owner(), name(), " failed to compile a kernel (", explain(status), "):\n", messages, "\n\n", source);
    }
    return {makes_cubins_ ? output(program, cubin_size, cubin) : output(program, ptx_size, ptx), messages};
  }

  TINYGRAD_NVRTC_FUNCTIONS(TINYGRAD_CUDA_MEMBER)

 private:
  static std::string output(void* program, const CudaFunction<void*, std::size_t*>& measure,
                            const CudaFunction<void*, char*>& fetch) {
    std::size_t size = 0;
    measure(program, &size);
    std::string bytes(size, '\0');
    fetch(program, bytes.data());
    return bytes;
  }

  /// NVRTC opens this library by its bare name, which outside the search path works only if it is loaded already.
  /// If it is nowhere, the log of the first kernel says so.
  void load_builtins() const {
    const std::string folder = file().path().substr(0, file().path().rfind('/') + 1);
    const LibraryHandle builtins(text_of(folder, "libnvrtc-builtins.so.", major_, '.', minor_));
  }

  [[nodiscard]] int newest_architecture_up_to(int device) const {
    int count = 0;
    architecture_count(&count);
    Vector<int> known(count);
    architectures(known.data());
    int newest = 0;
    for (const int each : known) newest = each <= device ? std::max(newest, each) : newest;
    if (newest == 0) {
      fail(owner(), name(), " no longer compiles for sm_", device, ". Set TINYGRAD_NVRTC_LIBRARY to an older one.");
    }
    return newest;
  }

  NvrtcErrorText* error_text_ = file().find<NvrtcErrorText>("nvrtcGetErrorString");
  int major_ = 0;
  int minor_ = 0;
  bool makes_cubins_ = true;
  std::string target_flag_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
