// Defines everything that calls/ declares.
#pragma once

#include "tinygrad/calls/lowering/lower_bounding.hpp"
#include "tinygrad/calls/lowering/lower_einsum.hpp"
#include "tinygrad/calls/lowering/lower_indexing.hpp"
#include "tinygrad/calls/lowering/lower_joining.hpp"
#include "tinygrad/calls/lowering/lower_losses.hpp"
#include "tinygrad/calls/lowering/lower_movement.hpp"
#include "tinygrad/calls/lowering/lower_network.hpp"
#include "tinygrad/calls/lowering/lower_normalizing.hpp"
#include "tinygrad/calls/lowering/lower_pointwise.hpp"
#include "tinygrad/calls/lowering/lower_rearrange.hpp"
#include "tinygrad/calls/lowering/lower_reductions.hpp"
#include "tinygrad/calls/lowering/lower_rotary.hpp"
#include "tinygrad/calls/lowering/lower_slicing.hpp"
#include "tinygrad/calls/lowering/lower_windows.hpp"
#include "tinygrad/calls/lowering/make_values.hpp"
