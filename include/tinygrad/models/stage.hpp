// A run of blocks of which only the first changes the shape, as image networks are built from.
#pragma once

#include <cstddef>
#include <type_traits>
#include <utility>

#include <tinygrad.hpp>

namespace tinygrad::models::detail {

template <class First, class Rest, std::size_t... Positions>
auto stage_of(std::index_sequence<Positions...>) -> nn::Sequential<std::conditional_t<Positions == 0, First, Rest>...>;

template <class First, class Rest, std::size_t Count>
using Stage = decltype(stage_of<First, Rest>(std::make_index_sequence<Count>{}));

}  // namespace tinygrad::models::detail
