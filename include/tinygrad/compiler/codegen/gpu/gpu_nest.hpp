// The GPU tiling of maps, reductions and stencils. Each thread adds up its share of the inner axes for a patch of outer
// points, and the sharers join their sums after each pass.
#pragma once

#include <algorithm>

#include "tinygrad/compiler/codegen/gpu/live_pieces.hpp"
#include "tinygrad/compiler/codegen/gpu/work_item.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

class GroupTiler {
 public:
  GroupTiler(const GpuJob& job, const Grouping& grouping)
      : job_(job),
        kernel_(job.kernel),
        grouping_(grouping),
        writer_(kernel_.graph(), job.name, job.target),
        item_(job, grouping, writer_),
        round_points_(i64{grouping.inner_width()} * grouping.sharers * grouping.unroll),
        live_(writer_, kernel_, item_.points, round_points_),
        passes_(pass_count(kernel_)) {
    for (const Store& store : kernel_.stores)
      (kernel_.is_inner(store) ? inner_stores_ : outer_stores_).push_back(store);
  }

  void emit() {
    const i64 steps = grouping_.steps(kernel_);
    if (passes_ > 1 && steps <= grouping_.unroll)
      resident_ = writer_.with_loads_held(points_of(visits(writer_.index(0), steps)), inner_loads(kernel_));
    for (int pass = 0; pass < passes_; ++pass) emit_pass(pass);

    if (!outer_stores_.empty()) {
      if (grouping_.sharers > 1 && !inner_stores_.empty() && overwrites_an_operand()) writer_.barrier();
      writer_.when(equal(item_.sharer, 0));
      const int width = grouping_.outer_width();
      const int rest = width == 1 ? 0 : static_cast<int>(extent_of(kernel_.outer.back()) % width);
      const Node is_ragged = rest == 0
                                 ? truth(kernel_.graph(), false)
                                 : item_.points[0](kernel_.outer.back()) + width > extent_of(kernel_.outer.back());
      store_results(~is_ragged, width);
      store_results(is_ragged, rest);
    }
    writer_.finish(job_.program);
  }

 private:
  /// One point of the kernel that this thread works on.
  struct Visit {
    Point point;
    int owner;       ///< its outer point, by position in the patch
    Node is_inside;  ///< of the inner axes
  };

  [[nodiscard]] Vector<Visit> visits(Node first_step, i64 steps) const {
    Vector<Visit> found;
    for (i64 step = 0; step < steps; ++step) {
      for (int lane = 0; lane < grouping_.inner_width(); ++lane) {
        const Node position = ((first_step + step) * grouping_.sharers + item_.sharer) * grouping_.inner_width() + lane;
        const Node is_inside = position < volume(kernel_.inner);
        for (int owner = 0; owner < item_.points.size(); ++owner)
          found.push_back(
              {item_.points[owner].with_flat(kernel_.inner, position).only_if(is_inside), owner, is_inside});
      }
    }
    return found;
  }

  static Vector<Point> points_of(const Vector<Visit>& visits) {
    Vector<Point> points;
    points.reserve(visits.size());
    for (const Visit& visit : visits) points.push_back(visit.point);
    return points;
  }

  /// Of the first `lanes` points in each row of the patch.
  void store_results(Node condition, int lanes) {
    const FunctionBuilder::Nest nest(writer_);
    writer_.when(condition);
    Vector<Store> stores;
    for (int i = 0; i < item_.points.size(); ++i) {
      if (i % grouping_.outer_width() < lanes) stores.append(item_.points[i](outer_stores_));
    }
    writer_.store(stores);
  }

  void emit_pass(int pass) {
    Nodes sums = kernel_.find(Op::reduce);
    sums.erase_if([&](Node sum) { return pass_of(sum[0]) != pass; });
    Nodes all_sums;  // for each point of the patch in turn
    for (int owner = 0; owner < item_.points.size(); ++owner) all_sums = joined(all_sums, sums);
    Nodes starts;
    for (const Node sum : all_sums) starts.push_back(start_of(sum));
    const Nodes totals = writer_.hold(starts);

    // Storing only in the last pass lets an output overwrite what earlier passes read.
    const bool is_last = pass + 1 == passes_;
    const i64 rounds = volume(kernel_.inner) / round_points_;
    if (rounds > 0) {
      const FunctionBuilder::Nest nest(writer_);
      const Node round = live_[writer_.loop(writer_.index(0), minimum(live_.count, rounds), passes_ > 1 ? 1 : 0)];
      emit_steps(visits(round * grouping_.unroll, grouping_.unroll), sums, totals, is_last);
    }
    if (const i64 done = rounds * grouping_.unroll; done < grouping_.steps(kernel_)) {
      const FunctionBuilder::Nest nest(writer_);
      writer_.when(live_.count > rounds);
      emit_steps(visits(writer_.index(done), grouping_.steps(kernel_) - done), sums, totals, is_last);
    }

    item_.join(all_sums, totals, !is_last);
    for (int i = 0; i < totals.size(); ++i) {
      const int owner = i / sums.size();
      item_.points[owner] = item_.points[owner].with(all_sums[i], totals[i]);
      for (int visit = owner; visit < resident_.size(); visit += item_.points.size())
        resident_[visit] = resident_[visit].with(all_sums[i], totals[i]);
    }
  }

  /// One statement, so that all its loads are under way together, and neighbours share them.
  void emit_steps(const Vector<Visit>& visits, const Nodes& sums, const Nodes& totals, bool stores_results) {
    Vector<Store> stores;
    for (const Node total : totals) stores.push_back({total, total});
    for (int i = 0; i < visits.size(); ++i) {
      const auto& [place, owner, is_inside] = visits[i];
      const Point& point = resident_.empty() ? place : resident_[i];
      for (int j = 0; j < sums.size(); ++j) {
        Node& total = stores[owner * sums.size() + j].value;
        total = combined(kernel_.form, sums[j], total, select(is_inside, point(sums[j][0]), start_of(sums[j])));
      }
      for (const Store& store : stores_results ? inner_stores_ : Vector<Store>())
        stores.push_back({place(store.target), point(store.value)});
    }
    writer_.store(stores);
  }

  [[nodiscard]] bool overwrites_an_operand() const {
    const Nodes loads = kernel_.find(Op::load);
    return any_of(outer_stores_, [&](const Store& store) {
      return any_of(loads, [&](Node access) { return access.buffer() == store.buffer(); });
    });
  }

  const GpuJob& job_;
  const Kernel& kernel_;
  const Grouping& grouping_;
  ThreadWriter writer_;
  WorkItem item_;
  i64 round_points_;  ///< of the inner axes, that the sharers take in one statement
  LivePieces live_;
  int passes_;
  Vector<Store> inner_stores_;
  Vector<Store> outer_stores_;
  Vector<Point> resident_;  ///< all of this thread's visits, if their loads stay in registers
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
