// An algorithm as a value in the graph.
#pragma once

#include <algorithm>
#include <bit>
#include <string>

#include "tinygrad/graph/ops/views.hpp"
#include "tinygrad/routines/cpu_teams.hpp"
#include "tinygrad/routines/gpu_team.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::routines {

inline void run_with_team(const RoutineJob& job, Algorithm algorithm) {
  if (job.target.is_gpu()) return GpuTeam::run(job, algorithm);
  // Beyond this, the items of all lanes together outgrow the cache, and their rows are long enough for vectors.
  constexpr i64 most_elements_in_lane = 64 * 64;
  const Node routine = job.kernel.stores[0].value;
  const bool is_small = extent_of(routine[1]) * extent_of(routine[2]) <= most_elements_in_lane;
  if (job.lanes == 1 || (is_small && 2 * volume(job.kernel.outer) >= std::max(job.lanes, 4)))
    return LaneTeam(job, job.lanes).run(algorithm);
  RowTeam(job).run(algorithm);
}

template <Algorithm algorithm>
LoopProgram program_of(const Kernel& kernel, const Nodes& arguments, const Target& target, const std::string& name,
                       int lanes) {
  LoopProgram program{arguments, {}, {}};
  run_with_team({kernel, target, name, lanes, program}, algorithm);
  return program;
}

inline Ints batch_of(const Var& matrices) { return matrices.shape().slice(0, matrices.rank() - 2); }

/// `operands` with the batch axes that they broadcast to.
inline Vector<Var> with_one_batch(Vector<Var> operands) {
  Ints batch;
  for (const Var& x : operands) batch = broadcast_shape(batch, batch_of(x));
  Lengths lengths = ops::broadcast_lengths(operands, batch + Ints{1, 1});
  for (Var& x : operands) {
    const Ints matrix = x.shape().slice(x.rank() - 2);
    for (int axis = 0; axis < 2 && !lengths.empty(); ++axis) lengths[batch.size() + axis] = Length::fixed(matrix[axis]);
    x = ops::expand(x, batch + matrix, lengths);
  }
  return operands;
}

/// A matrix of the shape `result` for each item, without a gradient.
template <Algorithm algorithm>
Var call(Vector<Var> operands, const Ints& result, i64 setting = 0, bool rows_before_items = false) {
  for (Var& x : operands) x = detach(x);
  operands = with_one_batch(std::move(operands));
  const RoutineWriter writer = program_of<algorithm>;
  return primitive(Op::routine, operands[0].dtype(), batch_of(operands[0]) + result, operands,
                   {std::bit_cast<i64>(writer), rows_before_items ? 1 : 0, setting});
}

}  // namespace tinygrad::detail::routines
TINYGRAD_END_COLD
