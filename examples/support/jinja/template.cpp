#include "template.hpp"

#include <charconv>
#include <cstddef>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <utility>
#include <vector>

#include "../files.hpp"
#include "../unicode.hpp"
#include "builtins.hpp"

namespace examples::jinja {
namespace {

using Kind = Node::Kind;

constexpr std::size_t longest_source = std::size_t{1} << 18;  ///< Published templates take up to about 20 kB.
constexpr std::size_t largest_dictionary = 256;               ///< A key is found by going through them all.

/// Work is counted in bytes read or made. This allows a million steps, or several thousand messages.
constexpr std::size_t most_work = std::size_t{1} << 30;
constexpr std::size_t work_of_a_step = 1 << 10;
constexpr std::size_t work_of_a_character = 32;  ///< where a string may be taken apart

class Renderer {
 public:
  Renderer(Variables variables, std::time_t now) : scopes_{global_names(), std::move(variables)}, now_(now) {}

  /// What `body` prints. The names that it sets end with it.
  Text capture(const Node& body) {
    Text outer = std::exchange(output_, Text());
    if (run_in_scope(body, {}) != Flow::onward) fail("break or continue is outside a loop");
    return std::exchange(output_, std::move(outer));
  }

  [[nodiscard]] int line() const { return line_; }

 private:
  enum class Flow { onward, next_item, out_of_loop };

  void spend(std::size_t work) {
    work_ += work;
    if (work_ > most_work) fail("rendering takes too many steps");
  }

  /// Pays for going through `value`, or for having made it.
  Value paid(Value value) {
    spend(value.size());
    return value;
  }

  /// Pays for an operation that goes through the items of `value`, but not into them.
  void pay_for_items(const Value& value) {
    spend(value.is<List>() ? value.as<List>()->size() * sizeof(Value) : value.size() * work_of_a_character);
  }

  Flow run(const Node& node) {
    line_ = node.line;
    spend(work_of_a_step);
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
      case Kind::sequence:
        for (const Node& statement : parts) {
          if (const Flow flow = run(statement); flow != Flow::onward) return flow;
        }
        break;
      case Kind::branches:
        for (std::size_t at = 0; at < parts.size(); at += 2) {
          if (at + 1 == parts.size()) return run(parts[at]);
          if (evaluate(parts[at]).is_true()) return run(parts[at + 1]);
        }
        break;
      case Kind::loop: return run_loop(parts[0], chosen_items(parts[0], parts[1], parts[2]), parts[3], parts[4]);
      case Kind::jump: return node.text == "break" ? Flow::out_of_loop : Flow::next_item;
      case Kind::print: output_ += paid(evaluate(parts[0])).printed(); break;
      case Kind::set: assign(parts[0], evaluate(parts[1])); break;
      case Kind::macro: scopes_.back().insert_or_assign(node.text, Unsupported{"the macro " + node.text}); break;
      default: fail(node.text, " is not supported");
    }
    return Flow::onward;
  }

  Flow run_in_scope(const Node& body, Variables scope) {
    scopes_.push_back(std::move(scope));
    const Flow flow = run(body);
    scopes_.pop_back();
    return flow;
  }

  List chosen_items(const Node& target, const Node& source, const Node& condition) {
    List chosen;
    for (const Value& item : evaluate(source).items()) {
      spend(work_of_a_step);
      scopes_.emplace_back();
      assign(target, item);
      if (condition.kind == Kind::omitted || evaluate(condition).is_true()) chosen.push_back(item);
      scopes_.pop_back();
    }
    return chosen;
  }

  Flow run_loop(const Node& target, const List& items, const Node& body, const Node& otherwise) {
    bool has_finished_an_item = false;  // Jinja runs the `else` unless the body has reached its end once.
    for (std::size_t at = 0; at < items.size(); ++at) {
      spend(8 * work_of_a_step);
      scopes_.push_back({{"loop", loop_variable(items, at)}});
      assign(target, items[at]);
      const Flow flow = run(body);
      scopes_.pop_back();
      has_finished_an_item = has_finished_an_item || flow == Flow::onward;
      if (flow == Flow::out_of_loop) break;
    }
    return has_finished_an_item ? Flow::onward : run_in_scope(otherwise, {});
  }

  static Value loop_variable(const List& items, std::size_t at) {
    const auto index = static_cast<std::int64_t>(at);
    const auto count = static_cast<std::int64_t>(items.size());
    Variables fields{{"index", index + 1},        {"index0", index},
                     {"revindex", count - index}, {"revindex0", count - index - 1},
                     {"first", index == 0},       {"last", index == count - 1},
                     {"length", count},           {"depth", std::int64_t{1}},
                     {"depth0", std::int64_t{0}}};
    if (index > 0) fields.emplace("previtem", items[at - 1]);
    if (index + 1 < count) fields.emplace("nextitem", items[at + 1]);
    return std::make_shared<Variables>(std::move(fields));
  }

  static void store(Variables& names, const std::string& name, const Value& value) {
    if (value.is<Namespace>()) fail("a namespace inside another is not supported");  // It could hold itself.
    names.insert_or_assign(name, value);
  }

  void assign(const Node& target, const Value& value) {
    if (target.kind == Kind::name) {
      scopes_.back().insert_or_assign(target.text, value);
    } else if (target.kind == Kind::attribute) {
      const Value object = evaluate(target.children[0]);
      if (!object.is<Namespace>()) fail("cannot set ", target.text, " in ", object.description());
      store(**object.as<Namespace>(), target.text, value);
    } else {
      const List items = value.items();
      spend(items.size() * work_of_a_step);
      if (items.size() != target.children.size()) {
        fail("cannot unpack ", items.size(), " values into ", target.children.size(), " names");
      }
      for (std::size_t at = 0; at < items.size(); ++at) assign(target.children[at], items[at]);
    }
  }

  Value evaluate(const Node& node) {
    line_ = node.line;
    spend(work_of_a_step + node.text.size());
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
      case Kind::string: return Text(node.text);
      case Kind::number: return integer_spelled(node.text);
      case Kind::name: return variable(node.text);
      case Kind::omitted: return None();
      case Kind::list: return evaluate_all(parts);
      case Kind::dict: return dictionary(evaluate_all(parts));
      case Kind::attribute: return attribute_of(evaluate(parts[0]), node.text);
      case Kind::item: {
        const List values = evaluate_all(parts);
        if (values[0].is<Text>()) pay_for_items(values[0]);
        return item_of(values[0], paid(values[1]));
      }
      case Kind::slice: {
        const List values = evaluate_all(parts);
        pay_for_items(values[0]);
        return slice_of(values[0], values[1], values[2], values[3]);
      }
      case Kind::call: return call(parts[0], std::span(parts).subspan(1));
      case Kind::filter:
      case Kind::test: {
        const Value input = evaluate(parts[0]);
        const List arguments = evaluate_all(std::span(parts).subspan(1));
        if (node.kind == Kind::test) return apply_test(node.text, input, arguments);
        pay_for_items(input);
        return paid(apply_filter(node.text, input, arguments));
      }
      case Kind::unary:
        if (node.text == "not") return !evaluate(parts[0]).is_true();
        return operate(node.text, std::int64_t{0}, evaluate(parts[0]));
      case Kind::binary: {
        Value left = evaluate(parts[0]);
        if (node.text != "and" && node.text != "or") return operate(node.text, paid(left), paid(evaluate(parts[1])));
        return left.is_true() == (node.text == "or") ? left : evaluate(parts[1]);
      }
      case Kind::choice:
        if (evaluate(parts[0]).is_true()) return evaluate(parts[1]);
        return parts[2].kind == Kind::omitted ? Undefined{"result of an if without else"} : evaluate(parts[2]);
      case Kind::capture: return capture(parts[0]);
      case Kind::keyword: fail("the named argument ", node.text, " is not supported");
      default: fail(node.text, " is not supported");
    }
  }

  List evaluate_all(std::span<const Node> nodes) {
    List values;
    for (const Node& node : nodes) values.push_back(evaluate(node));
    return values;
  }

  static Value integer_spelled(const std::string& spelling) {
    std::int64_t number = 0;
    const auto [end, error] = std::from_chars(spelling.data(), spelling.data() + spelling.size(), number);
    if (error != std::errc() || *end != '\0') fail("the number ", spelling, " is not supported, only plain integers");
    return number;
  }

  [[nodiscard]] Value variable(const std::string& name) const {
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const auto found = scope->find(name); found != scope->end()) return supported(found->second);
    }
    return Undefined{name};
  }

  Value dictionary(const List& keys_and_values) {
    if (keys_and_values.size() > 2 * largest_dictionary) fail("a dictionary has too many keys");
    Dict dict;
    for (std::size_t at = 0; at < keys_and_values.size(); at += 2) {
      const std::string_view key = keys_and_values[at].text().bytes();
      spend(key.size() * dict.size());
      if (find(dict, key) != nullptr) fail("a dictionary has the key ", key, " twice");
      dict.emplace_back(keys_and_values[at], keys_and_values[at + 1]);
    }
    return dict;
  }

  Value call(const Node& callee, std::span<const Node> arguments) {
    if (callee.kind == Kind::attribute) {
      const Value object = evaluate(callee.children[0]);
      pay_for_items(object);
      return paid(call_method(callee.text, object, evaluate_all(arguments)));
    }
    const Value function = evaluate(callee);
    if (!function.is<Function>()) fail("cannot call ", function.description());
    const std::string& name = function.as<Function>()->name;
    if (name != "namespace") return paid(call_function(name, evaluate_all(arguments), now_));
    Namespace names = std::make_shared<Variables>();
    for (const Node& argument : arguments) {
      if (argument.kind != Kind::keyword) fail("namespace is supported only with named arguments");
      store(*names, argument.text, evaluate(argument.children[0]));
    }
    return names;
  }

  std::vector<Variables> scopes_;
  std::time_t now_;
  Text output_;
  std::size_t work_ = 0;
  int line_ = 1;
};

}  // namespace

Template::Template(std::string_view source, const std::string& origin) : name_(origin + ": the chat template") {
  if (source.size() > longest_source) fail(name_, " is longer than ", longest_source >> 10, " KiB");
  require_utf8(source, name_);
  try {
    root_ = parse(source);
  } catch (const std::runtime_error& error) {
    fail(name_, ", ", error.what());
  }
}

Text Template::render(Variables variables, std::time_t now) const {
  Renderer renderer(std::move(variables), now);
  try {
    return renderer.capture(root_);
  } catch (const std::runtime_error& error) {
    fail(name_, ", line ", renderer.line(), ": ", error.what());
  }
}

}  // namespace examples::jinja
