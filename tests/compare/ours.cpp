// Our side of the comparisons: `ours JOB FOLDER` takes its inputs from the folder, and answers there or on its output.
#include <cstdint>
#include <exception>
#include <fstream>
#include <iostream>
#include <iterator>
#include <map>
#include <span>
#include <string>
#include <tinygrad.hpp>
#include <tinygrad/models/efficientnet.hpp>
#include <tinygrad/models/resnet.hpp>
#include <vector>

#include "../../examples/support/bert_folder.hpp"
#include "../../examples/support/gpt2_folder.hpp"
#include "../../examples/support/image.hpp"
#include "../../examples/support/reader.hpp"
#include "../../examples/support/unicode.hpp"

using namespace tinygrad;

namespace {

/// Texts are separated by a byte that UTF-8 never uses.
constexpr char separator = '\xFF';

constexpr std::int64_t gpt2_length = 100;
constexpr std::int64_t gpt2_prompt = 80;

/// A line of tokens for each text in "texts".
void print_tokens(const auto& tokenizer, const std::string& folder) {
  std::ifstream texts(folder + "/texts");
  for (std::string text; std::getline(texts, text, separator);) {
    for (const int token : tokenizer.encode(text)) std::cout << token << ' ';
    std::cout << '\n';
  }
}

void encode(const std::string& folder) { print_tokens(examples::Tokenizer(examples::gpt2_folder({})), folder); }

void word_pieces(const std::string& folder) {
  print_tokens(examples::WordPieces(examples::minilm_folder({}) + "/vocab.txt"), folder);
}

/// A text for each line of "tokens", streamed as the gpt2 example does.
void decode(const std::string& folder) {
  const examples::Tokenizer tokenizer(examples::gpt2_folder({}));
  std::ifstream lines(folder + "/tokens");
  for (std::string line; std::getline(lines, line);) {
    std::istringstream tokens(line);
    examples::Utf8Stream characters;
    for (int token = 0; tokens >> token;) std::cout << characters.push(tokenizer.bytes_of(token));
    std::cout << characters.finish() << separator;
  }
}

/// Logits from one pass, and from the cache: after a prompt, then token by token.
void gpt2(const std::string& folder) {
  const NoGrad no_grad;
  const Tensor tokens = nn::safe_load(folder + "/inputs").at("tokens").as<int, 1, gpt2_length>();
  const examples::GPT2 model = examples::load_gpt2(examples::gpt2_folder({}));
  examples::Reader reader(model);
  const std::vector<int> ids = tokens.to_vector();
  std::vector<float> cached = reader.read(std::span(ids).first(gpt2_prompt));
  for (const int token : std::span(ids).subspan(gpt2_prompt)) {
    std::ranges::copy(reader.read({&token, 1}), std::back_inserter(cached));
  }
  using Cached = Tensor<float, gpt2_length - gpt2_prompt + 1, examples::GPT2::config.vocabulary>;
  nn::safe_save({{"whole", model(tokens)}, {"cached", Cached::from(cached)}}, folder + "/outputs");
}

/// The states and the pooler's output for pairs of sentences.
void minilm(const std::string& folder) {
  const NoGrad no_grad;
  const nn::StateDict inputs = nn::safe_load(folder + "/inputs");
  const auto input = [&](const std::string& name) { return inputs.at(name).as<std::int64_t, 3, 48>(); };
  const examples::MiniLM model = examples::load_bert(examples::minilm_folder({}));
  const Tensor states = model(input("input_ids"), input("attention_mask"), input("token_type_ids"));
  nn::safe_save({{"states", states}, {"pooled", model.pooled(states)}}, folder + "/outputs");
}

/// The input and the logits for each file in "images".
void resnet50(const std::string& folder) {
  const NoGrad no_grad;
  const std::string published = examples::fetch(examples::published_resnet50);
  const examples::Preprocessing preprocessing = examples::read_preprocessing(published + "/config.json", 224);
  const models::ResNet<50> model;
  nn::load_state_dict(model, nn::safe_load(published + "/model.safetensors"));
  nn::StateDict outputs;
  for (const auto& file : std::filesystem::directory_iterator(folder + "/images")) {
    const std::string name = file.path().filename();
    const auto image =
        Tensor<float, 1, 3, 224, 224>::from(preprocess(examples::load_image(file.path()), preprocessing));
    outputs.emplace("input." + name, image);
    outputs.emplace("logits." + name, model(image).realize());
  }
  nn::safe_save(outputs, folder + "/outputs");
}

/// Logits in both modes and, from the training step, the gradients and the running statistics. The height and the
/// width differ in parity, since the padding depends on it.
template <class Model>
void training_step(const std::string& folder) {
  const Model model;
  nn::load_state_dict(model, nn::safe_load(folder + "/weights"));
  const nn::StateDict inputs = nn::safe_load(folder + "/inputs");
  const Tensor images = inputs.at("images").as<float, 4, 3, 96, 75>().requires_grad();
  nn::StateDict outputs{{"evaluation", model(images).detach().realize()}};

  const Training training;
  const Tensor logits = model(images);
  logits.cross_entropy(inputs.at("labels").as<std::int64_t, 4>()).backward();
  outputs.emplace("training", logits);
  outputs.emplace("gradient.images", images.grad());
  for (const auto& [name, tensor] : nn::get_state_dict(model)) {
    outputs.emplace(tensor.tracks_grad() ? "gradient." + name : name, tensor.tracks_grad() ? tensor.grad() : tensor);
  }
  nn::safe_save(outputs, folder + "/outputs");
}

void print_shapes(const std::string& model, const nn::StateDict& state) {
  for (const auto& [name, tensor] : state) {
    std::cout << model << ' ' << name;
    for (const std::int64_t extent : tensor.shape()) std::cout << ' ' << extent;
    std::cout << '\n';
  }
}

template <int... Depths>
void print_resnets() {
  (print_shapes("resnet" + std::to_string(Depths), nn::get_state_dict(models::ResNet<Depths>())), ...);
}

template <int... Variants>
void print_efficientnets() {
  (print_shapes("tf_efficientnet_b" + std::to_string(Variants), nn::get_state_dict(models::EfficientNet<Variants>())),
   ...);
}

void shapes(const std::string& /*folder*/) {
  print_resnets<18, 34, 50, 101, 152>();
  print_efficientnets<0, 1, 2, 3, 4, 5, 6, 7>();
}

const std::map<std::string, void (*)(const std::string&)> jobs = {
    {"encode", encode},
    {"decode", decode},
    {"gpt2", gpt2},
    {"word_pieces", word_pieces},
    {"minilm", minilm},
    {"resnet50", resnet50},
    {"tf_efficientnet_b0", training_step<models::EfficientNet<0>>},
    {"tf_efficientnet_b2", training_step<models::EfficientNet<2>>},
    {"shapes", shapes},
};

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 3 || !jobs.contains(argv[1])) examples::fail("this program is run by tests/compare/run");
    jobs.at(argv[1])(argv[2]);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
