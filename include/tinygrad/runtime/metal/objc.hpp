// Objective-C messages from plain C++: no Apple header, and nothing to link.
#pragma once

#include <string>
#include <type_traits>
#include <utility>

#include "tinygrad/base/config.hpp"
#include "tinygrad/base/shared_library.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::objc {

/// An object or a class. A message to null does nothing and returns zero.
using Id = void*;

class Runtime {
 public:
  explicit Runtime(const SharedLibrary& library)
      : find_class_(library.find<Id(const char*)>("objc_getClass")),
        find_selector_(library.find<Selector(const char*)>("sel_registerName")),
        send_(library.find<void()>("objc_msgSend")),
        send_for_struct_(library.find<void()>(struct_sender)),
        push_pool_(library.find<void*()>("objc_autoreleasePoolPush")),
        pop_pool_(library.find<void(void*)>("objc_autoreleasePoolPop")) {}

  /// The types must be exactly the method's: `objc_msgSend` jumps to it with the registers as it finds them.
  template <class Result = void, class... Arguments>
  TINYGRAD_INLINE Result send(Id receiver, const char* selector, Arguments... arguments) const {
    static_assert((!std::is_same_v<Arguments, int> && ...), "NSInteger and NSUInteger have 64 bits");
    const auto sender = std::is_class_v<Result> ? send_for_struct_ : send_;
    return reinterpret_cast<Result (*)(Id, Selector, Arguments...)>(sender)(receiver, find_selector_(selector),
                                                                            arguments...);
  }

  /// For a method that returns BOOL, which is one byte on both processors.
  template <class... Arguments>
  TINYGRAD_INLINE bool ask(Id receiver, const char* selector, Arguments... arguments) const {
    return send<signed char>(receiver, selector, arguments...) != 0;
  }

  [[nodiscard]] bool responds(Id receiver, const char* selector) const {
    return ask(receiver, "respondsToSelector:", find_selector_(selector));
  }

  [[nodiscard]] Id class_named(const char* name) const { return find_class_(name); }

  /// An autoreleased NSString; null unless `text` is UTF-8.
  [[nodiscard]] Id string(const std::string& text) const {
    return send<Id>(class_named("NSString"), "stringWithUTF8String:", text.c_str());
  }

  [[nodiscard]] std::string text(Id string) const {
    const char* const characters = send<const char*>(string, "UTF8String");
    return characters == nullptr ? "" : characters;
  }

  /// The message of an NSError.
  [[nodiscard]] std::string reason(Id error) const {
    return error == nullptr ? "no reason was given" : text(send<Id>(error, "localizedDescription"));
  }

 private:
  friend class Pool;
  using Selector = const void*;

  // On x86-64 the address for a result of more than 16 bytes takes the receiver's register. No smaller struct is used.
#if defined(__x86_64__)
  static constexpr const char* struct_sender = "objc_msgSend_stret";
#else
  static constexpr const char* struct_sender = "objc_msgSend";
#endif

  Id (*find_class_)(const char*);
  Selector (*find_selector_)(const char*);
  void (*send_)();
  void (*send_for_struct_)();
  void* (*push_pool_)();
  void (*pop_pool_)(void*);
};

/// An autorelease pool. A C++ thread has none of its own, so without one each temporary object would leak.
class Pool {
 public:
  explicit Pool(const Runtime& runtime) : runtime_(runtime), token_(runtime.push_pool_()) {}
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() { runtime_.pop_pool_(token_); }

 private:
  const Runtime& runtime_;
  void* token_;
};

/// One reference to an object, or none.
class Owned {
 public:
  Owned() = default;
  /// Takes over the reference that a method named new... or a function named Create or Copy returns.
  Owned(const Runtime& runtime, Id object) : runtime_(&runtime), object_(object) {}
  Owned(Owned&& other) noexcept : runtime_(other.runtime_), object_(std::exchange(other.object_, nullptr)) {}
  Owned& operator=(Owned other) noexcept {
    std::swap(runtime_, other.runtime_);
    std::swap(object_, other.object_);
    return *this;
  }
  ~Owned() {
    if (object_ != nullptr) runtime_->send(object_, "release");
  }

  /// Keeps what any other method returns beyond the end of the pool.
  static Owned retain(const Runtime& runtime, Id object) { return {runtime, runtime.send<Id>(object, "retain")}; }

  explicit operator bool() const { return object_ != nullptr; }
  [[nodiscard]] Id get() const { return object_; }

 private:
  const Runtime* runtime_ = nullptr;
  Id object_ = nullptr;
};

}  // namespace tinygrad::detail::objc
TINYGRAD_END_COLD
