// Compiles only if the hand-written declarations agree with cuda.h, nvrtc.h and nccl.h.
#if !__has_include(<cuda.h>) || !__has_include(<nvrtc.h>) || !__has_include(<nccl.h>)

int main() { return 77; }  // skipped

#else

#include <cuda.h>
#include <nccl.h>
#include <nvrtc.h>

#include <cstddef>
#include <string_view>
#include <type_traits>

// After the toolkit's headers, whose macros must not disturb it.
#include "tinygrad/dist/nccl.hpp"

#ifdef cuEventElapsedTime
// From 12.8 on cuda.h picks a second version with the same parameters, which older drivers lack.
using ElapsedTime = decltype(cuEventElapsedTime);
#undef cuEventElapsedTime
extern "C" ElapsedTime cuEventElapsedTime;
#endif

namespace tinygrad::detail {
namespace {

/// A type of the toolkit, as cuda_api.hpp spells it.
template <class T>
struct Plain {
  using type = T;
};
template <class T>
using plain = typename Plain<T>::type;

template <class T>
requires(std::is_enum_v<T> && sizeof(T) == sizeof(int)) struct Plain<T> {
  using type = int;
};
template <class T>
requires(std::is_class_v<T> && !std::is_const_v<T>) struct Plain<T> {
  using type = std::conditional_t<std::is_same_v<T, CUDA_KERNEL_NODE_PARAMS>, CudaKernelNode, void>;
};
template <>
struct Plain<ncclUniqueId> {
  using type = NcclId;
};
template <class T>
struct Plain<const T> {
  using type = const plain<T>;
};
template <class T>
struct Plain<T*> {
  using type = plain<T>*;
};
template <class Result, class... Parameters>
struct Plain<Result(Parameters...)> {
  using type = plain<Result>(plain<Parameters>...);
};

// cuda.h redirects an outdated symbol with a macro, so a current one expands to itself.
#define EXPANDED(symbol) #symbol
#define CHECK_FUNCTION(name, symbol, ...)                                            \
  static_assert(std::is_same_v<plain<decltype(symbol)>, int(__VA_ARGS__)>, #symbol); \
  static_assert(std::string_view(EXPANDED(symbol)) == #symbol, #symbol);
TINYGRAD_CUDA_FUNCTIONS(CHECK_FUNCTION)
TINYGRAD_NVRTC_FUNCTIONS(CHECK_FUNCTION)
static_assert(std::is_same_v<plain<decltype(nvrtcGetErrorString)>, NvrtcErrorText>);

#define CHECK_CONSTANT(name, original, value) static_assert((name) == static_cast<int>(original), #original);
TINYGRAD_CUDA_CONSTANTS(CHECK_CONSTANT)
static_assert(cuda_success == static_cast<int>(NVRTC_SUCCESS));

TINYGRAD_NCCL_FUNCTIONS(CHECK_FUNCTION)
TINYGRAD_NCCL_CONSTANTS(CHECK_CONSTANT)
static_assert(std::is_same_v<plain<decltype(ncclGetErrorString)>, NcclErrorText>);
static_assert(sizeof(NcclId) == sizeof(ncclUniqueId) && cuda_success == static_cast<int>(ncclSuccess));

#define CHECK_FIELD(ours, theirs) \
  static_assert(offsetof(CudaKernelNode, ours) == offsetof(CUDA_KERNEL_NODE_PARAMS, theirs), #theirs)
static_assert(sizeof(CudaKernelNode) == sizeof(CUDA_KERNEL_NODE_PARAMS));
CHECK_FIELD(function, func);
CHECK_FIELD(grid, gridDimX);
CHECK_FIELD(block, blockDimX);
CHECK_FIELD(shared_bytes, sharedMemBytes);
CHECK_FIELD(parameters, kernelParams);
CHECK_FIELD(extra, extra);
CHECK_FIELD(kernel, kern);
CHECK_FIELD(context, ctx);

}  // namespace
}  // namespace tinygrad::detail

int main() {}

#endif
