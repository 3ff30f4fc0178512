// What the rest of the library needs to know of a tensor that holds one rank's part of a larger one.
#pragma once

#include "tinygrad/graph/value.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad {

class AnyTensor;

namespace detail {

/// Its implementation is in dist/, so only programs with several ranks build that.
class Shard {
 public:
  /// The part is `count` positions from `start` on along `axis`, or among all the elements if `axis` is `flat`.
  struct Place {
    static constexpr int flat = -1;

    Ints whole_shape;
    int axis;
    i64 start;
    i64 count;

    friend bool operator==(const Place&, const Place&) = default;
  };

  explicit Shard(const Place& own) : place(own) {}
  Shard(const Shard&) = delete;
  Shard& operator=(const Shard&) = delete;
  virtual ~Shard() = default;

  [[nodiscard]] virtual Var part_of(const Var& whole) const = 0;
  /// Reads no more of a file than that.
  [[nodiscard]] virtual Var loaded_part_of(const AnyTensor& whole) const = 0;

  // All ranks call these together.
  [[nodiscard]] virtual Var gathered(const Var& part) const = 0;
  /// The sum or the maximum of each rank's `scalar`.
  [[nodiscard]] virtual Var over_ranks(Op combiner, const Var& scalar) const = 0;

  const Place place;
};

}  // namespace detail
}  // namespace tinygrad
TINYGRAD_END_COLD
