// Defines everything that api.hpp declares.
#pragma once

#include "tinygrad/engine/cells.hpp"
#include "tinygrad/engine/collectives.hpp"
#include "tinygrad/engine/export/export.hpp"
#include "tinygrad/engine/files.hpp"
#include "tinygrad/engine/graphviz.hpp"
#include "tinygrad/engine/host.hpp"
#include "tinygrad/engine/inspect.hpp"
#include "tinygrad/engine/print.hpp"
#include "tinygrad/engine/random.hpp"
#include "tinygrad/engine/replay.hpp"
