// Collectives, their gradients, and what happens when ranks differ.
#include <doctest/doctest.h>

#include <algorithm>
#include <numeric>
#include <string>
#include <vector>

#include "support/sandbox.hpp"
#include "world.hpp"

using namespace tinygrad;
using namespace tests;

namespace {

using Vector = Tensor<float, 3>;

double rank() { return world().rank(); }
double size() { return world().size(); }
/// 1 + 2 + ... + size
double triangle() { return size() * (size() + 1) / 2; }

}  // namespace

TEST_CASE("sums, broadcasts and gathers, with and without jit") {
  with_and_without_jit([](Mode mode) {
    const Vector x = Vector{1, 2, 3} * (rank() + 1);
    const Vector sum;
    const Vector last;
    const Tensor<float, 3> weighted;
    const auto step = mode([&] {
      sum.assign(dist::all_reduce(x));
      last.assign(dist::broadcast(x, world().size() - 1));
      Vector total;
      for (const Vector& part : dist::all_gather(x)) total = total * 10 + part;
      weighted.assign(total);
      x.assign(x * 2);
    });
    const double digits = std::vector{1.0, 12.0, 123.0}.at(static_cast<std::size_t>(size() - 1));
    for (const double scale : {1, 2, 4}) {
      step();
      check_values(sum / (scale * triangle()), {1, 2, 3});
      check_values(last / (scale * size()), {1, 2, 3});
      check_values(weighted / (scale * digits), {1, 2, 3});
    }
  });
}

TEST_CASE("each rank gets the sum of the parts that are for it, and each part the gradient of its rank") {
  with_and_without_jit([](Mode mode) {
    const Vector x = (Vector{1, 2, 3} * (rank() + 1)).requires_grad();
    const Vector own;
    mode([&] {
      std::vector<Vector> parts;
      for (int to = 1; to <= size(); ++to) parts.emplace_back(x * to);
      const Vector total = dist::reduce_scatter(parts);
      (total.sum() * (rank() == 0 ? 100 : 1)).backward();
      own.assign(total.detach());
    })();
    check_values(own / (triangle() * (rank() + 1)), {1, 2, 3});
    check_values(x.grad(), Values(3, 99 + triangle()));
  });
  const std::vector halves(static_cast<std::size_t>(size()), Tensor<half>(0.25));
  check_values(dist::reduce_scatter(halves), {size() / 4});
  check_error([] { dist::reduce_scatter(std::vector<Vector>(4)); }, {"a part for each", "got 4"});
}

TEST_CASE("any type, layout and size") {
  const int own = world().rank() + 1;
  check_values(dist::all_reduce(full<2>(100, dtype<std::int8_t>)),
               Values(2, static_cast<std::int8_t>(100 * world().size())));
  check_values(dist::all_reduce(Tensor<std::int64_t>(-(std::int64_t{own} << 40))), {-triangle() * 0x1p40});
  check_values(dist::all_reduce(full<1>(own * 0.25, dtype<half>)), {triangle() / 4});
  check_values(dist::all_reduce(Tensor<double>(own * 0x1p-700)), {triangle() * 0x1p-700});
  check_values(dist::broadcast(Tensor<bool, 2>{own == 1, own != 1}), {1, 0});
  check_values(dist::all_reduce(zeros<0, 4>()), {});

  const Tensor image = arange<32>().reshape(shape<1, 8, 2, 2>).cast(dtype<float>);
  const Tensor stored = own == 1 ? image.contiguous(channels_last).realize() : image.realize();
  check_same(dist::all_reduce(stored), image * size());
  check_same_bits_on_all_ranks(dist::all_reduce(randn<100'003>() * own));
  check_error([] { dist::broadcast(Vector(), world().size()); }, {"broadcast", "root"});
  check_error([] { const dist::World second; }, {"there is one already"});
}

TEST_CASE("gradients are those of the sum of all ranks' losses") {
  const Vector x = Vector{1, 2, 3}.requires_grad();
  const auto gradient_of = [&](const Vector& y) { return std::get<0>(gradient((y * (rank() + 1)).sum(), x)); };
  check_values(gradient_of(dist::all_reduce(x)), Values(3, triangle()));
  check_values(gradient_of(dist::broadcast(x, 0)), Values(3, rank() == 0 ? triangle() : 0));
  check_values(gradient_of(dist::all_gather(x).back()), Values(3, rank() == size() - 1 ? triangle() : 0));

  const Vector first = gradient_of(dist::all_reduce(x).square());
  check_values(first / (2 * size() * triangle()), {1, 2, 3});
  check_values(std::get<0>(gradient(first.sum(), x)), Values(3, 2 * size() * triangle()));
}

TEST_CASE("what one rank does alone changes no collective") {
  const Vector x = ones<3>();
  const Vector total = dist::all_reduce(x);
  if (rank() == 0) check_values(total, Values(3, size()));

  const auto step = jit([&] {
    const Vector unread = dist::all_reduce(x);
    const Vector twin = dist::all_reduce(rank() == 0 ? x : Vector(x * 1.0 + 0.0));
    if (rank() == 0) (unread + 1).realize();
    const Vector copy = dist::broadcast(x * 5);
    return rank() == 0 ? Vector(unread + twin) : copy;
  });
  for (int call = 0; call < 2; ++call) check_values(step(), Values(3, rank() == 0 ? 2 * size() : 5));
}

TEST_CASE("ranks that differ are told how, and can go on") {
  if (size() == 1) return check_values(dist::all_reduce(Vector{1, 2, 3}), {1, 2, 3});
  const bool is_odd = rank() == size() - 1;
  const std::string odd_rank = "rank " + std::to_string(world().size() - 1);
  check_error([&] { is_odd ? (void)dist::all_reduce(zeros<2, 3>()) : (void)dist::all_reduce(zeros<3, 2>()); },
              {"(2, 3)", "(3, 2)", odd_rank});
  check_error([&] { dist::broadcast(Vector(), is_odd ? 1 : 0); }, {"from rank 0", "from rank 1"});

  const Vector mine = full<3>(rank());
  nn::StateDict state{{"a.weight", mine}, {"b.weight", is_odd ? AnyTensor(zeros<4>()) : AnyTensor(zeros<5>())}};
  check_error([&] { dist::broadcast_state(state); },
              {"broadcast_state", "b.weight: float32(4)", "b.weight: float32(5)"});
  state.erase("b.weight");
  if (is_odd) state.emplace("z.extra", zeros<1>());
  check_error([&] { dist::broadcast_state(state); }, {"z.extra", "nothing more"});
  if (is_odd) state.clear();
  check_error([&] { dist::broadcast_state(state); }, {"a.weight", "nothing more"});
  check_values(mine, Values(3, rank()));

  const nn::Sequential<nn::Linear<3, 600>, nn::Linear<600, 600>> net;
  const nn::Linear<3, 3> head;
  const nn::StateDict named = nn::get_state_dict(head, "head");
  with_and_without_jit([&](Mode mode) {
    const std::vector<AnyTensor> parameters = nn::get_parameters(named, net);
    const auto step = mode([&] {
      for (const AnyTensor& parameter : parameters) parameter.zero_grad();
      (is_odd ? Tensor(net(mine).sum()) : Tensor(net(head(mine)).sum())).backward();
      dist::average_gradients(parameters);
    });
    check_error(step, {"average_gradients", "head.weight", "without a gradient"});

    const auto skips_backward = mode([&] {
      head.bias.zero_grad();
      if (!is_odd) head.bias.sum().backward();
      dist::average_gradients({head.bias});
    });
    check_error(skips_backward, {"average_gradients", "without a gradient"});
  });
  const TemporaryFolder folder;
  check_error([&] { export_c([](const Vector& x) { return dist::all_reduce(x); }, folder / "model", mine); },
              {"other ranks"});
  check_values(dist::all_reduce(mine + 1), Values(3, triangle()));
}

TEST_CASE("shards hold every row once, whatever each rank's generator") {
  manual_seed(static_cast<std::uint64_t>(rank()));
  std::vector<int> rows(25);
  std::iota(rows.begin(), rows.end(), 0);
  const auto pass = nn::batches<4>(nn::labels(rows));
  for (const auto& share : {pass.shuffled().sharded(), pass.sharded().shuffled()}) {
    CHECK(share.size() == std::ceil(25 / (4 * size())));
    CHECK(share.drop_last().size() == std::floor(25 / (4 * size())));
    Tensor<std::int64_t, 25> seen;
    int counted = 0;
    for (const auto& [batch, count] : share) {
      seen = seen + (batch.unsqueeze(axis<1>) == arange<25>()).sum(axis<0>);
      counted += count;
    }
    check_values(dist::all_reduce(seen), Values(25, 1));
    CHECK(dist::all_reduce(Tensor<int>(counted)).item() == 25);
  }
}
