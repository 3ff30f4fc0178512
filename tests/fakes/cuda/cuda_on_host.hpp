// What NVRTC declares by itself, as far as kernels use it, so that their text compiles as C++ for the host.
#pragma once

#include "simt.hpp"

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __syncthreads() simt::barrier()

struct CudaIndex {
  unsigned x;
};
#define threadIdx (CudaIndex{simt::context->thread})
#define blockIdx (CudaIndex{simt::context->group})
#define blockDim (CudaIndex{simt::context->threads})
#define gridDim (CudaIndex{simt::context->groups})

template <class T>
static T __shfl_sync(unsigned lanes, T value, unsigned from_lane) {
  if (lanes != 0xffffffffU) simt::context->fail("the fake shuffles only whole warps");
  return simt::shuffle(value, from_lane);
}

template <class T>
static T __shfl_xor_sync(unsigned lanes, T value, unsigned distance) {
  return __shfl_sync(lanes, value, simt::lane() ^ distance);
}

template <class T>
static T __shfl_up_sync(unsigned lanes, T value, unsigned distance) {
  return __shfl_sync(lanes, value, simt::lane() < distance ? simt::lane() : simt::lane() - distance);
}

SIMT_INLINE void __syncwarp() { __shfl_sync(0xffffffffU, 0, 0); }

#define CUDA_BIT_CAST(name, To, From) \
  SIMT_INLINE To name(From value) { return __builtin_bit_cast(To, value); }
CUDA_BIT_CAST(__float_as_int, int, float)
CUDA_BIT_CAST(__float_as_uint, unsigned, float)
CUDA_BIT_CAST(__int_as_float, float, int)
CUDA_BIT_CAST(__uint_as_float, float, unsigned)
CUDA_BIT_CAST(__double_as_longlong, long long, double)
CUDA_BIT_CAST(__longlong_as_double, double, long long)

// <math.h> would take longer to compile than most kernels, and has macros that NVRTC lacks, such as INFINITY.
#define CUDA_MATH_1(name)          \
  extern "C" float name##f(float); \
  extern "C" double name(double);
#define CUDA_MATH_2(name)                 \
  extern "C" float name##f(float, float); \
  extern "C" double name(double, double);
// clang-format off
CUDA_MATH_1(sin) CUDA_MATH_1(cos) CUDA_MATH_1(tan) CUDA_MATH_1(asin) CUDA_MATH_1(acos) CUDA_MATH_1(atan)
CUDA_MATH_1(sinh) CUDA_MATH_1(cosh) CUDA_MATH_1(tanh) CUDA_MATH_1(asinh) CUDA_MATH_1(acosh) CUDA_MATH_1(atanh)
CUDA_MATH_1(exp) CUDA_MATH_1(exp2) CUDA_MATH_1(expm1) CUDA_MATH_1(log) CUDA_MATH_1(log2) CUDA_MATH_1(log10)
CUDA_MATH_1(log1p) CUDA_MATH_1(sqrt) CUDA_MATH_1(cbrt) CUDA_MATH_1(erf) CUDA_MATH_1(erfc) CUDA_MATH_1(lgamma)
CUDA_MATH_1(fabs) CUDA_MATH_1(floor) CUDA_MATH_1(ceil) CUDA_MATH_1(trunc) CUDA_MATH_1(round) CUDA_MATH_1(rint)
CUDA_MATH_1(nearbyint) CUDA_MATH_2(pow) CUDA_MATH_2(fmod) CUDA_MATH_2(atan2) CUDA_MATH_2(hypot) CUDA_MATH_2(fmin)
CUDA_MATH_2(fmax) CUDA_MATH_2(copysign)
extern "C" float fmaf(float, float, float);
extern "C" double fma(double, double, double);
// clang-format on
