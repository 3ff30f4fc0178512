// Optimizer state that is spread over the ranks, and checkpoints of modules with such parts.
#pragma once

#include <concepts>
#include <exception>
#include <string>
#include <tinygrad.hpp>
#include <vector>

#include "tinygrad/dist/rank_shard.hpp"
#include "tinygrad/dist/requirements_of_calls.hpp"

namespace tinygrad {
namespace detail {

struct OptimizerSharding {
  static void shard(nn::optim::Optimizer& optimizer) {
    for (AnyTensor& moment : optimizer.moments_) {
      const Var whole = var_of(moment);
      if (!cell_of(moment)->shard) moment = RankShard::tensor_from(whole, Shard::Place::flat, {whole.numel()});
    }
  }
};

/// One tensor at a time, and into host memory, as the whole may not fit on a GPU. Only a rank that `keeps` them has
/// them afterwards.
inline nn::StateDict with_whole_tensors(const char* operation, nn::StateDict state, bool keeps) {
  require_world(operation);
  if (thread_context().recording != 0) fail(operation, "cannot be called while jit records");
  for (auto& [name, tensor] : state) {
    const Ref<const Shard> shard = cell_of(tensor)->shard;
    if (!shard) continue;
    const Var whole = shard->gathered(detach(var_of(tensor)));
    if (keeps) tensor = tensor_of<AnyTensor>(to_device(whole, find_device("CPU"))).realize();
  }
  return state;
}

}  // namespace detail

namespace dist {

/// `optimizer`, but each rank keeps only its share of every moment, and updates that share of the weights for all.
/// All ranks must have the same gradients, as they do after `average_gradients`.
template <std::derived_from<nn::optim::Optimizer> AnyOptimizer>
AnyOptimizer sharded(AnyOptimizer optimizer) {
  detail::require_world("sharded");
  detail::OptimizerSharding::shard(optimizer);
  return optimizer;
}

/// The state dict that `module` would have in one process. All ranks call it, and each gets it.
template <class Module>
nn::StateDict gather_state(const Module& module) {
  return detail::with_whole_tensors("gather_state", nn::get_state_dict(module), true);
}

/// Rank 0 writes that state as a safetensors file. All ranks call it, and it returns or throws on all of them.
template <class Module>
void save_state(const Module& module, const std::string& path) {
  using namespace detail;
  const bool writes = ranks().own == 0;
  const nn::StateDict state = with_whole_tensors("save_state", nn::get_state_dict(module), writes);
  std::exception_ptr failure;
  try {
    if (writes) nn::safe_save(state, path);
  } catch (const Error&) {
    failure = std::current_exception();
  }
  const bool is_saved = !failure;
  const auto outcome =
      tensor_of<Tensor<bool>>(ops::broadcast(from_host(DType::boolean, {}, &is_saved), 0, "save_state"));
  if (failure) std::rethrow_exception(failure);
  if (!outcome.item()) fail("save_state", "rank 0 could not write ", path);
}

}  // namespace dist
}  // namespace tinygrad
