// The containers that the library uses inside `detail`. What users see keeps the standard ones.
#pragma once

#include "tinygrad/base/containers/algorithms.hpp"
#include "tinygrad/base/containers/function.hpp"
#include "tinygrad/base/containers/hash_map.hpp"
#include "tinygrad/base/containers/optional.hpp"
#include "tinygrad/base/containers/ref.hpp"
#include "tinygrad/base/containers/span.hpp"
#include "tinygrad/base/containers/stable_vector.hpp"
#include "tinygrad/base/containers/vector.hpp"
