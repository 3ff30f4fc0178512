// What handles, expressions, guards and recordings mean. This file also runs under the sanitizers.
#include <doctest/doctest.h>

#include <array>
#include <cstddef>
#include <optional>
#include <stdexcept>
#include <thread>
#include <tinygrad.hpp>
#include <tuple>
#include <utility>
#include <vector>

#include "support/tensors.hpp"

using namespace tinygrad;
using namespace tests;

namespace {
using Pair = Tensor<float, 2>;
}  // namespace

TEST_CASE("assign reaches every copy of a handle, but no earlier expression and no clone") {
  const Pair a{1, 2};
  Pair copy = a;
  const Pair snapshot = a.clone();
  const auto earlier = a * 10;
  const Pair recorded = a * 10;
  copy += 1;
  check_values(a, {2, 3});
  check_values(snapshot, {1, 2});
  check_values(earlier, {10, 20});
  check_values(recorded, {10, 20});
}

TEST_CASE("= rebinds one handle") {
  const Pair a{1, 2};
  Pair other = a;
  other = other * 10;
  other += 1;
  check_values(a, {1, 2});
  check_values(other, {11, 21});
}

TEST_CASE("nothing runs until a value is needed, and then only once") {
  const Pair a = Pair{1, 2}.realize();
  reset_counters();
  const Pair y = a * a + a;
  CHECK(counters().kernels == 0);
  check_values(y, {2, 6});
  check_values(y, {2, 6});
  CHECK(counters().kernels == 1);
}

TEST_CASE("an expression owns its operands, and frees them when it dies") {
  const Counters before = counters();
  {
    const auto y = [] {
      const Pair local{1, 2};
      const float factor = 10;
      return local * factor + Pair{3, 4};
    }();
    check_values(y, {13, 24});
  }
  CHECK(counters().tensors == before.tensors);
  CHECK(counters().memory_used == before.memory_used);
}

TEST_CASE("a handle that was moved from says so, and can be bound again") {
  std::array<Pair, 2> handles{Pair{1, 2}, Pair{}};
  handles[1] = std::move(handles[0]);
  check_error([&] { handles[0].realize(); }, {"moved"});
  handles[0] = handles[1];
  check_values(handles[0], {1, 2});
}

TEST_CASE("random values follow the seed and the order of writing, not the order of reading") {
  manual_seed(7);
  const Values first = values_of(rand<2>());
  const Values second = values_of(rand<2>());
  CHECK(first != second);

  manual_seed(7);
  const Pair a = rand<2>();
  const Pair b = rand<2>();
  check_values(b, second);
  check_values(a, first);

  manual_seed(7);
  const auto draw = jit([] { return rand<2>(); });
  check_values(draw(), first);
  check_values(draw(), second);
}

TEST_CASE("an expression keeps the NoGrad and Training state in which it was written") {
  const Pair w = Pair{1, 2}.requires_grad();
  const auto tracked = w * w;
  const auto kept = w.dropout(1);

  std::optional<NoGrad> no_grad(std::in_place);
  std::optional<Training> training(std::in_place);
  const auto untracked = w * w;
  const auto dropped = w.dropout(1);
  CHECK(Pair(tracked).tracks_grad());
  check_values(kept, {1, 2});
  {
    const NoGrad turned_off(false);
    CHECK((w * w).tracks_grad());
  }
  CHECK(NoGrad::active());
  training.reset();
  no_grad.reset();

  CHECK_FALSE(Pair(untracked).tracks_grad());
  check_values(dropped, {0, 0});
}

TEST_CASE("backward accumulates into leaves and frees history; gradient does neither") {
  const Pair w = Pair{1, 2}.requires_grad();
  const Tensor loss = (w * w).sum();
  check_values(std::get<0>(gradient(loss, w)), {2, 4});
  check_values(w.grad(), {0, 0});

  loss.backward();
  check_error([&] { loss.backward(); }, {"backward", "freed"});
  (w * w).sum().backward();
  const Pair total = w.grad();
  w.zero_grad();
  check_values(total, {4, 8});
  check_values(w.grad(), {0, 0});
  check_values(loss, {5});
}

TEST_CASE("an assigned leaf stays a leaf, and elsewhere gradients flow through assign") {
  Pair w = Pair{1, 2}.requires_grad();
  Pair h = w * w;
  h *= 10;
  w += 1;
  (h + w).sum().backward();
  check_values(w.grad(), {21, 41});
}

TEST_CASE("a frozen leaf collects nothing") {
  const Pair w = Pair{1, 2}.requires_grad();
  const Pair frozen = Pair{3, 4}.requires_grad().requires_grad(false);
  (w * frozen).sum().backward();
  check_values(w.grad(), {3, 4});
  check_values(frozen.grad(), {0, 0});
  check_error([&] { frozen.sum().backward(); }, {"backward", "no tensor that requires a gradient"});
}

TEST_CASE("a replay sees arguments and assignments, but not captured numbers or rebound handles") {
  Pair captured{1, 2};
  const Pair original = captured;
  float offset = 100;
  int recordings = 0;
  const auto f = jit([&](const Tensor<float>& factor) {
    ++recordings;
    return captured * factor + offset;
  });
  check_values(f(1), {101, 102});
  check_values(f(2), {102, 104});
  captured.assign(Pair{3, 4});
  check_values(f(2), {106, 108});
  offset = 0;
  captured = Pair{};
  check_values(f(2), {106, 108});
  original.assign(5);
  check_values(f(2), {110, 110});
  CHECK(recordings == 1);
}

TEST_CASE("a replay computes all its results and assigns, and results carry no history") {
  const Pair w = Pair{1, 2}.requires_grad();
  const auto f = jit([&](Pair total) {
    total += w;
    return std::tuple{w * w, total};
  });
  const Pair total;
  for (int call = 0; call < 3; ++call) f(total);
  const auto [square, result] = f(total);
  f(total);
  CHECK_FALSE(square.tracks_grad());
  check_values(square, {1, 4});
  check_values(result, {4, 8});
  check_values(total, {5, 10});
}

TEST_CASE("a host read in a recording is an error") {
  const Pair x{1, 2};
  check_error(jit([&] { std::ignore = x.sum().item(); }), {"jit", "read on the host"});
  check_error(jit([&] { std::ignore = x.to_vector(); }), {"jit", "read on the host"});
  check_error(jit([&] { std::ignore = x.data(); }), {"jit", "read on the host"});
}

TEST_CASE("a recorded value that escaped cannot be read") {
  Pair escaped;
  jit([&](const Pair& x) { escaped = x * 10; })(Pair{1, 2});
  check_error([&] { escaped.realize(); }, {"jit"});
}

TEST_CASE("a recording that throws is undone, and can be made again") {
  Pair w = Pair{1, 2}.requires_grad();
  bool fails = true;
  const auto step = jit([&] {
    (w * w).sum().backward();
    w += 1;
    std::ignore = rand<2>();
    if (fails) throw std::logic_error("the callable's own");
  });
  manual_seed(7);
  CHECK_THROWS_AS(step(), std::logic_error);
  const Pair next_draw = rand<2>();
  manual_seed(7);
  check_same(next_draw, rand<2>());
  check_values(w, {1, 2});
  check_values(w.grad(), {0, 0});

  fails = false;
  step();
  check_values(w, {2, 3});
  check_values(w.grad(), {2, 4});
}

TEST_CASE("gradients accumulate across replays, and with those from outside") {
  const Pair w = Pair{1, 2}.requires_grad();
  const auto step = jit([&] { (w * w).sum().backward(); });
  for (int done = 1; done <= 4; ++done) {
    step();
    check_values(w.grad(), {2.0 * done, 4.0 * done});
  }
  w.zero_grad();
  (w * w).sum().backward();
  step();
  check_values(w.grad(), {4, 8});
}

TEST_CASE("gradients cannot flow out of a recording") {
  const Pair h = Pair{1, 2}.requires_grad() * 10;
  check_error(jit([&] { h.sum().backward(); }), {"cannot flow out"});
}

TEST_CASE("a nested jit is inlined, gradients and all") {
  const Pair w = Pair{1, 2}.requires_grad();
  const auto inner = jit([](const Pair& x) { return x * x; });
  const auto outer = jit([&] { inner(w).sum().backward(); });
  check_values(inner(w), {1, 4});
  for (int call = 0; call < 4; ++call) outer();
  check_values(w.grad(), {8, 16});
}

TEST_CASE("each combination of types, requires_grad, Training and NoGrad records once") {
  int recordings = 0;
  const auto f = jit([&](const auto& x) {
    ++recordings;
    return x + (Training::active() ? 10 : 0) + (NoGrad::active() ? 100 : 0) + (x.tracks_grad() ? 1000 : 0);
  });
  for (int round = 0; round < 2; ++round) {
    check_values(f(Pair{1, 2}), {1, 2});
    check_values(f(Pair{1, 2}.requires_grad()), {1001, 1002});
    check_same(f(3), Tensor<int>(3));
    const Training training;
    check_values(f(Pair{1, 2}), {11, 12});
    const NoGrad no_grad;
    check_values(f(Pair{1, 2}), {111, 112});
  }
  CHECK(recordings == 5);
}

TEST_CASE("one tensor as two arguments is refused where that would change the answer") {
  const Pair x{1, 2};
  const auto product = jit([](const Pair& a, const Pair& b) { return a * b; });
  check_values(product(x, x), {1, 4});
  const auto update_then_read = jit([](Pair a, const Pair& b) {
    a += 1;
    return a * b;
  });
  check_error([&] { update_then_read(x, x); }, {"jit", "two ways"});
  check_values(x, {1, 2});
}

namespace {

constexpr std::size_t thread_count = 4;

/// What `work` gives on each of several threads that run at once.
std::array<Values, thread_count> on_threads(const std::function<Values(float)>& work) {
  std::array<Values, thread_count> results;
  std::vector<std::thread> threads;
  threads.reserve(thread_count);
  for (std::size_t i = 0; i < thread_count; ++i) {
    threads.emplace_back([&, i] { results[i] = work(static_cast<float>(i)); });
  }
  for (std::thread& thread : threads) thread.join();
  return results;
}

}  // namespace

TEST_CASE("threads share lazy values and one jit function") {
  const Pair lazy = Pair{1, 2} * 10;
  const auto shifted = jit([&](const Tensor<float>& offset) { return lazy + offset; });
  const auto results = on_threads([&](float number) {
    Pair total = (lazy * number).realize();
    for (int call = 0; call < 10; ++call) total += shifted(number);
    return values_of(total);
  });
  CHECK(results == std::array<Values, thread_count>{{{100, 200}, {120, 230}, {140, 260}, {160, 290}}});
}

TEST_CASE("each thread has its own guards, gradients and random stream") {
  const NoGrad no_grad;
  const Training training;
  const auto gradients = on_threads([](float number) {
    const Pair w = Pair{number, 1}.requires_grad();
    (w * w).dropout(1).sum().backward();
    return values_of(w.grad());
  });
  CHECK(gradients == std::array<Values, thread_count>{{{0, 2}, {2, 2}, {4, 2}, {6, 2}}});

  const auto unseeded = on_threads([](float /*number*/) { return values_of(rand<2>()); });
  const auto seeded = on_threads([](float /*number*/) {
    manual_seed(7);
    return values_of(rand<2>());
  });
  for (std::size_t i = 1; i < thread_count; ++i) {
    CHECK(unseeded[i] != unseeded[0]);
    CHECK(seeded[i] == seeded[0]);
  }
}

TEST_CASE("a replay with several draws moves the generator past all of them") {
  const auto draw_two = [] { return std::tuple{rand<2>(), rand<2>()}; };
  manual_seed(7);
  draw_two();
  const Values third = values_of(rand<2>());

  manual_seed(7);
  jit(draw_two)();
  check_values(rand<2>(), third);
}
