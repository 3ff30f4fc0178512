#include "text.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "../files.hpp"
#include "../unicode.hpp"

namespace examples::jinja {
namespace {

void require_room(std::size_t size) {
  if (size > largest_size) fail("a text is longer than ", largest_size >> 20, " MiB");
}

}  // namespace

Text::Text(std::string_view bytes, std::optional<std::size_t> message) : bytes_(bytes) {
  require_room(bytes.size());
  if (message && !bytes.empty()) quotes_.push_back({0, bytes.size(), *message});
}

std::vector<Text::Quote>::const_iterator Text::first_quote_beyond(std::size_t position) const {
  return std::ranges::upper_bound(quotes_, position, {}, &Quote::end);
}

bool Text::has_quote_in(std::size_t begin, std::size_t size) const {
  const auto quote = first_quote_beyond(begin);
  return quote != quotes_.end() && quote->begin < begin + size;
}

Text Text::part(std::string_view view) const {
  Text result(view);
  if (view.empty()) return result;
  const auto begin = static_cast<std::size_t>(view.data() - bytes_.data());
  const std::size_t end = begin + view.size();
  for (auto quote = first_quote_beyond(begin); quote != quotes_.end() && quote->begin < end; ++quote) {
    result.quotes_.push_back(
        {std::max(quote->begin, begin) - begin, std::min(quote->end, end) - begin, quote->message});
  }
  return result;
}

Text Text::respelled(std::string bytes) const {
  Text result = *this;
  result.bytes_ = std::move(bytes);
  return result;
}

Text& Text::operator+=(const Text& more) {
  const std::size_t offset = bytes_.size();
  require_room(offset + more.bytes_.size());
  for (const auto& [begin, end, message] : more.quotes_) {
    if (!quotes_.empty() && quotes_.back().end == offset + begin && quotes_.back().message == message) {
      quotes_.back().end = offset + end;
    } else {
      quotes_.push_back({offset + begin, offset + end, message});
    }
  }
  bytes_ += more.bytes_;
  return *this;
}

std::string_view first_character(std::string_view text) {
  std::size_t size = 1;
  while (size < text.size() && continues_character(text[size])) ++size;
  return text.substr(0, size);
}

std::string_view without_leading(std::string_view text, std::string_view characters) {
  while (!text.empty() && characters.find(first_character(text)) != std::string_view::npos) {
    text.remove_prefix(first_character(text).size());
  }
  return text;
}

std::string_view without_trailing(std::string_view text, std::string_view characters) {
  while (!text.empty()) {
    std::size_t last = text.size() - 1;
    while (last > 0 && continues_character(text[last])) --last;
    if (characters.find(text.substr(last)) == std::string_view::npos) break;
    text = text.substr(0, last);
  }
  return text;
}

std::size_t position_in(std::string_view text, std::string_view part) {
  const auto* found = static_cast<const char*>(::memmem(text.data(), text.size(), part.data(), part.size()));
  return found == nullptr ? std::string_view::npos : static_cast<std::size_t>(found - text.data());
}

}  // namespace examples::jinja
