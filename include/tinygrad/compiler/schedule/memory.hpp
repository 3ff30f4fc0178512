// The memory plan: a pure function from the lifetimes of temporaries to their offsets in an arena, or in several
// where a device limits the size of a buffer.
#pragma once

#include <algorithm>

#include "tinygrad/base/ints.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// A temporary is needed from the start of step `first` to the end of step `last`.
struct Lifetime {
  i64 bytes = 0;
  int first = -1;  ///< -1: never
  int last = -1;
};

struct MemoryPlan {
  static constexpr i64 alignment = 256;
  Vector<i64> offsets;
  i64 bytes = 0;             ///< of the first arena
  Vector<i64> further = {};  ///< the bytes of each later one
  Vector<int> arenas = {};   ///< in which each temporary lies
};

/// The free parts of an arena that grows on demand.
class ArenaHoles {
 public:
  /// Whether it would stay within `limit`. An empty one takes anything.
  [[nodiscard]] bool has_room(i64 bytes, i64 limit) const {
    return size_ == 0 || size_ - free_at_end() + bytes <= limit ||
           any_of(holes_, [&](const Hole& hole) { return hole.bytes >= bytes; });
  }

  /// Takes the smallest hole that fits.
  i64 take(i64 bytes) {
    int best = -1;
    for (int i = 0; i < holes_.size(); ++i) {
      if (holes_[i].bytes >= bytes && (best < 0 || holes_[i].bytes < holes_[best].bytes)) best = i;
    }
    if (best < 0) {
      const i64 at_end = free_at_end();
      give(size_, bytes - at_end);
      size_ += bytes - at_end;
      best = holes_.size() - 1;
    }
    const Hole hole = holes_[best];
    holes_[best] = {hole.offset + bytes, hole.bytes - bytes};
    if (hole.bytes == bytes) holes_.erase(best);
    return hole.offset;
  }

  void give(i64 offset, i64 bytes) {
    int place = 0;
    while (place < holes_.size() && holes_[place].offset < offset) ++place;
    holes_.insert(place, {offset, bytes});
    if (place + 1 < holes_.size()) join_with_next(place);
    if (place > 0) join_with_next(place - 1);
  }

  [[nodiscard]] i64 size() const { return size_; }

 private:
  struct Hole {
    i64 offset;
    i64 bytes;
    [[nodiscard]] i64 end() const { return offset + bytes; }
  };

  [[nodiscard]] i64 free_at_end() const {
    return !holes_.empty() && holes_.back().end() == size_ ? holes_.back().bytes : 0;
  }

  void join_with_next(int place) {
    if (holes_[place].end() != holes_[place + 1].offset) return;
    holes_[place].bytes += holes_[place + 1].bytes;
    holes_.erase(place + 1);
  }

  Vector<Hole> holes_;  ///< by offset
  i64 size_ = 0;
};

inline MemoryPlan plan_memory(const Vector<Lifetime>& lifetimes, i64 largest_arena = INT64_MAX) {
  int steps = 0;
  for (const Lifetime& lifetime : lifetimes) steps = std::max(steps, lifetime.last + 1);
  Vector<Vector<i64>> born(steps);
  Vector<Vector<i64>> dying(born.size());
  for (int id = 0; id < lifetimes.size(); ++id) {
    const Lifetime& lifetime = lifetimes[id];
    if (lifetime.first < 0 || lifetime.bytes == 0) continue;
    born[lifetime.first].push_back(id);
    dying[lifetime.last].push_back(id);
  }

  MemoryPlan plan{.offsets = Vector<i64>(lifetimes.size()), .arenas = Vector<int>(lifetimes.size())};
  Vector<ArenaHoles> arenas(1);
  // Neighbours that lay a whole number of pages apart would compete for the same cache sets.
  const auto size = [&](i64 id) {
    const i64 bytes = round_up(lifetimes[id].bytes, MemoryPlan::alignment);
    return bytes % 4096 == 0 && bytes < largest_arena ? bytes + 5 * MemoryPlan::alignment : bytes;
  };
  for (int step = 0; step < steps; ++step) {
    for (const i64 id : born[step]) {
      int& home = plan.arenas[id];
      while (home < arenas.size() && !arenas[home].has_room(size(id), largest_arena)) ++home;
      if (home == arenas.size()) arenas.push_back({});
      plan.offsets[id] = arenas[home].take(size(id));
    }
    for (const i64 id : dying[step]) arenas[plan.arenas[id]].give(plan.offsets[id], size(id));
  }
  plan.bytes = arenas[0].size();
  for (int i = 1; i < arenas.size(); ++i) plan.further.push_back(arenas[i].size());
  return plan;
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
