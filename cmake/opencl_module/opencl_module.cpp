// The OpenCL module. It alone links OpenCL, so a program that never asks for that device runs without it.
#include "tinygrad/runtime/opencl/linked_calls.hpp"

const TinygradClCalls* tinygrad_opencl_calls_v1() { return &tinygrad::detail::opencl::linked_calls; }
const TinygradClCalls* tinygrad_opencl_calls_v2() { return &tinygrad::detail::opencl::linked_calls; }
