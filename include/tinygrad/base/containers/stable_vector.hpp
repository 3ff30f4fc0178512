// A growing list whose elements never move, so they need not be movable and pointers to them stay valid.
#pragma once

#include <cstddef>
#include <new>
#include <type_traits>
#include <utility>

#include "tinygrad/base/containers/vector.hpp"

namespace tinygrad::detail {

class StableVectorBase {
 public:
  [[nodiscard]] TINYGRAD_INLINE int size() const { return size_; }
  [[nodiscard]] TINYGRAD_INLINE bool empty() const { return size_ == 0; }

  StableVectorBase(const StableVectorBase&) = delete;
  StableVectorBase& operator=(const StableVectorBase&) = delete;

 protected:
  StableVectorBase() = default;
  StableVectorBase(StableVectorBase&& other) noexcept { swap_with(other); }
  ~StableVectorBase() = default;

  void swap_with(StableVectorBase& other) noexcept {
    std::swap(blocks_, other.blocks_);
    std::swap(size_, other.size_);
  }

  [[nodiscard]] void* at(int position, std::size_t stride) const {
    const auto place = static_cast<unsigned>(position);
    return static_cast<char*>(blocks_[place / block_elements]) + place % block_elements * stride;
  }

  /// The raw memory after the last element.
  TINYGRAD_OUTLINE void* next_place(std::size_t stride) {
    if (size_ == i64{blocks_.size()} * block_elements) {
      blocks_.reserve(blocks_.size() + 1);  // first, so that nothing can throw while the block has no owner
      blocks_.push_back(::operator new(stride* block_elements));
    }
    return at(size_, stride);
  }

  /// Destroys the elements from the last to the first.
  TINYGRAD_OUTLINE void release(std::size_t stride, erased::Destroy destroy) noexcept {
    while (destroy != nullptr && size_ > 0) destroy(at(--size_, stride));
    for (void* const block : blocks_) ::operator delete(block);
    blocks_.clear();
    size_ = 0;
  }

  int size_ = 0;

 private:
  static constexpr unsigned block_elements = 16;
  Vector<void*> blocks_;
};

TINYGRAD_BEGIN_COLD
template <class T>
class StableVector : public StableVectorBase {
 public:
  template <class Element>
  struct Iterator {
    const StableVector* list;
    int position;

    TINYGRAD_INLINE Element& operator*() const { return *static_cast<Element*>(list->at(position, erased::size<T>)); }
    TINYGRAD_INLINE void operator++() { ++position; }
    TINYGRAD_INLINE bool operator!=(const Iterator& other) const { return position != other.position; }
  };

  TINYGRAD_INLINE StableVector() = default;
  StableVector(const StableVector& other) : StableVector() {
    for (const T& element : other) emplace_back(element);
  }
  TINYGRAD_INLINE StableVector(StableVector&& other) noexcept = default;
  StableVector& operator=(StableVector other) noexcept {
    swap_with(other);
    return *this;
  }
  ~StableVector() { clear(); }

  [[nodiscard]] TINYGRAD_INLINE Iterator<T> begin() { return {this, 0}; }
  [[nodiscard]] TINYGRAD_INLINE Iterator<T> end() { return {this, size_}; }
  [[nodiscard]] TINYGRAD_INLINE Iterator<const T> begin() const { return {this, 0}; }
  [[nodiscard]] TINYGRAD_INLINE Iterator<const T> end() const { return {this, size_}; }
  TINYGRAD_INLINE T& operator[](int position) { return *static_cast<T*>(at(position, erased::size<T>)); }
  TINYGRAD_INLINE const T& operator[](int position) const { return *static_cast<T*>(at(position, erased::size<T>)); }

  /// Builds `T{parts...}` in its place. That constructor may not add to this list.
  template <class... Parts>
  T& emplace_back(Parts&&... parts) {
    static_assert(alignof(T) <= __STDCPP_DEFAULT_NEW_ALIGNMENT__);
    T* const added = new (next_place(erased::size<T>)) T{static_cast<Parts&&>(parts)...};
    ++size_;
    return *added;
  }

  void pop_back() { (*this)[--size_].~T(); }
  TINYGRAD_INLINE void clear() { release(erased::size<T>, erased::destroy<T>); }
};
TINYGRAD_END_COLD

}  // namespace tinygrad::detail
