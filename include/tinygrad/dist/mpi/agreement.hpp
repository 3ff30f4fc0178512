// Before each collective the ranks compare what they are about to do, so that a difference is an error and not a hang.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tinygrad/base/hash.hpp"
#include "tinygrad/base/posix_file.hpp"
#include "tinygrad/base/text.hpp"
#include "tinygrad/dist/mpi/mpi_session.hpp"

namespace tinygrad::detail {

/// The first lines in which two texts differ.
inline std::pair<std::string_view, std::string_view> first_difference(std::string_view a, std::string_view b) {
  while (!a.empty() || !b.empty()) {
    const std::pair lines{take_field(a, '\n'), take_field(b, '\n')};
    if (lines.first != lines.second) return lines;
  }
  return {};
}

class Agreement {
 public:
  explicit Agreement(MpiSession& session) : session_(session) {}

  /// Throws on every rank unless all pass the same `intent`.
  void require(const std::string& intent, std::chrono::microseconds eagerness) {
    if (ended_rank_ < 0 && vote(hash_of(intent), false, eagerness, Deadline::max())) return;
    const std::string title = intent.substr(0, intent.find('\n'));
    if (ended_rank_ >= 0)
      fail(title, "rank ", ended_rank_, " has left the job, while rank ", session_.ranks().own, " goes on");
    const std::vector<std::string> intents = gather(intent);
    const auto other =
        std::find_if(intents.begin(), intents.end(), [&](const std::string& each) { return each != intents[0]; });
    ensure(other != intents.end(), "equal intents have equal hashes");
    const auto [first, second] = first_difference(intents[0], *other);
    fail(title, "the ranks differ\n  rank 0 has ", first, "\n  rank ", other - intents.begin(), " has ", second);
  }

  /// Tells any rank that starts another collective that this one has left. A rank that `is_failing` waits only briefly.
  void leave(bool is_failing) {
    const Deadline deadline = is_failing ? std::chrono::steady_clock::now() + std::chrono::seconds(1) : Deadline::max();
    const bool all_leave = ended_rank_ < 0 && vote(0, true, {}, deadline);
    if (is_failing && !all_leave) session_.abandon();
  }

 private:
  /// A hash, its negative, and the rank if it leaves. The maxima over all ranks tell whether they agree, and who left.
  using Ballot = std::array<i64, 3>;

  /// Whether all ranks gave the same `hash` in time.
  bool vote(u64 hash, bool leaves, std::chrono::microseconds eagerness, Deadline deadline) {
    const auto word = static_cast<i64>(hash >> 1);
    auto ballot = std::make_unique<Ballot>(Ballot{word, -word, leaves ? session_.ranks().own : -1});
    MPI_Request request = MPI_REQUEST_NULL;
    check_mpi(MPI_Iallreduce(MPI_IN_PLACE, ballot->data(), 3, MPI_INT64_T, MPI_MAX, session_.communicator(), &request),
              "MPI_Iallreduce");
    if (!await_request(request, eagerness, deadline)) {
      static auto& unfinished = *new std::vector<std::unique_ptr<Ballot>>;
      unfinished.push_back(std::move(ballot));  // MPI may still write to it.
      return false;
    }
    const auto [highest, minus_lowest, leaver] = *ballot;
    ended_rank_ = static_cast<int>(leaver);
    return highest == -minus_lowest;
  }

  static u64 hash_of(std::string_view text) {
    u64 hash = text.size();
    for (const char c : text) hash = hash_combine(hash, static_cast<unsigned char>(c));
    return scramble(hash);
  }

  [[nodiscard]] std::vector<std::string> gather(const std::string& own) const {
    std::vector<std::string> texts(static_cast<std::size_t>(session_.ranks().count), own);
    int root = 0;
    for (std::string& text : texts) {
      int length = static_cast<int>(text.size());
      check_mpi(MPI_Bcast(&length, 1, MPI_INT, root, session_.communicator()), "MPI_Bcast");
      text.resize(static_cast<std::size_t>(length));
      check_mpi(MPI_Bcast(text.data(), length, MPI_CHAR, root++, session_.communicator()), "MPI_Bcast");
    }
    return texts;
  }

  MpiSession& session_;
  int ended_rank_ = -1;
};

}  // namespace tinygrad::detail
