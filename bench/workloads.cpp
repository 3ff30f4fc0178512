// Our side of `bench/run peer` and `gpu`: the workloads of peer_torch.py. Inputs are made before the clock starts.
#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <exception>
#include <map>
#include <sstream>
#include <stdexcept>
#include <string>
#include <tinygrad.hpp>
#include <tinygrad/models/efficientnet.hpp>
#include <tinygrad/models/gpt2.hpp>
#include <tinygrad/models/resnet.hpp>
#include <vector>

#include "support/workload.hpp"

using namespace tinygrad;
using bench::infer;
using bench::Step;
using bench::train;

namespace {

constexpr std::int64_t batch = 8;

/// Stored with the channels last, as in the faster of PyTorch's two modes.
template <std::int64_t Batch, std::int64_t Channels, std::int64_t Side>
auto images() {
  return randn<Batch, Channels, Side, Side>().contiguous(channels_last).realize();
}

Step mnist() {
  const Tensor x = images<128, 1, 28>();
  const Tensor conv1 = randn<32, 1, 3, 3>().requires_grad();
  const Tensor conv2 = randn<64, 32, 3, 3>().requires_grad();
  const Tensor dense = randn<1600, 10>().requires_grad();
  const auto loss = [=] {
    const Tensor h = x.conv2d(conv1).relu().max_pool2d();
    return h.conv2d(conv2).relu().max_pool2d().flatten(axis<1>).matmul(dense).log_softmax().mean();
  };
  return train(loss, {conv1, conv2, dense});
}

Step resnet50_infer() {
  const models::ResNet<50> model;
  realize(nn::get_state_dict(model));
  return infer([model, x = images<1, 3, 224>()] { return model(x); });
}

template <bool Trains>
Step efficientnet() {
  const models::EfficientNet<2, models::EfficientNetOptions{.squeeze_excite = false, .running_stats = false}> model;
  const auto loss = [model, x = images<batch, 3, 224>(), y = randn<batch, 1000>().realize()] {
    return (model(x).log_softmax() * y).mean();
  };
  realize(nn::get_state_dict(model));
  if (!Trains) return infer(loss);
  const nn::optim::SGD optimizer(nn::get_parameters(model), {.lr = 1e-3});
  return train(loss, optimizer.params(), [=] { optimizer.step(); });
}

/// Gradients that are dropped at the end of the step can each die at their update.
template <bool DropsGradients>
Step gpt2_train() {
  const models::GPT2 model;
  const Tensor tokens = randint<4, 64>(0, models::gpt2_small.vocabulary).realize();
  const Tensor targets = randint<4, 64>(0, models::gpt2_small.vocabulary).realize();
  const nn::optim::Adam optimizer(nn::get_parameters(model), {.lr = 1e-4});
  const auto update = [=] {
    optimizer.step();
    if (DropsGradients) optimizer.zero_grad();
  };
  return train([=] { return model(tokens).sparse_categorical_crossentropy(targets); }, optimizer.params(), update);
}

Step gpt2_decode() {
  const models::GPT2 model;
  const models::GPT2<>::Cache<> cache(model);
  for (const auto& past : cache.keys) past.assign(randn_like(past));
  for (const auto& past : cache.values) past.assign(randn_like(past));
  realize(nn::get_state_dict(model));
  const Tensor token = randint<1, 1>(0, models::gpt2_small.vocabulary).realize();
  return infer([=, position = Tensor<int>(128).realize()] { return model(token, cache, position); });
}

Step matmul_1024() {
  return infer([a = randn<1024, 1024>().realize(), b = randn<1024, 1024>().realize()] { return a.matmul(b); });
}

Step softmax() {
  return infer([x = randn<4096, 4096>().realize()] { return x.softmax(); });
}

Step tiny() {
  using Matrix = Tensor<float, 16, 16>;
  const auto total = jit([](const Matrix& a, const Matrix& b, const Matrix& c) { return (a * b + c).relu().sum(); });
  return [total, a = randn<16, 16>().realize(), b = randn<16, 16>().realize(), c = randn<16, 16>().realize()] {
    static_cast<void>(total(a, b, c).item());
  };
}

const bench::Workloads steps = {
    {"mnist", mnist},
    {"resnet50_infer", resnet50_infer},
    {"efficientnet_forward", efficientnet<false>},
    {"efficientnet_train", efficientnet<true>},
    {"gpt2_train", gpt2_train<false>},
    {"gpt2_train_zero_grad", gpt2_train<true>},
    {"gpt2_decode", gpt2_decode},
    {"matmul_1024", matmul_1024},
    {"softmax", softmax},
    {"tiny", tiny},
};

struct Options {
  bool profiles = false;
  double seconds = 1.5;
};

void report(const std::string& name, const bench::Workload& workload, const Options& options) {
  const Device device = Device::get_default();
  const Step step = [&] {
    workload.step();
    device.synchronize();
  };
  std::int64_t first_compiles = 0;
  const Step first_step = [&] {
    (workload.first_request ? workload.first_request : workload.step)();
    device.synchronize();
    first_compiles = counters().compiles;
  };
  device.synchronize();
  reset_counters();
  const bench::Timing timing = bench::measure(first_step, step, options.seconds);
  const std::int64_t later_compiles = counters().compiles - first_compiles;
  reset_counters();
  step();
  const std::int64_t kernels = counters().kernels;
  if (kernels == 0) throw std::runtime_error("a step runs no kernel, so its time means nothing");
  if (options.profiles) {
    const Profile profile;
    step();
    std::fputs(profile.table().c_str(), stdout);
  }
  std::printf(R"({"workload": "%s", "ms": %.6g, "min_ms": %.6g, "first_step_s": %.4f, "peak_rss_mb": %ld, )",
              name.c_str(), timing.median_ms, timing.best_ms, timing.first_step_seconds, timing.peak_rss_mb);
  std::printf(R"("kernels": %)" PRId64 R"(, "first_compiles": %)" PRId64 R"(, "later_compiles": %)" PRId64 ", ",
              kernels, first_compiles, later_compiles);
  std::printf("\"flops\": %.0f, \"bytes\": %.0f}\n", workload.flops, workload.bytes);
}

/// The JSON line gets the start of the message, without what would need escaping.
void report_failure(const std::string& name, const std::string& message) {
  std::fprintf(stderr, "error: %s: %s\n", name.c_str(), message.c_str());
  std::string summary = message.substr(0, std::min<std::size_t>(message.find('\n'), 200));
  std::erase_if(summary, [](char letter) { return letter < ' ' || letter > '~' || letter == '"' || letter == '\\'; });
  std::printf("{\"workload\": \"%s\", \"error\": \"%s\"}\n", name.c_str(), summary.c_str());
}

/// Removes the options that it understands.
Options take_options(std::vector<std::string>& arguments) {
  Options options{.profiles = std::erase(arguments, "--profile") > 0};
  bench::replays = std::erase(arguments, "--without-jit") == 0;
  const auto option = std::find(arguments.begin(), arguments.end(), "--seconds");
  if (arguments.end() - option >= 2) {
    std::istringstream number(option[1]);
    if (number >> options.seconds && number.eof()) arguments.erase(option, option + 2);
  }
  return options;
}

constexpr const char* usage = R"(Times workloads on TINYGRAD_DEVICE, and prints a line of JSON for each.
Usage: bench/run workloads NAME... [--seconds S] [--profile] [--without-jit]
       bench/run workloads --list | --list-bfloat16 | --list-sequences | --list-large

  --seconds S        How long to measure each workload (default: 1.5)
  --profile          First print the kernels of one step
  --without-jit      Build and realize each step anew, in place of replaying it
  --list             Print the names of the usual workloads
  --list-bfloat16    Print the names of the workloads in mixed precision
  --list-sequences   Print the names of the workloads on sequences
  --list-large       Print the names of the workloads that are sized for a GPU
)";

int run(std::vector<std::string> arguments) {
  if (std::erase(arguments, "--help") + std::erase(arguments, "-h") > 0) {
    std::fputs(usage, stdout);
    return 0;
  }
  bench::Workloads usual = bench::resnet_workloads();
  usual.insert(steps.begin(), steps.end());
  const std::map<std::string, bench::Workloads> lists{{"--list", usual},
                                                      {"--list-bfloat16", bench::mixed_workloads()},
                                                      {"--list-sequences", bench::sequence_workloads()},
                                                      {"--list-large", bench::large_workloads()}};
  if (arguments.size() == 1 && lists.contains(arguments[0])) {
    for (const auto& [name, make] : lists.at(arguments[0])) std::puts(name.c_str());
    return 0;
  }
  bench::Workloads workloads;
  for (const auto& [option, list] : lists) workloads.insert(list.begin(), list.end());
  const Options options = take_options(arguments);
  const auto is_known = [&](const std::string& name) { return workloads.contains(name); };
  if (arguments.empty() || !std::all_of(arguments.begin(), arguments.end(), is_known)) {
    std::fputs(usage, stderr);
    return 2;
  }
  int status = 0;
  for (const std::string& name : arguments) {
    try {
      report(name, workloads.at(name)(), options);
    } catch (const std::exception& error) {
      report_failure(name, error.what());
      status = 1;
    }
    std::fflush(stdout);
  }
  return status;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
