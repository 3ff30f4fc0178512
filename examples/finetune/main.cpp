// Trains GPT-2 further on a text, and writes a folder that the gpt2 example loads.
#include <chrono>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <optional>
#include <string>

#include "../support/command_line.hpp"
#include "../support/gpt2_folder.hpp"
#include "../support/output_folder.hpp"
#include "../support/trainer.hpp"
#include "../support/unicode.hpp"

using namespace examples;

constexpr std::int64_t batch = 4;
constexpr std::int64_t passage = 64;
constexpr double default_lr = 5e-5;
using GPT2Trainer = Trainer<GPT2, batch, passage>;

struct Options {
  std::string text;
  std::optional<std::string> weights;
  std::string output = "finetuned";
  std::int64_t steps = 100;
  std::optional<double> lr;
  std::int64_t save_every = 50;
  bool resume = false;
};

volatile std::sig_atomic_t stop_signal = 0;

/// The first signal lets the step finish and be saved. A second one ends the program at once.
void request_stop(int signal) {
  stop_signal = signal;
  std::signal(signal, SIG_DFL);
}

GPT2Trainer begin(const Options& options, const std::string& text, const OutputFolder& output) {
  if (options.resume) return GPT2Trainer::resume(output.checkpoint(), load_tokenizer(output.path()).encode(text));
  const std::string folder = gpt2_folder(options.weights);
  GPT2Trainer trainer(load_gpt2(folder), load_tokenizer(folder).encode(text));
  trainer.set_lr(default_lr);
  copy_tokenizer(folder, output.path());
  return trainer;
}

void step_and_report(GPT2Trainer& trainer, std::int64_t last_step) {
  const auto start = std::chrono::steady_clock::now();
  const float loss = trainer.step();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  std::printf("step %jd/%jd  loss %.5f  %.0f tokens/s\n", trainer.steps(), last_step, loss,
              batch * passage / elapsed.count());
  std::fflush(stdout);
}

int finetune(const Options& options) {
  const std::string text = read_text(options.text);
  const OutputFolder output(options.output, options.resume);
  GPT2Trainer trainer = begin(options, text, output);
  if (options.lr) trainer.set_lr(*options.lr);
  if (trainer.steps() >= options.steps) {
    std::printf("The checkpoint is at step %jd already; raise --steps to train further.\n", trainer.steps());
    save_gpt2(trainer.model(), output.path());  // The last run may have ended between its two files.
    return 0;
  }

  std::signal(SIGINT, request_stop);
  std::signal(SIGTERM, request_stop);
  for (bool is_last = false; !is_last;) {
    step_and_report(trainer, options.steps);
    is_last = trainer.steps() == options.steps || stop_signal != 0;
    if (is_last || trainer.steps() % options.save_every == 0) {
      trainer.save(output.checkpoint());
      save_gpt2(trainer.model(), output.path());
      std::printf("saved step %jd in %s\n", trainer.steps(), output.path().c_str());
    }
  }
  if (trainer.steps() == options.steps) return 0;
  std::puts("Stopped early; add --resume to go on.");
  return 128 + stop_signal;
}

int main(int argc, char** argv) {
  Options options;
  return run_command(
      argc, argv, "Trains GPT-2 further on a text, with AdamW.",
      {{"--text FILE", &options.text, "The text to learn", Needs::to_be_given},
       {"--weights DIR", &options.weights,
        "The Hugging Face folder to start from (default: download openai-community/gpt2)"},
       {"--output DIR", &options.output, "Where the model and its checkpoint go"},
       {"--steps N", &options.steps, "The step to stop at", Needs::above_zero},
       {"--lr RATE", &options.lr, "The learning rate (default: 5e-5, or the checkpoint's)", Needs::above_zero},
       {"--save-every N", &options.save_every, "Steps between checkpoints", Needs::above_zero},
       {"--resume", &options.resume, "Go on from the checkpoint in the output folder"}},
      [&] { return finetune(options); });
}
