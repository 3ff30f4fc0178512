// The engine for a program that compiles it itself. What runs once for each new graph or kernel is built cold.
// A header gets the treatment of the stretch that first includes it, so those on the path of every run come earlier.
#pragma once

#include "tinygrad/waist/standard_headers.hpp"
// Memory and threads.
#include "tinygrad/engine/prepared.hpp"
#include "tinygrad/runtime/cpu/thread_pool.hpp"

// Building kernels, and the backends whose time goes to their drivers.
TINYGRAD_BEGIN_COLD
#include "tinygrad/runtime/cpu/kernel_builder.hpp"
#include "tinygrad/runtime/cuda/cuda_device.hpp"
#include "tinygrad/runtime/metal/metal_device.hpp"
#include "tinygrad/runtime/opencl/opencl_device.hpp"
TINYGRAD_END_COLD

// Finding a program, and running it.
#include "tinygrad/engine/run.hpp"
#include "tinygrad/graph/translate.hpp"

// Scheduling, tiling and rendering.
TINYGRAD_BEGIN_COLD
#include "tinygrad/engine/program_cache.hpp"
TINYGRAD_END_COLD

#include "tinygrad/engine/generator.hpp"
#include "tinygrad/jit/recording.hpp"

TINYGRAD_BEGIN_COLD
#include "tinygrad/export/exporter.hpp"
#include "tinygrad/inspect/graphviz.hpp"
#include "tinygrad/inspect/print.hpp"
#include "tinygrad/inspect/trace.hpp"
TINYGRAD_END_COLD

#include "tinygrad/waist/definitions.hpp"
