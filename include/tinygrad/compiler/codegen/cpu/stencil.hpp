// The CPU tiling of a stencil: depthwise convolution in all three directions. Vectors run along the channels.
//
//   task (outer points, block of channels)
//     for each tile of the slide axis:
//       for each inner point but the run, for each tile of the run:  sweep the channels, adding to totals in scratch
//       epilogue
//
// A small window needs no scratch: there the channels go outside the inner points, and the totals stay in registers.
// A step is straight-line code over one tile of each axis, so neighbours share their loads.
#pragma once

#include <span>

#include "tinygrad/compiler/codegen/cpu/cpu_nest.hpp"
#include "tinygrad/ir/products.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

struct StencilTiling {
  int width = 1;
  i64 tile = 7;      ///< points of the slide axis, and of the run
  i64 channels = 1;  ///< in a block
  i64 task_rows = 1;
  i64 least_fetched_bytes = 0;  ///< a smaller tensor is not prefetched
  bool in_registers = false;
};

/// Axes along which only the image moves go inside a long sum, so that a weight gradient reads its operands once.
inline int stencil_task_axes(const Kernel& kernel, const Stencil& stencil) {
  constexpr i64 most_taps = 7;
  const int count = kernel.outer.size() - 2;
  if (count == 0 || volume(kernel.inner) <= most_taps * most_taps / 2) return count;
  const Node last = kernel.outer[count - 1];
  return !depends_on(stencil.factor, last) && extent_of(last) <= most_taps ? count - 1 : count;
}

inline StencilTiling choose_stencil_tiling(const Kernel& kernel, const Stencil& stencil, const Target& target) {
  constexpr i64 least_task_products = 1 << 17;
  constexpr i64 largest_window = 16;  // A larger one spends its time on products either way.
  // A tensor that the last cache still holds comes sooner without prefetching. A band may be part of a larger one.
  StencilTiling tiling{.width = lanes_for(kernel, target),
                       .least_fetched_bytes = (kernel.is_band ? 1 : 8) * target.l2_bytes};
  tiling.in_registers = volume(kernel.inner) <= largest_window;
  const i64 channels = extent_of(kernel.outer.back());
  tiling.channels = round_up(even_piece(channels, target.l1_bytes / 200), tiling.width);
  const i64 rows = volume({kernel.outer.begin(), kernel.outer.begin() + stencil_task_axes(kernel, stencil)});
  tiling.task_rows = even_piece(rows, ceil_div(least_task_products, volume(kernel.axes()) / rows));
  return tiling;
}

class StencilTiler {
 public:
  StencilTiler(const Kernel& kernel, const Stencil& stencil, const StencilTiling& tiling, LoopProgram& program)
      : kernel_(kernel),
        stencil_(stencil),
        tiling_(tiling),
        program_(program),
        graph_(kernel.graph()),
        builder_(graph_, "run"),
        rows_(kernel.outer.begin(), kernel.outer.begin() + stencil_task_axes(kernel, stencil)),
        taps_(kernel.outer.begin() + rows_.size(), kernel.outer.end() - 2),
        totals_(add_scratch(program, graph_, stencil.sum.dtype(), volume(taps_) * tiling.tile * tiling.channels)),
        inside_(truth(graph_, true)) {
    // Only the rows have values where the inner loops start.
    kernel_.limits.erase_if([&](const Limit& limit) { return (limit.count->axes & ~axis_set(rows_)) != 0; });
    hoist_row_mask(moving_loads(stencil.image)[0].mask());
  }

  void emit() {
    const Node task = start_tasks(builder_, kernel_, ceil_div(volume(rows_), tiling_.task_rows));
    const Point row = Point().with_flat(rows_, builder_.loop_piece(task, tiling_.task_rows, volume(rows_)));
    builder_.when(row(kernel_.is_live(rows_)));
    const Node block = builder_.loop(ceil_div(extent_of(kernel_.outer.back()), tiling_.channels));
    const AxisPiece channels{kernel_.outer.back(), block, tiling_.channels, tiling_.width, 1};
    for_each_tile(stencil_.slide, [&](const Tile& slide) {
      if (!tiling_.in_registers) return emit_sweeps(row, slide, channels);
      channels.for_each(builder_, row, [&](const LaneGroups& lane_groups) { emit_window(lane_groups[0], slide); });
    });
    builder_.finish(program_);
  }

 private:
  struct Tile {
    Node start;
    i64 count;
  };

  /// A row of the image that lies in the padding is skipped whole.
  void hoist_row_mask(Node mask) {
    if (mask->op == Op::bit_and) {
      hoist_row_mask(mask[0]);
      hoist_row_mask(mask[1]);
    } else if (!is_constant(mask) && !depends_on(mask, stencil_.slide) && !depends_on(mask, stencil_.run)) {
      if (!is_literal(substitute(stencil_.image, mask, false), 0)) return;
      inside_ = inside_ & mask;
      stencil_.image = substitute(stencil_.image, mask, true);
    }
  }

  /// The first and the last tile get code of their own, which lets the bounds of the others decide their masks.
  void for_each_tile(Node axis, FunctionRef<void(const Tile&)> body) {
    const i64 size = even_piece(extent_of(axis), tiling_.tile);
    const i64 tiles = ceil_div(extent_of(axis), size);
    const bool masked = depends_on(moving_loads(stencil_.image)[0].mask(), axis);
    const i64 first = masked && tiles > 1 ? 1 : 0;
    const i64 end = masked || extent_of(axis) % size != 0 ? tiles - 1 : tiles;
    for (const auto& [from, to] : {std::pair(i64{0}, first), {first, end}, {end, tiles}}) {
      if (from >= to) continue;
      const FunctionBuilder::Nest nest(builder_);
      body({builder_.loop(builder_.index(from), builder_.index(to)) * size,
            std::min(size, extent_of(axis) - from * size)});
    }
  }

  /// In terms of the kernel's axes.
  [[nodiscard]] Node total(Node place_in_tile, const AxisPiece& channels) const {
    return load(totals_,
                (flat_index(graph_, taps_) * tiling_.tile + place_in_tile) * tiling_.channels + channels.offset());
  }

  void emit_window(const LaneGroup& lane_group, const Tile& slide) {
    Lanes lanes(graph_, tiling_.width, lane_group.count);
    const Nodes sums = builder_.declare(Nodes(slide.count, lanes.spread(constant_like(stencil_.sum, 0))));
    const auto sum_at = [&](i64 place) { return extract(sums[place], lanes.lane()); };
    {
      const FunctionBuilder::Nest nest(builder_);
      const Point inner = lane_group.point.with_live_loops(builder_, kernel_, all_but_last(kernel_.inner));
      for_each_tile(stencil_.run, [&](const Tile& run) {
        builder_.when(inner(inside_));
        if (lane_group.count > 1) emit_prefetch({inner, lane_group.count}, slide, run);
        Nodes updated;
        for (i64 place = 0; place < slide.count; ++place)
          updated.push_back(
              lanes.vector(plus_run(sum_at(place), inner.with(stencil_.slide, slide.start + place), run)));
        builder_.assign(sums, updated);
      });
    }
    for (i64 place = 0; place < slide.count; ++place) {
      const Point point = lane_group.point.with(stencil_.slide, slide.start + place);
      lanes.store(builder_, point.with(stencil_.sum, sum_at(place))(kernel_.stores));
    }
  }

  void emit_sweeps(const Point& row, const Tile& slide, const AxisPiece& channels) {
    const auto for_each_total = [&](FunctionRef<Vector<Store>(Node)> stores) {
      const FunctionBuilder::Nest nest(builder_);
      const Point tap = row.with_loops(builder_, taps_);
      const Node place = builder_.loop(slide.count);
      channels.store(builder_, tap.with(stencil_.slide, slide.start + place), stores(total(place, channels)));
    };
    for_each_total([&](Node slot) { return Vector<Store>{{slot, constant_like(slot, 0)}}; });
    {
      const FunctionBuilder::Nest nest(builder_);
      const Point inner = row.with_live_loops(builder_, kernel_, all_but_last(kernel_.inner));
      for_each_tile(stencil_.run, [&](const Tile& run) {
        const Point tap = inner.with_loops(builder_, taps_);
        builder_.when(tap(inside_));
        channels.for_each(builder_, tap, [&](const LaneGroups& lane_groups) {
          if (lane_groups[0].count > 1) emit_prefetch(lane_groups[0], slide, run);
          emit_step(lane_groups[0], slide, run, channels);
        });
      });
    }
    for_each_total([&](Node slot) { return Point().with(stencil_.sum, slot)(kernel_.stores); });
  }

  /// A tile's steps sweep many short streams, which the processor does not follow. So each step asks for a share of
  /// the next tile's memory, in address order.
  void emit_prefetch(const LaneGroup& lane_group, const Tile& slide, const Tile& run) {
    constexpr i64 overlap = 4;  // The present tile already reads about this far into the next.
    const Node channel = kernel_.outer.back();
    const bool slides = extent_of(stencil_.slide) >= extent_of(stencil_.run);
    const Node axis = slides ? stencil_.slide : stencil_.run;
    const i64 count = slides ? slide.count : run.count;
    const Point corner = lane_group.point.with(stencil_.slide, slide.start).with(stencil_.run, run.start);
    const Lanes lanes(graph_, tiling_.width, lane_group.count);
    Nodes places;
    for (const Node access : kernel_.accesses()) {
      const i64 pixel = stride_along(access.address(), axis).value_or(0);
      if (pixel <= 0 || buffer_bytes(access.buffer()) < tiling_.least_fetched_bytes ||
          stride_along(access.address(), channel) != 1)
        continue;
      const i64 share = count * ceil_div(pixel, extent_of(channel));  // elements for each channel
      const Node next = lanes.at_lane(corner(access.address() + channel * (share - 1)), 0) + (count + overlap) * pixel;
      for (i64 done = 0; done < share * tiling_.width; done += line_bytes / bytes_of(access.dtype())) {
        places.push_back(pointer_into(access.buffer(), next + done));
      }
    }
    builder_.prefetch(places, Fetch::for_later);
  }

  void emit_step(const LaneGroup& lane_group, const Tile& slide, const Tile& run, const AxisPiece& channels) {
    Vector<Store> updates;
    for (i64 place = 0; place < slide.count; ++place) {
      const Node slot = lane_group.point(total(builder_.index(place), channels));
      updates.push_back({slot, plus_run(slot, lane_group.point.with(stencil_.slide, slide.start + place), run)});
    }
    Lanes(graph_, tiling_.width, lane_group.count).store(builder_, updates);
  }

  /// `sum` and the products of one tile of the run.
  [[nodiscard]] Node plus_run(Node sum, const Point& start, const Tile& run) const {
    for (i64 step = 0; step < run.count; ++step) {
      const Point point = start.with(stencil_.run, run.start + step);
      const Node image = point(stencil_.image);
      if (!is_literal(image, 0)) sum = fused(image, point(stencil_.factor), sum);
    }
    return sum;
  }

  Kernel kernel_;
  Stencil stencil_;
  StencilTiling tiling_;
  LoopProgram& program_;
  Graph& graph_;
  FunctionBuilder builder_;
  Nodes rows_;  ///< the outer axes that tasks share out
  Nodes taps_;  ///< and those that each task walks, apart from the slide axis and the channels
  Node totals_;
  Node inside_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
