// Cuts a text into the words, numbers, marks and spaces within which GPT-2's tokens are formed.
#pragma once

#include <functional>
#include <string_view>

namespace examples {

/// `text` must be UTF-8. The words follow each other without gaps.
void for_each_word(std::string_view text, const std::function<void(std::string_view)>& visit);

}  // namespace examples
