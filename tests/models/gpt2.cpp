// GPT-2, and what the examples build on it. They share one small model, since each size is slow to compile.
#include <doctest/doctest.h>

#include <filesystem>
#include <span>
#include <stdexcept>
#include <string>
#include <tinygrad/models/gpt2.hpp>
#include <vector>

#include "../../examples/support/output_folder.hpp"
#include "../../examples/support/reader.hpp"
#include "../../examples/support/trainer.hpp"
#include "support/messages.hpp"
#include "support/sandbox.hpp"
#include "training.hpp"

using namespace tinygrad;
using tests::floats_of;
using tests::relative_error;

namespace {

constexpr models::GPT2Config tiny{.layers = 2, .heads = 2, .width = 16, .vocabulary = 23, .context = 12};
using Model = models::GPT2<tiny>;
using Reader = examples::Reader<Model>;
using Trainer = examples::Trainer<Model, 1, 12>;
using Tokens = Tensor<int, 1, 12>;

const std::vector<int> text{3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8, 9, 7, 9, 3, 22, 3, 8, 4, 6, 2, 6, 4, 3};

Tokens tokens_from(std::size_t start) { return Tokens::from(std::span(text).subspan(start, 12)); }

/// Its attention is strong, so that a wrong key or position shows in the logits.
Model sensitive_model() {
  manual_seed(1);
  Model model;
  for (const auto& block : model.h) {
    block.attn.c_attn.weight.assign(block.attn.c_attn.weight * 20);
    block.attn.c_proj.weight.assign(block.attn.c_proj.weight * 20);
  }
  realize(nn::get_parameters(model));
  return model;
}

std::vector<float> row_of(const std::vector<float>& logits, std::size_t position) {
  const auto row = std::span(logits).subspan(position * tiny.vocabulary, tiny.vocabulary);
  return {row.begin(), row.end()};
}

std::vector<float> losses_of(Trainer& trainer, int steps) {
  std::vector<float> losses;
  while (std::ssize(losses) < steps) losses.push_back(trainer.step());
  return losses;
}

template <class T>
double error_in_type() {
  const NoGrad no_grad;
  const Model model = sensitive_model();
  const models::GPT2<tiny, T> converted;
  converted.load_pretrained(nn::get_state_dict(model));
  const Tensor<T, 1, 12, tiny.vocabulary> logits = converted(tokens_from(0));
  return relative_error(floats_of(logits), floats_of(model(tokens_from(0))));
}

}  // namespace

TEST_CASE("gpt2: the cache gives the logits of the full pass, and a second position compiles nothing") {
  const NoGrad no_grad;
  const Model model = sensitive_model();
  const std::vector<float> expected = floats_of(model(tokens_from(0)));
  const Model::Cache<> cache(model);
  realize(nn::get_state_dict(cache));
  for (std::size_t position = 0; position < 12; ++position) {
    reset_counters();
    const Tensor logits = model(Tensor<int, 1, 1>{{text[position]}}, cache, position);
    realize(logits, nn::get_state_dict(cache));
    CHECK(relative_error(floats_of(logits), row_of(expected, position)) < 1e-5);
    if (position > 0) CHECK(counters().compiles == 0);
  }
  CHECK_THROWS_AS(model(Tensor<int, 1, 1>(), cache, 12), Error);
  CHECK_THROWS_AS(model(Tensor<int, 1, 1>(), cache, -1), Error);
  CHECK_THROWS_AS(model(Tensor<int, 1, 1>(), Model::Cache<>(Model(1)), 0), Error);
  CHECK_THROWS_AS(Model(-1), Error);
}

TEST_CASE("gpt2: a prompt of any length is read through the cache, up to the end of the context") {
  const NoGrad no_grad;
  const Model model = sensitive_model();
  const std::vector<float> expected = floats_of(model(tokens_from(0)));
  for (const std::vector<std::size_t>& sizes : {std::vector<std::size_t>{6, 1, 1, 1, 1, 1, 1}, {1, 2, 6, 3}, {12}}) {
    Reader reader(model);
    std::size_t position = 0;
    for (const std::size_t size : sizes) {
      reset_counters();
      const std::vector<float> logits = reader.read(std::span(text).subspan(position, size));
      if (position > 6) CHECK(counters().compiles == 0);
      position += size;
      CHECK(relative_error(logits, row_of(expected, position - 1)) < 1e-5);
    }
    CHECK(reader.room() == 0);
    CHECK_THROWS_AS(reader.read(std::span(text).first(1)), std::runtime_error);
  }
}

TEST_CASE("gpt2: one recording takes batches of any size and length, and a replay refuses to overfill the cache") {
  const NoGrad no_grad;
  const Model model = sensitive_model();
  using Prompts = Tensor<int, upto<2>, upto<12>>;
  const auto forward = jit([&](const Prompts& tokens) { return model(tokens); });
  const std::vector<float> expected = floats_of(model(tokens_from(0)));
  CHECK(relative_error(floats_of(forward(Prompts::from(std::span(text).first(12), {1, 12}))), expected) < 1e-5);
  reset_counters();
  const std::vector<float> both = forward(Prompts::from({9, 9, 9, 3, 1, 4}, {2, 3})).to_vector();
  CHECK(counters().compiles == 0);
  CHECK(relative_error(row_of(both, 5), row_of(expected, 2)) < 1e-5);

  const Model::Cache<> cache(model);
  const auto read = jit([&](const Tensor<int>& position) { return model(Tensor<int, 1, 1>(), cache, position); });
  tests::check_throws<Error>([&] { read(12); }, {"at most 12, got 13"});
  CHECK(floats_of(cache.keys[0]) == floats_of(Model::Cache<>::Past()));
}

TEST_CASE("gpt2: it runs in half and bfloat16") {
  CHECK(error_in_type<half>() < 5e-3);
  CHECK(error_in_type<bfloat16>() < 4e-2);
}

TEST_CASE_TEMPLATE("gpt2: it trains with narrow weights", T, half, bfloat16) {
  manual_seed(1);
  const models::GPT2<Model::config, T> model;
  tests::check_trains_in_flat_memory(
      jit(tests::training_step(nn::optim::AdamW(nn::get_parameters(model), {.lr = 1e-2}), [&] {
        return model(tokens_from(0)).cast(dtype<float>).sparse_categorical_crossentropy(tokens_from(1));
      })));
}

TEST_CASE("gpt2: it trains in flat memory, with and without jit") {
  manual_seed(1);
  const Model model;
  const tests::Step step = tests::training_step(nn::optim::AdamW(nn::get_parameters(model), {.lr = 1e-2}), [&] {
    return model(tokens_from(0)).sparse_categorical_crossentropy(tokens_from(1));
  });
  SUBCASE("without") { tests::check_trains_in_flat_memory(step); }
  SUBCASE("with") { tests::check_trains_in_flat_memory(jit(step)); }
}

TEST_CASE("gpt2: a folder with Hugging Face's names loads, with as many layers as it has") {
  const tests::TemporaryFolder folder;
  const Model model(1);
  nn::StateDict published = nn::get_state_dict(model, "transformer");
  CHECK(published.size() == 16);
  for (const std::string name : {"ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj"}) {
    CHECK(published.contains("transformer.h.0." + name + ".bias"));
  }
  CHECK(published.at("transformer.h.0.mlp.c_fc.weight").shape() == std::vector<std::int64_t>{16, 64});
  published.emplace("transformer.h.0.attn.bias", Tensor<float, 1, 1, 12, 12>());
  published.emplace("transformer.h.0.attn.masked_bias", Tensor<float>());
  published.emplace("lm_head.weight", model.wte.weight);
  const auto load = [&] {
    nn::safe_save(published, folder / "model.safetensors");
    return examples::load_gpt2<Model>(folder.path());
  };

  SUBCASE("whole") { CHECK(floats_of(load()(tokens_from(0))) == floats_of(model(tokens_from(0)))); }
  SUBCASE("with the tied embedding under its second name alone") {
    published.erase("transformer.wte.weight");
    const Model loaded(1);
    loaded.load_pretrained(published);
    CHECK(floats_of(loaded.wte.weight) == floats_of(model.wte.weight));
  }
  SUBCASE("with a tensor missing") {
    published.erase("transformer.wpe.weight");
    tests::check_throws<Error>(load, {"model.safetensors", "missing: wpe.weight"});
  }
  SUBCASE("of another size") {
    published.at("transformer.wte.weight") = Tensor<float, 1, 1024>();
    tests::check_throws<std::runtime_error>(load, {"width 1024", "width 16", "TINYGRAD_GPT2_SIZE=medium"});
  }
  SUBCASE("with other heads") {
    tests::write_file(folder / "config.json", R"({"n_head": 4})");
    tests::check_throws<std::runtime_error>(load, {"config.json", "\"n_head\" is 4"});
  }
}

TEST_CASE("finetune: a resumed run has the losses of one that never stopped, and its folder loads") {
  const tests::TemporaryFolder folder;
  Trainer trainer(sensitive_model(), text);
  trainer.set_lr(1e-2);
  const std::vector<float> early = losses_of(trainer, 5);
  trainer.save(folder / "checkpoint");
  const std::vector<float> late = losses_of(trainer, 20);
  CHECK(late.back() < early.front() * 0.75);

  Trainer resumed = Trainer::resume(folder / "checkpoint", text);
  CHECK(resumed.steps() == 5);
  resumed.save(folder / "checkpoint");  // Over the file that it is mapped from.
  CHECK(losses_of(resumed, 20) == late);

  examples::save_gpt2(resumed.model(), folder.path());
  const auto loaded = examples::load_gpt2<Model>(folder.path());
  CHECK(relative_error(floats_of(loaded(tokens_from(0))), floats_of(trainer.model()(tokens_from(0)))) < 1e-5);
}

TEST_CASE("finetune: a short or changed text, a damaged checkpoint and a diverging loss are refused") {
  const tests::TemporaryFolder folder;
  const std::string path = folder / "checkpoint";
  using Refusal = std::runtime_error;
  tests::check_throws<Refusal>([] { return Trainer(Model(), std::vector<int>(12)); }, {"12 tokens", "at least 13"});

  Trainer trainer(sensitive_model(), text);
  trainer.save(path);
  tests::check_throws<Refusal>([&] { Trainer::resume(path, {text.rbegin(), text.rend()}); }, {path, "another text"});
  std::filesystem::resize_file(path, std::filesystem::file_size(path) - 1);
  tests::check_throws<Refusal>([&] { Trainer::resume(path, text); }, {path, "cut off"});

  trainer.set_lr(1e30);
  tests::check_throws<Refusal>([&] { losses_of(trainer, 5); }, {"not finite", "learning rate"});
}

TEST_CASE("finetune: the output folder keeps what other runs made") {
  const tests::TemporaryFolder folder;
  const std::string path = folder / "new/run";
  const auto check_refused = [&](bool resume, const std::string& reason) {
    tests::check_throws<std::runtime_error>([&] { const examples::OutputFolder second(path, resume); }, {path, reason});
  };
  check_refused(true, "no checkpoint");
  {
    const examples::OutputFolder running(path, false);
    check_refused(false, "another run");
  }
  tests::write_file(path + "/model.safetensors", "");
  check_refused(false, "already holds");
  tests::write_file(path + "/checkpoint.safetensors", "");
  check_refused(false, "--resume");

  tests::write_file(path + "/checkpoint.safetensors.17-0.tmp", "");
  tests::write_file(path + "/notes.tmp", "");
  const examples::OutputFolder resumed(path, true);
  CHECK(std::filesystem::exists(resumed.checkpoint()));
  CHECK(std::filesystem::exists(path + "/notes.tmp"));
  CHECK(!std::filesystem::exists(path + "/checkpoint.safetensors.17-0.tmp"));
}
