// Elements as a file lays them out (strided, misaligned, in either byte order) in, what `Array` promises out.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/io/array.hpp"
#include "tinygrad/io/bytes.hpp"
#include "tinygrad/io/float8.hpp"
#include "tinygrad/io/limits.hpp"
#include "tinygrad/io/mapping.hpp"
#include "tinygrad/io/messages.hpp"

namespace tinygrad::detail::io {

inline u64 element_size(DType dtype) { return static_cast<u64>(bytes_of(dtype)); }

/// Once this has accepted a shape, no product of its extents overflows, even if one of them is 0.
inline u64 checked_byte_count(DType dtype, Span<const i64> shape, std::string_view where) {
  if (shape.size() > max_rank) fail(where, "has ", shape.size(), " axes; the limit is ", max_rank);
  i64 count = bytes_of(dtype);
  bool is_empty = false;
  for (const i64 extent : shape) {
    if (extent < 0) fail(where, "shape (", comma_separated(shape), ") has a negative extent");
    if (extent == 0) {
      is_empty = true;
    } else if (__builtin_mul_overflow(count, extent, &count)) {
      fail(where, "shape (", comma_separated(shape), ") is too large to address");
    }
  }
  return is_empty ? 0 : static_cast<u64>(count);
}

/// The bytes to write for an array.
inline std::string_view checked_bytes(const Array& array, std::string_view where) {
  const u64 count = checked_byte_count(array.dtype, array.shape, where);
  ensure(count == 0 || array.data != nullptr, "an array to be saved has no data");
  return {reinterpret_cast<const char*>(array.data.get()), count};
}

struct StoredArray {
  DType dtype = DType::f32;
  Vector<i64> shape;
  Vector<i64> strides;  ///< in elements
  Bytes bytes;          ///< from the first element on
  bool is_big_endian = false;
  const Float8* float8 = nullptr;  ///< if the elements are of that type; `dtype` is then uint8
};

enum class Order : std::uint8_t { row_major, column_major };

/// For a shape that `checked_byte_count` has accepted.
inline Vector<i64> dense_strides(Span<const i64> shape, Order order) {
  Vector<i64> strides(shape.size());
  i64 stride = 1;
  for (int i = 0; i < shape.size(); ++i) {
    const int axis = order == Order::column_major ? i : shape.size() - 1 - i;
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

/// Checks that every element lies within the stored bytes, and returns the size of the row-major array.
inline u64 checked_byte_count(const StoredArray& stored, std::string_view where) {
  const u64 count = checked_byte_count(stored.dtype, stored.shape, where);
  if (stored.strides.size() != stored.shape.size()) {
    fail(where, "has ", stored.shape.size(), " axes but ", stored.strides.size(), " strides");
  }
  if (count == 0) return 0;

  const u64 available = stored.bytes.size / element_size(stored.dtype);
  u64 last = 0;
  for (int axis = 0; axis < stored.shape.size() && last < available; ++axis) {
    if (stored.strides[axis] < 0) fail(where, "strides (", comma_separated(stored.strides), ") are negative");
    i64 reach = 0;
    const bool overflows = __builtin_mul_overflow(stored.shape[axis] - 1, stored.strides[axis], &reach);
    last += overflows ? available : static_cast<u64>(reach);
  }
  if (last >= available) {
    fail(where, "shape (", comma_separated(stored.shape), ") with strides (", comma_separated(stored.strides),
         ") reaches beyond the ", available, " elements stored");
  }
  return count;
}

/// The trailing axes whose elements lie one after another, and can be copied as one.
struct Run {
  int first_axis;
  u64 bytes;
};

inline Run contiguous_run(const StoredArray& stored) {
  int axis = stored.shape.size();
  i64 elements = 1;
  while (axis > 0 && (stored.shape[axis - 1] == 1 || stored.strides[axis - 1] == elements)) {
    elements *= stored.shape[--axis];
  }
  return {axis, static_cast<u64>(elements) * element_size(stored.dtype)};
}

/// Whether the stored bytes serve as they are, but for bools that are neither 0 nor 1.
inline bool has_native_layout(const StoredArray& stored) {
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(stored.bytes.data.get()) % element_size(stored.dtype) == 0;
  return is_aligned && !stored.is_big_endian && contiguous_run(stored).first_axis == 0;
}

inline void copy_row_major(const StoredArray& stored, std::span<char> destination) {
  const Run run = contiguous_run(stored);
  const u64 size = element_size(stored.dtype);
  i64 index[max_rank] = {};
  i64 source = 0;
  for (u64 done = 0; done < destination.size(); done += run.bytes) {
    copy_out(stored.bytes, static_cast<u64>(source) * size, run.bytes, &destination[done]);
    for (int axis = run.first_axis; axis-- > 0;) {
      if (++index[axis] < stored.shape[axis]) {
        source += stored.strides[axis];
        break;
      }
      source -= (stored.shape[axis] - 1) * stored.strides[axis];
      index[axis] = 0;
    }
  }
}

inline void reverse_each_element(std::span<char> bytes, u64 size) {
  for (u64 start = 0; start < bytes.size(); start += size) {
    for (u64 i = 0; i < size / 2; ++i) std::swap(bytes[start + i], bytes[start + size - 1 - i]);
  }
}

inline bool holds_only_0_and_1(std::string_view bytes) {
  int bits = 0;
  for (const char byte : bytes) bits |= static_cast<unsigned char>(byte);
  return bits <= 1;
}

inline void make_0_or_1(std::span<char> bools) {
  for (char& element : bools) element = static_cast<char>(element != 0);
}

/// Shares the stored bytes where it can.
inline Array in_row_major(std::string_view name, const StoredArray& stored, std::string_view where) {
  const u64 count = checked_byte_count(stored, where);
  const bool is_bool = stored.dtype == DType::boolean;
  if (has_native_layout(stored) && (!is_bool || holds_only_0_and_1(stored.bytes.view().substr(0, count)))) {
    return {std::string(name), stored.dtype, stored.shape, stored.bytes.data};
  }

  const Allocation copy = allocate_bytes(count, where);
  const std::span<char> elements(copy.start, count);
  copy_row_major(stored, elements);
  if (stored.is_big_endian) reverse_each_element(elements, element_size(stored.dtype));
  if (is_bool) make_0_or_1(elements);
  return {std::string(name), stored.dtype, stored.shape, copy.bytes.data};
}

inline Array to_array(std::string_view name, const StoredArray& stored, std::string_view where) {
  Array array = in_row_major(name, stored, where);
  if (stored.float8 == nullptr) return array;
  const Allocation wide = allocate_bytes(checked_byte_count(DType::bf16, array.shape, where), where);
  widen(*stored.float8, checked_bytes(array, where), wide.start);
  return {array.name, DType::bf16, array.shape, wide.bytes.data};
}

}  // namespace tinygrad::detail::io
