// This file is generated: do not edit it. Change include/ and run `cmake -P cmake/single_include.cmake`.
/*
MIT License

Copyright (c) 2026 The tinygrad.hpp authors

Permission is hereby granted, free of charge, to any person obtaining a copy
of this software and associated documentation files (the "Software"), to deal
in the Software without restriction, including without limitation the rights
to use, copy, modify, merge, publish, distribute, sublicense, and/or sell
copies of the Software, and to permit persons to whom the Software is
furnished to do so, subject to the following conditions:

The above copyright notice and this permission notice shall be included in all
copies or substantial portions of the Software.

THE SOFTWARE IS PROVIDED "AS IS", WITHOUT WARRANTY OF ANY KIND, EXPRESS OR
IMPLIED, INCLUDING BUT NOT LIMITED TO THE WARRANTIES OF MERCHANTABILITY,
FITNESS FOR A PARTICULAR PURPOSE AND NONINFRINGEMENT. IN NO EVENT SHALL THE
AUTHORS OR COPYRIGHT HOLDERS BE LIABLE FOR ANY CLAIM, DAMAGES OR OTHER
LIABILITY, WHETHER IN AN ACTION OF CONTRACT, TORT OR OTHERWISE, ARISING FROM,
OUT OF OR IN CONNECTION WITH THE SOFTWARE OR THE USE OR OTHER DEALINGS IN THE
SOFTWARE.
*/
#pragma once

// ---- tinygrad.hpp ----

// tinygrad.hpp: tensors with compile-time shapes, autograd, layers and optimizers, on generated kernels.

// ---- tinygrad/nn/batches.hpp ----

// Cuts data in host memory into batches of one static size. The last is padded, and each says how many rows are real.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <numeric>
#include <span>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

// ---- tinygrad/base/hash.hpp ----

// A fast hash for in-memory tables. It never depends on an address, so orders are reproducible.

#include <span>

// ---- tinygrad/base/config.hpp ----

// How the library is built: header-only by default, or with the engine compiled once.

#include <cstdint>

// One copy per process, however many shared libraries include the header.
#define TINYGRAD_SHARED __attribute__((visibility("default")))

// Marks the engine's entry points. Target tinygrad::compiled defines TINYGRAD_SEPARATE_COMPILATION.
#ifdef TINYGRAD_SEPARATE_COMPILATION
#define TINYGRAD_API TINYGRAD_SHARED
#else
#define TINYGRAD_API inline
#endif

// For code that builds graphs or kernels: inlining it everywhere would cost build time and win nothing.
#define TINYGRAD_OUTLINE __attribute__((noinline))

namespace tinygrad::detail {

using i64 = std::int64_t;
using u64 = std::uint64_t;

}  // namespace tinygrad::detail

namespace tinygrad::detail {

inline constexpr u64 golden_ratio = 0x9e3779b97f4a7c15;

/// A bijection in which every input bit affects every output bit (the SplitMix64 finaliser).
constexpr u64 scramble(u64 x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

constexpr u64 hash_combine(u64 seed, u64 word) {
  const u64 product = (seed ^ word) * golden_ratio + 1;
  return product ^ (product >> 29);
}

struct WordsHash {
  u64 operator()(std::span<const i64> words) const {
    u64 hash = words.size();
    for (const i64 word : words) hash = hash_combine(hash, static_cast<u64>(word));
    return hash;
  }
};

}  // namespace tinygrad::detail

// ---- tinygrad/tensor/tensor.hpp ----

// The tensor: a handle to a lazy value, whose element type and shape are part of its type.

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <type_traits>
#include <utility>

// ---- tinygrad/tensor/operations.hpp ----

// The base of tensors and expressions: their compile-time facts, every family of operations, and reading back.

#include <array>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <memory>
#include <span>
#include <vector>

// ---- tinygrad/tensor/device.hpp ----

// Where tensors live and kernels run.

#include <string>
#include <utility>

// ---- tinygrad/engine/api.hpp ----

// The narrow waist: all that tensors and layers know of the engine. engine.hpp defines it, inline or in one library.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

// ---- tinygrad/io/array.hpp ----

// What a file holds, in terms that need no tensors.

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

// ---- tinygrad/base/dtype.hpp ----

// Element types as run-time data, and PyTorch's rules for mixing them.

#include <cstdint>
#include <string>
#include <string_view>

namespace tinygrad::detail {

// GCC takes these scoped names for shadows of the aliases i64 and u64.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wshadow"
/// `index` is the type of addresses inside kernels; no tensor has it.
enum class DType : std::uint8_t { boolean, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64, index };
#pragma GCC diagnostic pop

/// In rising order of promotion.
enum class Category : std::uint8_t { boolean, integer, floating };

struct DTypeInfo {
  std::string_view name;
  int bytes;
  Category category;
  bool is_signed;
};

inline constexpr DTypeInfo dtype_table[] = {
    {"bool", 1, Category::boolean, false},     {"int8", 1, Category::integer, true},
    {"int16", 2, Category::integer, true},     {"int32", 4, Category::integer, true},
    {"int64", 8, Category::integer, true},     {"uint8", 1, Category::integer, false},
    {"uint16", 2, Category::integer, false},   {"uint32", 4, Category::integer, false},
    {"uint64", 8, Category::integer, false},   {"float16", 2, Category::floating, true},
    {"bfloat16", 2, Category::floating, true}, {"float32", 4, Category::floating, true},
    {"float64", 8, Category::floating, true},  {"index", 8, Category::integer, true},
};

constexpr const DTypeInfo& info(DType dtype) { return dtype_table[static_cast<int>(dtype)]; }
constexpr int bytes_of(DType dtype) { return info(dtype).bytes; }
constexpr bool is_float(DType dtype) { return info(dtype).category == Category::floating; }
constexpr bool is_integer(DType dtype) { return info(dtype).category == Category::integer; }
constexpr bool is_signed(DType dtype) { return info(dtype).is_signed; }
constexpr bool is_narrow_float(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

inline void append_text(std::string& text, DType dtype) { text += info(dtype).name; }

constexpr DType integer_of(int bytes, bool with_sign) {
  switch (bytes) {
    case 1: return with_sign ? DType::i8 : DType::u8;
    case 2: return with_sign ? DType::i16 : DType::u16;
    case 4: return with_sign ? DType::i32 : DType::u32;
    default: return with_sign ? DType::i64 : DType::u64;
  }
}

/// The type that arithmetic on `dtype` is carried out in.
constexpr DType computed_as(DType dtype) { return is_narrow_float(dtype) ? DType::f32 : dtype; }

/// The result of a function such as `sqrt` or true division.
constexpr DType float_for(DType dtype) { return is_float(dtype) ? dtype : DType::f32; }

/// The result of a sum or product.
constexpr DType total_for(DType dtype) { return is_float(dtype) ? dtype : DType::i64; }

constexpr DType promote(DType a, DType b) {
  if (a == b) return a;
  if (info(a).category != info(b).category) return info(a).category > info(b).category ? a : b;
  if (is_narrow_float(a) && is_narrow_float(b)) return DType::f32;
  if (is_signed(a) == is_signed(b)) return bytes_of(a) > bytes_of(b) ? a : b;
  const DType with_sign = is_signed(a) ? a : b;
  const DType without_sign = is_signed(a) ? b : a;
  return bytes_of(with_sign) > bytes_of(without_sign) ? with_sign : integer_of(2 * bytes_of(without_sign), true);
}

}  // namespace tinygrad::detail

namespace tinygrad::detail::io {

struct Array {
  std::string name;
  DType dtype = DType::f32;
  std::vector<i64> shape;
  /// Row-major, in native byte order, aligned to the element size, bools 0 or 1.
  /// It owns its memory or keeps a file mapping alive, and other arrays may share it.
  std::shared_ptr<const std::byte> data;
};

inline std::size_t byte_count(const Array& array) {
  auto count = static_cast<std::size_t>(bytes_of(array.dtype));
  for (const i64 extent : array.shape) count *= static_cast<std::size_t>(extent);
  return count;
}

}  // namespace tinygrad::detail::io

// ---- tinygrad/ir/value.hpp ----

// The lazy graph that user code builds: values that never change, their gradient history, and the cells that hold them.

#include <atomic>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

// ---- tinygrad/base/context.hpp ----

// The state that building a graph needs: one context for the process and one for each thread.

#include <atomic>

namespace tinygrad::detail {

class Recorder;
struct Settings;

// The version keeps libraries built against different releases from sharing state.
inline namespace v1 {

struct ProcessContext {
  std::atomic<u64> next_serial{1};  ///< orders values, histories and recordings by creation
  std::atomic<u64> next_random_stream{0};
  std::atomic<i64> live_tensors{0};
};

struct ThreadContext {
  bool no_grad = false;
  bool training = false;
  u64 recording = 0;                   ///< the serial of the `jit` recording under way, or 0
  Recorder* recorder = nullptr;        ///< set while `recording` is
  const Settings* settings = nullptr;  ///< overrides the environment's
};

TINYGRAD_SHARED inline ProcessContext& process_context() {
  static constinit ProcessContext context;
  return context;
}

TINYGRAD_SHARED inline ThreadContext& thread_context() {
  static constinit thread_local ThreadContext context;
  return context;
}

}  // namespace v1

inline u64 next_serial() { return process_context().next_serial.fetch_add(1, std::memory_order_relaxed); }

}  // namespace tinygrad::detail

// ---- tinygrad/base/ints.hpp ----

// A short list of integers (a shape, axes, strides) that works at compile time and at run time alike.

#include <cstddef>
#include <initializer_list>
#include <span>
#include <string>

// ---- tinygrad/base/error.hpp ----

// What the library throws, and how messages are put together.

#include <charconv>
#include <iterator>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

namespace tinygrad {

/// The base of everything the library throws.
class TINYGRAD_SHARED Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

namespace detail {

/// A broken invariant: a fault in the library rather than in the program that uses it.
class TINYGRAD_SHARED InternalError : public Error {
 public:
  using Error::Error;
};

TINYGRAD_OUTLINE inline void append_text(std::string& text, std::string_view part) { text += part; }

template <class Number>
requires std::is_arithmetic_v<Number> TINYGRAD_OUTLINE void append_text(std::string& text, Number part) {
  if constexpr (std::is_same_v<Number, char>) {
    text += part;
  } else if constexpr (std::is_floating_point_v<Number>) {
    char digits[40];
    text.append(digits, std::to_chars(digits, std::end(digits), part).ptr);
  } else {
    text += std::to_string(part);
  }
}

/// Joins strings, numbers and any type that has an `append_text` overload.
template <class... Parts>
std::string text_of(const Parts&... parts) {
  std::string text;
  (append_text(text, parts), ...);
  return text;
}

/// Reports bad input as "where: what was needed and what came".
template <class... Parts>
[[noreturn]] __attribute__((cold)) void fail(std::string_view where, const Parts&... parts) {
  throw Error(text_of(where, ": ", parts...));
}

[[noreturn]] __attribute__((cold)) inline void broken(std::string_view invariant) {
  throw InternalError(text_of("internal error: ", invariant));
}

inline void ensure(bool holds, std::string_view invariant) {
  if (!holds) broken(invariant);
}

}  // namespace detail
}  // namespace tinygrad

namespace tinygrad::detail {

/// The members are public so that a list can be a template argument.
struct Ints {
  static constexpr int capacity = 12;
  i64 items[capacity] = {};
  int count = 0;

  constexpr Ints() = default;
  constexpr Ints(std::initializer_list<i64> values) {
    for (const i64 value : values) push_back(value);
  }
  constexpr explicit Ints(std::span<const i64> values) {
    for (const i64 value : values) push_back(value);
  }

  static constexpr Ints filled(int size, i64 value) {
    Ints list;
    while (list.count < size) list.push_back(value);
    return list;
  }
  /// first, first + 1, ..., last - 1
  static constexpr Ints counting(i64 first, i64 last) {
    Ints list;
    for (i64 value = first; value < last; ++value) list.push_back(value);
    return list;
  }

  [[nodiscard]] constexpr int size() const { return count; }
  [[nodiscard]] constexpr bool empty() const { return count == 0; }
  [[nodiscard]] constexpr const i64* begin() const { return items; }
  [[nodiscard]] constexpr const i64* end() const { return items + count; }
  constexpr i64* begin() { return items; }
  constexpr i64* end() { return items + count; }
  constexpr i64 operator[](i64 position) const { return items[position]; }
  constexpr i64& operator[](i64 position) { return items[position]; }
  [[nodiscard]] constexpr i64 back() const { return items[count - 1]; }

  constexpr void push_back(i64 value) {
    if (count == capacity) fail("shape", "an operation needs more than ", capacity, " axes");
    items[count++] = value;
  }

  [[nodiscard]] constexpr i64 product() const {
    i64 total = 1;
    for (const i64 value : *this) total *= value;
    return total;
  }
  /// The position of `value`, or -1.
  [[nodiscard]] constexpr int find(i64 value) const {
    for (int i = 0; i < count; ++i) {
      if (items[i] == value) return i;
    }
    return -1;
  }
  [[nodiscard]] constexpr bool contains(i64 value) const { return find(value) >= 0; }

  [[nodiscard]] constexpr Ints slice(i64 first, i64 last = capacity) const {
    Ints part;
    for (i64 i = first < 0 ? 0 : first; i < last && i < count; ++i) part.push_back(items[i]);
    return part;
  }
  [[nodiscard]] constexpr Ints with(i64 position, i64 value) const {
    Ints copy = *this;
    copy[position] = value;
    return copy;
  }
  [[nodiscard]] constexpr Ints inserting(i64 position, i64 value) const {
    return slice(0, position) + Ints{value} + slice(position);
  }
  [[nodiscard]] constexpr Ints erasing(i64 position) const { return slice(0, position) + slice(position + 1); }
  /// The items at `positions`, in that order.
  [[nodiscard]] constexpr Ints picking(const Ints& positions) const {
    Ints picked;
    for (const i64 position : positions) picked.push_back(items[position]);
    return picked;
  }

  /// Concatenation.
  friend constexpr Ints operator+(Ints front, const Ints& back) {
    for (const i64 value : back) front.push_back(value);
    return front;
  }
  friend constexpr bool operator==(const Ints& a, const Ints& b) {
    bool equal = a.count == b.count;
    for (int i = 0; equal && i < a.count; ++i) equal = a[i] == b[i];
    return equal;
  }
};

TINYGRAD_OUTLINE inline void append_text(std::string& text, const Ints& list) {
  text += '(';
  for (int i = 0; i < list.size(); ++i) text += (i > 0 ? ", " : "") + std::to_string(list[i]);
  text += ')';
}

constexpr i64 floor_div(i64 a, i64 b) { return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0); }
constexpr i64 floor_mod(i64 a, i64 b) { return a - floor_div(a, b) * b; }
constexpr i64 ceil_div(i64 a, i64 b) { return -floor_div(-a, b); }
constexpr i64 round_up(i64 a, i64 multiple) { return ceil_div(a, multiple) * multiple; }

/// The size of each piece when `total` is cut into the fewest, most even pieces of at most `most`.
constexpr i64 even_piece(i64 total, i64 most) { return ceil_div(total, ceil_div(total, most < 1 ? 1 : most)); }

/// Subscripts a standard container with a signed position.
template <class Container>
constexpr decltype(auto) item(Container& container, i64 position) {
  return container[static_cast<std::size_t>(position)];
}

template <class Container>
constexpr int count_of(const Container& container) {
  return static_cast<int>(container.size());
}

/// The element strides of a dense tensor whose axes lie in memory in `order`, outermost first.
constexpr Ints strides_of(const Ints& shape, const Ints& order) {
  Ints strides = shape;
  i64 stride = 1;
  for (int i = order.size() - 1; i >= 0; --i) {
    strides[order[i]] = stride;
    stride *= shape[order[i]];
  }
  return strides;
}

constexpr Ints row_major(int rank) { return Ints::counting(0, rank); }
constexpr Ints channels_last_order(int rank) { return Ints{0} + Ints::counting(2, rank) + Ints{1}; }

/// Axes of extent 1 can stand anywhere in an order. Pinning them makes equal layouts compare equal.
constexpr Ints canonical_order(const Ints& shape, const Ints& order) {
  Ints pinned = row_major(shape.size());
  int next = 0;
  for (const i64 axis : order) {
    if (shape[axis] == 1) continue;
    while (shape[next] == 1) ++next;
    pinned[next++] = axis;
  }
  return pinned;
}

}  // namespace tinygrad::detail

// ---- tinygrad/base/ref.hpp ----

// Shared ownership for the nodes of graphs that may be millions deep.

#include <memory>
#include <utility>
#include <vector>

namespace tinygrad::detail {

/// A `shared_ptr` whose copy and release stay out of line, to keep users' builds short, and whose release never
/// recurses.
template <class T>
class Ref {
 public:
  using Weak = std::weak_ptr<T>;

  Ref() = default;
  TINYGRAD_OUTLINE Ref(const Ref& other) noexcept : pointer_(other.pointer_) {}  // NOLINT(modernize-use-equals-default)
  Ref(Ref&& other) noexcept = default;
  TINYGRAD_OUTLINE Ref& operator=(Ref other) noexcept {
    pointer_.swap(other.pointer_);
    return *this;
  }
  TINYGRAD_OUTLINE ~Ref() {}  // NOLINT(modernize-use-equals-default)

  TINYGRAD_OUTLINE static Ref make() { return Ref(std::shared_ptr<T>(new T(), &destroy)); }
  static Ref lock(const Weak& weak) { return Ref(weak.lock()); }

  [[nodiscard]] Weak weak() const { return pointer_; }
  [[nodiscard]] long owners() const { return pointer_.use_count(); }
  [[nodiscard]] T* get() const { return pointer_.get(); }
  T* operator->() const { return get(); }
  T& operator*() const { return *get(); }
  explicit operator bool() const { return get() != nullptr; }
  friend bool operator==(const Ref& a, const Ref& b) { return a.get() == b.get(); }

 private:
  explicit Ref(std::shared_ptr<T> pointer) : pointer_(std::move(pointer)) {}

  /// Objects that die during a deletion queue up for the outermost call.
  static void destroy(T* object) noexcept {
    static thread_local std::vector<T*>* waiting = nullptr;
    if (waiting != nullptr) return waiting->push_back(object);
    std::vector<T*> queue;
    waiting = &queue;
    delete object;
    while (!queue.empty()) {
      T* next = queue.back();
      queue.pop_back();
      delete next;
    }
    waiting = nullptr;
  }

  std::shared_ptr<T> pointer_;
};

/// Gives a variable another value until the end of the scope.
template <class T>
class Override {
 public:
  Override(T& variable, T value) : variable_(variable), saved_(std::exchange(variable, std::move(value))) {}
  Override(const Override&) = delete;
  Override& operator=(const Override&) = delete;
  ~Override() { variable_ = std::move(saved_); }

 private:
  T& variable_;
  T saved_;
};

}  // namespace tinygrad::detail

// ---- tinygrad/ir/op.hpp ----

// The primitives, one row each. The same operations describe tensors, a kernel's scalars and its vectors.

#include <cstdint>
#include <string_view>
#include <vector>

// ---- tinygrad/base/number.hpp ----

// A C++ number of any type, held without loss, and its conversion to an element type.

#include <bit>
#include <cstring>
#include <limits>
#include <type_traits>

namespace tinygrad::detail {

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

constexpr i64 lowest_integer(DType dtype) {
  return is_signed(dtype) ? std::numeric_limits<i64>::min() >> (64 - 8 * bytes_of(dtype)) : 0;
}

constexpr u64 highest_integer(DType dtype) {
  if (dtype == DType::boolean) return 1;
  return ~u64{0} >> (64 - 8 * bytes_of(dtype) + (is_signed(dtype) ? 1 : 0));
}

/// Floats are held as the bits of a double, integers as themselves. Narrow floats have no literals but zero.
struct Number {
  DType dtype = DType::i64;
  i64 bits = 0;

  constexpr Number() = default;
  constexpr Number(DType type, i64 raw) : dtype(type), bits(raw) {}

  template <class T>
  requires std::is_arithmetic_v<T>
  constexpr Number(T value) {
    if constexpr (std::is_floating_point_v<T>) {
      *this = {DType::f64, std::bit_cast<i64>(static_cast<double>(value))};
    } else if constexpr (std::is_same_v<T, bool>) {
      *this = {DType::boolean, value ? 1 : 0};
    } else {
      *this = {std::is_unsigned_v<T> && sizeof(T) == 8 ? DType::u64 : DType::i64, static_cast<i64>(value)};
    }
  }

  [[nodiscard]] constexpr double real() const {
    if (is_float(dtype)) return std::bit_cast<double>(bits);
    return dtype == DType::u64 ? static_cast<double>(static_cast<u64>(bits)) : static_cast<double>(bits);
  }

  /// Tested on the bits, so that it holds in programs built with -ffast-math.
  [[nodiscard]] constexpr bool is_nan() const {
    return is_float(dtype) && (bits & std::numeric_limits<i64>::max()) > std::bit_cast<i64>(infinity);
  }

  /// Converts as kernels do: floats saturate (through int32 for narrower integers) and integers wrap.
  [[nodiscard]] constexpr Number as(DType type) const {
    if (type == dtype) return *this;
    if (type == DType::boolean) return {type, is_nan() || real() != 0 ? 1 : 0};
    if (type == DType::f64) return {type, std::bit_cast<i64>(real())};
    if (is_float(type)) return {type, Number(static_cast<float>(real())).bits};
    const i64 whole = is_float(dtype) ? saturated(bytes_of(type) < 4 ? DType::i32 : type) : bits;
    const int spare = 64 - 8 * bytes_of(type);
    const u64 shifted = static_cast<u64>(whole) << spare;
    return {type, is_signed(type) ? static_cast<i64>(shifted) >> spare : static_cast<i64>(shifted >> spare)};
  }

  /// Whether an integer keeps its value in the integer type `type`.
  [[nodiscard]] constexpr bool fits(DType type) const {
    const bool negative = is_signed(dtype) && bits < 0;
    return negative ? bits >= lowest_integer(type) : static_cast<u64>(bits) <= highest_integer(type);
  }

  /// Writes one element of `dtype`. Hosts are little-endian.
  void write(void* element) const {
    const i64 raw = dtype == DType::f32 ? std::bit_cast<std::uint32_t>(static_cast<float>(real())) : bits;
    std::memcpy(element, &raw, static_cast<std::size_t>(bytes_of(dtype)));
  }

 private:
  [[nodiscard]] constexpr i64 saturated(DType type) const {
    if (is_nan()) return 0;
    if (real() <= static_cast<double>(lowest_integer(type))) return lowest_integer(type);
    if (real() >= static_cast<double>(highest_integer(type))) return static_cast<i64>(highest_integer(type));
    return is_signed(type) ? static_cast<i64>(real()) : static_cast<i64>(static_cast<u64>(real()));
  }
};

constexpr Number lowest_of(DType dtype) {
  return is_float(dtype) ? Number(-infinity).as(computed_as(dtype)) : Number(dtype, lowest_integer(dtype));
}

constexpr Number highest_of(DType dtype) {
  if (is_float(dtype)) return Number(infinity).as(computed_as(dtype));
  return {dtype, static_cast<i64>(highest_integer(dtype))};
}

}  // namespace tinygrad::detail

namespace tinygrad::detail {

// clang-format off
enum class Op : std::uint8_t {
  input, constant, number, iota,
  neg, abs, sqrt, exp, expm1, log, log1p, sin, cos, tan, asin, acos, atan, sinh, cosh, tanh, asinh, acosh, atanh, erf,
  floor, ceil, trunc, round, bit_not, cast, bitcast,
  add, sub, mul, div, rem, pow, max, min, logaddexp, gate, bit_and, bit_or, bit_xor, shl, shr,
  less, less_equal, equal, random_bits, where, fma,
  reshape, permute, expand, window, fold, gather,
  contiguous, cat, reduce, scan, contract, scatter, argsort,
  axis, affine, index_div, index_mod, to_index, buffer, offset, load, variable, pack, extract, shuffle,
};
// clang-format on

enum class Family : std::uint8_t {
  source,       ///< has no operand
  elementwise,  ///< operands have the result's shape
  view,         ///< only changes where its first operand is read
  stored,       ///< starts a kernel of its own
  kernel,       ///< exists only inside kernels
};

/// Which operand types an elementwise operation takes. Narrow floats are only moved and converted.
enum class Accepts : std::uint8_t { any, floats, integers, numbers, bits };

struct OpInfo {
  Op op;
  std::string_view name;  ///< for a function of the C math library, its name there
  Family family;
  int arity;  ///< -1: any number
  Accepts accepts = Accepts::any;
  int work = 0;  ///< roughly, vector instructions per use
};

/// What attributes mean is said here for each operation that has any.
inline constexpr OpInfo op_table[] = {
    {Op::input, "input", Family::source, 0},        // its position among the inputs
    {Op::constant, "constant", Family::source, 0},  // Number::bits; a literal in the generated code
    {Op::number, "number", Family::source, 0},      // Number::bits, later a position; passed at run time
    {Op::iota, "iota", Family::source, 0},          // 0, 1, 2, ... along its only axis

    {Op::neg, "neg", Family::elementwise, 1, Accepts::numbers, 1},
    {Op::abs, "fabs", Family::elementwise, 1, Accepts::floats, 1},
    {Op::sqrt, "sqrt", Family::elementwise, 1, Accepts::floats, 10},
    {Op::exp, "exp", Family::elementwise, 1, Accepts::floats, 20},
    {Op::expm1, "expm1", Family::elementwise, 1, Accepts::floats, 24},
    {Op::log, "log", Family::elementwise, 1, Accepts::floats, 30},
    {Op::log1p, "log1p", Family::elementwise, 1, Accepts::floats, 40},
    {Op::sin, "sin", Family::elementwise, 1, Accepts::floats, 60},
    {Op::cos, "cos", Family::elementwise, 1, Accepts::floats, 60},
    {Op::tan, "tan", Family::elementwise, 1, Accepts::floats, 60},
    {Op::asin, "asin", Family::elementwise, 1, Accepts::floats, 60},
    {Op::acos, "acos", Family::elementwise, 1, Accepts::floats, 60},
    {Op::atan, "atan", Family::elementwise, 1, Accepts::floats, 60},
    {Op::sinh, "sinh", Family::elementwise, 1, Accepts::floats, 60},
    {Op::cosh, "cosh", Family::elementwise, 1, Accepts::floats, 60},
    {Op::tanh, "tanh", Family::elementwise, 1, Accepts::floats, 30},
    {Op::asinh, "asinh", Family::elementwise, 1, Accepts::floats, 60},
    {Op::acosh, "acosh", Family::elementwise, 1, Accepts::floats, 60},
    {Op::atanh, "atanh", Family::elementwise, 1, Accepts::floats, 60},
    {Op::erf, "erf", Family::elementwise, 1, Accepts::floats, 40},
    {Op::floor, "floor", Family::elementwise, 1, Accepts::floats, 1},
    {Op::ceil, "ceil", Family::elementwise, 1, Accepts::floats, 1},
    {Op::trunc, "trunc", Family::elementwise, 1, Accepts::floats, 1},
    {Op::round, "rint", Family::elementwise, 1, Accepts::floats, 1},
    {Op::bit_not, "not", Family::elementwise, 1, Accepts::bits, 1},
    {Op::cast, "cast", Family::elementwise, 1, Accepts::any, 1},
    {Op::bitcast, "bitcast", Family::elementwise, 1, Accepts::any, 0},

    {Op::add, "add", Family::elementwise, 2, Accepts::numbers, 1},
    {Op::sub, "sub", Family::elementwise, 2, Accepts::numbers, 1},
    {Op::mul, "mul", Family::elementwise, 2, Accepts::numbers, 1},
    {Op::div, "div", Family::elementwise, 2, Accepts::numbers, 6},    // integers round toward 0; x / 0 is 0
    {Op::rem, "fmod", Family::elementwise, 2, Accepts::numbers, 60},  // has the dividend's sign
    {Op::pow, "pow", Family::elementwise, 2, Accepts::floats, 80},
    {Op::max, "max", Family::elementwise, 2, Accepts::numbers, 2},  // NaN wins
    {Op::min, "min", Family::elementwise, 2, Accepts::numbers, 2},
    {Op::logaddexp, "logaddexp", Family::elementwise, 2, Accepts::floats, 70},
    {Op::gate, "gate", Family::elementwise, 2, Accepts::floats, 18},  // the first times the sigmoid of the second
    {Op::bit_and, "and", Family::elementwise, 2, Accepts::bits, 1},
    {Op::bit_or, "or", Family::elementwise, 2, Accepts::bits, 1},
    {Op::bit_xor, "xor", Family::elementwise, 2, Accepts::bits, 1},
    {Op::shl, "shl", Family::elementwise, 2, Accepts::integers, 1},  // too far shifts everything out
    {Op::shr, "shr", Family::elementwise, 2, Accepts::integers, 1},
    {Op::less, "less", Family::elementwise, 2, Accepts::numbers, 1},
    {Op::less_equal, "less_equal", Family::elementwise, 2, Accepts::numbers, 1},
    {Op::equal, "equal", Family::elementwise, 2, Accepts::numbers, 1},
    {Op::random_bits, "random_bits", Family::elementwise, 2, Accepts::integers, 100},  // of a key and a counter
    {Op::where, "where", Family::elementwise, 3, Accepts::any, 1},
    {Op::fma, "fma", Family::elementwise, 3, Accepts::floats, 1},

    {Op::reshape, "reshape", Family::view, 1},
    {Op::permute, "permute", Family::view, 1},  // for each axis, the operand's axis
    {Op::expand, "expand", Family::view, 1},
    {Op::window, "window", Family::view, 1},                   // a Window for each axis of the operand
    {Op::fold, "fold", Family::view, 1, Accepts::any, 2},      // the same; undoes a window
    {Op::gather, "gather", Family::view, 2, Accepts::any, 4},  // the axis; an index out of range reads 0

    {Op::contiguous, "contiguous", Family::stored, 1},  // an axis order, or nothing for any
    {Op::cat, "cat", Family::stored, -1},               // the axis
    {Op::reduce, "reduce", Family::stored, 1},          // the combining Op; over the axes that shrink to 1
    {Op::scan, "scan", Family::stored, 1},              // the combining Op, the axis
    {Op::contract, "contract", Family::stored, 2},      // a Contraction
    {Op::scatter, "scatter", Family::stored, 3},        // the combining Op (`where` replaces), the axis
    {Op::argsort, "argsort", Family::stored, 1},        // the axis; stable and rising

    {Op::axis, "axis", Family::kernel, 0},            // its id, lowest and highest value
    {Op::affine, "affine", Family::kernel, -1},       // a coefficient for each operand, then the constant
    {Op::index_div, "index_div", Family::kernel, 1},  // the divisor; the operand is never negative
    {Op::index_mod, "index_mod", Family::kernel, 1},
    {Op::to_index, "to_index", Family::kernel, 1},  // an extent; the operand lies within it
    {Op::buffer, "buffer", Family::kernel, 0},      // its id, element count and Space
    {Op::offset, "offset", Family::kernel, 2},      // a pointer moved by an index
    {Op::load, "load", Family::kernel, 3},          // elements touched; of a pointer, an index and a mask
    {Op::variable, "variable", Family::kernel, 0},  // its id, lowest and highest value
    {Op::pack, "pack", Family::kernel, -1},         // one operand fills all lanes; missing lanes are 0
    {Op::extract, "extract", Family::kernel, 2},    // a vector's lane
    {Op::shuffle, "shuffle", Family::kernel, 2},    // for each lane, its place in the joined operands
};

constexpr const OpInfo& info(Op op) { return op_table[static_cast<int>(op)]; }

static_assert(
    [] {
      int position = 0;
      for (const OpInfo& row : op_table) {
        if (static_cast<int>(row.op) != position++) return false;
      }
      return position == static_cast<int>(Op::shuffle) + 1;
    }(),
    "op_table has one row for each Op, in order");

using Attributes = std::vector<i64>;

constexpr bool is_comparison(Op op) { return op == Op::less || op == Op::less_equal || op == Op::equal; }

constexpr bool accepts(Op op, DType dtype) {
  switch (info(op).accepts) {
    case Accepts::floats: return is_float(dtype) && !is_narrow_float(dtype);
    case Accepts::integers: return is_integer(dtype);
    case Accepts::numbers: return dtype != DType::boolean && !is_narrow_float(dtype);
    case Accepts::bits: return !is_float(dtype);
    default: return true;
  }
}

/// The value that `combiner` (add, mul, max, min or logaddexp) leaves its other operand unchanged with.
constexpr Number identity_of(Op combiner, DType dtype) {
  if (combiner == Op::max || combiner == Op::logaddexp) return lowest_of(dtype);
  if (combiner == Op::min) return highest_of(dtype);
  return Number(combiner == Op::mul ? 1 : 0).as(dtype);
}

}  // namespace tinygrad::detail

namespace tinygrad::detail {

class Buffer;
struct Cell;
struct History;

/// Holds its operands until it is realized, and its buffer from then on. Values have identity and are not interned.
struct Value {
  Op op = Op::input;
  DType dtype = DType::f32;
  Ints shape;
  Attributes attributes;
  u64 serial = next_serial();                  ///< above the serials of its operands
  u64 recording = thread_context().recording;  ///< the `jit` recording that made it, or 0

  bool is_borrowed = false;  ///< it wraps the user's memory

  // Guarded by the engine's graph lock.
  std::vector<Ref<Value>> operands;
  std::shared_ptr<Buffer> buffer;
  bool in_flight = false;     ///< some thread is realizing it
  bool was_computed = false;  ///< as a step on the way to other values

  // Hints, which change no result.
  std::atomic<u64> replaces{0};           ///< the serial of the value that its cell held before
  std::atomic<bool> pending{false};       ///< assigned, and waiting for the thread's next realize
  std::atomic<bool> is_parameter{false};  ///< stored at first use rather than fused into its reader
};

/// A value and how gradients flow back from it: what the untyped operations take and return.
struct Var {
  Ref<Value> value;
  Ref<History> history;
  bool weak = false;  ///< a C++ number, which never widens a tensor of its own category

  Var() = default;
  explicit Var(Ref<Value> result, Ref<History> origin = {}) : value(std::move(result)), history(std::move(origin)) {}

  /// One of the library's own constants.
  template <class T>
  requires std::is_arithmetic_v<T> Var(T literal) : Var(weak_scalar(Op::constant, literal)) {}

  static Var weak_scalar(Op op, Number number);

  explicit operator bool() const { return static_cast<bool>(value); }
  [[nodiscard]] DType dtype() const { return value->dtype; }
  [[nodiscard]] const Ints& shape() const { return value->shape; }
  [[nodiscard]] int rank() const { return shape().size(); }
  [[nodiscard]] i64 numel() const { return shape().product(); }
};

/// What a gradient rule is given. It returns the gradient of `x[operand]`, or nothing if that is zero.
struct Backward {
  const Var& dy;
  const std::vector<Var>& x;
  const Var& y;
  const Attributes& attributes;
  int operand;
};

using GradientRule = std::function<Var(const Backward&)>;

inline constexpr const char* leaves_recording =
    "gradients cannot flow out of a jit recording; detach the tensor, or compute it inside";

/// One step of the way that a value was made, or a leaf, which has a cell for its gradient and nothing else.
struct History {
  Op op = Op::input;
  Attributes attributes;
  std::vector<Var> inputs;
  Ref<Value> output;
  GradientRule rule;  ///< in place of the rule for `op`
  Ref<Cell> gradient;
  const char* dead_end = nullptr;  ///< why a walk may not pass here
  u64 serial = next_serial();
};

/// What copies of a tensor handle share.
struct Cell {
  Var content;
  Ref<History> leaf;  ///< kept while frozen, so that the gradient stays readable
  bool requires_grad = false;
  bool untouched = false;  ///< a gradient that nothing has reached yet
  u64 recording = thread_context().recording;
  std::string origin;  ///< its name and file, if it was loaded, for errors to give

  Cell() { process_context().live_tensors.fetch_add(1, std::memory_order_relaxed); }
  Cell(const Cell&) = delete;
  Cell& operator=(const Cell&) = delete;
  ~Cell() { process_context().live_tensors.fetch_sub(1, std::memory_order_relaxed); }
};

TINYGRAD_OUTLINE inline Ref<Value> make_value(Op op, DType dtype, const Ints& shape,
                                              const std::vector<Var>& inputs = {}, Attributes attributes = {}) {
  auto value = Ref<Value>::make();
  value->op = op;
  value->dtype = dtype;
  value->shape = shape;
  value->attributes = std::move(attributes);
  value->operands.reserve(inputs.size());
  for (const Var& input : inputs) value->operands.push_back(input.value);
  return value;
}

TINYGRAD_OUTLINE inline Var Var::weak_scalar(Op op, Number number) {
  Var scalar(make_value(op, number.dtype, {}, {}, {number.bits}));
  scalar.weak = true;
  return scalar;
}

/// Gives `output` a history if gradients can flow from it to any of `inputs`.
TINYGRAD_OUTLINE inline Var with_history(Ref<Value> output, Op op, std::vector<Var> inputs, Attributes attributes,
                                         GradientRule rule = {}) {
  bool tracked = false;
  for (const Var& input : inputs) tracked = tracked || input.history;
  if (!tracked || thread_context().no_grad || !is_float(output->dtype)) return Var(std::move(output));
  auto history = Ref<History>::make();
  history->op = op;
  history->attributes = std::move(attributes);
  history->inputs = std::move(inputs);
  history->output = output;
  history->rule = std::move(rule);
  return Var(std::move(output), std::move(history));
}

TINYGRAD_OUTLINE inline Var primitive(Op op, DType dtype, const Ints& shape, std::vector<Var> inputs,
                                      Attributes attributes = {}) {
  auto value = make_value(op, dtype, shape, inputs, attributes);
  return with_history(std::move(value), op, std::move(inputs), std::move(attributes));
}

/// Gives a composition its own gradient, where the composed one would be unstable or wasteful.
TINYGRAD_OUTLINE inline Var with_gradient(const Var& result, std::vector<Var> inputs, GradientRule rule,
                                          Attributes attributes = {}) {
  return with_history(result.value, Op::input, std::move(inputs), std::move(attributes), std::move(rule));
}

inline Var detach(const Var& x) { return Var(x.value); }

inline Attributes attributes_of(const Ints& list) { return {list.begin(), list.end()}; }

}  // namespace tinygrad::detail

namespace tinygrad {

/// Totals over all threads since the last `reset_counters()`. Replays count.
struct Counters {
  std::int64_t kernels = 0;      ///< run
  std::int64_t flops = 0;        ///< estimated
  std::int64_t bytes = 0;        ///< estimated, read and written
  std::int64_t memory_used = 0;  ///< bytes in live buffers; not reset
  std::int64_t memory_peak = 0;
  std::int64_t compiles = 0;  ///< kernels new to this process, whether built or found in the disk cache
  std::int64_t tensors = 0;   ///< live ones; not reset
};

TINYGRAD_API Counters counters();
TINYGRAD_API void reset_counters();

/// Restarts this thread's random numbers.
TINYGRAD_API void manual_seed(std::uint64_t seed);

namespace detail {

using Cells = std::vector<Ref<Cell>>;

// Data. Host memory is row-major.
TINYGRAD_API Var from_host(DType dtype, const Ints& shape, const void* data);
/// Without a copy. `unchanging` promises that the memory stays as it is for as long as `owner` lives.
TINYGRAD_API Var wrap_host(DType dtype, const Ints& shape, const void* data, std::shared_ptr<const void> owner,
                           bool unchanging);
TINYGRAD_API void to_host(const Var& x, void* data);
/// The value of `x` in host memory, without a copy where it already lies there in row-major order.
TINYGRAD_API std::shared_ptr<const void> host_view(const Var& x);
TINYGRAD_API std::string to_text(const Var& x);
TINYGRAD_API void realize(const std::vector<Var>& values);

// Cells. While `jit` records, these act on stand-ins.
TINYGRAD_API Ref<Cell> make_cell(const Var& content);
TINYGRAD_API Var read(const Ref<Cell>& cell);
TINYGRAD_API void assign(const Ref<Cell>& cell, const Var& content);
TINYGRAD_API void set_requires_grad(const Ref<Cell>& cell, bool wanted);
TINYGRAD_API bool requires_grad(const Ref<Cell>& cell);
TINYGRAD_API Ref<Cell> gradient_cell(const Ref<Cell>& cell);
TINYGRAD_API bool has_gradient(const Ref<Cell>& cell);
TINYGRAD_API void zero_gradient(const Ref<Cell>& cell);

// Gradients.
TINYGRAD_API void backward(const Var& loss);
TINYGRAD_API std::vector<Var> gradients_of(const Var& loss, const std::vector<Var>& sources);

/// A uint64 scalar that no other draw gets.
TINYGRAD_API Var next_random_key();
TINYGRAD_API Ref<Cell> random_state_cell();

/// With TINYGRAD_CHECK=1, throws unless all `indices` lie in [low, high); in a recording, at each replay.
TINYGRAD_API void check_indices(const char* operation, const Var& indices, i64 low, i64 high);

// Replay. One Recordings serves one callable.
class Recordings;
using TracedCall = std::function<Cells(const Cells&)>;
TINYGRAD_API std::shared_ptr<Recordings> make_recordings();
TINYGRAD_API Cells call_recorded(Recordings& recordings, const Cells& arguments, const TracedCall& callable);

// Profiles. One collects until its last owner lets go.
class Timings;
TINYGRAD_API std::shared_ptr<Timings> start_timings();
TINYGRAD_API std::string timings_table(const Timings& timings);

// Devices. `find_device` gives the name in its usual spelling.
TINYGRAD_API std::string find_device(const std::string& name);
TINYGRAD_API std::string default_device();
TINYGRAD_API void set_default_device(const std::string& name);
TINYGRAD_API void synchronize(const std::string& name);

// Files.
enum class FileFormat : std::uint8_t { safetensors, npy, npz, torch };
TINYGRAD_API std::vector<io::Array> read_arrays(FileFormat format, const std::string& path);
TINYGRAD_API void write_arrays(FileFormat format, const std::string& path, const std::vector<io::Array>& arrays);

}  // namespace detail
}  // namespace tinygrad

namespace tinygrad {

class Device {
 public:
  /// Throws for an unknown name, and lists the known ones.
  static Device get(const std::string& name) { return Device(detail::find_device(name)); }
  static Device get_default() { return Device(detail::default_device()); }
  static void set_default(const Device& device) { detail::set_default_device(device.name_); }

  [[nodiscard]] const std::string& name() const { return name_; }

  /// Returns when all work given to this device is done.
  void synchronize() const { detail::synchronize(name_); }

  friend bool operator==(const Device&, const Device&) = default;

 private:
  explicit Device(std::string name) : name_(std::move(name)) {}

  std::string name_;
};

}  // namespace tinygrad

// ---- tinygrad/tensor/indexing.hpp ----

// Reading and writing at the positions that an integer tensor gives.

// ---- tinygrad/ops/index.hpp ----

// Reading and writing at positions that a tensor gives. An index out of range reads 0 and writes nothing.

#include <vector>

// ---- tinygrad/ops/reduce.hpp ----

// Reductions and running totals. Narrow floats are accumulated in float32.

#include <algorithm>

// ---- tinygrad/ops/math.hpp ----

// Mathematical functions and activations. Unless they say otherwise they take float32 or float64.

#include <cmath>
#include <numbers>

// ---- tinygrad/ops/arithmetic.hpp ----

// Conversions, arithmetic, comparisons and logic, with broadcasting and promotion. Narrow floats are widened for each
// operation and rounded after it.

#include <utility>
#include <vector>

// ---- tinygrad/ops/movement.hpp ----

// Operations that only move elements. Axes are not negative and shapes are right: the typed layer has checked them.

#include <utility>
#include <vector>

// ---- tinygrad/ir/geometry.hpp ----

// The typed attributes of `window`, `fold` and `contract`: how their loops map onto their operands' axes.

#include <array>
#include <cstring>
#include <span>
#include <type_traits>
#include <vector>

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
  std::array<std::vector<Subscript>, 3> subscripts;
};

template <class Record>
void append_records(Attributes& attributes, const std::vector<Record>& records) {
  static_assert(std::has_unique_object_representations_v<Record> && alignof(Record) == alignof(i64));
  for (const Record& record : records) {
    attributes.resize(attributes.size() + sizeof(Record) / sizeof(i64));
    std::memcpy(&*(attributes.end() - sizeof(Record) / sizeof(i64)), &record, sizeof(Record));
  }
}

/// Reads `count` records off the front of `words`.
template <class Record>
std::vector<Record> take_records(std::span<const i64>& words, i64 count) {
  std::vector<Record> records(static_cast<std::size_t>(count));
  for (Record& record : records) {
    std::memcpy(static_cast<void*>(&record), words.data(), sizeof(Record));
    words = words.subspan(sizeof(Record) / sizeof(i64));
  }
  return records;
}

TINYGRAD_OUTLINE inline Attributes encode(const std::vector<Window>& windows) {
  Attributes attributes;
  append_records(attributes, windows);
  return attributes;
}

TINYGRAD_OUTLINE inline std::vector<Window> decode_windows(std::span<const i64> words) {
  return take_records<Window>(words, static_cast<i64>(words.size_bytes() / sizeof(Window)));
}

TINYGRAD_OUTLINE inline Attributes encode(const Contraction& contraction) {
  Attributes attributes{contraction.loops.size()};
  for (const auto& tensor : contraction.subscripts) attributes.push_back(count_of(tensor));
  for (const i64 extent : contraction.loops) attributes.push_back(extent);
  for (const auto& tensor : contraction.subscripts) append_records(attributes, tensor);
  return attributes;
}

TINYGRAD_OUTLINE inline Contraction decode_contraction(std::span<const i64> words) {
  const std::span<const i64> counts = words.first(4);
  const auto loops = static_cast<std::size_t>(counts[0]);
  Contraction contraction{Ints(words.subspan(4, loops)), {}};
  words = words.subspan(4 + loops);
  for (std::size_t i = 0; i < 3; ++i) contraction.subscripts[i] = take_records<Subscript>(words, counts[i + 1]);
  return contraction;
}

}  // namespace tinygrad::detail

// ---- tinygrad/ops/promotion.hpp ----

// The type and shape that mixing operands gives, at compile time and at run time: PyTorch's promotion and NumPy's
// broadcasting.

#include <algorithm>

namespace tinygrad::detail {

/// A weaker operand changes the result's type only if it is of a higher category.
enum class Strength : std::uint8_t { number, scalar_tensor, tensor };

struct Promotion {
  DType dtype = DType::boolean;
  Strength strength = Strength::number;

  static constexpr Promotion of(DType dtype, int rank, bool is_number) {
    if (!is_number) return {dtype, rank == 0 ? Strength::scalar_tensor : Strength::tensor};
    return {is_float(dtype) ? DType::f32 : is_integer(dtype) ? DType::i64 : dtype, Strength::number};
  }

  [[nodiscard]] constexpr Promotion with(Promotion other) const {
    if (other.strength > strength) return other.with(*this);
    const bool counts = other.strength == strength || info(other.dtype).category > info(dtype).category;
    return {counts ? promote(dtype, other.dtype) : dtype, strength};
  }
};

/// `shape` with leading axes of extent 1 up to `rank`.
constexpr Ints with_rank(const Ints& shape, int rank) { return Ints::filled(rank - shape.size(), 1) + shape; }

/// Where the shapes disagree, the result has the extents of `a`; `broadcasts_to` tells.
constexpr Ints broadcast_shape(const Ints& a, const Ints& b) {
  const int rank = std::max(a.size(), b.size());
  Ints result = with_rank(a, rank);
  const Ints other = with_rank(b, rank);
  for (int axis = 0; axis < rank; ++axis) {
    if (result[axis] == 1) result[axis] = other[axis];
  }
  return result;
}

constexpr bool broadcasts_to(const Ints& from, const Ints& to) { return broadcast_shape(from, to) == to; }

/// `shape` after reducing `axes`.
constexpr Ints reduced_shape(const Ints& shape, const Ints& axes, bool keep) {
  Ints result;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (keep || !axes.contains(axis)) result.push_back(axes.contains(axis) ? 1 : shape[axis]);
  }
  return result;
}

}  // namespace tinygrad::detail

namespace tinygrad::detail::ops {

TINYGRAD_OUTLINE inline Var reshape(const Var& x, const Ints& shape) {
  ensure(shape.product() == x.numel(), "a reshape keeps the number of elements");
  return shape == x.shape() ? Var(x.value, x.history) : primitive(Op::reshape, x.dtype(), shape, {x});
}

TINYGRAD_OUTLINE inline Var expand(const Var& x, const Ints& shape) {
  if (shape == x.shape()) return Var(x.value, x.history);
  ensure(broadcasts_to(x.shape(), shape), "only axes of extent 1 are expanded");
  if (x.value->op == Op::constant && !x.history)
    return Var(make_value(Op::constant, x.dtype(), shape, {}, x.value->attributes));
  return primitive(Op::expand, x.dtype(), shape, {reshape(x, with_rank(x.shape(), shape.size()))});
}

TINYGRAD_OUTLINE inline Var permute(const Var& x, const Ints& order) {
  if (order == row_major(x.rank())) return x;
  return primitive(Op::permute, x.dtype(), x.shape().picking(order), {x}, attributes_of(order));
}

inline Var transpose(const Var& x, i64 a, i64 b) { return permute(x, row_major(x.rank()).with(a, b).with(b, a)); }
inline Var transpose(const Var& x) { return transpose(x, x.rank() - 2, x.rank() - 1); }
inline Var unsqueeze(const Var& x, i64 axis) { return reshape(x, x.shape().inserting(axis, 1)); }
inline Var flatten(const Var& x) { return reshape(x, {x.numel()}); }

/// A vector, shaped to broadcast along `axis` of a tensor of `rank` axes.
inline Var along(const Var& vector, i64 axis, int rank) {
  return reshape(vector, Ints::filled(rank, 1).with(axis, vector.numel()));
}

/// `positions` has an extent for each axis of `x`.
TINYGRAD_OUTLINE inline Var window(const Var& x, const std::vector<Window>& windows, Ints positions) {
  for (const Window& axis : windows) {
    if (axis.taps > 0) positions.push_back(axis.taps);
  }
  return primitive(Op::window, x.dtype(), positions, {x}, encode(windows));
}

inline std::vector<Window> whole_axes(int rank) { return std::vector<Window>(static_cast<std::size_t>(rank)); }

/// What lies outside `x` reads 0.
TINYGRAD_OUTLINE inline Var slice(const Var& x, i64 axis, i64 start, i64 length, i64 step = 1) {
  if (start == 0 && step == 1 && length == x.shape()[axis]) return x;
  std::vector<Window> windows = whole_axes(x.rank());
  item(windows, axis) = {start, step};
  return window(x, windows, x.shape().with(axis, length));
}

inline Var flip(Var x, const Ints& axes) {
  for (const i64 axis : axes) x = slice(x, axis, x.shape()[axis] - 1, x.shape()[axis], -1);
  return x;
}

/// `axis` counts positions, and a new last axis runs over `size` neighbours.
inline Var unfold(const Var& x, i64 axis, i64 size, i64 step) {
  std::vector<Window> windows = whole_axes(x.rank());
  item(windows, axis) = {0, step, size};
  return window(x, windows, x.shape().with(axis, (x.shape()[axis] - size) / step + 1));
}

/// Repeats each element along `axis` in place, or else the whole axis.
inline Var repeat(const Var& x, i64 axis, i64 times, bool each_element) {
  const i64 place = each_element ? axis + 1 : axis;
  return reshape(expand(unsqueeze(x, place), x.shape().inserting(place, times)),
                 x.shape().with(axis, x.shape()[axis] * times));
}

constexpr i64 diagonal_length(i64 rows, i64 columns, i64 offset) {
  return std::max<i64>(0, offset >= 0 ? std::min(rows, columns - offset) : std::min(rows + offset, columns));
}

/// The two axes go, and the diagonal becomes the last.
inline Var diagonal(const Var& x, i64 row_axis, i64 column_axis, i64 offset) {
  const i64 rows = x.shape()[row_axis];
  const i64 columns = x.shape()[column_axis];
  const Ints others = reduced_shape(row_major(x.rank()), {row_axis, column_axis}, false);
  const Var flat =
      reshape(permute(x, others + Ints{row_axis, column_axis}), x.shape().picking(others) + Ints{rows * columns});
  return slice(flat, others.size(), offset >= 0 ? offset : -offset * columns, diagonal_length(rows, columns, offset),
               columns + 1);
}

/// The parts have one type.
TINYGRAD_OUTLINE inline Var cat(const std::vector<Var>& parts, i64 axis) {
  if (parts.size() == 1) return parts[0];
  Ints shape = parts[0].shape().with(axis, 0);
  for (const Var& part : parts) shape[axis] += part.shape()[axis];
  return primitive(Op::cat, parts[0].dtype(), shape, parts, {axis});
}

/// Stores `x`, in the axis order `order` if one is given.
inline Var contiguous(const Var& x, const Ints& order = {}) {
  return primitive(Op::contiguous, x.dtype(), x.shape(), {x}, attributes_of(order));
}

/// `x`, or a copy of it if it is memory that the user may change once what depends on it is realized.
inline Var unshared(const Var& x) { return x.value->is_borrowed ? contiguous(x) : x; }

/// The same value with a history of its own, so that it can be differentiated by apart from `x`.
inline Var alias(const Var& x) { return with_history(x.value, Op::contiguous, {x}, {}); }

inline Var contiguous_backward(const Var& x) {
  return with_gradient(x, {x}, [](const Backward& step) { return contiguous(step.dy); });
}

}  // namespace tinygrad::detail::ops

namespace tinygrad::detail {
namespace ops {

inline Number number_of(const Var& weak) { return {weak.dtype(), weak.value->attributes[0]}; }

/// A number of the user's. Outside `jit` it is an input of the kernel, so that changing it compiles nothing.
inline Var number(Number value) { return Var::weak_scalar(Op::number, value); }

TINYGRAD_OUTLINE inline Var cast(const Var& x, DType dtype) {
  const Var source = x.weak ? detach(Var::weak_scalar(x.value->op, number_of(x).as(computed_as(dtype)))) : x;
  return source.dtype() == dtype ? source : primitive(Op::cast, dtype, x.shape(), {source});
}

inline Var bitcast(const Var& x, DType dtype) {
  return x.dtype() == dtype ? detach(x) : Var(make_value(Op::bitcast, dtype, x.shape(), {x}));
}

inline Var full(const Ints& shape, const Var& value, DType dtype) { return expand(cast(value, dtype), shape); }
inline Var zeros(const Ints& shape, DType dtype) { return Var(make_value(Op::constant, dtype, shape, {}, {0})); }
inline Var zeros_like(const Var& x) { return zeros(x.shape(), x.dtype()); }
inline Var literal(Number value) { return Var::weak_scalar(Op::constant, value); }

inline Var iota(i64 count, DType dtype = DType::i32) {
  return Var(make_value(Op::iota, Number(count).fits(dtype) ? dtype : DType::i64, {count}));
}

/// The coordinate along `axis`, shaped to broadcast against `x`.
inline Var coordinate(const Var& x, i64 axis) { return along(iota(x.shape()[axis]), axis, x.rank()); }

inline Promotion promotion_of(const Var& x) { return Promotion::of(x.dtype(), x.rank(), x.weak); }
inline DType result_type(const Var& a, const Var& b) { return promotion_of(a).with(promotion_of(b)).dtype; }

/// The type to compute in. It is wider than `result` where a number would not fit.
TINYGRAD_OUTLINE inline DType working_type(DType result, const Var& a, const Var& b) {
  const auto overflows = [&](const Var& x) { return x.weak && is_integer(result) && !number_of(x).fits(result); };
  return (overflows(a) || overflows(b)) && bytes_of(result) < 8 ? DType::i64 : computed_as(result);
}

/// Broadcasts operands that already have the right types.
TINYGRAD_OUTLINE inline Var elementwise(Op op, DType dtype, std::vector<Var> operands) {
  Ints shape;
  for (const Var& operand : operands) shape = broadcast_shape(shape, operand.shape());
  for (Var& operand : operands) operand = expand(operand, shape);
  return primitive(op, dtype, shape, std::move(operands));
}

TINYGRAD_OUTLINE inline Var unary(Op op, const Var& x, DType result) {
  return cast(elementwise(op, computed_as(result), {cast(x, computed_as(result))}), result);
}

TINYGRAD_OUTLINE inline Var binary(Op op, const Var& a, const Var& b, DType result) {
  DType working = working_type(result, a, b);
  if (!accepts(op, working)) working = DType::i32;  // Arithmetic on bools.
  return cast(elementwise(op, working, {cast(a, working), cast(b, working)}), result);
}

inline Var binary(Op op, const Var& a, const Var& b) { return binary(op, a, b, result_type(a, b)); }

TINYGRAD_OUTLINE inline Var compare(Op op, const Var& a, const Var& b) {
  const DType common = result_type(a, b);
  const DType working = common == DType::boolean ? DType::i32 : working_type(common, a, b);
  const auto operand = [&](const Var& x) { return cast(is_narrow_float(common) ? cast(x, common) : x, working); };
  return elementwise(op, DType::boolean, {operand(a), operand(b)});
}

inline Var equal(const Var& a, const Var& b) { return compare(Op::equal, a, b); }

TINYGRAD_OUTLINE inline Var where(const Var& condition, const Var& yes, const Var& no) {
  const DType dtype = result_type(yes, no);
  return elementwise(Op::where, dtype, {cast(condition, DType::boolean), cast(yes, dtype), cast(no, dtype)});
}

}  // namespace ops

inline Var operator+(const Var& a, const Var& b) { return ops::binary(Op::add, a, b); }
inline Var operator-(const Var& a, const Var& b) { return ops::binary(Op::sub, a, b); }
inline Var operator*(const Var& a, const Var& b) { return ops::binary(Op::mul, a, b); }
inline Var operator/(const Var& a, const Var& b) {
  return ops::binary(Op::div, a, b, float_for(ops::result_type(a, b)));
}
inline Var operator&(const Var& a, const Var& b) { return ops::binary(Op::bit_and, a, b); }
inline Var operator|(const Var& a, const Var& b) { return ops::binary(Op::bit_or, a, b); }
inline Var operator^(const Var& a, const Var& b) { return ops::binary(Op::bit_xor, a, b); }
inline Var operator<<(const Var& a, const Var& b) { return ops::binary(Op::shl, a, b); }
inline Var operator>>(const Var& a, const Var& b) { return ops::binary(Op::shr, a, b); }
inline Var operator<(const Var& a, const Var& b) { return ops::compare(Op::less, a, b); }
inline Var operator<=(const Var& a, const Var& b) { return ops::compare(Op::less_equal, a, b); }
inline Var operator>(const Var& a, const Var& b) { return b < a; }
inline Var operator>=(const Var& a, const Var& b) { return b <= a; }
inline Var operator-(const Var& x) { return ops::unary(Op::neg, x, ops::promotion_of(x).dtype); }
inline Var operator~(const Var& x) { return ops::unary(Op::bit_not, x, x.dtype()); }

namespace ops {

inline Var add(const Var& a, const Var& b) { return a + b; }
inline Var sub(const Var& a, const Var& b) { return a - b; }
inline Var mul(const Var& a, const Var& b) { return a * b; }
inline Var div(const Var& a, const Var& b) { return a / b; }
inline Var neg(const Var& x) { return -x; }
inline Var bitwise_and(const Var& a, const Var& b) { return a & b; }
inline Var bitwise_or(const Var& a, const Var& b) { return a | b; }
inline Var bitwise_xor(const Var& a, const Var& b) { return a ^ b; }
inline Var bitwise_not(const Var& x) { return ~x; }
inline Var lshift(const Var& a, const Var& b) { return a << b; }
inline Var rshift(const Var& a, const Var& b) { return a >> b; }
inline Var less(const Var& a, const Var& b) { return a < b; }
inline Var less_equal(const Var& a, const Var& b) { return a <= b; }
inline Var greater(const Var& a, const Var& b) { return a > b; }
inline Var greater_equal(const Var& a, const Var& b) { return a >= b; }
inline Var not_equal(const Var& a, const Var& b) { return ~equal(a, b); }
inline Var logical_not(const Var& x) { return ~cast(x, DType::boolean); }
inline Var maximum(const Var& a, const Var& b) { return binary(Op::max, a, b); }
inline Var minimum(const Var& a, const Var& b) { return binary(Op::min, a, b); }
inline Var fmod(const Var& a, const Var& b) { return binary(Op::rem, a, b); }

inline Var masked_fill(const Var& x, const Var& mask, const Var& value) {
  return where(mask, cast(value, x.dtype()), x);
}

/// The gradient passes at the bounds too.
inline Var clamp(const Var& x, const Var& low, const Var& high) {
  const Var raised = where((x < low) | not_equal(low, low), low, x);
  return where((raised > high) | not_equal(high, high), high, raised);
}

/// Whether C's remainder has the wrong sign for Python.
inline Var rounded_up(const Var& remainder, const Var& divisor) {
  return not_equal(remainder, 0) & ((remainder < 0) ^ (divisor < 0));
}

inline Var mod(const Var& a, const Var& b) {
  const Var remainder = fmod(a, b);
  return where(rounded_up(remainder, b), remainder + b, remainder);
}

inline Var floor_div(const Var& a, const Var& b) {
  const DType result = result_type(a, b);
  const DType working = result == DType::boolean ? DType::i32 : working_type(result, a, b);
  const Var x = cast(a, working);
  const Var y = cast(b, working);
  const Var remainder = fmod(x, y);
  const Var excess = cast(rounded_up(remainder, y), working);
  if (!is_float(result)) return cast(binary(Op::div, x, y) - excess, result);
  return cast(unary(Op::round, where(equal(y, 0), x / y, (x - remainder) / y - excess), working), result);
}

/// `pairs` holds the padding before and after each axis, last axis first.
inline Var pad(const Var& x, const Ints& pairs, const Var& value = {}) {
  const auto padded = [&](Var y) {
    for (int i = 0; i < pairs.size(); i += 2) {
      const int axis = x.rank() - 1 - i / 2;
      y = slice(y, axis, -pairs[i], y.shape()[axis] + pairs[i] + pairs[i + 1]);
    }
    return y;
  };
  return value ? where(padded(full(x.shape(), true, DType::boolean)), padded(x), cast(value, x.dtype())) : padded(x);
}

/// Keeps the elements of the last two axes on and below, or else on and above, diagonal number `offset`.
inline Var triangle(const Var& x, i64 offset, bool lower) {
  const Var distance = coordinate(x, x.rank() - 1) - coordinate(x, x.rank() - 2);
  return where(lower ? distance <= offset : distance >= offset, x, zeros({}, x.dtype()));
}

/// The square matrix that has `vector` on diagonal number `offset`, and zeros elsewhere.
inline Var diagonal_matrix(const Var& vector, i64 offset) {
  const i64 side = vector.numel() + std::abs(offset);
  const Var by_column = expand(slice(vector, 0, -std::max<i64>(offset, 0), side), {side, side});
  return triangle(triangle(by_column, offset, true), offset, false);
}

}  // namespace ops
}  // namespace tinygrad::detail

namespace tinygrad::detail::ops {

template <Op op>
Var function(const Var& x) {
  return unary(op, x, float_for(x.dtype()));
}

inline Var exp(const Var& x) { return function<Op::exp>(x); }
inline Var expm1(const Var& x) { return function<Op::expm1>(x); }
inline Var log(const Var& x) { return function<Op::log>(x); }
inline Var log1p(const Var& x) { return function<Op::log1p>(x); }
inline Var sqrt(const Var& x) { return function<Op::sqrt>(x); }
inline Var tanh(const Var& x) { return function<Op::tanh>(x); }
inline Var logaddexp(const Var& a, const Var& b) { return binary(Op::logaddexp, a, b); }

inline Var reciprocal(const Var& x) { return 1 / x; }
inline Var rsqrt(const Var& x) { return 1 / sqrt(x); }
inline Var exp2(const Var& x) { return binary(Op::pow, 2, x); }
inline Var log2(const Var& x) { return log(x) / std::numbers::ln2; }
inline Var log10(const Var& x) { return log(x) / std::numbers::ln10; }

/// A square root whose gradient at 0 is 0, as norms and standard deviations need.
inline Var root(const Var& x) {
  return with_gradient(sqrt(x), {x}, [](const Backward& step) {
    const Var is_zero = equal(step.y, 0);
    return where(is_zero, 0, step.dy / (where(is_zero, 1, step.y) * 2));
  });
}

// These take any type, and keep it.

/// `op` is `floor`, `ceil`, `trunc` or `round`.
template <Op op>
Var to_whole(const Var& x) {
  return is_float(x.dtype()) ? function<op>(x) : x;
}

inline Var square(const Var& x) { return x * x; }

inline Var abs(const Var& x) {
  if (is_float(x.dtype())) return function<Op::abs>(x);
  return is_signed(x.dtype()) ? where(x < 0, -x, x) : x;
}

inline Var with_zero_gradient(const Var& result, const Var& x) {
  return with_gradient(result, {x}, [](const Backward&) { return Var(); });
}

inline Var sign(const Var& x) { return with_zero_gradient(cast(x > 0, x.dtype()) - cast(x < 0, x.dtype()), x); }

inline Var relu(const Var& x) {
  // Asking the result rather than x leaves x with one reader, so that it need not be stored.
  return with_gradient(maximum(detach(x), zeros({}, x.dtype())), {x},
                       [](const Backward& step) { return where(step.y <= 0, 0, step.dy); });
}

inline Var isnan(const Var& x) { return not_equal(x, x); }
inline Var isinf(const Var& x) { return equal(abs(x), infinity); }
inline Var isfinite(const Var& x) { return abs(x) < infinity; }

inline Var isclose(const Var& a, const Var& b, const Var& rtol, const Var& atol) {
  const DType real = computed_as(float_for(result_type(a, b)));
  const Var gap = abs(cast(a, real) - cast(b, real));
  return equal(a, b) | (isfinite(gap) & (gap <= abs(cast(b, real)) * rtol + atol));
}

inline Var whole_power(const Var& base, u64 exponent) {
  if (exponent == 0) return with_zero_gradient(full(base.shape(), 1, base.dtype()), base);
  if (exponent == 1) return base;
  const Var half_way = square(whole_power(base, exponent / 2));
  return exponent % 2 == 0 ? half_way : half_way * base;
}

/// By squaring. A negative exponent gives the true power rounded toward zero.
inline Var integer_power(const Var& base, const Var& exponent) {
  Var result = cast(1, base.dtype());
  Var factor = base;
  for (int bit = 0; bit < 8 * bytes_of(exponent.dtype()); ++bit) {
    result = where((exponent >> bit) & 1, result * factor, result);
    factor = square(factor);
  }
  return where((exponent < 0) & not_equal(abs(base), 1), 0, result);
}

inline Var pow(const Var& a, const Var& b) {
  constexpr double largest_literal = 8;
  const DType result = result_type(a, b);
  const Var base = cast(a, result == DType::boolean ? DType::i32 : computed_as(result));
  if (b.weak && !number_of(b).is_nan()) {
    const double exponent = number_of(b).real();
    if (std::abs(exponent) <= largest_literal && exponent == std::trunc(exponent) &&
        (exponent >= 0 || is_float(result))) {
      const Var power = whole_power(exponent < 0 ? reciprocal(base) : base, static_cast<u64>(std::abs(exponent)));
      return cast(power, result);
    }
  }
  return is_float(result) ? binary(Op::pow, a, b) : cast(integer_power(base, cast(b, base.dtype())), result);
}

inline Var copysign(const Var& size, const Var& source) {
  const Var negative = bitcast(source, integer_of(bytes_of(source.dtype()), true)) < 0;
  return with_gradient(
      where(negative, -abs(size), abs(size)), {expand(size, broadcast_shape(size.shape(), source.shape())), source},
      [](const Backward& step) { return step.operand == 0 ? step.dy * sign(step.x[0]) * sign(step.y) : Var(); });
}

/// Exact at both ends.
inline Var lerp(const Var& from, const Var& to, const Var& weight) {
  return where(abs(weight) < 0.5, from + weight * (to - from), to - (to - from) * (1 - weight));
}

/// `x * sigmoid(logit)`. As one primitive it keeps nothing for its gradient, which costs less to recompute than to
/// store.
inline Var gate(const Var& x, const Var& logit) { return binary(Op::gate, x, logit); }

inline Var sigmoid(const Var& x) { return gate(1, x); }
inline Var silu(const Var& x) { return gate(x, x); }
inline Var quick_gelu(const Var& x) { return gate(x, x * 1.702); }
inline Var softsign(const Var& x) { return x / (1 + abs(x)); }
inline Var logsigmoid(const Var& x) { return -logaddexp(-x, 0); }
inline Var softplus(const Var& x, const Var& beta) { return logaddexp(x * beta, 0) / beta; }
inline Var mish(const Var& x) { return x * tanh(logaddexp(x, 0)); }
inline Var leaky_relu(const Var& x, const Var& slope) { return where(x > 0, x, x * slope); }

/// (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and keeps its precision in the tail.
inline Var gelu(const Var& x) {
  constexpr double scale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return gate(x, x * (square(x) * (0.044715 * scale) + scale));
}

inline Var gelu_erf(const Var& x) { return x * ((function<Op::erf>(x * (1 / std::numbers::sqrt2)) + 1) * 0.5); }

/// Unlike `clamp`, no gradient passes at the bounds.
inline Var hardtanh(const Var& x, const Var& low, const Var& high) {
  return where(x <= low, low, where(x >= high, high, x));
}
inline Var relu6(const Var& x) { return hardtanh(x, 0, 6); }
inline Var hardsigmoid(const Var& x) { return relu6(x + 3) / 6; }
inline Var hardswish(const Var& x) { return x * hardsigmoid(x); }

/// The inner `where` keeps an overflow in the branch not taken out of the gradient.
inline Var exponential_unit(const Var& x, const Var& height, const Var& width) {
  return where(x > 0, x, expm1(where(x > 0, 0, x) / width) * height);
}
inline Var elu(const Var& x, const Var& alpha) { return exponential_unit(x, alpha, 1); }
inline Var celu(const Var& x, const Var& alpha) { return exponential_unit(x, alpha, alpha); }
inline Var selu(const Var& x) { return elu(x, 1.6732632423543772) * 1.0507009873554805; }

}  // namespace tinygrad::detail::ops

namespace tinygrad::detail::ops {

/// Without `keep` the reduced axes are dropped.
TINYGRAD_OUTLINE inline Var reduce(Op combiner, const Var& x, const Ints& axes, bool keep, DType result) {
  const DType working = result == DType::boolean ? DType::i32 : computed_as(result);
  const Ints shape = reduced_shape(x.shape(), axes, true);
  Var total = cast(x, working);
  if (shape != x.shape()) total = primitive(Op::reduce, working, shape, {total}, {static_cast<i64>(combiner)});
  return reshape(cast(total, result), reduced_shape(x.shape(), axes, keep));
}

inline Var sum(const Var& x, const Ints& axes, bool keep = true) {
  return reduce(Op::add, x, axes, keep, total_for(x.dtype()));
}
inline Var prod(const Var& x, const Ints& axes, bool keep = true) {
  return reduce(Op::mul, x, axes, keep, total_for(x.dtype()));
}
inline Var max(const Var& x, const Ints& axes, bool keep = true) { return reduce(Op::max, x, axes, keep, x.dtype()); }
inline Var min(const Var& x, const Ints& axes, bool keep = true) { return reduce(Op::min, x, axes, keep, x.dtype()); }
inline Var sum(const Var& x) { return sum(x, row_major(x.rank()), false); }

inline Var any(const Var& x, const Ints& axes, bool keep) {
  return max(cast(cast(x, DType::boolean), DType::i32), axes, keep) > 0;
}
inline Var all(const Var& x, const Ints& axes, bool keep) { return ~any(logical_not(x), axes, keep); }

/// Sums what broadcasting from `shape` has spread.
inline Var sum_to(const Var& x, const Ints& shape) {
  const Ints wanted = with_rank(shape, x.rank());
  Ints axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (wanted[axis] != x.shape()[axis]) axes.push_back(axis);
  }
  return reshape(axes.empty() ? x : sum(x, axes), shape);
}

// From here on, float32 or float64 unless said.

inline Var mean(const Var& x, const Ints& axes, bool keep = true) {
  return sum(x, axes, keep) / x.shape().picking(axes).product();
}

/// The sum of squared distances from the mean. Over a batch, which does not stay in cache for a second pass, it comes
/// from plain sums in float64: those have digits enough for the difference to keep all of a float32's.
inline Var squared_spread(const Var& x, const Ints& axes) {
  constexpr i64 least_for_one_pass = 64;
  const i64 count = x.shape().picking(axes).product();
  if (x.dtype() != DType::f32 || !axes.contains(0) || count <= least_for_one_pass)
    return sum(square(x - mean(x, axes)), axes);
  const Var wide = cast(detach(x), DType::f64);
  const Var spread = maximum(sum(square(wide), axes) - square(sum(wide, axes)) / count, 0);
  const auto gradient = [](const Backward& step) {
    return (step.x[0] - mean(step.x[0], Ints(step.attributes))) * (step.dy * 2);
  };
  return with_gradient(cast(spread, DType::f32), {x}, gradient, attributes_of(axes));
}

inline Var variance(const Var& x, const Ints& axes, bool keep, i64 correction) {
  const i64 count = std::max<i64>(x.shape().picking(axes).product() - correction, 0);
  return reshape(squared_spread(x, axes) / count, reduced_shape(x.shape(), axes, keep));
}

inline Var norm(const Var& x, const Ints& axes, bool keep) { return root(sum(square(x), axes, keep)); }

/// Any order: 1, 2 and infinity have their own forms.
inline Var norm(const Var& x, const Ints& axes, bool keep, const Var& order) {
  const double p = number_of(order).real();
  if (p == 2) return norm(x, axes, keep);
  if (p == 1) return sum(abs(x), axes, keep);
  if (p == 0) return with_zero_gradient(sum(cast(not_equal(x, 0), x.dtype()), axes, keep), x);
  if (std::abs(p) == infinity) return reduce(p > 0 ? Op::max : Op::min, abs(x), axes, keep, x.dtype());
  const Var total = sum(pow(abs(x), order), axes, keep);
  return where(equal(total, 0), 0, pow(where(equal(total, 0), 1, total), number(1 / p)));
}

inline Var logsumexp(const Var& x, const Ints& axes, bool keep) {
  const Var peak = max(detach(x), axes);
  const Var shift = where(isinf(peak), 0, peak);
  return reshape(log(sum(exp(x - shift), axes)) + shift, reduced_shape(x.shape(), axes, keep));
}

/// The position among `axes`, counted row-major, shaped to broadcast against `x`.
inline Var position_among(const Var& x, const Ints& axes) {
  Ints shape = Ints::filled(x.rank(), 1);
  for (const i64 axis : axes) shape[axis] = x.shape()[axis];
  return reshape(iota(shape.product()), shape);
}

/// Where `x`, of any type, first equals `extreme`. A NaN counts as a match.
inline Var first_match(const Var& x, const Var& extreme, const Ints& axes, bool keep) {
  const Var positions = position_among(x, axes);
  return min(where(equal(x, extreme) | isnan(x), positions, positions.numel()), axes, keep);
}

inline Var argmax(const Var& x, const Ints& axes, bool keep) {
  return first_match(x, max(detach(x), axes), axes, keep);
}
inline Var argmin(const Var& x, const Ints& axes, bool keep) {
  return first_match(x, min(detach(x), axes), axes, keep);
}

/// `x` has a type that `combiner` accepts.
inline Var scan(Op combiner, const Var& x, i64 axis) {
  return primitive(Op::scan, x.dtype(), x.shape(), {x}, {static_cast<i64>(combiner), axis});
}

/// Any type. A long float sum goes block by block, which keeps it accurate.
inline Var cumsum(const Var& x, i64 axis) {
  constexpr i64 block = 512;
  const Var terms = cast(x, computed_as(total_for(x.dtype())));
  const i64 length = x.shape()[axis];
  if (!is_float(x.dtype()) || length <= 4 * block) return cast(scan(Op::add, terms, axis), total_for(x.dtype()));
  const i64 blocks = ceil_div(length, block);
  const Var padded = slice(terms, axis, 0, blocks * block);
  const Var within = scan(Op::add, reshape(padded, x.shape().with(axis, block).inserting(axis, blocks)), axis + 1);
  const Var before = slice(cumsum(slice(within, axis + 1, block - 1, 1), axis), axis, -1, blocks);
  return cast(slice(reshape(within + before, padded.shape()), axis, 0, length), x.dtype());
}

inline Var cumprod(const Var& x, i64 axis) { return scan(Op::mul, cast(x, computed_as(total_for(x.dtype()))), axis); }
inline Var logcumsumexp(const Var& x, i64 axis) { return scan(Op::logaddexp, x, axis); }

/// Where the running maximum or minimum of any type was last seen.
inline Var running_extreme_position(Op combiner, const Var& x, i64 axis) {
  const Var values = cast(detach(x), x.dtype() == DType::boolean ? DType::i32 : computed_as(x.dtype()));
  return scan(Op::max, where(equal(values, scan(combiner, values, axis)) | isnan(values), coordinate(x, axis), 0),
              axis);
}

/// Any type. Stable; NaN is greater than all else.
inline Var argsort(const Var& x, i64 axis, bool falling) {
  Var keys = cast(detach(x), x.dtype() == DType::boolean ? DType::i32 : computed_as(x.dtype()));
  if (is_float(keys.dtype())) {
    // Flipping the magnitude of negative floats makes their bits rise with them. Adding 0 turns -0 into 0.
    const Var bits = bitcast(keys + 0, integer_of(bytes_of(keys.dtype()), true));
    const Var highest = literal(highest_of(bits.dtype()));
    keys = where(isnan(keys), highest, where(bits < 0, bits ^ highest, bits));
  }
  return primitive(Op::argsort, DType::i32, x.shape(), {falling ? ~keys : keys}, {axis});
}

}  // namespace tinygrad::detail::ops

namespace tinygrad::detail::ops {

/// A negative index counts from the end.
inline Var from_end(const Var& indices, i64 extent) {
  if (!is_signed(indices.dtype())) return indices;
  const Var wide =
      cast(indices, bytes_of(indices.dtype()) <= 4 && Number(extent).fits(DType::i32) ? DType::i32 : DType::i64);
  return where(wide < 0, wide + extent, wide);
}

/// `indices` has the rank of `x`, and is no larger on the other axes.
inline Var gather(const Var& x, i64 axis, const Var& indices) {
  return primitive(Op::gather, x.dtype(), indices.shape(), {x, indices}, {axis});
}

/// `updates` has the shape of `indices` and the type of `base`. `combiner` is `where` to replace.
inline Var scatter(Op combiner, const Var& base, i64 axis, const Var& indices, const Var& updates) {
  const DType working = accepts(combiner, base.dtype()) ? base.dtype()
                        : is_float(base.dtype())        ? DType::f32
                                                        : DType::i32;
  return cast(primitive(Op::scatter, working, base.shape(), {cast(base, working), indices, cast(updates, working)},
                        {static_cast<i64>(combiner), axis}),
              base.dtype());
}

/// A vector of indices along `axis`, repeated over the other axes of `x`.
inline Var spread_indices(const Var& x, i64 axis, const Var& vector) {
  return expand(along(vector, axis, x.rank()), x.shape().with(axis, vector.numel()));
}

inline Var take(const Var& x, i64 axis, const Var& vector) { return gather(x, axis, spread_indices(x, axis, vector)); }

inline Var rows(const Var& table, const Var& indices) {
  return reshape(take(table, 0, flatten(indices)), indices.shape() + table.shape().slice(1));
}

inline Var run_from(const Var& start, i64 length, i64 extent) {
  return iota(length, DType::i64) + cast(from_end(start.weak ? cast(start, DType::i64) : start, extent), DType::i64);
}

inline Var narrow(const Var& x, i64 axis, const Var& start, i64 length) {
  return take(x, axis, run_from(start, length, x.shape()[axis]));
}

inline Var with_slice(const Var& x, i64 axis, const Var& start, const Var& update) {
  const Var indices = spread_indices(x, axis, run_from(start, update.shape()[axis], x.shape()[axis]));
  return scatter(Op::where, x, axis, indices, cast(update, x.dtype()));
}

inline Var roll(const Var& x, i64 axis, const Var& shift) {
  const i64 extent = x.shape()[axis];
  return extent == 0 ? x
                     : take(x, axis, from_end(iota(extent, DType::i64) - mod(cast(shift, DType::i64), extent), extent));
}

inline Var one_hot(const Var& labels, i64 classes) {
  return cast(equal(unsqueeze(cast(labels, DType::i64), labels.rank()), iota(classes)), DType::i32);
}

enum class Border : std::uint8_t { reflect, replicate, circular };

/// `pairs` as for `pad`.
inline Var pad_from_inside(Var x, const Ints& pairs, Border border) {
  for (int i = 0; i < pairs.size(); i += 2) {
    if (pairs[i] == 0 && pairs[i + 1] == 0) continue;
    const int axis = x.rank() - 1 - i / 2;
    const i64 last = x.shape()[axis] - 1;
    const Var place = iota(last + 1 + pairs[i] + pairs[i + 1]) - pairs[i];
    switch (border) {
      case Border::reflect: x = take(x, axis, last - abs(last - abs(place))); break;
      case Border::replicate: x = take(x, axis, minimum(maximum(place, 0), last)); break;
      case Border::circular: x = take(x, axis, mod(place, last + 1)); break;
    }
  }
  return x;
}

/// Resizes one axis, with PyTorch's choice of source pixels.
inline Var resize_nearest(const Var& x, i64 axis, i64 size) {
  const i64 extent = x.shape()[axis];
  const float scale = static_cast<float>(extent) / static_cast<float>(size);
  return size == extent ? x : take(x, axis, minimum(cast(iota(size) * scale, DType::i32), extent - 1));
}

inline Var resize_linear(const Var& x, i64 axis, i64 size) {
  const i64 extent = x.shape()[axis];
  if (size == extent) return x;
  // The centre of output pixel i lies at ((2i + 1) * extent - size) / (2 * size), kept as an exact fraction.
  const Var numerator = maximum((iota(size, DType::i64) * 2 + 1) * extent - size, 0);
  const Var left = binary(Op::div, numerator, 2 * size);
  const Var weight = along(cast(numerator - left * (2 * size), x.dtype()) / (2 * size), axis, x.rank());
  return take(x, axis, left) * (1 - weight) + take(x, axis, minimum(left + 1, extent - 1)) * weight;
}

/// Averages one axis down to `size` stretches, which may overlap.
inline Var adaptive_average(const Var& x, i64 axis, i64 size) {
  const i64 extent = x.shape()[axis];
  if (extent % size == 0)
    return mean(reshape(x, x.shape().with(axis, extent / size).inserting(axis, size)), {axis + 1}, false);
  const i64 longest = ceil_div(extent, size) + 1;
  const Var stretch = reshape(iota(size, DType::i64), {size, 1});
  const Var start = binary(Op::div, stretch * extent, size);
  const Var end = binary(Op::div, (stretch + 1) * extent + (size - 1), size);
  const Var places = start + iota(longest);
  const Var terms = take(x, axis, flatten(where(places < end, places, -1)));
  const Var totals = sum(reshape(terms, x.shape().with(axis, longest).inserting(axis, size)), {axis + 1}, false);
  return totals / along(flatten(end - start), axis, x.rank());
}

}  // namespace tinygrad::detail::ops

// ---- tinygrad/tensor/expression.hpp ----

// Expression templates. An operation is a struct with a `syntax`, a constexpr shape `rule` and a `lower` function;
// `build` checks a call of it and makes a node. Lowering a node calls plain functions, so templates end here.

#include <boost/hana/basic_tuple.hpp>
#include <boost/hana/unpack.hpp>
#include <cstdint>
#include <initializer_list>
#include <type_traits>
#include <utility>
#include <vector>

// ---- tinygrad/tensor/signature.hpp ----

// A call's arguments as plain data, which shape rules read at compile time and lowerings again at run time.

#include <algorithm>
#include <initializer_list>
#include <span>

// ---- tinygrad/tensor/tags.hpp ----

// Tags: the compile-time arguments that decide shapes. Each is an empty value whose type describes it as plain data.

#include <algorithm>
#include <cstddef>
#include <string_view>

// ---- tinygrad/tensor/element.hpp ----

// The C++ types that tensors hold, and their run-time names.

#include <cstddef>
#include <cstdint>
#include <tuple>
#include <type_traits>

// ---- tinygrad/base/half.hpp ----

// The 16-bit float types as the host sees them: storage that converts to and from `float`.

#include <bit>
#include <cstdint>

namespace tinygrad {

/// IEEE 754 binary16. Conversion rounds to the nearest value, ties to even.
struct half {
  std::uint16_t bits = 0;

  constexpr half() = default;
  constexpr half(float value) {
    const auto word = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t size = word & 0x7fffffff;
    std::uint32_t rounded = 0;
    if (size >= 0x47800000) {
      rounded = size > 0x7f800000 ? 0x7e00 : 0x7c00;
    } else if (size < 0x38800000) {  // At 0.5 a float's last bit is worth one subnormal step.
      rounded = std::bit_cast<std::uint32_t>(std::bit_cast<float>(size) + 0.5F) - 0x3f000000;
    } else {
      rounded = (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
    }
    bits = static_cast<std::uint16_t>(rounded | (word >> 16 & 0x8000));
  }

  constexpr operator float() const {
    const std::uint32_t size = bits & 0x7fffU;
    const std::uint32_t normal = (size << 13) + (size >= 0x7c00 ? 0x70000000U : 0x38000000U);
    const float magnitude = size < 0x400 ? static_cast<float>(size) * 0x1p-24F : std::bit_cast<float>(normal);
    return std::bit_cast<float>(std::bit_cast<std::uint32_t>(magnitude) | (bits & 0x8000U) << 16);
  }
};

/// The upper half of a `float`. Conversion rounds to the nearest value, ties to even.
struct bfloat16 {
  std::uint16_t bits = 0;

  constexpr bfloat16() = default;
  constexpr bfloat16(float value) {
    const auto word = std::bit_cast<std::uint32_t>(value);
    const bool is_nan = (word & 0x7fffffff) > 0x7f800000;
    bits = static_cast<std::uint16_t>(is_nan ? 0x7fc0 : (word + 0x7fff + (word >> 16 & 1)) >> 16);
  }

  constexpr operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }
};

}  // namespace tinygrad

namespace tinygrad::detail {

/// In the order of DType.
using ElementTypes = std::tuple<bool, std::int8_t, std::int16_t, std::int32_t, std::int64_t, std::uint8_t,
                                std::uint16_t, std::uint32_t, std::uint64_t, half, bfloat16, float, double>;

template <DType type>
using ElementOf = std::tuple_element_t<static_cast<std::size_t>(type), ElementTypes>;

template <class T>
concept NarrowFloat = std::is_same_v<T, half> || std::is_same_v<T, bfloat16>;

/// A C++ number.
template <class T>
concept Scalar = std::is_arithmetic_v<T> || NarrowFloat<T>;

template <Scalar T>
constexpr DType dtype_of() {
  if (NarrowFloat<T>) return std::is_same_v<T, half> ? DType::f16 : DType::bf16;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? DType::f32 : DType::f64;
  return std::is_same_v<T, bool> ? DType::boolean : integer_of(sizeof(T), std::is_signed_v<T>);
}

template <class T>
concept Element = Scalar<T> && std::is_same_v < T,
        ElementOf < dtype_of<T>()
>> ;

/// Whether a value keeps its kind in `to`: floats are never silently cut to integers, nor integers to bools.
constexpr bool converts_to(DType from, DType to) { return info(from).category <= info(to).category; }

template <Scalar T>
constexpr Number number_from(T value) {
  if constexpr (NarrowFloat<T>) {
    return static_cast<float>(value);
  } else {
    return value;
  }
}

}  // namespace tinygrad::detail

namespace tinygrad {
namespace detail {

// clang-format off
enum class Key : std::uint8_t {
  absent, unknown, tensor, number, label_smoothing,
  axis, shape, dtype, keepdim, correction, descending, top, diagonal, repeats, channels_last,
  slice, length, parts, sizes, classes, pattern, given,
  kernel, stride, padding, output_padding, dilation, groups, ceil_mode, border, interpolation,
  causal, reduction, exclude_self, no_bias, no_running_stats,
};
// clang-format on

/// What is known of one argument at compile time. A tensor's values are its shape.
struct Argument {
  Key key = Key::absent;
  Ints values = {};
  DType dtype = DType::f32;
  std::string_view text = {};
};

/// A string literal as a template argument.
template <std::size_t Size>
struct Text {
  char letters[Size] = {};

  constexpr Text(const char (&literal)[Size]) { std::copy_n(literal, Size, letters); }
  [[nodiscard]] constexpr std::string_view view() const { return {letters, Size - 1}; }
};

namespace tag {

template <Key key, i64... Values>
struct Tag {
  static constexpr Argument argument{key, {Values...}};
};

// The first value of a slice says which kind it is.
inline constexpr i64 whole_axis = 0;
inline constexpr i64 one_position = 1;
inline constexpr i64 some_positions = 2;

// The values of a `border`, an `interpolation` and a `reduction`.
enum Border : i64 { mirrored, repeated, wrapped };
enum Interpolation : i64 { stepwise, linear };
enum Combination : i64 { each, total, average, product, greatest, least };

// clang-format off
/// Stands where an optional argument or member is left out.
struct absent : Tag<Key::absent> {};
template <i64... V> struct axis : Tag<Key::axis, V...> {};
template <i64... V> struct shape : Tag<Key::shape, V...> {};
template <i64... V> struct sizes : Tag<Key::sizes, V...> {};
template <i64... V> struct kernel : Tag<Key::kernel, V...> {};
template <i64... V> struct stride : Tag<Key::stride, V...> {};
template <i64... V> struct padding : Tag<Key::padding, V...> {};
template <i64... V> struct output_padding : Tag<Key::output_padding, V...> {};
template <i64... V> struct dilation : Tag<Key::dilation, V...> {};
template <i64... V> struct range : Tag<Key::slice, some_positions, V...> {};
template <i64 V> struct at : Tag<Key::slice, one_position, V> {};
template <i64 V> struct groups : Tag<Key::groups, V> {};
template <i64 V> struct correction : Tag<Key::correction, V> {};
template <i64 V> struct top : Tag<Key::top, V> {};
template <i64 V> struct diagonal : Tag<Key::diagonal, V> {};
template <i64 V> struct repeats : Tag<Key::repeats, V> {};
template <i64 V> struct length : Tag<Key::length, V> {};
template <i64 V> struct parts : Tag<Key::parts, V> {};
template <i64 V> struct classes : Tag<Key::classes, V> {};
template <Combination V> struct reduction : Tag<Key::reduction, V> {};
struct all : Tag<Key::slice, whole_axis> {};
struct keepdim : Tag<Key::keepdim> {};
struct descending : Tag<Key::descending> {};
struct channels_last : Tag<Key::channels_last> {};
struct ceil_mode : Tag<Key::ceil_mode> {};
struct causal : Tag<Key::causal> {};
struct exclude_self : Tag<Key::exclude_self> {};
struct no_bias : Tag<Key::no_bias> {};
struct no_running_stats : Tag<Key::no_running_stats> {};
struct reflect : Tag<Key::border, mirrored> {};
struct replicate : Tag<Key::border, repeated> {};
struct circular : Tag<Key::border, wrapped> {};
struct nearest : Tag<Key::interpolation, stepwise> {};
struct bilinear : Tag<Key::interpolation, linear> {};
// clang-format on

template <Element T>
struct dtype {
  static constexpr Argument argument{.key = Key::dtype, .dtype = dtype_of<T>()};
};

template <Text Pattern>
struct pattern {
  static constexpr Argument argument{.key = Key::pattern, .text = Pattern.view()};
};

template <Text Name, i64 Extent>
struct given {
  static constexpr Argument argument{.key = Key::given, .values = {Extent}, .text = Name.view()};
};

}  // namespace tag
}  // namespace detail

// clang-format off
template <std::int64_t... Axes> inline constexpr detail::tag::axis<Axes...> axis{};
template <std::int64_t... Extents> inline constexpr detail::tag::shape<Extents...> shape{};
template <std::int64_t... Extents> inline constexpr detail::tag::sizes<Extents...> sizes{};
template <std::int64_t... Taps> inline constexpr detail::tag::kernel<Taps...> kernel{};
template <std::int64_t... Steps> inline constexpr detail::tag::stride<Steps...> stride{};
template <std::int64_t... Widths> inline constexpr detail::tag::padding<Widths...> padding{};
template <std::int64_t... Widths> inline constexpr detail::tag::output_padding<Widths...> output_padding{};
template <std::int64_t... Steps> inline constexpr detail::tag::dilation<Steps...> dilation{};
template <std::int64_t... StartStopStep> inline constexpr detail::tag::range<StartStopStep...> range{};
template <std::int64_t Position> inline constexpr detail::tag::at<Position> at{};
template <std::int64_t Count> inline constexpr detail::tag::groups<Count> groups{};
template <std::int64_t Count> inline constexpr detail::tag::correction<Count> correction{};
template <std::int64_t Count> inline constexpr detail::tag::top<Count> top{};
template <std::int64_t Offset> inline constexpr detail::tag::diagonal<Offset> diagonal{};
template <std::int64_t Count> inline constexpr detail::tag::repeats<Count> repeats{};
template <std::int64_t Count> inline constexpr detail::tag::length<Count> length{};
template <std::int64_t Count> inline constexpr detail::tag::parts<Count> parts{};
template <std::int64_t Count> inline constexpr detail::tag::classes<Count> classes{};
template <class T> inline constexpr detail::tag::dtype<T> dtype{};
template <detail::Text Pattern> inline constexpr detail::tag::pattern<Pattern> pattern{};
template <detail::Text Name, std::int64_t Extent> inline constexpr detail::tag::given<Name, Extent> given{};
// clang-format on

inline constexpr detail::tag::all all{};
inline constexpr detail::tag::keepdim keepdim{};
inline constexpr detail::tag::descending descending{};
inline constexpr detail::tag::channels_last channels_last{};
inline constexpr detail::tag::ceil_mode ceil_mode{};
inline constexpr detail::tag::causal causal{};
inline constexpr detail::tag::exclude_self exclude_self{};
inline constexpr detail::tag::no_bias no_bias{};
inline constexpr detail::tag::no_running_stats no_running_stats{};
inline constexpr detail::tag::reflect reflect{};
inline constexpr detail::tag::replicate replicate{};
inline constexpr detail::tag::circular circular{};
inline constexpr detail::tag::nearest nearest{};
inline constexpr detail::tag::bilinear bilinear{};

/// Losses take `none`, `sum` and `mean`; `scatter_reduce` takes all but `none`.
namespace reduction {
inline constexpr detail::tag::reduction<detail::tag::each> none{};
inline constexpr detail::tag::reduction<detail::tag::total> sum{};
inline constexpr detail::tag::reduction<detail::tag::average> mean{};
inline constexpr detail::tag::reduction<detail::tag::product> prod{};
inline constexpr detail::tag::reduction<detail::tag::greatest> max{};
inline constexpr detail::tag::reduction<detail::tag::least> min{};
}  // namespace reduction

/// An option of `cross_entropy`: the share of each target that is spread evenly over all classes.
struct label_smoothing {
  static constexpr detail::Argument argument{.key = detail::Key::label_smoothing};

  explicit constexpr label_smoothing(double amount) : share(amount) {}
  double share;
};

}  // namespace tinygrad

namespace tinygrad::detail {

/// These names are what a compile error says.
enum class Problem : std::uint8_t {
  none,
  unexpected_argument,
  repeated_tag,
  missing_tag,
  wrong_number_of_values_in_tag,
  tag_value_out_of_range,
  axis_out_of_range,
  repeated_axis,
  axis_is_empty,
  wrong_number_of_axes,
  needs_one_element,
  shapes_do_not_broadcast,
  shapes_differ,
  types_differ,
  element_counts_differ,
  inner_extents_differ,
  channels_differ,
  groups_do_not_divide_channels,
  window_does_not_fit,
  slice_does_not_fit,
  needs_floats,
  needs_integers,
  needs_integers_or_bools,
  needs_numbers_not_bools,
  element_sizes_differ,
  would_lose_values_without_cast,
  malformed_pattern,
  pattern_does_not_fit_shape,
  expressions_cannot_be_assigned_to,
};

/// The result of a shape rule. After a problem it is still the best guess, so that one mistake gives one error.
struct Outcome {
  DType dtype = DType::f32;
  Ints shape = {};
  Problem problem = Problem::none;

  /// Keeps the first problem.
  [[nodiscard]] constexpr Outcome needs(bool holds, Problem otherwise) const {
    return {dtype, shape, problem != Problem::none || holds ? problem : otherwise};
  }
  [[nodiscard]] constexpr Outcome as(DType type) const { return {type, shape, problem}; }
  [[nodiscard]] constexpr Outcome shaped(const Ints& extents) const { return {dtype, extents, problem}; }
};

class Keys {
 public:
  constexpr Keys(std::initializer_list<Key> keys = {}) {
    for (const Key key : keys) bits_ |= u64{1} << static_cast<int>(key);
  }
  [[nodiscard]] constexpr bool contains(Key key) const { return (bits_ >> static_cast<int>(key) & 1) != 0; }

 private:
  u64 bits_ = 0;
};

/// What an operation takes. It is checked before the operation's own rule.
struct Syntax {
  static constexpr int any = 1 << 20;

  Keys required = {};
  Keys optional = {};
  int operands = 1;    ///< at most
  int rank = 0;        ///< of the first operand, at least
  int axes = 1;        ///< in an `axis` tag, at most
  int new_axes = 0;    ///< an `axis` tag counts the axes of a result with this many more
  bool eager = false;  ///< joins the graph where it is written, as it has effects or is too costly to lower twice
};

class Signature {
 public:
  constexpr explicit Signature(std::span<const Argument> list) : arguments(list) {}

  [[nodiscard]] constexpr int count(Key key) const {
    int found = 0;
    for (const Argument& argument : arguments) found += argument.key == key ? 1 : 0;
    return found;
  }
  [[nodiscard]] constexpr bool has(Key key) const { return count(key) > 0; }

  [[nodiscard]] constexpr const Argument& find(Key key) const {
    for (const Argument& argument : arguments) {
      if (argument.key == key) return argument;
    }
    return missing;
  }
  [[nodiscard]] constexpr Ints values(Key key, const Ints& fallback = {}) const {
    return has(key) ? find(key).values : fallback;
  }
  [[nodiscard]] constexpr i64 value(Key key, i64 fallback = 0) const { return values(key, {fallback})[0]; }
  [[nodiscard]] constexpr DType chosen_dtype(DType fallback = DType::f32) const {
    return has(Key::dtype) ? find(Key::dtype).dtype : fallback;
  }

  // Operands are the tensors and numbers, in order.
  [[nodiscard]] constexpr int operands() const { return count(Key::tensor) + count(Key::number); }
  [[nodiscard]] constexpr const Argument& operand(int position) const {
    for (const Argument& argument : arguments) {
      if ((argument.key == Key::tensor || argument.key == Key::number) && position-- == 0) return argument;
    }
    return missing;
  }
  [[nodiscard]] constexpr const Ints& shape(int position = 0) const { return operand(position).values; }
  [[nodiscard]] constexpr DType dtype(int position = 0) const { return operand(position).dtype; }
  [[nodiscard]] constexpr int rank(int position = 0) const { return shape(position).size(); }
  [[nodiscard]] constexpr bool is_number(int position) const { return operand(position).key == Key::number; }
  [[nodiscard]] constexpr Outcome like(int position = 0) const { return {dtype(position), shape(position)}; }

  /// The type that operands `first` to `last` mix to.
  [[nodiscard]] constexpr DType promoted(int first = 0, int last = Syntax::any) const {
    Promotion mixed;
    for (int i = first; i <= last && i < operands(); ++i)
      mixed = mixed.with(Promotion::of(dtype(i), rank(i), is_number(i)));
    return mixed.dtype;
  }

  /// Counted from the front. One out of range, which is reported anyway, becomes the nearest.
  [[nodiscard]] constexpr Ints axes(const Ints& fallback, int new_axes = 0) const {
    const i64 count = rank() + new_axes;
    Ints list = values(Key::axis, fallback);
    for (i64& each : list) each = std::max<i64>(std::min(each < 0 ? each + count : each, count - 1), 0);
    return list;
  }
  /// By default all.
  [[nodiscard]] constexpr Ints axes() const { return axes(row_major(rank())); }
  [[nodiscard]] constexpr i64 axis(i64 fallback = 0, int new_axes = 0) const { return axes({fallback}, new_axes)[0]; }

  [[nodiscard]] constexpr Problem misuse_of(const Syntax& syntax) const {
    constexpr Keys unlimited{Key::absent, Key::tensor, Key::number, Key::slice, Key::given};
    for (const Argument& argument : arguments) {
      const Key key = argument.key;
      const bool known = syntax.required.contains(key) || syntax.optional.contains(key);
      if (!known && !Keys{Key::absent, Key::tensor, Key::number}.contains(key)) return Problem::unexpected_argument;
      if (count(key) > 1 && !unlimited.contains(key)) return Problem::repeated_tag;
    }
    if (operands() > syntax.operands) return Problem::unexpected_argument;
    if (!is_complete(syntax)) return rank() < syntax.rank ? Problem::wrong_number_of_axes : Problem::missing_tag;
    return has(Key::axis) ? misuse_of_axes(syntax) : Problem::none;
  }

  /// Whether a rule has what it relies on.
  [[nodiscard]] constexpr bool is_complete(const Syntax& syntax) const {
    for (int key = 0; key <= static_cast<int>(Key::no_running_stats); ++key) {
      if (syntax.required.contains(static_cast<Key>(key)) && !has(static_cast<Key>(key))) return false;
    }
    return rank() >= syntax.rank;
  }

  std::span<const Argument> arguments;

 private:
  static constexpr Argument missing{};

  [[nodiscard]] constexpr Problem misuse_of_axes(const Syntax& syntax) const {
    const Ints written = values(Key::axis);
    const Ints counted = axes({}, syntax.new_axes);
    const int count = rank() + syntax.new_axes;
    if (written.size() > syntax.axes || (written.empty() && syntax.axes != Syntax::any)) {
      return Problem::wrong_number_of_values_in_tag;
    }
    for (int i = 0; i < written.size(); ++i) {
      if (written[i] < -count || written[i] >= count) return Problem::axis_out_of_range;
      if (counted.find(counted[i]) < i) return Problem::repeated_axis;
    }
    return Problem::none;
  }
};

using ShapeRule = Outcome (*)(const Signature&);

constexpr Outcome outcome_of(const Signature& call, const Syntax& syntax, ShapeRule rule) {
  Outcome outcome = call.is_complete(syntax) ? rule(call) : call.like();
  for (i64& extent : outcome.shape) {
    if (extent < 0 && outcome.problem == Problem::none) outcome.problem = Problem::tag_value_out_of_range;
    extent = extent < 0 ? 1 : extent;
  }
  const Problem misuse = call.misuse_of(syntax);
  return {outcome.dtype, outcome.shape, misuse != Problem::none ? misuse : outcome.problem};
}

/// `wanted` with its -1, if it has one, replaced so that it has `count` elements.
constexpr Outcome with_elements(Outcome wanted, i64 count) {
  if (const int open = wanted.shape.find(-1); open >= 0) {
    const i64 known = wanted.shape.erasing(open).product();
    wanted = wanted.needs(known > 0, Problem::tag_value_out_of_range);
    wanted.shape[open] = known > 0 ? count / known : 1;
  }
  return wanted.needs(wanted.shape.product() == count, Problem::element_counts_differ);
}

// Rules that many operations share.
constexpr Outcome unchanged(const Signature& call) { return call.like(); }
constexpr Outcome as_floats(const Signature& call) { return call.like().as(float_for(call.dtype())); }

}  // namespace tinygrad::detail

namespace tinygrad {

template <class T, std::int64_t... Dims>
class Tensor;

/// Tensors and expressions.
template <class E>
concept Expr = requires {
  typename std::remove_cvref_t<E>::tinygrad_tensor;
};

/// The tensor with the element type and shape of `E`.
template <class E>
using TensorOf = typename std::remove_cvref_t<E>::tinygrad_tensor;

namespace detail {

template <class T>
concept TensorOrNumber = Expr<T> || Scalar<T>;

template <class T>
concept TensorHandle = Expr<T> && std::is_same_v<T, TensorOf<T>>;

/// Never defined: only an incomplete type puts the operation and the shapes on every compiler's `error:` line.
template <class Operation, Problem problem, class... Arguments>
struct mistake;

template <class Mistake>
struct Report {
  static_assert(sizeof(Mistake) > 0);  // NOLINT(bugprone-sizeof-expression)
};

struct AlreadyReported {};

/// An operation whose mistakes follow from one that has been reported.
template <class Operation>
struct Quiet : Operation, AlreadyReported {};

template <class Operation, Problem problem, class... Arguments>
constexpr void report() {
  if constexpr (problem != Problem::none) {
    if constexpr (!std::is_base_of_v<AlreadyReported, Operation>) {
      [[maybe_unused]] const Report<mistake<Operation, problem, Arguments...>> here{};
    }
  }
}

/// `value` as elements of `type`. A number that an integer type cannot hold throws, but as in PyTorch a small negative
/// one wraps around in an unsigned type.
TINYGRAD_OUTLINE inline Var stored_as(const char* operation, const Var& value, DType type) {
  if (!value.weak || !is_integer(type)) return ops::cast(value, type);
  const Number number = ops::number_of(value);
  if (is_float(number.dtype)) {
    const bool fits = !number.is_nan() && number.real() >= static_cast<double>(lowest_integer(type)) &&
                      number.real() < static_cast<double>(highest_integer(type)) + 1;
    if (!fits) fail(operation, number.real(), " does not fit in ", type);
  } else if (number.dtype == DType::u64) {
    if (!number.fits(type)) fail(operation, static_cast<u64>(number.bits), " does not fit in ", type);
  } else if (!number.fits(number.bits < 0 ? integer_of(bytes_of(type), true) : type)) {
    fail(operation, number.bits, " does not fit in ", type);
  }
  return ops::cast(value, type);
}

/// What a lowering is given.
class Call : public Signature {
 public:
  Call(const Signature& signature, const Outcome& outcome, std::initializer_list<Var> values)
      : Signature(signature), result(outcome) {
    const Argument* argument = arguments.data();
    for (const Var& each : values) {
      if (each) (argument->key == Key::label_smoothing ? smoothing : x.emplace_back()) = each;
      ++argument;
    }
  }

  /// Nothing if the operand was left out.
  Var operator[](int position) const { return position < count_of(x) ? item(x, position) : Var(); }

  /// The same, in the type that the result is computed in.
  [[nodiscard]] Var working(int position = 0) const {
    return position < count_of(x) ? ops::cast(item(x, position), computed_as(result.dtype)) : Var();
  }

  const Outcome& result;
  std::vector<Var> x;
  Var smoothing;
};

struct Recipe {
  Signature signature;
  Outcome outcome;
  Var (*lower)(const Call&);
};

/// `values` has one item for each argument, empty for a tag.
TINYGRAD_OUTLINE inline Var lower(const Recipe& recipe, bool no_grad, std::initializer_list<Var> values) {
  const Override as_when_written(thread_context().no_grad, no_grad);
  const Var result =
      ops::unshared(ops::cast(recipe.lower(Call(recipe.signature, recipe.outcome, values)), recipe.outcome.dtype));
  ensure(result.shape() == recipe.outcome.shape, "an operation gives the shape that its rule promised");
  return no_grad ? detach(result) : result;
}

// Argument-dependent lookup from users' code searches this namespace, so it has no functions.
namespace typed {

template <class Self, class Result>
class Operations;

/// The way into tensors and expressions for the rest of the library.
struct Access {
  template <class E>
  static Var lower(const E& x) {
    return x.lower();
  }
  template <class E>
  static constexpr int nodes = E::nodes;
  template <class Handle>
  static const Ref<Cell>& cell(const Handle& x) {
    return x.cell_;
  }
  template <class Handle>
  static Handle handle(Ref<Cell> cell) {
    return Handle(std::move(cell));
  }
};

/// An operand that is already in the graph, with its value of that moment.
struct Leaf {
  static constexpr int nodes = 1;
  [[nodiscard]] Var lower() const { return value; }
  Var value;
};

struct NoOperand {
  static constexpr int nodes = 0;
  static Var lower() { return {}; }
};

template <class T>
struct Describe {
  static constexpr Argument argument = [] {
    if constexpr (Scalar<T>) return Argument{.key = Key::number, .dtype = dtype_of<T>()};
    if constexpr (std::is_base_of_v<tag::Tag<Key::absent>, T>) return Argument{};
    if constexpr (requires { T::argument.key; }) return T::argument;
    return Argument{Key::unknown};
  }();
};

template <class T, i64... Dims>
struct Describe<Tensor<T, Dims...>> {
  static constexpr Argument argument{Key::tensor, {Dims...}, dtype_of<T>()};
};

/// One call of `Operation`, keyed by tensor types rather than expression types so that many expressions share it.
template <class Operation, class... Arguments>
struct Checked {
  static constexpr Argument arguments[] = {Describe<Arguments>::argument..., {}};
  static constexpr Outcome outcome = outcome_of(Signature(arguments), Operation::syntax, Operation::rule);
};

template <class Operation, class... Arguments>
struct Plan : Checked<Operation, Arguments...> {
  static constexpr Recipe recipe{Signature(Plan::arguments), Plan::outcome, Operation::lower};
};

/// Stands for the plan of an expression that is already in the graph.
struct Recorded;

struct assignment {};

template <class Result, class How, class... Held>
class Expression : public Operations<Expression<Result, How, Held...>, Result> {
 public:
  explicit Expression(Held... operands) : operands_(std::move(operands)...) {}
  Expression(const Expression&) = default;
  Expression(Expression&&) noexcept = default;
  ~Expression() = default;

  /// There are no views: a slice that could be assigned to would leave its tensor unchanged.
  template <class Source>
  void operator=(const Source& source) const {  // NOLINT(misc-unconventional-assign-operator)
    assign(source);
  }
  template <class Source>
  void assign(const Source& /*source*/) const {
    report<std::conditional_t<true, assignment, Source>, Problem::expressions_cannot_be_assigned_to, Result>();
  }

 private:
  friend Access;
  static constexpr int nodes = (std::is_same_v<How, Recorded> ? 0 : 1) + (0 + ... + Access::nodes<Held>);

  [[nodiscard]] Var lower() const {
    return boost::hana::unpack(operands_, [&](const Held&... operands) {
      if constexpr (std::is_same_v<How, Recorded>) {
        return Access::lower(operands...);
      } else {
        return detail::lower(How::recipe, no_grad_, {Access::lower(operands)...});
      }
    });
  }

  boost::hana::basic_tuple<Held...> operands_;
  bool no_grad_ = thread_context().no_grad;
};

template <class T>
struct Shown {
  using type = T;
};

template <Expr E>
struct Shown<E> {
  using type = TensorOf<E>;
};

}  // namespace typed

/// How an argument appears in a plan and in an error.
template <class T>
using Shown = typename typed::Shown<T>::type;

/// Going through this makes Clang's errors show the extents, and not the expressions that gave them.
template <class T, i64... Dims>
struct Spelled {
  using type = Tensor<T, Dims...>;
};

// GCC 12 crashes on the partial specialisation that would do this.
template <class Source, int... Axes>
auto tensor_with_outcome(std::integer_sequence<int, Axes...>) ->
    typename Spelled<ElementOf<Source::outcome.dtype>, Source::outcome.shape[Axes]...>::type;

template <class Source>
using TensorFor =
    decltype(tensor_with_outcome<Source>(std::make_integer_sequence<int, Source::outcome.shape.size()>{}));

template <class T>
Var var_of(const T& x) {
  if constexpr (Expr<T>) {
    return typed::Access::lower(x);
  } else if constexpr (Scalar<T>) {
    return ops::number(number_from(x));
  } else if constexpr (std::is_same_v<T, label_smoothing>) {
    return ops::number(x.share);
  } else {
    return {};
  }
}

template <class Handle>
const Ref<Cell>& cell_of(const Handle& x) {
  return typed::Access::cell(x);
}

/// A new tensor, of a type that the caller knows to be right.
template <class Handle>
Handle tensor_of(const Var& x) {
  return typed::Access::handle<Handle>(make_cell(x));
}

/// `x` as an expression that is lowered once, however often it is used.
template <Expr E>
auto recorded(const E& x) {
  return typed::Expression<TensorOf<E>, typed::Recorded, typed::Leaf>({var_of(x)});
}

/// What a node keeps of an argument. Without a limit on size, the type of `h + f(h)` would double with each layer.
template <class T>
auto held(const T& x) {
  constexpr int most_nodes = 8;
  if constexpr (!TensorOrNumber<T> && !std::is_same_v<T, label_smoothing>) {
    return typed::NoOperand{};
  } else if constexpr (!Expr<T> || TensorHandle<T>) {
    return typed::Leaf{var_of(x)};
  } else if constexpr (typed::Access::nodes<T> == 1 || typed::Access::nodes<T> >= most_nodes) {
    return typed::Leaf{var_of(x)};
  } else {
    return x;
  }
}

/// Reports a mistake in a call, if there is one, and gives its outcome.
template <class Operation, class... Arguments>
constexpr auto check() {
  using Checked = typed::Checked<Operation, Shown<Arguments>...>;
  report<Operation, Checked::outcome.problem, Shown<Arguments>...>();
  return Checked{};
}

template <class Operation, class... Arguments>
auto build(const Arguments&... arguments) {
  using Plan = typed::Plan<Operation, Shown<Arguments>...>;
  report<Operation, Plan::outcome.problem, Shown<Arguments>...>();
  if constexpr (Operation::syntax.eager) {
    return typed::Expression<TensorFor<Plan>, typed::Recorded, typed::Leaf>(
        {lower(Plan::recipe, thread_context().no_grad, {var_of(arguments)...})});
  } else {
    return typed::Expression<TensorFor<Plan>, Plan, decltype(held(arguments))...>{held(arguments)...};
  }
}

/// The same as a tensor.
template <class Operation, class... Arguments>
auto build_tensor(const Arguments&... arguments) {
  const auto expression = build<Operation>(arguments...);
  return tensor_of<TensorOf<decltype(expression)>>(var_of(expression));
}

}  // namespace detail
}  // namespace tinygrad

namespace tinygrad::detail {

/// Whether `part` has the rank of `whole`, and is no larger on any axis but `exempt`.
constexpr bool lies_within(const Ints& part, const Ints& whole, i64 exempt) {
  bool within = part.size() == whole.size();
  for (int i = 0; within && i < part.size(); ++i) within = i == exempt || part[i] <= whole[i];
  return within;
}

/// The second operand, counted from the front of the chosen axis.
inline Var checked_indices(const char* operation, const Call& call) {
  const i64 extent = call.shape()[call.axis()];
  check_indices(operation, call[1], -extent, extent);
  return ops::from_end(call[1], extent);
}

namespace op {

struct subscript {
  static constexpr Syntax syntax{.operands = 2, .rank = 1, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    return call.like()
        .shaped(call.shape(1) + call.shape().slice(1))
        .needs(is_integer(call.dtype(1)), Problem::needs_integers);
  }
  static Var lower(const Call& call) { return ops::rows(call[0], checked_indices("operator[]", call)); }
};

struct gather {
  static constexpr Syntax syntax{.required = {Key::axis}, .operands = 2, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    return call.like()
        .shaped(call.shape(1))
        .needs(is_integer(call.dtype(1)), Problem::needs_integers)
        .needs(lies_within(call.shape(1), call.shape(), call.axis()), Problem::shapes_differ);
  }
  static Var lower(const Call& call) { return ops::gather(call[0], call.axis(), checked_indices("gather", call)); }
};

struct scatter {
  static constexpr Syntax syntax{.required = {Key::axis}, .operands = 3, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    return gather::rule(call)
        .shaped(call.shape())
        .needs(call.rank(2) == 0 || lies_within(call.shape(1), call.shape(2), -1), Problem::shapes_differ)
        .needs(converts_to(call.dtype(2), call.dtype()), Problem::would_lose_values_without_cast);
  }
  static Var lower(const Call& call) {
    return ops::scatter(Op::where, call[0], call.axis(), checked_indices("scatter", call), updates(call));
  }

  /// The corner of the source that the indices cover.
  static Var updates(const Call& call) {
    Var source = stored_as("scatter", call[2], call.dtype());
    for (int i = 0; i < call.rank(2); ++i) source = ops::slice(source, i, 0, call.shape(1)[i]);
    return ops::expand(source, call.shape(1));
  }
};

struct scatter_add : scatter {
  static Var lower(const Call& call) {
    return ops::scatter(Op::add, call[0], call.axis(), checked_indices("scatter_add", call), updates(call));
  }
};

struct scatter_reduce : scatter {
  static constexpr Syntax syntax{
      .required = {Key::axis, Key::reduction}, .optional = {Key::exclude_self}, .operands = 3, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    return scatter::rule(call)
        .needs(call.value(Key::reduction) != tag::each, Problem::tag_value_out_of_range)
        .needs(call.dtype() != DType::boolean, Problem::needs_numbers_not_bools);
  }
  static Var lower(const Call& call) {
    constexpr Op combiners[] = {Op::where, Op::add, Op::add, Op::mul, Op::max, Op::min};  // by tag::Combination
    const Var indices = checked_indices("scatter_reduce", call);
    const auto combined = [&](const Var& base, const Var& source) {
      const Op combiner = combiners[call.value(Key::reduction)];
      const Var neutral = ops::full(source.shape(), ops::literal(identity_of(combiner, base.dtype())), base.dtype());
      const Var start =
          call.has(Key::exclude_self) ? ops::scatter(Op::where, base, call.axis(), indices, neutral) : base;
      return ops::scatter(combiner, start, call.axis(), indices, source);
    };
    Var total = combined(call.working(), ops::cast(updates(call), computed_as(call.dtype())));
    if (call.value(Key::reduction) != tag::average) return total;
    const Var count = combined(ops::full(call.shape(), 1, DType::i32), ops::full(call.shape(1), 1, DType::i32));
    return is_float(call.dtype()) ? total / count : ops::floor_div(total, count);
  }
};

struct one_hot {
  static constexpr Syntax syntax{.required = {Key::classes}, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    return Outcome{DType::i32, call.shape() + call.values(Key::classes)}.needs(is_integer(call.dtype()),
                                                                               Problem::needs_integers);
  }
  static Var lower(const Call& call) {
    check_indices("one_hot", call[0], 0, call.value(Key::classes));
    return ops::one_hot(call[0], call.value(Key::classes));
  }
};

}  // namespace op

namespace typed {

/// A negative index counts from the end. One still out of range reads 0 and writes nothing.
template <class Self>
class IndexingMembers {
 public:
  /// The rows that `indices` name.
  auto operator[](const Expr auto& indices) const { return build<op::subscript>(self(), indices); }
  auto gather(auto along, const Expr auto& indices) const { return build<op::gather>(self(), along, indices); }
  /// Of updates to one element, the last along the axis wins; as in PyTorch, all of them get its gradient.
  auto scatter(auto along, const Expr auto& indices, const TensorOrNumber auto& source) const {
    return build<op::scatter>(self(), along, indices, source);
  }
  auto scatter_add(auto along, const Expr auto& indices, const TensorOrNumber auto& source) const {
    return build<op::scatter_add>(self(), along, indices, source);
  }
  /// Takes a `reduction::` tag. With `exclude_self`, an element that is written to loses its own value.
  auto scatter_reduce(auto along, const Expr auto& indices, const TensorOrNumber auto& source, auto... options) const {
    return build<op::scatter_reduce>(self(), along, indices, source, options...);
  }
  /// A new last axis of `classes<N>`. A label outside them gives all zeros.
  auto one_hot(auto... options) const { return build<op::one_hot>(self(), options...); }

 private:
  const Self& self() const { return static_cast<const Self&>(*this); }
};

}  // namespace typed
}  // namespace tinygrad::detail

// ---- tinygrad/tensor/losses.hpp ----

// Losses. Each takes `reduction::mean` (the default), `reduction::sum` or `reduction::none`.

// ---- tinygrad/ops/loss.hpp ----

// Losses, on float32 or float64.

// ---- tinygrad/ops/network.hpp ----

// Softmax, normalisation and attention, on float32 or float64, with gradients in closed form.

#include <cmath>

// ---- tinygrad/ops/contract.hpp ----

// Matrix products and einsum, as contractions over labelled axes.

#include <vector>

namespace tinygrad::detail::ops {

/// Narrow floats are multiplied, summed and returned as float32, so that a bias is added before rounding.
TINYGRAD_OUTLINE inline Var contract(const Var& a, const Var& b, const Contraction& contraction, const Ints& shape) {
  const DType common = promote(a.dtype(), b.dtype());
  const DType working = common == DType::boolean ? DType::i32 : computed_as(common);
  return primitive(Op::contract, working, shape, {cast(a, working), cast(b, working)}, encode(contraction));
}

/// A tensor with a label for each axis. An axis of extent 1 broadcasts against others with its label.
struct Labelled {
  Var tensor;
  Ints labels;
};

/// Sums the product over every label that is not in `wanted`. No label is repeated within an operand.
TINYGRAD_OUTLINE inline Var product(const Labelled& a, const Labelled& b, const Ints& wanted) {
  Ints labels = wanted;
  Contraction contraction{Ints::filled(wanted.size(), 1), {}};
  for (std::size_t side = 0; side < 2; ++side) {
    const Labelled& operand = side == 0 ? a : b;
    for (int axis = 0; axis < operand.labels.size(); ++axis) {
      const i64 extent = operand.tensor.shape()[axis];
      Subscript& subscript = contraction.subscripts[side].emplace_back();
      if (extent == 1) continue;
      if (!labels.contains(operand.labels[axis])) {
        labels.push_back(operand.labels[axis]);
        contraction.loops.push_back(1);
      }
      subscript.major = labels.find(operand.labels[axis]);
      contraction.loops[subscript.major] = extent;
    }
  }
  for (int loop = 0; loop < wanted.size(); ++loop) contraction.subscripts[Contraction::result].push_back({loop});
  return contract(a.tensor, b.tensor, contraction, contraction.loops.slice(0, wanted.size()));
}

/// With `b_transposed`, the last two axes of `b` are read the other way round.
TINYGRAD_OUTLINE inline Var matmul(const Var& a, const Var& b, bool b_transposed = false) {
  constexpr i64 m = 1;
  constexpr i64 k = 2;
  constexpr i64 n = 3;
  const auto batch = [](int rank) { return Ints::counting(2 - rank, 0); };
  const Ints rows = a.rank() > 1 ? Ints{m} : Ints{};
  const Ints columns = b.rank() > 1 ? Ints{n} : Ints{};
  return product({a, batch(a.rank()) + rows + Ints{k}},
                 {b, batch(b.rank()) + (b_transposed ? columns + Ints{k} : Ints{k} + columns)},
                 batch(std::max(a.rank(), b.rank())) + rows + columns);
}

/// Takes the diagonal wherever a label is repeated, and sums the axes whose labels are not in `needed`.
inline Labelled simplified(Labelled x, const Ints& needed) {
  for (int axis = 0; axis < x.labels.size(); ++axis) {
    const i64 label = x.labels[axis];
    const int first = x.labels.find(label);
    if (first < axis)
      return simplified({diagonal(x.tensor, first, axis, 0), x.labels.erasing(axis).erasing(first) + Ints{label}},
                        needed);
  }
  Ints unused;
  for (int axis = 0; axis < x.labels.size(); ++axis) {
    if (!needed.contains(x.labels[axis])) unused.push_back(axis);
  }
  return {reduce(Op::add, x.tensor, unused, false, computed_as(x.tensor.dtype())),
          reduced_shape(x.labels, unused, false)};
}

/// Contracts from left to right. The operands have one type.
inline Var einsum(const std::vector<Labelled>& operands, const Ints& wanted) {
  // Those of `labels` that the result or an operand from `first` on has.
  const auto still_needed = [&](const Ints& labels, std::size_t first, const Ints& also = {}) {
    Ints kept;
    for (const i64 label : labels) {
      bool needed = wanted.contains(label) || also.contains(label);
      for (std::size_t i = first; i < operands.size(); ++i) needed = needed || operands[i].labels.contains(label);
      if (needed && !kept.contains(label)) kept.push_back(label);
    }
    return kept;
  };
  Labelled total = simplified(operands[0], still_needed(operands[0].labels, 1));
  for (std::size_t i = 1; i < operands.size(); ++i) {
    const Labelled next = simplified(operands[i], still_needed(operands[i].labels, i + 1, total.labels));
    Ints kept = still_needed(total.labels, i + 1);
    for (const i64 label : still_needed(next.labels, i + 1)) {
      if (!kept.contains(label)) kept.push_back(label);
    }
    if (i + 1 == operands.size()) kept = wanted;
    total = {product(total, next, kept), kept};
  }
  Ints order;
  for (const i64 label : wanted) order.push_back(total.labels.find(label));
  return permute(total.tensor, order);
}

}  // namespace tinygrad::detail::ops

namespace tinygrad::detail::ops {

/// With `may_be_empty`, a row that is all -infinity gives zeros rather than NaN.
inline Var softmax(const Var& x, i64 axis, bool may_be_empty = false) {
  const Var peak = max(detach(x), {axis});
  const Var is_empty = may_be_empty ? equal(peak, -infinity) : Var(false);
  const Var weights = exp(detach(x) - where(is_empty, 0, peak));
  const auto gradient = [](const Backward& step) {
    return step.y * (step.dy - sum(step.dy * step.y, Ints(step.attributes)));
  };
  return with_gradient(weights * where(is_empty, 0, reciprocal(sum(weights, {axis}))), {x}, gradient, {axis});
}

inline Var log_softmax(const Var& x, i64 axis) {
  const Var shifted = detach(x) - max(detach(x), {axis});
  const auto gradient = [](const Backward& step) {
    return step.dy - exp(step.y) * sum(step.dy, Ints(step.attributes));
  };
  return with_gradient(shifted - log(sum(exp(shifted), {axis})), {x}, gradient, {axis});
}

/// The operands are x, epsilon, a scale and a shift. Where those two do not vary over the axes, as in batch
/// normalisation, the sums for their gradients are the two that the gradient of x needs.
inline Var standardize_gradient(const Backward& step) {
  const Ints axes(step.attributes);
  const Var& x = step.x[0];
  const Var& scale = step.x[2];
  const Var reciprocal_deviation = rsqrt(variance(x, axes, true, 0) + step.x[1]);
  const Var centred = x - mean(x, axes);
  const bool is_uniform = scale.shape().picking(axes).product() == 1;
  const Var dy = is_uniform ? step.dy : step.dy * scale;
  const Var total = sum(dy, axes);
  const Var moment = sum(dy * centred, axes);
  if (step.operand == 1) return sum(moment * (is_uniform ? scale : 1) * whole_power(reciprocal_deviation, 3)) * -0.5;
  if (step.operand == 2) return sum_to((is_uniform ? moment : step.dy * centred) * reciprocal_deviation, scale.shape());
  if (step.operand == 3) return sum_to(is_uniform ? total : step.dy, step.x[3].shape());
  const i64 count = x.shape().picking(axes).product();
  const Var projected = dy - total / count - centred * (moment * square(reciprocal_deviation) / count);
  return projected * (is_uniform ? reciprocal_deviation * scale : reciprocal_deviation);
}

/// Zero mean and unit variance over `axes`, and then a scale and a shift that have one shape and the rank of `x`.
inline Var standardize(const Var& x, const Ints& axes, const Var& eps, Var scale = {}, Var shift = {}) {
  if (!scale) scale = full(Ints::filled(x.rank(), 1), 1, x.dtype());
  if (!shift) shift = zeros_like(scale);
  const Var margin = reshape(cast(eps, x.dtype()), {});
  const Var plain = detach(x);
  const Var factor = rsqrt(variance(plain, axes, true, 0) + detach(margin)) * detach(scale);
  const Var result = elementwise(Op::fma, x.dtype(), {plain - mean(plain, axes), factor, detach(shift)});
  return with_gradient(result, {x, margin, scale, shift}, standardize_gradient, attributes_of(axes));
}

/// Each head of `shared` serves a group of neighbouring heads of `x`.
inline Var grouped_matmul(const Var& x, const Var& shared, bool transposed) {
  const i64 heads = x.rank() > 2 ? x.shape()[x.rank() - 3] : 1;
  const i64 groups = shared.rank() > 2 ? shared.shape()[shared.rank() - 3] : 1;
  if (groups <= 1 || groups >= heads) return matmul(x, shared, transposed);
  const Ints split = x.shape().with(x.rank() - 3, heads / groups).inserting(x.rank() - 3, groups);
  const Var result = matmul(reshape(x, split), unsqueeze(shared, shared.rank() - 2), transposed);
  return reshape(result, result.shape().with(result.rank() - 3, heads).erasing(result.rank() - 4));
}

/// `values` with zeros in the rows that a bool mask hides from a single query, so that those are never read.
inline Var visible_rows(const Var& values, const Var& mask) {
  if (!mask || mask.dtype() != DType::boolean || mask.rank() == 0) return values;
  const Ints by_row = mask.shape().slice(0, mask.rank() - 2) + Ints{mask.shape().back(), 1};
  return broadcasts_to(by_row, values.shape()) ? where(reshape(mask, by_row), values, 0) : values;
}

/// `mask` may be missing, bool (true attends) or added to the scores. If there are `positions`, one for each query, a
/// query sees no key after its own.
inline Var attention(const Var& q, const Var& k, const Var& v, const Var& mask, const Var& positions) {
  Var scores = grouped_matmul(q, k, true) * (1 / std::sqrt(static_cast<double>(q.shape().back())));
  const int last = scores.rank() - 1;
  if (positions)
    scores = where(coordinate(scores, last) <= along(positions, last - 1, scores.rank()), scores, -infinity);
  if (mask)
    scores = mask.dtype() == DType::boolean ? where(mask, scores, -infinity) : scores + cast(mask, scores.dtype());
  const Var weights = softmax(scores, scores.rank() - 1, static_cast<bool>(mask));
  return grouped_matmul(weights, q.shape()[q.rank() - 2] == 1 ? visible_rows(v, mask) : v, false);
}

}  // namespace tinygrad::detail::ops

namespace tinygrad::detail::ops {

enum class Reduction : std::uint8_t { none, sum, mean };

inline constexpr i64 ignored_label = -100;

/// `count` is what a mean divides by.
inline Var total_loss(const Var& losses, Reduction reduction, const Var& count) {
  if (reduction == Reduction::none) return losses;
  return reduction == Reduction::sum ? sum(losses) : sum(losses) / count;
}

inline Var total_loss(const Var& losses, Reduction reduction) { return total_loss(losses, reduction, losses.numel()); }

/// The element that each label names along `axis`. Its gradient is a comparison, which fuses where a scatter would not.
inline Var pick(const Var& x, i64 axis, const Var& labels) {
  const auto gradient = [](const Backward& step) {
    return where(equal(coordinate(step.x[0], step.attributes[0]), step.x[1]), step.dy, 0);
  };
  return with_gradient(gather(detach(x), axis, labels), {x, labels}, gradient, {axis});
}

struct ClassLoss {
  i64 axis = 0;
  Reduction reduction = Reduction::mean;
  Var weights;    ///< one for each class, or missing
  Var smoothing;  ///< a number, or missing
};

inline Var weighted(const Var& log_probabilities, const ClassLoss& loss) {
  return loss.weights ? log_probabilities * along(loss.weights, loss.axis, log_probabilities.rank())
                      : log_probabilities;
}

/// A label that is neither a class nor ignored makes the loss NaN.
inline Var nll_loss(const Var& log_probabilities, const Var& given_labels, const ClassLoss& loss) {
  const i64 classes = log_probabilities.shape()[loss.axis];
  const Var wide = unsqueeze(cast(given_labels, DType::i64), loss.axis);
  const Var valid = (wide >= 0) & (wide < classes);
  const Var labels = cast(where(valid, wide, -1), DType::i32);
  const Var ignored = is_signed(given_labels.dtype()) ? equal(wide, ignored_label) : Var(false);
  const Var counted = cast(where(valid, 1, where(ignored, 0, not_a_number)), log_probabilities.dtype());
  const Var weights =
      loss.weights ? counted * reshape(take(loss.weights, 0, flatten(labels)), labels.shape()) : counted;

  Var losses = -pick(log_probabilities, loss.axis, labels) * weights;
  if (loss.smoothing) {
    const Var spread = where(valid, mean(weighted(log_probabilities, loss), {loss.axis}), 0);
    losses = losses * number(1 - number_of(loss.smoothing).real()) - spread * loss.smoothing;
  }
  return total_loss(reshape(losses, given_labels.shape()), loss.reduction, sum(weights));
}

/// `targets` holds labels, or a probability for each class.
inline Var cross_entropy(const Var& logits, const Var& targets, const ClassLoss& loss) {
  const Var log_probabilities = log_softmax(logits, loss.axis);
  if (!is_float(targets.dtype())) return nll_loss(log_probabilities, targets, loss);
  Var shares = cast(targets, logits.dtype());
  if (loss.smoothing) {
    const double smoothing = number_of(loss.smoothing).real();
    shares = shares * number(1 - smoothing) + number(smoothing / static_cast<double>(logits.shape()[loss.axis]));
  }
  return total_loss(-sum(weighted(log_probabilities, loss) * shares, {loss.axis}, false), loss.reduction);
}

/// As in PyTorch, logarithms stop at -100 and the gradient stays finite at 0 and 1.
inline Var binary_cross_entropy(const Var& probabilities, const Var& targets) {
  static constexpr auto log_of = [](const Var& p) { return maximum(log(p), -100); };
  static constexpr auto log_of_rest = [](const Var& p) { return maximum(log1p(-p), -100); };
  const auto gradient = [](const Backward& step) {
    const Var& p = step.x[0];
    return step.dy * (step.operand == 0 ? (p - step.x[1]) / maximum(p * (1 - p), 1e-12) : log_of_rest(p) - log_of(p));
  };
  const Var p = detach(probabilities);
  return with_gradient((targets - 1) * log_of_rest(p) - targets * log_of(p), {probabilities, targets}, gradient);
}

inline Var binary_cross_entropy_logits(const Var& logits, const Var& targets) {
  return (targets - 1) * logsigmoid(-logits) - targets * logsigmoid(logits);
}

inline Var squared_error(const Var& x, const Var& targets) { return square(x - targets); }
inline Var absolute_error(const Var& x, const Var& targets) { return abs(x - targets); }

}  // namespace tinygrad::detail::ops

namespace tinygrad::detail {
namespace op {

struct Loss {
  static constexpr ops::Reduction reduction(const Signature& call) {
    const i64 chosen = call.value(Key::reduction, tag::average);
    return chosen == tag::each    ? ops::Reduction::none
           : chosen == tag::total ? ops::Reduction::sum
                                  : ops::Reduction::mean;
  }
  /// `each` is the shape of the losses before they are reduced.
  static constexpr Outcome total(const Signature& call, DType type, const Ints& each) {
    return Outcome{float_for(type), reduction(call) == ops::Reduction::none ? each : Ints{}}
        .needs(call.value(Key::reduction) <= tag::average, Problem::tag_value_out_of_range)
        .needs(!call.has(Key::number), Problem::unexpected_argument);
  }
};

/// Shapes must be equal: broadcasting (N, 1) against (N) would silently compare every pair.
template <Var (*function)(const Var&, const Var&)>
struct ElementLoss : Loss {
  static constexpr Syntax syntax{.optional = {Key::reduction}, .operands = 3, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    return total(call, call.promoted(0, 1), call.shape())
        .needs(call.shape() == call.shape(1) || call.rank(1) == 0, Problem::shapes_differ)
        .needs(broadcasts_to(call.shape(2), call.shape()), Problem::shapes_do_not_broadcast);
  }
  static Var lower(const Call& call) {
    const Var losses = function(call.working(0), ops::expand(call.working(1), call.shape()));
    return ops::total_loss(call[2] ? losses * call.working(2) : losses, reduction(call));
  }
};

struct mse_loss : ElementLoss<ops::squared_error> {};
struct l1_loss : ElementLoss<ops::absolute_error> {};
struct binary_crossentropy : ElementLoss<ops::binary_cross_entropy> {};
struct binary_crossentropy_logits : ElementLoss<ops::binary_cross_entropy_logits> {};

template <Var (*function)(const Var&, const Var&, const ops::ClassLoss&), bool ClassesLast>
struct ClassLoss : Loss {
  static constexpr Syntax syntax{
      .optional = {Key::reduction, Key::label_smoothing}, .operands = 3, .rank = 1, .eager = true};

  static constexpr i64 class_axis(const Signature& call) {
    return ClassesLast || call.rank() == 1 ? call.rank() - 1 : 1;
  }

  static constexpr Outcome rule(const Signature& call) {
    const Ints each = call.shape().erasing(class_axis(call));
    const bool soft = is_float(call.dtype(1));
    return total(call, call.dtype(), each)
        .needs(soft || is_integer(call.dtype(1)), Problem::needs_integers)
        .needs(call.shape(1) == (soft ? call.shape() : each), Problem::shapes_differ)
        .needs(call.operands() < 3 || call.shape(2) == Ints{call.shape()[class_axis(call)]}, Problem::shapes_differ);
  }
  static Var lower(const Call& call) {
    const Number share = call.smoothing ? ops::number_of(call.smoothing) : Number(0);
    if (share.is_nan() || share.real() < 0 || share.real() > 1)
      fail("label_smoothing", "needs a share from 0 to 1, got ", share.real());
    return function(call.working(), call[1],
                    {class_axis(call), reduction(call), call.working(2), share.real() > 0 ? call.smoothing : Var()});
  }
};

struct cross_entropy : ClassLoss<ops::cross_entropy, false> {};
struct sparse_categorical_crossentropy : ClassLoss<ops::cross_entropy, true> {};

struct nll_loss : ClassLoss<ops::nll_loss, false> {
  static constexpr Outcome rule(const Signature& call) {
    const Outcome outcome = ClassLoss::rule(call);
    return is_integer(call.dtype(1)) ? outcome : Outcome{outcome.dtype, outcome.shape, Problem::needs_integers};
  }
};

}  // namespace op

namespace typed {

template <class Self>
class LossMembers {
 public:
  // Targets are integer labels, of which -100 is ignored and any other outside the classes gives NaN, or (not for
  // `nll_loss`) a probability for each class. Options: a tensor of class weights and `label_smoothing(share)`.

  /// Of logits with the classes on axis 1.
  auto cross_entropy(const Expr auto& targets, const auto&... options) const {
    return build<op::cross_entropy>(self(), targets, options...);
  }
  /// Of logits with the classes on the last axis.
  auto sparse_categorical_crossentropy(const Expr auto& targets, const auto&... options) const {
    return build<op::sparse_categorical_crossentropy>(self(), targets, options...);
  }
  /// Of log-probabilities with the classes on axis 1.
  auto nll_loss(const Expr auto& labels, const auto&... options) const {
    return build<op::nll_loss>(self(), labels, options...);
  }

  // Targets have this shape, or are a scalar. Option: a tensor of weights, which multiplies each element's loss.

  auto mse_loss(const Expr auto& targets, const auto&... options) const {
    return build<op::mse_loss>(self(), targets, options...);
  }
  auto l1_loss(const Expr auto& targets, const auto&... options) const {
    return build<op::l1_loss>(self(), targets, options...);
  }
  auto binary_crossentropy(const Expr auto& targets, const auto&... options) const {
    return build<op::binary_crossentropy>(self(), targets, options...);
  }
  auto binary_crossentropy_logits(const Expr auto& targets, const auto&... options) const {
    return build<op::binary_crossentropy_logits>(self(), targets, options...);
  }

 private:
  const Self& self() const { return static_cast<const Self&>(*this); }
};

}  // namespace typed
}  // namespace tinygrad::detail

// ---- tinygrad/tensor/movement.hpp ----

// Operations that rearrange, repeat or pad elements.

#include <algorithm>

namespace tinygrad::detail {

namespace op {

struct Reshaping {
  static Var lower(const Call& call) { return ops::reshape(call[0], call.result.shape); }
};

struct reshape : Reshaping {
  static constexpr Syntax syntax{.required = {Key::shape}};
  static constexpr Outcome rule(const Signature& call) {
    return with_elements({call.dtype(), call.values(Key::shape)}, call.shape().product());
  }
};

struct flatten : Reshaping {
  static constexpr Syntax syntax{.optional = {Key::axis}, .axes = 2};
  static constexpr Outcome rule(const Signature& call) {
    const Ints ends = call.axes({0}) + Ints{call.rank() - 1};
    const Ints& from = call.shape();
    const Ints joined =
        from.slice(0, ends[0]) + Ints{from.slice(ends[0], ends[1] + 1).product()} + from.slice(ends[1] + 1);
    return call.like().shaped(joined).needs(ends[0] <= ends[1] || call.rank() == 0, Problem::tag_value_out_of_range);
  }
};

struct unflatten : Reshaping {
  static constexpr Syntax syntax{.required = {Key::axis, Key::shape}};
  static constexpr Outcome rule(const Signature& call) {
    const Outcome part = with_elements({call.dtype(), call.values(Key::shape)}, call.shape()[call.axis()]);
    return part.shaped(call.shape().slice(0, call.axis()) + part.shape + call.shape().slice(call.axis() + 1));
  }
};

struct squeeze : Reshaping {
  static constexpr Syntax syntax{.optional = {Key::axis}, .axes = Syntax::any};
  static constexpr Outcome rule(const Signature& call) {
    Ints dropped;
    for (const i64 each : call.axes()) {
      if (call.shape()[each] == 1) dropped.push_back(each);
    }
    return call.like().shaped(reduced_shape(call.shape(), dropped, false));
  }
};

struct unsqueeze : Reshaping {
  static constexpr Syntax syntax{.required = {Key::axis}, .new_axes = 1};
  static constexpr Outcome rule(const Signature& call) {
    return call.like().shaped(call.shape().inserting(call.axis(0, 1), 1));
  }
};

struct expand {
  static constexpr Syntax syntax{.required = {Key::shape}};
  static constexpr Outcome rule(const Signature& call) {
    Ints wanted = call.values(Key::shape);
    for (int back = 1; back <= std::min(wanted.size(), call.rank()); ++back) {
      if (wanted[wanted.size() - back] == -1) wanted[wanted.size() - back] = call.shape()[call.rank() - back];
    }
    return call.like().shaped(wanted).needs(broadcasts_to(call.shape(), wanted), Problem::shapes_do_not_broadcast);
  }
  static Var lower(const Call& call) { return ops::expand(call[0], call.result.shape); }
};

struct repeat {
  static constexpr Syntax syntax{.required = {Key::shape}};
  static constexpr Outcome rule(const Signature& call) {
    const Ints times = call.values(Key::shape);
    Ints extents = with_rank(call.shape(), times.size());
    for (int i = 0; i < times.size(); ++i) extents[i] *= times[i];
    return call.like().shaped(extents).needs(times.size() >= call.rank(), Problem::wrong_number_of_values_in_tag);
  }
  static Var lower(const Call& call) {
    const Ints times = call.values(Key::shape);
    Var x = ops::reshape(call[0], with_rank(call.shape(), times.size()));
    for (int i = 0; i < times.size(); ++i) x = ops::repeat(x, i, times[i], false);
    return x;
  }
};

struct repeat_interleave {
  static constexpr Syntax syntax{.required = {Key::repeats}, .optional = {Key::axis}};
  static constexpr Outcome rule(const Signature& call) {
    const Ints from = call.has(Key::axis) ? call.shape() : Ints{call.shape().product()};
    return call.like().shaped(from.with(call.axis(), from[call.axis()] * call.value(Key::repeats)));
  }
  static Var lower(const Call& call) {
    return ops::repeat(call.has(Key::axis) ? call[0] : ops::flatten(call[0]), call.axis(), call.value(Key::repeats),
                       true);
  }
};

struct permute {
  static constexpr Syntax syntax{.required = {Key::axis}, .axes = Syntax::any};
  static constexpr Outcome rule(const Signature& call) {
    const Outcome permuted = call.like().shaped(call.shape().picking(call.axes()));
    return call.axes().size() == call.rank() ? permuted
                                             : call.like().needs(false, Problem::wrong_number_of_values_in_tag);
  }
  static Var lower(const Call& call) { return ops::permute(call[0], call.axes()); }
};

struct transpose {
  static constexpr Syntax syntax{.optional = {Key::axis}, .rank = 2, .axes = 2};
  static constexpr Outcome rule(const Signature& call) {
    const Ints pair = call.axes({-2, -1});
    const Ints swapped = call.shape().with(pair[0], call.shape()[pair[1]]).with(pair[1], call.shape()[pair[0]]);
    return call.like().shaped(swapped).needs(pair.size() == 2, Problem::wrong_number_of_values_in_tag);
  }
  static Var lower(const Call& call) { return ops::transpose(call[0], call.axes({-2, -1})[0], call.axes({-2, -1})[1]); }
};

struct flip {
  static constexpr Syntax syntax{.optional = {Key::axis}, .axes = Syntax::any};
  static constexpr ShapeRule rule = unchanged;
  static Var lower(const Call& call) { return ops::flip(call[0], call.axes()); }
};

struct roll {
  static constexpr Syntax syntax{.optional = {Key::axis}, .operands = 2};
  static constexpr Outcome rule(const Signature& call) {
    return call.like()
        .needs(is_integer(call.dtype(1)), Problem::needs_integers)
        .needs(call.rank(1) == 0, Problem::needs_one_element);
  }
  static Var lower(const Call& call) {
    return ops::reshape(ops::roll(call.has(Key::axis) ? call[0] : ops::flatten(call[0]), call.axis(), call[1]),
                        call.shape());
  }
};

struct tril {
  static constexpr Syntax syntax{.optional = {Key::diagonal}, .rank = 2};
  static constexpr ShapeRule rule = unchanged;
  static Var lower(const Call& call) { return ops::triangle(call[0], call.value(Key::diagonal), true); }
};

struct triu : tril {
  static Var lower(const Call& call) { return ops::triangle(call[0], call.value(Key::diagonal), false); }
};

struct diagonal {
  static constexpr Syntax syntax{.optional = {Key::diagonal, Key::axis}, .rank = 2, .axes = 2};
  static constexpr Outcome rule(const Signature& call) {
    const Ints pair = call.axes({0, 1});
    const i64 extent = ops::diagonal_length(call.shape()[pair[0]], call.shape()[pair[1]], call.value(Key::diagonal));
    return call.like()
        .shaped(reduced_shape(call.shape(), pair, false) + Ints{extent})
        .needs(pair.size() == 2, Problem::wrong_number_of_values_in_tag);
  }
  static Var lower(const Call& call) {
    return ops::diagonal(call[0], call.axes({0, 1})[0], call.axes({0, 1})[1], call.value(Key::diagonal));
  }
};

struct diag {
  static constexpr Syntax syntax{.optional = {Key::diagonal}, .rank = 1};
  static constexpr Outcome rule(const Signature& call) {
    if (call.rank() > 1) return diagonal::rule(call).needs(call.rank() == 2, Problem::wrong_number_of_axes);
    const i64 side = call.shape()[0] + std::max(call.value(Key::diagonal), -call.value(Key::diagonal));
    return call.like().shaped({side, side});
  }
  static Var lower(const Call& call) {
    return call.rank() > 1 ? diagonal::lower(call) : ops::diagonal_matrix(call[0], call.value(Key::diagonal));
  }
};

struct unfold {
  static constexpr Syntax syntax{.required = {Key::axis, Key::length}, .optional = {Key::stride}};
  static constexpr Outcome rule(const Signature& call) {
    const i64 size = call.value(Key::length);
    const i64 step = call.value(Key::stride, 1);
    const i64 room = call.shape()[call.axis()] - size;
    return call.like()
        .shaped(call.shape().with(call.axis(), room / std::max<i64>(step, 1) + 1) + Ints{size})
        .needs(call.values(Key::stride, {1}).size() == 1, Problem::wrong_number_of_values_in_tag)
        .needs(size > 0 && step > 0, Problem::tag_value_out_of_range)
        .needs(room >= 0, Problem::window_does_not_fit);
  }
  static Var lower(const Call& call) {
    return ops::unfold(call[0], call.axis(), call.value(Key::length), call.value(Key::stride, 1));
  }
};

struct pad {
  static constexpr Syntax syntax{.required = {Key::padding}, .optional = {Key::border}, .operands = 2};
  static constexpr Outcome rule(const Signature& call) {
    const Ints pairs = call.values(Key::padding);
    Outcome padded =
        call.like()
            .needs(pairs.size() % 2 == 0 && pairs.size() <= 2 * call.rank(), Problem::wrong_number_of_values_in_tag)
            .needs(call.operands() == 1 || !call.has(Key::border), Problem::unexpected_argument)
            .needs(call.rank(1) == 0, Problem::needs_one_element);
    for (int i = 0; i < pairs.size() && i < 2 * call.rank(); ++i) {
      const int along = call.rank() - 1 - i / 2;
      padded.shape[along] += pairs[i];
      padded = padded.needs(pairs[i] <= widest(call, call.shape()[along]), Problem::window_does_not_fit);
    }
    return padded;
  }
  static Var lower(const Call& call) {
    constexpr ops::Border borders[] = {ops::Border::reflect, ops::Border::replicate, ops::Border::circular};
    const Ints pairs = call.values(Key::padding);
    if (call.has(Key::border)) return ops::pad_from_inside(call[0], pairs, borders[call.value(Key::border)]);
    return ops::pad(call[0], pairs, call[1] ? stored_as("pad", call[1], call.dtype()) : Var());
  }

 private:
  static constexpr i64 widest(const Signature& call, i64 extent) {
    if (!call.has(Key::border) || (call.value(Key::border) == tag::repeated && extent > 0))
      return highest_of(DType::i64).bits;
    return call.value(Key::border) == tag::mirrored ? std::max<i64>(extent - 1, 0) : extent;
  }
};

struct contiguous {
  static constexpr Syntax syntax{.optional = {Key::channels_last}};
  static constexpr Outcome rule(const Signature& call) {
    return call.like().needs(!call.has(Key::channels_last) || call.rank() >= 2, Problem::wrong_number_of_axes);
  }
  static Var lower(const Call& call) {
    return ops::contiguous(call[0], call.has(Key::channels_last) ? channels_last_order(call.rank()) : Ints{});
  }
};

struct contiguous_backward {
  static constexpr Syntax syntax{};
  static constexpr ShapeRule rule = unchanged;
  static Var lower(const Call& call) { return ops::contiguous_backward(call[0]); }
};

}  // namespace op

namespace typed {

template <class Self>
class MovementMembers {
 public:
  /// `shape<...>`, in which one extent may be -1.
  auto reshape(auto... options) const { return build<op::reshape>(self(), options...); }
  /// Joins all axes, those from `axis<First>` on, or those of `axis<First, Last>`.
  auto flatten(auto... options) const { return build<op::flatten>(self(), options...); }
  /// Splits `axis<N>` into `shape<...>`.
  auto unflatten(auto... options) const { return build<op::unflatten>(self(), options...); }
  /// Drops those of `axis<...>` (default: all) that have extent 1.
  auto squeeze(auto... options) const { return build<op::squeeze>(self(), options...); }
  auto unsqueeze(auto... options) const { return build<op::unsqueeze>(self(), options...); }
  /// To `shape<...>`, in which -1 keeps an extent.
  auto expand(auto... options) const { return build<op::expand>(self(), options...); }
  /// `shape<...>` says how often to repeat each axis.
  auto repeat(auto... options) const { return build<op::repeat>(self(), options...); }
  /// Repeats each element `repeats<N>` times along `axis<N>`, or else along the flattened tensor.
  auto repeat_interleave(auto... options) const { return build<op::repeat_interleave>(self(), options...); }
  auto permute(auto... options) const { return build<op::permute>(self(), options...); }
  /// Swaps `axis<A, B>`, by default the last two.
  auto transpose(auto... options) const { return build<op::transpose>(self(), options...); }
  auto flip(auto... options) const { return build<op::flip>(self(), options...); }
  /// Along `axis<N>`, or else along the flattened tensor.
  auto roll(const TensorOrNumber auto& shift, auto... options) const {
    return build<op::roll>(self(), shift, options...);
  }
  auto tril(auto... options) const { return build<op::tril>(self(), options...); }
  auto triu(auto... options) const { return build<op::triu>(self(), options...); }
  /// Number `diagonal<N>` (default: 0) of `axis<A, B>` (default: the first two), as a new last axis.
  auto diagonal(auto... options) const { return build<op::diagonal>(self(), options...); }
  /// The matrix with this vector on its `diagonal<N>`, or that diagonal of this matrix.
  auto diag(auto... options) const { return build<op::diag>(self(), options...); }
  /// Windows of `length<N>` along `axis<N>`, `stride<N>` apart (default: 1), as a new last axis.
  auto unfold(auto... options) const { return build<op::unfold>(self(), options...); }
  /// `padding<left, right, top, bottom, ...>`, and a value (default: 0) or `reflect`, `replicate` or `circular`.
  auto pad(const auto&... options) const { return build<op::pad>(self(), options...); }
  /// Stores the value rather than fusing it into its readers; with `channels_last`, in that order.
  auto contiguous(auto... options) const { return build<op::contiguous>(self(), options...); }
  auto contiguous_backward() const { return build<op::contiguous_backward>(self()); }

 private:
  const Self& self() const { return static_cast<const Self&>(*this); }
};

}  // namespace typed
}  // namespace tinygrad::detail

// ---- tinygrad/tensor/network.hpp ----

// Matrix products, and the parts of networks that are built on them or draw random numbers.

// ---- tinygrad/autograd/long_attention.hpp ----

// Attention over long sequences, a block of queries at a time. Only one block's scores exist at once, and the backward
// pass computes them again, so memory grows with the length and not with its square.

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

// ---- tinygrad/autograd/walk.hpp ----

// Reverse-mode differentiation: a walk over history, from the newest step to the oldest.

#include <algorithm>
#include <unordered_map>
#include <utility>
#include <vector>

// ---- tinygrad/autograd/rules.hpp ----

// The gradient of each primitive. Rules are written in ordinary operations, so they can be differentiated again.

#include <limits>
#include <numbers>
#include <utility>
#include <vector>

namespace tinygrad::detail::ops {

inline Var unary_gradient(Op op, const Var& dy, const Var& x, const Var& y) {
  switch (op) {
    case Op::neg: return -dy;
    case Op::abs: return dy * sign(x);
    case Op::sqrt: return dy / (y * 2);
    case Op::exp: return dy * y;
    case Op::expm1: return dy * exp(x);
    case Op::log: return dy / x;
    case Op::log1p: return dy / (x + 1);
    case Op::sin: return dy * function<Op::cos>(x);
    case Op::cos: return -dy * function<Op::sin>(x);
    case Op::tan: return dy * (square(y) + 1);
    case Op::asin: return dy / sqrt((1 - x) * (1 + x));
    case Op::acos: return -dy / sqrt((1 - x) * (1 + x));
    case Op::atan: return dy / (square(x) + 1);
    case Op::sinh: return dy * function<Op::cosh>(x);
    case Op::cosh: return dy * function<Op::sinh>(x);
    case Op::tanh: return dy * (1 - square(y));
    case Op::asinh: return dy / sqrt(square(x) + 1);
    case Op::acosh: return dy / sqrt((x - 1) * (x + 1));
    case Op::atanh: return dy / ((1 - x) * (1 + x));
    case Op::erf: return dy * exp(-square(x)) * (2 * std::numbers::inv_sqrtpi);
    case Op::floor:
    case Op::ceil:
    case Op::trunc:
    case Op::round: return {};
    case Op::cast: return cast(dy, x.dtype());
    default: broken(text_of(info(op).name, " has no gradient"));
  }
}

inline Var binary_gradient(Op op, const Backward& step) {
  const auto& [dy, x, y, attributes, operand] = step;
  const Var& own = item(x, operand);
  const Var& other = item(x, 1 - operand);
  switch (op) {
    case Op::add: return dy;
    case Op::sub: return operand == 0 ? dy : -dy;
    case Op::mul: return dy * other;
    case Op::div: return operand == 0 ? dy / x[1] : -dy * (y / x[1]);
    case Op::rem: return operand == 0 ? dy : -dy * function<Op::round>((x[0] - y) / x[1]);
    case Op::max: return where(own < other, 0, where(equal(own, other), dy * 0.5, dy));
    case Op::min: return where(own > other, 0, where(equal(own, other), dy * 0.5, dy));
    case Op::logaddexp: return dy * sigmoid(own - other);
    case Op::gate: return operand == 0 ? dy * sigmoid(x[1]) : dy * (x[0] * (sigmoid(x[1]) * (1 - sigmoid(x[1]))));
    case Op::pow:
      if (operand == 0) return where(equal(x[1], 0), 0, dy * (x[1] * binary(Op::pow, x[0], x[1] - 1)));
      return where(equal(x[0], 0) & (x[1] >= 0), 0, dy * (y * log(x[0])));
    default: broken(text_of(info(op).name, " has no gradient"));
  }
}

/// Adds each element of `windows` to the element of a tensor of `shape` that it was read from.
inline Var fold(const Var& windows, const Attributes& attributes, const Ints& shape) {
  Ints with_overlaps = shape;
  for (const Window& axis : decode_windows(attributes)) {
    if (axis.taps > 0) with_overlaps.push_back(axis.overlap());
  }
  const Var terms(make_value(Op::fold, windows.dtype(), with_overlaps, {windows}, attributes));
  const Ints overlaps = Ints::counting(shape.size(), with_overlaps.size());
  return with_history((overlaps.empty() ? terms : sum(terms, overlaps, false)).value, Op::fold, {windows}, attributes);
}

// A product's gradient divides by each factor, so factors that are zero are taken out and counted. They come back as a
// sum, which is still zero but gives the second derivative what it needs.

inline Var nonzero_factors(const Var& x) { return where(equal(x, 0), 1, x); }
inline Var zero_factors(const Var& x) { return where(equal(x, 0), x, 0); }

/// Zero even if `x` has overflowed.
inline Var times_zero(const Var& x, const Var& zero) { return where(isfinite(x), x, 0) * zero; }

/// `nonzero` times as many zeros as `count` says, whose sum is `zeros`.
inline Var with_zeros(const Var& nonzero, const Var& count, const Var& zeros) {
  return where(equal(count, 0), nonzero, where(equal(count, 1), times_zero(nonzero, zeros), 0));
}

/// For each factor, the product of the others. The other arguments are totals over all the factors.
inline Var product_of_others(const Var& factor, const Var& nonzero, const Var& count, const Var& zeros) {
  return with_zeros(nonzero / nonzero_factors(factor), count - equal(factor, 0), zeros - zero_factors(factor));
}

inline Var reduce_gradient(Op combiner, const Var& dy, const Var& x, const Var& y) {
  if (combiner == Op::add) return expand(dy, x.shape());
  Ints axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.shape()[axis] != y.shape()[axis]) axes.push_back(axis);
  }
  if (combiner == Op::mul) {
    return dy *
           product_of_others(x, prod(nonzero_factors(x), axes), sum(equal(x, 0), axes), sum(zero_factors(x), axes));
  }
  const Var wins = equal(x, y) | isnan(x);
  return where(wins, dy / sum(cast(wins, dy.dtype()), axes), 0);
}

inline Var scan_gradient(Op combiner, i64 axis, const Var& dy, const Var& x, const Var& y) {
  const auto from_here_on = [&](const Var& terms) { return flip(cumsum(flip(terms, {axis}), axis), {axis}); };
  if (combiner == Op::add) return from_here_on(dy);
  if (combiner == Op::mul) {
    const Var terms = dy * cumprod(nonzero_factors(x), axis);
    const Var count = cumsum(equal(x, 0), axis);
    const Var zeros = cumsum(zero_factors(x), axis);
    const Var own_share = times_zero(from_here_on(where(equal(count, 2), terms, 0)), zero_factors(x));
    return where(equal(x, 0), from_here_on(with_zeros(terms, count - 1, zeros)) - own_share,
                 from_here_on(with_zeros(terms, count, zeros)) / nonzero_factors(x));
  }
  ensure(combiner == Op::logaddexp, "running extremes take their gradient through a gather");
  // The sum of dy[j] * exp(x[i] - y[j]) over j >= i, in logarithms, for each sign of dy.
  const auto part = [&](const Var& size) {
    const Var counts = (size > 0) & (y > -infinity);
    const Var terms = where(counts, log(where(counts, size, 1)) - y, -std::numeric_limits<float>::max());
    return exp(x + flip(logcumsumexp(flip(terms, {axis}), axis), {axis}));
  };
  return part(dy) - part(-dy);
}

inline Var scatter_gradient(const Backward& step) {
  const Op combiner = static_cast<Op>(step.attributes[0]);
  const i64 axis = step.attributes[1];
  const Var& base = step.x[0];
  const Var& indices = step.x[1];
  const Var& updates = step.x[2];
  const bool of_base = step.operand == 0;
  const Var& own = of_base ? base : updates;
  const auto at_own = [&](const Var& result) { return of_base ? result : gather(result, axis, indices); };
  const auto total = [&](const Var& in_base, const Var& in_updates) {
    return scatter(Op::add, cast(in_base, base.dtype()), axis, indices, cast(in_updates, base.dtype()));
  };
  switch (combiner) {
    case Op::where: return of_base ? scatter(Op::where, step.dy, axis, indices, zeros_like(updates)) : at_own(step.dy);
    case Op::add: return at_own(step.dy);
    case Op::mul: {
      const Var nonzero = scatter(Op::mul, nonzero_factors(base), axis, indices, nonzero_factors(updates));
      return at_own(step.dy) * product_of_others(own, at_own(nonzero), at_own(total(equal(base, 0), equal(updates, 0))),
                                                 at_own(total(zero_factors(base), zero_factors(updates))));
    }
    default: {
      const Var winners = total(equal(base, step.y), equal(updates, gather(step.y, axis, indices)));
      return where(equal(own, at_own(step.y)), at_own(step.dy / winners), 0);
    }
  }
}

inline Var contract_gradient(const Backward& step) {
  Contraction contraction = decode_contraction(step.attributes);
  std::swap(item(contraction.subscripts, step.operand), contraction.subscripts[Contraction::result]);
  const Ints& shape = item(step.x, step.operand).shape();
  return step.operand == 0 ? contract(step.dy, step.x[1], contraction, shape)
                           : contract(step.x[0], step.dy, contraction, shape);
}

inline Var gradient_of(Op op, const Backward& step) {
  const auto& [dy, x, y, attributes, operand] = step;
  switch (op) {
    case Op::where: return operand == 1 ? where(x[0], dy, 0) : where(x[0], 0, dy);
    case Op::reshape: return reshape(dy, x[0].shape());
    case Op::expand: return sum_to(dy, x[0].shape());
    case Op::contiguous: return dy;
    case Op::window: return fold(dy, attributes, x[0].shape());
    case Op::fold: return window(dy, decode_windows(attributes), x[0].shape().slice(0, dy.rank()));
    case Op::gather: return scatter(Op::add, zeros_like(x[0]), attributes[0], x[1], dy);
    case Op::scatter: return scatter_gradient(step);
    case Op::reduce: return reduce_gradient(static_cast<Op>(attributes[0]), dy, x[0], y);
    case Op::scan: return scan_gradient(static_cast<Op>(attributes[0]), attributes[1], dy, x[0], y);
    case Op::contract: return contract_gradient(step);
    case Op::permute: {
      Ints inverse(attributes);
      for (int axis = 0; axis < inverse.size(); ++axis) inverse[item(attributes, axis)] = axis;
      return permute(dy, inverse);
    }
    case Op::cat: {
      i64 start = 0;
      for (int i = 0; i < operand; ++i) start += item(x, i).shape()[attributes[0]];
      return slice(dy, attributes[0], start, item(x, operand).shape()[attributes[0]]);
    }
    default: return x.size() == 1 ? unary_gradient(op, dy, x[0], y) : binary_gradient(op, step);
  }
}

}  // namespace tinygrad::detail::ops

namespace tinygrad::detail {

class ReverseWalk {
 public:
  /// Covers the steps behind `loss` from serial `oldest` on.
  ReverseWalk(const char* caller, const Var& loss, u64 oldest) {
    const auto visit = [&](const Ref<History>& step) {
      if (step && step->serial >= oldest && states_.try_emplace(step.get()).second) steps_.push_back(step);
    };
    visit(loss.history);
    for (std::size_t i = 0; i < steps_.size(); ++i) {  // NOLINT(modernize-loop-convert): it grows
      const History& step = *steps_[i];
      if (step.dead_end != nullptr && step.serial > oldest) fail(caller, step.dead_end);
      if (step.serial < thread_context().recording) fail(caller, leaves_recording);
      for (const Var& input : step.inputs) visit(input.history);
    }
    std::sort(steps_.begin(), steps_.end(),
              [](const Ref<History>& a, const Ref<History>& b) { return a->serial < b->serial; });
    if (!steps_.empty()) states_[loss.history.get()].gradient = ops::full(loss.shape(), 1, loss.dtype());
  }

  [[nodiscard]] const std::vector<Ref<History>>& steps() const { return steps_; }

  void want(const Ref<History>& step) {
    if (states_.contains(step.get())) states_[step.get()].matters = true;
  }

  /// Works out the gradient of each wanted step, and of nothing that does not lead to one.
  void run() {
    for (const Ref<History>& step : steps_) {
      for (const Var& input : step->inputs) {
        if (matters(input)) states_[step.get()].matters = true;
      }
    }
    for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) pass_on(*step);
  }

  /// Nothing if it is zero.
  [[nodiscard]] Var gradient(const Ref<History>& step) const {
    const auto found = states_.find(step.get());
    return found == states_.end() ? Var() : found->second.gradient;
  }

 private:
  struct State {
    bool matters = false;
    Var gradient;
  };

  [[nodiscard]] bool matters(const Var& x) const {
    const auto found = states_.find(x.history.get());
    return found != states_.end() && found->second.matters;
  }

  void pass_on(const Ref<History>& step) {
    const Var dy = gradient(step);
    const Var y(step->output, step);
    for (int operand = 0; dy && operand < count_of(step->inputs); ++operand) {
      const Var& x = item(step->inputs, operand);
      if (!matters(x)) continue;
      const Backward backward{dy, step->inputs, y, step->attributes, operand};
      Var dx = step->rule ? step->rule(backward) : ops::gradient_of(step->op, backward);
      if (!dx) dx = ops::zeros_like(x);
      ensure(dx.shape() == x.shape() && dx.dtype() == x.dtype(), "a gradient has the shape and type of its tensor");
      Var& total = states_[x.history.get()].gradient;
      total = total ? total + dx : dx;
    }
  }

  std::vector<Ref<History>> steps_;  ///< oldest first
  std::unordered_map<const History*, State> states_;
};

/// The gradient for each leaf behind `loss`. Frees the history, so that the values in it can die.
inline std::vector<std::pair<Ref<History>, Var>> leaf_gradients(const Var& loss) {
  if (!loss.history)
    fail("backward", "the loss depends on no tensor that requires a gradient, or was made under NoGrad");
  ReverseWalk walk("backward", loss, 0);
  for (const Ref<History>& step : walk.steps()) {
    if (step->gradient) walk.want(step);
  }
  walk.run();
  std::vector<std::pair<Ref<History>, Var>> gradients;
  for (const Ref<History>& step : walk.steps()) {
    if (step->gradient) {
      gradients.emplace_back(step, walk.gradient(step));
    } else {
      step->inputs.clear();
      step->output = {};
      step->rule = nullptr;
      step->dead_end = "an earlier backward() has freed this history; use gradient() to keep it, or detach()";
    }
  }
  return gradients;
}

inline std::vector<Var> source_gradients(const Var& loss, const std::vector<Var>& sources) {
  u64 oldest = ~u64{0};
  for (const Var& source : sources) {
    if (!source.history)
      fail("gradient", "a tensor to differentiate by does not track gradients; call requires_grad() first");
    oldest = std::min(oldest, source.history->serial);
  }
  ReverseWalk walk("gradient", loss, oldest);
  for (const Var& source : sources) walk.want(source.history);
  walk.run();
  std::vector<Var> gradients;
  for (const Var& source : sources) {
    const Var found = walk.gradient(source.history);
    gradients.push_back(found ? found : ops::zeros_like(source));
  }
  return gradients;
}

}  // namespace tinygrad::detail

namespace tinygrad::detail::ops {

using Composition = std::function<Var(const std::vector<Var>&)>;

/// `compose(inputs)`, keeping nothing in between for the backward pass. All of that must depend on the first input.
inline Var recomputed(const Composition& compose, const std::vector<Var>& inputs) {
  const auto rule = [compose](const Backward& step) {
    std::vector<Var> again = step.x;
    Var source;
    Var weighted;
    {
      const Override with_history(thread_context().no_grad, false);
      source = item(again, step.operand) = alias(item(again, step.operand));
      again[0] = contiguous(again[0]);  // Or the scheduler would see the same work twice, and keep the first.
      weighted = sum(compose(again) * step.dy);
    }
    return source_gradients(weighted, {source})[0];
  };
  std::vector<Var> plain = inputs;
  for (Var& input : plain) input = detach(input);
  return with_gradient(compose(plain), inputs, rule);
}

/// `mask` may be missing, bool (true attends) or added to the scores.
inline Var attention_of_any_length(const Var& q, const Var& k, const Var& v, const Var& mask, bool is_causal) {
  constexpr i64 block = 256;
  const i64 queries = q.shape()[q.rank() - 2];
  const i64 keys = k.shape()[k.rank() - 2];
  // Read from memory, the positions leave the blocks' kernels alike.
  const Var positions = !is_causal ? Var() : queries < 4 * block ? iota(queries) : contiguous(iota(queries));
  if (queries < 4 * block || keys < block) return attention(q, k, v, mask, positions);

  const auto part = [](const Var& x, int from_last, i64 start, i64 length) {
    const int along = x.rank() - 1 - from_last;
    return along < 0 || x.shape()[along] == 1 ? x : slice(x, along, start, length);
  };
  std::vector<Var> results;
  for (i64 start = 0; start < queries; start += block) {
    const i64 count = std::min(block, queries - start);
    // Later keys are hidden from these queries. Dropping them by quarters keeps the kernels few.
    const i64 seen = is_causal ? std::min(round_up(start + count, ceil_div(keys, 4)), keys) : keys;
    std::vector<Var> inputs{part(q, 1, start, count), part(k, 1, 0, seen), part(v, 1, 0, seen)};
    if (mask) inputs.push_back(part(part(mask, 1, start, count), 0, 0, seen));
    const auto attend = [own = is_causal ? slice(positions, 0, start, count) : Var()](const std::vector<Var>& x) {
      return attention(x[0], x[1], x[2], x.size() > 3 ? x[3] : Var(), own);
    };
    results.push_back(recomputed(attend, inputs));
  }
  return cat(results, results[0].rank() - 2);
}

}  // namespace tinygrad::detail::ops

// ---- tinygrad/ops/random.hpp ----

// Random tensors. Each element is a function of a key and its position alone, so it is the same on every device,
// for any number of threads and however often it is recomputed.

#include <cmath>
#include <numbers>

namespace tinygrad::detail::ops {

/// 64 bits for each element, from position `first` of the key's sequence on.
inline Var random_bits(const Var& key, const Ints& shape, i64 first = 0) {
  return binary(Op::random_bits, key, reshape(iota(shape.product(), DType::u64), shape) + first);
}

/// In [0, 1), from the low `digits` of `bits`.
inline Var fraction(const Var& bits, int digits, DType dtype) {
  const Var whole = cast(bits, digits < 32 ? DType::i32 : DType::i64) & ((i64{1} << digits) - 1);
  return cast(whole, dtype) * std::ldexp(1.0, -digits);
}

constexpr int digits_in(DType dtype) {
  return dtype == DType::f64 ? 53 : dtype == DType::f32 ? 24 : dtype == DType::f16 ? 11 : 8;
}

/// In [0, 1) also after rounding to `dtype`, but still in the type that `dtype` is computed in.
inline Var rand(const Var& key, const Ints& shape, DType dtype) {
  return fraction(random_bits(key, shape), digits_in(dtype), computed_as(dtype));
}

/// By the Box-Muller transform, in the type that `dtype` is computed in.
inline Var randn(const Var& key, const Ints& shape, DType dtype) {
  const DType real = computed_as(dtype);
  const Var bits = random_bits(key, shape);
  const Var more_bits = real == DType::f64 ? random_bits(key, shape, shape.product()) : bits >> 32;
  const Var radius = sqrt(log(1 - fraction(bits, digits_in(real), real)) * -2);
  return radius * function<Op::cos>(fraction(more_bits, digits_in(real), real) * (2 * std::numbers::pi));
}

inline Var randint(const Var& key, const Ints& shape, i64 low, i64 high) {
  const Var span = number(static_cast<u64>(high) - static_cast<u64>(low));
  return cast(fmod(random_bits(key, shape), span), DType::i64) + number(low);
}

inline Var dropout(const Var& x, const Var& probability, const Var& key) {
  const double p = number_of(probability).real();
  return where(rand(key, x.shape(), DType::f32) >= probability, x, 0) * number(p < 1 ? 1 / (1 - p) : 0);
}

/// One index along the last axis for each row: the first of exponential clocks that run at the rates in `weights`.
inline Var multinomial(const Var& weights, const Var& key) {
  const Var wait = -log1p(-(rand(key, weights.shape(), DType::f32) * (1 - 0x1p-23) + 0x1p-25));
  return argmax(weights / wait, {weights.rank() - 1}, true);
}

}  // namespace tinygrad::detail::ops

namespace tinygrad::detail {

constexpr Ints batch_of(const Ints& extents) { return extents.slice(0, extents.size() - 2); }

/// NumPy's rule, in which a vector has no rows or no columns.
constexpr Outcome matrix_product(DType type, const Ints& a, const Ints& b) {
  if (a.empty() || b.empty()) return Outcome{type, a}.needs(false, Problem::wrong_number_of_axes);
  const Ints batch = broadcast_shape(batch_of(a), batch_of(b));
  return Outcome{type, batch + a.slice(a.size() - 2, a.size() - 1) + (b.size() > 1 ? Ints{b.back()} : Ints{})}
      .needs(a.back() == b[b.size() > 1 ? b.size() - 2 : 0], Problem::inner_extents_differ)
      .needs(broadcasts_to(batch_of(b), batch), Problem::shapes_do_not_broadcast)
      .needs(type != DType::boolean, Problem::needs_numbers_not_bools);
}

namespace op {

struct matmul {
  static constexpr Syntax syntax{.operands = 2, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    return matrix_product(call.promoted(), call.shape(), call.shape(1));
  }
  static Var lower(const Call& call) { return ops::matmul(call[0], call[1]); }
};

/// A product plus an optional bias. With `Transposed` the weight is (out, in), as a layer holds it.
template <bool Transposed>
struct Affine {
  static constexpr Syntax syntax{.operands = 3, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    const Outcome product =
        matrix_product(call.promoted(), call.shape(), Transposed ? call.shape(1).picking({1, 0}) : call.shape(1));
    return product.needs(broadcasts_to(call.shape(2), product.shape), Problem::shapes_do_not_broadcast);
  }
  static Var lower(const Call& call) {
    const Var product = ops::matmul(call[0], call[1], Transposed);
    return call[2] ? product + call.working(2) : product;
  }
};

struct linear : Affine<false> {};
struct linear_layer : Affine<true> {};

struct scaled_dot_product_attention {
  static constexpr Syntax syntax{.optional = {Key::causal}, .operands = 4, .rank = 2, .eager = true};

  /// `shared` with its heads repeated up to those of `queries`, where each serves a group of them.
  static constexpr Ints for_each_head(const Ints& shared, const Ints& queries) {
    if (shared.size() < 3 || queries.size() < 3) return shared;
    const i64 own = shared[shared.size() - 3];
    const i64 heads = queries[queries.size() - 3];
    return own > 0 && heads > own && heads % own == 0 ? shared.with(shared.size() - 3, heads) : shared;
  }

  static constexpr Outcome rule(const Signature& call) {
    if (call.rank(1) < 2 || call.rank(2) < 2) return call.like().needs(false, Problem::wrong_number_of_axes);
    const DType type = float_for(call.promoted(0, 2));
    const Ints keys = for_each_head(call.shape(1), call.shape());
    const Outcome scores =
        matrix_product(type, call.shape(), batch_of(keys) + keys.picking({keys.size() - 1, keys.size() - 2}));
    return matrix_product(type, scores.shape, for_each_head(call.shape(2), scores.shape))
        .needs(scores.problem == Problem::none, scores.problem)
        .needs(broadcasts_to(call.shape(3), scores.shape), Problem::shapes_do_not_broadcast)
        .needs(!is_integer(call.dtype(3)), Problem::needs_floats)
        .needs(!call.has(Key::number), Problem::unexpected_argument);
  }
  static Var lower(const Call& call) {
    return ops::attention_of_any_length(call.working(0), call.working(1), call.working(2), call[3],
                                        call.has(Key::causal));
  }
};

struct layernorm {
  static constexpr Syntax syntax{.optional = {Key::axis}, .operands = 2, .rank = 1, .axes = Syntax::any, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    return as_floats(call).needs(call.rank(1) == 0, Problem::needs_one_element);
  }
  static Var lower(const Call& call) {
    return ops::standardize(call.working(), call.axes({-1}), call[1] ? call[1] : 1e-5);
  }
};

struct dropout {
  static constexpr Syntax syntax{.operands = 2, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    return call.like().needs(is_float(call.dtype()), Problem::needs_floats);
  }
  static Var lower(const Call& call) {
    const Number p = ops::number_of(call[1]);
    if (p.is_nan() || p.real() < 0 || p.real() > 1) fail("dropout", "needs a probability from 0 to 1, got ", p.real());
    return thread_context().training && p.real() > 0 ? ops::dropout(call[0], call[1], next_random_key()) : call[0];
  }
};

struct multinomial {
  static constexpr Syntax syntax{.rank = 1, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    return Outcome{DType::i32, call.shape().with(call.rank() - 1, 1)}
        .needs(is_float(call.dtype()), Problem::needs_floats)
        .needs(call.shape().back() > 0, Problem::axis_is_empty);
  }
  static Var lower(const Call& call) {
    return ops::multinomial(ops::cast(call[0], computed_as(call.dtype())), next_random_key());
  }
};

}  // namespace op

namespace typed {

template <class Self>
class NetworkMembers {
 public:
  auto matmul(const Expr auto& other) const { return build<op::matmul>(self(), other); }
  auto dot(const Expr auto& other) const { return matmul(other); }
  /// `weight` is (in, out). A bias may follow.
  auto linear(const Expr auto& weight, const auto&... bias) const { return build<op::linear>(self(), weight, bias...); }

  /// Options: a mask (true attends; floats are added to the scores) and `causal`. Keys and values may have fewer heads
  /// (axis -3) than the queries; each then serves a group of neighbouring ones.
  auto scaled_dot_product_attention(const Expr auto& keys, const Expr auto& values, const auto&... options) const {
    return build<op::scaled_dot_product_attention>(self(), keys, values, options...);
  }

  /// Zero mean and unit variance. Options: epsilon (default: 1e-5) and `axis<...>` (default: the last).
  auto layernorm(const auto&... options) const { return build<op::layernorm>(self(), options...); }
  /// Does nothing outside `Training`.
  auto dropout(double probability = 0.5) const { return build<op::dropout>(self(), probability); }
  /// Draws one position along the last axis, in proportion to the values there. That axis keeps extent 1.
  auto multinomial() const { return build<op::multinomial>(self()); }

  /// Passes this through each of the callables in turn.
  auto sequential() const { return self(); }
  auto sequential(auto&& first, auto&&... rest) const { return first(self()).sequential(rest...); }

 private:
  const Self& self() const { return static_cast<const Self&>(*this); }
};

}  // namespace typed
}  // namespace tinygrad::detail

// ---- tinygrad/tensor/pointwise.hpp ----

// Elementwise operations: their typing rules, and the members that every tensor and expression has for them.

#include <cstddef>
#include <utility>

namespace tinygrad::detail {

constexpr Outcome promoted(const Signature& call) {
  Outcome outcome{call.promoted()};
  for (int i = 0; i < call.operands(); ++i) outcome.shape = broadcast_shape(outcome.shape, call.shape(i));
  for (int i = 0; i < call.operands(); ++i) {
    outcome = outcome.needs(broadcasts_to(call.shape(i), outcome.shape), Problem::shapes_do_not_broadcast);
  }
  return outcome;
}

constexpr Outcome to_floats(const Signature& call) { return promoted(call).as(float_for(call.promoted())); }
constexpr Outcome to_bools(const Signature& call) { return promoted(call).as(DType::boolean); }
constexpr Outcome of_numbers(const Signature& call) {
  return promoted(call).needs(call.promoted() != DType::boolean, Problem::needs_numbers_not_bools);
}
constexpr Outcome of_integers(const Signature& call) {
  return promoted(call).needs(is_integer(call.promoted()), Problem::needs_integers);
}
constexpr Outcome of_bits(const Signature& call) {
  return promoted(call).needs(!is_float(call.promoted()), Problem::needs_integers_or_bools);
}
constexpr Outcome of_branches(const Signature& call) { return promoted(call).as(call.promoted(1)); }
constexpr Outcome of_first(const Signature& call) { return promoted(call).as(call.dtype()); }

/// Calls `function` with `operand(0)`, `operand(1)` and so on.
template <class... Parameters, class Source>
Var call_with(Var (*function)(Parameters...), const Source& operand) {
  return [&]<int... Positions>(std::integer_sequence<int, Positions...>) { return function(operand(Positions)...); }
  (std::make_integer_sequence<int, sizeof...(Parameters)>{});
}

namespace op {

/// `function` takes its operands in whatever types they have.
template <auto function, ShapeRule typing = promoted>
struct Pointwise {
  static constexpr Syntax syntax{.operands = Syntax::any};
  static constexpr ShapeRule rule = typing;
  static Var lower(const Call& call) {
    return call_with(function, [&](int position) { return call[position]; });
  }
};

/// `function` takes float32 or float64.
template <auto function>
struct Real : Pointwise<function, to_floats> {
  static Var lower(const Call& call) {
    return call_with(function, [&](int position) { return call.working(position); });
  }
};

// Those that a program can get wrong have names, for the error to show.
struct add : Pointwise<ops::add> {};
struct sub : Pointwise<ops::sub, of_numbers> {};
struct mul : Pointwise<ops::mul> {};
struct div : Pointwise<ops::div, to_floats> {};
struct neg : Pointwise<ops::neg, of_numbers> {};
struct mod : Pointwise<ops::mod, of_numbers> {};
struct fmod : Pointwise<ops::fmod, of_numbers> {};
struct floor_div : Pointwise<ops::floor_div, of_numbers> {};
struct pow : Pointwise<ops::pow> {};
struct maximum : Pointwise<ops::maximum> {};
struct minimum : Pointwise<ops::minimum> {};
struct clamp : Pointwise<ops::clamp> {};
struct bitwise_and : Pointwise<ops::bitwise_and, of_bits> {};
struct bitwise_or : Pointwise<ops::bitwise_or, of_bits> {};
struct bitwise_xor : Pointwise<ops::bitwise_xor, of_bits> {};
struct bitwise_not : Pointwise<ops::bitwise_not, of_bits> {};
struct lshift : Pointwise<ops::lshift, of_integers> {};
struct rshift : Pointwise<ops::rshift, of_integers> {};
struct equal : Pointwise<ops::equal, to_bools> {};
struct not_equal : Pointwise<ops::not_equal, to_bools> {};
struct less : Pointwise<ops::less, to_bools> {};
struct less_equal : Pointwise<ops::less_equal, to_bools> {};
struct greater : Pointwise<ops::greater, to_bools> {};
struct greater_equal : Pointwise<ops::greater_equal, to_bools> {};
struct isclose : Pointwise<ops::isclose, to_bools> {};
struct where : Pointwise<ops::where, of_branches> {};
struct copysign : Real<ops::copysign> {};
struct logaddexp : Real<ops::logaddexp> {};
struct lerp : Real<ops::lerp> {};

struct masked_fill : Pointwise<ops::masked_fill, of_first> {
  static Var lower(const Call& call) {
    return ops::masked_fill(call[0], call[1], stored_as("masked_fill", call[2], call.dtype()));
  }
};

struct cast {
  static constexpr Syntax syntax{.required = {Key::dtype}};
  static constexpr Outcome rule(const Signature& call) { return call.like().as(call.chosen_dtype()); }
  static Var lower(const Call& call) { return call[0]; }
};

struct bitcast : cast {
  static constexpr Outcome rule(const Signature& call) {
    return cast::rule(call)
        .needs(bytes_of(call.dtype()) == bytes_of(call.chosen_dtype()), Problem::element_sizes_differ)
        .needs(call.chosen_dtype() != DType::boolean, Problem::needs_numbers_not_bools);
  }
  static Var lower(const Call& call) {
    return call.dtype() == DType::boolean ? call[0] : ops::bitcast(call[0], call.result.dtype);
  }
};

}  // namespace op

namespace typed {

template <class Self>
class PointwiseMembers {
 public:
  auto neg() const { return apply<op::neg>(); }
  auto abs() const { return apply<op::Pointwise<ops::abs>>(); }
  auto sign() const { return apply<op::Pointwise<ops::sign>>(); }
  auto square() const { return apply<op::Pointwise<ops::square>>(); }
  auto floor() const { return whole<ops::to_whole<Op::floor>>(); }
  auto ceil() const { return whole<ops::to_whole<Op::ceil>>(); }
  auto trunc() const { return whole<ops::to_whole<Op::trunc>>(); }
  /// Halves go to the even neighbour.
  auto round() const { return whole<ops::to_whole<Op::round>>(); }

  auto reciprocal() const { return real<ops::reciprocal>(); }
  auto sqrt() const { return real<ops::sqrt>(); }
  auto rsqrt() const { return real<ops::rsqrt>(); }
  auto exp() const { return real<ops::exp>(); }
  auto exp2() const { return real<ops::exp2>(); }
  auto expm1() const { return real<ops::expm1>(); }
  auto log() const { return real<ops::log>(); }
  auto log2() const { return real<ops::log2>(); }
  auto log10() const { return real<ops::log10>(); }
  auto log1p() const { return real<ops::log1p>(); }
  auto sin() const { return real<ops::function<Op::sin>>(); }
  auto cos() const { return real<ops::function<Op::cos>>(); }
  auto tan() const { return real<ops::function<Op::tan>>(); }
  auto asin() const { return real<ops::function<Op::asin>>(); }
  auto acos() const { return real<ops::function<Op::acos>>(); }
  auto atan() const { return real<ops::function<Op::atan>>(); }
  auto sinh() const { return real<ops::function<Op::sinh>>(); }
  auto cosh() const { return real<ops::function<Op::cosh>>(); }
  auto tanh() const { return real<ops::tanh>(); }
  auto asinh() const { return real<ops::function<Op::asinh>>(); }
  auto acosh() const { return real<ops::function<Op::acosh>>(); }
  auto atanh() const { return real<ops::function<Op::atanh>>(); }
  auto erf() const { return real<ops::function<Op::erf>>(); }

  auto relu() const { return apply<op::Pointwise<ops::relu, of_numbers>>(); }
  auto relu6() const { return apply<op::Pointwise<ops::relu6, of_numbers>>(); }
  auto sigmoid() const { return real<ops::sigmoid>(); }
  auto logsigmoid() const { return real<ops::logsigmoid>(); }
  auto hardsigmoid() const { return real<ops::hardsigmoid>(); }
  auto hardswish() const { return real<ops::hardswish>(); }
  auto silu() const { return real<ops::silu>(); }
  auto swish() const { return silu(); }
  /// The tanh form.
  auto gelu() const { return real<ops::gelu>(); }
  auto gelu_erf() const { return real<ops::gelu_erf>(); }
  auto quick_gelu() const { return real<ops::quick_gelu>(); }
  auto mish() const { return real<ops::mish>(); }
  auto selu() const { return real<ops::selu>(); }
  auto softsign() const { return real<ops::softsign>(); }
  auto elu(double alpha = 1) const { return real<ops::elu>(alpha); }
  auto celu(double alpha = 1) const { return real<ops::celu>(alpha); }
  auto softplus(double beta = 1) const { return real<ops::softplus>(beta); }
  auto hardtanh(double low = -1, double high = 1) const { return real<ops::hardtanh>(low, high); }
  template <TensorOrNumber Slope = double>
  auto leaky_relu(const Slope& slope = 0.01) const {
    return real<ops::leaky_relu>(slope);
  }

  auto add(const TensorOrNumber auto& other) const { return apply<op::add>(other); }
  auto sub(const TensorOrNumber auto& other) const { return apply<op::sub>(other); }
  auto mul(const TensorOrNumber auto& other) const { return apply<op::mul>(other); }
  auto div(const TensorOrNumber auto& other) const { return apply<op::div>(other); }
  /// Has the sign of `other`, as in Python; `fmod` has that of this, as in C.
  auto mod(const TensorOrNumber auto& other) const { return apply<op::mod>(other); }
  auto fmod(const TensorOrNumber auto& other) const { return apply<op::fmod>(other); }
  auto floor_div(const TensorOrNumber auto& other) const { return apply<op::floor_div>(other); }
  auto pow(const TensorOrNumber auto& exponent) const { return apply<op::pow>(exponent); }
  auto maximum(const TensorOrNumber auto& other) const { return apply<op::maximum>(other); }
  auto minimum(const TensorOrNumber auto& other) const { return apply<op::minimum>(other); }
  auto copysign(const TensorOrNumber auto& other) const { return apply<op::copysign>(other); }
  auto logaddexp(const TensorOrNumber auto& other) const { return apply<op::logaddexp>(other); }
  auto clamp(const TensorOrNumber auto& low, const TensorOrNumber auto& high) const {
    return apply<op::clamp>(low, high);
  }
  auto clip(const TensorOrNumber auto& low, const TensorOrNumber auto& high) const { return clamp(low, high); }
  auto lerp(const TensorOrNumber auto& end, const TensorOrNumber auto& weight) const {
    return apply<op::lerp>(end, weight);
  }

  auto bitwise_and(const TensorOrNumber auto& other) const { return apply<op::bitwise_and>(other); }
  auto bitwise_or(const TensorOrNumber auto& other) const { return apply<op::bitwise_or>(other); }
  auto bitwise_xor(const TensorOrNumber auto& other) const { return apply<op::bitwise_xor>(other); }
  auto bitwise_not() const { return apply<op::bitwise_not>(); }
  auto lshift(const TensorOrNumber auto& bits) const { return apply<op::lshift>(bits); }
  auto rshift(const TensorOrNumber auto& bits) const { return apply<op::rshift>(bits); }
  auto logical_not() const { return apply<op::Pointwise<ops::logical_not, to_bools>>(); }

  auto eq(const TensorOrNumber auto& other) const { return apply<op::equal>(other); }
  auto ne(const TensorOrNumber auto& other) const { return apply<op::not_equal>(other); }
  auto isnan() const { return apply<op::Pointwise<ops::isnan, to_bools>>(); }
  auto isinf() const { return apply<op::Pointwise<ops::isinf, to_bools>>(); }
  auto isfinite() const { return apply<op::Pointwise<ops::isfinite, to_bools>>(); }
  auto isclose(const TensorOrNumber auto& other, double rtol = 1e-5, double atol = 1e-8) const {
    return apply<op::isclose>(other, rtol, atol);
  }
  /// Reads the answer back.
  bool allclose(const TensorOrNumber auto& other, double rtol = 1e-5, double atol = 1e-8) const {
    return isclose(other, rtol, atol).all().item();
  }

  /// `yes` where this is true or not zero, else `no`.
  auto where(const TensorOrNumber auto& yes, const TensorOrNumber auto& no) const { return apply<op::where>(yes, no); }
  auto masked_fill(const Expr auto& mask, const TensorOrNumber auto& value) const {
    return apply<op::masked_fill>(mask, value);
  }

  auto cast(auto type) const { return apply<op::cast>(type); }
  auto bitcast(auto type) const { return apply<op::bitcast>(type); }
  auto detach() const { return apply<op::Pointwise<detail::detach>>(); }

 private:
  template <class Operation>
  auto apply(const auto&... others) const {
    return build<Operation>(static_cast<const Self&>(*this), others...);
  }
  /// GCC 12 never instantiates a function template that is named only in a class's template arguments.
  template <auto function>
  auto whole() const {
    return apply<op::Pointwise<function>>();
  }
  template <auto function>
  auto real(const auto&... others) const {
    return apply<op::Real<function>>(others...);
  }
};

}  // namespace typed
}  // namespace tinygrad::detail

// ---- tinygrad/tensor/rearrange.hpp ----

// `x.rearrange(pattern<"b c h w -> b (h w) c">)`, with einops' notation: a reshape, a permutation and a reshape.

#include <cstddef>
#include <string_view>

namespace tinygrad::detail {

/// One side of a pattern: the names in order, and how many of them each axis joins. `1` and `()` join none.
struct PatternSide {
  std::string_view names[Ints::capacity] = {};
  int count = 0;
  Ints group_sizes;
  bool well_formed = true;

  constexpr explicit PatternSide(std::string_view text) {
    bool in_group = false;
    for (std::size_t i = 0; i < text.size() && well_formed; ++i) {
      if (text[i] == ' ') continue;
      well_formed = group_sizes.size() < Ints::capacity && count < Ints::capacity;
      if (!in_group && well_formed) group_sizes.push_back(0);
      if (text[i] == '(' || text[i] == ')') {
        well_formed = well_formed && in_group == (text[i] == ')');
        in_group = !in_group;
        continue;
      }
      const std::string_view name = text.substr(i, text.find_first_of(" ()", i) - i);
      i += name.size() - 1;
      if (name != "1" && well_formed) add(name);
    }
    well_formed = well_formed && !in_group;
  }

  [[nodiscard]] constexpr int find(std::string_view name) const {
    for (int i = 0; i < count; ++i) {
      if (names[i] == name) return i;
    }
    return -1;
  }

 private:
  constexpr void add(std::string_view name) {
    well_formed =
        find(name) < 0 && name.find_first_of(".,->") == std::string_view::npos && (name[0] < '0' || name[0] > '9');
    names[count++] = name;
    ++group_sizes[group_sizes.size() - 1];
  }
};

struct Rearrangement {
  Ints extents;  ///< of each name, in the order of the left side
  Ints order;
  Outcome outcome;

  constexpr explicit Rearrangement(const Signature& call) : outcome{call.dtype()} {
    const std::string_view text = call.find(Key::pattern).text;
    const std::size_t arrow = text.find("->");
    const PatternSide from(text.substr(0, arrow));
    const PatternSide to(arrow == std::string_view::npos ? ")" : text.substr(arrow + 2));
    for (int i = 0; i < to.count; ++i) order.push_back(from.find(to.names[i]));
    if (!from.well_formed || !to.well_formed || from.count != to.count || order.contains(-1)) {
      outcome = call.like().needs(false, Problem::malformed_pattern);
      return;
    }
    outcome = outcome.needs(from.group_sizes.size() == call.rank(), Problem::pattern_does_not_fit_shape);
    find_extents(call, from);
    i64 first = 0;
    for (const i64 size : to.group_sizes) {
      outcome.shape.push_back(extents.picking(order.slice(first, first + size)).product());
      first += size;
    }
  }

 private:
  constexpr void find_extents(const Signature& call, const PatternSide& from) {
    Ints known = Ints::filled(from.count, -1);
    for (const Argument& argument : call.arguments) {
      if (argument.key != Key::given) continue;
      const int name = from.find(argument.text);
      outcome = outcome.needs(name >= 0, Problem::unexpected_argument)
                    .needs(argument.values[0] >= 0, Problem::tag_value_out_of_range);
      if (name < 0) continue;
      outcome = outcome.needs(known[name] == -1, Problem::repeated_tag);
      known[name] = argument.values[0];
    }
    for (int i = 0; i < from.group_sizes.size(); ++i) {
      const Outcome group =
          with_elements({{}, known.slice(extents.size(), extents.size() + from.group_sizes[i])}, call.shape()[i]);
      outcome = outcome.needs(group.problem == Problem::none, Problem::pattern_does_not_fit_shape);
      extents = extents + group.shape;
    }
  }
};

namespace op {

struct rearrange {
  static constexpr Syntax syntax{.required = {Key::pattern}, .optional = {Key::given}};
  static constexpr Outcome rule(const Signature& call) { return Rearrangement(call).outcome; }
  static Var lower(const Call& call) {
    const Rearrangement steps(call);
    return ops::reshape(ops::permute(ops::reshape(call[0], steps.extents), steps.order), call.result.shape);
  }
};

}  // namespace op
}  // namespace tinygrad::detail

// ---- tinygrad/tensor/reductions.hpp ----

// Reductions, running totals and sorting.

#include <tuple>

namespace tinygrad::detail {

constexpr DType same_type(DType type) { return type; }
constexpr DType bool_type(DType /*type*/) { return DType::boolean; }
constexpr DType position_type(DType /*type*/) { return DType::i32; }

namespace op {

template <DType (*result_type)(DType)>
struct Reducing {
  static constexpr Syntax syntax{.optional = {Key::axis, Key::keepdim}, .axes = Syntax::any};
  static constexpr Outcome rule(const Signature& call) {
    return {result_type(call.dtype()), reduced_shape(call.shape(), call.axes(), call.has(Key::keepdim))};
  }
};

template <Var (*function)(const Var&, const Ints&, bool), DType (*result_type)(DType)>
struct Reduce : Reducing<result_type> {
  static Var lower(const Call& call) {
    return function(result_type == float_for ? call.working() : call[0], call.axes(), call.has(Key::keepdim));
  }
};

/// No elements have no extreme.
template <Var (*function)(const Var&, const Ints&, bool), DType (*result_type)(DType)>
struct Extreme : Reduce<function, result_type> {
  static constexpr Outcome rule(const Signature& call) {
    return Reducing<result_type>::rule(call).needs(call.shape().picking(call.axes()).product() > 0,
                                                   Problem::axis_is_empty);
  }
};

struct sum : Reduce<ops::sum, total_for> {};
struct prod : Reduce<ops::prod, total_for> {};
struct mean : Reduce<ops::mean, float_for> {};
struct logsumexp : Reduce<ops::logsumexp, float_for> {};
struct any : Reduce<ops::any, bool_type> {};
struct all : Reduce<ops::all, bool_type> {};
struct max : Extreme<ops::max, same_type> {};
struct min : Extreme<ops::min, same_type> {};
struct argmax : Extreme<ops::argmax, position_type> {};
struct argmin : Extreme<ops::argmin, position_type> {};

struct var : Reducing<float_for> {
  static constexpr Syntax syntax{.optional = {Key::axis, Key::keepdim, Key::correction}, .axes = Syntax::any};
  static Var lower(const Call& call) {
    return ops::variance(call.working(), call.axes(), call.has(Key::keepdim), call.value(Key::correction, 1));
  }
};

struct standard_deviation : var {
  static Var lower(const Call& call) { return ops::root(var::lower(call)); }
};

struct mean_beside_variance : var {
  static Var lower(const Call& call) { return mean::lower(call); }
};

struct norm {
  static constexpr Syntax syntax{.optional = {Key::axis, Key::keepdim}, .operands = 2, .axes = Syntax::any};
  static constexpr Outcome rule(const Signature& call) {
    return Reducing<float_for>::rule(call).needs(call.count(Key::tensor) == 1, Problem::unexpected_argument);
  }
  static Var lower(const Call& call) {
    return ops::norm(call.working(), call.axes(), call.has(Key::keepdim), call[1] ? call[1] : 2);
  }
};

struct normalize {
  static constexpr Syntax syntax{.optional = {Key::axis}, .operands = 3, .rank = 1, .axes = Syntax::any};
  static constexpr Outcome rule(const Signature& call) {
    return as_floats(call)
        .needs(call.count(Key::tensor) == 1, Problem::unexpected_argument)
        .needs(call.has(Key::axis) || call.rank() > 1, Problem::missing_tag);
  }
  static Var lower(const Call& call) {
    const Var x = call.working();
    return x / ops::maximum(ops::norm(x, call.axes({1}), true, call[1] ? call[1] : 2), call[2] ? call[2] : 1e-12);
  }
};

template <DType (*result_type)(DType)>
struct AlongAxis {
  static constexpr Syntax syntax{.optional = {Key::axis}, .rank = 1};
  static constexpr Outcome rule(const Signature& call) { return call.like().as(result_type(call.dtype())); }
};

struct softmax : AlongAxis<float_for> {
  static Var lower(const Call& call) { return ops::softmax(call.working(), call.axis(-1)); }
};
struct log_softmax : AlongAxis<float_for> {
  static Var lower(const Call& call) { return ops::log_softmax(call.working(), call.axis(-1)); }
};
struct cumsum : AlongAxis<total_for> {
  static Var lower(const Call& call) { return ops::cumsum(call[0], call.axis()); }
};
struct cumprod : AlongAxis<total_for> {
  static Var lower(const Call& call) { return ops::cumprod(call[0], call.axis()); }
};
struct logcumsumexp : AlongAxis<float_for> {
  static Var lower(const Call& call) { return ops::logcumsumexp(call.working(), call.axis()); }
};

// These give the positions of the values that they choose.

struct cummax : AlongAxis<position_type> {
  static constexpr i64 default_axis = 0;
  static Var lower(const Call& call) { return ops::running_extreme_position(Op::max, call[0], call.axis()); }
};
struct cummin : cummax {
  static Var lower(const Call& call) { return ops::running_extreme_position(Op::min, call[0], call.axis()); }
};

struct sort : AlongAxis<position_type> {
  static constexpr i64 default_axis = -1;
  static constexpr Syntax syntax{.optional = {Key::axis, Key::descending}, .rank = 1};
  static Var lower(const Call& call) { return ops::argsort(call[0], call.axis(-1), call.has(Key::descending)); }
};
struct argsort : sort {};

struct topk : sort {
  static constexpr Syntax syntax{.required = {Key::top}, .optional = {Key::axis}, .rank = 1};
  static constexpr Outcome rule(const Signature& call) {
    return Outcome{DType::i32, call.shape().with(call.axis(-1), call.value(Key::top))}.needs(
        call.value(Key::top) <= call.shape()[call.axis(-1)], Problem::slice_does_not_fit);
  }
  static Var lower(const Call& call) {
    return ops::slice(ops::argsort(call[0], call.axis(-1), true), call.axis(-1), 0, call.value(Key::top));
  }
};

}  // namespace op

/// The values that `Choice` picks, and their positions.
template <class Choice, Expr E, class... Options>
auto values_and_positions(const E& x, const Options&... options) {
  const auto source = recorded(x);
  auto positions = build_tensor<Choice>(source, options...);
  using Checked = typed::Checked<Choice, TensorOf<E>, Shown<Options>...>;
  constexpr i64 along = Signature(Checked::arguments).axis(Choice::default_axis);
  using Values = TensorOf<decltype(positions.cast(tag::dtype<typename E::value_type>{}))>;
  return std::tuple{tensor_of<Values>(ops::gather(var_of(source), along, var_of(positions))), std::move(positions)};
}

namespace typed {

template <class Self>
class ReductionMembers {
 public:
  // Options: `axis<...>` (default: all) and `keepdim`.
  auto sum(auto... options) const { return build<op::sum>(self(), options...); }
  auto prod(auto... options) const { return build<op::prod>(self(), options...); }
  auto mean(auto... options) const { return build<op::mean>(self(), options...); }
  auto max(auto... options) const { return build<op::max>(self(), options...); }
  auto min(auto... options) const { return build<op::min>(self(), options...); }
  auto any(auto... options) const { return build<op::any>(self(), options...); }
  auto all(auto... options) const { return build<op::all>(self(), options...); }
  auto logsumexp(auto... options) const { return build<op::logsumexp>(self(), options...); }
  auto argmax(auto... options) const { return build<op::argmax>(self(), options...); }
  auto argmin(auto... options) const { return build<op::argmin>(self(), options...); }
  /// Also takes a number: the order, by default 2.
  auto norm(auto... options) const { return build<op::norm>(self(), options...); }
  /// Divides by the norm along `axis<1>`. Also takes the order (2) and then the least divisor (1e-12).
  auto normalize(auto... options) const { return build<op::normalize>(self(), options...); }

  // These also take `correction<N>` (default: 1).
  auto var(auto... options) const { return build<op::var>(self(), options...); }
  auto std(auto... options) const { return build<op::standard_deviation>(self(), options...); }
  auto var_mean(auto... options) const { return with_mean<op::var>(options...); }
  auto std_mean(auto... options) const { return with_mean<op::standard_deviation>(options...); }

  // Along `axis<N>`, by default the last.
  auto softmax(auto... options) const { return build<op::softmax>(self(), options...); }
  auto log_softmax(auto... options) const { return build<op::log_softmax>(self(), options...); }
  /// Stable, and rising unless `descending`. NaN is greater than all else.
  auto sort(auto... options) const { return values_and_positions<op::sort>(self(), options...); }
  auto argsort(auto... options) const { return build<op::argsort>(self(), options...); }
  auto topk(auto... options) const { return values_and_positions<op::topk>(self(), options...); }

  // Along `axis<N>`, by default the first.
  auto cumsum(auto... options) const { return build<op::cumsum>(self(), options...); }
  auto cumprod(auto... options) const { return build<op::cumprod>(self(), options...); }
  auto logcumsumexp(auto... options) const { return build<op::logcumsumexp>(self(), options...); }
  auto cummax(auto... options) const { return values_and_positions<op::cummax>(self(), options...); }
  auto cummin(auto... options) const { return values_and_positions<op::cummin>(self(), options...); }

 private:
  const Self& self() const { return static_cast<const Self&>(*this); }

  template <class Spread>
  auto with_mean(auto... options) const {
    const auto x = recorded(self());
    auto spread = build_tensor<Spread>(x, options...);
    using Mean = typed::Plan<op::mean_beside_variance, TensorOf<Self>, decltype(options)...>;
    return std::tuple{spread, tensor_of<decltype(spread)>(lower(Mean::recipe, thread_context().no_grad, {var_of(x)}))};
  }
};

}  // namespace typed
}  // namespace tinygrad::detail

// ---- tinygrad/tensor/slicing.hpp ----

// Parts of a tensor along its axes: at positions known at compile time, or of a static length at a run-time position.

#include <algorithm>
#include <tuple>
#include <utility>

namespace tinygrad::detail {

/// The positions that one tag of `slice` selects.
struct Selection {
  i64 start = 0;
  i64 count = 0;
  i64 step = 1;
  Problem problem = Problem::none;
};

/// `written` holds the tag's kind and then its values, which mean what they do in Python.
constexpr Selection select_positions(const Ints& written, i64 extent) {
  const auto counted = [&](int i) { return written[i] < 0 ? written[i] + extent : written[i]; };
  if (written[0] == tag::whole_axis) return {0, extent};
  if (written[0] == tag::one_position) {
    return {counted(1), 1, 1, counted(1) >= 0 && counted(1) < extent ? Problem::none : Problem::slice_does_not_fit};
  }
  const i64 step = written.size() > 3 ? written[3] : 1;
  if (written.size() < 2 || written.size() > 4) return {0, extent, 1, Problem::wrong_number_of_values_in_tag};
  if (step == 0) return {0, extent, 1, Problem::tag_value_out_of_range};
  const auto bound = [&](int i) {
    return step > 0 ? std::clamp<i64>(counted(i), 0, extent) : std::clamp<i64>(counted(i), -1, extent - 1);
  };
  const i64 stop = written.size() > 2 ? bound(2) : extent;
  return {bound(1), std::max<i64>(ceil_div(stop - bound(1), step), 0), step};
}

/// An integer start must fit; a tensor is treated like an index.
inline Var checked_start(const char* operation, const Var& start, i64 count, i64 extent) {
  if (!start.weak) {
    check_indices(operation, ops::from_end(start, extent), 0, extent - count + 1);
    return start;
  }
  const Number written = ops::number_of(start);
  const i64 first = written.bits < 0 ? written.bits + extent : written.bits;
  if (!written.fits(DType::i64) || first < 0 || first > extent - count) {
    fail(operation, count, " elements from position ", written.bits, " do not fit in an axis of extent ", extent);
  }
  return ops::number(first);
}

namespace op {

struct slice {
  static constexpr Syntax syntax{.optional = {Key::slice}};
  static constexpr Outcome rule(const Signature& call) {
    if (call.count(Key::slice) > call.rank()) return call.like().needs(false, Problem::wrong_number_of_axes);
    Outcome part{call.dtype()};
    int along = 0;
    for (const Argument& argument : call.arguments) {
      if (argument.key != Key::slice) continue;
      const Selection selection = select_positions(argument.values, call.shape()[along++]);
      if (argument.values[0] != tag::one_position) part.shape.push_back(selection.count);
      part = part.needs(selection.problem == Problem::none, selection.problem);
    }
    return part.shaped(part.shape + call.shape().slice(along));
  }
  static Var lower(const Call& call) {
    Var x = call[0];
    int along = 0;
    for (const Argument& argument : call.arguments) {
      if (argument.key != Key::slice) continue;
      const Selection selection = select_positions(argument.values, call.shape()[along]);
      x = ops::slice(x, along++, selection.start, selection.count, selection.step);
    }
    return ops::reshape(x, call.result.shape);
  }
};

struct narrow {
  static constexpr Syntax syntax{.required = {Key::axis, Key::length}, .operands = 2, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    return call.like()
        .shaped(call.shape().with(call.axis(), call.value(Key::length)))
        .needs(is_integer(call.dtype(1)), Problem::needs_integers)
        .needs(call.rank(1) == 0, Problem::needs_one_element)
        .needs(call.value(Key::length) <= call.shape()[call.axis()], Problem::slice_does_not_fit);
  }
  static Var lower(const Call& call) {
    const i64 count = call.value(Key::length);
    return ops::narrow(call[0], call.axis(), checked_start("narrow", call[1], count, call.shape()[call.axis()]), count);
  }
};

struct with_slice {
  static constexpr Syntax syntax{.required = {Key::axis}, .operands = 3, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    const i64 count = call.shape(2)[call.axis()];
    return call.like()
        .needs(is_integer(call.dtype(1)), Problem::needs_integers)
        .needs(call.rank(1) == 0, Problem::needs_one_element)
        .needs(call.shape(2) == call.shape().with(call.axis(), count), Problem::shapes_differ)
        .needs(count <= call.shape()[call.axis()], Problem::slice_does_not_fit)
        .needs(converts_to(call.dtype(2), call.dtype()), Problem::would_lose_values_without_cast);
  }
  static Var lower(const Call& call) {
    const i64 along = call.axis();
    return ops::with_slice(call[0], along,
                           checked_start("with_slice", call[1], call.shape(2)[along], call.shape()[along]), call[2]);
  }
};

// These are only checked; `piece` makes each of their results.

struct split {
  static constexpr Syntax syntax{.required = {Key::sizes}, .optional = {Key::axis}, .rank = 1};
  static constexpr i64 pieces(const Signature& call) { return call.values(Key::sizes).size(); }
  static constexpr i64 start(const Signature& call, i64 piece) {
    i64 total = 0;
    for (const i64 size : call.values(Key::sizes).slice(0, piece)) total += size;
    return total;
  }
  static constexpr Outcome rule(const Signature& call) {
    Outcome whole = call.like();
    for (const i64 size : call.values(Key::sizes)) whole = whole.needs(size >= 0, Problem::tag_value_out_of_range);
    return whole.needs(start(call, pieces(call)) == call.shape()[call.axis()], Problem::element_counts_differ);
  }
};

/// As in PyTorch the pieces are equal but for the last, so there may be fewer than asked for.
struct chunk {
  static constexpr Syntax syntax{.required = {Key::parts}, .optional = {Key::axis}, .rank = 1};
  static constexpr i64 start(const Signature& call, i64 piece) {
    return piece * ceil_div(call.shape()[call.axis()], std::max<i64>(call.value(Key::parts), 1));
  }
  static constexpr i64 pieces(const Signature& call) {
    return start(call, 1) == 0 ? std::max<i64>(call.value(Key::parts), 1)
                               : ceil_div(call.shape()[call.axis()], start(call, 1));
  }
  static constexpr Outcome rule(const Signature& call) {
    return call.like().needs(call.value(Key::parts) > 0, Problem::tag_value_out_of_range);
  }
};

template <i64 Axis, i64 Start, i64 Stop>
struct piece {
  static constexpr Syntax syntax{};
  static constexpr Outcome rule(const Signature& call) {
    return call.like().shaped(call.shape().with(Axis, std::max<i64>(std::min(Stop, call.shape()[Axis]) - Start, 0)));
  }
  static Var lower(const Call& call) { return ops::slice(call[0], Axis, Start, call.result.shape[Axis]); }
};

}  // namespace op

template <class Cutting, Expr E, class... Options>
auto pieces_of(const E& x, const Options&... /*options*/) {
  static constexpr Signature call(decltype(check<Cutting, E, Options...>())::arguments);
  const auto whole = recorded(x);
  return [&]<i64... Pieces>(std::integer_sequence<i64, Pieces...>) {
    return std::tuple{
        build<op::piece<call.axis(), Cutting::start(call, Pieces), Cutting::start(call, Pieces + 1)>>(whole)...};
  }
  (std::make_integer_sequence<i64, Cutting::pieces(call)>{});
}

namespace typed {

template <class Self>
class SlicingMembers {
 public:
  /// One of `all`, `range<Start, Stop, Step>` and `at<Position>` for each leading axis.
  auto slice(auto... selections) const { return build<op::slice>(self(), selections...); }
  /// `narrow(axis<N>, start, length<N>)`, where `start` is an integer or a scalar integer tensor.
  auto narrow(auto along, const TensorOrNumber auto& start, auto count) const {
    return build<op::narrow>(self(), along, start, count);
  }
  /// This tensor with `update` written from `start` on along `axis<N>`.
  auto with_slice(auto along, const TensorOrNumber auto& start, const Expr auto& update) const {
    return build<op::with_slice>(self(), along, start, update);
  }
  /// A tuple of `parts<N>` pieces along `axis<N>`, by default the first.
  auto chunk(auto... options) const { return pieces_of<op::chunk>(self(), options...); }
  /// A tuple of pieces with `sizes<...>` along `axis<N>`, by default the first.
  auto split(auto... options) const { return pieces_of<op::split>(self(), options...); }

 private:
  const Self& self() const { return static_cast<const Self&>(*this); }
};

}  // namespace typed
}  // namespace tinygrad::detail

// ---- tinygrad/tensor/windows.hpp ----

// Operations on images: convolution, pooling and resizing.

#include <algorithm>

// ---- tinygrad/ops/convolution.hpp ----

// Convolution and pooling over the last one to three axes.

#include <utility>
#include <vector>

namespace tinygrad::detail::ops {

/// How a window slides over an image. Each list has one item for each spatial axis.
struct Sliding {
  Ints taps;
  Ints steps;
  Ints dilations;
  Ints before;  ///< padding
  Ints after;

  [[nodiscard]] constexpr int rank() const { return taps.size(); }
  [[nodiscard]] constexpr i64 reach(int axis) const { return (taps[axis] - 1) * dilations[axis] + 1; }

  /// With `partial`, a last window may stick out past the padding if it starts inside the image.
  [[nodiscard]] constexpr i64 positions(int axis, i64 extent, bool partial = false) const {
    const i64 room = extent + before[axis] + after[axis] - reach(axis);
    if (!partial) return detail::floor_div(room, steps[axis]) + 1;
    const i64 last = ceil_div(room, steps[axis]);
    return last * steps[axis] >= extent + before[axis] ? last : last + 1;
  }
};

/// The three tensors of a convolution, in the order image, filter, result.
TINYGRAD_OUTLINE inline Contraction convolution(const Ints& filter, const Ints& result, const Sliding& sliding,
                                                i64 groups) {
  enum Loop : i64 { batch, group, out_channel, in_channel, first_position };
  const i64 outputs = filter[0] / groups;
  const Subscript output_channel{group, outputs, out_channel};
  Contraction contraction{Ints{result[0], groups, outputs, filter[1]} + result.slice(2) + sliding.taps, {}};
  auto& [of_image, of_filter, of_result] = contraction.subscripts;
  of_image = {{batch}, {group, filter[1], in_channel}};
  of_filter = {output_channel, {in_channel}};
  of_result = {{batch}, output_channel};
  for (int axis = 0; axis < sliding.rank(); ++axis) {
    const i64 position = first_position + axis;
    const i64 tap = position + sliding.rank();
    of_image.push_back({position, sliding.steps[axis], tap, sliding.dilations[axis], -sliding.before[axis], 1});
    of_filter.push_back({tap});
    of_result.push_back({position});
  }
  return contraction;
}

inline Var conv(const Var& x, const Var& filter, const Sliding& sliding, i64 groups, const Ints& shape) {
  return contract(x, filter, convolution(filter.shape(), shape, sliding, groups), shape);
}

/// The input gradient of `conv`.
inline Var conv_transpose(const Var& x, const Var& filter, const Sliding& sliding, i64 groups, const Ints& shape) {
  Contraction contraction = convolution(filter.shape(), x.shape(), sliding, groups);
  std::swap(contraction.subscripts[0], contraction.subscripts[Contraction::result]);
  return contract(x, filter, contraction, shape);
}

/// The windows of a pooling whose result has `shape`, along new last axes. Padding reads 0.
inline Var pool_windows(const Var& x, const Sliding& sliding, const Ints& shape) {
  std::vector<Window> windows = whole_axes(x.rank() - sliding.rank());
  for (int axis = 0; axis < sliding.rank(); ++axis) {
    windows.push_back({-sliding.before[axis], sliding.steps[axis], sliding.taps[axis], sliding.dilations[axis]});
  }
  return window(x, windows, shape);
}

/// The gradient goes to the first of equal elements.
inline Var max_pool(const Var& x, const Sliding& sliding, const Ints& shape) {
  const Ints taps = Ints::counting(x.rank(), x.rank() + sliding.rank());
  const Var inside = pool_windows(full(x.shape(), true, DType::boolean), sliding, shape);
  const Var windows = where(inside, pool_windows(x, sliding, shape), cast(literal(lowest_of(x.dtype())), x.dtype()));
  const auto to_winner = [](const Backward& step) {
    const Ints axes(step.attributes);
    const Var positions = position_among(step.x[0], axes);
    const DType small = positions.numel() < 256 ? DType::u8 : DType::i32;
    const Var winner = contiguous(cast(first_match(step.x[0], step.y, axes, true), small));
    return where(equal(winner, positions), step.dy, 0);
  };
  return reshape(with_gradient(max(detach(windows), taps), {windows}, to_winner, attributes_of(taps)), shape);
}

/// Padding counts toward the average; what a partial window has beyond it does not.
inline Var avg_pool(const Var& x, const Sliding& sliding, const Ints& shape) {
  const Var totals = sum(pool_windows(x, sliding, shape), Ints::counting(x.rank(), x.rank() + sliding.rank()), false);
  Var count = cast(1, DType::i32);
  for (int i = 0; i < sliding.rank(); ++i) {
    const int axis = x.rank() - sliding.rank() + i;
    const i64 padded = x.shape()[axis] + sliding.before[i] + sliding.after[i];
    const bool all_whole = sliding.positions(i, x.shape()[axis]) == shape[axis];
    count = count * (all_whole ? Var(sliding.taps[i])
                               : minimum(padded - coordinate(totals, axis) * sliding.steps[i], sliding.taps[i]));
  }
  return totals / count;
}

}  // namespace tinygrad::detail::ops

namespace tinygrad::detail {

/// Reads a call's `stride`, `dilation` and `padding` for a window with `taps`. What is wrong goes into `outcome`.
constexpr ops::Sliding sliding_of(const Signature& call, const Ints& taps, const Ints& default_steps,
                                  Outcome& outcome) {
  const int rank = taps.size();
  const auto per_axis = [&](const Ints& written, i64 least) {
    outcome = outcome.needs(written.size() == 1 || written.size() == rank, Problem::wrong_number_of_values_in_tag);
    Ints list = written.size() == rank ? written : Ints::filled(rank, written[0]);
    for (i64& each : list) {
      outcome = outcome.needs(each >= least, Problem::tag_value_out_of_range);
      each = std::max(each, least);
    }
    return list;
  };
  ops::Sliding sliding{per_axis(taps, 1),
                       per_axis(call.values(Key::stride, default_steps), 1),
                       per_axis(call.values(Key::dilation, {1}), 1),
                       {},
                       {}};
  const Ints widths = call.values(Key::padding, {0});
  for (int i = 2 * rank - 2; widths.size() == 2 * rank && i >= 0; i -= 2) {
    sliding.before.push_back(widths[i]);
    sliding.after.push_back(widths[i + 1]);
  }
  if (sliding.before.empty()) sliding.before = sliding.after = per_axis(widths, lowest_integer(DType::i32));
  return sliding;
}

/// `outcome` with an extent appended for each axis that the window slides along.
constexpr Outcome with_positions(Outcome outcome, const Signature& call, const ops::Sliding& sliding) {
  for (int i = 0; i < sliding.rank(); ++i) {
    const i64 positions =
        sliding.positions(i, call.shape()[call.rank() - sliding.rank() + i], call.has(Key::ceil_mode));
    outcome.shape.push_back(std::max<i64>(positions, 1));
    outcome = outcome.needs(positions > 0, Problem::window_does_not_fit);
  }
  return outcome;
}

namespace op {

struct Convolving {
  static constexpr ops::Sliding sliding(const Signature& call, Outcome& outcome) {
    return sliding_of(call, call.shape(1).slice(2), {1}, outcome);
  }

  /// The batch and channel axes of the result.
  static constexpr Outcome front(const Signature& call, i64 inputs, i64 outputs) {
    const i64 count = call.value(Key::groups, 1);
    return Outcome{call.promoted(0, 1), {call.shape()[0], outputs}}
        .needs(call.promoted(0, 1) != DType::boolean, Problem::needs_numbers_not_bools)
        .needs(count > 0 && call.shape(1)[0] % count == 0, Problem::groups_do_not_divide_channels)
        .needs(call.shape()[1] == inputs, Problem::channels_differ)
        .needs(call.operands() < 3 || call.shape(2) == Ints{outputs}, Problem::channels_differ)
        .needs(call.operands() < 3 || converts_to(call.dtype(2), call.promoted(0, 1)),
               Problem::would_lose_values_without_cast);
  }

  static constexpr bool ranks_fit(const Signature& call) { return call.rank() == call.rank(1) && call.rank() <= 5; }

  template <auto convolve>
  static Var lower_with(const Call& call) {
    Outcome unused;
    const Var sums = convolve(call[0], call[1], sliding(call, unused), call.value(Key::groups, 1), call.result.shape);
    return call[2] ? sums + ops::along(call.working(2), 1, call.rank()) : sums;
  }
};

struct conv2d : Convolving {
  static constexpr Syntax syntax{
      .optional = {Key::stride, Key::padding, Key::dilation, Key::groups}, .operands = 3, .rank = 3, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    if (!ranks_fit(call)) return call.like().needs(false, Problem::wrong_number_of_axes);
    Outcome outcome = front(call, call.shape(1)[1] * call.value(Key::groups, 1), call.shape(1)[0]);
    const ops::Sliding window = sliding(call, outcome);
    return with_positions(outcome, call, window);
  }
  static Var lower(const Call& call) { return lower_with<ops::conv>(call); }
};

struct conv_transpose2d : Convolving {
  static constexpr Syntax syntax{
      .optional = {Key::stride, Key::padding, Key::dilation, Key::groups, Key::output_padding},
      .operands = 3,
      .rank = 3,
      .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    if (!ranks_fit(call)) return call.like().needs(false, Problem::wrong_number_of_axes);
    Outcome outcome = front(call, call.shape(1)[0], call.shape(1)[1] * call.value(Key::groups, 1));
    const ops::Sliding window = sliding(call, outcome);
    const Ints extra = call.values(Key::output_padding, {0});
    outcome = outcome.needs(extra.size() == 1 || extra.size() == window.rank(), Problem::wrong_number_of_values_in_tag);
    for (int i = 0; i < window.rank(); ++i) {
      const i64 added = extra[extra.size() == 1 ? 0 : i];
      const i64 extent =
          (call.shape()[2 + i] - 1) * window.steps[i] + window.reach(i) - window.before[i] - window.after[i] + added;
      outcome.shape.push_back(extent);
      outcome = outcome
                    .needs(added >= 0 && added < std::max(window.steps[i], window.dilations[i]),
                           Problem::tag_value_out_of_range)
                    .needs(extent > 0, Problem::window_does_not_fit);
    }
    return outcome;
  }
  static Var lower(const Call& call) { return lower_with<ops::conv_transpose>(call); }
};

/// Over the last `Rank` axes, or as many as `kernel` has values if it has several.
template <int Rank>
struct Pooling {
  static constexpr ops::Sliding sliding(const Signature& call, Outcome& outcome) {
    const Ints written = call.values(Key::kernel, {2});
    const Ints taps = written.size() > 1 ? written : Ints::filled(Rank, written[0]);
    return sliding_of(call, taps, taps, outcome);
  }
  static constexpr Outcome rule(const Signature& call) {
    Outcome outcome = call.like();
    const ops::Sliding window = sliding(call, outcome);
    if (window.rank() > call.rank()) return outcome.needs(false, Problem::wrong_number_of_axes);
    for (int i = 0; i < window.rank(); ++i) {
      const auto [least, most] = std::minmax({window.before[i], window.after[i]});
      outcome = outcome.needs(least >= 0 && most < window.reach(i), Problem::tag_value_out_of_range);
    }
    return with_positions(outcome.shaped(call.shape().slice(0, call.rank() - window.rank())), call, window);
  }
};

template <int Rank>
struct MaxPooling : Pooling<Rank> {
  static constexpr Syntax syntax{.optional = {Key::kernel, Key::stride, Key::padding, Key::dilation, Key::ceil_mode}};
  static Var lower(const Call& call) {
    Outcome unused;
    return ops::max_pool(call[0], Pooling<Rank>::sliding(call, unused), call.result.shape);
  }
};

template <int Rank>
struct AveragePooling : Pooling<Rank> {
  static constexpr Syntax syntax{.optional = {Key::kernel, Key::stride, Key::padding, Key::ceil_mode}};
  static constexpr Outcome rule(const Signature& call) { return Pooling<Rank>::rule(call).as(float_for(call.dtype())); }
  static Var lower(const Call& call) {
    Outcome unused;
    return ops::avg_pool(call.working(), Pooling<Rank>::sliding(call, unused), call.result.shape);
  }
};

struct max_pool1d : MaxPooling<1> {};
struct max_pool2d : MaxPooling<2> {};
struct avg_pool1d : AveragePooling<1> {};
struct avg_pool2d : AveragePooling<2> {};

/// Gives the last axes the extents in `shape`, one axis at a time.
struct Resizing {
  static constexpr Outcome resized(const Signature& call, DType type) {
    const Ints wanted = call.values(Key::shape);
    const int first = call.rank() - wanted.size();
    return Outcome{type, call.shape().slice(0, first) + wanted}
        .needs(first >= 0, Problem::wrong_number_of_axes)
        .needs(wanted.product() > 0 && call.shape().slice(first).product() > 0, Problem::axis_is_empty);
  }
  static Var resize(const Call& call, Var x, Var (*resize_axis)(const Var&, i64, i64)) {
    for (int i = call.rank() - call.values(Key::shape).size(); i < call.rank(); ++i)
      x = resize_axis(x, i, call.result.shape[i]);
    return x;
  }
};

struct interpolate : Resizing {
  static constexpr Syntax syntax{.required = {Key::shape}, .optional = {Key::interpolation}};
  static constexpr bool blends(const Signature& call) { return call.value(Key::interpolation) == tag::linear; }
  static constexpr Outcome rule(const Signature& call) {
    return resized(call, blends(call) ? float_for(call.dtype()) : call.dtype());
  }
  static Var lower(const Call& call) {
    return blends(call) ? resize(call, call.working(), ops::resize_linear) : resize(call, call[0], ops::resize_nearest);
  }
};

struct adaptive_avg_pool2d : Resizing {
  static constexpr Syntax syntax{.required = {Key::shape}};
  static constexpr Outcome rule(const Signature& call) { return resized(call, float_for(call.dtype())); }
  static Var lower(const Call& call) { return resize(call, call.working(), ops::adaptive_average); }
};

}  // namespace op

namespace typed {

template <class Self>
class WindowMembers {
 public:
  /// Over one to three spatial axes. Options: a bias, `stride`, `padding`, `dilation` and `groups`.
  auto conv2d(const Expr auto& weight, const auto&... options) const {
    return build<op::conv2d>(self(), weight, options...);
  }
  /// The same options, and `output_padding`.
  auto conv_transpose2d(const Expr auto& weight, const auto&... options) const {
    return build<op::conv_transpose2d>(self(), weight, options...);
  }

  // Options: `kernel` (default: 2), `stride` (default: the kernel), `padding`, `ceil_mode`, and for a maximum
  // `dilation`.
  auto max_pool1d(auto... options) const { return build<op::max_pool1d>(self(), options...); }
  auto max_pool2d(auto... options) const { return build<op::max_pool2d>(self(), options...); }
  auto avg_pool1d(auto... options) const { return build<op::avg_pool1d>(self(), options...); }
  auto avg_pool2d(auto... options) const { return build<op::avg_pool2d>(self(), options...); }

  /// Averages the last axes down to `shape<...>`.
  auto adaptive_avg_pool2d(auto... options) const { return build<op::adaptive_avg_pool2d>(self(), options...); }
  /// Resizes the last axes to `shape<...>`, by `nearest` (the default) or `bilinear`.
  auto interpolate(auto... options) const { return build<op::interpolate>(self(), options...); }

 private:
  const Self& self() const { return static_cast<const Self&>(*this); }
};

}  // namespace typed
}  // namespace tinygrad::detail

namespace tinygrad {
namespace detail {
namespace op {

struct item {
  static constexpr Syntax syntax{};
  static constexpr Outcome rule(const Signature& call) {
    return call.like().needs(call.shape().product() == 1, Problem::needs_one_element);
  }
};

struct backward : item {
  static constexpr Outcome rule(const Signature& call) {
    return item::rule(call).needs(is_float(call.dtype()), Problem::needs_floats);
  }
};

struct dim {
  static constexpr Syntax syntax{.required = {Key::axis}};
  static constexpr Outcome rule(const Signature& call) { return {DType::i64, {call.shape()[call.axis()]}}; }
};

}  // namespace op

namespace typed {

template <class Self, class T, i64... Dims>
class Operations<Self, Tensor<T, Dims...>> : public PointwiseMembers<Self>,
                                             public ReductionMembers<Self>,
                                             public MovementMembers<Self>,
                                             public SlicingMembers<Self>,
                                             public IndexingMembers<Self>,
                                             public WindowMembers<Self>,
                                             public NetworkMembers<Self>,
                                             public LossMembers<Self> {
 public:
  using tinygrad_tensor = Tensor<T, Dims...>;
  using value_type = T;
  static constexpr std::size_t ndim = sizeof...(Dims);
  static constexpr std::array<std::int64_t, ndim> shape{Dims...};
  static constexpr std::int64_t numel = (std::int64_t{1} * ... * Dims);

  /// Takes `pattern<"...">`, and `given<"name", Extent>` for the names that split an axis.
  auto rearrange(auto... options) const { return build<op::rearrange>(self(), options...); }

  /// A tensor with this value that later assignments leave alone. Gradients flow back through it.
  tinygrad_tensor clone() const { return tensor_of<tinygrad_tensor>(ops::unshared(ops::alias(var_of(self())))); }

  /// Computes the value now.
  tinygrad_tensor realize() const {
    tinygrad_tensor result = self();
    detail::realize({var_of(result)});
    return result;
  }

  [[nodiscard]] T item() const {
    check<op::item, Self>();
    T element{};
    to_host(var_of(self()), &element);
    return element;
  }

  /// Row-major.
  [[nodiscard]] std::vector<T> to_vector() const {
    const std::shared_ptr<const T[]> elements = data();
    std::vector<T> values(elements.get(), elements.get() + numel);
    return values;
  }

  /// Row-major. `destination` must have exactly `numel` elements.
  void copy_to(std::span<T> destination) const {
    if (destination.size() != static_cast<std::size_t>(numel)) {
      fail("copy_to", "shape ", Ints{Dims...}, " has ", numel, " values, but the destination holds ",
           destination.size());
    }
    to_host(var_of(self()), destination.data());
  }

  /// The `numel` elements in row-major host memory, without a copy where they already lie so. They stay as they are
  /// for as long as the pointer lives.
  [[nodiscard]] std::shared_ptr<const T[]> data() const {
    return std::static_pointer_cast<const T[]>(host_view(var_of(self())));
  }

  [[nodiscard]] Device device() const { return Device::get_default(); }
  /// The CPU is the only device, so nothing moves.
  tinygrad_tensor to(const Device& /*device*/) const { return self(); }

  /// Makes a tensor a leaf that collects gradients, or freezes it, and returns it. An expression gives a new leaf.
  tinygrad_tensor requires_grad(bool wanted = true) const {
    tinygrad_tensor leaf = self();
    set_requires_grad(cell_of(leaf), wanted);
    return leaf;
  }

  /// Whether gradients can flow back from this value.
  [[nodiscard]] bool tracks_grad() const { return static_cast<bool>(var_of(self()).history); }

  /// Adds the gradient of this scalar to each leaf behind it, and frees the history on the way.
  void backward() const {
    check<op::backward, Self>();
    detail::backward(var_of(self()));
  }

 private:
  const Self& self() const { return static_cast<const Self&>(*this); }
};

}  // namespace typed
}  // namespace detail

/// One extent of `E`. A negative axis counts from the end.
template <class E, std::int64_t Axis>
inline constexpr std::int64_t dim =
    decltype(detail::check<detail::op::dim, TensorOf<E>, detail::tag::axis<Axis>>())::outcome.shape[0];

/// Prints as NumPy does, long tensors abridged.
template <class Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out, const Expr auto& x) {
  return out << detail::to_text(detail::var_of(x));
}

}  // namespace tinygrad

// ---- tinygrad/tensor/operators.hpp ----

// C++ operators on tensors and expressions, with a number on either side.

namespace tinygrad {
namespace detail {

/// With `Left`, a pair of operands of which at least one is a tensor or an expression.
template <class Right, class Left>
concept Beside = (Expr<Left> && TensorOrNumber<Right>) || (Scalar<Left> && Expr<Right>);

}  // namespace detail

template <class A, detail::Beside<A> B>
auto operator+(const A& a, const B& b) {
  return detail::build<detail::op::add>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator-(const A& a, const B& b) {
  return detail::build<detail::op::sub>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator*(const A& a, const B& b) {
  return detail::build<detail::op::mul>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator/(const A& a, const B& b) {
  return detail::build<detail::op::div>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator%(const A& a, const B& b) {
  return detail::build<detail::op::mod>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator&(const A& a, const B& b) {
  return detail::build<detail::op::bitwise_and>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator|(const A& a, const B& b) {
  return detail::build<detail::op::bitwise_or>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator^(const A& a, const B& b) {
  return detail::build<detail::op::bitwise_xor>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator<<(const A& a, const B& b) {
  return detail::build<detail::op::lshift>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator>>(const A& a, const B& b) {
  return detail::build<detail::op::rshift>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator==(const A& a, const B& b) {
  return detail::build<detail::op::equal>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator!=(const A& a, const B& b) {
  return detail::build<detail::op::not_equal>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator<(const A& a, const B& b) {
  return detail::build<detail::op::less>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator<=(const A& a, const B& b) {
  return detail::build<detail::op::less_equal>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator>(const A& a, const B& b) {
  return detail::build<detail::op::greater>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator>=(const A& a, const B& b) {
  return detail::build<detail::op::greater_equal>(a, b);
}

auto operator-(const Expr auto& x) { return x.neg(); }
auto operator~(const Expr auto& x) { return x.bitwise_not(); }
auto operator!(const Expr auto& x) { return x.logical_not(); }

}  // namespace tinygrad

namespace tinygrad {
namespace detail {
namespace op {

struct assign {
  static constexpr Syntax syntax{.operands = 2};
  static constexpr Outcome rule(const Signature& call) {
    return call.like()
        .needs(broadcasts_to(call.shape(1), call.shape()), Problem::shapes_do_not_broadcast)
        .needs(converts_to(call.dtype(1), call.dtype()), Problem::would_lose_values_without_cast);
  }
};

}  // namespace op

template <class T, std::size_t Depth>
struct NestedList {
  using type = std::initializer_list<typename NestedList<T, Depth - 1>::type>;
};

template <class T>
struct NestedList<T, 0> {
  using type = T;
};

/// Appends the elements of a nested literal to `next`.
template <class T, class List>
void copy_literal(const List& list, const Ints& extents, int depth, T*& next) {
  if constexpr (std::is_same_v<List, T>) {
    *next++ = list;
  } else {
    if (count_of(list) != extents[depth]) {
      fail("Tensor", "shape ", extents, " needs lists of ", extents[depth], " along axis ", depth, ", got one of ",
           list.size());
    }
    for (const auto& part : list) copy_literal(part, extents, depth + 1, next);
  }
}

TINYGRAD_OUTLINE inline void assign_broadcast(const Ref<Cell>& cell, const Var& source) {
  const Var old = read(cell);
  assign(cell, ops::unshared(ops::expand(stored_as("assign", source, old.dtype()), old.shape())));
}

}  // namespace detail

/// Copies of a handle share one value: `assign` changes it for all of them, while `=` rebinds one handle.
template <class T, std::int64_t... Dims>
class Tensor : public detail::typed::Operations<Tensor<T, Dims...>, Tensor<T, Dims...>> {
  static_assert(detail::Element<T>, "a tensor holds float, double, half, bfloat16, bool, std::intN_t or std::uintN_t");
  static_assert(((Dims >= 0) && ...), "extents are not negative");

  static constexpr detail::DType element = detail::dtype_of<T>();
  static constexpr detail::Ints extents{Dims...};
  static constexpr auto count = static_cast<std::size_t>(Tensor::numel);

 public:
  /// Zeros.
  Tensor() : cell_(detail::make_cell(detail::ops::zeros(extents, element))) {}

  template <detail::Scalar Number>
  requires(sizeof...(Dims) == 0 && detail::converts_to(detail::dtype_of<Number>(), element)) Tensor(Number value)
      : cell_(detail::make_cell(detail::stored_as("Tensor", detail::var_of(value), element))) {}

  /// A nested literal. A wrong length throws.
  Tensor(typename detail::NestedList<T, (sizeof...(Dims) > 0 ? sizeof...(Dims) : 1)>::type values) requires(
      sizeof...(Dims) > 0) {
    const auto elements = std::make_unique<T[]>(count);
    T* next = elements.get();
    detail::copy_literal(values, extents, 0, next);
    cell_ = detail::make_cell(detail::from_host(element, extents, elements.get()));
  }

  /// Records an expression in the graph. Nothing runs yet.
  template <class How, class... Held>
  Tensor(const detail::typed::Expression<Tensor, How, Held...>& expression)
      : cell_(detail::make_cell(detail::var_of(expression))) {}

  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) noexcept = default;
  Tensor& operator=(const Tensor&) & = default;
  Tensor& operator=(Tensor&&) & noexcept = default;
  ~Tensor() = default;

  template <Expr Other>
  requires(!std::is_same_v<TensorOf<Other>, Tensor>) Tensor& operator=(const Other& /*other*/) & {
    constexpr bool same_type = std::is_same_v<typename Other::value_type, T>;
    constexpr auto problem = same_type ? detail::Problem::shapes_differ : detail::Problem::types_differ;
    detail::report<detail::typed::assignment, problem, Tensor, TensorOf<Other>>();
    return *this;
  }

  /// Copies row-major host data. A wrong length throws.
  template <class Range = std::initializer_list<T>>
  static Tensor from(Range&& values) {
    using Given = std::remove_cvref_t<std::iter_value_t<decltype(std::begin(values))>>;
    static_assert(detail::converts_to(detail::dtype_of<Given>(), element),
                  "from: these values would not keep their kind");
    if constexpr (std::is_same_v<Given, T> && requires { std::data(values) + std::size(values); }) {
      return copied(std::data(values), std::size(values));
    } else {
      const auto elements = std::make_unique<T[]>(count);
      std::size_t size = 0;
      for (const Given value : values) {
        if (size < count) elements[size] = converted(value);
        ++size;
      }
      return copied(elements.get(), size);
    }
  }

  /// Wraps row-major host memory without a copy. The library never writes it, and it must stay unchanged until what
  /// depends on it is realized. `owner`, such as a smart pointer, lives for as long as the memory is needed.
  template <class Owner = std::nullptr_t>
  static Tensor from_blob(const T* memory, Owner owner = nullptr) {
    auto kept = std::make_shared<Owner>(std::move(owner));
    return detail::tensor_of<Tensor>(detail::wrap_host(element, extents, memory, std::move(kept), false));
  }

  /// The same for a span, whose length is checked.
  template <class Element, std::size_t Extent, class Owner = std::nullptr_t>
  static Tensor from_blob(std::span<Element, Extent> memory, Owner owner = nullptr) {
    require_count("Tensor::from_blob", memory.size());
    return from_blob(memory.data(), std::move(owner));
  }

  /// Gives every copy of this handle a new value, broadcast to this shape. Earlier expressions keep the earlier value.
  template <detail::TensorOrNumber Source>
  Tensor assign(const Source& source) const {
    detail::check<detail::op::assign, Tensor, Source>();
    detail::assign_broadcast(cell_, detail::var_of(source));
    return *this;
  }

  Tensor& operator+=(const detail::TensorOrNumber auto& other) { return update(*this + other); }
  Tensor& operator-=(const detail::TensorOrNumber auto& other) { return update(*this - other); }
  Tensor& operator*=(const detail::TensorOrNumber auto& other) { return update(*this * other); }
  Tensor& operator/=(const detail::TensorOrNumber auto& other) { return update(*this / other); }

  /// Zeros if nothing has reached it. Assigning to it changes the gradient.
  [[nodiscard]] Tensor grad() const { return Tensor(detail::gradient_cell(cell_)); }
  void zero_grad() const { detail::zero_gradient(cell_); }

 private:
  friend detail::typed::Access;

  explicit Tensor(detail::Ref<detail::Cell> cell) : cell_(std::move(cell)) {}

  [[nodiscard]] detail::Var lower() const { return detail::read(cell_); }

  Tensor& update(const Expr auto& value) {
    assign(value);
    return *this;
  }

  static void require_count(const char* operation, std::size_t size) {
    if (size != count) detail::fail(operation, "shape ", extents, " needs ", count, " values, got ", size);
  }

  static Tensor copied(const T* elements, std::size_t size) {
    require_count("Tensor::from", size);
    return detail::tensor_of<Tensor>(detail::from_host(element, extents, elements));
  }

  template <class Given>
  static T converted(Given value) {
    if constexpr (detail::is_integer(element)) {
      if (!detail::Number(value).fits(element)) detail::fail("Tensor::from", value, " does not fit in ", element);
    }
    return static_cast<T>(static_cast<std::conditional_t<detail::NarrowFloat<T>, float, T>>(value));
  }

  detail::Ref<detail::Cell> cell_;
};

template <class T, std::int64_t... Dims, class How, class... Held>
Tensor(const detail::typed::Expression<Tensor<T, Dims...>, How, Held...>&) -> Tensor<T, Dims...>;

}  // namespace tinygrad

namespace tinygrad {
namespace detail {

/// Draws from this thread's generator, so a seed or a restored random state gives the same order on any platform.
inline void shuffle_rows(std::vector<std::size_t>& order) {
  u64 key = 0;
  to_host(next_random_key(), &key);
  key = scramble(key);
  for (std::size_t left = order.size(); left > 1; --left)
    std::swap(order[left - 1], order[scramble(key + left * golden_ratio) % left]);
}

}  // namespace detail

namespace nn {

/// A view of rows of shape `Dims` that lie one after another.
template <class T, std::int64_t... Dims>
class Samples {
  static constexpr auto row_size = static_cast<std::size_t>(detail::Ints{Dims...}.product());
  static_assert(row_size > 0, "a sample has at least one value");

 public:
  /// `filler` fills the rows that a short batch lacks.
  explicit Samples(std::span<const T> values, T filler = {}) : values_(values), filler_(filler) {
    if (values.size() % row_size != 0) {
      detail::fail("samples", values.size(), " values are not a whole number of rows of shape ", detail::Ints{Dims...});
    }
  }

  [[nodiscard]] std::size_t size() const { return values_.size() / row_size; }

  /// The given rows, and then filler up to `Size` rows.
  template <std::int64_t Size>
  [[nodiscard]] Tensor<T, Size, Dims...> take(std::span<const std::size_t> rows) const {
    constexpr std::size_t total = static_cast<std::size_t>(Size) * row_size;
    if (detail::count_of(rows) > Size) detail::fail("samples", rows.size(), " rows do not fit in a batch of ", Size);
    const auto batch = std::make_unique<T[]>(total);
    T* next = batch.get();
    for (const std::size_t row : rows) {
      if (row >= size()) detail::fail("samples", "there is no row ", row, " among ", size());
      next = std::copy_n(values_.data() + row * row_size, row_size, next);
    }
    std::fill(next, batch.get() + total, filler_);
    return Tensor<T, Size, Dims...>::from(std::span(batch.get(), total));
  }

 private:
  std::span<const T> values_;
  T filler_;
};

/// `values`, which must outlive the result, as rows of shape `Dims`.
template <std::int64_t... Dims, class Range, class T = std::iter_value_t<decltype(std::begin(std::declval<Range&>()))>>
Samples<T, Dims...> samples(Range&& values, std::type_identity_t<T> filler = {}) {
  static_assert(std::ranges::borrowed_range<Range>,
                "samples: the values must outlive the view, so they cannot be a temporary");
  return Samples<T, Dims...>(values, filler);
}

/// The same with -100 for filler: the label that losses ignore and no prediction equals.
template <std::int64_t... Dims, class Range>
auto labels(Range&& values) {
  static_assert(std::is_signed_v<std::iter_value_t<decltype(std::begin(values))>>,
                "labels: the filler -100 needs a signed type");
  return samples<Dims...>(std::forward<Range>(values), detail::ops::ignored_label);
}

/// One pass over samples. Each batch is a tuple of a tensor for each column, and then the number of real rows.
template <std::int64_t Size, class... Columns>
class Batches {
  static_assert(Size > 0 && sizeof...(Columns) > 0, "a batch has at least one row and one column");
  static constexpr auto rows = static_cast<std::size_t>(Size);

 public:
  explicit Batches(const Columns&... columns) : columns_(columns...), order_(std::get<0>(columns_).size()) {
    for (const std::size_t count : {columns.size()...}) {
      if (count != order_.size())
        detail::fail("batches", "one column has ", order_.size(), " rows and another has ", count);
    }
    std::iota(order_.begin(), order_.end(), std::size_t{0});
  }

  /// The same rows in a new random order.
  [[nodiscard]] Batches shuffled() const {
    Batches pass = *this;
    detail::shuffle_rows(pass.order_);
    return pass;
  }

  /// Without a short last batch, whose filler would count in batch statistics.
  [[nodiscard]] Batches drop_last() const {
    Batches pass = *this;
    pass.order_.resize(order_.size() / rows * rows);
    return pass;
  }

  /// How many batches there are.
  [[nodiscard]] std::size_t size() const { return (order_.size() + rows - 1) / rows; }

  auto operator[](std::size_t position) const {
    if (position >= size()) detail::fail("batches", "there is no batch ", position, " among ", size());
    const auto chosen = std::span(order_).subspan(position * rows, std::min(rows, order_.size() - position * rows));
    return std::apply(
        [&](const Columns&... each) {
          return std::tuple{each.template take<Size>(chosen)..., detail::count_of(chosen)};
        },
        columns_);
  }

  class Iterator {
   public:
    Iterator(const Batches& pass, std::size_t position) : pass_(&pass), position_(position) {}
    auto operator*() const { return (*pass_)[position_]; }
    Iterator& operator++() {
      ++position_;
      return *this;
    }
    bool operator==(const Iterator&) const = default;

   private:
    const Batches* pass_;
    std::size_t position_;
  };

  [[nodiscard]] Iterator begin() const { return {*this, 0}; }
  [[nodiscard]] Iterator end() const { return {*this, size()}; }

 private:
  std::tuple<Columns...> columns_;
  std::vector<std::size_t> order_;
};

/// `for (auto [x, y, count] : nn::batches<128>(nn::samples<28, 28>(pixels), nn::labels(digits)).shuffled())`
template <std::int64_t Size, class... Columns>
Batches<Size, Columns...> batches(const Columns&... columns) {
  return Batches<Size, Columns...>(columns...);
}

}  // namespace nn
}  // namespace tinygrad

// ---- tinygrad/nn/files.hpp ----

// Tensors to and from files. An error names the file, and a save that fails leaves the old file whole.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

// ---- tinygrad/nn/state.hpp ----

// A module's tensors as a list or by name, and the ways to copy them into another module.

#include <functional>
#include <map>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

// ---- tinygrad/nn/module.hpp ----

// What makes a struct a module: a list of its members, through which the library reaches every tensor by name.

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

// ---- tinygrad/tensor/any_tensor.hpp ----

// A handle whose element type and shape are known only at run time, for lists of parameters and for files.

#include <cstdint>
#include <iosfwd>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace tinygrad {

class AnyTensor {
 public:
  /// A float scalar holding zero.
  AnyTensor() : AnyTensor(Tensor<float>()) {}

  /// Shares the value of a tensor, or records an expression.
  template <Expr E>
  AnyTensor(const E& x) : cell_(detail::cell_of(TensorOf<E>(x))) {}

  /// A typed handle to the same tensor. Another type or shape throws.
  template <class T, std::int64_t... Dims>
  [[nodiscard]] Tensor<T, Dims...> as() const {
    require("as", detail::dtype_of<T>(), {Dims...});
    return detail::typed::Access::handle<Tensor<T, Dims...>>(cell_);
  }

  [[nodiscard]] std::vector<std::int64_t> shape() const { return detail::attributes_of(lower().shape()); }
  [[nodiscard]] std::int64_t numel() const { return lower().numel(); }
  /// Such as "float32" or "int64".
  [[nodiscard]] std::string_view dtype_name() const { return detail::info(lower().dtype()).name; }

  /// A new tensor with the element type of `dtype<T>`.
  template <class T>
  [[nodiscard]] AnyTensor cast(detail::tag::dtype<T> /*type*/) const {
    return detail::tensor_of<AnyTensor>(
        detail::ops::unshared(detail::ops::cast(detail::ops::alias(lower()), detail::dtype_of<T>())));
  }

  /// `source` must have this type and shape.
  AnyTensor assign(const AnyTensor& source) const {
    require("assign", source.lower().dtype(), source.lower().shape());
    detail::assign_broadcast(cell_, source.lower());
    return *this;
  }

  AnyTensor realize() const {
    detail::realize({lower()});
    return *this;
  }

  AnyTensor requires_grad(bool wanted = true) const {
    detail::set_requires_grad(cell_, wanted);
    return *this;
  }
  [[nodiscard]] bool tracks_grad() const { return static_cast<bool>(lower().history); }
  [[nodiscard]] AnyTensor grad() const { return AnyTensor(detail::gradient_cell(cell_)); }
  void zero_grad() const { detail::zero_gradient(cell_); }

  template <class Traits>
  friend std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out, const AnyTensor& x) {
    return out << detail::to_text(x.lower());
  }

 private:
  friend detail::typed::Access;

  explicit AnyTensor(detail::Ref<detail::Cell> cell) : cell_(std::move(cell)) {}

  [[nodiscard]] detail::Var lower() const { return detail::read(cell_); }

  TINYGRAD_OUTLINE void require(const char* operation, detail::DType type, const detail::Ints& extents) const {
    const detail::Var own = lower();
    if (own.dtype() == type && own.shape() == extents) return;
    const std::string& origin = cell_->origin;
    detail::fail(operation, origin.empty() ? "the tensor" : origin, " is ", own.dtype(), own.shape(), ", not ", type,
                 extents);
  }

  detail::Ref<detail::Cell> cell_;
};

namespace detail {

inline Var var_of(const AnyTensor& x) { return typed::Access::lower(x); }

template <class T>
void collect_values(std::vector<Var>& values, const T& x) {
  if constexpr (std::is_convertible_v<T, AnyTensor>) {
    values.push_back(var_of(x));
  } else if constexpr (requires { x.second; }) {
    collect_values(values, x.second);
  } else {
    for (const auto& each : x) collect_values(values, each);
  }
}

}  // namespace detail

/// Computes tensors, lists of them and state dicts now, in one schedule.
template <class... Tensors>
void realize(const Tensors&... tensors) {
  std::vector<detail::Var> values;
  (detail::collect_values(values, tensors), ...);
  detail::realize(values);
}

}  // namespace tinygrad

/// Lists the tensors and sub-modules of `Name`. A member may also be a `std::array`, `vector`, `tuple`, `optional` or
/// string-keyed `map` of them.
#define TINYGRAD_MODULE(Name, ...)                                           \
  void tinygrad_visit(::tinygrad::detail::Visitor& tinygrad_visitor) const { \
    tinygrad_visitor(#__VA_ARGS__ __VA_OPT__(, ) __VA_ARGS__);               \
  }                                                                          \
  friend class ::tinygrad::detail::Visitor

namespace tinygrad::detail {

/// Calls an action with the dotted name and the handle of each tensor, in the order listed.
class Visitor {
 public:
  using Action = std::function<void(const std::string&, const Ref<Cell>&)>;

  explicit Visitor(Action on_member, Action on_borrowed = {})
      : action_(std::move(on_member)), on_borrowed_(std::move(on_borrowed)) {}

  /// Handles to another module's tensors. They are no part of this one's state, but a joint clone redirects them.
  void borrows(const std::vector<AnyTensor>& tensors) const {
    if (!on_borrowed_) return;
    for (const AnyTensor& tensor : tensors) on_borrowed_(path_, cell_of(tensor));
  }

  /// `names` holds a name for each member, between commas.
  template <class... Members>
  void operator()([[maybe_unused]] std::string_view names, const Members&... members) {
    (visit(take_name(names), members), ...);
  }

  template <class Member>
  void visit(std::string_view name, const Member& member) {
    const Override inside(path_, path_.empty() || name.empty() ? text_of(path_, name) : text_of(path_, '.', name));
    if constexpr (TensorHandle<Member> || std::is_same_v<Member, AnyTensor>) {
      action_(path_, cell_of(member));
    } else if constexpr (requires { member.tinygrad_visit(*this); }) {
      member.tinygrad_visit(*this);
    } else if constexpr (requires { member.has_value(); }) {
      if (member.has_value()) visit("", *member);
    } else if constexpr (requires { typename Member::mapped_type; }) {
      for (const auto& [key, value] : member) visit(text_of(key), value);
    } else if constexpr (requires { member.begin(); }) {
      std::size_t position = 0;
      for (const auto& each : member) visit(text_of(position++), each);
    } else if constexpr (requires { std::tuple_size<Member>::value; }) {
      [[maybe_unused]] std::size_t position = 0;
      std::apply([&](const auto&... each) { (this->visit(text_of(position++), each), ...); }, member);
    } else {
      static_assert(std::is_same_v<Member, tag::absent>,
                    "a module's members are tensors, structs with TINYGRAD_MODULE, or containers of them");
    }
  }

 private:
  static std::string_view take_name(std::string_view& names) {
    names.remove_prefix(names.find_first_not_of(", "));
    const std::string_view name = names.substr(0, names.find_first_of(", "));
    names.remove_prefix(name.size());
    return name;
  }

  Action action_;
  Action on_borrowed_;
  std::string path_;
};

}  // namespace tinygrad::detail

namespace tinygrad {
namespace nn {

/// Tensors by dotted name: a `std::map` whose `at` says what is missing.
class StateDict : public std::map<std::string, AnyTensor> {
 public:
  using map::map;

  [[nodiscard]] const AnyTensor& at(const std::string& name) const {
    const auto found = find(name);
    if (found == end()) detail::fail(path.empty() ? "state" : path, "has no tensor named \"", name, "\"");
    return found->second;
  }
  AnyTensor& at(const std::string& name) { return const_cast<AnyTensor&>(std::as_const(*this).at(name)); }

  std::string path;  ///< of the file that it came from, if any
};

struct LoadOptions {
  bool strict = true;  ///< missing and unused names are errors; wrong shapes and types always are
};

struct LoadReport {
  std::vector<std::string> missing;  ///< in the module but not in the state
  std::vector<std::string> unused;   ///< in the state but not in the module
};

}  // namespace nn

namespace detail {

inline AnyTensor any_tensor(const Ref<Cell>& cell) { return typed::Access::handle<AnyTensor>(cell); }

/// Compares a state with a module's own, and gathers every difference before anything changes.
class StateLoader {
 public:
  StateLoader(const nn::StateDict& own, const nn::StateDict& given) : own_(own), given_(given) {
    std::unordered_set<const Cell*> covered;  // Tied tensors need only one of their names.
    for (const auto& [name, source] : given) {
      if (const auto target = own.find(name); target == own.end()) {
        report_.unused.push_back(name);
      } else {
        covered.insert(cell_of(target->second).get());
        compare(name, var_of(target->second), var_of(source));
      }
    }
    for (const auto& [name, target] : own) {
      // Many published weights lack this count, and no result depends on it.
      const bool optional = name == "num_batches_tracked" || name.ends_with(".num_batches_tracked");
      if (!covered.contains(cell_of(target).get()) && !optional) report_.missing.push_back(name);
    }
  }

  nn::LoadReport load(nn::LoadOptions options) && {
    std::string problems = misfits_;
    for (const std::string& name : report_.missing) problems += options.strict ? "\n  missing: " + name : "";
    for (const std::string& name : report_.unused) problems += options.strict ? "\n  unused: " + name : "";
    if (!problems.empty())
      fail("load_state_dict", given_.path.empty() ? "the state" : given_.path, " does not fit the module:", problems);

    // The state may hold the module's own tensors under other names, so all are read before any is assigned.
    std::vector<std::pair<Ref<Cell>, Var>> assignments;
    for (const auto& [name, target] : own_) {
      if (!given_.contains(name)) continue;
      assignments.emplace_back(cell_of(target),
                               ops::unshared(ops::cast(detach(var_of(given_.at(name))), var_of(target).dtype())));
    }
    for (const auto& [cell, value] : assignments) {
      value.value->is_parameter = true;
      assign(cell, value);
    }
    return std::move(report_);
  }

 private:
  void compare(const std::string& name, const Var& target, const Var& source) {
    const bool converts = target.dtype() == source.dtype() || (is_float(target.dtype()) && is_float(source.dtype()));
    if (converts && target.shape() == source.shape()) return;
    misfits_ += text_of("\n  ", converts ? "wrong shape: " : "wrong type: ", name, " needs ", target.dtype(),
                        target.shape(), ", got ", source.dtype(), source.shape());
  }

  const nn::StateDict& own_;
  const nn::StateDict& given_;
  nn::LoadReport report_;
  std::string misfits_;
};

using ModuleWalk = std::function<void(Visitor)>;

/// Points the handles of a module's plain copy at new tensors with the same values.
TINYGRAD_OUTLINE inline void separate(const ModuleWalk& original, const ModuleWalk& copy) {
  std::unordered_set<const Ref<Cell>*> original_handles;
  std::unordered_map<const Cell*, Ref<Cell>> twins;
  original(Visitor([&](const std::string& /*name*/, const Ref<Cell>& cell) {
    original_handles.insert(&cell);
    Ref<Cell>& twin = twins[cell.get()];
    if (twin) return;
    twin = make_cell(ops::unshared(detach(read(cell))));
    if (requires_grad(cell)) set_requires_grad(twin, true);
  }));
  const auto redirect = [&](const std::string& name, const Ref<Cell>& cell) {
    if (original_handles.contains(&cell)) fail("clone", "cannot copy \"", name, "\", which is held by reference");
    if (twins.contains(cell.get())) const_cast<Ref<Cell>&>(cell) = twins.at(cell.get());  // It belongs to the copy.
  };
  copy(Visitor(redirect, redirect));
}

}  // namespace detail

namespace nn {

/// The tensors that require a gradient, each once, in the order listed.
template <class... Modules>
std::vector<AnyTensor> get_parameters(const Modules&... modules) {
  std::vector<AnyTensor> parameters;
  std::unordered_set<const detail::Cell*> seen;
  detail::Visitor visitor([&](const std::string& /*name*/, const detail::Ref<detail::Cell>& cell) {
    if (detail::requires_grad(cell) && seen.insert(cell.get()).second) parameters.push_back(detail::any_tensor(cell));
  });
  (visitor.visit("", modules), ...);
  return parameters;
}

/// Handles to all tensors, so later updates show in it; `clone` it for a snapshot. Names start with `prefix` and a dot.
template <class Module>
StateDict get_state_dict(const Module& module, const std::string& prefix = "") {
  StateDict state;
  detail::Visitor([&](const std::string& name, const detail::Ref<detail::Cell>& cell) {
    if (!state.emplace(name, detail::any_tensor(cell)).second)
      detail::fail("get_state_dict", "two tensors are named \"", name, "\"");
  }).visit(prefix, module);
  return state;
}

/// Assigns each tensor of `module` from `state`, converting between float types. If anything does not fit, the error
/// lists it all and nothing has changed.
template <class Module>
LoadReport load_state_dict(const Module& module, const StateDict& state, LoadOptions options = {}) {
  const StateDict own = get_state_dict(module);
  return detail::StateLoader(own, state).load(options);
}

/// A copy that shares no tensor with `module`, where a plain copy shares them all. Tied tensors stay tied, and an
/// optimizer follows the parameters that are cloned with it.
template <class Module>
Module clone(const Module& module) {
  Module copy = module;
  detail::separate([&](detail::Visitor visitor) { visitor.visit("", module); },
                   [&](detail::Visitor visitor) { visitor.visit("", copy); });
  return copy;
}

/// This thread's generator, which saves and loads like a module.
struct RandomState {
  Tensor<std::uint64_t> state = detail::typed::Access::handle<Tensor<std::uint64_t>>(detail::random_state_cell());
  TINYGRAD_MODULE(RandomState, state);
};

inline RandomState random_state() { return {}; }

}  // namespace nn
}  // namespace tinygrad

namespace tinygrad {
namespace detail {

inline AnyTensor tensor_from_file(const io::Array& array, const std::string& path) {
  const std::string origin = array.name.empty() ? path : text_of('"', array.name, "\" in ", path);
  if (array.shape.size() > Ints::capacity)
    fail(origin, "has ", array.shape.size(), " axes; a tensor has at most ", Ints::capacity);
  const Ref<Cell> cell = make_cell(wrap_host(array.dtype, Ints(array.shape), array.data.get(), array.data, true));
  cell->origin = origin;
  return any_tensor(cell);
}

inline nn::StateDict read_state(FileFormat format, const std::string& path) {
  nn::StateDict state;
  state.path = path;
  for (const io::Array& array : read_arrays(format, path)) state.emplace(array.name, tensor_from_file(array, path));
  return state;
}

inline io::Array array_of(const std::string& name, const Var& x) {
  return {name, x.dtype(), attributes_of(x.shape()), std::static_pointer_cast<const std::byte>(host_view(x))};
}

}  // namespace detail

namespace nn {

inline void safe_save(const StateDict& state, const std::string& path) {
  realize(state);
  std::vector<detail::io::Array> arrays;
  for (const auto& [name, tensor] : state) arrays.push_back(detail::array_of(name, detail::var_of(tensor)));
  detail::write_arrays(detail::FileFormat::safetensors, path, arrays);
}

/// Maps the file, so only what is used is read.
inline StateDict safe_load(const std::string& path) {
  return detail::read_state(detail::FileFormat::safetensors, path);
}

/// Reads a zip checkpoint of `torch.save` as data, running nothing in it. Nested dicts flatten to dotted names.
inline StateDict torch_load(const std::string& path) { return detail::read_state(detail::FileFormat::torch, path); }

}  // namespace nn

inline nn::StateDict load_npz(const std::string& path) { return detail::read_state(detail::FileFormat::npz, path); }

/// With whatever type and shape the file has.
inline AnyTensor load_npy(const std::string& path) {
  return detail::tensor_from_file(detail::read_arrays(detail::FileFormat::npy, path)[0], path);
}

/// Another type or shape throws.
template <class T, std::int64_t... Dims>
Tensor<T, Dims...> load_npy(const std::string& path) {
  return load_npy(path).as<T, Dims...>();
}

inline void save_npy(const AnyTensor& x, const std::string& path) {
  detail::write_arrays(detail::FileFormat::npy, path, {detail::array_of("", detail::var_of(x))});
}

}  // namespace tinygrad

// ---- tinygrad/nn/gradient_scaling.hpp ----

// Scaling gradients between `backward()` and `step()`: clipping, and loss scaling for half precision. Neither reads
// anything back, so both work under `jit`.

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <unordered_set>
#include <vector>

// ---- tinygrad/nn/optimizer.hpp ----

// What all optimizers share: their state, and applying an update rule to the parameters that have a gradient.
// The rate and the step count are tensors, so a `jit` replay sees them change.

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <unordered_set>
#include <utility>
#include <vector>

namespace tinygrad {
namespace detail {

/// One step's values, in float32 or float64. An update rule replaces the weights and the moments.
struct OptimizerStep {
  struct Parameter {
    int position;
    Var weight;
    Var gradient;
    Var m;
    Var v;

    /// This parameter's element of a vector that has one for each, in the weight's type.
    [[nodiscard]] Var own(const Var& vector) const {
      return ops::cast(ops::reshape(ops::slice(vector, 0, position, 1), {}), weight.dtype());
    }
  };

  Var lr;
  Var counts;  ///< for each parameter, how many steps have updated it, with this one
  std::vector<Parameter> parameters;
};

struct UpdateRule {
  const char* name;
  int moments;
  std::function<void(OptimizerStep&)> apply;
};

inline void require_within(const char* owner, const char* option, double value, double below = infinity) {
  if (!Number(value).is_nan() && value >= 0 && value < below) return;
  fail(owner, option, below == 1 ? " must be at least 0 and below 1" : " must be finite and at least 0", ", got ",
       value);
}

struct OptimizerAccess;

}  // namespace detail

namespace nn::optim {

/// Its state dict has `lr`, `step`, `skipped` (the steps that each parameter sat out) and the moments `m.N` and `v.N`.
class Optimizer {
 public:
  Optimizer(const Optimizer&) = default;
  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(const Optimizer&) = default;
  Optimizer& operator=(Optimizer&&) = default;
  virtual ~Optimizer() = default;

  void zero_grad() const {
    for (const AnyTensor& parameter : params_) parameter.zero_grad();
  }

  /// Updates the parameters that have a gradient. The gradients stay readable.
  void step() const { step_if({}); }

  void set_lr(double lr) const {
    detail::require_within(rule_.name, "lr", lr);
    detail::assign_broadcast(detail::cell_of(lr_), detail::ops::number(lr));
  }

  /// From a scalar tensor, such as an argument of a `jit` function.
  template <Expr E>
  requires(E::ndim == 0) void set_lr(const E& lr) const {
    detail::assign_broadcast(detail::cell_of(lr_), detail::detach(detail::var_of(lr)));
  }

  /// The current rate, as a new tensor.
  [[nodiscard]] Tensor<float> lr() const { return lr_.cast(dtype<float>).as<float>(); }

  [[nodiscard]] const std::vector<AnyTensor>& params() const { return params_; }

 protected:
  TINYGRAD_OUTLINE Optimizer(const std::vector<AnyTensor>& parameters, double lr, detail::UpdateRule rule)
      : rule_(std::move(rule)) {
    using namespace detail;
    std::unordered_set<const Cell*> seen;
    DType rate_type = DType::f32;
    for (const AnyTensor& parameter : parameters) {
      if (!seen.insert(cell_of(parameter).get()).second) continue;
      const Var weight = var_of(parameter);
      if (!is_float(weight.dtype()))
        fail(rule_.name, "parameter ", params_.size(), " must hold floats, got ", weight.dtype());
      if (weight.history && !requires_grad(cell_of(parameter))) {
        fail(rule_.name, "parameter ", params_.size(),
             " is computed from other tensors; call requires_grad() on it to make it a leaf");
      }
      params_.push_back(parameter);
      rate_type = promote(rate_type, weight.dtype());
      if (rule_.moments > 0) m_.push_back(stored_zeros(weight.shape(), computed_as(weight.dtype())));
      if (rule_.moments > 1) v_.push_back(stored_zeros(weight.shape(), computed_as(weight.dtype())));
    }
    if (params_.empty()) fail(rule_.name, "got no parameters");
    require_within(rule_.name, "lr", lr);
    lr_ = tensor_of<AnyTensor>(ops::cast(ops::number(lr), rate_type));
    step_ = stored_zeros({}, DType::i64);
    skipped_ = stored_zeros({count_of(params_)}, DType::i64);
  }

 private:
  friend class detail::Visitor;
  friend struct detail::OptimizerAccess;
  using Updates = std::vector<std::pair<const AnyTensor*, detail::Var>>;

  void tinygrad_visit(detail::Visitor& visitor) const {
    visitor("m, v, lr, step, skipped", m_, v_, lr_, step_, skipped_);
    visitor.borrows(params_);
  }

  /// Stored before their first use, so that the first step runs the same kernels as the rest.
  static AnyTensor stored_zeros(const detail::Ints& extents, detail::DType type) {
    const detail::Var nothing = detail::ops::zeros(extents, type);
    nothing.value->is_parameter = true;
    return detail::tensor_of<AnyTensor>(nothing);
  }

  /// Where the scalar `condition` is given and false, the step changes nothing.
  TINYGRAD_OUTLINE void step_if(const detail::Var& condition) const {
    using namespace detail;
    const Override no_history(thread_context().no_grad, true);
    std::vector<Var> results;
    for (const auto& [tensor, value] : updates()) {
      const Var old = var_of(*tensor);
      const Var updated = ops::cast(value, old.dtype());
      assign(cell_of(*tensor), results.emplace_back(condition ? ops::where(condition, updated, old) : updated));
    }
    // Nothing here holds an old value any longer, so the new ones can take their storage.
    if (thread_context().recording == 0) detail::realize(results);
  }

  [[nodiscard]] Updates updates() const {
    using namespace detail;
    OptimizerStep now{var_of(lr_), {}, {}};
    std::vector<i64> sits_out;
    for (int i = 0; i < count_of(params_); ++i) {
      const Ref<Cell>& cell = cell_of(item(params_, i));
      if (sits_out.emplace_back(has_gradient(cell) ? 0 : 1) == 1) continue;
      const DType working = computed_as(read(cell).dtype());
      now.parameters.push_back({i, ops::cast(read(cell), working), ops::cast(read(gradient_cell(cell)), working),
                                m_.empty() ? Var() : var_of(item(m_, i)), v_.empty() ? Var() : var_of(item(v_, i))});
    }
    Updates changes{{&step_, var_of(step_) + 1}};
    now.counts = ops::cast(changes[0].second - var_of(skipped_), now.lr.dtype());
    if (now.parameters.size() < params_.size()) {
      changes.emplace_back(&skipped_, var_of(skipped_) + from_host(DType::i64, {count_of(sits_out)}, sits_out.data()));
    }
    rule_.apply(now);
    for (const OptimizerStep::Parameter& parameter : now.parameters) {
      if (parameter.m) changes.emplace_back(&item(m_, parameter.position), parameter.m);
      if (parameter.v) changes.emplace_back(&item(v_, parameter.position), parameter.v);
      changes.emplace_back(&item(params_, parameter.position), parameter.weight);
    }
    return changes;
  }

  detail::UpdateRule rule_;
  std::vector<AnyTensor> params_;
  std::vector<AnyTensor> m_;
  std::vector<AnyTensor> v_;
  AnyTensor lr_;
  AnyTensor step_;
  AnyTensor skipped_;
};

}  // namespace nn::optim

struct detail::OptimizerAccess {
  static void step_if(const nn::optim::Optimizer& optimizer, const Var& condition) { optimizer.step_if(condition); }
  static const AnyTensor& lr(const nn::optim::Optimizer& optimizer) { return optimizer.lr_; }
};

}  // namespace tinygrad

namespace tinygrad {
namespace detail {

/// The gradients that something has reached, each once.
inline Cells gradient_cells(const std::vector<AnyTensor>& parameters) {
  Cells cells;
  std::unordered_set<const Cell*> seen;
  for (const AnyTensor& parameter : parameters) {
    const Ref<Cell>& cell = cell_of(parameter);
    if (has_gradient(cell) && seen.insert(cell.get()).second) cells.push_back(gradient_cell(cell));
  }
  return cells;
}

inline void scale_gradients(const Cells& gradients, const Var& factor) {
  for (const Ref<Cell>& cell : gradients) assign(cell, ops::cast(read(cell) * factor, read(cell).dtype()));
}

}  // namespace detail

namespace nn {

/// Scales the gradients down so that their joint 2-norm is at most `max_norm`, and returns the norm they had.
inline Tensor<float> clip_grad_norm(const std::vector<AnyTensor>& parameters, double max_norm) {
  using namespace detail;
  if (Number(max_norm).is_nan() || max_norm < 0) fail("clip_grad_norm", "max_norm must be at least 0, got ", max_norm);
  const Cells gradients = gradient_cells(parameters);
  Var squares = ops::zeros({}, DType::f32);
  for (const Ref<Cell>& cell : gradients)
    squares = squares + ops::sum(ops::square(ops::cast(read(cell), computed_as(read(cell).dtype()))));
  const Var norm = ops::sqrt(squares);
  scale_gradients(gradients, ops::minimum(ops::number(max_norm) / (norm + 1e-6), 1));
  auto result = tensor_of<Tensor<float>>({ops::zeros({}, DType::f32)});
  assign_broadcast(cell_of(result), norm);  // An assignment is computed along with the step.
  return result;
}

namespace optim {

struct LossScalerOptions {
  double initial_scale = 65536;
  double growth_factor = 2;
  double backoff_factor = 0.5;
  std::int32_t growth_interval = 2000;  ///< good steps in a row before the scale grows
};

/// Keeps small gradients from vanishing in half precision, as PyTorch's `GradScaler` does:
/// `scaler.scale(loss).backward(); scaler.step(optimizer);`. Its state dict has `scale` and `good_steps`.
class LossScaler {
 public:
  using Options = LossScalerOptions;

  explicit LossScaler(const Options& options = {}) : options_(options), scale_(options.initial_scale) {
    const bool is_sound = options.initial_scale > 0 && options.growth_factor >= 1 && options.backoff_factor > 0 &&
                          options.backoff_factor <= 1 && options.growth_interval > 0;
    if (!is_sound) {
      detail::fail("LossScaler",
                   "needs initial_scale > 0, growth_factor >= 1, 0 < backoff_factor <= 1 and growth_interval > 0");
    }
  }

  /// The loss times the scale, in float32 or better.
  template <Expr Loss>
  auto scale(const Loss& loss) {
    unscaled_.clear();
    using Wide = detail::ElementOf<detail::computed_as(detail::dtype_of<typename Loss::value_type>())>;
    return Tensor(loss.cast(dtype<Wide>) * scale_);
  }

  /// Takes the scale out of the gradients ahead of `step`, for clipping them.
  void unscale(const Optimizer& optimizer) {
    if (std::find(unscaled_.begin(), unscaled_.end(), &optimizer) != unscaled_.end()) return;
    detail::scale_gradients(detail::gradient_cells(optimizer.params()), 1 / detail::var_of(scale_));
    unscaled_.push_back(&optimizer);
  }

  /// Steps all the optimizers if every gradient is finite, and otherwise none; then adjusts the scale.
  void step(const std::derived_from<Optimizer> auto&... optimizers) { step_all({&optimizers...}); }

  /// A new tensor.
  [[nodiscard]] Tensor<float> current_scale() const { return scale_.clone(); }

 private:
  friend class detail::Visitor;
  void tinygrad_visit(detail::Visitor& visitor) const { visitor("scale, good_steps", scale_, good_steps_); }

  void step_all(const std::vector<const Optimizer*>& optimizers) {
    using namespace detail;
    Var finite = ops::cast(true, DType::boolean);
    for (const Optimizer* optimizer : optimizers) {
      unscale(*optimizer);
      for (const Ref<Cell>& cell : gradient_cells(optimizer->params())) {
        finite = finite & ops::all(ops::isfinite(read(cell)), row_major(read(cell).rank()), false);
      }
    }
    unscaled_.clear();
    const Var old = var_of(scale_);
    const Var streak = ops::where(finite, var_of(good_steps_) + 1, 0);
    const Var grown = old * ops::number(options_.growth_factor);
    const Var grows = streak >= ops::number(options_.growth_interval);
    assign(cell_of(scale_), ops::where(finite, ops::where(grows & ops::isfinite(grown), grown, old),
                                       old * ops::number(options_.backoff_factor)));
    assign(cell_of(good_steps_), ops::where(grows, 0, streak));
    for (const Optimizer* optimizer : optimizers) OptimizerAccess::step_if(*optimizer, finite);
  }

  Options options_;
  Tensor<float> scale_;
  Tensor<int> good_steps_;
  std::vector<const Optimizer*> unscaled_;
};

}  // namespace optim
}  // namespace nn
}  // namespace tinygrad

// ---- tinygrad/nn/layers.hpp ----

// Layers with weights. Members, shapes and initial values are PyTorch's. All take `dtype<T>` for the weights' type.

#include <cstdint>
#include <tuple>

// ---- tinygrad/nn/layer_options.hpp ----

// What layers share: reading their tags, and making and using their parameters.

#include <cmath>
#include <type_traits>

// ---- tinygrad/tensor/creation.hpp ----

// New tensors. They hold `float` unless noted; `dtype<T>` as the last argument picks another type.

#include <cmath>
#include <concepts>
#include <cstdint>

namespace tinygrad {
namespace detail {

inline Var uniform(const Ints& extents, DType type, double low, double high) {
  if (!(low <= high)) fail("uniform", "needs low <= high, got ", low, " and ", high);
  return ops::cast(ops::rand(next_random_key(), extents, type) * ops::number(high - low) + ops::number(low), type);
}

inline Var normal(const Ints& extents, DType type, double mean, double deviation) {
  if (!(deviation >= 0)) fail("normal", "needs a standard deviation of 0 or more, got ", deviation);
  return ops::cast(ops::randn(next_random_key(), extents, type) * ops::number(deviation) + ops::number(mean), type);
}

inline Var randint(const Ints& extents, DType type, i64 low, i64 high) {
  if (low >= high) fail("randint", "needs low < high, got ", low, " and ", high);
  if (!is_float(type) && !(Number(low).fits(type) && Number(high - 1).fits(type))) {
    fail("randint", "the range from ", low, " to ", high, " does not fit in ", type);
  }
  return ops::cast(ops::randint(next_random_key(), extents, low, high), type);
}

inline void require_steps_fit(const char* operation, DType type, i64 first, i64 step, i64 count) {
  const auto last = static_cast<i64>(static_cast<u64>(first) + static_cast<u64>(step) * static_cast<u64>(count - 1));
  if (bytes_of(type) == 8 || (Number(first).fits(type) && Number(last).fits(type))) return;
  fail(operation, "the range from ", first, " to ", last, " does not fit in ", type);
}

inline Var randperm(i64 count, DType type) {
  if (!is_float(type) && count > 0) require_steps_fit("randperm", type, 0, 1, count);
  return ops::cast(ops::argsort(ops::random_bits(next_random_key(), {count}), 0, false), type);
}

/// Floats are worked out in double precision only for `double`, as not every device has it.
inline Var arange(i64 count, DType type, Number start, Number step) {
  if (!is_float(type) && count > 0) require_steps_fit("arange", type, start.bits, step.bits, count);
  const DType working = is_float(type) ? computed_as(type) : DType::i64;
  return ops::cast(ops::cast(ops::iota(count), working) * ops::number(step) + ops::number(start), type);
}

inline Var linspace(i64 count, DType type, double first, double last) {
  const DType working = computed_as(float_for(type));
  const Var position = ops::cast(ops::iota(count), working);
  const Var step = ops::number(count > 1 ? (last - first) / static_cast<double>(count - 1) : 0);
  const Var from_last = ops::number(last) - (count - 1 - position) * step;  // So that both ends are exact.
  return ops::cast(ops::where(position < std::max<i64>(count / 2, 1), position * step + ops::number(first), from_last),
                   type);
}

/// The inputs, and the outputs, that each element of a weight of shape (out, in, ...) is connected with.
constexpr double fan_in(const Ints& extents) {
  return static_cast<double>(std::max<i64>(extents.slice(1).product(), 1));
}
constexpr double fan_out(const Ints& extents) { return static_cast<double>(extents.erasing(1).product()); }

template <class T>
concept FloatElement = Element<T> && is_float(dtype_of<T>());

}  // namespace detail

template <std::int64_t... Dims, detail::TensorOrNumber Value, class T = float>
Tensor<T, Dims...> full(const Value& value, detail::tag::dtype<T> /*type*/ = {}) {
  detail::check<detail::op::assign, Tensor<double, Dims...>, Value>();
  const detail::Var element = detail::stored_as("full", detail::var_of(value), detail::dtype_of<T>());
  return detail::tensor_of<Tensor<T, Dims...>>(detail::ops::unshared(detail::ops::expand(element, {Dims...})));
}

template <std::int64_t... Dims, class T = float>
Tensor<T, Dims...> zeros(detail::tag::dtype<T> /*type*/ = {}) {
  return {};
}

/// Zeros too: a lazy constant costs no more than memory left as it was.
template <std::int64_t... Dims, class T = float>
Tensor<T, Dims...> empty(detail::tag::dtype<T> /*type*/ = {}) {
  return {};
}

template <std::int64_t... Dims, class T = float>
Tensor<T, Dims...> ones(detail::tag::dtype<T> /*type*/ = {}) {
  return detail::tensor_of<Tensor<T, Dims...>>(detail::ops::full({Dims...}, 1, detail::dtype_of<T>()));
}

template <std::int64_t Rows, std::int64_t Columns = Rows, class T = float>
Tensor<T, Rows, Columns> eye(detail::tag::dtype<T> /*type*/ = {}) {
  namespace ops = detail::ops;
  const detail::Var on_diagonal = ops::equal(ops::unsqueeze(ops::iota(Rows), 1), ops::iota(Columns));
  return detail::tensor_of<Tensor<T, Rows, Columns>>(ops::cast(on_diagonal, detail::dtype_of<T>()));
}

/// `start`, `start + step` and so on, as `int`.
template <std::int64_t Count, detail::Scalar Start = int, detail::Scalar Step = int, class T = int>
Tensor<T, Count> arange(Start start = 0, Step step = 1, detail::tag::dtype<T> /*type*/ = {}) {
  static_assert(detail::FloatElement<T> || (std::integral<Start> && std::integral<Step>),
                "arange: fractions need dtype<float>");
  return detail::tensor_of<Tensor<T, Count>>(
      detail::arange(Count, detail::dtype_of<T>(), detail::number_from(start), detail::number_from(step)));
}

template <std::int64_t Count, detail::Scalar Start, class T>
Tensor<T, Count> arange(Start start, detail::tag::dtype<T> type) {
  return arange<Count>(start, 1, type);
}

template <std::int64_t Count, class T>
Tensor<T, Count> arange(detail::tag::dtype<T> type) {
  return arange<Count>(0, 1, type);
}

/// Both ends are included.
template <std::int64_t Count, class T = float>
Tensor<T, Count> linspace(double first, double last, detail::tag::dtype<T> /*type*/ = {}) {
  return detail::tensor_of<Tensor<T, Count>>(detail::linspace(Count, detail::dtype_of<T>(), first, last));
}

// A random value is drawn once, where it is written, from this thread's generator.

/// Uniform in [0, 1).
template <std::int64_t... Dims, detail::FloatElement T = float>
Tensor<T, Dims...> rand(detail::tag::dtype<T> /*type*/ = {}) {
  constexpr detail::DType type = detail::dtype_of<T>();
  return detail::tensor_of<Tensor<T, Dims...>>(
      detail::ops::cast(detail::ops::rand(detail::next_random_key(), {Dims...}, type), type));
}

template <std::int64_t... Dims, detail::FloatElement T = float>
Tensor<T, Dims...> uniform(double low = 0, double high = 1, detail::tag::dtype<T> /*type*/ = {}) {
  return detail::tensor_of<Tensor<T, Dims...>>(detail::uniform({Dims...}, detail::dtype_of<T>(), low, high));
}

template <std::int64_t... Dims, detail::FloatElement T = float>
Tensor<T, Dims...> normal(double mean = 0, double deviation = 1, detail::tag::dtype<T> /*type*/ = {}) {
  return detail::tensor_of<Tensor<T, Dims...>>(detail::normal({Dims...}, detail::dtype_of<T>(), mean, deviation));
}

template <std::int64_t... Dims, detail::FloatElement T = float>
Tensor<T, Dims...> randn(detail::tag::dtype<T> type = {}) {
  return normal<Dims...>(0, 1, type);
}

/// In [low, high), as `int`.
template <std::int64_t... Dims, class T = int>
Tensor<T, Dims...> randint(std::int64_t low, std::int64_t high, detail::tag::dtype<T> /*type*/ = {}) {
  return detail::tensor_of<Tensor<T, Dims...>>(detail::randint({Dims...}, detail::dtype_of<T>(), low, high));
}

/// 0 to `Count - 1` in random order, as `int`.
template <std::int64_t Count, class T = int>
Tensor<T, Count> randperm(detail::tag::dtype<T> /*type*/ = {}) {
  return detail::tensor_of<Tensor<T, Count>>(detail::randperm(Count, detail::dtype_of<T>()));
}

// Initialisers for a weight of shape (out, in, ...). Kaiming's have gain sqrt(2).

template <std::int64_t... Dims, detail::FloatElement T = float>
Tensor<T, Dims...> glorot_uniform(detail::tag::dtype<T> type = {}) {
  const double bound = std::sqrt(6 / (detail::fan_in({Dims...}) + detail::fan_out({Dims...})));
  return uniform<Dims...>(-bound, bound, type);
}

template <std::int64_t... Dims, detail::FloatElement T = float>
Tensor<T, Dims...> kaiming_uniform(detail::tag::dtype<T> type = {}) {
  const double bound = std::sqrt(6 / detail::fan_in({Dims...}));
  return uniform<Dims...>(-bound, bound, type);
}

template <std::int64_t... Dims, detail::FloatElement T = float>
Tensor<T, Dims...> kaiming_normal(detail::tag::dtype<T> type = {}) {
  return normal<Dims...>(0, std::sqrt(2 / detail::fan_in({Dims...})), type);
}

// With the shape of another tensor, and by default its type.

template <class E, class Own, std::int64_t... Dims, class T = Own>
auto zeros_like(const detail::typed::Operations<E, Tensor<Own, Dims...>>& /*x*/, detail::tag::dtype<T> type = {}) {
  return zeros<Dims...>(type);
}

template <class E, class Own, std::int64_t... Dims, class T = Own>
auto empty_like(const detail::typed::Operations<E, Tensor<Own, Dims...>>& /*x*/, detail::tag::dtype<T> type = {}) {
  return empty<Dims...>(type);
}

template <class E, class Own, std::int64_t... Dims, class T = Own>
auto ones_like(const detail::typed::Operations<E, Tensor<Own, Dims...>>& /*x*/, detail::tag::dtype<T> type = {}) {
  return ones<Dims...>(type);
}

template <class E, class Own, std::int64_t... Dims, class T = Own>
auto full_like(const detail::typed::Operations<E, Tensor<Own, Dims...>>& /*x*/,
               const detail::TensorOrNumber auto& value, detail::tag::dtype<T> type = {}) {
  return full<Dims...>(value, type);
}

template <class E, class Own, std::int64_t... Dims, class T = Own>
auto rand_like(const detail::typed::Operations<E, Tensor<Own, Dims...>>& /*x*/, detail::tag::dtype<T> type = {}) {
  return rand<Dims...>(type);
}

template <class E, class Own, std::int64_t... Dims, class T = Own>
auto randn_like(const detail::typed::Operations<E, Tensor<Own, Dims...>>& /*x*/, detail::tag::dtype<T> type = {}) {
  return randn<Dims...>(type);
}

}  // namespace tinygrad

namespace tinygrad::detail {

template <class Checked>
inline constexpr bool passed = Checked::outcome.problem == Problem::none;

/// The tags of a layer. `Layer` has a `syntax` for them, and names the layer in errors.
template <class Layer, auto... Tags>
struct LayerOptions {
  using Checked = decltype(check<Layer, std::remove_cv_t<decltype(Tags)>...>());
  static constexpr Signature tags{Checked::arguments};

  template <i64... Dims>
  using Weight = Tensor<ElementOf<tags.chosen_dtype()>, Dims...>;

  template <class Member, Key key>
  using Unless = std::conditional_t<tags.has(key), tag::absent, Member>;

  template <i64... Dims>
  using Bias = Unless<Weight<Dims...>, Key::no_bias>;
};

namespace op {

template <Key... Allowed>
struct Layer {
  static constexpr Syntax syntax{.optional = {Key::dtype, Allowed...}, .operands = 0};
  static constexpr Outcome rule(const Signature& call) {
    return Outcome{}.needs(is_float(call.chosen_dtype()), Problem::needs_floats);
  }
};

}  // namespace op

/// A tag that is meant for the layer's operation, or else `absent`.
template <class Tag>
constexpr auto operation_tag(Tag /*tag*/) {
  constexpr Key key = typed::Describe<Tag>::argument.key;
  return std::conditional_t < key == Key::dtype || key == Key::no_bias, tag::absent, Tag > {};
}

/// A plain integer stands for `kernel<N>`.
template <auto Value>
constexpr auto kernel_tag() {
  if constexpr (std::is_integral_v<decltype(Value)>) {
    return tag::kernel<Value>{};
  } else {
    return std::remove_cv_t<decltype(Value)>{};
  }
}

/// A tensor that starts as `make(shape, dtype)`, unless it is absent.
template <class Member>
Member initial(bool is_learned, const auto& make) {
  if constexpr (Expr<Member>) {
    constexpr Argument type = typed::Describe<Member>::argument;
    const Var start = make(type.values, type.dtype);
    start.value->is_parameter = true;
    auto member = tensor_of<Member>(start);
    if (is_learned) set_requires_grad(cell_of(member), true);
    return member;
  } else {
    return {};
  }
}

template <class Member>
Member filled_with(int value, bool is_learned = true) {
  return initial<Member>(is_learned, [&](const Ints& extents, DType type) { return ops::full(extents, value, type); });
}

/// PyTorch's default: uniform within 1 / sqrt(inputs).
template <class Member>
Member scaled_uniform(double inputs) {
  const double bound = inputs > 0 ? 1 / std::sqrt(inputs) : 0;
  return initial<Member>(true, [&](const Ints& extents, DType type) { return uniform(extents, type, -bound, bound); });
}

/// A parameter in the float type of the input `X`. This is what lets half activations run over float weights.
template <Expr X, class Member>
auto in_type_of(const Member& member) {
  using T = typename X::value_type;
  if constexpr (Expr<Member> && FloatElement<T>) {
    return member.cast(tag::dtype<T>{});
  } else {
    return member;
  }
}

}  // namespace tinygrad::detail

namespace tinygrad {
namespace detail {
namespace op {

struct Linear : Layer<Key::no_bias> {};
struct Embedding : Layer<> {};
struct RecurrentCell : Layer<Key::no_bias> {};
struct Convolution : Layer<Key::no_bias, Key::stride, Key::padding, Key::dilation, Key::groups, Key::output_padding> {};

/// The weight of a convolution over `Rank` axes, which has `Whole` channels first and a group's share of `Shared` next.
template <int Rank, i64 Whole, i64 Shared>
struct filter {
  static constexpr Syntax syntax{.required = {Key::kernel, Key::groups, Key::dtype}, .operands = 0};
  static constexpr Outcome rule(const Signature& call) {
    const Ints taps = call.values(Key::kernel);
    const i64 count = std::max<i64>(call.value(Key::groups), 1);
    return Outcome{call.chosen_dtype(),
                   Ints{Whole, Shared / count} + (taps.size() == Rank ? taps : Ints::filled(Rank, taps[0]))}
        .needs(taps.size() == 1 || taps.size() == Rank, Problem::wrong_number_of_values_in_tag)
        .needs(Whole % count == 0 && Shared % count == 0, Problem::groups_do_not_divide_channels);
  }
};

/// Operands: the input, and each state. States are not broadcast.
template <i64 In, i64 Hidden>
struct recurrent_step {
  static constexpr Syntax syntax{.operands = 3, .rank = 1};
  static constexpr Outcome rule(const Signature& call) {
    Outcome next{call.dtype(), call.shape().with(call.rank() - 1, Hidden)};
    next = next.needs(call.shape().back() == In, Problem::inner_extents_differ);
    for (int i = 1; i < call.operands(); ++i) next = next.needs(call.shape(i) == next.shape, Problem::shapes_differ);
    return next;
  }
};

}  // namespace op

namespace typed {

template <int Rank, bool Transposed, i64 In, i64 Out, auto Kernel, auto... Tags>
class Convolution {
  using Options = LayerOptions<op::Convolution, Tags...>;
  using Filter = decltype(check<op::filter<Rank, Transposed ? In : Out, Transposed ? Out : In>,
                                decltype(kernel_tag<Kernel>()), tag::groups<Options::tags.value(Key::groups, 1)>,
                                tag::dtype<ElementOf<Options::tags.chosen_dtype()>>>());
  using Bias = typename Options::template Bias<Out>;

 public:
  TensorFor<Filter> weight = scaled_uniform<TensorFor<Filter>>(fan_in(Filter::outcome.shape));
  Bias bias = scaled_uniform<Bias>(fan_in(Filter::outcome.shape));
  TINYGRAD_MODULE(Convolution, weight, bias);

  template <Expr X>
  auto operator()(const X& x) const {
    using Operation = std::conditional_t<Transposed, op::conv_transpose2d, op::conv2d>;
    constexpr bool is_sound = passed<typename Options::Checked> && passed<Filter>;
    return build<std::conditional_t<is_sound, Operation, Quiet<Operation>>>(
        x, in_type_of<X>(weight), in_type_of<X>(bias), operation_tag(Tags)...);
  }
};

/// The weights of a cell with `Gates` gates.
template <i64 Gates, i64 In, i64 Hidden, auto... Tags>
class RecurrentCell {
  using Options = LayerOptions<op::RecurrentCell, Tags...>;
  using Bias = typename Options::template Bias<Gates * Hidden>;
  template <i64 From>
  using Weight = typename Options::template Weight<Gates * Hidden, From>;

 public:
  Weight<In> weight_ih = scaled_uniform<Weight<In>>(Hidden);
  Weight<Hidden> weight_hh = scaled_uniform<Weight<Hidden>>(Hidden);
  Bias bias_ih = scaled_uniform<Bias>(Hidden);
  Bias bias_hh = scaled_uniform<Bias>(Hidden);
  TINYGRAD_MODULE(RecurrentCell, weight_ih, weight_hh, bias_ih, bias_hh);

 protected:
  template <Expr X>
  auto from_input(const X& x) const {
    return build<op::linear_layer>(x, in_type_of<X>(weight_ih), in_type_of<X>(bias_ih));
  }
  template <Expr H>
  auto from_state(const H& h) const {
    return build<op::linear_layer>(h, in_type_of<H>(weight_hh), in_type_of<H>(bias_hh));
  }
};

}  // namespace typed
}  // namespace detail

namespace nn {

/// Takes `no_bias`.
template <std::int64_t In, std::int64_t Out, auto... Tags>
class Linear {
  using Options = detail::LayerOptions<detail::op::Linear, Tags...>;
  using Weight = typename Options::template Weight<Out, In>;
  using Bias = typename Options::template Bias<Out>;

 public:
  Weight weight = detail::scaled_uniform<Weight>(In);
  Bias bias = detail::scaled_uniform<Bias>(In);
  TINYGRAD_MODULE(Linear, weight, bias);

  template <Expr X>
  auto operator()(const X& x) const {
    return detail::build<detail::op::linear_layer>(x, detail::in_type_of<X>(weight), detail::in_type_of<X>(bias));
  }
};

// `Kernel` is an integer or `kernel<...>`. They take `no_bias` and the tags of `conv2d` or `conv_transpose2d`.

template <std::int64_t In, std::int64_t Out, auto Kernel, auto... Tags>
struct Conv1d : detail::typed::Convolution<1, false, In, Out, Kernel, Tags...> {};

template <std::int64_t In, std::int64_t Out, auto Kernel, auto... Tags>
struct Conv2d : detail::typed::Convolution<2, false, In, Out, Kernel, Tags...> {};

template <std::int64_t In, std::int64_t Out, auto Kernel, auto... Tags>
struct Conv3d : detail::typed::Convolution<3, false, In, Out, Kernel, Tags...> {};

template <std::int64_t In, std::int64_t Out, auto Kernel, auto... Tags>
struct ConvTranspose1d : detail::typed::Convolution<1, true, In, Out, Kernel, Tags...> {};

template <std::int64_t In, std::int64_t Out, auto Kernel, auto... Tags>
struct ConvTranspose2d : detail::typed::Convolution<2, true, In, Out, Kernel, Tags...> {};

template <std::int64_t Count, std::int64_t Width, auto... Tags>
class Embedding {
  using Weight = typename detail::LayerOptions<detail::op::Embedding, Tags...>::template Weight<Count, Width>;

 public:
  Weight weight = normal<Count, Width>(0, 1, dtype<typename Weight::value_type>).requires_grad();
  TINYGRAD_MODULE(Embedding, weight);

  auto operator()(const Expr auto& indices) const { return weight[indices]; }
};

/// Takes `no_bias`.
template <std::int64_t In, std::int64_t Hidden, auto... Tags>
struct LSTMCell : detail::typed::RecurrentCell<4, In, Hidden, Tags...> {
  /// The next `h` and `c`.
  template <Expr X, Expr H, Expr C>
  auto operator()(const X& x, const H& h, const C& c) const {
    using Step = decltype(detail::check<detail::op::recurrent_step<In, Hidden>, X, H, C>());
    if constexpr (detail::passed<Step>) {
      const auto [input, forget, candidate, output] =
          (this->from_input(x) + this->from_state(h)).chunk(parts<4>, axis<-1>);
      const Tensor next_c = forget.sigmoid() * c + input.sigmoid() * candidate.tanh();
      return std::tuple{Tensor(output.sigmoid() * next_c.tanh()), next_c};
    } else {
      return std::tuple<detail::TensorFor<Step>, detail::TensorFor<Step>>();
    }
  }
};

/// Takes `no_bias`.
template <std::int64_t In, std::int64_t Hidden, auto... Tags>
struct GRUCell : detail::typed::RecurrentCell<3, In, Hidden, Tags...> {
  /// The next `h`.
  template <Expr X, Expr H>
  auto operator()(const X& x, const H& h) const {
    using Step = decltype(detail::check<detail::op::recurrent_step<In, Hidden>, X, H>());
    if constexpr (detail::passed<Step>) {
      const auto [x_reset, x_update, x_candidate] = this->from_input(x).chunk(parts<3>, axis<-1>);
      const auto [h_reset, h_update, h_candidate] = this->from_state(h).chunk(parts<3>, axis<-1>);
      const Tensor candidate = (x_candidate + (x_reset + h_reset).sigmoid() * h_candidate).tanh();
      return Tensor(candidate + (x_update + h_update).sigmoid() * (h - candidate));
    } else {
      return detail::TensorFor<Step>();
    }
  }
};

}  // namespace nn
}  // namespace tinygrad

// ---- tinygrad/nn/normalization.hpp ----

// Normalisation layers. Members are PyTorch's. Statistics and weights are applied in float32 or better.

#include <cstdint>

namespace tinygrad {
namespace detail {
namespace op {

struct BatchNorm : Layer<Key::no_bias, Key::no_running_stats> {};
struct LayerNorm : Layer<Key::no_bias> {};
struct GroupNorm : Layer<Key::no_bias> {};
struct RMSNorm : Layer<> {};

/// Operands: the input, epsilon, a weight for each channel, and perhaps a bias.
template <int ChannelAxis, int LeastRank>
struct Normalizing {
  static constexpr Syntax syntax{.optional = {Key::groups}, .operands = 4, .rank = LeastRank, .eager = true};
  static constexpr i64 channel_axis(const Signature& call) { return ChannelAxis < 0 ? call.rank() - 1 : ChannelAxis; }
  static constexpr Outcome rule(const Signature& call) {
    return as_floats(call).needs(call.shape()[channel_axis(call)] == call.shape(2)[0], Problem::channels_differ);
  }

  static Var per_channel(const Call& call, const Var& vector) {
    return ops::along(ops::cast(vector, computed_as(call.result.dtype)), channel_axis(call), call.rank());
  }
  static Var standardized(const Call& call, const Ints& axes) {
    return ops::standardize(call.working(), axes, call[1], per_channel(call, call[2]),
                            call[3] ? per_channel(call, call[3]) : Var());
  }
  static Var scaled_and_shifted(const Call& call, const Var& x) {
    const Var scaled = x * per_channel(call, call[2]);
    return call[3] ? scaled + per_channel(call, call[3]) : scaled;
  }
};

struct layer_norm : Normalizing<-1, 1> {
  static Var lower(const Call& call) { return standardized(call, {call.rank() - 1}); }
};

struct rms_norm : Normalizing<-1, 1> {
  static Var lower(const Call& call) {
    const Var x = call.working();
    return scaled_and_shifted(call, x * ops::rsqrt(ops::mean(ops::square(x), {call.rank() - 1}) + call[1]));
  }
};

struct group_norm : Normalizing<1, 2> {
  static Var lower(const Call& call) {
    const i64 count = call.value(Key::groups);
    const Var grouped = ops::reshape(call.working(), call.shape().with(1, call.shape()[1] / count).inserting(1, count));
    return scaled_and_shifted(
        call, ops::reshape(ops::standardize(grouped, Ints::counting(2, grouped.rank()), call[1]), call.shape()));
  }
};

/// Its third operand only says how many channels there are.
struct instance_norm : Normalizing<1, 3> {
  static Var lower(const Call& call) {
    return ops::standardize(call.working(), Ints::counting(2, call.rank()), call[1]);
  }
};

struct batch_norm : Normalizing<1, 2> {
  static Var lower(const Call& call) {
    const Ints others = row_major(call.rank()).erasing(1);
    if (call.shape().picking(others).product() < 2) {
      fail("BatchNorm", "needs more than one value in each channel to take statistics, got shape ", call.shape());
    }
    return standardized(call, others);
  }
};

/// The running mean and variance come last.
struct batch_norm_inference : Normalizing<1, 2> {
  static constexpr Syntax syntax{.operands = 6, .rank = 2, .eager = true};
  static constexpr Outcome rule(const Signature& call) { return as_floats(call); }
  static Var lower(const Call& call) {
    const int last = call.operands() - 1;
    const Var scale = per_channel(call, call[2]) * ops::rsqrt(per_channel(call, call[last]) + call[1]);
    const Var scaled = (call.working() - per_channel(call, call[last - 1])) * scale;
    return last == 5 ? scaled + per_channel(call, call[3]) : scaled;
  }
};

}  // namespace op

/// The scheduler finds that these are the sums that normalising has already taken.
TINYGRAD_OUTLINE inline void update_running_statistics(const Var& input, double momentum,
                                                       const Cells& mean_variance_count) {
  const Override no_history(thread_context().no_grad, true);
  const Var x = ops::cast(input, computed_as(float_for(input.dtype())));
  const Ints others = row_major(x.rank()).erasing(1);
  const auto count = static_cast<double>(x.shape().picking(others).product());
  const auto move_toward = [&](const Ref<Cell>& cell, const Var& batch) {
    const Var old = read(cell);
    const Var kept = ops::cast(old, computed_as(old.dtype())) * ops::number(1 - momentum);
    assign(cell, ops::cast(kept + ops::flatten(batch) * ops::number(momentum), old.dtype()));
  };
  move_toward(mean_variance_count[0], ops::mean(x, others));
  move_toward(mean_variance_count[1], ops::variance(x, others, true, 0) * (count / (count - 1)));
  assign(mean_variance_count[2], read(mean_variance_count[2]) + 1);
}

namespace typed {

template <class Layer, i64 Channels, auto... Tags>
class ScaleAndShift {
 protected:
  using Options = LayerOptions<Layer, Tags...>;
  using Vector = typename Options::template Weight<Channels>;
  using Bias = typename Options::template Bias<Channels>;

 public:
  Vector weight = filled_with<Vector>(1);
  Bias bias = filled_with<Bias>(0);
  double eps = 1e-5;
  TINYGRAD_MODULE(ScaleAndShift, weight, bias);
};

}  // namespace typed
}  // namespace detail

namespace nn {

/// Over every axis but the channels, axis 1. Under `Training` it uses the batch's statistics and updates the running
/// ones; otherwise it uses those. With `no_running_stats` it always uses the batch's. Also takes `no_bias`.
template <std::int64_t Channels, auto... Tags>
class BatchNorm : public detail::typed::ScaleAndShift<detail::op::BatchNorm, Channels, Tags...> {
  using Base = detail::typed::ScaleAndShift<detail::op::BatchNorm, Channels, Tags...>;
  template <class Member>
  using Running = typename Base::Options::template Unless<Member, detail::Key::no_running_stats>;
  using Statistic = Running<typename Base::Vector>;

 public:
  using Base::bias;
  using Base::weight;
  Statistic running_mean = detail::filled_with<Statistic>(0, false);
  Statistic running_var = detail::filled_with<Statistic>(1, false);
  Running<Tensor<std::int64_t>> num_batches_tracked;
  double momentum = 0.1;
  TINYGRAD_MODULE(BatchNorm, weight, bias, running_mean, running_var, num_batches_tracked);

  auto operator()(const Expr auto& input) const {
    using namespace detail;
    const auto x = recorded(input);
    using Checked = typed::Checked<op::batch_norm, TensorOf<decltype(x)>, double, decltype(weight)>;
    if constexpr (Expr<Statistic> && passed<Checked>) {
      if (!thread_context().training)
        return build<op::batch_norm_inference>(x, this->eps, weight, bias, running_mean, running_var);
      auto y = build<op::batch_norm>(x, this->eps, weight, bias);
      update_running_statistics(var_of(x), momentum,
                                {cell_of(running_mean), cell_of(running_var), cell_of(num_batches_tracked)});
      return y;
    } else {
      return build<op::batch_norm>(x, this->eps, weight, bias);
    }
  }
};

/// Over the last axis. Takes `no_bias`.
template <std::int64_t Width, auto... Tags>
struct LayerNorm : detail::typed::ScaleAndShift<detail::op::LayerNorm, Width, Tags...> {
  auto operator()(const Expr auto& x) const {
    return detail::build<detail::op::layer_norm>(x, this->eps, this->weight, this->bias);
  }
};

/// Takes `no_bias`.
template <std::int64_t Groups, std::int64_t Channels, auto... Tags>
struct GroupNorm : detail::typed::ScaleAndShift<detail::op::GroupNorm, Channels, Tags...> {
  static_assert(Groups > 0 && Channels % Groups == 0, "GroupNorm: the groups must divide the channels");

  auto operator()(const Expr auto& x) const {
    return detail::build<detail::op::group_norm>(x, this->eps, this->weight, this->bias, groups<Groups>);
  }
};

/// Over the last axis.
template <std::int64_t Width, auto... Tags>
class RMSNorm {
  using Weight = typename detail::LayerOptions<detail::op::RMSNorm, Tags...>::template Weight<Width>;

 public:
  Weight weight = detail::filled_with<Weight>(1);
  double eps = 1e-6;
  TINYGRAD_MODULE(RMSNorm, weight);

  auto operator()(const Expr auto& x) const { return detail::build<detail::op::rms_norm>(x, eps, weight); }
};

/// Has no weights, as in PyTorch; `GroupNorm<C, C>` is the same with them.
template <std::int64_t Channels>
struct InstanceNorm {
  double eps = 1e-5;
  TINYGRAD_MODULE(InstanceNorm);

  auto operator()(const Expr auto& x) const {
    return detail::build<detail::op::instance_norm>(x, eps, Tensor<float, Channels>());
  }
};

}  // namespace nn
}  // namespace tinygrad

// ---- tinygrad/nn/optimizers.hpp ----

// The optimizers: each is its options and an update rule.

#include <algorithm>
#include <cmath>
#include <concepts>
#include <vector>

namespace tinygrad {
namespace nn::optim {

struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

/// SGD's options, with the defaults of `torch.optim.Muon`.
struct MuonOptions {
  double lr = 1e-3;
  double momentum = 0.95;
  double weight_decay = 0.1;
  bool nesterov = true;
};

struct AdamOptions {
  double lr = 1e-3;
  double b1 = 0.9;
  double b2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
};

struct AdamWOptions {
  double lr = 1e-3;
  double b1 = 0.9;
  double b2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0.01;
};

struct LAMBOptions {
  double lr = 1e-3;
  double b1 = 0.9;
  double b2 = 0.999;
  double eps = 1e-6;
  double weight_decay = 0;
};

}  // namespace nn::optim

namespace detail::optim {

using nn::optim::AdamOptions;
using nn::optim::SGDOptions;
using Parameter = OptimizerStep::Parameter;
using ops::number;

inline Var magnitude(const Var& x) { return ops::norm(x, row_major(x.rank()), false); }
inline Var rate_for(const Parameter& p, const OptimizerStep& step) { return ops::cast(step.lr, p.weight.dtype()); }
inline Var plus_decay(const Var& x, const Parameter& p, double decay) {
  return decay > 0 ? x + p.weight * number(decay) : x;
}
inline Var moving_average(const Var& old, const Var& latest, double kept) {
  return old * number(kept) + latest * number(1 - kept);
}

/// 1 where either is zero, so that a weight that starts at zero can leave it.
inline Var trust_ratio(const Var& weight_size, const Var& update_size) {
  return ops::where((weight_size > 0) & (update_size > 0), weight_size / update_size, 1);
}

inline Var with_momentum(Parameter& p, const Var& change, const SGDOptions& options) {
  if (!p.m) return change;
  p.m = p.m * number(options.momentum) + change;
  return options.nesterov ? change + p.m * number(options.momentum) : p.m;
}

/// `change` is what the rule takes off one parameter.
inline UpdateRule momentum_rule(const char* name, const SGDOptions& options,
                                Var (*change)(Parameter&, const Var& lr, const SGDOptions&)) {
  require_within(name, "momentum", options.momentum);
  require_within(name, "weight_decay", options.weight_decay);
  return {name, options.momentum > 0 ? 1 : 0, [=](OptimizerStep& step) {
            for (Parameter& p : step.parameters) p.weight = p.weight - change(p, rate_for(p, step), options);
          }};
}

inline Var sgd_change(Parameter& p, const Var& lr, const SGDOptions& options) {
  return with_momentum(p, plus_decay(p.gradient, p, options.weight_decay), options) * lr;
}

/// You, Gitman and Ginsburg, "Large batch training of convolutional networks", 2017, algorithm 1.
inline Var lars_change(Parameter& p, const Var& lr, const SGDOptions& options) {
  constexpr double trust = 0.001;
  const Var size = magnitude(p.weight);
  const Var local_rate = trust_ratio(size * trust, magnitude(p.gradient) + size * number(options.weight_decay));
  return with_momentum(p, plus_decay(p.gradient, p, options.weight_decay) * (lr * local_rate), options);
}

/// Newton-Schulz steps that take every singular value to about 1.
inline Var orthogonalized(const Var& matrix) {
  constexpr int steps = 5;
  if (matrix.shape()[0] > matrix.shape()[1]) return ops::transpose(orthogonalized(ops::transpose(matrix)));
  Var x = matrix / ops::maximum(magnitude(matrix), 1e-7);
  for (int i = 0; i < steps; ++i) {
    const Var gram = ops::matmul(x, x, true);
    x = x * 3.4445 + ops::matmul(gram * -4.7750 + ops::matmul(gram, gram) * 2.0315, x);
  }
  return x;
}

/// A weight of more than two axes counts as a matrix with its first axis for rows.
inline Var muon_change(Parameter& p, const Var& lr, const SGDOptions& options) {
  Var direction = p.gradient;
  if (p.m) {
    p.m = moving_average(p.m, p.gradient, options.momentum);
    direction = options.nesterov ? moving_average(p.m, p.gradient, options.momentum) : p.m;
  }
  const Ints matrix{p.weight.shape()[0], p.weight.shape().slice(1).product()};
  const double gain = std::sqrt(std::max(1.0, static_cast<double>(matrix[0]) / static_cast<double>(matrix[1])));
  const Var turned = ops::reshape(orthogonalized(ops::reshape(direction, matrix)), p.weight.shape());
  return plus_decay(turned * number(gain), p, options.weight_decay) * lr;
}

enum class Decay : std::uint8_t { of_gradient, decoupled, layerwise };

inline void adam_step(OptimizerStep& step, const AdamOptions& options, Decay decay) {
  // 1 - b^t, without the cancellation that would cost a float32 four digits in the first steps.
  const auto bias = [&](double b) { return -ops::expm1(step.counts * number(std::log(b))); };
  const Var m_scale = 1 / bias(options.b1);
  const Var v_scale = 1 / bias(options.b2);
  for (Parameter& p : step.parameters) {
    const Var gradient = plus_decay(p.gradient, p, decay == Decay::of_gradient ? options.weight_decay : 0);
    p.m = moving_average(p.m, gradient, options.b1);
    p.v = moving_average(p.v, ops::square(gradient), options.b2);
    const Var direction = p.m * p.own(m_scale) / (ops::sqrt(p.v * p.own(v_scale)) + number(options.eps));
    const Var update = plus_decay(direction, p, decay == Decay::of_gradient ? 0 : options.weight_decay);
    const Var lr = rate_for(p, step);
    p.weight =
        p.weight - update * (decay == Decay::layerwise ? lr * trust_ratio(magnitude(p.weight), magnitude(update)) : lr);
  }
}

template <class Options>
UpdateRule adam_rule(const char* name, const Options& given, Decay decay) {
  const AdamOptions options{given.lr, given.b1, given.b2, given.eps, given.weight_decay};
  require_within(name, "b1", options.b1, 1);
  require_within(name, "b2", options.b2, 1);
  require_within(name, "eps", options.eps);
  require_within(name, "weight_decay", options.weight_decay);
  return {name, 2, [=](OptimizerStep& step) { adam_step(step, options, decay); }};
}

}  // namespace detail::optim

namespace nn::optim {

class SGD : public Optimizer {
 public:
  using Options = SGDOptions;
  explicit SGD(const std::vector<AnyTensor>& parameters, const Options& options = {})
      : Optimizer(parameters, options.lr, detail::optim::momentum_rule("SGD", options, detail::optim::sgd_change)) {}
};

/// SGD with a rate for each layer, in proportion to the size of its weights.
class LARS : public Optimizer {
 public:
  using Options = SGDOptions;
  explicit LARS(const std::vector<AnyTensor>& parameters, const Options& options = {})
      : Optimizer(parameters, options.lr, detail::optim::momentum_rule("LARS", options, detail::optim::lars_change)) {}
};

/// Momentum, orthogonalized. It is for matrices: give biases and gains to another optimizer.
class Muon : public Optimizer {
 public:
  using Options = MuonOptions;
  explicit Muon(const std::vector<AnyTensor>& parameters, const Options& options = {})
      : Muon(parameters, SGDOptions{options.lr, options.momentum, options.weight_decay, options.nesterov}) {}

  Muon(const std::vector<AnyTensor>& parameters, const std::same_as<SGDOptions> auto& options)
      : Optimizer(parameters, options.lr, detail::optim::momentum_rule("Muon", options, detail::optim::muon_change)) {
    for (const AnyTensor& parameter : parameters) {
      const detail::Var weight = detail::var_of(parameter);
      if (weight.rank() < 2)
        detail::fail("Muon", "needs parameters of two or more axes, got one of shape ", weight.shape());
    }
  }
};

/// Weight decay is added to the gradient.
class Adam : public Optimizer {
 public:
  using Options = AdamOptions;
  explicit Adam(const std::vector<AnyTensor>& parameters, const Options& options = {})
      : Optimizer(parameters, options.lr,
                  detail::optim::adam_rule("Adam", options, detail::optim::Decay::of_gradient)) {}
};

/// Weight decay shrinks the weights directly.
class AdamW : public Optimizer {
 public:
  using Options = AdamWOptions;
  explicit AdamW(const std::vector<AnyTensor>& parameters, const Options& options = {})
      : Optimizer(parameters, options.lr, detail::optim::adam_rule("AdamW", options, detail::optim::Decay::decoupled)) {
  }
};

/// AdamW with a rate for each layer: You et al., "Large batch optimization for deep learning", 2019, algorithm 2.
class LAMB : public Optimizer {
 public:
  using Options = LAMBOptions;
  explicit LAMB(const std::vector<AnyTensor>& parameters, const Options& options = {})
      : Optimizer(parameters, options.lr, detail::optim::adam_rule("LAMB", options, detail::optim::Decay::layerwise)) {}
};

}  // namespace nn::optim
}  // namespace tinygrad

// ---- tinygrad/nn/schedules.hpp ----

// Learning-rate schedules. They count and compute in tensors, so `step()` may be inside a `jit` function.

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numbers>
#include <utility>

namespace tinygrad {
namespace detail {

/// From `from` at step `first` along half a cosine to `to` at step `last`, where it stays.
inline Var cosine_between(const Var& step, double first, double last, const Var& from, const Var& to) {
  const Var progress = last > first ? ops::minimum((step - ops::number(first)) / ops::number(last - first), 1)
                                    : ops::cast(1, step.dtype());
  return ops::lerp(to, from, ops::square(ops::function<Op::cos>(progress * (std::numbers::pi / 2))));
}

inline void require_steps(const char* owner, const char* option, i64 steps) {
  if (steps < 1) fail(owner, option, " must be at least 1, got ", steps);
}

}  // namespace detail

namespace nn::optim {

/// Sets the optimizer's rate when it is made and at each `step()`. Its state dict has `step`, `base_lr` and `lr`.
class Schedule {
 public:
  /// Call it after the optimizer's.
  void step() const {
    detail::assign(detail::cell_of(step_), detail::var_of(step_) + 1);
    apply();
  }

 protected:
  /// The rate for a number of steps taken and the optimizer's first rate, which have one float type.
  using Curve = std::function<detail::Var(const detail::Var& steps, const detail::Var& base)>;

  Schedule(const Optimizer& optimizer, Curve curve)
      : curve_(std::move(curve)), lr_(detail::OptimizerAccess::lr(optimizer)), base_lr_(nn::clone(lr_)) {
    apply();
  }

 private:
  friend class detail::Visitor;
  void tinygrad_visit(detail::Visitor& visitor) const { visitor("step, base_lr, lr", step_, base_lr_, lr_); }

  void apply() const {
    const detail::Var base = detail::var_of(base_lr_);
    detail::assign_broadcast(detail::cell_of(lr_),
                             curve_(detail::ops::cast(detail::var_of(step_), base.dtype()), base));
  }

  Curve curve_;
  AnyTensor lr_;
  AnyTensor base_lr_;
  Tensor<std::int64_t> step_;
};

/// Multiplies the rate by `gamma` every `step_size` steps.
class StepLR : public Schedule {
 public:
  struct Options {
    std::int64_t step_size = 0;
    double gamma = 0.1;
  };

  StepLR(const Optimizer& optimizer, const Options& options) : Schedule(optimizer, curve(options)) {}

 private:
  static Curve curve(const Options& options) {
    using namespace detail;
    require_steps("StepLR", "step_size", options.step_size);
    require_within("StepLR", "gamma", options.gamma);
    return [options](const Var& steps, const Var& base) {
      return base * ops::pow(ops::number(options.gamma), ops::floor_div(steps, ops::number(options.step_size)));
    };
  }
};

/// Rises in a line to the optimizer's rate over `warmup_steps`, falls along a cosine to `min_lr` at `steps`, and stays.
class CosineAnnealingLR : public Schedule {
 public:
  struct Options {
    std::int64_t steps = 0;
    double min_lr = 0;
    std::int64_t warmup_steps = 0;
  };

  CosineAnnealingLR(const Optimizer& optimizer, const Options& options) : Schedule(optimizer, curve(options)) {}

 private:
  static Curve curve(const Options& options) {
    using namespace detail;
    const auto warmup = static_cast<double>(options.warmup_steps);
    require_within("CosineAnnealingLR", "warmup_steps", warmup);
    require_steps("CosineAnnealingLR", warmup > 0 ? "steps - warmup_steps" : "steps",
                  options.steps - options.warmup_steps);
    require_within("CosineAnnealingLR", "min_lr", options.min_lr);
    return [options, warmup](const Var& steps, const Var& base) {
      const Var falling =
          cosine_between(steps, warmup, static_cast<double>(options.steps), base, ops::number(options.min_lr));
      return ops::where(steps < ops::number(warmup), base * (steps + 1) / ops::number(std::max(warmup, 1.0)), falling);
    };
  }
};

/// PyTorch's cosine rise to `max_lr` and fall over `steps`, after which it stays. It leaves momentum alone.
class OneCycleLR : public Schedule {
 public:
  struct Options {
    double max_lr = 0;
    std::int64_t steps = 0;
    double pct_start = 0.3;         ///< the share of the steps spent rising
    double div_factor = 25;         ///< the first rate is `max_lr` over this
    double final_div_factor = 1e4;  ///< and the last is the first over this
  };

  OneCycleLR(const Optimizer& optimizer, const Options& options) : Schedule(optimizer, curve(options)) {}

 private:
  static Curve curve(const Options& options) {
    using namespace detail;
    const double first_lr = options.max_lr / options.div_factor;
    const double last_lr = first_lr / options.final_div_factor;
    const auto total = static_cast<double>(options.steps);
    if (!(options.max_lr > 0)) fail("OneCycleLR", "max_lr must be above 0, got ", options.max_lr);
    require_steps("OneCycleLR", "steps", options.steps);
    require_within("OneCycleLR", "pct_start", options.pct_start, 1);
    require_within("OneCycleLR", "max_lr / div_factor", first_lr);
    require_within("OneCycleLR", "max_lr / div_factor / final_div_factor", last_lr);
    return [=](const Var& steps, const Var& base) {
      const auto rate = [&](double value) { return ops::cast(ops::number(value), base.dtype()); };
      const double peak = options.pct_start * total - 1;
      return ops::where(steps <= ops::number(peak),
                        cosine_between(steps, 0, peak, rate(first_lr), rate(options.max_lr)),
                        cosine_between(steps, peak, total - 1, rate(options.max_lr), rate(last_lr)));
    };
  }
};

}  // namespace nn::optim
}  // namespace tinygrad

// ---- tinygrad/nn/sequential.hpp ----

// A chain of layers, and the layers without weights that go between the others.

#include <cstdint>
#include <tuple>

namespace tinygrad {
namespace detail::typed {

struct Weightless {
  TINYGRAD_MODULE(Weightless);
};

}  // namespace detail::typed

namespace nn {

/// Its tensors are named by position, as in "0.weight".
template <class... Layers>
class Sequential {
 public:
  // Braces make the layers from first to last, so that every standard library draws their weights in one order.
  std::tuple<Layers...> layers{Layers{}...};

  auto operator()(const Expr auto& x) {
    return std::apply([&](auto&... each) { return x.sequential(each...); }, layers);
  }
  auto operator()(const Expr auto& x) const {
    return std::apply([&](const auto&... each) { return x.sequential(each...); }, layers);
  }

 private:
  friend class detail::Visitor;
  void tinygrad_visit(detail::Visitor& visitor) const { visitor.visit("", layers); }
};

struct Identity : detail::typed::Weightless {
  auto operator()(const Expr auto& x) const { return x; }
};

struct ReLU : detail::typed::Weightless {
  auto operator()(const Expr auto& x) const { return x.relu(); }
};

struct LeakyReLU : detail::typed::Weightless {
  double negative_slope = 0.01;
  auto operator()(const Expr auto& x) const { return x.leaky_relu(negative_slope); }
};

/// The exact form, as in PyTorch's layer.
struct GELU : detail::typed::Weightless {
  auto operator()(const Expr auto& x) const { return x.gelu_erf(); }
};

struct SiLU : detail::typed::Weightless {
  auto operator()(const Expr auto& x) const { return x.silu(); }
};

struct Sigmoid : detail::typed::Weightless {
  auto operator()(const Expr auto& x) const { return x.sigmoid(); }
};

struct Tanh : detail::typed::Weightless {
  auto operator()(const Expr auto& x) const { return x.tanh(); }
};

/// Along the last axis.
struct Softmax : detail::typed::Weightless {
  auto operator()(const Expr auto& x) const { return x.softmax(); }
};

/// Along the last axis.
struct LogSoftmax : detail::typed::Weightless {
  auto operator()(const Expr auto& x) const { return x.log_softmax(); }
};

/// Joins every axis but the first.
struct Flatten : detail::typed::Weightless {
  auto operator()(const Expr auto& x) const { return x.flatten(axis<1>); }
};

struct Dropout : detail::typed::Weightless {
  double p = 0.5;
  auto operator()(const Expr auto& x) const { return x.dropout(p); }
};

/// Takes the tags of `max_pool2d`; an integer is the kernel.
template <auto... Tags>
struct MaxPool2d : detail::typed::Weightless {
  auto operator()(const Expr auto& x) const { return x.max_pool2d(detail::kernel_tag<Tags>()...); }
};

/// Takes the tags of `avg_pool2d`; an integer is the kernel.
template <auto... Tags>
struct AvgPool2d : detail::typed::Weightless {
  auto operator()(const Expr auto& x) const { return x.avg_pool2d(detail::kernel_tag<Tags>()...); }
};

template <std::int64_t Height, std::int64_t Width = Height>
struct AdaptiveAvgPool2d : detail::typed::Weightless {
  auto operator()(const Expr auto& x) const { return x.adaptive_avg_pool2d(shape<Height, Width>); }
};

}  // namespace nn
}  // namespace tinygrad

// ---- tinygrad/tensor/buckets.hpp ----

// From a run-time length to one of a few compiled sizes.

#include <cstdint>
#include <type_traits>

namespace tinygrad {

/// Calls `body` with the first of the rising sizes that holds `count`, as a `std::integral_constant`, and returns what
/// it returns. Throws if `count` is negative or beyond them all.
template <std::int64_t Size, std::int64_t... Larger>
auto with_bucket(std::int64_t count, auto&& body) {
  static_assert(((Size < Larger) && ...), "with_bucket: list the sizes in rising order");
  if (count < 0) detail::fail("with_bucket", "needs a length of 0 or more, got ", count);
  if constexpr (sizeof...(Larger) > 0) {
    if (count > Size) return with_bucket<Larger...>(count, body);
  } else if (count > Size) {
    detail::fail("with_bucket", "length ", count, " is beyond the largest size, ", Size);
  }
  return body(std::integral_constant<std::int64_t, Size>{});
}

}  // namespace tinygrad

// ---- tinygrad/tensor/einsum.hpp ----

// `einsum<"ij,jk->ik">(a, b)`, with NumPy's notation: an ellipsis stands for broadcast axes, and without an arrow the
// result has the letters that appear once, in alphabetical order.

#include <string_view>
#include <vector>

namespace tinygrad {
namespace detail {

/// A letter's label is its code. The axes of an ellipsis are labelled ..., -2, -1.
class Formula {
 public:
  constexpr explicit Formula(const Signature& call) : call_(call), text_(call.find(Key::pattern).text) {}

  [[nodiscard]] constexpr Ints operand_labels(int operand) const {
    std::string_view rest = inputs();
    for (int i = 0; i < operand; ++i) rest = rest.substr(std::min(rest.find(','), rest.size() - 1) + 1);
    const std::string_view term = rest.substr(0, rest.find(','));
    return labels_of(term, call_.rank(operand) - labels_of(term, 0).size());
  }

  [[nodiscard]] constexpr Ints result_labels() const {
    i64 broadcast_axes = 0;
    for (int i = 0; i < call_.operands(); ++i) {
      for (const i64 label : operand_labels(i)) broadcast_axes = std::max(broadcast_axes, -label);
    }
    if (inputs() != text_) return labels_of(text_.substr(inputs().size() + 2), broadcast_axes);
    Ints labels = Ints::counting(-broadcast_axes, 0);
    for (char letter = 'A'; letter <= 'z'; ++letter) {
      if (is_letter(letter) && std::count(text_.begin(), text_.end(), letter) == 1) labels.push_back(letter);
    }
    return labels;
  }

  [[nodiscard]] constexpr Outcome outcome() const {
    Outcome result{call_.promoted()};
    if (std::count(text_.begin(), text_.end(), ',') + 1 != call_.operands())
      return result.needs(false, Problem::malformed_pattern);
    const Ints wanted = result_labels();
    for (int i = 0; i < wanted.size(); ++i) {
      result.shape.push_back(extent_of(wanted[i]));
      result = result.needs(wanted.find(wanted[i]) == i && wanted[i] != invalid && result.shape[i] >= 0,
                            Problem::malformed_pattern);
    }
    for (int operand = 0; operand < call_.operands(); ++operand) {
      const Ints labels = operand_labels(operand);
      const Ints& extents = call_.shape(operand);
      result = result.needs(!labels.contains(invalid), Problem::malformed_pattern)
                   .needs(labels.size() == extents.size(), Problem::pattern_does_not_fit_shape);
      for (int i = 0; i < labels.size(); ++i) {
        const bool broadcasts = extents[i] == 1 || extents[i] == extent_of(labels[i]);
        result =
            result.needs(broadcasts && extents[i] == extents[labels.find(labels[i])], Problem::inner_extents_differ);
      }
    }
    return result.needs(result.dtype != DType::boolean, Problem::needs_numbers_not_bools);
  }

 private:
  static constexpr i64 invalid = 0;

  static constexpr bool is_letter(char letter) {
    return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z');
  }

  static constexpr Ints labels_of(std::string_view term, i64 broadcast_axes) {
    Ints labels;
    bool seen_ellipsis = false;
    for (std::size_t i = 0; i < term.size(); ++i) {
      if (term.substr(i, 3) == "..." && !seen_ellipsis) {
        labels = labels + Ints::counting(-broadcast_axes, 0);
        seen_ellipsis = true;
        i += 2;
      } else if (term[i] != ' ') {
        labels.push_back(is_letter(term[i]) ? term[i] : invalid);
      }
    }
    return labels;
  }

  [[nodiscard]] constexpr std::string_view inputs() const { return text_.substr(0, text_.find("->")); }

  /// -1 if no operand has the label.
  [[nodiscard]] constexpr i64 extent_of(i64 label) const {
    i64 extent = -1;
    for (int operand = 0; operand < call_.operands(); ++operand) {
      const int position = operand_labels(operand).find(label);
      if (position >= 0 && (extent == -1 || extent == 1)) extent = call_.shape(operand)[position];
    }
    return extent;
  }

  const Signature& call_;
  std::string_view text_;
};

namespace op {

struct einsum {
  static constexpr Syntax syntax{.required = {Key::pattern}, .operands = Syntax::any, .eager = true};
  static constexpr Outcome rule(const Signature& call) { return Formula(call).outcome(); }
  static Var lower(const Call& call) {
    const Formula formula(call);
    std::vector<ops::Labelled> operands;
    operands.reserve(call.x.size());
    for (int i = 0; i < call.operands(); ++i) operands.push_back({call.working(i), formula.operand_labels(i)});
    return ops::einsum(operands, formula.result_labels());
  }
};

}  // namespace op
}  // namespace detail

template <detail::Text Formula>
auto einsum(const Expr auto&... operands) {
  return detail::build<detail::op::einsum>(pattern<Formula>, operands...);
}

}  // namespace tinygrad

// ---- tinygrad/tensor/jit.hpp ----

// `jit`: records the kernels of a callable once, and replays them on later calls.

#include <cstddef>
#include <functional>
#include <memory>
#include <tuple>
#include <type_traits>
#include <utility>

// ---- tinygrad/tensor/gradients.hpp ----

// The guards that say how expressions are recorded, gradients as values, and gradients that the user defines.

#include <cstddef>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

namespace tinygrad {

/// While it lives, what this thread writes keeps no history. `NoGrad(false)` turns history back on.
class NoGrad {
 public:
  [[nodiscard]] explicit NoGrad(bool enabled = true) : state_(detail::thread_context().no_grad, enabled) {}
  static bool active() { return detail::thread_context().no_grad; }

 private:
  detail::Override<bool> state_;
};

/// While it lives, dropout drops and batch normalisation uses and updates statistics, on this thread.
class Training {
 public:
  [[nodiscard]] explicit Training(bool enabled = true) : state_(detail::thread_context().training, enabled) {}
  static bool active() { return detail::thread_context().training; }

 private:
  detail::Override<bool> state_;
};

namespace detail {
namespace op {
struct gradient : backward {};
}  // namespace op

/// A tuple stays as it is, and a single tensor or expression becomes one.
template <class Results>
auto as_tuple(Results results) {
  if constexpr (Expr<Results>) {
    return std::tuple<Results>(std::move(results));
  } else {
    return results;
  }
}

}  // namespace detail

/// A tuple with the gradient of the scalar `loss` by each of `sources`. Nothing is stored or freed, and the results
/// can be differentiated again.
template <Expr Loss, Expr... Sources>
std::tuple<TensorOf<Sources>...> gradient(const Loss& loss, const Sources&... sources) {
  static_assert((detail::TensorHandle<Sources> && ...), "gradient: differentiate by tensors, not by expressions");
  detail::check<detail::op::gradient, Loss>();
  const std::vector<detail::Var> found = detail::gradients_of(detail::var_of(loss), {detail::var_of(sources)...});
  auto next = found.begin();
  return {detail::tensor_of<TensorOf<Sources>>(*next++)...};
}

/// The value of `result`, with `rule` in place of its own gradient. `rule(dy)` is given the gradient of the result,
/// and returns that of the one input, or a tuple with that of each. It runs during the backward pass, so what it
/// captures must live until then.
template <Expr Result, class Rule, Expr... Inputs>
TensorOf<Result> custom_gradient(const Result& result, Rule rule, const Inputs&... inputs) {
  const auto untyped = [rule = std::move(rule)](const detail::Backward& step) {
    return std::apply(
        [&]<class... Gradients>(const Gradients&... gradients) {
          static_assert(std::is_same_v<std::tuple<TensorOf<Gradients>...>, std::tuple<TensorOf<Inputs>...>>,
                        "custom_gradient: the rule returns a gradient with the type and shape of each input");
          return std::vector<detail::Var>{detail::var_of(gradients)...}[static_cast<std::size_t>(step.operand)];
        },
        detail::as_tuple(rule(detail::tensor_of<TensorOf<Result>>(step.dy))));
  };
  return detail::tensor_of<TensorOf<Result>>(
      detail::with_gradient(detail::ops::unshared(detail::var_of(result)), {detail::var_of(inputs)...}, untyped));
}

}  // namespace tinygrad

namespace tinygrad {
namespace detail {

/// The tensor that a generic callable gets for an argument.
template <class Given>
auto passed_as(const Given& argument) {
  static_assert(TensorOrNumber<Given>, "jit: arguments are tensors or numbers; capture anything else");
  if constexpr (Expr<Given>) {
    return TensorOf<Given>(argument);
  } else if constexpr (std::is_integral_v<Given>) {
    return Tensor<std::conditional_t<std::is_same_v<Given, bool>, bool, int>>(argument);
  } else if constexpr (Scalar<Given>) {
    return Tensor<float>(argument);
  } else {
    return Tensor<float>();
  }
}

template <class Returned>
constexpr bool is_replayable() {
  if constexpr (requires { std::tuple_size<Returned>::value; }) {
    return []<std::size_t... Positions>(std::index_sequence<Positions...>) {
      return (Expr<std::tuple_element_t<Positions, Returned>> && ...);
    }
    (std::make_index_sequence<std::tuple_size_v<Returned>>{});
  } else {
    return std::is_void_v<Returned> || Expr<Returned>;
  }
}

template <class... Results>
Cells cells_of_results(const Results&... results) {
  return {cell_of(TensorOf<Results>(results))...};
}

/// Turns cells back into what a callable that returns `Returned` gives its caller.
template <class Returned>
auto results_from(const Cells& cells) {
  if constexpr (Expr<Returned>) {
    return typed::Access::handle<TensorOf<Returned>>(cells[0]);
  } else if constexpr (!std::is_void_v<Returned>) {
    return [&]<std::size_t... Positions>(std::index_sequence<Positions...>) {
      return std::tuple{
          results_from<std::remove_cvref_t<std::tuple_element_t<Positions, Returned>>>({cells[Positions]})...};
    }
    (std::make_index_sequence<std::tuple_size_v<Returned>>{});
  }
}

namespace typed {

/// Copies share the callable and its recordings.
template <class Callable>
class Replayer {
 public:
  explicit Replayer(Callable callable) : callable_(std::make_shared<Callable>(std::move(callable))) {}

 protected:
  template <class... Tensors>
  auto call(const Tensors&... arguments) const {
    using Returned = std::remove_cvref_t<std::invoke_result_t<Callable&, Tensors&...>>;
    static_assert(is_replayable<Returned>(), "jit: the callable returns nothing, a tensor or a tuple of tensors");
    if constexpr (is_replayable<Returned>()) return replay<Returned>(arguments...);
  }

 private:
  template <class Returned, class... Tensors>
  auto replay(const Tensors&... arguments) const {
    const auto traced = [this](const Cells& stand_ins) -> Cells {
      [[maybe_unused]] auto next = stand_ins.begin();
      std::tuple<Tensors...> handles{Access::handle<Tensors>(*next++)...};
      if constexpr (std::is_void_v<Returned>) {
        std::apply(*callable_, handles);
        return {};
      } else {
        return std::apply([](const auto&... results) { return cells_of_results(results...); },
                          as_tuple(std::apply(*callable_, handles)));
      }
    };
    return results_from<Returned>(call_recorded(*recordings_, {cell_of(arguments)...}, traced));
  }

  std::shared_ptr<Callable> callable_;
  std::shared_ptr<Recordings> recordings_ = make_recordings();
};

template <class Callable, class Function = void>
class Jit : public Replayer<Callable> {
 public:
  using Replayer<Callable>::Replayer;

  template <class... Given>
  auto operator()(const Given&... arguments) const {
    return this->call(passed_as(arguments)...);
  }
};

/// A callable with one signature lends it, so that numbers, literals and expressions convert at the call.
template <class Callable, class Returned, class... Parameters>
class Jit<Callable, std::function<Returned(Parameters...)>> : public Replayer<Callable> {
  static constexpr bool takes_tensors = (TensorHandle<std::remove_cvref_t<Parameters>> && ...);
  static_assert(takes_tensors,
                "jit: parameters are tensors; take a number as Tensor<float> or Tensor<int>, or a replay would not see "
                "it change");

 public:
  using Replayer<Callable>::Replayer;

  auto operator()(const std::remove_cvref_t<Parameters>&... arguments) const {
    if constexpr (takes_tensors) return this->call(arguments...);
  }
};

}  // namespace typed
}  // namespace detail

/// The first call records; later calls replay, and see what was assigned to captured tensors. Captured numbers and
/// rebound handles stay as recorded.
template <class Callable>
auto jit(Callable callable) {
  if constexpr (requires { std::function{callable}; }) {
    return detail::typed::Jit<Callable, decltype(std::function{callable})>(std::move(callable));
  } else {
    return detail::typed::Jit<Callable>(std::move(callable));
  }
}

}  // namespace tinygrad

// ---- tinygrad/tensor/joining.hpp ----

// Operations on several tensors alike.

#include <cstddef>
#include <tuple>
#include <utility>
#include <vector>

namespace tinygrad {
namespace detail::op {

struct cat {
  static constexpr Syntax syntax{.required = {Key::axis}, .operands = Syntax::any, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    Outcome whole{call.promoted(), call.shape().with(call.axis(), 0)};
    for (int i = 0; i < call.operands(); ++i) {
      whole =
          whole.needs(call.shape(i).with(call.axis(), 0) == call.shape().with(call.axis(), 0), Problem::shapes_differ);
      whole.shape[call.axis()] += call.shape(i)[call.axis()];
    }
    return whole;
  }
  static Var lower(const Call& call) {
    std::vector<Var> pieces = call.x;
    for (Var& each : pieces) each = ops::cast(each, call.result.dtype);
    return ops::cat(pieces, call.axis());
  }
};

struct stack {
  static constexpr Syntax syntax{.required = {Key::axis}, .operands = Syntax::any, .new_axes = 1, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    Outcome whole{call.promoted(), call.shape().inserting(call.axis(0, 1), call.operands())};
    for (int i = 0; i < call.operands(); ++i)
      whole = whole.needs(call.shape(i) == call.shape(), Problem::shapes_differ);
    return whole;
  }
  static Var lower(const Call& call) {
    std::vector<Var> pieces = call.x;
    for (Var& each : pieces) each = ops::unsqueeze(ops::cast(each, call.result.dtype), call.axis(0, 1));
    return ops::cat(pieces, call.axis(0, 1));
  }
};

struct meshgrid {
  static constexpr Syntax syntax{.operands = Syntax::any};
  static constexpr Outcome rule(const Signature& call) {
    Outcome grid;
    for (int i = 0; i < call.operands(); ++i) {
      grid.shape.push_back(call.shape(i).product());
      grid = grid.needs(call.rank(i) <= 1, Problem::wrong_number_of_axes);
    }
    return grid;
  }
};

template <class Grid, int Axis>
struct grid_coordinate {
  static constexpr Syntax syntax{};
  static constexpr Outcome rule(const Signature& call) { return {call.dtype(), Grid::outcome.shape}; }
  static Var lower(const Call& call) {
    return ops::expand(ops::along(call[0], Axis, call.result.shape.size()), call.result.shape);
  }
};

}  // namespace detail::op

/// Joins tensors along the existing `axis<N>`.
auto cat(auto along, const Expr auto& first, const Expr auto&... rest) {
  return detail::build<detail::op::cat>(along, first, rest...);
}

/// Joins tensors of one shape along the new `axis<N>`.
auto stack(auto along, const Expr auto& first, const Expr auto&... rest) {
  return detail::build<detail::op::stack>(along, first, rest...);
}

/// A tuple of each vector spread over the grid that they span; vector i runs along axis i.
template <Expr... Vectors>
auto meshgrid(const Vectors&... vectors) {
  using Grid = decltype(detail::check<detail::op::meshgrid, Vectors...>());
  return [&]<int... Axes>(std::integer_sequence<int, Axes...>) {
    return std::tuple{detail::build<detail::op::grid_coordinate<Grid, Axes>>(vectors)...};
  }
  (std::make_integer_sequence<int, sizeof...(Vectors)>{});
}

}  // namespace tinygrad

// ---- tinygrad/tensor/profile.hpp ----

// Times kernels.

#include <memory>
#include <string>

namespace tinygrad {

/// Times each kernel that any thread runs while it lives.
class Profile {
 public:
  /// One line for each kernel, the most costly first.
  [[nodiscard]] std::string table() const { return detail::timings_table(*timings_); }

 private:
  std::shared_ptr<detail::Timings> timings_ = detail::start_timings();
};

}  // namespace tinygrad

#ifndef TINYGRAD_SEPARATE_COMPILATION
// ---- tinygrad/engine/engine.hpp ----

// Defines everything that api.hpp declares.

// ---- tinygrad/engine/cells.hpp ----

// Reading and assigning tensors, and the gradients that leaves collect.

#include <utility>
#include <vector>

// ---- tinygrad/engine/host.hpp ----

// Moves values between the device and row-major host memory.

#include <cstddef>
#include <cstring>
#include <memory>
#include <vector>

// ---- tinygrad/engine/realize.hpp ----

// Gives lazy values their buffers.

#include <algorithm>
#include <mutex>
#include <unordered_map>
#include <utility>
#include <vector>

// ---- tinygrad/engine/plan.hpp ----

// From a computation to a Program: schedule it, build its kernels and place its buffers. Cached by structure.

#include <memory>
#include <vector>

// ---- tinygrad/engine/kernels.hpp ----

// From scheduled kernels to launchable ones.

#include <cstdio>
#include <string>
#include <unordered_map>
#include <vector>

// ---- tinygrad/engine/search.hpp ----

// TINYGRAD_BEAM: looks for a faster tiling by timing the neighbours of the best few so far.

#include <algorithm>
#include <deque>
#include <numeric>
#include <set>
#include <string>
#include <utility>
#include <vector>

// ---- tinygrad/codegen/cpu/neighbours.hpp ----

// The tilings one step away from a given one, for a search to try. Each is valid, but may be no different.

#include <algorithm>
#include <vector>

// ---- tinygrad/codegen/cpu/tiling.hpp ----

// One kernel to loop IR for a CPU. A tiling is plain data: rules pick one, and a search may try its neighbours.

#include <algorithm>
#include <optional>
#include <string>
#include <variant>
#include <vector>

// ---- tinygrad/codegen/cpu/matmul.hpp ----

// The CPU tiling of a contraction: matrix products and all three directions of convolution.
//
//   task (batch, row tiles, column tiles)
//     for each block of k:  pack B, unless a first launch packed all of it
//       for each group of row tiles:  pack A, unless it is read in place or a first launch packed it
//         for each row tile, for each column tile:  prefetch a slice of what comes next; tile

#include <string>
#include <vector>

// ---- tinygrad/codegen/cpu/lookahead.hpp ----

// Fetches the next block of a matrix product's operand into cache, a slice before each tile of the present one, so
// that waiting for memory overlaps with the products.

// ---- tinygrad/codegen/cpu/packing.hpp ----

// Copies an operand of a matrix product into panels that a tile reads front to back. The operand is any expression,
// so padding, strides and conversions are all resolved here.

#include <vector>

// ---- tinygrad/codegen/cpu/blocking.hpp ----

// How a matrix product is cut up on a CPU: register tiles inside cache blocks inside tasks. Rules pick the numbers.

#include <algorithm>
#include <limits>
#include <vector>

// ---- tinygrad/base/target.hpp ----

// What a device can do, as data. Tiling reads nothing else, so equal targets give equal bits.

#include <cstdint>

namespace tinygrad::detail {

/// What kernels are written in. All but `c` get the GPU tiling.
enum class Language : std::uint8_t { c, opencl, cuda, metal };

enum class MatrixUnits : std::uint8_t {
  none,
  mma_sync,   ///< CUDA from sm_80 on, with its fragment loads and asynchronous copies
  simdgroup,  ///< Metal from family Apple7 on
};

/// The defaults describe plain SSE2.
struct Target {
  // A CPU.
  int vector_bytes = 16;
  int vector_registers = 16;
  bool has_fma = false;
  int l1_ways = 8;
  i64 l1_bytes = i64{32} << 10;
  i64 l2_bytes = i64{512} << 10;

  // Any device.
  int max_buffers = 30;  ///< per kernel
  Language language = Language::c;
  bool has_double = true;

  // A GPU.
  int compute_units = 1;
  int max_threads = 256;             ///< in a group; at least 64
  int warp = 0;                      ///< threads that can exchange registers: 32, or 0 if none can
  i64 shared_bytes = i64{32} << 10;  ///< for a group; at least 16 KiB
  MatrixUnits matrix_units = MatrixUnits::none;

  [[nodiscard]] bool is_gpu() const { return language != Language::c; }
};

}  // namespace tinygrad::detail

// ---- tinygrad/ir/products.hpp ----

// The shapes of contraction that have tilings of their own, recognised by which operand moves along which axis.

#include <optional>
#include <utility>

// ---- tinygrad/ir/kernel.hpp ----

// A kernel before tiling: a loop nest and its stores. The scheduler makes these; each tiling reads them.

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>
#include <string_view>
#include <vector>

// ---- tinygrad/ir/scalar.hpp ----

// Expressions inside kernels: builders that simplify by rules which hold for NaN and infinity too, and rewriting.

#include <cmath>
#include <functional>
#include <string_view>
#include <unordered_map>
#include <utility>

// ---- tinygrad/ir/index.hpp ----

// Index algebra. An index is kept as a sum of atoms with constant factors, so equal addresses become equal nodes, and
// the chains of division and remainder that reshapes leave cancel. Division rounds down.

#include <algorithm>
#include <numeric>
#include <span>
#include <string_view>
#include <vector>

// ---- tinygrad/ir/node.hpp ----

// The immutable, interned node of one compilation. Equal nodes are the same node, so sharing is found for free.

#include <algorithm>
#include <deque>
#include <utility>
#include <vector>

namespace tinygrad::detail {

class Graph;
struct NodeData;

struct Type {
  DType dtype = DType::f32;
  int lanes = 1;
  bool pointer = false;

  friend bool operator==(const Type&, const Type&) = default;
};

/// A handle that is valid as long as its graph.
class Node {
 public:
  Node() = default;
  explicit Node(const NodeData* data) : data_(data) {}

  const NodeData* operator->() const { return data_; }
  explicit operator bool() const { return data_ != nullptr; }
  friend bool operator==(Node, Node) = default;

  [[nodiscard]] DType dtype() const;
  [[nodiscard]] Graph& graph() const;
  Node operator[](int operand) const;

 private:
  const NodeData* data_ = nullptr;
};

using Nodes = std::vector<Node>;

/// A set of axis ids.
using AxisSet = u64;

struct Bounds {
  i64 low = 0;
  i64 high = 0;
};

struct NodeData {
  Op op = Op::constant;
  Type type;
  Nodes operands;
  Attributes attributes;
  Ints shape;       ///< of a tensor; empty inside kernels
  int segment = 0;  ///< of a tensor: work in different segments is never merged

  // Derived from the above.
  int id = 0;          ///< above the ids of its operands
  int reductions = 0;  ///< how deep `reduce` nodes nest in it
  AxisSet axes = 0;    ///< those it depends on
  Bounds bounds;       ///< of an index, both included
  u64 hash = 0;
  Graph* graph = nullptr;

  mutable u64 mark = 0;  ///< of the last walk that met it
};

inline DType Node::dtype() const { return data_->type.dtype; }
inline Graph& Node::graph() const { return *data_->graph; }
inline Node Node::operator[](int operand) const { return item(data_->operands, operand); }

class Graph {
 public:
  Graph() = default;
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  /// Interns exactly this node. The builders in index.hpp and scalar.hpp simplify first.
  TINYGRAD_OUTLINE Node make(Op op, Type type, Nodes operands = {}, Attributes attributes = {}, const Ints& shape = {},
                             int segment = 0) {
    NodeData& data = nodes_.emplace_back();
    data.op = op;
    data.type = type;
    data.operands = std::move(operands);
    data.attributes = std::move(attributes);
    data.shape = shape;
    data.segment = segment;
    data.hash = hash_of(data);
    if (2 * nodes_.size() > table_.size()) grow_table();
    Slot& slot = slot_for(data);
    if (slot.data != nullptr) {
      nodes_.pop_back();
    } else {
      derive(data);
      slot = {data.hash, &data};
    }
    return Node(slot.data);
  }

  /// A mark that no node has yet, for one walk to leave on those that it meets.
  u64 new_mark() { return ++marks_; }

  [[nodiscard]] int size() const { return count_of(nodes_); }
  Node operator[](int id) const { return Node(&item(nodes_, id)); }

 private:
  struct Slot {
    u64 hash = 0;
    const NodeData* data = nullptr;
  };

  static bool are_equal(const NodeData& a, const NodeData& b) {
    return a.op == b.op && a.type == b.type && a.operands == b.operands && a.attributes == b.attributes &&
           a.shape == b.shape && a.segment == b.segment;
  }

  /// The slot that holds an equal node, or else the free one where it belongs.
  Slot& slot_for(const NodeData& data) {
    for (u64 position = data.hash;; ++position) {
      Slot& slot = table_[position & (table_.size() - 1)];
      if (slot.data == nullptr || (slot.hash == data.hash && are_equal(*slot.data, data))) return slot;
    }
  }

  void grow_table() {
    for (const Slot& slot : std::exchange(table_, std::vector<Slot>(4 * table_.size()))) {
      if (slot.data != nullptr) slot_for(*slot.data) = slot;
    }
  }

  static u64 hash_of(const NodeData& data) {
    u64 hash = hash_combine(WordsHash{}(data.attributes), WordsHash{}({data.shape.begin(), data.shape.end()}));
    hash = hash_combine(hash, static_cast<u64>(data.op) | static_cast<u64>(data.type.dtype) << 8);
    hash = hash_combine(hash, static_cast<u64>(data.segment));
    for (const Node operand : data.operands) hash = hash_combine(hash, static_cast<u64>(operand->id));
    return hash;
  }

  void derive(NodeData& data) {
    data.id = size() - 1;
    data.graph = this;
    for (const Node operand : data.operands) {
      data.axes |= operand->axes;
      data.reductions = std::max(data.reductions, operand->reductions + (data.op == Op::reduce ? 1 : 0));
    }
    if (data.op == Op::axis) data.axes = AxisSet{1} << data.attributes[0];
    if (data.type == Type{DType::index}) data.bounds = bounds_of(data);
  }

  static Bounds bounds_of(const NodeData& data) {
    const Attributes& given = data.attributes;
    const auto operand = [&](std::size_t i) { return data.operands[i]->bounds; };
    switch (data.op) {
      case Op::constant: return {given[0], given[0]};
      case Op::axis:
      case Op::variable: return {given[1], given[2]};
      case Op::index_div: return {operand(0).low / given[0], operand(0).high / given[0]};
      case Op::index_mod:
      case Op::to_index: return {0, given[0] - 1};
      case Op::min: return {std::min(operand(0).low, operand(1).low), std::min(operand(0).high, operand(1).high)};
      case Op::where: return {std::min(operand(1).low, operand(2).low), std::max(operand(1).high, operand(2).high)};
      case Op::affine: {
        Bounds sum{given.back(), given.back()};
        for (std::size_t i = 0; i < data.operands.size(); ++i) {
          sum.low += given[i] * (given[i] > 0 ? operand(i).low : operand(i).high);
          sum.high += given[i] * (given[i] > 0 ? operand(i).high : operand(i).low);
        }
        return sum;
      }
      default: broken(text_of(info(data.op).name, " cannot give an index"));
    }
  }

  std::deque<NodeData> nodes_;
  std::vector<Slot> table_ = std::vector<Slot>(128);  ///< its size is a power of two
  u64 marks_ = 0;
};

inline Node constant(Graph& graph, Number number) {
  return graph.make(Op::constant, {number.dtype}, {}, {number.bits});
}
inline bool is_constant(Node x) { return x->op == Op::constant; }
inline Number number_of(Node literal) { return {literal.dtype(), literal->attributes[0]}; }

inline bool contains(const Nodes& nodes, Node wanted) {
  for (const Node node : nodes) {
    if (node == wanted) return true;
  }
  return false;
}

inline Nodes joined(Nodes front, const Nodes& back) {
  for (const Node node : back) front.push_back(node);
  return front;
}

/// Every node that `roots` depend on, once, operands first. The order depends on structure alone, not on ids.
TINYGRAD_OUTLINE inline Nodes reachable(const Nodes& roots) {
  Nodes order;
  if (roots.empty()) return order;
  const u64 mark = roots[0].graph().new_mark();
  const auto is_new = [mark](Node node) { return std::exchange(node->mark, mark) != mark; };
  std::vector<std::pair<Node, int>> path;  // a node and how many of its operands are done
  order.reserve(64);
  path.reserve(16);
  for (const Node root : roots) {
    if (is_new(root)) path.emplace_back(root, 0);
    while (!path.empty()) {
      auto& [node, done] = path.back();
      if (done == count_of(node->operands)) {
        order.push_back(node);
        path.pop_back();
      } else if (const Node next = node[done++]; is_new(next)) {
        path.emplace_back(next, 0);
      }
    }
  }
  return order;
}

}  // namespace tinygrad::detail

namespace tinygrad::detail {

inline Node index_constant(Graph& graph, i64 value) { return constant(graph, {DType::index, value}); }

/// A loop variable over 0, ..., extent - 1. Ids are below 64.
inline Node make_axis(Graph& graph, int id, i64 extent) {
  if (extent == 1) return index_constant(graph, 0);
  return graph.make(Op::axis, {DType::index}, {}, {id, 0, extent - 1});
}

inline i64 extent_of(Node axis) { return axis->bounds.high + 1; }
inline bool depends_on(Node x, Node axis) { return (x->axes & axis->axes) != 0; }

struct Term {
  Node atom;
  i64 factor;
};

/// An index taken apart. Terms are in order of their atoms' ids.
struct Sum {
  std::vector<Term> terms;
  i64 constant = 0;

  Sum() = default;
  explicit Sum(Node x) { add(x, 1); }

  TINYGRAD_OUTLINE Sum& add(Node x, i64 factor) {
    if (x->bounds.low == x->bounds.high) {
      constant += factor * x->bounds.low;
    } else if (x->op == Op::affine) {
      for (int i = 0; i < count_of(x->operands); ++i) add_atom(x[i], factor * item(x->attributes, i));
      constant += factor * x->attributes.back();
    } else {
      add_atom(x, factor);
    }
    return *this;
  }

  [[nodiscard]] i64 factor_of(Node atom) const {
    for (const Term& term : terms) {
      if (term.atom == atom) return term.factor;
    }
    return 0;
  }

 private:
  void add_atom(Node atom, i64 factor) {
    auto place = terms.begin();
    while (place != terms.end() && place->atom->id < atom->id) ++place;
    if (place == terms.end() || place->atom != atom) place = terms.insert(place, {atom, 0});
    place->factor += factor;
    if (place->factor == 0) terms.erase(place);
  }
};

inline Node index_of(Graph& graph, Sum sum);
inline Node index_div(Node x, i64 divisor);
inline Node index_mod(Node x, i64 divisor);

/// x * factor + y
TINYGRAD_OUTLINE inline Node index_mad(Node x, i64 factor, Node y) {
  return index_of(x.graph(), Sum(y).add(x, factor));
}
inline Node index_mad(Node x, i64 factor, i64 y) { return index_mad(x, factor, index_constant(x.graph(), y)); }

/// x as `whole * unit + rest`, where `rest` has the terms that `unit` does not divide and starts within [0, unit).
struct Digits {
  Node whole;
  Node rest;
};

TINYGRAD_OUTLINE inline Digits digits_of(Node x, i64 unit) {
  Sum whole;
  Sum rest(x);
  for (const Term& term : Sum(x).terms) {
    if (term.factor % unit != 0) continue;
    whole.add(term.atom, term.factor / unit);
    rest.add(term.atom, -term.factor);
  }
  whole.constant = floor_div(index_of(x.graph(), rest)->bounds.low, unit);
  rest.constant -= whole.constant * unit;
  return {index_of(x.graph(), whole), index_of(x.graph(), rest)};
}

/// A factor of `divisor` that the small terms of x never carry into, or 1.
TINYGRAD_OUTLINE inline i64 carry_free_unit(Node x, i64 divisor) {
  i64 best = 1;
  for (const Term& term : Sum(x).terms) {
    const i64 unit = std::gcd(term.factor, divisor);
    if (unit > best && unit < divisor && digits_of(x, unit).rest->bounds.high < unit) best = unit;
  }
  return best;
}

/// Rewrites `x / c` or `x % c`, or gives nothing. Rules are tried in order.
struct DivisionRule {
  std::string_view name;
  Node (*apply)(Node x, i64 c);
};

inline constexpr DivisionRule quotient_rules[] = {
    {"peel multiples",  // (a*c + b) / c = a + b / c
     [](Node x, i64 c) {
       const auto [whole, rest] = digits_of(x, c);
       if (rest->bounds.high < c) return whole;
       return rest == x ? Node() : index_mad(whole, 1, index_div(rest, c));
     }},
    {"drop a low digit",  // (a*g + b) / (g*d) = a / d where 0 <= b < g
     [](Node x, i64 c) {
       const i64 unit = carry_free_unit(x, c);
       return unit > 1 ? index_div(digits_of(x, unit).whole, c / unit) : Node();
     }},
    {"quotient of a quotient",
     [](Node x, i64 c) { return x->op == Op::index_div ? index_div(x[0], x->attributes[0] * c) : Node(); }},
    {"quotient of a remainder",  // (a % (c*d)) / c = (a / c) % d
     [](Node x, i64 c) {
       const bool divides = x->op == Op::index_mod && x->attributes[0] % c == 0;
       return divides ? index_mod(index_div(x[0], c), x->attributes[0] / c) : Node();
     }},
};

inline constexpr DivisionRule remainder_rules[] = {
    {"drop multiples",  // (a*c + b) % c = b % c
     [](Node x, i64 c) {
       const Node rest = digits_of(x, c).rest;
       if (rest->bounds.high < c) return rest;
       return rest == x ? Node() : index_mod(rest, c);
     }},
    {"keep a low digit",  // (a*g + b) % (g*d) = (a % d) * g + b where 0 <= b < g
     [](Node x, i64 c) {
       const i64 unit = carry_free_unit(x, c);
       if (unit == 1) return Node();
       const auto [whole, rest] = digits_of(x, unit);
       return index_mad(index_mod(whole, c / unit), unit, rest);
     }},
    {"remainder of a remainder",
     [](Node x, i64 c) { return x->op == Op::index_mod && x->attributes[0] % c == 0 ? index_mod(x[0], c) : Node(); }},
};

TINYGRAD_OUTLINE inline Node divide_by_rules(Op op, std::span<const DivisionRule> rules, Node x, i64 divisor) {
  for (const DivisionRule& rule : rules) {
    if (const Node simpler = rule.apply(x, divisor)) return simpler;
  }
  return x.graph().make(op, {DType::index}, {x}, {divisor});
}

inline Node index_div(Node x, i64 divisor) { return divide_by_rules(Op::index_div, quotient_rules, x, divisor); }
inline Node index_mod(Node x, i64 divisor) { return divide_by_rules(Op::index_mod, remainder_rules, x, divisor); }

/// Joins one pair of neighbouring digits of a number: x % c + (x / c) * c = x, also when x / c is taken modulo d.
TINYGRAD_OUTLINE inline bool rejoin_digits(Sum& sum) {
  for (const auto [low, factor] : sum.terms) {
    if (low->op != Op::index_mod) continue;
    const i64 radix = low->attributes[0];
    for (const auto [high, high_factor] : sum.terms) {
      const bool wraps = high->op == Op::index_mod;
      if (high_factor != factor * radix || !(wraps || high->op == Op::index_div)) continue;
      const Node quotient = index_div(low[0], radix);
      const Node upper = wraps ? high[0] : high;
      if (Sum(upper).factor_of(quotient) != 1) continue;
      const Node whole = index_mad(index_mad(quotient, -1, upper), radix, low[0]);
      const Node both = wraps ? index_mod(whole, radix * high->attributes[0]) : whole;
      if (Sum(both).factor_of(low) != 0) continue;  // The rules took it apart again.
      sum.add(low, -factor).add(high, -high_factor).add(both, factor);
      return true;
    }
  }
  return false;
}

inline Node index_of(Graph& graph, Sum sum) {
  while (rejoin_digits(sum)) {
  }
  if (sum.terms.empty()) return index_constant(graph, sum.constant);
  if (sum.terms.size() == 1 && sum.terms[0].factor == 1 && sum.constant == 0) return sum.terms[0].atom;
  Nodes atoms;
  Attributes factors;
  for (const auto [atom, factor] : sum.terms) {
    atoms.push_back(atom);
    factors.push_back(factor);
  }
  factors.push_back(sum.constant);
  return graph.make(Op::affine, {DType::index}, std::move(atoms), std::move(factors));
}

/// The address of the element at `coordinates`.
TINYGRAD_OUTLINE inline Node linearize(Graph& graph, const Nodes& coordinates, const Ints& strides) {
  Sum sum;
  for (int i = 0; i < strides.size(); ++i) sum.add(item(coordinates, i), strides[i]);
  return index_of(graph, sum);
}

/// The coordinates of the element at `address`, which lies within a dense tensor.
TINYGRAD_OUTLINE inline Nodes delinearize(Node address, const Ints& shape, const Ints& strides) {
  Nodes coordinates;
  for (int i = 0; i < shape.size(); ++i) {
    const Node quotient = index_div(address, strides[i]);
    const bool outermost = shape[i] > 1 && shape[i] * strides[i] == shape.product();
    coordinates.push_back(outermost ? quotient : index_mod(quotient, shape[i]));
  }
  return coordinates;
}

}  // namespace tinygrad::detail

namespace tinygrad::detail {

inline Node constant_like(Node x, Number value) { return constant(x.graph(), value.as(x.dtype())); }
inline Node truth(Graph& graph, bool value) { return constant(graph, value); }
inline bool is_literal(Node x, Number value) { return is_constant(x) && x->attributes[0] == value.as(x.dtype()).bits; }
inline bool is_true(Node x) { return is_literal(x, true); }

inline Node apply(Op op, Nodes x);

/// Rewrites `op` of the operands `x`, or gives nothing.
struct ScalarRule {
  std::string_view name;
  Op op;
  Node (*apply)(const Nodes& x);
};

/// Commutative operations have their constant second by the time these are tried.
inline constexpr ScalarRule scalar_rules[] = {
    {"times one", Op::mul, [](const Nodes& x) { return is_literal(x[1], 1) ? x[0] : Node(); }},
    {"integer plus zero", Op::add,
     [](const Nodes& x) { return is_integer(x[0].dtype()) && is_literal(x[1], 0) ? x[0] : Node(); }},
    {"minus zero", Op::sub, [](const Nodes& x) { return is_literal(x[1], 0) ? x[0] : Node(); }},
    {"over a power of two", Op::div,
     [](const Nodes& x) {
       if (!is_float(x[0].dtype()) || !is_constant(x[1])) return Node();
       int exponent = 0;
       const double divisor = number_of(x[1]).real();
       if (number_of(x[1]).is_nan() || std::frexp(divisor, &exponent) != 0.5 || std::abs(exponent) > 100) return Node();
       return apply(Op::mul, {x[0], constant_like(x[0], 1 / divisor)});
     }},
    {"known condition", Op::where,
     [](const Nodes& x) { return is_constant(x[0]) ? x[is_true(x[0]) ? 1 : 2] : Node(); }},
    {"equal branches", Op::where, [](const Nodes& x) { return x[1] == x[2] ? x[1] : Node(); }},
    {"and a constant", Op::bit_and,
     [](const Nodes& x) {
       return x[0].dtype() == DType::boolean && is_constant(x[1]) ? x[is_true(x[1]) ? 0 : 1] : Node();
     }},
    {"and itself", Op::bit_and, [](const Nodes& x) { return x[0] == x[1] ? x[0] : Node(); }},
    {"or a constant", Op::bit_or,
     [](const Nodes& x) {
       return x[0].dtype() == DType::boolean && is_constant(x[1]) ? x[is_true(x[1]) ? 1 : 0] : Node();
     }},
    {"not a constant", Op::bit_not,
     [](const Nodes& x) {
       return x[0].dtype() == DType::boolean && is_constant(x[0]) ? truth(x[0].graph(), !is_true(x[0])) : Node();
     }},
    {"not not", Op::bit_not, [](const Nodes& x) { return x[0]->op == Op::bit_not ? x[0][0] : Node(); }},
};

/// Comparisons of indices become `difference < 0` or `difference == 0`, and constants where the bounds decide.
TINYGRAD_OUTLINE inline Node apply_to_indices(Op op, Node a, Node b) {
  Graph& graph = a.graph();
  if (op == Op::add) return index_mad(a, 1, b);
  if (op == Op::mul) {
    ensure(is_constant(b), "an index is multiplied only by constants");
    return index_mad(a, b->attributes[0], 0);
  }
  const Node difference = index_mad(b, -1, a);
  const auto [low, high] = difference->bounds;
  switch (op) {
    case Op::sub: return difference;
    case Op::min: return high <= 0 ? a : low >= 0 ? b : graph.make(op, {DType::index}, {a, b});
    case Op::less_equal: return apply_to_indices(Op::less, a, index_mad(b, 1, 1));
    case Op::less:
      if (high < 0 || low >= 0) return truth(graph, high < 0);
      break;
    case Op::equal:
      if (high < 0 || low > 0 || low == high) return truth(graph, low == 0 && high == 0);
      break;
    default: broken(text_of(info(op).name, " of indices"));
  }
  return graph.make(op, {DType::boolean}, {difference, index_constant(graph, 0)});
}

/// Any elementwise operation but a conversion.
inline Node apply(Op op, Nodes x) {
  const bool commutes = op == Op::add || op == Op::mul || op == Op::bit_and || op == Op::bit_or;
  if (commutes && is_constant(x[0])) std::swap(x[0], x[1]);
  if (x[0].dtype() == DType::index) return apply_to_indices(op, x[0], x[1]);
  for (const ScalarRule& rule : scalar_rules) {
    if (rule.op != op) continue;
    if (const Node simpler = rule.apply(x)) return simpler;
  }
  Type type = x.back()->type;
  ensure(accepts(op, type.dtype), "an operation gets a type that it accepts");
  ensure(x.size() == 1 || x[x.size() - 2]->type == type, "operands have one type");
  if (is_comparison(op)) type.dtype = DType::boolean;
  Graph& graph = x[0].graph();
  return graph.make(op, type, std::move(x));
}

/// `op` is `cast` or `bitcast`.
TINYGRAD_OUTLINE inline Node convert(Op op, Node x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (op == Op::cast && is_constant(x) && (!is_narrow_float(dtype) || is_literal(x, 0))) {
    return constant(x.graph(), number_of(x).as(dtype));
  }
  const bool lossless =
      op == Op::bitcast || (is_float(dtype) && is_float(x.dtype()) && bytes_of(x.dtype()) > bytes_of(dtype));
  if (x->op == op && x[0].dtype() == dtype && lossless) return x[0];
  return x.graph().make(op, {dtype, x->type.lanes}, {x});
}

inline Node cast(Node x, DType dtype) { return convert(Op::cast, x, dtype); }
inline Node bitcast(Node x, DType dtype) { return convert(Op::bitcast, x, dtype); }

/// A node, or a number that takes the type of the node beside it.
class Operand {
 public:
  Operand(Node node) : node_(node) {}
  Operand(Number number) : number_(number) {}
  template <class T>
  requires std::is_arithmetic_v<T> Operand(T number) : number_(number) {}

  [[nodiscard]] Node beside(const Operand& other) const { return node_ ? node_ : constant_like(other.node_, number_); }

 private:
  Node node_;
  Number number_;
};

TINYGRAD_OUTLINE inline Node apply(Op op, const Operand& a, const Operand& b) {
  return apply(op, Nodes{a.beside(b), b.beside(a)});
}

inline Node operator+(Node a, const Operand& b) { return apply(Op::add, a, b); }
inline Node operator-(Node a, const Operand& b) { return apply(Op::sub, a, b); }
inline Node operator*(Node a, const Operand& b) { return apply(Op::mul, a, b); }
inline Node operator&(Node a, const Operand& b) { return apply(Op::bit_and, a, b); }
inline Node operator|(Node a, const Operand& b) { return apply(Op::bit_or, a, b); }
inline Node operator^(Node a, const Operand& b) { return apply(Op::bit_xor, a, b); }
inline Node operator<<(Node a, const Operand& b) { return apply(Op::shl, a, b); }
inline Node operator>>(Node a, const Operand& b) { return apply(Op::shr, a, b); }
inline Node operator<(Node a, const Operand& b) { return apply(Op::less, a, b); }
inline Node operator>(Node a, const Operand& b) { return apply(Op::less, b, a); }
inline Node operator<=(Node a, const Operand& b) { return apply(Op::less_equal, a, b); }
inline Node operator>=(Node a, const Operand& b) { return apply(Op::less_equal, b, a); }
inline Node operator~(Node a) { return apply(Op::bit_not, Nodes{a}); }
inline Node equal(Node a, const Operand& b) { return apply(Op::equal, a, b); }
inline Node minimum(Node a, const Operand& b) { return apply(Op::min, a, b); }
inline Node divide(const Operand& a, const Operand& b) { return apply(Op::div, a, b); }
inline Node operator/(Node index, i64 divisor) { return index_div(index, divisor); }
inline Node operator%(Node index, i64 divisor) { return index_mod(index, divisor); }

TINYGRAD_OUTLINE inline Node select(Node condition, const Operand& yes, const Operand& no) {
  return apply(Op::where, Nodes{condition, yes.beside(no), no.beside(yes)});
}

inline Node within(Node index, i64 extent) { return (index >= 0) & (index < extent); }

/// Where a buffer lives.
enum class Space : std::uint8_t {
  argument,  ///< passed to the kernel
  scratch,   ///< private to a task
  local,     ///< an array in one function
  zeros,     ///< constant, for masked rows to point at
};

inline Node make_buffer(Graph& graph, int id, DType dtype, i64 elements, Space space = Space::argument) {
  return graph.make(Op::buffer, {dtype, 1, true}, {}, {id, elements, static_cast<i64>(space)});
}

inline int buffer_id(Node buffer) { return static_cast<int>(buffer->attributes[0]); }
inline i64 buffer_elements(Node buffer) { return buffer->attributes[1]; }
inline i64 buffer_bytes(Node buffer) { return buffer_elements(buffer) * bytes_of(buffer.dtype()); }
inline Space buffer_space(Node buffer) { return static_cast<Space>(buffer->attributes[2]); }

/// Gives 0, and touches no memory, where `mask` is false. As the target of an assignment it is a store.
TINYGRAD_OUTLINE inline Node load(Node pointer, Node address, Node mask = {}) {
  Graph& graph = pointer.graph();
  if (mask && is_literal(mask, false)) return constant_like(pointer, 0);
  return graph.make(Op::load, {pointer.dtype()}, {pointer, address, mask ? mask : truth(graph, true)}, {1});
}

/// `node` over other operands, simplified again, in `graph`.
TINYGRAD_OUTLINE inline Node rebuild(Graph& graph, Node node, Nodes x) {
  if (&graph == node->graph && x == node->operands) return node;
  switch (node->op) {
    case Op::affine: {
      Sum sum;
      sum.constant = node->attributes.back();
      for (std::size_t i = 0; i < x.size(); ++i) sum.add(x[i], node->attributes[i]);
      return index_of(graph, sum);
    }
    case Op::index_div: return x[0] / node->attributes[0];
    case Op::index_mod: return x[0] % node->attributes[0];
    case Op::cast:
    case Op::bitcast: return convert(node->op, x[0], node.dtype());
    case Op::load:
      if (is_literal(x[2], false)) return constant(graph, Number(0).as(node.dtype()));
      break;
    default:
      if (info(node->op).family == Family::elementwise) return apply(node->op, std::move(x));
  }
  return graph.make(node->op, node->type, std::move(x), node->attributes);
}

/// Rebuilds expressions from the leaves up. A kernel's expressions are of bounded depth, so this may recurse.
class Rewriter {
 public:
  /// Sees each rebuilt node and returns it or its replacement.
  using Rule = std::function<Node(Node)>;

  explicit Rewriter(Graph& into, Rule rule = {}) : graph_(into), rule_(std::move(rule)) {}

  /// Replacements happen all at once: a replacement is not rewritten again.
  TINYGRAD_OUTLINE Rewriter& replace(Node from, Node to) {
    done_[from->id] = to;
    replaced_axes_ |= from->axes;
    only_axes_ = only_axes_ && from->op == Op::axis;
    return *this;
  }

  TINYGRAD_OUTLINE Node operator()(Node node) {
    const bool untouched = only_axes_ && !rule_ && node->graph == &graph_ && (node->axes & replaced_axes_) == 0;
    if (untouched) return node;
    if (const auto found = done_.find(node->id); found != done_.end()) return found->second;
    Nodes operands = node->operands;
    for (Node& operand : operands) operand = (*this)(operand);
    const Node rebuilt = rebuild(graph_, node, std::move(operands));
    return done_[node->id] = rule_ ? rule_(rebuilt) : rebuilt;
  }

 private:
  Graph& graph_;
  Rule rule_;
  std::unordered_map<int, Node> done_;
  AxisSet replaced_axes_ = 0;
  bool only_axes_ = true;
};

TINYGRAD_OUTLINE inline Node substitute(Node x, Node axis, const Operand& value) {
  return Rewriter(x.graph()).replace(axis, value.beside(axis))(x);
}

}  // namespace tinygrad::detail

namespace tinygrad::detail {

enum class Form : std::uint8_t {
  map,          ///< no inner axes
  reduce,       ///< `reduce` nodes combine over the inner axes, in as many passes as they nest
  contraction,  ///< a reduce whose one `reduce` node sums a product
  scan,         ///< a `scan` node runs along the inner axis
  scatter,      ///< stores go where data says, in the order of the inner axes
  sort,         ///< an `argsort` node orders the inner axis
};

inline constexpr std::string_view form_names[] = {"map", "reduce", "contraction", "scan", "scatter", "sort"};

/// How much of a kernel reads only what rarely changes.
enum class Steady : std::uint8_t { none, operand_b, all };

struct Store {
  Node target;  ///< a `load`, naming the place
  Node value;

  [[nodiscard]] Node buffer() const { return target[0]; }
  [[nodiscard]] Node address() const { return target[1]; }
  friend bool operator==(const Store&, const Store&) = default;
};

inline AxisSet axis_set(const Nodes& axes) {
  AxisSet set = 0;
  for (const Node axis : axes) set |= axis->axes;
  return set;
}

inline i64 volume(const Nodes& axes) {
  i64 points = 1;
  for (const Node axis : axes) points *= extent_of(axis);
  return points;
}

/// The position of a point in the loop nest over `axes`.
TINYGRAD_OUTLINE inline Node flat_index(Graph& graph, const Nodes& axes) {
  Node flat = index_constant(graph, 0);
  for (const Node axis : axes) flat = flat * extent_of(axis) + axis;
  return flat;
}

/// Makes `rewriter` replace `axes` by the point at position `flat` of their loop nest.
TINYGRAD_OUTLINE inline Rewriter& bind_flat(Rewriter& rewriter, const Nodes& axes, Node flat) {
  i64 stride = volume(axes);
  for (const Node axis : axes) {
    stride /= extent_of(axis);
    rewriter.replace(axis, axis == axes.front() ? flat / stride : flat / stride % extent_of(axis));
  }
  return rewriter;
}

/// A loop nest cut into pieces: each takes one value of the axes before `position`, `length` values of the axis at
/// `position`, and all of the axes after it.
struct Cut {
  int position;
  i64 length;
};

/// The cut whose pieces have about `points` points.
inline Cut cut_nest(const Nodes& axes, i64 points) {
  int position = count_of(axes) - 1;
  for (; position > 0 && extent_of(item(axes, position)) < points; --position) {
    points = ceil_div(points, extent_of(item(axes, position)));
  }
  return {position, even_piece(extent_of(item(axes, position)), points)};
}

/// Points of the outer axes are independent. Axes are listed outermost first, have ids below `most_axes`, and none
/// has extent 1. All loads of a point happen before its stores.
struct Kernel {
  static constexpr int most_axes = 32;

  Form form = Form::map;
  Nodes outer;
  Nodes inner;
  std::vector<Store> stores;
  Steady steady = Steady::none;

  [[nodiscard]] Graph& graph() const { return stores.front().target.graph(); }
  [[nodiscard]] Nodes axes() const { return joined(outer, inner); }
  [[nodiscard]] bool is_inner(const Store& store) const { return (store.target->axes & axis_set(inner)) != 0; }

  /// The nodes with operation `op` that the stores read.
  [[nodiscard]] TINYGRAD_OUTLINE Nodes find(Op op) const {
    Nodes found = nodes();
    std::erase_if(found, [op](Node node) { return node->op != op; });
    return found;
  }

  [[nodiscard]] TINYGRAD_OUTLINE Nodes nodes() const {
    Nodes roots;
    roots.reserve(4 * stores.size());
    for (const Store& store : stores) {
      roots.push_back(store.value);
      roots.insert(roots.end(), store.target->operands.begin(), store.target->operands.end());
    }
    return reachable(roots);
  }

  /// The places that it stores to, and then those that it loads from.
  [[nodiscard]] TINYGRAD_OUTLINE Nodes accesses() const {
    Nodes targets;
    for (const Store& store : stores) targets.push_back(store.target);
    return joined(targets, find(Op::load));
  }

  /// The buffers that it stores to, each once.
  [[nodiscard]] Nodes written() const {
    Nodes buffers;
    for (const Store& store : stores) {
      if (!contains(buffers, store.buffer())) buffers.push_back(store.buffer());
    }
    return buffers;
  }

  /// A store whose mask turns false is dropped.
  TINYGRAD_OUTLINE void rewrite(Rewriter& rewriter) {
    for (Store& store : stores) store = {rewriter(store.target), rewriter(store.value)};
    std::erase_if(stores, [](const Store& store) { return store.target->op != Op::load; });
  }

  [[nodiscard]] int unused_axis_id() const { return std::countr_one(axis_set(axes())); }
};

TINYGRAD_OUTLINE inline Nodes find_in(Node root, Op op) {
  Nodes found = reachable({root});
  std::erase_if(found, [op](Node node) { return node->op != op; });
  return found;
}

inline Op combiner_of(Node reduction) { return static_cast<Op>(reduction->attributes[0]); }

/// The pass over the inner axes in which `x` can be evaluated: how deep the reductions in it nest.
inline int pass_of(Node x) { return x->reductions; }

TINYGRAD_OUTLINE inline int pass_count(const Kernel& kernel) {
  int passes = 0;
  for (const Store& store : kernel.stores) {
    passes = std::max(passes, pass_of(store.value) + (kernel.is_inner(store) ? 1 : 0));
  }
  return passes;
}

/// How far `address` moves for each step of `axis`, where that is a constant.
TINYGRAD_OUTLINE inline std::optional<i64> stride_along(Node address, Node axis) {
  const Sum sum(address);
  for (const Term& term : sum.terms) {
    if (term.atom != axis && depends_on(term.atom, axis)) return std::nullopt;
  }
  return sum.factor_of(axis);
}

/// Whether all indices among `nodes` see the two axes only as `high * ratio + low`.
TINYGRAD_OUTLINE inline bool run_together(const Nodes& nodes, Node high, i64 ratio, Node low) {
  for (const Node node : nodes) {
    if (!contains(node->operands, high) && !contains(node->operands, low)) continue;
    if (node->op != Op::affine) return false;
    const Sum sum(node);
    if (sum.factor_of(high) != sum.factor_of(low) * ratio) return false;
  }
  return true;
}

/// The stride on average, taking a coordinate that data gives to move one step at a time.
TINYGRAD_OUTLINE inline double mean_stride(Node address, Node axis) {
  const auto at = [&](i64 position) {
    Rewriter evaluate(address.graph(), [&](Node node) {
      return node->op == Op::axis ? constant_like(node, node == axis ? position : 0) : node;
    });
    for (const Node given : find_in(address, Op::to_index))
      evaluate.replace(given, constant_like(given, depends_on(given, axis) ? position : 0));
    return evaluate(address)->bounds.low;
  };
  const std::optional<i64> exact = stride_along(address, axis);
  const i64 steps = exact ? 1 : extent_of(axis) - 1;
  return std::abs(static_cast<double>(exact ? *exact : at(steps) - at(0))) / static_cast<double>(steps);
}

/// Whether `address` visits 0, ..., n - 1 once each as `axes` run.
TINYGRAD_OUTLINE inline bool is_dense(Node address, const Nodes& axes) {
  const Sum sum(address);
  if (sum.constant != 0 || sum.terms.size() != axes.size()) return false;
  i64 stride = 1;
  for (std::size_t digit = 0; digit < axes.size(); ++digit) {
    const auto next = std::find_if(axes.begin(), axes.end(), [&](Node axis) { return sum.factor_of(axis) == stride; });
    if (next == axes.end()) return false;
    stride *= extent_of(*next);
  }
  return true;
}

/// The load that memory order should follow: of those that move with all of `axes`, the largest, then the newest.
TINYGRAD_OUTLINE inline Node leading_load(const Nodes& loads, AxisSet axes) {
  Node best;
  const auto rank = [](Node access) { return std::pair(buffer_elements(access[0]), buffer_id(access[0])); };
  for (const Node access : loads) {
    if ((access[1]->axes & axes) == axes && (!best || rank(access) > rank(best))) best = access;
  }
  return best;
}

/// Orders `axes` so that `address` moves least along the last.
TINYGRAD_OUTLINE inline void sort_by_stride(Nodes& axes, Node address) {
  std::vector<double> strides;
  for (const Node axis : axes) strides.push_back(mean_stride(address, axis));
  for (std::size_t i = 1; i < axes.size(); ++i) {
    for (std::size_t j = i; j > 0 && strides[j - 1] < strides[j]; --j) {
      std::swap(strides[j - 1], strides[j]);
      std::swap(axes[j - 1], axes[j]);
    }
  }
}

/// Whether a reduction reads memory better along its last inner axis than along its last outer one.
TINYGRAD_OUTLINE inline bool runs_along_inner(const Kernel& kernel) {
  if (kernel.inner.empty() || kernel.outer.empty()) return !kernel.inner.empty();
  constexpr double typical_lanes = 8;
  const auto loads_per_element = [&](Node axis) {
    const double lanes = std::min(static_cast<double>(extent_of(axis)), typical_lanes);
    double loads = 1;
    for (const Node access : kernel.find(Op::load)) {
      if ((access->axes & axis_set(kernel.inner)) == 0) continue;
      const bool one_load =
          !depends_on(access, axis) || (stride_along(access[1], axis) == 1 && !depends_on(access[2], axis));
      loads += one_load ? 1 : lanes;
    }
    return loads / lanes;
  };
  const double joining_lanes = typical_lanes / static_cast<double>(volume(kernel.inner));
  return loads_per_element(kernel.inner.back()) + joining_lanes < loads_per_element(kernel.outer.back());
}

/// Roughly, the vector instructions that evaluating each of `nodes` once takes.
inline int work_of(const Nodes& nodes) {
  int work = 0;
  for (const Node node : nodes) work += node->op == Op::load ? 1 : info(node->op).work;
  return work;
}

}  // namespace tinygrad::detail

namespace tinygrad::detail {

/// The one `reduce` node of a contraction, if it sums a product of floats.
inline Node sum_of_products(const Kernel& kernel) {
  if (kernel.form != Form::contraction || kernel.outer.empty()) return {};
  const Nodes sums = kernel.find(Op::reduce);
  return sums.size() == 1 && sums[0][0]->op == Op::mul && is_float(sums[0].dtype()) ? sums[0] : Node();
}

/// Whether neighbours along `axis` are neighbours in the largest tensor that `operand` reads, under one mask.
TINYGRAD_OUTLINE inline bool lies_along(Node operand, Node axis) {
  const Node leader = leading_load(find_in(operand, Op::load), 0);
  return leader && stride_along(leader[1], axis) == 1 && !depends_on(leader[2], axis);
}

/// A contraction as a batch of matrix products: `sum[g, m, n]` adds `a[g, m, k] * b[g, k, n]` over the inner axes.
struct Matmul {
  Node sum;
  Node a;
  Node b;  ///< the operand that moves along the result's last axis
  Nodes g;
  Nodes m;
  Nodes n;
};

/// Nothing for a contraction with too little reuse to gain from tiles, such as a matrix-vector product or a stencil.
TINYGRAD_OUTLINE inline std::optional<Matmul> as_matmul(const Kernel& kernel) {
  constexpr i64 least_side = 4;
  const Node sum = sum_of_products(kernel);
  if (!sum) return std::nullopt;
  Matmul matmul{sum, sum[0][0], sum[0][1], {}, {}, {}};
  if (depends_on(matmul.a, kernel.outer.back())) std::swap(matmul.a, matmul.b);
  for (const Node axis : kernel.outer) {
    (!depends_on(matmul.b, axis) ? matmul.m : depends_on(matmul.a, axis) ? matmul.g : matmul.n).push_back(axis);
  }
  const bool reuses = volume(matmul.m) >= least_side && volume(matmul.n) >= least_side;
  if (!reuses || matmul.n.back() != kernel.outer.back()) return std::nullopt;
  return matmul;
}

/// A contraction whose operands both lie along the channels, its last outer axis, as in a depthwise convolution.
struct Stencil {
  Node sum;
  Node image;   ///< moves along both axes below
  Node factor;  ///< moves along the run, but not the slide axis
  Node slide;   ///< the outer axis before the channels
  Node run;     ///< the last inner axis
};

TINYGRAD_OUTLINE inline std::optional<Stencil> as_stencil(const Kernel& kernel) {
  const Node sum = sum_of_products(kernel);
  if (!sum || kernel.outer.size() < 2) return std::nullopt;
  Stencil stencil{sum, sum[0][0], sum[0][1], kernel.outer.end()[-2], kernel.inner.back()};
  if (depends_on(stencil.factor, stencil.slide)) std::swap(stencil.image, stencil.factor);
  for (const Node operand : {stencil.image, stencil.factor}) {
    const Nodes loads = find_in(operand, Op::load);
    const Node channel = kernel.outer.back();
    if (loads.size() != 1 || stride_along(loads[0][1], channel) != 1 || depends_on(loads[0][2], channel))
      return std::nullopt;
  }
  if (depends_on(stencil.factor, stencil.slide)) return std::nullopt;
  return stencil;
}

}  // namespace tinygrad::detail

namespace tinygrad::detail {

/// The last inner axis is the run. A segment is a run, or a piece of a long one; a block of k is several segments.
struct MatmulTiling {
  static constexpr i64 usual_packed_row_tiles = 8;

  int width = 1;    ///< lanes in a vector
  int rows = 1;     ///< of a tile
  int vectors = 1;  ///< across a tile
  i64 segment_length = 1;
  i64 block_segments = 1;
  i64 task_row_tiles = 1;
  i64 task_column_tiles = 1;
  i64 packed_row_tiles = 0;     ///< how much of A is packed at a time; 0 reads it in place
  i64 least_fetched_bytes = 0;  ///< a smaller operand is not prefetched
  bool shares_a = false;        ///< as for B
  bool shares_b = false;        ///< a first launch packs all of B, rather than each task its own part

  [[nodiscard]] i64 columns() const { return i64{width} * vectors; }
  [[nodiscard]] i64 depth() const { return segment_length * block_segments; }

  /// Cuts k into even blocks of about `most` steps or fewer.
  void set_depth(const Kernel& kernel, i64 most) {
    const i64 run = extent_of(kernel.inner.back());
    segment_length = run <= most ? run : std::min(round_up(even_piece(run, most), width), run);
    block_segments = run <= most ? even_piece(volume(kernel.inner) / run, most / run) : 1;
  }
};

/// A masked row points at zeros, which needs each row to be one stream under one mask.
inline bool can_read_in_place(const Matmul& matmul, Node run) {
  if (matmul.a->op != Op::load || depends_on(matmul.a[2], run)) return false;
  const std::optional<i64> stride = stride_along(matmul.a[1], run);
  return stride == 1 || (stride && is_true(matmul.a[2]));
}

/// A is read where it lies if its rows are streams, or if it is used too little to repay a copy.
inline bool reads_in_place(const Matmul& matmul, Node run, i64 tile_columns) {
  return can_read_in_place(matmul, run) && (lies_along(matmul.a, run) || volume(matmul.n) <= 2 * tile_columns);
}

/// The places that the epilogue loads and stores for each result, along rows of memory.
inline Nodes epilogue_streams(const Kernel& kernel, const Matmul& matmul) {
  const Nodes operands = reachable({matmul.sum});
  Nodes streams;
  for (const Node access : kernel.accesses()) {
    const bool is_stream = access[1]->axes == axis_set(kernel.outer) && stride_along(access[1], matmul.n.back()) == 1;
    if (is_stream && !contains(operands, access) && !contains(streams, access)) streams.push_back(access);
  }
  return streams;
}

/// The largest tile that leaves a register for each vector of B and two for A, and without FMA two for products. Its
/// rows fit one set of the L1 cache.
inline void choose_tile(MatmulTiling& tiling, const Matmul& matmul, const Target& target) {
  tiling.width = target.vector_bytes / bytes_of(matmul.sum.dtype());
  const i64 needed = ceil_div(volume(matmul.n), tiling.width);
  const i64 usual = target.vector_registers >= 32 ? 4 : 2;
  tiling.vectors = static_cast<int>(needed <= usual + 1 ? needed : usual);
  const int fitting = (target.vector_registers - (target.has_fma ? 2 : 4) - tiling.vectors) / tiling.vectors;
  tiling.rows = static_cast<int>(even_piece(volume(matmul.m), std::min({fitting, 6, std::max(target.l1_ways - 2, 4)})));
}

/// A tile's rows of A stay in L1 while the block of B streams from L2. Nearby depths differ by under 5%.
inline void choose_depth(MatmulTiling& tiling, const Kernel& kernel, const Matmul& matmul, const Target& target) {
  const i64 bytes = bytes_of(matmul.sum.dtype());
  const bool streams =
      reads_in_place(matmul, kernel.inner.back(), tiling.columns()) && lies_along(matmul.a, kernel.inner.back());
  const i64 depth = target.l1_bytes / bytes / (streams ? 14 : 32);
  tiling.set_depth(kernel, depth);
}

/// Weighs the ways to cut a product into tasks. Costs are cycles for one step of k, measured on one AVX2 processor;
/// only their ratios matter.
class TaskChooser {
 public:
  TaskChooser(const Kernel& kernel, const Matmul& matmul, const MatmulTiling& tiling, const Target& target)
      : best_(tiling),
        row_tiles_(ceil_div(volume(matmul.m), tiling.rows)),
        column_tiles_(ceil_div(volume(matmul.n), tiling.columns())),
        batches_(volume(matmul.g)),
        steps_(volume(kernel.inner)),
        epilogue_streams_(count_of(epilogue_streams(kernel, matmul))),
        in_place_(reads_in_place(matmul, kernel.inner.back(), tiling.columns())),
        steady_(kernel.steady == Steady::operand_b),
        packing_a_(packing_cycles(matmul.a, matmul.m.back(), kernel.inner.back(), tiling.rows, tiling.width)),
        packing_b_(packing_cycles(matmul.b, matmul.n.back(), kernel.inner.back(), tiling.columns(), tiling.width)),
        cache_elements_(target.l2_bytes / bytes_of(matmul.sum.dtype())) {}

  MatmulTiling choose() && {
    MatmulTiling candidate = best_;
    for (const i64 rows : even_pieces(row_tiles_)) {
      for (const i64 columns : even_pieces(column_tiles_)) {
        candidate.task_row_tiles = rows;
        candidate.task_column_tiles = columns;
        candidate.packed_row_tiles = in_place_ ? 0 : even_piece(rows, MatmulTiling::usual_packed_row_tiles);
        for (const int sharing : {0, 1, 2, 3}) {
          candidate.shares_a = sharing >= 2;
          candidate.shares_b = sharing % 2 == 1;
          consider(candidate);
        }
      }
    }
    return best_;
  }

 private:
  static double real(i64 count) { return static_cast<double>(count); }

  static double packing_cycles(Node operand, Node across, Node run, i64 side, int width) {
    const double vectors = real(ceil_div(side, width));
    const double moving = lies_along(operand, across) ? 2 + vectors
                          : lies_along(operand, run)  ? 2 + 2 * vectors
                                                      : 1.5 * real(side);
    return moving + vectors * (work_of(reachable({operand})) - 1) / 2;
  }

  static std::vector<i64> even_pieces(i64 total) {
    std::vector<i64> sizes;
    for (i64 pieces = 1; sizes.empty() || sizes.back() > 1; pieces += 1 + pieces / 8) {
      if (sizes.empty() || ceil_div(total, pieces) < sizes.back()) sizes.push_back(ceil_div(total, pieces));
    }
    return sizes;
  }

  void consider(const MatmulTiling& tiling) {
    if ((tiling.shares_a && (in_place_ || steady_)) || (steady_ && !tiling.shares_b)) return;
    const i64 rows = tiling.task_row_tiles;
    const i64 columns = tiling.task_column_tiles;
    const i64 carried = steps_ > tiling.depth() ? rows * tiling.rows : 0;
    const bool stays_cached = (tiling.depth() + carried) * columns * tiling.columns() <= cache_elements_ * 6 / 10;
    if (!stays_cached && (rows > 1 || columns > 1)) return;

    // An element that comes from beyond L2 costs a little even when prefetched, and much more in a pass of its own.
    constexpr double fetching = 0.2;
    constexpr double passing = 0.8;
    const auto operand = [&](bool shared, double packing, i64 side, i64 task_uses, i64 all_uses) {
      const double fetched = fetching * real(side) / real(task_uses);
      return fetched + (shared ? (packing + passing * real(side)) / real(all_uses) : packing / real(task_uses));
    };
    const double a = operand(tiling.shares_a, in_place_ ? 0 : packing_a_, tiling.rows, columns, column_tiles_);
    const double b = steady_ ? operand(false, 0, tiling.columns(), rows, row_tiles_)
                             : operand(tiling.shares_b, packing_b_, tiling.columns(), rows, row_tiles_);
    // The epilogue's rows come from memory faster the longer they are.
    constexpr double starting_a_row = 40;
    const double epilogue = starting_a_row * real(epilogue_streams_ * tiling.rows) / real(columns);
    const double cycles = ((tiling.rows * tiling.vectors / 2.0 + a + b) * real(steps_) + epilogue) *
                          real(batches_ * row_tiles_ * column_tiles_);

    // Threads wait for the last task, and each task and launch has its price.
    constexpr double task_cycles = 500;
    constexpr double launch_cycles = 4000;
    const double tasks = real(batches_ * ceil_div(row_tiles_, rows) * ceil_div(column_tiles_, columns));
    const bool launches_twice = !steady_ && (tiling.shares_a || tiling.shares_b);
    const double cost = cycles * (1 + 1 / tasks) + tasks * task_cycles + (launches_twice ? launch_cycles : 0);
    if (cost >= least_cost_) return;
    least_cost_ = cost;
    best_ = tiling;
  }

  MatmulTiling best_;
  double least_cost_ = std::numeric_limits<double>::max();
  i64 row_tiles_;
  i64 column_tiles_;
  i64 batches_;
  i64 steps_;
  i64 epilogue_streams_;
  bool in_place_;
  bool steady_;
  double packing_a_;
  double packing_b_;
  i64 cache_elements_;
};

inline MatmulTiling choose_matmul_tiling(const Kernel& kernel, const Matmul& matmul, const Target& target) {
  MatmulTiling tiling{.least_fetched_bytes = target.l2_bytes};
  choose_tile(tiling, matmul, target);
  choose_depth(tiling, kernel, matmul, target);
  return TaskChooser(kernel, matmul, tiling, target).choose();
}

}  // namespace tinygrad::detail

// ---- tinygrad/codegen/cpu/nest.hpp ----

// The CPU tiling of maps, reductions, scans and scatters: tasks over the outer axes, and one axis in vectors.

#include <algorithm>
#include <vector>

// ---- tinygrad/codegen/cpu/strips.hpp ----

// What the CPU tilings walk a kernel with: points of its loop nest, and an axis cut into vectors.

#include <algorithm>
#include <functional>
#include <span>
#include <vector>

// ---- tinygrad/codegen/cpu/lanes.hpp ----

// Vectorisation. A tiling writes scalar expressions over one more axis, the lane; this turns them into vectors.
// Every load, store and epilogue of every form goes through here.

#include <unordered_map>
#include <vector>

// ---- tinygrad/codegen/legalize.hpp ----

// Rewrites what C lacks or leaves undefined into what it has, so that a renderer only has to print.

// ---- tinygrad/codegen/math.hpp ----

// Functions spelled out in arithmetic, so that they vectorise and give the same bits in every kernel and lane.
// The float32 ones are within 4 units in the last place, unless said.

#include <initializer_list>
#include <numbers>

namespace tinygrad::detail {

inline Node fused(Node a, const Operand& b, const Operand& c) {
  return apply(Op::fma, Nodes{a, b.beside(a), c.beside(a)});
}

/// Coefficients come lowest power first.
inline Node polynomial(Node x, std::initializer_list<double> coefficients) {
  const double* next = coefficients.end();
  Node sum = constant_like(x, *--next);
  while (next != coefficients.begin()) sum = fused(x, sum, *--next);
  return sum;
}

inline Node bits_of(Node x) { return bitcast(x, integer_of(bytes_of(x.dtype()), true)); }
inline Node magnitude(Node x) { return bitcast(bits_of(x) & highest_of(bits_of(x).dtype()), x.dtype()); }

/// `size` is not negative.
inline Node with_sign_of(Node size, Node x) {
  return bitcast(bits_of(size) | (bits_of(x) & lowest_of(bits_of(x).dtype())), x.dtype());
}

/// NaN passes through.
inline Node at_most(Node x, double limit) { return select(x > limit, limit, x); }

// ln 2 in two parts. The first has few bits, so that its product with an exponent is exact.
inline constexpr double ln2_high = 0x1.63p-1;
inline constexpr double ln2_low = std::numbers::ln2 - ln2_high;

/// e^x = 2^exponent * (1 + excess)
struct Exponential {
  Node exponent;
  Node excess;
};

inline Exponential split_exponential(Node x) {
  constexpr double rounder = 0x1.8p23;  // Adding it leaves the nearest integer in the low bits.
  const Node shifted = fused(x, std::numbers::log2e, rounder);
  const Node whole = shifted - rounder;
  const Node r = fused(whole, -ln2_low, fused(whole, -ln2_high, x));
  const Node tail = polynomial(r, {0.500000001, 0.16666577, 0.0416664649, 0.00836318012, 0.00139336504});
  return {bits_of(shifted) - 0x4b400000, fused(r * r, tail, r)};
}

inline Node power_of_two(Node exponent) { return bitcast((exponent + 127) << 23, DType::f32); }

inline Node exp_f32(Node x) {
  // Computing a result that underflows is slow on some processors, and masked attention asks for many.
  const Node vanishes = x < -104.0;
  const auto [exponent, excess] = split_exponential(select(vanishes, 0.0, at_most(x, 89)));
  const Node half_of_it = exponent >> 1;  // Two factors reach subnormals and infinity.
  return select(vanishes, 0.0, (excess + 1.0) * power_of_two(half_of_it) * power_of_two(exponent - half_of_it));
}

/// 1 + e^-x, the reciprocal of the sigmoid, in half the instructions: a tiny power is lost in the sum, and a huge one
/// may have a relative error of 2e-6 and overflow from x = -88.4 on.
inline Node one_plus_exp_of_minus_f32(Node x) {
  constexpr double rounder = 0x1.8p23 + 127;  // Adding it leaves a biased exponent in the low bits.
  const Node bounded = at_most(select(x < -88.7, -88.7, x), 30);
  const Node shifted = fused(bounded, -std::numbers::log2e, rounder);
  const Node rest = fused(bounded, -std::numbers::log2e, constant_like(x, rounder) - shifted);
  const Node power = polynomial(rest, {1, 0.693146978, 0.240222421, 0.0555073374, 0.00967151281, 0.00132647272});
  return fused(bitcast(bits_of(shifted) << 23, DType::f32), power, 1.0);
}

/// For x in [-20, 40].
inline Node small_expm1(Node x) {
  const auto [exponent, excess] = split_exponential(x);
  const Node scale = power_of_two(exponent);
  return select(equal(x, 0.0), x, fused(scale, excess, scale - 1.0));
}

inline Node expm1_f32(Node x) {
  return select(x > 40.0, exp_f32(x), small_expm1(select(x < -20.0, -20.0, at_most(x, 40))));
}

inline Node tanh_f32(Node x) {
  const Node grown = small_expm1(at_most(magnitude(x), 10) * 2.0);
  return with_sign_of(divide(grown, grown + 2.0), x);
}

inline Node log_f32(Node x) {
  constexpr int root_half = 0x3f3504f3;
  const Node subnormal = x < 0x1p-126;
  const Node bits = bits_of(select(subnormal, x * 0x1p24, x)) - root_half;
  const Node exponent = cast(bits >> 23, DType::f32) - select(subnormal, constant_like(x, 24), 0.0);
  // With the mantissa 1 + f in [sqrt(1/2), sqrt(2)) and s = f / (2 + f): log(1 + f) = 2 atanh(s), and 2 s = f - s f.
  const Node f = bitcast((bits & 0x7fffff) + root_half, DType::f32) - 1.0;
  const Node s = divide(f, f + 2.0);
  const Node series = s * s * polynomial(s * s, {2.0 / 3, 2.0 / 5, 2.0 / 7, 2.0 / 9});
  const Node result = fused(exponent, ln2_high, fused(exponent, ln2_low, fused(s, series - f, f)));
  const Node special = select(equal(x, 0.0), -infinity, select(x < 0.0, not_a_number, x));
  return select((x > 0.0) & (x < infinity), result, special);
}

/// Corrects for the rounding of 1 + x.
inline Node log1p_f32(Node x) {
  const Node sum = x + 1.0;
  return select(equal(sum, 1.0) | equal(x, infinity), x, log_f32(sum) * divide(x, sum - 1.0));
}

/// Least-squares fits of erf(x) / x on [0, 1], and of log(erfc(x)) on [1, 4].
inline Node erf_f32(Node x) {
  const Node size = at_most(magnitude(x), 4);
  const Node near = size * polynomial(size * size, {1.12837917, -0.376126269, 0.112835975, -0.0268543288, 0.00518931194,
                                                    -0.000801885499, 7.88249712e-05});
  const auto [exponent, excess] =
      split_exponential(polynomial(size - 1.0, {-1.84960554, -2.63896483, -0.843144031, -0.0413908257, 0.00969686491,
                                                -0.00168084647, 0.000147872583}));
  const Node far = constant_like(x, 1) - (excess + 1.0) * power_of_two(exponent);
  return with_sign_of(select(size >= 1.0, far, near), x);
}

/// Threefry-2x32 with 20 rounds (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3", 2011).
inline Node threefry(Node key, Node counter) {
  constexpr int rotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  const auto low = [](Node word) { return cast(word, DType::u32); };
  const Node keys[] = {low(key), low(key >> 32), low(key) ^ low(key >> 32) ^ 0x1bd11bda};
  Node a = low(counter) + keys[0];
  Node b = low(counter >> 32) + keys[1];
  for (int round = 0; round < 20; ++round) {
    const int rotation = rotations[round % 8];
    a = a + b;
    b = ((b << rotation) | (b >> (32 - rotation))) ^ a;
    if (round % 4 < 3) continue;
    const int injection = round / 4 + 1;
    a = a + keys[injection % 3];
    b = b + (keys[(injection + 1) % 3] + injection);
  }
  return (cast(b, DType::u64) << 32) | cast(a, DType::u64);
}

/// The same conversions as base/half.hpp.
inline Node widen(Node narrow) {
  const Node bits = cast(bitcast(narrow, DType::u16), DType::i32);
  if (narrow.dtype() == DType::bf16) return bitcast(bits << 16, DType::f32);
  const Node size = bits & 0x7fff;
  const Node normal = (size << 13) + select(size >= 0x7c00, constant_like(size, 0x70000000), 0x38000000);
  const Node unsigned_bits = select(size < 0x400, bits_of(cast(size, DType::f32) * 0x1p-24), normal);
  return bitcast(unsigned_bits | ((bits & 0x8000) << 16), DType::f32);
}

inline Node narrow(Node x, DType dtype) {
  const Node word = bits_of(x);
  const Node size = word & 0x7fffffff;
  const Node is_nan = size > 0x7f800000;
  if (dtype == DType::bf16) {
    return bitcast(cast(select(is_nan, 0x7fc0, (word + 0x7fff + ((word >> 16) & 1)) >> 16), DType::u16), dtype);
  }
  const Node subnormal = bits_of(bitcast(size, DType::f32) + 0.5) - 0x3f000000;
  const Node normal = (size - 0x38000000 + 0xfff + ((size >> 13) & 1)) >> 13;
  const Node beyond = select(is_nan, constant_like(size, 0x7e00), 0x7c00);
  const Node rounded = select(size >= 0x47800000, beyond, select(size < 0x38800000, subnormal, normal));
  return bitcast(cast(rounded | ((word >> 16) & 0x8000), DType::u16), dtype);
}

}  // namespace tinygrad::detail

namespace tinygrad::detail {

inline Node saturating_cast(Node x, DType dtype) {
  if (bytes_of(dtype) < 4) return cast(saturating_cast(x, DType::i32), dtype);
  const Node too_low = x <= lowest_of(dtype).real();
  const Node too_high = x >= highest_of(dtype).real();
  const Node inside = cast(select(too_low | too_high | ~equal(x, x), 0.0, x), dtype);
  return select(too_low, lowest_of(dtype), select(too_high, highest_of(dtype), inside));
}

inline Node legal_cast(Node x, DType to) {
  const DType from = x.dtype();
  if (from == to) return x;
  const auto literal = [&](int value) { return constant(x.graph(), Number(value).as(to)); };
  if (is_narrow_float(from)) return legal_cast(widen(x), to);
  if (is_narrow_float(to)) return narrow(legal_cast(x, DType::f32), to);
  if (from == DType::boolean) return select(x, literal(1), literal(0));
  if (to == DType::boolean) return ~equal(x, 0);
  return is_float(from) && is_integer(to) ? saturating_cast(x, to) : cast(x, to);
}

/// Dividing by zero gives 0, and the lowest integer over -1 wraps.
inline Node legal_division(Op op, Node a, Node b) {
  const bool with_sign = is_signed(a.dtype());
  if (is_constant(b) && !is_literal(b, 0) && !(with_sign && is_literal(b, -1))) return apply(op, a, b);
  const Node by_minus_one = with_sign ? equal(b, -1) : truth(a.graph(), false);
  const Node special = equal(b, 0) | by_minus_one;
  return select(special, op == Op::div ? a * b : constant_like(a, 0), apply(op, a, select(special, 1, b)));
}

inline Node legal_shift(Op op, Node x, Node amount) {
  const int width = 8 * bytes_of(x.dtype());
  if (is_constant(amount) && static_cast<u64>(number_of(amount).bits) < static_cast<u64>(width))
    return apply(op, x, amount);
  const Node in_range = cast(amount, integer_of(width / 8, false)) < width;
  const Node shifted = apply(op, x, select(in_range, amount, width - 1));
  return op == Op::shr && is_signed(x.dtype()) ? shifted : select(in_range, shifted, 0);
}

inline Node legal_extreme(Op op, Node a, Node b) {
  if (is_constant(a)) std::swap(a, b);
  // A failed comparison already picks `a` when that is NaN.
  Node take_b = op == Op::max ? a < b : b < a;
  if (is_float(a.dtype()) && (!is_constant(b) || number_of(b).is_nan())) take_b = take_b | ~equal(b, b);
  return select(take_b, b, a);
}

inline Node legal_form(Node x);

inline Node legal_logaddexp(Node a, Node b) {
  const auto unary = [](Op op, Node x) { return legal_form(apply(op, Nodes{x})); };
  const Node gap = select(equal(a, b), 0.0, magnitude(a - b));  // Equal infinities have no difference.
  return legal_extreme(Op::max, a, b) + unary(Op::log1p, unary(Op::exp, unary(Op::neg, gap)));
}

inline Node legal_gate(Node value, Node logit) {
  if (value.dtype() == DType::f32) return divide(value, one_plus_exp_of_minus_f32(logit));
  return divide(value, apply(Op::exp, Nodes{apply(Op::neg, Nodes{logit})}) + 1.0);
}

inline Node legal_form(Node x) {
  if (x.dtype() == DType::index || x->type.pointer || x->type.lanes > 1) return x;
  const bool single = x.dtype() == DType::f32;
  switch (x->op) {
    case Op::cast: return legal_cast(x[0], x.dtype());
    case Op::abs: return magnitude(x[0]);
    case Op::exp: return single ? exp_f32(x[0]) : x;
    case Op::expm1: return single ? expm1_f32(x[0]) : x;
    case Op::log: return single ? log_f32(x[0]) : x;
    case Op::log1p: return single ? log1p_f32(x[0]) : x;
    case Op::tanh: return single ? tanh_f32(x[0]) : x;
    case Op::erf: return single ? erf_f32(x[0]) : x;
    case Op::div:
    case Op::rem: return is_integer(x.dtype()) ? legal_division(x->op, x[0], x[1]) : x;
    case Op::shl:
    case Op::shr: return legal_shift(x->op, x[0], x[1]);
    case Op::max:
    case Op::min: return legal_extreme(x->op, x[0], x[1]);
    case Op::logaddexp: return legal_logaddexp(x[0], x[1]);
    case Op::gate: return legal_gate(x[0], x[1]);
    case Op::random_bits: return threefry(x[0], x[1]);
    default: return x;
  }
}

/// Bools are bytes in memory. Stores and loads of them are spelled out before tiling.
inline Node as_bytes(Node access) {
  return access.graph().make(Op::load, {DType::u8}, access->operands, access->attributes);
}

inline Node legalize(Node x) {
  return Rewriter(x.graph(), [](Node node) {
    return node->op == Op::load && node.dtype() == DType::boolean ? ~equal(as_bytes(node), 0) : legal_form(node);
  })(x);
}

}  // namespace tinygrad::detail

// ---- tinygrad/ir/loops.hpp ----

// The loop IR: a tree of statements over interned expressions. Every tiling makes it, and one renderer prints it.

#include <string>
#include <utility>
#include <vector>

namespace tinygrad::detail {

enum class Fetch : std::uint8_t { for_writing, for_later };

/// Expressions are shared only within a statement, so a variable or a load always means its value at that statement.
struct Statement {
  enum class Kind : std::uint8_t {
    loop,      ///< `targets[0]` runs from `values[0]` up to `values[1]`
    branch,    ///< runs the body if `values[0]`
    declare,   ///< the variables in `targets` start as `values`; a local array has no value
    assign,    ///< evaluates all `values`, then writes all `targets`: variables or loads
    prefetch,  ///< of the pointers in `values`; `detail` is a Fetch
    call,      ///< function number `detail`, with `values` for its parameters
  };

  Kind kind = Kind::assign;
  Nodes targets;
  Nodes values;
  int detail = 0;  ///< for a loop, how often to unroll it; for an assignment, how many like parts to interleave
  std::vector<Statement> body;
};

struct Function {
  std::string name;
  Nodes parameters;  ///< axes; an entry's only one is its task. Every function also sees all buffers.
  std::vector<Statement> body;
  i64 tasks = 0;  ///< above 0 for an entry
};

/// One kernel, tiled. Its entries are launched in order.
struct LoopProgram {
  Nodes arguments;                  ///< buffers
  Nodes scratch;                    ///< buffers that each running task has to itself
  std::vector<Function> functions;  ///< each calls only earlier ones
};

/// Where each scratch buffer starts, and last how many bytes they take together.
inline std::vector<i64> scratch_offsets(const LoopProgram& program) {
  std::vector<i64> offsets{0};
  for (const Node buffer : program.scratch) offsets.push_back(offsets.back() + round_up(buffer_bytes(buffer), 64));
  return offsets;
}

/// Writes one function from top to bottom. `loop` and `when` open a block, which the enclosing `Nest` closes.
class FunctionBuilder {
 public:
  static constexpr int first_axis_id = 32;  // after the kernel's own
  static constexpr int lane_axis_id = 63;

  class Nest {
   public:
    explicit Nest(FunctionBuilder& builder) : builder_(builder), depth_(builder.open_.size()) {}
    Nest(const Nest&) = delete;
    Nest& operator=(const Nest&) = delete;
    ~Nest() { builder_.open_.resize(depth_); }

   private:
    FunctionBuilder& builder_;
    std::size_t depth_;
  };

  FunctionBuilder(Graph& graph, std::string name) : graph_(graph) { function_.name = std::move(name); }

  [[nodiscard]] Graph& graph() const { return graph_; }
  [[nodiscard]] Node index(i64 value) const { return index_constant(graph_, value); }

  /// A parameter that takes the values from `first` to `last`.
  Node parameter(i64 first, i64 last) {
    const Node axis = new_axis(first, last);
    function_.parameters.push_back(axis);
    return first == last ? index(first) : axis;
  }

  /// Makes this function an entry.
  Node task(i64 tasks) {
    function_.tasks = tasks;
    return parameter(0, tasks - 1);
  }

  Node loop(i64 count, int unroll = 0) { return loop(index(0), index(count), unroll); }

  TINYGRAD_OUTLINE Node loop(Node begin, Node end, int unroll = 0) {
    if ((end - begin)->bounds.high <= 1) {
      when(begin < end);
      return begin;
    }
    const Node axis = new_axis(begin->bounds.low, end->bounds.high - 1);
    open({Statement::Kind::loop, {axis}, {begin, end}, unroll, {}});
    return axis;
  }

  /// Loops over piece number `piece` of 0, ..., total - 1.
  Node loop_piece(Node piece, i64 length, i64 total) {
    return loop(piece * length, minimum(piece * length + length, total));
  }

  TINYGRAD_OUTLINE void when(Node condition) {
    if (!is_true(condition)) open({Statement::Kind::branch, {}, {condition}, 0, {}});
  }

  /// A variable for each of `values`. One of index type must stay within `bounds`.
  TINYGRAD_OUTLINE Nodes declare(const Nodes& values, Bounds bounds = {}) {
    Nodes variables;
    for (const Node value : values) {
      variables.push_back(graph_.make(Op::variable, value->type, {}, {next_variable_++, bounds.low, bounds.high}));
    }
    add({Statement::Kind::declare, variables, values, 0, {}});
    return variables;
  }

  Node declare_array(DType dtype, i64 elements, Space space = Space::local) {
    const Node array = make_buffer(graph_, next_variable_++, dtype, elements, space);
    add({Statement::Kind::declare, {array}, {}, 0, {}});
    return array;
  }

  TINYGRAD_OUTLINE void assign(Nodes targets, Nodes values, int strands = 1) {
    if (!targets.empty()) add({Statement::Kind::assign, std::move(targets), std::move(values), strands, {}});
  }
  void prefetch(Nodes pointers, Fetch purpose = Fetch::for_writing) {
    add({Statement::Kind::prefetch, {}, std::move(pointers), static_cast<int>(purpose), {}});
  }
  void call(int function, Nodes arguments) { add({Statement::Kind::call, {}, std::move(arguments), function, {}}); }

  /// Appends the function to `program` and returns its number.
  int finish(LoopProgram& program) {
    program.functions.push_back(std::move(function_));
    return count_of(program.functions) - 1;
  }

 private:
  Node new_axis(i64 first, i64 last) {
    const int id = first_axis_id + count_of(function_.parameters) + count_of(open_);
    ensure(id < lane_axis_id, "loops nest no deeper than there are axis ids");
    return graph_.make(Op::axis, {DType::index}, {}, {id, first, last});
  }

  TINYGRAD_OUTLINE Statement& add(Statement statement) {
    return (open_.empty() ? function_.body : open_.back()->body).emplace_back(std::move(statement));
  }
  void open(Statement block) { open_.push_back(&add(std::move(block))); }

  Graph& graph_;
  Function function_;
  std::vector<Statement*> open_;  ///< Only the innermost grows, so these stay valid.
  int next_variable_ = 0;
};

}  // namespace tinygrad::detail

namespace tinygrad::detail {

/// The C library has these for scalars only. Compilers turn those that have an instruction back into vectors.
inline bool is_lane_by_lane(Node x) {
  const bool library_function = info(x->op).accepts == Accepts::floats && x->op != Op::fma;
  return library_function || x->op == Op::rem || (x->op == Op::div && is_integer(x.dtype()));
}

inline Node extract(Node vector, Node lane) {
  if (vector->type.lanes == 1) return vector;
  return vector.graph().make(Op::extract, {vector.dtype()}, {vector, lane});
}

/// One statement. It has `strands` like parts, whose instructions are to alternate.
inline void write(FunctionBuilder& builder, const std::vector<Store>& writes, int strands = 1) {
  Nodes targets;
  Nodes values;
  for (const auto& [target, value] : writes) {
    targets.push_back(target);
    values.push_back(value);
  }
  builder.assign(std::move(targets), std::move(values), strands);
}

/// Vectors of `width` lanes, of which the first `count` are in use. The others touch no memory and hold anything.
class Lanes {
 public:
  Lanes(Graph& graph, int width, i64 count)
      : graph_(graph),
        width_(width),
        count_(static_cast<int>(count)),
        lane_(make_axis(graph, FunctionBuilder::lane_axis_id, count)) {}

  [[nodiscard]] Node lane() const { return lane_; }
  [[nodiscard]] Node at_lane(Node x, int lane) const { return count_ == 1 ? x : substitute(x, lane_, lane); }

  /// All lanes of `scalar`.
  Node vector(Node scalar) { return spread(vectorize(legalize(scalar))); }

  /// The same, with `filler` in the unused lanes.
  Node vector(Node scalar, Number filler) {
    if (count_ == width_) return vector(scalar);
    const Node in_use = apply(Op::less, ramp(1, DType::i32), spread(constant(graph_, {DType::i32, count_})));
    return apply(Op::where, {in_use, vector(scalar), spread(constant_like(scalar, filler))});
  }

  /// Performs the stores for every lane in use, as one statement.
  void store(FunctionBuilder& builder, const std::vector<Store>& stores) {
    std::vector<Store> writes;
    append_writes(writes, stores);
    write(builder, writes);
  }

  /// The writes of vectors, or of single lanes, that perform `stores`.
  void append_writes(std::vector<Store>& writes, const std::vector<Store>& stores) {
    for (const Store& store : stores) {
      if (store.target->op != Op::load) continue;  // Its mask has turned false.
      const bool is_bool = store.value.dtype() == DType::boolean;
      const Node target = legalize(is_bool ? as_bytes(store.target) : store.target);
      const Node value = vector(is_bool ? cast(store.value, DType::u8) : store.value);
      if (const Node whole = contiguous(target)) {
        writes.push_back({whole, value});
        continue;
      }
      for (int lane = 0; lane < count_; ++lane) {
        if (at_lane(target, lane)->op != Op::load) continue;
        writes.push_back({at_lane(target, lane), extract(value, index_constant(graph_, lane))});
      }
    }
  }

  [[nodiscard]] Node spread(Node x) const { return x->type.lanes == width_ ? x : pack(x.dtype(), {x}); }

 private:
  [[nodiscard]] Node pack(DType dtype, Nodes lanes) const {
    return graph_.make(Op::pack, {dtype, width_}, std::move(lanes));
  }

  [[nodiscard]] Node ramp(i64 step, DType dtype) const {
    Nodes lanes;
    for (int lane = 0; lane < width_; ++lane) lanes.push_back(constant(graph_, Number(lane * step).as(dtype)));
    return pack(dtype, lanes);
  }

  [[nodiscard]] Node lane_by_lane(Node x) const {
    Nodes lanes;
    for (int lane = 0; lane < count_; ++lane) lanes.push_back(at_lane(x, lane));
    return pack(x.dtype(), lanes);
  }

  /// One access for all lanes, if they are neighbours under one mask.
  [[nodiscard]] Node contiguous(Node access) const {
    if (count_ == 1 || stride_along(access[1], lane_) != 1 || depends_on(access[2], lane_)) return {};
    return graph_.make(Op::load, {access.dtype(), width_}, {access[0], at_lane(access[1], 0), access[2]}, {count_});
  }

  /// An index as a vector of integers.
  [[nodiscard]] Node index_vector(Node index) const {
    const bool small = index->bounds.low > -(i64{1} << 30) && index->bounds.high < i64{1} << 30;
    const DType dtype = small ? DType::i32 : DType::i64;
    const std::optional<i64> stride = stride_along(index, lane_);
    if (!stride) return lane_by_lane(cast(index, dtype));
    return apply(Op::add, spread(cast(at_lane(index, 0), dtype)), ramp(*stride, dtype));
  }

  /// Stays a scalar if it is the same in all lanes.
  Node vectorize(Node x) {
    if (!depends_on(x, lane_)) return x;
    if (const auto found = done_.find(x->id); found != done_.end()) return found->second;
    const Node result = vectorize_varying(x);
    done_.emplace(x->id, result);
    return result;
  }

  Node vectorize_varying(Node x) {
    if (x->op == Op::extract) return x[1] == lane_ ? x[0] : lane_by_lane(x);
    if (x->op == Op::load) return contiguous(x) ? contiguous(x) : lane_by_lane(x);
    if (x[0].dtype() == DType::index) {
      const Node integers = index_vector(x[0]);
      if (x->op == Op::cast) return cast(integers, x.dtype());
      return apply(x->op, integers, spread(constant_like(integers, 0)));
    }
    Nodes operands;
    for (const Node operand : x->operands) operands.push_back(vectorize(operand));
    if (is_lane_by_lane(x)) {
      Nodes lanes;
      for (int lane = 0; lane < count_; ++lane) {
        Nodes scalars;
        for (const Node operand : operands) scalars.push_back(extract(operand, index_constant(graph_, lane)));
        lanes.push_back(apply(x->op, scalars));
      }
      return pack(x.dtype(), lanes);
    }
    const bool keeps_scalar_condition = x->op == Op::where;
    for (std::size_t i = keeps_scalar_condition ? 1 : 0; i < operands.size(); ++i) operands[i] = spread(operands[i]);
    return rebuild(graph_, x, std::move(operands));
  }

  Graph& graph_;
  int width_;
  int count_;
  Node lane_;
  std::unordered_map<int, Node> done_;
};

/// Swaps the rows and lanes of a square of vectors, by exchanging ever smaller off-diagonal blocks.
inline Nodes transposed(Nodes rows) {
  const int size = count_of(rows);
  for (int block = size / 2; block > 0; block /= 2) {
    Attributes upper;
    Attributes lower;
    for (int lane = 0; lane < size; ++lane) {
      upper.push_back((lane & block) == 0 ? lane : size + lane - block);
      lower.push_back((lane & block) == 0 ? lane + block : size + lane);
    }
    for (int row = 0; row < size; ++row) {
      if ((row & block) != 0) continue;
      const Nodes pair{item(rows, row), item(rows, row + block)};
      item(rows, row) = pair[0].graph().make(Op::shuffle, pair[0]->type, pair, upper);
      item(rows, row + block) = pair[0].graph().make(Op::shuffle, pair[0]->type, pair, lower);
    }
  }
  return rows;
}

}  // namespace tinygrad::detail

namespace tinygrad::detail {

inline constexpr i64 line_bytes = 64;

inline int lanes_for(const Kernel& kernel, const Target& target) {
  int widest = 4;
  for (const Node node : kernel.nodes()) {
    if (node.dtype() == DType::f64) widest = 8;
  }
  return target.vector_bytes / widest;
}

/// Values for a kernel's axes.
class Point {
 public:
  [[nodiscard]] Point with(Node axis, Node value) const {
    Point point = *this;
    point.axes_.push_back(axis);
    point.values_.push_back(value);
    return point;
  }

  /// With `axes` at position `flat` of their loop nest.
  [[nodiscard]] Point with_flat(const Nodes& axes, Node flat) const {
    Point point = *this;
    Rewriter decode(flat.graph());
    bind_flat(decode, axes, flat);
    for (const Node axis : axes) point = point.with(axis, decode(axis));
    return point;
  }

  /// With a loop opened for each of `axes`.
  [[nodiscard]] Point with_loops(FunctionBuilder& builder, std::span<const Node> axes, int unroll = 0) const {
    Point point = *this;
    for (const Node axis : axes) {
      point = point.with(axis, builder.loop(extent_of(axis), static_cast<int>(std::min<i64>(unroll, extent_of(axis)))));
    }
    return point;
  }

  TINYGRAD_OUTLINE Node operator()(Node x) const { return rewriter(x.graph())(x); }

  [[nodiscard]] TINYGRAD_OUTLINE std::vector<Store> operator()(std::vector<Store> stores) const {
    if (stores.empty()) return stores;
    Rewriter here = rewriter(stores[0].target.graph());
    for (Store& store : stores) store = {here(store.target), here(store.value)};
    return stores;
  }

 private:
  [[nodiscard]] Rewriter rewriter(Graph& graph) const {
    Rewriter here(graph);
    for (std::size_t i = 0; i < axes_.size(); ++i) here.replace(axes_[i], values_[i]);
    return here;
  }

  Nodes axes_;  ///< may also hold reductions, whose values are then their accumulators
  Nodes values_;
};

/// One vector's worth of points.
struct Strip {
  Point point;
  i64 count;
};

using Strips = std::vector<Strip>;

inline Strips with(Strips strips, Node axis, Node value) {
  for (Strip& strip : strips) strip.point = strip.point.with(axis, value);
  return strips;
}

/// Piece number `piece` of an axis, whose pieces have `length` points, in groups of `vectors` vectors.
struct Stretch {
  Node axis;
  Node piece;
  i64 length;
  int width;
  int vectors;

  /// The axis, counted from the start of the piece.
  [[nodiscard]] Node offset() const { return axis - piece * length; }

  /// A loop over the full groups, and then whatever the last piece has left.
  void for_each(FunctionBuilder& builder, const Point& point, const std::function<void(const Strips&)>& body) const {
    const i64 extent = extent_of(axis);
    const i64 step = i64{width} * vectors;
    const auto strips_from = [&](Node start, i64 points) {
      Strips strips;
      for (i64 done = 0; done < points; done += width) {
        const i64 count = std::min<i64>(width, points - done);
        strips.push_back({point.with(axis, start + done + Lanes(builder.graph(), width, count).lane()), count});
      }
      return strips;
    };
    if (extent >= step) {
      const FunctionBuilder::Nest nest(builder);
      body(strips_from(builder.loop_piece(piece, ceil_div(length, step), extent / step) * step, step));
    }
    if (extent % step != 0) {
      const FunctionBuilder::Nest nest(builder);
      builder.when(equal(piece, (extent - 1) / length));
      body(strips_from(builder.index(extent / step * step), extent % step));
    }
  }

  /// Performs `stores` at each point.
  void store(FunctionBuilder& builder, const Point& point, const std::vector<Store>& stores) const {
    Stretch{axis, piece, length, width, 1}.for_each(builder, point, [&](const Strips& strips) {
      Lanes(builder.graph(), width, strips[0].count).store(builder, strips[0].point(stores));
    });
  }
};

inline Node add_scratch(LoopProgram& program, Graph& graph, DType dtype, i64 elements) {
  return program.scratch.emplace_back(make_buffer(graph, count_of(program.scratch), dtype, elements, Space::scratch));
}

}  // namespace tinygrad::detail

namespace tinygrad::detail {

/// The choices for one loop nest. The defaults are plain loops.
struct NestTiling {
  int width = 1;             ///< lanes in a vector
  int vectors = 1;           ///< vectors in flight, so that accumulators do not wait for each other
  bool along_inner = false;  ///< vectors run along the last inner axis rather than the last outer one
  i64 sweep_rows = 0;  ///< if above 0, long sums along the outer axis sweep across it, adding this many rows at a time
  bool prefetches = false;  ///< where the processor would not look far enough ahead by itself
  i64 task_points = 16384;  ///< outer points in a task
};

/// Tasks are large enough to be worth handing out, and few enough to be cheap to count.
inline i64 task_points_for(const Kernel& kernel) {
  constexpr i64 least_work = 1 << 16;
  constexpr i64 most_tasks = 512;
  const i64 work_per_point = volume(kernel.inner) * (work_of(kernel.nodes()) + 1);
  return std::max({least_work / work_per_point, volume(kernel.outer) / most_tasks, i64{1}});
}

/// The accesses that move through memory with every axis.
inline Nodes streams_of(const Kernel& kernel, bool along_inner = false) {
  Nodes streams = kernel.accesses();
  std::erase_if(streams, [&](Node access) {
    return access[1]->axes != axis_set(kernel.axes()) || !find_in(access[1], Op::to_index).empty() ||
           stride_along(access[1], (along_inner ? kernel.inner : kernel.outer).back()) != 1;
  });
  return streams;
}

inline NestTiling choose_nest_tiling(const Kernel& kernel, const Target& target) {
  NestTiling tiling{.task_points = task_points_for(kernel)};
  const bool in_any_order = kernel.form == Form::reduce || kernel.form == Form::contraction;
  tiling.along_inner = in_any_order && runs_along_inner(kernel);
  if (tiling.along_inner || !kernel.outer.empty()) tiling.width = lanes_for(kernel, target);
  const int sums = count_of(kernel.find(Op::reduce));
  const int work = work_of(kernel.nodes());
  const bool is_large = volume(kernel.axes()) >= 4096 && tiling.width > 1;
  if (is_large && work > 16 && work <= 100 && kernel.stores.size() <= 8) tiling.vectors = sums > 0 && sums <= 2 ? 4 : 2;
  if (sums > 0 && work <= 16) tiling.vectors = sums > 2 ? 2 : 4;
  constexpr int most_followed_streams = 16;
  tiling.prefetches =
      kernel.form == Form::map && !kernel.outer.empty() && count_of(streams_of(kernel)) > most_followed_streams;
  if (tiling.along_inner && !kernel.outer.empty()) tiling.prefetches = pass_count(kernel) > 1 && is_large;
  const bool sums_columns = sums > 0 && !tiling.along_inner && pass_count(kernel) == 1 && volume(kernel.inner) > 16;
  if (sums_columns && extent_of(kernel.outer.back()) > tiling.width * tiling.vectors) {
    constexpr i64 widest_sweep = 1024;
    tiling.sweep_rows = even_piece(extent_of(kernel.inner.back()), 8);
    tiling.prefetches = kernel.form == Form::reduce;  // A matrix-vector product runs ahead by itself.
    tiling.task_points = std::max(tiling.task_points, std::min(widest_sweep, volume(kernel.outer) / 16));
    if (extent_of(kernel.outer.back()) > 4 * widest_sweep)
      tiling.task_points = std::min(tiling.task_points, 4 * widest_sweep);
  }
  return tiling;
}

class NestTiler {
 public:
  NestTiler(const Kernel& kernel, const NestTiling& tiling, LoopProgram& program)
      : kernel_(kernel),
        tiling_(tiling),
        program_(program),
        graph_(kernel.graph()),
        builder_(graph_, "run"),
        pass_stores_(static_cast<std::size_t>(pass_count(kernel))) {
    for (const Store& store : kernel.stores) {
      const bool each_point = kernel.is_inner(store) || kernel.form == Form::scatter;
      if (each_point && pass_stores_.empty()) pass_stores_.emplace_back();
      // Storing only in the last pass lets an output overwrite what earlier passes read.
      (each_point ? pass_stores_.back() : outer_stores_).push_back(store);
    }
    sums_ = kernel.find(kernel.form == Form::scan ? Op::scan : Op::reduce);
    if (tiling.along_inner) keep_costly_terms();
  }

  void emit() {
    if (kernel_.outer.empty()) {
      builder_.task(1);
      emit_rows({{Point(), 1}});
    } else {
      emit_tasks();
    }
    builder_.finish(program_);
  }

 private:
  [[nodiscard]] int outer_width() const { return tiling_.along_inner ? 1 : tiling_.width; }
  [[nodiscard]] int outer_vectors() const { return tiling_.along_inner ? 1 : tiling_.vectors; }

  void emit_tasks() {
    const Nodes& axes = kernel_.outer;
    Cut cut = cut_nest(axes, tiling_.task_points);
    const bool cuts_vector_axis = cut.position + 1 == count_of(axes);
    if (cuts_vector_axis) cut.length = round_up(cut.length, i64{outer_width()} * outer_vectors());
    const Node cut_axis = item(axes, cut.position);
    const Nodes fixed(axes.begin(), axes.begin() + cut.position);
    const i64 pieces = ceil_div(extent_of(cut_axis), cut.length);

    const Node task = builder_.task(volume(fixed) * pieces);
    Point point = Point().with_flat(fixed, task / pieces);
    Stretch stretch{cut_axis, task % pieces, cut.length, outer_width(), outer_vectors()};
    if (!cuts_vector_axis) {
      point = point.with(cut_axis, builder_.loop_piece(task % pieces, cut.length, extent_of(cut_axis)));
      point = point.with_loops(builder_, std::span(axes.begin() + cut.position + 1, axes.end() - 1));
      stretch = {axes.back(), builder_.index(0), extent_of(axes.back()), outer_width(), outer_vectors()};
    }
    if (tiling_.sweep_rows > 0) return emit_sweeps(point, stretch);
    stretch.for_each(builder_, point, [this](const Strips& strips) { emit_rows(strips); });
  }

  /// Column sums in the order of memory: totals live in scratch, and each sweep across them adds a few rows.
  void emit_sweeps(const Point& point, const Stretch& stretch) {
    std::vector<Store> totals;
    for (const Node sum : sums_) {
      const Node buffer = add_scratch(program_, graph_, sum.dtype(), stretch.length);
      totals.push_back({load(buffer, stretch.offset()), constant(graph_, identity_of(combiner_of(sum), sum.dtype()))});
    }
    stretch.store(builder_, point, totals);
    {
      const FunctionBuilder::Nest nest(builder_);
      const Point above = point.with_loops(builder_, std::span(kernel_.inner.begin(), kernel_.inner.end() - 1));
      const Node sweep = builder_.loop(ceil_div(extent_of(kernel_.inner.back()), tiling_.sweep_rows));
      stretch.for_each(builder_, above, [&](const Strips& strips) { emit_sweep_step(strips, sweep, totals); });
    }
    Point finished;
    for (std::size_t i = 0; i < sums_.size(); ++i) finished = finished.with(sums_[i], totals[i].target);
    stretch.store(builder_, point, finished(outer_stores_));
  }

  void emit_sweep_step(const Strips& strips, Node sweep, const std::vector<Store>& totals) {
    std::vector<Nodes> accumulators;
    for (const Strip& strip : strips) {
      Nodes so_far;
      for (const Store& total : totals)
        so_far.push_back(Lanes(graph_, tiling_.width, strip.count).vector(strip.point(total.target)));
      accumulators.push_back(builder_.declare(so_far));
    }
    {
      const FunctionBuilder::Nest nest(builder_);
      const Node axis = kernel_.inner.back();
      const Node row = builder_.loop_piece(sweep, tiling_.sweep_rows, extent_of(axis));
      const auto next_sweep = [&](Node access) { return substitute(access[1], axis, row + tiling_.sweep_rows); };
      if (tiling_.prefetches) emit_prefetch(strips[0], next_sweep);
      emit_step(with(strips, axis, row), sums_, accumulators, pass_stores_[0], tiling_.width);
    }
    for (std::size_t i = 0; i < strips.size(); ++i) {
      Lanes lanes(graph_, tiling_.width, strips[i].count);
      std::vector<Store> kept = strips[i].point(totals);
      for (std::size_t j = 0; j < kept.size(); ++j) kept[j].value = extract(accumulators[i][j], lanes.lane());
      lanes.store(builder_, kept);
    }
  }

  /// Everything for some outer points: each pass over the inner axes, then the outer stores.
  void emit_rows(Strips rows) {
    if (tiling_.prefetches && kernel_.form == Form::map)
      emit_prefetch(rows[0], [this](Node access) { return further_on(access[1]); });
    for (int pass = 0; pass < count_of(pass_stores_); ++pass) {
      Nodes sums = sums_;
      std::erase_if(sums, [&](Node sum) { return pass_of(sum[0]) != pass; });
      if (tiling_.along_inner) {
        emit_pass_along_inner(rows[0], sums, item(pass_stores_, pass),
                              tiling_.prefetches && pass + 2 == count_of(pass_stores_));
      } else {
        emit_pass_along_outer(rows, sums, item(pass_stores_, pass));
      }
    }
    emit_step(rows, {}, {}, outer_stores_, outer_width());
  }

  /// A costly function that both a sum and the last pass need, as in softmax, is kept in a row of scratch.
  void keep_costly_terms() {
    constexpr int least_work = 16;
    for (const Node sum : sums_) {
      const Nodes term = reachable({sum[0]});
      const int pass = pass_of(sum[0]);
      for (auto node = term.rbegin(); node != term.rend() && pass + 1 < count_of(pass_stores_); ++node) {
        if (info((*node)->op).work < least_work) continue;
        const Node row =
            make_buffer(graph_, count_of(program_.scratch), node->dtype(), volume(kernel_.inner), Space::scratch);
        const Node kept = load(row, flat_index(graph_, kernel_.inner));
        Point reusing = Point().with(*node, kept);
        for (const Node each : sums_) reusing = reusing.with(each, each);
        if (reusing(pass_stores_.back()) == pass_stores_.back()) continue;
        pass_stores_.back() = reusing(pass_stores_.back());
        item(pass_stores_, pass).push_back({kept, *node});
        program_.scratch.push_back(row);
      }
    }
  }

  /// The same place in the next run along the last axis or, in a long run, one further on.
  [[nodiscard]] Node further_on(Node address) const {
    constexpr i64 distance = 64;
    const Nodes& axes = kernel_.outer;
    if (axes.size() == 1 || extent_of(axes.back()) > 2 * distance) return address + distance;
    return address +
           stride_along(address, axes.end()[-2]).value_or(distance) * ceil_div(distance, extent_of(axes.back()));
  }

  /// While the pass before the last computes on a cached row, this row's results and the next row's operands arrive.
  [[nodiscard]] Node wanted_next(Node access) const {
    const Node row = kernel_.outer.back();
    return contains(kernel_.find(Op::load), access) ? substitute(access[1], row, row + 1) : access[1];
  }

  /// `ahead` gives the address to ask for in place of an access.
  void emit_prefetch(const Strip& strip, const std::function<Node(Node)>& ahead) {
    Nodes places;
    for (const Node access : streams_of(kernel_, tiling_.along_inner)) {
      const Node address = Lanes(graph_, tiling_.width, strip.count).at_lane(strip.point(ahead(access)), 0);
      places.push_back(graph_.make(Op::offset, access[0]->type, {access[0], address}));
    }
    builder_.prefetch(places, Fetch::for_later);
  }

  Nodes declare_accumulators(const Nodes& sums) {
    Nodes starts;
    const Lanes lanes(graph_, tiling_.width, tiling_.width);
    for (const Node sum : sums)
      starts.push_back(lanes.spread(constant(graph_, identity_of(combiner_of(sum), sum.dtype()))));
    return builder_.declare(starts);
  }

  static Node combined(Node sum, Node total, Node term) {
    const bool multiply_add = combiner_of(sum) == Op::add && term->op == Op::mul && is_float(term.dtype());
    return multiply_add ? fused(term[0], term[1], total) : apply(combiner_of(sum), total, term);
  }

  /// Adds each strip's terms to its accumulators, and performs `stores` for it. As one statement, the strips' long
  /// chains of instructions overlap.
  void emit_step(const Strips& strips, const Nodes& sums, const std::vector<Nodes>& accumulators,
                 const std::vector<Store>& stores, int width) {
    std::vector<Store> writes;
    for (std::size_t i = 0; i < strips.size(); ++i) {
      Lanes lanes(graph_, width, strips[i].count);
      Point point = strips[i].point;
      for (std::size_t j = 0; j < sums.size(); ++j) {
        writes.push_back({accumulators[i][j], added(strips[i], sums[j], accumulators[i][j])});
        if (kernel_.form == Form::scan) point = point.with(sums[j], extract(writes.back().value, lanes.lane()));
      }
      lanes.append_writes(writes, point(stores));
    }
    write(builder_, writes, count_of(strips));
  }

  Node added(const Strip& strip, Node sum, Node accumulator) {
    Lanes lanes(graph_, tiling_.width, strip.count);
    const Node term = strip.point(sum[0]);
    if (!tiling_.along_inner || strip.count == tiling_.width)
      return lanes.vector(combined(sum, extract(accumulator, lanes.lane()), term));
    // Lanes that are joined in the end must not take in what the unused ones hold.
    Lanes whole(graph_, tiling_.width, tiling_.width);
    const Node terms = lanes.vector(term, identity_of(combiner_of(sum), term.dtype()));
    return whole.vector(combined(sum, extract(accumulator, whole.lane()), extract(terms, whole.lane())));
  }

  /// Each lane is an outer point with its own accumulator.
  void emit_pass_along_outer(Strips& rows, const Nodes& sums, const std::vector<Store>& stores) {
    constexpr int most_unrolled = 9;
    std::vector<Nodes> accumulators;
    for (std::size_t i = 0; i < rows.size(); ++i) accumulators.push_back(declare_accumulators(sums));
    {
      const FunctionBuilder::Nest nest(builder_);
      const bool unroll = tiling_.vectors > 1 && volume(kernel_.inner) <= most_unrolled;
      const Point inner = Point().with_loops(builder_, kernel_.inner, unroll ? most_unrolled : 0);
      Strips strips = rows;
      for (const Node axis : kernel_.inner) strips = with(strips, axis, inner(axis));
      emit_step(strips, sums, accumulators, stores, tiling_.width);
    }
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const Node lane = Lanes(graph_, tiling_.width, rows[i].count).lane();
      for (std::size_t j = 0; j < sums.size(); ++j)
        rows[i].point = rows[i].point.with(sums[j], extract(accumulators[i][j], lane));
    }
  }

  /// All lanes belong to one outer point, and are joined at the end.
  void emit_pass_along_inner(Strip& row, const Nodes& sums, const std::vector<Store>& stores, bool prefetches) {
    const Node axis = kernel_.inner.back();
    const int vectors = static_cast<int>(std::clamp<i64>(extent_of(axis) / tiling_.width, 1, tiling_.vectors));
    std::vector<Nodes> accumulators(static_cast<std::size_t>(vectors));
    for (Nodes& each : accumulators) each = declare_accumulators(sums);
    {
      const FunctionBuilder::Nest nest(builder_);
      const Point point = row.point.with_loops(builder_, std::span(kernel_.inner.begin(), kernel_.inner.end() - 1));
      const Stretch whole{axis, builder_.index(0), extent_of(axis), tiling_.width, vectors};
      whole.for_each(builder_, point, [&](const Strips& strips) {
        for (std::size_t i = 0; prefetches && i < strips.size(); i += 2)
          emit_prefetch(strips[i], [&](Node access) { return wanted_next(access); });
        emit_step(strips, sums, accumulators, stores, tiling_.width);
      });
    }
    for (std::size_t j = 0; j < sums.size(); ++j) {
      Lanes lanes(graph_, tiling_.width, tiling_.width);
      const auto join = [&](Node a, Node b) {
        return lanes.vector(apply(combiner_of(sums[j]), extract(a, lanes.lane()), extract(b, lanes.lane())));
      };
      Node total = accumulators[0][j];
      for (std::size_t i = 1; i < accumulators.size(); ++i) total = join(total, accumulators[i][j]);
      for (int distance = tiling_.width / 2; distance > 0; distance /= 2) {
        Attributes partners;
        for (int lane = 0; lane < tiling_.width; ++lane) partners.push_back(lane ^ distance);
        total = join(total, graph_.make(Op::shuffle, total->type, {total, total}, partners));
      }
      row.point = row.point.with(sums[j], builder_.declare({extract(total, builder_.index(0))})[0]);
    }
  }

  const Kernel& kernel_;
  NestTiling tiling_;
  LoopProgram& program_;
  Graph& graph_;
  FunctionBuilder builder_;
  Nodes sums_;
  std::vector<std::vector<Store>> pass_stores_;  ///< for each pass over the inner axes
  std::vector<Store> outer_stores_;
};

}  // namespace tinygrad::detail

namespace tinygrad::detail {

/// Walks the inner axes by segment and block.
class Depth {
 public:
  Depth(const Kernel& kernel, const MatmulTiling& tiling)
      : tiling_(tiling),
        runs_(kernel.inner.begin(), kernel.inner.end() - 1),
        run_(kernel.inner.back()),
        pieces_(ceil_div(extent_of(run_), tiling.segment_length)) {}

  [[nodiscard]] Node run() const { return run_; }
  [[nodiscard]] i64 segments() const { return volume(runs_) * pieces_; }
  [[nodiscard]] i64 blocks() const { return ceil_div(segments(), tiling_.block_segments); }

  /// Opens a loop over the segments of `block`.
  Node loop(FunctionBuilder& builder, Node block) const {
    return builder.loop_piece(block, tiling_.block_segments, segments());
  }

  [[nodiscard]] Node length(Node segment) const {
    return minimum(segment % pieces_ * -tiling_.segment_length + extent_of(run_), tiling_.segment_length);
  }

  /// The steps in all of `block`, which lie side by side once packed.
  [[nodiscard]] Node block_length(Node block) const {
    if (pieces_ > 1) return length(block);
    return minimum(block * -tiling_.block_segments + segments(), tiling_.block_segments) * tiling_.segment_length;
  }

  /// The place of a segment's first step within its packed block.
  [[nodiscard]] Node start(Node segment, Node block) const {
    return (segment - block * tiling_.block_segments) * tiling_.segment_length;
  }

  [[nodiscard]] Point at(const Point& point, Node segment, Node step) const {
    return point.with_flat(runs_, segment / pieces_).with(run_, segment % pieces_ * tiling_.segment_length + step);
  }

 private:
  const MatmulTiling& tiling_;
  Nodes runs_;
  Node run_;
  i64 pieces_;
};

/// One operand's panels. Panel p holds positions [p * side, (p + 1) * side) of `axes`, step by step.
struct Panels {
  Node value;
  Nodes axes;
  i64 side;
  Node buffer = {};
  i64 start = 0;              ///< in the buffer
  bool pads_vectors = false;  ///< tiles read whole vectors, so a short one is filled with zeros

  [[nodiscard]] i64 count() const { return ceil_div(volume(axes), side); }
};

class Packer {
 public:
  Packer(FunctionBuilder& builder, const MatmulTiling& tiling, const Depth& depth, Panels panels)
      : builder_(builder), tiling_(tiling), depth_(depth), panels_(std::move(panels)) {}

  /// Packs panels [first, end) of `block`. Panel `first` goes to element `base` of the buffer.
  void emit(const Point& batch, Node block, Node first, Node end, Node base) {
    batch_ = batch;
    block_ = block;
    first_ = first;
    end_ = end;
    base_ = base;
    const bool transposes = !lies_along(panels_.value, panels_.axes.back()) && lies_along(panels_.value, depth_.run());
    if (transposes && tiling_.segment_length >= tiling_.width) return emit_transposing();
    emit_copying();
  }

 private:
  using PanelBody = std::function<void(Node panel, i64 filled)>;

  void for_each_panel(const PanelBody& body) {
    const i64 full = volume(panels_.axes) / panels_.side;
    if (full > 0) {
      const FunctionBuilder::Nest nest(builder_);
      body(builder_.loop(first_, minimum(end_, full)), panels_.side);
    }
    if (const i64 rest = volume(panels_.axes) % panels_.side; rest > 0) {
      const FunctionBuilder::Nest nest(builder_);
      builder_.when((first_ <= full) & (end_ > full));
      body(builder_.index(full), rest);
    }
  }

  [[nodiscard]] Node element(Node position, Node segment, Node step) const {
    return depth_.at(batch_.with_flat(panels_.axes, position), segment, step)(panels_.value);
  }

  /// Writes `vector`, which has `count` positions from `offset` on.
  void write(Node vector, Node panel, Node segment, Node step, i64 offset, i64 count) {
    Lanes lanes(builder_.graph(), tiling_.width, panels_.pads_vectors ? tiling_.width : count);
    const Node row = (panel - first_) * tiling_.depth() + depth_.start(segment, block_) + step;
    const Node target = load(panels_.buffer, base_ + row * panels_.side + offset + lanes.lane());
    lanes.store(builder_, {{target, extract(vector, lanes.lane())}});
  }

  void copy_step(Node panel, i64 filled, Node segment, Node step) {
    for (i64 offset = 0; offset < filled; offset += tiling_.width) {
      const i64 count = std::min<i64>(tiling_.width, filled - offset);
      Lanes lanes(builder_.graph(), tiling_.width, count);
      const Node value = element(panel * panels_.side + offset + lanes.lane(), segment, step);
      write(panels_.pads_vectors ? lanes.vector(value, 0) : lanes.vector(value), panel, segment, step, offset, count);
    }
  }

  /// A few source rows at a time, so that reads run along memory while a panel's coordinates are worked out once.
  void emit_copying() {
    constexpr i64 source_rows = 8;
    constexpr int unroll = 4;
    const i64 group = even_piece(tiling_.segment_length, source_rows);
    const FunctionBuilder::Nest nest(builder_);
    const Node segment = depth_.loop(builder_, block_);
    const Node start = builder_.loop(ceil_div(tiling_.segment_length, group)) * group;
    for_each_panel([&](Node panel, i64 filled) {
      copy_step(panel, filled, segment, builder_.loop(start, minimum(start + group, depth_.length(segment)), unroll));
    });
  }

  /// The source runs along k, so squares are read by rows and turned in registers.
  void emit_transposing() {
    const int width = tiling_.width;
    for_each_panel([&](Node panel, i64 filled) {
      const Node segment = depth_.loop(builder_, block_);
      const Node squares = depth_.length(segment) / width;
      {
        const FunctionBuilder::Nest nest(builder_);
        const Node step = builder_.loop(builder_.index(0), squares) * width;
        for (i64 offset = 0; offset < filled; offset += width) {
          transpose_square(panel, segment, step, offset, std::min<i64>(width, filled - offset));
        }
      }
      if (extent_of(depth_.run()) % width == 0) return;
      copy_step(panel, filled, segment, builder_.loop(squares * width, depth_.length(segment)));
    });
  }

  void transpose_square(Node panel, Node segment, Node step, i64 offset, i64 count) {
    Lanes lanes(builder_.graph(), tiling_.width, tiling_.width);
    Nodes rows;
    for (i64 row = 0; row < tiling_.width; ++row) {
      const Node position = panel * panels_.side + offset + row;
      rows.push_back(lanes.vector(row < count ? element(position, segment, step + lanes.lane())
                                              : constant_like(panels_.value, 0)));
    }
    const Nodes columns = builder_.declare(transposed(rows));
    for (int i = 0; i < tiling_.width; ++i) write(item(columns, i), panel, segment, step + i, offset, count);
  }

  FunctionBuilder& builder_;
  const MatmulTiling& tiling_;
  const Depth& depth_;
  Panels panels_;
  Point batch_;
  Node block_;
  Node first_;
  Node end_;
  Node base_;
};

}  // namespace tinygrad::detail

namespace tinygrad::detail {

/// Positions [first, first + count) of an operand's axes, over one block of k.
struct OperandBlock {
  Point batch;
  Node block;
  Node first;
  i64 count;
};

class Lookahead {
 public:
  /// It does nothing for an operand that is small, or that a convolution reads several times over.
  Lookahead(const Depth& depth, const MatmulTiling& tiling, Node value, Nodes axes, i64 points)
      : depth_(depth), tiling_(tiling), axes_(std::move(axes)) {
    const Node access = leading_load(find_in(value, Op::load), 0);
    if (!access || buffer_bytes(access[0]) < tiling.least_fetched_bytes || points > buffer_elements(access[0])) return;
    along_run_ = stride_along(access[1], depth.run()) == 1;
    const bool is_indirect = !find_in(access[1], Op::to_index).empty();
    if (!is_indirect && (along_run_ || stride_along(access[1], axes_.back()) == 1)) access_ = access;
  }

  /// Slice number `slice` of `slices`.
  void emit(FunctionBuilder& builder, const OperandBlock& next, Node slice, i64 slices) const {
    if (!access_) return;
    constexpr i64 most_lines_at_once = 24;
    const i64 line = line_bytes / bytes_of(access_.dtype());
    const i64 rows = along_run_ ? next.count * tiling_.block_segments : tiling_.depth();
    const i64 row_lines = ceil_div(along_run_ ? tiling_.segment_length : next.count, line);
    // The processor follows a long row by itself, where asking for all of it at once would stall.
    const i64 lines =
        rows * row_lines > most_lines_at_once * slices ? ceil_div(most_lines_at_once * slices, rows) : row_lines;
    const i64 pieces = std::min(lines, ceil_div(slices, rows));  // of a row

    const FunctionBuilder::Nest nest(builder);
    const Node row = builder.loop_piece(slice / pieces, ceil_div(rows, slices / pieces), rows);
    const Node across = builder.loop_piece(slice % pieces, ceil_div(lines, pieces), lines) * line;
    const i64 per_segment = along_run_ ? next.count : tiling_.segment_length;
    const Node segment = next.block * tiling_.block_segments + row / per_segment;
    const Node position = next.first + (along_run_ ? row % per_segment : across);
    const Point point =
        depth_.at(next.batch.with_flat(axes_, position), segment, along_run_ ? across : row % per_segment);
    builder.prefetch({builder.graph().make(Op::offset, access_[0]->type, {access_[0], point(access_[1])})},
                     Fetch::for_later);
  }

 private:
  const Depth& depth_;
  const MatmulTiling& tiling_;
  Nodes axes_;
  Node access_;
  bool along_run_ = false;  ///< memory runs along k rather than along the positions
};

}  // namespace tinygrad::detail

// ---- tinygrad/codegen/cpu/tile.hpp ----

// The innermost function of a matrix product: a tile of sums in registers, over one block of k. It adds the earlier
// blocks' sums, and then keeps the total or, after the last block, runs the epilogue.

#include <algorithm>
#include <vector>

namespace tinygrad::detail {

/// Tiles `first` to `last` along one side, each `size` long: the full ones, or the short one at the end.
struct TileSpan {
  i64 first;
  i64 last;
  i64 size;

  [[nodiscard]] Node has(Node tile) const { return (tile >= first) & (tile <= last); }
};

class TileWriter {
 public:
  /// `a` is null where A is read in place, and `earlier_sums` where there is one block.
  TileWriter(const Kernel& kernel, const Matmul& matmul, const MatmulTiling& tiling, Node a, Node b, Node earlier_sums)
      : kernel_(kernel),
        matmul_(matmul),
        tiling_(tiling),
        graph_(kernel.graph()),
        depth_(kernel, tiling),
        dtype_(matmul.sum.dtype()),
        packed_a_(a),
        packed_b_(b),
        earlier_sums_(earlier_sums) {}

  /// Returns the number of the function, whose parameters are those of `Tile`.
  int emit(const TileSpan& rows, const TileSpan& columns, LoopProgram& program) const {
    FunctionBuilder builder(graph_, text_of("tile_", rows.size, "x", columns.size));
    const auto place_in = [&](Node buffer) { return builder.parameter(0, buffer ? buffer_elements(buffer) : 0); };
    const Tile tile{Point().with_flat(matmul_.g, builder.parameter(0, volume(matmul_.g) - 1)),
                    builder.parameter(rows.first, rows.last),
                    builder.parameter(columns.first, columns.last),
                    builder.parameter(0, depth_.blocks() - 1),
                    place_in(packed_a_),
                    place_in(packed_b_),
                    place_in(earlier_sums_),
                    rows.size,
                    columns.size};
    const Node zero = Lanes(graph_, tiling_.width, tiling_.width).spread(constant_like(matmul_.sum, 0));
    const Nodes sums = builder.declare(Nodes(static_cast<std::size_t>(tile.rows * vectors_of(tile)), zero));
    emit_prefetch(builder, tile);
    emit_products(builder, tile, sums);
    if (earlier_sums_) emit_carry(builder, tile, sums);
    emit_epilogue(builder, tile, sums);
    return builder.finish(program);
  }

 private:
  struct Tile {
    Point batch;
    Node row;
    Node column;
    Node block;
    Node a_panel;  ///< where each starts in its buffer
    Node b_panel;
    Node sums;
    i64 rows;
    i64 columns;
  };

  [[nodiscard]] i64 vectors_of(const Tile& tile) const { return ceil_div(tile.columns, tiling_.width); }

  [[nodiscard]] Point row_of(const Tile& tile, const Operand& row) const {
    return tile.batch.with_flat(matmul_.m, tile.row * tiling_.rows + row);
  }

  /// What the epilogue loads and stores arrives while the products run.
  void emit_prefetch(FunctionBuilder& builder, const Tile& tile) const {
    Nodes places;
    for (const Node access : epilogue_streams(kernel_, matmul_)) {
      for (i64 row = 0; row < tile.rows; ++row) {
        const Node address = row_of(tile, row).with_flat(matmul_.n, tile.column * tiling_.columns())(access[1]);
        places.push_back(graph_.make(Op::offset, access[0]->type, {access[0], address}));
      }
    }
    const FunctionBuilder::Nest nest(builder);
    builder.when(equal(tile.block, depth_.blocks() - 1));
    builder.prefetch(places);
  }

  /// Pointers to the start of a segment in each row of A. A row that lies in the padding points at zeros.
  Nodes declare_rows(FunctionBuilder& builder, const Tile& tile, Node segment, Node zeros) const {
    Nodes pointers;
    for (i64 row = 0; row < tile.rows; ++row) {
      const Point start = depth_.at(row_of(tile, row), segment, builder.index(0));
      const Node inside = graph_.make(Op::offset, matmul_.a[0]->type, {matmul_.a[0], start(matmul_.a[1])});
      pointers.push_back(zeros ? select(start(matmul_.a[2]), inside, zeros) : inside);
    }
    return builder.declare(pointers);
  }

  void emit_products(FunctionBuilder& builder, const Tile& tile, const Nodes& sums) const {
    constexpr int unroll = 4;
    const FunctionBuilder::Nest nest(builder);
    Nodes a;
    Node step;
    if (packed_a_) {
      step = builder.loop(builder.index(0), depth_.block_length(tile.block), unroll);
      for (i64 row = 0; row < tile.rows; ++row) a.push_back(load(packed_a_, tile.a_panel + step * tiling_.rows + row));
    } else {
      const Node zeros =
          is_true(matmul_.a[2]) ? Node() : builder.declare_array(dtype_, tiling_.segment_length, Space::zeros);
      const Node segment = depth_.loop(builder, tile.block);
      const Nodes pointers = declare_rows(builder, tile, segment, zeros);
      step = builder.loop(builder.index(0), depth_.length(segment), unroll);
      for (const Node pointer : pointers)
        a.push_back(load(pointer, step * stride_along(matmul_.a[1], depth_.run()).value()));
      step = depth_.start(segment, tile.block) + step;
    }
    Lanes lanes(graph_, tiling_.width, tiling_.width);
    Nodes updated;
    for (const Node factor : a) {
      for (i64 vector = 0; vector < vectors_of(tile); ++vector) {
        const Node b = load(packed_b_, tile.b_panel + step * tiling_.columns() + vector * tiling_.width + lanes.lane());
        updated.push_back(lanes.vector(fused(factor, b, extract(sums[updated.size()], lanes.lane()))));
      }
    }
    builder.assign(sums, updated);
  }

  /// The tile's vectors, laid side by side in `buffer` from `start` on.
  [[nodiscard]] std::vector<Store> spilled(const Nodes& sums, Node buffer, Node start, const Lanes& lanes) const {
    std::vector<Store> stores;
    for (const Node sum : sums) {
      stores.push_back(
          {load(buffer, start + count_of(stores) * tiling_.width + lanes.lane()), extract(sum, lanes.lane())});
    }
    return stores;
  }

  /// Leaves a block open that only the last block of k enters.
  void emit_carry(FunctionBuilder& builder, const Tile& tile, const Nodes& sums) const {
    Lanes lanes(graph_, tiling_.width, tiling_.width);
    const std::vector<Store> kept = spilled(sums, earlier_sums_, tile.sums, lanes);
    {
      const FunctionBuilder::Nest nest(builder);
      builder.when(tile.block > 0);
      Nodes totals;
      for (const Store& store : kept) totals.push_back(lanes.vector(store.value + store.target));
      builder.assign(sums, totals);
    }
    {
      const FunctionBuilder::Nest nest(builder);
      builder.when(tile.block < depth_.blocks() - 1);
      lanes.store(builder, kept);
    }
    builder.when(equal(tile.block, depth_.blocks() - 1));
  }

  /// A light epilogue is unrolled, which keeps the sums in registers. A heavy one loops over them in memory.
  void emit_epilogue(FunctionBuilder& builder, const Tile& tile, const Nodes& sums) const {
    constexpr int most_unrolled_work = 12;
    const Node array = builder.declare_array(dtype_, count_of(sums) * i64{tiling_.width});
    Lanes whole(graph_, tiling_.width, tiling_.width);
    whole.store(builder, spilled(sums, array, builder.index(0), whole));

    const bool light = work_of(kernel_.nodes()) - work_of(reachable({matmul_.sum})) <= most_unrolled_work;
    const Node row = builder.loop(tile.rows, light ? static_cast<int>(tile.rows) : 1);
    for (i64 offset = 0; offset < tile.columns; offset += tiling_.width) {
      Lanes lanes(graph_, tiling_.width, std::min<i64>(tiling_.width, tile.columns - offset));
      const Node sum = load(array, row * (vectors_of(tile) * tiling_.width) + offset + lanes.lane());
      const Point point =
          row_of(tile, row).with_flat(matmul_.n, tile.column * tiling_.columns() + offset + lanes.lane());
      lanes.store(builder, point.with(matmul_.sum, sum)(kernel_.stores));
    }
  }

  const Kernel& kernel_;
  const Matmul& matmul_;
  const MatmulTiling& tiling_;
  Graph& graph_;
  Depth depth_;
  DType dtype_;
  Node packed_a_;
  Node packed_b_;
  Node earlier_sums_;
};

}  // namespace tinygrad::detail

namespace tinygrad::detail {

class MatmulTiler {
 public:
  MatmulTiler(const Kernel& kernel, const Matmul& matmul, const MatmulTiling& tiling, LoopProgram& program)
      : kernel_(kernel),
        matmul_(matmul),
        tiling_(tiling),
        program_(program),
        graph_(kernel.graph()),
        depth_(kernel, tiling),
        dtype_(matmul.sum.dtype()),
        a_(panels_of(matmul.a, matmul.m, tiling.rows, tiling.shares_a, tiling.packed_row_tiles)),
        b_(panels_of(matmul.b, matmul.n, tiling.columns(), tiling.shares_b, tiling.task_column_tiles)),
        row_pieces_(ceil_div(a_.count(), tiling.task_row_tiles)),
        column_pieces_(ceil_div(b_.count(), tiling.task_column_tiles)) {
    b_.pads_vectors = true;
    if (workspace_elements_ > 0) {
      const Node workspace =
          program.arguments.emplace_back(make_buffer(graph_, count_of(program.arguments), dtype_, workspace_elements_));
      if (tiling.shares_a) a_.buffer = workspace;
      if (tiling.shares_b) b_.buffer = workspace;
    }
    if (depth_.blocks() > 1) {
      earlier_sums_ = add_scratch(tiling.task_row_tiles * tiling.task_column_tiles * tiling.rows * tiling.columns());
    }
  }

  void emit() {
    if (workspace_elements_ > 0) emit_shared_packing();
    const TileWriter writer(kernel_, matmul_, tiling_, a_.buffer, b_.buffer, earlier_sums_);
    for (const TileSpan& rows : spans(volume(matmul_.m), tiling_.rows)) {
      for (const TileSpan& columns : spans(volume(matmul_.n), tiling_.columns())) {
        variants_.push_back({rows, columns, writer.emit(rows, columns, program_)});
      }
    }
    emit_tasks();
  }

 private:
  struct Variant {
    TileSpan rows;
    TileSpan columns;
    int function;
  };

  static std::vector<TileSpan> spans(i64 total, i64 side) {
    std::vector<TileSpan> found;
    if (total >= side) found.push_back({0, total / side - 1, side});
    if (total % side != 0) found.push_back({total / side, total / side, total % side});
    return found;
  }

  Node add_scratch(i64 elements) { return detail::add_scratch(program_, graph_, dtype_, elements); }

  /// A first launch packs all of the operand into a workspace, or else each task packs `tiles` of it into scratch.
  [[nodiscard]] Panels panels_of(Node value, const Nodes& axes, i64 side, bool is_shared, i64 tiles) {
    Panels panels{value, axes, side};
    if (is_shared) {
      panels.start = workspace_elements_;
      workspace_elements_ +=
          round_up(volume(matmul_.g) * depth_.blocks() * panels.count() * tiling_.depth() * side + tiling_.width, 16);
    } else if (tiles > 0) {
      panels.buffer = add_scratch(tiles * tiling_.depth() * side + tiling_.width);
    }
    return panels;
  }

  [[nodiscard]] Node shared_panel(const Panels& panels, Node batch, Node block, Node tile) const {
    return ((batch * depth_.blocks() + block) * panels.count() + tile) * (tiling_.depth() * panels.side) + panels.start;
  }

  void emit_shared_packing() {
    constexpr i64 task_elements = 32768;
    std::vector<const Panels*> shared;
    if (tiling_.shares_a) shared.push_back(&a_);
    if (tiling_.shares_b) shared.push_back(&b_);
    const auto per_task = [&](const Panels* panels) {
      return even_piece(panels->count(), task_elements / (tiling_.depth() * panels->side));
    };
    const auto pieces_of = [&](const Panels* panels) { return ceil_div(panels->count(), per_task(panels)); };
    i64 pieces = 0;
    for (const Panels* panels : shared) pieces += pieces_of(panels);

    FunctionBuilder builder(graph_, "pack");
    const Node task = builder.task(volume(matmul_.g) * depth_.blocks() * pieces);
    const Node batch = task / (pieces * depth_.blocks());
    const Node block = task / pieces % depth_.blocks();
    Node piece = task % pieces;
    for (const Panels* panels : shared) {
      const FunctionBuilder::Nest nest(builder);
      builder.when(within(piece, pieces_of(panels)));
      const Node first = builder.declare({piece}, {0, pieces_of(panels) - 1})[0] * per_task(panels);
      Packer(builder, tiling_, depth_, *panels)
          .emit(Point().with_flat(matmul_.g, batch), block, first, minimum(first + per_task(panels), panels->count()),
                shared_panel(*panels, batch, block, first));
      piece = piece - pieces_of(panels);
    }
    builder.finish(program_);
  }

  /// One block of k for one task. Rounds are numbered through all tasks, which threads take mostly in order.
  struct Round {
    Node batch;
    Point point;
    Node block;
    Node top;
    Node left;
  };

  [[nodiscard]] Round round_at(Node task, Node block) const {
    const Node batch = task / (row_pieces_ * column_pieces_);
    return {batch, Point().with_flat(matmul_.g, batch), block, task % row_pieces_ * tiling_.task_row_tiles,
            task / row_pieces_ % column_pieces_ * tiling_.task_column_tiles};
  }

  [[nodiscard]] bool packs_a() const { return a_.buffer && !tiling_.shares_a; }
  [[nodiscard]] i64 row_group() const { return packs_a() ? tiling_.packed_row_tiles : 1; }

  void emit_tasks() {
    FunctionBuilder builder(graph_, "run");
    const Node task = builder.task(volume(matmul_.g) * column_pieces_ * row_pieces_);
    const Round now = round_at(task, builder.loop(depth_.blocks()));
    const Round next = round_at(task + (now.block + 1) / depth_.blocks(), (now.block + 1) % depth_.blocks());
    const Node bottom = minimum(now.top + tiling_.task_row_tiles, a_.count());
    const Node right = minimum(now.left + tiling_.task_column_tiles, b_.count());

    if (!tiling_.shares_b)
      Packer(builder, tiling_, depth_, b_).emit(now.point, now.block, now.left, right, builder.index(0));
    const i64 group = row_group();
    const Node first_row = now.top + builder.loop(builder.index(0), (bottom - now.top + (group - 1)) / group) * group;
    const Node end_row = minimum(first_row + group, bottom);
    if (packs_a())
      Packer(builder, tiling_, depth_, a_).emit(now.point, now.block, first_row, end_row, builder.index(0));

    const Node row = first_row + builder.loop(builder.index(0), minimum(bottom - first_row, group));
    const Node column = now.left + builder.loop(builder.index(0), minimum(builder.index(b_.count()) - now.left,
                                                                          tiling_.task_column_tiles));
    const Node tile_in_round = (row - now.top) * tiling_.task_column_tiles + column - now.left;
    fetch_next_b(builder, next, tile_in_round);
    fetch_next_a(builder, now, next, first_row + group, bottom,
                 (row - first_row) * tiling_.task_column_tiles + column - now.left);

    const Node a_panel = tiling_.shares_a ? shared_panel(a_, now.batch, now.block, row)
                                          : (row - first_row) * (tiling_.depth() * tiling_.rows);
    const Node b_panel = tiling_.shares_b ? shared_panel(b_, now.batch, now.block, column)
                                          : (column - now.left) * (tiling_.depth() * tiling_.columns());
    for (const Variant& variant : variants_) {
      const FunctionBuilder::Nest nest(builder);
      builder.when(variant.rows.has(row) & variant.columns.has(column));
      builder.call(variant.function, {now.batch, row, column, now.block, a_panel, b_panel,
                                      tile_in_round * (tiling_.rows * tiling_.columns())});
    }
    builder.finish(program_);
  }

  /// The group of rows from `row` on, or the next round's first if that is the `bottom`.
  void fetch_next_a(FunctionBuilder& builder, const Round& now, const Round& next, Node row, Node bottom,
                    Node tile) const {
    if (tiling_.shares_a) return;
    const Lookahead ahead(depth_, tiling_, matmul_.a, matmul_.m,
                          volume(matmul_.g) * volume(matmul_.m) * volume(kernel_.inner));
    for (const bool is_last : {false, true}) {
      const FunctionBuilder::Nest nest(builder);
      builder.when(is_last ? row >= bottom : row < bottom);
      const Round& round = is_last ? next : now;
      const OperandBlock block{round.point, round.block, (is_last ? next.top : row) * tiling_.rows,
                               row_group() * tiling_.rows};
      ahead.emit(builder, block, tile, row_group() * tiling_.task_column_tiles);
    }
  }

  void fetch_next_b(FunctionBuilder& builder, const Round& next, Node tile) const {
    const i64 tiles = tiling_.task_row_tiles * tiling_.task_column_tiles;
    if (!tiling_.shares_b) {
      const Lookahead ahead(depth_, tiling_, matmul_.b, matmul_.n,
                            volume(matmul_.g) * volume(matmul_.n) * volume(kernel_.inner));
      return ahead.emit(
          builder,
          {next.point, next.block, next.left * tiling_.columns(), tiling_.task_column_tiles * tiling_.columns()}, tile,
          tiles);
    }
    if (depth_.blocks() == 1 && row_pieces_ > 1) return;  // The next round mostly has the same block.
    const i64 line = line_bytes / bytes_of(dtype_);
    const i64 lines = ceil_div(tiling_.task_column_tiles * tiling_.depth() * tiling_.columns(), line);
    const FunctionBuilder::Nest nest(builder);
    const Node place = shared_panel(b_, next.batch, next.block, next.left) +
                       builder.loop_piece(tile, ceil_div(lines, tiles), lines) * line;
    builder.prefetch({graph_.make(Op::offset, b_.buffer->type, {b_.buffer, place})}, Fetch::for_later);
  }

  const Kernel& kernel_;
  const Matmul& matmul_;
  const MatmulTiling& tiling_;
  LoopProgram& program_;
  Graph& graph_;
  Depth depth_;
  DType dtype_;
  i64 workspace_elements_ = 0;
  Panels a_;
  Panels b_;
  i64 row_pieces_;
  i64 column_pieces_;
  Node earlier_sums_;
  std::vector<Variant> variants_;
};

}  // namespace tinygrad::detail

// ---- tinygrad/codegen/cpu/sort.hpp ----

// The CPU tiling of a sort: each task takes rows, and sorts each by a stable, bottom-up merge of positions.

namespace tinygrad::detail {

/// Merges neighbouring sorted runs of `length` positions from `from` into `to`.
inline void emit_merge_pass(FunctionBuilder& builder, Node keys, Node from, Node to, i64 length) {
  const i64 size = buffer_elements(keys);
  const FunctionBuilder::Nest nest(builder);
  const Node start = builder.loop(ceil_div(size, 2 * length)) * (2 * length);
  const Node middle = minimum(start + length, size);
  const Node end = minimum(start + 2 * length, size);
  const Nodes cursors = builder.declare({start, middle}, {0, size});
  const Node place = builder.loop(start, end);

  const auto position_at = [&](Node cursor) { return load(from, minimum(cursor, size - 1)); };
  const auto key_at = [&](Node cursor) {
    return load(keys, builder.graph().make(Op::to_index, {DType::index}, {position_at(cursor)}, {size}));
  };
  const Node left = cursors[0];
  const Node right = cursors[1];
  const Node take_left = (right >= end) | ((left < middle) & (key_at(left) <= key_at(right)));
  builder.assign({load(to, place), left, right},
                 {select(take_left, position_at(left), position_at(right)), select(take_left, left + 1, left),
                  select(take_left, right, right + 1)});
}

inline void emit_sort(const Kernel& kernel, LoopProgram& program) {
  Graph& graph = kernel.graph();
  const Store& store = kernel.stores[0];
  const Node axis = kernel.inner[0];
  const Node key = store.value[0];
  for (const DType dtype : {key.dtype(), DType::i32, DType::i32}) {
    add_scratch(program, graph, dtype, extent_of(axis));
  }
  const Node keys = program.scratch[0];
  Node positions = program.scratch[1];
  Node spare = program.scratch[2];

  FunctionBuilder builder(graph, "run");
  Lanes scalar(graph, 1, 1);
  const i64 rows = volume(kernel.outer);
  const i64 rows_per_task = ceil_div(task_points_for(kernel), 16);
  const Node task = builder.task(ceil_div(rows, rows_per_task));
  const Point row = Point().with_flat(kernel.outer, builder.loop_piece(task, rows_per_task, rows));
  const auto for_each_element = [&](const std::vector<Store>& stores) {
    const FunctionBuilder::Nest nest(builder);
    scalar.store(builder, row.with_loops(builder, kernel.inner)(stores));
  };

  for_each_element({{load(keys, axis), key}, {load(positions, axis), cast(axis, DType::i32)}});
  for (i64 length = 1; length < extent_of(axis); length *= 2) {
    emit_merge_pass(builder, keys, positions, spare, length);
    std::swap(positions, spare);
  }
  for_each_element({{store.target, load(positions, axis)}});
  builder.finish(program);
}

}  // namespace tinygrad::detail

// ---- tinygrad/codegen/cpu/stencil.hpp ----

// The CPU tiling of a stencil: depthwise convolution in all three directions. Vectors run along the channels.
//
//   task (outer points, block of channels)
//     for each tile of the slide axis:
//       for each inner point but the run, for each tile of the run:  sweep the channels, adding to totals in scratch
//       epilogue
//
// A sweep step is straight-line code over one tile of each axis, so neighbours share their loads.

#include <functional>
#include <span>
#include <vector>

namespace tinygrad::detail {

struct StencilTiling {
  int width = 1;
  i64 tile = 7;      ///< points of the slide axis, and of the run
  i64 channels = 1;  ///< in a block
  i64 task_rows = 1;
  i64 least_fetched_bytes = 0;  ///< a smaller tensor is not prefetched
};

/// Axes along which only the image moves go inside a long sum, so that a weight gradient reads its operands once.
inline int stencil_task_axes(const Kernel& kernel, const Stencil& stencil) {
  constexpr i64 most_taps = 7;
  const int count = count_of(kernel.outer) - 2;
  if (count == 0 || volume(kernel.inner) <= most_taps * most_taps / 2) return count;
  const Node last = item(kernel.outer, count - 1);
  return !depends_on(stencil.factor, last) && extent_of(last) <= most_taps ? count - 1 : count;
}

inline StencilTiling choose_stencil_tiling(const Kernel& kernel, const Stencil& stencil, const Target& target) {
  constexpr i64 least_task_products = 1 << 17;
  StencilTiling tiling{.width = lanes_for(kernel, target), .least_fetched_bytes = target.l2_bytes};
  const i64 channels = extent_of(kernel.outer.back());
  tiling.channels = round_up(even_piece(channels, target.l1_bytes / 200), tiling.width);
  const i64 rows = volume({kernel.outer.begin(), kernel.outer.begin() + stencil_task_axes(kernel, stencil)});
  tiling.task_rows = even_piece(rows, ceil_div(least_task_products, volume(kernel.axes()) / rows));
  return tiling;
}

class StencilTiler {
 public:
  StencilTiler(const Kernel& kernel, const Stencil& stencil, const StencilTiling& tiling, LoopProgram& program)
      : kernel_(kernel),
        stencil_(stencil),
        tiling_(tiling),
        program_(program),
        graph_(kernel.graph()),
        builder_(graph_, "run"),
        rows_(kernel.outer.begin(), kernel.outer.begin() + stencil_task_axes(kernel, stencil)),
        taps_(kernel.outer.begin() + count_of(rows_), kernel.outer.end() - 2),
        totals_(add_scratch(program, graph_, stencil.sum.dtype(), volume(taps_) * tiling.tile * tiling.channels)),
        inside_(truth(graph_, true)) {
    hoist_row_mask(find_in(stencil.image, Op::load)[0][2]);
  }

  void emit() {
    const Node task = builder_.task(ceil_div(volume(rows_), tiling_.task_rows));
    const Point row = Point().with_flat(rows_, builder_.loop_piece(task, tiling_.task_rows, volume(rows_)));
    const Node block = builder_.loop(ceil_div(extent_of(kernel_.outer.back()), tiling_.channels));
    const Stretch channels{kernel_.outer.back(), block, tiling_.channels, tiling_.width, 1};
    for_each_tile(stencil_.slide, [&](const Tile& slide) { emit_tile(row, slide, channels); });
    builder_.finish(program_);
  }

 private:
  struct Tile {
    Node start;
    i64 count;
  };

  /// A row of the image that lies in the padding is skipped whole.
  void hoist_row_mask(Node mask) {
    if (mask->op == Op::bit_and) {
      hoist_row_mask(mask[0]);
      hoist_row_mask(mask[1]);
    } else if (!is_constant(mask) && !depends_on(mask, stencil_.slide) && !depends_on(mask, stencil_.run)) {
      if (!is_literal(substitute(stencil_.image, mask, false), 0)) return;
      inside_ = inside_ & mask;
      stencil_.image = substitute(stencil_.image, mask, true);
    }
  }

  /// The first and the last tile get code of their own, which lets the bounds of the others decide their masks.
  void for_each_tile(Node axis, const std::function<void(const Tile&)>& body) {
    const i64 size = even_piece(extent_of(axis), tiling_.tile);
    const i64 tiles = ceil_div(extent_of(axis), size);
    const bool masked = depends_on(find_in(stencil_.image, Op::load)[0][2], axis);
    const i64 first = masked && tiles > 1 ? 1 : 0;
    const i64 end = masked || extent_of(axis) % size != 0 ? tiles - 1 : tiles;
    for (const auto& [from, to] : {std::pair(i64{0}, first), {first, end}, {end, tiles}}) {
      if (from >= to) continue;
      const FunctionBuilder::Nest nest(builder_);
      body({builder_.loop(builder_.index(from), builder_.index(to)) * size,
            std::min(size, extent_of(axis) - from * size)});
    }
  }

  /// In terms of the kernel's axes.
  [[nodiscard]] Node total(Node place_in_tile, const Stretch& channels) const {
    return load(totals_,
                (flat_index(graph_, taps_) * tiling_.tile + place_in_tile) * tiling_.channels + channels.offset());
  }

  void emit_tile(const Point& row, const Tile& slide, const Stretch& channels) {
    const auto for_each_total = [&](const std::function<std::vector<Store>(Node)>& stores) {
      const FunctionBuilder::Nest nest(builder_);
      const Point tap = row.with_loops(builder_, taps_);
      const Node place = builder_.loop(slide.count);
      channels.store(builder_, tap.with(stencil_.slide, slide.start + place), stores(total(place, channels)));
    };
    for_each_total([&](Node slot) { return std::vector<Store>{{slot, constant_like(slot, 0)}}; });
    {
      const FunctionBuilder::Nest nest(builder_);
      const Point inner = row.with_loops(builder_, std::span(kernel_.inner.begin(), kernel_.inner.end() - 1));
      for_each_tile(stencil_.run, [&](const Tile& run) {
        const Point tap = inner.with_loops(builder_, taps_);
        builder_.when(tap(inside_));
        channels.for_each(builder_, tap, [&](const Strips& strips) {
          if (strips[0].count > 1) emit_prefetch(strips[0], slide, run);
          emit_step(strips[0], slide, run, channels);
        });
      });
    }
    for_each_total([&](Node slot) { return Point().with(stencil_.sum, slot)(kernel_.stores); });
  }

  /// A tile's steps sweep many short streams, which the processor does not follow. So each step asks for a share of
  /// the next tile's memory, in address order.
  void emit_prefetch(const Strip& strip, const Tile& slide, const Tile& run) {
    constexpr i64 overlap = 4;  // The present tile already reads about this far into the next.
    const Node channel = kernel_.outer.back();
    const bool slides = extent_of(stencil_.slide) >= extent_of(stencil_.run);
    const Node axis = slides ? stencil_.slide : stencil_.run;
    const i64 count = slides ? slide.count : run.count;
    const Point corner = strip.point.with(stencil_.slide, slide.start).with(stencil_.run, run.start);
    const Lanes lanes(graph_, tiling_.width, strip.count);
    Nodes places;
    for (const Node access : kernel_.accesses()) {
      const i64 pixel = stride_along(access[1], axis).value_or(0);
      if (pixel <= 0 || buffer_bytes(access[0]) < tiling_.least_fetched_bytes || stride_along(access[1], channel) != 1)
        continue;
      const i64 share = count * ceil_div(pixel, extent_of(channel));  // elements for each channel
      const Node next = lanes.at_lane(corner(access[1] + channel * (share - 1)), 0) + (count + overlap) * pixel;
      for (i64 done = 0; done < share * tiling_.width; done += line_bytes / bytes_of(access.dtype())) {
        places.push_back(graph_.make(Op::offset, access[0]->type, {access[0], next + done}));
      }
    }
    builder_.prefetch(places, Fetch::for_later);
  }

  void emit_step(const Strip& strip, const Tile& slide, const Tile& run, const Stretch& channels) {
    std::vector<Store> updates;
    for (i64 place = 0; place < slide.count; ++place) {
      const Node slot = strip.point(total(builder_.index(place), channels));
      Node sum = slot;
      for (i64 step = 0; step < run.count; ++step) {
        const Point point = strip.point.with(stencil_.slide, slide.start + place).with(stencil_.run, run.start + step);
        const Node image = point(stencil_.image);
        if (!is_literal(image, 0)) sum = fused(image, point(stencil_.factor), sum);
      }
      updates.push_back({slot, sum});
    }
    Lanes(graph_, tiling_.width, strip.count).store(builder_, updates);
  }

  const Kernel& kernel_;
  Stencil stencil_;
  StencilTiling tiling_;
  LoopProgram& program_;
  Graph& graph_;
  FunctionBuilder builder_;
  Nodes rows_;  ///< the outer axes that tasks share out
  Nodes taps_;  ///< and those that each task walks, apart from the slide axis and the channels
  Node totals_;
  Node inside_;
};

}  // namespace tinygrad::detail

namespace tinygrad::detail {

/// The default is scalar loops, which the tests compare the tuned ones with.
using CpuTiling = std::variant<NestTiling, MatmulTiling, StencilTiling>;

inline CpuTiling choose_tiling(const Kernel& kernel, const Target& target) {
  if (const std::optional<Matmul> matmul = as_matmul(kernel)) return choose_matmul_tiling(kernel, *matmul, target);
  if (const std::optional<Stencil> stencil = as_stencil(kernel)) return choose_stencil_tiling(kernel, *stencil, target);
  return kernel.form == Form::sort ? NestTiling{} : choose_nest_tiling(kernel, target);
}

/// The program may have one argument more than the kernel: a workspace.
inline LoopProgram tile_for_cpu(const Kernel& kernel, const Nodes& arguments, const CpuTiling& tiling) {
  LoopProgram program{arguments, {}, {}};
  if (kernel.form == Form::sort) {
    emit_sort(kernel, program);
  } else if (const auto* blocks = std::get_if<MatmulTiling>(&tiling)) {
    MatmulTiler(kernel, as_matmul(kernel).value(), *blocks, program).emit();
  } else if (const auto* sweeps = std::get_if<StencilTiling>(&tiling)) {
    StencilTiler(kernel, as_stencil(kernel).value(), *sweeps, program).emit();
  } else {
    NestTiler(kernel, std::get<NestTiling>(tiling), program).emit();
  }
  return program;
}

/// For people. Tilings of one kernel that read the same are the same.
inline std::string describe(const CpuTiling& any) {
  if (const auto* tiling = std::get_if<MatmulTiling>(&any)) {
    const std::string packed = text_of("packed by ", tiling->packed_row_tiles, " tiles");
    return text_of("tile ", tiling->rows, "x", tiling->columns(), ", depth ", tiling->block_segments, "x",
                   tiling->segment_length, ", task ", tiling->task_row_tiles, "x", tiling->task_column_tiles,
                   " tiles, A ",
                   tiling->shares_a               ? "packed once"
                   : tiling->packed_row_tiles > 0 ? packed
                                                  : "in place",
                   ", B packed ", tiling->shares_b ? "once" : "by each task");
  }
  if (const auto* tiling = std::get_if<StencilTiling>(&any)) {
    return text_of("stencil tile ", tiling->tile, ", ", tiling->channels, " channels, task ", tiling->task_rows,
                   " rows");
  }
  const auto& tiling = std::get<NestTiling>(any);
  return text_of(tiling.vectors, "x", tiling.width, " lanes along the last ", tiling.along_inner ? "inner" : "outer",
                 " axis, task ", tiling.task_points, " points",
                 tiling.sweep_rows > 0 ? text_of(", sweeps of ", tiling.sweep_rows, " rows") : "",
                 tiling.prefetches ? ", prefetching" : "");
}

}  // namespace tinygrad::detail

namespace tinygrad::detail {

inline std::vector<CpuTiling> neighbours_of(const Kernel& kernel, const NestTiling& start) {
  std::vector<CpuTiling> found;
  const auto next = [&]() -> NestTiling& { return std::get<NestTiling>(found.emplace_back(start)); };
  if (kernel.form == Form::sort || start.width == 1) return found;
  next().vectors = std::min(start.vectors * 2, 8);
  next().vectors = std::max(start.vectors / 2, 1);
  next().task_points = std::min(start.task_points * 4, volume(kernel.outer));
  next().task_points = ceil_div(start.task_points, 4);
  if (kernel.form == Form::map || start.sweep_rows > 0) next().prefetches = !start.prefetches;
  if (start.sweep_rows > 0) {
    next().sweep_rows = std::min(start.sweep_rows * 2, extent_of(kernel.inner.back()));
    next().sweep_rows = ceil_div(start.sweep_rows, 2);
  }
  return found;
}

inline std::vector<CpuTiling> neighbours_of(const Kernel& kernel, const StencilTiling& start) {
  std::vector<CpuTiling> found;
  const auto next = [&]() -> StencilTiling& { return std::get<StencilTiling>(found.emplace_back(start)); };
  next().tile = std::min<i64>(start.tile * 2, 14);
  next().tile = ceil_div(start.tile, 2);
  next().channels = round_up(std::min(start.channels * 2, extent_of(kernel.outer.back())), start.width);
  next().channels = round_up(ceil_div(start.channels, 2), start.width);
  next().task_rows = std::min(start.task_rows * 4, volume(kernel.outer));
  return found;
}

inline std::vector<CpuTiling> neighbours_of(const Kernel& kernel, const MatmulTiling& start) {
  std::vector<CpuTiling> found;
  const auto next = [&]() -> MatmulTiling& { return std::get<MatmulTiling>(found.emplace_back(start)); };
  const Matmul matmul = as_matmul(kernel).value();
  next().task_row_tiles = std::min(start.task_row_tiles * 2, ceil_div(volume(matmul.m), start.rows));
  next().task_row_tiles = ceil_div(start.task_row_tiles, 2);
  next().task_column_tiles = std::min(start.task_column_tiles * 2, ceil_div(volume(matmul.n), start.columns()));
  next().task_column_tiles = ceil_div(start.task_column_tiles, 2);
  next().set_depth(kernel, start.depth() * 2);
  next().set_depth(kernel, ceil_div(start.depth(), 2));

  MatmulTiling& wider = next();
  wider.vectors = static_cast<int>(std::min<i64>(start.vectors + 1, ceil_div(volume(matmul.n), start.width)));
  wider.rows = std::max(start.rows * start.vectors / wider.vectors, 1);

  if (kernel.steady == Steady::none) next().shares_b = !start.shares_b;
  if (kernel.steady == Steady::none && start.packed_row_tiles > 0) next().shares_a = !start.shares_a;
  if (!start.shares_a && can_read_in_place(matmul, kernel.inner.back()))
    next().packed_row_tiles = start.packed_row_tiles > 0 ? 0 : MatmulTiling::usual_packed_row_tiles;
  return found;
}

inline std::vector<CpuTiling> neighbours(const Kernel& kernel, const CpuTiling& tiling) {
  return std::visit([&](const auto& start) { return neighbours_of(kernel, start); }, tiling);
}

}  // namespace tinygrad::detail

// ---- tinygrad/engine/generate.hpp ----

// A kernel and a tiling to source text, and to all that launching it needs but the entries.

#include <algorithm>
#include <string>

// ---- tinygrad/engine/isolated_kernel.hpp ----

// Kernels are known by content, so each distinct one is built once, wherever it is used.

#include <algorithm>
#include <utility>
#include <vector>

namespace tinygrad::detail {

/// A kernel copied into a graph of its own, with axes, buffers and numbers counted from 0 in order of use.
class IsolatedKernel {
 public:
  explicit IsolatedKernel(const Kernel& original) : kernel(original) {
    Rewriter copy(graph_, [this](Node node) {
      if (node->op != Op::load) return node;
      return load(node[0], node[1] - item(buffers, buffer_id(node[0])).offset / bytes_of(node.dtype()), node[2]);
    });
    int next_axis = 0;
    for (Nodes* axes : {&kernel.outer, &kernel.inner}) {
      for (Node& axis : *axes) {
        const Node renamed = make_axis(graph_, next_axis++, extent_of(axis));
        copy.replace(std::exchange(axis, renamed), renamed);
      }
    }
    const Nodes accesses = original.accesses();
    for (const Node buffer : original.find(Op::buffer)) {
      const auto [first, last] = used_part(buffer, accesses);
      buffers.push_back({buffer, first * bytes_of(buffer.dtype())});
      copy.replace(buffer, add_argument(buffer.dtype(), last - first + 1));
    }
    const Nodes scalars = original.find(Op::number);
    const Node words = scalars.empty() ? Node() : add_argument(DType::u64, count_of(scalars));
    for (const Node number : scalars) {
      const Node word = load(words, index_constant(graph_, count_of(numbers)));
      const DType dtype = number.dtype();
      copy.replace(
          number, is_float(dtype) ? bitcast(cast(word, integer_of(bytes_of(dtype), false)), dtype) : cast(word, dtype));
      numbers.push_back(number->attributes[0]);
    }
    kernel.rewrite(copy);
  }

  [[nodiscard]] std::vector<i64> key() const {
    std::vector<i64> words{static_cast<i64>(kernel.form), kernel.steady == Steady::operand_b, count_of(kernel.outer),
                           count_of(kernel.inner), count_of(kernel.stores)};
    for (const Store& store : kernel.stores) words.insert(words.end(), {store.target->id, store.value->id});
    for (int id = 0; id < graph_.size(); ++id) {
      const Node node = graph_[id];
      words.insert(words.end(), {static_cast<i64>(node->op), static_cast<i64>(node.dtype()), count_of(node->operands),
                                 count_of(node->attributes)});
      for (const Node operand : node->operands) words.push_back(operand->id);
      words.insert(words.end(), node->attributes.begin(), node->attributes.end());
    }
    return words;
  }

  struct Part {
    Node buffer;  ///< of the schedule
    i64 offset;   ///< in bytes
  };

  Kernel kernel;
  Nodes arguments;            ///< the buffers, then the numbers if there are any
  std::vector<Part> buffers;  ///< where each of them starts
  std::vector<i64> numbers;   ///< their positions in the computation

 private:
  /// Kernels that differ only in which part of a buffer they use are the same kernel.
  static Bounds used_part(Node buffer, const Nodes& accesses) {
    const i64 last = buffer_elements(buffer) - 1;
    Bounds used{last, 0};
    for (const Node access : accesses) {
      if (access[0] != buffer) continue;
      used = {std::clamp<i64>(access[1]->bounds.low, 0, used.low), std::clamp(access[1]->bounds.high, used.high, last)};
    }
    return used;
  }

  Node add_argument(DType dtype, i64 elements) {
    return arguments.emplace_back(make_buffer(graph_, count_of(arguments), dtype, elements));
  }

  Graph graph_;
};

}  // namespace tinygrad::detail

// ---- tinygrad/engine/program.hpp ----

// What `realize` runs once and `jit` replays: kernels, their arguments as places in numbered slots, and one arena.
// A Program never changes. Each run binds its own slots, so runs may overlap.

#include <cstddef>
#include <string>
#include <vector>

// ---- tinygrad/runtime/device.hpp ----

// What a backend provides: allocate, copy, compile, launch and wait. Every member may be called from any thread.

#include <chrono>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace tinygrad::detail {

/// One self-contained translation unit, and the functions in it that will be launched.
struct Source {
  std::string text;
  std::vector<std::string> entries;
};

/// A launchable function. It stays valid as long as its device.
using Entry = const void*;

struct Binary {
  std::vector<Entry> entries;  ///< in the order of `Source::entries`
  bool from_cache = false;     ///< no compiler ran for it
};

/// A place in device memory. `memory` is opaque, as some devices have no pointer arithmetic on the host.
struct Address {
  void* memory = nullptr;
  std::size_t offset = 0;
};

/// In C an entry is `void(void* const* arguments, int64_t task, void* scratch)`, called once for each task.
/// On a GPU a task is a group of threads in a grid of one dimension, and the entry has a parameter for each argument:
/// a pointer in CUDA, a buffer slot in Metal, and in OpenCL a buffer followed by a `ulong` offset in bytes.
struct Launch {
  Entry entry = nullptr;
  std::span<const Address> arguments;
  i64 tasks = 1;
  /// Private to a running task; aligned to 64 bytes, contents undefined. In CUDA it is dynamic shared memory, while
  /// OpenCL and Metal kernels declare their own.
  std::size_t scratch_bytes = 0;
  int threads = 1;  ///< in a group
};

/// For each launch of a list, the earlier ones that it has to wait for.
using Dependencies = std::vector<std::vector<int>>;

/// What a device keeps to repeat one list of launches quickly. It may be destroyed while they still run.
class Sequence {
 public:
  Sequence() = default;
  Sequence(const Sequence&) = delete;
  Sequence& operator=(const Sequence&) = delete;
  virtual ~Sequence() = default;

  /// Acts like launching each in turn. From one call to the next, only the addresses of arguments differ.
  virtual void launch(std::span<const Launch> launches) = 0;
};

class Device {
 public:
  Device() = default;
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  [[nodiscard]] virtual std::string name() const = 0;
  [[nodiscard]] virtual const Target& target() const = 0;

  /// Aligned to 64 bytes or more. Returns null when there is no room. Work that uses a block may still be under way
  /// when it is released.
  virtual void* allocate(std::size_t bytes) = 0;
  virtual void release(void* memory, std::size_t bytes) noexcept = 0;

  /// The host memory is free for other use when these return.
  virtual void upload(Address to, const void* from, std::size_t bytes) = 0;
  virtual void download(void* to, Address from, std::size_t bytes) = 0;
  virtual void copy(Address to, Address from, std::size_t bytes) = 0;

  /// Builds all sources together. A failure throws an `Error` that carries the compiler's log and the source.
  virtual std::vector<Binary> compile(std::span<const Source> sources) = 0;

  /// Notes that outlast the process, kept apart for each kind of device. Any may be lost, and then reads as empty.
  virtual std::string recall(const std::string& /*key*/) { return {}; }
  virtual void remember(const std::string& /*key*/, const std::string& /*note*/) {}

  /// Launches and copies take effect in the order of the calls; `wait` returns when all have.
  virtual void launch(const Launch& launch) = 0;
  virtual void wait() = 0;

  /// Null if the device has no faster way than `launch`.
  virtual std::unique_ptr<Sequence> make_sequence(const Dependencies& /*dependencies*/) { return nullptr; }

  /// Runs `launches` after all earlier work, and returns the seconds that they took.
  virtual double time(std::span<const Launch> launches) {
    wait();
    const auto start = std::chrono::steady_clock::now();
    for (const Launch& each : launches) launch(each);
    wait();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
};

}  // namespace tinygrad::detail

namespace tinygrad::detail {

struct CompiledKernel {
  std::string name;  ///< its form and extents
  std::vector<Entry> entries;
  std::vector<i64> tasks;  ///< for each entry
  i64 scratch_bytes = 0;
  i64 workspace_bytes = 0;  ///< if above 0, one more argument, which the first entry fills
  i64 flops = 0;
  i64 bytes = 0;
};

struct Program {
  struct Place {
    int slot;
    i64 offset;
  };
  enum class Entries : std::uint8_t { every, first, rest };
  struct Call {
    const CompiledKernel* kernel;  ///< lives as long as the process
    std::vector<Place> arguments;
    Entries entries = Entries::every;
  };
  struct Result {
    int slot;  ///< -1 if discarded
    Ints order;
  };

  // The slots are the inputs, then these three, then the new buffers for results.
  int inputs = 0;
  [[nodiscard]] int arena_slot() const { return inputs; }
  [[nodiscard]] int prepared_slot() const { return inputs + 1; }
  [[nodiscard]] int numbers_slot() const { return inputs + 2; }

  /// The first `preparations` calls fill the prepared slot, which stays valid while the steady inputs do not change.
  std::vector<Call> calls;
  std::size_t preparations = 0;
  std::vector<i64> steady_inputs;

  std::vector<Result> results;
  std::vector<i64> new_buffer_bytes;
  std::vector<i64> overwritten_inputs;
  std::vector<i64> numbers;  ///< which of the run's numbers goes in each word of the numbers slot
  i64 arena_bytes = 0;
  i64 prepared_bytes = 0;
};

}  // namespace tinygrad::detail

// ---- tinygrad/render/render.hpp ----

// Loop IR to one self-contained C translation unit, with vector extensions.

#include <string>
#include <unordered_map>
#include <vector>

// ---- tinygrad/render/expression.hpp ----

// Prints one node in C, given the text of its operands. Nothing printed here has undefined behaviour.

#include <string>
#include <vector>

// ---- tinygrad/render/prelude.hpp ----

// The C spellings of types and literals, and the definitions that a kernel's text starts with.

#include <algorithm>
#include <charconv>
#include <string>
#include <vector>

namespace tinygrad::detail {

/// Narrow floats are only moved, so they are their bits. A vector of bools is a mask of 0 and -1.
inline std::string c_type(Type type) {
  const DType dtype = type.dtype;
  std::string name = text_of(is_signed(dtype) ? "i" : "u", 8 * bytes_of(dtype));
  if (is_float(dtype)) name[0] = is_narrow_float(dtype) ? 'u' : 'f';
  if (dtype == DType::boolean) name = type.pointer ? "u8" : "i32";
  if (type.lanes > 1) name += text_of("x", type.lanes);
  return type.pointer ? name + "*" : name;
}

/// The shortest text that reads back as the same bits, in any locale.
inline std::string c_float(Number number) {
  const std::string suffix = number.dtype == DType::f32 ? "f" : "";
  if (number.is_nan()) return "__builtin_nan" + suffix + "(\"\")";
  if (number.bits == Number(infinity).bits) return "__builtin_inf" + suffix + "()";
  if (number.bits == Number(-infinity).bits) return "-__builtin_inf" + suffix + "()";
  char digits[32];
  char* end = number.dtype == DType::f32
                  ? std::to_chars(digits, std::end(digits), static_cast<float>(number.real())).ptr
                  : std::to_chars(digits, std::end(digits), number.real()).ptr;
  const std::string text(digits, end);
  return text + (text.find_first_of(".e") == std::string::npos ? ".0" : "") + suffix;
}

inline std::string c_literal(Number number) {
  if (is_float(number.dtype) && !is_narrow_float(number.dtype)) return c_float(number);
  if (number.dtype == DType::index) return text_of(number.bits);
  const std::string suffix = text_of(is_signed(number.dtype) || bytes_of(number.dtype) < 4 ? "" : "U",
                                     bytes_of(number.dtype) == 8 ? "LL" : "");
  if (!is_signed(number.dtype)) return text_of(static_cast<u64>(number.bits), suffix);
  // In C a minus is an operator, and the lowest integer has no positive twin.
  if (number.bits == lowest_integer(number.dtype)) return text_of("(", number.bits + 1, suffix, " - 1)");
  return text_of(number.bits, suffix);
}

/// Collects what a kernel's text needs defined.
class Prelude {
 public:
  std::string type(Type type) {
    if (type.lanes > 1) {
      const std::string element = c_type({type.dtype});
      define(text_of("typedef ", element, " ", c_type(type), " __attribute__((vector_size(", type.lanes, " * sizeof(",
                     element, ")), aligned(sizeof(", element, "))));\n"));
    }
    return c_type(type);
  }

  std::string splat(int lanes) {
    std::string copies = "x";
    for (int lane = 1; lane < lanes; ++lane) copies += ", x";
    define(text_of("#define SPLAT", lanes, "(type, x) ((type){", copies, "})\n"));
    return text_of("SPLAT", lanes);
  }

  /// Only this rounds a product and a sum once, so an expression gives the same bits in whichever kernel it lands.
  /// Clang fuses within an expression and nowhere else; GCC cannot be told that, so it fuses nothing and gets builtins.
  std::string fma(Type type) {
    const bool single = type.dtype == DType::f32;
    const int bits = 8 * bytes_of(type.dtype) * type.lanes;
    std::string x86 = text_of("__builtin_ia32_vfmaddp", single ? "s" : "d", bits == 128 ? "" : text_of(bits));
    x86 += bits == 512 ? "_mask(a, b, c, -1, 4)" : "(a, b, c)";
    std::string arm = text_of("__builtin_aarch64_fmav", type.lanes, single ? "sf" : "df", "(a, b, c)");
    if (type.lanes == 1) x86 = arm = single ? "__builtin_fmaf(a, b, c)" : "__builtin_fma(a, b, c)";
    std::string name = "fma_" + c_type(type);
    const std::string head = "#define " + name + "(a, b, c) ";
    define(text_of("#if !defined(__clang__) && defined(__FMA__)\n", head, x86,
                   "\n#elif !defined(__clang__) && defined(__aarch64__)\n", head, arm, "\n#else\n", head,
                   "((a) * (b) + (c))\n#endif\n"));
    return name;
  }

  std::string bitcast() {
    define("#define BITCAST(to, from, x) ((union { from given; to taken; }){x}.taken)\n");
    return "BITCAST";
  }

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  void define(const std::string& definition) {
    if (text_.find(definition) == std::string::npos) text_ += definition;
  }

  std::string text_ =
      "typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;\n"
      "typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32; typedef unsigned long long u64;\n"
      "typedef float f32; typedef double f64;\n";
};

}  // namespace tinygrad::detail

namespace tinygrad::detail {

inline std::string c_buffer_name(Node buffer) {
  constexpr const char* prefixes[] = {"data", "scratch", "local", "zeros"};
  return text_of(prefixes[static_cast<int>(buffer_space(buffer))], buffer_id(buffer));
}

inline std::string comma_separated(const std::vector<std::string>& parts) {
  std::string text;
  for (const std::string& part : parts) text += (text.empty() ? "" : ", ") + part;
  return text;
}

constexpr std::string_view c_operator(Op op) {
  switch (op) {
    case Op::add: return "+";
    case Op::neg:
    case Op::sub: return "-";
    case Op::mul: return "*";
    case Op::div: return "/";
    case Op::rem: return "%";
    case Op::bit_not: return "~";
    case Op::bit_and: return "&";
    case Op::bit_or: return "|";
    case Op::bit_xor: return "^";
    case Op::shl: return "<<";
    case Op::shr: return ">>";
    case Op::less: return "<";
    case Op::less_equal: return "<=";
    case Op::equal: return "==";
    default: return "";
  }
}

class ExpressionPrinter {
 public:
  /// Each of `operands` binds at least as tightly as a cast.
  ExpressionPrinter(Prelude& prelude, Node node, std::vector<std::string> operands)
      : prelude_(prelude), node_(node), x_(std::move(operands)), type_(prelude.type(node->type)) {}

  /// Also binds at least as tightly as a cast.
  std::string print() {
    switch (node_->op) {
      case Op::constant: return enclosed_if_negative(c_literal(number_of(node_)));
      case Op::axis: return text_of("n", node_->attributes[0] - FunctionBuilder::first_axis_id);
      case Op::variable: return text_of("v", node_->attributes[0]);
      case Op::buffer: return c_buffer_name(node_);
      case Op::affine: return affine();
      case Op::index_div: return index_division("/");
      case Op::index_mod: return index_division("%");
      case Op::to_index: return "(i64)" + x_[0];
      case Op::min: return text_of("(", x_[0], " < ", x_[1], " ? ", x_[0], " : ", x_[1], ")");
      case Op::offset: return text_of("(", x_[0], " + ", x_[1], ")");
      case Op::load: return load();
      case Op::pack: return pack();
      case Op::extract: return text_of("(", x_[0], ")[", x_[1], "]");
      case Op::shuffle: return shuffle();
      case Op::cast: return converted(x_[0], node_[0]->type, node_->type);
      case Op::bitcast: return bitcast();
      case Op::where: return where();
      case Op::fma: return text_of(prelude_.fma(node_->type), "(", comma_separated(x_), ")");
      default: return operation();
    }
  }

  /// The statement that gives this variable or load the value `value`.
  std::string assignment(const std::string& value) {
    if (node_->op == Op::variable) return text_of(print(), " = ", value, ";");
    const std::string guard = is_true(node_[2]) ? "" : text_of("if (", x_[2], ") ");
    if (!is_partial()) return text_of(guard, element(), " = ", value, ";");
    return text_of(guard, "{ const ", type_, " part = ", value, "; __builtin_memcpy(", x_[0], " + ", x_[1], ", &part, ",
                   node_->attributes[0] * bytes_of(node_.dtype()), "); }");
  }

 private:
  static std::string enclosed_if_negative(const std::string& text) { return text[0] == '-' ? "(" + text + ")" : text; }

  [[nodiscard]] int lanes() const { return node_->type.lanes; }
  [[nodiscard]] bool is_partial() const { return node_->attributes[0] < lanes(); }

  [[nodiscard]] std::string affine() const {
    std::string text;
    const auto add = [&](i64 factor, const std::string& magnitude) {
      text += (text.empty() ? (factor < 0 ? "-" : "") : (factor < 0 ? " - " : " + ")) + magnitude;
    };
    for (std::size_t i = 0; i < x_.size(); ++i) {
      const i64 factor = node_->attributes[i];
      add(factor, std::abs(factor) == 1 ? x_[i] : text_of(x_[i], " * ", std::abs(factor)));
    }
    if (const i64 constant = node_->attributes.back(); constant != 0) add(constant, text_of(std::abs(constant)));
    return "(" + text + ")";
  }

  /// Unsigned, and 32 bits wide where that is enough, it compiles to one multiplication.
  [[nodiscard]] std::string index_division(std::string_view symbol) const {
    const bool narrow = node_[0]->bounds.high < i64{1} << 32;
    return text_of("(i64)(", narrow ? "(u32)" : "(u64)", x_[0], " ", symbol, " ", node_->attributes[0], ")");
  }

  [[nodiscard]] std::string element() const {
    return lanes() == 1 ? text_of(x_[0], "[", x_[1], "]") : text_of("*(", type_, "*)(", x_[0], " + ", x_[1], ")");
  }

  [[nodiscard]] std::string load() const {
    std::string text = element();
    if (is_partial()) {
      std::vector<std::string> elements;
      for (i64 lane = 0; lane < node_->attributes[0]; ++lane)
        elements.push_back(text_of(x_[0], "[", x_[1], " + ", lane, "]"));
      text = text_of("((", type_, "){", comma_separated(elements), "})");
    }
    return is_true(node_[2]) ? text : text_of("(", x_[2], " ? ", text, " : (", type_, "){0})");
  }

  std::string pack() {
    if (x_.size() > 1) return text_of("((", type_, "){", comma_separated(x_), "})");
    return text_of(prelude_.splat(lanes()), "(", type_, ", ", node_.dtype() == DType::boolean ? "-" : "", x_[0], ")");
  }

  [[nodiscard]] std::string shuffle() const {
    std::vector<std::string> arguments = x_;
    for (const i64 lane : node_->attributes) arguments.push_back(text_of(lane));
    return "__builtin_shufflevector(" + comma_separated(arguments) + ")";
  }

  std::string converted(const std::string& value, Type from, Type to) {
    const std::string type = prelude_.type(to);
    if (c_type(from) == type && from.dtype != DType::index) return value;
    return to.lanes == 1 ? text_of("(", type, ")", value) : text_of("__builtin_convertvector(", value, ", ", type, ")");
  }

  std::string bitcast() {
    const std::string from = c_type(node_[0]->type);
    if (from == type_) return x_[0];
    if (lanes() > 1) return text_of("(", type_, ")", x_[0]);
    return text_of(prelude_.bitcast(), "(", type_, ", ", from, ", ", x_[0], ")");
  }

  /// The mask that comparing vectors of `dtype` gives.
  [[nodiscard]] Type mask_for(DType dtype) const {
    return {dtype == DType::boolean ? DType::i32 : integer_of(bytes_of(dtype), true), lanes()};
  }

  std::string where() {
    if (node_[0]->type.lanes == 1) return text_of("(", x_[0], " ? ", x_[1], " : ", x_[2], ")");
    const std::string bits = prelude_.type(mask_for(node_.dtype()));
    const std::string mask = converted(x_[0], node_[0]->type, mask_for(node_.dtype()));
    return text_of("(", type_, ")((", mask, " & (", bits, ")", x_[1], ") | (~", mask, " & (", bits, ")", x_[2], "))");
  }

  std::string operation() {
    const Op op = node_->op;
    const DType dtype = node_[0].dtype();
    const std::string_view symbol = op == Op::bit_not && dtype == DType::boolean && lanes() == 1 ? "!" : c_operator(op);
    if (symbol.empty() || (op == Op::rem && is_float(dtype))) {
      ensure(lanes() == 1 && info(op).family == Family::elementwise, "only legal operations reach the renderer");
      return text_of("__builtin_", info(op).name, dtype == DType::f32 ? "f(" : "(", comma_separated(x_), ")");
    }
    // Signed overflow is undefined, and C promotes narrow scalars to a signed type.
    const bool may_overflow = op == Op::add || op == Op::sub || op == Op::mul || op == Op::neg || op == Op::shl;
    const DType wrapping = integer_of(std::max(bytes_of(dtype), lanes() == 1 ? 4 : 1), false);
    const bool wraps = may_overflow && is_integer(dtype) && dtype != wrapping;
    const std::string as = wraps ? "(" + prelude_.type({wrapping, lanes()}) + ")" : "";
    std::string text = x_.size() == 1 ? text_of("(", symbol, as, x_[0], ")")
                                      : text_of("(", as, x_[0], " ", symbol, " ", as, x_[1], ")");
    if (is_comparison(op) && lanes() > 1) {
      // Clang compares bytes into plain `char`, which may have no sign to extend.
      const std::string mask = bytes_of(dtype) == 1 ? text_of("(", prelude_.type(mask_for(dtype)), ")", text) : text;
      return converted(mask, mask_for(dtype), node_->type);
    }
    if (is_comparison(op)) return text;
    const bool promoted = is_integer(dtype) && bytes_of(dtype) < 4;
    return wraps || promoted ? text_of("(", type_, ")", text) : text;
  }

  Prelude& prelude_;
  Node node_;
  std::vector<std::string> x_;
  std::string type_;
};

}  // namespace tinygrad::detail

namespace tinygrad::detail {

class Renderer {
 public:
  explicit Renderer(const LoopProgram& program)
      : program_(program), buffers_(joined(program.arguments, program.scratch)) {}

  std::string render() && {
    for (const Function& function : program_.functions) {
      print_function(function);
      if (function.tasks > 0) print_entry(function);
    }
    return prelude_.text() + text_;
  }

 private:
  void line(const std::string& text) { text_.append(2 * depth_, ' ').append(text).append("\n"); }

  void print_block(const std::string& head, const std::vector<Statement>& body) {
    line(head + " {");
    ++depth_;
    for (const Statement& statement : body) print_statement(statement);
    --depth_;
    line("}");
  }

  /// Functions stay out of line so that a tile has the registers to itself.
  void print_function(const Function& function) {
    std::vector<std::string> parameters;
    for (const Node buffer : buffers_)
      parameters.push_back(text_of(c_type(buffer->type), " restrict ", c_buffer_name(buffer)));
    for (const Node axis : function.parameters)
      parameters.push_back("i64 " + ExpressionPrinter(prelude_, axis, {}).print());
    temporaries_ = 0;
    line("");
    print_block(
        text_of("static __attribute__((noinline)) void do_", function.name, "(", comma_separated(parameters), ")"),
        function.body);
  }

  void print_entry(const Function& function) {
    std::vector<std::string> arguments(program_.arguments.size());
    for (std::size_t i = 0; i < arguments.size(); ++i) arguments[i] = text_of("arguments[", i, "]");
    const std::vector<i64> offsets = scratch_offsets(program_);
    for (std::size_t i = 0; i < program_.scratch.size(); ++i)
      arguments.push_back(text_of("(void*)((char*)scratch + ", offsets[i], ")"));
    line(text_of("\nvoid ", function.name, "(void* const* arguments, i64 task, void* scratch) {"));
    line(text_of("  do_", function.name, "(", comma_separated(arguments), ", task);\n}"));
  }

  void print_statement(const Statement& statement) {
    if (statement.kind == Statement::Kind::branch && (statement.body.empty() || is_literal(statement.values[0], false)))
      return;
    const std::vector<std::string> values = evaluate(statement);
    switch (statement.kind) {
      case Statement::Kind::loop: {
        const std::string index = printer(statement.targets[0]).print();
        if (statement.detail > 1) line(text_of("#pragma GCC unroll ", statement.detail));
        return print_block(
            text_of("for (i64 ", index, " = ", values[0], "; ", index, " < ", values[1], "; ++", index, ")"),
            statement.body);
      }
      case Statement::Kind::branch: return print_block("if (" + values[0] + ")", statement.body);
      case Statement::Kind::declare: return print_declarations(statement.targets, values);
      case Statement::Kind::assign:
        for (std::size_t i = 0; i < values.size(); ++i) line(printer(statement.targets[i]).assignment(values[i]));
        return;
      case Statement::Kind::prefetch:
        for (const std::string& pointer : values)
          line(text_of("__builtin_prefetch(", pointer,
                       static_cast<Fetch>(statement.detail) == Fetch::for_later ? ", 0, 2);" : ", 1);"));
        return;
      case Statement::Kind::call: {
        std::vector<std::string> arguments;
        for (const Node buffer : buffers_) arguments.push_back(c_buffer_name(buffer));
        return line(text_of("do_", item(program_.functions, statement.detail).name, "(", comma_separated(arguments),
                            ", ", comma_separated(values), ");"));
      }
    }
  }

  void print_declarations(const Nodes& targets, const std::vector<std::string>& values) {
    for (std::size_t i = 0; i < targets.size(); ++i) {
      const Node target = targets[i];
      const std::string name = printer(target).print();
      if (target->op == Op::variable) {
        line(text_of(target->type.pointer ? "const " : "", prelude_.type(target->type), " ", name, " = ", values[i],
                     ";"));
        continue;
      }
      const std::string array = text_of(c_type({target.dtype()}), " ", name, "[", buffer_elements(target), "]");
      line(buffer_space(target) == Space::zeros ? "static const " + array + " = {0};" : array + ";");
    }
  }

  ExpressionPrinter printer(Node node) {
    std::vector<std::string> operands;
    for (const Node operand : node->operands) operands.push_back(texts_.at(operand->id));
    return {prelude_, node, std::move(operands)};
  }

  /// Whether the text of `reader` repeats that of an operand.
  static bool repeats(Node reader, int operand) {
    if (reader->op == Op::load) return reader->attributes[0] < reader->type.lanes;
    if (reader->op == Op::where) return operand == 0 && reader[0]->type.lanes > 1;
    return reader->op == Op::min || (reader->op == Op::pack && reader->operands.size() == 1);
  }

  /// What `roots` need, operands first, taking from each strand of the assignment in turn.
  static Nodes interleaved(const Statement& statement, const Nodes& roots) {
    const int length = count_of(statement.values) / statement.detail;
    if (statement.detail == 1 || length == 0) return reachable(roots);
    std::vector<Nodes> strands;
    for (int first = 0; first + length <= count_of(statement.values); first += length) {
      strands.push_back(reachable({statement.values.begin() + first, statement.values.begin() + first + length}));
    }
    Nodes turns;
    for (std::size_t turn = 0; turn < strands[0].size(); ++turn) {
      for (const Nodes& strand : strands) {
        if (turn < strand.size()) turns.push_back(strand[turn]);
      }
    }
    return reachable(joined(turns, roots));
  }

  /// Prints the temporaries that `statement` needs, and returns the text of its values.
  std::vector<std::string> evaluate(const Statement& statement) {
    constexpr std::size_t longest_inline = 60;
    Nodes roots = statement.values;
    for (const Node target : statement.targets) roots = joined(std::move(roots), target->operands);
    const Nodes nodes = statement.kind == Statement::Kind::assign ? interleaved(statement, roots) : reachable(roots);

    std::unordered_map<int, int> uses;
    const bool several_writes = statement.kind == Statement::Kind::assign && statement.targets.size() > 1;
    for (const Node root : roots) uses[root->id] += several_writes || statement.kind == Statement::Kind::loop ? 2 : 1;
    for (const Node node : nodes) {
      for (int i = 0; i < count_of(node->operands); ++i) uses[node[i]->id] += repeats(node, i) ? 2 : 1;
    }

    texts_.clear();
    for (const Node node : nodes) {
      std::string text = printer(node).print();
      // A float product has its own statement, or the compiler might fuse it with a sum.
      const bool is_product = node->op == Op::mul && is_float(node.dtype());
      if (!node->operands.empty() && (uses[node->id] > 1 || is_product || text.size() > longest_inline)) {
        const std::string name = text_of("t", temporaries_++);
        line(text_of("const ", c_type(node->type), " ", name, " = ", text, ";"));
        text = name;
      }
      texts_.emplace(node->id, std::move(text));
    }
    std::vector<std::string> values;
    for (const Node value : statement.values) values.push_back(texts_.at(value->id));
    return values;
  }

  const LoopProgram& program_;
  Nodes buffers_;
  Prelude prelude_;
  std::string text_;
  std::size_t depth_ = 0;
  int temporaries_ = 0;
  std::unordered_map<int, std::string> texts_;  ///< of the nodes of the current statement
};

/// Each entry becomes `void name(void* const* arguments, i64 task, void* scratch)`.
inline std::string render(const LoopProgram& program) { return Renderer(program).render(); }

}  // namespace tinygrad::detail

namespace tinygrad::detail {

/// Such as "contraction_15488x64_over_3x96".
inline std::string kernel_name(const Kernel& kernel) {
  const auto extents = [](const Nodes& axes) {
    std::string text;
    for (const Node axis : axes) text += text_of(text.empty() ? "" : "x", extent_of(axis));
    return text.empty() ? "1" : text;
  };
  const std::string name = text_of(form_names[static_cast<int>(kernel.form)], "_", extents(kernel.outer));
  return kernel.inner.empty() ? name : name + "_over_" + extents(kernel.inner);
}

inline void estimate_cost(const Kernel& kernel, CompiledKernel& compiled) {
  const auto points_of = [&](Node node) {
    return volume((node->axes & axis_set(kernel.inner)) != 0 && pass_of(node) == 0 ? kernel.axes() : kernel.outer);
  };
  for (const Node node : kernel.nodes()) {
    if (node->op == Op::buffer)
      compiled.bytes += std::min(buffer_elements(node), volume(kernel.axes())) * bytes_of(node.dtype());
    if (node->op == Op::reduce || node->op == Op::scan) compiled.flops += volume(kernel.axes());
    if (info(node->op).family == Family::elementwise && is_float(node.dtype())) compiled.flops += points_of(node);
  }
}

inline Source generate(const IsolatedKernel& isolated, const CpuTiling& tiling, CompiledKernel& compiled) {
  const LoopProgram program = tile_for_cpu(isolated.kernel, isolated.arguments, tiling);
  Source source{render(program), {}};
  for (const Function& function : program.functions) {
    if (function.tasks == 0) continue;
    source.entries.push_back(function.name);
    compiled.tasks.push_back(function.tasks);
  }
  compiled.name = kernel_name(isolated.kernel);
  compiled.scratch_bytes = scratch_offsets(program).back();
  if (program.arguments.size() > isolated.arguments.size())
    compiled.workspace_bytes = buffer_bytes(program.arguments.back());
  estimate_cost(isolated.kernel, compiled);
  return source;
}

}  // namespace tinygrad::detail

// ---- tinygrad/engine/trial.hpp ----

// Runs versions of one kernel on made-up data, to compare their results and their times.

#include <algorithm>
#include <bit>
#include <chrono>
#include <cmath>
#include <cstring>
#include <vector>

// ---- tinygrad/engine/element.hpp ----

// Single elements of any type in host memory.

#include <bit>
#include <cstddef>
#include <cstring>

namespace tinygrad::detail {

inline Number element_at(const void* data, DType dtype, i64 position) {
  u64 raw = 0;
  std::memcpy(&raw, static_cast<const std::byte*>(data) + position * bytes_of(dtype),
              static_cast<std::size_t>(bytes_of(dtype)));
  switch (dtype) {
    case DType::f16: return static_cast<float>(std::bit_cast<half>(static_cast<std::uint16_t>(raw)));
    case DType::bf16: return static_cast<float>(std::bit_cast<bfloat16>(static_cast<std::uint16_t>(raw)));
    case DType::f32: return std::bit_cast<float>(static_cast<std::uint32_t>(raw));
    case DType::f64: return std::bit_cast<double>(raw);
    default: return Number(raw).as(dtype);
  }
}

inline bool is_finite(Number x) { return (x.bits & highest_of(DType::i64).bits) < Number(infinity).bits; }

inline void set_element(void* data, DType dtype, i64 position, Number value) {
  const auto single = static_cast<float>(value.real());
  const Number narrow(DType::u16, dtype == DType::f16 ? half(single).bits : bfloat16(single).bits);
  (is_narrow_float(dtype) ? narrow : value.as(dtype)).write(static_cast<std::byte*>(data) + position * bytes_of(dtype));
}

}  // namespace tinygrad::detail

// ---- tinygrad/engine/run.hpp ----

// Runs a Program on buffers.

#include <chrono>
#include <cstdio>
#include <memory>
#include <span>
#include <vector>

// ---- tinygrad/engine/prepared.hpp ----

// What a program has made of its steady inputs, such as packed weights: a cache keyed by their buffers and versions.

#include <memory>
#include <mutex>
#include <utility>
#include <vector>

// ---- tinygrad/engine/buffer.hpp ----

// Device memory: a pool that keeps freed blocks, as new pages cost twenty times what reading them does.

#include <algorithm>
#include <bit>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <utility>
#include <vector>

namespace tinygrad::detail {

class MemoryPool {
 public:
  struct Usage {
    i64 used = 0;
    i64 peak = 0;
    i64 allocations = 0;  ///< from the device
  };

  explicit MemoryPool(Device& device) : device_(device) {}

  void* take(i64 bytes) {
    const i64 size = block_size(bytes);
    const std::lock_guard lock(mutex_);
    std::vector<void*>& idle = idle_[size];
    void* block = idle.empty() ? allocate(size) : idle.back();
    if (!idle.empty()) {
      idle.pop_back();
      idle_bytes_ -= size;
    }
    usage_.used += bytes;
    usage_.peak = std::max(usage_.peak, usage_.used);
    most_ever_used_ = std::max(most_ever_used_, usage_.used);
    return block;
  }

  void give(void* block, i64 bytes) {
    const std::lock_guard lock(mutex_);
    idle_[block_size(bytes)].push_back(block);
    idle_bytes_ += block_size(bytes);
    usage_.used -= bytes;
  }

  Usage usage() {
    const std::lock_guard lock(mutex_);
    return usage_;
  }

  void reset_peak() {
    const std::lock_guard lock(mutex_);
    usage_.peak = usage_.used;
  }

 private:
  /// Sixteen sizes to each doubling.
  static i64 block_size(i64 bytes) {
    const auto step = static_cast<i64>(std::bit_floor(static_cast<u64>(bytes)) / 16);
    return round_up(std::max<i64>(bytes, 1), std::max<i64>(step, 64));
  }

  /// A repeating step stops getting here, so this is where blocks that no longer fit anything are let go.
  void* allocate(i64 size) {
    constexpr i64 always_kept = i64{64} << 20;
    if (idle_bytes_ > most_ever_used_ + always_kept) release_idle();
    void* block = device_.allocate(static_cast<std::size_t>(size));
    if (block == nullptr) {
      release_idle();
      block = device_.allocate(static_cast<std::size_t>(size));
    }
    if (block == nullptr)
      fail(device_.name(), "out of memory: cannot allocate ", size, " bytes with ", usage_.used, " in use");
    ++usage_.allocations;
    return block;
  }

  void release_idle() {
    for (auto& [size, blocks] : idle_) {
      for (void* block : blocks) device_.release(block, static_cast<std::size_t>(size));
      blocks.clear();
    }
    idle_bytes_ = 0;
  }

  Device& device_;
  std::mutex mutex_;
  std::unordered_map<i64, std::vector<void*>> idle_;
  i64 idle_bytes_ = 0;
  i64 most_ever_used_ = 0;
  Usage usage_;
};

/// The storage of a realized value.
class Buffer {
 public:
  Buffer(MemoryPool& pool, i64 size, const Ints& axis_order = {})
      : order(axis_order), pool_(&pool), memory_(pool.take(size)), bytes_(size) {}

  /// Memory that is someone else's, and is never written.
  Buffer(const void* memory, i64 size, const Ints& axis_order, std::shared_ptr<const void> owner, bool unchanging)
      : order(axis_order),
        may_change(!unchanging),
        memory_(const_cast<void*>(memory)),
        bytes_(size),
        owner_(std::move(owner)) {}

  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() {
    if (pool_ != nullptr) pool_->give(memory_, bytes_);
  }

  [[nodiscard]] Address address(i64 offset = 0) const { return {memory_, static_cast<std::size_t>(offset)}; }
  [[nodiscard]] i64 bytes() const { return bytes_; }
  [[nodiscard]] bool is_writable() const { return pool_ != nullptr; }

  Ints order;                   ///< of the axes in memory, outermost first
  u64 version = next_serial();  ///< new with each write in place, and shared with no other buffer
  bool may_change = false;      ///< behind the library's back, so no other value may share it

 private:
  MemoryPool* pool_ = nullptr;
  void* memory_;
  i64 bytes_;
  std::shared_ptr<const void> owner_;
};

using Bindings = std::vector<std::shared_ptr<Buffer>>;

}  // namespace tinygrad::detail

namespace tinygrad::detail {

class PreparedCache {
 public:
  /// Null unless it was made from these inputs as they are now.
  std::shared_ptr<Buffer> find(const Program& program, const Bindings& inputs) {
    const std::lock_guard lock(mutex_);
    for (std::size_t i = 0; contents_ && i < sources_.size(); ++i) {
      if (sources_[i] != item(inputs, program.steady_inputs[i])->version) contents_ = nullptr;
    }
    return contents_;
  }

  void keep(const Program& program, const Bindings& inputs, std::shared_ptr<Buffer> contents) {
    const std::lock_guard lock(mutex_);
    sources_.clear();
    for (const i64 position : program.steady_inputs) {
      if (item(inputs, position)->may_change) contents = nullptr;
      sources_.push_back(item(inputs, position)->version);
    }
    contents_ = std::move(contents);
  }

 private:
  std::mutex mutex_;
  std::vector<u64> sources_;  ///< the version of each steady input
  std::shared_ptr<Buffer> contents_;
};

}  // namespace tinygrad::detail

// ---- tinygrad/engine/state.hpp ----

// The engine's state: one for the process, never destroyed so that tensors may outlive `main`, and one for each thread.

#include <algorithm>
#include <atomic>
#include <cctype>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

// ---- tinygrad/base/settings.hpp ----

// The TINYGRAD_* environment variables, parsed and checked.

#include <charconv>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>

namespace tinygrad::detail {

struct Settings {
  std::string device = "CPU";  ///< TINYGRAD_DEVICE
  int debug = 0;               ///< TINYGRAD_DEBUG: how much to report on standard error
  bool noopt = false;          ///< TINYGRAD_NOOPT: plain loops
  bool winograd = true;        ///< TINYGRAD_WINOGRAD: 3x3 convolutions may take fewer products, and round differently
  int beam = 0;                ///< TINYGRAD_BEAM: how many tilings of each kernel a search keeps going
  bool check = false;          ///< TINYGRAD_CHECK: an index out of range throws
  int threads = 0;             ///< TINYGRAD_THREADS; 0 takes what the process may use
  std::string cache = {};      ///< TINYGRAD_CACHE: a folder, "0" for none, empty for the user's cache folder
  std::string compiler = {};   ///< TINYGRAD_CC: a C compiler to run in place of libclang
  std::string clang_module = {};      ///< TINYGRAD_CLANG_MODULE: where the libclang module is, if it has moved
  bool tf32 = false;                  ///< TINYGRAD_TF32: matrix units may round float32 operands to 11 bits
  std::string opencl_module = {};     ///< TINYGRAD_OPENCL_MODULE: where the OpenCL module is, if it has moved
  std::string cuda_library = {};      ///< TINYGRAD_CUDA_LIBRARY: the driver to load
  std::string nvrtc_library = {};     ///< TINYGRAD_NVRTC_LIBRARY: the CUDA compiler to load
  std::string metal_library = {};     ///< TINYGRAD_METAL_LIBRARY: one library in place of Apple's
  std::optional<Target> target = {};  ///< tiles as for another machine
};

inline std::string environment_text(const char* name, std::string_view fallback = "") {
  const char* text = std::getenv(name);
  return std::string(text == nullptr || *text == '\0' ? fallback : text);
}

inline int environment_number(const char* name, int most, std::string_view fallback = "0") {
  const std::string text = environment_text(name, fallback);
  const char* end = text.data() + text.size();
  int number = 0;
  const auto [stop, error] = std::from_chars(text.data(), end, number);
  if (error != std::errc{} || stop != end || number < 0 || number > most) {
    fail(name, "needs a whole number from 0 to ", most, ", got \"", text, "\"");
  }
  return number;
}

inline Settings settings_from_environment() {
  return {
      .device = environment_text("TINYGRAD_DEVICE", "CPU"),
      .debug = environment_number("TINYGRAD_DEBUG", 4),
      .noopt = environment_number("TINYGRAD_NOOPT", 1) == 1,
      .winograd = environment_number("TINYGRAD_WINOGRAD", 1, "1") == 1,
      .beam = environment_number("TINYGRAD_BEAM", 64),
      .check = environment_number("TINYGRAD_CHECK", 1) == 1,
      .threads = environment_number("TINYGRAD_THREADS", 1024),
      .cache = environment_text("TINYGRAD_CACHE"),
      .compiler = environment_text("TINYGRAD_CC"),
      .clang_module = environment_text("TINYGRAD_CLANG_MODULE"),
      .tf32 = environment_number("TINYGRAD_TF32", 1) == 1,
      .opencl_module = environment_text("TINYGRAD_OPENCL_MODULE"),
      .cuda_library = environment_text("TINYGRAD_CUDA_LIBRARY"),
      .nvrtc_library = environment_text("TINYGRAD_NVRTC_LIBRARY"),
      .metal_library = environment_text("TINYGRAD_METAL_LIBRARY"),
  };
}

}  // namespace tinygrad::detail

// ---- tinygrad/engine/timings.hpp ----

// What a Profile collects: time by kernel.

#include <algorithm>
#include <cstdio>
#include <mutex>
#include <string>
#include <vector>

namespace tinygrad::detail {

class Timings {
 public:
  struct Row {
    const CompiledKernel* kernel;
    i64 calls;
    double seconds;
  };

  static constexpr const char* heading = "        ms   calls  GFLOP/s     GB/s  kernel\n";

  static std::string format(const Row& row) {
    const double per_nanosecond = static_cast<double>(row.calls) / std::max(row.seconds * 1e9, 1.0);
    char figures[80];
    std::snprintf(figures, sizeof figures, "%10.3f %7lld %8.1f %8.1f  ", row.seconds * 1e3,
                  static_cast<long long>(row.calls), static_cast<double>(row.kernel->flops) * per_nanosecond,
                  static_cast<double>(row.kernel->bytes) * per_nanosecond);
    return figures + row.kernel->name + "\n";
  }

  /// Keeps the rows in order of falling time.
  void add(const CompiledKernel& kernel, double seconds) {
    const std::lock_guard lock(mutex_);
    auto row = std::find_if(rows_.begin(), rows_.end(), [&](const Row& other) { return other.kernel == &kernel; });
    if (row == rows_.end()) row = rows_.insert(row, {&kernel, 0, 0});
    ++row->calls;
    row->seconds += seconds;
    for (; row != rows_.begin() && row[-1].seconds < row->seconds; --row) std::swap(row[-1], *row);
  }

  [[nodiscard]] std::string table() const {
    const std::lock_guard lock(mutex_);
    std::string text = heading;
    for (const Row& row : rows_) text += format(row);
    return text;
  }

 private:
  mutable std::mutex mutex_;
  std::vector<Row> rows_;
};

}  // namespace tinygrad::detail

// ---- tinygrad/runtime/cpu/cpu_device.hpp ----

// The CPU backend: host memory, kernels compiled from C, and a thread pool. Every call finishes before it returns.

#include <cstdio>
#include <cstring>
#include <span>
#include <string>
#include <vector>

// ---- tinygrad/runtime/cpu/cpu_count.hpp ----

// How many threads are worth running: the CPUs in the process's affinity mask, capped by its cgroup quota.

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <limits>
#include <string>
#include <string_view>

// ---- tinygrad/runtime/files.hpp ----

// Files through POSIX calls: <filesystem> and <fstream> would add a second to every header-only build.

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <string>
#include <string_view>

namespace tinygrad::detail {

/// Owns a descriptor. One that failed to open is false, reads as empty and refuses writes.
class OpenFile {
 public:
  /// A relative `path` starts at `folder`. New files are private, and no child process inherits the descriptor.
  OpenFile(const std::string& path, int flags, int folder = AT_FDCWD)
      : descriptor_(::openat(folder, path.c_str(), flags | O_CLOEXEC, 0600)) {}
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() {
    if (*this) ::close(descriptor_);
  }

  explicit operator bool() const { return descriptor_ >= 0; }
  [[nodiscard]] int descriptor() const { return descriptor_; }

  /// Everything up to the end or the first error.
  [[nodiscard]] TINYGRAD_OUTLINE std::string read_all() const {
    std::string bytes;
    char block[16384];
    while (true) {
      const ssize_t count = ::read(descriptor_, block, sizeof block);
      if (count < 0 && errno == EINTR) continue;
      if (count <= 0) return bytes;
      bytes.append(block, static_cast<std::size_t>(count));
    }
  }

  [[nodiscard]] bool write_all(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
      if (count < 0 && errno == EINTR) continue;
      if (count <= 0) return false;
      bytes.remove_prefix(static_cast<std::size_t>(count));
    }
    return static_cast<bool>(*this);
  }

 private:
  int descriptor_;
};

/// Empty if the file cannot be read.
TINYGRAD_OUTLINE inline std::string file_contents(const std::string& path) {
  return OpenFile(path, O_RDONLY).read_all();
}

/// Removes from `text` everything up to and including the first `separator`, and returns it without the separator.
inline std::string_view take_field(std::string_view& text, char separator) {
  const std::string_view field = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(field.size() + 1, text.size()));
  return field;
}

/// The number that `text` starts with, or 0.
TINYGRAD_OUTLINE inline i64 leading_number(std::string_view text) {
  i64 number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

}  // namespace tinygrad::detail

namespace tinygrad::detail {

inline constexpr i64 no_cpu_quota = std::numeric_limits<i64>::max();

/// The CPUs, rounded up, that one cgroup folder of either version allows. "max" and -1 both mean no limit.
inline i64 cgroup_folder_quota(const std::string& folder) {
  std::string limit = file_contents(folder + "/cpu.max");
  if (limit.empty()) {
    limit = text_of(file_contents(folder + "/cpu.cfs_quota_us"), ' ', file_contents(folder + "/cpu.cfs_period_us"));
  }
  std::string_view fields = limit;
  const i64 quota = leading_number(take_field(fields, ' '));
  const i64 period = leading_number(fields);
  return quota > 0 && period > 0 ? (quota - 1) / period + 1 : no_cpu_quota;
}

inline bool lists_cpu_controller(std::string_view controllers) {
  while (!controllers.empty()) {
    if (take_field(controllers, ',') == "cpu") return true;
  }
  return false;
}

/// The tightest quota on the groups in `membership`, the text of /proc/self/cgroup, and on their ancestors.
/// Visiting ancestors also serves containers, which see their own group at the mount point.
inline i64 cgroup_quota(std::string_view membership, std::string_view mount_point) {
  i64 cpus = no_cpu_quota;
  while (!membership.empty()) {
    std::string_view line = take_field(membership, '\n');  // id:controllers:path; version 2 names no controllers
    take_field(line, ':');
    const std::string_view controllers = take_field(line, ':');
    if (!controllers.empty() && !lists_cpu_controller(controllers)) continue;
    std::string folder = text_of(mount_point, '/', controllers);
    while (!line.empty()) {
      folder += text_of('/', take_field(line, '/'));
      cpus = std::min(cpus, cgroup_folder_quota(folder));
    }
  }
  return cpus;
}

inline i64 cpus_in_affinity_mask() {
  cpu_set_t mask[8];  // room for 8192 CPUs, the most that Linux supports
  if (::sched_getaffinity(0, sizeof mask, mask) == 0) return CPU_COUNT_S(sizeof mask, mask);
  return std::max<i64>(::sysconf(_SC_NPROCESSORS_ONLN), 1);
}

inline int usable_cpus() {
  const i64 quota = cgroup_quota(file_contents("/proc/self/cgroup"), "/sys/fs/cgroup");
  return static_cast<int>(std::min(cpus_in_affinity_mask(), quota));
}

}  // namespace tinygrad::detail

// ---- tinygrad/runtime/cpu/host.hpp ----

// The processor that this program runs on: what tiling may assume, and the compiler flags that make it true.

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#else
#error "tinygrad.hpp supports x86-64 and AArch64"
#endif

#include <string>
#include <string_view>

namespace tinygrad::detail {

struct HostCpu {
  std::string_view vector_unit;
  std::string_view flags;  ///< separated by spaces
  Target target;
  std::string identity;  ///< what "native" means here, since machines may share a cache folder
};

#if defined(__x86_64__)

inline std::string host_identity() {
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  std::string identity = "x86-64";
  // Vendor; model and features; newer features; their continuation; AMD's features.
  constexpr unsigned queries[][2] = {{0, 0}, {1, 0}, {7, 0}, {7, 1}, {0x80000001, 0}};
  for (const auto& [leaf, subleaf] : queries) {
    if (__get_cpuid_count(leaf, subleaf, &eax, &ebx, &ecx, &edx) == 0) continue;
    if (leaf == 1) ebx = 0;  // the number of the core that answered
    identity += text_of(' ', eax, '.', ebx, '.', ecx, '.', edx);
  }
  return identity;
}

// The flags after -march=native overrule a compiler that sees another processor than we do, as it does under Valgrind.
inline HostCpu host_instruction_set() {
  __builtin_cpu_init();
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
  if (avx512) {
    // Without the preference, compilers split 64-byte vectors in two on Intel cores, and tiles spill.
    return {"AVX-512",
            "-march=native -mfma -mavx512f -mavx512vl -mavx512bw -mavx512dq -mprefer-vector-width=512",
            {.vector_bytes = 64, .vector_registers = 32, .has_fma = true},
            host_identity()};
  }
  if (avx2) {
    return {"AVX2", "-march=native -mavx2 -mfma -mno-avx512f", {.vector_bytes = 32, .has_fma = true}, host_identity()};
  }
  return {"SSE2", "-march=native -mno-avx", {}, host_identity()};
}

#else

inline std::string host_identity() {
  const std::string model = file_contents("/sys/devices/system/cpu/cpu0/regs/identification/midr_el1");
  return text_of("aarch64 ", ::getauxval(AT_HWCAP), ' ', ::getauxval(AT_HWCAP2), ' ', model);
}

inline HostCpu host_instruction_set() {
  return {"NEON", "-mcpu=native", {.vector_registers = 32, .has_fma = true, .l1_ways = 4}, host_identity()};
}

#endif

/// Takes the sizes from a folder laid out as Linux describes a core's caches. What is missing keeps its value.
inline void read_cache_sizes(const std::string& folder, Target& target) {
  for (int index = 0;; ++index) {
    const auto property = [&](std::string_view name) {
      return file_contents(text_of(folder, "/index", index, '/', name));
    };
    const i64 level = leading_number(property("level"));
    if (level == 0) return;
    const i64 bytes = leading_number(property("size")) << 10;
    if (bytes <= 0 || property("type").starts_with("Instruction")) continue;
    if (level == 2) target.l2_bytes = bytes;
    if (level != 1) continue;
    target.l1_bytes = bytes;
    const i64 ways = leading_number(property("ways_of_associativity"));
    if (ways > 0) target.l1_ways = static_cast<int>(ways);
  }
}

inline HostCpu detect_host_cpu() {
  HostCpu host = host_instruction_set();
  // Always the first core: where cores differ, asking the current one would change tiles, and so bits, between runs.
  read_cache_sizes("/sys/devices/system/cpu/cpu0/cache", host.target);
  return host;
}

}  // namespace tinygrad::detail

// ---- tinygrad/runtime/cpu/host_memory.hpp ----

// Host memory: blocks for tensors, and whole pages for code and scratch.

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdlib>

namespace tinygrad::detail {

inline constexpr std::size_t cache_line_bytes = 64;
inline constexpr std::size_t huge_page_bytes = std::size_t{2} << 20;

constexpr std::size_t aligned_size(std::size_t bytes, std::size_t alignment) {
  return (bytes + alignment - 1) / alignment * alignment;
}

inline std::size_t whole_pages(std::size_t bytes) {
  return aligned_size(bytes, static_cast<std::size_t>(::sysconf(_SC_PAGESIZE)));
}

/// Zero-filled and writable; null when there is no room.
inline char* map_pages(std::size_t bytes) {
  void* pages = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return pages == MAP_FAILED ? nullptr : static_cast<char*>(pages);
}

/// Owns zero-filled pages.
class MappedPages {
 public:
  explicit MappedPages(std::size_t bytes) : data_(map_pages(bytes)), bytes_(bytes) {
    if (data_ == nullptr) fail("CPU", "out of memory: needs ", bytes, " bytes");
  }
  MappedPages(const MappedPages&) = delete;
  MappedPages& operator=(const MappedPages&) = delete;
  ~MappedPages() { ::munmap(data_, bytes_); }

  [[nodiscard]] char* data() const { return data_; }

 private:
  char* data_;
  std::size_t bytes_;
};

/// The system backs only aligned ranges with huge pages, so this maps more than it needs and cuts off both ends.
inline void* map_huge_pages(std::size_t bytes) {
  const std::size_t kept = whole_pages(bytes);
  char* const pages = map_pages(kept + huge_page_bytes);
  if (pages == nullptr) return nullptr;
  const auto start = reinterpret_cast<std::uintptr_t>(pages);
  const std::size_t lead = aligned_size(start, huge_page_bytes) - start;
  if (lead != 0) ::munmap(pages, lead);
  ::munmap(pages + lead + kept, huge_page_bytes - lead);
  ::madvise(pages + lead, kept, MADV_HUGEPAGE);
  return pages + lead;
}

/// Blocks that all began on a huge page would compete for the same cache sets, so they start at staggered offsets.
inline constexpr std::size_t stagger_steps = 16;
inline constexpr std::size_t stagger_bytes = 4096 + 5 * cache_line_bytes;

/// Aligned to a cache line; null when there is no room.
inline void* allocate_host_block(std::size_t bytes) {
  if (bytes > PTRDIFF_MAX) return nullptr;
  if (bytes >= huge_page_bytes) {
    static std::atomic<std::size_t> blocks{0};
    char* const pages = static_cast<char*>(map_huge_pages(bytes + stagger_steps * stagger_bytes));
    return pages == nullptr ? nullptr : pages + blocks++ % stagger_steps * stagger_bytes;
  }
  return std::aligned_alloc(cache_line_bytes, aligned_size(bytes == 0 ? 1 : bytes, cache_line_bytes));
}

inline void release_host_block(void* block, std::size_t bytes) noexcept {
  if (block == nullptr) return;
  if (bytes >= huge_page_bytes) {
    ::munmap(static_cast<char*>(block) - reinterpret_cast<std::uintptr_t>(block) % huge_page_bytes,
             bytes + stagger_steps * stagger_bytes);
  } else {
    std::free(block);
  }
}

}  // namespace tinygrad::detail

// ---- tinygrad/runtime/cpu/kernel_builder.hpp ----

// C sources in, callable functions out: from the disk cache where it can, else compiled in parallel.

#include <exception>
#include <forward_list>
#include <mutex>
#include <span>
#include <string>
#include <vector>

// ---- tinygrad/runtime/cpu/compiler_choice.hpp ----

// Which compiler builds the kernels: the one the user named, else libclang, else the first found on PATH.

#include <cstdio>
#include <mutex>
#include <optional>
#include <string>

// ---- tinygrad/runtime/cpu/c_compiler.hpp ----

// What every way of compiling C provides, and the flags that all of them are given.

#include <sys/stat.h>

#include <string>
#include <string_view>
#include <vector>

namespace tinygrad::detail {

/// Understood by GCC and Clang alike, so nobody has to run `cc` to learn which it is. `char` is unsigned
/// everywhere, as on AArch64, so that a kernel which depends on its sign fails on any machine.
inline constexpr std::string_view kernel_flags =
    "-std=gnu11 -O2 -fno-unroll-loops -fno-math-errno -fno-trapping-math -fno-strict-aliasing -ffp-contract=off -fPIC "
    "-fvisibility=hidden -fno-common -fno-stack-protector -fno-asynchronous-unwind-tables -fno-unwind-tables "
    "-funsigned-char -Werror=implicit-function-declaration";

/// Gives Clang -ffp-contract=on: it fuses a multiply and an add only within one expression, where the renderer asks
/// for it. GCC would fuse across statements, and differently from one loop to the next, so there it stays off.
inline constexpr std::string_view kernel_prelude =
    "#ifdef __clang__\n"
    "#pragma STDC FP_CONTRACT ON\n"
    "#endif\n"
    "#line 1 \"kernel.c\"\n";

struct CompilerOutput {
  std::string object;  ///< empty after a failure
  std::string log;
};

class CCompiler {
 public:
  CCompiler() = default;
  CCompiler(const CCompiler&) = delete;
  CCompiler& operator=(const CCompiler&) = delete;
  virtual ~CCompiler() = default;

  /// For people.
  [[nodiscard]] virtual std::string name() const = 0;

  /// For cache keys: changes when the compiler does, and is found without starting it.
  [[nodiscard]] virtual std::string identity() const = 0;

  /// Makes the compiler ready, which `compile` needs. Returns why it cannot be used, or nothing if it can.
  virtual std::string start() = 0;

  /// `flags` are separated by spaces. May be called from several threads at once.
  [[nodiscard]] virtual CompilerOutput compile(const std::string& source, std::string_view flags) const = 0;
};

/// Path, size and time of last change; empty if there is no such file.
inline std::string file_identity(const std::string& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return {};
  return text_of(path, ' ', status.st_size, ' ', status.st_mtime);
}

/// A command line, as C functions take it.
class ArgumentList {
 public:
  TINYGRAD_OUTLINE void add(std::string_view word) { (words_ += word) += '\0'; }

  void add_each(std::string_view words) {
    while (!words.empty()) add(take_field(words, ' '));
  }

  /// Ends with a null pointer, and is valid until the list changes.
  [[nodiscard]] std::vector<char*> pointers() {
    std::vector<char*> starts;
    for (std::size_t at = 0; at < words_.size(); at = words_.find('\0', at) + 1) starts.push_back(&words_[at]);
    starts.push_back(nullptr);
    return starts;
  }

 private:
  std::string words_;
};

}  // namespace tinygrad::detail

// ---- tinygrad/runtime/cpu/libclang_compiler.hpp ----

// Compiles in process, through the module that CMake builds from cmake/clang_module/.

#include <dlfcn.h>

#include <mutex>
#include <string>
#include <string_view>
#include <utility>

// ---- tinygrad/runtime/cpu/clang_module_abi.hpp ----

// The functions of the libclang module. No C++ type and no allocation crosses them, so the module may be built
// with other flags than the program.

#include <cstddef>

extern "C" {

/// Receives bytes that are valid only during the call.
using TinygradClangSink = void (*)(void* context, const char* bytes, std::size_t size);

/// Compiles C with a null-terminated list of driver flags. Sends the diagnostics to `sink` with `log`, and on success
/// the relocatable object with `object`. Thread-safe.
__attribute__((visibility("default"))) void tinygrad_clang_compile_v1(const char* source, const char* const* flags,
                                                                      TinygradClangSink sink, void* object, void* log);

/// False once the exit of the process has destroyed LLVM's static objects.
__attribute__((visibility("default"))) bool tinygrad_clang_is_alive_v1();
}

namespace tinygrad::detail {

class LibclangCompiler final : public CCompiler {
 public:
  explicit LibclangCompiler(std::string module_path) : path_(std::move(module_path)) {}

  [[nodiscard]] std::string name() const override { return text_of("libclang (", path_, ')'); }
  [[nodiscard]] std::string identity() const override { return file_identity(path_); }

  /// Opening LLVM costs 30 ms and 60 MB. It is never closed, which it would not survive.
  std::string start() override {
    // A static destructor of the program's may need a kernel after LLVM's have run.
    if (is_open()) return is_alive_() ? "" : "the process is exiting";
    // The module would bind to the symbols of that other version, and crash.
    if (::dlsym(RTLD_DEFAULT, "LLVMContextCreate") != nullptr) return "the program holds another copy of LLVM";
    const std::string path = path_.starts_with('/') ? path_ : "./" + path_;  // or dlopen would search for it
    if (void* const module = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
      compile_ = reinterpret_cast<decltype(compile_)>(::dlsym(module, "tinygrad_clang_compile_v1"));
      is_alive_ = reinterpret_cast<decltype(is_alive_)>(::dlsym(module, "tinygrad_clang_is_alive_v1"));
    }
    if (is_open()) return {};
    const char* const reason = ::dlerror();
    return reason == nullptr ? "it cannot be loaded" : reason;
  }

  [[nodiscard]] CompilerOutput compile(const std::string& source, std::string_view flags) const override {
    ArgumentList arguments;
    arguments.add_each(flags);
    // ThreadSanitizer cannot see LLVM's own atomics, and would report races between parallel compilations.
    std::unique_lock turn(one_at_a_time_, std::defer_lock);
    if (::dlsym(RTLD_DEFAULT, "__tsan_init") != nullptr) turn.lock();
    CompilerOutput output;
    compile_(source.c_str(), arguments.pointers().data(), &receive, &output.object, &output.log);
    return output;
  }

 private:
  [[nodiscard]] bool is_open() const { return compile_ != nullptr && is_alive_ != nullptr; }

  static void receive(void* text, const char* bytes, std::size_t size) {
    static_cast<std::string*>(text)->assign(bytes, size);
  }

  std::string path_;
  decltype(&tinygrad_clang_compile_v1) compile_ = nullptr;
  decltype(&tinygrad_clang_is_alive_v1) is_alive_ = nullptr;
  mutable std::mutex one_at_a_time_;
};

}  // namespace tinygrad::detail

// ---- tinygrad/runtime/cpu/spawned_compiler.hpp ----

// Compiles by running clang or gcc as a child process. No shell is involved, so a path may hold any character.

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>

namespace tinygrad::detail {

inline bool is_executable_file(const std::string& path) {
  return !file_identity(path).empty() && ::access(path.c_str(), X_OK) == 0;
}

/// The path of `program`, looked up on PATH unless it holds a slash; empty if there is none.
inline std::string find_program(const std::string& program) {
  if (program.find('/') != std::string::npos) return is_executable_file(program) ? program : "";
  const std::string search_path = environment_text("PATH");
  for (std::string_view folders = search_path; !folders.empty();) {
    const std::string_view folder = take_field(folders, ':');
    std::string path = text_of(folder, '/', program);
    if (!folder.empty() && is_executable_file(path)) return path;
  }
  return {};
}

/// Runs a program with all its output going to the file `log`. Returns how it failed, or nothing if it did not.
inline std::string run_program(ArgumentList& command, const std::string& log) {
  const std::vector<char*> words = command.pointers();
  posix_spawn_file_actions_t files;
  ::posix_spawn_file_actions_init(&files);
  ::posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  ::posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  ::posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);

  // Pool workers block signals, and a child that inherited their mask would outlive Ctrl-C.
  sigset_t no_signals;
  sigemptyset(&no_signals);
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setsigmask(&attributes, &no_signals);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

  pid_t child = 0;
  const int error = ::posix_spawn(&child, words[0], &files, &attributes, words.data(), environ);
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&files);
  if (error != 0) return text_of("it could not be started: ", std::strerror(error));

  // If the program ignores SIGCHLD, this waits but gets no status, and the caller goes by the output alone.
  int status = 0;
  while (::waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  if (WIFSIGNALED(status)) return text_of("it was killed by signal ", WTERMSIG(status));
  return WEXITSTATUS(status) == 0 ? "" : text_of("it exited with status ", WEXITSTATUS(status));
}

/// The files of one compilation, in a private temporary folder.
struct CompilationFiles {
  std::string folder = create_folder();
  std::string source = folder + "/kernel.c";
  std::string object = folder + "/kernel.o";
  std::string log = folder + "/log";

  CompilationFiles() = default;
  CompilationFiles(const CompilationFiles&) = delete;
  CompilationFiles& operator=(const CompilationFiles&) = delete;
  ~CompilationFiles() {
    for (const std::string* file : {&source, &object, &log}) ::unlink(file->c_str());
    ::rmdir(folder.c_str());
  }

 private:
  static std::string create_folder() {
    const std::string parent = environment_text("TMPDIR", "/tmp");
    std::string path = parent + "/tinygrad-XXXXXX";
    if (::mkdtemp(path.data()) == nullptr) fail("TMPDIR", "cannot create a folder in ", parent);
    return path;
  }
};

class SpawnedCompiler final : public CCompiler {
 public:
  explicit SpawnedCompiler(std::string program_path) : path_(std::move(program_path)) {}

  [[nodiscard]] std::string name() const override { return path_; }
  [[nodiscard]] std::string identity() const override { return file_identity(path_); }
  std::string start() override { return {}; }

  [[nodiscard]] CompilerOutput compile(const std::string& source, std::string_view flags) const override {
    const CompilationFiles files;
    if (!OpenFile(files.source, O_WRONLY | O_CREAT).write_all(source)) fail("TMPDIR", "cannot write ", files.source);
    ArgumentList command;
    command.add(path_);
    command.add_each(flags);
    command.add("-c");
    command.add(files.source);
    command.add("-o");
    command.add(files.object);
    const std::string failure = run_program(command, files.log);
    return {.object = failure.empty() ? file_contents(files.object) : "", .log = file_contents(files.log) + failure};
  }

 private:
  std::string path_;
};

}  // namespace tinygrad::detail

namespace tinygrad::detail {

/// Thread-safe. It chooses at first use, so a program that compiles nothing needs no compiler.
class CompilerChoice {
 public:
  explicit CompilerChoice(const Settings& settings) : named_(settings.compiler), report_(settings.debug >= 1) {
    std::string module_path = settings.clang_module;
#ifdef TINYGRAD_CLANG_MODULE
    if (module_path.empty()) module_path = TINYGRAD_CLANG_MODULE;
#endif
    if (named_.empty() && !module_path.empty()) libclang_.emplace(module_path);
  }

  /// The compiler whose cached kernels to look for. Nothing is loaded or run.
  const CCompiler& preferred() {
    const std::lock_guard lock(mutex_);
    return choose();
  }

  /// A compiler that is ready to run: the preferred one, unless that fails to start.
  const CCompiler& started() {
    const std::lock_guard lock(mutex_);
    const std::string obstacle = choose().start();
    if (!obstacle.empty()) give_up_libclang(obstacle);
    return choose();
  }

 private:
  CCompiler& choose() {
    if (chosen_ != nullptr) return *chosen_;
    if (libclang_ && libclang_->identity().empty()) give_up_libclang("there is no such file");
    if (libclang_ && libclang_problem_.empty()) {
      chosen_ = &*libclang_;
    } else {
      chosen_ = &spawned_.emplace(program_to_spawn());
    }
    if (report_) std::fprintf(stderr, "tinygrad: compiler: %s%s\n", chosen_->name().c_str(), libclang_problem_.c_str());
    return *chosen_;
  }

  void give_up_libclang(const std::string& reason) {
    if (libclang_) libclang_problem_ = text_of("; ", libclang_->name(), " is not usable: ", reason);
    chosen_ = nullptr;
  }

  [[nodiscard]] std::string program_to_spawn() const {
    if (!named_.empty()) {
      std::string path = find_program(named_);
      if (path.empty()) fail("TINYGRAD_CC", "needs the name or path of a C compiler, got \"", named_, "\"");
      return path;
    }
    for (const char* program : {"clang", "cc", "gcc"}) {
      if (std::string path = find_program(program); !path.empty()) return path;
    }
    fail("CPU", "kernels need a C compiler, and PATH has no clang, cc or gcc", libclang_problem_,
         ". Install one (on Debian: apt install clang), name one in TINYGRAD_CC, or build with CMake after installing "
         "libclang (on Debian: apt install libclang-dev libclang-cpp-dev llvm-dev)");
  }

  std::string named_;
  bool report_;
  std::mutex mutex_;
  std::optional<LibclangCompiler> libclang_;
  std::optional<SpawnedCompiler> spawned_;
  std::string libclang_problem_;
  CCompiler* chosen_ = nullptr;
};

}  // namespace tinygrad::detail

// ---- tinygrad/runtime/cpu/elf_loader.hpp ----

// Turns a relocatable object into executable memory. It needs no linker and no LLVM, so a warm cache starts neither.

#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <new>
#include <string>
#include <string_view>
#include <vector>

// ---- tinygrad/runtime/cpu/elf_file.hpp ----

// Reads the tables of a relocatable ELF object, checking every offset against the file's size.

#include <elf.h>

#include <cstring>
#include <string_view>

namespace tinygrad::detail {

/// A view: the bytes must outlive it.
class ElfFile {
 public:
  explicit ElfFile(std::string_view bytes) : bytes_(bytes), header_(row<Elf64_Ehdr>(bytes, 0)) {
#if defined(__x86_64__)
    constexpr int machine = EM_X86_64;
#else
    constexpr int machine = EM_AARCH64;
#endif
    if (!bytes.starts_with(ELFMAG) || header_.e_ident[EI_CLASS] != ELFCLASS64 || header_.e_type != ET_REL ||
        header_.e_machine != machine) {
      fail("kernel loader", "needs a relocatable ELF object for this processor");
    }
    for (std::size_t index = 0; index < section_count(); ++index) {
      if (section(index).sh_type != SHT_SYMTAB) continue;
      symbols_ = contents(section(index));
      names_ = contents(section(section(index).sh_link));
    }
    if (symbols_.empty()) fail("kernel loader", "the object has no symbols");
  }

  /// Entry `index` of a table of `Row`.
  template <class Row>
  static Row row(std::string_view table, std::size_t index) {
    Row value;
    std::memcpy(&value, part(table, index * sizeof value, sizeof value).data(), sizeof value);
    return value;
  }

  [[nodiscard]] std::size_t section_count() const { return header_.e_shnum; }
  [[nodiscard]] Elf64_Shdr section(std::size_t index) const {
    return row<Elf64_Shdr>(part(bytes_, header_.e_shoff, section_count() * sizeof(Elf64_Shdr)), index);
  }
  [[nodiscard]] std::string_view contents(const Elf64_Shdr& of) const { return part(bytes_, of.sh_offset, of.sh_size); }

  [[nodiscard]] std::size_t symbol_count() const { return symbols_.size() / sizeof(Elf64_Sym); }
  [[nodiscard]] Elf64_Sym symbol(std::size_t index) const { return row<Elf64_Sym>(symbols_, index); }
  [[nodiscard]] std::string_view name(const Elf64_Sym& of) const {
    return part(names_, of.st_name, names_.find('\0', of.st_name) - of.st_name);
  }

 private:
  TINYGRAD_OUTLINE static std::string_view part(std::string_view whole, std::size_t offset, std::size_t size) {
    if (offset > whole.size() || size > whole.size() - offset) fail("kernel loader", "the object is cut off");
    return whole.substr(offset, size);
  }

  std::string_view bytes_;
  Elf64_Ehdr header_;
  std::string_view symbols_;
  std::string_view names_;
};

}  // namespace tinygrad::detail

// ---- tinygrad/runtime/cpu/elf_relocation.hpp ----

// What the loader must know about a processor: how an address is written into an instruction, and how to jump far.

#include <elf.h>

#include <cstdint>
#include <cstring>

namespace tinygrad::detail {

/// Every symbol that needs one gets a trampoline. System libraries lie beyond the range of a branch, so calls go
/// through `jump`, while `address` doubles as the symbol's entry in the global offset table.
struct Trampoline {
#if defined(__x86_64__)
  std::uint8_t jump[8] = {0xff, 0x25, 2, 0, 0, 0, 0xcc, 0xcc};  // jmp *2(%rip)
#else
  std::uint32_t jump[2] = {0x58000050, 0xd61f0200};  // ldr x16, .+8; br x16
#endif
  const void* address = nullptr;
};

// The two architectures number their relocations apart, so one switch serves both.
inline bool is_branch_relocation(std::uint32_t type) {
  return type == R_X86_64_PLT32 || type == R_AARCH64_CALL26 || type == R_AARCH64_JUMP26;
}

inline bool is_got_relocation(std::uint32_t type) {
  return type == R_X86_64_GOTPCREL || type == R_X86_64_GOTPCRELX || type == R_X86_64_REX_GOTPCRELX ||
         type == R_AARCH64_ADR_GOT_PAGE || type == R_AARCH64_LD64_GOT_LO12_NC;
}

inline std::size_t relocation_bytes(std::uint32_t type) {
  return type == R_X86_64_64 || type == R_AARCH64_ABS64 ? 8 : 4;
}

/// Replaces `width` bits of the 32-bit word at `place`, from bit `shift` up, with the low bits of `value`.
TINYGRAD_OUTLINE inline void patch_bits(char* place, int shift, int width, i64 value) {
  std::uint32_t word = 0;
  std::memcpy(&word, place, sizeof word);
  const u64 mask = ((u64{1} << width) - 1) << shift;
  word = static_cast<std::uint32_t>((word & ~mask) | ((static_cast<u64>(value) << shift) & mask));
  std::memcpy(place, &word, sizeof word);
}

TINYGRAD_OUTLINE inline void patch_distance(char* place, int shift, int width, i64 distance) {
  const i64 reach = i64{1} << (width - 1);
  if (distance < -reach || distance >= reach) fail("kernel loader", "a reference does not fit in ", width, " bits");
  patch_bits(place, shift, width, distance);
}

/// Makes the instruction or pointer at `place` refer to the address `target`.
inline void apply_relocation(std::uint32_t type, char* place, i64 target) {
  const auto origin = reinterpret_cast<i64>(place);
  const i64 distance = target - origin;
  const i64 pages = (target >> 12) - (origin >> 12);
  const i64 within_page = target & 0xfff;
  switch (type) {
    case R_X86_64_64:
    case R_AARCH64_ABS64: std::memcpy(place, &target, sizeof target); return;
    case R_X86_64_PC32:
    case R_X86_64_PLT32:
    case R_X86_64_GOTPCREL:
    case R_X86_64_GOTPCRELX:
    case R_X86_64_REX_GOTPCRELX:
    case R_AARCH64_PREL32: return patch_distance(place, 0, 32, distance);
    case R_AARCH64_CALL26:
    case R_AARCH64_JUMP26: return patch_distance(place, 0, 26, distance >> 2);
    case R_AARCH64_CONDBR19:
    case R_AARCH64_LD_PREL_LO19: return patch_distance(place, 5, 19, distance >> 2);
    case R_AARCH64_ADR_PREL_PG_HI21:
    case R_AARCH64_ADR_GOT_PAGE:
      patch_bits(place, 29, 2, pages);
      patch_distance(place, 5, 19, pages >> 2);
      return;
    case R_AARCH64_ADD_ABS_LO12_NC:
    case R_AARCH64_LDST8_ABS_LO12_NC: return patch_bits(place, 10, 12, within_page);
    case R_AARCH64_LDST16_ABS_LO12_NC: return patch_bits(place, 10, 12, within_page >> 1);
    case R_AARCH64_LDST32_ABS_LO12_NC: return patch_bits(place, 10, 12, within_page >> 2);
    case R_AARCH64_LDST64_ABS_LO12_NC:
    case R_AARCH64_LD64_GOT_LO12_NC: return patch_bits(place, 10, 12, within_page >> 3);
    case R_AARCH64_LDST128_ABS_LO12_NC: return patch_bits(place, 10, 12, within_page >> 4);
    default: fail("kernel loader", "unsupported relocation type ", type);
  }
}

}  // namespace tinygrad::detail

namespace tinygrad::detail {

/// Finds what kernels call: libm, libc behind it, and the compiler's support routines. The program may have linked
/// none of them, so they are opened here, and stay open.
inline const void* system_symbol(const std::string& name) {
  for (const char* library : {"libm.so.6", "libgcc_s.so.1"}) {
    void* const handle = ::dlopen(library, RTLD_NOW | RTLD_LOCAL);
    if (handle == nullptr) continue;
    if (const void* address = ::dlsym(handle, name.c_str())) return address;
  }
  if (const void* address = ::dlsym(RTLD_DEFAULT, name.c_str())) return address;
  fail("kernel loader", "the kernel uses \"", name, "\", which no system library defines");
}

/// Where each section goes: trampolines, code and constants first, then writable data on pages of its own.
struct ObjectLayout {
  static constexpr std::size_t not_loaded = SIZE_MAX;

  std::vector<std::size_t> section_offsets;
  std::size_t executable_bytes = 0;
  std::size_t bytes = 0;

  explicit ObjectLayout(const ElfFile& file)
      : section_offsets(file.section_count(), not_loaded), bytes(file.symbol_count() * sizeof(Trampoline)) {
    append_sections(file, SHF_ALLOC);
    executable_bytes = bytes = whole_pages(bytes);
    append_sections(file, SHF_ALLOC | SHF_WRITE);
  }

 private:
  void append_sections(const ElfFile& file, u64 access) {
    for (std::size_t index = 0; index < file.section_count(); ++index) {
      const Elf64_Shdr section = file.section(index);
      if ((section.sh_flags & (SHF_ALLOC | SHF_WRITE)) != access) continue;
      section_offsets[index] = aligned_size(bytes, std::max<std::size_t>(section.sh_addralign, 1));
      bytes = section_offsets[index] + section.sh_size;
    }
  }
};

/// Owns the memory that the object's functions run from.
class LoadedObject {
 public:
  explicit LoadedObject(const ElfFile& file) : layout_(file), image_(layout_.bytes) {
    for (std::size_t index = 0; index < file.section_count(); ++index) copy_section(file, index);
    for (std::size_t index = 0; index < file.section_count(); ++index) relocate(file, file.section(index));
    if (::mprotect(image_.data(), layout_.executable_bytes, PROT_READ | PROT_EXEC) != 0) {
      fail("kernel loader", "the system does not let this process make memory executable");
    }
    __builtin___clear_cache(image_.data(), image_.data() + layout_.executable_bytes);
  }

  /// `file` is the one that was loaded.
  [[nodiscard]] const void* function(const ElfFile& file, std::string_view name) const {
    for (std::size_t index = 0; index < file.symbol_count(); ++index) {
      const Elf64_Sym symbol = file.symbol(index);
      if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && file.name(symbol) == name) return address_of(file, symbol);
    }
    fail("kernel loader", "the object has no function \"", name, "\"");
  }

 private:
  [[nodiscard]] bool is_loaded(std::size_t section) const {
    return section < layout_.section_offsets.size() && layout_.section_offsets[section] != ObjectLayout::not_loaded;
  }

  [[nodiscard]] char* start_of(std::size_t section) const { return image_.data() + layout_.section_offsets[section]; }

  [[nodiscard]] const void* address_of(const ElfFile& file, const Elf64_Sym& symbol) const {
    if (symbol.st_shndx == SHN_UNDEF) return system_symbol(std::string(file.name(symbol)));
    if (!is_loaded(symbol.st_shndx)) fail("kernel loader", "\"", file.name(symbol), "\" is in no loadable section");
    return start_of(symbol.st_shndx) + symbol.st_value;
  }

  void copy_section(const ElfFile& file, std::size_t index) {
    const Elf64_Shdr section = file.section(index);
    if (!is_loaded(index) || section.sh_type == SHT_NOBITS) return;  // fresh pages already hold zeros
    std::memcpy(start_of(index), file.contents(section).data(), section.sh_size);
  }

  /// The address that a relocation refers to, before its addend: a symbol, or a part of that symbol's trampoline.
  const void* referent(const ElfFile& file, std::uint32_t type, std::size_t symbol_index) {
    const Elf64_Sym symbol = file.symbol(symbol_index);
    const bool far_call = is_branch_relocation(type) && symbol.st_shndx == SHN_UNDEF;
    if (!far_call && !is_got_relocation(type)) return address_of(file, symbol);
    auto* trampoline = reinterpret_cast<Trampoline*>(image_.data()) + symbol_index;
    if (trampoline->address == nullptr) new (trampoline) Trampoline{.address = address_of(file, symbol)};
    return far_call ? static_cast<const void*>(trampoline) : &trampoline->address;
  }

  void relocate(const ElfFile& file, const Elf64_Shdr& table) {
    if (table.sh_type != SHT_RELA || !is_loaded(table.sh_info)) return;
    const std::size_t section_bytes = file.section(table.sh_info).sh_size;
    for (std::size_t index = 0; index < table.sh_size / sizeof(Elf64_Rela); ++index) {
      const auto entry = ElfFile::row<Elf64_Rela>(file.contents(table), index);
      const auto type = static_cast<std::uint32_t>(ELF64_R_TYPE(entry.r_info));
      if (entry.r_offset > section_bytes || relocation_bytes(type) > section_bytes - entry.r_offset) {
        fail("kernel loader", "a relocation lies outside its section");
      }
      const auto target = reinterpret_cast<i64>(referent(file, type, ELF64_R_SYM(entry.r_info)));
      apply_relocation(type, start_of(table.sh_info) + entry.r_offset, target + entry.r_addend);
    }
  }

  ObjectLayout layout_;
  MappedPages image_;
};

}  // namespace tinygrad::detail

// ---- tinygrad/runtime/cpu/thread_pool.hpp ----

// Runs the tasks of a job on the calling thread and on whichever workers arrive in time to take some.

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdint>
#include <new>
#include <vector>

// ---- tinygrad/runtime/cpu/thread_scratch.hpp ----

// Working memory for tasks: one block per thread, which only grows and is freed when its thread ends.

#include <pthread.h>
#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <new>

namespace tinygrad::detail {

/// Uses a POSIX key because a `thread_local` would be gone by the time static destructors run, and they may launch.
class ThreadScratch {
 public:
  ThreadScratch() {
    if (::pthread_key_create(&key_, &unmap) != 0) fail("CPU", "the process has no thread-specific key left");
  }
  ThreadScratch(const ThreadScratch&) = delete;
  ThreadScratch& operator=(const ThreadScratch&) = delete;
  ~ThreadScratch() {
    unmap(::pthread_getspecific(key_));
    ::pthread_key_delete(key_);
  }

  /// The calling thread's block, at least `bytes` long and aligned to a cache line; null when there is no room.
  [[nodiscard]] void* reserve(std::size_t bytes) const noexcept {
    auto* header = static_cast<Header*>(::pthread_getspecific(key_));
    if (header == nullptr || header->usable_bytes < bytes) header = replace(header, bytes);
    return header == nullptr ? nullptr : header + 1;
  }

 private:
  struct alignas(cache_line_bytes) Header {
    std::size_t usable_bytes;
  };

  TINYGRAD_OUTLINE Header* replace(Header* old, std::size_t bytes) const noexcept {
    if (bytes > PTRDIFF_MAX) return nullptr;
    const std::size_t mapped_bytes = whole_pages(sizeof(Header) + bytes);
    char* const pages = map_pages(mapped_bytes);
    if (pages == nullptr) return nullptr;
    auto* header = new (pages) Header{mapped_bytes - sizeof(Header)};
    const bool stored = ::pthread_setspecific(key_, header) == 0;
    unmap(stored ? old : header);
    return stored ? header : nullptr;
  }

  static void unmap(void* header) {
    if (header != nullptr) ::munmap(header, sizeof(Header) + static_cast<Header*>(header)->usable_bytes);
  }

  pthread_key_t key_{};
};

}  // namespace tinygrad::detail

// ---- tinygrad/runtime/cpu/watched_word.hpp ----

// A number that threads can wait on: they spin for a moment, then sleep until woken.

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <ctime>

namespace tinygrad::detail {

/// Unlike `std::atomic::wait`, it keeps no table outside itself, which a forked child would inherit half-updated.
class WatchedWord {
 public:
  std::atomic<std::uint32_t> value = 0;

  /// Returns the first value seen that differs from `old`.
  std::uint32_t await_change(std::uint32_t old) {
    std::uint32_t now = spin_while(old);
    while (now == old) {
      ++sleepers_;
      ::syscall(SYS_futex, &value, FUTEX_WAIT_PRIVATE, old, nullptr);  // returns at once if the value has changed
      --sleepers_;
      now = value;
    }
    return now;
  }

  /// Call after a change. Costs no system call while all who wait are still spinning.
  void wake(int most) {
    if (sleepers_ != 0) ::syscall(SYS_futex, &value, FUTEX_WAKE_PRIVATE, most);
  }

 private:
  /// Waking a sleeper takes about 30 us and reaching a spinner 0.1 us. This spans the gaps between a step's kernels.
  static constexpr i64 spin_nanoseconds = 250'000;
  static constexpr int polls_per_clock_reading = 32;

  [[nodiscard]] std::uint32_t spin_while(std::uint32_t old) const {
    i64 deadline = 0;
    while (true) {
      for (int poll = 0; poll < polls_per_clock_reading; ++poll) {
        if (const std::uint32_t now = value; now != old) return now;
        relax();
      }
      const i64 time = nanoseconds();
      if (deadline == 0) deadline = time + spin_nanoseconds;
      if (time >= deadline) return old;
    }
  }

  static i64 nanoseconds() {
    timespec time{};
    ::clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1'000'000'000 + time.tv_nsec;
  }

  static void relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#else
    __asm__ volatile("yield");
#endif
  }

  std::atomic<int> sleepers_ = 0;
};

}  // namespace tinygrad::detail

namespace tinygrad::detail {

struct PoolJob {
  /// A kernel's signature. It must not throw.
  using Function = void (*)(void* const* arguments, i64 task, void* scratch);

  Function function = nullptr;
  void* const* arguments = nullptr;
  i64 tasks = 0;
  std::size_t scratch_bytes = 0;
};

class ThreadPool {
 public:
  /// `threads` counts the caller. Workers start with the first job that can use them.
  explicit ThreadPool(int threads) : workers_(static_cast<std::size_t>(std::max(threads - 1, 0))) {
    ::madvise(page_.data(), sizeof(Board), MADV_WIPEONFORK);
  }
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  ~ThreadPool() {
    board_.stopping = true;
    board_.round.value += 2;
    board_.round.wake(threads());
    for (std::size_t worker = 0; worker < board_.started; ++worker) ::pthread_join(workers_[worker], nullptr);
  }

  [[nodiscard]] int threads() const { return static_cast<int>(workers_.size()) + 1; }

  /// Returns when every task has run. A caller that finds the workers taken runs its tasks alone.
  void run(const PoolJob& job) {
    void* const scratch = scratch_.reserve(job.scratch_bytes);
    if (scratch == nullptr) fail("CPU", "out of memory: a kernel needs ", job.scratch_bytes, " bytes of scratch");
    if (job.tasks > 1 && !workers_.empty() && !board_.taken.exchange(true, std::memory_order_acquire)) {
      share(job, scratch);
      board_.taken.store(false, std::memory_order_release);
    } else {
      for (i64 task = 0; task < job.tasks; ++task) call(job, task, scratch);
    }
  }

 private:
  /// All that the threads share. It starts as zeros, and lives in a page that `fork` zeroes in the child,
  /// which so finds a free pool with no workers, and starts its own.
  struct Board {
    alignas(cache_line_bytes) WatchedWord round;  ///< odd while `job` is open to workers
    PoolJob job;
    std::atomic<bool> stopping = false;
    alignas(cache_line_bytes) std::atomic<i64> next_task = 0;
    WatchedWord helpers;  ///< workers that may be reading `job`
    alignas(cache_line_bytes) std::atomic<bool> taken = false;
    std::size_t started = 0;
  };

  // Clang's check would look for a type signature in front of the function, and loaded code has none.
#if defined(__clang__)
  __attribute__((no_sanitize("function", "cfi-icall")))
#endif
  static void
  call(const PoolJob& job, i64 task, void* scratch) {
    job.function(job.arguments, task, scratch);
  }

  void share(const PoolJob& job, void* scratch) {
    const auto wanted = static_cast<int>(std::min<i64>(job.tasks, threads()) - 1);
    if (board_.started < static_cast<std::size_t>(wanted)) start_workers(static_cast<std::size_t>(wanted));
    board_.job = job;
    board_.next_task.store(0, std::memory_order_relaxed);
    ++board_.round.value;
    board_.round.wake(wanted);
    take_tasks(job, scratch);
    // Closing the round turns latecomers away, so a worker that gets no CPU holds nobody up.
    ++board_.round.value;
    for (std::uint32_t left = board_.helpers.value; left != 0;) left = board_.helpers.await_change(left);
  }

  /// Takes runs of neighbouring tasks, which share cache lines and prefetches. Runs shrink so that all end together.
  void take_tasks(const PoolJob& job, void* scratch) {
    i64 first = board_.next_task.load(std::memory_order_relaxed);
    while (first < job.tasks) {
      const i64 end = first + std::max<i64>((job.tasks - first) / (3 * threads()), 1);
      if (!board_.next_task.compare_exchange_weak(first, end, std::memory_order_relaxed)) continue;
      for (; first < end; ++first) call(job, first, scratch);
    }
  }

  void help(std::uint32_t round) {
    ++board_.helpers.value;
    if (board_.round.value == round) {
      const PoolJob job = board_.job;
      if (void* scratch = scratch_.reserve(job.scratch_bytes)) take_tasks(job, scratch);
    }
    if (--board_.helpers.value == 0) board_.helpers.wake(1);
  }

  static void* work(void* owner) {
    ThreadPool& pool = *static_cast<ThreadPool*>(owner);
    for (std::uint32_t round = 0; !pool.board_.stopping; round = pool.board_.round.await_change(round)) {
      if (round % 2 == 1) pool.help(round);
    }
    return nullptr;
  }

  /// If the system refuses a thread, the pool goes on with those it has.
  TINYGRAD_OUTLINE void start_workers(std::size_t count) {
    // Workers inherit this mask, which leaves the program's signals to the program's own threads.
    sigset_t blocked;
    sigset_t previous;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGPROF}) sigdelset(&blocked, fault);
    ::pthread_sigmask(SIG_BLOCK, &blocked, &previous);
    while (board_.started < count && ::pthread_create(&workers_[board_.started], nullptr, &work, this) == 0) {
      ++board_.started;
    }
    ::pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  }

  MappedPages page_{sizeof(Board)};
  Board& board_ = *new (page_.data()) Board;
  ThreadScratch scratch_;
  std::vector<pthread_t> workers_;
};

}  // namespace tinygrad::detail

// ---- tinygrad/runtime/disk_cache.hpp ----

// Compiled kernels, kept between runs. They are code that will be run, so nothing doubtful is ever returned,
// and every failure is a miss.

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <map>
#include <string>
#include <string_view>
#include <utility>

namespace tinygrad::detail {

/// The folder that `Settings::cache` stands for; empty for none.
inline std::string kernel_cache_folder(const std::string& setting) {
  if (!setting.empty()) return setting == "0" ? "" : setting;
  const std::string caches = environment_text("XDG_CACHE_HOME");
  if (caches.starts_with('/')) return caches + "/tinygrad.hpp";
  const std::string home = environment_text("HOME");
  return home.empty() ? "" : home + "/.cache/tinygrad.hpp";
}

/// Sixteen hexadecimal digits. Each step is a bijection, so damage within one word always shows.
TINYGRAD_OUTLINE inline std::string checksum_text(std::string_view bytes) {
  u64 hash = scramble(bytes.size() + golden_ratio);
  for (std::size_t start = 0; start < bytes.size(); start += sizeof(u64)) {
    u64 word = 0;
    std::memcpy(&word, bytes.data() + start, std::min(sizeof word, bytes.size() - start));
    hash = scramble(hash ^ word);
  }
  std::string digits;
  for (int shift = 60; shift >= 0; shift -= 4) digits += "0123456789abcdef"[(hash >> shift) & 15];
  return digits;
}

/// An entry is one file: a checksum of the rest, the format's version, the whole key, and the value.
/// Any number of threads and processes may share a folder.
class DiskCache {
 public:
  static constexpr i64 default_capacity = i64{256} << 20;

  /// With an empty `folder` nothing is kept.
  explicit DiskCache(std::string folder, i64 capacity = default_capacity)
      : folder_(std::move(folder)), capacity_(capacity) {}

  /// Empty on a miss.
  [[nodiscard]] std::string load(std::string_view key) const {
    const OpenFile folder(folder_, O_RDONLY | O_DIRECTORY);
    if (!is_private(folder)) return {};
    const OpenFile file(file_name(key), O_RDONLY | O_NOFOLLOW | O_NONBLOCK, folder.descriptor());
    if (!is_private(file)) return {};
    const std::string contents = file.read_all();
    std::string_view entry = contents;
    const std::string_view checksum = take_field(entry, '\n');
    const std::string heading = heading_for(key);
    if (checksum != checksum_text(entry) || !entry.starts_with(heading)) return {};
    ::futimens(file.descriptor(), nullptr);  // eviction goes by the time of last use
    return std::string(entry.substr(heading.size()));
  }

  void store(std::string_view key, std::string_view value) {
    create_folder();
    const OpenFile folder(folder_, O_RDONLY | O_DIRECTORY);
    if (!is_private(folder)) return;
    const std::string entry = text_of(heading_for(key), value);
    const std::string contents = text_of(checksum_text(entry), '\n', entry);
    write_atomically(folder.descriptor(), file_name(key), contents);
    // Listing the folder is slow, so it is done at a process's first store, and then only now and again.
    if ((bytes_until_trim_ -= static_cast<i64>(contents.size())) < 0) {
      bytes_until_trim_ = capacity_ / 4;
      trim(capacity_ - capacity_ / 4);
    }
  }

  /// For people: the folder, or why none is used.
  [[nodiscard]] std::string description() const {
    if (folder_.empty()) return "none";
    const OpenFile folder(folder_, O_RDONLY | O_DIRECTORY);
    return folder && !is_private(folder) ? folder_ + " (refused: others can write to it)" : folder_;
  }

 private:
  /// Eviction removes no file without this ending, as the folder may hold others.
  static constexpr std::string_view suffix = ".tinygrad-kernel";

  static std::string file_name(std::string_view key) { return text_of(checksum_text(key), suffix); }
  static std::string heading_for(std::string_view key) { return text_of("version 1\n", key.size(), '\n', key); }

  /// Asks about the open file rather than its path, so that nothing can be swapped in after the check.
  static bool is_private(const OpenFile& file) {
    struct stat status {};
    return file && ::fstat(file.descriptor(), &status) == 0 && status.st_uid == ::geteuid() &&
           (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
  }

  static void write_atomically(int folder, const std::string& name, std::string_view contents) {
    const std::string draft = text_of("draft-", ::syscall(SYS_gettid), '-', name);
    const bool written = OpenFile(draft, O_WRONLY | O_CREAT | O_EXCL, folder).write_all(contents);
    if (!written || ::renameat(folder, draft.c_str(), folder, name.c_str()) != 0) ::unlinkat(folder, draft.c_str(), 0);
  }

  void create_folder() const {
    for (std::size_t end = 1; end <= folder_.size(); ++end) {
      if (end == folder_.size() || folder_[end] == '/') ::mkdir(folder_.substr(0, end).c_str(), 0700);
    }
  }

  /// Keeps the most recently used entries that fit in `room` bytes.
  TINYGRAD_OUTLINE void trim(i64 room) const {
    DIR* const listing = ::opendir(folder_.c_str());
    if (listing == nullptr) return;
    std::multimap<i64, std::pair<std::string, i64>> newest_first;
    while (const dirent* item = ::readdir(listing)) {
      struct stat status {};
      if (!std::string_view(item->d_name).ends_with(suffix)) continue;
      if (::fstatat(::dirfd(listing), item->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0) continue;
      const i64 microseconds = status.st_mtim.tv_sec * 1'000'000 + status.st_mtim.tv_nsec / 1000;
      newest_first.insert({-microseconds, {item->d_name, status.st_size}});
    }
    for (const auto& [age, file] : newest_first) {
      room -= file.second;
      if (room < 0) ::unlinkat(::dirfd(listing), file.first.c_str(), 0);
    }
    ::closedir(listing);
  }

  std::string folder_;
  i64 capacity_;
  std::atomic<i64> bytes_until_trim_ = 0;
};

}  // namespace tinygrad::detail

namespace tinygrad::detail {

/// Thread-safe. The functions stay loaded as long as the builder lives.
class CpuKernelBuilder {
 public:
  CpuKernelBuilder(const Settings& settings, const HostCpu& host)
      : flags_(text_of(kernel_flags, ' ', host.flags)),
        cpu_identity_(host.identity),
        compilers_(settings),
        cache_(kernel_cache_folder(settings.cache)) {}

  DiskCache& cache() { return cache_; }

  TINYGRAD_OUTLINE std::vector<Binary> build(std::span<const Source> sources, ThreadPool& pool) {
    if (sources.empty()) return {};
    Batch batch{this, &compilers_.preferred(), sources, std::vector<Unit>(sources.size())};
    if (!find_in_cache(batch)) {
      const CCompiler* const preferred = batch.compiler;
      batch.compiler = &compilers_.started();
      if (batch.compiler == preferred || !find_in_cache(batch)) {
        void* const arguments[] = {&batch};
        pool.run({.function = &compile_task, .arguments = arguments, .tasks = static_cast<i64>(sources.size())});
      }
    }
    std::vector<Binary> binaries(sources.size());
    for (std::size_t index = 0; index < sources.size(); ++index) {
      const Unit& unit = batch.units[index];
      if (unit.failure) std::rethrow_exception(unit.failure);
      binaries[index] = {load(unit.object, sources[index].entries), unit.from_cache};
    }
    return binaries;
  }

 private:
  struct Unit {
    std::string key;
    std::string object;
    bool from_cache = false;
    std::exception_ptr failure;
  };

  struct Batch {
    CpuKernelBuilder* builder;
    const CCompiler* compiler;
    std::span<const Source> sources;
    std::vector<Unit> units;  ///< one for each source
  };

  /// Returns whether all were found.
  bool find_in_cache(Batch& batch) const {
    const std::string setup = text_of(batch.compiler->identity(), '\n', cpu_identity_, '\n', flags_, '\n');
    bool complete = true;
    for (std::size_t index = 0; index < batch.units.size(); ++index) {
      Unit& unit = batch.units[index];
      unit.key = text_of(setup, kernel_prelude, batch.sources[index].text);
      unit.object = cache_.load(unit.key);
      unit.from_cache = !unit.object.empty();
      complete = complete && unit.from_cache;
    }
    return complete;
  }

  static void compile_task(void* const* arguments, i64 task, void* /*scratch*/) {
    Batch& batch = *static_cast<Batch*>(arguments[0]);
    const auto index = static_cast<std::size_t>(task);
    Unit& unit = batch.units[index];
    try {
      if (!unit.from_cache) batch.builder->compile(*batch.compiler, batch.sources[index].text, unit);
    } catch (...) {
      unit.failure = std::current_exception();
    }
  }

  void compile(const CCompiler& compiler, const std::string& source, Unit& unit) {
    CompilerOutput output = compiler.compile(text_of(kernel_prelude, source), flags_);
    if (output.object.empty()) fail(compiler.name(), "failed to compile a kernel:\n", output.log, "\n\n", source);
    unit.object = std::move(output.object);
    cache_.store(unit.key, unit.object);
  }

  std::vector<Entry> load(const std::string& object, const std::vector<std::string>& names) {
    const ElfFile file(object);
    const std::lock_guard lock(loading_);
    const LoadedObject& loaded = loaded_.emplace_front(file);
    std::vector<Entry> entries(names.size());
    for (std::size_t index = 0; index < names.size(); ++index) entries[index] = loaded.function(file, names[index]);
    return entries;
  }

  std::string flags_;
  std::string cpu_identity_;
  CompilerChoice compilers_;
  DiskCache cache_;
  std::mutex loading_;
  std::forward_list<LoadedObject> loaded_;
};

}  // namespace tinygrad::detail

namespace tinygrad::detail {

class CpuDevice final : public Device {
 public:
  static constexpr std::size_t max_arguments = 64;

  explicit CpuDevice(const Settings& settings)
      : builder_(settings, host_), pool_(settings.threads > 0 ? settings.threads : usable_cpus()) {
    if (settings.debug < 1) return;
    const std::string report = text_of("tinygrad: CPU: ", host_.vector_unit, ", threads: ", pool_.threads(),
                                       ", kernel cache: ", builder_.cache().description(), '\n');
    std::fputs(report.c_str(), stderr);
  }

  [[nodiscard]] std::string name() const override { return "CPU"; }
  [[nodiscard]] const Target& target() const override { return host_.target; }
  [[nodiscard]] int threads() const { return pool_.threads(); }

  void* allocate(std::size_t bytes) override { return allocate_host_block(bytes); }
  void release(void* memory, std::size_t bytes) noexcept override { release_host_block(memory, bytes); }

  void upload(Address to, const void* from, std::size_t bytes) override { move_bytes(pointer(to), from, bytes); }
  void download(void* to, Address from, std::size_t bytes) override { move_bytes(to, pointer(from), bytes); }
  void copy(Address to, Address from, std::size_t bytes) override { move_bytes(pointer(to), pointer(from), bytes); }

  std::vector<Binary> compile(std::span<const Source> sources) override { return builder_.build(sources, pool_); }

  std::string recall(const std::string& key) override { return builder_.cache().load(note_key(key)); }
  void remember(const std::string& key, const std::string& note) override {
    builder_.cache().store(note_key(key), note);
  }

  void launch(const Launch& launch) override {
    const std::size_t count = launch.arguments.size();
    if (count > max_arguments) fail("CPU", "a kernel takes at most ", max_arguments, " arguments, got ", count);
    void* arguments[max_arguments];
    for (std::size_t index = 0; index < count; ++index) arguments[index] = pointer(launch.arguments[index]);
    const auto function = reinterpret_cast<PoolJob::Function>(const_cast<void*>(launch.entry));
    pool_.run({function, arguments, launch.tasks, launch.scratch_bytes});
  }

  void wait() override {}

 private:
  [[nodiscard]] std::string note_key(const std::string& key) const {
    return text_of("note\n", host_.identity, '\n', threads(), '\n', key);
  }

  static void* pointer(Address address) { return static_cast<char*>(address.memory) + address.offset; }

  /// An empty tensor may have a null address, which `memmove` forbids.
  static void move_bytes(void* to, const void* from, std::size_t bytes) {
    if (bytes != 0) std::memmove(to, from, bytes);
  }

  HostCpu host_ = detect_host_cpu();
  CpuKernelBuilder builder_;
  ThreadPool pool_;
};

}  // namespace tinygrad::detail

namespace tinygrad::detail {

inline std::string usual_device_name(const std::string& name) {
  std::string upper = name;
  for (char& letter : upper) letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
  if (upper != "CPU" && upper != "CPU:0") fail("device", "there is no device \"", name, "\"; the devices are: CPU");
  return "CPU";
}

inline std::unique_ptr<Device> open_device(const Settings& settings) {
  usual_device_name(settings.device);
  return std::make_unique<CpuDevice>(settings);
}

template <class T>
using ByWords = std::unordered_map<std::vector<i64>, T, WordsHash>;

inline namespace v1 {

struct Engine {
  const Settings settings = settings_from_environment();
  const std::unique_ptr<Device> device = open_device(settings);
  MemoryPool pool{*device};

  /// Guards the operands and buffers of all values. Nothing runs or compiles under it.
  std::mutex graph_mutex;
  std::condition_variable landed;  ///< some values are no longer in flight

  std::mutex cache_mutex;
  ByWords<CompiledKernel> kernels;
  ByWords<std::shared_ptr<const Program>> programs;
  i64 program_key_words = 0;

  std::atomic<i64> kernels_run{0};
  std::atomic<i64> flops{0};
  std::atomic<i64> bytes{0};
  std::atomic<i64> compiles{0};

  std::mutex profile_mutex;
  std::vector<Timings*> profiles;
  std::atomic<bool> profiling{false};
};

struct EngineThread {
  std::vector<Ref<Value>::Weak> pending;  ///< assigned since the last realize
  u64 random_state = scramble(process_context().next_random_stream.fetch_add(1));
  Ref<Cell> random_cell;  ///< mirrors `random_state`, once someone has asked for it
  u64 random_serial = 0;  ///< of the value last put there
};

TINYGRAD_SHARED inline Engine& engine() {
  static Engine& instance = *new Engine;
  return instance;
}

TINYGRAD_SHARED inline EngineThread& engine_thread() {
  static thread_local EngineThread state;
  return state;
}

}  // namespace v1

inline const Settings& current_settings() {
  const Settings* scoped = thread_context().settings;
  return scoped != nullptr ? *scoped : engine().settings;
}

inline const Target& current_target() {
  const std::optional<Target>& other = current_settings().target;
  return other ? *other : engine().device->target();
}

/// The settings that kernels and programs depend on, to start their keys with.
inline std::vector<i64> tuning_key() {
  const Settings& settings = current_settings();
  const Target& target = current_target();
  return {settings.noopt, settings.winograd, settings.beam,   target.vector_bytes, target.vector_registers,
          target.has_fma, target.l1_ways,    target.l1_bytes, target.l2_bytes,     target.max_buffers};
}

}  // namespace tinygrad::detail

namespace tinygrad::detail {

inline std::shared_ptr<Buffer> new_buffer(i64 bytes, const Ints& order = {}) {
  return std::make_shared<Buffer>(engine().pool, bytes, order);
}

inline std::shared_ptr<Buffer> uploaded(const void* data, i64 bytes, const Ints& order = {}) {
  std::shared_ptr<Buffer> buffer = new_buffer(bytes, order);
  if (bytes > 0) engine().device->upload(buffer->address(), data, static_cast<std::size_t>(bytes));
  return buffer;
}

inline std::shared_ptr<Buffer> copy_of(const Buffer& original) {
  std::shared_ptr<Buffer> copy = new_buffer(original.bytes(), original.order);
  if (copy->bytes() > 0)
    engine().device->copy(copy->address(), original.address(), static_cast<std::size_t>(copy->bytes()));
  return copy;
}

inline void launch(const Program::Call& call, std::span<const Address> arguments) {
  const CompiledKernel& kernel = *call.kernel;
  const std::size_t end = call.entries == Program::Entries::first ? 1 : kernel.entries.size();
  for (std::size_t i = call.entries == Program::Entries::rest ? 1 : 0; i < end; ++i) {
    engine().device->launch(
        {kernel.entries[i], arguments, kernel.tasks[i], static_cast<std::size_t>(kernel.scratch_bytes)});
  }
}

inline double seconds_to_launch(const Program::Call& call, std::span<const Address> arguments) {
  engine().device->wait();
  const auto start = std::chrono::steady_clock::now();
  launch(call, arguments);
  engine().device->wait();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

inline void launch_timed(const Program::Call& call, std::span<const Address> arguments) {
  const CompiledKernel& kernel = *call.kernel;
  Engine& state = engine();
  const double seconds = seconds_to_launch(call, arguments);
  if (current_settings().debug >= 2) std::fputs(Timings::format({&kernel, 1, seconds}).c_str(), stderr);
  const std::lock_guard lock(state.profile_mutex);
  for (Timings* profile : state.profiles) profile->add(kernel, seconds);
}

/// Returns a buffer for each result. The caller has made sure that nothing else reads the overwritten inputs.
/// All memory is taken before the first launch, so running out of it changes nothing.
inline Bindings run(const Program& program, Bindings slots, std::span<const u64> numbers,
                    PreparedCache* cache = nullptr) {
  Engine& state = engine();
  slots.reserve(slots.size() + 3 + program.new_buffer_bytes.size());
  std::vector<u64> words;
  for (const i64 number : program.numbers) words.push_back(item(numbers, number));
  slots.push_back(program.arena_bytes > 0 ? new_buffer(program.arena_bytes) : nullptr);
  const std::shared_ptr<Buffer> prepared = program.preparations > 0 ? cache->find(program, slots) : nullptr;
  const std::span calls = std::span(program.calls).subspan(prepared ? program.preparations : 0);
  slots.push_back(prepared || program.preparations == 0 ? prepared : new_buffer(program.prepared_bytes));
  slots.push_back(words.empty() ? nullptr : uploaded(words.data(), count_of(words) * i64{sizeof(u64)}));
  for (const i64 bytes : program.new_buffer_bytes) slots.push_back(new_buffer(bytes));

  Bindings results;
  for (const Program::Result& result : program.results) {
    std::shared_ptr<Buffer> buffer = result.slot < 0 ? nullptr : item(slots, result.slot);
    results.push_back(buffer && buffer->may_change ? copy_of(*buffer) : buffer);
  }

  const bool timed = state.profiling.load(std::memory_order_relaxed) || current_settings().debug >= 2;
  std::vector<Address> arguments;
  i64 kernels = 0;
  i64 flops = 0;
  i64 bytes = 0;
  for (const Program::Call& call : calls) {
    arguments.clear();
    for (const Program::Place& place : call.arguments)
      arguments.push_back(item(slots, place.slot)->address(place.offset));
    (timed ? launch_timed : launch)(call, arguments);
    if (call.entries == Program::Entries::first) continue;
    ++kernels;
    flops += call.kernel->flops;
    bytes += call.kernel->bytes;
  }
  state.kernels_run.fetch_add(kernels, std::memory_order_relaxed);
  state.flops.fetch_add(flops, std::memory_order_relaxed);
  state.bytes.fetch_add(bytes, std::memory_order_relaxed);

  if (program.preparations > 0 && !prepared) cache->keep(program, slots, item(slots, program.prepared_slot()));
  for (const i64 input : program.overwritten_inputs) item(slots, input)->version = next_serial();
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (results[i] && results[i]->order != program.results[i].order) results[i]->order = program.results[i].order;
  }
  return results;
}

}  // namespace tinygrad::detail

namespace tinygrad::detail {

class Trial {
 public:
  /// `standard` is the version that the others must agree with.
  Trial(const IsolatedKernel& isolated, const CompiledKernel& standard) : isolated_(isolated) {
    const Nodes written = isolated.kernel.written();
    for (const Node argument : isolated.arguments) {
      const bool holds_numbers = buffer_id(argument) == count_of(isolated.buffers);
      buffers_.push_back(made_up(argument, holds_numbers));
      originals_.push_back(contains(written, argument) ? copy_of(*buffers_.back()) : nullptr);
    }
    run_once(standard);
    for (std::size_t i = 0; i < buffers_.size(); ++i) wanted_.push_back(originals_[i] ? contents(i) : Bytes{});
  }

  /// Floats may differ as sums in another order do. All else must be equal.
  bool agrees(const CompiledKernel& version) {
    run_once(version);
    for (std::size_t i = 0; i < buffers_.size(); ++i) {
      if (originals_[i] && !are_close(contents(i), wanted_[i], isolated_.arguments[i].dtype())) return false;
    }
    return true;
  }

  /// The best time of each version, over turns that spread a slow spell across them all.
  std::vector<double> race(const std::vector<const CompiledKernel*>& versions, int turns) {
    std::vector<double> best(versions.size(), infinity);
    for (int turn = 0; turn < turns; ++turn) {
      for (std::size_t i = 0; i < versions.size(); ++i) best[i] = std::min(best[i], run_once(*versions[i]));
    }
    return best;
  }

 private:
  using Bytes = std::vector<std::byte>;

  /// Floats lie in [0.5, 1.5), where most functions are defined; integers are small enough to be indices.
  static std::shared_ptr<Buffer> made_up(Node argument, bool holds_numbers) {
    const DType dtype = argument.dtype();
    Bytes bytes(static_cast<std::size_t>(buffer_bytes(argument)));
    for (i64 i = 0; i < buffer_elements(argument); ++i) {
      const u64 bits = scramble(static_cast<u64>(i * 64 + buffer_id(argument)));
      const double value =
          is_float(dtype) ? 0.5 + static_cast<double>(bits % 1024) / 1024 : static_cast<double>(bits % 4);
      set_element(bytes.data(), dtype, i, holds_numbers ? Number(std::bit_cast<std::uint32_t>(0.75F)) : value);
    }
    return uploaded(bytes.data(), buffer_bytes(argument));
  }

  static bool are_close(const Bytes& got, const Bytes& wanted, DType dtype) {
    if (got == wanted || !is_float(dtype)) return got == wanted;
    const double tolerance = dtype == DType::f64   ? 1e-11
                             : dtype == DType::f32 ? 2e-5
                             : dtype == DType::f16 ? 2e-3
                                                   : 2e-2;
    const i64 count = static_cast<i64>(got.size()) / bytes_of(dtype);
    double typical = 0;
    for (i64 i = 0; i < count; ++i) {
      const Number element = element_at(wanted.data(), dtype, i);
      typical += is_finite(element) ? std::abs(element.real()) / static_cast<double>(count) : 0;
    }
    for (i64 i = 0; i < count; ++i) {
      const Number a = element_at(got.data(), dtype, i);
      const Number b = element_at(wanted.data(), dtype, i);
      if (a.bits == b.bits || (a.is_nan() && b.is_nan())) continue;
      if (!is_finite(a) || !is_finite(b) || std::abs(a.real() - b.real()) > tolerance * (std::abs(b.real()) + typical))
        return false;
    }
    return true;
  }

  [[nodiscard]] Bytes contents(std::size_t argument) const {
    Bytes bytes(static_cast<std::size_t>(buffers_[argument]->bytes()));
    engine().device->download(bytes.data(), buffers_[argument]->address(), bytes.size());
    return bytes;
  }

  /// Starts from the same data each time, and returns seconds.
  double run_once(const CompiledKernel& version) {
    Device& device = *engine().device;
    const std::shared_ptr<Buffer> workspace = new_buffer(version.workspace_bytes);
    std::vector<Address> arguments;
    for (std::size_t i = 0; i < buffers_.size(); ++i) {
      arguments.push_back(buffers_[i]->address());
      if (originals_[i])
        device.copy(arguments[i], originals_[i]->address(), static_cast<std::size_t>(buffers_[i]->bytes()));
    }
    if (version.workspace_bytes > 0) arguments.push_back(workspace->address());
    if (isolated_.kernel.steady != Steady::operand_b) return seconds_to_launch({&version, {}}, arguments);
    launch({&version, {}, Program::Entries::first}, arguments);
    return seconds_to_launch({&version, {}, Program::Entries::rest}, arguments);
  }

  const IsolatedKernel& isolated_;
  Bindings buffers_;
  Bindings originals_;  ///< of those that are written
  std::vector<Bytes> wanted_;
};

}  // namespace tinygrad::detail

namespace tinygrad::detail {

/// A tiling is known by its path from the rules' choice, a letter for each neighbour taken. So whatever is read back
/// from disk, it can only name a valid tiling.
class BeamSearch {
 public:
  BeamSearch(const IsolatedKernel& isolated, const CpuTiling& start) : isolated_(isolated), start_(start) {}

  /// The rules' choice, unless another agrees with it and is clearly faster.
  CpuTiling best(int width) {
    constexpr i64 least_points = 1 << 16;  // Smaller kernels take less time than the clock's noise.
    if (volume(isolated_.kernel.axes()) < least_points) return start_;
    CompiledKernel unused;
    const std::string key = text_of("beam 1, width ", width, '\n', generate(isolated_, start_, unused).text);
    std::string note = engine().device->recall(key);
    if (note.empty()) {
      note = text_of('/', search(width));
      engine().device->remember(key, note);
    }
    return follow(note.substr(1));
  }

 private:
  struct Version {
    std::string path;
    CompiledKernel kernel;
  };

  [[nodiscard]] CpuTiling follow(const std::string& path) const {
    CpuTiling tiling = start_;
    for (const char letter : path) {
      const std::vector<CpuTiling> near = neighbours(isolated_.kernel, tiling);
      if (letter < 'a' || letter - 'a' >= count_of(near)) return start_;
      tiling = item(near, letter - 'a');
    }
    return tiling;
  }

  /// Compiles those of `paths` that lead to a tiling not yet seen.
  std::vector<const Version*> build(const std::vector<std::string>& paths) {
    const std::size_t first = versions_.size();
    std::vector<Source> sources;
    for (const std::string& path : paths) {
      if (!seen_.insert(describe(follow(path))).second) continue;
      sources.push_back(generate(isolated_, follow(path), versions_.emplace_back(Version{path, {}}).kernel));
    }
    std::vector<const Version*> built;
    for (const Binary& binary : engine().device->compile(sources)) {
      Version& version = versions_[first + built.size()];
      version.kernel.entries = binary.entries;
      built.push_back(&version);
    }
    return built;
  }

  /// Sorts `versions`, fastest first, and returns their times.
  static std::vector<double> rank(Trial& trial, std::vector<const Version*>& versions, int turns) {
    std::vector<const CompiledKernel*> kernels(versions.size());
    for (std::size_t i = 0; i < versions.size(); ++i) kernels[i] = &versions[i]->kernel;
    std::vector<double> times = trial.race(kernels, turns);
    for (std::size_t i = 1; i < versions.size(); ++i) {
      for (std::size_t j = i; j > 0 && times[j] < times[j - 1]; --j) {
        std::swap(times[j], times[j - 1]);
        std::swap(versions[j], versions[j - 1]);
      }
    }
    return times;
  }

  std::string search(int width) {
    constexpr int most_rounds = 4;
    constexpr double least_gain = 1.03;
    const Version* standard = build({""})[0];
    Trial trial(isolated_, standard->kernel);
    std::vector<const Version*> beam{standard};
    for (int round = 0; round < most_rounds; ++round) {
      const Version* leader = beam[0];
      std::vector<std::string> paths;
      for (const Version* version : beam) {
        const int count = count_of(neighbours(isolated_.kernel, follow(version->path)));
        for (int i = 0; i < count; ++i) paths.push_back(version->path + static_cast<char>('a' + i));
      }
      for (const Version* version : build(paths)) {
        if (trial.agrees(version->kernel)) beam.push_back(version);
      }
      rank(trial, beam, 3);
      beam.resize(std::min(beam.size(), static_cast<std::size_t>(width)));
      if (beam[0] == leader) break;
    }
    // The winner of many races may have been lucky, so it meets the rules' choice afresh.
    const std::vector<double> times = trial.race({&beam[0]->kernel, &standard->kernel}, 9);
    return times[0] * least_gain < times[1] ? beam[0]->path : "";
  }

  const IsolatedKernel& isolated_;
  CpuTiling start_;
  std::deque<Version> versions_;
  std::set<std::string> seen_;
};

}  // namespace tinygrad::detail

namespace tinygrad::detail {

/// Gathers the kernels of one program, so that the new ones compile together.
class KernelBatch {
 public:
  explicit KernelBatch(const Settings& settings) : settings_(settings) {}

  /// The kernel's entries are set by `build`.
  const CompiledKernel& add(const IsolatedKernel& isolated) {
    std::vector<i64> key = isolated.key();
    for (const i64 word : tuning_key()) key.push_back(word);
    {
      const std::lock_guard lock(engine().cache_mutex);
      if (const auto known = engine().kernels.find(key); known != engine().kernels.end()) return known->second;
    }
    const auto [place, is_new] = fresh_.try_emplace(std::move(key));
    if (is_new) add_source(isolated, place->second);
    return place->second;
  }

  /// Points each of `calls` at the kernel that the process keeps.
  void build(std::vector<Program::Call>& calls) {
    if (sources_.empty()) return;
    const std::vector<Binary> binaries = engine().device->compile(sources_);
    for (std::size_t i = 0; i < binaries.size(); ++i) owners_[i]->entries = binaries[i].entries;
    engine().compiles += count_of(binaries);

    const std::lock_guard lock(engine().cache_mutex);
    std::unordered_map<const CompiledKernel*, const CompiledKernel*> kept;
    for (const auto& [key, kernel] : fresh_) kept[&kernel] = &engine().kernels.try_emplace(key, kernel).first->second;
    for (Program::Call& call : calls) {
      if (kept.contains(call.kernel)) call.kernel = kept[call.kernel];
    }
  }

 private:
  void add_source(const IsolatedKernel& isolated, CompiledKernel& compiled) {
    CpuTiling tiling;
    if (!settings_.noopt) tiling = choose_tiling(isolated.kernel, current_target());
    if (!settings_.noopt && settings_.beam > 0) tiling = BeamSearch(isolated, tiling).best(settings_.beam);
    sources_.push_back(generate(isolated, tiling, compiled));
    owners_.push_back(&compiled);
    if (settings_.debug >= 3)
      std::fputs(text_of(compiled.name, ": ", describe(tiling), ", tasks ", Ints(compiled.tasks), "\n").c_str(),
                 stderr);
    if (settings_.debug >= 4) std::fprintf(stderr, "%s\n", sources_.back().text.c_str());
  }

  const Settings& settings_;
  ByWords<CompiledKernel> fresh_;
  std::vector<Source> sources_;
  std::vector<CompiledKernel*> owners_;  ///< of each source
};

}  // namespace tinygrad::detail

// ---- tinygrad/schedule/memory.hpp ----

// The memory plan: a pure function from the lifetimes of temporaries to their offsets in one arena.

#include <algorithm>
#include <vector>

namespace tinygrad::detail {

/// A temporary is needed from the start of step `first` to the end of step `last`.
struct Lifetime {
  i64 bytes = 0;
  int first = -1;  ///< -1: never
  int last = -1;
};

struct MemoryPlan {
  static constexpr i64 alignment = 256;
  std::vector<i64> offsets;
  i64 bytes = 0;
};

/// The free parts of an arena that grows on demand.
class ArenaHoles {
 public:
  /// Takes the smallest hole that fits.
  i64 take(i64 bytes) {
    auto best = holes_.end();
    for (auto hole = holes_.begin(); hole != holes_.end(); ++hole) {
      if (hole->bytes >= bytes && (best == holes_.end() || hole->bytes < best->bytes)) best = hole;
    }
    if (best == holes_.end()) {
      const i64 at_end = !holes_.empty() && holes_.back().end() == size_ ? holes_.back().bytes : 0;
      give(size_, bytes - at_end);
      size_ += bytes - at_end;
      best = holes_.end() - 1;
    }
    const i64 offset = best->offset;
    *best = {offset + bytes, best->bytes - bytes};
    if (best->bytes == 0) holes_.erase(best);
    return offset;
  }

  void give(i64 offset, i64 bytes) {
    auto hole = holes_.begin();
    while (hole != holes_.end() && hole->offset < offset) ++hole;
    hole = holes_.insert(hole, {offset, bytes});
    if (hole + 1 != holes_.end()) join_with_next(hole);
    if (hole != holes_.begin()) join_with_next(hole - 1);
  }

  [[nodiscard]] i64 size() const { return size_; }

 private:
  struct Hole {
    i64 offset;
    i64 bytes;
    [[nodiscard]] i64 end() const { return offset + bytes; }
  };

  void join_with_next(std::vector<Hole>::iterator hole) {
    if (hole->end() != hole[1].offset) return;
    hole->bytes += hole[1].bytes;
    holes_.erase(hole + 1);
  }

  std::vector<Hole> holes_;  ///< by offset
  i64 size_ = 0;
};

inline MemoryPlan plan_memory(const std::vector<Lifetime>& lifetimes) {
  int steps = 0;
  for (const Lifetime& lifetime : lifetimes) steps = std::max(steps, lifetime.last + 1);
  std::vector<std::vector<i64>> born(static_cast<std::size_t>(steps));
  std::vector<std::vector<i64>> dying(born.size());
  for (int id = 0; id < count_of(lifetimes); ++id) {
    const Lifetime& lifetime = item(lifetimes, id);
    if (lifetime.first < 0 || lifetime.bytes == 0) continue;
    item(born, lifetime.first).push_back(id);
    item(dying, lifetime.last).push_back(id);
  }

  MemoryPlan plan{std::vector<i64>(lifetimes.size())};
  ArenaHoles holes;
  // Neighbours that lay a whole number of pages apart would compete for the same cache sets.
  const auto size = [&](i64 id) {
    const i64 bytes = round_up(item(lifetimes, id).bytes, MemoryPlan::alignment);
    return bytes % 4096 == 0 ? bytes + 5 * MemoryPlan::alignment : bytes;
  };
  for (int step = 0; step < steps; ++step) {
    for (const i64 id : item(born, step)) item(plan.offsets, id) = holes.take(size(id));
    for (const i64 id : item(dying, step)) holes.give(item(plan.offsets, id), size(id));
  }
  plan.bytes = holes.size();
  return plan;
}

}  // namespace tinygrad::detail

// ---- tinygrad/schedule/schedule.hpp ----

// The scheduler's driver: a computation goes in, and kernels over numbered buffers come out, in order.

#include <memory>
#include <optional>
#include <vector>

// ---- tinygrad/ir/computation.hpp ----

// A graph written out as words, with numbered inputs. It is both what the scheduler reads and the key of its cache.

#include <span>
#include <vector>

namespace tinygrad::detail {

struct Output {
  static constexpr int nothing = -1;
  int step = 0;
  int replaces = nothing;  ///< an input whose storage this output may take
  bool discarded = false;  ///< computed and stored, but not handed back

  friend bool operator==(const Output&, const Output&) = default;
};

struct Computation {
  std::vector<i64> words;
  std::vector<Output> outputs;
  int steps = 0;

  friend bool operator==(const Computation&, const Computation&) = default;

  /// Appends a step whose operands are earlier steps, and returns its position.
  int append(Op op, DType dtype, int segment, const Ints& shape, std::span<const i64> operands,
             std::span<const i64> attributes) {
    words.insert(words.end(), {static_cast<i64>(op), static_cast<i64>(dtype), segment});
    for (const std::span<const i64> list : {std::span(shape.begin(), shape.end()), operands, attributes}) {
      words.push_back(count_of(list));
      words.insert(words.end(), list.begin(), list.end());
    }
    return steps++;
  }
};

/// What is left of an operation that has an operand or a result without elements, or nothing if it has none.
/// Kernels therefore never meet an empty loop or buffer.
inline Node without_empty_tensors(Graph& graph, Node node) {
  const auto filled = [&](Number value) { return graph.make(Op::constant, node->type, {}, {value.bits}, node->shape); };
  if (node->shape.product() == 0) return node->op == Op::input ? Node() : filled(0);
  Nodes operands = node->operands;
  if (std::erase_if(operands, [](Node operand) { return operand->shape.product() == 0; }) == 0) return {};
  switch (node->op) {
    case Op::cat: return graph.make(Op::cat, node->type, operands, node->attributes, node->shape, node->segment);
    case Op::scatter: return node[0];
    case Op::reduce: return filled(identity_of(static_cast<Op>(node->attributes[0]), node.dtype()));
    default: return filled(0);
  }
}

/// The node of each step, in `graph`. `rule` returns each node or its replacement.
inline Nodes decode(Graph& graph, const Computation& computation, Node (*rule)(Node)) {
  std::span<const i64> words = computation.words;
  const auto take = [&](i64 count) {
    const std::span<const i64> taken = words.first(static_cast<std::size_t>(count));
    words = words.subspan(taken.size());
    return taken;
  };
  Nodes nodes;
  while (!words.empty()) {
    const std::span<const i64> head = take(3);
    const Ints shape(take(take(1)[0]));
    Nodes operands;
    for (const i64 step : take(take(1)[0])) operands.push_back(item(nodes, step));
    const std::span<const i64> attributes = take(take(1)[0]);
    const Node node = graph.make(static_cast<Op>(head[0]), {static_cast<DType>(head[1])}, std::move(operands),
                                 {attributes.begin(), attributes.end()}, shape, static_cast<int>(head[2]));
    const Node simpler = without_empty_tensors(graph, node);
    nodes.push_back(simpler ? simpler : rule(node));
  }
  return nodes;
}

}  // namespace tinygrad::detail

// ---- tinygrad/schedule/in_place.hpp ----

// Lets a tensor take over the buffer of one that it replaces, where nothing can still read the old contents.

#include <vector>

namespace tinygrad::detail {

class InPlacePlanner {
 public:
  InPlacePlanner(std::vector<Kernel>& kernels, int buffer_count)
      : kernels_(kernels), uses_(static_cast<std::size_t>(buffer_count)) {
    for (int position = 0; position < count_of(kernels); ++position) {
      const Kernel& kernel = item(kernels, position);
      for (const Node access : kernel.find(Op::load)) use(access[0]).last_reader = position;
      for (const Store& store : kernel.stores) {
        if (use(store.buffer()).first_writer < 0) use(store.buffer()).first_writer = position;
      }
    }
  }

  /// Keeps the contents of `input` to the end.
  void pin(Node input) { use(input).taken = true; }

  /// Returns whether `output` now lives in `input`.
  bool offer(Node output, Node input) {
    const int writer = use(output).first_writer;
    if (writer < 0 || use(output).home || use(input).taken || use(input).last_reader > writer) return false;
    if (output->type != input->type || buffer_elements(output) != buffer_elements(input)) return false;
    if (!reads_only_what_it_writes(item(kernels_, writer), output, input)) return false;
    use(output).home = use(input).home ? use(input).home : input;
    return use(input).taken = true;
  }

  /// Writing over an operand that dies spares fetching the lines that are about to be overwritten.
  void recycle_temporaries() {
    for (int position = 0; position < count_of(kernels_); ++position) {
      const Kernel& kernel = item(kernels_, position);
      const Nodes loads = kernel.find(Op::load);
      for (const Node output : kernel.written()) {
        if (use(output).taken || use(output).first_writer != position) continue;
        for (const Node access : loads) {
          if (use(access[0]).first_writer < position && offer(output, access[0])) break;
        }
      }
    }
  }

  /// Renames the buffers, and drops the stores that then copy an element onto itself.
  void apply() {
    for (Kernel& kernel : kernels_) {
      Rewriter rename(kernel.graph(),
                      [&](Node node) { return node->op == Op::buffer && use(node).home ? use(node).home : node; });
      kernel.rewrite(rename);
      std::erase_if(kernel.stores, [](const Store& store) { return store.target == store.value; });
    }
    std::erase_if(kernels_, [](const Kernel& kernel) { return kernel.stores.empty(); });
  }

 private:
  struct Use {
    int first_writer = -1;
    int last_reader = -1;
    bool taken = false;
    Node home;
  };

  Use& use(Node buffer) { return item(uses_, buffer_id(buffer)); }

  /// Each element must be read only by the point that writes it, and in a contraction only by the epilogue.
  static bool reads_only_what_it_writes(const Kernel& kernel, Node output, Node input) {
    Nodes addresses;
    for (const Store& store : kernel.stores) {
      if (store.buffer() == output) addresses.push_back(store.address());
    }
    for (const Node access : kernel.find(Op::load)) {
      if (access[0] == input && addresses != Nodes{access[1]}) return false;
    }
    for (const Node sum : kernel.form == Form::contraction ? kernel.find(Op::reduce) : Nodes{}) {
      if (contains(reachable({sum}), input)) return false;
    }
    return true;
  }

  std::vector<Kernel>& kernels_;
  std::vector<Use> uses_;
};

}  // namespace tinygrad::detail

// ---- tinygrad/schedule/phases.hpp ----

// Rewrites the input gradient of a strided convolution into one kernel per phase, so that no zeros are multiplied.

#include <numeric>
#include <vector>

// ---- tinygrad/schedule/stages.hpp ----

// Gives each stored tensor a buffer, an axis order, and the loop nest that fills it: a stage.

#include <optional>
#include <vector>

// ---- tinygrad/schedule/elements.hpp ----

// Turns "this tensor at these coordinates" into a scalar expression over stored tensors. Views only rewrite the
// coordinates and elementwise operations pass them on, which is all that fusing a producer into its reader takes.

#include <unordered_map>
#include <vector>

namespace tinygrad::detail {

struct StoredTensor {
  Node buffer;  ///< nothing until the tensor has been given one
  Ints order;
};

/// Where a view reads its operand, and whether there is anything there.
struct Place {
  Nodes coordinates;
  Node valid;
};

/// Only the axes that a reshape really regroups meet in a division.
inline Nodes through_reshape(Graph& graph, const Nodes& coordinates, const Ints& from, const Ints& to) {
  Nodes result;
  int next = 0;
  for (int first = 0; first < to.size();) {
    Ints group{to[first++]};
    Node flat = index_constant(graph, 0);
    for (i64 size = 1; size != group.product();) {
      if (size > group.product()) {
        group.push_back(to[first++]);
        continue;
      }
      if (from[next] > 1) flat = flat * from[next] + item(coordinates, next);
      size *= from[next++];
    }
    result = joined(result, delinearize(flat, group, strides_of(group, row_major(group.size()))));
  }
  return result;
}

inline Place through_window(Node view, const Nodes& at) {
  const Ints& shape = view[0]->shape;
  Place place{{}, truth(at[0].graph(), true)};
  int tap = shape.size();
  for (const Window& window : decode_windows(view->attributes)) {
    const int axis = count_of(place.coordinates);
    Node coordinate = item(at, axis) * window.step + window.start;
    if (window.taps > 0) coordinate = coordinate + item(at, tap++) * window.dilation;
    place.coordinates.push_back(coordinate);
    place.valid = place.valid & within(coordinate, shape[axis]);
  }
  return place;
}

/// Each extra axis of a fold counts the (position, tap) pairs that may have read an element.
inline Place through_fold(Node view, const Nodes& at) {
  const std::vector<Window> windows = decode_windows(view->attributes);
  Place place{{}, truth(at[0].graph(), true)};
  Nodes taps;
  for (const Window& window : windows) {
    const int axis = count_of(place.coordinates);
    const i64 step = std::abs(window.step);
    Node distance = (item(at, axis) - window.start) * (window.step / step);
    if (window.taps > 0) {
      const Node pair = item(at, count_of(windows) + count_of(taps));
      taps.push_back(window.dilation == 1 ? distance % step + pair * step : pair);
      place.valid = place.valid & (taps.back() < window.taps);
    }
    if (window.taps > 0 && window.dilation == 1) {
      place.coordinates.push_back(distance / step - item(at, count_of(windows) + count_of(taps) - 1));
    } else {
      if (window.taps > 0) distance = distance - taps.back() * window.dilation;
      place.coordinates.push_back(distance / step);
      place.valid = place.valid & equal(distance % step, 0);
    }
    place.valid = place.valid & within(place.coordinates.back(), view[0]->shape[axis]);
  }
  place.coordinates = joined(place.coordinates, taps);
  return place;
}

/// Uses an integer read from a tensor as a coordinate below `extent`.
inline Place with_data_coordinate(Nodes coordinates, i64 axis, Node integer, i64 extent) {
  const Node wide = cast(cast(integer, DType::i64), DType::u64);
  const Node valid = wide < extent;
  item(coordinates, axis) = wide.graph().make(Op::to_index, {DType::index}, {select(valid, wide, 0)}, {extent});
  return {coordinates, valid};
}

class ElementReader {
 public:
  /// `stored` is indexed by the ids of tensor nodes. Expressions are made in `scalars`.
  ElementReader(Graph& scalars, const std::vector<StoredTensor>& stored) : graph_(scalars), stored_(stored) {}

  Node read(Node tensor, const Nodes& at) { return read(tensor, at, truth(graph_, true)); }

  /// 0 where the place is not valid.
  Node read(Node tensor, const Place& place) { return read_if_valid(tensor, place, truth(graph_, true)); }

  /// The element of a stored tensor, as a load or a store's target.
  static Node element(const StoredTensor& tensor, const Ints& shape, Nodes at, Node mask = {}) {
    Graph& graph = tensor.buffer.graph();
    for (int axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == 1) item(at, axis) = index_constant(graph, 0);
    }
    return load(tensor.buffer, linearize(graph, at, strides_of(shape, tensor.order)), mask);
  }

 private:
  /// Where `mask` is false the coordinates may lie outside, so loads are masked and the result means nothing.
  Node read(Node tensor, const Nodes& at, Node mask) {
    std::vector<i64> key{tensor->id, mask->id};
    for (const Node coordinate : at) key.push_back(coordinate->id);
    if (const auto found = known_.find(key); found != known_.end()) return found->second;
    const Node value = evaluate(tensor, at, mask);
    known_.emplace(std::move(key), value);
    return value;
  }

  Node read_if_valid(Node tensor, const Place& place, Node mask) {
    const Node both = mask & place.valid;
    if (is_literal(both, false)) return constant(graph_, Number(0).as(tensor.dtype()));
    const Node value = read(tensor, place.coordinates, both);
    const bool already_zero = value->op == Op::load && value[2] == both;
    return already_zero ? value : select(place.valid, value, 0);
  }

  Node evaluate(Node tensor, const Nodes& at, Node mask) {
    if (const StoredTensor& stored = item(stored_, tensor->id); stored.buffer) {
      return element(stored, tensor->shape, at, mask);
    }
    Nodes moved = at;
    switch (tensor->op) {
      case Op::constant:
      case Op::number: return graph_.make(tensor->op, tensor->type, {}, tensor->attributes);
      case Op::iota: return cast(at[0], tensor.dtype());
      case Op::cast:
      case Op::bitcast: return convert(tensor->op, read(tensor[0], at, mask), tensor.dtype());
      case Op::contiguous: return read(tensor[0], at, mask);
      case Op::reshape: return read(tensor[0], through_reshape(graph_, at, tensor->shape, tensor[0]->shape), mask);
      case Op::permute:
        for (std::size_t axis = 0; axis < at.size(); ++axis) item(moved, tensor->attributes[axis]) = at[axis];
        return read(tensor[0], moved, mask);
      case Op::expand:
        for (int axis = 0; axis < count_of(at); ++axis) {
          if (tensor[0]->shape[axis] == 1) item(moved, axis) = index_constant(graph_, 0);
        }
        return read(tensor[0], moved, mask);
      case Op::window: return read_if_valid(tensor[0], through_window(tensor, at), mask);
      case Op::fold: return read_if_valid(tensor[0], through_fold(tensor, at), mask);
      case Op::gather: {
        const i64 axis = tensor->attributes[0];
        const Place place = with_data_coordinate(at, axis, read(tensor[1], at, mask), tensor[0]->shape[axis]);
        return read_if_valid(tensor[0], place, mask);
      }
      default: break;
    }
    ensure(info(tensor->op).family == Family::elementwise, "a tensor that is not stored can be read in place");
    Nodes operands;
    for (const Node operand : tensor->operands) operands.push_back(read(operand, at, mask));
    return apply(tensor->op, std::move(operands));
  }

  Graph& graph_;
  const std::vector<StoredTensor>& stored_;
  std::unordered_map<std::vector<i64>, Node, WordsHash> known_;
};

}  // namespace tinygrad::detail

// ---- tinygrad/schedule/layout.hpp ----

// Chooses the order of each stored tensor's axes in memory. Convolutions ask for channels last; every other tensor
// follows what it is made from, so the choice spreads through a network without copies.

#include <vector>

namespace tinygrad::detail {

/// Fewer channels than this do not fill a vector, as in the first layer of an image network.
inline constexpr i64 few_channels = 8;

/// Whether `subscript` names a loop that is the position, or else the tap, of a sliding window.
inline bool names_window_loop(const Contraction& contraction, const Subscript& subscript, i64 Subscript::*part) {
  for (const auto& tensor : contraction.subscripts) {
    for (const Subscript& other : tensor) {
      if (other.slides != 0 && other.*part == subscript.major) return true;
    }
  }
  return false;
}

/// Row-major, except that the axes of a window move outward, so that channels become the vector axis.
inline Ints contraction_order(const Contraction& contraction, const Ints& shape) {
  Ints windows;
  Ints others;
  bool is_filter = false;
  for (int axis = 0; axis < shape.size(); ++axis) {
    const Subscript& subscript = item(contraction.subscripts[Contraction::result], axis);
    const bool is_tap = names_window_loop(contraction, subscript, &Subscript::minor);
    is_filter = is_filter || is_tap;
    (is_tap || names_window_loop(contraction, subscript, &Subscript::major) ? windows : others).push_back(axis);
  }
  if (windows.empty()) return others;
  if (is_filter && shape[1] < few_channels && shape[0] > shape[1]) return windows + Ints{1, 0};
  return channels_last_order(shape.size());
}

constexpr Ints filters_last_order(int rank) { return Ints::counting(2, rank) + Ints{1, 0}; }

/// Whether `subscripts` are those of a filter with one input channel for each of many groups.
inline bool is_depthwise_filter(const Contraction& contraction, const std::vector<Subscript>& subscripts) {
  return names_window_loop(contraction, subscripts.back(), &Subscript::minor) &&
         contraction.loops[subscripts[1].major] == 1 && contraction.loops[subscripts[0].major] >= few_channels;
}

/// A copy of `image` with its padding written out; `subscripts` then need none.
inline Node padded_image(Node image, const Ints& loops, std::vector<Subscript>& subscripts) {
  Ints shape = image->shape;
  std::vector<Window> windows(subscripts.size());
  for (int axis = 0; axis < shape.size(); ++axis) {
    Subscript& subscript = item(subscripts, axis);
    if (subscript.slides == 0) continue;
    const i64 span =
        (loops[subscript.major] - 1) * subscript.step + (loops[subscript.minor] - 1) * subscript.dilation + 1;
    if (subscript.offset >= 0 && subscript.offset + span <= shape[axis]) continue;
    shape[axis] = span;
    item(windows, axis).start = std::exchange(subscript.offset, 0);
  }
  if (shape == image->shape && encode(windows) == encode(std::vector<Window>(windows.size()))) return image;
  const Node padded = image.graph().make(Op::window, image->type, {image}, encode(windows), shape, image->segment);
  return image.graph().make(Op::contiguous, image->type, {padded}, {}, shape, image->segment);
}

/// Tiles read an image in place if the padding mask is constant along its last axis. So images are asked for with
/// channels last, which costs nothing where they already are, or are padded in memory if they have too few channels.
inline Node with_convolution_layouts(Node node) {
  if (node->op != Op::contract) return node;
  Contraction contraction = decode_contraction(node->attributes);
  Nodes operands = node->operands;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    Node& image = operands[i];
    std::vector<Subscript>& subscripts = contraction.subscripts[i];
    if (subscripts.empty()) continue;
    if (is_depthwise_filter(contraction, subscripts)) {
      const Ints order = filters_last_order(image->shape.size());
      image = node.graph().make(Op::contiguous, image->type, {image}, {order.begin(), order.end()}, image->shape,
                                image->segment);
    }
    if (!names_window_loop(contraction, subscripts.back(), &Subscript::major)) continue;
    if (image->shape[1] < few_channels) {
      image = padded_image(image, contraction.loops, subscripts);
    } else {
      const Ints order = channels_last_order(image->shape.size());
      image = node.graph().make(Op::contiguous, image->type, {image}, {order.begin(), order.end()}, image->shape,
                                image->segment);
    }
  }
  return node.graph().make(Op::contract, node->type, operands, encode(contraction), node->shape, node->segment);
}

/// The order in which `value` reads its leading operand. `coordinates` holds an axis, or 0, for each tensor axis.
inline Ints following_order(Node value, const Nodes& coordinates) {
  Nodes axes = coordinates;
  std::erase_if(axes, is_constant);
  if (const Node leader = leading_load(find_in(value, Op::load), axis_set(axes))) sort_by_stride(axes, leader[1]);
  Ints order = row_major(count_of(coordinates));
  auto next = axes.begin();
  for (int place = 0; place < order.size(); ++place) {
    if (is_constant(item(coordinates, place))) continue;
    order[place] = std::find(coordinates.begin(), coordinates.end(), *next++) - coordinates.begin();
  }
  return order;
}

}  // namespace tinygrad::detail

namespace tinygrad::detail {

/// In the input gradient of a strided convolution, `tap` counts for `axis` only where `step` divides
/// `axis - offset - tap * dilation`.
struct Stride {
  Node axis;
  Node tap;
  Subscript subscript;
};

struct Stage {
  Kernel kernel;
  std::vector<Stride> strides;
  int segment = 0;
  bool closed = false;  ///< takes part in no fusion
  Node overwrites;      ///< the input buffer that it hopes to write in place
};

/// Numbers the buffers of one schedule.
struct Buffers {
  Graph& graph;
  Nodes all = {};
  std::vector<bool> steady = {};  ///< by id: whether it rarely changes from one run to the next

  Node add(DType dtype, i64 elements, bool is_steady = false) {
    steady.push_back(is_steady);
    return all.emplace_back(make_buffer(graph, count_of(all), dtype, elements));
  }

  [[nodiscard]] bool are_steady(const Nodes& some) const {
    return std::all_of(some.begin(), some.end(), [&](Node buffer) { return item(steady, buffer_id(buffer)); });
  }
};

class StageBuilder {
 public:
  /// `order` is given where the tensor's layout is not free.
  StageBuilder(Buffers& buffers, std::vector<StoredTensor>& stored, Node tensor, std::optional<Ints> order)
      : buffers_(buffers),
        graph_(buffers.graph),
        reader_(graph_, stored),
        tensor_(tensor),
        result_(item(stored, tensor->id)),
        order_(order) {}

  std::vector<Stage> build() {
    switch (tensor_->op) {
      case Op::cat: return cat();
      case Op::reduce: return {reduce()};
      case Op::scan: return {along_axis(Form::scan, tensor_->attributes[1])};
      case Op::argsort: return {along_axis(Form::sort, tensor_->attributes[0])};
      case Op::contract: return {contract()};
      case Op::scatter: return scatter();
      default: return {copy_of(tensor_)};
    }
  }

 private:
  /// The axis for dimension i has id i, so that stages over the same tensor share their axes.
  Nodes axes_over(const Ints& shape) {
    Nodes axes;
    for (int id = 0; id < shape.size(); ++id) axes.push_back(make_axis(graph_, id, shape[id]));
    return axes;
  }

  void allocate(const Ints& preferred_order) {
    result_.order = canonical_order(tensor_->shape, order_.value_or(preferred_order));
    result_.buffer = buffers_.add(tensor_.dtype(), tensor_->shape.product());
  }

  [[nodiscard]] Node target(const Nodes& at, Node mask = {}) const {
    return ElementReader::element(result_, tensor_->shape, at, mask);
  }

  /// Those of `axes` that are in `inner` become the inner axes, and the rest follow the target's order.
  [[nodiscard]] Stage stage(Form form, const Nodes& axes, AxisSet inner, Store store) const {
    Stage made;
    made.kernel = {form, {}, {}, {store}};
    made.segment = tensor_->segment;
    made.closed = form != Form::map && form != Form::reduce && form != Form::contraction;
    for (const Node axis : axes) {
      if (!is_constant(axis)) ((axis->axes & inner) != 0 ? made.kernel.inner : made.kernel.outer).push_back(axis);
    }
    sort_by_stride(made.kernel.outer, store.address());
    return made;
  }

  Stage copy_of(Node source) {
    const Nodes at = axes_over(source->shape);
    const Node value = reader_.read(source, at);
    allocate(following_order(value, at));
    return stage(Form::map, at, 0, {target(at), value});
  }

  /// Each operand fills its own part, so joining many costs no more than joining two.
  std::vector<Stage> cat() {
    const i64 axis = tensor_->attributes[0];
    std::vector<Stage> parts;
    i64 start = 0;
    for (const Node operand : tensor_->operands) {
      const Nodes at = axes_over(operand->shape);
      const Node value = reader_.read(operand, at);
      if (!result_.buffer) allocate(following_order(value, at));
      Nodes shifted = at;
      item(shifted, axis) = item(at, axis) + start;
      parts.push_back(stage(Form::map, at, 0, {target(shifted), value}));
      parts.back().closed = true;
      start += operand->shape[axis];
    }
    return parts;
  }

  Stage reduction(Form form, const Nodes& axes, Node place, Node value, Op combiner) {
    const AxisSet inner = axis_set(axes) & ~place->axes;
    if (inner == 0) return stage(Form::map, axes, 0, {place, value});
    return stage(form, axes, inner,
                 {place, graph_.make(Op::reduce, value->type, {value}, {static_cast<i64>(combiner)})});
  }

  Stage reduce() {
    const Nodes at = axes_over(tensor_[0]->shape);
    const Node value = reader_.read(tensor_[0], at);
    allocate(following_order(value, at));
    return reduction(Form::reduce, at, target(at), value, combiner_of(tensor_));
  }

  Stage along_axis(Form form, i64 axis) {
    const Nodes at = axes_over(tensor_->shape);
    const Node value = reader_.read(tensor_[0], at);
    allocate(following_order(value, at));
    const Node along = item(at, axis);
    if (is_constant(along)) {
      return stage(Form::map, at, 0, {target(at), form == Form::scan ? value : constant(graph_, {DType::i32, 0})});
    }
    const Attributes combiner = form == Form::scan ? Attributes{tensor_->attributes[0]} : Attributes{};
    return stage(form, at, along->axes, {target(at), graph_.make(tensor_->op, tensor_->type, {value}, combiner)});
  }

  /// A copy of the base, which vanishes when the result takes the base's storage, and then the update.
  std::vector<Stage> scatter() {
    const i64 axis = tensor_->attributes[1];
    const Stage base = copy_of(tensor_[0]);
    const Nodes at = axes_over(tensor_[1]->shape);
    const Place place = with_data_coordinate(at, axis, reader_.read(tensor_[1], at), tensor_->shape[axis]);
    const Node slot = target(place.coordinates, place.valid);
    if (slot->op != Op::load) return {base};
    const Node update = reader_.read(tensor_[2], at);
    const Op combiner = combiner_of(tensor_);
    return {base, stage(Form::scatter, at, item(at, axis)->axes,
                        {slot, combiner == Op::where ? update : apply(combiner, slot, update)})};
  }

  Node index_at(const Subscript& subscript, const Nodes& loops) {
    Node index = index_constant(graph_, subscript.offset);
    if (subscript.major != Subscript::none) index = index + item(loops, subscript.major) * subscript.step;
    if (subscript.minor != Subscript::none) index = index + item(loops, subscript.minor) * subscript.dilation;
    return index;
  }

  Stage contract() {
    const Contraction contraction = decode_contraction(tensor_->attributes);
    Nodes axes = axes_over(contraction.loops);
    Nodes loops = axes;
    Nodes at;
    Node on_stride = truth(graph_, true);
    std::vector<Stride> strides;
    for (const Subscript& subscript : contraction.subscripts[Contraction::result]) {
      if (subscript.slides == 0) {
        at.push_back(index_at(subscript, loops));
        continue;
      }
      // Loop over the result's elements, and solve for the position that wrote each.
      const Node axis = make_axis(graph_, static_cast<int>(subscript.major), tensor_->shape[count_of(at)]);
      const Node tap = item(loops, subscript.minor);
      const Node distance = axis - subscript.offset - tap * subscript.dilation;
      at.push_back(item(axes, subscript.major) = axis);
      item(loops, subscript.major) = distance / subscript.step;
      on_stride = on_stride & equal(distance % subscript.step, 0);
      if (subscript.step > 1) strides.push_back({axis, tap, subscript});
    }

    Nodes factors;
    for (int operand = 0; operand < 2; ++operand) {
      Place place{{}, truth(graph_, true)};
      for (const Subscript& subscript : item(contraction.subscripts, operand)) {
        const Node index = index_at(subscript, loops);
        place.valid = place.valid & within(index, tensor_[operand]->shape[count_of(place.coordinates)]);
        if (names_window_loop(contraction, subscript, &Subscript::major)) place.valid = place.valid & on_stride;
        place.coordinates.push_back(index);
      }
      factors.push_back(reader_.read(tensor_[operand], place));
    }
    allocate(contraction_order(contraction, tensor_->shape));
    Stage made = reduction(Form::contraction, axes, target(at), factors[0] * factors[1], Op::add);
    made.strides = std::move(strides);
    return made;
  }

  Buffers& buffers_;
  Graph& graph_;
  ElementReader reader_;
  Node tensor_;
  StoredTensor& result_;
  std::optional<Ints> order_;
};

}  // namespace tinygrad::detail

namespace tinygrad::detail {

/// Restricts `axis` to `first + step * i`.
inline void restrict_axis(Kernel& kernel, Node axis, i64 first, i64 step) {
  if (is_constant(axis)) return;
  const int id = static_cast<int>(axis->attributes[0]);
  const Node fewer = make_axis(axis.graph(), id, ceil_div(extent_of(axis) - first, step));
  kernel.rewrite(Rewriter(axis.graph()).replace(axis, fewer * step + first));
  for (Nodes* axes : {&kernel.outer, &kernel.inner}) {
    std::replace(axes->begin(), axes->end(), axis, fewer);
    std::erase_if(*axes, is_constant);
  }
}

/// Replaces the sum by `term(sum)`, which leaves a map.
inline void remove_sum(Kernel& kernel, Node (*term)(Node)) {
  Rewriter rewriter(kernel.graph(), [term](Node node) { return node->op == Op::reduce ? term(node) : node; });
  kernel.rewrite(rewriter);
  kernel.form = Form::map;
  kernel.inner.clear();
}

/// The kernel for the elements whose coordinate along the stride's axis is `phase` modulo its step.
inline Kernel phase_of(Kernel kernel, const Stride& stride, i64 phase) {
  const Subscript& subscript = stride.subscript;
  restrict_axis(kernel, stride.axis, phase, subscript.step);
  if (!contains(kernel.inner, stride.tap) && !is_constant(stride.tap)) return kernel;  // Already filled with zeros.
  for (i64 tap = 0; tap < extent_of(stride.tap); ++tap) {
    if ((phase - subscript.offset - tap * subscript.dilation) % subscript.step != 0) continue;
    restrict_axis(kernel, stride.tap, tap, subscript.step / std::gcd(subscript.step, subscript.dilation));
    if (kernel.inner.empty()) remove_sum(kernel, [](Node sum) { return sum[0]; });
    return kernel;
  }
  remove_sum(kernel, [](Node sum) { return constant_like(sum, 0); });
  return kernel;
}

inline std::vector<Kernel> split_into_phases(const Stage& stage) {
  constexpr i64 most_phases = 64;  // Beyond this, compiling them costs more than the masks do.
  std::vector<Kernel> kernels{stage.kernel};
  for (const Stride& stride : stage.strides) {
    const i64 phases = std::min(stride.subscript.step, extent_of(stride.axis));
    if (phases * count_of(kernels) > most_phases) continue;
    std::vector<Kernel> finer;
    for (const Kernel& kernel : kernels) {
      for (i64 phase = 0; phase < phases; ++phase) finer.push_back(phase_of(kernel, stride, phase));
    }
    kernels = std::move(finer);
  }
  return kernels;
}

}  // namespace tinygrad::detail

// ---- tinygrad/schedule/split.hpp ----

// Rewrites a long reduction into partial results and a kernel that combines them. That gives threads work when there
// are few results, and keeps float sums accurate. The pieces depend on shapes and Target alone, never on threads.

#include <algorithm>
#include <vector>

// ---- tinygrad/schedule/axes.hpp ----

// Reshapes a kernel's loop nest without changing what it computes: as few axes as possible, each moving through
// memory by a constant stride wherever a split can make it so.

namespace tinygrad::detail {

inline void merge_axes(Kernel& kernel, Nodes& axes) {
  for (int i = count_of(axes) - 1; i > 0; --i) {
    const Node high = item(axes, i - 1);
    const Node low = item(axes, i);
    if (!run_together(joined(kernel.nodes(), kernel.accesses()), high, extent_of(low), low)) continue;
    const Node both = make_axis(kernel.graph(), kernel.unused_axis_id(), extent_of(high) * extent_of(low));
    kernel.rewrite(Rewriter(kernel.graph()).replace(high, constant_like(high, 0)).replace(low, both));
    item(axes, i - 1) = both;
    axes.erase(axes.begin() + i);
  }
}

/// Splits one of `axes` at a place where some index divides it.
inline bool split_an_axis(Kernel& kernel, Nodes& axes) {
  if (count_of(kernel.axes()) >= Kernel::most_axes - 4) return false;
  for (const Node node : kernel.nodes()) {
    if (node->op != Op::index_div && node->op != Op::index_mod) continue;
    for (const auto [axis, factor] : Sum(node[0]).terms) {
      const i64 length = node->attributes[0] / factor;
      const bool aligned = length > 1 && length * factor == node->attributes[0];
      if (!aligned || !contains(axes, axis) || extent_of(axis) <= length || extent_of(axis) % length != 0) continue;
      const Node high = make_axis(kernel.graph(), static_cast<int>(axis->attributes[0]), extent_of(axis) / length);
      const Node low = make_axis(kernel.graph(), kernel.unused_axis_id(), length);
      kernel.rewrite(Rewriter(kernel.graph()).replace(axis, high * length + low));
      const auto place = std::find(axes.begin(), axes.end(), axis);
      *place = low;
      axes.insert(place, high);
      return true;
    }
  }
  return false;
}

/// Orders a reduction's inner axes by the operand that is read in place.
inline void order_inner_axes(Kernel& kernel) {
  const std::optional<Matmul> matmul = as_matmul(kernel);
  const Nodes loads = matmul ? find_in(matmul->a, Op::load) : kernel.find(Op::load);
  if (const Node leader = leading_load(loads, axis_set(kernel.inner))) sort_by_stride(kernel.inner, leader[1]);
}

inline void tidy_axes(Kernel& kernel) {
  merge_axes(kernel, kernel.outer);
  while (split_an_axis(kernel, kernel.outer)) {
  }
  merge_axes(kernel, kernel.outer);
  if (kernel.form != Form::reduce && kernel.form != Form::contraction) return;
  while (split_an_axis(kernel, kernel.inner)) {
  }
  order_inner_axes(kernel);
  merge_axes(kernel, kernel.inner);
}

}  // namespace tinygrad::detail

// ---- tinygrad/schedule/fusion.hpp ----

// Merges stages into kernels with several outputs. A stage joins a kernel if its loops can be laid over the kernel's
// so that it reads the kernel's results only where they are made. That one test gives epilogues, sibling sums,
// row-resident chains such as softmax, and one-pass optimizers.

#include <algorithm>
#include <vector>

namespace tinygrad::detail {

/// Whether one task can keep a point's inner loop in cache, and sum it without losing precision.
inline bool rows_stay_resident(const Kernel& kernel) {
  return volume(kernel.inner) <= (runs_along_inner(kernel) ? 65536 : 64);
}

class Fuser {
 public:
  explicit Fuser(const Target& target) : target_(target) {}

  /// Stages come in program order. Each may join only a kernel at or after everything that it waits for, so no cycle
  /// can form, and only two are tried, so the time is linear.
  void add(Stage stage) {
    const Nodes loads = stage.kernel.find(Op::load);
    int earliest = stage.overwrites ? users_of(stage.overwrites).last_reader : -1;
    for (const Node access : loads) earliest = std::max(earliest, users_of(access[0]).last_writer);

    const Node largest = leading_load(loads, 0);
    const int sibling = largest ? users_of(largest[0]).last_reader : -1;
    int home = -1;
    for (const int candidate : {earliest, sibling}) {
      if (home < 0 && candidate >= std::max(earliest, 0) && join(item(kernels_, candidate), stage)) home = candidate;
    }
    const Node written = stage.kernel.stores[0].buffer();
    if (home < 0) {
      home = count_of(kernels_);
      kernels_.push_back(std::move(stage));
    }
    users_of(written).last_writer = home;
    for (const Node access : loads) users_of(access[0]).last_reader = std::max(users_of(access[0]).last_reader, home);
  }

  std::vector<Stage> finish() && { return std::move(kernels_); }

 private:
  struct Users {
    int last_writer = -1;
    int last_reader = -1;
  };

  Users& users_of(Node buffer) {
    users_.resize(std::max(users_.size(), static_cast<std::size_t>(buffer_id(buffer)) + 1));
    return item(users_, buffer_id(buffer));
  }

  bool join(Stage& host, const Stage& guest) const {
    if (host.closed || guest.closed || host.segment != guest.segment || !guest.strides.empty()) return false;
    if (guest.kernel.form == Form::map) return join_map(host.kernel, guest.kernel);
    const bool can_reduce = host.kernel.form != Form::contraction && host.strides.empty();
    return guest.kernel.form == Form::reduce && can_reduce && join_reduce(host.kernel, guest.kernel);
  }

  /// `guest` with its axes replaced so that its dense address `own` becomes `wanted`.
  static Store laid_over(const Kernel& guest, Node own, Node wanted) {
    Ints shape;
    Ints strides;
    const Nodes axes = guest.axes();
    for (const Node axis : axes) {
      shape.push_back(extent_of(axis));
      strides.push_back(Sum(own).factor_of(axis));
    }
    const Nodes coordinates = delinearize(wanted, shape, strides);
    Rewriter rewriter(guest.graph());
    for (std::size_t i = 0; i < axes.size(); ++i) rewriter.replace(axes[i], coordinates[i]);
    return {rewriter(guest.stores[0].target), rewriter(guest.stores[0].value)};
  }

  /// A map runs once for each outer point or, except after a contraction, once for each point.
  bool join_map(Kernel& host, const Kernel& guest) const {
    const bool per_row = volume(guest.outer) == volume(host.outer);
    if (!per_row && (host.form != Form::reduce || volume(guest.outer) != volume(host.axes()))) return false;
    Nodes tried;
    for (const Node access : host.accesses()) {
      if (contains(tried, access[1]) || !is_dense(access[1], per_row ? host.outer : host.axes())) continue;
      tried.push_back(access[1]);
      if (adopt(host, host, laid_over(guest, guest.stores[0].address(), access[1]))) return true;
    }
    return false;
  }

  bool join_reduce(Kernel& host, const Kernel& guest) const {
    if (volume(guest.axes()) != volume(host.axes())) return false;
    const auto shared = [&](Node axis) { return contains(host.axes(), axis); };
    const Nodes own_axes = guest.axes();
    if (std::all_of(own_axes.begin(), own_axes.end(), shared) && adopt_reduction(host, guest.stores[0])) return true;
    const Node own = leading_load(guest.find(Op::load), axis_set(own_axes));
    if (!own || !is_dense(own[1], own_axes)) return false;
    for (const Node access : host.accesses()) {
      if (access[0] != own[0] || !is_dense(access[1], host.axes())) continue;
      return adopt_reduction(host, laid_over(guest, own[1], access[1]));
    }
    return false;
  }

  /// The axes that the result does not depend on must be the host's inner axes. A map takes them on.
  bool adopt_reduction(Kernel& host, const Store& store) const {
    Kernel regrouped{Form::reduce, {}, {}, host.stores};
    for (const Node axis : host.axes())
      (depends_on(store.target, axis) ? regrouped.outer : regrouped.inner).push_back(axis);
    if (!is_dense(store.address(), regrouped.outer)) return false;
    if (host.form == Form::reduce && axis_set(regrouped.inner) != axis_set(host.inner)) return false;
    return adopt(host, regrouped, store);
  }

  /// Replaces `host` by `merged` with `store` added, if that is right and saves memory traffic.
  bool adopt(Kernel& host, Kernel merged, Store store) const {
    const Nodes accesses = merged.accesses();
    bool saves = merged.axes().empty();
    bool legal = true;
    Rewriter forward(merged.graph(), [&](Node node) {
      if (node->op != Op::load) return node;
      for (const Store& earlier : merged.stores) {
        if (earlier.buffer() != node[0]) continue;
        legal = legal && earlier.address() == node[1];
        saves = true;
        return select(node[2], earlier.value, 0);
      }
      saves = saves || (contains(accesses, node) && node[1]->axes == axis_set(merged.axes()));
      return node;
    });
    merged.stores.push_back({store.target, forward(store.value)});
    if (!legal || !saves || !fits(merged)) return false;
    if (pass_count(merged) > 1 && !rows_stay_resident(merged)) return false;
    host = std::move(merged);
    return true;
  }

  /// Larger kernels compile slowly and run out of registers. An epilogue is compiled once for each shape of tile.
  [[nodiscard]] bool fits(const Kernel& kernel) const {
    constexpr int most_nodes = 500;
    constexpr int spare_buffers = 2;  // for numbers and a workspace
    const int most_work = kernel.form == Form::contraction ? 120 : 600;
    const Nodes nodes = kernel.nodes();
    int work = 0;
    int buffers = 0;
    for (const Node node : nodes) {
      work += info(node->op).work;
      buffers += node->op == Op::buffer ? 1 : 0;
    }
    return count_of(nodes) <= most_nodes && work <= most_work && buffers + spare_buffers <= target_.max_buffers;
  }

  const Target& target_;
  std::vector<Stage> kernels_;
  std::vector<Users> users_;
};

/// Small maps of the inputs alone, such as an optimizer's step count, go first, so that nothing has to wait for them.
inline std::vector<Stage> fuse(std::vector<Stage> stages, const Buffers& buffers, int inputs, const Target& target) {
  constexpr i64 small = 4096;
  std::vector<bool> ready(buffers.all.size());
  std::fill_n(ready.begin(), inputs, true);
  Fuser fuser(target);
  std::vector<Stage*> later;
  for (Stage& stage : stages) {
    bool early = stage.kernel.form == Form::map && !stage.closed && volume(stage.kernel.outer) <= small;
    for (const Node access : early ? stage.kernel.find(Op::load) : Nodes{})
      early = early && item(ready, buffer_id(access[0]));
    item(ready, buffer_id(stage.kernel.stores[0].buffer())) = early;
    if (early) {
      fuser.add(std::move(stage));
    } else {
      later.push_back(&stage);
    }
  }
  for (Stage* stage : later) fuser.add(std::move(*stage));
  return std::move(fuser).finish();
}

}  // namespace tinygrad::detail

namespace tinygrad::detail {

/// How many inner points each partial result should cover; all of them if the reduction stays whole.
inline i64 piece_size(const Kernel& kernel, const Target& target) {
  constexpr i64 wanted_tasks = 64;
  constexpr i64 least_task = 16384;
  const i64 results = volume(kernel.outer);
  const i64 length = volume(kernel.inner);
  if (const std::optional<Matmul> matmul = as_matmul(kernel)) {
    // Tasks need many results each to repay their packing, and more so if both operands are packed.
    const i64 wanted_results = target.l2_bytes / (lies_along(matmul->a, kernel.inner.back()) ? 16 : 1);
    const i64 parts = std::min(wanted_tasks, wanted_results / results);
    return parts < 2 || length * results < i64{1} << 22 ? length : std::max<i64>(length / parts, 384);
  }
  const bool sums = kernel.form == Form::reduce || kernel.form == Form::contraction;
  if (!sums || pass_count(kernel) > 1 || kernel.find(Op::reduce).empty()) return length;
  if (as_stencil(kernel)) return std::clamp<i64>(length / 16, 192, 1024);
  if (!runs_along_inner(kernel)) {
    // Tasks read best when they take whole rows, so few rows are cut into many pieces.
    const i64 row = extent_of(kernel.outer.back());
    return results / row >= wanted_tasks / 2 ? 1024 : std::clamp<i64>(4 * least_task / row, 64, 512);
  }
  if (results >= wanted_tasks / 2 && rows_stay_resident(kernel)) return length;
  return std::clamp<i64>(length * results / wanted_tasks, least_task, 2 * least_task);
}

/// A length near `wanted` that leaves no remainder, or else one that keeps vectors whole.
inline i64 tidy_length(i64 extent, i64 wanted) {
  for (i64 distance = 0; distance <= wanted / 3; ++distance) {
    if (extent % (wanted + distance) == 0) return wanted + distance;
    if (extent % (wanted - distance) == 0) return wanted - distance;
  }
  return wanted >= 256 ? wanted / 64 * 64 : wanted;
}

class ReductionSplitter {
 public:
  ReductionSplitter(const Kernel& kernel, i64 piece, Buffers& buffers)
      : kernel_(kernel), graph_(kernel.graph()), sums_(kernel.find(Op::reduce)) {
    const Cut cut = cut_nest(kernel.inner, piece);
    whole_.assign(kernel.inner.begin(), kernel.inner.begin() + cut.position);
    rest_.assign(kernel.inner.begin() + cut.position + 1, kernel.inner.end());
    axis_ = item(kernel.inner, cut.position);
    length_ = tidy_length(extent_of(axis_), cut.length);
    pieces_ = ceil_div(extent_of(axis_), length_);
    for (const Node sum : sums_) partials_.push_back(buffers.add(sum.dtype(), parts() * volume(kernel.outer)));
  }

  /// The full pieces, and the short last one if there is one.
  [[nodiscard]] std::vector<Kernel> partial_kernels() const {
    const i64 full = extent_of(axis_) / length_;
    std::vector<Kernel> kernels{partial_kernel(0, full, length_)};
    if (full < pieces_) kernels.push_back(partial_kernel(full, 1, extent_of(axis_) % length_));
    return kernels;
  }

  [[nodiscard]] Kernel combining_kernel() const {
    const Node part = make_axis(graph_, static_cast<int>(axis_->attributes[0]), parts());
    Kernel combining{Form::reduce, kernel_.outer, {part}, kernel_.stores};
    std::erase_if(combining.stores, [&](const Store& store) { return kernel_.is_inner(store); });
    Rewriter rewriter(graph_);
    for (std::size_t i = 0; i < sums_.size(); ++i) {
      rewriter.replace(sums_[i], graph_.make(Op::reduce, sums_[i]->type, {partial(i, part)}, sums_[i]->attributes));
    }
    combining.rewrite(rewriter);
    return combining;
  }

  [[nodiscard]] i64 parts() const { return volume(whole_) * pieces_; }

 private:
  [[nodiscard]] Node partial(std::size_t sum, Node part) const {
    return load(partials_[sum], part * volume(kernel_.outer) + flat_index(graph_, kernel_.outer));
  }

  [[nodiscard]] Kernel partial_kernel(i64 first, i64 count, i64 length) const {
    const Node piece = make_axis(graph_, kernel_.unused_axis_id(), count);
    const Node step = make_axis(graph_, static_cast<int>(axis_->attributes[0]), length);
    Kernel kernel{kernel_.form, joined(joined(whole_, {piece}), kernel_.outer), joined({step}, rest_), kernel_.stores};
    std::erase_if(kernel.outer, is_constant);
    std::erase_if(kernel.inner, is_constant);
    std::erase_if(kernel.stores, [&](const Store& store) { return !kernel_.is_inner(store); });
    const Node part = flat_index(graph_, whole_) * pieces_ + piece + first;
    for (std::size_t i = 0; i < sums_.size(); ++i) {
      kernel.stores.push_back({partial(i, part), kernel.inner.empty() ? sums_[i][0] : sums_[i]});
    }
    if (kernel.inner.empty()) kernel.form = Form::map;
    kernel.rewrite(Rewriter(graph_).replace(axis_, (piece + first) * length_ + step));
    return kernel;
  }

  const Kernel& kernel_;
  Graph& graph_;
  Nodes sums_;
  Nodes partials_;
  Nodes whole_;  ///< inner axes outside the cut
  Nodes rest_;   ///< and inside it
  Node axis_;
  i64 length_ = 0;
  i64 pieces_ = 0;
};

/// Appends `kernel`, or the kernels that it splits into, to `kernels`.
inline void append_split(std::vector<Kernel>& kernels, Kernel kernel, Buffers& buffers, const Target& target) {
  tidy_axes(kernel);
  while (volume(kernel.inner) >= 2 * piece_size(kernel, target)) {
    const ReductionSplitter splitter(kernel, piece_size(kernel, target), buffers);
    ensure(splitter.parts() > 1, "a split makes several parts");
    for (Kernel& partial : splitter.partial_kernels()) kernels.push_back(std::move(partial));
    kernel = splitter.combining_kernel();
    tidy_axes(kernel);
  }
  kernels.push_back(std::move(kernel));
}

}  // namespace tinygrad::detail

// ---- tinygrad/schedule/steady.hpp ----

// Finds the work that depends only on inputs which rarely change, such as weights in inference. A replay repeats it
// only after one of them has changed.

#include <algorithm>
#include <vector>

namespace tinygrad::detail {

/// Marks each kernel, and the buffers that steady kernels write. Results are new in every run, so they never are.
inline void mark_steady_work(std::vector<Kernel>& kernels, Buffers& buffers, const Nodes& results) {
  std::vector<int> writers(buffers.all.size());
  for (const Node result : results) ++item(writers, buffer_id(result));
  for (const Kernel& kernel : kernels) {
    for (const Node buffer : kernel.written()) ++item(writers, buffer_id(buffer));
  }
  for (Kernel& kernel : kernels) {
    const auto is_steady = [&](const Nodes& nodes) {
      return std::all_of(nodes.begin(), nodes.end(), [&](Node node) {
        return node->op != Op::number && (node->op != Op::load || buffers.are_steady({node[0]}));
      });
    };
    const Nodes written = kernel.written();
    const bool writes_alone =
        std::all_of(written.begin(), written.end(), [&](Node buffer) { return item(writers, buffer_id(buffer)) == 1; });
    if (kernel.form == Form::map && writes_alone && is_steady(kernel.nodes())) {
      kernel.steady = Steady::all;
      for (const Node buffer : written) item(buffers.steady, buffer_id(buffer)) = true;
    } else if (const std::optional<Matmul> matmul = as_matmul(kernel); matmul && is_steady(reachable({matmul->b}))) {
      kernel.steady = Steady::operand_b;
    }
  }
}

}  // namespace tinygrad::detail

// ---- tinygrad/schedule/storage.hpp ----

// Decides which tensors get a buffer and which are recomputed by each reader. Storing too much is cheap, as fusion
// later removes a buffer whose readers all land in its writer's kernel.

#include <algorithm>
#include <vector>

namespace tinygrad::detail {

/// What it takes to evaluate one element of a tensor from stored tensors.
struct InlineCost {
  double work = 0;
  int depth = 0;
  Nodes sources;         ///< the stored tensors that it reads
  bool absorbs = false;  ///< it alone reads a computed tensor of its size, whose buffer it could take over
};

/// The one rule for storing against recomputing. `uses` is how often each element is read; costs are bytes moved.
inline bool worth_storing(Node node, const InlineCost& cost, double uses) {
  constexpr double bytes_per_instruction = 0.5;
  constexpr double bytes_per_launch = 2000;
  constexpr double most_trips = 8;  // More uses than this come close together, and hit the cache.
  constexpr double most_work = 200;
  constexpr double most_hoisted_work = 8;
  constexpr int most_depth = 100;
  constexpr int most_sources = 8;  // Three operands of this many still fit any device's arguments.

  if (cost.depth > most_depth || count_of(cost.sources) > most_sources) return true;
  if (cost.work == 0 || uses < 1) return false;
  if (cost.work > most_work || (cost.absorbs && uses > 1)) return true;
  const auto elements = static_cast<double>(node->shape.product());
  if (elements == 1 && cost.work <= most_hoisted_work) return false;
  const double computing = cost.work * bytes_per_instruction;
  double reading = 0;
  for (const Node source : cost.sources) {
    reading += bytes_of(source.dtype()) * std::min(1.0, static_cast<double>(source->shape.product()) / elements);
  }
  const double trips = std::min(uses, most_trips);
  return uses * computing + trips * reading >
         computing + reading + (1 + trips) * bytes_of(node.dtype()) + bytes_per_launch / elements;
}

/// How many elements of an operand `reader` reads to give each of its own once.
inline double reads_of(Node reader, Node operand) {
  if (reader->op == Op::cat || info(reader->op).family == Family::elementwise) {
    return static_cast<double>(operand->shape.product());
  }
  if (reader->op == Op::contract) return static_cast<double>(decode_contraction(reader->attributes).loops.product());
  // Padding adds elements but no reads.
  const bool pads =
      reader->op == Op::fold || (reader->op == Op::window && reader->shape.size() == operand->shape.size());
  const i64 own = reader->shape.product();
  const i64 other = operand->shape.product();
  return static_cast<double>(info(reader->op).family == Family::stored ? other : pads ? std::min(own, other) : own);
}

/// For each node id, how often each element is read; 0 for nodes that no output needs. Elementwise readers that all
/// lead to one node read each element once between them.
inline std::vector<double> count_uses(const Graph& graph, const std::vector<bool>& is_output) {
  std::vector<double> uses(is_output.size());
  std::vector<Nodes> destinations(uses.size());  // where its elementwise readers lead
  for (int id = graph.size() - 1; id >= 0; --id) {
    const Node node = graph[id];
    if (item(is_output, id)) item(uses, id) += 1;
    if (item(uses, id) == 0) continue;
    const Family family = info(node->op).family;
    const bool leads_on = item(uses, id) == 1 && item(destinations, id).size() == 1;
    const Node destination = leads_on ? item(destinations, id)[0] : node;
    for (const Node operand : node->operands) {
      Nodes& known = item(destinations, operand->id);
      if (family == Family::elementwise && contains(known, destination)) continue;
      // A few are enough to tell, and keep the time linear.
      if (family == Family::elementwise && known.size() < 8) known.push_back(destination);
      const double share = reads_of(node, operand) / static_cast<double>(operand->shape.product());
      item(uses, operand->id) += (family == Family::view ? item(uses, id) : 1) * share;
    }
  }
  return uses;
}

inline double own_work(Node node) {
  const bool widens = node->op == Op::cast && bytes_of(node.dtype()) > bytes_of(node[0].dtype());
  return widens ? 0 : info(node->op).work;
}

/// For each node id, whether it is stored.
inline std::vector<bool> choose_stored(const Graph& graph, const Nodes& outputs) {
  std::vector<bool> is_output(static_cast<std::size_t>(graph.size()));
  for (const Node output : outputs) item(is_output, output->id) = true;
  const std::vector<double> uses = count_uses(graph, is_output);

  std::vector<bool> stored = is_output;
  std::vector<InlineCost> costs(uses.size());
  for (int id = 0; id < graph.size(); ++id) {
    if (item(uses, id) == 0) continue;
    const Node node = graph[id];
    InlineCost cost{.work = own_work(node), .sources = {}};
    Nodes counted;
    for (const Node operand : node->operands) {
      if (info(node->op).family == Family::stored || contains(counted, operand)) continue;
      counted.push_back(operand);
      const InlineCost& part = item(costs, operand->id);
      const bool same_size = operand->shape.product() == node->shape.product();
      const bool hoisted = operand->shape.product() == 1 && !same_size;
      cost.work += hoisted ? 0 : part.work;
      cost.depth = std::max(cost.depth, part.depth + 1);
      cost.absorbs = cost.absorbs || (part.absorbs && same_size && item(uses, operand->id) <= 1);
      for (const Node source : part.sources) {
        if (!contains(cost.sources, source)) cost.sources.push_back(source);
      }
    }
    const bool must = node->op == Op::input || info(node->op).family == Family::stored;
    if (must || item(is_output, id) || worth_storing(node, cost, item(uses, id))) {
      item(stored, id) = true;
      cost = {.sources = {node}, .absorbs = node->op == Op::reduce || node->op == Op::contract};
    }
    item(costs, id) = std::move(cost);
  }
  return stored;
}

}  // namespace tinygrad::detail

// ---- tinygrad/schedule/winograd.hpp ----

// Rewrites a 3x3 convolution of stride 1, in any direction, into ordinary kernels that take fewer products: a transform
// of each operand, a batch of matrix products, and a transform back that runs the epilogue.
//
// Along one axis a convolution is the form sum x[p + t] f[t] y[p]. Over a tile of positions that is x times the
// coefficients of the polynomial f y, which its values at a few points determine. So the form is the sum, over those
// points, of a transform of each of the three. Whichever of f and y is the result gets its transform transposed.

#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>
#include <vector>

namespace tinygrad::detail {

using Matrix = std::vector<std::vector<double>>;

/// The transforms for tiles of 2 or 4 positions. Each has a row for each point; the last point is infinity.
struct ToomCook {
  static constexpr i64 taps = 3;
  Matrix image;
  Matrix filter;
  Matrix signal;

  explicit ToomCook(i64 positions) {
    // These five lose a quarter of the precision that 0, +-1 and +-2 do.
    const std::vector<double> points =
        positions == 2 ? std::vector<double>{0, 1, -1} : std::vector<double>{0, 0.625, -0.625, 1.5, -1.5};
    for (std::size_t row = 0; row <= points.size(); ++row) {
      const bool at_infinity = row == points.size();
      const double point = at_infinity ? 0 : points[row];
      std::vector<double> others(points.size() + 1);  // the polynomial whose roots are the other points
      others[0] = 1;
      double value = 1;  // and its value at this one
      for (const double root : points) {
        if (!at_infinity && root == point) continue;
        for (std::size_t power = others.size(); power-- > 0;)
          others[power] = (power > 0 ? others[power - 1] : 0) - root * others[power];
        value *= at_infinity ? 1 : point - root;
      }
      image.push_back(others);
      filter.push_back(powers(point, taps, at_infinity, 1 / value));
      signal.push_back(powers(point, positions, at_infinity, 1));
    }
  }

 private:
  static std::vector<double> powers(double point, i64 count, bool at_infinity, double scale) {
    std::vector<double> row(static_cast<std::size_t>(count));
    row.back() = 1;
    for (int power = 0; power < count && !at_infinity; ++power) item(row, power) = scale * std::pow(point, power);
    return row;
  }
};

/// `matrix`, or its transpose, times each line of a square grid, and then the grid transposed.
inline Nodes transformed_lines(const Nodes& grid, const Matrix& matrix, bool transposed) {
  const int inputs = transposed ? count_of(matrix) : count_of(matrix[0]);
  const int outputs = transposed ? count_of(matrix[0]) : count_of(matrix);
  Nodes result;
  for (int output = 0; output < outputs; ++output) {
    for (int line = 0; line < count_of(grid) / inputs; ++line) {
      Node sum;
      for (int input = inputs - 1; input >= 0; --input) {
        const double weight = transposed ? item(item(matrix, input), output) : item(item(matrix, output), input);
        const Node term = item(grid, line * inputs + input);
        if (weight == 0 || is_literal(term, 0)) continue;
        sum = !sum          ? term * weight
              : weight == 1 ? sum + term
                            : apply(Op::fma, {term, constant_like(term, weight), sum});
      }
      result.push_back(sum ? sum : constant_like(grid[0], 0));
    }
  }
  return result;
}

inline Nodes transformed(const Nodes& grid, const Matrix& matrix, bool transposed) {
  return transformed_lines(transformed_lines(grid, matrix, transposed), matrix, transposed);
}

/// A contraction whose image sees two pairs of axes only as position + tap, or only as position - tap.
struct Convolution3x3 {
  struct Slide {
    Node position;
    Node tap;
    bool reversed;
  };

  Node sum;
  Node image;
  Node other;
  std::vector<Slide> slides;
  bool gives_filter;  ///< the taps are outer axes

  static std::optional<Convolution3x3> find(const Kernel& kernel) {
    const Node sum = sum_of_products(kernel);
    if (!sum || sum.dtype() != DType::f32) return std::nullopt;
    for (int choice = 0; choice < 4; ++choice) {
      Convolution3x3 found{sum, sum[0][choice % 2], sum[0][1 - choice % 2], {}, choice >= 2};
      for (const Node outer : kernel.outer) {
        for (const Node inner : kernel.inner) found.try_slide(outer, inner);
      }
      if (found.slides.size() == 2) return found;
    }
    return std::nullopt;
  }

 private:
  void try_slide(Node outer, Node inner) {
    const Node position = gives_filter ? inner : outer;
    const Node tap = gives_filter ? outer : inner;
    if (extent_of(tap) != ToomCook::taps || depends_on(other, outer) || !depends_on(image, tap)) return;
    for (const Slide& slide : slides) {
      if (slide.position == position || slide.tap == tap) return;
    }
    for (const i64 sign : {1, -1}) {
      if (run_together(reachable({image}), position, sign, tap)) return slides.push_back({position, tap, sign < 0});
    }
  }
};

class WinogradRewriter {
 public:
  WinogradRewriter(const Kernel& kernel, const Convolution3x3& convolution, i64 positions, Buffers& buffers)
      : kernel_(kernel),
        convolution_(convolution),
        positions_(positions),
        matrices_(positions),
        buffers_(buffers),
        graph_(kernel.graph()) {
    for (const Convolution3x3::Slide& slide : convolution.slides) {
      tiles_.push_back(make_axis(graph_, static_cast<int>(slide.position->attributes[0]),
                                 ceil_div(extent_of(slide.position), positions)));
    }
  }

  /// In flops, with a byte of memory traffic worth five. A steady filter is transformed only once.
  [[nodiscard]] double cost(bool has_steady_filter) const {
    constexpr double flops_per_pass = 5 * sizeof(float);
    const auto elements = [&](AxisSet axes) { return static_cast<double>(volume(tiled(kernel_.axes(), axes))); };
    const double passes = 2 * elements(convolution_.image->axes) +
                          (has_steady_filter ? 1 : 2) * elements(convolution_.other->axes) +
                          2 * elements(axis_set(kernel_.outer));
    return static_cast<double>(planes()) * (2 * elements(~AxisSet{0}) + flops_per_pass * passes);
  }

  std::vector<Kernel> kernels() {
    const bool gives_filter = convolution_.gives_filter;
    const Node plane = make_axis(graph_, kernel_.unused_axis_id(), planes());
    std::vector<Kernel> made;
    Nodes factors;
    for (const Role role : {Role::image, gives_filter ? Role::signal : Role::filter}) {
      const Planes stored =
          transform(role == Role::image ? convolution_.image : convolution_.other, role, made.emplace_back());
      factors.push_back(stored.at(plane));
    }
    const Planes products = add_planes(tiled(kernel_.outer));
    const Node sum =
        graph_.make(Op::reduce, convolution_.sum->type, {factors[0] * factors[1]}, convolution_.sum->attributes);
    made.push_back(
        {Form::contraction, joined({plane}, products.axes), tiled(kernel_.inner), {{products.at(plane), sum}}});
    made.push_back(transform_back(products, gives_filter ? Role::filter : Role::signal));
    return made;
  }

 private:
  enum class Role : std::uint8_t { image, filter, signal };

  /// One dense tensor for each pair of points.
  struct Planes {
    Node buffer;
    Nodes axes;
    i64 stride;

    [[nodiscard]] Node at(Node plane) const { return load(buffer, plane * stride + flat_index(buffer.graph(), axes)); }
  };

  [[nodiscard]] i64 planes() const { return (positions_ + 2) * (positions_ + 2); }

  [[nodiscard]] const Matrix& matrix_of(Role role) const {
    return role == Role::image ? matrices_.image : role == Role::filter ? matrices_.filter : matrices_.signal;
  }

  /// Those of `axes` that are in `used`, with tiles for positions and without taps.
  [[nodiscard]] Nodes tiled(Nodes axes, AxisSet used = ~AxisSet{0}) const {
    std::erase_if(axes, [&](Node axis) { return (axis->axes & used) == 0; });
    for (std::size_t i = 0; i < tiles_.size(); ++i) {
      std::erase(axes, convolution_.slides[i].tap);
      std::replace(axes.begin(), axes.end(), convolution_.slides[i].position, tiles_[i]);
    }
    std::erase_if(axes, is_constant);
    return axes;
  }

  /// Planes an odd number of cache lines apart fall into different sets.
  Planes add_planes(const Nodes& axes) {
    constexpr i64 line = 16;
    const i64 stride = round_up(volume(axes), 2 * line) + line;
    return {buffers_.add(DType::f32, planes() * stride), axes, stride};
  }

  /// Calls `use(place, valid)` for each element of a tile. `place` moves an expression there, and masks its loads.
  void for_each_element(Role role, const std::function<void(Rewriter&, Node)>& use) const {
    const i64 side = count_of(matrix_of(role)[0]);
    for (i64 element = 0; element < side * side; ++element) {
      Node valid = truth(graph_, true);
      Rewriter place(graph_,
                     [&](Node node) { return node->op == Op::load ? load(node[0], node[1], node[2] & valid) : node; });
      for (std::size_t i = 0; i < tiles_.size(); ++i) {
        const auto [position, tap, reversed] = convolution_.slides[i];
        const i64 offset = i == 0 ? element / side : element % side;
        const i64 tap_number = role == Role::filter ? offset : 0;
        place.replace(tap, constant_like(tap, reversed ? ToomCook::taps - 1 - tap_number : tap_number));
        if (role == Role::filter) continue;
        const Node coordinate = tiles_[i] * positions_ + offset;
        place.replace(position, coordinate);
        valid = valid & (coordinate < extent_of(position) + side - positions_);
      }
      use(place, valid);
    }
  }

  Planes transform(Node operand, Role role, Kernel& kernel) {
    Nodes axes = kernel_.axes();
    if (const Node leader = leading_load(find_in(operand, Op::load), 0)) sort_by_stride(axes, leader[1]);
    Planes stored = add_planes(tiled(axes, operand->axes));
    Nodes grid;
    for_each_element(role, [&](Rewriter& place, Node valid) {
      const Node element = place(operand);
      grid.push_back(element->op == Op::load ? element : select(valid, element, 0));
    });
    kernel.outer = stored.axes;
    for (const Node value : transformed(grid, matrix_of(role), false)) {
      kernel.stores.push_back({stored.at(index_constant(graph_, count_of(kernel.stores))), value});
    }
    return stored;
  }

  [[nodiscard]] Kernel transform_back(const Planes& products, Role role) const {
    Nodes grid;
    for (i64 plane = 0; plane < planes(); ++plane) grid.push_back(products.at(index_constant(graph_, plane)));
    const Nodes sums = transformed(grid, matrix_of(role), true);
    Kernel kernel{Form::map, products.axes, {}, {}};
    auto next = sums.begin();
    for_each_element(role, [&](Rewriter& place, Node /*valid*/) {
      Kernel epilogue = kernel_;
      epilogue.rewrite(place.replace(convolution_.sum, *next++));
      kernel.stores.insert(kernel.stores.end(), epilogue.stores.begin(), epilogue.stores.end());
    });
    return kernel;
  }

  const Kernel& kernel_;
  const Convolution3x3& convolution_;
  i64 positions_;
  ToomCook matrices_;
  Buffers& buffers_;
  Graph& graph_;
  Nodes tiles_;
};

/// `kernel`, or the kernels that do its work in clearly less time.
inline std::vector<Kernel> with_winograd(const Kernel& kernel, Buffers& buffers) {
  constexpr double least_gain = 1.15;
  const std::optional<Convolution3x3> convolution = Convolution3x3::find(kernel);
  if (!convolution) return {kernel};
  const bool has_steady_filter =
      !convolution->gives_filter && buffers.are_steady(find_in(convolution->other, Op::buffer));
  WinogradRewriter small(kernel, *convolution, 2, buffers);
  WinogradRewriter large(kernel, *convolution, 4, buffers);
  WinogradRewriter& best = small.cost(has_steady_filter) < large.cost(has_steady_filter) ? small : large;
  if (best.cost(has_steady_filter) * least_gain > 2 * static_cast<double>(volume(kernel.axes()))) return {kernel};
  return best.kernels();
}

}  // namespace tinygrad::detail

namespace tinygrad::detail {

/// What a schedule depends on besides its computation.
struct Conditions {
  std::vector<Ints> input_orders;
  std::vector<bool> steady_inputs = {};  ///< those that rarely change; empty for none
  Target target = {};
  bool winograd = true;
};

struct Schedule {
  std::unique_ptr<Graph> graph = std::make_unique<Graph>();  ///< owns every node below
  std::vector<Kernel> kernels;
  Nodes buffers;                      ///< by id; the inputs come first
  std::vector<StoredTensor> outputs;  ///< in an input's buffer if written in place, or if equal to that input
};

/// Adds what is scattered into zeros, such as an embedding's gradient, straight into the other term of its sum.
inline Node with_sparse_sum(Node sum) {
  for (int side = 0; sum->op == Op::add && side < 2; ++side) {
    const Node sparse = sum[side];
    if (sparse->op != Op::scatter || combiner_of(sparse) != Op::add || !is_literal(sparse[0], 0) ||
        sparse->segment != sum->segment)
      continue;
    return sum.graph().make(Op::scatter, sum->type, {sum[1 - side], sparse[1], sparse[2]}, sparse->attributes,
                            sum->shape, sum->segment);
  }
  return sum;
}

class Scheduler {
 public:
  Scheduler(const Computation& computation, const Conditions& conditions)
      : computation_(computation),
        conditions_(conditions),
        target_(conditions.target),
        steps_(
            decode(tensors_, computation, [](Node node) { return with_convolution_layouts(with_sparse_sum(node)); })) {
    stored_.resize(static_cast<std::size_t>(tensors_.size()));
    replaced_.resize(stored_.size());
    for (const Node step : steps_) {
      if (step->op != Op::input) continue;
      const bool is_steady = !conditions.steady_inputs.empty() && conditions.steady_inputs[inputs_.size()];
      item(stored_, step->id) = {buffers_.add(step.dtype(), step->shape.product(), is_steady),
                                 conditions.input_orders[inputs_.size()]};
      inputs_.push_back(step);
    }
    for (const Output& output : computation.outputs) {
      outputs_.push_back(item(steps_, output.step));
      if (output.replaces != Output::nothing) item(replaced_, outputs_.back()->id) = item(inputs_, output.replaces);
    }
  }

  Schedule run() && {
    std::vector<Stage> fused = fuse(make_stages(), buffers_, count_of(inputs_), target_);
    for (const Node output : outputs_) schedule_.outputs.push_back(item(stored_, output->id));
    drop_unread_stores(fused);
    for (const Stage& stage : fused) {
      if (stage.kernel.stores.empty()) continue;
      const bool may_transform = conditions_.winograd && stage.strides.empty();
      for (Kernel& part : may_transform ? with_winograd(stage.kernel, buffers_) : split_into_phases(stage)) {
        append_split(schedule_.kernels, std::move(part), buffers_, target_);
      }
    }
    Nodes results;
    for (const StoredTensor& output : schedule_.outputs) results.push_back(output.buffer);
    if (!conditions_.steady_inputs.empty()) mark_steady_work(schedule_.kernels, buffers_, results);
    write_in_place();
    schedule_.buffers = buffers_.all;
    return std::move(schedule_);
  }

 private:
  /// An output keeps the order of the input that it replaces, so that a repeated step is planned once.
  [[nodiscard]] std::optional<Ints> fixed_order(Node tensor) const {
    if (tensor->op == Op::contiguous && !tensor->attributes.empty()) {
      return canonical_order(tensor->shape, Ints(tensor->attributes));
    }
    const Node replaced = item(replaced_, tensor->id);
    if (replaced && replaced->shape == tensor->shape) return item(stored_, replaced->id).order;
    return std::nullopt;
  }

  std::vector<Stage> make_stages() {
    const std::vector<bool> is_stored = choose_stored(tensors_, outputs_);
    std::vector<Stage> stages;
    for (int id = 0; id < tensors_.size(); ++id) {
      const Node tensor = tensors_[id];
      if (!item(is_stored, id) || tensor->op == Op::input) continue;
      const std::optional<Ints> order = fixed_order(tensor);
      const StoredTensor* operand = tensor->op == Op::contiguous ? &item(stored_, tensor[0]->id) : nullptr;
      if (operand != nullptr && operand->buffer && operand->order == order.value_or(operand->order)) {
        item(stored_, id) = *operand;
      } else if (tensor->shape.product() == 0) {
        item(stored_, id) = {buffers_.add(tensor.dtype(), 0), row_major(tensor->shape.size())};
      } else {
        for (Stage& stage : StageBuilder(buffers_, stored_, tensor, order).build()) {
          if (const Node replaced = item(replaced_, id)) stage.overwrites = item(stored_, replaced->id).buffer;
          stages.push_back(std::move(stage));
        }
      }
    }
    return stages;
  }

  /// This is where fusion saves its memory traffic.
  void drop_unread_stores(std::vector<Stage>& fused) const {
    std::vector<bool> needed(buffers_.all.size());
    for (const StoredTensor& output : schedule_.outputs) item(needed, buffer_id(output.buffer)) = true;
    for (auto stage = fused.rbegin(); stage != fused.rend(); ++stage) {
      Kernel& kernel = stage->kernel;
      std::erase_if(kernel.stores, [&](const Store& store) { return !item(needed, buffer_id(store.buffer())); });
      for (const Node access : kernel.find(Op::load)) item(needed, buffer_id(access[0])) = true;
      if (kernel.form == Form::reduce && kernel.find(Op::reduce).empty()) keep_as_map(kernel);
    }
  }

  /// A kernel whose reductions nobody reads. What is left of it runs either once a row or once a point.
  static void keep_as_map(Kernel& kernel) {
    const auto inner = [&](const Store& store) { return kernel.is_inner(store); };
    const auto count = std::count_if(kernel.stores.begin(), kernel.stores.end(), inner);
    if (count > 0 && count < count_of(kernel.stores)) return;
    kernel = {Form::map, count > 0 ? kernel.axes() : kernel.outer, {}, kernel.stores};
  }

  void write_in_place() {
    InPlacePlanner planner(schedule_.kernels, count_of(buffers_.all));
    for (const StoredTensor& output : schedule_.outputs) planner.pin(output.buffer);
    Nodes homes(buffers_.all.size());
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      const int input = computation_.outputs[i].replaces;
      const Node buffer = schedule_.outputs[i].buffer;
      if (input != Output::nothing && planner.offer(buffer, item(buffers_.all, input))) {
        item(homes, buffer_id(buffer)) = item(buffers_.all, input);
      }
    }
    for (const Node buffer : buffers_.all) {
      if (buffer_id(buffer) < count_of(inputs_) || buffers_.are_steady({buffer})) planner.pin(buffer);
    }
    planner.recycle_temporaries();
    planner.apply();
    for (StoredTensor& output : schedule_.outputs) {
      if (const Node home = item(homes, buffer_id(output.buffer))) output.buffer = home;
    }
  }

  const Computation& computation_;
  const Conditions& conditions_;
  const Target& target_;
  Graph tensors_;
  Nodes steps_;
  Nodes inputs_;
  Nodes outputs_;
  std::vector<StoredTensor> stored_;  ///< by the id of a tensor
  Nodes replaced_;                    ///< likewise: the input that it replaces
  Schedule schedule_;
  Buffers buffers_{*schedule_.graph};
};

inline Schedule make_schedule(const Computation& computation, const Conditions& conditions) {
  return Scheduler(computation, conditions).run();
}

}  // namespace tinygrad::detail

namespace tinygrad::detail {

class Planner {
 public:
  Planner(const Computation& computation, const Conditions& conditions)
      : schedule_(make_schedule(computation, conditions)) {
    program_.inputs = count_of(conditions.input_orders);
    for (int id = 0; id < count_of(schedule_.buffers); ++id) {
      homes_.push_back({id < program_.inputs ? id : unplaced, buffer_bytes(item(schedule_.buffers, id))});
    }
    for (int input = 0; input < count_of(conditions.steady_inputs); ++input) {
      if (item(conditions.steady_inputs, input)) program_.steady_inputs.push_back(input);
    }
    for (std::size_t i = 0; i < computation.outputs.size(); ++i) {
      const StoredTensor& output = schedule_.outputs[i];
      program_.results.push_back({computation.outputs[i].discarded ? -1 : slot_for(output.buffer), output.order});
    }
  }

  Program plan() && {
    KernelBatch batch(current_settings());
    for (const Kernel& kernel : schedule_.kernels) add_calls(kernel, batch);
    program_.preparations = program_.calls.size();
    program_.calls.insert(program_.calls.end(), every_run_.begin(), every_run_.end());
    batch.build(program_.calls);
    place_temporaries();
    return std::move(program_);
  }

 private:
  /// Until memory is planned, slot `unplaced - n` stands for home number n.
  static constexpr int unplaced = -1;

  struct Home {
    int slot;
    i64 bytes;
  };

  int slot_for(Node buffer) {
    Home& home = item(homes_, buffer_id(buffer));
    if (home.slot == unplaced) {
      program_.new_buffer_bytes.push_back(home.bytes);
      home.slot = program_.numbers_slot() + count_of(program_.new_buffer_bytes);
    }
    return home.slot;
  }

  [[nodiscard]] Program::Place place_in(int home, i64 offset = 0) const {
    return {item(homes_, home).slot != unplaced ? item(homes_, home).slot : unplaced - home, offset};
  }

  void add_calls(const Kernel& kernel, KernelBatch& batch) {
    const IsolatedKernel isolated(kernel);
    Program::Call call{&batch.add(isolated), {}};
    for (const auto [buffer, offset] : isolated.buffers) call.arguments.push_back(place_in(buffer_id(buffer), offset));
    if (!isolated.numbers.empty()) {
      call.arguments.push_back({program_.numbers_slot(), count_of(program_.numbers) * i64{sizeof(u64)}});
      program_.numbers.insert(program_.numbers.end(), isolated.numbers.begin(), isolated.numbers.end());
    }
    if (call.kernel->workspace_bytes > 0) {
      homes_.push_back({unplaced, call.kernel->workspace_bytes});
      call.arguments.push_back(place_in(count_of(homes_) - 1));
      if (kernel.steady == Steady::operand_b) prepare_workspace(isolated, call);
    }
    for (const Node buffer : kernel.written()) {
      if (buffer_id(buffer) < program_.inputs) program_.overwritten_inputs.push_back(buffer_id(buffer));
    }
    (kernel.steady == Steady::all ? program_.calls : every_run_).push_back(std::move(call));
  }

  /// Moves the packing of B to the preparations. Each half gets the workspace for the arguments that it does not use.
  void prepare_workspace(const IsolatedKernel& isolated, Program::Call& call) {
    Program::Call& packing =
        program_.calls.emplace_back(Program::Call{call.kernel, call.arguments, Program::Entries::first});
    call.entries = Program::Entries::rest;
    const Matmul matmul = as_matmul(isolated.kernel).value();
    Kernel rest = isolated.kernel;
    rest.rewrite(Rewriter(rest.graph()).replace(matmul.sum, matmul.a));
    for (std::size_t i = 0; i < isolated.arguments.size(); ++i) {
      if (!contains(reachable({matmul.b}), isolated.arguments[i])) packing.arguments[i] = call.arguments.back();
      if (!contains(rest.find(Op::buffer), isolated.arguments[i])) call.arguments[i] = call.arguments.back();
    }
  }

  /// What the preparations leave for later calls goes in the prepared slot, and all else shares the arena.
  void place_temporaries() {
    std::vector<Lifetime> lifetimes(homes_.size());
    for (int now = 0; now < count_of(program_.calls); ++now) {
      for (const Program::Place& place : item(program_.calls, now).arguments) {
        if (place.slot > unplaced) continue;
        Lifetime& lifetime = item(lifetimes, unplaced - place.slot);
        lifetime = {item(homes_, unplaced - place.slot).bytes, lifetime.first < 0 ? now : lifetime.first, now};
      }
    }
    std::vector<Program::Place> starts(homes_.size(), {program_.arena_slot(), 0});
    for (std::size_t i = 0; i < homes_.size(); ++i) {
      const int preparations = static_cast<int>(program_.preparations);
      if (lifetimes[i].first >= preparations || lifetimes[i].last < preparations) continue;
      starts[i] = {program_.prepared_slot(), program_.prepared_bytes};
      program_.prepared_bytes += round_up(std::exchange(lifetimes[i], {}).bytes, MemoryPlan::alignment);
    }
    const MemoryPlan memory = plan_memory(lifetimes);
    program_.arena_bytes = memory.bytes;
    for (Program::Call& call : program_.calls) {
      for (Program::Place& place : call.arguments) {
        if (place.slot > unplaced) continue;
        const Program::Place start = item(starts, unplaced - place.slot);
        place = {start.slot, start.offset + item(memory.offsets, unplaced - place.slot) + place.offset};
      }
    }
  }

  Schedule schedule_;
  Program program_;
  std::vector<Program::Call> every_run_;
  std::vector<Home> homes_;  ///< by buffer id, and then those of workspaces
};

/// What a program depends on besides its computation.
inline std::vector<i64> layout_key(const Bindings& inputs) {
  std::vector<i64> key = tuning_key();
  for (const auto& input : inputs) key.insert(key.end(), input->order.begin(), input->order.end());
  return key;
}

inline std::shared_ptr<const Program> plan(const Computation& computation, const Bindings& inputs,
                                           std::vector<bool> steady_inputs = {}) {
  const Settings& settings = current_settings();
  Conditions conditions{{}, std::move(steady_inputs), current_target(), settings.winograd && !settings.noopt};
  for (const auto& input : inputs) conditions.input_orders.push_back(input->order);
  return std::make_shared<const Program>(Planner(computation, conditions).plan());
}

inline std::shared_ptr<const Program> cached_plan(const Computation& computation, const Bindings& inputs) {
  constexpr i64 most_key_words = i64{1} << 23;  // Beyond this the cache starts afresh; the kernels stay.
  std::vector<i64> key = layout_key(inputs);
  key.insert(key.end(), computation.words.begin(), computation.words.end());
  for (const Output& output : computation.outputs) key.insert(key.end(), {output.step, output.replaces});
  key.insert(key.end(), {count_of(computation.words), count_of(computation.outputs)});

  Engine& state = engine();
  std::unique_lock lock(state.cache_mutex);
  if (const auto known = state.programs.find(key); known != state.programs.end()) return known->second;
  lock.unlock();
  std::shared_ptr<const Program> program = plan(computation, inputs);
  lock.lock();
  if (state.program_key_words > most_key_words) {
    state.programs.clear();
    state.program_key_words = 0;
  }
  state.program_key_words += count_of(key);
  state.programs.emplace(std::move(key), program);
  return program;
}

}  // namespace tinygrad::detail

// ---- tinygrad/engine/translate.hpp ----

// Writes lazy values out as a Computation. The caller holds the graph lock throughout.

#include <algorithm>
#include <functional>
#include <unordered_map>
#include <vector>

namespace tinygrad::detail {

using Values = std::vector<Ref<Value>>;

/// One of the references to a value. Walks take none of their own, so they leave the counts of owners true.
using Link = const Ref<Value>*;

inline Number number_in(const Value& value) { return {value.dtype, value.attributes[0]}; }

class Translator {
 public:
  /// With a `recording`, every value from outside it is an input and numbers are literals, all but `random_key`.
  explicit Translator(u64 recording = 0, const Value* random_key = nullptr)
      : recording_(recording), random_key_(random_key) {}

  /// Appends what `roots` need and earlier calls have not, in the order that the program wrote it.
  void append(const Values& roots, int segment = 0) {
    const std::size_t start = lazy.size();
    for (const Ref<Value>& root : roots) visit(root);
    for (std::size_t i = start; i < lazy.size(); ++i) {
      for (const Ref<Value>& operand : (*lazy[i])->operands) visit(operand);
    }
    const auto first = lazy.begin() + static_cast<std::ptrdiff_t>(start);
    std::sort(first, lazy.end(), [](Link a, Link b) { return (*a)->serial < (*b)->serial; });
    for (auto link = first; link != lazy.end(); ++link) write(***link, segment);
  }

  int step_of(const Ref<Value>& value) {
    const auto [place, is_new] = steps_.try_emplace(value.get());
    if (is_new) {
      const i64 position = count_of(inputs);
      inputs.push_back(&value);
      place->second = computation.append(Op::input, value->dtype, 0, value->shape, {}, {&position, 1});
    }
    return place->second;
  }

  Computation computation;
  std::vector<Link> lazy;    ///< operands first
  std::vector<Link> inputs;  ///< by position
  std::vector<u64> numbers;  ///< by position, as the bytes of an element

 private:
  [[nodiscard]] bool is_input(const Value& value) const {
    return value.buffer || (recording_ != 0 && (value.recording != recording_ || value.op == Op::input));
  }

  void visit(const Ref<Value>& value) {
    if (is_input(*value) || !steps_.try_emplace(value.get()).second) return;
    if (value->recording != recording_) {
      fail("jit",
           "a value that was recorded has escaped; return it, or assign it to a tensor made outside the callable");
    }
    lazy.push_back(&value);
  }

  void write(const Value& value, int segment) {
    operands_.clear();
    for (const Ref<Value>& operand : value.operands) operands_.push_back(step_of(operand));
    if (value.op != Op::number || (recording_ != 0 && &value != random_key_)) {
      const Op op = value.op == Op::number ? Op::constant : value.op;
      steps_[&value] = computation.append(op, value.dtype, segment, value.shape, operands_, value.attributes);
      return;
    }
    const i64 position = count_of(numbers);
    number_in(value).write(&numbers.emplace_back());
    steps_[&value] = computation.append(Op::number, value.dtype, segment, value.shape, {}, {&position, 1});
  }

  u64 recording_;
  const Value* random_key_;
  std::unordered_map<const Value*, int> steps_;
  std::vector<i64> operands_;
};

}  // namespace tinygrad::detail

namespace tinygrad::detail {

/// One schedule's worth of work, from reading the graph to handing out the buffers.
class Realization {
 public:
  /// With `parameters_first`, and lazy parameters on the way to `roots`, this realizes only those.
  Realization(const Values& roots, bool parameters_first) {
    std::unique_lock lock(engine().graph_mutex);
    Translator graph = translated(roots, lock);
    if (parameters_first) {
      for (const Link link : graph.lazy) {
        if ((*link)->is_parameter) parameters_.push_back(*link);
      }
      if (!parameters_.empty()) graph = translated(parameters_, lock);
    }
    choose_outputs(graph, parameters_.empty() ? roots : parameters_);
    for (const Link input : graph.inputs) inputs_.push_back((*input)->buffer);
    for (const Ref<Value>& output : outputs_) output->in_flight = true;
    computation_ = std::move(graph.computation);
    numbers_ = std::move(graph.numbers);
  }

  Realization(const Realization&) = delete;
  Realization& operator=(const Realization&) = delete;

  ~Realization() {
    std::vector<Values> released;  // They die after the lock is let go, as a user's deleter may run.
    {
      const std::lock_guard lock(engine().graph_mutex);
      for (std::size_t i = 0; i < outputs_.size(); ++i) {
        outputs_[i]->in_flight = false;
        if (results_.empty()) continue;
        outputs_[i]->buffer = std::move(results_[i]);
        released.push_back(std::exchange(outputs_[i]->operands, {}));
      }
    }
    engine().landed.notify_all();
  }

  /// Returns whether the roots are done.
  bool compute() {
    if (!outputs_.empty()) results_ = run(*cached_plan(computation_, inputs_), inputs_, numbers_);
    return parameters_.empty();
  }

 private:
  /// Waits out other threads that are realizing any of the same values, as they may overwrite inputs.
  static Translator translated(const Values& roots, std::unique_lock<std::mutex>& lock) {
    while (true) {
      for (const Ref<Value>& root : roots) {
        if (root->op == Op::number && !root->buffer && root->recording == 0 && !root->in_flight) upload_number(*root);
      }
      Translator graph;
      graph.append(roots);
      if (std::none_of(graph.lazy.begin(), graph.lazy.end(), [](Link link) { return (*link)->in_flight; }))
        return graph;
      engine().landed.wait(lock);
    }
  }

  static void upload_number(Value& value) {
    u64 element = 0;
    number_in(value).write(&element);
    value.buffer = uploaded(&element, bytes_of(value.dtype));
  }

  /// Besides the roots, a value that outlives this realize and is being computed a second time is stored, so that a
  /// loop which keeps building on it does not grow. So is a contraction behind a loss that is read before `backward()`,
  /// which would otherwise repeat it. An input that nothing can read afterwards may be overwritten.
  void choose_outputs(Translator& graph, const Values& roots) {
    constexpr long is_root = -1;
    std::unordered_map<const Value*, long> released;  // how many references this realize lets go
    i64 largest = i64{1} << 20;
    for (const Ref<Value>& root : roots) released[root.get()] = is_root;
    for (const Link input : graph.inputs) largest = std::max(largest, (*input)->shape.product());

    const auto is_loss = [](const Ref<Value>& root) { return root->shape.empty() && is_float(root->dtype); };
    const bool reads_loss = std::any_of(roots.begin(), roots.end(), is_loss);

    std::vector<Link> outputs;
    for (auto link = graph.lazy.rbegin(); link != graph.lazy.rend(); ++link) {
      Value& value = ***link;
      const bool dies = released[&value] == (*link)->owners();
      const bool is_free = info(value.op).family == Family::view || info(value.op).family == Family::source;
      const bool again =
          std::exchange(value.was_computed, true) && !dies && !is_free && value.shape.product() <= largest;
      if (released[&value] == is_root || again || (reads_loss && !dies && value.op == Op::contract)) {
        outputs.push_back(*link);
      } else if (!dies) {
        continue;
      }
      for (const Ref<Value>& operand : value.operands) {
        if (long& count = released[operand.get()]; count != is_root) ++count;
      }
    }

    std::unordered_map<u64, int> spare_inputs;  // by serial
    for (int position = 0; position < count_of(graph.inputs); ++position) {
      const Ref<Value>& input = *item(graph.inputs, position);
      const bool dies = released[input.get()] == input.owners();
      if (dies && input->buffer.use_count() == 1 && input->buffer->is_writable())
        spare_inputs[input->serial] = position;
    }
    for (auto link = outputs.rbegin(); link != outputs.rend(); ++link) {
      const auto spare = spare_inputs.find((**link)->replaces);
      graph.computation.outputs.push_back(
          {graph.step_of(**link), spare == spare_inputs.end() ? Output::nothing : spare->second});
      outputs_.push_back(**link);
    }
  }

  Values parameters_;
  Values outputs_;
  Computation computation_;
  Bindings inputs_;
  std::vector<u64> numbers_;
  Bindings results_;
};

inline void realize_together(const Values& roots) {
  if (!Realization(roots, true).compute()) Realization(roots, false).compute();
}

/// Has `value` go along with this thread's next realize, unless it is superseded or dies first.
inline void set_pending(const Ref<Value>& value) {
  std::vector<Ref<Value>::Weak>& pending = engine_thread().pending;
  if (pending.size() == pending.capacity()) {
    std::erase_if(pending, [](const Ref<Value>::Weak& weak) {
      const Ref<Value> earlier = Ref<Value>::lock(weak);
      return !earlier || !earlier->pending;
    });
    pending.reserve(2 * pending.size());
  }
  value->pending = true;
  pending.push_back(value.weak());
}

/// Realizes `roots` and what is pending. A pending value that fails is left for its own readers to report.
inline void realize_values(const Values& roots) {
  Values wanted = roots;
  for (const Ref<Value>::Weak& weak : std::exchange(engine_thread().pending, {})) {
    Ref<Value> value = Ref<Value>::lock(weak);
    if (value && value->pending.exchange(false)) wanted.push_back(std::move(value));
  }
  try {
    realize_together(wanted);
  } catch (const Error&) {
    if (wanted.size() == roots.size()) throw;
    realize_together(roots);
  }
}

/// The buffer of each of `values`, realizing them if need be.
inline Bindings buffers_of(const Values& values) {
  const auto found = [&] {
    Bindings buffers;
    buffers.reserve(values.size());
    const std::lock_guard lock(engine().graph_mutex);
    for (const Ref<Value>& value : values) {
      if (value->buffer) buffers.push_back(value->buffer);
    }
    return buffers;
  };
  if (engine_thread().pending.empty()) {
    if (Bindings buffers = found(); buffers.size() == values.size()) return buffers;
  }
  realize_values(values);
  return found();
}

}  // namespace tinygrad::detail

namespace tinygrad::detail {

inline Var realized(DType dtype, const Ints& shape, std::shared_ptr<Buffer> buffer) {
  Ref<Value> value = make_value(Op::input, dtype, shape);
  value->buffer = std::move(buffer);
  return Var(std::move(value));
}

TINYGRAD_API Var from_host(DType dtype, const Ints& shape, const void* data) {
  return realized(dtype, shape, uploaded(data, shape.product() * bytes_of(dtype), row_major(shape.size())));
}

TINYGRAD_API Var wrap_host(DType dtype, const Ints& shape, const void* data, std::shared_ptr<const void> owner,
                           bool unchanging) {
  const i64 bytes = shape.product() * bytes_of(dtype);
  if (data == nullptr && bytes > 0) fail("from_blob", "needs memory for shape ", shape, ", got a null pointer");
  Var wrapped = realized(dtype, shape,
                         std::make_shared<Buffer>(data, bytes, row_major(shape.size()), std::move(owner), unchanging));
  wrapped.value->is_borrowed = !unchanging;
  return wrapped;
}

inline std::shared_ptr<Buffer> buffer_to_read(const Var& x) {
  if (thread_context().recording != 0) {
    fail("jit",
         "a tensor cannot be read on the host while recording, as a replay would not repeat the read; return it");
  }
  return buffers_of({x.value})[0];
}

inline void copy_row_major(const Var& x, const Buffer& buffer, std::byte* to) {
  const auto bytes = static_cast<std::size_t>(buffer.bytes());
  if (bytes == 0) return;
  if (buffer.order == row_major(x.rank())) return engine().device->download(to, buffer.address(), bytes);
  std::vector<std::byte> stored(bytes);
  engine().device->download(stored.data(), buffer.address(), bytes);

  const Ints& shape = x.shape();
  const Ints strides = strides_of(shape, buffer.order);
  const int size = bytes_of(x.dtype());
  Ints at = Ints::filled(shape.size(), 0);
  i64 offset = 0;
  for (const std::byte* end = to + bytes; to != end; to += size) {
    std::memcpy(to, stored.data() + offset * size, static_cast<std::size_t>(size));
    for (int axis = shape.size() - 1; axis >= 0; --axis) {
      offset += strides[axis];
      if (++at[axis] < shape[axis]) break;
      offset -= std::exchange(at[axis], 0) * strides[axis];
    }
  }
}

TINYGRAD_API void to_host(const Var& x, void* data) {
  copy_row_major(x, *buffer_to_read(x), static_cast<std::byte*>(data));
}

/// Sharing the buffer keeps it from being overwritten in place.
TINYGRAD_API std::shared_ptr<const void> host_view(const Var& x) {
  std::shared_ptr<Buffer> buffer = buffer_to_read(x);
  if (buffer->order != row_major(x.rank())) {
    const std::shared_ptr<Buffer> stored = std::exchange(buffer, new_buffer(buffer->bytes()));
    copy_row_major(x, *stored, static_cast<std::byte*>(buffer->address().memory));
  }
  return {buffer, buffer->address().memory};
}

}  // namespace tinygrad::detail

// ---- tinygrad/engine/recorder.hpp ----

// What a thread keeps while `jit` records. Each cell from outside is replaced by a stand-in that holds a placeholder,
// so recording changes nothing outside, and what the callable did can be read off the stand-ins afterwards.

#include <deque>
#include <string>
#include <unordered_map>
#include <vector>

namespace tinygrad::detail {

/// Where a replay finds a cell.
struct Port {
  enum class Kind : std::uint8_t { argument, captured, gradient };

  Kind kind = Kind::captured;
  int position = 0;  ///< of the argument, or of the port whose gradient this is
  Ref<Cell> cell;    ///< if captured

  // What the recording took for granted. Other answers need another recording.
  bool requires_grad = false;
  bool tracked = false;
  bool asked_if_untouched = false;
  bool untouched = false;

  // When it was used, in case two ports turn out to be one cell.
  u64 first_write = ~u64{0};
  u64 last_use = 0;
};

inline Ref<Cell> untouched_gradient(const Var& owner) {
  auto gradient = Ref<Cell>::make();
  gradient->content = Var(make_value(Op::constant, owner.dtype(), owner.shape(), {}, {0}));
  gradient->untouched = true;
  return gradient;
}

inline void make_leaf(Cell& cell) {
  if (cell.leaf) return;
  cell.leaf = Ref<History>::make();
  cell.leaf->gradient = untouched_gradient(cell.content);
}

class Recorder {
 public:
  struct StandIn {
    Port port;
    Ref<Cell> cell;
    Ref<Value> placeholder;
  };

  struct Check {
    Ref<Value> passed;
    std::string message;
  };

  /// The stand-in for an argument.
  Ref<Cell> add_argument(int position, const Ref<Cell>& real) {
    return add({.kind = Port::Kind::argument, .position = position, .cell = {}}, *real).cell;
  }

  /// The cell that the recording uses in place of `cell`.
  const Ref<Cell>& resolve(const Ref<Cell>& cell, bool writes) {
    auto found = known_.find(cell.get());
    if (found == known_.end()) {
      if (cell->recording == thread_context().recording) return cell;
      found = known_.emplace(cell.get(), &add({.cell = cell}, *cell)).first;
    }
    Port& port = found->second->port;
    port.last_use = next_serial();
    if (writes) port.first_write = std::min(port.first_write, port.last_use);
    return found->second->cell;
  }

  /// Whether nothing has reached `gradient`. If that depends on the world outside, the answer becomes a condition.
  bool is_untouched(const Ref<Cell>& gradient) {
    const auto found = known_.find(gradient.get());
    if (found == known_.end() || gradient->content.value != found->second->placeholder) return gradient->untouched;
    found->second->port.asked_if_untouched = true;
    return found->second->port.untouched;
  }

  std::deque<StandIn> stand_ins;  ///< in the order of their ports
  std::vector<Values> realizes;
  std::vector<Check> checks;
  Ref<Value> random_key = make_value(Op::number, DType::u64, {}, {}, {0});
  u64 draws = 0;

 private:
  StandIn& add(Port port, const Cell& real) {
    const int position = count_of(stand_ins);
    port.requires_grad = real.requires_grad;
    port.tracked = static_cast<bool>(real.content.history);
    port.untouched = real.untouched;
    StandIn& added = stand_ins.emplace_back(
        StandIn{port, Ref<Cell>::make(), make_value(Op::input, real.content.dtype(), real.content.shape())});
    known_.emplace(added.cell.get(), &added);
    Cell& cell = *added.cell;
    cell.content = Var(added.placeholder);
    cell.requires_grad = real.requires_grad;
    if (port.kind != Port::Kind::gradient && is_float(real.content.dtype())) {
      cell.leaf = Ref<History>::make();
      const Ref<Cell> gradient = real.leaf ? real.leaf->gradient : untouched_gradient(real.content);
      cell.leaf->gradient = add({.kind = Port::Kind::gradient, .position = position, .cell = {}}, *gradient).cell;
    }
    if (real.requires_grad) {
      cell.content.history = cell.leaf;
    } else if (port.tracked) {
      cell.content.history = Ref<History>::make();
      cell.content.history->dead_end = leaves_recording;
    }
    return added;
  }

  std::unordered_map<const Cell*, StandIn*> known_;  ///< by the real cell and by the stand-in
};

}  // namespace tinygrad::detail

namespace tinygrad::detail {

inline void require_handle(const Ref<Cell>& cell) {
  if (!cell) fail("tensor", "was used after being moved from");
}

inline Cell& cell_in_use(const Ref<Cell>& cell, bool writes = false) {
  require_handle(cell);
  Recorder* recorder = thread_context().recorder;
  return recorder != nullptr ? *recorder->resolve(cell, writes) : *cell;
}

TINYGRAD_API Ref<Cell> make_cell(const Var& content) {
  auto cell = Ref<Cell>::make();
  cell->content = Var(content.value, content.history);
  return cell;
}

TINYGRAD_API Var read(const Ref<Cell>& cell) { return cell_in_use(cell).content; }

inline void set_value(Cell& cell, const Ref<Value>& value) {
  cell.content.value = value;
  cell.untouched = false;
}

TINYGRAD_API void assign(const Ref<Cell>& cell, const Var& content) {
  Cell& target = cell_in_use(cell, true);
  Value& old = *target.content.value;
  ensure(old.dtype == content.dtype() && old.shape == content.shape(), "an assignment keeps type and shape");
  if (thread_context().recording == 0 && &old != content.value.get()) {
    content.value->replaces = old.pending.exchange(false) ? old.replaces.load() : old.serial;
    set_pending(content.value);
  }
  if (!target.requires_grad) target.content.history = thread_context().no_grad ? Ref<History>() : content.history;
  set_value(target, content.value);
}

TINYGRAD_API void set_requires_grad(const Ref<Cell>& cell, bool wanted) {
  Cell& target = cell_in_use(cell);
  if (wanted) {
    if (!is_float(target.content.dtype())) fail("requires_grad", "needs a float tensor, got ", target.content.dtype());
    make_leaf(target);
    target.content.value->is_parameter = true;
  }
  target.requires_grad = wanted;
  target.content.history = wanted ? target.leaf : Ref<History>();
}

TINYGRAD_API bool requires_grad(const Ref<Cell>& cell) { return cell_in_use(cell).requires_grad; }

TINYGRAD_API Ref<Cell> gradient_cell(const Ref<Cell>& cell) {
  const Cell& owner = cell_in_use(cell);
  return owner.leaf ? owner.leaf->gradient : untouched_gradient(owner.content);
}

TINYGRAD_API bool has_gradient(const Ref<Cell>& cell) {
  const Cell& owner = cell_in_use(cell);
  if (!owner.leaf) return false;
  Recorder* recorder = thread_context().recorder;
  return !(recorder != nullptr ? recorder->is_untouched(owner.leaf->gradient) : owner.leaf->gradient->untouched);
}

/// A handle to the old gradient keeps its value.
TINYGRAD_API void zero_gradient(const Ref<Cell>& cell) {
  const Cell& owner = cell_in_use(cell);
  if (owner.leaf && !owner.leaf->gradient->untouched) owner.leaf->gradient = untouched_gradient(owner.content);
}

TINYGRAD_API void backward(const Var& loss) {
  const Override no_history(thread_context().no_grad, true);
  for (const auto& [leaf, gradient] : leaf_gradients(loss)) {
    const Ref<Cell>& total = leaf->gradient;
    assign(total, total->untouched ? gradient : read(total) + gradient);
  }
  if (thread_context().recording == 0) set_pending(loss.value);
}

TINYGRAD_API std::vector<Var> gradients_of(const Var& loss, const std::vector<Var>& sources) {
  return source_gradients(loss, sources);
}

TINYGRAD_API void realize(const std::vector<Var>& values) {
  Values roots;
  for (const Var& x : values) roots.push_back(x.value);
  if (Recorder* recorder = thread_context().recorder) {
    recorder->realizes.push_back(std::move(roots));
  } else {
    realize_values(roots);
  }
}

TINYGRAD_API void check_indices(const char* operation, const Var& indices, i64 low, i64 high) {
  if (!current_settings().check || indices.numel() == 0) return;
  const Var wide = ops::cast(indices, DType::i64);
  const Var passed =
      ops::all((wide >= (indices.dtype() == DType::u64 ? 0 : low)) & (wide < high), row_major(wide.rank()), false);
  std::string message = text_of(operation, ": an index lies outside [", low, ", ", high, ")");
  if (Recorder* recorder = thread_context().recorder)
    return recorder->checks.push_back({passed.value, std::move(message)});
  bool holds = false;
  to_host(passed, &holds);
  if (!holds) throw Error(message);
}

}  // namespace tinygrad::detail

// ---- tinygrad/engine/files.hpp ----

// The file formats behind the narrow waist, so that programs built on tinygrad::compiled never parse their parsers.

#include <string>
#include <vector>

// ---- tinygrad/io/npy.hpp ----

// NumPy's npy: a magic string, a version, a header that is a Python dict literal, then one array's bytes.

#include <string>
#include <string_view>
#include <vector>

// ---- tinygrad/io/atomic_save.hpp ----

// Replaces a file in one step: the new bytes go to a file beside it, reach the disk, and then take its name.
// Whatever happens, the path holds all of the old bytes or all of the new, and mappings of the old file stay valid.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <span>
#include <string>
#include <string_view>

// ---- tinygrad/io/descriptor.hpp ----

// An open POSIX file, and the error for a system call that failed.

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <string_view>

namespace tinygrad::detail::io {

[[noreturn]] inline void fail_with_errno(std::string_view path, std::string_view action) {
  const std::string_view cause = std::strerror(errno);
  fail(path, "cannot ", action, ": ", cause);
}

class Descriptor {
 public:
  /// Takes what `open` returned; if that is a failure, reports it as one to `action` the file.
  Descriptor(int number, std::string_view path, std::string_view action) : number_(number) {
    if (number < 0) fail_with_errno(path, action);
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { ::close(number_); }

  int number() const { return number_; }

 private:
  int number_;
};

}  // namespace tinygrad::detail::io

namespace tinygrad::detail::io {

/// With its final slash; empty for a bare file name.
inline std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

/// Renaming onto a symbolic link would replace the link. Unlike `realpath`, this also follows one that dangles.
inline std::string follow_links(const std::string& path) {
  constexpr int most_links = 40;
  std::string target = path;
  for (int links = 0; links <= most_links; ++links) {
    char link[4096];
    const ssize_t length = ::readlink(target.c_str(), link, sizeof link);
    if (length <= 0) return target;
    target = link[0] == '/' ? std::string() : folder_of(target);
    target.append(link, static_cast<std::size_t>(length));
  }
  fail(path, "cannot save: too many levels of symbolic links");
}

inline void write_all(const Descriptor& file, std::span<const std::string_view> parts, std::string_view path) {
  constexpr std::size_t most_at_once = std::size_t{1} << 30;  // macOS refuses 2 GiB
  for (std::string_view rest : parts) {
    while (!rest.empty()) {
      const ssize_t written = ::write(file.number(), rest.data(), rest.substr(0, most_at_once).size());
      if (written < 0 && errno == EINTR) continue;
      if (written <= 0) fail_with_errno(path, "write");
      rest.remove_prefix(static_cast<std::size_t>(written));
    }
  }
}

/// Opens a file that did not exist, beside `target`, and stores its path in `created`.
inline int create_beside(const std::string& target, mode_t mode, std::string& created) {
  constexpr std::size_t longest_stem = 200;  // a file name has 255 bytes at most
  const std::string stem = target.substr(0, folder_of(target).size() + longest_stem);
  for (int attempt = 0;; ++attempt) {
    created = text_of(stem, '.', ::getpid(), '-', attempt, ".tmp");
    const int number = ::open(created.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (number >= 0 || errno != EEXIST) return number;
  }
}

/// As far as allowed: only root may give a file away, and some file systems have no permissions.
inline void inherit_access(const Descriptor& file, const struct stat& old) {
  const bool has_same_group = ::fchown(file.number(), old.st_uid, old.st_gid) == 0 ||
                              ::fchown(file.number(), static_cast<uid_t>(-1), old.st_gid) == 0;
  // What the old group was allowed must not pass to another.
  ::fchmod(file.number(), old.st_mode & (has_same_group ? 0777 : 0707));
}

/// Makes a rename survive a power cut. Not every file system can, and the save has succeeded either way.
inline void flush_folder_of(const std::string& path) {
  const int folder = ::open((folder_of(path) + '.').c_str(), O_RDONLY | O_CLOEXEC);
  if (folder < 0) return;
  ::fsync(folder);
  ::close(folder);
}

inline void save_atomically(const std::string& path, std::span<const std::string_view> parts) {
  struct stat old = {};
  const bool exists = ::stat(path.c_str(), &old) == 0;
  if (exists && S_ISDIR(old.st_mode)) fail(path, "is a folder, not a file");
  if (exists && !S_ISREG(old.st_mode)) {
    // A pipe or a device has no contents to keep, and must not be replaced by a file.
    write_all(Descriptor(::open(path.c_str(), O_WRONLY | O_CLOEXEC), path, "open"), parts, path);
    return;
  }
  // A rename needs only the folder's permission, but a read-only file is meant to be kept.
  if (exists && ::faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0) fail_with_errno(path, "write");

  const std::string target = follow_links(path);
  std::string temporary;
  const Descriptor file(create_beside(target, exists ? 0600 : 0666, temporary), path, "create a file in its folder");
  try {
    if (exists) inherit_access(file, old);
    write_all(file, parts, path);
    if (::fsync(file.number()) != 0) fail_with_errno(path, "flush to disk");
    if (::rename(temporary.c_str(), target.c_str()) != 0) fail_with_errno(path, "move the new file into place");
  } catch (...) {
    ::unlink(temporary.c_str());
    throw;
  }
  flush_folder_of(target);
}

}  // namespace tinygrad::detail::io

// ---- tinygrad/io/dtype_names.hpp ----

// What each file format calls each element type.

#include <optional>
#include <string_view>

namespace tinygrad::detail::io {

/// An empty name means that the format has no such type. PyTorch's own dtypes are named as ours are.
struct DTypeNames {
  DType dtype;
  std::string_view safetensors;
  std::string_view npy;
  std::string_view torch_storage;
};

inline constexpr DTypeNames dtype_names[] = {
    {DType::boolean, "BOOL", "b1", "torch.BoolStorage"},
    {DType::i8, "I8", "i1", "torch.CharStorage"},
    {DType::i16, "I16", "i2", "torch.ShortStorage"},
    {DType::i32, "I32", "i4", "torch.IntStorage"},
    {DType::i64, "I64", "i8", "torch.LongStorage"},
    {DType::u8, "U8", "u1", "torch.ByteStorage"},
    {DType::u16, "U16", "u2", ""},
    {DType::u32, "U32", "u4", ""},
    {DType::u64, "U64", "u8", ""},
    {DType::f16, "F16", "f2", "torch.HalfStorage"},
    {DType::bf16, "BF16", "", "torch.BFloat16Storage"},
    {DType::f32, "F32", "f4", "torch.FloatStorage"},
    {DType::f64, "F64", "f8", "torch.DoubleStorage"},
};

using NameColumn = std::string_view DTypeNames::*;

inline std::optional<DType> dtype_named(NameColumn format, std::string_view name) {
  for (const DTypeNames& row : dtype_names) {
    if (!name.empty() && row.*format == name) return row.dtype;
  }
  return std::nullopt;
}

inline std::string_view name_in(NameColumn format, DType dtype) {
  for (const DTypeNames& row : dtype_names) {
    if (row.dtype == dtype) return row.*format;
  }
  return {};
}

}  // namespace tinygrad::detail::io

// ---- tinygrad/io/format.hpp ----

// Tells from a file's first bytes what it is, so that the wrong file gets a useful error and not a parser's.

#include <string_view>

namespace tinygrad::detail::io {

// Each is worded to follow "is" in an error.
inline constexpr std::string_view safetensors_format = "a safetensors file";
inline constexpr std::string_view npy_format = "an npy file";
inline constexpr std::string_view zip_format = "a zip archive (npz or PyTorch checkpoint)";

inline constexpr std::string_view npy_magic = "\x93NUMPY";

struct Signature {
  u64 offset;
  std::string_view magic;
  std::string_view format;
};

inline constexpr std::string_view legacy_torch_format =
    "a legacy PyTorch checkpoint (load it in PyTorch 1.6 or later and save it again)";

inline constexpr Signature signatures[] = {
    {0, npy_magic, npy_format},
    {0, "PK\3\4", zip_format},
    {0, "PK\5\6", zip_format},  // with no entries
    {0, "version https://git-lfs", "a Git LFS pointer (run `git lfs pull` to fetch what it stands for)"},
    {2, "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19", legacy_torch_format},
    {257, "ustar", "a tar archive, perhaps a legacy PyTorch checkpoint"},
    {0, "\x1f\x8b\x08", "a gzip file (unpack it first)"},
    {0, "GGUF", "a GGUF file"},
    {0, "\x89HDF", "an HDF5 file"},
};

/// Empty if the format is unknown.
inline std::string_view format_of(std::string_view file) {
  constexpr std::string_view blanks = " \t\r\n";
  constexpr auto npos = std::string_view::npos;

  // Safetensors has no magic, and its header's length can spell another format's, so it is tried first.
  const bool opens_object = file.size() > 8 && (file[8] == '{' || blanks.find(file[8]) != npos);
  if (opens_object && file.substr(4, 4).find_first_not_of('\0') == npos) return safetensors_format;

  for (const Signature& signature : signatures) {
    const bool matches = signature.offset < file.size() && file.substr(signature.offset).starts_with(signature.magic);
    if (matches) return signature.format;
  }
  if (file.size() <= 8) return {};

  const std::string_view start = file.substr(0, 1024);
  const u64 first = start.find_first_not_of(" \t\r\n\xef\xbb\xbf");  // blanks and a byte order mark
  if (first != npos && start.find('\0') == npos) {
    if (start[first] == '<') return "an HTML or XML page (probably a web server's error page)";
    if (start[first] == '{') return "JSON text (perhaps a model's index or a web server's error)";
  }
  if (file[0] == '\x80' && file[1] >= 2 && file[1] <= 5) return "a bare Python pickle";
  return file[8] == '{' ? safetensors_format : std::string_view();
}

/// `wanted` is how errors call the file that was expected: a zip archive may be an npz file or a checkpoint.
inline void expect_format(std::string_view file, std::string_view format, std::string_view wanted,
                          std::string_view where) {
  if (file.empty()) fail(where, "is empty, not ", wanted);
  const std::string_view found = format_of(file);
  if (found == format) return;
  if (!found.empty()) fail(where, "is ", found, ", not ", wanted);
  if (file.size() <= 8) fail(where, "is cut off: ", file.size(), " bytes are too few for ", wanted);
  fail(where, "is not ", wanted, ": its first bytes match no known format");
}

}  // namespace tinygrad::detail::io

// ---- tinygrad/io/mapping.hpp ----

// A path in, the file's bytes out. The system reads a page when it is first touched.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>

// ---- tinygrad/io/bytes.hpp ----

// Shared ranges of bytes, and a cursor that cannot read past the end of one.

#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>

namespace tinygrad::detail::io {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && sizeof(std::size_t) == sizeof(u64),
              "tinygrad's file formats need a little-endian 64-bit host");

/// Read-only memory that lives as long as any slice of it.
struct Bytes {
  std::shared_ptr<const std::byte> data;
  u64 size = 0;
  bool is_mapped = false;  ///< from a file, so a page that is let go comes back when it is next read

  std::string_view view() const { return {reinterpret_cast<const char*>(data.get()), size}; }

  Bytes slice(u64 offset, u64 count) const {
    ensure(offset <= size && count <= size - offset, "a slice lies outside its bytes");
    return {{data, data.get() + offset}, count, is_mapped};
  }
};

/// New memory, to be filled through `start` before `bytes` is handed on.
struct Allocation {
  char* start;
  Bytes bytes;
};

inline Allocation allocate_bytes(u64 size, std::string_view where) {
  constexpr std::size_t cache_line = 64;
  void* start = nullptr;
  if (::posix_memalign(&start, cache_line, size == 0 ? 1 : size) != 0) {
    fail(where, "there is no memory for ", size, " bytes");
  }
  const auto release = [](std::byte* memory) { std::free(memory); };
  return {static_cast<char*>(start), {{static_cast<std::byte*>(start), release}, size}};
}

inline Bytes copy_of(std::string_view source, std::string_view where) {
  const Allocation copy = allocate_bytes(source.size(), where);
  source.copy(copy.start, source.size());
  return copy.bytes;
}

inline void append_little_endian(std::string& bytes, u64 number, int width) {
  for (int i = 0; i < width; ++i) bytes += static_cast<char>(number >> (8 * i));
}

[[noreturn]] inline void fail_cut_off(std::string_view where, std::string_view what, u64 needed, u64 left) {
  fail(where, "is cut off: ", what, " needs ", needed, " bytes, but only ", left, " are left");
}

/// Reads binary fields in order. `what` names the structure that they belong to.
class Cursor {
 public:
  Cursor(std::string_view bytes, std::string_view where, std::string_view what)
      : rest_(bytes), where_(where), what_(what) {}

  std::string_view rest() const { return rest_; }

  TINYGRAD_OUTLINE std::string_view take(u64 count) {
    if (count > rest_.size()) fail_cut_off(where_, what_, count, rest_.size());
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  void skip(u64 count) { take(count); }

  /// An unsigned little-endian number of at most eight bytes.
  TINYGRAD_OUTLINE u64 number(u64 width) {
    u64 value = 0;
    take(width).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

 private:
  std::string_view rest_;
  std::string_view where_;
  std::string_view what_;
};

}  // namespace tinygrad::detail::io

namespace tinygrad::detail::io {

inline Bytes map_file(const std::string& path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), path, "open");
  struct stat status = {};
  if (::fstat(file.number(), &status) != 0) fail_with_errno(path, "open");
  if (S_ISDIR(status.st_mode)) fail(path, "is a folder, not a file");
  if (!S_ISREG(status.st_mode)) fail(path, "is a pipe or a device, not a regular file");

  const auto size = static_cast<u64>(status.st_size);
  if (size == 0) return {};
  void* start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (start == MAP_FAILED) fail_with_errno(path, "map into memory");
  const auto unmap = [size](std::byte* memory) { ::munmap(memory, size); };
  return {{static_cast<std::byte*>(start), unmap}, size, true};
}

/// Lets go of a long run's mapped pages as it goes, so that a file whose arrays must be copied is not in memory twice.
inline void copy_out(const Bytes& source, u64 offset, u64 count, char* destination) {
  constexpr u64 piece = u64{1} << 20;
  for (u64 done = 0; done < count; done += piece) {
    const std::byte* start = source.data.get() + offset + done;
    const u64 size = std::min(piece, count - done);
    std::memcpy(destination + done, start, size);
    if (!source.is_mapped || count < piece) continue;
    const u64 into_page = reinterpret_cast<std::uintptr_t>(start) % static_cast<u64>(::sysconf(_SC_PAGESIZE));
    ::madvise(const_cast<std::byte*>(start - into_page), into_page + size, MADV_DONTNEED);
  }
}

}  // namespace tinygrad::detail::io

// ---- tinygrad/io/name_index.hpp ----

// Finds things by name, and refuses a name that comes twice: no reader could know which one was meant.

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

// ---- tinygrad/io/limits.hpp ----

// How much a file may ask of its reader. Real files stay far below each limit; docs/files.md lists them.

namespace tinygrad::detail::io {

/// For a safetensors or npy header, a pickle, and all the names of a checkpoint together.
/// The safetensors library draws the line at the same place.
inline constexpr u64 max_header_bytes = 100'000'000;

inline constexpr u64 max_nesting = 100;
inline constexpr u64 max_rank = 64;  // as in NumPy
inline constexpr u64 max_arrays = 1'000'000;
inline constexpr u64 max_pickle_objects = 10'000'000;

/// A pickle holds at most one value for each of its bytes, unless it repeats containers by reference.
inline constexpr u64 max_repeated_values = 1'000'000;

/// Deflate spends at least two bits on a run of 258 bytes, so no true entry expands further.
inline constexpr u64 max_deflate_ratio = 1032;

/// The row-major copies of a checkpoint's strided views may take `ratio * stored bytes + allowance` in all.
inline constexpr u64 max_copy_ratio = 16;
inline constexpr u64 copy_allowance = u64{1} << 30;

}  // namespace tinygrad::detail::io

// ---- tinygrad/io/text.hpp ----

// Names as files spell them: checked for UTF-8, and made fit for an error message.

#include <span>
#include <string>
#include <string_view>

namespace tinygrad::detail::io {

inline std::string two_hex_digits(unsigned char byte) {
  constexpr std::string_view digits = "0123456789abcdef";
  return {digits[byte / 16], digits[byte % 16]};
}

inline constexpr u64 first_high_surrogate = 0xd800;
inline constexpr u64 first_low_surrogate = 0xdc00;
inline constexpr u64 last_surrogate = 0xdfff;

/// The bytes in the character that `text` starts with, or 0 if it is not valid UTF-8.
inline u64 utf8_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return 1;
  if (lead < 0xc0 || lead >= 0xf8) return 0;
  u64 length = 2;
  if (lead >= 0xe0) length = lead >= 0xf0 ? 4 : 3;
  if (length > text.size()) return 0;

  u64 code = lead & (0x7fU >> length);
  for (const char c : text.substr(1, length - 1)) {
    const auto byte = static_cast<unsigned char>(c);
    if ((byte & 0xc0) != 0x80) return 0;
    code = code << 6 | (byte & 0x3fU);
  }
  constexpr u64 least_for_length[] = {0, 0, 0x80, 0x800, 0x10000};
  const bool is_surrogate = code >= first_high_surrogate && code <= last_surrogate;
  return code >= least_for_length[length] && code <= 0x10ffff && !is_surrogate ? length : 0;
}

inline bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    const u64 length = utf8_length(text);
    if (length == 0) return false;
    text.remove_prefix(length);
  }
  return true;
}

inline void append_utf8(std::string& text, u64 code) {
  constexpr u64 lead_bits[] = {0x00, 0xc0, 0xe0, 0xf0};
  const int continuations = int{code >= 0x80} + int{code >= 0x800} + int{code >= 0x10000};
  text += static_cast<char>(lead_bits[continuations] | code >> (6 * continuations));
  for (int i = continuations - 1; i >= 0; --i) text += static_cast<char>(0x80 | (code >> (6 * i) & 0x3f));
}

/// Abridged, and without the control characters and stray bytes that would garble a terminal.
TINYGRAD_OUTLINE inline std::string in_quotes(std::string_view text) {
  constexpr u64 longest = 200;
  std::string shown = "\"";
  while (!text.empty() && shown.size() < longest) {
    const auto first = static_cast<unsigned char>(text[0]);
    const u64 length = utf8_length(text);
    const bool is_printable = length != 0 && first >= ' ' && first != 0x7f;
    shown += is_printable ? std::string(text.substr(0, length)) : "\\x" + two_hex_digits(first);
    text.remove_prefix(is_printable ? length : 1);
  }
  return shown + (text.empty() ? "\"" : "...\"");
}

/// Narrows the `where` of an error: `model.pt: tensor "fc.bias"`.
TINYGRAD_OUTLINE inline std::string inside(std::string_view where, std::string_view kind, std::string_view name) {
  return text_of(where, ": ", kind, ' ', in_quotes(name));
}

TINYGRAD_OUTLINE inline std::string comma_separated(std::span<const i64> numbers) {
  std::string text;
  for (const i64 number : numbers) text += text_of(std::string_view(text.empty() ? "" : ", "), number);
  return text;
}

}  // namespace tinygrad::detail::io

namespace tinygrad::detail::io {

class NameIndex {
 public:
  TINYGRAD_OUTLINE void add(std::string_view name, std::string_view where) {
    const u64 position = positions_.size();
    if (position == max_arrays) fail(where, "has more names than the limit of ", max_arrays);
    if (!positions_.try_emplace(std::string(name), position).second) {
      fail(where, "the name ", in_quotes(name), " occurs twice");
    }
  }

  /// How many names were added before this one.
  TINYGRAD_OUTLINE std::optional<u64> find(std::string_view name) const {
    const auto found = positions_.find(std::string(name));
    if (found == positions_.end()) return std::nullopt;
    return found->second;
  }

 private:
  std::unordered_map<std::string, u64> positions_;
};

}  // namespace tinygrad::detail::io

// ---- tinygrad/io/scanner.hpp ----

// The tokens that JSON and npy headers have in common: blanks, punctuation and whole numbers.

#include <string_view>

namespace tinygrad::detail::io {

class Scanner {
 public:
  Scanner(std::string_view header, std::string_view where) : header_(header), where_(where) {}

  std::string_view where() const { return where_; }
  std::string_view rest() const { return header_.substr(position_); }

  [[noreturn]] void expected(std::string_view what) const {
    const std::string found = rest().empty() ? "the end" : in_quotes(rest().substr(0, 20));
    fail(where_, "malformed header: expected ", what, " at byte ", position_, ", got ", found);
  }

  /// The next character, blank or not.
  char take(std::string_view what) {
    if (position_ == header_.size()) expected(what);
    return header_[position_++];
  }

  /// The characters from here on that are among `allowed`.
  TINYGRAD_OUTLINE std::string_view take_all(std::string_view allowed) {
    const std::string_view taken = rest().substr(0, rest().find_first_not_of(allowed));
    position_ += taken.size();
    return taken;
  }

  TINYGRAD_OUTLINE bool next_is(std::string_view token) {
    skip_blanks();
    return rest().starts_with(token);
  }

  TINYGRAD_OUTLINE bool accept(std::string_view token) {
    if (!next_is(token)) return false;
    position_ += token.size();
    return true;
  }

  TINYGRAD_OUTLINE void expect(std::string_view token) {
    if (!accept(token)) expected(text_of('\'', token, '\''));
  }

  void expect_end() {
    skip_blanks();
    if (!rest().empty()) expected("nothing more");
  }

  i64 whole_number() {
    skip_blanks();
    const std::string_view digits = take_all("0123456789");
    if (digits.empty()) expected("a whole number that is not negative");
    i64 number = 0;
    for (const char digit : digits) {
      if (__builtin_mul_overflow(number, 10, &number) || __builtin_add_overflow(number, digit - '0', &number)) {
        fail(where_, "the number ", in_quotes(digits), " in the header is too large");
      }
    }
    return number;
  }

  void skip_blanks() { take_all(" \t\r\n"); }

 private:
  std::string_view header_;
  std::string_view where_;
  u64 position_ = 0;
};

}  // namespace tinygrad::detail::io

// ---- tinygrad/io/stored_array.hpp ----

// Elements as a file lays them out (strided, misaligned, in either byte order) in, what `Array` promises out.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tinygrad::detail::io {

inline u64 element_size(DType dtype) { return static_cast<u64>(bytes_of(dtype)); }

/// Once this has accepted a shape, no product of its extents overflows, even if one of them is 0.
inline u64 checked_byte_count(DType dtype, std::span<const i64> shape, std::string_view where) {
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
  std::vector<i64> shape;
  std::vector<i64> strides;  ///< in elements
  Bytes bytes;               ///< from the first element on
  bool is_big_endian = false;
};

enum class Order : std::uint8_t { row_major, column_major };

/// For a shape that `checked_byte_count` has accepted.
inline std::vector<i64> dense_strides(std::span<const i64> shape, Order order) {
  std::vector<i64> strides(shape.size());
  i64 stride = 1;
  for (u64 i = 0; i < shape.size(); ++i) {
    const u64 axis = order == Order::column_major ? i : shape.size() - 1 - i;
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
  for (u64 axis = 0; axis < stored.shape.size() && last < available; ++axis) {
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
  u64 first_axis;
  u64 bytes;
};

inline Run contiguous_run(const StoredArray& stored) {
  u64 axis = stored.shape.size();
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
    for (u64 axis = run.first_axis; axis-- > 0;) {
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

/// Shares the stored bytes where it can.
inline Array to_array(std::string_view name, const StoredArray& stored, std::string_view where) {
  const u64 count = checked_byte_count(stored, where);
  const bool is_bool = stored.dtype == DType::boolean;
  if (has_native_layout(stored) && (!is_bool || holds_only_0_and_1(stored.bytes.view().substr(0, count)))) {
    return {std::string(name), stored.dtype, stored.shape, stored.bytes.data};
  }

  const Allocation copy = allocate_bytes(count, where);
  const std::span<char> elements(copy.start, count);
  copy_row_major(stored, elements);
  if (stored.is_big_endian) reverse_each_element(elements, element_size(stored.dtype));
  if (is_bool) {
    for (char& element : elements) element = static_cast<char>(element != 0);
  }
  return {std::string(name), stored.dtype, stored.shape, copy.bytes.data};
}

}  // namespace tinygrad::detail::io

namespace tinygrad::detail::io {
namespace npy {

struct Header {
  std::string descr;  ///< byte order, kind and size, as in "<f4"
  Order order = Order::row_major;
  std::vector<i64> shape;
};

inline std::string read_string(Scanner& scanner) {
  const char quote = scanner.next_is("\"") ? '"' : '\'';
  scanner.expect({&quote, 1});
  std::string text;
  for (;;) {
    const char c = scanner.take("a closing quote");
    if (c == quote) return text;
    text += c;
  }
}

/// Tells after an item whether another follows. Python allows a comma after the last.
inline bool next(Scanner& scanner, std::string_view closer) {
  if (scanner.accept(",")) return !scanner.accept(closer);
  scanner.expect(closer);
  return false;
}

inline std::vector<i64> read_shape(Scanner& scanner) {
  std::vector<i64> shape;
  scanner.expect("(");
  for (bool more = !scanner.accept(")"); more; more = next(scanner, ")")) {
    if (shape.size() == max_rank) fail(scanner.where(), "has more axes than the limit of ", max_rank);
    shape.push_back(scanner.whole_number());
    scanner.accept("L");  // Python 2's long integers
  }
  return shape;
}

inline Order read_order(Scanner& scanner) {
  if (scanner.accept("True")) return Order::column_major;
  if (scanner.accept("False")) return Order::row_major;
  scanner.expected("True or False");
}

inline Header read_header(std::string_view text, std::string_view where) {
  Header header;
  NameIndex keys;
  Scanner scanner(text, where);
  scanner.expect("{");
  for (bool more = !scanner.accept("}"); more; more = next(scanner, "}")) {
    const std::string key = read_string(scanner);
    keys.add(key, where);
    scanner.expect(":");
    if (key == "descr") {
      if (scanner.next_is("[")) fail(where, "has an unsupported element type: a structure of fields");
      header.descr = read_string(scanner);
    } else if (key == "fortran_order") {
      header.order = read_order(scanner);
    } else if (key == "shape") {
      header.shape = read_shape(scanner);
    } else {
      fail(where, "the header has the unknown key ", in_quotes(key));
    }
  }
  scanner.expect_end();
  for (const std::string_view key : {"descr", "fortran_order", "shape"}) {
    if (!keys.find(key)) fail(where, "the header has no ", key);
  }
  return header;
}

inline DType dtype_of(std::string_view descr, std::string_view where) {
  const bool has_byte_order = descr.find_first_of("<>|=") == 0;
  const std::optional<DType> dtype = dtype_named(&DTypeNames::npy, descr.substr(has_byte_order ? 1 : 0));
  if (!dtype) fail(where, "has the unsupported element type ", in_quotes(descr));
  return *dtype;
}

/// Everything that comes before the elements, in version 1.0: its header has room for any shape within `max_rank`.
inline std::string preamble(const Array& array, std::string_view where) {
  const std::string_view type = name_in(&DTypeNames::npy, array.dtype);
  if (type.empty()) fail(where, "npy cannot hold ", array.dtype, "; convert to float32 or use safetensors");
  const char byte_order = bytes_of(array.dtype) == 1 ? '|' : '<';
  const std::string extents = comma_separated(array.shape) + (array.shape.size() == 1 ? "," : "");
  std::string header =
      text_of("{'descr': '", byte_order, type, "', 'fortran_order': False, 'shape': (", extents, "), }");

  std::string start = text_of(npy_magic, '\1', '\0');
  constexpr int length_bytes = 2;
  constexpr u64 data_alignment = 64;
  header += '\n';
  const u64 excess = (start.size() + length_bytes + header.size()) % data_alignment;
  header.insert(header.size() - 1, (data_alignment - excess) % data_alignment, ' ');
  append_little_endian(start, header.size(), length_bytes);
  return start + header;
}

}  // namespace npy

/// The array has no name, and may share the bytes of `file`. Like NumPy, this ignores whatever follows the elements.
inline Array read_npy(const Bytes& file, std::string_view where) {
  expect_format(file.view(), npy_format, npy_format, where);
  Cursor cursor(file.view(), where, "the header");
  cursor.skip(npy_magic.size());
  const u64 major_version = cursor.number(1);
  const u64 minor_version = cursor.number(1);
  if (major_version < 1 || major_version > 3 || minor_version != 0) {
    fail(where, "has the unknown npy version ", major_version, '.', minor_version);
  }
  const u64 length = cursor.number(major_version == 1 ? 2 : 4);
  if (length > max_header_bytes) fail(where, "the header claims ", length, " bytes; the limit is ", max_header_bytes);
  const npy::Header header = npy::read_header(cursor.take(length), where);

  const DType dtype = npy::dtype_of(header.descr, where);
  const u64 count = checked_byte_count(dtype, header.shape, where);
  const u64 left = cursor.rest().size();
  if (count > left) fail_cut_off(where, "the array", count, left);
  const StoredArray stored{
      .dtype = dtype,
      .shape = header.shape,
      .strides = dense_strides(header.shape, header.order),
      .bytes = file.slice(file.size - left, count),
      .is_big_endian = header.descr.starts_with('>'),
  };
  return to_array("", stored, where);
}

/// The array owns its memory, because `numpy.save` rewrites a file in place, under anyone who has mapped it.
inline Array read_npy(const std::string& path) {
  const Bytes file = map_file(path);
  Array array = read_npy(file, path);
  const bool shares_mapping = file.data.use_count() > 1;
  if (shares_mapping) array.data = copy_of(checked_bytes(array, path), path).data;
  return array;
}

inline void write_npy(const std::string& path, const Array& array) {
  const std::string_view elements = checked_bytes(array, path);
  const std::string preamble = npy::preamble(array, path);
  const std::string_view parts[] = {preamble, elements};
  save_atomically(path, parts);
}

}  // namespace tinygrad::detail::io

// ---- tinygrad/io/npz.hpp ----

// NumPy's npz: a zip archive with one npy file for each array.

#include <string>
#include <string_view>
#include <vector>

// ---- tinygrad/io/zip.hpp ----

// Zip archives, as npz files and PyTorch checkpoints use them: stored or deflated entries, with or without zip64.
// The directory at the end lists the entries; a record after it says where the directory is.

#include <string>
#include <string_view>
#include <vector>

// ---- tinygrad/io/crc32.hpp ----

// The checksum of zip entries. It is computed here so that archives without compression need no zlib.

#include <cstdint>
#include <cstring>
#include <string_view>

namespace tinygrad::detail::io {

struct CrcTable {
  /// `effect[n][b]` is what the byte `b` adds to the remainder when `n` more bytes follow it.
  std::uint32_t effect[8][256] = {};

  CrcTable() {
    constexpr std::uint32_t reflected_polynomial = 0xedb88320;
    for (std::uint32_t byte = 0; byte < 256; ++byte) {
      std::uint32_t remainder = byte;
      for (auto& row : effect) {
        for (int bit = 0; bit < 8; ++bit) remainder = (remainder >> 1) ^ (remainder % 2 * reflected_polynomial);
        row[byte] = remainder;
      }
    }
  }
};

inline std::uint32_t crc32_of(std::string_view bytes) {
  static const CrcTable table;
  std::uint32_t remainder = 0xffffffff;
  // The eight look-ups for a word do not wait for each other, as those for single bytes must.
  for (; bytes.size() >= 8; bytes.remove_prefix(8)) {
    u64 word = 0;
    std::memcpy(&word, bytes.data(), 8);
    word ^= remainder;
    remainder = 0;
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) remainder ^= table.effect[7 - i][(word >> (8 * i)) & 0xff];
  }
  for (const char byte : bytes) {
    remainder = (remainder >> 8) ^ table.effect[0][(remainder ^ static_cast<unsigned char>(byte)) & 0xff];
  }
  return ~remainder;
}

}  // namespace tinygrad::detail::io

// ---- tinygrad/io/zlib.hpp ----

// Inflates with the system's zlib, loaded on first use: building needs neither its header nor a link flag.

#include <dlfcn.h>

#include <string_view>

namespace tinygrad::detail::io {
namespace zlib {

/// The layout of `z_stream`, which has been the same since zlib 1.0. zlib checks its size.
struct Stream {
  const char* next_in;
  unsigned avail_in;
  unsigned long total_in;
  char* next_out;
  unsigned avail_out;
  unsigned long total_out;
  const char* message;
  void* state;
  void* allocator[3];
  int data_type;
  unsigned long adler;
  unsigned long reserved;
};

inline constexpr int status_ok = 0;
inline constexpr int status_stream_end = 1;
inline constexpr int no_flush = 0;
inline constexpr int raw_window_bits = -15;  // negative: no zlib header or trailer, as in a zip entry

struct Library {
  int (*begin)(Stream*, int window_bits, const char* version, int stream_size) = nullptr;
  int (*step)(Stream*, int flush) = nullptr;
  int (*end)(Stream*) = nullptr;
};

#ifdef __APPLE__
inline constexpr const char* library_name = "libz.1.dylib";
#else
inline constexpr const char* library_name = "libz.so.1";
#endif

inline Library load(const char* name, std::string_view where) {
  Library library;
  if (void* handle = ::dlopen(name, RTLD_NOW | RTLD_LOCAL)) {
    library.begin = reinterpret_cast<decltype(library.begin)>(::dlsym(handle, "inflateInit2_"));
    library.step = reinterpret_cast<decltype(library.step)>(::dlsym(handle, "inflate"));
    library.end = reinterpret_cast<decltype(library.end)>(::dlsym(handle, "inflateEnd"));
  }
  if (library.begin == nullptr || library.step == nullptr || library.end == nullptr) {
    fail(where, "is compressed, and zlib (", name, ") cannot be loaded; install it or save without compression");
  }
  return library;
}

/// zlib counts the bytes of one call in 32 bits.
inline unsigned portion_of(u64 bytes) {
  constexpr unsigned most = 1U << 30;
  return bytes < most ? static_cast<unsigned>(bytes) : most;
}

}  // namespace zlib

/// Fails unless the result has exactly `size` bytes.
inline Bytes inflated(std::string_view compressed, u64 size, std::string_view where) {
  static const zlib::Library library = zlib::load(zlib::library_name, where);
  const Allocation result = allocate_bytes(size, where);
  zlib::Stream stream{};
  stream.next_in = compressed.data();
  stream.next_out = result.start;
  int status = library.begin(&stream, zlib::raw_window_bits, "1.2", static_cast<int>(sizeof stream));
  if (status != zlib::status_ok) fail(where, "zlib cannot start (error ", status, ")");

  while (status == zlib::status_ok) {
    stream.avail_in = zlib::portion_of(compressed.size() - stream.total_in);
    stream.avail_out = zlib::portion_of(size - stream.total_out);
    status = library.step(&stream, zlib::no_flush);
  }
  const char* message = stream.message;  // a string literal
  library.end(&stream);
  if (message != nullptr) fail(where, "the compressed data is damaged: ", message);
  if (status != zlib::status_stream_end || stream.total_out != size) {
    fail(where, "the compressed data is damaged: it does not inflate to the declared ", size, " bytes");
  }
  return result.bytes;
}

}  // namespace tinygrad::detail::io

namespace tinygrad::detail::io {

struct ZipEntry {
  std::string_view name;
  u64 flags = 0;
  u64 method = 0;
  u64 crc = 0;
  u64 compressed_size = 0;
  u64 size = 0;
  u64 header_offset = 0;
};

/// Refers to `file` and `where`, which must outlive it.
class ZipArchive {
 public:
  ZipArchive(std::string_view file, std::string_view where) : file_(file), where_(where) {
    const Directory directory = find_directory();
    Cursor cursor(cursor_at(directory.offset).take(directory.size), where_, "the zip directory");
    u64 unclaimed = file_.size();
    while (!cursor.rest().empty()) {
      const ZipEntry entry = read_entry(cursor);
      // Entries that share their bytes could expand a small file without bound.
      if (entry.compressed_size > unclaimed) damaged("its entries claim more bytes than the file has");
      unclaimed -= entry.compressed_size;
      has_checksums_ = has_checksums_ || entry.crc != 0;
      names_.add(entry.name, where_);
      entries_.push_back(entry);
    }
    if (entries_.size() != directory.entries) damaged("its directory does not have the declared number of entries");
  }

  const std::vector<ZipEntry>& entries() const { return entries_; }

  /// The position in `entries()`.
  std::optional<u64> find(std::string_view name) const { return names_.find(name); }

  /// A checked copy that does not depend on the file.
  Bytes extract(const ZipEntry& entry) const {
    constexpr u64 encrypted_flag = 1;
    constexpr u64 stored = 0;
    constexpr u64 deflated = 8;
    const std::string where = inside(where_, "entry", entry.name);
    if ((entry.flags & encrypted_flag) != 0) fail(where, "is encrypted");
    if (entry.method != stored && entry.method != deflated) {
      fail(where, "uses compression method ", entry.method, "; only stored and deflated entries can be read");
    }
    const std::string_view data = data_of(entry);
    const bool is_possible =
        entry.method == stored ? entry.size == data.size() : entry.size / max_deflate_ratio <= data.size();
    if (!is_possible) fail(where, "claims ", entry.size, " bytes, which its ", data.size(), " cannot expand to");

    Bytes bytes = entry.method == stored ? copy_of(data, where) : inflated(data, entry.size, where);
    if (has_checksums_ && crc32_of(bytes.view()) != entry.crc) fail(where, "is damaged: its CRC-32 does not match");
    return bytes;
  }

 private:
  struct Directory {
    u64 entries = 0;
    u64 size = 0;
    u64 offset = 0;
  };

  [[noreturn]] void damaged(std::string_view cause) const { fail(where_, "the zip archive is damaged: ", cause); }

  Cursor cursor_at(u64 offset) const {
    if (offset > file_.size()) damaged("it points beyond its end");
    return {file_.substr(offset), where_, "a zip record"};
  }

  /// Only a comment may follow the end record, and the comment may contain anything, even the record's signature.
  u64 find_end_record() const {
    constexpr u64 record_size = 22;
    constexpr u64 longest_comment = 0xffff;
    for (u64 after = 0; after <= longest_comment && record_size + after <= file_.size(); ++after) {
      const u64 offset = file_.size() - after - record_size;
      if (!file_.substr(offset).starts_with("PK\5\6")) continue;
      const u64 comment_size = cursor_at(offset + record_size - 2).number(2);
      if (comment_size <= after) return offset;
    }
    fail(where_, "is cut off: the zip directory is missing from its end");
  }

  Directory find_directory() const {
    constexpr u64 locator_size = 20;
    const u64 end_offset = find_end_record();
    const bool is_zip64 = end_offset >= locator_size && file_.substr(end_offset - locator_size).starts_with("PK\6\7");
    if (!is_zip64) {
      Cursor end = cursor_at(end_offset);
      end.skip(10);  // signature, disk numbers, entries on this disk
      return {.entries = end.number(2), .size = end.number(4), .offset = end.number(4)};
    }
    Cursor locator = cursor_at(end_offset - locator_size);
    locator.skip(8);  // signature, disk number
    Cursor end = cursor_at(locator.number(8));
    if (end.take(4) != "PK\6\6") damaged("its zip64 end record is missing");
    end.skip(28);  // record size, versions, disk numbers, entries on this disk
    return {.entries = end.number(8), .size = end.number(8), .offset = end.number(8)};
  }

  ZipEntry read_entry(Cursor& cursor) const {
    ZipEntry entry;
    if (cursor.take(4) != "PK\1\2") damaged("a record of its directory has no signature");
    cursor.skip(4);  // versions
    entry.flags = cursor.number(2);
    entry.method = cursor.number(2);
    cursor.skip(4);  // time and date
    entry.crc = cursor.number(4);
    entry.compressed_size = cursor.number(4);
    entry.size = cursor.number(4);
    const u64 name_size = cursor.number(2);
    const u64 extra_size = cursor.number(2);
    const u64 comment_size = cursor.number(2);
    cursor.skip(8);  // disk number, attributes
    entry.header_offset = cursor.number(4);
    entry.name = cursor.take(name_size);
    read_zip64_fields(cursor.take(extra_size), entry);
    cursor.skip(comment_size);
    return entry;
  }

  /// A 32-bit field with all bits set has its true value among the extra fields.
  void read_zip64_fields(std::string_view extra, ZipEntry& entry) const {
    constexpr u64 zip64_tag = 1;
    Cursor fields(extra, where_, "a zip entry's extra field");
    while (fields.rest().size() >= 4) {
      const u64 tag = fields.number(2);
      Cursor field(fields.take(fields.number(2)), where_, "a zip64 field");
      if (tag != zip64_tag) continue;
      for (u64* value : {&entry.size, &entry.compressed_size, &entry.header_offset}) {
        if (*value == 0xffffffff) *value = field.number(8);
      }
      return;
    }
  }

  std::string_view data_of(const ZipEntry& entry) const {
    Cursor header = cursor_at(entry.header_offset);
    if (header.take(4) != "PK\3\4") damaged("an entry's header has no signature");
    header.skip(22);  // what the directory says too, and says reliably
    const u64 name_size = header.number(2);
    const u64 extra_size = header.number(2);
    // No checksum covers a name.
    if (header.take(name_size) != entry.name) damaged("its directory and its entries disagree on a name");
    header.skip(extra_size);
    return header.take(entry.compressed_size);
  }

  std::string_view file_;
  std::string_view where_;
  std::vector<ZipEntry> entries_;
  NameIndex names_;
  bool has_checksums_ = false;  // after `torch.serialization.set_crc32_options(False)`, every one is 0
};

}  // namespace tinygrad::detail::io

namespace tinygrad::detail::io {

/// In the archive's order. No array depends on `file`.
inline std::vector<Array> read_npz(const Bytes& file, std::string_view where) {
  constexpr std::string_view suffix = ".npy";
  expect_format(file.view(), zip_format, "an npz file", where);
  const ZipArchive archive(file.view(), where);
  for (const ZipEntry& entry : archive.entries()) {
    if (entry.name.ends_with("/data.pkl")) fail(where, "is a PyTorch checkpoint, not an npz file");
  }

  std::vector<Array> arrays;
  for (const ZipEntry& entry : archive.entries()) {
    const bool is_folder = entry.name.ends_with('/');
    if (is_folder) continue;
    const std::string place = inside(where, "entry", entry.name);
    if (!entry.name.ends_with(suffix)) fail(place, "is not an npy file");
    arrays.push_back(read_npy(archive.extract(entry), place));
    arrays.back().name = entry.name.substr(0, entry.name.size() - suffix.size());
  }
  return arrays;
}

inline std::vector<Array> read_npz(const std::string& path) { return read_npz(map_file(path), path); }

}  // namespace tinygrad::detail::io

// ---- tinygrad/io/safetensors.hpp ----

// Safetensors: eight bytes that give a header's length, the header in JSON, then every tensor's bytes with no gaps.

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// ---- tinygrad/io/json.hpp ----

// As much JSON as a safetensors header needs. The caller asks for what it expects next, so no tree is built.

#include <string>
#include <string_view>

namespace tinygrad::detail::io::json {

/// Enters an object or an array, and tells whether it has a first item.
inline bool open(Scanner& scanner, std::string_view opener, std::string_view closer) {
  scanner.expect(opener);
  return !scanner.accept(closer);
}

/// Tells after an item whether another follows; if not, leaves the object or array.
inline bool next(Scanner& scanner, std::string_view closer) {
  if (scanner.accept(",")) return true;
  scanner.expect(closer);
  return false;
}

inline u64 read_four_hex_digits(Scanner& scanner) {
  constexpr std::string_view digits = "0123456789abcdef0123456789ABCDEF";
  u64 number = 0;
  for (int i = 0; i < 4; ++i) {
    const u64 position = digits.find(scanner.take("a hexadecimal digit"));
    if (position == std::string_view::npos) scanner.expected("four hexadecimal digits");
    number = number * 16 + position % 16;
  }
  return number;
}

/// What follows `\u`: one UTF-16 unit, or the two of a surrogate pair.
inline u64 read_code_point(Scanner& scanner) {
  constexpr std::string_view pair = "a whole surrogate pair";
  const u64 high = read_four_hex_digits(scanner);
  if (high < first_high_surrogate || high > last_surrogate) return high;
  if (high >= first_low_surrogate || scanner.take(pair) != '\\' || scanner.take(pair) != 'u') scanner.expected(pair);
  const u64 low = read_four_hex_digits(scanner);
  if (low < first_low_surrogate || low > last_surrogate) scanner.expected(pair);
  return 0x10000 + ((high - first_high_surrogate) << 10) + (low - first_low_surrogate);
}

inline u64 read_escape(Scanner& scanner) {
  constexpr std::string_view letters = "\"\\/bfnrt";
  constexpr std::string_view meanings = "\"\\/\b\f\n\r\t";
  const char letter = scanner.take("an escape sequence");
  if (letter == 'u') return read_code_point(scanner);
  const u64 position = letters.find(letter);
  if (position == std::string_view::npos) scanner.expected("an escape sequence");
  return static_cast<unsigned char>(meanings[position]);
}

inline std::string read_string(Scanner& scanner) {
  scanner.expect("\"");
  std::string text;
  for (;;) {
    const char c = scanner.take("a closing quote");
    if (c == '"') return text;
    if (static_cast<unsigned char>(c) < ' ') scanner.expected("control characters to be escaped");
    if (c == '\\') {
      append_utf8(text, read_escape(scanner));
    } else {
      text += c;
    }
  }
}

inline std::string read_key(Scanner& scanner) {
  std::string key = read_string(scanner);
  scanner.expect(":");
  return key;
}

inline void skip_value(Scanner& scanner, u64 depth) {
  if (depth > max_nesting) fail(scanner.where(), "the header's nesting exceeds the limit of ", max_nesting);
  if (scanner.next_is("{")) {
    for (bool more = open(scanner, "{", "}"); more; more = next(scanner, "}")) {
      read_key(scanner);
      skip_value(scanner, depth + 1);
    }
  } else if (scanner.next_is("[")) {
    for (bool more = open(scanner, "[", "]"); more; more = next(scanner, "]")) skip_value(scanner, depth + 1);
  } else if (scanner.next_is("\"")) {
    read_string(scanner);
  } else if (!scanner.accept("true") && !scanner.accept("false") && !scanner.accept("null")) {
    if (scanner.take_all("0123456789+-.eE").empty()) scanner.expected("a value");
  }
}

inline std::string string_literal(std::string_view text) {
  std::string literal = "\"";
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < ' ') {
      literal += "\\u00" + two_hex_digits(byte);
    } else {
      if (c == '"' || c == '\\') literal += '\\';
      literal += c;
    }
  }
  return literal + '"';
}

}  // namespace tinygrad::detail::io::json

namespace tinygrad::detail::io {
namespace safetensors {

inline constexpr std::string_view metadata_key = "__metadata__";

/// A tensor's place among the bytes that follow the header.
struct Range {
  u64 begin = 0;
  u64 end = 0;
};

struct Entry {
  std::string name;
  StoredArray stored;
  Range range;
};

inline std::vector<i64> read_numbers(Scanner& scanner) {
  std::vector<i64> numbers;
  for (bool more = json::open(scanner, "[", "]"); more; more = json::next(scanner, "]")) {
    if (numbers.size() == max_rank) fail(scanner.where(), "has more axes than the limit of ", max_rank);
    numbers.push_back(scanner.whole_number());
  }
  return numbers;
}

inline Entry read_entry(Scanner& scanner, const std::string& name, const Bytes& data) {
  const std::string where = inside(scanner.where(), "tensor", name);
  std::string type;
  std::vector<i64> shape;
  std::vector<i64> offsets;
  NameIndex fields;
  for (bool more = json::open(scanner, "{", "}"); more; more = json::next(scanner, "}")) {
    const std::string field = json::read_key(scanner);
    fields.add(field, where);
    if (field == "dtype") {
      type = json::read_string(scanner);
    } else if (field == "shape") {
      shape = read_numbers(scanner);
    } else if (field == "data_offsets") {
      offsets = read_numbers(scanner);
    } else {
      json::skip_value(scanner, 3);
    }
  }
  for (const std::string_view field : {"dtype", "shape", "data_offsets"}) {
    if (!fields.find(field)) fail(where, "has no ", field);
  }

  const std::optional<DType> dtype = dtype_named(&DTypeNames::safetensors, type);
  if (!dtype) fail(where, "has the unsupported element type ", in_quotes(type));
  if (offsets.size() != 2 || offsets[0] > offsets[1]) {
    fail(where, "data_offsets needs a beginning and an end, got [", comma_separated(offsets), "]");
  }
  const Range range{static_cast<u64>(offsets[0]), static_cast<u64>(offsets[1])};
  const u64 count = checked_byte_count(*dtype, shape, where);
  if (count != range.end - range.begin) {
    fail(where, *dtype, " of shape (", comma_separated(shape), ") needs ", count, " bytes, but its offsets cover ",
         range.end - range.begin);
  }
  if (range.end > data.size) {
    fail(scanner.where(), "is cut off: tensor ", in_quotes(name), " ends ", range.end - data.size,
         " bytes beyond the end of the file");
  }
  return {name, {*dtype, shape, dense_strides(shape, Order::row_major), data.slice(range.begin, count)}, range};
}

/// The format forbids overlaps and gaps, and either is a sign of damage.
inline void check_coverage(const std::vector<Entry>& entries, u64 data_size, std::string_view where) {
  std::vector<const Entry*> in_order(entries.size());
  for (u64 i = 0; i < entries.size(); ++i) in_order[i] = &entries[i];
  std::sort(in_order.begin(), in_order.end(), [](const Entry* a, const Entry* b) {
    return a->range.begin != b->range.begin ? a->range.begin < b->range.begin : a->range.end < b->range.end;
  });
  u64 covered = 0;
  for (const Entry* entry : in_order) {
    if (entry->range.begin != covered) {
      const std::string_view fault = entry->range.begin < covered ? "overlaps another" : "follows a gap";
      fail(inside(where, "tensor", entry->name), fault, ": it begins at ", entry->range.begin, ", not ", covered);
    }
    covered = entry->range.end;
  }
  if (covered != data_size) fail(where, "the last ", data_size - covered, " bytes belong to no tensor");
}

inline std::string entry_text(const Array& array, Range range) {
  const std::string_view type = name_in(&DTypeNames::safetensors, array.dtype);
  ensure(!type.empty(), "an array to be saved has no element type of a tensor");
  return text_of(json::string_literal(array.name), R"(:{"dtype":")", type, R"(","shape":[)",
                 comma_separated(array.shape), R"(],"data_offsets":[)", range.begin, ',', range.end, "]}");
}

}  // namespace safetensors

/// In the header's order. Arrays share the bytes of `file` wherever those are aligned.
inline std::vector<Array> read_safetensors(const Bytes& file, std::string_view where) {
  expect_format(file.view(), safetensors_format, safetensors_format, where);
  Cursor cursor(file.view(), where, "the header");
  const u64 length = cursor.number(8);
  if (length > max_header_bytes) fail(where, "the header claims ", length, " bytes; the limit is ", max_header_bytes);
  const std::string_view header = cursor.take(length);
  if (!is_utf8(header)) fail(where, "the header is not valid UTF-8");
  const Bytes data = file.slice(8 + length, cursor.rest().size());

  std::vector<safetensors::Entry> entries;
  NameIndex names;
  Scanner scanner(header, where);
  for (bool more = json::open(scanner, "{", "}"); more; more = json::next(scanner, "}")) {
    const std::string name = json::read_key(scanner);
    if (name == safetensors::metadata_key) {
      json::skip_value(scanner, 2);
    } else {
      names.add(name, where);
      entries.push_back(safetensors::read_entry(scanner, name, data));
    }
  }
  scanner.expect_end();
  safetensors::check_coverage(entries, data.size, where);

  std::vector<Array> arrays;
  arrays.reserve(entries.size());
  for (const safetensors::Entry& entry : entries) arrays.push_back(to_array(entry.name, entry.stored, where));
  return arrays;
}

inline std::vector<Array> read_safetensors(const std::string& path) { return read_safetensors(map_file(path), path); }

inline void write_safetensors(const std::string& path, std::span<const Array> arrays) {
  NameIndex names;
  for (const Array& array : arrays) {
    if (array.name == safetensors::metadata_key || !is_utf8(array.name)) {
      fail(path, "cannot name a tensor ", in_quotes(array.name), ": a name must be UTF-8, and not __metadata__");
    }
    names.add(array.name, path);
  }

  // With the widest elements first, every tensor is aligned and there are no gaps.
  std::vector<std::string_view> parts(1);  // the header's place
  std::vector<safetensors::Range> ranges(arrays.size());
  u64 offset = 0;
  for (int width = 8; width > 0; width /= 2) {
    for (u64 i = 0; i < arrays.size(); ++i) {
      if (bytes_of(arrays[i].dtype) != width) continue;
      parts.push_back(checked_bytes(arrays[i], inside(path, "tensor", arrays[i].name)));
      ranges[i] = {offset, offset + parts.back().size()};
      offset = ranges[i].end;
    }
  }

  // Hugging Face's loaders ask which framework's conventions the weights follow.
  std::string header = R"({"__metadata__":{"format":"pt"})";
  for (u64 i = 0; i < arrays.size(); ++i) header += ',' + safetensors::entry_text(arrays[i], ranges[i]);
  header += '}';
  constexpr u64 data_alignment = 64;
  while ((8 + header.size()) % data_alignment != 0) header += ' ';
  if (header.size() > max_header_bytes) {
    fail(path, "the header would take ", header.size(), " bytes; the limit is ", max_header_bytes);
  }

  std::string start;
  append_little_endian(start, header.size(), 8);
  start += header;
  parts.front() = start;
  save_atomically(path, parts);
}

}  // namespace tinygrad::detail::io

// ---- tinygrad/io/torch.hpp ----

// PyTorch checkpoints: a zip archive with one folder, in which data.pkl describes tensors as views of the storages
// in data/. Out come the tensors, row-major and under dotted names; all other values are left out.

#include <string>
#include <string_view>
#include <vector>

// ---- tinygrad/io/torch_pickle.hpp ----

// What a checkpoint's pickle means: which globals it may use, where its tensors are, and what each one says.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

// ---- tinygrad/io/pickle.hpp ----

// A Python pickle in, a table of inert objects out. Nothing is imported or run: a call is only recorded, and only to
// a global that the caller allows. Objects refer to each other by number, so no depth can overflow the stack.

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tinygrad::detail::io::pickle {

using Id = std::uint32_t;

enum class Kind : std::uint8_t {
  ignored,     ///< None, a bool, a float or an integer beyond 64 bits
  integer,     ///< `number`
  string,      ///< `text`
  global,      ///< `text` is "module.name"
  tuple,       ///< `items`
  list,        ///< `items`
  dict,        ///< `items` are keys and values in turn
  call,        ///< `items` are a global and a tuple of arguments
  persistent,  ///< `items` holds the key of something kept outside the pickle
};

struct Object {
  Kind kind = Kind::ignored;
  i64 number = 0;
  std::string_view text = {};
  std::vector<Id> items = {};
};

/// The opcodes that `torch.save` writes for a state dict, in protocols 2 to 5, named as in Python's `pickletools`.
enum class Opcode : std::uint8_t {
  append = 'a',
  appends = 'e',
  binfloat = 'G',
  binget = 'h',
  binint = 'J',
  binint1 = 'K',
  binint2 = 'M',
  binpersid = 'Q',
  binput = 'q',
  binunicode = 'X',
  build = 'b',
  empty_dict = '}',
  empty_list = ']',
  empty_tuple = ')',
  frame = 0x95,
  global = 'c',
  long1 = 0x8a,
  long_binget = 'j',
  long_binput = 'r',
  mark = '(',
  memoize = 0x94,
  newfalse = 0x89,
  newtrue = 0x88,
  none = 'N',
  proto = 0x80,
  reduce = 'R',
  setitem = 's',
  setitems = 'u',
  short_binunicode = 0x8c,
  stack_global = 0x93,
  stop = '.',
  tuple = 't',
  tuple1 = 0x85,
  tuple2 = 0x86,
  tuple3 = 0x87,
};

struct RefusedOpcode {
  unsigned char code;
  std::string_view name;
};

inline constexpr RefusedOpcode refused_opcodes[] = {
    {'0', "POP"},          {'1', "POP_MARK"},       {'2', "DUP"},
    {'B', "BINBYTES"},     {'C', "SHORT_BINBYTES"}, {'F', "FLOAT"},
    {'I', "INT"},          {'L', "LONG"},           {'P', "PERSID"},
    {'S', "STRING"},       {'T', "BINSTRING"},      {'U', "SHORT_BINSTRING"},
    {'V', "UNICODE"},      {'d', "DICT"},           {'g', "GET"},
    {'i', "INST"},         {'l', "LIST"},           {'o', "OBJ"},
    {'p', "PUT"},          {0x81, "NEWOBJ"},        {0x82, "EXT1"},
    {0x83, "EXT2"},        {0x84, "EXT4"},          {0x8b, "LONG4"},
    {0x8d, "BINUNICODE8"}, {0x8e, "BINBYTES8"},     {0x8f, "EMPTY_SET"},
    {0x90, "ADDITEMS"},    {0x91, "FROZENSET"},     {0x92, "NEWOBJ_EX"},
    {0x96, "BYTEARRAY8"},  {0x97, "NEXT_BUFFER"},   {0x98, "READONLY_BUFFER"},
};

/// Returns a lasting copy of "module.name" if that global is allowed, and otherwise nothing.
using GlobalFilter = std::string_view (*)(std::string_view name);

/// Refers to `bytes` and `where`, which must outlive it.
class Pickle {
 public:
  Pickle(std::string_view bytes, GlobalFilter allowed, std::string_view where)
      : size_(bytes.size()), cursor_(bytes, where, "the pickle"), allowed_(allowed), where_(where) {
    for (;;) {
      const auto opcode = static_cast<Opcode>(cursor_.number(1));
      if (opcode == Opcode::stop) break;
      execute(opcode);
    }
    if (stack_.size() != 1 || !marks_.empty()) malformed("it does not end with exactly one value");
  }

  const Object& root() const { return objects_[stack_.back()]; }
  const Object& operator[](Id id) const { return objects_[id]; }

 private:
  static constexpr Id ignored = 0;  // one object stands for them all, so a long list of floats costs little
  static constexpr Id unset = ~Id{0};
  static constexpr std::string_view ordered_dict = "collections.OrderedDict";

  void execute(Opcode opcode) {
    switch (opcode) {
      case Opcode::proto: return cursor_.skip(1);
      case Opcode::frame: return cursor_.skip(8);
      case Opcode::mark: return marks_.push_back(static_cast<Id>(stack_.size()));

      case Opcode::binfloat: cursor_.skip(8); [[fallthrough]];
      case Opcode::none:
      case Opcode::newfalse:
      case Opcode::newtrue: return stack_.push_back(ignored);
      case Opcode::binint1: return push_integer(static_cast<i64>(cursor_.number(1)));
      case Opcode::binint2: return push_integer(static_cast<i64>(cursor_.number(2)));
      case Opcode::binint: return push_signed(4);
      case Opcode::long1: return push_signed(cursor_.number(1));
      case Opcode::short_binunicode: return push_text(Kind::string, cursor_.take(cursor_.number(1)));
      case Opcode::binunicode: return push_text(Kind::string, cursor_.take(cursor_.number(4)));

      case Opcode::empty_dict: return collect(Kind::dict, 0);
      case Opcode::empty_list: return collect(Kind::list, 0);
      case Opcode::empty_tuple: return collect(Kind::tuple, 0);
      case Opcode::tuple1: return collect(Kind::tuple, 1);
      case Opcode::tuple2: return collect(Kind::tuple, 2);
      case Opcode::tuple3: return collect(Kind::tuple, 3);
      case Opcode::tuple: return collect(Kind::tuple, pop_mark());
      case Opcode::append: return extend(Kind::list, 1);
      case Opcode::appends: return extend(Kind::list, pop_mark());
      case Opcode::setitem: return extend(Kind::dict, 2);
      case Opcode::setitems: return extend(Kind::dict, pop_mark());

      case Opcode::binput: return remember(cursor_.number(1));
      case Opcode::long_binput: return remember(cursor_.number(4));
      case Opcode::memoize: return remember(memo_.size());
      case Opcode::binget: return recall(cursor_.number(1));
      case Opcode::long_binget: return recall(cursor_.number(4));

      case Opcode::global: return global_from_lines();
      case Opcode::stack_global: return global_from_stack();
      case Opcode::binpersid: return collect(Kind::persistent, 1);
      case Opcode::reduce: return record_call();
      case Opcode::build: return drop_attributes();
      default: refuse(static_cast<unsigned char>(opcode));
    }
  }

  [[noreturn]] void malformed(std::string_view cause) const {
    fail(where_, "the pickle is malformed at byte ", size_ - cursor_.rest().size(), ": ", cause);
  }

  [[noreturn]] void refuse(unsigned char code) const {
    for (const RefusedOpcode& opcode : refused_opcodes) {
      if (opcode.code == code) fail(where_, "refused the pickle opcode ", opcode.name, ", which no state dict needs");
    }
    malformed("there is no opcode 0x" + two_hex_digits(code));
  }

  /// The stack position of the first of the top `count` values. Those below the latest mark are out of reach.
  u64 start_of_top(u64 count) const {
    const u64 floor = marks_.empty() ? 0 : marks_.back();
    if (count > stack_.size() - floor) malformed("an opcode lacks its operands");
    return stack_.size() - count;
  }

  /// The value that has `depth` others above it.
  Object& peek(u64 depth, Kind kind) {
    Object& object = objects_[stack_[start_of_top(depth + 1)]];
    if (object.kind != kind) malformed("an opcode has an operand of the wrong type");
    return object;
  }

  void drop(u64 count) { stack_.resize(start_of_top(count)); }

  /// Returns how many values lie above the mark.
  u64 pop_mark() {
    if (marks_.empty()) malformed("an opcode lacks its mark");
    const u64 count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  TINYGRAD_OUTLINE void push(Object object) {
    if (objects_.size() > max_pickle_objects) {
      fail(where_, "the pickle has more objects than the limit of ", max_pickle_objects);
    }
    stack_.push_back(static_cast<Id>(objects_.size()));
    objects_.push_back(std::move(object));
  }

  void push_integer(i64 number) { push({.kind = Kind::integer, .number = number}); }
  void push_text(Kind kind, std::string_view text) { push({.kind = kind, .text = text}); }

  /// Two's complement, `width` bytes wide.
  void push_signed(u64 width) {
    if (width == 0) return push_integer(0);
    if (width > 8) {
      cursor_.skip(width);
      return stack_.push_back(ignored);
    }
    const u64 unused_bits = 64 - 8 * width;
    push_integer(static_cast<i64>(cursor_.number(width) << unused_bits) >> unused_bits);
  }

  TINYGRAD_OUTLINE void move_top_into(Object& container, u64 count) {
    for (u64 i = start_of_top(count); i < stack_.size(); ++i) container.items.push_back(stack_[i]);
    drop(count);
  }

  TINYGRAD_OUTLINE void collect(Kind kind, u64 count) {
    Object container{.kind = kind};
    move_top_into(container, count);
    push(std::move(container));
  }

  void extend(Kind kind, u64 count) {
    if (kind == Kind::dict && count % 2 != 0) malformed("a key has no value");
    move_top_into(peek(count, kind), count);
  }

  void remember(u64 slot) {
    // Picklers number the slots in order, so this bound keeps the memo small and refuses none of theirs.
    if (slot >= size_) malformed("a memo slot is out of range");
    if (slot >= memo_.size()) memo_.resize(slot + 1, unset);
    memo_[slot] = stack_[start_of_top(1)];
  }

  void recall(u64 slot) {
    if (slot >= memo_.size() || memo_[slot] == unset) malformed("a memo slot is read before it is set");
    stack_.push_back(memo_[slot]);
  }

  std::string_view read_line() {
    const u64 length = cursor_.rest().find('\n');
    if (length == std::string_view::npos) malformed("a global's name has no end");
    return cursor_.take(length + 1).substr(0, length);
  }

  void push_global(std::string_view module_name, std::string_view name) {
    const std::string full_name = text_of(module_name, '.', name);
    const std::string_view known = full_name == ordered_dict ? ordered_dict : allowed_(full_name);
    if (known.empty()) {
      fail(where_, "refused the Python global ", in_quotes(full_name),
           ": a checkpoint may hold only dense tensors and plain values, as model.state_dict() does");
    }
    push_text(Kind::global, known);
  }

  void global_from_lines() {
    const std::string_view module_name = read_line();
    push_global(module_name, read_line());
  }

  void global_from_stack() {
    const std::string_view module_name = peek(1, Kind::string).text;
    const std::string_view name = peek(0, Kind::string).text;
    drop(2);
    push_global(module_name, name);
  }

  /// An OrderedDict is made by a call and then filled like a dict, so it becomes one.
  void record_call() {
    const bool has_arguments = !peek(0, Kind::tuple).items.empty();
    if (peek(1, Kind::global).text != ordered_dict) return collect(Kind::call, 2);
    if (has_arguments) malformed("an OrderedDict is given arguments");
    drop(2);
    collect(Kind::dict, 0);
  }

  /// A state dict carries its modules' version numbers in an attribute.
  void drop_attributes() {
    peek(1, Kind::dict);
    drop(1);
  }

  u64 size_;
  Cursor cursor_;
  GlobalFilter allowed_;
  std::string_view where_;
  std::vector<Object> objects_ = std::vector<Object>(1);  // starts with `ignored`
  std::vector<Id> stack_;
  std::vector<Id> marks_;  // heights of the stack
  std::vector<Id> memo_;
};

}  // namespace tinygrad::detail::io::pickle

namespace tinygrad::detail::io::checkpoint {

using pickle::Kind;
using pickle::Object;
using pickle::Pickle;

inline constexpr std::string_view rebuild_tensor_v2 = "torch._utils._rebuild_tensor_v2";
inline constexpr std::string_view rebuild_tensor_v3 = "torch._utils._rebuild_tensor_v3";
inline constexpr std::string_view rebuild_parameter = "torch._utils._rebuild_parameter";
inline constexpr std::string_view rebuild_parameter_with_state = "torch._utils._rebuild_parameter_with_state";
inline constexpr std::string_view rebuild_from_type = "torch._tensor._rebuild_from_type_v2";
inline constexpr std::string_view untyped_storage = "torch.storage.UntypedStorage";

inline constexpr std::string_view tensor_makers[] = {
    rebuild_tensor_v2, rebuild_tensor_v3, rebuild_parameter, rebuild_parameter_with_state, rebuild_from_type,
};

/// Counter is in the state of PyTorch's MultiStepLR. Types that we lack are here so that the error names the tensor.
inline constexpr std::string_view plain_globals[] = {
    untyped_storage,
    "torch.Tensor",
    "torch.Size",
    "torch.device",
    "collections.Counter",
    "torch.bool",
    "torch.int8",
    "torch.int16",
    "torch.int32",
    "torch.int64",
    "torch.uint8",
    "torch.uint16",
    "torch.uint32",
    "torch.uint64",
    "torch.float16",
    "torch.bfloat16",
    "torch.float32",
    "torch.float64",
    "torch.float8_e4m3fn",
    "torch.float8_e5m2",
    "torch.ComplexFloatStorage",
    "torch.ComplexDoubleStorage",
};

inline std::string_view find_among(std::span<const std::string_view> names, std::string_view name) {
  for (const std::string_view known : names) {
    if (known == name) return known;
  }
  return {};
}

inline std::string_view allowed_global(std::string_view name) {
  if (const auto dtype = dtype_named(&DTypeNames::torch_storage, name)) {
    return name_in(&DTypeNames::torch_storage, *dtype);
  }
  const std::string_view maker = find_among(tensor_makers, name);
  return maker.empty() ? find_among(plain_globals, name) : maker;
}

struct NamedCall {
  std::string name;
  const Object* call;
};

/// Walks nested containers and names each tensor by the keys and indices that lead to it.
class TensorFinder {
 public:
  TensorFinder(const Pickle& pickle, u64 pickle_size, std::string_view where)
      : pickle_(pickle), where_(where), visits_left_(pickle_size + max_repeated_values) {}

  std::vector<NamedCall> find() && {
    visit(pickle_.root(), 0);
    return std::move(found_);
  }

 private:
  struct Step {
    const Object* container;
    u64 position;  ///< among its items
  };

  void visit(const Object& object, u64 depth) {
    if (visits_left_-- == 0)
      fail(where_, "shared references repeat more values than the limit of ", max_repeated_values);
    if (object.kind == Kind::persistent) fail(inside(where_, "value", name_at(depth)), "is a storage, not a tensor");
    if (object.kind == Kind::call && !find_among(tensor_makers, pickle_[object.items[0]].text).empty()) {
      found_.push_back({name_at(depth), &object});
      names_.add(found_.back().name, where_);
      return;
    }
    if (object.items.empty()) return;
    if (depth == max_nesting)
      fail(where_, "containers are circular, or their nesting exceeds the limit of ", max_nesting);
    for (u64 position = 0; position < object.items.size(); ++position) {
      path_[depth] = {&object, position};
      visit(pickle_[object.items[position]], depth + 1);
    }
  }

  std::string label_of(const Step& step) const {
    const Kind kind = step.container->kind;
    if (kind == Kind::list || kind == Kind::tuple) return text_of(step.position);
    const bool is_dict_value = kind == Kind::dict && step.position % 2 == 1;
    if (is_dict_value) {
      const Object& key = pickle_[step.container->items[step.position - 1]];
      if (key.kind == Kind::string) return std::string(key.text);
      if (key.kind == Kind::integer) return text_of(key.number);
    }
    fail(where_, "a tensor has no name: it must be in a list, in a tuple, or under a string or integer key");
  }

  std::string name_at(u64 depth) {
    std::string name;
    for (u64 level = 0; level < depth; ++level) {
      if (level > 0) name += '.';
      name += label_of(path_[level]);
      if (name.size() > name_bytes_left_)
        fail(where_, "the names take more bytes than the limit of ", max_header_bytes);
    }
    name_bytes_left_ -= name.size();
    return name;
  }

  const Pickle& pickle_;
  std::string_view where_;
  u64 visits_left_;
  u64 name_bytes_left_ = max_header_bytes;
  Step path_[max_nesting] = {};
  NameIndex names_;
  std::vector<NamedCall> found_;
};

/// A strided view of a storage. Nothing here has been checked against that storage yet.
struct TensorRecord {
  DType dtype = DType::f32;
  std::string_view storage_key;
  DType storage_dtype = DType::u8;
  i64 storage_length = 0;  ///< in elements of `storage_dtype`
  i64 offset = 0;          ///< in elements of `dtype`
  std::vector<i64> shape;
  std::vector<i64> strides;
};

/// Reads the arguments of the call that would rebuild one tensor.
class TensorDecoder {
 public:
  TensorDecoder(const Pickle& pickle, std::string_view where) : pickle_(pickle), where_(where) {}

  TensorRecord decode(const Object& call) const {
    std::string_view maker = item(call, 0, Kind::global).text;
    const Object* arguments = &item(call, 1, Kind::tuple);
    if (maker == rebuild_parameter || maker == rebuild_parameter_with_state) {  // (tensor, requires_grad, ...)
      const Object& data = item(*arguments, 0, Kind::call);
      maker = item(data, 0, Kind::global).text;
      arguments = &item(data, 1, Kind::tuple);
    }
    if (maker == rebuild_from_type) {  // (maker, type, arguments, attributes), as for nn.Buffer
      maker = item(*arguments, 0, Kind::global).text;
      arguments = &item(*arguments, 2, Kind::tuple);
    }
    if (maker != rebuild_tensor_v2 && maker != rebuild_tensor_v3) malformed();
    return decode_view(*arguments, maker == rebuild_tensor_v3);
  }

 private:
  [[noreturn]] void malformed() const { fail(where_, "is not described as torch.save describes a tensor"); }

  [[noreturn]] void unsupported(std::string_view type) const {
    fail(where_, "has the unsupported element type ", in_quotes(type));
  }

  const Object& item(const Object& container, u64 position, Kind kind) const {
    if (position >= container.items.size() || pickle_[container.items[position]].kind != kind) malformed();
    return pickle_[container.items[position]];
  }

  std::vector<i64> integers(const Object& tuple) const {
    if (tuple.items.size() > max_rank) fail(where_, "has more axes than the limit of ", max_rank);
    std::vector<i64> numbers(tuple.items.size());
    for (u64 i = 0; i < numbers.size(); ++i) numbers[i] = item(tuple, i, Kind::integer).number;
    return numbers;
  }

  DType dtype_of_storage(std::string_view global) const {
    if (global == untyped_storage) return DType::u8;
    const std::optional<DType> dtype = dtype_named(&DTypeNames::torch_storage, global);
    if (!dtype) unsupported(global);
    return *dtype;
  }

  DType dtype_of(std::string_view global) const {
    for (const DTypeNames& row : dtype_names) {
      if (global == text_of("torch.", row.dtype)) return row.dtype;
    }
    unsupported(global);
  }

  /// (storage, offset, shape, strides, requires_grad, hooks), then the dtype in version 3, then optional flags.
  TensorRecord decode_view(const Object& arguments, bool has_dtype) const {
    const u64 flags_position = has_dtype ? 7 : 6;
    if (arguments.items.size() > flags_position && !pickle_[arguments.items[flags_position]].items.empty()) {
      fail(where_, "is a lazily negated or conjugated view; call resolve_neg() and resolve_conj() before saving");
    }
    // ("storage", type, key, device, length)
    const Object& storage = item(item(arguments, 0, Kind::persistent), 0, Kind::tuple);
    if (item(storage, 0, Kind::string).text != "storage") malformed();
    const DType storage_dtype = dtype_of_storage(item(storage, 1, Kind::global).text);
    return {
        .dtype = has_dtype ? dtype_of(item(arguments, 6, Kind::global).text) : storage_dtype,
        .storage_key = item(storage, 2, Kind::string).text,
        .storage_dtype = storage_dtype,
        .storage_length = item(storage, 4, Kind::integer).number,
        .offset = item(arguments, 1, Kind::integer).number,
        .shape = integers(item(arguments, 2, Kind::tuple)),
        .strides = integers(item(arguments, 3, Kind::tuple)),
    };
  }

  const Pickle& pickle_;
  std::string_view where_;
};

}  // namespace tinygrad::detail::io::checkpoint

namespace tinygrad::detail::io {
namespace checkpoint {

/// The entries of a checkpoint, by their roles. A storage is extracted once, however many tensors view it.
class Contents {
 public:
  Contents(std::string_view file, std::string_view where)
      : archive_(file, where), where_(where), storages_(archive_.entries().size()) {
    pickle_ = &find_pickle();
    folder_ = pickle_->name.substr(0, pickle_->name.find('/') + 1);
    if (find("constants.pkl")) fail(where, "is a TorchScript program, not a checkpoint; save its state_dict()");
    is_big_endian_ = read_is_big_endian();
  }

  Bytes pickle() const {
    if (pickle_->size > max_header_bytes) {
      fail(where_, "the pickle claims ", pickle_->size, " bytes; the limit is ", max_header_bytes);
    }
    return archive_.extract(*pickle_);
  }

  u64 extracted_bytes() const { return extracted_bytes_; }

  StoredArray locate(const TensorRecord& tensor, std::string_view where) {
    const Bytes& storage = storage_named(tensor.storage_key, where);
    const u64 size = checked_byte_count(tensor.storage_dtype, {&tensor.storage_length, 1}, where);
    if (size > storage.size) fail(where, "its storage needs ", size, " bytes, but the archive has ", storage.size);
    if (tensor.offset < 0) fail(where, "its offset ", tensor.offset, " is negative");

    // A view with no elements may start beyond the end. Any other that does will find no bytes there.
    const auto offset = static_cast<u64>(tensor.offset);
    const u64 length = size / element_size(tensor.dtype);
    const u64 skipped = (offset < length ? offset : length) * element_size(tensor.dtype);
    return {tensor.dtype, tensor.shape, tensor.strides, storage.slice(skipped, size - skipped), is_big_endian_};
  }

 private:
  std::optional<u64> find(std::string_view name) const { return archive_.find(text_of(folder_, name)); }

  const ZipEntry& find_pickle() const {
    bool has_npy = false;
    for (const ZipEntry& entry : archive_.entries()) {
      if (entry.name.substr(entry.name.find('/') + 1) == "data.pkl") return entry;
      has_npy = has_npy || entry.name.ends_with(".npy");
    }
    if (has_npy) fail(where_, "is an npz file, not a PyTorch checkpoint");
    fail(where_, "is a zip archive with no data.pkl, not a PyTorch checkpoint");
  }

  bool read_is_big_endian() const {
    const std::optional<u64> position = find("byteorder");
    if (!position) return false;
    const Bytes order = archive_.extract(archive_.entries()[*position]);
    if (order.view() != "little" && order.view() != "big") fail(where_, "unknown byte order ", in_quotes(order.view()));
    return order.view() == "big";
  }

  const Bytes& storage_named(std::string_view key, std::string_view where) {
    constexpr u64 longest_key = 255;  // real ones are numbers; a huge one would be hashed again for every tensor
    const std::optional<u64> position = key.size() <= longest_key ? find(text_of("data/", key)) : std::nullopt;
    if (!position) fail(where, "its storage ", in_quotes(key), " is missing from the archive");
    Bytes& storage = storages_[*position];
    if (storage.data == nullptr) {
      storage = archive_.extract(archive_.entries()[*position]);
      extracted_bytes_ += storage.size;
    }
    return storage;
  }

  ZipArchive archive_;
  std::string_view where_;
  std::vector<Bytes> storages_;  // by the entry's position
  const ZipEntry* pickle_ = nullptr;
  std::string_view folder_;
  bool is_big_endian_ = false;
  u64 extracted_bytes_ = 0;
};

}  // namespace checkpoint

/// In the pickle's order. Tied tensors share memory; none depends on `file`. For `allowance`, see `copy_allowance`.
inline std::vector<Array> read_torch(const Bytes& file, std::string_view where, u64 allowance = copy_allowance) {
  expect_format(file.view(), zip_format, "a PyTorch zip checkpoint", where);
  checkpoint::Contents contents(file.view(), where);
  const Bytes pickled = contents.pickle();
  const pickle::Pickle objects(pickled.view(), checkpoint::allowed_global, where);
  const std::vector<checkpoint::NamedCall> tensors = checkpoint::TensorFinder(objects, pickled.size, where).find();

  // Zero strides let a few bytes stand for any amount, so all copies are added up before the first is made.
  std::vector<StoredArray> views;
  views.reserve(tensors.size());
  u64 to_copy = 0;
  for (const checkpoint::NamedCall& tensor : tensors) {
    const std::string place = inside(where, "tensor", tensor.name);
    views.push_back(contents.locate(checkpoint::TensorDecoder(objects, place).decode(*tensor.call), place));
    const u64 count = checked_byte_count(views.back(), place);
    const bool may_be_copied = !has_native_layout(views.back()) || views.back().dtype == DType::boolean;
    if (may_be_copied && __builtin_add_overflow(to_copy, count, &to_copy)) to_copy = ~u64{0};
  }
  const u64 limit = max_copy_ratio * contents.extracted_bytes() + allowance;
  if (to_copy > limit) {
    fail(where, "its views expand ", contents.extracted_bytes(), " stored bytes to ", to_copy, "; the limit is ",
         limit);
  }

  std::vector<Array> arrays;
  arrays.reserve(tensors.size());
  for (u64 i = 0; i < tensors.size(); ++i) arrays.push_back(to_array(tensors[i].name, views[i], where));
  return arrays;
}

inline std::vector<Array> read_torch(const std::string& path) { return read_torch(map_file(path), path); }

}  // namespace tinygrad::detail::io

namespace tinygrad::detail {

TINYGRAD_API std::vector<io::Array> read_arrays(FileFormat format, const std::string& path) {
  switch (format) {
    case FileFormat::safetensors: return io::read_safetensors(path);
    case FileFormat::npy: return {io::read_npy(path)};
    case FileFormat::npz: return io::read_npz(path);
    default: return io::read_torch(path);
  }
}

TINYGRAD_API void write_arrays(FileFormat format, const std::string& path, const std::vector<io::Array>& arrays) {
  if (format == FileFormat::safetensors) return io::write_safetensors(path, arrays);
  ensure(format == FileFormat::npy && arrays.size() == 1, "only safetensors and npy are written");
  io::write_npy(path, arrays[0]);
}

}  // namespace tinygrad::detail

// ---- tinygrad/engine/inspect.hpp ----

// Counters, profiles and devices, as users see them.

#include <memory>
#include <mutex>
#include <string>

namespace tinygrad {

TINYGRAD_API Counters counters() {
  detail::Engine& state = detail::engine();
  const detail::MemoryPool::Usage memory = state.pool.usage();
  return {.kernels = state.kernels_run,
          .flops = state.flops,
          .bytes = state.bytes,
          .memory_used = memory.used,
          .memory_peak = memory.peak,
          .compiles = state.compiles,
          .tensors = detail::process_context().live_tensors};
}

TINYGRAD_API void reset_counters() {
  detail::Engine& state = detail::engine();
  state.kernels_run = state.flops = state.bytes = state.compiles = 0;
  state.pool.reset_peak();
}

namespace detail {

inline void stop_timings(Timings* timings) {
  const std::unique_ptr<Timings> owned(timings);
  const std::lock_guard lock(engine().profile_mutex);
  std::erase(engine().profiles, timings);
  engine().profiling = !engine().profiles.empty();
}

TINYGRAD_API std::shared_ptr<Timings> start_timings() {
  Engine& state = engine();
  std::shared_ptr<Timings> timings(new Timings, stop_timings);
  const std::lock_guard lock(state.profile_mutex);
  state.profiles.push_back(timings.get());
  state.profiling = true;
  return timings;
}

TINYGRAD_API std::string timings_table(const Timings& timings) { return timings.table(); }

TINYGRAD_API std::string find_device(const std::string& name) { return usual_device_name(name); }
TINYGRAD_API std::string default_device() { return engine().device->name(); }

/// The one device is always the default.
TINYGRAD_API void set_default_device(const std::string& name) { usual_device_name(name); }

TINYGRAD_API void synchronize(const std::string& name) {
  usual_device_name(name);
  engine().device->wait();
}

}  // namespace detail
}  // namespace tinygrad

// ---- tinygrad/engine/print.hpp ----

// Tensors as text, laid out as NumPy's `print` does with its default options.

#include <algorithm>
#include <charconv>
#include <cmath>
#include <string>
#include <vector>

namespace tinygrad::detail {

inline double rounded_to(double x, DType dtype) {
  if (dtype == DType::f16) return half(static_cast<float>(x));
  if (dtype == DType::bf16) return bfloat16(static_cast<float>(x));
  return dtype == DType::f32 ? static_cast<float>(x) : x;
}

/// A finite float in decimal.
struct Decimal {
  std::string whole;
  std::string fraction;
  std::string exponent;  ///< with its sign and two digits or more; empty if positional

  /// With exactly `places` digits after the point.
  static Decimal exact(double x, bool scientific, int places) {
    char letters[400];
    const auto format = scientific ? std::chars_format::scientific : std::chars_format::fixed;
    const std::string text(letters, std::to_chars(letters, std::end(letters), x, format, places).ptr);
    const std::size_t e = std::min(text.find('e'), text.size());
    const std::size_t point = std::min(text.find('.'), e);
    return {text.substr(0, point), point < e ? text.substr(point + 1, e - point - 1) : "",
            scientific ? text.substr(e + 1) : ""};
  }

  /// With the fewest digits that tell `x` from its neighbours in `dtype`, but at most `most_places` after the point.
  /// They are always the nearest ones; at a few powers of two NumPy saves a digit by rounding up instead.
  static Decimal shortest(double x, DType dtype, bool scientific, int most_places) {
    Decimal found;
    for (int places = 0; places <= most_places; ++places) {
      found = exact(x, scientific, places);
      const std::string text = found.whole + "." + found.fraction + (scientific ? "e" + found.exponent : "");
      double read_back = 0;
      std::from_chars(text.data(), text.data() + text.size(), read_back);
      if (rounded_to(read_back, dtype) == x) break;
    }
    found.fraction.erase(found.fraction.find_last_not_of('0') + 1);
    return found;
  }
};

inline std::string word_for(Number x) {
  if (x.dtype == DType::boolean) return x.bits != 0 ? "True" : "False";
  if (is_float(x.dtype)) return x.is_nan() ? "nan" : x.bits < 0 ? "-inf" : "inf";
  return is_signed(x.dtype) ? text_of(x.bits) : text_of(static_cast<u64>(x.bits));
}

/// From here on, a float has too few digits to be written out in full.
inline double scientific_from(DType dtype, double most) {
  return dtype == DType::f64 ? most : dtype == DType::f32 ? 1e6 : 1e3;
}

inline std::string scalar_text(Number x, DType dtype) {
  if (!is_float(dtype) || !is_finite(x)) return word_for(x);
  const double size = std::abs(x.real());
  const bool scientific = size != 0 && (size < 1e-4 || size >= scientific_from(dtype, 1e16));
  const auto [whole, fraction, exponent] = Decimal::shortest(x.real(), dtype, scientific, 24);
  if (scientific) return whole + (fraction.empty() ? "" : ".") + fraction + "e" + exponent;
  return whole + "." + (fraction.empty() ? "0" : fraction);
}

/// The finite ones of `values`, with their points in line. The others stay empty.
inline std::vector<std::string> aligned_floats(const std::vector<Number>& values, DType dtype) {
  constexpr int most_places = 8;
  double largest = 0;
  double smallest = 0;
  for (const Number x : values) {
    const double size = is_finite(x) ? std::abs(x.real()) : 0;
    largest = std::max(largest, size);
    if (size > 0 && (smallest == 0 || size < smallest)) smallest = size;
  }
  const bool scientific =
      largest > 0 && (largest >= scientific_from(dtype, 1e8) || smallest < rounded_to(1e-4, dtype) ||
                      rounded_to(largest / smallest, dtype) > 1000);
  std::vector<Decimal> decimals;
  std::size_t places = 0;
  std::size_t exponent_width = 0;
  for (const Number x : values) {
    decimals.push_back(is_finite(x) ? Decimal::shortest(x.real(), dtype, scientific, most_places) : Decimal{});
    places = std::max(places, decimals.back().fraction.size());
    exponent_width = std::max(exponent_width, decimals.back().exponent.size());
  }
  std::vector<std::string> words(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (!is_finite(values[i])) continue;
    auto [whole, fraction, exponent] =
        scientific ? Decimal::exact(values[i].real(), true, static_cast<int>(places)) : decimals[i];
    fraction.resize(places, ' ');
    words[i] = text_of(whole, '.', fraction);
    if (scientific) words[i] += "e" + exponent.insert(1, exponent_width - exponent.size(), '0');
  }
  return words;
}

class TensorPrinter {
 public:
  TensorPrinter(const void* data, DType dtype, const Ints& extents) : extents_(extents) {
    std::vector<Number> values;
    collect(data, dtype, 0, 0, values);
    words_ = is_float(dtype) ? aligned_floats(values, dtype) : std::vector<std::string>(values.size());
    std::size_t width = dtype == DType::boolean ? 5 : 0;
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (words_[i].empty()) words_[i] = word_for(values[i]);
      width = std::max(width, words_[i].size());
    }
    for (std::string& word : words_) word.insert(0, width - word.size(), ' ');
  }

  std::string text() && {
    print(0);
    return std::move(text_);
  }

 private:
  static constexpr i64 gap = -1;

  /// The positions shown along one axis: all, or the first and last three with a gap between.
  [[nodiscard]] std::vector<i64> shown(int along) const {
    constexpr i64 most_unabridged = 1000;
    const i64 extent = extents_[along];
    if (extents_.product() > most_unabridged && extent > 6) return {0, 1, 2, gap, extent - 3, extent - 2, extent - 1};
    std::vector<i64> positions(static_cast<std::size_t>(extent));
    for (i64 position = 0; position < extent; ++position) item(positions, position) = position;
    return positions;
  }

  void collect(const void* data, DType dtype, int along, i64 offset, std::vector<Number>& values) const {
    if (along == extents_.size()) return values.push_back(element_at(data, dtype, offset));
    for (const i64 position : shown(along)) {
      if (position != gap) collect(data, dtype, along + 1, offset * extents_[along] + position, values);
    }
  }

  void start_line(int blank_lines, int indent) {
    text_.erase(text_.find_last_not_of(' ') + 1);
    text_.append(static_cast<std::size_t>(blank_lines) + 1, '\n').append(static_cast<std::size_t>(indent), ' ');
  }

  void print_in_row(const std::string& word, bool is_first) {
    constexpr std::size_t line_width = 75;
    const std::size_t column = text_.size() - (text_.rfind('\n') + 1);
    const bool wraps = column + 1 + word.size() + static_cast<std::size_t>(extents_.size()) > line_width;
    if (!is_first && wraps) start_line(0, extents_.size());
    text_ += (is_first || wraps ? "" : " ") + word;
  }

  void print(int along) {
    const int deeper = extents_.size() - along - 1;
    text_ += '[';
    for (const i64 position : shown(along)) {
      if (deeper == 0) {
        print_in_row(position == gap ? "..." : words_[next_++], position == 0);
        continue;
      }
      if (position != 0) start_line(deeper - 1, along + 1);
      position == gap ? void(text_ += "...") : print(along + 1);
    }
    text_ += ']';
  }

  Ints extents_;
  std::vector<std::string> words_;
  std::size_t next_ = 0;
  std::string text_;
};

TINYGRAD_API std::string to_text(const Var& x) {
  const std::shared_ptr<const void> data = host_view(x);
  if (x.rank() == 0) return scalar_text(element_at(data.get(), x.dtype(), 0), x.dtype());
  return x.numel() == 0 ? "[]" : TensorPrinter(data.get(), x.dtype(), x.shape()).text();
}

}  // namespace tinygrad::detail

// ---- tinygrad/engine/random.hpp ----

// Each thread's generator. Its state is one word, which each draw takes as its key and then steps on.

namespace tinygrad::detail {

inline void publish_random_state(EngineThread& thread) {
  const Var state = from_host(DType::u64, {}, &thread.random_state);
  set_value(*thread.random_cell, state.value);
  thread.random_serial = state.value->serial;
}

/// Returns the key of the first of `draws` draws.
inline u64 advance_random_state(u64 draws) {
  EngineThread& thread = engine_thread();
  const bool was_loaded = thread.random_cell && thread.random_cell->content.value->serial != thread.random_serial;
  if (was_loaded) to_host(thread.random_cell->content, &thread.random_state);
  const u64 key = std::exchange(thread.random_state, thread.random_state + draws * golden_ratio);
  if (thread.random_cell) publish_random_state(thread);
  return key;
}

TINYGRAD_API Var next_random_key() {
  if (Recorder* recorder = thread_context().recorder)
    return Var(recorder->random_key) + recorder->draws++ * golden_ratio;
  return detach(Var::weak_scalar(Op::number, advance_random_state(1)));
}

TINYGRAD_API Ref<Cell> random_state_cell() {
  if (thread_context().recording != 0) fail("random_state", "cannot be used while jit records");
  EngineThread& thread = engine_thread();
  if (!thread.random_cell) {
    thread.random_cell = Ref<Cell>::make();
    publish_random_state(thread);
  }
  return thread.random_cell;
}

}  // namespace tinygrad::detail

TINYGRAD_API void tinygrad::manual_seed(std::uint64_t seed) {
  if (detail::thread_context().recording != 0) detail::fail("manual_seed", "cannot be called while jit records");
  detail::EngineThread& thread = detail::engine_thread();
  thread.random_state = detail::scramble(~seed);  // Inverted, to keep clear of the threads' unseeded streams.
  if (thread.random_cell) detail::publish_random_state(thread);
}

// ---- tinygrad/engine/replay.hpp ----

// Calls of a `jit` function: find the recording that fits, or make it, and run it on this call's tensors.

#include <algorithm>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

// ---- tinygrad/engine/recording.hpp ----

// One run of a `jit` callable, boiled down to a computation, where its inputs come from and where its outputs go.

#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

namespace tinygrad::detail {

struct Recording {
  static constexpr int none = -1;

  struct Input {
    int port;
    Ref<Value> value;  ///< if it comes from no port: data made inside, or an expression's operand
  };

  struct TensorType {
    DType dtype;
    Ints shape;
  };

  /// What a replay does to the cell behind a port.
  struct Effect {
    int port = 0;
    int output = none;    ///< its new value
    bool renews = false;  ///< a gradient, which `zero_grad` gave a new cell
    bool flips_requires_grad = false;
  };

  struct Check {
    int output;
    std::string message;
  };

  bool training = thread_context().training;
  bool no_grad = thread_context().no_grad;
  bool checked = current_settings().check;
  std::vector<TensorType> arguments;
  std::vector<Port> ports;
  std::vector<Input> inputs;
  Computation computation;
  std::vector<TensorType> outputs;
  int returned = 0;  ///< the first outputs are the callable's results
  std::vector<Effect> effects;
  std::vector<Check> checks;
  u64 draws = 0;

  struct Planned {
    std::shared_ptr<const Program> program;
    PreparedCache prepared;
  };

  std::mutex mutex;
  ByWords<Planned> programs;  ///< by the orders of the inputs
};

/// Reads a Recording off a Recorder whose callable has returned.
class RecordingWriter {
 public:
  RecordingWriter(Recording& recording, Recorder& recorder) : recording_(recording), recorder_(recorder) {}

  void write(const Cells& results) {
    for (const Ref<Cell>& result : results) add_output(read(result).value);
    recording_.returned = count_of(results);
    for (int port = 0; port < count_of(recorder_.stand_ins); ++port) add_effect(port);
    for (const Recorder::Check& check : recorder_.checks)
      recording_.checks.push_back({add_output(check.passed), check.message});
    for (const Recorder::StandIn& stand_in : recorder_.stand_ins) recording_.ports.push_back(stand_in.port);
    recording_.draws = recorder_.draws;
    translate();
  }

 private:
  int add_output(const Ref<Value>& value) {
    outputs_.push_back(value);
    recording_.outputs.push_back({value->dtype, value->shape});
    return count_of(outputs_) - 1;
  }

  void add_effect(int port) {
    const Recorder::StandIn& stand_in = item(recorder_.stand_ins, port);
    const bool is_gradient = stand_in.port.kind == Port::Kind::gradient;
    const Ref<Cell>& cell =
        is_gradient ? item(recorder_.stand_ins, stand_in.port.position).cell->leaf->gradient : stand_in.cell;
    Recording::Effect effect{port, Recording::none, cell != stand_in.cell,
                             cell->requires_grad != stand_in.port.requires_grad};
    if (!cell->untouched && cell->content.value != stand_in.placeholder)
      effect.output = add_output(cell->content.value);
    if (effect.output != Recording::none || effect.renews || effect.flips_requires_grad)
      recording_.effects.push_back(effect);
  }

  void translate() {
    const std::lock_guard lock(engine().graph_mutex);
    Translator graph(thread_context().recording, recorder_.random_key.get());
    int segment = 0;
    for (const Values& roots : recorder_.realizes) graph.append(roots, segment++);
    graph.append(outputs_, segment);
    std::vector<Output>& outputs = graph.computation.outputs;
    for (const Ref<Value>& output : outputs_) outputs.push_back({graph.step_of(output)});
    for (const Values& roots : recorder_.realizes) {
      for (const Ref<Value>& root : roots) outputs.push_back({.step = graph.step_of(root), .discarded = true});
    }

    std::unordered_map<const Value*, int> ports;
    for (const Recorder::StandIn& stand_in : recorder_.stand_ins)
      ports.emplace(stand_in.placeholder.get(), count_of(ports));
    std::vector<int> input_of_port(ports.size(), Output::nothing);
    for (const Link input : graph.inputs) {
      const auto port = ports.find(input->get());
      if (port != ports.end()) item(input_of_port, port->second) = count_of(recording_.inputs);
      recording_.inputs.push_back(port != ports.end() ? Recording::Input{port->second, {}}
                                                      : Recording::Input{Recording::none, *input});
    }
    for (const Recording::Effect& effect : recording_.effects) {
      if (effect.output != Recording::none && !effect.renews)
        item(outputs, effect.output).replaces = item(input_of_port, effect.port);
    }
    recording_.computation = std::move(graph.computation);
  }

  Recording& recording_;
  Recorder& recorder_;
  Values outputs_;
};

inline std::shared_ptr<Recording> record(const Cells& arguments, const TracedCall& callable) {
  auto recording = std::make_shared<Recording>();
  const Override serial(thread_context().recording, next_serial());
  Recorder recorder;
  const Override active(thread_context().recorder, &recorder);
  Cells stand_ins;
  for (const Ref<Cell>& argument : arguments) {
    recording->arguments.push_back({argument->content.dtype(), argument->content.shape()});
    stand_ins.push_back(recorder.add_argument(count_of(stand_ins), argument));
  }
  RecordingWriter(*recording, recorder).write(callable(stand_ins));
  return recording;
}

}  // namespace tinygrad::detail

namespace tinygrad::detail {

class Replay {
 public:
  Replay(Recording& recording, const Cells& arguments) : recording_(recording), arguments_(arguments) {}

  /// Whether the callable would do now what it did then.
  [[nodiscard]] bool fits() const {
    const ThreadContext& thread = thread_context();
    if (recording_.training != thread.training || recording_.no_grad != thread.no_grad) return false;
    if (recording_.checked != current_settings().check || recording_.arguments.size() != arguments_.size())
      return false;
    for (std::size_t i = 0; i < arguments_.size(); ++i) {
      const Var& given = arguments_[i]->content;
      if (given.dtype() != recording_.arguments[i].dtype || given.shape() != recording_.arguments[i].shape)
        return false;
    }
    return std::all_of(recording_.ports.begin(), recording_.ports.end(), [&](const Port& port) {
      const Cell* cell = find(port);
      if (port.kind == Port::Kind::gradient)
        return !port.asked_if_untouched || port.untouched == (cell == nullptr || cell->untouched);
      return port.requires_grad == cell->requires_grad && port.tracked == static_cast<bool>(cell->content.history);
    });
  }

  Cells run() {
    if (!recording_.effects.empty()) refuse_aliases();
    const Values values = input_values();
    Bindings inputs = buffers_of(values);
    auto& [program, prepared] = planned_for(values, inputs);
    for (const i64 position : program->overwritten_inputs) {
      // A value that only its cell holds has two owners here, counting `values`, and so has its buffer.
      std::shared_ptr<Buffer>& buffer = item(inputs, position);
      const bool is_shared = item(values, position).owners() > 2 || buffer.use_count() > 2;
      // A failed check must leave the tensors as they were.
      if (is_shared || !buffer->is_writable() || !recording_.checks.empty()) buffer = copy_of(*buffer);
    }
    if (recording_.checks.empty()) drop_unread_gradients();
    const u64 random_key = recording_.draws > 0 ? advance_random_state(recording_.draws) : 0;
    outputs_ = detail::run(*program, std::move(inputs), {&random_key, 1}, &prepared);

    for (const Recording::Check& check : recording_.checks) {
      bool holds = false;
      to_host(output(check.output), &holds);
      if (!holds) throw Error(check.message);
    }
    for (const Recording::Effect& effect : recording_.effects) apply(effect);
    Cells results;
    for (int i = 0; i < recording_.returned; ++i) results.push_back(make_cell(output(i)));
    return results;
  }

 private:
  [[nodiscard]] const Ref<Cell>& tensor_at(const Port& port) const {
    return port.kind == Port::Kind::argument ? item(arguments_, port.position) : port.cell;
  }
  [[nodiscard]] Cell& owner_of(const Port& gradient) const {
    return *tensor_at(item(recording_.ports, gradient.position));
  }

  /// Null for the gradient of a tensor that has never required one.
  [[nodiscard]] Cell* find(const Port& port) const {
    if (port.kind != Port::Kind::gradient) return tensor_at(port).get();
    return owner_of(port).leaf ? owner_of(port).leaf->gradient.get() : nullptr;
  }

  /// A gradient that the step discards without reading gives its memory to the new one.
  void drop_unread_gradients() const {
    for (const Recording::Effect& effect : recording_.effects) {
      const Port& port = item(recording_.ports, effect.port);
      if (!effect.renews || find(port) == nullptr || find(port)->content.value.owners() > 1) continue;
      zero_gradient(tensor_at(item(recording_.ports, port.position)));
    }
  }

  /// The recording took its ports for different tensors, which matters if one is used after the other is assigned.
  void refuse_aliases() const {
    std::unordered_map<const Cell*, Port> seen;
    for (const Port& port : recording_.ports) {
      if (port.last_use == 0 || find(port) == nullptr) continue;
      const auto [place, is_new] = seen.try_emplace(find(port), port);
      Port& twin = place->second;
      if (!is_new && (twin.first_write < port.last_use || port.first_write < twin.last_use)) {
        fail("jit",
             "one tensor reaches the callable in two ways, and is used through one after being assigned through "
             "the other; pass a clone()");
      }
      twin.first_write = std::min(twin.first_write, port.first_write);
      twin.last_use = std::max(twin.last_use, port.last_use);
    }
  }

  [[nodiscard]] Values input_values() const {
    Values values;
    values.reserve(recording_.inputs.size());
    for (const Recording::Input& input : recording_.inputs) {
      if (input.port == Recording::none) {
        values.push_back(input.value);
        continue;
      }
      const Port& port = item(recording_.ports, input.port);
      values.push_back(find(port) != nullptr ? find(port)->content.value
                                             : untouched_gradient(owner_of(port).content)->content.value);
    }
    return values;
  }

  [[nodiscard]] Recording::Planned& planned_for(const Values& values, const Bindings& inputs) const {
    const std::lock_guard lock(recording_.mutex);
    Recording::Planned& planned = recording_.programs[layout_key(inputs)];
    if (!planned.program) planned.program = plan(recording_.computation, inputs, steady_inputs(values, inputs));
    return planned;
  }

  /// The captured weights of a step that does not train. A large model is not worth holding twice, and has none.
  [[nodiscard]] std::vector<bool> steady_inputs(const Values& values, const Bindings& inputs) const {
    constexpr i64 most_bytes = i64{128} << 20;
    std::vector<bool> assigned(recording_.ports.size());
    for (const Recording::Effect& effect : recording_.effects) {
      const Port& port = item(recording_.ports, effect.port);
      if (port.kind == Port::Kind::gradient || port.requires_grad) return {};
      item(assigned, effect.port) = true;
    }
    std::vector<bool> steady(values.size());
    i64 bytes = 0;
    for (std::size_t i = 0; i < values.size(); ++i) {
      const int position = recording_.inputs[i].port;
      if (position == Recording::none || item(assigned, position) || inputs[i]->may_change) continue;
      const Port& port = item(recording_.ports, position);
      steady[i] = port.kind == Port::Kind::captured && (port.requires_grad || values[i]->is_parameter);
      bytes += steady[i] ? inputs[i]->bytes() : 0;
    }
    return bytes > 0 && bytes <= most_bytes ? steady : std::vector<bool>();
  }

  [[nodiscard]] Var output(int position) const {
    const auto& [dtype, shape] = item(recording_.outputs, position);
    return realized(dtype, shape, item(outputs_, position));
  }

  void apply(const Recording::Effect& effect) const {
    const Port& port = item(recording_.ports, effect.port);
    if (port.kind == Port::Kind::gradient) {
      if (effect.output != Recording::none) make_leaf(owner_of(port));
      if (effect.renews) zero_gradient(tensor_at(item(recording_.ports, port.position)));
    } else if (effect.flips_requires_grad) {
      set_requires_grad(tensor_at(port), !port.requires_grad);
    }
    if (effect.output == Recording::none) return;
    Cell& cell = *find(port);
    set_value(cell, output(effect.output).value);
    if (!cell.requires_grad) cell.content.history = {};
  }

  Recording& recording_;
  const Cells& arguments_;
  Bindings outputs_;
};

class Recordings {
 public:
  /// Threads that need the same recording wait for the first to make it.
  Recording& fitting(const Cells& arguments, const TracedCall& callable) {
    const std::lock_guard lock(mutex_);
    for (const std::shared_ptr<Recording>& recording : all_) {
      if (Replay(*recording, arguments).fits()) return *recording;
    }
    return *all_.emplace_back(record(arguments, callable));
  }

 private:
  std::mutex mutex_;
  std::vector<std::shared_ptr<Recording>> all_;
};

TINYGRAD_API std::shared_ptr<Recordings> make_recordings() { return std::make_shared<Recordings>(); }

TINYGRAD_API Cells call_recorded(Recordings& recordings, const Cells& arguments, const TracedCall& callable) {
  for (const Ref<Cell>& argument : arguments) require_handle(argument);
  if (thread_context().recording == 0) return Replay(recordings.fitting(arguments, callable), arguments).run();
  Cells results = callable(arguments);
  for (Ref<Cell>& result : results) result = make_cell(read(result));
  return results;
}

}  // namespace tinygrad::detail

#endif
