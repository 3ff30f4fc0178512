// One training step of each shipped model, against the CPU.
#include <tinygrad/models/bert.hpp>
#include <tinygrad/models/efficientnet.hpp>
#include <tinygrad/models/gpt2.hpp>
#include <tinygrad/models/llama.hpp>
#include <tinygrad/models/resnet.hpp>

#include "against_cpu.hpp"
#include "models/training.hpp"

using namespace tinygrad;

namespace {

/// `loss_of` makes its own batch. Compares the loss, and all the gradients as one vector.
template <class Model>
void check_step(const auto& loss_of, double loss_error = 1e-5, double gradient_error = 1e-3) {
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
  CHECK(loss == doctest::Approx(wanted_loss).epsilon(loss_error));
  const double error = tests::relative_error(gradients, wanted);
  MESSAGE("relative error of the gradients: ", error);
  CHECK(error < gradient_error);
}

constexpr auto classification_loss = [](const auto& model) {
  return Tensor(model(randn<4, 3, 64, 64>()).cross_entropy(randint<4>(0, 1000)));
};

constexpr auto language_loss = [](const auto& model) {
  return Tensor(
      model(randint<2, 40>(0, 301)).cast(dtype<float>).sparse_categorical_crossentropy(randint<2, 40>(0, 301)));
};

constexpr models::GPT2Config gpt2{.layers = 2, .heads = 4, .width = 64, .vocabulary = 301, .context = 48};
constexpr models::LlamaConfig llama{
    .layers = 2, .heads = 4, .kv_heads = 2, .width = 64, .hidden = 96, .vocabulary = 301, .context = 160};

/// Each side rounds every activation to 8 bits, in its own order.
constexpr double bfloat16_unit = 0x1p-8;

}  // namespace

TEST_SUITE("long") {
  TEST_CASE("a step of ResNet") { check_step<models::ResNet<18>>(classification_loss); }

  TEST_CASE("a step of EfficientNet") { check_step<models::EfficientNet<0>>(classification_loss); }

  TEST_CASE("a step of GPT-2") { check_step<models::GPT2<gpt2>>(language_loss); }

  TEST_CASE("a step of Llama") { check_step<models::Llama<llama>>(language_loss); }

  TEST_CASE("a step of GPT-2 and of Llama in mixed precision") {
    check_step<models::GPT2<gpt2, float, bfloat16>>(language_loss, bfloat16_unit, 4 * bfloat16_unit);
    check_step<models::Llama<llama, bfloat16>>(language_loss, bfloat16_unit, 4 * bfloat16_unit);
  }

  TEST_CASE("a step of BERT, over padded sentences of a run-time length") {
    constexpr models::BERTConfig config{
        .layers = 2, .heads = 2, .width = 32, .hidden = 48, .vocabulary = 99, .context = 64};
    check_step<models::BERT<config>>([](const auto& model) {
      const Tensor tokens = randint<3, 64>(0, 99).first(axis<1>, 21);
      return Tensor((model.pooled(model(tokens, tokens > 20)) * randn<3, 32>()).sum());
    });
  }

  TEST_CASE("a quantised Llama reads a prompt, and then single tokens") {
    const auto logits_on = [](const Device& device, bool rounds_activations) {
      const tests::DefaultDevice chosen(device);
      const NoGrad no_grad;
      manual_seed(5);
      models::Llama<llama> model;
      model.convert(nn::WeightFormat::q4_0);
      model.round_activations(rounds_activations);
      const models::Llama<llama>::Cache<> cache(model);
      const auto read = jit([&](const auto& tokens, const auto& position) { return model(tokens, cache, position); });
      std::vector<float> logits = read(Tensor(randint<1, 150>(0, 301).first(axis<1>, 140)), 0).to_vector();
      for (const int position : {140, 141}) {
        for (const float logit : read(randint<1, 1>(0, 301), position).to_vector()) logits.push_back(logit);
      }
      return logits;
    };
    const std::vector<float> unrounded = logits_on(tests::cpu(), false);
    CHECK(tests::relative_error(logits_on(tests::gpu(), false), unrounded) < 1e-5);
    // One activation that rounds to the next code moves many after it, so two devices differ by about as much as
    // rounding costs each. That cost must be the same.
    const double cost = tests::relative_error(logits_on(tests::cpu(), true), unrounded);
    CHECK(tests::relative_error(logits_on(tests::gpu(), true), unrounded) / cost == doctest::Approx(1).epsilon(0.05));
  }
}
