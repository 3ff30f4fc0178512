// A growing array with a signed size. erased.hpp says why it is not `std::vector`.
#pragma once

#include <algorithm>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <new>
#include <utility>

#include "tinygrad/base/containers/erased.hpp"
#include "tinygrad/base/containers/span.hpp"

namespace tinygrad::detail {

/// Each function that takes a `stride` is given the bytes of one element.
class VectorBase {
 public:
  [[nodiscard]] TINYGRAD_INLINE int size() const { return size_; }
  [[nodiscard]] TINYGRAD_INLINE bool empty() const { return size_ == 0; }
  [[nodiscard]] int capacity() const { return capacity_; }

  VectorBase(const VectorBase&) = delete;
  VectorBase& operator=(const VectorBase&) = delete;

 protected:
  TINYGRAD_INLINE VectorBase() = default;
  VectorBase(VectorBase&& other) noexcept { swap_with(other); }
  ~VectorBase() = default;

  void swap_with(VectorBase& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(capacity_, other.capacity_);
  }

  /// `other` may be this vector, or a part of one of its elements.
  TINYGRAD_OUTLINE void take_from(VectorBase& other, std::size_t stride, erased::Destroy destroy) noexcept {
    VectorBase taken(std::move(other));
    swap_with(taken);
    taken.release(stride, destroy);
  }

  /// Makes room for `count` elements in all.
  TINYGRAD_OUTLINE void grow(i64 count, std::size_t stride, erased::Relocate relocate) {
    if (count <= capacity_) return;
    if (count > INT_MAX) throw std::bad_alloc();
    const i64 capacity = std::clamp<i64>(std::max<i64>(2 * i64{capacity_}, 4), count, INT_MAX);
    void* const larger = ::operator new(static_cast<std::size_t>(capacity) * stride);
    move_elements(larger, data_, size_, stride, relocate);
    ::operator delete(data_);
    data_ = larger;
    capacity_ = static_cast<int>(capacity);
  }

  TINYGRAD_OUTLINE void truncate(int count, std::size_t stride, erased::Destroy destroy) noexcept {
    for (int i = count; destroy != nullptr && i < size_; ++i) destroy(at(data_, i, stride));
    size_ = count;
  }

  TINYGRAD_OUTLINE void release(std::size_t stride, erased::Destroy destroy) noexcept {
    if (destroy != nullptr) truncate(0, stride, destroy);
    ::operator delete(data_);
  }

  /// The elements may be this vector's own. If a copy throws, those before it stay.
  TINYGRAD_OUTLINE void append_copies(const void* first, int count, std::size_t stride, erased::Copy copy,
                                      erased::Relocate relocate) {
    if (count == 0) return;
    const std::uintptr_t offset = reinterpret_cast<std::uintptr_t>(first) - reinterpret_cast<std::uintptr_t>(data_);
    const bool are_own = offset < bytes(size_, stride);
    grow(i64{size_} + count, stride, relocate);
    const char* const source = are_own ? static_cast<const char*>(data_) + offset : static_cast<const char*>(first);
    if (copy == nullptr) {
      std::memcpy(at(data_, size_, stride), source, bytes(count, stride));
      size_ += count;
      return;
    }
    for (int i = 0; i < count; ++i, ++size_) copy(at(data_, size_, stride), source + bytes(i, stride));
  }

  /// Leaves raw memory at `position`, which the caller fills.
  TINYGRAD_OUTLINE void* open_gap(int position, std::size_t stride, erased::Relocate relocate) {
    grow(i64{size_} + 1, stride, relocate);
    move_elements(at(data_, position + 1, stride), at(data_, position, stride), size_ - position, stride, relocate);
    ++size_;
    return at(data_, position, stride);
  }

  TINYGRAD_OUTLINE void erase_at(int position, std::size_t stride, erased::Destroy destroy,
                                 erased::Relocate relocate) noexcept {
    if (destroy != nullptr) destroy(at(data_, position, stride));
    --size_;
    move_elements(at(data_, position, stride), at(data_, position + 1, stride), size_ - position, stride, relocate);
  }

  void* data_ = nullptr;
  int size_ = 0;
  int capacity_ = 0;

 private:
  static std::size_t bytes(int count, std::size_t stride) { return static_cast<std::size_t>(count) * stride; }
  static void* at(void* first, int i, std::size_t stride) { return static_cast<char*>(first) + bytes(i, stride); }

  /// The two ranges may overlap.
  static void move_elements(void* to, void* from, int count, std::size_t stride, erased::Relocate relocate) noexcept {
    if (count == 0) return;
    if (relocate == nullptr) {
      std::memmove(to, from, bytes(count, stride));
      return;
    }
    const bool moves_up = reinterpret_cast<std::uintptr_t>(to) > reinterpret_cast<std::uintptr_t>(from);
    for (int done = 0; done < count; ++done) {
      const int i = moves_up ? count - 1 - done : done;
      relocate(at(to, i, stride), at(from, i, stride));
    }
  }
};

TINYGRAD_BEGIN_COLD
/// Moving an element must not throw. Growing moves the elements, as in `std::vector`.
template <class T>
class Vector : public VectorBase {
 public:
  TINYGRAD_INLINE Vector() = default;
  TINYGRAD_INLINE explicit Vector(Span<const T> elements) : Vector() { append(elements); }
  TINYGRAD_INLINE Vector(const T* first, const T* last)
      : Vector(Span<const T>(first, static_cast<int>(last - first))) {}
  Vector(std::initializer_list<T> list) : Vector(Span<const T>(list)) {}
  TINYGRAD_INLINE explicit Vector(i64 count) : Vector() { resize(count); }
  Vector(i64 count, const T& value) : Vector() {
    reserve(count);
    while (size_ < count) push_back(value);
  }

  Vector(const Vector& other) : Vector() { append(other); }
  TINYGRAD_INLINE Vector(Vector&& other) noexcept = default;
  Vector& operator=(const Vector& other) {
    Vector copy(other);
    swap_with(copy);
    return *this;
  }
  TINYGRAD_INLINE Vector& operator=(Vector&& other) noexcept {
    take_from(other, erased::size<T>, erased::destroy<T>);
    return *this;
  }
  ~Vector() { release(erased::size<T>, erased::destroy<T>); }

  [[nodiscard]] TINYGRAD_INLINE T* data() { return static_cast<T*>(data_); }
  [[nodiscard]] TINYGRAD_INLINE const T* data() const { return static_cast<const T*>(data_); }
  [[nodiscard]] TINYGRAD_INLINE T* begin() { return static_cast<T*>(data_); }
  [[nodiscard]] TINYGRAD_INLINE const T* begin() const { return static_cast<const T*>(data_); }
  [[nodiscard]] TINYGRAD_INLINE T* end() { return static_cast<T*>(data_) + size_; }
  [[nodiscard]] TINYGRAD_INLINE const T* end() const { return static_cast<const T*>(data_) + size_; }
  [[nodiscard]] TINYGRAD_INLINE T& back() { return static_cast<T*>(data_)[size_ - 1]; }
  [[nodiscard]] TINYGRAD_INLINE const T& back() const { return static_cast<const T*>(data_)[size_ - 1]; }
  TINYGRAD_INLINE T& operator[](i64 position) { return static_cast<T*>(data_)[position]; }
  TINYGRAD_INLINE const T& operator[](i64 position) const { return static_cast<const T*>(data_)[position]; }

  TINYGRAD_INLINE void reserve(i64 count) {
    static_assert(alignof(T) <= __STDCPP_DEFAULT_NEW_ALIGNMENT__);
    grow(count, erased::size<T>, erased::relocate<T>);
  }
  TINYGRAD_INLINE void clear() { truncate(0, erased::size<T>, erased::destroy<T>); }
  TINYGRAD_INLINE void pop_back() { truncate(size_ - 1, erased::size<T>, erased::destroy<T>); }
  TINYGRAD_INLINE void erase(int position) {
    erase_at(position, erased::size<T>, erased::destroy<T>, erased::relocate<T>);
  }

  void resize(i64 count) {
    if (count < size_) truncate(static_cast<int>(count), erased::size<T>, erased::destroy<T>);
    reserve(count);
    for (; size_ < count; ++size_) new (end()) T();
  }

  /// Returns the new element.
  T& push_back(T value) {
    if (size_ == capacity_) reserve(i64{size_} + 1);
    return *new (static_cast<T*>(data_) + size_++) T(static_cast<T&&>(value));
  }

  T& insert(int position, T value) {
    return *new (open_gap(position, erased::size<T>, erased::relocate<T>)) T(static_cast<T&&>(value));
  }

  TINYGRAD_INLINE void append(Span<const T> elements) {
    append_copies(elements.data(), elements.size(), erased::size<T>, erased::copy<T>, erased::relocate<T>);
  }

  /// Keeps the order of the others, and returns how many it erased.
  template <class Predicate>
  int erase_if(const Predicate& is_unwanted) {
    const int before = size_;
    int kept = 0;
    for (int i = 0; i < before; ++i) {
      if (is_unwanted((*this)[i])) continue;
      if (kept != i) (*this)[kept] = static_cast<T&&>((*this)[i]);
      ++kept;
    }
    truncate(kept, erased::size<T>, erased::destroy<T>);
    return before - kept;
  }

  /// The position of the first element that equals `wanted`, or -1.
  [[nodiscard]] int find(const T& wanted) const {
    for (int i = 0; i < size_; ++i) {
      if ((*this)[i] == wanted) return i;
    }
    return -1;
  }
  [[nodiscard]] TINYGRAD_INLINE bool contains(const T& wanted) const { return find(wanted) >= 0; }

  friend bool operator==(const Vector& a, const Vector& b) {
    bool equal = a.size_ == b.size_;
    for (int i = 0; equal && i < a.size_; ++i) equal = a[i] == b[i];
    return equal;
  }
};
TINYGRAD_END_COLD

}  // namespace tinygrad::detail
