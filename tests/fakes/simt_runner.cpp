#include "simt_runner.hpp"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <memory>
#include <mutex>
#include <new>
#include <span>

#include "fiber.hpp"
#include "tinygrad/base/error.hpp"

namespace simt {
namespace {

constexpr std::size_t stack_bytes = std::size_t{1} << 20;
constexpr std::size_t max_dynamic_shared_bytes = std::size_t{256} << 10;

enum class State { fresh, at_barrier, at_exchange, finished };

struct Thread {
  State state = State::fresh;
  void* fiber = nullptr;
  int line = 0;               ///< of the barrier
  Combine combine = nullptr;  ///< of the exchange
  std::unique_ptr<FencedBlock> stack;
};

struct Runner {
  std::mutex mutex;
  Context context{};
  Code code;
  bool backwards = false;
  unsigned turn = 0;      ///< of the next lane in the running warp
  bool straight = false;  ///< the warp's first lane ended without waiting, so no other may wait
  const char* fault = nullptr;
  void* scheduler = nullptr;
  pthread_t host_thread{};
  unsigned long long launches = 0;
  unsigned long long groups = 0;
  FencedBlock shared{max_dynamic_shared_bytes, 16};
  FencedBlock combiner_stack{stack_bytes, 16};
  Thread threads[max_threads];
  void* offers[max_threads] = {};
};

// Never destroyed, as a program's static objects may still launch.
Runner& runner = *new Runner;

/// The threads of a warp, in the order in which they run.
struct Warp {
  unsigned first;
  unsigned size;

  explicit Warp(unsigned index) : first(index * warp_size), size(std::min(warp_size, runner.context.threads - first)) {}
  unsigned operator[](unsigned turn) const { return first + (runner.backwards ? size - 1 - turn : turn); }
};

[[noreturn]] void leave_fiber() {
  void* abandoned = nullptr;
  simt_switch(&abandoned, runner.scheduler);
  __builtin_unreachable();
}

void fiber_main();

/// Makes the warp's next unfinished lane the running thread, and returns its fiber. Null if all have had their turn.
void* next_lane(const Warp& warp) {
  while (runner.turn < warp.size) {
    const unsigned index = warp[runner.turn++];
    Thread& thread = runner.threads[index];
    if (thread.state == State::finished) continue;
    runner.context.thread = index;
    if (thread.state != State::fresh) return thread.fiber;
    const std::size_t stagger = index % 64 * 320;  // or the tops of all stacks would compete for the same cache sets
    return new_fiber(thread.stack->data() + stack_bytes - stagger, &fiber_main);
  }
  return nullptr;
}

/// Lanes hand over to each other. They wait in the same place, so the processor predicts the returns that follow.
void suspend(State state) {
  if (runner.straight) fail("divergence: a thread waits for others that have returned");
  Thread& thread = runner.threads[runner.context.thread];
  thread.state = state;
  void* const next = next_lane(Warp(runner.context.thread / warp_size));
  simt_switch(&thread.fiber, next == nullptr ? runner.scheduler : next);
}

void await_barrier(int line) {
  runner.threads[runner.context.thread].line = line;
  suspend(State::at_barrier);
}

void await_exchange(void* offer, Combine combine) {
  runner.offers[runner.context.thread] = offer;
  runner.threads[runner.context.thread].combine = combine;
  suspend(State::at_exchange);
}

void shuffle_lanes(void* const* lanes) {
  for (unsigned lane = 0; lane < warp_size; ++lane) {
    Shuffle& mine = *static_cast<Shuffle*>(lanes[lane]);
    mine.received = static_cast<const Shuffle*>(lanes[mine.from_lane % warp_size])->offered;
  }
}

/// Most kernels never wait. If a warp's first lane does not, the others follow in a plain loop on its stack.
void fiber_main() {
  Context& context = runner.context;
  runner.code.entry(context.arguments);
  const Warp warp(context.thread / warp_size);
  if (context.thread == warp[0] && runner.threads[context.thread].state == State::fresh) {
    runner.straight = true;
    for (unsigned turn = 1; turn < warp.size; ++turn) {
      runner.threads[context.thread].state = State::finished;
      context.thread = warp[turn];
      runner.code.entry(context.arguments);
    }
    runner.straight = false;
  }
  suspend(State::finished);
}

void combiner_main() {
  const unsigned first = runner.context.thread;
  runner.threads[first].combine(runner.offers + first);
  leave_fiber();
}

/// On a fiber, so that it can fail as a kernel does.
bool combine_on_fiber(const Warp& warp) {
  runner.context.thread = warp.first;
  simt_switch(&runner.scheduler, new_fiber(runner.combiner_stack.data() + stack_bytes, &combiner_main));
  return runner.fault == nullptr;
}

/// Until each lane has finished or is at a barrier.
void run_warp(const Warp& warp) {
  Thread* const lanes = runner.threads + warp.first;
  while (true) {
    runner.turn = 0;
    if (void* const first = next_lane(warp)) simt_switch(&runner.scheduler, first);
    const auto exchanges = [](const Thread& lane) { return lane.state == State::at_exchange; };
    if (runner.fault != nullptr || std::none_of(lanes, lanes + warp.size, exchanges)) return;
    const auto agrees = [&](const Thread& lane) { return exchanges(lane) && lane.combine == lanes->combine; };
    if (warp.size < warp_size || !std::all_of(lanes, lanes + warp.size, agrees)) {
      runner.fault = "divergence: not all 32 lanes of a warp take part in an exchange";
      return;
    }
    if (!combine_on_fiber(warp)) return;
  }
}

void run_group() {
  Thread* const begin = runner.threads;
  Thread* const end = begin + runner.context.threads;
  for (Thread* thread = begin; thread != end; ++thread) thread->state = State::fresh;
  const unsigned warps = (runner.context.threads + warp_size - 1) / warp_size;
  while (true) {
    for (unsigned turn = 0; turn < warps && runner.fault == nullptr; ++turn) {
      run_warp(Warp(runner.backwards ? warps - 1 - turn : turn));
    }
    const auto finished = [](const Thread& thread) { return thread.state == State::finished; };
    if (runner.fault != nullptr || std::all_of(begin, end, finished)) return;
    if (std::any_of(begin, end, [&](const Thread& thread) { return finished(thread) || thread.line != begin->line; })) {
      runner.fault = "divergence: not all threads of a group reach the same barrier";
      return;
    }
  }
}

/// While it lives, a signal from a kernel ends the launch and not the process.
class SignalTrap {
 public:
  SignalTrap() {
    struct sigaction action {};
    action.sa_handler = &handle;
    action.sa_flags = SA_NODEFER;  // the handler does not return, so nothing would unblock the signal
    ::sigaction(SIGSEGV, &action, &before_segv_);
    ::sigaction(SIGFPE, &action, &before_fpe_);
  }
  SignalTrap(const SignalTrap&) = delete;
  SignalTrap& operator=(const SignalTrap&) = delete;
  ~SignalTrap() {
    ::sigaction(SIGSEGV, &before_segv_, nullptr);
    ::sigaction(SIGFPE, &before_fpe_, nullptr);
  }

 private:
  static void handle(int number) {
    if (::pthread_equal(::pthread_self(), runner.host_thread) != 0) {
      fail(number == SIGSEGV ? "access out of bounds" : "integer division by zero, or overflow in a division");
    }
    std::signal(number, SIG_DFL);  // another thread's fault, which now repeats and ends the process
  }

  struct sigaction before_segv_ {};
  struct sigaction before_fpe_ {};
};

std::size_t rounded_up(std::size_t count, std::size_t step) { return (count + step - 1) / step * step; }

}  // namespace

std::string run(const Grid& grid, const std::function<Code()>& code) {
  if (grid.threads == 0 || grid.threads > max_threads) return "a group needs from 1 to 1024 threads";
  if (grid.dynamic_shared_bytes > max_dynamic_shared_bytes) return "too much shared memory";
  const std::lock_guard lock(runner.mutex);
  const std::size_t shared_bytes = rounded_up(grid.dynamic_shared_bytes, 16);
  unsigned char* const shared = runner.shared.data() + runner.shared.size() - shared_bytes;
  runner.context = {
      .group = 0,
      .thread = 0,
      .groups = grid.groups,
      .threads = grid.threads,
      .arguments = grid.arguments,
      .extension = grid.extension,
      .barrier = &await_barrier,
      .exchange = &await_exchange,
      .fail = &fail,
      .shuffle = &shuffle_lanes,
  };
  runner.fault = nullptr;
  runner.straight = false;
  runner.host_thread = ::pthread_self();
  const bool last_group_first = ++runner.launches % 2 == 0;
  for (Thread& thread : std::span(runner.threads, grid.threads)) {
    if (!thread.stack) thread.stack = std::make_unique<FencedBlock>(stack_bytes, 16);
  }

  const SignalTrap trap;
  for (unsigned turn = 0; turn < grid.groups; ++turn) {
    runner.code = code();
    const Library& library = *runner.code.library;
    *library.context = &runner.context;
    *library.dynamic_shared = shared;
    std::fill(library.shared_begin, library.shared_end, static_cast<char>(poison));
    std::memset(shared, poison, shared_bytes);
    ++runner.groups;
    runner.context.group = last_group_first ? grid.groups - 1 - turn : turn;
    runner.backwards = (turn % 2 == 1) != last_group_first;
    run_group();
    if (runner.fault != nullptr) {
      return tinygrad::detail::text_of(runner.fault, " (group ", runner.context.group, ", thread ",
                                       runner.context.thread, ')');
    }
  }
  return {};
}

const Context& running() { return runner.context; }
unsigned long long group_serial() { return runner.groups; }

void fail(const char* reason) {
  runner.fault = reason;
  leave_fiber();
}

bool is_in_dynamic_shared(const void* address, std::size_t bytes) {
  const auto* const first = static_cast<const unsigned char*>(address);
  return first >= *runner.code.library->dynamic_shared && first + bytes <= runner.shared.data() + runner.shared.size();
}

FencedBlock::FencedBlock(std::size_t bytes, std::size_t alignment) : size_(bytes) {
  const auto page = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
  const std::size_t usable = rounded_up(bytes, page);
  mapped_bytes_ = usable + 2 * page;
  mapping_ = ::mmap(nullptr, mapped_bytes_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping_ == MAP_FAILED) throw std::bad_alloc();
  unsigned char* const first = static_cast<unsigned char*>(mapping_) + page;
  if (::mprotect(first, usable, PROT_READ | PROT_WRITE) != 0) {
    ::munmap(mapping_, mapped_bytes_);
    throw std::bad_alloc();
  }
  data_ = first + usable - rounded_up(bytes, alignment);
}

FencedBlock::~FencedBlock() { ::munmap(mapping_, mapped_bytes_); }

}  // namespace simt
