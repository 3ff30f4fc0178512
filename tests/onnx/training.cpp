// A model is a module.
#include <doctest/doctest.h>

#include <optional>
#include <string>
#include <vector>

#include "cases.hpp"

namespace onnx_training_tests {
namespace {

using namespace tinygrad;
using namespace tests;

using Images = Tensor<float, 4, 2, 6, 6>;

Tensor<float> loss_of(const nn::OnnxRunner& model, const Images& images) {
  return model({{"images", images}}).at("y").as<float, 4, 3>().cross_entropy(Tensor<int, 4>{0, 2, 1, 2});
}

TEST_CASE("onnx: training follows PyTorch, and leaves statistics alone") {
  const OnnxCase given("classifier");
  const Images images = given.inputs.at("images").as<float, 4, 2, 6, 6>();
  with_and_without_jit([&](Mode mode) {
    for (const bool is_training : {false, true}) {
      const nn::OnnxRunner model = onnx_model("classifier", {.bounds = {{"batch", 8}}});
      CHECK(nn::get_parameters(model).size() == 6);
      CHECK(nn::get_state_dict(model).size() == 8);
      const nn::optim::SGD sgd(nn::get_parameters(model), {.lr = 0.3});
      const Tensor<float> loss;
      const auto step = mode([&] {
        std::optional<Training> training;
        if (is_training) training.emplace();
        sgd.zero_grad();
        const Tensor<float> own = loss_of(model, images);
        own.backward();
        sgd.step();
        loss.assign(own.detach());
      });
      for (const double wanted : values_of(given.stored.at("losses"))) {
        step();
        check_values(loss, {wanted}, like_the_peer);
      }
    }
  });
}

TEST_CASE("onnx: gradients reach the inputs") {
  const OnnxCase given("classifier");
  const Images images = given.inputs.at("images").as<float, 4, 2, 6, 6>().requires_grad();
  loss_of(onnx_model("classifier"), images).backward();
  check_same(images.grad(), given.stored.at("gradient"), {.relative = 1e-4, .absolute = 1e-7});
}

TEST_CASE("onnx: a call sees what was assigned, even to a constant of its plan, and a clone does not") {
  const OnnxCase given("classifier");
  const nn::OnnxRunner model = onnx_model("classifier");
  given.check(model);
  const nn::OnnxRunner twin = nn::clone(model);
  const nn::StateDict state = nn::get_state_dict(model);
  // Every feature is then 0, so the logits are the last bias.
  state.at("1.running_mean").assign(state.at("1.weight").as<float, 4>() * 1e6);
  const auto logits = [&] { return model(given.inputs).at("y").as<float, 4, 3>(); };
  check_same(logits(), state.at("6.bias").as<float, 3>() + zeros<4, 3>());
  state.at("6.bias").assign(ones<3>());
  check_same(logits(), ones<4, 3>());
  given.check(twin);
  nn::load_state_dict(model, nn::get_state_dict(twin));
  given.check(model);
}

}  // namespace
}  // namespace onnx_training_tests
