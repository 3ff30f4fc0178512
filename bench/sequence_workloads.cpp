// Workloads on sequences. Their peers are in peer_onnx.py and peer_torch.py.
#include <array>
#include <cstddef>
#include <cstdint>
#include <random>
#include <tinygrad.hpp>
#include <tinygrad/models/bert.hpp>
#include <tuple>
#include <vector>

#include "support/workload.hpp"

using namespace tinygrad;

namespace bench {
namespace {

/// Sentences, each filled with token 0 to the length of the longest.
struct Request {
  std::int64_t batch;
  std::int64_t longest;
  std::vector<int> tokens = {};
};

/// The same as peer_onnx.py's.
std::vector<Request> stream_of_requests() {
  std::minstd_rand generator;
  const auto between = [&](std::int64_t least, std::int64_t most) {
    return static_cast<int>(least + static_cast<std::int64_t>(generator()) % (most - least + 1));
  };
  std::vector<Request> requests;
  while (requests.size() < 12) {
    Request& request = requests.emplace_back(Request{.batch = between(1, 20), .longest = between(5, 256)});
    for (std::int64_t row = 0; row < request.batch; ++row) {
      const std::int64_t filled = row == 0 ? request.longest : between(5, request.longest);
      for (std::int64_t at = 0; at < request.longest; ++at) {
        request.tokens.push_back(at < filled ? between(1, models::minilm_l6.vocabulary - 1) : 0);
      }
    }
  }
  return requests;
}

/// A request comes from host memory, and its embeddings go back there.
Workload minilm_stream() {
  using Tokens = Tensor<int, upto<32>, upto<256>>;
  const models::BERT<models::minilm_l6> model;
  realize(nn::get_state_dict(model));
  const auto embed = [model](const Tokens& tokens) {
    const Tensor mask = tokens != 0;
    return Tensor(models::mean_pooled(model(tokens, mask), mask).normalize());
  };
  const auto serve = [embed, replay = jit(embed)](const Request& request) {
    const NoGrad no_grad;
    const Tokens tokens = Tokens::from(request.tokens, {request.batch, request.longest});
    static_cast<void>((replays ? replay(tokens) : embed(tokens)).to_vector());
  };
  const std::vector<Request> requests = stream_of_requests();
  Workload workload([=] {
    for (const Request& request : requests) serve(request);
  });
  workload.first_request = [serve, request = requests.front()] { serve(request); };
  return workload;
}

/// Queries, keys or values, with the heads of GPT-2 small.
template <std::int64_t Tokens>
auto heads() {
  return randn<1, 12, Tokens, 64>().realize();
}

Step long_cache() {
  return infer([q = heads<1>(), k = heads<8192>(), v = heads<8192>(), filled = Tensor<int>(64).realize()] {
    return q.scaled_dot_product_attention(k.first(axis<2>, filled), v.first(axis<2>, filled));
  });
}

/// The same work with nothing to leave out, and no length to read.
Step short_cache() {
  return infer([q = heads<1>(), k = heads<64>(), v = heads<64>()] { return q.scaled_dot_product_attention(k, v); });
}

Step causal_attention() {
  const Tensor q = heads<2048>().requires_grad();
  const Tensor k = heads<2048>().requires_grad();
  const Tensor v = heads<2048>().requires_grad();
  const Tensor upstream = heads<2048>();
  return train([=] { return (q.scaled_dot_product_attention(k, v, causal) * upstream).sum(); }, {q, k, v});
}

struct WhisperLayer {
  static constexpr std::int64_t width = 384;
  using States = Tensor<float, 1, 1500, width>;

  nn::LayerNorm<width> attention_norm;
  nn::Linear<width, width> query;
  nn::Linear<width, width, no_bias> key;
  nn::Linear<width, width> value;
  nn::Linear<width, width> merge;
  nn::LayerNorm<width> mlp_norm;
  nn::Linear<width, 4 * width> widen;
  nn::Linear<4 * width, width> narrow;
  TINYGRAD_MODULE(WhisperLayer, attention_norm, query, key, value, merge, mlp_norm, widen, narrow);

  States operator()(const States& x) const {
    const auto split = [](const States& y) {
      return Tensor(y.rearrange(pattern<"b t (h c) -> b h t c">, given<"h", 6>));
    };
    const States normed = attention_norm(x);
    const Tensor attended = split(query(normed)).scaled_dot_product_attention(split(key(normed)), split(value(normed)));
    const States mixed = x + merge(attended.rearrange(pattern<"b h t c -> b t (h c)">));
    return mixed + narrow(widen(mlp_norm(mixed)).gelu_erf());
  }
};

/// Of Whisper-tiny (Radford et al., 2022), for the spectrogram of 30 seconds.
struct WhisperEncoder {
  static constexpr std::int64_t width = WhisperLayer::width;

  nn::Conv1d<80, width, 3, padding<1>> conv1;
  nn::Conv1d<width, width, 3, stride<2>, padding<1>> conv2;
  Tensor<float, 1500, width> positions = randn<1500, width>();
  std::array<WhisperLayer, 4> layers;
  nn::LayerNorm<width> norm;
  TINYGRAD_MODULE(WhisperEncoder, conv1, conv2, positions, layers, norm);

  WhisperLayer::States operator()(const Tensor<float, 1, 80, 3000>& spectrogram) const {
    const Tensor features = conv2(conv1(spectrogram).gelu_erf()).gelu_erf();
    WhisperLayer::States x = features.rearrange(pattern<"b c t -> b t c">) + positions;
    for (const WhisperLayer& layer : layers) x = layer(x);
    return norm(x);
  }
};

Step whisper_encoder() {
  const WhisperEncoder model;
  realize(nn::get_state_dict(model));
  return infer([model, spectrogram = randn<1, 80, 3000>().realize()] { return model(spectrogram); });
}

/// Time, batch and features.
using Series = Tensor<float, 128, 32, 256>;

/// `outputs_of` takes a series through `model`.
Step train_on_series(const auto& model, auto outputs_of) {
  const Series x = randn<128, 32, 256>().realize();
  const Series y = randn<128, 32, 256>().realize();
  const nn::optim::SGD optimizer(nn::get_parameters(model), {.lr = 1e-3});
  return train([=] { return (outputs_of(x) - y).square().mean(); }, optimizer.params(), [=] { optimizer.step(); });
}

Step lstm_layer() {
  const nn::LSTM<256, 256, nn::num_layers<2>> lstm;
  return train_on_series(lstm, [lstm](const Series& x) { return std::get<0>(lstm(x)); });
}

/// As a user would write it, one step after another through both layers.
Step lstm_loop() {
  const std::array<nn::LSTMCell<256, 256>, 2> cells;
  return train_on_series(cells, [cells](const Series& x) {
    using State = Tensor<float, 32, 256>;
    std::array<State, 2> h;
    std::array<State, 2> c;
    Series outputs;
    for (std::int64_t time = 0; time < dim<Series, 0>; ++time) {
      State input = x.narrow(axis<0>, time, length<1>).squeeze(axis<0>);
      for (std::size_t layer = 0; layer < cells.size(); ++layer) {
        std::tie(h[layer], c[layer]) = cells[layer](input, h[layer], c[layer]);
        input = h[layer];
      }
      outputs = outputs.with_slice(axis<0>, time, input.unsqueeze(axis<0>));
    }
    return outputs;
  });
}

}  // namespace

Workloads sequence_workloads() {
  return {
      {"minilm_stream", minilm_stream},
      {"cache_8192", long_cache},
      {"cache_64", short_cache},
      {"causal_attention", causal_attention},
      {"whisper_encoder", whisper_encoder},
      {"lstm_layer", lstm_layer},
      {"lstm_loop", lstm_loop},
  };
}

}  // namespace bench
