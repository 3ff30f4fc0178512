// What a device can do, as data. Tiling reads nothing else, so equal targets give equal bits.
#pragma once

#include "tinygrad/base/config.hpp"

namespace tinygrad::detail {

/// The defaults describe plain SSE2.
struct Target {
  int vector_bytes = 16;
  int vector_registers = 16;
  bool has_fma = false;
  int l1_ways = 8;
  i64 l1_bytes = i64{32} << 10;
  i64 l2_bytes = i64{512} << 10;
  int max_buffers = 30;  ///< per kernel
};

}  // namespace tinygrad::detail
