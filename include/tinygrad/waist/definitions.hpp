// Defines everything that api.hpp declares.
#pragma once

#include "tinygrad/calls/lowering/lowerings.hpp"
#include "tinygrad/dist/exchange.hpp"
#include "tinygrad/engine/cells.hpp"
#include "tinygrad/engine/generator.hpp"
#include "tinygrad/engine/host.hpp"
#include "tinygrad/export/exporter.hpp"
#include "tinygrad/inspect/checks.hpp"
#include "tinygrad/inspect/counters.hpp"
#include "tinygrad/inspect/graphviz.hpp"
#include "tinygrad/inspect/print.hpp"
#include "tinygrad/jit/replay.hpp"
#include "tinygrad/nn/definitions/nn_definitions.hpp"
#include "tinygrad/waist/file_formats.hpp"
