#include "json.hpp"

#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <sstream>
#include <utility>

#include "files.hpp"
#include "unicode.hpp"

namespace examples {
namespace {

/// Far more than any configuration needs. Each level lengthens every key below it.
constexpr std::size_t deepest_nesting = 64;

/// Hands over each value with its key while the file is parsed. A tree would cost more than the rest of a tokenizer.
class Flattener final : public nlohmann::json::json_sax_t {
 public:
  using Receiver = std::function<void(const std::string&, JsonFile::Value)>;
  explicit Flattener(Receiver receive) : receive_(std::move(receive)) {}

  bool null() override { return begin_value(); }
  bool boolean(bool value) override { return put(value); }
  bool number_integer(number_integer_t value) override { return put(static_cast<double>(value)); }
  bool number_unsigned(number_unsigned_t value) override { return put(static_cast<double>(value)); }
  bool number_float(number_float_t value, const string_t&) override { return put(value); }
  bool string(string_t& value) override { return put(value); }
  bool binary(binary_t&) override { return false; }
  bool start_object(std::size_t) override { return (parents_.empty() || begin_value()) && enter(std::nullopt); }
  bool start_array(std::size_t) override { return begin_value() && enter(0); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(string_t& name) override {
    key_.replace(parents_.back().prefix_size, std::string::npos, name);
    return true;
  }

  bool parse_error(std::size_t, const std::string&, const nlohmann::json::exception& error) override {
    const std::string reason = error.what();
    throw std::invalid_argument(reason.substr(reason.find(' ') + 1));  // It starts with the library's code for it.
  }

 private:
  struct Parent {
    std::size_t prefix_size;
    std::optional<std::size_t> next_index;  ///< in a list
  };

  bool begin_value() {
    if (parents_.empty()) throw std::invalid_argument("it does not start with '{'");
    auto& [prefix_size, next_index] = parents_.back();
    if (next_index) key_.replace(prefix_size, std::string::npos, std::to_string((*next_index)++));
    return true;
  }

  bool put(JsonFile::Value value) {
    begin_value();
    receive_(key_, std::move(value));
    return true;
  }

  bool enter(std::optional<std::size_t> first_index) {
    if (parents_.size() > deepest_nesting) throw std::invalid_argument("it is nested too deeply");
    if (!parents_.empty()) key_ += '.';
    parents_.push_back({key_.size(), first_index});
    return true;
  }

  bool leave() {
    parents_.pop_back();
    return true;
  }

  Receiver receive_;
  std::string key_;
  std::vector<Parent> parents_;
};

std::string spelled(const JsonFile::Value& value) {
  return std::visit([](const auto& held) { return (std::ostringstream() << std::boolalpha << held).str(); }, value);
}

}  // namespace

JsonFile::JsonFile(std::string path, const Taker& take) : path_(std::move(path)) {
  const std::string contents = read_text(path_);
  Flattener flattener([&](const std::string& key, Value value) {
    if (!take || !take(key, value)) values_.insert_or_assign(key, std::move(value));
  });
  try {
    nlohmann::json::sax_parse(contents, &flattener);
  } catch (const std::invalid_argument& error) {
    fail(path_, ": is not a JSON object: ", error.what());
  }
}

double JsonFile::number(const std::string& key) const {
  const double* held = contains(key) ? std::get_if<double>(&values_.at(key)) : nullptr;
  if (held == nullptr) fail(path_, ": needs a number for \"", key, '"');
  return *held;
}

const std::string& JsonFile::text(const std::string& key) const {
  const std::string* held = contains(key) ? std::get_if<std::string>(&values_.at(key)) : nullptr;
  if (held == nullptr) fail(path_, ": needs a string for \"", key, '"');
  return *held;
}

bool JsonFile::flag(const std::string& key, bool if_missing) const {
  const bool* held = contains(key) ? std::get_if<bool>(&values_.at(key)) : &if_missing;
  if (held == nullptr) fail(path_, ": needs true or false for \"", key, '"');
  return *held;
}

std::vector<std::string> JsonFile::children(const std::string& key) const {
  const std::string prefix = key + '.';
  std::set<std::pair<std::size_t, std::string>> shortest_first;  // so that 10 follows 9
  for (auto entry = values_.lower_bound(prefix); entry != values_.end() && entry->first.starts_with(prefix); ++entry) {
    const std::string child = entry->first.substr(0, entry->first.find('.', prefix.size()));
    shortest_first.emplace(child.size(), child);
  }
  std::vector<std::string> keys;
  keys.reserve(shortest_first.size());
  for (const auto& [size, child] : shortest_first) keys.push_back(child);
  return keys;
}

void JsonFile::expect(const std::string& key, const Value& expected) const {
  if (!contains(key) || values_.at(key) == expected) return;
  fail(path_, ": \"", key, "\" is ", spelled(values_.at(key)), ", but this program is built for ", spelled(expected));
}

}  // namespace examples
