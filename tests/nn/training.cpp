// The parts of a training loop together: batches, loss scaling, and stopping and resuming.
#include <doctest/doctest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <tinygrad.hpp>
#include <vector>

#include "support/sandbox.hpp"
#include "support/tensors.hpp"

using namespace tinygrad;
using namespace tests;
using namespace nn::optim;

namespace {

using Pair = Tensor<float, 2>;

struct Dataset {
  std::vector<float> pixels = (arange<10 * 16>() * 0.7).sin().to_vector();
  std::vector<int> classes{0, 1, 2, 2, 1, 0, 0, 2, 1, 1};

  [[nodiscard]] auto batches() const { return nn::batches<4>(nn::samples<1, 4, 4>(pixels), nn::labels(classes)); }
};

/// Everything that a checkpoint must hold.
struct Run {
  nn::Sequential<nn::Conv2d<1, 3, 3>, nn::BatchNorm<3>, nn::ReLU, nn::Flatten, nn::Dropout, nn::Linear<12, 3>> model;
  AdamW optimizer{nn::get_parameters(model)};
  OneCycleLR schedule{optimizer, {.max_lr = 0.1, .steps = 9}};
  nn::RandomState random = nn::random_state();
  TINYGRAD_MODULE(Run, model, optimizer, schedule, random);

  void train(int epochs, Mode mode) const {
    const Dataset data;
    const Tensor<float, 4, 1, 4, 4> images;
    const Tensor<int, 4> labels;
    const auto step = mode([&] {
      const Training training;
      optimizer.zero_grad();
      model(images).cross_entropy(labels).backward();
      optimizer.step();
      schedule.step();
    });
    for (int epoch = 0; epoch < epochs; ++epoch) {
      for (const auto& [x, y, count] : data.batches().shuffled()) {
        images.assign(x);
        labels.assign(y);
        step();
      }
    }
  }
};

}  // namespace

TEST_CASE_FIXTURE(Dataset, "ten samples in batches of four give the exact mean loss") {
  const nn::Sequential<nn::Flatten, nn::Linear<16, 3>> model;
  double total = 0;
  std::vector<int> counts;
  for (const auto& [x, y, count] : batches()) {
    total += static_cast<double>(model(x).cross_entropy(y).item()) * count;
    counts.push_back(count);
  }
  CHECK(counts == std::vector{4, 4, 2});
  check_values(std::get<1>(batches()[2]), {1, 1, -100, -100});
  check_values(model(Tensor<float, 10, 16>::from(pixels)).cross_entropy(Tensor<int, 10>::from(classes)), {total / 10},
               {.relative = 1e-6});
}

TEST_CASE("a shuffled pass has each row once, keeps columns together, and follows the seed") {
  Values rows(10);
  std::iota(rows.begin(), rows.end(), 0);
  const auto in_order = nn::batches<4>(nn::samples<>(rows), nn::samples<1>(rows));
  const auto visited = [](const auto& pass) {
    Values seen;
    for (const auto& [first, second, count] : pass) {
      const Values batch = values_of(first);
      check_values(second, batch);
      seen.insert(seen.end(), batch.begin(), batch.begin() + count);
    }
    return seen;
  };
  manual_seed(1);
  const Values shuffled = visited(in_order.shuffled());
  CHECK(shuffled != rows);
  CHECK(std::is_permutation(shuffled.begin(), shuffled.end(), rows.begin(), rows.end()));
  CHECK(visited(in_order.shuffled()) != shuffled);
  manual_seed(1);
  CHECK(visited(in_order.shuffled().drop_last()) == Values(shuffled.begin(), shuffled.begin() + 8));
  manual_seed(1);
  CHECK(visited(in_order.drop_last().shuffled()) == Values(shuffled.begin(), shuffled.begin() + 8));
}

TEST_CASE_FIXTURE(Dataset, "data that does not divide into rows is refused") {
  check_error([&] { nn::samples<7>(pixels); }, {"160 values", "(7)"});
  check_error([&] { nn::batches<4>(nn::samples<8>(pixels), nn::labels(classes)); }, {"20 rows", "10"});
  check_error([&] { batches()[3]; }, {"no batch 3"});
}

TEST_CASE("stopping, saving and resuming gives the same bits as never stopping") {
  with_and_without_jit([](Mode mode) {
    const TemporaryFolder folder;
    manual_seed(1);
    const Run unbroken;
    const nn::StateDict start = nn::clone(nn::get_state_dict(unbroken));
    unbroken.train(3, mode);
    const nn::StateDict wanted = nn::clone(nn::get_state_dict(unbroken));
    CHECK(values_of(wanted.at("model.0.weight")) != values_of(start.at("model.0.weight")));

    manual_seed(1);
    const Run stopped;
    stopped.train(1, mode);
    nn::safe_save(nn::get_state_dict(stopped), folder / "checkpoint");

    manual_seed(2);
    const Run resumed;
    nn::load_state_dict(resumed, nn::safe_load(folder / "checkpoint"));
    resumed.train(2, mode);
    check_same(nn::get_state_dict(resumed), wanted);
  });
}

TEST_CASE("a loaded schedule sets the rate, even if it was made after its optimizer was loaded") {
  const SGD saved({Pair()});
  const OneCycleLR saved_schedule(saved, {.max_lr = 1, .steps = 10});
  saved_schedule.step();

  const SGD resumed({Pair()});
  nn::load_state_dict(resumed, nn::get_state_dict(saved));
  const OneCycleLR resumed_schedule(resumed, {.max_lr = 1, .steps = 10});
  nn::load_state_dict(resumed_schedule, nn::get_state_dict(saved_schedule));
  check_same(resumed.lr(), saved.lr());
}

TEST_CASE("loss scaling keeps a gradient that half precision would lose") {
  const nn::Linear<1, 1, no_bias> layer;
  const SGD optimizer(nn::get_parameters(layer));
  const auto loss = [&] { return layer(ones<1>(dtype<half>)).cast(dtype<float>).sum() * 0x1p-30; };
  loss().backward();
  check_values(layer.weight.grad(), {0});

  LossScaler scaler;
  scaler.scale(loss()).backward();
  scaler.unscale(optimizer);
  scaler.step(optimizer);
  check_same(layer.weight.grad(), Tensor<float, 1, 1>{{0x1p-30F}});
}

TEST_CASE("an overflow skips the step and lowers the scale, and good steps raise it") {
  with_and_without_jit([](Mode mode) {
    const nn::Linear<1, 1, no_bias> layer;
    layer.weight.assign(1);
    const Adam optimizer(nn::get_parameters(layer), {.lr = 0.125});
    const nn::StateDict untouched = nn::clone(nn::get_state_dict(optimizer));
    LossScaler scaler({.initial_scale = 0x1p16, .growth_interval = 2});
    const auto step = mode([&] {
      optimizer.zero_grad();
      scaler.scale(layer(ones<1>(dtype<half>)).sum()).backward();
      scaler.step(optimizer);
    });
    const auto check_step = [&](double weight, double scale, Place place = Place()) {
      step();
      check_values(layer.weight, {weight}, float_rounding, place);
      check_values(scaler.current_scale(), {scale}, {}, place);
    };
    check_step(1, 0x1p15);  // The largest half lies just below 2^16.
    check_same(nn::get_state_dict(optimizer), untouched);
    check_step(0.875, 0x1p15);
    check_step(0.75, 0x1p16);
    check_step(0.75, 0x1p15);
    check_step(0.625, 0x1p15);
  });
}

TEST_CASE("an optimizer keeps float32 moments for half weights") {
  const Tensor w = Tensor<half, 2>{1, 2}.requires_grad();
  const Adam optimizer({w}, {.lr = 0.25});
  (w * 0x1p-14).sum().backward();
  optimizer.step();
  check_same(w, Tensor<half, 2>{0.75, 1.75});
  check_same(nn::get_state_dict(optimizer).at("v.0"), full<2>(0.001 * 0x1p-28), {.relative = 1e-5});
}

TEST_CASE("a parameter that is listed twice is updated once, and its gradient stays readable") {
  const Pair w = Pair{1, 2}.requires_grad();
  w.sum().backward();
  SGD({w, w}, {.lr = 1}).step();
  check_values(w, {0, 1});
  check_values(w.grad(), {1, 1});
}

TEST_CASE("options out of range are named") {
  const Pair w = Pair().requires_grad();
  const SGD sgd({w});
  check_error([] { SGD({}); }, {"SGD", "no parameters"});
  check_error([] { SGD({Tensor<int>()}, {}); }, {"SGD", "int32"});
  check_error([&] { SGD({w * 2}, {}); }, {"SGD", "computed from other tensors"});
  check_error([&] { SGD({w}, {.lr = -1}); }, {"SGD", "lr", "-1"});
  check_error([&] { Adam({w}, {.b2 = 1}); }, {"Adam", "b2", "below 1"});
  check_error([&] { Muon({w}, {}); }, {"Muon", "two or more axes", "(2)"});
  check_error([&] { sgd.set_lr(not_a_number); }, {"lr", "nan"});
  check_error([&] { StepLR(sgd, {}); }, {"StepLR", "step_size"});
  check_error([&] { CosineAnnealingLR(sgd, {.steps = 5, .warmup_steps = 5}); }, {"steps - warmup_steps"});
  check_error([&] { OneCycleLR(sgd, {.steps = 5}); }, {"OneCycleLR", "max_lr"});
  check_error([] { LossScaler({.backoff_factor = 2}); }, {"LossScaler", "backoff_factor"});
  check_error([] { LossScaler({.initial_scale = 1e300}); }, {"LossScaler", "initial_scale"});
  check_error([&] { nn::clip_grad_norm({w}, -1); }, {"clip_grad_norm", "max_norm"});
  const Training training;
  check_error([] { nn::BatchNorm<2>()(zeros<1, 2>()); }, {"BatchNorm", "more than one value", "(1, 2)"});
  nn::BatchNorm<2> norm;
  norm.momentum = 9;
  check_error([&] { norm(zeros<2, 2>()); }, {"BatchNorm", "momentum", "9"});
  norm.eps = -1;
  check_error([&] { norm(zeros<2, 2>()); }, {"eps", "-1"});
}
