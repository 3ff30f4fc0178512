// The messages of an ONNX file, as far as running it needs them. Their texts and bytes stay in the file.
#pragma once

#include <protozero/pbf_reader.hpp>
#include <string_view>
#include <vector>

#include "tinygrad/io/limits.hpp"
#include "tinygrad/io/messages.hpp"

namespace tinygrad::detail::onnx {

/// For all the nodes, tensors, attributes and names of a file together.
inline constexpr i64 max_messages = 5'000'000;
inline constexpr int max_graph_depth = 32;

struct TensorProto {
  std::string_view name;
  i64 type = 0;
  Vector<i64> shape;
  std::string_view message;  ///< all of it, from which the elements are read
};

struct GraphProto;

/// In the order of the file's numbers.
enum class AttributeKind : std::uint8_t { other, real, integer, text, tensor, graph, reals, integers, texts };

struct AttributeProto {
  std::string_view name;
  std::string_view reference;  ///< in a function: the caller's attribute that it stands for
  AttributeKind kind = AttributeKind::other;
  Vector<double> reals;  ///< A single value is a list of one, here and in the next two.
  Vector<i64> integers;
  Vector<std::string_view> texts;
  TensorProto tensor;
  std::vector<GraphProto> graph;  ///< at most one
};

struct NodeProto {
  std::string_view name;
  std::string_view domain;
  std::string_view type;
  std::string_view overload;
  Vector<std::string_view> inputs;
  Vector<std::string_view> outputs;
  std::vector<AttributeProto> attributes;
};

struct DimensionProto {
  i64 extent = -1;  ///< negative if it varies
  std::string_view name;
};

struct ValueProto {
  std::string_view name;
  std::string_view kind;  ///< such as "a sequence"; empty for a tensor, and where the file does not say
  i64 type = 0;
  bool has_shape = false;
  Vector<DimensionProto> shape;
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<TensorProto> initializers;
  std::vector<ValueProto> inputs;
  std::vector<ValueProto> outputs;
  bool has_sparse_initializers = false;
};

/// Its `signature` has its name, and the defaults of its attributes.
struct FunctionProto {
  NodeProto signature;
  std::vector<NodeProto> nodes;
  i64 opset = 0;
};

struct ModelProto {
  std::string_view producer;
  i64 opset = 0;                  ///< of ONNX's own domain
  std::vector<GraphProto> graph;  ///< at most one
  std::vector<FunctionProto> functions;
};

inline bool is_standard(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

/// The fields of one message. Each is known by its number and its wire type, so a value is never read as another kind.
class Fields {
 public:
  explicit Fields(std::string_view message) : reader_(message.data(), message.size()) {}

  /// Skips the present field unless it has been read.
  bool next() {
    if (is_unread_) reader_.skip();
    return is_unread_ = reader_.next();
  }

  bool text(unsigned number, std::string_view& value) {
    if (!is(number, protozero::pbf_wire_type::length_delimited)) return false;
    const protozero::data_view view = reader_.get_view();
    value = {view.data(), view.size()};
    return true;
  }

  bool integer(unsigned number, i64& value) {
    if (!is(number, protozero::pbf_wire_type::varint)) return false;
    value = reader_.get_int64();
    return true;
  }

  /// A list may come packed into one field, or as a field for each element.
  bool integers(unsigned number, FunctionRef<void(i64)> add) {
    if (i64 value = 0; integer(number, value)) return add(value), true;
    if (!is(number, protozero::pbf_wire_type::length_delimited)) return false;
    for (const i64 value : reader_.get_packed_int64()) add(value);
    return true;
  }

  template <class Float>
  bool reals(unsigned number, FunctionRef<void(double)> add) {
    constexpr bool is_double = sizeof(Float) == 8;
    if (is(number, is_double ? protozero::pbf_wire_type::fixed64 : protozero::pbf_wire_type::fixed32))
      return add(is_double ? reader_.get_double() : reader_.get_float()), true;
    if (!is(number, protozero::pbf_wire_type::length_delimited)) return false;
    if constexpr (is_double) {
      for (const double value : reader_.get_packed_double()) add(value);
    } else {
      for (const float value : reader_.get_packed_float()) add(value);
    }
    return true;
  }

 private:
  bool is(unsigned number, protozero::pbf_wire_type type) {
    if (!is_unread_ || reader_.tag() != number || reader_.wire_type() != type) return false;
    is_unread_ = false;
    return true;
  }

  protozero::pbf_reader reader_;
  bool is_unread_ = false;
};

/// The numbers of the fields are those of onnx.proto.
class ProtoReader {
 public:
  explicit ProtoReader(std::string_view where) : where_(where) {}

  ModelProto model(std::string_view message) {
    ModelProto model;
    std::string_view part;
    for (Fields field(message); field.next();) {
      field.text(2, model.producer);
      if (field.text(7, part)) model.graph = {graph(part, 0)};
      if (field.text(8, part)) read_opset(part, model.opset);
      if (field.text(25, part)) model.functions.push_back(function(part));
    }
    return model;
  }

 private:
  void count() {
    if (++messages_ > max_messages) fail(where_, "has more than ", max_messages, " nodes, names and settings");
  }

  void add_text(Fields& field, unsigned number, Vector<std::string_view>& texts) {
    if (std::string_view text; field.text(number, text)) count(), texts.push_back(text);
  }

  static void read_opset(std::string_view message, i64& opset) {
    std::string_view domain;
    i64 version = 0;
    for (Fields field(message); field.next();) field.text(1, domain) || field.integer(2, version);
    if (is_standard(domain)) opset = version;
  }

  TensorProto tensor(std::string_view message) {
    count();
    TensorProto tensor;
    tensor.message = message;
    for (Fields field(message); field.next();) {
      field.integers(1, [&](i64 extent) { count(), tensor.shape.push_back(extent); });
      field.integer(2, tensor.type);
      field.text(8, tensor.name);
    }
    return tensor;
  }

  AttributeProto attribute(std::string_view message, int depth) {
    count();
    AttributeProto attribute;
    std::string_view part;
    i64 kind = 0;
    for (Fields field(message); field.next();) {
      field.text(1, attribute.name);
      for (const unsigned number : {2U, 7U})
        field.reals<float>(number, [&](double x) { count(), attribute.reals.push_back(x); });
      for (const unsigned number : {3U, 8U})
        field.integers(number, [&](i64 x) { count(), attribute.integers.push_back(x); });
      for (const unsigned number : {4U, 9U}) add_text(field, number, attribute.texts);
      if (field.text(5, part)) attribute.tensor = tensor(part);
      if (field.text(6, part)) attribute.graph = {graph(part, depth + 1)};
      field.integer(20, kind);
      field.text(21, attribute.reference);
    }
    if (kind > 0 && kind <= static_cast<i64>(AttributeKind::texts)) attribute.kind = static_cast<AttributeKind>(kind);
    // Some writers leave out a value that is zero or empty.
    if (attribute.kind == AttributeKind::real) attribute.reals.resize(1);
    if (attribute.kind == AttributeKind::integer) attribute.integers.resize(1);
    if (attribute.kind == AttributeKind::text) attribute.texts.resize(1);
    if (attribute.kind == AttributeKind::graph) attribute.graph.resize(1);
    return attribute;
  }

  NodeProto node(std::string_view message, int depth) {
    count();
    NodeProto node;
    std::string_view part;
    for (Fields field(message); field.next();) {
      add_text(field, 1, node.inputs);
      add_text(field, 2, node.outputs);
      field.text(3, node.name) || field.text(4, node.type) || field.text(7, node.domain) ||
          field.text(8, node.overload);
      if (field.text(5, part)) node.attributes.push_back(attribute(part, depth));
    }
    return node;
  }

  void read_tensor_type(std::string_view message, ValueProto& value) {
    std::string_view shape;
    for (Fields field(message); field.next();) {
      field.integer(1, value.type);
      if (field.text(2, shape)) value.has_shape = true;
    }
    std::string_view part;
    for (Fields axes(shape); axes.next();) {
      if (!axes.text(1, part)) continue;
      count();
      DimensionProto& dimension = value.shape.push_back({});
      for (Fields field(part); field.next();) field.integer(1, dimension.extent) || field.text(2, dimension.name);
    }
  }

  ValueProto value(std::string_view message) {
    count();
    ValueProto value;
    std::string_view type;
    for (Fields field(message); field.next();) field.text(1, value.name) || field.text(2, type);
    std::string_view part;
    for (Fields field(type); field.next();) {
      if (field.text(1, part)) read_tensor_type(part, value);
      if (field.text(4, part)) value.kind = "a sequence";
      if (field.text(5, part)) value.kind = "a map";
      if (field.text(8, part)) value.kind = "a sparse tensor";
      if (field.text(9, part)) value.kind = "an optional value";
    }
    return value;
  }

  GraphProto graph(std::string_view message, int depth) {
    if (depth > max_graph_depth) fail(where_, "has graphs nested beyond the limit of ", max_graph_depth);
    GraphProto graph;
    std::string_view part;
    for (Fields field(message); field.next();) {
      if (field.text(1, part)) graph.nodes.push_back(node(part, depth));
      if (field.text(5, part)) graph.initializers.push_back(tensor(part));
      if (field.text(11, part)) graph.inputs.push_back(value(part));
      if (field.text(12, part)) graph.outputs.push_back(value(part));
      if (field.text(15, part)) graph.has_sparse_initializers = true;
    }
    return graph;
  }

  FunctionProto function(std::string_view message) {
    count();
    FunctionProto function;
    NodeProto& signature = function.signature;
    std::string_view part;
    for (Fields field(message); field.next();) {
      field.text(1, signature.type) || field.text(10, signature.domain) || field.text(13, signature.overload);
      add_text(field, 4, signature.inputs);
      add_text(field, 5, signature.outputs);
      if (field.text(7, part)) function.nodes.push_back(node(part, 1));
      if (field.text(9, part)) read_opset(part, function.opset);
      if (field.text(11, part)) signature.attributes.push_back(attribute(part, 1));
    }
    return function;
  }

  std::string_view where_;
  i64 messages_ = 0;
};

}  // namespace tinygrad::detail::onnx
