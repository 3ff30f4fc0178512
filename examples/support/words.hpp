// Cuts a text into the words, numbers, marks and spaces within which a byte-level BPE forms its tokens.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string_view>

namespace examples {

enum class WordRule { gpt2, llama3, qwen2, single_digits, runs_of_digits };

/// The rule that a tokenizer.json means by this regular expression. Any other expression might mean something else to
/// ICU than to the engine that it was written for.
std::optional<WordRule> word_rule_of(std::string_view pattern);

using WordVisitor = std::function<void(std::string_view)>;

/// `text` must be UTF-8. The words follow each other without gaps.
void for_each_word(std::string_view text, const WordVisitor& visit, WordRule rule = WordRule::gpt2);

/// Each rule cuts the pieces that the one before has left.
void for_each_word(std::string_view text, const WordVisitor& visit, std::span<const WordRule> rules);

}  // namespace examples
