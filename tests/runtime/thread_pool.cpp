#include "tinygrad/runtime/cpu/thread_pool.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <latch>
#include <thread>
#include <vector>

#include "support/messages.hpp"
#include "support/sandbox.hpp"
#include "tinygrad/base/posix_file.hpp"

namespace {

using namespace tinygrad::detail;

template <class Body>
void run_tasks(ThreadPool& pool, i64 tasks, Body body, std::size_t scratch_bytes = 0) {
  void* const arguments[] = {&body};
  const auto call = [](void* const* bodies, i64 task, void* scratch) {
    (*static_cast<Body*>(bodies[0]))(static_cast<std::size_t>(task), scratch);
  };
  pool.run({call, arguments, tasks, scratch_bytes});
}

bool runs_each_task_once(ThreadPool& pool, i64 tasks) {
  std::vector<int> runs(static_cast<std::size_t>(tasks));
  run_tasks(pool, tasks, [&](std::size_t task, void*) { ++runs[task]; });
  return std::ranges::count(runs, 1) == tasks;
}

/// Returns only if all the pool's threads are inside a task at the same moment.
template <class Body>
void on_every_thread(ThreadPool& pool, Body body, std::size_t scratch_bytes = 0) {
  std::latch all_here(pool.threads());
  const auto meet = [&](std::size_t task, void* scratch) {
    all_here.arrive_and_wait();
    body(task, scratch);
  };
  run_tasks(pool, pool.threads(), meet, scratch_bytes);
}

bool is_asleep(pid_t thread) {
  return file_contents(text_of("/proc/self/task/", thread, "/stat")).find(") S ") != std::string::npos;
}

}  // namespace

TEST_CASE("the pool runs every task once") {
  for (const int threads : {1, 2, 5, 19}) {
    ThreadPool pool(threads);
    for (const i64 tasks : {0, 1, 2, 3, 17, 1000}) CHECK(runs_each_task_once(pool, tasks));
  }
}

TEST_CASE("jobs in quick succession do not mix") {
  ThreadPool pool(3);
  int wrong = 0;
  for (int job = 0; job < 20000; ++job) wrong += runs_each_task_once(pool, job % 7) ? 0 : 1;
  CHECK(wrong == 0);
}

TEST_CASE("a single task runs on the caller") {
  ThreadPool pool(4);
  std::thread::id runner;
  run_tasks(pool, 1, [&](std::size_t, void*) { runner = std::this_thread::get_id(); });
  CHECK(runner == std::this_thread::get_id());
}

TEST_CASE("scratch is aligned, private to a thread, and kept between jobs") {
  constexpr std::size_t bytes = 100'000;
  ThreadPool pool(3);
  const auto blocks_for = [&](std::size_t size) {
    std::vector<std::uintptr_t> blocks(3);
    const auto fill = [&](std::size_t task, void* scratch) {
      blocks[task] = reinterpret_cast<std::uintptr_t>(std::memset(scratch, 1, size));
    };
    on_every_thread(pool, fill, size);
    std::ranges::sort(blocks);
    return blocks;
  };
  blocks_for(16);
  const std::vector<std::uintptr_t> blocks = blocks_for(bytes);
  for (const std::uintptr_t block : blocks) CHECK(block % 64 == 0);
  CHECK(blocks[1] - blocks[0] >= bytes);
  CHECK(blocks[2] - blocks[1] >= bytes);
  CHECK(blocks_for(16) == blocks);
}

TEST_CASE("scratch that cannot be had is an error, and the pool goes on") {
  ThreadPool pool(2);
  const auto nothing = [](std::size_t, void*) {};
  tests::check_throws<tinygrad::Error>([&] { run_tasks(pool, 2, nothing, std::size_t{1} << 60); },
                                       {"1152921504606846976 bytes"});
  CHECK(runs_each_task_once(pool, 10));
}

TEST_CASE("a caller that finds the pool busy runs its own tasks") {
  ThreadPool pool(2);
  std::atomic<int> finished = 0;
  on_every_thread(pool, [&](std::size_t, void*) {
    std::thread([&] { finished += runs_each_task_once(pool, 50) ? 1 : 0; }).join();
  });
  CHECK(finished == 2);
}

TEST_CASE("eight threads share one pool") {
  ThreadPool pool(3);
  std::atomic<int> wrong = 0;
  std::vector<std::thread> callers(8);
  for (std::thread& caller : callers) {
    caller = std::thread([&] {
      for (int job = 0; job < 500; ++job) wrong += runs_each_task_once(pool, 20) ? 0 : 1;
    });
  }
  for (std::thread& caller : callers) caller.join();
  CHECK(wrong == 0);
}

TEST_CASE("idle workers fall asleep, and wake for the next job") {
  ThreadPool pool(3);
  std::vector<pid_t> threads(3);
  on_every_thread(pool, [&](std::size_t task, void*) { threads[task] = ::gettid(); });
  std::erase(threads, ::gettid());
  while (!std::ranges::all_of(threads, is_asleep)) std::this_thread::yield();

  std::atomic<int> awake = 0;
  on_every_thread(pool, [&](std::size_t, void*) { ++awake; });
  CHECK(awake == 3);
}

// ThreadSanitizer does not let the child of a threaded process start threads.
TEST_CASE("a forked child starts workers of its own" * doctest::test_suite("fork")) {
  ThreadPool pool(3);
  REQUIRE(runs_each_task_once(pool, 100));
  const pid_t child = tests::start_child([&] {
    on_every_thread(pool, [](std::size_t, void*) {});
    return runs_each_task_once(pool, 100);
  });
  CHECK(tests::child_succeeded(child));
  CHECK(runs_each_task_once(pool, 100));
}
