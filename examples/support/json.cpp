#include "json.hpp"

#include <nlohmann/json.hpp>
#include <sstream>
#include <utility>

#include "files.hpp"
#include "unicode.hpp"

namespace examples {
namespace {

/// Far more than any configuration needs, and little enough for the stack.
constexpr int deepest_nesting = 64;

void flatten(const nlohmann::json& parent, const std::string& prefix, std::map<std::string, JsonFile::Value>& values,
             int depth) {
  if (depth > deepest_nesting) throw std::length_error("it is nested too deeply");
  for (const auto& [name, child] : parent.items()) {
    const std::string key = prefix + name;
    if (child.is_structured()) flatten(child, key + '.', values, depth + 1);
    if (child.is_number()) values.emplace(key, child.get<double>());
    if (child.is_boolean()) values.emplace(key, child.get<bool>());
    if (child.is_string()) values.emplace(key, child.get<std::string>());
  }
}

std::string spelled(const JsonFile::Value& value) {
  return std::visit([](const auto& held) { return (std::ostringstream() << std::boolalpha << held).str(); }, value);
}

}  // namespace

JsonFile::JsonFile(std::string path) : path_(std::move(path)) {
  const std::string contents = read_text(path_);
  try {
    const auto root = nlohmann::json::parse(contents);
    if (!root.is_object()) throw std::invalid_argument("it does not start with '{'");
    flatten(root, "", values_, 0);
  } catch (const std::exception& error) {
    const std::string_view reason = error.what();
    fail(path_, ": is not a JSON object: ", reason.starts_with('[') ? reason.substr(reason.find(' ') + 1) : reason);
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

void JsonFile::expect(const std::string& key, const Value& expected) const {
  if (!contains(key) || values_.at(key) == expected) return;
  fail(path_, ": \"", key, "\" is ", spelled(values_.at(key)), ", but this program is built for ", spelled(expected));
}

}  // namespace examples
