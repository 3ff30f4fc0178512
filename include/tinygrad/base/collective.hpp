// What the ranks of a job do together to one buffer each, in place.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "tinygrad/base/dtype.hpp"

namespace tinygrad::detail {

struct Collective {
  enum class Kind : std::uint8_t {
    all_reduce,  ///< a sum, of elements of 4 or 8 bytes
    broadcast,
    all_gather,      ///< the buffer has a part for each rank
    reduce_scatter,  ///< likewise, and a rank's own part becomes the sum of all ranks' such parts
  };

  Kind kind = Kind::all_reduce;
  int root = 0;
  /// Lines that say what it is for. Ranks compare them, and an error shows those that differ.
  std::string purpose = {};
  DType dtype = DType::f32;
  i64 elements = 0;

  [[nodiscard]] i64 bytes() const { return elements * bytes_of(dtype); }

  [[nodiscard]] std::string_view name() const {
    constexpr std::string_view names[] = {"all_reduce", "broadcast", "all_gather", "reduce_scatter"};
    return names[static_cast<int>(kind)];
  }
};

/// A process's place in its job.
struct Ranks {
  int own = 0;
  int count = 1;

  friend bool operator==(const Ranks&, const Ranks&) = default;
};

}  // namespace tinygrad::detail
