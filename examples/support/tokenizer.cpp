#include "tokenizer.hpp"

#include <cmath>
#include <functional>
#include <queue>
#include <utility>

#include "files.hpp"
#include "json.hpp"
#include "unicode.hpp"
#include "words.hpp"

namespace examples {
namespace {

constexpr std::string_view end_of_text_mark = "<|endoftext|>";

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

std::string_view take_until(std::string_view& text, std::string_view separator) {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(taken.size() + separator.size(), text.size()));
  return taken;
}

/// Blanks are never part of a spelling, so any run of them separates.
std::string take_spelling(std::string_view& line) {
  line.remove_prefix(std::min(line.find_first_not_of(" \t"), line.size()));
  const std::string_view spelling = line.substr(0, line.find_first_of(" \t"));
  line.remove_prefix(spelling.size());
  return std::string(spelling);
}

}  // namespace

Tokenizer::Tokenizer(const std::string& folder) {
  read_merges(folder + "/merges.txt", read_vocabulary(folder + "/vocab.json"));
}

Tokenizer::TokensBySpelling Tokenizer::read_vocabulary(const std::string& path) {
  const std::array<char32_t, 256> spellings = byte_spellings();
  std::unordered_map<char32_t, char> byte_spelled;
  for (std::size_t byte = 0; byte < 256; ++byte) byte_spelled[spellings[byte]] = static_cast<char>(byte);

  const JsonFile file(path);
  bytes_.resize(file.values().size());
  TokensBySpelling tokens(bytes_.size());
  for (const auto& [spelling, value] : file.values()) {
    const double* number = std::get_if<double>(&value);
    if (number == nullptr || *number < 0 || *number >= static_cast<double>(size()) || *number != std::floor(*number)) {
      fail(path, ": \"", spelling, "\" needs a token number from 0 to ", size() - 1);
    }
    std::string& bytes = bytes_[static_cast<std::size_t>(*number)];
    if (!bytes.empty()) fail(path, ": two tokens have the number ", *number);
    tokens[spelling] = static_cast<int>(*number);
    for (const char32_t character : characters_of(spelling)) {
      const auto byte = byte_spelled.find(character);
      if (byte == byte_spelled.end()) fail(path, ": \"", spelling, "\" is not a token of a byte-level vocabulary");
      bytes += byte->second;
    }
  }

  const auto required = [&](const std::string& spelling) {
    if (!tokens.contains(spelling)) fail(path, ": lacks the token \"", spelling, '"');
    return tokens.at(spelling);
  };
  for (std::size_t byte = 0; byte < 256; ++byte) token_of_byte_[byte] = required(utf8_of(spellings[byte]));
  end_of_text_ = required(std::string(end_of_text_mark));
  return tokens;
}

void Tokenizer::read_merges(const std::string& path, const TokensBySpelling& tokens) {
  const std::string contents = read_text(path);
  std::vector<bool> is_made(bytes_.size());
  std::string_view rest = contents;
  for (int line_number = 1; !rest.empty(); ++line_number) {
    std::string_view line = take_until(rest, "\n");
    const std::string left = take_spelling(line);
    if (left.empty() || left.starts_with("#version")) continue;
    const std::string right = take_spelling(line);
    if (right.empty() || !take_spelling(line).empty()) fail(path, ": line ", line_number, " is not two tokens");
    const auto token = [&](const std::string& spelling) {
      const auto found = tokens.find(spelling);
      if (found == tokens.end())
        fail(path, ": line ", line_number, " needs \"", spelling, "\", which vocab.json lacks");
      return found->second;
    };
    const Merge merge{.rank = line_number, .result = token(left + right)};
    merges_.emplace(pair_key(token(left), token(right)), merge);
    is_made[static_cast<std::size_t>(merge.result)] = true;
  }

  // A file that was cut short between two lines would otherwise give other tokens without a word.
  for (std::size_t token = 0; token < bytes_.size(); ++token) {
    if (is_made[token] || bytes_[token].size() == 1 || std::cmp_equal(token, end_of_text_)) continue;
    fail(path, ": no line makes token ", token, " of vocab.json; the file is incomplete or belongs to another model");
  }
}

const Tokenizer::Merge* Tokenizer::merge_of(int left, int right) const {
  const auto found = merges_.find(pair_key(left, right));
  return found == merges_.end() ? nullptr : &found->second;
}

/// Joins neighbours, lowest rank first and leftmost among equals. The queue keeps a very long word from taking
/// quadratic time.
void Tokenizer::append_word(std::string_view word, std::vector<int>& tokens) const {
  constexpr int absorbed = -1;
  struct Piece {
    int token;
    std::size_t previous;  ///< like `next`, beyond the word if there is none
    std::size_t next;
  };
  std::vector<Piece> pieces;
  for (std::size_t at = 0; at < word.size(); ++at) {
    pieces.push_back({token_of_byte_[static_cast<unsigned char>(word[at])], at - 1, at + 1});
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
    right.token = absorbed;
    if (left.next < word.size()) pieces[left.next].previous = at;
    consider(left.previous);
    consider(at);
  }
  for (std::size_t at = 0; at < word.size(); at = pieces[at].next) tokens.push_back(pieces[at].token);
}

std::vector<int> Tokenizer::encode(std::string_view text) const {
  require_utf8(text, "the text");
  std::vector<int> tokens;
  while (!text.empty()) {
    const std::size_t size_before = text.size();
    const std::string_view document = take_until(text, end_of_text_mark);
    for_each_word(document, [&](std::string_view word) { append_word(word, tokens); });
    if (document.size() < size_before) tokens.push_back(end_of_text_);
  }
  return tokens;
}

}  // namespace examples
