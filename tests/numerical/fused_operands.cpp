// Views of an operand fuse into a routine's reads, and must give what a plain copy does.
#include <tinygrad.hpp>

#include "compiler/dice.hpp"
#include "compiler/tuning.hpp"
#include "numerical/host_matrix.hpp"
#include "tinygrad/graph/ops/gather.hpp"

namespace tinygrad::detail {
namespace {

Var in_memory(const Var& x) {
  Var stored = ops::contiguous(x, row_major(x.rank()));
  realize({stored});
  return stored;
}

/// The values of `x`, read through a view of other memory.
Var through_view(const Var& x, Dice& dice) {
  const i64 axis = dice.between(0, x.rank() - 1);
  const i64 other = dice.between(0, x.rank() - 1);
  const i64 extent = x.shape()[axis];
  const i64 cut = dice.between(0, extent);
  switch (dice.between(0, 4)) {
    case 0: return ops::transpose(in_memory(ops::transpose(x, axis, other)), axis, other);
    case 1: return ops::flip(in_memory(ops::flip(x, {axis})), {axis});
    case 2: return ops::slice(in_memory(ops::slice(x, axis, -1, extent + 3)), axis, 1, extent);
    case 3:
      return ops::cat({in_memory(ops::slice(x, axis, 0, cut)), in_memory(ops::slice(x, axis, cut, extent - cut))},
                      axis);
    default: return in_memory(x * 2) * 0.5;
  }
}

using Routine = Var (*)(const Var&);

Var of_squares(const Var& x) {
  const i64 side = std::min(x.shape()[2], x.shape()[3]);
  return ops::slice(ops::slice(x, 2, 0, side), 3, 0, side) +
         ops::diagonal_matrix(ops::full({side}, 4 * side, x.dtype()), 0);
}

TEST_CASE("random views of an operand give the results of its copy") {
  const std::vector<Routine> routines{
      [](const Var& x) { return calls::qr::factorize(x)[0]; },
      [](const Var& x) { return calls::svd::factorize(x)[1]; },
      [](const Var& x) { return calls::eigh::factorize(of_squares(x))[0]; },
      [](const Var& x) { return tests::called<calls::cholesky>({of_squares(x)}); },
      [](const Var& x) {
        return tests::called<calls::solve>({of_squares(x), ops::slice(x, 2, 0, of_squares(x).shape()[2])});
      },
      [](const Var& x) { return tests::called<calls::rfft>({x}); },
      [](const Var& x) {
        return tests::called<calls::irfft>({ops::slice(x, 3, 0, 2), {Key::length, {x.shape()[2] + x.shape()[3]}}});
      },
  };
  for (const i64 seed : seeds(14)) {
    INFO("seed ", seed);
    Dice dice(seed);
    const Ints shape{dice.between(1, 4), dice.between(1, 19), dice.between(1, 20), dice.between(1, 20)};
    const Var x = ops::reshape(tests::HostMatrices::random(1, 1, static_cast<int>(shape.product())).on_device(), shape);
    const Routine routine = item(routines, seed % count_of(routines));
    const auto as_row = [](const Var& y) { return tests::HostMatrices(ops::reshape(y, {1, y.numel()})); };
    const tests::HostMatrices wanted = as_row(routine(in_memory(x)));
    const tests::Tuning tuning(tests::settings_for(seed));
    tests::check_near(as_row(routine(through_view(x, dice))), wanted, 1e-4);
  }
}

}  // namespace
}  // namespace tinygrad::detail
