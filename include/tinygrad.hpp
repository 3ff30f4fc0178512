// tinygrad.hpp: tensors with compile-time shapes, autograd, layers and optimizers, on generated kernels.
#pragma once

#include "tinygrad/nn/batches.hpp"
#include "tinygrad/nn/export.hpp"
#include "tinygrad/nn/files.hpp"
#include "tinygrad/nn/gradient_scaling.hpp"
#include "tinygrad/nn/inspect.hpp"
#include "tinygrad/nn/layers.hpp"
#include "tinygrad/nn/normalization.hpp"
#include "tinygrad/nn/optimizers.hpp"
#include "tinygrad/nn/schedules.hpp"
#include "tinygrad/nn/sequential.hpp"
#include "tinygrad/tensor/buckets.hpp"
#include "tinygrad/tensor/combining.hpp"
#include "tinygrad/tensor/creation.hpp"
#include "tinygrad/tensor/jit.hpp"
#include "tinygrad/tensor/profile.hpp"
#include "tinygrad/tensor/scoped_settings.hpp"

#ifndef TINYGRAD_SEPARATE_COMPILATION
#include "tinygrad/waist/header_only.hpp"
#endif
