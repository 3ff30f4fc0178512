// The typed attributes of `window`, `fold` and `contract`: how their loops map onto their operands' axes.
#pragma once

#include <cstring>
#include <type_traits>

#include "tinygrad/base/ints.hpp"
#include "tinygrad/ir/op.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// Along one axis, position p and tap t read element `start + p * step + t * dilation`, or 0 outside the operand.
/// Without taps this is a slice, a flip or a padding. Each axis with taps appends an axis to the result.
struct Window {
  i64 start = 0;
  i64 step = 1;
  i64 taps = 0;
  i64 dilation = 1;

  /// How many (position, tap) pairs may read one element: the extent of the axis that `fold` appends.
  [[nodiscard]] constexpr i64 overlap() const { return dilation == 1 ? ceil_div(taps, step) : taps; }
};

/// Neighbouring positions along one axis.
struct AxisRange {
  i64 axis = 0;
  i64 start = 0;
  i64 count = 0;

  [[nodiscard]] i64 end() const { return start + count; }
  [[nodiscard]] bool overlaps(const AxisRange& other) const { return start < other.end() && other.start < end(); }
  friend bool operator==(const AxisRange&, const AxisRange&) = default;
};

/// What `windows` take of a tensor of shape `whole`, if their result, of shape `part`, lies within it along one axis.
inline Optional<AxisRange> range_of_slice(const Vector<Window>& windows, const Ints& whole, const Ints& part) {
  Optional<AxisRange> range;
  for (int axis = 0; axis < windows.size(); ++axis) {
    const Window& window = windows[axis];
    if (window.taps != 0 || window.step != 1 || window.start < 0 || window.start + part[axis] > whole[axis])
      return std::nullopt;
    if (part[axis] == whole[axis]) continue;
    if (range) return std::nullopt;
    range = AxisRange{axis, window.start, part[axis]};
  }
  return range;
}

/// One axis of a tensor in a contraction: its index is `offset + step * loop[major] + dilation * loop[minor]`.
struct Subscript {
  static constexpr i64 none = -1;
  i64 major = none;
  i64 step = 1;
  i64 minor = none;
  i64 dilation = 1;
  i64 offset = 0;
  i64 slides = 0;  ///< 1 for a convolution's position and tap; 0 where the two loops are digits, as in groups
};

/// The sum over all loops of `a[...] * b[...] * result[...]`, differentiated by `result`. As the three tensors play
/// the same part, the gradient of a contraction is the same contraction with two of them swapped.
struct Contraction {
  static constexpr int result = 2;
  Ints loops;
  Vector<Subscript> subscripts[3];
};

template <class Record>
inline constexpr int words_in = sizeof(Record) / sizeof(i64);

template <class Record>
void append_records(Attributes& attributes, const Vector<Record>& records) {
  static_assert(std::has_unique_object_representations_v<Record> && alignof(Record) == alignof(i64));
  for (const Record& record : records) {
    attributes.resize(attributes.size() + words_in<Record>);
    std::memcpy(attributes.end() - words_in<Record>, &record, sizeof(Record));
  }
}

/// Reads `count` records off the front of `words`.
template <class Record>
Vector<Record> take_records(Span<const i64>& words, i64 count) {
  Vector<Record> records(count);
  for (Record& record : records) {
    std::memcpy(static_cast<void*>(&record), words.data(), sizeof(Record));
    words = words.from(words_in<Record>);
  }
  return records;
}

TINYGRAD_OUTLINE inline Attributes encode(const Vector<Window>& windows) {
  Attributes attributes;
  append_records(attributes, windows);
  return attributes;
}

TINYGRAD_OUTLINE inline Vector<Window> decode_windows(Span<const i64> words) {
  return take_records<Window>(words, words.size() / words_in<Window>);
}

TINYGRAD_OUTLINE inline Attributes encode(const Contraction& contraction) {
  Attributes attributes{contraction.loops.size()};
  for (const auto& tensor : contraction.subscripts) attributes.push_back(tensor.size());
  for (const i64 extent : contraction.loops) attributes.push_back(extent);
  for (const auto& tensor : contraction.subscripts) append_records(attributes, tensor);
  return attributes;
}

TINYGRAD_OUTLINE inline Contraction decode_contraction(Span<const i64> words) {
  const Span<const i64> counts = words.first(4);
  const auto loops = static_cast<int>(counts[0]);
  Contraction contraction{Ints(words.from(4).first(loops)), {}};
  words = words.from(4 + loops);
  for (int i = 0; i < 3; ++i) contraction.subscripts[i] = take_records<Subscript>(words, counts[i + 1]);
  return contraction;
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
