// A model as it is run: values have numbers in place of names, functions are written out at their calls, constants
// are among the initializers, and each graph's nodes are in an order that they can run in.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "tinygrad/io/format.hpp"
#include "tinygrad/onnx/tensor_elements.hpp"

namespace tinygrad::detail::onnx {

inline constexpr i64 max_nodes = 1'000'000;  ///< with functions written out; and, in one run, with loops unrolled
inline constexpr int absent = -1;            ///< an optional input or output that is left out

struct Graph;
struct Operator;

struct Attribute {
  std::string_view name;
  const AttributeProto* proto = nullptr;
  std::shared_ptr<Graph> graph = {};
  io::Array tensor = {};
};

struct Node {
  const NodeProto* proto = nullptr;
  std::string_view type;
  i64 opset = 0;
  Vector<int> inputs;
  Vector<int> outputs;
  Vector<int> captures = {};  ///< the outer values that its graphs read
  std::vector<Attribute> attributes = {};
  const Operator* definition = nullptr;  ///< once the model has been checked

  [[nodiscard]] const Attribute* find(std::string_view name) const {
    const auto found = std::ranges::find(attributes, name, &Attribute::name);
    return found == attributes.end() ? nullptr : &*found;
  }

  [[nodiscard]] std::string description() const {
    const std::string_view name = proto->name.empty() && !proto->outputs.empty() ? proto->outputs[0] : proto->name;
    return text_of(io::printable(type, 100), ' ', io::in_quotes(name));
  }
};

struct Graph {
  Vector<int> inputs;
  Vector<int> outputs;
  std::vector<Node> nodes;
};

struct Initializer {
  int value;
  io::Array array;
  bool is_named;  ///< one of the main graph's own, and so a part of the module's state
};

/// It points into itself, and so cannot be copied.
struct LinkedModel {
  LinkedModel() = default;
  LinkedModel(const LinkedModel&) = delete;
  LinkedModel& operator=(const LinkedModel&) = delete;

  [[nodiscard]] const GraphProto& declared() const { return proto.graph[0]; }

  std::string path;
  io::Bytes file;
  ModelProto proto;
  Graph graph;
  std::vector<Initializer> initializers;
  Vector<std::string_view> names;     ///< of all values
  Vector<const Node*> makers;         ///< of all values
  Vector<const Node*> all_nodes;      ///< with those of inner graphs, each after the makers of its inputs
  std::set<std::string> unsupported;  ///< each worded to stand in a list
};

class Linker {
 public:
  static void link(LinkedModel& model) {
    const std::string_view format = io::format_of(model.file.view());
    if (!format.empty() && !model.file.view().starts_with('\x08'))
      fail(model.path, "is ", format, ", not an ONNX model");
    try {
      model.proto = ProtoReader(model.path).model(model.file.view());
      if (model.proto.graph.empty()) fail(model.path, "is not an ONNX model, or is cut off: it has no graph");
      model.graph = Linker(model).graph(model.declared(), {.opset = model.proto.opset});
    } catch (const protozero::exception& error) {
      fail(model.path, "is not an ONNX model, or is damaged or cut off (", error.what(), ")");
    }
    model.makers.resize(model.names.size());
    HashSet<const Graph*> seen;
    index(model, model.graph, seen);
  }

 private:
  struct Scope {
    const Scope* outer = nullptr;
    i64 opset = 0;
    int depth = 0;
    const std::vector<Attribute>* given = nullptr;  ///< to the function that this is, or lies in
    std::map<std::string_view, int> values = {};
  };

  explicit Linker(LinkedModel& model) : model_(model), elements_(model.file, model.path) {
    for (const FunctionProto& function : model.proto.functions) functions_[key_of(function.signature)] = &function;
  }

  static void index(LinkedModel& model, const Graph& graph, HashSet<const Graph*>& seen) {
    if (!seen.insert(&graph)) return;
    for (const Node& node : graph.nodes) {
      for (const Attribute& attribute : node.attributes) {
        if (attribute.graph) index(model, *attribute.graph, seen);
      }
      model.all_nodes.push_back(&node);
      for (const int output : node.outputs) {
        if (output != absent) model.makers[output] = &node;
      }
    }
  }

  using FunctionKey = std::tuple<std::string_view, std::string_view, std::string_view>;
  static FunctionKey key_of(const NodeProto& node) { return {node.domain, node.type, node.overload}; }

  void count() {
    if (++work_ > max_messages)
      fail(model_.path, "has more than ", max_messages, " nodes and names once its functions are written out");
  }

  int declare(Scope& scope, std::string_view name) {
    count();
    if (name.empty()) return absent;
    if (!scope.values.emplace(name, model_.names.size()).second)
      fail(model_.path, "defines the value ", io::in_quotes(name), " twice");
    model_.names.push_back(name);
    return model_.names.size() - 1;
  }

  int find(const Scope& innermost, std::string_view name) {
    count();
    if (name.empty()) return absent;
    for (const Scope* scope = &innermost; scope != nullptr; scope = scope->outer) {
      if (const auto found = scope->values.find(name); found != scope->values.end()) return found->second;
    }
    fail(model_.path, "reads the value ", io::in_quotes(name), ", which nothing defines");
  }

  bool is_supported(i64 type) {
    const ElementType known = element_type(type);
    if (!known.dtype) model_.unsupported.insert(text_of("the type ", known.name));
    return static_cast<bool>(known.dtype);
  }

  /// A function's tensors are read once, however often it is called.
  io::Array array_of(const TensorProto& tensor) {
    if (!arrays_.contains(&tensor)) arrays_[&tensor] = is_supported(tensor.type) ? elements_.read(tensor) : io::Array();
    return arrays_[&tensor];
  }

  Graph graph(const GraphProto& proto, Scope scope) {
    if (proto.has_sparse_initializers) model_.unsupported.insert("sparse initializers");
    for (const TensorProto& tensor : proto.initializers) {
      if (tensor.name.empty()) fail(model_.path, "has an initializer without a name");
      model_.initializers.push_back({declare(scope, tensor.name), array_of(tensor), scope.depth == 0});
    }
    Graph graph;
    for (const ValueProto& input : proto.inputs)
      graph.inputs.push_back(scope.values.contains(input.name) ? scope.values[input.name] : declare(scope, input.name));
    add_nodes(proto.nodes, scope, graph.nodes);
    for (const ValueProto& output : proto.outputs) graph.outputs.push_back(find(scope, output.name));
    if (graph.inputs.contains(absent) || graph.outputs.contains(absent))
      fail(model_.path, "has an input or an output without a name");
    for (const std::vector<ValueProto>* values : {&proto.inputs, &proto.outputs}) {
      for (const ValueProto& value : *values) {
        if (!value.kind.empty()) model_.unsupported.insert(text_of(value.kind, " as an input or output"));
        if (value.type != 0) is_supported(value.type);
      }
    }
    graph.nodes = in_running_order(std::move(graph.nodes));
    return graph;
  }

  void add_nodes(const std::vector<NodeProto>& protos, Scope& scope, std::vector<Node>& nodes) {
    if (scope.depth > max_graph_depth)
      fail(model_.path, "has functions that call themselves, or nest beyond the limit of ", max_graph_depth);
    for (const NodeProto& proto : protos) {
      for (const std::string_view output : proto.outputs) declare(scope, output);
    }
    for (const NodeProto& proto : protos) {
      if (++nodes_ > max_nodes)
        fail(model_.path, "has more than ", max_nodes, " nodes once its functions are written out");
      Node node{&proto, proto.type, scope.opset, {}, {}};
      for (const std::string_view input : proto.inputs) node.inputs.push_back(find(scope, input));
      for (const std::string_view output : proto.outputs) node.outputs.push_back(find(scope, output));
      for (const AttributeProto& attribute : proto.attributes) add_attribute(attribute, scope, node);
      if (const auto function = functions_.find(key_of(proto)); function != functions_.end()) {
        write_out(*function->second, std::move(node), scope, nodes);
      } else if (is_constant_tensor(node)) {
        model_.initializers.push_back({node.outputs[0], node.attributes[0].tensor, false});
      } else {
        nodes.push_back(std::move(node));
      }
    }
  }

  static bool is_constant_tensor(const Node& node) {
    return node.type == "Constant" && is_standard(node.proto->domain) && node.outputs.size() == 1 &&
           node.outputs[0] != absent && node.attributes.size() == 1 && node.attributes[0].name == "value" &&
           node.attributes[0].proto->kind == AttributeKind::tensor;
  }

  void add_attribute(const AttributeProto& proto, const Scope& scope, Node& node) {
    count();
    Attribute attribute{proto.name, &proto};
    if (!proto.reference.empty()) {
      if (scope.given == nullptr) fail(model_.path, node.description(), " refers to an attribute outside any function");
      const auto given = std::ranges::find(*scope.given, proto.reference, &Attribute::name);
      if (given == scope.given->end()) return;
      attribute = *given;
      attribute.name = proto.name;
    } else if (proto.kind == AttributeKind::graph) {
      attribute.graph =
          std::make_shared<Graph>(graph(proto.graph[0], {&scope, scope.opset, scope.depth + 1, scope.given}));
    } else if (proto.kind == AttributeKind::tensor) {
      attribute.tensor = array_of(proto.tensor);
    }
    if (attribute.graph) add_captures(*attribute.graph, node.captures);
    node.attributes.push_back(std::move(attribute));
  }

  void add_captures(const Graph& graph, Vector<int>& captures) {
    std::set<int> known(graph.inputs.begin(), graph.inputs.end());
    for (const Node& node : graph.nodes) known.insert(node.outputs.begin(), node.outputs.end());
    const auto add = [&](const Vector<int>& values) {
      for (const int value : values) {
        count();
        if (value != absent && known.insert(value).second) captures.push_back(value);
      }
    };
    for (const Node& node : graph.nodes) add(node.inputs), add(node.captures);
    add(graph.outputs);
  }

  void write_out(const FunctionProto& function, Node call, const Scope& caller, std::vector<Node>& nodes) {
    const NodeProto& signature = function.signature;
    if (call.inputs.size() > signature.inputs.size() || call.outputs.size() > signature.outputs.size())
      fail(model_.path, call.description(), " has more inputs or outputs than its function");
    Scope scope{nullptr, function.opset != 0 ? function.opset : caller.opset, caller.depth + 1};
    for (const AttributeProto& usual : signature.attributes)
      add_attribute(usual, scope, call);  // The first of a name counts.
    scope.given = &call.attributes;
    for (int i = 0; i < signature.inputs.size(); ++i)
      count(), scope.values[signature.inputs[i]] = i < call.inputs.size() ? call.inputs[i] : absent;
    add_nodes(function.nodes, scope, nodes);
    static const NodeProto identity{.name = "the result of a function",
                                    .domain = {},
                                    .type = "Identity",
                                    .overload = {},
                                    .inputs = {},
                                    .outputs = {},
                                    .attributes = {}};
    for (int i = 0; i < call.outputs.size(); ++i) {
      if (call.outputs[i] != absent)
        nodes.push_back(
            {&identity, identity.type, scope.opset, {find(scope, signature.outputs[i])}, {call.outputs[i]}});
    }
  }

  /// As the file has them, except that a node is moved up to just before an earlier one that needs it.
  [[nodiscard]] std::vector<Node> in_running_order(std::vector<Node> nodes) const {
    std::map<int, std::size_t> makers;
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      for (const int output : nodes[i].outputs) makers[output] = i;
    }
    makers.erase(absent);
    enum State : std::uint8_t { unmet, waiting, placed };
    std::vector<State> states(nodes.size(), unmet);
    std::vector<Node> ordered;
    for (std::size_t first = 0; first < nodes.size(); ++first) {
      for (std::vector<std::size_t> stack{first}; !stack.empty();) {
        const std::size_t top = stack.back();
        if (states[top] != unmet) {
          if (std::exchange(states[top], placed) == waiting) ordered.push_back(std::move(nodes[top]));
          stack.pop_back();
          continue;
        }
        states[top] = waiting;
        for (const Vector<int>* values : {&nodes[top].inputs, &nodes[top].captures}) {
          for (const int value : *values) {
            const auto maker = makers.find(value);
            if (maker == makers.end() || states[maker->second] == placed) continue;
            if (states[maker->second] == waiting)
              fail(model_.path, "has a cycle through the value ", io::in_quotes(model_.names[value]));
            stack.push_back(maker->second);
          }
        }
      }
    }
    return ordered;
  }

  LinkedModel& model_;
  ElementsReader elements_;
  std::map<FunctionKey, const FunctionProto*> functions_;
  std::map<const TensorProto*, io::Array> arrays_;
  i64 nodes_ = 0;
  i64 work_ = 0;
};

}  // namespace tinygrad::detail::onnx
