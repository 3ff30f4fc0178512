// Whole models and single operations in float, as in peer_torch.py. Inputs are made before the clock starts.
#include <cstdint>
#include <tinygrad.hpp>
#include <tinygrad/models/efficientnet.hpp>
#include <tinygrad/models/gpt2.hpp>
#include <tinygrad/models/resnet.hpp>

#include "support/workload.hpp"

using namespace tinygrad;

namespace bench {
namespace {

constexpr std::int64_t batch = 8;

Step mnist() {
  const Tensor x = images<float, 128, 1, 28>();
  const Tensor conv1 = randn<32, 1, 3, 3>().requires_grad();
  const Tensor conv2 = randn<64, 32, 3, 3>().requires_grad();
  const Tensor dense = randn<1600, 10>().requires_grad();
  const auto loss = [=] {
    const Tensor h = x.conv2d(conv1).relu().max_pool2d();
    return h.conv2d(conv2).relu().max_pool2d().flatten(axis<1>).matmul(dense).log_softmax().mean();
  };
  return train(loss, {conv1, conv2, dense});
}

Step resnet50_infer() {
  const models::ResNet<50> model;
  realize(nn::get_state_dict(model));
  return infer([model, x = images<float, 1, 3, 224>()] { return model(x); });
}

template <bool Trains>
Step efficientnet() {
  const models::EfficientNet<2, models::EfficientNetOptions{.squeeze_excite = false, .running_stats = false}> model;
  const auto loss = [model, x = images<float, batch, 3, 224>(), y = randn<batch, 1000>().realize()] {
    return (model(x).log_softmax() * y).mean();
  };
  realize(nn::get_state_dict(model));
  if (!Trains) return infer(loss);
  const nn::optim::SGD optimizer(nn::get_parameters(model), {.lr = 1e-3});
  return train(loss, optimizer.params(), [=] { optimizer.step(); });
}

/// Gradients that are dropped at the end of the step can each die at their update.
template <bool DropsGradients>
Step gpt2_train() {
  const models::GPT2 model;
  const Tensor tokens = randint<4, 64>(0, models::gpt2_small.vocabulary).realize();
  const Tensor targets = randint<4, 64>(0, models::gpt2_small.vocabulary).realize();
  const nn::optim::Adam optimizer(nn::get_parameters(model), {.lr = 1e-4});
  const auto update = [=] {
    optimizer.step();
    if (DropsGradients) optimizer.zero_grad();
  };
  return train([=] { return model(tokens).sparse_categorical_crossentropy(targets); }, optimizer.params(), update);
}

Step gpt2_decode() {
  const models::GPT2 model;
  const models::GPT2<>::Cache<> cache(model);
  for (const auto& past : cache.keys) past.assign(randn_like(past));
  for (const auto& past : cache.values) past.assign(randn_like(past));
  realize(nn::get_state_dict(model));
  const Tensor token = randint<1, 1>(0, models::gpt2_small.vocabulary).realize();
  return infer([=, position = Tensor<int>(128).realize()] { return model(token, cache, position); });
}

Step matmul_1024() {
  return infer([a = randn<1024, 1024>().realize(), b = randn<1024, 1024>().realize()] { return a.matmul(b); });
}

Step softmax() {
  return infer([x = randn<4096, 4096>().realize()] { return x.softmax(); });
}

Step tiny() {
  using Matrix = Tensor<float, 16, 16>;
  const auto total = jit([](const Matrix& a, const Matrix& b, const Matrix& c) { return (a * b + c).relu().sum(); });
  return [total, a = randn<16, 16>().realize(), b = randn<16, 16>().realize(), c = randn<16, 16>().realize()] {
    static_cast<void>(total(a, b, c).item());
  };
}

}  // namespace

Workloads usual_workloads() {
  Workloads workloads = resnet_workloads();
  workloads.insert({
      {"mnist", mnist},
      {"resnet50_infer", resnet50_infer},
      {"efficientnet_forward", efficientnet<false>},
      {"efficientnet_train", efficientnet<true>},
      {"gpt2_train", gpt2_train<false>},
      {"gpt2_train_zero_grad", gpt2_train<true>},
      {"gpt2_decode", gpt2_decode},
      {"matmul_1024", matmul_1024},
      {"softmax", softmax},
      {"tiny", tiny},
  });
  return workloads;
}

}  // namespace bench
