// What a device can do, as data. Tiling reads nothing else, so equal targets give equal bits.
#pragma once

#include <cstdint>

#include "tinygrad/base/config.hpp"

namespace tinygrad::detail {

/// What kernels are written in. All but `c` get the GPU tiling.
enum class Language : std::uint8_t { c, opencl, cuda, metal };

enum class MatrixUnits : std::uint8_t {
  none,
  mma_sync,   ///< CUDA from sm_80 on, with its fragment loads, asynchronous copies and conversions
  simdgroup,  ///< Metal from family Apple7 on
};

/// How a CPU's vectors multiply and sum bytes.
enum class IntegerDots : std::uint8_t {
  portable,      ///< with shifts and products of 32 bits
  byte_pairs,    ///< AVX2 and AVX-512: two bytes without a sign by two with one, into 16 bits
  mixed_bytes,   ///< AVX-VNNI and AVX-512 VNNI: four by four of the same, into 32 bits
  signed_bytes,  ///< NEON's `sdot`: four by four with a sign
};

/// The defaults describe plain SSE2.
struct Target {
  // A CPU.
  int vector_bytes = 16;  ///< 0 if it has no vectors
  int vector_registers = 16;
  bool has_fma = false;
  int l1_ways = 8;
  i64 l1_bytes = i64{32} << 10;
  i64 l2_bytes = i64{512} << 10;

  // Any device.
  int max_buffers = 30;  ///< per kernel
  Language language = Language::c;
  bool has_double = true;
  int compute_units = 1;  ///< A CPU's threads, which size its tasks but change no sum's order.

  // A GPU.
  int max_threads = 256;             ///< in a group; at least 64
  int warp = 0;                      ///< threads that can exchange registers: 32, or 0 if none can
  i64 shared_bytes = i64{32} << 10;  ///< for a group; at least 16 KiB
  MatrixUnits matrix_units = MatrixUnits::none;

  // A CPU again. New fields go last, as users may list the fields in order.
  IntegerDots integer_dots = IntegerDots::portable;
  bool has_bfloat16_dots = false;  ///< `vdpbf16ps` or `bfdot`, which multiply and sum pairs

  // Any device again.
  i64 largest_buffer = 0;  ///< in bytes; 0 if only the memory limits it

  [[nodiscard]] bool multiplies_bfloat16() const { return has_bfloat16_dots && vector_bytes > 0; }
  [[nodiscard]] bool is_gpu() const { return language != Language::c; }

  friend bool operator==(const Target&, const Target&) = default;
};

}  // namespace tinygrad::detail
