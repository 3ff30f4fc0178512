// Exchanges many tensors in a few large messages.
#pragma once

#include <iterator>
#include <string>
#include <utility>

#include "tinygrad/dist/collectives.hpp"

namespace tinygrad::detail {

/// The positions in a list of some tensors, all of one type, that travel together.
using Bucket = Vector<int>;

/// The first is small, so that it can start early. All others are large enough that latency does not count.
inline Vector<Bucket> buckets_of(const Vector<Var>& tensors) {
  constexpr i64 first_bytes = i64{1} << 20;
  constexpr i64 later_bytes = i64{16} << 20;
  Vector<Bucket> full;
  Vector<Bucket> open(std::ssize(dtype_table));
  Vector<i64> bytes(open.size());
  for (int i = 0; i < tensors.size(); ++i) {
    if (tensors[i].numel() == 0) continue;
    const auto type = static_cast<int>(tensors[i].dtype());
    open[type].push_back(i);
    bytes[type] += tensors[i].numel() * bytes_of(tensors[i].dtype());
    if (bytes[type] < (full.empty() ? first_bytes : later_bytes)) continue;
    full.push_back(std::exchange(open[type], {}));
    bytes[type] = 0;
  }
  for (const Bucket& rest : open) {
    if (!rest.empty()) full.push_back(rest);
  }
  return full;
}

/// What each of `tensors` becomes. The first bucket carries the whole `collective.purpose`, so that ranks which differ
/// fail before any data moves. In a recording each bucket starts as soon as its tensors are made.
inline Vector<Var> exchange_in_buckets(Collective collective, Vector<Var> tensors) {
  const std::string title = collective.purpose.substr(0, collective.purpose.find('\n'));
  collective.purpose += "\nnothing more";  // What an error shows for the rank whose list is shorter.
  const Vector<Bucket> buckets = buckets_of(tensors);
  // A rank with nothing to send must still say so, or its next call would be taken for this one.
  if (buckets.empty()) exchange(collective, {Var(make_value(Op::constant, DType::f32, {1}, {}, {0}))});
  int number = 1;
  for (const Bucket& bucket : buckets) {
    Vector<Var> parts;
    for (const int i : bucket) {
      parts.push_back(ops::flatten(tensors[i]));
      parts.back().value->is_urgent = tensors[i].value->is_urgent = true;
    }
    const Var joined = exchange(collective, parts, true);
    i64 start = 0;
    for (const int i : bucket) {
      tensors[i] = ops::reshape(ops::slice(joined, 0, start, tensors[i].numel()), tensors[i].shape());
      start += tensors[i].numel();
    }
    collective.purpose = text_of("bucket ", ++number, " of ", title);
  }
  return tensors;
}

}  // namespace tinygrad::detail
