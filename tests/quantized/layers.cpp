// Quantised layers in a model of one's own: loading, saving, gradients and memory.
#include <doctest/doctest.h>

#include <cstdint>
#include <string>
#include <tinygrad/quantized.hpp>
#include <vector>

#include "export/compiled.hpp"
#include "support/quantized.hpp"
#include "support/sandbox.hpp"

namespace layer_tests {
namespace {

using namespace tinygrad;
using namespace tests;
using nn::WeightFormat;

using Layer = nn::QuantizedLinear<256, 40>;

nn::StateDict state_in(WeightFormat format) { return {{"weight", random_blocks(format, 40, 256)}}; }

Layer layer_in(WeightFormat format) {
  Layer layer;
  nn::load_state_dict(layer, state_in(format));
  return layer;
}

Tensor<float, 6, 256> inputs() { return Tensor<float, 6, 256>::from(activations(6, 256)); }

Values product_in(WeightFormat format, bool rounds = true) {
  const Values x = values_of(inputs());
  return times_transposed(rounds ? rounded_to_8_bits(x) : x, values_of(random_blocks(format, 40, 256)), 256);
}

}  // namespace

TEST_CASE("a layer rounds its activations unless it is told not to") {
  for (const WeightFormat format : {WeightFormat::q8_0, WeightFormat::q5_k}) {
    Layer layer = layer_in(format);
    check_values(layer(inputs()), product_in(format), sum_of_products);
    layer.rounds_activations = false;
    const Values exact = product_in(format, false);
    check_values(layer(inputs()), exact, sum_of_products);
    check_values(layer(inputs().slice(at<5>)), {exact.end() - 40, exact.end()}, sum_of_products);
    CHECK_FALSE(difference(exact, product_in(format), sum_of_products).empty());
  }
}

TEST_CASE("a NaN or an infinity in a row reaches all of its results, and no others") {
  for (const float bad : {not_a_number, inf}) {
    std::vector<float> x = activations(6, 256);
    x[2 * 256 + 40] = bad;
    const Values y = values_of(layer_in(WeightFormat::q4_0)(Tensor<float, 6, 256>::from(x)));
    for (std::size_t i = 0; i < y.size(); ++i) CHECK(std::isfinite(y[i]) == (i / 40 != 2));
  }
}

TEST_CASE("a layer made from a float one keeps its bias, and says what it cannot hold") {
  const nn::Linear<64, 8> floats;
  const nn::QuantizedLinear<64, 8> layer(floats, WeightFormat::q8_0);
  const Tensor x = randn<3, 64>();
  check_same(layer(x), floats(x), {.absolute = 0.02});
  check_same(*layer.bias.get(), floats.bias);
  CHECK(layer(x.cast(dtype<half>)).to_vector().size() == 24);
  CHECK(nn::get_parameters(layer).size() == 1);

  using Small = nn::QuantizedWeight<2, 32>;
  check_error([] { Small(ones<2, 32>(), WeightFormat::q5_0); }, {"can only load Q5_0"});
  check_error([] { Small(ones<2, 32>() * not_a_number, WeightFormat::q8_0); }, {"Q8_0 cannot hold the weight"});
  check_error([] { Small(ones<2, 32>() * 1e6, WeightFormat::q4_0); }, {"Q4_0 cannot hold the weight 1"});
  check_error([] { nn::QuantizedWeight<2, 48>(ones<2, 48>(), WeightFormat::q4_0); }, {"multiple of 32", "48"});
}

TEST_CASE("an embedding gives rows of the decoded table") {
  for (const WeightFormat format : quantized_formats) {
    const nn::QuantizedEmbedding<40, 256> embedding;
    const nn::StateDict state = state_in(format);
    nn::load_state_dict(embedding, state);
    const Tensor rows = Tensor<int, upto<8>>::from({39, 0, 17, -2}, {4});
    CHECK(embedding(rows).to_vector() == state.at("weight").as<float, 40, 256>()[rows].to_vector());
  }
}

TEST_CASE("the gradient reaches the input, and trains an adapter under frozen weights") {
  const Layer layer = layer_in(WeightFormat::q4_k);
  const Tensor weights = random_blocks(WeightFormat::q4_k, 40, 256).as<float, 40, 256>();
  const Tensor x = inputs().requires_grad();
  const Tensor dy = randn<6, 40>();
  (layer(x) * dy).sum().backward();
  check_values(x.grad(), times_transposed(values_of(dy), values_of(weights.transpose()), 40), sum_of_products);

  with_and_without_jit([&](Mode mode) {
    manual_seed(0);
    const nn::Linear<256, 8, no_bias> down;
    const nn::Linear<8, 256, no_bias> up;
    const auto loss_now = [&] { return Tensor((layer(inputs() + up(down(inputs()))) - dy).square().mean()); };
    nn::optim::Adam optimizer(nn::get_parameters(layer, down, up), {.lr = 0.01});
    const float first = loss_now().item();
    const auto step = mode([&] {
      optimizer.zero_grad();
      loss_now().backward();
      optimizer.step();
    });
    for (int i = 0; i < 100; ++i) step();
    CHECK(loss_now().item() < first / 100);
    check_same(layer.weight.dequantized(), weights);
  });
}

TEST_CASE("no product and no gradient makes a float copy of a weight") {
  constexpr std::int64_t float_bytes = std::int64_t{1024} * 1024 * 4;
  nn::QuantizedLinear<1024, 1024> layer;
  nn::load_state_dict(layer, {{"weight", random_blocks(WeightFormat::q4_0, 1024, 1024)}});
  const Tensor x = randn<32, 1024>().realize().requires_grad();
  for (const bool rounds : {true, false}) {
    layer.rounds_activations = rounds;
    with_and_without_jit([&](Mode mode) {
      const std::int64_t before = counters().memory_used;
      reset_counters();
      mode([&] {
        const Tensor loss = layer(layer(layer(x))).square().sum().realize();
        loss.backward();
        x.grad().realize();
      })();
      mode([&] { layer(x).realize(); })();
      CHECK(counters().memory_peak - before < float_bytes / 2);
    });
  }
}

TEST_CASE("a layer takes the format of each load, in all its copies and recordings, but not in a clone") {
  const Layer layer = layer_in(WeightFormat::q4_0);
  const Layer clone = nn::clone(layer);
  auto replay = jit([layer](const Tensor<float, 6, 256>& x) { return layer(x); });
  for (const WeightFormat format : {WeightFormat::q4_0, WeightFormat::q4_1, WeightFormat::q6_k}) {
    nn::load_state_dict(layer, state_in(format));
    CHECK(layer.weight.format() == format);
    check_values(replay(inputs()), product_in(format), sum_of_products);
  }
  nn::load_state_dict(layer, {{"weight", zeros<40, 256>(dtype<half>)}, {"bias", ones<40>()}});
  CHECK(layer.weight.format() == WeightFormat::f16);
  check_values(replay(inputs()), Values(240, 1));
  nn::load_state_dict(layer, state_in(WeightFormat::q8_0), {.strict = false});
  CHECK(layer.bias.get());
  nn::load_state_dict(layer, state_in(WeightFormat::q8_0));
  CHECK_FALSE(layer.bias.get());
  check_values(clone(inputs()), product_in(WeightFormat::q4_0), sum_of_products);
}

TEST_CASE("a file's tensor that was assigned loads with its new values") {
  const nn::StateDict state = state_in(WeightFormat::q4_0);
  state.at("weight").assign(ones<40, 256>());
  const Layer layer;
  nn::load_state_dict(layer, state);
  check_same(layer.weight.dequantized(), ones<40, 256>());
}

TEST_CASE("a saved layer loads in its format, and a state that does not fit changes nothing") {
  const TemporaryFolder folder;
  const Layer layer;
  for (const WeightFormat format : quantized_formats) {
    nn::safe_save(nn::get_state_dict(layer_in(format)), folder / "layer.safetensors");
    nn::load_state_dict(layer, nn::safe_load(folder / "layer.safetensors"));
    CHECK(layer.weight.format() == format);
    check_same(layer.weight.dequantized(), random_blocks(format, 40, 256));
  }
  nn::StateDict damaged = nn::get_state_dict(layer_in(WeightFormat::q4_k));
  damaged.erase("weight.multipliers");
  nn::StateDict extra = state_in(WeightFormat::q4_0);
  extra.emplace("bais", ones<40>());
  check_error([&] { nn::load_state_dict(layer, damaged); }, {"weight.codes", "(40, 256)"});
  check_error([&] { nn::load_state_dict(layer, extra); }, {"unused: bais"});
  check_error([&] { nn::load_state_dict(layer, {}); }, {"missing: weight"});
  check_error([&] { nn::load_state_dict(layer, {{"weight", ones<256, 40>()}}); }, {"wrong shape: weight", "(256, 40)"});
  CHECK(layer.weight.format() == WeightFormat::q6_k);
}

TEST_CASE("a layer exports as C, whether or not the C compiler may use its target's instructions") {
  const TemporaryFolder folder;
  for (const WeightFormat format : {WeightFormat::q8_0, WeightFormat::q5_k}) {
    const Layer layer = layer_in(format);
    const auto step = [&](const Tensor<float, 6, 256>& x) { return layer(x); };
    for (const auto& [target, compiler] :
         {std::pair{"native", "gcc -O1 -march=native"}, {"portable", "gcc -O1"}, {"avx512-vnni", "gcc -O0"}}) {
      const ExportOptions options{folder / "model", nn::get_state_dict(layer), target};
      INFO(nn::name_of(format), " for ", options.target);
      const ExportReport report = export_c(step, options, inputs());
      Compiled compiled(folder, report, compiler);
      REQUIRE(compiled.load(folder / "model.safetensors") == 0);
      check_values(compiled.run({inputs()}, {zeros<6, 40>()})[0], product_in(format), sum_of_products);
    }
  }
}

}  // namespace layer_tests
