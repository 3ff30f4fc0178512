// A JSON file as a table of its values, with errors that name the file and the key. nlohmann/json stays behind this
// header, so that it is compiled only once.
#pragma once

#include <map>
#include <string>
#include <variant>

namespace examples {

/// The keys of nested values are joined by dots: "pretrained_cfg.mean.0".
class JsonFile {
 public:
  using Value = std::variant<double, bool, std::string>;

  /// The file must hold an object.
  explicit JsonFile(std::string path);

  [[nodiscard]] const std::map<std::string, Value>& values() const { return values_; }
  [[nodiscard]] bool contains(const std::string& key) const { return values_.contains(key); }
  [[nodiscard]] double number(const std::string& key) const;
  [[nodiscard]] const std::string& text(const std::string& key) const;

  /// Throws if `key` is there with another value.
  void expect(const std::string& key, const Value& expected) const;

 private:
  std::string path_;
  std::map<std::string, Value> values_;
};

}  // namespace examples
