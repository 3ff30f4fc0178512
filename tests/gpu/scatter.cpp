// Each way in which a GPU scatters: in order, side by side, and by sorting.
#include "against_cpu.hpp"

namespace tinygrad::detail {
namespace {

using tests::check_against_cpu;
using tests::Vars;
using tests::whole_numbers;

/// From -1 to `extent`, of which the two ends are out of range.
Var some_places(const Ints& extents, i64 extent) {
  const Var noise = ops::rand(next_random_key(), extents, DType::f32);
  return ops::contiguous(ops::cast(noise * (extent + 2), DType::i32) - 1);
}

}  // namespace

TEST_CASE("a scatter keeps the order of its updates") {
  for (const i64 count : {20, 200}) {
    CAPTURE(count);
    check_against_cpu([&] {
      const Var places = some_places({count, 2}, 7);
      const Var updates = whole_numbers({count, 2});
      return Vars{ops::scatter(Op::add, whole_numbers({7, 2}), 0, places, updates),
                  ops::scatter(Op::where, whole_numbers({7, 2}), 0, places, updates)};
    });
  }
}

TEST_CASE("a scatter of whole rows, up to a length, and into a slice") {
  check_against_cpu([] {
    const Length length = known_length(333, 1100);
    const Var base = whole_numbers({100, 3});
    const Var places = ops::spread_indices(base, 0, tests::cut_short(some_places({1100}, 100), 0, length));
    const Var updates = tests::cut_short(whole_numbers({1100, 3}), 0, length);
    return Vars{ops::scatter(Op::add, base, 0, places, updates),
                ops::with_slice(whole_numbers({1200, 3}), 0, ops::number(900), updates)};
  });
}

TEST_CASE("large scatters take several groups, passes and levels") {
  check_against_cpu([] {
    const auto into = [](Op combiner, i64 extent, DType dtype) {
      return ops::scatter(combiner, whole_numbers({extent}, dtype), 0, some_places({40000}, extent),
                          whole_numbers({40000}, dtype));
    };
    return Vars{into(Op::add, 1, DType::i64), into(Op::max, 9000, DType::f32)};
  });
}

TEST_CASE("a large scatter of floats gives the same bits in each run") {
  const Var places = some_places({5000}, 10);
  const Var updates = ops::rand(next_random_key(), {5000}, DType::f32);
  detail::realize({places, updates});
  const auto sums = [&] {
    return tests::values_of(
        tensor_of<AnyTensor>(ops::scatter(Op::add, ops::zeros({10}, DType::f32), 0, places, updates)));
  };
  const tests::Values first = sums();
  CHECK(first[0] > 100);
  CHECK(sums() == first);
}

}  // namespace tinygrad::detail
