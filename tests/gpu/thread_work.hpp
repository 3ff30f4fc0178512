// How much work a kernel gives its busiest thread, beside an even share of what the kernel has to do.
#pragma once

#include <algorithm>

#include "tinygrad/compiler/program/generate.hpp"

namespace tinygrad::detail {

/// At most, of a loop from `begin` to `end`.
inline i64 trips_between(Node begin, Node end) {
  if (end->op == Op::min) return std::min(trips_between(begin, end[0]), trips_between(begin, end[1]));
  return (end - begin)->bounds.high;
}

/// In instructions, as `work_of` counts them, if every branch is taken.
inline double work_in(const Vector<Statement>& body) {
  double work = 0;
  for (const Statement& statement : body) {
    const Nodes nodes = reachable(joined(statement.targets, statement.values));
    work += work_of(nodes);
    for (const Node node : nodes) work += node->op == Op::matrix_fma || node->op == Op::fragments ? 1 : 0;
    const bool loops = statement.kind == Statement::Kind::loop;
    work += static_cast<double>(loops ? trips_between(statement.values[0], statement.values[1]) : 1) *
            work_in(statement.body);
  }
  return work;
}

/// The work of the busiest thread in any launch, in fair shares. A share is that of 256 threads on each compute unit,
/// which hide most latencies; or what takes about as long as a launch, if that is more.
inline double fair_shares_of_busiest_thread(const IsolatedKernel& isolated, const Target& target,
                                            const Tiling& tiling) {
  constexpr double work_of_a_launch = 1000;
  const Kernel& kernel = isolated.kernel;
  Nodes each_point = kernel.nodes();
  each_point.erase_if([&](Node node) { return !kernel.inner.empty() && (node->axes & axis_set(kernel.inner)) == 0; });
  auto needed = static_cast<double>(volume(kernel.axes())) * std::max(work_of(each_point), 1);
  if (kernel.form == Form::attention) needed = static_cast<double>(attention_flops(kernel)) / 2;
  if (as_matmul(kernel) || kernel.form == Form::block_product) needed = static_cast<double>(volume(kernel.axes()));

  double busiest = 0;
  for (const Function& function : loops_of(isolated, target, tiling).functions)
    busiest = std::max(busiest, work_in(function.body));
  return busiest / std::max(needed / (256 * target.compute_units), work_of_a_launch);
}

}  // namespace tinygrad::detail
