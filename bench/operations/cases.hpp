// An operation with its operands, free of types, so that one piece of code times them all.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <tinygrad.hpp>
#include <tuple>
#include <utility>
#include <vector>

namespace bench {

using Tensors = std::vector<tinygrad::AnyTensor>;

struct Case {
  std::string size;
  std::string expression;  ///< peer_operations.py knows the case by this text
  Tensors operands;
  std::function<Tensors(const Tensors&)> results;
};

using Cases = std::vector<Case>;

void add_elementwise(Cases& cases);
void add_along_axes(Cases& cases);
void add_products(Cases& cases);
void add_numerical(Cases& cases);

/// Matrices are `rows` by `columns`, and images (batch, channels, side, side).
struct Size {
  char name[8];
  int rows;
  int columns;
  int batch;
  int channels;
  int side;
  int matrices;  ///< in a batch for linear algebra, each of this `order`
  int order;
  int signals;  ///< in a batch for a transform, each of so many `samples`
  int samples;
};

inline constexpr Size small{"small", 8, 16, 1, 4, 8, 1024, 4, 256, 400};
inline constexpr Size odd{"odd", 301, 517, 3, 19, 37, 257, 13, 64, 1024};
inline constexpr Size large{"large", 2048, 2048, 8, 64, 56, 64, 32, 8, 65536};

auto leaf(const auto& values) { return values.realize().requires_grad(); }

inline Tensors listed(const tinygrad::AnyTensor& result) { return {result}; }

template <class... Results>
Tensors listed(const std::tuple<Results...>& results) {
  return std::apply([](const Results&... each) { return Tensors{each...}; }, results);
}

template <class Typed>
Typed typed(const tinygrad::AnyTensor& operand) {
  return tinygrad::detail::tensor_of<Typed>(tinygrad::detail::var_of(operand));
}

template <class... Operands>
Case make_case(const Size& size, const char* expression, auto operation, const Operands&... operands) {
  const auto results = [operation](const Tensors& given) {
    auto next = given.begin();
    return listed(operation(std::tuple<Operands...>{typed<Operands>(*next++)...}));
  };
  return {size.name, expression, {operands...}, results};
}

}  // namespace bench

#define WITHOUT_BRACKETS(...) __VA_ARGS__

/// `TIME((x, y), x + y)` adds to `cases`, at `size`. The operands become arguments, so no work on them is hoisted.
#define TIME(operands, ...)                                               \
  cases.push_back(bench::make_case(                                       \
      size, #__VA_ARGS__,                                                 \
      [](const auto& given) {                                             \
        [[maybe_unused]] const auto& [WITHOUT_BRACKETS operands] = given; \
        return __VA_ARGS__;                                               \
      },                                                                  \
      WITHOUT_BRACKETS operands))
