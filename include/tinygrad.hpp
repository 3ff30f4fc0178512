// tinygrad.hpp: tensors with compile-time shapes, autograd, layers and optimizers, on generated kernels.
#pragma once

// By default, each source file compiles the engine. A program can instead define TINYGRAD_SEPARATE_COMPILATION for all
// of its files, and TINYGRAD_IMPLEMENTATION in the one that is to hold the engine.
#if defined(TINYGRAD_IMPLEMENTATION) && !defined(TINYGRAD_SEPARATE_COMPILATION)
#define TINYGRAD_SEPARATE_COMPILATION
#endif

#include "tinygrad/nn/attention_layers.hpp"
#include "tinygrad/nn/batches.hpp"
#include "tinygrad/nn/export.hpp"
#include "tinygrad/nn/files.hpp"
#include "tinygrad/nn/gradient_scaling.hpp"
#include "tinygrad/nn/inspect.hpp"
#include "tinygrad/nn/layers.hpp"
#include "tinygrad/nn/normalization.hpp"
#include "tinygrad/nn/optimizers.hpp"
#include "tinygrad/nn/recurrent.hpp"
#include "tinygrad/nn/schedules.hpp"
#include "tinygrad/nn/sequential.hpp"
#include "tinygrad/tensor/buckets.hpp"
#include "tinygrad/tensor/combining.hpp"
#include "tinygrad/tensor/creation.hpp"
#include "tinygrad/tensor/jit.hpp"
#include "tinygrad/tensor/profile.hpp"
#include "tinygrad/tensor/scoped_settings.hpp"

// Both ways share this directive, because the single header holds the engine's text in one place only.
#if defined(TINYGRAD_IMPLEMENTATION) || !defined(TINYGRAD_SEPARATE_COMPILATION)
#include "tinygrad/waist/definitions.hpp"
#endif
