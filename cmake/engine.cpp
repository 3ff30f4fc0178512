// The engine, for a program whose other files define TINYGRAD_SEPARATE_COMPILATION. Either form of the header serves.
#define TINYGRAD_IMPLEMENTATION
#include "tinygrad.hpp"
