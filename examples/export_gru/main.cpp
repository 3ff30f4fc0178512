// Trains a small GRU to take the hiss out of a tone, and exports it as C that filters a stream block by block.
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <numbers>
#include <string>
#include <tinygrad.hpp>
#include <vector>

#include "../support/command_line.hpp"
#include "../support/files.hpp"

using namespace tinygrad;

constexpr int block = 16;  // samples
constexpr int memory = 48;

struct Denoiser {
  nn::GRUCell<block, memory> cell;
  nn::Linear<memory, block> output;
  TINYGRAD_MODULE(Denoiser, cell, output);
};

/// Each row is a tone of its own pitch and phase.
template <int Rows, int Samples>
Tensor<float, Rows, Samples> tones() {
  return (uniform<Rows, 1>(0.15, 0.5) * arange<Samples>() + uniform<Rows, 1>(0, 2 * std::numbers::pi)).sin() * 0.5;
}

auto with_hiss(const Expr auto& clean) { return Tensor(clean + randn_like(clean) * 0.3); }

void train(const Denoiser& model, std::int64_t steps) {
  constexpr int batch = 64;
  constexpr int blocks = 6;
  const nn::optim::Adam adam(nn::get_parameters(model), {.lr = 1e-2});
  const nn::optim::CosineAnnealingLR schedule(adam, {.steps = steps});
  const auto step = jit([&] {
    const Tensor clean = tones<batch, blocks * block>();
    const Tensor noisy = with_hiss(clean);
    Tensor<float, batch, memory> state;
    Tensor<float> loss;
    for (int start = 0; start < blocks * block; start += block) {
      state = model.cell(noisy.narrow(axis<1>, start, length<block>), state);
      loss = loss + model.output(state).mse_loss(clean.narrow(axis<1>, start, length<block>));
    }
    adam.zero_grad();
    loss.backward();
    adam.step();
    schedule.step();
  });
  for (std::int64_t done = 0; done < steps; ++done) step();
}

int export_gru(const std::string& out, const std::string& target, std::int64_t steps) {
  manual_seed(0);
  const Denoiser model;
  train(model, steps);

  // What the callable assigns is the export's state, so it carries over from one block to the next.
  const NoGrad no_grad;
  const Tensor<float, 1, memory> state;
  const auto filter = jit([&](const Tensor<float, 1, block>& samples) {
    state.assign(model.cell(samples, state));
    return Tensor(model.output(state));
  });
  const ExportReport report = export_c(filter,
                                       {.path = out,
                                        .names = {nn::get_state_dict(model), {{"memory", state}}},
                                        .target = target,
                                        .weights = Weights::embedded},
                                       zeros<1, block>());
  std::printf("%s.c: %jd bytes of state, %jd of workspace\n", out.c_str(), report.state_bytes, report.workspace_bytes);

  using Stream = Tensor<float, 1, 500 * block>;
  const Stream clean = tones<1, Stream::numel>();
  const Stream noisy = with_hiss(clean).realize();
  std::vector<float> filtered;
  for (int start = 0; start < Stream::numel; start += block) {
    for (const float sample : filter(noisy.narrow(axis<1>, start, length<block>)).to_vector())
      filtered.push_back(sample);
  }
  const auto decibels = [&](const Stream& signal) {
    return 10 * std::log10((clean.square().mean() / signal.mse_loss(clean)).item());
  };
  std::printf("signal to noise: %.1f dB before, %.1f dB after\n", decibels(noisy), decibels(Stream::from(filtered)));
  examples::replace_file(out + ".noisy", examples::raw_bytes(noisy.to_vector()));
  examples::replace_file(out + ".filtered", examples::raw_bytes(filtered));
  return 0;
}

int main(int argc, char** argv) {
  std::string out = "denoiser";
  std::string target = "portable";
  std::int64_t steps = 1500;
  return examples::run_command(
      argc, argv, "Trains a GRU to take the hiss out of a tone, and exports it as C with its weights embedded.",
      {{"--out PATH", &out, "Where PATH.c and PATH.h go, with a test stream before and after the library's filter"},
       {"--target NAME", &target, "The processor to export for"},
       {"--steps N", &steps, "Steps of training", examples::Needs::above_zero}},
      [&] { return export_gru(out, target, steps); });
}
