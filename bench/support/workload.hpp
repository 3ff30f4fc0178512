// What the program `workloads` can time.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <tinygrad.hpp>
#include <utility>
#include <vector>

#include "measure.hpp"

namespace bench {

struct Workload {
  Workload(Step body, double flop_count = 0, double byte_count = 0)
      : step(std::move(body)), flops(flop_count), bytes(byte_count) {}

  Step step;
  Step first_request;  ///< if a step serves many: the first of them alone, which stands for the first step
  double flops;        ///< of one step, if it is judged by its arithmetic
  double bytes;        ///< the fewest that one step must read and write, if it is judged by its bandwidth
};

using Workloads = std::map<std::string, std::function<Workload()>>;

/// Training each of ResNet-50's kinds of block.
Workloads resnet_workloads();

/// Those, and whole models and single operations.
Workloads usual_workloads();

/// With bfloat16 activations over float weights. Networks that no other list has are also here in float.
Workloads mixed_workloads();

/// At sizes that fill a GPU.
Workloads large_workloads();

/// Whole models among those: training in mixed precision, and a quantised Llama.
Workloads large_models();

/// Run-time lengths, attention and recurrence.
Workloads sequence_workloads();

inline bool replays = true;

/// A step that stores the result of `body` and drops it.
Step step_of(auto body) {
  if (replays) return tinygrad::jit(body);
  return [body] { tinygrad::Tensor(body()).realize(); };
}

Step infer(auto forward) {
  return [step = step_of(forward)] {
    const tinygrad::NoGrad no_grad;
    step();
  };
}

/// Runs `loss`, its backward pass, which stores the gradient of each of `leaves`, and then `update`.
Step train(auto loss, const std::vector<tinygrad::AnyTensor>& leaves, const Step& update = nullptr) {
  tinygrad::realize(leaves);
  return step_of([=] {
    const tinygrad::Training training;
    for (const tinygrad::AnyTensor& leaf : leaves) leaf.zero_grad();
    tinygrad::Tensor value = loss();
    value.backward();
    if (update) update();
    return value;
  });
}

Step train_with_adam(auto loss, const std::vector<tinygrad::AnyTensor>& parameters) {
  const tinygrad::nn::optim::Adam optimizer(parameters, {.lr = 1e-4});
  return train(loss, parameters, [=] { optimizer.step(); });
}

/// Stored with the channels last, as in the faster of PyTorch's two modes.
template <class T, std::int64_t Batch, std::int64_t Channels, std::int64_t Side>
auto images() {
  using namespace tinygrad;
  return randn<Batch, Channels, Side, Side>().cast(dtype<T>).contiguous(channels_last).realize();
}

/// `model` learns to predict random tokens.
template <std::int64_t Batch, std::int64_t Length, class Model>
Step train_on_tokens(const Model& model) {
  using namespace tinygrad;
  const auto tokens = [] { return randint<Batch, Length>(0, Model::config.vocabulary).realize(); };
  const auto loss = [model, inputs = tokens(), targets = tokens()] {
    return Tensor(model(inputs).cast(dtype<float>).sparse_categorical_crossentropy(targets));
  };
  return train_with_adam(loss, nn::get_parameters(model));
}

}  // namespace bench
