#include "vocabulary.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <optional>
#include <sstream>
#include <utility>
#include <variant>

#include "files.hpp"
#include "json.hpp"
#include "unicode.hpp"

namespace examples {
namespace {

/// Several times the largest published vocabulary. A damaged number must not decide how much memory is taken.
constexpr int most_tokens = 1 << 22;

void put_token(Vocabulary& vocabulary, std::size_t token, std::string_view spelling, TokenKind kind) {
  if (token >= vocabulary.kinds.size()) {
    vocabulary.spellings.resize(token + 1);
    vocabulary.kinds.resize(token + 1, TokenKind::unused);
  }
  if (vocabulary.kinds[token] != TokenKind::unused && vocabulary.spellings[token] != spelling) {
    fail(vocabulary.origin, ": two tokens have the number ", token, ": \"", vocabulary.spellings[token], "\" and \"",
         spelling, '"');
  }
  vocabulary.spellings[token] = spelling;
  vocabulary.kinds[token] = kind;
}

/// The names under which llama.cpp knows each way of cutting words.
struct GgufSplitter {
  std::vector<std::string_view> names;
  std::vector<WordRule> rules;
  bool takes_whole_words = false;
};

GgufSplitter gguf_splitter(const std::string& name, const std::string& path) {
  const std::vector<GgufSplitter> splitters{
      {{"gpt-2", "phi-2", "jina-es", "jina-de", "jina-v2-es", "jina-v2-de", "jina-v1-en", "jina-v2-code", "roberta-bpe",
        "gigachat", "a.x-4.0", "mellum", "modern-bert", "exaone4", "mpt", "olmo", "jais", "trillion",
        "granite-docling"},
       {WordRule::gpt2}},
      {{"smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b", "mellum2"},
       {WordRule::single_digits, WordRule::gpt2}},
      {{"llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "midm-2.0", "lfm2", "jina-v5-nano"},
       {WordRule::llama3},
       true},
      {{"dbrx", "smaug-bpe"}, {WordRule::llama3}},
      {{"qwen2", "deepseek-r1-qwen", "kormo", "f2llmv2", "domyn-edge", "megrez", "stablelm2", "hunyuan", "solar-open"},
       {WordRule::qwen2}},
  };
  for (const GgufSplitter& splitter : splitters) {
    if (std::ranges::find(splitter.names, name) != splitter.names.end()) return splitter;
  }
  if (name.empty()) {
    fail(path, ": lacks tokenizer.ggml.pre, which says how to cut text into words; convert the model again");
  }
  fail(path, ": tokenizer.ggml.pre is \"", name, "\"; only gpt-2, smollm, llama-bpe, qwen2 and their aliases are read");
}

TokenKind gguf_kind(std::int32_t type, std::string_view spelling, const std::string& path) {
  enum : std::int32_t { normal = 1, unknown, control, user_defined, unused };
  if (type == normal) return TokenKind::normal;
  if (type == unknown || type == control) return TokenKind::control;
  if (type == unused) return TokenKind::unused;
  if (type != user_defined) {
    fail(path, ": tokenizer.ggml.token_type is ", type, " for \"", spelling, "\", which a byte-level BPE cannot have");
  }
  // Older converters gave this type to control tokens too. Newer ones tell them by these brackets.
  return spelling.starts_with("<|") && spelling.ends_with("|>") ? TokenKind::control : TokenKind::added;
}

/// Whether `file` has a value, or an object or list with one, at `key`.
bool has(const JsonFile& file, const std::string& key) { return file.contains(key) || !file.children(key).empty(); }

/// The keys of the steps of a normalizer or pre-tokenizer, whose sequences are under `key + list`.
std::vector<std::string> steps_of(const JsonFile& file, const std::string& key, const std::string& list) {
  if (!has(file, key)) return {};
  if (file.text(key + ".type") != "Sequence") return {key};
  std::vector<std::string> steps;
  for (const std::string& child : file.children(key + list)) {
    for (std::string& step : steps_of(file, child, list)) steps.push_back(std::move(step));
  }
  return steps;
}

WordRule split_rule(const JsonFile& file, const std::string& step) {
  file.expect(step + ".behavior", "Isolated");
  file.expect(step + ".invert", false);
  const std::string& pattern = file.text(step + ".pattern.Regex");
  const std::optional<WordRule> rule = word_rule_of(pattern);
  if (!rule) fail(file.path(), ": splits by ", pattern, "; only the patterns of GPT-2, Llama 3 and Qwen2 are read");
  return *rule;
}

std::vector<WordRule> word_rules_in(const JsonFile& file) {
  std::vector<WordRule> rules;
  bool is_bytes = false;
  for (const std::string& step : steps_of(file, "pre_tokenizer", ".pretokenizers")) {
    const std::string& type = file.text(step + ".type");
    if (is_bytes) fail(file.path(), ": has the pre_tokenizer ", type, " after ByteLevel, which must be the last");
    if (type == "Split") {
      rules.push_back(split_rule(file, step));
    } else if (type == "Digits") {
      const bool is_single = file.flag(step + ".individual_digits", false);
      rules.push_back(is_single ? WordRule::single_digits : WordRule::runs_of_digits);
    } else if (type == "ByteLevel") {
      file.expect(step + ".add_prefix_space", false);
      if (file.flag(step + ".use_regex", true)) rules.push_back(WordRule::gpt2);
      is_bytes = true;
    } else {
      fail(file.path(), ": has the pre_tokenizer ", type, "; only Split, Digits and ByteLevel are read");
    }
  }
  if (!is_bytes) fail(file.path(), ": is not a byte-level BPE, since no pre_tokenizer is ByteLevel");
  return rules;
}

/// Whether a match of `outer` could start no later than one of `inner`, and take some of its bytes.
bool can_cut_into(std::string_view outer, std::string_view inner) {
  for (std::size_t at = 1; at < outer.size(); ++at) {
    if (inner.starts_with(outer.substr(at))) return true;
  }
  return outer.find(inner) != std::string_view::npos;
}

/// Hugging Face looks for "normalized" tokens in a second pass, after the normalizer. One pass must give the same.
void require_one_pass(const JsonFile& file, const std::vector<std::string>& entries, bool composes) {
  std::vector<std::string_view> early;
  std::vector<std::string_view> late;
  for (const std::string& entry : entries) {
    (file.flag(entry + ".normalized", false) ? late : early).emplace_back(file.text(entry + ".content"));
  }
  for (const std::string_view spelling : late) {
    if (composes || std::ranges::any_of(early, [&](auto other) { return can_cut_into(spelling, other); })) {
      fail(file.path(), ": the added token \"", spelling, R"(" is "normalized", which is not read together with )",
           composes ? "a normalizer" : "a token that overlaps it");
    }
  }
}

void put_added_token(Vocabulary& vocabulary, const JsonFile& file, const std::string& entry, double number) {
  for (const char* option : {".single_word", ".lstrip", ".rstrip"}) file.expect(entry + option, false);
  put_token(vocabulary, static_cast<std::size_t>(token_number(number, file.path(), entry)),
            file.text(entry + ".content"),
            file.flag(entry + ".special", false) ? TokenKind::control : TokenKind::added);
}

/// model.vocab and model.merges are nearly all of a tokenizer.json, so they are taken from it as it is parsed.
struct Bulk {
  std::vector<std::pair<std::string, double>> numbers;
  std::vector<std::string> merges;

  bool take(std::string_view key, const JsonFile::Value& value) {
    constexpr std::string_view in_vocabulary = "model.vocab.";
    constexpr std::string_view in_merges = "model.merges.";
    const double* number = std::get_if<double>(&value);
    const std::string* text = std::get_if<std::string>(&value);
    if (key.starts_with(in_vocabulary) && number != nullptr) {
      numbers.emplace_back(key.substr(in_vocabulary.size()), *number);
      return true;
    }
    if (!key.starts_with(in_merges) || text == nullptr) return false;
    // A merge is "left right", or ["left", "right"].
    const bool continues = key.find('.', in_merges.size()) != std::string_view::npos && !key.ends_with(".0");
    if (continues && !merges.empty()) {
      merges.back().append(" ").append(*text);
    } else {
      merges.push_back(*text);
    }
    return true;
  }
};

}  // namespace

int token_number(double value, const std::string& path, std::string_view key) {
  if (value < 0 || value >= most_tokens || value != std::floor(value)) {
    fail(path, ": \"", key, "\" needs a token number, not ", value);
  }
  return static_cast<int>(value);
}

Vocabulary gpt2_vocabulary(const std::string& folder) {
  Vocabulary vocabulary;
  vocabulary.origin = folder + "/vocab.json";
  vocabulary.merges_file = folder + "/merges.txt";
  vocabulary.word_rules = {WordRule::gpt2};

  const JsonFile file(vocabulary.origin);
  const std::size_t count = file.values().size();
  for (const auto& [spelling, value] : file.values()) {
    const double* number = std::get_if<double>(&value);
    if (number == nullptr || *number < 0 || *number >= static_cast<double>(count) || *number != std::floor(*number)) {
      fail(file.path(), ": \"", spelling, "\" needs a token number from 0 to ", count - 1);
    }
    const TokenKind kind = spelling == end_of_text_spelling ? TokenKind::added : TokenKind::normal;
    put_token(vocabulary, static_cast<std::size_t>(*number), spelling, kind);
  }
  if (!file.contains(std::string(end_of_text_spelling))) {
    fail(file.path(), ": lacks the token \"", end_of_text_spelling, '"');
  }

  std::istringstream lines(read_text(vocabulary.merges_file));
  for (std::string line; std::getline(lines, line);) {
    vocabulary.merges.push_back(line.starts_with("#version") ? "" : line);
  }
  return vocabulary;
}

Vocabulary gguf_vocabulary(GgufTokenizer fields, const std::string& path) {
  if (fields.model.empty()) fail(path, ": holds no tokenizer, since it lacks tokenizer.ggml.model");
  if (fields.model != "gpt2") {
    fail(path, ": tokenizer.ggml.model is \"", fields.model, fields.model == "llama" ? "\" (SentencePiece)" : "\"",
         "; only \"gpt2\" (byte-level BPE) is read");
  }
  const GgufSplitter splitter = gguf_splitter(fields.pre, path);
  if (fields.tokens.empty()) fail(path, ": lacks tokenizer.ggml.tokens");
  if (fields.token_type.size() != fields.tokens.size()) {
    fail(path, ": tokenizer.ggml.token_type has ", fields.token_type.size(), " entries for ", fields.tokens.size(),
         " tokens");
  }
  Vocabulary vocabulary;
  vocabulary.origin = path;
  for (std::size_t token = 0; token < fields.tokens.size(); ++token) {
    vocabulary.kinds.push_back(gguf_kind(fields.token_type[token], fields.tokens[token], path));
  }
  vocabulary.spellings = std::move(fields.tokens);
  vocabulary.merges = std::move(fields.merges);
  vocabulary.word_rules = splitter.rules;
  vocabulary.takes_whole_words = splitter.takes_whole_words;
  return vocabulary;
}

Vocabulary hugging_face_vocabulary(const std::string& path) {
  Bulk bulk;
  const JsonFile file(path,
                      [&](const std::string& key, const JsonFile::Value& value) { return bulk.take(key, value); });
  file.expect("model.type", "BPE");
  if (file.flag("model.byte_fallback", false)) {
    fail(path, ": \"model.byte_fallback\" is true, as for SentencePiece; only byte-level BPE is read");
  }
  file.expect("model.dropout", 0.0);
  for (const char* key : {"model.continuing_subword_prefix", "model.end_of_word_suffix"}) {
    if (file.contains(key) && !file.text(key).empty()) fail(path, ": has a \"", key, "\", which is not read");
  }
  for (const std::string& step : steps_of(file, "decoder", ".decoders")) file.expect(step + ".type", "ByteLevel");
  for (const char* key : {"model.vocab", "model.merges"}) {
    for (const std::string& left : file.children(key)) fail(path, ": \"", left, "\" has a value of the wrong type");
  }
  if (bulk.numbers.empty()) fail(path, ": lacks \"model.vocab\"");

  Vocabulary vocabulary;
  vocabulary.origin = path;
  for (const std::string& step : steps_of(file, "normalizer", ".normalizers")) {
    const std::string& type = file.text(step + ".type");
    if (type != "NFC") fail(path, ": has the normalizer ", type, "; only NFC is read");
    vocabulary.composes = true;
  }
  vocabulary.word_rules = word_rules_in(file);
  vocabulary.takes_whole_words = file.flag("model.ignore_merges", false);
  vocabulary.merges = std::move(bulk.merges);
  for (const auto& [spelling, number] : bulk.numbers) {
    put_token(vocabulary, static_cast<std::size_t>(token_number(number, path, spelling)), spelling, TokenKind::normal);
  }
  const std::vector<std::string> added = file.children("added_tokens");
  require_one_pass(file, added, vocabulary.composes);
  for (const std::string& entry : added) put_added_token(vocabulary, file, entry, file.number(entry + ".id"));
  return vocabulary;
}

void add_configured_tokens(Vocabulary& vocabulary, const JsonFile& config) {
  const std::vector<std::string> entries = config.children("added_tokens_decoder");
  require_one_pass(config, entries, vocabulary.composes);
  for (const std::string& entry : entries) {
    int number = -1;
    const char* const end = entry.data() + entry.size();
    if (std::from_chars(entry.data() + entry.find('.') + 1, end, number).ptr != end) number = -1;
    const auto token = static_cast<std::size_t>(token_number(number, config.path(), entry));
    const TokenKind kind = token < vocabulary.kinds.size() ? vocabulary.kinds[token] : TokenKind::unused;
    if (kind != TokenKind::unused && vocabulary.spellings[token] != config.text(entry + ".content")) {
      fail(config.path(), ": token ", token, " is \"", config.text(entry + ".content"), "\", but \"",
           vocabulary.spellings[token], "\" in ", vocabulary.origin);
    }
    put_added_token(vocabulary, config, entry, number);
    if (kind == TokenKind::control) vocabulary.kinds[token] = kind;
  }
}

}  // namespace examples
