// The network of the page in page/, as two exports for WebAssembly: a step of training, and a classifier.
#include <cstdint>
#include <cstdio>
#include <string>
#include <tinygrad.hpp>

#include "../support/command_line.hpp"
#include "../support/idx.hpp"

using namespace tinygrad;

constexpr int batch_size = 32;
using Images = Tensor<std::uint8_t, batch_size, 1, 28, 28>;
using Labels = Tensor<std::uint8_t, batch_size>;
using Pictures = Tensor<std::uint8_t, upto<100>, 1, 28, 28>;

struct Net {
  nn::Conv2d<1, 16, 3> conv1;
  nn::Conv2d<16, 32, 3> conv2;
  nn::Linear<800, 64> hidden;
  nn::Linear<64, 10> output;
  TINYGRAD_MODULE(Net, conv1, conv2, hidden, output);

  auto operator()(const Expr auto& images) const {
    Tensor small = conv1(images / 255).relu().max_pool2d();
    Tensor features = conv2(small).relu().max_pool2d().flatten(axis<1>);
    return output(hidden(features).relu());
  }
};

struct Run {
  Net net;
  nn::optim::Adam adam{nn::get_parameters(net), {.lr = 2e-3}};
  TINYGRAD_MODULE(Run, net, adam);

  Tensor<float> operator()(const Images& images, const Labels& labels) const {
    adam.zero_grad();
    Tensor loss = net(images).cross_entropy(labels);
    loss.backward();
    adam.step();
    return loss;
  }
};

/// What the page must show if it takes the images in the order of the file.
void print_losses(const Run& run, const std::string& data, std::int64_t steps) {
  const examples::Dataset training_set = examples::load_mnist(data, "train");
  const auto step = jit(run);
  for (const auto& [images, labels, count] :
       nn::batches<batch_size>(nn::samples<1, 28, 28>(training_set.pixels), nn::labels(training_set.labels))) {
    if (steps-- == 0) break;
    std::printf("%.9g\n", static_cast<double>(step(images, labels.cast(dtype<std::uint8_t>)).item()));
  }
}

int main(int argc, char** argv) {
  std::string train;
  std::string classify;
  std::string target = "wasm";
  std::string data = "/usr/share/datasets/fashion-mnist";
  std::int64_t losses = 0;
  const auto program = [&] {
    manual_seed(0);
    const Run run;
    // Both exports know all names, so the classifier loads what the training saves.
    const nn::StateDict names = nn::get_state_dict(run);
    if (!train.empty()) {
      export_c(run, {.path = train, .names = names, .target = target, .main = target != "wasm", .threads = 1}, Images(),
               Labels());
    }
    if (!classify.empty()) {
      const NoGrad no_grad;
      export_c([&](const Pictures& pictures) { return run.net(pictures).softmax(); },
               {.path = classify, .names = names, .target = target, .weights = Weights::none, .prepare = true},
               Pictures());
    }
    if (losses > 0) print_losses(run, data, losses);
    return 0;
  };
  return examples::run_command(
      argc, argv, "Exports the network that `examples/run browser` trains in a web page.",
      {{"--trainer PATH", &train, "Where the step of training goes"},
       {"--classifier PATH", &classify, "Where the classifier goes"},
       {"--target NAME", &target, "The processor to export for; with any other, the step is a whole program"},
       {"--losses N", &losses, "Print the library's own losses in the first N steps"},
       {"--data DIR", &data, "Folder of MNIST-style IDX files, for those losses"}},
      program);
}
