// The immutable, interned node of one compilation. Equal nodes are the same node, so sharing is found for free.
#pragma once

#include <algorithm>
#include <utility>

#include "tinygrad/base/hash.hpp"
#include "tinygrad/base/ints.hpp"
#include "tinygrad/ir/op.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

class Graph;
struct NodeData;

struct Type {
  DType dtype = DType::f32;
  int lanes = 1;
  bool pointer = false;

  friend bool operator==(const Type&, const Type&) = default;
};

/// A handle that is valid as long as its graph.
class Node {
 public:
  Node() = default;
  explicit Node(const NodeData* data) : data_(data) {}

  const NodeData* operator->() const { return data_; }
  explicit operator bool() const { return data_ != nullptr; }
  friend bool operator==(Node, Node) = default;

  [[nodiscard]] DType dtype() const;
  [[nodiscard]] Graph& graph() const;
  Node operator[](int operand) const;

  // The operands of a `load`.
  [[nodiscard]] Node buffer() const { return operand_of_load(0); }  ///< or a pointer into one
  [[nodiscard]] Node address() const { return operand_of_load(1); }
  [[nodiscard]] Node mask() const { return operand_of_load(2); }

 private:
  [[nodiscard]] Node operand_of_load(int operand) const;

  const NodeData* data_ = nullptr;
};

using Nodes = Vector<Node>;

/// A set of axis ids.
using AxisSet = u64;

struct Bounds {
  i64 low = 0;
  i64 high = 0;
};

inline constexpr i64 no_length = -1;

/// What a walk reads comes first, so that it fetches one cache line of each node.
struct NodeData {
  Op op = Op::constant;
  Type type;
  Nodes operands;
  mutable u64 mark = 0;  ///< of the last walk that met it

  // Derived from the others.
  int id = 0;          ///< above the ids of its operands
  int reductions = 0;  ///< how deep `reduce` nodes nest in it
  AxisSet axes = 0;    ///< those it depends on
  Bounds bounds = {};  ///< of an index, both included
  Graph* graph = nullptr;

  Attributes attributes;
  int region = 0;  ///< of a tensor: each `realize` in a recording starts another, and no kernel spans two
  Ints shape;      ///< of a tensor; empty inside kernels
  /// Of a tensor with bounded axes: for each axis, the position of the number that is its length, or `no_length`.
  /// The elements beyond a length are padding, and hold anything.
  Attributes lengths;
};

inline DType Node::dtype() const { return data_->type.dtype; }
inline Graph& Node::graph() const { return *data_->graph; }
inline Node Node::operator[](int operand) const { return data_->operands[operand]; }
inline Node Node::operand_of_load(int operand) const {
  if (data_->op != Op::load) broken("only a load has a buffer, an address and a mask");
  return data_->operands[operand];
}

class Graph {
 public:
  Graph() = default;
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  /// Interns exactly this node. The builders in index.hpp and scalar.hpp simplify first.
  TINYGRAD_OUTLINE Node make(Op op, Type type, Nodes operands = {}, Attributes attributes = {}, const Ints& shape = {},
                             int region = 0, const Attributes& lengths = {}) {
    NodeData data{.op = op,
                  .type = type,
                  .operands = std::move(operands),
                  .attributes = std::move(attributes),
                  .region = region,
                  .shape = shape,
                  .lengths = lengths};
    HashIndex::Search search{hash_of_node(data)};
    for (int id = index_.next_candidate(search); id >= 0; id = index_.next_candidate(search)) {
      if (are_equal(nodes_[id], data)) return Node(&nodes_[id]);
    }
    derive(data);
    index_.reserve(size() + 1);
    const Node node(&nodes_.emplace_back(std::move(data)));
    index_.add(search.hash, node->id);
    return node;
  }

  /// A mark that no node has yet, for one walk to leave on those that it meets.
  u64 new_mark() { return ++marks_; }

  [[nodiscard]] int size() const { return nodes_.size(); }
  Node operator[](int id) const { return Node(&nodes_[id]); }

 private:
  static bool are_equal(const NodeData& a, const NodeData& b) {
    return a.op == b.op && a.type == b.type && a.operands == b.operands && a.attributes == b.attributes &&
           a.shape == b.shape && a.region == b.region && a.lengths == b.lengths;
  }

  static u64 hash_of_node(const NodeData& data) {
    u64 hash = hash_combine(hash_of(data.attributes), hash_of(data.shape));
    hash = hash_combine(hash, static_cast<u64>(data.op) | static_cast<u64>(data.type.dtype) << 8);
    hash = hash_combine(hash, static_cast<u64>(data.region));
    for (const Node operand : data.operands) hash = hash_combine(hash, static_cast<u64>(operand->id));
    return hash;
  }

  void derive(NodeData& data) {
    data.id = size();
    data.graph = this;
    for (const Node operand : data.operands) {
      data.axes |= operand->axes;
      data.reductions = std::max(data.reductions, operand->reductions + (data.op == Op::reduce ? 1 : 0));
    }
    if (data.op == Op::axis) data.axes = AxisSet{1} << data.attributes[0];
    if (data.type == Type{DType::index}) data.bounds = bounds_of(data);
  }

  static Bounds bounds_of(const NodeData& data) {
    const Attributes& given = data.attributes;
    const auto operand = [&](int i) { return data.operands[i]->bounds; };
    switch (data.op) {
      case Op::constant: return {given[0], given[0]};
      case Op::axis:
      case Op::variable: return {given[1], given[2]};
      case Op::index_div: return {operand(0).low / given[0], operand(0).high / given[0]};
      case Op::index_mod:
      case Op::to_index: return {0, given[0] - 1};
      case Op::min: return {std::min(operand(0).low, operand(1).low), std::min(operand(0).high, operand(1).high)};
      case Op::where: return {std::min(operand(1).low, operand(2).low), std::max(operand(1).high, operand(2).high)};
      case Op::affine: {
        Bounds sum{given.back(), given.back()};
        for (int i = 0; i < data.operands.size(); ++i) {
          sum.low += given[i] * (given[i] > 0 ? operand(i).low : operand(i).high);
          sum.high += given[i] * (given[i] > 0 ? operand(i).high : operand(i).low);
        }
        return sum;
      }
      default: broken(text_of(info(data.op).name, " cannot give an index"));
    }
  }

  StableVector<NodeData> nodes_;
  HashIndex index_;
  u64 marks_ = 0;
};

inline Node constant(Graph& graph, Number number) {
  return graph.make(Op::constant, {number.dtype}, {}, {number.bits});
}
inline bool is_constant(Node x) { return x->op == Op::constant; }

/// Another way to make `tensor`, with its type, shape, region and lengths.
inline Node remade(Node tensor, Op op, Nodes operands, Attributes attributes = {}) {
  return tensor.graph().make(op, tensor->type, std::move(operands), std::move(attributes), tensor->shape,
                             tensor->region, tensor->lengths);
}

inline i64 length_position(Node tensor, i64 axis) {
  return tensor->lengths.empty() ? no_length : tensor->lengths[axis];
}

// Attributes by name. op_table says which operation has which.
inline Number number_of(Node literal) { return {literal.dtype(), literal->attributes[0]}; }
inline int position_of(Node input_or_number) { return static_cast<int>(input_or_number->attributes[0]); }
inline int axis_id(Node axis) { return static_cast<int>(axis->attributes[0]); }
inline int variable_id(Node variable) { return static_cast<int>(variable->attributes[0]); }
inline i64 divisor_of(Node quotient_or_remainder) { return quotient_or_remainder->attributes[0]; }
inline i64 coefficient_of(Node affine, int operand) { return affine->attributes[operand]; }
inline i64 constant_term_of(Node affine) { return affine->attributes.back(); }
inline i64 elements_touched(Node load) { return load->attributes[0]; }
inline i64 exchange_distance(Node exchange) { return exchange->attributes[0]; }
inline bool is_transposing(Node fragments) { return fragments->attributes[0] != 0; }
inline DType factor_type_of(Node product_or_pair) { return static_cast<DType>(product_or_pair->attributes[0]); }
inline Op combiner_of(Node node) { return combiner_in(node->attributes); }
inline i64 axis_of(Node node) { return axis_in(node->attributes); }

inline Nodes joined(Nodes front, const Nodes& back) {
  front.append(back);
  return front;
}

/// Every node that `roots` depend on, once, operands first. The order depends on structure alone, not on ids.
TINYGRAD_OUTLINE inline Nodes reachable(const Nodes& roots) {
  Nodes order;
  if (roots.empty()) return order;
  const u64 mark = roots[0].graph().new_mark();
  const auto is_new = [mark](Node node) { return std::exchange(node->mark, mark) != mark; };
  struct Step {
    Node node;
    int operands_done = 0;
  };
  Vector<Step> path;
  order.reserve(64);
  path.reserve(16);
  for (const Node root : roots) {
    if (is_new(root)) path.push_back({root});
    while (!path.empty()) {
      auto& [node, done] = path.back();
      if (done == node->operands.size()) {
        order.push_back(node);
        path.pop_back();
      } else if (const Node next = node[done++]; is_new(next)) {
        path.push_back({next});
      }
    }
  }
  return order;
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
