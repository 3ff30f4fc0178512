// Bounded axes: each operation gives what it gives on a static tensor of the real extents.
#include <doctest/doctest.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <span>
#include <sstream>
#include <string>
#include <thread>
#include <tinygrad.hpp>
#include <tinygrad/dlpack.hpp>
#include <tuple>
#include <type_traits>
#include <vector>

#include "support/sandbox.hpp"
#include "support/tensors.hpp"

using namespace tinygrad;
using namespace tests;

namespace {

using BoundedRow = Tensor<float, upto<8>>;
using BoundedGrid = Tensor<float, upto<5>, upto<6>>;
using RealShape = std::vector<std::int64_t>;

/// 1, 2, 3 and so on.
BoundedRow row_of_length(std::size_t count) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), 1.0F);
  return BoundedRow::from(values, {count});
}

/// `x` with `axis<Axis>` bounded, and NaN in the memory beyond its length.
template <int Axis, Expr X>
auto before_nans(const X& x) {
  const Tensor nans = full_like(x, not_a_number);
  return Tensor(cat(axis<Axis>, x, nans).contiguous().first(axis<Axis>, dim<X, Axis>));
}

/// Compares the results of `compute`, and their gradient by `leaf`, for a bounded and a static form of it.
void check_like_static(const auto& leaf, const auto& bounded, const auto& compute, Place place = Place()) {
  const auto outcome = [&](const auto& x) {
    manual_seed(1);
    nn::StateDict results;
    Tensor<float> loss = 0;
    const auto add = [&](const auto& result) {
      results.emplace(std::to_string(results.size()), result);
      loss = loss + (result * randn_like(result, dtype<float>)).sum();
    };
    std::apply([&](const auto&... each) { (add(each), ...); }, compute(x));
    results.emplace("gradient", std::get<0>(gradient(loss, leaf)));
    realize(results);
    return results;
  };
  check_same(outcome(bounded), outcome(leaf), float_rounding, place);
}

/// The same for a matrix of which both axes are bounded.
void check_like_static_matrix(const auto& compute, Place place = Place()) {
  const Tensor leaf = Tensor<float, 3, 4>{{2, -1.5, 0.5, 1}, {0.25, 3, -2, -0.5}, {1.5, -1, 0.75, 2}}.requires_grad();
  check_like_static(leaf, before_nans<1>(before_nans<0>(leaf)), compute, place);
}

/// `action` must throw without jit, while recording, and in a replay, and leave `total` as it was each time.
template <class Action>
void check_lengths_refused(const Action& action, std::array<std::size_t, 2> fitting, std::array<std::size_t, 2> wrong,
                           std::initializer_list<std::string> parts) {
  const auto refuse = [&](const auto& step) {
    check_error([&] { step(row_of_length(wrong[0]), row_of_length(wrong[1])); }, parts);
  };
  refuse(action);
  const Tensor<float> total = 0;
  const auto step = jit([&](const BoundedRow& a, const BoundedRow& b) {
    total.assign(total + 1 + rand<>() * 0);
    return action(a, b);
  });
  refuse(step);
  step(row_of_length(fitting[0]), row_of_length(fitting[1]));
  const nn::StateDict random_state = nn::clone(nn::get_state_dict(nn::random_state()));
  refuse(step);
  check_values(total, {1});
  check_same(nn::get_state_dict(nn::random_state()), random_state);
}

}  // namespace

TEST_CASE("lengths: a bounded tensor shows only its real elements") {
  const BoundedGrid x = BoundedGrid::from({1, 2, 3, 4, 5, 6}, {2, std::size_t{3}});
  const Tensor<float, 2, 3> fixed{{1, 2, 3}, {4, 5, 6}};
  static_assert(BoundedGrid::numel == 30 && bound_of(dim<BoundedGrid, 1>) == 6 && bound_of(6) == 6);
  CHECK(x.to_vector() == fixed.to_vector());
  CHECK(x.transpose().data()[2] == 2);
  CHECK((std::ostringstream() << x).str() == (std::ostringstream() << fixed).str());
  std::array<float, 6> copied{};
  x.copy_to(copied);
  CHECK(copied[5] == 6);
  check_error([&] { x.copy_to(std::span(copied).first(5)); }, {"(2, 3)", "5"});

  const AnyTensor any = x;
  check_same(any, fixed);
  check_same(any.as<float, upto<5>, upto<6>>(), fixed);
  check_error([&] { std::ignore = any.as<float, 5, 6>(); }, {"upto<5>"});
  check_same(from_dlpack(to_dlpack(x)), fixed);

  check_values(x.extent(axis<-1>), {3});
  check_values(fixed.extent(axis<0>), {2});
  check_values(x.positions(axis<1>), {0, 1, 2});
  check_values(x.first(axis<1>, Tensor<int>(2) - 1), {1, 4});
  check_same(x.padded(-1), fixed.pad(padding<0, 3, 0, 3>, -1));
  check_same(x.padded(), fixed.pad(padding<0, 3, 0, 3>));
}

TEST_CASE("lengths: a length may be 0, and a bound 1") {
  const BoundedRow none;
  CHECK(none.to_vector().empty());
  CHECK((std::ostringstream() << none).str() == (std::ostringstream() << zeros<0>()).str());
  check_values(stack(axis<0>, none.sum(), none.prod(), none.mean(), none.logsumexp()), {0, 1, not_a_number, -infinite});
  check_values(none.softmax().cumsum().padded(7), Values(8, 7));
  check_values(none.unsqueeze(axis<0>).matmul(row_of_length(0)), {0});

  using AtMostOne = Tensor<float, upto<1>>;
  check_values((AtMostOne::from({3}, {1}) + ones<2, 1>()).sum(axis<1>), {4, 4});
  check_same((AtMostOne() + 1).padded(5), full<1>(5));
  check_error([] { std::ignore = AtMostOne::from({1, 2}, {2}); }, {"upto<1>", "length 2"});
  check_error([] { ones<1>().first(axis<0>, 2); }, {"at most 1"});
}

TEST_CASE("lengths: a tensor takes the lengths of what is assigned or loaded") {
  const TemporaryFolder folder;
  const BoundedRow kept;
  const auto keep = jit([&](const BoundedRow& x) { kept.assign(x * 2); });
  const auto increment = jit([&] { kept.assign(kept + 1); });
  for (const std::size_t count : {5U, 2U}) {
    keep(row_of_length(count));
    increment();
  }
  check_values(kept, {3, 5});
  nn::safe_save({{"row", kept}}, folder / "row");
  const nn::StateDict file = nn::safe_load(folder / "row");
  check_values(file.at("row").as<float, 2>(), {3, 5});
  check_values(kept.assign(7), {7, 7});

  kept.assign(row_of_length(8));
  const nn::StateDict own{{"row", kept}};
  nn::load_state_dict(own, file);
  check_values(kept + row_of_length(2), {4, 7});
  check_error([&] { nn::load_state_dict(own, {{"row", zeros<9>()}}); }, {"upto<8>", "(9)"});
}

TEST_CASE("lengths: a bounded leaf has a gradient of its own length") {
  const auto slope = [](const BoundedRow& given) {
    const Tensor x = given.clone().requires_grad();
    (x.square().mean() + x.padded(3).sum() + x.first(axis<0>, 1).sum()).backward();
    return x.grad();
  };
  const auto replayed = jit(slope);
  for (const auto& each : std::array<std::function<BoundedRow(const BoundedRow&)>, 2>{slope, replayed}) {
    check_values(each(row_of_length(2)), {3, 3});
    check_values(each(row_of_length(4)), {2.5, 2, 2.5, 3});
  }
  check_values(row_of_length(3).requires_grad().grad(), {0, 0, 0});
}

TEST_CASE("lengths: elementwise operations keep them, also where they ignore their operand") {
  check_like_static_matrix([](const auto& x) {
    const Tensor whole = x.cast(dtype<int>);
    return std::tuple{x.pow(0),     whole.pow(0), whole.isnan(),   whole << 40, (x > 0).where(1, 1),
                      ones_like(x), rand_like(x), full_like(x, 2), x.dropout(0)};
  });
  const Training training;
  check_like_static_matrix([](const auto& x) { return std::tuple{x.dropout(), x.dropout(1)}; });
}

TEST_CASE("lengths: sorts, scans and indices stop at them") {
  check_like_static_matrix([](const auto& x) {
    return std::tuple_cat(x.sort(descending), x.topk(top<2>), x.cummax(axis<1>),
                          std::tuple{x.cumprod(), x.argmax(), x.exp().multinomial()});
  });
  check_like_static_matrix([](const auto& x) {
    const Tensor indices = (x * 2).cast(dtype<int>);  // Some are negative, and some lie between length and bound.
    return std::tuple{x.slice(at<-1>),
                      x.roll(1, axis<1>).flip(),
                      x.with_slice(axis<0>, -1, x.narrow(axis<0>, 0, length<1>)),
                      x.gather(axis<1>, indices),
                      x.scatter(axis<1>, indices, x * 3),
                      indices.one_hot(classes<2>)};
  });
}

TEST_CASE("lengths: losses and statistics divide by the real count") {
  check_like_static_matrix([](const auto& x) {
    return std::tuple{x.cross_entropy(x.argmin(axis<1>), label_smoothing(0.1)), x.mse_loss(x.tanh()), x.var(axis<0>),
                      x.layernorm()};
  });
}

TEST_CASE("lengths: one that ends inside a vector or a tile keeps the rest out of sums and products") {
  const Tensor fixed = (arange<3 * 37>() % 7).cast(dtype<float>).reshape(shape<3, 37>);
  const Tensor x = before_nans<1>(fixed);
  const Tensor row = before_nans<0>(fixed.slice(at<0>)).realize();
  check_same(x.sum(axis<1>), fixed.sum(axis<1>));
  check_same(x.matmul(row), fixed.matmul(fixed.slice(at<0>)));
  check_same(x.matmul(x.transpose()), fixed.matmul(fixed.transpose()));
}

TEST_CASE("lengths: layers take a bounded batch or sequence") {
  manual_seed(0);
  const Tensor leaf = randn<3, 2, 4>().requires_grad();
  const nn::LSTM<4, 2, nn::batch_first> lstm;
  check_like_static(leaf, before_nans<0>(leaf), [&](const auto& x) { return lstm(x); });

  const nn::MultiheadAttention<4, 2, nn::batch_first> attention;
  const nn::RotaryEmbedding<4> rotary;
  check_like_static(leaf, before_nans<1>(before_nans<0>(leaf)), [&](const auto& x) {
    const auto [front, back] = x.rearrange(pattern<"b t (h c) -> h b t c">, given<"h", 2>).chunk(parts<2>);
    return std::tuple{attention(rotary(x, 5), causal), front * back};
  });
}

TEST_CASE("lengths: one that does not fit throws, and a replay then changes nothing") {
  check_error([] { row_of_length(9); }, {"from", "upto<8>", "length 9"});
  check_error([] { BoundedRow::from({1}, {-1}); }, {"from", "length -1"});
  check_error([] { BoundedRow::from({1}, {2}); }, {"from", "needs 2 values"});

  using Row = const BoundedRow&;
  check_lengths_refused([](Row a, Row b) { return Tensor(a + b); }, {2, 2}, {1, 3}, {"add", "one length", "1 and 3"});
  check_lengths_refused([](Row a, Row b) { return Tensor(a.dot(b)); }, {2, 2}, {3, 2}, {"one length"});
  check_lengths_refused([](Row a, Row b) { return Tensor(a.mse_loss(b)); }, {2, 2}, {3, 2}, {"one length"});
  check_lengths_refused([](Row a, Row /*b*/) { return Tensor(a.max()); }, {1, 0}, {0, 0}, {"max", "at least 1"});
  check_lengths_refused([](Row a, Row /*b*/) { return Tensor(a.slice(at<-2>)); }, {2, 0}, {1, 0}, {"at least 2"});
  check_lengths_refused([](Row a, Row /*b*/) { return std::get<1>(a.topk(top<2>)); }, {2, 0}, {1, 0}, {"at least 2"});
  check_lengths_refused([](Row a, Row b) { return Tensor(a.with_slice(axis<0>, 1, b)); }, {3, 2}, {3, 3},
                        {"at most 3"});

  const auto classified = [](Row a, Row b) { return Tensor(stack(axis<1>, a, -a).cross_entropy(b.cast(dtype<int>))); };
  check_lengths_refused(classified, {1, 1}, {3, 1}, {"cross_entropy", "one length"});
  const auto weighted = [](Row a, Row b) { return Tensor(a.unsqueeze(axis<0>).nll_loss(Tensor<int, 1>(), b)); };
  check_lengths_refused(weighted, {2, 2}, {3, 2}, {"nll_loss", "one length"});

  const auto shortened = [](Row a, Row b) { return Tensor(a.first(axis<0>, b.extent(axis<0>) * 2 - 1)); };
  check_lengths_refused(shortened, {3, 2}, {3, 0}, {"first", "at least 0, got -1"});
  check_lengths_refused(shortened, {3, 2}, {3, 3}, {"first", "at most 3, got 5"});
  check_lengths_refused(shortened, {3, 2}, {8, 5}, {"first", "at most 8, got 9"});
}

TEST_CASE("lengths: one recording and one set of kernels serve them all") {
  int runs = 0;
  const auto centred = [&](const BoundedRow& x) {
    ++runs;
    return Tensor(x - x.mean());
  };
  const auto replayed = jit(centred);
  for (const std::size_t count : {3U, 0U, 8U, 1U, 2U}) {
    reset_counters();
    Values wanted(count);
    std::iota(wanted.begin(), wanted.end(), (1 - static_cast<double>(count)) / 2);
    check_values(centred(row_of_length(count)), wanted);
    check_values(replayed(row_of_length(count)), wanted);
    if (count != 3) CHECK(counters().compiles == 0);
  }
  CHECK(runs == 5 + 1);
}

TEST_CASE("lengths: a replay computes them from values, and from each other") {
  const auto trimmed = jit([](const BoundedRow& x, const Tensor<float>& limit) {
    const Tensor small = x.first(axis<0>, (x < limit).sum());
    return std::tuple{small, small.first(axis<0>, (small < small.mean()).sum())};
  });
  const auto [five, two] = trimmed(row_of_length(7), 5.5);
  const auto [three, one] = trimmed(row_of_length(3), 9);
  check_values(five, {1, 2, 3, 4, 5});
  check_values(two, {1, 2});
  check_values(three, {1, 2, 3});
  check_values(one, {1});
}

TEST_CASE("lengths: threads share a jit function, each with its own") {
  const auto total = jit([](const BoundedRow& x) { return x.first(axis<0>, x.extent(axis<0>) - 1).sum(); });
  std::array<int, 3> mistakes{};
  std::vector<std::thread> threads;
  for (std::size_t own = 0; own < mistakes.size(); ++own) {
    threads.emplace_back([&, own] {
      for (std::size_t call = 0; call < 100; ++call) {
        const std::size_t kept = (call + 3 * own) % 8;
        if (total(row_of_length(kept + 1)).item() * 2 != static_cast<float>(kept * (kept + 1))) ++mistakes[own];
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(mistakes == std::array{0, 0, 0});
}

TEST_CASE("lengths: a short last batch trains as a static one of its size, running statistics included") {
  using Net = nn::Sequential<nn::Linear<2, 3>, nn::BatchNorm<3>>;
  manual_seed(0);
  const std::vector<float> features = randn<7, 2>().to_vector();
  const std::vector<int> answers{0, 2, 1, 1, 2, 0, 1};
  const auto step_for = [](const Net& net) {
    return jit([&net, sgd = nn::optim::SGD(nn::get_parameters(net), {.lr = 0.1})](const auto& x, const auto& y) {
      const Training training;
      sgd.zero_grad();
      net(x).cross_entropy(y).backward();
      sgd.step();
    });
  };
  const Net bounded;
  const Net fixed;
  nn::load_state_dict(fixed, nn::get_state_dict(bounded));

  const auto step = step_for(bounded);
  for (const auto& [x, y, count] : nn::batches<upto<4>>(nn::samples<2>(features), nn::labels(answers))) {
    CHECK(AnyTensor(x).shape() == RealShape{count, 2});
    step(x, y);
  }
  const auto fixed_step = step_for(fixed);
  fixed_step(Tensor<float, 4, 2>::from(std::span(features).first(8)), Tensor<int, 4>{0, 2, 1, 1});
  fixed_step(Tensor<float, 3, 2>::from(std::span(features).last(6)), Tensor<int, 3>{2, 0, 1});
  check_same(nn::get_state_dict(bounded), nn::get_state_dict(fixed), float_rounding);
}

TEST_CASE("lengths: a key-value cache gives what it has been filled with, and refuses what does not fit") {
  using Added = Tensor<float, 1, 1, upto<3>, 1>;
  for (const bool replays : {false, true}) {
    const nn::KeyValueCache<1, 1, 5, 1> cache;
    const auto update = [&](const Tensor<int>& position, const Added& x) { return cache.update(position, x, -x); };
    const auto replayed = jit(update);
    const auto add = [&](int position, const std::vector<float>& values) {
      const Added x = Added::from(values, {values.size()});
      return replays ? replayed(position, x) : update(position, x);
    };
    check_values(std::get<0>(add(0, {1, 2})), {1, 2});
    check_values(std::get<1>(add(2, {3, 4, 5})), {-1, -2, -3, -4, -5});
    check_values(std::get<0>(add(1, {9})), {1, 9});
    check_values(std::get<0>(add(5, {})), {1, 9, 3, 4, 5});
    check_error([&] { add(4, {7, 7}); }, {"at most 5, got 6"});
    check_error([&] { add(-1, {7}); }, {"at least 0, got -1"});
    check_values(cache.keys, {1, 9, 3, 4, 5});
  }
}
