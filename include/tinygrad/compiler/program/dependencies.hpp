// Which launches of a program have to wait for which, going by the bytes that they read and write. A GPU may run the
// others side by side.
#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "tinygrad/compiler/program/program.hpp"

namespace tinygrad::detail {

class DependencyFinder {
 public:
  void add(const Program::Call& call) {
    for (std::size_t entry = 0; entry < call.kernel->entries.size(); ++entry) {
      std::vector<int> waits;
      for (std::size_t i = 0; i < call.arguments.size(); ++i) {
        const Program::Place& place = call.arguments[i];
        const CompiledKernel::Argument& used = call.kernel->arguments[i];
        touch(uses_[place.slot], {place.offset, place.offset + used.bytes, used.is_written, count_of(found_)}, waits);
      }
      found_.push_back(std::move(waits));
    }
  }

  Dependencies finish() && { return std::move(found_); }

 private:
  struct Use {
    i64 begin;
    i64 end;
    bool writes;
    int launch;
  };

  /// Whoever meets a use that a write has covered meets that write too, so it can be forgotten.
  static void touch(std::vector<Use>& uses, const Use& use, std::vector<int>& waits) {
    std::erase_if(uses, [&](const Use& earlier) {
      const bool overlaps = earlier.begin < use.end && use.begin < earlier.end;
      if (overlaps && (use.writes || earlier.writes) && earlier.launch != use.launch) waits.push_back(earlier.launch);
      return use.writes && use.begin <= earlier.begin && earlier.end <= use.end;
    });
    uses.push_back(use);
  }

  std::unordered_map<int, std::vector<Use>> uses_;  ///< by slot
  Dependencies found_;
};

inline Dependencies dependencies_of(std::span<const Program::Call> calls) {
  DependencyFinder finder;
  for (const Program::Call& call : calls) finder.add(call);
  return std::move(finder).finish();
}

}  // namespace tinygrad::detail
