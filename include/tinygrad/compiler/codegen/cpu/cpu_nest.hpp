// The CPU tiling of maps, reductions, scans and scatters: tasks over the outer axes, and one axis in vectors.
#pragma once

#include <algorithm>

#include "tinygrad/compiler/codegen/cpu/lane_groups.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// The choices for one loop nest. The defaults are plain loops.
struct NestTiling {
  int width = 1;             ///< lanes in a vector
  int vectors = 1;           ///< vectors in flight, so that accumulators do not wait for each other
  bool along_inner = false;  ///< vectors run along the last inner axis rather than the last outer one
  i64 sweep_rows = 0;  ///< if above 0, long sums along the outer axis sweep across it, adding this many rows at a time
  bool prefetches = false;  ///< where the processor would not look far enough ahead by itself
  i64 task_points = 16384;  ///< outer points in a task
};

/// Tasks are large enough to be worth handing out, and few enough to be cheap to count.
inline i64 task_points_for(const Kernel& kernel) {
  constexpr i64 least_work = 1 << 16;
  constexpr i64 most_tasks = 512;
  const i64 work_per_point = volume(kernel.inner) * (work_of(kernel.nodes()) + 1);
  return std::max({least_work / work_per_point, volume(kernel.outer) / most_tasks, i64{1}});
}

/// The accesses that move through memory with every axis.
inline Nodes streams_of(const Kernel& kernel, bool along_inner = false) {
  Nodes streams = kernel.accesses();
  streams.erase_if([&](Node access) {
    return access.address()->axes != axis_set(kernel.axes()) || !find_in(access.address(), Op::to_index).empty() ||
           stride_along(access.address(), (along_inner ? kernel.inner : kernel.outer).back()) != 1;
  });
  return streams;
}

inline NestTiling choose_nest_tiling(const Kernel& kernel, const Target& target) {
  NestTiling tiling{.task_points = task_points_for(kernel)};
  const bool in_any_order = kernel.form == Form::reduce || kernel.form == Form::contraction;
  tiling.along_inner = in_any_order && runs_along_inner(kernel);
  if (tiling.along_inner || !kernel.outer.empty()) tiling.width = lanes_for(kernel, target);
  const int sums = kernel.find(Op::reduce).size();
  const int work = work_of(kernel.nodes());
  // Along an axis that must go in order and lies along memory, vectors across it would be filled lane by lane.
  // That pays only for much work, or where scalars would branch.
  constexpr int light_work = 24;
  const auto compares = [](Node scan) { return combiner_of(scan) == Op::max || combiner_of(scan) == Op::min; };
  if (!in_any_order && !any_of(kernel.find(Op::scan), compares) && !kernel.inner.empty() && runs_along_inner(kernel) &&
      work <= light_work) {
    tiling.width = 1;
    tiling.vectors = kernel.form == Form::scan && !kernel.outer.empty() ? 2 : 1;
  }
  const bool is_large = volume(kernel.axes()) >= 4096 && tiling.width > 1;
  if (is_large && work > 16 && work <= 100 && kernel.stores.size() <= 8) tiling.vectors = sums > 0 && sums <= 2 ? 4 : 2;
  if (sums > 0 && work <= 16) tiling.vectors = sums > 2 ? 2 : 4;
  constexpr int most_followed_streams = 16;
  tiling.prefetches =
      kernel.form == Form::map && !kernel.outer.empty() && streams_of(kernel).size() > most_followed_streams;
  if (tiling.along_inner && !kernel.outer.empty()) tiling.prefetches = pass_count(kernel) > 1 && is_large;
  const bool sums_columns = sums > 0 && !tiling.along_inner && pass_count(kernel) == 1 && volume(kernel.inner) > 16;
  if (sums_columns && extent_of(kernel.outer.back()) > tiling.width * tiling.vectors) {
    constexpr i64 widest_sweep = 1024;
    tiling.sweep_rows = even_piece(extent_of(kernel.inner.back()), 8);
    tiling.prefetches = kernel.form == Form::reduce;  // A matrix-vector product runs ahead by itself.
    tiling.task_points = std::max(tiling.task_points, std::min(widest_sweep, volume(kernel.outer) / 16));
    if (extent_of(kernel.outer.back()) > 4 * widest_sweep)
      tiling.task_points = std::min(tiling.task_points, 4 * widest_sweep);
  }
  return tiling;
}

class NestTiler {
 public:
  NestTiler(const Kernel& kernel, const NestTiling& tiling, LoopProgram& program)
      : kernel_(kernel),
        tiling_(tiling),
        program_(program),
        graph_(kernel.graph()),
        builder_(graph_, "run"),
        pass_stores_(pass_count(kernel)) {
    // The lanes of a vector cannot stop at different places.
    if (!tiling.along_inner && !kernel.outer.empty())
      kernel_.limits.erase_if([&](const Limit& limit) { return depends_on(limit.count, kernel.outer.back()); });
    for (const Store& store : kernel.stores) {
      const bool each_point = kernel.is_inner(store) || kernel.form == Form::scatter;
      if (each_point && pass_stores_.empty()) pass_stores_.push_back({});
      // Storing only in the last pass lets an output overwrite what earlier passes read.
      (each_point ? pass_stores_.back() : outer_stores_).push_back(store);
    }
    sums_ = kernel.find(kernel.form == Form::scan ? Op::scan : Op::reduce);
    if (tiling.along_inner) keep_costly_terms();
  }

  void emit() {
    if (kernel_.outer.empty()) {
      builder_.task(1);
      emit_rows({{Point(), 1}});
    } else {
      emit_tasks();
    }
    builder_.finish(program_);
  }

 private:
  [[nodiscard]] int outer_width() const { return tiling_.along_inner ? 1 : tiling_.width; }
  [[nodiscard]] int outer_vectors() const { return tiling_.along_inner ? 1 : tiling_.vectors; }

  void emit_tasks() {
    const Nodes& axes = kernel_.outer;
    Cut cut = cut_nest(axes, tiling_.task_points);
    const bool cuts_vector_axis = cut.position + 1 == axes.size();
    if (cuts_vector_axis) cut.length = round_up(cut.length, i64{outer_width()} * outer_vectors());
    const Node cut_axis = axes[cut.position];
    const Nodes fixed(axes.begin(), axes.begin() + cut.position);
    const i64 pieces = ceil_div(extent_of(cut_axis), cut.length);

    const Node task = start_tasks(builder_, kernel_, volume(fixed) * pieces);
    Point point = Point().with_flat(fixed, task / pieces);
    builder_.when(point(kernel_.is_live(fixed)));
    AxisPiece axis_piece{cut_axis, task % pieces, cut.length, outer_width(), outer_vectors()};
    if (!cuts_vector_axis) {
      point = point.with(cut_axis, builder_.loop_piece(task % pieces, cut.length, kernel_.end_of(cut_axis)));
      point = point.with_live_loops(builder_, kernel_, all_but_last(axes).from(cut.position + 1));
      axis_piece = {axes.back(), builder_.index(0), extent_of(axes.back()), outer_width(), outer_vectors()};
    }
    axis_piece.end = kernel_.end_of(axes.back());
    axis_piece.interior = interior_of(kernel_, axes.back());
    if (tiling_.sweep_rows > 0) return emit_sweeps(point, axis_piece);
    axis_piece.for_each(builder_, point, [this](const LaneGroups& lane_groups) { emit_rows(lane_groups); });
  }

  /// Column sums in the order of memory: totals live in scratch, and each sweep across them adds a few rows.
  void emit_sweeps(const Point& point, const AxisPiece& axis_piece) {
    Vector<Store> totals;
    for (const Node sum : sums_) {
      const Node buffer = add_scratch(program_, graph_, sum.dtype(), axis_piece.length);
      totals.push_back({load(buffer, axis_piece.offset()), start_of(sum)});
    }
    axis_piece.store(builder_, point, totals);
    {
      const FunctionBuilder::Nest nest(builder_);
      const Point above = point.with_live_loops(builder_, kernel_, all_but_last(kernel_.inner));
      const Node rows = above(kernel_.end_of(kernel_.inner.back()));
      const Node sweep = builder_.loop(builder_.index(0), (rows + (tiling_.sweep_rows - 1)) / tiling_.sweep_rows);
      axis_piece.for_each(builder_, above,
                          [&](const LaneGroups& lane_groups) { emit_sweep_step(lane_groups, sweep, totals); });
    }
    Point finished;
    for (int i = 0; i < sums_.size(); ++i) finished = finished.with(sums_[i], totals[i].target);
    axis_piece.store(builder_, point, finished(outer_stores_));
  }

  void emit_sweep_step(const LaneGroups& lane_groups, Node sweep, const Vector<Store>& totals) {
    Vector<Nodes> accumulators;
    for (const LaneGroup& lane_group : lane_groups) {
      Nodes so_far;
      for (const Store& total : totals)
        so_far.push_back(Lanes(graph_, tiling_.width, lane_group.count).vector(lane_group.point(total.target)));
      accumulators.push_back(builder_.declare(so_far));
    }
    {
      const FunctionBuilder::Nest nest(builder_);
      const Node axis = kernel_.inner.back();
      const Node row = builder_.loop_piece(sweep, tiling_.sweep_rows, extent_of(axis));
      const auto next_sweep = [&](Node access) { return substitute(access.address(), axis, row + tiling_.sweep_rows); };
      if (tiling_.prefetches) emit_prefetch(lane_groups[0], next_sweep);
      emit_step(with(lane_groups, axis, row), sums_, accumulators, pass_stores_[0], tiling_.width);
    }
    for (int i = 0; i < lane_groups.size(); ++i) {
      Lanes lanes(graph_, tiling_.width, lane_groups[i].count);
      Vector<Store> kept = lane_groups[i].point(totals);
      for (int j = 0; j < kept.size(); ++j) kept[j].value = extract(accumulators[i][j], lanes.lane());
      lanes.store(builder_, kept);
    }
  }

  /// Everything for some outer points: each pass over the inner axes, then the outer stores.
  void emit_rows(LaneGroups rows) {
    if (tiling_.prefetches && kernel_.form == Form::map)
      emit_prefetch(rows[0], [this](Node access) { return further_on(access.address()); });
    for (int pass = 0; pass < pass_stores_.size(); ++pass) {
      Nodes sums = sums_;
      sums.erase_if([&](Node sum) { return pass_of(sum[0]) != pass; });
      if (tiling_.along_inner) {
        emit_pass_along_inner(rows[0], sums, pass_stores_[pass], tiling_.prefetches && pass + 2 == pass_stores_.size());
      } else {
        emit_pass_along_outer(rows, sums, pass_stores_[pass]);
      }
    }
    emit_step(rows, {}, {}, outer_stores_, outer_width());
  }

  /// A costly function that both a sum and the last pass need, as in softmax, is kept in a row of scratch.
  void keep_costly_terms() {
    constexpr int least_work = 16;
    for (const Node sum : sums_) {
      const Nodes term = reachable({sum[0]});
      const int pass = pass_of(sum[0]);
      for (int i = term.size() - 1; i >= 0 && pass + 1 < pass_stores_.size(); --i) {
        const Node node = term[i];
        if (info(node->op).work < least_work) continue;
        const Node row =
            make_buffer(graph_, program_.scratch.size(), node.dtype(), volume(kernel_.inner), Space::scratch);
        const Node kept = load(row, flat_index(graph_, kernel_.inner));
        Point reusing = Point().with(node, kept);
        for (const Node each : sums_) reusing = reusing.with(each, each);
        if (reusing(pass_stores_.back()) == pass_stores_.back()) continue;
        pass_stores_.back() = reusing(pass_stores_.back());
        pass_stores_[pass].push_back({kept, node});
        program_.scratch.push_back(row);
      }
    }
  }

  /// The same place in the next run along the last axis or, in a long run, one further on.
  [[nodiscard]] Node further_on(Node address) const {
    constexpr i64 distance = 64;
    const Nodes& axes = kernel_.outer;
    if (axes.size() == 1 || extent_of(axes.back()) > 2 * distance) return address + distance;
    return address +
           stride_along(address, axes.end()[-2]).value_or(distance) * ceil_div(distance, extent_of(axes.back()));
  }

  /// While the pass before the last computes on a cached row, this row's results and the next row's operands arrive.
  [[nodiscard]] Node wanted_next(Node access) const {
    const Node row = kernel_.outer.back();
    return kernel_.find(Op::load).contains(access) ? substitute(access.address(), row, row + 1) : access.address();
  }

  /// `ahead` gives the address to ask for in place of an access.
  void emit_prefetch(const LaneGroup& lane_group, FunctionRef<Node(Node)> ahead) {
    Nodes places;
    for (const Node access : streams_of(kernel_, tiling_.along_inner)) {
      const Node address = Lanes(graph_, tiling_.width, lane_group.count).at_lane(lane_group.point(ahead(access)), 0);
      places.push_back(pointer_into(access.buffer(), address));
    }
    builder_.prefetch(places, Fetch::for_later);
  }

  Nodes declare_accumulators(const Nodes& sums) {
    Nodes starts;
    const Lanes lanes(graph_, tiling_.width, tiling_.width);
    for (const Node sum : sums) starts.push_back(lanes.spread(start_of(sum)));
    return builder_.declare(starts);
  }

  /// Adds each lane group's terms to its accumulators, and performs `stores` for it. As one statement, the groups' long
  /// chains of instructions overlap.
  void emit_step(const LaneGroups& lane_groups, const Nodes& sums, const Vector<Nodes>& accumulators,
                 const Vector<Store>& stores, int width) {
    Vector<Store> writes;
    for (int i = 0; i < lane_groups.size(); ++i) {
      Lanes lanes(graph_, width, lane_groups[i].count);
      Point point = lane_groups[i].point;
      for (int j = 0; j < sums.size(); ++j) {
        writes.push_back({accumulators[i][j], added(lane_groups[i], sums[j], accumulators[i][j])});
        if (kernel_.form == Form::scan) point = point.with(sums[j], extract(writes.back().value, lanes.lane()));
      }
      lanes.append_writes(writes, point(stores));
    }
    write(builder_, writes, lane_groups.size());
  }

  Node added(const LaneGroup& lane_group, Node sum, Node accumulator) {
    Lanes lanes(graph_, tiling_.width, lane_group.count);
    const Node term = lane_group.point(sum[0]);
    if (!tiling_.along_inner || lane_group.count == tiling_.width)
      return lanes.vector(combined(kernel_.form, sum, extract(accumulator, lanes.lane()), term));
    // Lanes that are joined in the end must not take in what the unused ones hold.
    Lanes whole(graph_, tiling_.width, tiling_.width);
    const Node terms = lanes.vector(term, identity_of(combiner_of(sum), term.dtype()));
    return whole.vector(combined(kernel_.form, sum, extract(accumulator, whole.lane()), extract(terms, whole.lane())));
  }

  /// Each lane is an outer point with its own accumulator.
  void emit_pass_along_outer(LaneGroups& rows, const Nodes& sums, const Vector<Store>& stores) {
    constexpr int most_unrolled = 9;
    Vector<Nodes> accumulators;
    for (int i = 0; i < rows.size(); ++i) accumulators.push_back(declare_accumulators(sums));
    {
      const FunctionBuilder::Nest nest(builder_);
      const bool unroll = tiling_.vectors > 1 && volume(kernel_.inner) <= most_unrolled;
      const Point inner = rows[0].point.with_live_loops(builder_, kernel_, kernel_.inner, unroll ? most_unrolled : 0);
      LaneGroups lane_groups = rows;
      for (const Node axis : kernel_.inner) lane_groups = with(lane_groups, axis, inner(axis));
      emit_step(lane_groups, sums, accumulators, stores, tiling_.width);
    }
    for (int i = 0; i < rows.size(); ++i) {
      const Node lane = Lanes(graph_, tiling_.width, rows[i].count).lane();
      for (int j = 0; j < sums.size(); ++j)
        rows[i].point = rows[i].point.with(sums[j], extract(accumulators[i][j], lane));
    }
  }

  /// All lanes belong to one outer point, and are joined at the end.
  void emit_pass_along_inner(LaneGroup& row, const Nodes& sums, const Vector<Store>& stores, bool prefetches) {
    const Node axis = kernel_.inner.back();
    const int vectors = static_cast<int>(std::clamp<i64>(extent_of(axis) / tiling_.width, 1, tiling_.vectors));
    Vector<Nodes> accumulators(vectors);
    for (Nodes& each : accumulators) each = declare_accumulators(sums);
    {
      const FunctionBuilder::Nest nest(builder_);
      const Point point = row.point.with_live_loops(builder_, kernel_, all_but_last(kernel_.inner));
      const AxisPiece whole{axis,    builder_.index(0),    extent_of(axis),           tiling_.width,
                            vectors, kernel_.end_of(axis), interior_of(kernel_, axis)};
      whole.for_each(builder_, point, [&](const LaneGroups& lane_groups) {
        for (int i = 0; prefetches && i < lane_groups.size(); i += 2)
          emit_prefetch(lane_groups[i], [&](Node access) { return wanted_next(access); });
        emit_step(lane_groups, sums, accumulators, stores, tiling_.width);
      });
    }
    for (int j = 0; j < sums.size(); ++j) {
      const Op combiner = combiner_of(sums[j]);
      Node total = accumulators[0][j];
      for (int i = 1; i < accumulators.size(); ++i) total = combine_vectors(combiner, total, accumulators[i][j]);
      row.point = row.point.with(sums[j], builder_.declare({across_lanes(combiner, total)})[0]);
    }
  }

  Kernel kernel_;
  NestTiling tiling_;
  LoopProgram& program_;
  Graph& graph_;
  FunctionBuilder builder_;
  Nodes sums_;
  Vector<Vector<Store>> pass_stores_;  ///< for each pass over the inner axes
  Vector<Store> outer_stores_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
