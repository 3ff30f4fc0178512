// MPI from its start to its end, and a communicator that keeps the library's messages apart from the program's.
#pragma once

#ifndef OMPI_SKIP_MPICXX
#define OMPI_SKIP_MPICXX 1
#endif
#include <mpi.h>
#include <sched.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <string_view>

#include "tinygrad/base/collective.hpp"
#include "tinygrad/base/error.hpp"

namespace tinygrad::detail {

inline void check_mpi(int status, std::string_view function) {
  if (status == MPI_SUCCESS) return;
  char text[MPI_MAX_ERROR_STRING] = {};
  int length = 0;
  MPI_Error_string(status, text, &length);
  fail("MPI", function, " failed: ", text);
}

using Deadline = std::chrono::steady_clock::time_point;

/// Returns whether the request completed in time. MPI's own wait spins, and would take a core from the kernels; this
/// spins only for `eagerness`.
inline bool await_request(MPI_Request& request, std::chrono::microseconds eagerness,
                          Deadline deadline = Deadline::max()) {
  constexpr useconds_t nap_microseconds = 50;
  const Deadline start = std::chrono::steady_clock::now();
  for (Deadline now = start; now < deadline; now = std::chrono::steady_clock::now()) {
    int is_done = 0;
    check_mpi(MPI_Test(&request, &is_done, MPI_STATUS_IGNORE), "MPI_Test");
    if (is_done != 0) return true;
    if (now - start < eagerness) {
      ::sched_yield();
    } else {
      ::usleep(nap_microseconds);
    }
  }
  return false;
}

class MpiSession {
 public:
  MpiSession() {
    int has_started = 0;
    int has_ended = 0;
    MPI_Initialized(&has_started);
    MPI_Finalized(&has_ended);
    if (has_ended != 0)
      fail("dist::World", "MPI has ended, and cannot start again; keep one World for the whole program");
    if (open_flag().exchange(true)) fail("dist::World", "there is one already");
    owns_mpi_ = has_started == 0;
    int level = MPI_THREAD_SINGLE;
    check_mpi(owns_mpi_ ? MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level) : MPI_Query_thread(&level),
              "starting");
    allows_threads_ = level >= MPI_THREAD_SERIALIZED;
    check_mpi(MPI_Comm_dup(MPI_COMM_WORLD, &communicator_), "MPI_Comm_dup");
    MPI_Comm_set_errhandler(communicator_, MPI_ERRORS_RETURN);
    MPI_Comm_rank(communicator_, &ranks_.own);
    MPI_Comm_size(communicator_, &ranks_.count);
  }
  MpiSession(const MpiSession&) = delete;
  MpiSession& operator=(const MpiSession&) = delete;

  ~MpiSession() {
    open_flag() = false;
    if (is_abandoned_ || !is_usable()) return;
    MPI_Comm_free(&communicator_);
    if (owns_mpi_) MPI_Finalize();
  }

  static bool is_open() { return open_flag(); }

  /// False once the program has ended MPI.
  static bool is_usable() {
    int has_ended = 0;
    MPI_Finalized(&has_ended);
    return has_ended == 0;
  }

  /// Ending MPI waits for all ranks. A rank that fails skips that, and its exit has the launcher end the others.
  void abandon() { is_abandoned_ = true; }

  [[nodiscard]] MPI_Comm communicator() const { return communicator_; }
  [[nodiscard]] Ranks ranks() const { return ranks_; }
  [[nodiscard]] bool allows_threads() const { return allows_threads_; }

 private:
  TINYGRAD_SHARED static std::atomic<bool>& open_flag() {
    static std::atomic<bool> flag = false;
    return flag;
  }

  MPI_Comm communicator_ = MPI_COMM_NULL;
  Ranks ranks_;
  bool owns_mpi_ = false;
  bool allows_threads_ = false;
  bool is_abandoned_ = false;
};

}  // namespace tinygrad::detail
