// The settings in a Hugging Face config.json. The keys of nested objects are joined by dots; lists and nulls are left
// out.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <locale>
#include <map>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <variant>

#include "tinygrad/io/json.hpp"
#include "tinygrad/io/source.hpp"

namespace tinygrad::models::detail {

class ConfigJson {
 public:
  static constexpr std::uint64_t most_bytes = 1'000'000;

  explicit ConfigJson(const std::string& path) : path_(path) {
    const auto file = tinygrad::detail::io::Source::open(path);
    if (file.size() > most_bytes) fail("has ", file.size(), " bytes; the limit is ", most_bytes);
    const auto bytes = file.read(0, file.size());
    Scanner scanner(bytes.view(), path_, "JSON");
    scanner.accept("\xef\xbb\xbf");  // the byte order mark of some editors
    read_object(scanner, "", 0);
    scanner.expect_end();
  }

  [[nodiscard]] bool contains(const std::string& key) const { return values_.contains(key); }

  [[nodiscard]] bool has_keys_under(const std::string& key) const {
    const auto next = values_.lower_bound(key + '.');
    return next != values_.end() && next->first.starts_with(key + '.');
  }

  // Each is an error if the key is missing and there is no `usual` value, or if it holds another kind.
  [[nodiscard]] double number(const std::string& key, std::optional<double> usual = {}) const {
    return get(key, usual, "a number");
  }
  [[nodiscard]] bool flag(const std::string& key, std::optional<bool> usual = {}) const {
    return get(key, usual, "true or false");
  }
  [[nodiscard]] std::string text(const std::string& key, const std::optional<std::string>& usual = {}) const {
    return get(key, usual, "a string");
  }

  [[nodiscard]] std::int64_t integer(const std::string& key, std::optional<std::int64_t> usual = {}) const {
    if (usual && !contains(key)) return *usual;
    const double value = number(key);
    if (value != std::floor(value) || std::abs(value) > 0x1p53)
      fail('"', key, "\" must be a whole number, got ", value);
    return static_cast<std::int64_t>(value);
  }

  /// Unless the key is missing.
  void require_among(const std::string& key, std::initializer_list<std::string_view> allowed) const {
    if (!contains(key) || std::ranges::find(allowed, text(key)) != allowed.end()) return;
    std::string listed;
    for (const std::string_view each : allowed) listed += (listed.empty() ? "" : ", ") + std::string(each);
    fail('"', key, "\" is ", tinygrad::detail::io::in_quotes(text(key)), ", but must be one of ", listed);
  }

 private:
  using Scanner = tinygrad::detail::io::Scanner;

  [[noreturn]] void fail(const auto&... parts) const { tinygrad::detail::fail(path_, parts...); }

  template <class T>
  [[nodiscard]] T get(const std::string& key, const std::optional<T>& usual, std::string_view kind) const {
    const auto found = values_.find(key);
    if (found == values_.end() && usual) return *usual;
    if (found == values_.end()) fail("has no \"", key, '"');
    if (!std::holds_alternative<T>(found->second)) fail('"', key, "\" must be ", kind);
    return std::get<T>(found->second);
  }

  void read_object(Scanner& scanner, const std::string& prefix, int depth) {
    namespace json = tinygrad::detail::io::json;
    constexpr std::size_t longest_prefix = 100;  // No setting lies under a longer one, which each key would repeat.
    for (bool more = json::open(scanner, "{", "}"); more; more = json::next(scanner, "}")) {
      const std::string key = prefix + json::read_key(scanner);
      if (scanner.next_is("{") && key.size() < longest_prefix) {
        read_object(scanner, key + '.', depth + 1);
      } else if (scanner.next_is("\"")) {
        values_[key] = json::read_string(scanner);
      } else if (scanner.next_is("true") || scanner.next_is("false")) {
        values_[key] = scanner.take_all("truefals") == "true";
      } else if (const std::string_view digits = scanner.take_all("0123456789+-.eE"); !digits.empty()) {
        if (digits != "-" || !scanner.accept("Infinity")) values_[key] = as_number(key, digits);
      } else {
        json::skip_value(scanner, static_cast<std::uint64_t>(depth));
      }
    }
  }

  [[nodiscard]] double as_number(const std::string& key, std::string_view digits) const {
    std::istringstream stream{std::string(digits)};
    stream.imbue(std::locale::classic());
    double value = 0;
    if (!(stream >> value) || !stream.eof()) fail(tinygrad::detail::io::in_quotes(key), " has a malformed number");
    return value;
  }

  std::string path_;
  std::map<std::string, std::variant<double, bool, std::string>> values_;
};

}  // namespace tinygrad::models::detail
