// Decides which tensors get a buffer and which are recomputed by each reader. Storing too much is cheap, as fusion
// later removes a buffer whose readers all land in its writer's kernel.
#pragma once

#include <algorithm>

#include "tinygrad/ir/attention_primitive.hpp"
#include "tinygrad/ir/block_product.hpp"
#include "tinygrad/ir/geometry.hpp"
#include "tinygrad/ir/node.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// What it takes to evaluate one element of a tensor from stored tensors.
struct InlineCost {
  double work = 0;
  int depth = 0;
  Nodes sources;         ///< the stored tensors that it reads
  bool absorbs = false;  ///< it alone reads a computed tensor of its size, whose buffer it could take over
};

/// The one rule for storing against recomputing. `uses` is how often each element is read; costs are bytes moved.
/// So `exp(x)` that a product reads 512 times is stored, and `x + 1` that two sums read is computed by each.
inline bool worth_storing(Node node, const InlineCost& cost, double uses) {
  constexpr double bytes_per_instruction = 0.5;
  constexpr double bytes_per_launch = 2000;
  constexpr double most_trips = 8;  // More uses than this come close together, and hit the cache.
  constexpr double most_work = 200;
  constexpr double most_hoisted_work = 8;
  constexpr int most_depth = 100;
  constexpr int most_sources = 8;  // Three operands of this many still fit any device's arguments.

  if (cost.depth > most_depth || cost.sources.size() > most_sources) return true;
  if (cost.work == 0 || uses < 1) return false;
  if (cost.work > most_work || (cost.absorbs && uses > 1)) return true;
  const auto elements = static_cast<double>(node->shape.product());
  if (elements == 1 && cost.work <= most_hoisted_work) return false;
  const double computing = cost.work * bytes_per_instruction;
  double reading = 0;
  for (const Node source : cost.sources) {
    reading += bytes_of(source.dtype()) * std::min(1.0, static_cast<double>(source->shape.product()) / elements);
  }
  const double trips = std::min(uses, most_trips);
  return uses * computing + trips * reading >
         computing + reading + (1 + trips) * bytes_of(node.dtype()) + bytes_per_launch / elements;
}

/// How many elements of an operand `reader` reads to give each of its own once.
inline double reads_of(Node reader, Node operand) {
  if (reader->op == Op::cat || reader->op == Op::collective || info(reader->op).family == Family::elementwise) {
    return static_cast<double>(operand->shape.product());
  }
  if (reader->op == Op::contract) return static_cast<double>(decode_contraction(reader->attributes).loops.product());
  if (reader->op == Op::attention &&
      (operand == reader[AttentionOperand::keys] || operand == reader[AttentionOperand::values])) {
    constexpr i64 usual_query_block = 128;
    const Ints& queries = reader[AttentionOperand::queries]->shape;
    return static_cast<double>(operand->shape.product() * ceil_div(queries[queries.size() - 2], usual_query_block));
  }
  if (reader->op == Op::block_product) return static_cast<double>(operand->shape.product() * reader->shape.back());
  // Padding adds elements but no reads.
  const bool pads =
      reader->op == Op::fold || (reader->op == Op::window && reader->shape.size() == operand->shape.size());
  const auto own = static_cast<double>(reader->shape.product());
  const auto other = static_cast<double>(operand->shape.product());
  if (info(reader->op).family == Family::stored) return other;
  return pads ? std::min(own, other) : own;
}

/// Such a cast is as free as a view, and passes its reads on like one. So it is the narrow tensor that gets stored.
inline bool widens(Node node) { return node->op == Op::cast && bytes_of(node.dtype()) > bytes_of(node[0].dtype()); }

/// A narrow float that is widened and narrowed again needs no buffer of its own.
inline Node without_round_trip(Node node) {
  const bool returns = node->op == Op::cast && is_narrow_float(node.dtype()) && node[0].dtype() == DType::f32 &&
                       widens(node[0]) && node[0][0].dtype() == node.dtype() && node[0][0]->lengths == node->lengths;
  return returns ? node[0][0] : node;
}

/// For each node id, how often each element is read; 0 for nodes that no output needs. Elementwise readers that all
/// lead to one node read each element once between them.
inline Vector<double> count_uses(const Graph& graph, const Vector<bool>& is_output) {
  Vector<double> uses(is_output.size());
  Vector<Nodes> destinations(uses.size());  // where its elementwise readers lead
  for (int id = graph.size() - 1; id >= 0; --id) {
    const Node node = graph[id];
    if (is_output[id]) uses[id] += 1;
    if (uses[id] == 0) continue;
    const Family family = info(node->op).family;
    const bool leads_on = uses[id] == 1 && destinations[id].size() == 1;
    const Node destination = leads_on ? destinations[id][0] : node;
    for (const Node operand : node->operands) {
      Nodes& known = destinations[operand->id];
      if (family == Family::elementwise && known.contains(destination)) continue;
      // A few are enough to tell, and keep the time linear.
      if (family == Family::elementwise && known.size() < 8) known.push_back(destination);
      const double share = reads_of(node, operand) / static_cast<double>(operand->shape.product());
      uses[operand->id] += (family == Family::view || widens(node) ? uses[id] : 1) * share;
    }
  }
  return uses;
}

inline double own_work(Node node) { return widens(node) ? 0 : info(node->op).work; }

/// For each node id, whether a `recompute` is made of it.
inline Vector<bool> find_recomputed(const Graph& graph) {
  Vector<bool> is_recomputed(graph.size());
  for (int id = graph.size() - 1; id >= 0; --id) {
    const Node node = graph[id];
    if (node->op == Op::recompute) is_recomputed[id] = true;
    if (!is_recomputed[id] || info(node->op).family == Family::stored) continue;
    for (const Node operand : node->operands) is_recomputed[operand->id] = true;
  }
  return is_recomputed;
}

/// For each node id, whether it is stored.
inline Vector<bool> choose_stored(const Graph& graph, const Nodes& outputs) {
  Vector<bool> is_output(graph.size());
  for (const Node output : outputs) is_output[output->id] = true;
  const Vector<double> uses = count_uses(graph, is_output);

  const Vector<bool> is_recomputed = find_recomputed(graph);
  Vector<bool> stored = is_output;
  Vector<InlineCost> costs(uses.size());
  for (int id = 0; id < graph.size(); ++id) {
    if (uses[id] == 0) continue;
    const Node node = graph[id];
    InlineCost cost{.work = own_work(node), .sources = {}};
    Nodes counted;
    for (const Node operand : node->operands) {
      if (info(node->op).family == Family::stored || counted.contains(operand)) continue;
      counted.push_back(operand);
      const InlineCost& part = costs[operand->id];
      const bool same_size = operand->shape.product() == node->shape.product();
      const bool hoisted = operand->shape.product() == 1 && !same_size;
      cost.work += hoisted ? 0 : part.work;
      cost.depth = std::max(cost.depth, part.depth + 1);
      cost.absorbs = cost.absorbs || (part.absorbs && same_size && uses[operand->id] <= 1);
      for (const Node source : part.sources) {
        if (!cost.sources.contains(source)) cost.sources.push_back(source);
      }
    }
    const bool must = node->op == Op::input || info(node->op).family == Family::stored;
    if (must || is_output[id] || (!is_recomputed[id] && worth_storing(node, cost, uses[id]))) {
      stored[id] = true;
      cost = {.sources = {node}, .absorbs = node->op == Op::reduce || node->op == Op::contract};
    }
    if (node->op == Op::recompute) cost.work = 0;  // Otherwise a view of it would be stored in its place.
    costs[id] = std::move(cost);
  }
  return stored;
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
