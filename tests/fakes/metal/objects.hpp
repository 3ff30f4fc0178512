// As much of the Objective-C runtime and of Foundation as the Metal backend uses: messages, references and pools.
// It defines the runtime's symbols, so one translation unit includes it.
#pragma once

#include <cstdint>
#include <mutex>
#include <set>
#include <stdexcept>
#include <string>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <vector>

#include "controls.hpp"
#include "tinygrad/base/error.hpp"

#define FAKE_EXPORT extern "C" __attribute__((visibility("default")))

FAKE_EXPORT metal_fake::Controls metal_fake_controls;

namespace metal_fake {

using tinygrad::detail::i64;
using tinygrad::detail::text_of;
using tinygrad::detail::u64;

inline Controls& controls = metal_fake_controls;

/// Where Apple's runtime or Metal's validation layer would end the process. No `tinygrad::Error` handler catches it.
template <class... Parts>
void require(bool holds, const Parts&... parts) {
  if (!holds) throw std::logic_error(text_of("Metal fake: ", parts...));
}

class Object;
using Selector = const std::string*;
using Implementation = void (*)();

/// Never destroyed, as a program's static objects may still send messages.
struct World {
  std::recursive_mutex mutex;
  std::unordered_set<const Object*> alive;
  std::set<std::string, std::less<>> selectors;
};
inline World& world = *new World;

template <auto Member>
struct Method;

/// Has the signature that the real method has, so a caller that assumes another goes as wrong as it would there.
template <class Result, class Receiver, class... Arguments, Result (Receiver::*Member)(Arguments...)>
struct Method<Member> {
  static Result concurrent(Object* self, Selector /*selector*/, Arguments... arguments) {
    return (static_cast<Receiver*>(self)->*Member)(arguments...);
  }
  static Result locked(Object* self, Selector selector, Arguments... arguments) {
    const std::lock_guard lock(world.mutex);
    return concurrent(self, selector, arguments...);
  }
};

template <auto Member>
Implementation method() {
  return reinterpret_cast<Implementation>(&Method<Member>::locked);
}

class Object {
 public:
  Object() {
    const std::lock_guard lock(world.mutex);
    world.alive.insert(this);
    ++controls.references;
  }
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object() = default;

  /// Null for a selector that it does not know.
  [[nodiscard]] virtual Implementation find(std::string_view selector) const {
    if (selector == "retain") return method<&Object::retain>();
    if (selector == "release") return method<&Object::release>();
    return selector == "respondsToSelector:" ? method<&Object::responds>() : nullptr;
  }

  Object* retain() {
    const std::lock_guard lock(world.mutex);
    ++references_;
    ++controls.references;
    return this;
  }

  void release() {
    const std::lock_guard lock(world.mutex);
    require(world.alive.contains(this), "release of an object that has been freed");
    require(references_ > 1 || !immortal_, "one release too many");
    if (references_ == 1) before_freeing();
    --controls.references;
    if (--references_ > 0) return;
    world.alive.erase(this);
    delete this;
  }

  /// The system keeps the first reference, which is no leak.
  void make_immortal() {
    const std::lock_guard lock(world.mutex);
    immortal_ = true;
    --controls.references;
  }

 private:
  virtual void before_freeing() {}
  bool responds(Selector selector) { return find(*selector) != nullptr; }

  i64 references_ = 1;
  bool immortal_ = false;
};

template <class Kind>
Kind* immortal(Kind* object) {
  object->make_immortal();
  return object;
}

/// Checks an argument of a message.
template <class Kind>
Kind& expect(Object* object, std::string_view what) {
  const std::lock_guard lock(world.mutex);
  auto* const found = world.alive.contains(object) ? dynamic_cast<Kind*>(object) : nullptr;
  require(found != nullptr, "an argument is not a live ", what);
  return *found;
}

/// A reference that one object holds to another.
template <class Kind>
class Strong {
 public:
  Strong() = default;
  explicit Strong(Kind* object) : object_(object) {
    if (object_ != nullptr) object_->retain();
  }
  Strong(const Strong& other) : Strong(other.object_) {}
  Strong& operator=(Strong other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Strong() {
    if (object_ != nullptr) object_->release();
  }

  [[nodiscard]] Kind* get() const { return object_; }
  Kind* operator->() const { return object_; }

 private:
  Kind* object_ = nullptr;
};

struct Pool {
  Pool* outer;
  std::vector<Object*> objects;
};
inline thread_local Pool* innermost_pool = nullptr;

template <class Kind>
Kind* autoreleased(Kind* object) {
  const std::lock_guard lock(world.mutex);
  if (innermost_pool == nullptr) ++controls.autoreleases_without_pool;
  if (innermost_pool == nullptr) object->release();
  require(innermost_pool != nullptr, "an object is autoreleased without a pool");
  innermost_pool->objects.push_back(object);
  return object;
}

struct String final : Object {
  std::string text;

  explicit String(std::string characters) : text(std::move(characters)) {}
  const char* utf8() { return text.c_str(); }
  Implementation find(std::string_view selector) const override {
    return selector == "UTF8String" ? method<&String::utf8>() : Object::find(selector);
  }
};

struct StringClass final : Object {
  String* create(const char* text) { return autoreleased(new String(text)); }
  Implementation find(std::string_view selector) const override {
    return selector == "stringWithUTF8String:" ? method<&StringClass::create>() : Object::find(selector);
  }
};

struct Failure final : Object {
  std::string reason;

  explicit Failure(std::string text) : reason(std::move(text)) {}
  String* description() { return autoreleased(new String(reason)); }
  Implementation find(std::string_view selector) const override {
    return selector == "localizedDescription" ? method<&Failure::description>() : Object::find(selector);
  }
};

struct Array final : Object {
  std::vector<Strong<Object>> items;

  u64 count() { return items.size(); }
  Object* at(u64 index) { return items.at(index).get(); }
  Implementation find(std::string_view selector) const override {
    if (selector == "count") return method<&Array::count>();
    return selector == "objectAtIndex:" ? method<&Array::at>() : Object::find(selector);
  }
};

/// Throws on behalf of the look-up, since no exception can pass through the assembly below.
[[noreturn]] inline void refuse_message(Object* receiver, Selector selector) {
  const std::lock_guard lock(world.mutex);
  require(world.alive.contains(receiver), "message ", *selector, " to an object that has been freed");
  throw std::logic_error("Metal fake: unrecognized selector " + *selector);
}

[[noreturn]] inline void refuse_struct_message(void* /*result*/, Object* receiver, Selector selector) {
  refuse_message(receiver, selector);
}

}  // namespace metal_fake

extern "C" __attribute__((visibility("hidden"), used)) inline metal_fake::Implementation metal_fake_look_up(
    metal_fake::Object* receiver, metal_fake::Selector selector, bool after_result_address) {
  using namespace metal_fake;
  const std::lock_guard lock(world.mutex);
  const Implementation found = world.alive.contains(receiver) ? receiver->find(*selector) : nullptr;
  if (found != nullptr) return found;
  return after_result_address ? reinterpret_cast<Implementation>(&refuse_struct_message)
                              : reinterpret_cast<Implementation>(&refuse_message);
}

// Like Apple's, these find the method and jump to it with the arguments in place. No method takes a floating one.
#if defined(__x86_64__)
asm(R"(
  .pushsection .text
  .globl objc_msgSend, objc_msgSend_stret
  .type objc_msgSend, @function
  .type objc_msgSend_stret, @function
objc_msgSend_stret:
  mov %rsi, %r10; mov %rdx, %r11; mov $1, %eax
  jmp 1f
objc_msgSend:
  mov %rdi, %r10; mov %rsi, %r11; xor %eax, %eax
1:
  test %r10, %r10
  jz 2f
  push %rdi; push %rsi; push %rdx; push %rcx; push %r8; push %r9; push %rax
  mov %r10, %rdi; mov %r11, %rsi; mov %eax, %edx
  call metal_fake_look_up
  pop %r11; pop %r9; pop %r8; pop %rcx; pop %rdx; pop %rsi; pop %rdi
  jmp *%rax
2:
  xor %eax, %eax; xorps %xmm0, %xmm0
  ret
  .popsection
)");
#else
asm(R"(
  .pushsection .text
  .balign 4
  .globl objc_msgSend
  .type objc_msgSend, %function
objc_msgSend:
  cbz x0, 1f
  stp x0, x1, [sp, -80]!; stp x2, x3, [sp, 16]; stp x4, x5, [sp, 32]; stp x6, x7, [sp, 48]; stp x8, x30, [sp, 64]
  mov x2, 0
  bl metal_fake_look_up
  mov x16, x0
  ldp x8, x30, [sp, 64]; ldp x6, x7, [sp, 48]; ldp x4, x5, [sp, 32]; ldp x2, x3, [sp, 16]; ldp x0, x1, [sp], 80
  br x16
1:
  movi d0, 0
  ret
  .popsection
)");
#endif
