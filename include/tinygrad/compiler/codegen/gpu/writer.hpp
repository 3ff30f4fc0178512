// Writes what one thread does. Tilings give it scalar expressions; it joins the neighbouring accesses of a statement
// into vectors, wherever the index algebra shows them to be aligned. Every load and store of every form goes through
// here.
#pragma once

#include <algorithm>
#include <numeric>
#include <string>
#include <utility>

#include "tinygrad/base/target.hpp"
#include "tinygrad/compiler/codegen/legalize.hpp"
#include "tinygrad/compiler/codegen/walk.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// The widest access of a thread. Arguments and scratch start at multiples of it.
inline constexpr int access_bytes = 16;

inline int widest_access(DType dtype) { return std::min(access_bytes / bytes_of(dtype), 8); }

/// Whether each `run` of neighbours along `axis`, from a multiple of it on, is an aligned vector under one mask.
inline bool is_aligned_along(Node access, Node axis, i64 run) {
  const Sum sum(access.address());
  return stride_along(access.address(), axis) == 1 && !depends_on(access.mask(), axis) && sum.constant % run == 0 &&
         all_of(sum.terms, [&](const Term& term) { return term.atom == axis || term.factor % run == 0; });
}

/// How many of its buffer's elements a scalar load takes: 4 for a word of bytes, and else 1.
inline int elements_in(Node access) { return bytes_of(access.dtype()) / bytes_of(access.buffer().dtype()); }

/// Scalar accesses that one vector access performs, in the order of its lanes.
struct AccessRun {
  Node whole;
  Vector<int> positions;
};

/// Loads that differ only in the constant of their address.
struct AccessFamily {
  Vector<i64> offsets;  ///< each once
  Vector<int> positions;
};

inline void append_runs(Vector<AccessRun>& runs, const Nodes& accesses, const AccessFamily& family) {
  const Vector<i64>& offsets = family.offsets;
  const Vector<int> rising = sorted_positions(offsets.size(), [&](int a, int b) { return offsets[a] < offsets[b]; });
  for (int next = 0; next < rising.size();) {
    const i64 offset = offsets[rising[next]];
    const Node first = accesses[family.positions[rising[next]]];
    const i64 unit = elements_in(first);
    i64 width = std::gcd(i64{widest_access(first.dtype())}, offset / unit);
    for (const Term& term : Sum(first.address()).terms) width = std::gcd(width, term.factor / unit);
    while (next + width > rising.size() || offsets[rising[next + width - 1]] != offset + (width - 1) * unit) width /= 2;
    AccessRun run{first.graph().make(Op::load, {first.dtype(), static_cast<int>(width)}, first->operands, {width}), {}};
    for (i64 lane = 0; lane < width; ++lane) run.positions.push_back(family.positions[rising[next++]]);
    if (width > 1) runs.push_back(std::move(run));
  }
}

/// Float loads at 4 i, 4 i + 1, 4 i + 2 and 4 i + 3 are one run. Those from 4 i + 1 on are not aligned, and only the
/// middle two join.
inline Vector<AccessRun> find_runs(const Nodes& accesses) {
  HashMap<Vector<i64>, AccessFamily> families;  // by buffer, unit, mask and the rest of the address
  for (int i = 0; i < accesses.size(); ++i) {
    const Node access = accesses[i];
    if (access->op != Op::load) continue;
    const i64 offset = Sum(access.address()).constant;
    AccessFamily& family =
        families[{access.buffer()->id, elements_in(access), access.mask()->id, (access.address() - offset)->id}];
    if (family.offsets.contains(offset)) continue;
    family.offsets.push_back(offset);
    family.positions.push_back(i);
  }
  Vector<AccessRun> runs;
  for (const auto& [key, family] : families) append_runs(runs, accesses, family);
  sort(runs, [](const AccessRun& a, const AccessRun& b) { return a.positions[0] < b.positions[0]; });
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

/// One load for a `word` of the four bytes from an aligned address on. Anything else comes back as it is.
inline Node as_one_load(Node word) {
  const Node first = word[0];
  if (first->op != Op::load || word->operands.size() != 4) return word;
  const Sum sum(first.address());
  bool is_whole = sum.constant % 4 == 0 && all_of(sum.terms, [](const Term& term) { return term.factor % 4 == 0; });
  for (int i = 1; i < 4; ++i) is_whole = is_whole && word[i] == load(first.buffer(), first.address() + i, first.mask());
  return is_whole ? word_at(first) : word;
}

/// `x` of the thread whose number differs in the bits of `distance`. Not every language exchanges 64 bits at once.
inline Node exchanged(Node x, int distance) {
  if (bytes_of(x.dtype()) == 4) return x.graph().make(Op::exchange, x->type, {x}, {distance});
  if (bytes_of(x.dtype()) < 4) return cast(exchanged(cast(x, DType::i32), distance), x.dtype());
  const Node bits = bitcast(x, DType::u64);
  const auto half = [&](Node part) { return cast(exchanged(cast(part, DType::u32), distance), DType::u64); };
  return bitcast(half(bits >> 32) << 32 | half(bits), x.dtype());
}

inline Node pack(Nodes lanes) {
  const Node first = lanes[0];
  const Type type{first.dtype(), lanes.size()};
  return first.graph().make(Op::pack, type, std::move(lanes));
}

class ThreadWriter : public FunctionBuilder {
 public:
  ThreadWriter(Graph& graph, std::string name, const Target& target)
      : FunctionBuilder(graph, std::move(name)), has_sm80_instructions_(target.matrix_units == MatrixUnits::mma_sync) {}

  /// A variable for each of `values`.
  Nodes hold(const Nodes& values) { return values.empty() ? values : declare(with_vector_loads(legal(values))); }

  /// The same for an index, unless it is a constant.
  Node hold_index(Node value, Bounds bounds) { return is_constant(value) ? value : declare(legal({value}), bounds)[0]; }
  Node hold_index(Node value) { return hold_index(value, value->bounds); }

  /// Waits for all that this thread has started to copy.
  void finish_copies() {
    if (!has_sm80_instructions_) return;
    commit();
    await(0);
  }

  /// Waits for all that the group has stored to shared memory, or started to copy there.
  void arrive() {
    finish_copies();
    barrier();
  }

  /// Evaluates all values, then writes all targets: variables or loads.
  void store(const Vector<Store>& stores) {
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
        lanes.push_back(values[position]);
        targets[position] = {};
      }
      targets[run.positions[0]] = run.whole;
      values[run.positions[0]] = pack(lanes);
    }
    Vector<Store> writes;
    for (int i = 0; i < targets.size(); ++i) {
      if (targets[i] && !is_constant(targets[i])) writes.push_back({targets[i], values[i]});
    }
    write(*this, writes);
  }

  /// Reads `loads` at each of `points` now, all at once, and returns points that use what was read.
  Vector<Point> with_loads_held(Vector<Point> points, const Nodes& loads) {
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

  /// The vector loads that `values` are, lane by lane, or nothing unless `copy` can take them all.
  [[nodiscard]] Nodes as_copied_loads(const Nodes& values) const {
    Nodes wholes;
    int next = 0;
    for (const AccessRun& run : has_sm80_instructions_ ? find_runs(legal(values)) : Vector<AccessRun>()) {
      const bool is_in_order = all_of(run.positions, [&](int position) { return position == next++; });
      if (!is_in_order || run.positions.size() * bytes_of(run.whole.dtype()) != access_bytes) return {};
      wholes.push_back(run.whole);
    }
    return next == values.size() ? wholes : Nodes{};
  }

 private:
  [[nodiscard]] bool is_native_cast(Node node) const {
    if (!has_sm80_instructions_ || node->op != Op::cast) return false;
    const DType from = node[0].dtype();
    return from == DType::f32 ? is_narrow_float(node.dtype()) : from == DType::f16 && node.dtype() == DType::f32;
  }

  [[nodiscard]] Nodes legal(Nodes values) const {
    Rewriter rewriter(graph(), [this](Node node) {
      if (node->op == Op::less && node[0].dtype() == DType::index) return in_lowest_terms(node);
      if (node->op == Op::word) node = as_one_load(node);
      return is_native_cast(node) ? node : legal_node(node);
    });
    for (Node& value : values) value = rewriter(value);
    return values;
  }

  [[nodiscard]] Nodes with_vector_loads(Nodes values) const {
    const Nodes nodes = reachable(values);
    Rewriter rewriter(graph());
    for (const AccessRun& run : find_runs(nodes)) {
      for (int lane = 0; lane < run.positions.size(); ++lane)
        rewriter.replace(nodes[run.positions[lane]], extract(run.whole, index(lane)));
    }
    for (Node& value : values) value = rewriter(value);
    return values;
  }

  bool has_sm80_instructions_;  ///< which convert narrow floats, and copy to shared memory
};

/// What each GPU tiling is given, and adds its functions to.
struct GpuJob {
  const Kernel& kernel;
  const Target& target;
  std::string name;
  LoopProgram& program;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
