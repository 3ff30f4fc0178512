// The small containers, against their standard counterparts on seeded random operations.
#include "tinygrad/base/containers.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <deque>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "compiler/dice.hpp"

using namespace tinygrad::detail;

namespace {

/// Counts its living objects, notices being moved as bytes, and can be told to fail a copy.
struct Tracked {
  static inline int alive = 0;
  static inline int copies_until_failure = -1;

  Tracked() : Tracked(0) {}
  explicit Tracked(i64 given) : number(given) { ++alive; }
  Tracked(const Tracked& other) : number(other.number) {
    if (copies_until_failure >= 0 && copies_until_failure-- == 0) throw std::runtime_error("copy");
    ++alive;
  }
  Tracked(Tracked&& other) noexcept : number(std::exchange(other.number, -1)) { ++alive; }
  Tracked& operator=(Tracked other) noexcept {
    std::swap(number, other.number);
    return *this;
  }
  ~Tracked() { alive -= home == this ? 1 : 0; }
  bool operator==(const Tracked& other) const { return number == other.number; }
  explicit operator i64() const { return number; }

  i64 number;
  const Tracked* home = this;
};

template <class List>
std::vector<i64> numbers_in(const List& list) {
  std::vector<i64> numbers;
  numbers.reserve(static_cast<std::size_t>(list.size()));
  for (const auto& element : list) numbers.push_back(static_cast<i64>(element));
  return numbers;
}

template <class T>
void change_both(Vector<T>& ours, std::vector<T>& theirs, Dice& dice) {
  const T fresh(dice.between(0, 30));
  const auto gap = static_cast<int>(dice.between(0, ours.size()));
  const auto is_small = [&](const T& element) { return static_cast<i64>(element) < static_cast<i64>(fresh) / 4; };
  const auto by_tens = [](const T& a, const T& b) { return static_cast<i64>(a) / 10 < static_cast<i64>(b) / 10; };
  switch (dice.between(0, gap == ours.size() ? 7 : 10)) {
    case 0:
      ours.push_back(fresh);
      theirs.push_back(fresh);
      break;
    case 1:
      ours.insert(gap, fresh);
      theirs.insert(theirs.begin() + gap, fresh);
      break;
    case 2:
      ours.resize(static_cast<i64>(fresh));
      theirs.resize(static_cast<std::size_t>(static_cast<i64>(fresh)));
      break;
    case 3: {
      const std::vector<T> tail(theirs.begin() + gap, theirs.end());
      ours.append(Span<const T>(ours).from(gap));
      theirs.insert(theirs.end(), tail.begin(), tail.end());
      break;
    }
    case 4: CHECK(ours.erase_if(is_small) == static_cast<int>(std::erase_if(theirs, is_small))); break;
    case 5:
      sort(ours, by_tens);
      std::stable_sort(theirs.begin(), theirs.end(), by_tens);
      break;
    case 6: {
      Vector<T> copy = ours;
      CHECK(copy == ours);
      ours.clear();
      ours = std::move(copy);
      break;
    }
    case 7: {
      const auto found = std::find(theirs.begin(), theirs.end(), fresh);
      CHECK(ours.find(fresh) == (found == theirs.end() ? -1 : found - theirs.begin()));
      break;
    }
    case 8:
      ours.erase(gap);
      theirs.erase(theirs.begin() + gap);
      break;
    case 9:
      ours.push_back(ours[gap]);
      theirs.push_back(item(theirs, gap));
      break;
    default: ours.pop_back(); theirs.pop_back();
  }
}

template <class T>
void compare_vectors(i64 seed) {
  Dice dice(seed);
  Vector<T> ours;
  std::vector<T> theirs;
  for (int step = 0; step < 200; ++step) {
    change_both(ours, theirs, dice);
    REQUIRE(numbers_in(ours) == numbers_in(theirs));
  }
}

template <class Reference>
constexpr bool is_read_only = std::is_const_v<std::remove_reference_t<Reference>>;

static_assert(is_read_only<decltype(std::declval<const Vector<int>&>()[0])>);
static_assert(is_read_only<decltype(*std::declval<const Vector<int>&>().begin())>);
static_assert(is_read_only<decltype(*std::declval<const StableVector<int>&>().begin())>);
static_assert(is_read_only<decltype(*std::declval<const HashMap<int, int>&>().find(0))>);
static_assert(is_read_only<decltype(*std::declval<const Optional<int>&>())>);
static_assert(!std::is_convertible_v<const Vector<int>&, Span<int>>);
static_assert(!std::is_convertible_v<Vector<std::runtime_error>&, Span<const std::exception>>);

struct ChainLink {
  Ref<ChainLink> next;
  Tracked tracked;
};

}  // namespace

TEST_CASE("Vector follows std::vector") {
  for (const i64 seed : seeds(40)) {
    CAPTURE(seed);
    compare_vectors<i64>(seed);
    compare_vectors<Tracked>(seed);
    CHECK(Tracked::alive == 0);
  }
}

TEST_CASE("StableVector follows std::deque, and its elements stay in place") {
  for (const i64 seed : seeds(10)) {
    Dice dice(seed);
    StableVector<Tracked> ours;
    std::deque<std::pair<i64, const Tracked*>> theirs;
    for (i64 step = 0; step < 500; ++step) {
      if (!theirs.empty() && dice.one_in(3)) {
        ours.pop_back();
        theirs.pop_back();
      } else {
        theirs.emplace_back(step, &ours.emplace_back(step));
      }
    }
    REQUIRE(ours.size() == count_of(theirs));
    for (int i = 0; i < ours.size(); ++i)
      CHECK(std::pair<i64, const Tracked*>(ours[i].number, &ours[i]) == item(theirs, i));
    CHECK(numbers_in(StableVector<Tracked>(ours)) == numbers_in(ours));
  }
  CHECK(Tracked::alive == 0);
}

TEST_CASE("HashMap follows std::map, and lists its entries as they came") {
  for (const i64 seed : seeds(10)) {
    Dice dice(seed);
    HashMap<std::string, i64> ours;
    std::map<std::string, i64> theirs;
    std::vector<std::string> arrivals;
    for (i64 step = 0; step < 3000; ++step) {
      const std::string key = std::to_string(dice.between(0, 1000));
      REQUIRE(ours.contains(key) == theirs.contains(key));
      if (dice.one_in(500)) ours = HashMap<std::string, i64>(ours);
      if (dice.one_in(2)) continue;
      if (!theirs.contains(key)) arrivals.push_back(key);
      REQUIRE((ours[key] += step) == (theirs[key] += step));
    }
    std::vector<std::string> listed;
    for (const auto& [key, value] : ours) listed.push_back(key);
    CHECK(listed == arrivals);
  }
}

TEST_CASE("a copy that throws leaks nothing, and leaves the target of an assignment as it was") {
  for (int copies = 0; copies < 20; ++copies) {
    const Vector<Tracked> source(20, Tracked(7));
    Vector<Tracked> target(2, Tracked(1));
    HashMap<int, Tracked> source_map;
    HashMap<int, Tracked> target_map;
    for (int key = 0; key < 20; ++key) source_map[key].number = key;
    target_map[100].number = 5;

    Tracked::copies_until_failure = copies;
    CHECK_THROWS_AS(target = source, std::runtime_error);
    CHECK(numbers_in(target) == std::vector<i64>{1, 1});
    Tracked::copies_until_failure = copies;
    CHECK_THROWS_AS(target.append(source), std::runtime_error);
    CHECK(target.size() == 2 + copies);
    Tracked::copies_until_failure = copies;
    CHECK_THROWS_AS(target_map = source_map, std::runtime_error);
    CHECK((target_map.size() == 1 && target_map.at(100).number == 5));
    Tracked::copies_until_failure = 0;
    CHECK_THROWS_AS(Ref<Tracked>::make(source[0]), std::runtime_error);
  }
  CHECK(Tracked::alive == 0);
}

TEST_CASE("Ref and WeakRef follow std::shared_ptr and std::weak_ptr") {
  for (const i64 seed : seeds(10)) {
    Dice dice(seed);
    std::vector<Ref<Tracked>> ours(4);
    std::vector<std::shared_ptr<i64>> theirs(4);
    std::vector<std::pair<WeakRef<Tracked>, std::weak_ptr<i64>>> watchers;
    for (i64 step = 0; step < 200; ++step) {
      const i64 to = dice.between(0, 3);
      const i64 from = dice.between(0, 3);
      if (dice.one_in(3)) {
        item(ours, to) = Ref<Tracked>::make(step);
        item(theirs, to) = std::make_shared<i64>(step);
        watchers.emplace_back(item(ours, to), item(theirs, to));
      } else if (dice.one_in(2)) {
        item(ours, to) = item(ours, from);
        item(theirs, to) = item(theirs, from);
      } else {
        item(ours, to) = std::move(item(ours, from));
        item(theirs, to) = std::move(item(theirs, from));
      }
      REQUIRE(item(ours, to).owners() == item(theirs, to).use_count());
      int living = 0;
      for (const auto& [our_watcher, their_watcher] : watchers) {
        REQUIRE(our_watcher.expired() == their_watcher.expired());
        if (our_watcher.expired()) continue;
        REQUIRE(our_watcher.lock()->number == *their_watcher.lock());
        ++living;
      }
      REQUIRE(Tracked::alive == living);
    }
  }
}

TEST_CASE("releasing a chain of a million references does not recurse") {
  Ref<ChainLink> head;
  for (int i = 0; i < 1'000'000; ++i) {
    Ref<ChainLink> link = Ref<ChainLink>::make();
    link->next = std::move(head);
    head = std::move(link);
  }
  CHECK(Tracked::alive == 1'000'000);
  head = {};
  CHECK(Tracked::alive == 0);
}

TEST_CASE("copies of a Closure share its callable, which dies with the last") {
  Closure<i64(i64)> kept;
  CHECK(!kept);
  {
    const Closure<i64(i64)> first = [offset = Tracked(5)](i64 x) { return x + offset.number; };
    kept = first;
  }
  CHECK(Tracked::alive == 1);
  CHECK(kept(2) == 7);
  kept = {};
  CHECK(Tracked::alive == 0);
}
