// A JSON file as a table of its values, with errors that name the file and the key. nlohmann/json stays behind this
// header, so that it is compiled only once.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <variant>
#include <vector>

namespace examples {

/// The keys of nested values are joined by dots: "pretrained_cfg.mean.0".
class JsonFile {
 public:
  using Value = std::variant<double, bool, std::string>;

  /// Sees each value in the file's order, and returns true for those that the table need not keep.
  using Taker = std::function<bool(const std::string& key, const Value& value)>;

  /// The file must hold an object. A null counts as a missing value.
  explicit JsonFile(std::string path, const Taker& take = nullptr);

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] const std::map<std::string, Value>& values() const { return values_; }
  [[nodiscard]] bool contains(const std::string& key) const { return values_.contains(key); }
  [[nodiscard]] double number(const std::string& key) const;
  [[nodiscard]] const std::string& text(const std::string& key) const;
  [[nodiscard]] bool flag(const std::string& key, bool if_missing) const;

  /// The keys of what the list or object at `key` holds; a list's are in its order.
  [[nodiscard]] std::vector<std::string> children(const std::string& key) const;

  /// Throws if `key` is there with another value.
  void expect(const std::string& key, const Value& expected) const;

 private:
  std::string path_;
  std::map<std::string, Value> values_;
};

}  // namespace examples
