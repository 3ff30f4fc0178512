// The tags that only layers take. They are in `nn`, where their names cannot clash with those of a program that says
// `using namespace tinygrad`.
#pragma once

#include <cstdint>

#include "tinygrad/tensor/tags.hpp"

namespace tinygrad {
namespace detail::tag {

/// Gives a public member of a layer its first value. No rule sees that value.
template <Key key>
struct Setting : Tag<key> {
  double value = 0;
};

// clang-format off
struct eps : Setting<Key::eps> {};
struct momentum : Setting<Key::momentum> {};
struct dropout : Setting<Key::dropout> {};
template <i64 V> struct num_layers : Tag<Key::num_layers, V> {};
struct bidirectional : Tag<Key::bidirectional> {};
struct batch_first : Tag<Key::batch_first> {};
struct relu : Tag<Key::relu> {};
struct interleaved : Tag<Key::interleaved> {};
// clang-format on

}  // namespace detail::tag

namespace nn {

// These are functions, as in `LayerNorm<384, eps(1e-12)>`, because Clang 14 takes no double as a template argument.
constexpr detail::tag::eps eps(double value) { return {{{}, value}}; }
constexpr detail::tag::momentum momentum(double value) { return {{{}, value}}; }
constexpr detail::tag::dropout dropout(double probability) { return {{{}, probability}}; }

template <std::int64_t Count>
inline constexpr detail::tag::num_layers<Count> num_layers{};
inline constexpr detail::tag::bidirectional bidirectional{};
inline constexpr detail::tag::batch_first batch_first{};
inline constexpr detail::tag::relu relu{};
inline constexpr detail::tag::interleaved interleaved{};

}  // namespace nn
}  // namespace tinygrad
