// Schedules beside other changes of the rate, the loss scaler after trouble, and steps that fail.
#include <doctest/doctest.h>

#include <cmath>
#include <functional>
#include <numbers>
#include <tinygrad.hpp>

#include "support/tensors.hpp"

using namespace tinygrad;
using namespace tests;
using namespace nn::optim;

namespace {

SGD with_rate(double lr) { return SGD({ones<1>().requires_grad()}, {.lr = lr}); }

Values rates_after(int steps, const Optimizer& optimizer, const std::function<void()>& step) {
  Values rates;
  for (int done = 0; done < steps; ++done) step(), rates.push_back(optimizer.lr().item());
  return rates;
}

void check_rates(const Values& got, const Values& wanted) { CHECK(difference(got, wanted, {1e-5, 1e-12}) == ""); }

}  // namespace

TEST_CASE("a schedule goes on from a rate that was set") {
  with_and_without_jit([](Mode mode) {
    const SGD stepped = with_rate(1);
    const StepLR by_steps(stepped, {.step_size = 2, .gamma = 0.5});
    stepped.set_lr(1e-6);
    check_rates(rates_after(4, stepped, mode([&] { by_steps.step(); })), {1e-6, 5e-7, 5e-7, 2.5e-7});

    // PyTorch's rates.
    const SGD annealed = with_rate(1);
    const CosineAnnealingLR cosine(annealed, {.steps = 3, .min_lr = 0.1});
    annealed.set_lr(0.5);
    check_rates(rates_after(4, annealed, mode([&] { cosine.step(); })), {0.4, 0.2, 0.1, 0.1});
    annealed.set_lr(0.05);
    check_rates(rates_after(1, annealed, mode([&] { cosine.step(); })), {0.05});
  });
}

TEST_CASE("a rate that is halved leaves the rest of a warm-up or a cycle halved") {
  const auto check_halved = [](const auto& make_schedule) {
    const SGD plain = with_rate(1);
    const SGD halved = with_rate(1);
    const Schedule first = make_schedule(plain);
    const Schedule second = make_schedule(halved);
    halved.set_lr(halved.lr() / 2);
    Values wanted = rates_after(9, plain, [&] { first.step(); });
    for (double& rate : wanted) rate /= 2;
    check_rates(rates_after(9, halved, [&] { second.step(); }), wanted);
  };
  check_halved([](const SGD& sgd) { return CosineAnnealingLR(sgd, {.steps = 7, .warmup_steps = 3}); });
  check_halved([](const SGD& sgd) { return OneCycleLR(sgd, {.max_lr = 2, .steps = 8, .pct_start = 0.4}); });
}

TEST_CASE("two schedules multiply") {
  with_and_without_jit([](Mode mode) {
    const SGD sgd = with_rate(1);
    const StepLR often(sgd, {.step_size = 1, .gamma = 0.9});
    const StepLR seldom(sgd, {.step_size = 2, .gamma = 0.1});
    check_rates(rates_after(4, sgd, mode([&] { often.step(), seldom.step(); })), {0.9, 0.081, 0.0729, 0.006561});
  });
}

TEST_CASE("a schedule that is left alone does not drift") {
  const SGD sgd = with_rate(1);
  const CosineAnnealingLR cosine(sgd, {.steps = 30000});
  const auto step = jit([&] { cosine.step(); });
  for (int done = 0; done < 10000; ++done) step();
  check_values(sgd.lr(), {0.75}, {.relative = 3e-7});
}

TEST_CASE("the scaler keeps the small gradients of half weights, also through clipping") {
  for (const bool clips : {false, true}) {
    with_and_without_jit([&](Mode mode) {
      const Tensor w = zeros<1>(dtype<half>).requires_grad();
      const SGD sgd({w}, {.lr = 0x1p30});
      LossScaler scaler;
      mode([&] {
        sgd.zero_grad();
        scaler.scale(w.cast(dtype<float>).sum() * 0x1p-30).backward();
        if (clips) scaler.unscale(sgd), nn::clip_grad_norm({w}, 0.5e-6);
        scaler.step(sgd);
      })();
      check_values(w, {clips ? -0.5 : -1}, {.relative = 2e-3});
    });
  }
}

TEST_CASE("a gradient that the program assigns after unscaling is the one that counts") {
  const Tensor w = zeros<1>(dtype<half>).requires_grad();
  const SGD sgd({w}, {.lr = 1});
  LossScaler scaler({.initial_scale = 4});
  scaler.scale(w.sum()).backward();
  scaler.unscale(sgd);
  w.grad().assign(3);
  scaler.step(sgd);
  check_values(w, {-3});
}

TEST_CASE("after many bad batches the scale comes back, and good ones train again") {
  const Tensor w = zeros<1>().requires_grad();
  const SGD sgd({w}, {.lr = 1});
  LossScaler scaler;
  const auto step = jit([&](const Tensor<float>& slope) {
    sgd.zero_grad();
    scaler.scale(w.cast(dtype<half>).sum().cast(dtype<float>) * slope).backward();
    scaler.step(sgd);
  });
  for (int done = 0; done < 200; ++done) step(not_a_number);
  for (int done = 0; done < 20; ++done) step(0x1p-8);
  check_values(scaler.current_scale(), {1});
  check_values(w, {-20 * 0x1p-8});

  // Gradients that need a scale below 1 still get it.
  for (int done = 0; done < 10; ++done) step(0x1p18);
  check_values(scaler.current_scale(), {0.125});
  check_values(w, {-7 * 0x1p18}, {.relative = 1e-6});
}

TEST_CASE("a step that throws has changed nothing, then or later") {
  for (const bool scales : {false, true}) {
    const Tensor w = ones<2>().realize().requires_grad();
    const Adam adam({w}, {.lr = 0.25});
    LossScaler scaler({.initial_scale = 2, .growth_interval = 1});
    const auto step = [&] { scales ? scaler.step(adam) : adam.step(); };
    const nn::StateDict before = nn::clone(nn::get_state_dict(adam));

    const Tensor too_large = zeros<1 << 24, 1 << 24>().contiguous();
    (w * too_large.slice(at<0>, range<0, 2>)).sum().backward();
    check_error(step, {"out of memory"});
    adam.zero_grad();
    check_values(w, {1, 1});
    check_same(nn::get_state_dict(adam), before);
    check_values(scaler.current_scale(), {2});

    w.sum().backward();
    step();
    check_values(w, {0.75, 0.75}, float_rounding);
  }
}
