// Callables behind a pointer. Each lambda costs one function here, and a dozen in `std::function`.
#pragma once

#include <type_traits>

#include "tinygrad/base/containers/ref.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

template <class Signature>
class FunctionRef;

/// Borrows its callable, so it suits parameters, and members only while the callable is known to live.
template <class Result, class... Parameters>
class FunctionRef<Result(Parameters...)> {
 public:
  template <class Callable>
  requires std::is_class_v<Callable> TINYGRAD_INLINE FunctionRef(const Callable& callable)
      : callable_(&callable), call_(call_as<Callable>) {}

  TINYGRAD_INLINE Result operator()(Parameters... arguments) const {
    return call_(callable_, static_cast<Parameters&&>(arguments)...);
  }

 protected:
  FunctionRef() = default;

  template <class Callable>
  static Result call_as(const void* callable, Parameters... arguments) {
    return static_cast<Result>((*static_cast<const Callable*>(callable))(static_cast<Parameters&&>(arguments)...));
  }

  const void* callable_ = nullptr;
  Result (*call_)(const void*, Parameters...) = nullptr;
};

/// Keeps a copy of its callable, which copies of it share; or is empty.
template <class Signature>
class Closure : private FunctionRef<Signature> {
 public:
  Closure() = default;

  template <class Callable>
  Closure(Callable callable) {
    static_assert(alignof(Callable) <= alignof(RefCounts));
    this->callable_ = new (owner_.allocate(sizeof callable)) Callable(static_cast<Callable&&>(callable));
    this->call_ = FunctionRef<Signature>::template call_as<Callable>;
    owner_.destroy_with(erased::destroy<Callable>);
  }

  TINYGRAD_INLINE explicit operator bool() const { return static_cast<bool>(owner_); }
  using FunctionRef<Signature>::operator();

 private:
  AnyRef owner_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
