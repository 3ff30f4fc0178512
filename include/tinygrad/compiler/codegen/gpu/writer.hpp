// Writes what one thread does. Tilings give it scalar expressions; it joins the neighbouring accesses of a statement
// into vectors, wherever the index algebra shows them to be aligned. Every load and store of every form goes through
// here.
#pragma once

#include <algorithm>
#include <map>
#include <numeric>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "tinygrad/base/target.hpp"
#include "tinygrad/compiler/codegen/legalize.hpp"
#include "tinygrad/compiler/codegen/walk.hpp"

namespace tinygrad::detail {

/// The widest access of a thread. Arguments and scratch start at multiples of it.
inline constexpr int access_bytes = 16;

inline int widest_access(DType dtype) { return std::min(access_bytes / bytes_of(dtype), 8); }

/// Scalar accesses that one vector access performs, in the order of its lanes.
struct AccessRun {
  Node whole;
  std::vector<int> positions;
};

inline std::vector<AccessRun> find_runs(const Nodes& accesses) {
  std::map<std::tuple<int, int, int>, std::map<i64, int>> families;  // by buffer, mask and base, then by offset
  for (int i = 0; i < count_of(accesses); ++i) {
    const Node access = item(accesses, i);
    if (access->op != Op::load) continue;
    const i64 offset = Sum(access[1]).constant;
    families[{access[0]->id, access[2]->id, (access[1] - offset)->id}].emplace(offset, i);
  }
  std::vector<AccessRun> runs;
  for (const auto& [family, members] : families) {
    for (auto next = members.begin(); next != members.end();) {
      const i64 offset = next->first;
      const Node first = item(accesses, next->second);
      i64 width = std::gcd(i64{widest_access(first.dtype())}, offset);
      for (const Term& term : Sum(first[1]).terms) width = std::gcd(width, term.factor);
      i64 present = 1;
      while (members.contains(offset + present)) ++present;
      while (width > present) width /= 2;
      AccessRun run{first.graph().make(Op::load, {first.dtype(), static_cast<int>(width)}, first->operands, {width}),
                    {}};
      for (i64 lane = 0; lane < width; ++lane) run.positions.push_back((next++)->second);
      if (width > 1) runs.push_back(std::move(run));
    }
  }
  // The order of the map is that of ids, which says nothing about the kernel.
  std::sort(runs.begin(), runs.end(), [](const AccessRun& a, const AccessRun& b) { return a.positions < b.positions; });
  return runs;
}

/// `4 x + 1 < 8` as `x < 2`, so that the lanes of a vector turn out to share their mask.
inline Node in_lowest_terms(Node comparison) {
  Sum difference(comparison[0]);
  i64 divisor = 0;
  for (const Term& term : difference.terms) divisor = std::gcd(divisor, term.factor);
  for (Term& term : difference.terms) term.factor /= divisor;
  difference.constant = floor_div(difference.constant, divisor);
  return index_of(comparison.graph(), difference) < 0;
}

inline Node pack(Nodes lanes) {
  const Node first = lanes[0];
  const Type type{first.dtype(), count_of(lanes)};
  return first.graph().make(Op::pack, type, std::move(lanes));
}

class ThreadWriter : public FunctionBuilder {
 public:
  ThreadWriter(Graph& graph, std::string name, const Target& target)
      : FunctionBuilder(graph, std::move(name)),
        converts_narrow_floats_(target.matrix_units == MatrixUnits::mma_sync) {}

  /// A variable for each of `values`.
  Nodes hold(const Nodes& values) { return values.empty() ? values : declare(with_vector_loads(legal(values))); }

  /// Evaluates all values, then writes all targets: variables or loads.
  void store(const std::vector<Store>& stores) {
    Nodes targets;
    Nodes values;
    for (const auto& [target, value] : stores) {
      if (is_constant(target)) continue;  // Its mask has turned false.
      const bool is_bool = target->op == Op::load && value.dtype() == DType::boolean;
      targets.push_back(is_bool ? as_bytes(target) : target);
      values.push_back(is_bool ? cast(value, DType::u8) : value);
    }
    targets = legal(targets);
    values = with_vector_loads(legal(values));
    for (const AccessRun& run : find_runs(targets)) {
      Nodes lanes;
      for (const int position : run.positions) {
        lanes.push_back(item(values, position));
        item(targets, position) = {};
      }
      item(targets, run.positions[0]) = run.whole;
      item(values, run.positions[0]) = pack(lanes);
    }
    std::vector<Store> writes;
    for (std::size_t i = 0; i < targets.size(); ++i) {
      if (targets[i] && !is_constant(targets[i])) writes.push_back({targets[i], values[i]});
    }
    write(*this, writes);
  }

  /// Reads `loads` at each of `points` now, all at once, and returns points that use what was read.
  std::vector<Point> with_loads_held(std::vector<Point> points, const Nodes& loads) {
    Nodes values;
    for (const Point& point : points) {
      for (const Node access : loads) values.push_back(point(access));
    }
    const Nodes variables = hold(values);
    auto next = variables.begin();
    for (Point& point : points) {
      for (const Node access : loads) point = point.with(access, *next++);
    }
    return points;
  }

  /// The vector loads that `values` are, lane by lane, or nothing if any is something else.
  [[nodiscard]] Nodes as_whole_loads(const Nodes& values) const {
    Nodes wholes;
    i64 bytes = 0;
    for (const AccessRun& run : find_runs(legal(values))) {
      wholes.push_back(run.whole);
      if (run.whole->type.lanes * bytes_of(run.whole.dtype()) == access_bytes) bytes += access_bytes;
    }
    return bytes == count_of(values) * bytes_of(values[0].dtype()) ? wholes : Nodes{};
  }

 private:
  [[nodiscard]] bool is_native_cast(Node node) const {
    if (!converts_narrow_floats_ || node->op != Op::cast) return false;
    const DType from = node[0].dtype();
    return from == DType::f32 ? is_narrow_float(node.dtype()) : from == DType::f16 && node.dtype() == DType::f32;
  }

  [[nodiscard]] Nodes legal(Nodes values) const {
    Rewriter rewriter(graph(), [this](Node node) {
      if (node->op == Op::less && node[0].dtype() == DType::index) return in_lowest_terms(node);
      return is_native_cast(node) ? node : legal_node(node);
    });
    for (Node& value : values) value = rewriter(value);
    return values;
  }

  [[nodiscard]] Nodes with_vector_loads(Nodes values) const {
    const Nodes nodes = reachable(values);
    Rewriter rewriter(graph());
    for (const AccessRun& run : find_runs(nodes)) {
      for (int lane = 0; lane < count_of(run.positions); ++lane)
        rewriter.replace(item(nodes, item(run.positions, lane)), extract(run.whole, index(lane)));
    }
    for (Node& value : values) value = rewriter(value);
    return values;
  }

  bool converts_narrow_floats_;
};

/// What each GPU tiling is given, and adds its functions to.
struct GpuJob {
  const Kernel& kernel;
  const Target& target;
  std::string name;
  LoopProgram& program;
};

}  // namespace tinygrad::detail
