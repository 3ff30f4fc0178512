// The one translation unit of tinygrad::compiled.
#include "tinygrad/engine/engine.hpp"
