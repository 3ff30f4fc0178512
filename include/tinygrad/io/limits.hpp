// How much a file may ask of its reader. Real files stay far below each limit; docs/files.md lists them.
#pragma once

#include "tinygrad/base/config.hpp"

namespace tinygrad::detail::io {

/// For a safetensors or npy header, an index of shards, a pickle, and all the names of a checkpoint together.
/// The safetensors library draws the line at the same place.
inline constexpr u64 max_header_bytes = 100'000'000;

inline constexpr int max_nesting = 100;
inline constexpr int max_rank = 64;  // as in NumPy
inline constexpr int max_arrays = 1'000'000;
inline constexpr int max_pickle_objects = 10'000'000;
inline constexpr int max_shards = 10'000;

/// Real keys are numbers; a huge one would be hashed again for every tensor.
inline constexpr u64 max_storage_key_bytes = 255;

/// A checkpoint's tar archive has four, and may have an extended header before each.
inline constexpr u64 max_tar_members = 64;

/// How many of a checkpoint's values that hold no tensor are listed as left out, and how long their names may be.
inline constexpr u64 max_noted_settings = 10'000;
inline constexpr u64 max_noted_name_bytes = 1000;

/// A pickle holds at most one value for each of its bytes, unless it repeats containers by reference.
inline constexpr u64 max_repeated_values = 1'000'000;

/// Deflate spends at least two bits on a run of 258 bytes, so no true entry expands further.
inline constexpr u64 max_deflate_ratio = 1032;

/// The row-major copies of a checkpoint's strided views may take `ratio * stored bytes + allowance` in all.
inline constexpr u64 max_copy_ratio = 16;
inline constexpr u64 copy_allowance = u64{1} << 30;

}  // namespace tinygrad::detail::io
