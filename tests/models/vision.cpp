// ResNet-18 and EfficientNet-B0 on tiny images.
#include <doctest/doctest.h>

#include <cstddef>
#include <cstdint>
#include <tinygrad/models/efficientnet.hpp>
#include <tinygrad/models/resnet.hpp>
#include <tuple>
#include <type_traits>
#include <vector>

#include "training.hpp"

using namespace tinygrad;
using tests::floats_of;

namespace {

template <class T>
using ResNet = models::ResNet<18, 1000, T>;
template <class T>
using EfficientNet = models::EfficientNet<0, models::EfficientNetOptions{}, T>;

using Images = Tensor<float, 4, 3, 8, 8>;
using Shape = std::vector<std::int64_t>;

std::int64_t count_of(const std::vector<AnyTensor>& parameters) {
  std::int64_t count = 0;
  for (const AnyTensor& parameter : parameters) count += parameter.numel();
  return count;
}

template <class Model>
tests::Step training_step(const Model& model) {
  const Images images = randn<4, 3, 8, 8>().realize();
  const Tensor<int, 4> labels{0, 1, 2, 3};
  return tests::training_step(nn::optim::SGD(nn::get_parameters(model), {.lr = 1e-2}),
                              [=] { return model(images).cross_entropy(labels); });
}

/// Runs `layer` on `x`, and `converted` on the same in `T`.
template <class T>
double error_of(const auto& layer, const auto& converted, const Expr auto& x) {
  const Tensor result = converted(x.cast(dtype<T>).realize());
  static_assert(std::is_same_v<typename decltype(result)::value_type, T>);
  return tests::relative_error(floats_of(result), floats_of(layer(x)));
}

/// An untrained EfficientNet shrinks its input a millionfold, so its logits would show only the classifier's bias.
/// Each stage is therefore also checked alone.
template <class T, std::size_t Stage = 0>
void check_stages(const auto& stages, const auto& converted, const Expr auto& x, double limit) {
  if constexpr (Stage < std::tuple_size_v<decltype(stages.layers)>) {
    const auto& stage = std::get<Stage>(stages.layers);
    CHECK(error_of<T>(stage, std::get<Stage>(converted.layers), x) < limit);
    check_stages<T, Stage + 1>(stages, converted, randn_like(stage(x)).realize(), limit);
  }
}

template <template <class> class Model, class T>
void check_in_type(double limit) {
  manual_seed(1);
  const NoGrad no_grad;
  const Model<float> model;
  const Model<T> converted;
  realize(nn::get_state_dict(model));
  nn::load_state_dict(converted, nn::get_state_dict(model));
  realize(nn::get_state_dict(converted));
  CHECK(error_of<T>(model, converted, randn<4, 3, 8, 8>().realize()) < limit);
  if constexpr (requires { model.blocks; })
    check_stages<T>(model.blocks, converted.blocks, randn<4, 32, 4, 4>().realize(), limit);
}

}  // namespace

TEST_CASE("resnet: it has torchvision's tensors") {
  const ResNet<float> model;
  const nn::StateDict state = nn::get_state_dict(model);
  CHECK(count_of(nn::get_parameters(model)) == 11'689'512);
  CHECK(state.size() == 122);
  CHECK(state.at("layer2.0.downsample.0.weight").shape() == Shape{128, 64, 1, 1});
  CHECK(state.at("layer4.1.bn2.running_var").shape() == Shape{512});
}

TEST_CASE("efficientnet: it has timm's tensors") {
  const EfficientNet<float> model;
  const nn::StateDict state = nn::get_state_dict(model);
  CHECK(count_of(nn::get_parameters(model)) == 5'288'548);
  CHECK(state.size() == 360);
  CHECK(state.at("blocks.2.1.conv_dw.weight").shape() == Shape{240, 1, 5, 5});
  CHECK(state.at("blocks.1.0.se.conv_reduce.bias").shape() == Shape{4});
}

TEST_CASE("efficientnet: integer pixels do not round its weights") {
  const decltype(EfficientNet<float>::conv_stem) stem;
  const Tensor pixels = ones<1, 3, 2, 2>(dtype<std::uint8_t>);
  CHECK(tests::relative_error(floats_of(stem(pixels)), floats_of(stem(pixels.cast(dtype<float>)))) < 1e-6);
}

TEST_CASE("resnet: it trains in flat memory, with and without jit") {
  manual_seed(1);
  const tests::Step step = training_step(ResNet<float>());
  SUBCASE("without") { tests::check_trains_in_flat_memory(step); }
  SUBCASE("with") { tests::check_trains_in_flat_memory(jit(step)); }
}

TEST_CASE("efficientnet: it trains in flat memory, with and without jit") {
  manual_seed(1);
  const tests::Step step = training_step(EfficientNet<float>());
  SUBCASE("without") { tests::check_trains_in_flat_memory(step); }
  SUBCASE("with") { tests::check_trains_in_flat_memory(jit(step)); }
}

TEST_CASE("resnet: it runs in half and bfloat16") {
  check_in_type<ResNet, half>(5e-3);
  check_in_type<ResNet, bfloat16>(4e-2);
}

TEST_CASE("efficientnet: it runs in half and bfloat16") {
  check_in_type<EfficientNet, half>(5e-3);
  check_in_type<EfficientNet, bfloat16>(4e-2);
}
