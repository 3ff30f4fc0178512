#include "value.hpp"

#include <algorithm>
#include <array>

#include "../files.hpp"

namespace examples::jinja {
namespace {

constexpr int deepest_nesting = 32;

/// Python's own attributes of a value. In Jinja these exist, while any other name is undefined.
bool has_method(const Value& object, std::string_view name) {
  std::string_view names;
  if (object.is<Dict>()) names = " clear copy fromkeys get items keys pop popitem setdefault update values ";
  if (object.is<List>()) names = " append clear copy count extend index insert pop remove reverse sort ";
  if (object.is<Text>()) {
    names =
        " capitalize casefold center count encode endswith expandtabs find format format_map index isalnum isalpha"
        " isascii isdecimal isdigit isidentifier islower isnumeric isprintable isspace istitle isupper join ljust lower"
        " lstrip maketrans partition removeprefix removesuffix replace rfind rindex rjust rpartition rsplit rstrip"
        " split splitlines startswith strip swapcase title translate upper zfill ";
  }
  return names.find(' ' + std::string(name) + ' ') != std::string_view::npos;
}

bool are_equal(const Value& left, const Value& right) {
  if (left.is<Function, Namespace, Unsupported>()) fail("comparing ", left.description(), " is not supported");
  if (left.is<bool, std::int64_t>() && right.is<bool, std::int64_t>()) return left.integer() == right.integer();
  if (left.is<Text>() && right.is<Text>()) return left.text().bytes() == right.text().bytes();
  if (left.is<List>() && right.is<List>()) {
    // Tuples are held as lists here, though in Python no tuple equals a list.
    if (left.is_true() && right.is_true()) fail("comparing two lists is not supported");
    return left.is_true() == right.is_true();
  }
  if (left.is<Dict>() && right.is<Dict>()) {
    const Dict& others = *right.as<Dict>();
    return left.as<Dict>()->size() == others.size() && std::ranges::all_of(*left.as<Dict>(), [&](const auto& entry) {
             const Value* other = find(others, entry.first.text().bytes());
             return other != nullptr && are_equal(entry.second, *other);
           });
  }
  return (left.is<None>() && right.is<None>()) || (left.is<Undefined>() && right.is<Undefined>());
}

bool contains(const Value& whole, const Value& part) {
  if (whole.is<Text>()) return position_in(whole.text().bytes(), part.text().bytes()) != std::string_view::npos;
  return std::ranges::any_of(whole.items(), [&](const Value& item) { return are_equal(item, part); });
}

Value operate_on_integers(std::string_view symbol, std::int64_t left, std::int64_t right) {
  if (symbol == "<") return left < right;
  if (symbol == "<=") return left <= right;
  if (symbol == ">") return left > right;
  if (symbol == ">=") return left >= right;
  // Python's integers have no bound. Within this one, nothing overflows.
  if (!std::in_range<std::int32_t>(left) || !std::in_range<std::int32_t>(right)) {
    fail("arithmetic on integers beyond 32 bits is not supported");
  }
  if (symbol == "+") return left + right;
  if (symbol == "-") return left - right;
  if (symbol == "*") return left * right;
  if (symbol != "//" && symbol != "%") fail("the operator ", symbol, " is not supported");
  if (right == 0) fail("division by zero");
  const std::int64_t remainder = (left % right + right) % right;
  return symbol == "%" ? remainder : (left - remainder) / right;
}

}  // namespace

Value::Value(Text text) : held_(std::make_shared<const Text>(std::move(text))) {
  size_ += as<Text>()->bytes().size() + as<Text>()->quotes().size() * sizeof(Text::Quote);
}

Value::Value(List list) : held_(std::make_shared<const List>(std::move(list))) {
  for (const Value& item : *as<List>()) count_part(item);
}

Value::Value(Dict dict) : held_(std::make_shared<const Dict>(std::move(dict))) {
  for (const auto& [key, value] : *as<Dict>()) {
    count_part(key);
    count_part(value);
  }
}

void Value::count_part(const Value& part) {
  if (part.is<Namespace>()) fail("a namespace inside another value is not supported");  // It could hold itself.
  size_ += part.size_;
  depth_ = std::max(depth_, part.depth_ + 1);
  if (size_ > largest_size) fail("a list or dictionary is larger than ", largest_size >> 20, " MiB");
  if (depth_ > deepest_nesting) fail("lists or dictionaries are nested too deeply");
}

std::string Value::description() const {
  if (const auto* undefined = as<Undefined>()) return "the undefined " + undefined->name;
  if (const auto* function = as<Function>()) return "the function " + function->name;
  if (const auto* unsupported = as<Unsupported>()) return unsupported->description;
  constexpr std::array types{"",         "none",   "a boolean",    "an integer",
                             "a string", "a list", "a dictionary", "a namespace"};
  return types.at(held_.index());
}

bool Value::is_true() const {
  if (is<bool, std::int64_t>()) return integer() != 0;
  if (is<Text>()) return !text().bytes().empty();
  if (is<List>()) return !as<List>()->empty();
  if (is<Dict>()) return !as<Dict>()->empty();
  return !is<Undefined, None>();
}

std::int64_t Value::integer() const {
  if (!is<bool, std::int64_t>()) fail("expected an integer, but found ", description());
  return is<bool>() ? static_cast<std::int64_t>(*as<bool>()) : *as<std::int64_t>();
}

const Text& Value::text() const {
  if (!is<Text>()) fail("expected a string, but found ", description());
  return *as<Text>();
}

Text Value::printed() const {
  if (is<Undefined>()) return Text();
  if (is<None>()) return Text("None");
  if (is<bool>()) return Text(is_true() ? "True" : "False");
  if (is<std::int64_t>()) return Text(std::to_string(integer()));
  if (!is<Text>()) fail("printing ", description(), " is not supported");
  return text();
}

List Value::items() const {
  if (is<List>()) return *as<List>();
  List result;
  if (is<Dict>()) {
    for (const auto& [key, value] : *as<Dict>()) result.push_back(key);
  } else if (is<Text>()) {
    for (std::string_view rest = text().bytes(); !rest.empty(); rest.remove_prefix(first_character(rest).size())) {
      if (result.size() > largest_size / sizeof(Value)) fail("a string is too long to take apart");
      result.emplace_back(text().part(first_character(rest)));
    }
  } else if (!is<Undefined>()) {
    fail("expected something with items, but found ", description());
  }
  return result;
}

const Value& supported(const Value& value) {
  if (value.is<Unsupported>()) fail(value.description(), " is not supported");
  return value;
}

const Value* find(const Dict& dict, std::string_view key) {
  for (const auto& [name, value] : dict) {
    if (name.text().bytes() == key) return &value;
  }
  return nullptr;
}

Value operate(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "==") return are_equal(left, right);
  if (symbol == "!=") return !are_equal(left, right);
  if (symbol == "in") return contains(right, left);
  if (symbol == "~" || (symbol == "+" && left.is<Text>() && right.is<Text>())) return left.printed() += right.printed();
  if (symbol == "+" && left.is<List>() && right.is<List>()) {
    List joined = left.items();
    joined.insert(joined.end(), right.as<List>()->begin(), right.as<List>()->end());
    return joined;
  }
  if (!left.is<bool, std::int64_t>() || !right.is<bool, std::int64_t>()) {
    fail("the operator ", symbol, " between ", left.description(), " and ", right.description(), " is not supported");
  }
  return operate_on_integers(symbol, left.integer(), right.integer());
}

Value attribute_of(const Value& object, std::string_view name) {
  if (object.is<Undefined, bool, std::int64_t, Function>()) fail("cannot look up ", name, " in ", object.description());
  if (has_method(object, name)) fail("the method ", name, " is not supported without a call");
  if (const auto* names = object.as<Namespace>()) {
    if (const auto found = (*names)->find(name); found != (*names)->end()) return found->second;
  }
  const Value* found = object.is<Dict>() ? find(*object.as<Dict>(), name) : nullptr;
  return found != nullptr ? supported(*found) : Undefined{std::string(name.substr(0, 80))};
}

Value item_of(const Value& object, const Value& key) {
  if (key.is<Text>()) {
    const Value* found = object.is<Dict>() ? find(*object.as<Dict>(), key.text().bytes()) : nullptr;
    return found != nullptr ? supported(*found) : attribute_of(object, key.text().bytes());
  }
  if (object.is<Text>()) return item_of(object.items(), key);
  if (!object.is<List>()) fail("cannot look up ", key.description(), " in ", object.description());
  const List& items = *object.as<List>();
  const std::int64_t index = key.integer() < 0 ? key.integer() + std::ssize(items) : key.integer();
  if (index < 0 || index >= std::ssize(items)) return Undefined{"item " + std::to_string(key.integer())};
  return items[static_cast<std::size_t>(index)];
}

Value slice_of(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!object.is<Text, List>()) fail("cannot slice ", object.description());
  const List items = object.items();
  const std::int64_t count = std::ssize(items);
  const std::int64_t stride = step.is<None>() ? 1 : std::clamp(step.integer(), -count - 1, count + 1);
  if (stride == 0) fail("the step of a slice is zero");
  const std::int64_t low = stride > 0 ? 0 : -1;
  const std::int64_t high = low + count;
  const auto position = [&](const Value& bound, std::int64_t if_omitted) {
    if (bound.is<None>()) return if_omitted;
    return std::clamp(bound.integer() < 0 ? bound.integer() + count : bound.integer(), low, high);
  };
  const std::int64_t end = position(stop, stride > 0 ? high : low);
  List chosen;
  for (std::int64_t at = position(start, stride > 0 ? low : high); stride > 0 ? at < end : at > end; at += stride) {
    chosen.push_back(items[static_cast<std::size_t>(at)]);
  }
  if (object.is<List>()) return chosen;
  Text joined;
  for (const Value& character : chosen) joined += character.text();
  return joined;
}

}  // namespace examples::jinja
