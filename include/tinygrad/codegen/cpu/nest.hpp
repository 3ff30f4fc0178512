// The CPU tiling of maps, reductions, scans and scatters: tasks over the outer axes, and one axis in vectors.
#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "tinygrad/base/target.hpp"
#include "tinygrad/codegen/cpu/lanes.hpp"

namespace tinygrad::detail {

/// The choices for one loop nest. The defaults are plain loops.
struct NestTiling {
  int width = 1;             ///< lanes in a vector
  int vectors = 1;           ///< vectors in flight, so that accumulators do not wait for each other
  bool along_inner = false;  ///< vectors run along the last inner axis rather than the last outer one
  i64 task_points = 16384;   ///< outer points in a task
};

inline int lanes_for(const Kernel& kernel, const Target& target) {
  int widest = 4;
  for (const Node node : kernel.nodes()) {
    if (node.dtype() == DType::f64) widest = 8;
  }
  return target.vector_bytes / widest;
}

inline int work_of(const Nodes& nodes) {
  int work = 0;
  for (const Node node : nodes) work += node->op == Op::load ? 1 : info(node->op).work;
  return work;
}

/// Tasks are large enough to be worth handing out, and few enough to be cheap to count.
inline i64 task_points_for(const Kernel& kernel) {
  constexpr i64 least_work = 1 << 16;
  constexpr i64 most_tasks = 512;
  const i64 work_per_point = volume(kernel.inner) * (work_of(kernel.nodes()) + 1);
  return std::max({least_work / work_per_point, volume(kernel.outer) / most_tasks, i64{1}});
}

inline NestTiling choose_nest_tiling(const Kernel& kernel, const Target& target) {
  NestTiling tiling{.task_points = task_points_for(kernel)};
  const bool in_any_order = kernel.form == Form::reduce || kernel.form == Form::contraction;
  tiling.along_inner = in_any_order && runs_along_inner(kernel);
  if (tiling.along_inner || !kernel.outer.empty()) tiling.width = lanes_for(kernel, target);
  const int sums = count_of(kernel.find(Op::reduce));
  if (sums > 0 && work_of(kernel.nodes()) <= 16) tiling.vectors = sums > 2 ? 2 : 4;
  return tiling;
}

/// Values for a kernel's axes.
class Point {
 public:
  [[nodiscard]] Point with(Node axis, Node value) const {
    Point point = *this;
    point.axes_.push_back(axis);
    point.values_.push_back(value);
    return point;
  }

  /// With `axes` at position `flat` of their loop nest.
  [[nodiscard]] Point with_flat(const Nodes& axes, Node flat) const {
    Point point = *this;
    Rewriter decode(flat.graph());
    bind_flat(decode, axes, flat);
    for (const Node axis : axes) point = point.with(axis, decode(axis));
    return point;
  }

  /// With a loop opened for each of `axes`.
  [[nodiscard]] Point with_loops(FunctionBuilder& builder, std::span<const Node> axes, bool unroll = false) const {
    Point point = *this;
    for (const Node axis : axes) {
      point = point.with(axis, builder.loop(extent_of(axis), unroll ? static_cast<int>(extent_of(axis)) : 0));
    }
    return point;
  }

  TINYGRAD_OUTLINE Node operator()(Node x) const { return rewriter(x.graph())(x); }

  [[nodiscard]] TINYGRAD_OUTLINE std::vector<Store> operator()(std::vector<Store> stores) const {
    if (stores.empty()) return stores;
    Rewriter here = rewriter(stores[0].target.graph());
    for (Store& store : stores) store = {here(store.target), here(store.value)};
    return stores;
  }

 private:
  [[nodiscard]] Rewriter rewriter(Graph& graph) const {
    Rewriter here(graph);
    for (std::size_t i = 0; i < axes_.size(); ++i) here.replace(axes_[i], values_[i]);
    return here;
  }

  Nodes axes_;  ///< may also hold reductions, whose values are then their accumulators
  Nodes values_;
};

class NestTiler {
 public:
  NestTiler(const Kernel& kernel, const NestTiling& tiling)
      : kernel_(kernel), tiling_(tiling), graph_(kernel.graph()), builder_(graph_, "run") {
    for (const Store& store : kernel.stores) {
      const bool each_point = kernel.is_inner(store) || kernel.form == Form::scatter;
      (each_point ? inner_stores_ : outer_stores_).push_back(store);
    }
    sums_ = kernel.find(kernel.form == Form::scan ? Op::scan : Op::reduce);
  }

  void emit(LoopProgram& program) {
    if (kernel_.outer.empty()) {
      builder_.task(1);
      emit_rows({{Point(), 1}});
    } else {
      emit_tasks();
    }
    builder_.finish(program);
  }

 private:
  /// One vector's worth of points.
  struct Strip {
    Point point;
    i64 count;
  };
  using Strips = std::vector<Strip>;
  using Body = std::function<void(const Strips&)>;

  [[nodiscard]] int outer_width() const { return tiling_.along_inner ? 1 : tiling_.width; }
  [[nodiscard]] int outer_vectors() const { return tiling_.along_inner ? 1 : tiling_.vectors; }

  void emit_tasks() {
    const Nodes& axes = kernel_.outer;
    const i64 step = i64{outer_width()} * outer_vectors();
    Cut cut = cut_nest(axes, tiling_.task_points);
    const bool cuts_vector_axis = cut.position + 1 == count_of(axes);
    if (cuts_vector_axis) cut.length = round_up(cut.length, step);
    const Node cut_axis = item(axes, cut.position);
    const Nodes fixed(axes.begin(), axes.begin() + cut.position);
    const i64 pieces = ceil_div(extent_of(cut_axis), cut.length);

    const Node task = builder_.task(volume(fixed) * pieces);
    Point point = Point().with_flat(fixed, task / pieces);
    const Body body = [this](const Strips& strips) { emit_rows(strips); };
    if (cuts_vector_axis)
      return emit_strips(point, cut_axis, outer_width(), outer_vectors(), task % pieces, cut.length, body);
    point = point.with(cut_axis, builder_.loop_piece(task % pieces, cut.length, extent_of(cut_axis)));
    point = point.with_loops(builder_, std::span(axes.begin() + cut.position + 1, axes.end() - 1));
    emit_strips(point, axes.back(), outer_width(), outer_vectors(), builder_.index(0), extent_of(axes.back()), body);
  }

  /// Covers piece number `piece` of `axis`: a loop over full groups of vectors, then whatever the last piece has left.
  void emit_strips(const Point& point, Node axis, int width, int vectors, Node piece, i64 length, const Body& body) {
    const i64 extent = extent_of(axis);
    const i64 step = i64{width} * vectors;
    const auto strips_from = [&](Node start, i64 points) {
      Strips strips;
      for (i64 done = 0; done < points; done += width) {
        const i64 count = std::min<i64>(width, points - done);
        strips.push_back({point.with(axis, start + done + Lanes(graph_, width, count).lane()), count});
      }
      return strips;
    };
    if (extent >= step) {
      const FunctionBuilder::Nest nest(builder_);
      body(strips_from(builder_.loop_piece(piece, ceil_div(length, step), extent / step) * step, step));
    }
    if (extent % step != 0) {
      const FunctionBuilder::Nest nest(builder_);
      builder_.when(equal(piece, (extent - 1) / length));
      body(strips_from(builder_.index(extent / step * step), extent % step));
    }
  }

  /// Everything for some outer points: each pass over the inner axes, then the outer stores.
  void emit_rows(Strips rows) {
    const int passes = std::max(pass_count(kernel_), inner_stores_.empty() ? 0 : 1);
    for (int pass = 0; pass < passes; ++pass) {
      Nodes sums = sums_;
      std::erase_if(sums, [&](Node sum) { return pass_of(sum[0]) != pass; });
      // Storing only in the last pass lets an output overwrite what earlier passes read.
      const std::vector<Store> stores = pass + 1 == passes ? inner_stores_ : std::vector<Store>{};
      if (tiling_.along_inner) {
        emit_pass_along_inner(rows[0], sums, stores);
      } else {
        emit_pass_along_outer(rows, sums, stores);
      }
    }
    for (const Strip& row : rows) Lanes(graph_, outer_width(), row.count).store(builder_, row.point(outer_stores_));
  }

  Nodes declare_accumulators(const Nodes& sums) {
    Nodes starts;
    const Lanes lanes(graph_, tiling_.width, tiling_.width);
    for (const Node sum : sums)
      starts.push_back(lanes.spread(constant(graph_, identity_of(combiner_of(sum), sum.dtype()))));
    return builder_.declare(starts);
  }

  static Node combined(Node sum, Node total, Node term) {
    const bool multiply_add = combiner_of(sum) == Op::add && term->op == Op::mul && is_float(term.dtype());
    return multiply_add ? fused(term[0], term[1], total) : apply(combiner_of(sum), total, term);
  }

  /// Adds one strip's terms to `accumulators`, and performs `stores` for it.
  void emit_step(const Strip& strip, const Nodes& sums, const Nodes& accumulators, const std::vector<Store>& stores) {
    Lanes lanes(graph_, tiling_.width, strip.count);
    const bool lanes_are_joined = tiling_.along_inner && strip.count < tiling_.width;
    const Node every_lane = Lanes(graph_, tiling_.width, tiling_.width).lane();
    Point point = strip.point;
    Nodes totals;
    for (std::size_t i = 0; i < sums.size(); ++i) {
      const Node term = strip.point(sums[i][0]);
      if (lanes_are_joined) {
        const Node terms = lanes.vector(term, identity_of(combiner_of(sums[i]), term.dtype()));
        const Node total = combined(sums[i], extract(accumulators[i], every_lane), extract(terms, every_lane));
        totals.push_back(Lanes(graph_, tiling_.width, tiling_.width).vector(total));
      } else {
        totals.push_back(lanes.vector(combined(sums[i], extract(accumulators[i], lanes.lane()), term)));
      }
      point = point.with(sums[i], extract(accumulators[i], lanes.lane()));
    }
    builder_.assign(accumulators, totals);
    lanes.store(builder_, point(stores));
  }

  /// Each lane is an outer point with its own accumulator.
  void emit_pass_along_outer(Strips& rows, const Nodes& sums, const std::vector<Store>& stores) {
    constexpr i64 most_unrolled = 9;
    std::vector<Nodes> accumulators;
    for (std::size_t i = 0; i < rows.size(); ++i) accumulators.push_back(declare_accumulators(sums));
    {
      const FunctionBuilder::Nest nest(builder_);
      const bool unroll = tiling_.vectors > 1 && volume(kernel_.inner) <= most_unrolled;
      const Point inner = Point().with_loops(builder_, kernel_.inner, unroll);
      for (std::size_t i = 0; i < rows.size(); ++i) {
        Strip strip = rows[i];
        for (const Node axis : kernel_.inner) strip.point = strip.point.with(axis, inner(axis));
        emit_step(strip, sums, accumulators[i], stores);
      }
    }
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const Node lane = Lanes(graph_, tiling_.width, rows[i].count).lane();
      for (std::size_t j = 0; j < sums.size(); ++j)
        rows[i].point = rows[i].point.with(sums[j], extract(accumulators[i][j], lane));
    }
  }

  /// All lanes belong to one outer point, and are joined at the end.
  void emit_pass_along_inner(Strip& row, const Nodes& sums, const std::vector<Store>& stores) {
    const Node axis = kernel_.inner.back();
    const int vectors = static_cast<int>(std::clamp<i64>(extent_of(axis) / tiling_.width, 1, tiling_.vectors));
    std::vector<Nodes> accumulators;
    for (int i = 0; i < vectors; ++i) accumulators.push_back(declare_accumulators(sums));
    {
      const FunctionBuilder::Nest nest(builder_);
      const Point point = row.point.with_loops(builder_, std::span(kernel_.inner.begin(), kernel_.inner.end() - 1));
      emit_strips(point, axis, tiling_.width, vectors, builder_.index(0), extent_of(axis), [&](const Strips& strips) {
        for (std::size_t i = 0; i < strips.size(); ++i) emit_step(strips[i], sums, accumulators[i], stores);
      });
    }
    for (std::size_t j = 0; j < sums.size(); ++j) {
      Lanes lanes(graph_, tiling_.width, tiling_.width);
      const auto join = [&](Node a, Node b) {
        return lanes.vector(apply(combiner_of(sums[j]), extract(a, lanes.lane()), extract(b, lanes.lane())));
      };
      Node total = accumulators[0][j];
      for (std::size_t i = 1; i < accumulators.size(); ++i) total = join(total, accumulators[i][j]);
      for (int distance = tiling_.width / 2; distance > 0; distance /= 2) {
        Attributes partners;
        for (int lane = 0; lane < tiling_.width; ++lane) partners.push_back(lane ^ distance);
        total = join(total, graph_.make(Op::shuffle, total->type, {total, total}, partners));
      }
      row.point = row.point.with(sums[j], builder_.declare({extract(total, builder_.index(0))})[0]);
    }
  }

  const Kernel& kernel_;
  NestTiling tiling_;
  Graph& graph_;
  FunctionBuilder builder_;
  Nodes sums_;
  std::vector<Store> inner_stores_;
  std::vector<Store> outer_stores_;
};

}  // namespace tinygrad::detail
