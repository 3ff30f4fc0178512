// Shared ownership for the nodes of graphs that may be millions deep.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "tinygrad/base/config.hpp"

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
