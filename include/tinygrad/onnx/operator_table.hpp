// All the operators, and the check of a model against them.
#pragma once

#include <algorithm>
#include <charconv>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tinygrad/onnx/operators/control_operators.hpp"
#include "tinygrad/onnx/operators/elementwise_operators.hpp"
#include "tinygrad/onnx/operators/host_operators.hpp"
#include "tinygrad/onnx/operators/indexing_operators.hpp"
#include "tinygrad/onnx/operators/normalizing_operators.hpp"
#include "tinygrad/onnx/operators/product_operators.hpp"
#include "tinygrad/onnx/operators/quantizing_operators.hpp"
#include "tinygrad/onnx/operators/random_operators.hpp"
#include "tinygrad/onnx/operators/recurrent_operators.hpp"
#include "tinygrad/onnx/operators/reducing_operators.hpp"
#include "tinygrad/onnx/operators/resizing_operators.hpp"
#include "tinygrad/onnx/operators/signal_operators.hpp"
#include "tinygrad/onnx/operators/window_operators.hpp"

namespace tinygrad::detail::onnx {

inline constexpr i64 oldest_opset = 7;
inline constexpr i64 newest_opset = 25;

inline const std::map<std::string_view, const Operator*>& operator_table() {
  static const auto table = [] {
    std::map<std::string_view, const Operator*> all;
    const auto add = [&](const auto& family) {
      for (const Operator& each : family) all[each.name] = &each;
    };
    [&](const auto&... families) { (add(families), ...); }(
        control_operators, elementwise_operators, host_operators, indexing_operators, normalizing_operators,
        product_operators, quantizing_operators, random_operators, recurrent_operators, reducing_operators,
        resizing_operators, shape_operators, signal_operators, slicing_operators, window_operators);
    return all;
  }();
  return table;
}

/// Takes from `text` what stands before `separator`, and that too.
inline std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view part = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(part.size() + 1, text.size()));
  return part;
}

/// One word of `Operator::attributes`.
struct AttributeRule {
  explicit AttributeRule(std::string_view word)
      : name(take_until(word, ':')), values(take_until(word, '@')), kind(take_until(values, '=')[0]) {
    for (i64* const opset : {&first_opset, &last_opset}) {
      const std::string_view digits = take_until(word, '-');
      std::from_chars(digits.data(), digits.data() + digits.size(), *opset);
    }
  }

  [[nodiscard]] bool takes(AttributeKind given) const {
    constexpr std::string_view letters = "?fistgFIS";  // in the order of AttributeKind
    return letters[static_cast<std::size_t>(given)] == (kind == 'T' ? 'i' : kind);
  }

  [[nodiscard]] bool allows(std::string_view value) const {
    for (std::string_view rest = values; !rest.empty();) {
      if (take_until(rest, '|') == value) return true;
    }
    return values.empty();
  }

  std::string_view name;
  std::string_view values;
  char kind;
  i64 first_opset = 1;
  i64 last_opset = newest_opset;
};

class SupportCheck {
 public:
  /// Gives each node its definition, or throws one error with all that is not supported.
  static void run(LinkedModel& model) {
    SupportCheck(model).check(model.graph);
    if (model.unsupported.empty()) return;
    constexpr int most_listed = 200;
    std::string list;
    int count = 0;
    for (const std::string& each : model.unsupported) {
      if (++count <= most_listed) list += "\n  " + each;
    }
    if (count > most_listed) list += text_of("\n  and ", count - most_listed, " more");
    fail(model.path, "needs what is not supported:", list);
  }

 private:
  explicit SupportCheck(LinkedModel& model) : model_(model) {}

  void lacks(const auto&... parts) { model_.unsupported.insert(text_of(parts...)); }

  void check(Graph& graph) {
    if (!seen_.insert(&graph)) return;
    for (Node& node : graph.nodes) {
      check(node);
      for (const Attribute& attribute : node.attributes) {
        if (attribute.graph) check(*attribute.graph);
      }
    }
  }

  void check(Node& node) {
    const std::string type = io::printable(node.type, 100);
    if (!is_standard(node.proto->domain))
      return lacks("the operator ", io::printable(node.proto->domain, 100), '.', type);
    const auto found = operator_table().find(node.type);
    if (found == operator_table().end()) return lacks("the operator ", type);
    const Operator& definition = *(node.definition = found->second);
    // An old opset is fine for an operator that has not changed since.
    if (node.opset > newest_opset || node.opset < std::min<i64>(definition.first_opset, oldest_opset))
      return lacks("opset ", node.opset, " (", oldest_opset, " to ", newest_opset, " are supported)");
    if (node.opset < definition.first_opset) return lacks("the operator ", type, " in opset ", node.opset);
    for (const Attribute& attribute : node.attributes) check(node, attribute);

    const auto given = [](const Vector<int>& values) {
      int count = values.size();
      while (count > 0 && values[count - 1] == absent) --count;
      return count;
    };
    const auto* const first_absent = std::find(node.inputs.begin(), node.inputs.end(), absent);
    if (first_absent - node.inputs.begin() < definition.least_inputs || given(node.inputs) > definition.most_inputs)
      lacks(type, " with ", first_absent - node.inputs.begin() < definition.least_inputs ? "too few" : "too many",
            " inputs");
    if (node.outputs.empty() || given(node.outputs) > definition.most_outputs)
      lacks(type, " with ", given(node.outputs), " outputs");
  }

  void check(const Node& node, const Attribute& attribute) {
    const std::string called = text_of("the attribute ", io::printable(attribute.name, 100), " of ", node.type);
    if (node.find(attribute.name) != &attribute) return lacks(called, " twice");
    for (std::string_view words = node.definition->attributes; !words.empty();) {
      const AttributeRule rule(take_until(words, ' '));
      if (rule.name != attribute.name) continue;
      const AttributeProto& given = *attribute.proto;
      if (node.opset < rule.first_opset || node.opset > rule.last_opset) return lacks(called, " in opset ", node.opset);
      if (!rule.takes(given.kind)) return lacks(called, " with a value of this kind");
      for (const std::string_view value : given.texts) {
        if (!rule.allows(value)) lacks(called, " as ", io::in_quotes(value));
      }
      if (given.kind != AttributeKind::integer) return;
      const i64 value = given.integers[0];
      if (!rule.allows(text_of(value))) lacks(called, " as ", value);
      if (rule.kind == 'T' && value != 0 && !element_type(value).dtype) lacks("the type ", element_type(value).name);
      return;
    }
    lacks(called);
  }

  LinkedModel& model_;
  HashSet<const Graph*> seen_;
};

}  // namespace tinygrad::detail::onnx
