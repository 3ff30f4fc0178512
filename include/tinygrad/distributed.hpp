// Training on several ranks over MPI: `mpirun -n N ./train`. Link tinygrad::mpi. docs/distributed.md is the manual.
#pragma once

#include <string>
#include <tinygrad.hpp>
#include <vector>

#include "tinygrad/dist/bucketing.hpp"
#include "tinygrad/dist/mpi/host_share.hpp"
#include "tinygrad/dist/mpi/mpi_group.hpp"
#include "tinygrad/dist/parallel_linear.hpp"
#include "tinygrad/dist/sharding.hpp"

namespace tinygrad::dist {

/// This process's part in the job, for as long as it lives. It starts and ends MPI unless the program did. Make it
/// before other threads use the library, as it sets the number of threads and the default GPU.
class World {
 public:
  World() {
    detail::take_share_of_host(share_.threads, share_.local_rank);
    if (size() > 1) detail::join_group(&group_);
  }
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  ~World() { detail::join_group(nullptr); }

  [[nodiscard]] int rank() const { return group_.ranks().own; }
  [[nodiscard]] int size() const { return group_.ranks().count; }

  /// Among the ranks of this host.
  [[nodiscard]] int local_rank() const { return share_.local_rank; }

  /// This rank's own device of a backend, such as "CUDA". Ranks take those of their host in turn.
  [[nodiscard]] Device device(const std::string& backend) const {
    return Device::get(detail::device_for_rank(backend, local_rank())->name);
  }

 private:
  detail::MpiSession session_;
  detail::HostShare share_ = detail::share_host(session_.communicator());
  detail::MpiGroup group_{session_};
};

/// The sum over all ranks, with the same bits on each.
template <Expr E>
TensorOf<E> all_reduce(const E& x) {
  using namespace detail;
  static_assert(!std::is_same_v<typename E::value_type, bool>,
                "all_reduce: cast bools to an integer type to count them");
  require_world("all_reduce");
  const Var own = var_of(x);
  return tensor_of<TensorOf<E>>(ops::all_reduce(own, ops::purpose_of("all_reduce", own)));
}

/// The `x` of rank `root`.
template <Expr E>
TensorOf<E> broadcast(const E& x, int root = 0) {
  using namespace detail;
  require_world("broadcast");
  require_root("broadcast", root);
  const Var own = var_of(x);
  return tensor_of<TensorOf<E>>(ops::broadcast(own, root, ops::purpose_of("broadcast", own)));
}

/// The `x` of each rank, in their order.
template <Expr E>
std::vector<TensorOf<E>> all_gather(const E& x) {
  using namespace detail;
  require_world("all_gather");
  const Var own = var_of(x);
  const Var stacked = ops::all_gather(own, ops::purpose_of("all_gather", own));
  std::vector<TensorOf<E>> parts;
  for (i64 rank = 0; rank < stacked.shape()[0]; ++rank)
    parts.push_back(tensor_of<TensorOf<E>>(ops::reshape(ops::slice(stacked, 0, rank, 1), own.shape())));
  return parts;
}

/// Of `parts`, which has one for each rank, the sum over all ranks of those for this one.
template <Expr E>
TensorOf<E> reduce_scatter(const std::vector<E>& parts) {
  using namespace detail;
  static_assert(!std::is_same_v<typename E::value_type, bool>,
                "reduce_scatter: cast bools to an integer type to count them");
  require_world("reduce_scatter");
  if (count_of(parts) != ranks().count)
    fail("reduce_scatter", "needs a part for each of the ", ranks().count, " ranks, got ", parts.size());
  Vector<Var> rows;
  for (const E& part : parts) rows.push_back(ops::unsqueeze(var_of(part), 0));
  return tensor_of<TensorOf<E>>(
      ops::reduce_scatter(ops::cat(rows, 0), ops::purpose_of("reduce_scatter", var_of(parts[0]))));
}

/// Gives every tensor of a module, an optimizer or a state dict the value that it has on rank `root`. If names, types
/// or shapes differ between ranks, each gets an error and nothing changes.
template <class Module>
void broadcast_state(const Module& module, int root = 0) {
  using namespace detail;
  require_world("broadcast_state");
  require_root("broadcast_state", root);
  if (ranks().count == 1) return;
  std::string purpose = "broadcast_state";
  HashSet<const Cell*> seen;
  Cells cells;
  Vector<Var> values;
  for (const auto& [name, tensor] : nn::get_state_dict(module)) {
    require_whole("broadcast_state", name, cell_of(tensor), "let every rank load the checkpoint");
    const Var value = detach(var_of(tensor));
    const bool is_new = seen.insert(cell_of(tensor).get());
    purpose += text_of('\n', name, ": ", value.dtype(), value.shape(), is_new ? "" : ", tied");
    if (!is_new) continue;
    cells.push_back(cell_of(tensor));
    values.push_back(value);
  }
  values = exchange_in_buckets({Collective::Kind::broadcast, root, purpose}, values);
  for (int i = 0; i < cells.size(); ++i) {
    values[i].value->mark_as_weight();
    assign(cells[i], values[i]);
  }
  if (thread_context().recording == 0) detail::realize(values);
}

/// Replaces each gradient by its mean over the ranks. It goes between `backward()` and `step()`. Under `jit` the
/// exchange overlaps the backward pass.
inline void average_gradients(const std::vector<AnyTensor>& parameters) {
  using namespace detail;
  require_world("average_gradients");
  if (ranks().count == 1) return;
  std::string purpose = "average_gradients";
  HashSet<const Cell*> seen;
  Cells cells;
  Vector<Var> gradients;
  // The backward pass reaches the last parameters first.
  for (i64 i = count_of(parameters) - 1; i >= 0; --i) {
    const AnyTensor& parameter = item(parameters, i);
    if (!seen.insert(cell_of(parameter).get())) continue;
    const Var weight = var_of(parameter);
    const bool is_reached = has_gradient(cell_of(parameter));
    const std::string name =
        ParameterName::of(parameter).empty() ? text_of("parameter ", i) : ParameterName::of(parameter);
    require_whole("average_gradients", name, cell_of(parameter),
                  "ranks with parallel layers share a batch, and average nothing");
    purpose += text_of('\n', name, ": ", weight.dtype(), weight.shape(), is_reached ? "" : ", without a gradient");
    if (!is_reached) continue;
    cells.push_back(gradient_cell(cell_of(parameter)));
    const Var gradient = detach(read(cells.back()));
    gradient.value->is_urgent = true;
    gradients.push_back(ops::cast(gradient, ops::summed_as(gradient.dtype())));
  }
  gradients = exchange_in_buckets({.purpose = purpose}, gradients);
  for (int i = 0; i < cells.size(); ++i)
    assign(cells[i], ops::cast(gradients[i] / ranks().count, read(cells[i]).dtype()));
}

}  // namespace tinygrad::dist
