// Continues a text with GPT-2, and prints each token as it is chosen.
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <iostream>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "../support/command_line.hpp"
#include "../support/gpt2_folder.hpp"
#include "../support/reader.hpp"
#include "../support/sampler.hpp"
#include "../support/unicode.hpp"

using namespace examples;
using Clock = std::chrono::steady_clock;

struct Options {
  std::string prompt;
  std::optional<std::string> weights;
  std::int64_t tokens = 100;
  double temperature = 0.8;
  std::int64_t top_k = 40;
  std::optional<std::int64_t> seed;
};

std::vector<int> tokens_of(const std::string& prompt, const Tokenizer& tokenizer) {
  std::vector<int> tokens = tokenizer.encode(prompt);
  if (std::ssize(tokens) > GPT2::config.context) {
    fail("the prompt has ", tokens.size(), " tokens, but GPT-2's context holds ", GPT2::config.context, "; shorten it");
  }
  if (tokens.empty()) tokens.push_back(tokenizer.end_of_text());  // In training, this came before each document.
  return tokens;
}

void show(std::string_view text) {
  if (!(std::cout << text << std::flush)) fail("cannot write to standard output");
}

double seconds_between(Clock::time_point start, Clock::time_point end) {
  return std::chrono::duration<double>(end - start).count();
}

int generate(const Options& options) {
  const Clock::time_point start = Clock::now();
  require_utf8(options.prompt, "the prompt");
  const std::string folder = gpt2_folder(options.weights);
  const Tokenizer tokenizer = load_tokenizer(folder);
  std::vector<int> unread = tokens_of(options.prompt, tokenizer);
  Reader reader(load_gpt2(folder));
  const std::int64_t seed = options.seed.value_or(std::random_device()());
  // With a top-k, weights are doubles, so the tokens of a seed do not depend on how a faster exponential rounds.
  Sampler sample(options.temperature, options.top_k == 0 ? tokenizer.size() : options.top_k, seed);

  show(options.prompt);
  Utf8Stream characters;
  std::vector<Clock::time_point> times;
  bool has_ended = false;
  while (std::ssize(times) < options.tokens && reader.room() > 0 && !has_ended) {
    const int token = sample(reader.read(unread));
    has_ended = token == tokenizer.end_of_text();
    if (!has_ended) show(characters.push(tokenizer.bytes_of(token)));
    times.push_back(Clock::now());
    unread = {token};
  }
  show(characters.finish() + '\n');

  if (std::ssize(times) < options.tokens) {
    std::cerr << "Stopped early: " << (has_ended ? "the model ended the text" : "the context is full") << ".\n";
  }
  // The first token also pays for loading and for the prompt, so it counts in the rate only if it is alone.
  const double wait = seconds_between(start, times.front());
  const double rate = times.size() == 1
                          ? 1 / wait
                          : static_cast<double>(times.size() - 1) / seconds_between(times.front(), times.back());
  std::fprintf(stderr, "%.1f tokens/s, %zu in all, the first after %.2f s", rate, times.size(), wait);
  std::cerr << (options.temperature > 0 ? ", seed " + std::to_string(seed) : "") << '\n';
  return 0;
}

int main(int argc, char** argv) {
  Options options;
  return run_command(
      argc, argv, "Continues a text with GPT-2.",
      {{"--prompt TEXT", &options.prompt, "The text to continue", Needs::to_be_given},
       {"--weights DIR", &options.weights, "A Hugging Face folder (default: download openai-community/gpt2)"},
       {"--tokens N", &options.tokens, "The most tokens to add", Needs::above_zero},
       {"--temperature T", &options.temperature, "Higher is more varied; 0 always takes the likeliest token"},
       {"--top-k K", &options.top_k, "Choose among the K likeliest tokens; 0 allows all"},
       {"--seed S", &options.seed, "Repeats an earlier run's choices (default: a new one)"}},
      [&] { return generate(options); });
}
