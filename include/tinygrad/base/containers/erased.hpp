// Why these containers exist: each standard container brings up to eighty functions for each type of element, and those
// were most of a program's build time. Here a class that is not a template does the work on untyped memory, and is told
// how to copy, move and destroy an element by the pointers below. A null pointer means that the bytes are all there is.
#pragma once

#include <cstddef>
#include <new>
#include <type_traits>

#include "tinygrad/base/config.hpp"

namespace tinygrad::detail::erased {

using Destroy = void (*)(void* object) noexcept;
using Copy = void (*)(void* to, const void* from);
/// Moves an object into raw memory, and destroys what is left of it.
using Relocate = void (*)(void* to, void* from) noexcept;

template <class T>
void destroy_as(void* object) noexcept {
  static_cast<T*>(object)->~T();
}

template <class T>
void copy_as(void* to, const void* from) {
  new (to) T(*static_cast<const T*>(from));
}

template <class T>
void relocate_as(void* to, void* from) noexcept {
  new (to) T(static_cast<T&&>(*static_cast<T*>(from)));
  static_cast<T*>(from)->~T();
}

template <class T, bool is_trivial = std::is_trivially_destructible_v<T>>
inline constexpr Destroy destroy = nullptr;
template <class T>
inline constexpr Destroy destroy<T, false> = destroy_as<T>;

template <class T, bool is_trivial = std::is_trivially_copyable_v<T>>
inline constexpr Copy copy = nullptr;
template <class T>
inline constexpr Copy copy<T, false> = copy_as<T>;

template <class T, bool is_trivial = std::is_trivially_copyable_v<T>>
inline constexpr Relocate relocate = nullptr;
template <class T>
inline constexpr Relocate relocate<T, false> = relocate_as<T>;

/// In bytes. Elements may be pointers, whose size clang-tidy takes for a slip.
template <class T>
inline constexpr std::size_t size = sizeof(T);  // NOLINT(bugprone-sizeof-expression)

}  // namespace tinygrad::detail::erased
