// Llama against the values of Hugging Face's transformers, from folders and from GGUF files.
#include <doctest/doctest.h>

#include <filesystem>
#include <string>
#include <tinygrad/models/llama.hpp>
#include <vector>

#include "../../examples/support/reader.hpp"
#include "files.hpp"
#include "support/sandbox.hpp"
#include "support/tensors.hpp"

namespace llama_tests {
namespace {

using namespace tinygrad;
using namespace tests;

constexpr models::LlamaConfig tiny{
    .layers = 2, .heads = 4, .kv_heads = 2, .width = 32, .hidden = 64, .vocabulary = 260, .context = 96};
using Model = models::Llama<tiny>;
using Tokens = Tensor<int, 2, 21>;
using Logits = Tensor<float, 2, 21, 260>;

/// The logits are about 3, and the attention is sharp.
constexpr Tolerance in_floats{.absolute = 2e-4};

nn::StateDict expected(const std::string& family) {
  return nn::safe_load(stored_file(family + "/expected.safetensors"));
}
Tokens tokens_of(const std::string& family) { return expected(family).at("tokens").as<int, 2, 21>(); }

Model from_folder(const std::string& folder) {
  Model model;
  model.load_pretrained(nn::safe_load(folder + "/model.safetensors"));
  return model;
}

Model from_gguf(const std::string& family) {
  Model model;
  model.load_pretrained(nn::gguf_load(stored_file(family + ".gguf")));
  return model;
}

/// Only every tenth is stored.
Tensor<float, 2, 21, 26> stored_part(const Logits& logits) { return logits.slice(all, all, range<0, 260, 10>); }

Tensor<float> loss_of(const Model& model, const Tokens& tokens) {
  const Tensor guesses = model(tokens).slice(all, range<0, 20>).reshape(shape<40, 260>);
  return guesses.cross_entropy(tokens.slice(all, range<1, 21>).flatten());
}

/// The tiny Llama's folder, with `part` of its config.json replaced.
void copy_with(const TemporaryFolder& folder, const std::string& part, const std::string& replacement) {
  std::string config = read_file(stored_file("llama/config.json"));
  REQUIRE(config.find(part) != std::string::npos);
  write_file(folder / "config.json", config.replace(config.find(part), part.size(), replacement));
  write_file(folder / "model.safetensors", read_file(stored_file("llama/model.safetensors")));
}

}  // namespace

TEST_CASE("a Llama 3 and a Qwen2 give transformers' logits, from a folder and from a GGUF file") {
  for (const std::string family : {"llama", "qwen2"}) {
    INFO(family);
    const AnyTensor wanted = expected(family).at("logits");
    const Model floats = from_folder(stored_file(family));
    CHECK(floats.embed_tokens.weight.format() == nn::WeightFormat::bf16);
    CHECK(floats.lm_head.weight.is_present() == (family == "qwen2"));
    check_same(stored_part(floats(tokens_of(family))), wanted, in_floats);

    Model quantized = from_gguf(family);
    CHECK(quantized.layers[0].self_attn.q_proj.weight.format() == nn::WeightFormat::q8_0);
    CHECK(quantized.layers[1].self_attn.q_proj.weight.format() == nn::WeightFormat::f16);
    const float error = (stored_part(quantized(tokens_of(family))) - wanted.as<float, 2, 21, 26>()).abs().mean().item();
    CHECK(error > 1e-3);
    CHECK(error < 0.05);
    quantized.round_activations(false);
    check_same(stored_part(quantized(tokens_of(family))), wanted, in_floats);
  }
}

TEST_CASE("through a cache, pieces of a text give the logits of the whole") {
  const Model model = from_folder(stored_file("llama"));
  const Tokens tokens = tokens_of("llama");
  const auto in_pieces = [&](const auto& cache) {
    const Tensor start = model(tokens.slice(all, range<0, 20>), cache, 0);
    return stored_part(cat(axis<1>, start, model(tokens.slice(all, range<20, 21>), cache, Tensor<int>(20))));
  };
  check_same(in_pieces(Model::Cache<2>(model)), expected("llama").at("logits"), in_floats);
  check_same(in_pieces(Model::Cache<2, half>(model)), expected("llama").at("logits"), {.absolute = 0.1});
  check_error([&] { model(tokens, Model::Cache<2>(model), 76); }, {"21 elements from position 76"});
}

TEST_CASE("a reader takes a prompt in pieces, and keeps what a new text has in common with it") {
  const Model model = from_folder(stored_file("llama"));
  const std::vector<int> text = tokens_of("llama").slice(at<0>).to_vector();
  examples::Reader<Model, Model::Cache<>, 8> reader(model);
  std::vector<int> other = text;
  other[11] += 1;
  reader.read(other);
  const std::span<const int> unread = reader.rewind_for(text);
  CHECK(unread.size() == 10);
  const Tensor logits = Tensor<float, 260>::from(reader.read(unread));
  const Tensor wanted = expected("llama").at("logits").as<float, 2, 21, 26>();
  check_same(logits.slice(range<0, 260, 10>), wanted.slice(at<0>, at<20>), in_floats);
  CHECK(reader.room() == 75);
  CHECK(reader.rewind_for(text).size() == 1);
}

TEST_CASE("with float weights a Llama has transformers' gradients, and trains") {
  Model model = from_folder(stored_file("qwen2"));
  model.convert(nn::WeightFormat::f32);
  const Tokens tokens = tokens_of("qwen2");
  loss_of(model, tokens).backward();
  const nn::StateDict state = nn::get_state_dict(model);
  const nn::StateDict wanted = expected("qwen2");
  check_same(state.at("layers.0.self_attn.k_proj.weight").grad(), wanted.at("key_gradient"), {.absolute = 2e-5});
  check_same(state.at("layers.0.input_layernorm.weight").grad(), wanted.at("norm_gradient"), {.absolute = 2e-5});

  const Model fresh({.ties_embeddings = false});
  CHECK(nn::get_parameters(fresh).size() == 21);
  nn::optim::AdamW optimizer(nn::get_parameters(fresh), {.lr = 0.01});
  auto step = jit([&] {
    optimizer.zero_grad();
    Tensor loss = loss_of(fresh, tokens);
    loss.backward();
    optimizer.step();
    return loss;
  });
  CHECK(step().item() == doctest::Approx(std::log(260)).epsilon(0.02));
  for (int i = 0; i < 60; ++i) step();
  CHECK(step().item() < 0.1);
}

TEST_CASE("a saved Llama brings its formats, its settings, its biases and its output layer") {
  const TemporaryFolder folder;
  const Model model = from_gguf("llama");
  for (const std::string family : {"qwen2", "llama"}) {
    const Model original = from_gguf(family);
    nn::safe_save(nn::get_state_dict(original), folder / "model.safetensors");
    model.load_pretrained(nn::safe_load(folder / "model.safetensors"));
    check_same(model(tokens_of(family)), original(tokens_of(family)));
  }
}

TEST_CASE("a model and its cache cost nothing until they are used") {
  using Large = models::Llama<models::LlamaConfig{32, 32, 8, 4096, 14336, 128256, 8192}>;
  reset_counters();
  const std::int64_t before = counters().memory_used;
  const Large model;
  const Large::Cache<> cache(model);
  CHECK(counters().kernels == 0);
  CHECK(counters().memory_peak - before < 10'000);
}

TEST_CASE("config.json is read in its older spelling, and what Llama cannot follow is named") {
  const TemporaryFolder folder;
  const auto check_refused = [&](const std::string& part, const std::string& replacement, const std::string& cause) {
    copy_with(folder, part, replacement);
    check_error([&] { from_folder(folder / "."); }, {"config.json", cause});
  };
  check_refused("\"llama3\"", "\"yarn\"", "\"yarn\"");
  check_refused(R"("llama")", R"("gemma")", R"("gemma")");
  check_refused(R"("silu")", R"("gelu")", R"("gelu")");
  check_refused(R"("llama")", R"("mistral", "sliding_window": 16)", "sliding window of 16");
  check_refused(R"("llama")", R"("llama", "partial_rotary_factor": 0.5)", "partial_rotary_factor");
  check_refused(R"("num_attention_heads": 4)", R"("num_attention_heads": 2)", "2 heads");
  check_refused(R"("tie_word_embeddings": true)", R"("tie_word_embeddings": false)", "no lm_head.weight");
  check_refused(R"("rms_norm_eps": 0.01)", R"("rms_norm_eps": "small")", "must be a number");
  check_refused("}", "", "malformed JSON");

  copy_with(folder, R"("rope_parameters")", R"("rope_theta": 1e2, "rope_scaling")");
  check_same(stored_part(from_folder(folder / ".")(tokens_of("llama"))), expected("llama").at("logits"), in_floats);
}

TEST_CASE("a file's sizes can be read before a model is built for them") {
  for (const std::string name : {"llama.gguf", "qwen2/config.json"}) {
    const models::LlamaConfig sizes = models::llama_config_of(stored_file(name));
    CHECK(std::vector{sizes.layers, sizes.heads, sizes.kv_heads, sizes.width, sizes.hidden, sizes.vocabulary,
                      sizes.context, sizes.channels()} == std::vector<std::int64_t>{2, 4, 2, 32, 64, 260, 96, 8});
  }
  check_error([] { models::llama_config_of(stored_file("formats.gguf")); }, {"formats.gguf", "architecture \"none\""});
}

}  // namespace llama_tests
