// ONNX's operators whose results have a size that their data decides. They run on the host, between two stages.
#pragma once

#include <algorithm>
#include <map>
#include <numeric>
#include <vector>

#include "tinygrad/onnx/node_call.hpp"

namespace tinygrad::detail::onnx {

/// Unlike a constant, it is data to the next stage, which is planned for its shape alone.
inline Var positions_tensor(const Ints& shape, const Vector<i64>& positions) {
  return from_host(DType::i64, shape, positions.data(), nullptr);
}

inline Vector<i64> true_positions(const NodeCall& call, const Var& x) {
  const Ref<const Known> known = call.data_of(x);
  Vector<i64> positions;
  for (int i = 0; i < known->elements.size(); ++i) {
    if (known->elements[i].number.as(DType::boolean).bits != 0) positions.push_back(i);
  }
  return positions;
}

inline Var non_zero(NodeCall& call) {
  const Vector<i64> positions = true_positions(call, call[0]);
  const Ints& shape = call[0].shape();
  Vector<i64> coordinates;
  for (int axis = 0; axis < shape.size(); ++axis) {
    for (const i64 position : positions)
      coordinates.push_back(position / shape.slice(axis + 1).product() % shape[axis]);
  }
  // The positions of a constant's elements are constants.
  const Ints extents{shape.size(), positions.size()};
  return call.run.folder.known(call[0]) ? call.constant(DType::i64, extents, coordinates)
                                        : positions_tensor(extents, coordinates);
}

inline Var compress(NodeCall& call) {
  const Var x = call.has("axis") ? call[0] : ops::flatten(call[0]);
  const i64 axis = axis_from_front(call.integer("axis", 0), x.rank());
  const Vector<i64> positions = true_positions(call, call.ranked(1, 1, 1));
  require(positions.empty() || positions.back() < x.shape()[axis], "has a condition that is longer than its axis");
  return ops::take(x, axis, positions_tensor({positions.size()}, positions));
}

inline Var unique(NodeCall& call) {
  const Var x = call.has("axis") ? call[0] : ops::flatten(call[0]);
  const i64 axis = axis_from_front(call.integer("axis", 0), x.rank());
  const Ref<const Known> data = call.data_of(ops::permute(x, Ints{axis} + row_major(x.rank()).erasing(axis)));
  const i64 width = data->shape.slice(1).product();
  const auto is_before = [&](i64 a, i64 b) {
    const Element* const first = data->elements.data();
    return std::lexicographical_compare(first + a * width, first + (a + 1) * width, first + b * width,
                                        first + (b + 1) * width, [](const Element& p, const Element& q) {
                                          if (is_signed(p.number.dtype) && !is_float(p.number.dtype))
                                            return p.number.bits < q.number.bits;
                                          if (!is_float(p.number.dtype))
                                            return static_cast<u64>(p.number.bits) < static_cast<u64>(q.number.bits);
                                          return !p.number.is_nan() &&
                                                 (q.number.is_nan() || p.number.real() < q.number.real());
                                        });
  };
  std::map<i64, Vector<i64>, decltype(is_before)> equals(is_before);  // by the first of them
  for (i64 i = 0; i < data->shape[0]; ++i) equals[i].push_back(i);
  Vector<i64> firsts;
  for (const auto& [first, others] : equals) firsts.push_back(first);
  if (!call.flag("sorted", true)) std::sort(firsts.begin(), firsts.end());
  Vector<i64> inverse(data->shape[0]);
  Vector<i64> counts;
  for (const i64 first : firsts) {
    for (const i64 each : equals[first]) inverse[each] = counts.size();
    counts.push_back(equals[first].size());
  }
  const Var chosen = positions_tensor({firsts.size()}, firsts);
  call.also(1, chosen);
  call.also(2, positions_tensor({inverse.size()}, inverse));
  call.also(3, positions_tensor({counts.size()}, counts));
  return ops::take(x, axis, chosen);
}

struct Box {
  Box(const Element* values, bool is_centred) {
    for (const int axis : {0, 1}) {
      const auto a = static_cast<float>(values[axis].number.real());
      const auto b = static_cast<float>(values[axis + 2].number.real());
      low[axis] = is_centred ? a - b / 2 : std::min(a, b);
      high[axis] = is_centred ? a + b / 2 : std::max(a, b);
    }
  }

  [[nodiscard]] float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

  /// The intersection over the union.
  [[nodiscard]] float overlap(const Box& other) const {
    float shared = 1;
    for (const int axis : {0, 1})
      shared *= std::max(std::min(high[axis], other.high[axis]) - std::max(low[axis], other.low[axis]), 0.0F);
    return shared > 0 ? shared / (area() + other.area() - shared) : 0;
  }

  float low[2] = {};
  float high[2] = {};
};

inline Var non_max_suppression(NodeCall& call) {
  const Ref<const Known> boxes = call.data_of(call.ranked(0, 3, 3));
  const Ref<const Known> scores = call.data_of(call.ranked(1, 3, 3));
  const i64 count = scores->shape[2];
  require(boxes->shape == Ints{scores->shape[0], count, 4}, "has boxes of shape ", boxes->shape,
          " for scores of shape ", scores->shape);
  const auto setting = [&](int position, double usual) {
    return call[position] ? call.number(call[position]).real() : usual;
  };
  const double most = setting(2, 0);
  const double most_overlap = setting(3, 0);
  const double least_score = setting(4, -infinity);
  Vector<i64> chosen;
  for (i64 row = 0; row < scores->shape[0] * scores->shape[1]; ++row) {
    const i64 image = row / scores->shape[1];
    const auto score = [&](i64 box) { return scores->elements[row * count + box].number.real(); };
    std::vector<i64> order;
    for (i64 box = 0; box < count; ++box) {
      if (score(box) > least_score) order.push_back(box);
    }
    std::ranges::stable_sort(order, [&](i64 a, i64 b) { return score(a) > score(b); });
    std::vector<Box> kept;
    for (const i64 box : order) {
      if (static_cast<double>(kept.size()) >= most) break;
      const Box own(&boxes->elements[(image * count + box) * 4], call.flag("center_point_box"));
      if (std::ranges::any_of(kept, [&](const Box& other) { return own.overlap(other) > most_overlap; })) continue;
      kept.push_back(own);
      chosen.append({image, row % scores->shape[1], box});
    }
  }
  return positions_tensor({chosen.size() / 3, 3}, chosen);
}

// clang-format off
inline constexpr Operator host_operators[] = {
    {"Compress", 9, 2, 2, 1, Bounded::none, "axis:i", compress},
    {"NonMaxSuppression", 10, 2, 5, 1, Bounded::none, "center_point_box:i", non_max_suppression, inputs_from(0)},
    {"NonZero", 9, 1, 1, 1, Bounded::none, "", non_zero},
    {"Unique", 11, 1, 1, 4, Bounded::none, "axis:i sorted:i", unique},
};
// clang-format on

}  // namespace tinygrad::detail::onnx
