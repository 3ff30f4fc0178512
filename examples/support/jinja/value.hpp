// A template's values, and what Python's operators do to them. Where Python would do something that is not written
// here, these throw.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "text.hpp"

namespace examples::jinja {

class Value;
using List = std::vector<Value>;
using Dict = std::vector<std::pair<Value, Value>>;  ///< with strings as keys, in the order in which they were given
using Variables = std::map<std::string, Value, std::less<>>;
using Namespace = std::shared_ptr<Variables>;  ///< the only value that can change

struct Undefined {
  std::string name;
};
struct None {};
struct Function {
  std::string name;
};

/// Stands for something that Jinja has and this interpreter lacks, so that it is not mistaken for undefined.
struct Unsupported {
  std::string description;
};

/// Cheap to copy.
class Value {
 public:
  template <class Simple>
  requires std::is_same_v<Simple, bool> || std::is_same_v<Simple, std::int64_t> Value(Simple simple) : held_(simple) {}
  Value(Undefined undefined) : held_(std::move(undefined)) {}
  Value(None none) : held_(none) {}
  Value(Function function) : held_(std::move(function)) {}
  Value(Unsupported unsupported) : held_(std::move(unsupported)) {}
  Value(Namespace names) : held_(std::move(names)) {}
  Value(Text text);
  Value(List list);
  Value(Dict dict);

  /// Null if this holds another type.
  template <class Type>
  [[nodiscard]] const Type* as() const {
    if constexpr (std::is_same_v<Type, Text> || std::is_same_v<Type, List> || std::is_same_v<Type, Dict>) {
      const auto* shared = as<std::shared_ptr<const Type>>();
      return shared == nullptr ? nullptr : shared->get();
    } else {
      return std::get_if<Type>(&held_);
    }
  }

  template <class... Types>
  [[nodiscard]] bool is() const {
    return ((as<Types>() != nullptr) || ...);
  }

  /// Roughly its bytes, with all that it holds.
  [[nodiscard]] std::size_t size() const { return size_; }

  /// For errors: "a string".
  [[nodiscard]] std::string description() const;

  [[nodiscard]] bool is_true() const;

  // These throw unless the value has that type. As in Python, a boolean is an integer.
  [[nodiscard]] std::int64_t integer() const;
  [[nodiscard]] const Text& text() const;

  /// What {{ }} prints.
  [[nodiscard]] Text printed() const;

  /// What a loop goes through.
  [[nodiscard]] List items() const;

 private:
  void count_part(const Value& part);

  std::variant<Undefined, None, bool, std::int64_t, std::shared_ptr<const Text>, std::shared_ptr<const List>,
               std::shared_ptr<const Dict>, Namespace, Function, Unsupported>
      held_;
  std::size_t size_ = sizeof(held_);
  int depth_ = 0;
};

/// Throws if `value` is `Unsupported`.
const Value& supported(const Value& value);

/// Null if `dict` lacks the key.
const Value* find(const Dict& dict, std::string_view key);

/// Any binary operator but "and" and "or".
Value operate(std::string_view symbol, const Value& left, const Value& right);

Value attribute_of(const Value& object, std::string_view name);
Value item_of(const Value& object, const Value& key);

/// A bound that is left out is `None`.
Value slice_of(const Value& object, const Value& start, const Value& stop, const Value& step);

}  // namespace examples::jinja
