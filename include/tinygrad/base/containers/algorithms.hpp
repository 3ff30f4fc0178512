// The standard algorithms that the library needs, on whole lists and in one function each.
#pragma once

#include <algorithm>
#include <type_traits>
#include <utility>

#include "tinygrad/base/containers/function.hpp"
#include "tinygrad/base/containers/vector.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// The position of the first element that satisfies `holds`, or -1.
template <class List, class Predicate>
int position_where(const List& list, const Predicate& holds) {
  int position = 0;
  for (const auto& element : list) {
    if (holds(element)) return position;
    ++position;
  }
  return -1;
}

template <class List, class Predicate>
TINYGRAD_INLINE inline bool any_of(const List& list, const Predicate& holds) {
  return position_where(list, holds) >= 0;
}

template <class List, class Predicate>
bool all_of(const List& list, const Predicate& holds) {
  for (const auto& element : list) {
    if (!holds(element)) return false;
  }
  return true;
}

template <class T>
void replace(Vector<T>& list, const T& old, const T& replacement) {
  for (T& element : list) {
    if (element == old) element = replacement;
  }
}

/// 0 to `count` - 1, arranged by a merge sort so that equal ones keep their order.
TINYGRAD_OUTLINE inline Vector<int> sorted_positions(int count, FunctionRef<bool(int, int)> comes_before) {
  Vector<int> order(count);
  Vector<int> merged(count);
  for (int i = 0; i < count; ++i) order[i] = i;
  for (i64 run = 1; run < count; run *= 2) {
    for (i64 start = 0; start < count; start += 2 * run) {
      const i64 middle = std::min<i64>(start + run, count);
      const i64 end = std::min<i64>(middle + run, count);
      i64 left = start;
      i64 right = middle;
      for (i64 place = start; place < end; ++place) {
        const bool takes_right = left == middle || (right < end && comes_before(order[right], order[left]));
        merged[place] = order[takes_right ? right++ : left++];
      }
    }
    std::swap(order, merged);
  }
  return order;
}

/// Equal elements keep their order.
template <class List, class Less>
void sort(List&& elements, const Less& comes_before) {
  using T = std::remove_reference_t<decltype(elements[0])>;
  const int count = elements.size();
  Vector<T> sorted;
  sorted.reserve(count);
  for (const int position :
       sorted_positions(count, [&](int a, int b) { return comes_before(elements[a], elements[b]); }))
    sorted.push_back(static_cast<T&&>(elements[position]));
  for (int i = 0; i < count; ++i) elements[i] = static_cast<T&&>(sorted[i]);
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
