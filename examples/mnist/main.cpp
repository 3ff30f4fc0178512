// Trains a small convolutional network on MNIST-style images, and reports its accuracy on the test set.
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <iterator>
#include <string>
#include <tinygrad.hpp>
#include <vector>

#include "../support/files.hpp"
#include "../support/idx.hpp"
#include "../support/options.hpp"
#include "../support/progress.hpp"

using namespace tinygrad;

constexpr int batch_size = 128;
using Images = Tensor<std::uint8_t, batch_size, 1, 28, 28>;
using Labels = Tensor<int, batch_size>;

struct Net {
  nn::Conv2d<1, 32, 3> conv1;
  nn::Conv2d<32, 64, 3> conv2;
  nn::Linear<1600, 128> hidden;
  nn::Linear<128, 10> output;
  TINYGRAD_MODULE(Net, conv1, conv2, hidden, output);

  auto operator()(const Expr auto& images) const {
    Tensor small = conv1(images / 255).relu().max_pool2d();
    Tensor features = conv2(small).relu().max_pool2d().flatten(axis<1>);
    return output(hidden(features).relu());
  }
};

auto batches_of(const examples::Dataset& data) {
  return nn::batches<batch_size>(nn::samples<1, 28, 28>(data.pixels), nn::labels(data.labels));
}

/// A C program that classifies one image at a time, with the test images for it and the answers that it should give.
void export_classifier(const Net& net, const std::string& path, const examples::Dataset& test_set,
                       const std::vector<int>& predictions) {
  const auto classify = [&](const Tensor<std::uint8_t, 1, 1, 28, 28>& image) { return net(image).argmax(axis<1>); };
  export_c(classify, {.path = path, .names = nn::get_state_dict(net), .main = true},
           zeros<1, 1, 28, 28>(dtype<std::uint8_t>));
  std::remove((path + ".predictions").c_str());  // If a write fails, an older network's answers must not remain.
  examples::replace_file(path + ".images", examples::raw_bytes(test_set.pixels));
  examples::replace_file(path + ".predictions", examples::raw_bytes(predictions));
}

void train(const examples::Options& options) {
  const examples::Dataset training_set = examples::load_mnist(options.data, "train");
  const examples::Dataset test_set = examples::load_mnist(options.data, "t10k");
  manual_seed(options.seed);

  const Net net;
  const nn::optim::Adam optimizer(nn::get_parameters(net), {.lr = 3e-3});
  const auto steps = options.epochs * static_cast<std::int64_t>(batches_of(training_set).size());
  const nn::optim::CosineAnnealingLR schedule(optimizer, {.steps = steps});

  const auto step = jit([&](const Images& images, const Labels& labels) {
    optimizer.zero_grad();
    Tensor loss = net(images).cross_entropy(labels);
    loss.backward();
    optimizer.step();
    schedule.step();
    return loss;
  });
  for (int epoch = 1; epoch <= options.epochs; ++epoch) {
    examples::Progress progress(epoch, options.epochs, training_set.size());
    for (const auto& [images, labels, count] : batches_of(training_set).shuffled()) {
      progress.update(count, step(images, labels).item());
    }
  }

  const NoGrad no_grad;
  std::int64_t correct = 0;
  std::vector<int> predictions;
  for (const auto& [images, labels, count] : batches_of(test_set)) {
    const Labels predicted = net(images).argmax(axis<1>).realize();
    correct += (predicted == labels).sum().item();
    std::ranges::copy_n(predicted.to_vector().begin(), count, std::back_inserter(predictions));
  }
  std::printf("test accuracy: %.2f%%\n", 100.0 * static_cast<double>(correct) / static_cast<double>(test_set.size()));
  if (!options.export_path.empty()) export_classifier(net, options.export_path, test_set, predictions);
}

int main(int argc, char** argv) { return examples::run(argc, argv, train, {.epochs = 3}); }
