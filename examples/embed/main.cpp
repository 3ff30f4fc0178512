// Embeds sentences with MiniLM, and prints the vectors, or the sentences that are nearest in meaning to a query.
#include <cstddef>
#include <cstdint>
#include <iomanip>
#include <iostream>
#include <numeric>
#include <optional>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "../support/bert_folder.hpp"
#include "../support/command_line.hpp"
#include "../support/embedder.hpp"
#include "../support/sampler.hpp"
#include "../support/unicode.hpp"

using namespace examples;
using Embed = Embedder<MiniLM>;

struct Options {
  std::vector<std::string> sentences;
  std::optional<std::string> text;
  std::optional<std::string> query;
  std::int64_t top = 5;
  std::optional<std::string> weights;
};

std::vector<std::string> sentences_of(const Options& options) {
  if (options.text.has_value() != options.sentences.empty()) fail("give either sentences or --text FILE");
  std::vector<std::string> sentences = options.sentences;
  for (std::size_t at = 0; at < sentences.size(); ++at)
    require_utf8(sentences[at], "sentence " + std::to_string(at + 1));
  if (options.text) {
    std::istringstream lines(read_text(*options.text));
    for (std::string line; std::getline(lines, line);) sentences.push_back(line);
    if (sentences.empty()) fail(*options.text, ": is empty");
  }
  return sentences;
}

/// Whether it has nothing between [CLS] and [SEP].
bool is_blank(const Embed::Sentence& tokens) { return tokens.size() == 2; }

void print_embeddings(const std::vector<Embed::Embedding>& embeddings) {
  std::cout << std::fixed << std::setprecision(7);
  for (const Embed::Embedding& embedding : embeddings) {
    for (std::size_t at = 0; at < embedding.size(); ++at) std::cout << (at > 0 ? " " : "") << embedding[at];
    std::cout << '\n';
  }
}

/// The cosine of each but the last with the last.
std::vector<float> similarities(const std::vector<Embed::Embedding>& embeddings) {
  const Embed::Embedding& query = embeddings.back();
  std::vector<float> cosines;
  for (std::size_t at = 0; at + 1 < embeddings.size(); ++at) {
    cosines.push_back(std::inner_product(query.begin(), query.end(), embeddings[at].begin(), 0.0F));
  }
  return cosines;
}

int embed(const Options& options) {
  const std::vector<std::string> sentences = sentences_of(options);
  if (options.query) require_utf8(*options.query, "the query");
  const std::string folder = minilm_folder(options.weights);
  const Embed embedder(load_bert(folder));
  const WordPieces tokenizer = load_word_pieces(folder);
  const auto encode = [&](const std::string& text, const std::string& name) {
    Embed::Sentence tokens = tokenizer.encode(text);
    if (tokens.size() > Embed::longest) {
      std::cerr << "Only " << Embed::longest << " of the " << tokens.size() << " tokens of " << name << " count.\n";
    }
    return tokens;
  };

  std::vector<Embed::Sentence> encoded;
  std::vector<std::size_t> origins;
  for (std::size_t at = 0; at < sentences.size(); ++at) {
    Embed::Sentence tokens = encode(sentences[at], (options.text ? "line " : "sentence ") + std::to_string(at + 1));
    if (options.query && is_blank(tokens)) continue;
    encoded.push_back(std::move(tokens));
    origins.push_back(at);
  }

  if (options.query) {
    if (encoded.empty()) fail("there is nothing to search, as every sentence is blank");
    encoded.push_back(encode(*options.query, "the query"));
    if (is_blank(encoded.back())) fail("the query is blank");
    const std::vector<float> cosines = similarities(embedder(encoded));
    std::cout << std::fixed << std::setprecision(4);
    for (const std::size_t best : highest(cosines, static_cast<std::size_t>(options.top))) {
      std::cout << cosines[best] << '\t' << origins[best] + 1 << '\t' << sentences[origins[best]] << '\n';
    }
  } else {
    print_embeddings(embedder(encoded));
  }
  if (!std::cout.flush()) fail("cannot write to standard output");
  return 0;
}

int main(int argc, char** argv) {
  Options options;
  return run_command(argc, argv, "Prints an embedding of each sentence, or the sentences that are nearest to a query.",
                     {{"SENTENCE", &options.sentences, "The sentences, unless --text gives them"},
                      {"--text FILE", &options.text, "A file with a sentence on each line"},
                      {"--query TEXT", &options.query, "Print the nearest sentences: cosine, number and text"},
                      {"--top N", &options.top, "How many of the nearest to print", Needs::above_zero},
                      {"--weights DIR", &options.weights,
                       "A Hugging Face folder (default: download sentence-transformers/all-MiniLM-L6-v2)"}},
                     [&] { return embed(options); });
}
