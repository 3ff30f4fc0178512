// Trains a convolutional network on Fashion-MNIST with any number of ranks, and resumes with any other number.
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <numbers>
#include <optional>
#include <string>
#include <tinygrad/distributed.hpp>

#include "../support/command_line.hpp"
#include "../support/files.hpp"
#include "../support/idx.hpp"
#include "../support/progress.hpp"

using namespace tinygrad;

constexpr int rank_batch = 64;
using Images = Tensor<std::uint8_t, rank_batch, 1, 28, 28>;
using Labels = Tensor<int, rank_batch>;

struct Options {
  std::string data = "/usr/share/datasets/fashion-mnist";
  std::string checkpoint = "parallel.safetensors";
  std::int64_t epochs = 3;
  std::int64_t save_every = 100;
  bool resume = false;
};

struct Net {
  nn::Conv2d<1, 16, 3, no_bias> conv1;
  nn::BatchNorm<16, synced> norm1;
  nn::Conv2d<16, 32, 3, no_bias> conv2;
  nn::BatchNorm<32, synced> norm2;
  nn::Linear<800, 10> output;
  TINYGRAD_MODULE(Net, conv1, norm1, conv2, norm2, output);

  auto operator()(const Images& images) const {
    const Tensor small = norm1(conv1(images / 255)).relu().max_pool2d();
    return output(norm2(conv2(small)).relu().max_pool2d().flatten(axis<1>));
  }
};

/// It counts images rather than steps, which depend on the number of ranks.
struct Checkpoint {
  Net net;
  nn::optim::Adam optimizer{nn::get_parameters(net)};
  Tensor<std::int64_t> epochs_done;
  Tensor<std::int64_t> images_done;  ///< of the next epoch
  TINYGRAD_MODULE(Checkpoint, net, optimizer, epochs_done, images_done);

  void save(const std::string& path, std::int64_t epochs, std::int64_t images) const {
    epochs_done.assign(epochs);
    images_done.assign(images);
    nn::safe_save(nn::get_state_dict(*this), path);
  }
};

auto share_of(const examples::Dataset& data) {
  return nn::batches<rank_batch>(nn::samples<1, 28, 28>(data.pixels), nn::labels(data.labels)).sharded();
}

/// Only rank 0 touches the file, so the hosts need share no disk.
Checkpoint starting_point(const dist::World& world, const Options& options) {
  Checkpoint state;
  if (world.rank() == 0 && options.resume) {
    nn::load_state_dict(state, nn::safe_load(options.checkpoint));
  } else if (world.rank() == 0 && std::filesystem::exists(options.checkpoint)) {
    examples::fail(options.checkpoint, ": exists already; add --resume, or choose another --checkpoint");
  }
  dist::broadcast_state(state);
  return state;
}

void train(const dist::World& world, const Checkpoint& state, const Options& options) {
  const auto step = jit([&](const Images& images, const Labels& labels, const Tensor<float>& rate) {
    const Training training;
    state.optimizer.set_lr(rate);
    state.optimizer.zero_grad();
    const Tensor loss = state.net(images).cross_entropy(labels);
    loss.backward();
    dist::average_gradients(state.optimizer.params());
    state.optimizer.step();
    return dist::all_reduce(loss / world.size());
  });

  const examples::Dataset data = examples::load_mnist(options.data, "train");
  const int batch = rank_batch * world.size();
  const auto steps = static_cast<std::int64_t>(data.size()) / batch;
  if (steps == 0) examples::fail(options.data, ": has fewer training images than one step takes, ", batch);
  std::int64_t done = state.images_done.item() / batch;
  for (std::int64_t epoch = state.epochs_done.item(); epoch < options.epochs; ++epoch, done = 0) {
    manual_seed(static_cast<std::uint64_t>(epoch));  // A resumed epoch has the order that it had.
    const auto pass = share_of(data).shuffled().drop_last();
    std::optional<examples::Progress> progress;
    if (world.rank() == 0) progress.emplace(epoch + 1, options.epochs, (steps - done) * batch);
    while (done < steps) {
      const double elapsed = static_cast<double>(epoch * steps + done) / static_cast<double>(options.epochs * steps);
      const auto [images, labels, count] = pass[static_cast<std::size_t>(done++)];
      const Tensor loss = step(images, labels, 3e-3 * (1 + std::cos(std::numbers::pi * elapsed)));
      if (world.rank() != 0) continue;
      progress->update(batch, loss.item());
      if (done % options.save_every == 0) state.save(options.checkpoint, epoch, done * batch);
    }
    if (world.rank() == 0) state.save(options.checkpoint, epoch + 1, 0);
  }
}

int train_and_test(const Options& options) {
  const dist::World world;
  const Checkpoint state = starting_point(world, options);
  if (world.rank() == 0) {
    std::printf("%d ranks, from epoch %jd, image %jd\n", world.size(), state.epochs_done.item() + 1,
                state.images_done.item());
  }
  train(world, state, options);

  const NoGrad no_grad;
  const examples::Dataset data = examples::load_mnist(options.data, "t10k");
  std::int64_t correct = 0;
  for (const auto& [images, labels, count] : share_of(data))
    correct += (state.net(images).argmax(axis<1>) == labels).sum().item();
  const auto total = static_cast<double>(dist::all_reduce(Tensor<std::int64_t>(correct)).item());
  if (world.rank() == 0) std::printf("test accuracy: %.2f%%\n", 100 * total / static_cast<double>(data.size()));
  return 0;
}

int main(int argc, char** argv) {
  using examples::Needs;
  Options options;
  return examples::run_command(
      argc, argv, "Trains on Fashion-MNIST with several processes. examples/run also takes --ranks N (default: 2).",
      {{"--data DIR", &options.data, "Folder of MNIST-style IDX files"},
       {"--checkpoint FILE", &options.checkpoint, "Where rank 0 saves"},
       {"--epochs N", &options.epochs, "The epoch to stop after", Needs::above_zero},
       {"--save-every N", &options.save_every, "Steps between checkpoints", Needs::above_zero},
       {"--resume", &options.resume, "Go on from the checkpoint, with any number of ranks"}},
      [&] { return train_and_test(options); });
}
