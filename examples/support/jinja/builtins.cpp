#include "builtins.hpp"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "../files.hpp"
#include "../unicode.hpp"

namespace examples::jinja {
namespace {

struct Builtin {
  std::string_view name;
  std::size_t fewest_arguments;
  std::size_t most_arguments;
  Value (*apply)(const Value& subject, const List& arguments);
};
using Builtins = std::vector<Builtin>;

Value apply(const Builtins& builtins, std::string_view category, std::string_view name, const Value& subject,
            const List& arguments) {
  const auto builtin = std::ranges::find(builtins, name, &Builtin::name);
  if (builtin == builtins.end()) fail("the ", category, ' ', name, " is not supported");
  if (arguments.size() < builtin->fewest_arguments || arguments.size() > builtin->most_arguments) {
    fail("the ", category, ' ', name, " is not supported with ", arguments.size(), " arguments");
  }
  return builtin->apply(subject, arguments);
}

template <bool Leading, bool Trailing>
Value strip(const Value& subject, const List& arguments) {
  const bool is_default = arguments.empty() || arguments[0].is<None>();
  const std::string_view characters = is_default ? whitespace : arguments[0].text().bytes();
  if (characters.size() > 256) fail("stripping so many different characters is not supported");  // It is quadratic.
  std::string_view rest = subject.text().bytes();
  if (Leading) rest = without_leading(rest, characters);
  if (Trailing) rest = without_trailing(rest, characters);
  return subject.text().part(rest);
}

template <bool UpperFirst, bool UpperRest>
Value change_case(const Value& subject, const List&) {
  std::string bytes(subject.text().bytes());
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    char& byte = bytes[at];
    if (continues_character(byte)) fail("changing the case of text beyond ASCII is not supported");
    const bool is_upper = at == 0 ? UpperFirst : UpperRest;
    if (is_upper ? byte >= 'a' && byte <= 'z' : byte >= 'A' && byte <= 'Z') byte ^= 'a' - 'A';
  }
  return subject.text().respelled(bytes);
}

template <bool AtStart>
Value has_affix(const Value& subject, const List& arguments) {
  const std::string_view text = subject.text().bytes();
  return std::ranges::any_of(arguments[0].is<List>() ? arguments[0].items() : arguments, [&](const Value& affix) {
    return AtStart ? text.starts_with(affix.text().bytes()) : text.ends_with(affix.text().bytes());
  });
}

Value split(const Value& subject, const List& arguments) {
  const std::string_view separator = arguments[0].text().bytes();
  if (separator.empty()) fail("splitting at, or replacing, an empty string is not supported");
  const std::int64_t most_cuts = arguments.size() > 1 ? arguments[1].integer() : -1;
  List parts;
  for (std::string_view rest = subject.text().bytes();;) {
    if (parts.size() > largest_size / sizeof(Value)) fail("a string has too many parts");
    const std::size_t size = std::ssize(parts) == most_cuts ? std::string_view::npos : position_in(rest, separator);
    parts.emplace_back(subject.text().part(rest.substr(0, size)));
    if (size == std::string_view::npos) return parts;
    rest.remove_prefix(size + separator.size());
  }
}

Value join(const Value& subject, const List& arguments) {
  const Text separator = arguments.empty() ? Text() : arguments[0].printed();
  const List items = subject.items();
  Text joined;
  for (const Value& item : items) {
    if (&item != items.data()) joined += separator;
    joined += item.printed();
  }
  return joined;
}

Value replace(const Value& subject, const List& arguments) {
  return join(split(subject, {arguments[0]}), {arguments[1].text()});
}

Value length(const Value& subject, const List&) {
  if (subject.is<List>()) return std::int64_t{std::ssize(*subject.as<List>())};
  if (!subject.is<Text>()) return std::int64_t{std::ssize(subject.items())};
  const std::string_view bytes = subject.text().bytes();
  return std::int64_t{std::ssize(bytes) - std::ranges::count_if(bytes, continues_character)};
}

Value with_default(const Value& subject, const List& arguments) {
  const bool replaces_false = arguments.size() > 1 && arguments[1].is_true();
  if (replaces_false ? subject.is_true() : !subject.is<Undefined>()) return subject;
  return arguments.empty() ? Text() : arguments[0];
}

template <std::int64_t Index>
Value item_at(const Value& subject, const List&) {
  return item_of(subject.items(), Index);
}

/// As a filter, a method of strings takes any value that can be printed.
template <auto Method>
Value on_printed(const Value& subject, const List& arguments) {
  return Method(subject.printed(), arguments);
}

template <class... Types>
Value has_type(const Value& subject, const List&) {
  return subject.is<Types...>();
}

template <bool Expected>
Value is_boolean(const Value& subject, const List&) {
  return subject.is<bool>() && subject.is_true() == Expected;
}

Value get(const Value& subject, const List& arguments) {
  if (const Value* found = find(*subject.as<Dict>(), arguments[0].text().bytes())) return supported(*found);
  return arguments.size() > 1 ? arguments[1] : None();
}

Value pairs(const Value& subject, const List&) {
  List result;
  for (const auto& [key, value] : *subject.as<Dict>()) result.emplace_back(List{key, supported(value)});
  return result;
}

Value range(const Value&, const List& arguments) {
  const Value& stop = arguments[arguments.size() > 1 ? 1 : 0];
  const Value step = arguments.size() > 2 ? arguments[2] : std::int64_t{1};
  if (step.integer() == 0) fail("the step of a range is zero");
  List numbers;
  Value number = arguments.size() > 1 ? arguments[0].integer() : std::int64_t{0};
  for (; operate(step.integer() > 0 ? "<" : ">", number, stop).is_true(); number = operate("+", number, step)) {
    if (numbers.size() == 100'000) fail("a range has more than 100000 numbers");  // the bound of Jinja's sandbox
    numbers.push_back(number);
  }
  return numbers;
}

Value raise_exception(const Value&, const List& arguments) {
  fail("it refuses the conversation: ", arguments[0].printed().bytes());
}

Value format_time(const Value& seconds, const List& arguments) {
  const Text& format = arguments[0].text();
  if (!format.quotes().empty()) fail("a message as the format of strftime_now is not supported");
  for (const char* own : {"%f", "%z", "%Z"}) {  // Python does not leave these to the C library.
    if (format.bytes().find(own) != std::string_view::npos) fail(own, " in strftime_now is not supported");
  }
  const std::time_t now = seconds.integer();
  std::tm local{};
  std::array<char, 256> text{};
  const std::string terminated(format.bytes());
  if (::localtime_r(&now, &local) == nullptr ||
      std::strftime(text.data(), text.size(), terminated.c_str(), &local) == 0) {
    fail("strftime_now cannot format \"", terminated, '"');
  }
  return Text(text.data());
}

}  // namespace

Value apply_filter(std::string_view name, const Value& input, const List& arguments) {
  static const Builtins filters{
      {"capitalize", 0, 0, on_printed<change_case<true, false>>},
      {"count", 0, 0, length},
      {"default", 0, 2, with_default},
      {"first", 0, 0, item_at<0>},
      {"join", 0, 1, join},
      {"last", 0, 0, item_at<-1>},
      {"length", 0, 0, length},
      {"list", 0, 0, [](const Value& subject, const List&) -> Value { return subject.items(); }},
      {"lower", 0, 0, on_printed<change_case<false, false>>},
      {"replace", 2, 2, on_printed<replace>},
      {"string", 0, 0, [](const Value& subject, const List&) -> Value { return subject.printed(); }},
      {"trim", 0, 1, on_printed<strip<true, true>>},
      {"upper", 0, 0, on_printed<change_case<true, true>>},
  };
  return apply(filters, "filter", name, input, arguments);
}

bool apply_test(std::string_view name, const Value& input, const List& arguments) {
  static const Builtins tests{
      {"boolean", 0, 0, has_type<bool>},
      {"defined", 0, 0, [](const Value& subject, const List&) -> Value { return !subject.is<Undefined>(); }},
      {"false", 0, 0, is_boolean<false>},
      {"integer", 0, 0, has_type<std::int64_t>},
      {"iterable", 0, 0, has_type<Undefined, Text, List, Dict>},
      {"mapping", 0, 0, has_type<Dict>},
      {"none", 0, 0, has_type<None>},
      {"number", 0, 0, has_type<bool, std::int64_t>},
      {"sequence", 0, 0, has_type<Undefined, Text, List, Dict>},
      {"string", 0, 0, has_type<Text>},
      {"true", 0, 0, is_boolean<true>},
      {"undefined", 0, 0, has_type<Undefined>},
  };
  return apply(tests, "test", name, input, arguments).is_true();
}

Value call_method(std::string_view name, const Value& object, const List& arguments) {
  static const Builtins of_strings{
      {"capitalize", 0, 0, change_case<true, false>},
      {"endswith", 1, 1, has_affix<false>},
      {"lower", 0, 0, change_case<false, false>},
      {"lstrip", 0, 1, strip<true, false>},
      {"replace", 2, 2, replace},
      {"rstrip", 0, 1, strip<false, true>},
      {"split", 1, 2, split},
      {"startswith", 1, 1, has_affix<true>},
      {"strip", 0, 1, strip<true, true>},
      {"upper", 0, 0, change_case<true, true>},
  };
  static const Builtins of_dictionaries{{"get", 1, 2, get}, {"items", 0, 0, pairs}};
  if (!object.is<Text, Dict>()) fail("the method ", name, " of ", object.description(), " is not supported");
  return apply(object.is<Text>() ? of_strings : of_dictionaries, "method", name, object, arguments);
}

Value call_function(std::string_view name, const List& arguments, std::time_t now) {
  static const Builtins functions{
      {"raise_exception", 1, 1, raise_exception},
      {"range", 1, 3, range},
      {"strftime_now", 1, 1, format_time},
  };
  return apply(functions, "function", name, std::int64_t{now}, arguments);
}

Variables global_names() {
  Variables names{{"true", true},   {"True", true},   {"false", false},
                  {"False", false}, {"none", None()}, {"None", None()}};
  for (const char* name :
       {"cycler", "dict", "joiner", "lipsum", "namespace", "raise_exception", "range", "strftime_now"}) {
    names.emplace(name, Function{name});
  }
  return names;
}

}  // namespace examples::jinja
