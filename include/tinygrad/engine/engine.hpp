// What a copy of the first release's cmake/engine.cpp includes.
#pragma once

#include "tinygrad/waist/definitions.hpp"
