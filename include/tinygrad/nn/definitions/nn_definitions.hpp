// Defines the plain functions that nn/ and tensor/ declare. Programs that link the compiled engine never parse them.
#pragma once

#include "tinygrad/nn/definitions/batch_order.hpp"
#include "tinygrad/nn/definitions/batch_statistics.hpp"
#include "tinygrad/nn/definitions/file_tensors.hpp"
#include "tinygrad/nn/definitions/module_tensors.hpp"
#include "tinygrad/nn/definitions/optimizer_step.hpp"
#include "tinygrad/nn/definitions/parameter_groups.hpp"
#include "tinygrad/nn/definitions/scaled_gradients.hpp"
#include "tinygrad/nn/definitions/schedule_curves.hpp"
#include "tinygrad/nn/definitions/state_loader.hpp"
#include "tinygrad/nn/definitions/state_renaming.hpp"
#include "tinygrad/nn/definitions/summary_table.hpp"
#include "tinygrad/nn/definitions/time_loop.hpp"
#include "tinygrad/nn/definitions/update_rules.hpp"
#include "tinygrad/tensor/tensor_definitions.hpp"
