// Which launches of a program have to wait for which, going by the bytes that they read and write. A GPU may run the
// others side by side.
#pragma once

#include "tinygrad/compiler/program/program.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

class DependencyFinder {
 public:
  void add(const Program::Call& call, const GeneratedKernel& kernel) {
    for (int entry = 0; entry < kernel.entries.size(); ++entry) {
      if (!launches_entry(call.kind, entry)) continue;
      Vector<int> waits;
      for (int i = 0; i < call.arguments.size(); ++i) {
        const Program::Location& place = call.arguments[i];
        const GeneratedKernel::Argument& used = kernel.arguments[i];
        touch(uses_[place.slot], {place.offset, place.offset + used.bytes, used.is_written, found_.size()}, waits);
      }
      found_.push_back(std::move(waits));
    }
  }

  Vector<Vector<int>> finish() && { return std::move(found_); }

 private:
  struct Use {
    i64 begin;
    i64 end;
    bool writes;
    int launch;
  };

  /// Whoever meets a use that a write has covered meets that write too, so it can be forgotten.
  static void touch(Vector<Use>& uses, const Use& use, Vector<int>& waits) {
    uses.erase_if([&](const Use& earlier) {
      const bool overlaps = earlier.begin < use.end && use.begin < earlier.end;
      if (overlaps && (use.writes || earlier.writes) && earlier.launch != use.launch) waits.push_back(earlier.launch);
      return use.writes && use.begin <= earlier.begin && earlier.end <= use.end;
    });
    uses.push_back(use);
  }

  HashMap<int, Vector<Use>> uses_;  ///< by slot
  Vector<Vector<int>> found_;
};

/// For each launch of `calls`, the earlier ones that it has to wait for.
inline Vector<Vector<int>> dependencies_of(const Program& program, Calls calls) {
  DependencyFinder finder;
  for (const Program::Call& call : calls) finder.add(call, program.kernel_of(call));
  return std::move(finder).finish();
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
