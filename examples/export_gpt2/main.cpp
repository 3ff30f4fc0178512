// Writes a whole GPT-2 training step as one C program.
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "../support/command_line.hpp"
#include "../support/gpt2_folder.hpp"
#include "../support/unicode.hpp"

using namespace examples;
using namespace tinygrad;

using Tokens = Tensor<int, 4, 64>;

struct Options {
  std::optional<std::int64_t> layers;
  bool no_backward = false;
  bool timing = false;
  std::optional<std::string> weights;
  std::string out = "gpt2";
  std::optional<std::string> text;
  std::int64_t steps = 0;
};

GPT2 model_for(const Options& options) {
  if (!options.weights) return GPT2(options.layers.value_or(GPT2::config.layers));
  require_files(*options.weights, {"model.safetensors"});
  GPT2 model = load_gpt2(*options.weights);
  const std::int64_t layers = options.layers.value_or(std::ssize(model.h));
  if (layers > std::ssize(model.h)) fail(*options.weights, ": has only ", model.h.size(), " layers");
  model.h.erase(model.h.begin() + layers, model.h.end());
  return model;
}

std::vector<int> read_tokens(const Options& options) {
  std::vector<int> tokens = load_tokenizer(gpt2_folder(options.weights)).encode(read_text(*options.text));
  if (std::ssize(tokens) <= Tokens::numel) fail(*options.text, ": needs more than ", Tokens::numel, " tokens");
  return tokens;
}

/// The text as the program's arguments: whole batches of tokens, and of the tokens that follow them.
void write_batches(const Options& options, const std::vector<int>& tokens) {
  const std::size_t count = (tokens.size() - 1) / Tokens::numel * Tokens::numel;
  replace_file(options.out + ".tokens", raw_bytes(std::span(tokens).first(count)));
  replace_file(options.out + ".targets", raw_bytes(std::span(tokens).subspan(1, count)));
}

void print(const ExportReport& report) {
  for (const std::string& call : report.listing) std::puts(call.c_str());
  for (const std::string& name : report.unused) std::printf("unused: %s\n", name.c_str());
  std::printf("%jd calls, %jd distinct functions, %jd buffers\n", report.calls, report.functions, report.buffers);
  std::printf("memory: %.1f MB before planning, %.1f MB after\n", static_cast<double>(report.bytes_unplanned) / 1e6,
              static_cast<double>(report.bytes_planned) / 1e6);
}

/// Prints what the exported program does.
void run_in_library(const auto& step, const std::vector<int>& tokens, std::int64_t steps) {
  if (std::ssize(tokens) <= steps * Tokens::numel)
    fail("--steps ", steps, " needs a --text of more than ", steps * Tokens::numel, " tokens");
  for (std::int64_t done = 0; done < steps; ++done) {
    const int* first = tokens.data() + done * Tokens::numel;
    const auto start = std::chrono::steady_clock::now();
    const float loss = step(Tokens::from_blob(first), Tokens::from_blob(first + 1)).item();
    const std::chrono::duration<double, std::milli> elapsed = std::chrono::steady_clock::now() - start;
    std::printf("step %jd  %.3f ms  %.9g\n", done + 1, elapsed.count(), loss);
  }
}

int export_gpt2(const Options& options) {
  if (options.text && !options.weights) fail("--text needs --weights, whose folder has the tokenizer");
  if (options.steps > 0 && !options.text) fail("--steps needs --text");
  const GPT2 model = model_for(options);
  // Before the export, so that a bad text replaces no file.
  const std::vector<int> text = options.text ? read_tokens(options) : std::vector<int>();
  const nn::optim::Adam adam(nn::get_parameters(model), {.lr = 1e-4});
  const auto step = jit([&](const Tokens& tokens, const Tokens& targets) {
    Tensor loss = model(tokens).sparse_categorical_crossentropy(targets);
    if (options.no_backward) return loss;
    adam.zero_grad();
    loss.backward();
    adam.step();
    return loss;
  });

  print(export_c(step,
                 {.path = options.out,
                  .names = nn::get_state_dict(model),
                  .weights = options.weights ? Weights::file : Weights::none,
                  .timing = options.timing,
                  .main = true},
                 Tokens(), Tokens()));
  if (options.text) write_batches(options, text);
  std::printf("Build it with: cc -O2 -march=native -fopenmp %s.c -lm\n", options.out.c_str());
  if (options.steps > 0) run_in_library(step, text, options.steps);
  return 0;
}

int main(int argc, char** argv) {
  Options options;
  return run_command(
      argc, argv, "Writes a GPT-2 training step, on 4 x 64 tokens with Adam, as one C program.",
      {{"--layers N", &options.layers, "How many (default: 12, or those of --weights)", Needs::above_zero},
       {"--no-backward", &options.no_backward, "Export only the loss"},
       {"--timing", &options.timing, "Have the program print each kernel's time"},
       {"--weights DIR", &options.weights, "A Hugging Face folder to start from (default: export only the code)"},
       {"--out PATH", &options.out, "Where PATH.c, PATH.h and PATH.safetensors go"},
       {"--text FILE", &options.text, "Also write it as the program's arguments, PATH.tokens and PATH.targets"},
       {"--steps N", &options.steps, "Then run that many steps on the text in the library, to compare"}},
      [&] {
        if (options.out.ends_with(".c")) options.out.resize(options.out.size() - 2);
        return export_gpt2(options);
      });
}
