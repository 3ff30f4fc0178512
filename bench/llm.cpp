// Our side of llm.py, for one size of Llama.
#include <sys/resource.h>

#include <cstdint>
#include <cstdio>
#include <exception>
#include <iostream>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "../examples/support/llama_model.hpp"
#include "support/stopwatch.hpp"

using namespace tinygrad;
using namespace examples;

constexpr std::int64_t prompt_length = std::min<std::int64_t>(512, Llama::config.context);
constexpr std::int64_t new_tokens = std::min<std::int64_t>(128, Llama::config.context);

/// As llama-bench does: random tokens, and each test from an empty cache, after a short one that is not timed.
void time_model(const Llama& model, bool profiles) {
  std::mt19937 random(0);
  std::vector<int> tokens(prompt_length);
  for (int& token : tokens) token = static_cast<int>(random() % Llama::config.vocabulary);
  const std::span<const int> text(tokens);
  LlamaReader<> reader(model);
  reader.read(text.first(prompt_length / 8));
  reader.read(text.first(1));

  const auto rate_of = [&](std::size_t count, std::size_t at_once) {
    reader.rewind_for({});
    std::optional<Profile> profile;
    if (profiles) profile.emplace();
    bench::Stopwatch stopwatch;
    for (std::size_t done = 0; done < count; done += at_once) reader.read(text.subspan(done, at_once));
    const double rate = static_cast<double>(count) * 1000 / stopwatch.lap_ms();
    if (profile) std::cout << profile->table() << '\n';
    return rate;
  };
  const double prompt = rate_of(prompt_length, prompt_length);
  const double decoding = rate_of(new_tokens, 1);
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  std::printf("{\"prompt\": %.2f, \"decoding\": %.2f, \"peak_rss_mb\": %.1f}\n", prompt, decoding,
              static_cast<double>(usage.ru_maxrss) * 1024 / 1e6);
}

/// Of each of the tokens in an npy file.
void save_logits(const Llama& model, const std::string& tokens_path, const std::string& path) {
  const NoGrad no_grad;
  const std::vector<int> tokens = load_npy(tokens_path).to_vector<int>();
  save_npy(model(Tensor<int, 1, upto<prompt_length>>::from(tokens, {tokens.size()})), path);
}

int main(int argc, char** argv) try {
  const std::vector<std::string> given(argv + 1, argv + argc);
  if (given.size() == 2 && given[0] == "sizes") {
    std::cout << name_of(sizes_of(given[1], 8192)) << '\n';
  } else if (given.size() == 2 && (given[0] == "time" || given[0] == "profile")) {
    time_model(load_llama(given[1]), given[0] == "profile");
  } else if (given.size() == 4 && given[0] == "logits") {
    save_logits(load_llama(given[1]), given[2], given[3]);
  } else {
    fail("Usage: llm sizes|time|profile MODEL, or llm logits MODEL TOKENS.npy LOGITS.npy");
  }
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
