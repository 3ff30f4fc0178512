// The memory plan: a pure function from the lifetimes of temporaries to their offsets in one arena.
#pragma once

#include <algorithm>
#include <vector>

#include "tinygrad/base/ints.hpp"

namespace tinygrad::detail {

/// A temporary is needed from the start of step `first` to the end of step `last`.
struct Lifetime {
  i64 bytes = 0;
  int first = -1;  ///< -1: never
  int last = -1;
};

struct MemoryPlan {
  static constexpr i64 alignment = 256;
  std::vector<i64> offsets;
  i64 bytes = 0;
};

/// The free parts of an arena that grows on demand.
class ArenaHoles {
 public:
  /// Takes the smallest hole that fits.
  i64 take(i64 bytes) {
    auto best = holes_.end();
    for (auto hole = holes_.begin(); hole != holes_.end(); ++hole) {
      if (hole->bytes >= bytes && (best == holes_.end() || hole->bytes < best->bytes)) best = hole;
    }
    if (best == holes_.end()) {
      const i64 at_end = !holes_.empty() && holes_.back().end() == size_ ? holes_.back().bytes : 0;
      give(size_, bytes - at_end);
      size_ += bytes - at_end;
      best = holes_.end() - 1;
    }
    const i64 offset = best->offset;
    *best = {offset + bytes, best->bytes - bytes};
    if (best->bytes == 0) holes_.erase(best);
    return offset;
  }

  void give(i64 offset, i64 bytes) {
    auto hole = holes_.begin();
    while (hole != holes_.end() && hole->offset < offset) ++hole;
    hole = holes_.insert(hole, {offset, bytes});
    if (hole + 1 != holes_.end()) join_with_next(hole);
    if (hole != holes_.begin()) join_with_next(hole - 1);
  }

  [[nodiscard]] i64 size() const { return size_; }

 private:
  struct Hole {
    i64 offset;
    i64 bytes;
    [[nodiscard]] i64 end() const { return offset + bytes; }
  };

  void join_with_next(std::vector<Hole>::iterator hole) {
    if (hole->end() != hole[1].offset) return;
    hole->bytes += hole[1].bytes;
    holes_.erase(hole + 1);
  }

  std::vector<Hole> holes_;  ///< by offset
  i64 size_ = 0;
};

inline MemoryPlan plan_memory(const std::vector<Lifetime>& lifetimes) {
  int steps = 0;
  for (const Lifetime& lifetime : lifetimes) steps = std::max(steps, lifetime.last + 1);
  std::vector<std::vector<i64>> born(static_cast<std::size_t>(steps));
  std::vector<std::vector<i64>> dying(born.size());
  for (int id = 0; id < count_of(lifetimes); ++id) {
    const Lifetime& lifetime = item(lifetimes, id);
    if (lifetime.first < 0 || lifetime.bytes == 0) continue;
    item(born, lifetime.first).push_back(id);
    item(dying, lifetime.last).push_back(id);
  }

  MemoryPlan plan{std::vector<i64>(lifetimes.size())};
  ArenaHoles holes;
  // Neighbours that lay a whole number of pages apart would compete for the same cache sets.
  const auto size = [&](i64 id) {
    const i64 bytes = round_up(item(lifetimes, id).bytes, MemoryPlan::alignment);
    return bytes % 4096 == 0 ? bytes + 5 * MemoryPlan::alignment : bytes;
  };
  for (int step = 0; step < steps; ++step) {
    for (const i64 id : item(born, step)) item(plan.offsets, id) = holes.take(size(id));
    for (const i64 id : item(dying, step)) holes.give(item(plan.offsets, id), size(id));
  }
  plan.bytes = holes.size();
  return plan;
}

}  // namespace tinygrad::detail
