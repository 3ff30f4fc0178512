// Talks with a Llama-class model from a GGUF file or a Hugging Face folder, and prints each token as it is chosen.
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <iostream>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "../support/chat_folder.hpp"
#include "../support/chat_gguf.hpp"
#include "../support/command_line.hpp"
#include "../support/llama_model.hpp"
#include "../support/published.hpp"
#include "../support/sampler.hpp"
#include "../support/unicode.hpp"

using namespace examples;
using Clock = std::chrono::steady_clock;

struct Options {
  std::optional<std::string> model;
  std::optional<std::string> prompt;
  std::optional<std::string> system;
  std::optional<std::int64_t> tokens;
  double temperature = 0.7;
  std::int64_t top_k = 40;
  double top_p = 0.95;
  std::optional<std::int64_t> seed;
  std::int64_t context = 8192;
  bool half_cache = false;
  bool exact_activations = false;
  std::optional<std::string> quantize;
  std::optional<std::string> export_path;
  bool shows_tokens = false;
  bool prints_sizes = false;
};

const Clock::time_point program_start = Clock::now();

/// While one lives, Ctrl-C is noted and does not end the program.
class Interruption {
 public:
  Interruption() {
    noted_ = 0;
    earlier_ = std::signal(SIGINT, [](int /*signal*/) { noted_ = 1; });
  }
  Interruption(const Interruption&) = delete;
  Interruption& operator=(const Interruption&) = delete;
  ~Interruption() { std::signal(SIGINT, earlier_); }

  explicit operator bool() const { return noted_ != 0; }

 private:
  inline static volatile std::sig_atomic_t noted_ = 0;
  void (*earlier_)(int);
};

void show(std::string_view text) {
  if (!(std::cout << text << std::flush)) fail("cannot write to standard output");
}

std::string listed(std::string line, std::span<const int> tokens) {
  for (const int token : tokens) line += ' ' + std::to_string(token);
  return line + '\n';
}

double seconds_between(Clock::time_point start, Clock::time_point end) {
  return std::chrono::duration<double>(end - start).count();
}

template <class CacheElement>
class Chat {
 public:
  Chat(const Llama& model, Conversation& conversation, const Options& options)
      : reader_(model),
        conversation_(conversation),
        most_tokens_(options.tokens.value_or(Llama::config.context)),
        shows_tokens_(options.shows_tokens),
        sample_(options.temperature, options.top_k, options.seed.value_or(std::random_device()()), options.top_p) {}

  /// One message for each line of the standard input. One that cannot be answered is left out of the conversation.
  int talk() {
    const bool is_terminal = ::isatty(STDIN_FILENO) != 0;
    if (is_terminal) std::cerr << "Ctrl-C stops an answer, and Ctrl-D ends the chat.\n";
    int status = 0;
    for (std::string line; std::cerr << (is_terminal ? "\n> " : ""), std::getline(std::cin, line);) {
      if (line.ends_with('\r')) line.pop_back();
      if (!line.empty() && !reply_to(line)) status = 1;
    }
    return is_terminal ? 0 : status;
  }

  bool reply_to(const std::string& message) {
    std::vector<int> text;
    try {
      text = conversation_.ask(message);
    } catch (const std::runtime_error& error) {
      std::cerr << "error: " << error.what() << '\n';
      return false;
    }
    if (std::ssize(text) > Llama::config.context) {
      conversation_.withdraw();
      std::cerr << "The context is full: with this message the chat has " << text.size() << " tokens, and it holds "
                << Llama::config.context << ". Write less, start anew, or raise --context.\n";
      return false;
    }
    const std::span<const int> unread = reader_.rewind_for(text);
    const std::vector<int> answer = answer_after(unread);
    conversation_.answer(answer);
    if (shows_tokens_) std::cerr << listed("Read:", unread) << listed("Chose:", answer);
    return true;
  }

 private:
  std::vector<int> answer_after(std::span<const int> prompt) {
    const Interruption interruption;
    const Clock::time_point start = Clock::now();
    std::vector<int> answer{sample_(reader_.read(prompt))};
    std::vector<Clock::time_point> times{Clock::now()};
    Utf8Stream characters;
    std::string ending;
    while (!conversation_.ends_answer(answer.back())) {
      show(characters.push(conversation_.tokenizer().bytes_of(answer.back())));
      if (std::ssize(answer) == most_tokens_) ending = "Stopped at --tokens. ";
      if (reader_.room() == 0) ending = "The context is full. ";
      if (interruption) ending = "Stopped. ";
      if (!ending.empty()) break;
      answer.push_back(sample_(reader_.read({&answer.back(), 1})));
      times.push_back(Clock::now());
    }
    show(characters.finish() + '\n');
    report(ending, prompt.size(), start, times);
    return answer;
  }

  /// `times` has one for each token of the answer. The second may have waited for kernels, so the rate starts there.
  void report(const std::string& ending, std::size_t prompt, Clock::time_point start,
              const std::vector<Clock::time_point>& times) {
    std::fprintf(stderr, "[%sPrompt: %zu tokens, %.1f tokens/s. Answer: %zu tokens", ending.c_str(), prompt,
                 static_cast<double>(prompt) / seconds_between(start, times[0]), times.size());
    if (times.size() > 2)
      std::fprintf(stderr, ", %.1f tokens/s",
                   static_cast<double>(times.size() - 2) / seconds_between(times[1], times.back()));
    if (std::exchange(is_first_, false) && seconds_between(ready_, start) < 0.1)
      std::fprintf(stderr, ", the first %.2f s after the start", seconds_between(program_start, times[0]));
    std::fputs(".]\n", stderr);
  }

  LlamaReader<CacheElement> reader_;
  Conversation& conversation_;
  std::int64_t most_tokens_;
  bool shows_tokens_;
  Sampler sample_;
  Clock::time_point ready_ = Clock::now();  ///< If the user then took time to type, the start says nothing.
  bool is_first_ = true;
};

template <class CacheElement>
int use_model(const Llama& model, Conversation& conversation, const Options& options) {
  using namespace tinygrad;
  if (options.export_path) {
    const NoGrad no_grad;
    const Llama::Cache<1, CacheElement> cache(model);
    const auto step = [&](const Tensor<int, 1, 1>& token, const Tensor<int>& position) {
      return model(token, cache, position);
    };
    export_c(step, {*options.export_path, {nn::get_state_dict(model), nn::get_state_dict(cache, "cache")}},
             Tensor<int, 1, 1>(), Tensor<int>());
    std::cerr << "Wrote " << *options.export_path << ".h, .c and .safetensors\n";
    return 0;
  }
  Chat<CacheElement> chat(model, conversation, options);
  if (options.prompt) return chat.reply_to(*options.prompt) ? 0 : 1;
  return chat.talk();
}

tinygrad::nn::WeightFormat format_named(const std::string& name) {
  using tinygrad::nn::WeightFormat;
  if (name == "Q8_0" || name == "q8_0") return WeightFormat::q8_0;
  if (name == "Q4_0" || name == "q4_0") return WeightFormat::q4_0;
  fail("--quantize takes Q8_0 or Q4_0, got \"", name, '"');
}

int run(const Options& options) {
  if (options.top_p > 1) fail("--top-p takes at most 1, got ", options.top_p);
  const std::string path = options.model ? *options.model : fetch(published_smollm2);
  const std::string sizes = name_of(sizes_of(path, options.context));
  if (options.prints_sizes) return show(sizes + '\n'), 0;
  if (sizes != name_of(Llama::config)) {
    fail(path, " has the sizes ", sizes, ", but this program was built for ", name_of(Llama::config),
         "; `examples/run chat` builds one for any model");
  }

  Conversation conversation = is_folder(path) ? load_conversation(path, options.system)
                                              : load_conversation(tinygrad::nn::gguf_load(path), options.system);
  if (const std::int64_t tokens = conversation.tokenizer().size(); tokens > Llama::config.vocabulary)
    fail(path, ": the tokenizer has ", tokens, " tokens, but the model only ", Llama::config.vocabulary);
  Llama model = load_llama(path);
  if (options.quantize) model.convert(format_named(*options.quantize));
  model.round_activations(!options.exact_activations);
  return options.half_cache ? use_model<tinygrad::half>(model, conversation, options)
                            : use_model<float>(model, conversation, options);
}

int main(int argc, char** argv) {
  Options options;
  return run_command(
      argc, argv, "Talks with a Llama-class model.",
      {{"--model PATH", &options.model,
        "A GGUF file or a Hugging Face folder (default: download HuggingFaceTB/SmolLM2-135M-Instruct)"},
       {"--prompt TEXT", &options.prompt, "Answer this and end (default: answer each line of the standard input)"},
       {"--system TEXT", &options.system, "The system message (default: the chat template's)"},
       {"--tokens N", &options.tokens, "The most tokens in an answer", Needs::above_zero},
       {"--temperature T", &options.temperature, "Higher is more varied; 0 always takes the likeliest token"},
       {"--top-k K", &options.top_k, "Choose among the K likeliest tokens; 0 allows all"},
       {"--top-p P", &options.top_p, "And among the fewest of those whose chances add up to P", Needs::above_zero},
       {"--seed S", &options.seed, "Makes the same choices in each run (default: a new one)"},
       {"--context N", &options.context, "The most tokens in a chat, unless the model holds fewer", Needs::above_zero},
       {"--half-cache", &options.half_cache, "Keep keys and values in half precision"},
       {"--quantize FORMAT", &options.quantize, "Convert the weights to Q8_0 or Q4_0 first"},
       {"--exact-activations", &options.exact_activations, "Do not round the inputs of quantised layers to 8 bits"},
       {"--export PATH", &options.export_path, "Write the step for one token as C, and end"},
       {"--show-tokens", &options.shows_tokens, "After each answer, list the tokens that were read and chosen"},
       {"--sizes", &options.prints_sizes, "Print the sizes to build for, and end"}},
      [&] { return run(options); });
}
