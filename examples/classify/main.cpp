// Names what images show, with a ResNet-50 trained on ImageNet.
#include <cstdint>
#include <cstdio>
#include <exception>
#include <optional>
#include <string>
#include <tinygrad.hpp>
#include <tinygrad/models/resnet.hpp>
#include <vector>

#include "../support/command_line.hpp"
#include "../support/files.hpp"
#include "../support/image.hpp"
#include "../support/json.hpp"
#include "../support/published.hpp"
#include "../support/sampler.hpp"

using namespace examples;
using namespace tinygrad;

constexpr std::int64_t side = 224;
constexpr std::int64_t class_count = 1000;
using Input = Tensor<float, 1, 3, side, side>;

struct Options {
  std::vector<std::string> images;
  std::optional<std::string> weights;
  std::optional<std::string> labels;
};

std::vector<std::string> read_names(const std::string& path) {
  const JsonFile config(path);
  std::vector<std::string> names;
  while (names.size() < class_count) names.push_back(config.text("id2label." + std::to_string(names.size())));
  return names;
}

int classify(const Options& options) {
  const std::string folder = options.weights ? *options.weights : fetch(published_resnet50);
  require_files(folder, {"model.safetensors", "config.json"});
  JsonFile(folder + "/config.json").expect("architecture", "resnet50");
  const Preprocessing preprocessing = read_preprocessing(folder + "/config.json", side);
  const auto names = read_names(options.labels ? *options.labels : fetch(published_class_names) + "/config.json");

  const models::ResNet<50, class_count> model;
  nn::load_state_dict(model, nn::safe_load(folder + "/model.safetensors"));
  const NoGrad no_grad;
  const auto predict = jit([&](const Input& image) { return model(image).softmax(); });

  int status = 0;
  for (const std::string& path : options.images) {
    try {
      const auto chances = predict(Input::from(preprocess(load_image(path), preprocessing))).to_vector();
      const auto best = highest(chances, 5);
      std::printf("%s\n", path.c_str());
      for (const std::size_t index : best) std::printf("%7.2f%%  %s\n", 100 * chances[index], names[index].c_str());
      std::fflush(stdout);
    } catch (const std::exception& error) {  // One bad file should not cost the results of the others.
      std::fprintf(stderr, "error: %s\n", error.what());
      status = 1;
    }
  }
  return status;
}

int main(int argc, char** argv) {
  Options options;
  return run_command(
      argc, argv, "Prints the five likeliest ImageNet classes of each image.",
      {{"IMAGE", &options.images, "JPEG, PNG, BMP, GIF, TGA or PNM files", Needs::to_be_given},
       {"--weights DIR", &options.weights, "A timm ResNet-50's folder (default: download timm/resnet50.a1_in1k)"},
       {"--labels FILE", &options.labels, "A config.json with id2label (default: download microsoft/resnet-50's)"}},
      [&] { return classify(options); });
}
