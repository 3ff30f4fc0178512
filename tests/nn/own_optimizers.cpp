// Optimizers and schedules that a user writes, and groups of parameters. tests/golden compares them with PyTorch.
#include <cstdint>
#include <tinygrad/custom_optimizer.hpp>
#include <vector>

#include "support/sandbox.hpp"
#include "support/tensors.hpp"

using namespace tinygrad;
using namespace tests;
using nn::optim::CustomOptimizer;
using nn::optim::ParameterUpdate;

namespace {

/// Steps by the running total of the gradients, over the number of steps.
struct Averaging : CustomOptimizer {
  explicit Averaging(const std::vector<AnyTensor>& parameters)
      : CustomOptimizer(parameters, {.lr = 1, .moments = {"total"}}, [](ParameterUpdate& p) {
          p.moment("total") += p.gradient;
          auto change = p.moment("total");
          change *= p.lr;
          change /= p.step;
          p.weight -= change;
        }) {}
};

struct OwnRun {
  Tensor<half, 2> weight = Tensor<half, 2>::from({8.F, 16.F}).requires_grad();
  Averaging optimizer{{weight}};
  nn::optim::LambdaLR schedule{optimizer, [](const Tensor<std::int64_t>& steps) { return 1.0 / (steps + 1); }};
  TINYGRAD_MODULE(OwnRun, weight, optimizer, schedule);

  void operator()() const {
    optimizer.zero_grad();
    (weight.square().sum() / 4).backward();
    optimizer.step();
    schedule.step();
  }
};

}  // namespace

TEST_CASE("an optimizer and a schedule of the user's own replay, save and resume") {
  with_and_without_jit([](Mode mode) {
    const TemporaryFolder folder;
    const OwnRun first;
    const auto step = mode([&] { first(); });
    step();
    check_values(first.weight, {4, 8});
    nn::safe_save(nn::get_state_dict(first), folder / "run");
    step();
    check_values(first.weight, {2.5, 5});

    const OwnRun resumed;
    const nn::StateDict saved = nn::safe_load(folder / "run");
    check_values(saved.at("optimizer.total.0"), {4, 8});
    nn::load_state_dict(resumed, saved);
    mode([&] { resumed(); })();
    check_same(nn::get_state_dict(resumed), nn::get_state_dict(first));
  });
}

TEST_CASE("a wrong rule says what is wrong, and changes nothing") {
  const Tensor weight = ones<2, 3>().requires_grad();
  weight.sum().backward();
  const auto step_with = [&](const CustomOptimizer::Rule& rule) { CustomOptimizer({weight}, {}, rule).step(); };
  check_error([&] { step_with([](ParameterUpdate& p) { p.weight = p.moment("m"); }); }, {"no moment \"m\""});
  check_error([&] { step_with([](ParameterUpdate& p) { p.weight = p.weight.sum(axis<0>); }); }, {"(2, 3)", "(3)"});
  check_error([&] { step_with([](ParameterUpdate& p) { p.weight = p.weight.matmul(p.weight); }); },
              {"matmul", "inner"});
  check_error(
      [&] {
        CustomOptimizer({weight}, {.moments = {"m", "m"}}, [](ParameterUpdate&) {});
      },
      {"name of its own"});
  check_values(weight, Values(6, 1));
}

TEST_CASE("groups keep their share of the rate, and leave the state's names as they are") {
  const Tensor a = zeros<>().requires_grad();
  const Tensor b = zeros<>().requires_grad();
  const Tensor c = zeros<>().requires_grad();
  const nn::optim::SGD sgd({a, b}, {.lr = 1}, {{.parameters = {b}, .lr = 4}, {.parameters = {c}, .momentum = 0.5}});
  (a + b + c).backward();
  sgd.step();
  sgd.set_lr(0.5);
  sgd.step();
  check_values(stack(axis<0>, a, b, c), {-1.5, -6, -1.75});
  nn::load_state_dict(nn::optim::SGD({a, b, c}, {.momentum = 0.9}), nn::get_state_dict(sgd));

  const auto resets = [](ParameterUpdate& p) { p.weight = p.lr * 1; };
  CustomOptimizer({a}, {.lr = 2}, resets, {{.parameters = {b}, .lr = 3}, {.parameters = {c}, .rule = [](auto&) {}}})
      .step();
  check_values(stack(axis<0>, a, b, c), {2, 3, -1.75});

  check_error([&] { nn::optim::Adam({a}, {}, {{.parameters = {b}}, {.parameters = {b}}}); }, {"groups 0 and 1"});
  check_error([&] { nn::optim::Adam({a}, {}, {{.parameters = {b}, .b1 = 1}}); }, {"b1"});
  check_error([&] { nn::optim::Adam({a}, {.lr = 0}, {{.parameters = {b}, .lr = 1}}); }, {"above 0"});
}
