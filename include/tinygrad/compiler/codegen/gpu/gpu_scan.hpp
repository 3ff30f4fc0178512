// The GPU tiling of a scan.
#pragma once

#include "tinygrad/compiler/codegen/gpu/work_item.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// Each sharer totals a part of the row, learns what comes before it, and runs along its part again.
inline void emit_scan(const GpuJob& job, const Grouping& grouping) {
  const Kernel& kernel = job.kernel;
  ThreadWriter writer(kernel.graph(), job.name, job.target);
  WorkItem item(job, grouping, writer);
  const Node scan = kernel.find(Op::scan)[0];
  const Node total = writer.hold({start_of(scan)})[0];
  const Node end = writer.hold_index(item.points[0](kernel.live_span(kernel.inner)));
  const auto run_along = [&](const Vector<Store>& results) {
    const FunctionBuilder::Nest nest(writer);
    const Node step = writer.loop_piece(item.sharer, grouping.steps(kernel), end);
    const Point point = item.points[0].with_flat(kernel.inner, step);
    const Node running = combined(kernel.form, scan, total, point(scan[0]));
    Vector<Store> stores = point.with(scan, running)(results);
    stores.push_back({total, running});
    writer.store(stores);
  };
  if (grouping.sharers > 1) {
    run_along({});
    writer.store({{total, item.before(scan, total)}});
  }
  run_along(kernel.stores);
  writer.finish(job.program);
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
