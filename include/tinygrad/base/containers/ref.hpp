// Shared ownership, as in `std::shared_ptr`, but a release never recurses: graphs may be millions of nodes deep.
#pragma once

#include <atomic>
#include <cstddef>
#include <new>
#include <type_traits>
#include <utility>

#include "tinygrad/base/containers/erased.hpp"

namespace tinygrad::detail {

/// What precedes a shared object in its allocation.
struct alignas(std::max_align_t) RefCounts {
  std::atomic<long> owners{1};
  std::atomic<long> watchers{1};  ///< the weak references, and one for all the owners together
  erased::Destroy destroy = nullptr;
  RefCounts* next_to_die = nullptr;

  TINYGRAD_INLINE void* object() { return this + 1; }

  void stop_watching() noexcept {
    if (watchers.fetch_sub(1, std::memory_order_acq_rel) == 1) ::operator delete(this);
  }

  /// Objects that lose their last owner while another is being destroyed queue up for the outermost call.
  TINYGRAD_OUTLINE void stop_owning() noexcept {
    static constinit thread_local RefCounts* waiting = nullptr;
    static constinit thread_local bool is_destroying = false;
    if (owners.fetch_sub(1, std::memory_order_acq_rel) != 1) return;
    next_to_die = std::exchange(waiting, this);
    if (is_destroying) return;
    is_destroying = true;
    while (RefCounts* const dying = waiting) {
      waiting = dying->next_to_die;
      if (dying->destroy != nullptr) dying->destroy(dying->object());
      dying->stop_watching();
    }
    is_destroying = false;
  }
};

/// Owns an object of any type, or nothing.
class AnyRef {
 public:
  AnyRef() = default;
  TINYGRAD_OUTLINE AnyRef(const AnyRef& other) noexcept : counts_(other.counts_) {
    if (counts_ != nullptr) counts_->owners.fetch_add(1, std::memory_order_relaxed);
  }
  AnyRef(AnyRef&& other) noexcept : counts_(other.counts_) { other.counts_ = nullptr; }
  TINYGRAD_OUTLINE AnyRef& operator=(const AnyRef& other) noexcept { return *this = AnyRef(other); }
  TINYGRAD_OUTLINE AnyRef& operator=(AnyRef&& other) noexcept {
    AnyRef taken(std::move(other));
    std::swap(counts_, taken.counts_);
    return *this;
  }
  TINYGRAD_OUTLINE ~AnyRef() {
    if (counts_ != nullptr) counts_->stop_owning();
  }

  /// A caller that finds itself the only owner also sees all that earlier owners did to the object.
  [[nodiscard]] long owners() const { return counts_ == nullptr ? 0 : counts_->owners.load(std::memory_order_acquire); }
  TINYGRAD_INLINE explicit operator bool() const { return counts_ != nullptr; }

  /// Two steps that fill an empty reference: raw memory, and then how to destroy what has been built in it.
  TINYGRAD_OUTLINE void* allocate(std::size_t bytes) {
    counts_ = new (::operator new(sizeof(RefCounts) + bytes)) RefCounts;
    return counts_->object();
  }
  void destroy_with(erased::Destroy destroy) { counts_->destroy = destroy; }

 protected:
  friend class AnyWeakRef;
  RefCounts* counts_ = nullptr;
};

template <class T>
class Ref : public AnyRef {
 public:
  /// Builds `T(arguments...)`.
  template <class... Arguments>
  TINYGRAD_OUTLINE static Ref make(Arguments&&... arguments) {
    static_assert(alignof(T) <= alignof(RefCounts));
    Ref made;
    new (made.allocate(sizeof(T))) T(static_cast<Arguments&&>(arguments)...);
    made.destroy_with(erased::destroy<std::remove_const_t<T>>);
    return made;
  }

  /// For a `T` that is the first base of the object.
  template <class Derived>
  static Ref as_base(const Ref<Derived>& derived) requires std::is_base_of_v<T, Derived> {
    Ref base;
    static_cast<AnyRef&>(base) = derived;
    return base;
  }

  [[nodiscard]] TINYGRAD_INLINE T* get() const { return counts_ == nullptr ? nullptr : operator->(); }
  TINYGRAD_INLINE T* operator->() const { return static_cast<T*>(counts_->object()); }
  TINYGRAD_INLINE T& operator*() const { return *operator->(); }
  TINYGRAD_INLINE friend bool operator==(const Ref& a, const Ref& b) { return a.counts_ == b.counts_; }
};

/// Knows of an object without keeping it alive.
class AnyWeakRef {
 public:
  AnyWeakRef(AnyWeakRef&& other) noexcept : counts_(std::exchange(other.counts_, nullptr)) {}
  AnyWeakRef& operator=(AnyWeakRef&& other) noexcept {
    std::swap(counts_, other.counts_);
    return *this;
  }
  ~AnyWeakRef() {
    if (counts_ != nullptr) counts_->stop_watching();
  }

  [[nodiscard]] bool expired() const { return counts_->owners.load(std::memory_order_relaxed) == 0; }

 protected:
  explicit AnyWeakRef(const AnyRef& owner) : counts_(owner.counts_) {
    counts_->watchers.fetch_add(1, std::memory_order_relaxed);
  }

  /// Makes the empty `owner` one more owner, unless the last has gone.
  void share_with(AnyRef& owner) const {
    long owners = counts_->owners.load(std::memory_order_relaxed);
    while (owners != 0 && !counts_->owners.compare_exchange_weak(owners, owners + 1, std::memory_order_acquire)) {
    }
    if (owners != 0) owner.counts_ = counts_;
  }

 private:
  RefCounts* counts_;
};

template <class T>
class WeakRef : public AnyWeakRef {
 public:
  /// `owner` is not empty.
  explicit WeakRef(const Ref<T>& owner) : AnyWeakRef(owner) {}

  /// Empty if the object has died.
  [[nodiscard]] Ref<T> lock() const {
    Ref<T> owner;
    share_with(owner);
    return owner;
  }
};

}  // namespace tinygrad::detail
