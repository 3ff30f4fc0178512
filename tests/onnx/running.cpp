// Models give ONNX Runtime's results, at any size, and with few compilations.
#include <doctest/doctest.h>

#include <string>
#include <thread>
#include <vector>

#include "cases.hpp"

namespace onnx_running_tests {
namespace {

using namespace tinygrad;
using namespace tests;

TEST_CASE("onnx: operators give ONNX Runtime's results") {
  for (const std::string name : {"operators", "opset_9", "quantized", "external"}) {
    INFO(name);
    OnnxCase(name).check(onnx_model(name));
  }
}

TEST_CASE("onnx: operations in pieces keep their meaning, and so do pieces that only look like them") {
  OnnxCase("pieces").check(onnx_model("pieces"));
}

TEST_CASE("onnx: operations in pieces reach the kernels of the library's own") {
  const nn::OnnxRunner model = onnx_model("pieces");
  const OnnxCase given("pieces");
  const auto x = given.inputs.at("x").as<float, 2, 2, 5, 8>();
  const auto mask = given.inputs.at("mask").as<float, 2, 1, 5, 5>();
  const nn::LayerNorm<8> norm;
  const NoGrad no_grad;
  const auto check_kernels = [&](const std::string& output, const auto& own) {
    INFO(output);
    jit(own)();
    const Counters before = counters();
    jit(own)();
    const Counters between = counters();
    jit([&] { return model(given.inputs).at(output).as<float, 2, 2, 5, 8>(); })();
    CHECK(counters().kernels - between.kernels == between.kernels - before.kernels);
    CHECK(counters().flops - between.flops == between.flops - before.flops);
  };
  check_kernels("LayerNorm", [&] { return norm(x); });
  check_kernels("Gelu", [&] { return x.gelu_erf(); });
  check_kernels("TanhGelu", [&] { return x.gelu(); });
  check_kernels("Attention", [&] { return x.scaled_dot_product_attention(x, x, mask); });
}

TEST_CASE("onnx: with bounds one compilation serves all sizes, from either of PyTorch's exporters") {
  for (const std::string name : {"encoder_torchscript", "encoder_dynamo"}) {
    INFO(name);
    const nn::OnnxRunner model = onnx_model(name, {.bounds = {{"batch", 4}, {"length", 12}}});
    for (const auto& named : model.dimensions()) CHECK_MESSAGE(named.second.is_bounded, named.second.reason);
    OnnxCase(name).check(model);
    const std::int64_t compiles = counters().compiles;
    for (const int number : {1, 2, 3}) OnnxCase(name, number).check(model);
    CHECK(counters().compiles == compiles);
  }
}

TEST_CASE("onnx: bounds pass through a reshape that joins axes") {
  const nn::OnnxRunner model = onnx_model("joined", {.bounds = {{"batch", 4}, {"length", 5}}});
  for (const int number : {0, 1, 2}) OnnxCase("joined", number).check(model);
  for (const auto& named : model.dimensions()) CHECK_MESSAGE(named.second.is_bounded, named.second.reason);
}

TEST_CASE("onnx: a model takes bounded tensors inside jit") {
  const nn::OnnxRunner model = onnx_model("classifier");
  using Images = Tensor<float, upto<4>, 2, 6, 6>;
  const auto classify = jit([&](const Images& images) {
    return model({{"images", images}}).at("y").as<float, upto<4>, 3>();
  });
  for (const int number : {0, 1}) {
    const OnnxCase given("classifier", number);
    const AnyTensor& images = given.inputs.at("images");
    check_same(classify(Images::from(images.to_vector<float>(), {images.shape()[0]})), given.outputs.at("y"),
               like_the_peer);
  }
}

TEST_CASE("onnx: a bound that the graph stops is named, and its sizes are planned one by one") {
  const nn::OnnxRunner model = onnx_model("classifier", {.bounds = {{"batch", 4}, {"height", 8}}});
  CHECK(model.dimensions().at("batch").is_bounded);
  CHECK_FALSE(model.dimensions().at("height").is_bounded);
  check_mentions(model.dimensions().at("height").reason, {"Conv", "fixed extent on axis 2"});
  for (const int number : {0, 1, 2}) OnnxCase("classifier", number).check(model);

  const nn::OnnxRunner half_open = onnx_model("classifier", {.bounds = {{"height", 8}}});
  OnnxCase("classifier").check(half_open);
  check_mentions(half_open.dimensions().at("height").reason, {"Conv"});
  CHECK(half_open.dimensions().at("batch").reason == "it has no bound");
}

TEST_CASE("onnx: a plan that was dropped is made again") {
  const nn::OnnxRunner reshaper = onnx_model("stages", {.max_plans = 1});
  for (const int number : {0, 1, 2, 0}) OnnxCase("stages", number).check(reshaper);
  check_error([] { onnx_model("external", {.max_plans = 0}); }, {"max_plans"});
}

TEST_CASE("onnx: data decides shapes and branches between stages") {
  const nn::OnnxRunner stages = onnx_model("stages", {.bounds = {{"rows", 4}}});
  check_mentions(stages.dimensions().at("rows").reason, {"Reshape", "elements of a tensor"});
  for (const int number : {0, 1, 2}) OnnxCase("stages", number).check(stages);
  const nn::OnnxRunner control = onnx_model("control");
  for (const int number : {0, 1, 0}) OnnxCase("control", number).check(control);
  check_error(jit([&] { control(OnnxCase("control").inputs); }), {"control.onnx", "If", "one recorded step"});
}

TEST_CASE("onnx: threads share a model") {
  const nn::OnnxRunner model = onnx_model("classifier");
  std::vector<nn::StateDict> results(4);
  {
    std::vector<std::jthread> threads;
    for (std::size_t i = 0; i < results.size(); ++i)
      threads.emplace_back([&, i] { results[i] = model(OnnxCase("classifier", static_cast<int>(i % 2)).inputs); });
  }
  for (std::size_t i = 0; i < results.size(); ++i)
    check_same(results[i], OnnxCase("classifier", static_cast<int>(i % 2)).outputs, like_the_peer);
}

TEST_CASE("onnx: each call draws new random numbers") {
  const nn::OnnxRunner model = onnx_model("noise");
  const Tensor x = ones<4000>().requires_grad();
  const auto draw = [&] { return model({{"x", x}}).at("y").as<float, 4000>(); };
  const Tensor first = draw();
  check_values(first.mean(), {3}, {.absolute = 0.15});
  check_values((first - draw()).square().mean(), {8}, {.absolute = 0.8});
  check_error([&] { first.sum().backward(); }, {"draws random numbers", "Training"});
  const Training training;
  const Tensor drawn = draw();
  drawn.sum().backward();
  check_same(x.grad(), drawn, float_rounding);
}

}  // namespace
}  // namespace onnx_running_tests
