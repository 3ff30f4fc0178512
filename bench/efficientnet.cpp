// Times EfficientNet step by step on random images, and shows where each step's time goes.
#include <cstdint>
#include <cstdio>
#include <functional>
#include <optional>
#include <tinygrad.hpp>
#include <tinygrad/models/efficientnet.hpp>
#include <utility>
#include <vector>

#include "support/command_line.hpp"
#include "support/progress_bar.hpp"
#include "support/stopwatch.hpp"

using namespace tinygrad;

namespace {

using Variants = std::integer_sequence<int, TINYGRAD_BENCH_EFFICIENTNET_VARIANTS>;
using Batches = std::integer_sequence<int, TINYGRAD_BENCH_EFFICIENTNET_BATCHES>;

constexpr double learning_rate = 0.001;

struct Options {
  int variant = 2;
  int batch = 8;
  int steps = 10;
  bool backward = false;
  bool evaluation = false;
  bool adam = false;
  bool replay = false;
};

/// A model and its inputs, with their shapes erased so that the timing is compiled once.
struct Subject {
  std::vector<AnyTensor> parameters;
  std::function<void()> draw_inputs;
  std::function<Tensor<float>()> loss;
};

template <int Variant, int Batch>
Subject subject_of() {
  constexpr models::EfficientNetOptions plain{.squeeze_excite = false, .running_stats = false};
  const models::EfficientNet<Variant, plain> model;
  const Tensor<float, Batch, 3, 224, 224> images;
  const Tensor<float, Batch, plain.classes> targets;
  return {.parameters = nn::get_parameters(model),
          .draw_inputs = [=] { realize(images.assign(randn_like(images)), targets.assign(randn_like(targets))); },
          .loss = [=]() -> Tensor<float> { return (model(images).log_softmax() * targets).mean(); }};
}

Subject chosen_subject(const Options& options) {
  Subject subject;
  bench::with_size(options.variant, Variants(), [&]<int Variant> {
    bench::with_size(options.batch, Batches(), [&]<int Batch> { subject = subject_of<Variant, Batch>(); });
  });
  return subject;
}

std::optional<nn::optim::Optimizer> chosen_optimizer(const std::vector<AnyTensor>& parameters, const Options& options) {
  if (!options.backward) return std::nullopt;
  if (options.adam) return nn::optim::Adam(parameters, {.lr = learning_rate});
  return nn::optim::SGD(parameters, {.lr = learning_rate});
}

struct Measurement {
  double input_ms = 0;
  double build_ms = 0;
  double realize_ms = 0;
  double read_ms = 0;
  float loss = 0;
  Counters counted;
};

class Stepper {
 public:
  explicit Stepper(const Options& options)
      : subject_(chosen_subject(options)), optimizer_(chosen_optimizer(subject_.parameters, options)) {
    realize(subject_.parameters);
    if (options.replay) compute_ = jit(compute_);
  }
  Stepper(const Stepper&) = delete;
  Stepper& operator=(const Stepper&) = delete;

  Measurement step() {
    Measurement measured;
    bench::Stopwatch watch;
    subject_.draw_inputs();
    Device::get_default().synchronize();
    measured.input_ms = watch.lap_ms();

    reset_counters();
    build_ms_ = 0;
    const Tensor loss = compute_().realize();
    Device::get_default().synchronize();
    measured.build_ms = build_ms_;
    measured.realize_ms = watch.lap_ms() - build_ms_;

    measured.loss = loss.item();
    measured.read_ms = watch.lap_ms();
    measured.counted = counters();
    return measured;
  }

 private:
  Tensor<float> build_and_update() {
    bench::Stopwatch watch;
    if (optimizer_) optimizer_->zero_grad();
    Tensor loss = subject_.loss();
    if (optimizer_) loss.backward();
    build_ms_ = watch.lap_ms();
    if (optimizer_) optimizer_->step();  // Outside `jit` this realizes, so it does not count as building.
    return loss;
  }

  Subject subject_;
  std::optional<nn::optim::Optimizer> optimizer_;
  std::function<Tensor<float>()> compute_ = [this] { return build_and_update(); };
  double build_ms_ = 0;  ///< stays 0 in a replay, which builds nothing
};

void print_settings(const Options& options) {
  std::printf("EfficientNet-B%d: batch %d, steps %d, ", options.variant, options.batch, options.steps);
  if (options.backward) {
    std::printf("backward with %s at %g", options.adam ? "Adam" : "SGD", learning_rate);
  } else {
    std::printf("forward only");
  }
  std::printf(", %s mode, %s replay\n", options.evaluation ? "evaluation" : "training",
              options.replay ? "with" : "without");
}

void print_step(int number, int steps, const Measurement& step) {
  const double run_ms = step.build_ms + step.realize_ms + step.read_ms;
  std::printf("%4d/%-4d %9.2f %10.2f %9.2f %10.2f %8.3f %11.6f %8lld %8.3f %8.1f\n", number, steps, step.input_ms,
              run_ms, step.build_ms, step.realize_ms, step.read_ms, static_cast<double>(step.loss),
              static_cast<long long>(step.counted.tensors), static_cast<double>(step.counted.memory_peak) / 1e9,
              static_cast<double>(step.counted.flops) / run_ms / 1e6);
}

void benchmark(const Options& options) {
  print_settings(options);
  std::printf("%9s %9s %10s %9s %10s %8s %11s %8s %8s %8s\n", "step   ", "input ms", "run ms", "build ms", "realize ms",
              "read ms", "loss", "tensors", "GB used", "GFLOP/s");
  manual_seed(0);
  Stepper stepper(options);
  const Training training(!options.evaluation);
  const NoGrad no_grad(!options.backward);
  for (int done = 0; done < options.steps; ++done) {
    std::fflush(stdout);
    std::optional<bench::ProgressBar> bar(std::in_place, done, options.steps);
    const Measurement step = stepper.step();
    bar.reset();
    print_step(done + 1, options.steps, step);
  }
}

}  // namespace

int main(int argc, char** argv) {
  Options options;
  CLI::App command_line("Times EfficientNet on random images, step by step.", "bench/run efficientnet");
  CLI::Option* variant = bench::add_number(command_line, "--variant", options.variant, "0 for B0, up to 7", 0, 7);
  bench::require_compiled(variant, Variants(), "TINYGRAD_BENCH_EFFICIENTNET_VARIANTS");
  CLI::Option* batch = bench::add_number(command_line, "--batch", options.batch, "Images in a step");
  bench::require_compiled(batch, Batches(), "TINYGRAD_BENCH_EFFICIENTNET_BATCHES");
  bench::add_number(command_line, "--steps", options.steps, "Steps to run");
  CLI::Option* backward = command_line.add_flag("--backward", options.backward,
                                                "Also take the gradients and update the weights, at a rate of 0.001");
  command_line.add_flag("--eval", options.evaluation, "Evaluation mode; BatchNorm still uses the batch's statistics");
  command_line.add_flag("--adam", options.adam, "Adam in place of SGD")->needs(backward);
  command_line.add_flag("--jit", options.replay, "Record the first step, and replay it");
  return bench::run(command_line, argc, argv, [&] { benchmark(options); });
}
