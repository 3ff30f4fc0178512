// One training step of each shipped model, against the CPU.
#include <tinygrad/models/efficientnet.hpp>
#include <tinygrad/models/gpt2.hpp>
#include <tinygrad/models/resnet.hpp>

#include "against_cpu.hpp"
#include "models/training.hpp"

using namespace tinygrad;

namespace {

/// `loss_of` makes its own batch. Compares the loss, and all the gradients as one vector.
template <class Model>
void check_step(const auto& loss_of) {
  // Winograd's rounding on the CPU can tip a ReLU, which in so small a batch moves the gradients by a percent.
  detail::Settings direct = detail::engine().settings;
  direct.winograd = false;
  const tests::Tuning tuning(direct);
  const auto outcome_on = [&](const Device& device) {
    const tests::DefaultDevice chosen(device);
    manual_seed(5);
    const Model model;
    const nn::optim::SGD optimizer(nn::get_parameters(model), {.lr = 1e-2});
    const float loss = jit(tests::training_step(optimizer, [&] { return loss_of(model); }))().item();
    std::vector<float> gradients;
    for (const AnyTensor& parameter : optimizer.params()) {
      for (const double value : tests::values_of(parameter.grad())) gradients.push_back(static_cast<float>(value));
    }
    return std::pair(loss, gradients);
  };
  const auto [wanted_loss, wanted] = outcome_on(tests::cpu());
  const auto [loss, gradients] = outcome_on(tests::gpu());
  CHECK(loss == doctest::Approx(wanted_loss).epsilon(1e-5));
  const double error = tests::relative_error(gradients, wanted);
  MESSAGE("relative error of the gradients: ", error);
  CHECK(error < 1e-3);
}

constexpr auto classification_loss = [](const auto& model) {
  return Tensor(model(randn<4, 3, 64, 64>()).cross_entropy(randint<4>(0, 1000)));
};

}  // namespace

TEST_SUITE("long") {
  TEST_CASE("a step of ResNet") { check_step<models::ResNet<18>>(classification_loss); }

  TEST_CASE("a step of EfficientNet") { check_step<models::EfficientNet<0>>(classification_loss); }

  TEST_CASE("a step of GPT-2") {
    constexpr models::GPT2Config config{.layers = 2, .heads = 4, .width = 64, .vocabulary = 301, .context = 32};
    check_step<models::GPT2<config>>([](const auto& model) {
      return Tensor(model(randint<2, 24>(0, 301)).sparse_categorical_crossentropy(randint<2, 24>(0, 301)));
    });
  }
}
