#include "tokenizer.hpp"

#include <algorithm>
#include <functional>
#include <iomanip>
#include <queue>
#include <utility>

#include "files.hpp"
#include "unicode.hpp"

namespace examples {
namespace {

constexpr int no_token = -1;

/// The files spell a byte as its Latin-1 character or, if that is invisible, as the next character from U+0100 on.
std::array<char32_t, 256> byte_spellings() {
  std::array<char32_t, 256> spellings{};
  char32_t stand_in = 0x100;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool is_visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    spellings[byte] = is_visible ? byte : stand_in++;
  }
  return spellings;
}

std::uint64_t pair_key(int left, int right) {
  return static_cast<std::uint64_t>(left) << 32 | static_cast<std::uint32_t>(right);
}

std::optional<std::string> bytes_spelled(std::string_view spelling) {
  static const std::unordered_map<char32_t, char> byte_spelled = [] {
    std::unordered_map<char32_t, char> bytes;
    for (const char32_t character : byte_spellings()) bytes.emplace(character, static_cast<char>(bytes.size()));
    return bytes;
  }();
  std::string bytes;
  for (const char32_t character : characters_of(spelling)) {
    const auto byte = byte_spelled.find(character);
    if (byte == byte_spelled.end()) return std::nullopt;
    bytes += byte->second;
  }
  return bytes;
}

/// Blanks are never part of a spelling, so any run of them separates.
std::string_view take_spelling(std::string_view& line) {
  line.remove_prefix(std::min(line.find_first_not_of(" \t"), line.size()));
  const std::string_view spelling = line.substr(0, line.find_first_of(" \t"));
  line.remove_prefix(spelling.size());
  return spelling;
}

}  // namespace

Tokenizer::Tokenizer(const Vocabulary& vocabulary)
    : origin_(vocabulary.origin),
      kinds_(vocabulary.kinds),
      word_rules_(vocabulary.word_rules),
      composes_(vocabulary.composes) {
  read_merges(vocabulary, read_tokens(vocabulary));
}

Tokenizer::Tokenizer(const std::string& folder) : Tokenizer(gpt2_vocabulary(folder)) {
  const auto missing = static_cast<std::size_t>(std::ranges::find(token_of_byte_, no_token) - token_of_byte_.begin());
  if (missing < 256) fail(origin_, ": lacks the token \"", utf8_of(byte_spellings()[missing]), '"');

  // A file that was cut short between two lines would otherwise give other tokens without a word.
  std::vector<bool> is_made(bytes_.size());
  for (const auto& [pair, merge] : merges_) is_made[static_cast<std::size_t>(merge.result)] = true;
  for (std::size_t token = 0; token < bytes_.size(); ++token) {
    if (is_made[token] || bytes_[token].size() == 1 || kinds_[token] != TokenKind::normal) continue;
    fail(folder, "/merges.txt: no line makes token ", token,
         " of vocab.json; the file is incomplete or belongs to another model");
  }
}

Tokenizer::TokensBySpelling Tokenizer::read_tokens(const Vocabulary& vocabulary) {
  const std::size_t count = vocabulary.spellings.size();
  if (kinds_.size() != count) fail(origin_, ": has ", count, " tokens, but the types of ", kinds_.size());
  bytes_.resize(count);
  token_of_byte_.fill(no_token);
  TokensBySpelling tokens(count);
  for (std::size_t at = 0; at < count; ++at) {
    if (kinds_[at] == TokenKind::unused) continue;
    const auto token = static_cast<int>(at);
    const std::string& spelling = vocabulary.spellings[at];
    if (spelling.empty()) fail(origin_, ": token ", token, " is empty");
    if (!tokens.emplace(spelling, token).second) fail(origin_, ": two tokens are spelled \"", spelling, '"');
    if (kinds_[at] == TokenKind::normal) {
      std::optional<std::string> bytes = bytes_spelled(spelling);
      if (!bytes) fail(origin_, ": \"", spelling, "\" is not a token of a byte-level vocabulary");
      bytes_[at] = std::move(*bytes);
      if (bytes_[at].size() == 1) token_of_byte_[static_cast<unsigned char>(bytes_[at][0])] = token;
      if (vocabulary.takes_whole_words) whole_words_.emplace(bytes_[at], token);
    } else {
      require_utf8(spelling, origin_ + ": token " + std::to_string(token));
      marks_[static_cast<unsigned char>(spelling[0])].push_back({spelling, token});
      if (kinds_[at] == TokenKind::added) bytes_[at] = spelling;
    }
  }
  for (std::vector<Mark>& marks : marks_) {
    std::ranges::sort(marks, std::greater(), [](const Mark& mark) { return mark.spelling.size(); });
  }
  return tokens;
}

void Tokenizer::read_merges(const Vocabulary& vocabulary, const TokensBySpelling& tokens) {
  const std::string place = vocabulary.merges_file.empty() ? origin_ + ": merge " : vocabulary.merges_file + ": line ";
  if (vocabulary.merges.empty() && vocabulary.merges_file.empty()) fail(origin_, ": the tokenizer has no merges");
  merges_.reserve(vocabulary.merges.size());
  int rank = 0;
  for (std::string_view line : vocabulary.merges) {
    ++rank;
    const std::string_view left = take_spelling(line);
    if (left.empty() && !vocabulary.merges_file.empty()) continue;
    const std::string_view right = take_spelling(line);
    if (right.empty() || !take_spelling(line).empty()) fail(place, rank, " is not two tokens");
    const auto token = [&](std::string_view spelling) {
      const auto found = tokens.find(spelling);
      if (found == tokens.end()) fail(place, rank, " needs \"", spelling, "\", which the vocabulary lacks");
      return found->second;
    };
    const Merge merge{.rank = rank, .result = token(std::string(left).append(right))};
    const std::uint64_t pair = pair_key(token(left), token(right));
    // The text of an added token is found before any merge, and no text may become a control token.
    if (kind_of(merge.result) == TokenKind::normal) merges_.emplace(pair, merge);
  }
}

const std::string& Tokenizer::bytes_of(int token) const {
  static const std::string none;
  return token < size() ? bytes_.at(static_cast<std::size_t>(token)) : none;
}

TokenKind Tokenizer::kind_of(int token) const {
  return token < size() ? kinds_.at(static_cast<std::size_t>(token)) : TokenKind::unused;
}

std::optional<int> Tokenizer::special_token(std::string_view spelling) const {
  if (spelling.empty()) return std::nullopt;
  for (const Mark& mark : marks_[static_cast<unsigned char>(spelling[0])]) {
    if (mark.spelling == spelling) return mark.token;
  }
  return std::nullopt;
}

int Tokenizer::end_of_text() const {
  const std::optional<int> token = special_token(end_of_text_spelling);
  if (!token) fail(origin_, ": lacks the token \"", end_of_text_spelling, '"');
  return *token;
}

void Tokenizer::reserve_for_control(int token) {
  if (kind_of(token) != TokenKind::added) return;
  kinds_[static_cast<std::size_t>(token)] = TokenKind::control;
  bytes_[static_cast<std::size_t>(token)].clear();
}

/// llama.cpp and Hugging Face's tokenizer both leave such a byte out, so that the model reads another text.
void Tokenizer::refuse_character(std::string_view word, std::size_t at) const {
  while (continues_character(word[at])) --at;
  const auto character = static_cast<std::uint32_t>(characters_of(word.substr(at, 4)).front());
  fail("the text holds the character U+", std::hex, std::uppercase, std::setw(4), std::setfill('0'), character,
       ", for which ", origin_, " has no tokens");
}

const Tokenizer::Merge* Tokenizer::merge_of(int left, int right) const {
  const auto found = merges_.find(pair_key(left, right));
  return found == merges_.end() ? nullptr : &found->second;
}

/// Joins neighbours, lowest rank first and leftmost among equals. The queue keeps a very long word from taking
/// quadratic time.
void Tokenizer::append_word(std::string_view word, std::vector<int>& tokens) const {
  if (const auto whole = whole_words_.find(std::string(word)); whole != whole_words_.end()) {
    return tokens.push_back(whole->second);
  }
  struct Piece {
    int token;
    std::size_t previous;  ///< like `next`, beyond the word if there is none
    std::size_t next;
  };
  std::vector<Piece> pieces;
  for (std::size_t at = 0; at < word.size(); ++at) {
    const int token = token_of_byte_[static_cast<unsigned char>(word[at])];
    if (token == no_token) refuse_character(word, at);
    pieces.push_back({token, at - 1, at + 1});
  }

  using RankAndPosition = std::pair<int, std::size_t>;
  std::priority_queue<RankAndPosition, std::vector<RankAndPosition>, std::greater<>> candidates;
  const auto merge_at = [&](std::size_t at) -> const Merge* {
    if (at >= word.size() || pieces[at].next >= word.size()) return nullptr;
    return merge_of(pieces[at].token, pieces[pieces[at].next].token);
  };
  const auto consider = [&](std::size_t at) {
    if (const Merge* merge = merge_at(at)) candidates.emplace(merge->rank, at);
  };

  for (std::size_t at = 0; at < word.size(); ++at) consider(at);
  while (!candidates.empty()) {
    const auto [rank, at] = candidates.top();
    candidates.pop();
    const Merge* merge = merge_at(at);
    if (merge == nullptr || merge->rank != rank) continue;  // One of the two has changed since.
    Piece& left = pieces[at];
    Piece& right = pieces[left.next];
    left = {merge->result, left.previous, right.next};
    right.token = no_token;
    if (left.next < word.size()) pieces[left.next].previous = at;
    consider(left.previous);
    consider(at);
  }
  for (std::size_t at = 0; at < word.size(); at = pieces[at].next) tokens.push_back(pieces[at].token);
}

void Tokenizer::append_words(std::string_view text, std::vector<int>& tokens) const {
  if (text.empty()) return;
  const WordVisitor append = [&](std::string_view word) { append_word(word, tokens); };
  for_each_word(composes_ ? std::string_view(composed(text)) : text, append, word_rules_);
}

std::vector<int> Tokenizer::encode(std::string_view text, const ControlFilter& may_be_control) const {
  require_utf8(text, "the text");
  std::vector<int> tokens;
  std::size_t done = 0;
  for (std::size_t at = 0; at < text.size(); at = std::max(at + 1, done)) {
    for (const auto& [spelling, token] : marks_[static_cast<unsigned char>(text[at])]) {
      if (!text.substr(at).starts_with(spelling)) continue;
      if (kind_of(token) == TokenKind::control && !(may_be_control && may_be_control(at, spelling.size()))) continue;
      append_words(text.substr(done, at - done), tokens);
      tokens.push_back(token);
      done = at + spelling.size();
      break;
    }
  }
  append_words(text.substr(done), tokens);
  return tokens;
}

}  // namespace examples
