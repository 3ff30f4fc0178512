// Checks of what a node asks for. The interpreter puts the node's name before their messages.
#pragma once

#include <algorithm>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/base/error.hpp"
#include "tinygrad/base/ints.hpp"

namespace tinygrad::detail::onnx {

/// Of any tensor in a run. A larger one is a mistake in the file or in an input.
inline constexpr double max_elements = 0x1p36;

void require(bool holds, const auto&... parts) {
  if (!holds) throw Error(text_of(parts...));
}

inline i64 axis_from_front(i64 written, int rank) {
  require(written >= -rank && written < rank, "has no axis ", written, " among ", rank);
  return written < 0 ? written + rank : written;
}

inline Ints axes_from_front(const Vector<i64>& written, int rank) {
  Ints counted;
  for (const i64 each : written) {
    require(!counted.contains(axis_from_front(each, rank)), "names axis ", each, " twice");
    counted.push_back(axis_from_front(each, rank));
  }
  return counted;
}

/// `values` as extents, which kernels can multiply without overflow.
inline Ints checked_shape(const Vector<i64>& values) {
  double elements = 1;
  for (const i64 extent : values) {
    require(extent >= 0, "has the negative extent ", extent);
    elements *= std::max(static_cast<double>(extent), 1.0);
  }
  require(elements <= max_elements, "would make a tensor of ", elements, " elements; the limit is 2^36");
  return Ints(values);
}

inline Ints checked_shape(const Ints& extents) { return checked_shape(Vector<i64>(extents.begin(), extents.end())); }

}  // namespace tinygrad::detail::onnx
