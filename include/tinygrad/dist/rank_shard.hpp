// A tensor that is cut along one axis into a part for each rank.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <memory>
#include <tinygrad.hpp>

#include "tinygrad/dist/collectives.hpp"
#include "tinygrad/graph/shard.hpp"
#include "tinygrad/io/deferred.hpp"

namespace tinygrad::detail {

/// Deals out whole units of positions, such as heads, so that two ranks differ by one unit at most.
struct Dealing {
  i64 units;
  i64 unit = 1;

  [[nodiscard]] i64 first_unit(int rank) const { return units * rank / ranks().count; }
  [[nodiscard]] i64 units_of(int rank) const { return first_unit(rank + 1) - first_unit(rank); }
};

class RankShard final : public Shard {
 public:
  RankShard(const Ints& whole_shape, int axis, Dealing dealing)
      : Shard({whole_shape, axis, dealing.first_unit(ranks().own) * dealing.unit,
               dealing.units_of(ranks().own) * dealing.unit}),
        dealing_(dealing),
        shape_(axis == Place::flat ? Ints{whole_shape.product()} : whole_shape),
        axis_(std::max(axis, 0)) {}

  /// A tensor with this rank's part of `whole`, and no gradient history.
  static AnyTensor tensor_from(const Var& whole, int axis, Dealing dealing) {
    if (ranks().count == 1) return tensor_of<AnyTensor>(ops::unshared(detach(whole)));
    const auto shard = Ref<const Shard>::as_base(Ref<RankShard>::make(whole.shape(), axis, dealing));
    const Var part = ops::contiguous(shard->part_of(detach(whole)));
    part.value->is_stored_first = true;
    auto tensor = tensor_of<AnyTensor>(part);
    cell_of(tensor)->shard = shard;
    return tensor;
  }

  [[nodiscard]] Var part_of(const Var& whole) const override {
    return ops::slice(ops::reshape(whole, shape_), axis_, place.start, place.count);
  }

  [[nodiscard]] Var loaded_part_of(const AnyTensor& whole) const override {
    const DType dtype = FileTensor::form_of(whole).dtype();
    const auto step = static_cast<u64>(shape_.slice(axis_ + 1).product() * bytes_of(dtype));
    const io::Runs runs{.first = static_cast<u64>(place.start) * step,
                        .bytes = static_cast<u64>(place.count) * step,
                        .stride = static_cast<u64>(shape_[axis_]) * step,
                        .count = static_cast<u64>(shape_.slice(0, axis_).product())};
    const io::Allocation memory = io::allocate_bytes(runs.count * runs.bytes, "load_state_dict");
    auto* const unread = dynamic_cast<io::DeferredElements*>(FileTensor::deferred_read_of(whole));
    if (unread == nullptr || !unread->read_runs(runs, memory.start)) {
      const auto elements = std::static_pointer_cast<const char>(host_view(var_of(whole)));
      for (u64 run = 0; run < runs.count && runs.bytes > 0; ++run)
        std::memcpy(memory.start + run * runs.bytes, elements.get() + runs.first + run * runs.stride, runs.bytes);
    }
    return wrap_host(dtype, shape_.with(axis_, place.count), memory.start, memory.bytes.data, true);
  }

  [[nodiscard]] Var gathered(const Var& part) const override {
    const i64 longest = ceil_div(dealing_.units, ranks().count) * dealing_.unit;
    const Var all =
        ops::all_gather(ops::slice(part, axis_, 0, longest), text_of("the parts of ", part.dtype(), place.whole_shape));
    Vector<Var> parts;
    for (int rank = 0; rank < ranks().count; ++rank) {
      const Var own = ops::reshape(ops::slice(all, 0, rank, 1), shape_.with(axis_, longest));
      parts.push_back(ops::slice(own, axis_, 0, dealing_.units_of(rank) * dealing_.unit));
    }
    return ops::reshape(ops::cat(parts, axis_), place.whole_shape);
  }

  [[nodiscard]] Var over_ranks(Op combiner, const Var& scalar) const override {
    const Var all = ops::all_gather(scalar, "a total over sharded gradients");
    return ops::reduce(combiner, all, {0}, false, scalar.dtype());
  }

 private:
  Dealing dealing_;
  Ints shape_;  ///< of the whole, flattened if that is how it is cut
  int axis_;
};

}  // namespace tinygrad::detail
