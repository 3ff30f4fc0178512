// Times a training step, under `jit`, of the first two bottleneck blocks of each of ResNet-50's four layers.
// Under mpirun each rank has a batch of its own, and the gradients are averaged.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <tinygrad/distributed.hpp>
#include <tinygrad/models/resnet.hpp>
#include <utility>
#include <vector>

#include "support/command_line.hpp"
#include "support/stopwatch.hpp"

using namespace tinygrad;

namespace {

using Batches = std::integer_sequence<int, TINYGRAD_BENCH_RESNET_BATCHES>;

constexpr int block_count = 8;
const std::vector<std::string> block_names = {"1.1", "1.2", "2.1", "2.2", "3.1", "3.2", "4.1", "4.2"};

struct Options {
  std::string block;  ///< empty for all
  bool conv_only = false;
  bool batchnorm = false;
  bool no_updates = false;
  bool half = false;
  bool synced = false;
  int steps = 1;
  int batch = 8;
  int tries = 5;
};

/// What is timed, with its shapes erased so that the timing is compiled once.
struct Subject {
  AnyTensor input;
  nn::StateDict state;
  std::vector<AnyTensor> parameters;
  std::function<std::vector<AnyTensor>()> backward;  ///< returns the loss and every gradient, still lazy
};

template <class Module, class Input>
Subject subject_of(const Module& module, const Input& x, bool updates) {
  const auto backward = [=] {
    // The running statistics of a clone are never read, and so never computed.
    const Module used = updates ? module : nn::clone(module);
    const std::vector<AnyTensor> leaves = nn::get_parameters(used, x);
    for (const AnyTensor& leaf : leaves) leaf.zero_grad();
    const Tensor loss = used(x).contiguous().contiguous_backward().sum();
    loss.backward();
    std::vector<AnyTensor> results{loss};
    for (const AnyTensor& leaf : leaves) results.push_back(leaf.grad());
    return results;
  };
  return {x, nn::get_state_dict(module), nn::get_parameters(module), backward};
}

/// The 3x3 convolution of a block and its ReLU, perhaps with the BatchNorm between them.
template <class Block>
struct MiddleConv {
  decltype(Block::conv2) conv;
  std::optional<decltype(Block::bn2)> norm;
  TINYGRAD_MODULE(MiddleConv, conv, norm);

  auto operator()(const Expr auto& x) const {
    Tensor y = conv(x);
    if (norm) y = (*norm)(y);
    return Tensor(y.relu());
  }
};

/// Stored with the channels last, as inside a network. Otherwise the steps of a replay would share one copy into that.
template <class T, std::int64_t Batch, std::int64_t Channels, std::int64_t Side>
auto activations() {
  return randn<Batch, Channels, Side, Side>(dtype<T>).contiguous(channels_last).requires_grad();
}

/// Block `Index` of layer `Layer`, both counted from 1, with activations of type `T`.
template <int Layer, int Index, int Batch, class T, auto... NormTags>
Subject block_subject(const Options& options) {
  constexpr std::int64_t width = 32 << Layer;
  constexpr std::int64_t step = Index == 1 && Layer > 1 ? 2 : 1;
  constexpr std::int64_t in = width * (Index == 1 ? step : 4);
  constexpr std::int64_t side = Layer == 1 ? 112 : (112 >> Layer) * step;
  using Block = models::Bottleneck<in, width, step, float, NormTags...>;

  if (!options.conv_only) return subject_of(Block(), activations<T, Batch, in, side>(), !options.no_updates);
  MiddleConv<Block> middle;
  if (options.batchnorm) middle.norm.emplace();
  return subject_of(middle, activations<T, Batch, width, side>(), !options.no_updates);
}

/// `position` counts through `block_names`.
Subject subject_at(int position, const Options& options) {
  Subject subject;
  bench::with_size(options.batch, Batches(), [&]<int Batch> {
    bench::with_size(position, std::make_integer_sequence<int, block_count>(), [&]<int Position> {
      constexpr int layer = Position / 2 + 1;
      constexpr int index = Position % 2 + 1;
      const auto of_type = [&]<class T>(T /*element*/) {
        return options.synced ? block_subject<layer, index, Batch, T, synced>(options)
                              : block_subject<layer, index, Batch, T>(options);
      };
      subject = options.half ? of_type(half()) : of_type(float());
    });
  });
  return subject;
}

/// Figures for one step of a replay.
struct Measurement {
  double best_ms = std::numeric_limits<double>::infinity();
  double flops = 0;
  double peak_bytes = 0;
  double kernels = 0;
};

double slowest_of(double own_ms) {
  double slowest = 0;
  for (const Tensor<float>& ms : dist::all_gather(Tensor<float>(own_ms)))
    slowest = std::max<double>(slowest, ms.item());
  return slowest;
}

Measurement measure(const Subject& subject, const Options& options) {
  realize(subject.input, subject.state);
  dist::broadcast_state(subject.state);
  const nn::optim::SGD optimizer(subject.parameters, {.lr = options.batch / 128.0});
  const auto replay = jit([&] {
    for (int step = 0; step < options.steps; ++step) {
      const std::vector<AnyTensor> results = subject.backward();
      dist::average_gradients(subject.parameters);
      if (!options.no_updates) optimizer.step();
      // Unread results would be dropped, and equal steps merged, were each step not realized.
      realize(results, subject.state, nn::get_state_dict(optimizer));
    }
  });

  const Training training;
  // The first call compiles. The second compiles again if the update has changed the layout of the weights.
  replay();
  replay();
  Measurement best;
  for (int attempt = 0; attempt < options.tries; ++attempt) {
    slowest_of(0);  // The ranks start together.
    reset_counters();
    bench::Stopwatch watch;
    replay();
    Device::get_default().synchronize();
    const double own_ms = watch.lap_ms() / options.steps;
    const Counters counted = counters();
    const double ms = slowest_of(own_ms);
    if (ms >= best.best_ms) continue;
    best = {.best_ms = ms,
            .flops = static_cast<double>(counted.flops) / options.steps,
            .peak_bytes = static_cast<double>(counted.memory_peak),
            .kernels = static_cast<double>(counted.kernels) / options.steps};
  }
  return best;
}

std::string shape_text(const AnyTensor& x) {
  std::string text;
  for (const std::int64_t extent : x.shape()) text += (text.empty() ? "" : "x") + std::to_string(extent);
  return text;
}

void print_heading(const Options& options, int ranks) {
  const char* part = "whole blocks";
  if (options.conv_only) part = options.batchnorm ? "3x3 convolution, BatchNorm and ReLU" : "3x3 convolution and ReLU";
  std::printf("ResNet-50, %s: batch %d, %s activations, %s, steps per replay %d, tries %d\n", part, options.batch,
              options.half ? "half" : "float", options.no_updates ? "no updates" : "SGD", options.steps, options.tries);
  if (ranks > 1)
    std::printf("%d ranks, with statistics %s; the figures are one rank's\n", ranks,
                options.synced ? "synced" : "per rank");
  std::printf("%-5s %16s %10s %8s %8s %8s\n", "block", "input", "best ms", "TFLOP/s", "GB used", "kernels");
}

void benchmark(const Options& options) {
  const dist::World world;
  manual_seed(static_cast<std::uint64_t>(world.rank()));
  if (world.rank() == 0) print_heading(options, world.size());
  for (int position = 0; position < block_count; ++position) {
    const std::string& name = block_names[static_cast<std::size_t>(position)];
    if (!options.block.empty() && options.block != name) continue;
    std::fflush(stdout);
    const Subject subject = subject_at(position, options);
    const Measurement step = measure(subject, options);
    if (world.rank() != 0) continue;
    std::printf("%-5s %16s %10.2f %8.4f %8.3f %8.4g\n", name.c_str(), shape_text(subject.input).c_str(), step.best_ms,
                step.flops / step.best_ms / 1e9, step.peak_bytes / 1e9, step.kernels);
  }
}

}  // namespace

int main(int argc, char** argv) {
  Options options;
  CLI::App command_line("Times a training step of the first two blocks of each layer of ResNet-50.",
                        "bench/run resnet");
  command_line
      .add_option("--block", options.block, "One block, as layer.position: 1.1, 1.2, 2.1 ... 4.2 (default: all)")
      ->type_name("NAME")
      ->check(CLI::IsMember(block_names).description(""));
  CLI::Option* conv_only = command_line.add_flag("--conv", options.conv_only, "Only the 3x3 convolution and its ReLU");
  command_line.add_flag("--batchnorm", options.batchnorm, "Keep the BatchNorm between that convolution and its ReLU")
      ->needs(conv_only);
  command_line.add_flag("--no-updates", options.no_updates, "No SGD or running statistics; all gradients are stored");
  command_line.add_flag("--half", options.half, "Half activations over float weights");
  command_line.add_flag("--synced", options.synced, "BatchNorm takes its statistics over all ranks");
  bench::add_number(command_line, "--steps", options.steps, "Training steps in one replay; none is fused with another");
  CLI::Option* batch = bench::add_number(command_line, "--batch", options.batch, "Images in a step");
  bench::require_compiled(batch, Batches(), "TINYGRAD_BENCH_RESNET_BATCHES");
  bench::add_number(command_line, "--tries", options.tries, "Timed replays, after two untimed; the best is reported");
  command_line.footer(
      "bench/run also takes --ranks N (default: 1). It starts N processes, each with a batch of its own,\n"
      "that average their gradients. A try then takes as long as the slowest process.");
  return bench::run(command_line, argc, argv, [&] { benchmark(options); });
}
