// What the fakes of the driver and of NVRTC share. They are one library.
#pragma once

#include <atomic>
#include <type_traits>

#include "tinygrad/base/error.hpp"
#include "tinygrad/base/posix_file.hpp"
#include "tinygrad/base/settings.hpp"
#include "tinygrad/base/text.hpp"
#include "tinygrad/runtime/cuda/cuda_api.hpp"

#define FAKE_EXPORT extern "C" __attribute__((visibility("default")))

/// For the lists in cuda_api.hpp.
#define FAKE_CHECK_TYPE(name, symbol, ...) static_assert(std::is_same_v<decltype(symbol), int(__VA_ARGS__)>);

namespace cuda_fake {

using tinygrad::detail::CudaKernelNode;
using tinygrad::detail::CudaPointer;
using tinygrad::detail::environment_number;
using tinygrad::detail::leading_number;
using tinygrad::detail::take_field;
using tinygrad::detail::text_of;

/// All that has been created and not destroyed: memory, handles, programs, and references to contexts.
inline std::atomic<long long> live_objects = 0;

/// How often NVRTC has been asked for its version, which a program does when it loads it.
inline std::atomic<long long> nvrtc_starts = 0;

/// Kernels are then neither compiled for the host nor run, and nothing is copied.
inline bool is_dry_run() { return environment_number("TINYGRAD_FAKE_DRY_RUN", 1) == 1; }

}  // namespace cuda_fake
