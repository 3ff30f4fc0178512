// One thread of a work-group: its patch of outer points, and how it combines results with the threads that share it.
#pragma once

#include <algorithm>

#include "tinygrad/compiler/codegen/gpu/grouping.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

class WorkItem {
 public:
  WorkItem(const GpuJob& job, const Grouping& grouping, ThreadWriter& writer)
      : job_(job), grouping_(grouping), writer_(writer), spacing_(grouping.along_inner ? 1 : grouping.patches) {
    const i64 patches = grouping.all_patches(job.kernel);
    const Node task = writer.task(ceil_div(patches, grouping.patches));
    thread_ = writer.thread(grouping.threads());
    sharer = grouping.along_inner ? thread_ % grouping.sharers : thread_ / grouping.patches;
    const Node patch =
        task * grouping.patches + (grouping.along_inner ? thread_ / grouping.sharers : thread_ % grouping.patches);
    // Threads without a patch must still reach the barriers.
    const Kernel& kernel = job.kernel;
    if (grouping.sharers == 1) {
      writer.when((patch < patches) & point_of(patch, 0, 0)(kernel.is_live(kernel.outer)));
    } else if (patches == volume(kernel.outer)) {
      writer.when(kernel.has_live_point(kernel.outer, task * grouping.patches, grouping.patches));
    }
    for (int row = 0; row < grouping.height; ++row) {
      for (int lane = 0; lane < grouping.outer_width(); ++lane) {
        const Point point = point_of(patch, row, lane);
        points.push_back(grouping.sharers == 1 ? point : point.only_if(patch < patches));
      }
    }
  }

  /// Combines each of `totals`, which are variables, over the sharers. `sums` say how. The results reach all sharers,
  /// or only the first.
  void join(const Nodes& sums, const Nodes& totals, bool for_all) {
    constexpr int most_radix = 8;
    int joined = 1;
    for (; !totals.empty() && joined < grouping_.sharers && joined * spacing_ < job_.target.warp; joined *= 2) {
      Nodes given;
      for (const Node total : totals) given.push_back(exchanged(total, joined * spacing_));
      combine(sums, totals, {totals, writer_.hold(given)});
    }
    while (!totals.empty() && joined < grouping_.sharers) {
      const int radix = std::min(grouping_.sharers / joined, most_radix);
      const Nodes buffers = publish(totals);
      const FunctionBuilder::Nest nest(writer_);
      if (!for_all) writer_.when(equal(sharer % (joined * radix), 0));
      Vector<Nodes> parts;
      parts.reserve(most_radix);
      for (int part = 0; part < radix; ++part)
        parts.push_back(places(buffers, sharer / (joined * radix) * (joined * radix) + part * joined));
      combine(sums, totals, parts);
      joined *= radix;
    }
  }

  /// What `total`, a variable, combines to over the sharers before this one.
  Node before(Node sum, Node total) {
    const auto earlier = [&](int distance) {
      const Node place = places(publish({total}), sharer - distance)[0];
      return select(sharer >= distance, load(place.buffer(), place.address(), sharer >= distance), start_of(sum));
    };
    for (int distance = 1; distance < grouping_.sharers; distance *= 2)
      writer_.store({{total, apply(combiner_of(sum), earlier(distance), total)}});
    return earlier(1);
  }

  Node sharer;
  Vector<Point> points;

 private:
  [[nodiscard]] Point point_of(Node patch, int row, int lane) const {
    const Nodes& axes = job_.kernel.outer;
    Point point;
    for (int position = axes.size() - 1; position >= 0; --position) {
      i64 side = 1;  // of a patch along this axis
      int offset = 0;
      if (position + 1 == axes.size()) {
        side = grouping_.outer_width();
        offset = lane;
      } else if (position == grouping_.height_axis) {
        side = grouping_.height;
        offset = row;
      }
      const i64 count = ceil_div(extent_of(axes[position]), side);
      point = point.with(axes[position], (position == 0 ? patch : patch % count) * side + offset);
      patch = patch / count;
    }
    return point;
  }

  void combine(const Nodes& sums, const Nodes& totals, const Vector<Nodes>& parts) {
    Vector<Store> stores;
    for (int i = 0; i < totals.size(); ++i) {
      Node total = parts[0][i];
      for (int part = 1; part < parts.size(); ++part) total = apply(combiner_of(sums[i]), total, parts[part][i]);
      stores.push_back({totals[i], total});
    }
    writer_.store(stores);
  }

  /// Where the sharer `other` of this patch keeps its value in each of `buffers`.
  [[nodiscard]] Nodes places(const Nodes& buffers, Node other) const {
    Nodes found;
    for (const Node buffer : buffers) found.push_back(load(buffer, thread_ + (other - sharer) * spacing_));
    return found;
  }

  /// Puts `values` where the group can read them, and returns the buffer of each.
  Nodes publish(const Nodes& values) {
    Nodes buffers;
    Nodes& scratch = job_.program.scratch;
    if (!scratch.empty()) writer_.barrier();  // What they hold may still be being read.
    for (const Node value : values) {
      const int spare = position_where(
          scratch, [&](Node buffer) { return buffer.dtype() == value.dtype() && !buffers.contains(buffer); });
      buffers.push_back(spare >= 0 ? scratch[spare]
                                   : add_scratch(job_.program, writer_.graph(), value.dtype(), grouping_.threads()));
    }
    Vector<Store> stores;
    for (const Node place : places(buffers, sharer)) stores.push_back({place, values[stores.size()]});
    writer_.store(stores);
    writer_.barrier();
    return buffers;
  }

  const GpuJob& job_;
  const Grouping& grouping_;
  ThreadWriter& writer_;
  int spacing_;  ///< from one sharer's thread to the next's
  Node thread_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
