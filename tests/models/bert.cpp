// BERT against the values of Hugging Face's transformers, which make_bert.py stores, and what the examples build on it.
#include <doctest/doctest.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <tinygrad/models/bert.hpp>
#include <type_traits>
#include <vector>

#include "../../examples/support/bert_folder.hpp"
#include "../../examples/support/embedder.hpp"
#include "support/messages.hpp"
#include "support/sandbox.hpp"
#include "training.hpp"

namespace bert_tests {
namespace {

using namespace tinygrad;
using tests::floats_of;
using tests::relative_error;

constexpr models::BERTConfig tiny{.layers = 2, .heads = 2, .width = 8, .hidden = 12, .vocabulary = 23, .context = 12};
using Model = models::BERT<tiny>;
using Fixed = Tensor<int, 3, 7>;
using Bounded = Tensor<int, upto<4>, upto<12>>;

nn::StateDict stored() { return nn::safe_load(std::filesystem::path(__FILE__).replace_extension("safetensors")); }

template <class Input = Fixed>
Input input(const std::string& name) {
  Fixed values = stored().at(name).as<int, 3, 7>();
  if constexpr (std::is_same_v<Input, Fixed>) {
    return values;
  } else {
    return Input::from(values.to_vector(), {3, 7});
  }
}

template <std::int64_t... Shape>
double error_against(const std::string& name, const Expr auto& actual) {
  return relative_error(floats_of(actual), floats_of(stored().at(name).as<float, Shape...>()));
}

template <class T = float>
models::BERT<tiny, T> pretrained() {
  models::BERT<tiny, T> model;
  model.load_pretrained(stored().within("weights"));
  return model;
}

}  // namespace

TEST_CASE_TEMPLATE("bert: states, the pooler and gradients are those of transformers", Input, Fixed, Bounded) {
  const Model model = pretrained();
  CHECK(error_against<3, 7, 8>("plain", model(input<Input>("tokens"))) < 1e-5);

  const Tensor states = model(input<Input>("tokens"), input<Input>("mask"), input<Input>("types"));
  const Tensor pooled = model.pooled(states);
  pooled.sum().backward();
  CHECK(error_against<3, 7, 8>("paired", states) < 1e-5);
  CHECK(error_against<3, 8>("pooled", pooled) < 1e-5);
  CHECK(error_against<12, 8>("position_gradient", model.embeddings.position_embeddings.weight.grad()) < 1e-5);
  CHECK(error_against<8, 8>("query_gradient", model.encoder.layer[0].attention.self.query.weight.grad()) < 1e-5);
}

TEST_CASE("bert: it runs in half and bfloat16") {
  const NoGrad no_grad;
  const Tensor<half, 3, 7, 8> in_half = pretrained<half>()(input("tokens"));
  const Tensor<bfloat16, 3, 7, 8> in_bfloat16 = pretrained<bfloat16>()(input("tokens"));
  CHECK(error_against<3, 7, 8>("plain", in_half) < 5e-3);
  CHECK(error_against<3, 7, 8>("plain", in_bfloat16) < 4e-2);
}

TEST_CASE("bert: it trains in flat memory") {
  manual_seed(1);
  const Model model;
  const Fixed tokens = input("tokens");
  const Fixed mask = input("mask");
  tests::check_trains_in_flat_memory(
      jit(tests::training_step(nn::optim::AdamW(nn::get_parameters(model), {.lr = 1e-2}), [&] {
        return (model.pooled(model(tokens, mask)) * 4).cross_entropy(Tensor<int, 3>{5, 0, 2});
      })));
}

TEST_CASE("bert: a mean over no tokens is zero") {
  const Tensor<float, 2, 2, 1> states{{{1}, {3}}, {{5}, {7}}};
  CHECK(floats_of(models::mean_pooled(states, Tensor<int, 2, 2>{{1, 1}, {0, 0}})) == std::vector<float>{2, 0});
}

TEST_CASE("bert: a folder with any of Hugging Face's names loads, with as many layers as it has") {
  const tests::TemporaryFolder folder;
  nn::StateDict published = stored().within("weights.bert");
  const auto load = [&] {
    nn::safe_save(published, folder / "model.safetensors");
    return examples::load_bert<Model>(folder.path());
  };
  const auto check_loads = [&] { CHECK(error_against<3, 7, 8>("plain", load()(input("tokens"))) < 1e-5); };

  SUBCASE("without a prefix") { check_loads(); }
  SUBCASE("without a pooler") {
    published = published.without("pooler");
    check_loads();
  }
  SUBCASE("with the oldest names") {
    published.emplace("embeddings.position_ids", Tensor<std::int64_t, 1, 12>());
    published = published.renamed([](const std::string& name) {
      if (name.find("LayerNorm") == std::string::npos) return "bert." + name;
      return "bert." + name.substr(0, name.rfind('.')) + (name.ends_with("weight") ? ".gamma" : ".beta");
    });
    published.emplace("cls.predictions.bias", Tensor<float, 23>());
    check_loads();
  }
  SUBCASE("with one layer") {
    published = published.without("encoder.layer.1");
    CHECK(load().encoder.layer.size() == 1);
    CHECK_THROWS_AS(Model(0), Error);
  }
  SUBCASE("with a tensor missing") {
    published.erase("pooler.dense.bias");
    tests::check_throws<Error>(load, {"model.safetensors", "missing: pooler.dense.bias"});
  }
  SUBCASE("of another model") {
    published = published.without("encoder");
    tests::check_throws<std::runtime_error>(load, {"model.safetensors", "is not a BERT"});
  }
  SUBCASE("with other heads") {
    tests::write_file(folder / "config.json", R"({"num_attention_heads": 4})");
    tests::check_throws<std::runtime_error>(load, {"config.json", "\"num_attention_heads\" is 4"});
  }
  SUBCASE("of a cased model") {
    tests::write_file(folder / "tokenizer_config.json", R"({"do_lower_case": false})");
    tests::check_throws<std::runtime_error>(load, {"tokenizer_config.json", "\"do_lower_case\" is false"});
  }
}

TEST_CASE("embed: sentences of any number and length keep their order, and only the first call compiles") {
  const examples::Embedder<Model, 2, 9> embed(pretrained());
  static_cast<void>(embed({{1}}));
  reset_counters();

  const std::vector<int> tokens = input("tokens").to_vector();
  const std::vector<int> mask = input("mask").to_vector();
  std::vector<std::vector<int>> sentences(3);
  for (std::size_t at = 0; at < tokens.size(); ++at) {
    if (mask[at] != 0) sentences[at / 7].push_back(tokens[at]);
  }
  std::vector<float> values;
  for (const std::vector<float>& row : embed(sentences)) values.insert(values.end(), row.begin(), row.end());
  const auto cut = embed({{1, 2, 3, 4, 5, 6, 7, 8, 20, 21, 9}, {1, 2, 3, 4, 5, 6, 7, 8, 9}});
  CHECK(embed({}).empty());
  CHECK(counters().compiles == 0);
  CHECK(error_against<3, 8>("embeddings", Tensor<float, 3, 8>::from(values)) < 1e-5);
  CHECK(relative_error(cut[0], cut[1]) < 1e-6);
}

}  // namespace bert_tests
