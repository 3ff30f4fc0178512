// The one translation unit of tinygrad::compiled.
#include "tinygrad/waist/definitions.hpp"
