// The immutable, interned node of one compilation. Equal nodes are the same node, so sharing is found for free.
#pragma once

#include <algorithm>
#include <deque>
#include <utility>
#include <vector>

#include "tinygrad/base/hash.hpp"
#include "tinygrad/base/ints.hpp"
#include "tinygrad/ir/op.hpp"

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

 private:
  const NodeData* data_ = nullptr;
};

using Nodes = std::vector<Node>;

/// A set of axis ids.
using AxisSet = u64;

struct Bounds {
  i64 low = 0;
  i64 high = 0;
};

struct NodeData {
  Op op = Op::constant;
  Type type;
  Nodes operands;
  Attributes attributes;
  Ints shape;       ///< of a tensor; empty inside kernels
  int segment = 0;  ///< of a tensor: work in different segments is never merged

  // Derived from the above.
  int id = 0;          ///< above the ids of its operands
  int reductions = 0;  ///< how deep `reduce` nodes nest in it
  AxisSet axes = 0;    ///< those it depends on
  Bounds bounds;       ///< of an index, both included
  u64 hash = 0;
  Graph* graph = nullptr;

  mutable u64 mark = 0;  ///< of the last walk that met it
};

inline DType Node::dtype() const { return data_->type.dtype; }
inline Graph& Node::graph() const { return *data_->graph; }
inline Node Node::operator[](int operand) const { return item(data_->operands, operand); }

class Graph {
 public:
  Graph() = default;
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  /// Interns exactly this node. The builders in index.hpp and scalar.hpp simplify first.
  TINYGRAD_OUTLINE Node make(Op op, Type type, Nodes operands = {}, Attributes attributes = {}, const Ints& shape = {},
                             int segment = 0) {
    NodeData& data = nodes_.emplace_back();
    data.op = op;
    data.type = type;
    data.operands = std::move(operands);
    data.attributes = std::move(attributes);
    data.shape = shape;
    data.segment = segment;
    data.hash = hash_of(data);
    if (2 * nodes_.size() > table_.size()) grow_table();
    Slot& slot = slot_for(data);
    if (slot.data != nullptr) {
      nodes_.pop_back();
    } else {
      derive(data);
      slot = {data.hash, &data};
    }
    return Node(slot.data);
  }

  /// A mark that no node has yet, for one walk to leave on those that it meets.
  u64 new_mark() { return ++marks_; }

  [[nodiscard]] int size() const { return count_of(nodes_); }
  Node operator[](int id) const { return Node(&item(nodes_, id)); }

 private:
  struct Slot {
    u64 hash = 0;
    const NodeData* data = nullptr;
  };

  static bool are_equal(const NodeData& a, const NodeData& b) {
    return a.op == b.op && a.type == b.type && a.operands == b.operands && a.attributes == b.attributes &&
           a.shape == b.shape && a.segment == b.segment;
  }

  /// The slot that holds an equal node, or else the free one where it belongs.
  Slot& slot_for(const NodeData& data) {
    for (u64 position = data.hash;; ++position) {
      Slot& slot = table_[position & (table_.size() - 1)];
      if (slot.data == nullptr || (slot.hash == data.hash && are_equal(*slot.data, data))) return slot;
    }
  }

  void grow_table() {
    for (const Slot& slot : std::exchange(table_, std::vector<Slot>(4 * table_.size()))) {
      if (slot.data != nullptr) slot_for(*slot.data) = slot;
    }
  }

  static u64 hash_of(const NodeData& data) {
    u64 hash = hash_combine(WordsHash{}(data.attributes), WordsHash{}({data.shape.begin(), data.shape.end()}));
    hash = hash_combine(hash, static_cast<u64>(data.op) | static_cast<u64>(data.type.dtype) << 8);
    hash = hash_combine(hash, static_cast<u64>(data.segment));
    for (const Node operand : data.operands) hash = hash_combine(hash, static_cast<u64>(operand->id));
    return hash;
  }

  void derive(NodeData& data) {
    data.id = size() - 1;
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
    const auto operand = [&](std::size_t i) { return data.operands[i]->bounds; };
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
        for (std::size_t i = 0; i < data.operands.size(); ++i) {
          sum.low += given[i] * (given[i] > 0 ? operand(i).low : operand(i).high);
          sum.high += given[i] * (given[i] > 0 ? operand(i).high : operand(i).low);
        }
        return sum;
      }
      default: broken(text_of(info(data.op).name, " cannot give an index"));
    }
  }

  std::deque<NodeData> nodes_;
  std::vector<Slot> table_ = std::vector<Slot>(128);  ///< its size is a power of two
  u64 marks_ = 0;
};

inline Node constant(Graph& graph, Number number) {
  return graph.make(Op::constant, {number.dtype}, {}, {number.bits});
}
inline bool is_constant(Node x) { return x->op == Op::constant; }
inline Number number_of(Node literal) { return {literal.dtype(), literal->attributes[0]}; }

inline Nodes joined(Nodes front, const Nodes& back) {
  for (const Node node : back) front.push_back(node);
  return front;
}

/// Every node that `roots` depend on, once, operands first. The order depends on structure alone, not on ids.
TINYGRAD_OUTLINE inline Nodes reachable(const Nodes& roots) {
  Nodes order;
  if (roots.empty()) return order;
  const u64 mark = roots[0].graph().new_mark();
  const auto is_new = [mark](Node node) { return std::exchange(node->mark, mark) != mark; };
  std::vector<std::pair<Node, int>> path;  // a node and how many of its operands are done
  order.reserve(64);
  path.reserve(16);
  for (const Node root : roots) {
    if (is_new(root)) path.emplace_back(root, 0);
    while (!path.empty()) {
      auto& [node, done] = path.back();
      if (done == count_of(node->operands)) {
        order.push_back(node);
        path.pop_back();
      } else if (const Node next = node[done++]; is_new(next)) {
        path.emplace_back(next, 0);
      }
    }
  }
  return order;
}

}  // namespace tinygrad::detail
