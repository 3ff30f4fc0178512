// Whole models at sizes that fill a GPU, as in peer_torch.py.
#include <cstdint>
#include <tinygrad.hpp>
#include <tinygrad/models/efficientnet.hpp>
#include <tinygrad/models/gpt2.hpp>
#include <tinygrad/models/llama.hpp>
#include <tinygrad/models/resnet.hpp>

#include "support/workload.hpp"

using namespace tinygrad;

namespace bench {
namespace {

template <class Model>
Step train_on_images() {
  constexpr std::int64_t batch = 64;
  const Model model;
  const auto loss = [model, x = images<bfloat16, batch, 3, 224>(), labels = randint<batch>(0, 1000).realize()] {
    return Tensor(model(x).cast(dtype<float>).cross_entropy(labels));
  };
  return train_with_adam(loss, nn::get_parameters(model));
}

/// Of SmolLM2-135M.
constexpr models::LlamaConfig smollm{
    .layers = 30, .heads = 9, .kv_heads = 3, .width = 576, .hidden = 1536, .vocabulary = 49152, .context = 2048};

/// `Length` tokens go into a cache of halves, after 1024 others.
template <std::int64_t Length>
Step read_with_llama() {
  using Llama = models::Llama<smollm>;
  Llama model;
  model.convert(nn::WeightFormat::q4_0);
  const Llama::Cache<1, half> cache(model);
  const Tensor tokens = randint<1, Length>(0, smollm.vocabulary).realize();
  realize(nn::get_state_dict(model), nn::get_state_dict(cache));
  const auto read = jit([model, cache, tokens](const auto& position) {
    return model.logits(model.hidden(tokens, cache, position).slice(all, at<Length - 1>));
  });
  return [read] {
    const NoGrad no_grad;
    read(1024);
  };
}

}  // namespace

Workloads large_models() {
  using EfficientNet =
      models::EfficientNet<2, models::EfficientNetOptions{.squeeze_excite = false, .running_stats = false}>;
  return {
      {"gpt2_train_mixed",
       [] { return train_on_tokens<8, 1024>(models::GPT2<models::gpt2_small, float, bfloat16>()); }},
      {"llama_train_mixed", [] { return train_on_tokens<8, 1024>(models::Llama<smollm, bfloat16>()); }},
      {"resnet50_train_mixed", train_on_images<models::ResNet<50>>},
      {"efficientnet_train_mixed", train_on_images<EfficientNet>},
      {"llama_prompt", read_with_llama<512>},
      {"llama_decode", read_with_llama<1>},
  };
}

}  // namespace bench
