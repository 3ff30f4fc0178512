// Recurrent networks, attention layers and rotary embeddings, against sequences.py.
#include <tinygrad.hpp>

#include "golden/comparison.hpp"

using namespace tinygrad;
using namespace tests;

GOLDEN_TOPIC(recurrent_networks) {
  using nn::batch_first, nn::bidirectional, nn::num_layers;
  const Tensor h0 = image.slice(at<0>, all, range<0, 2>, range<0, 2>);
  const Tensor c0 = image.slice(at<1>, all, range<0, 2>, range<0, 2>);
  COMPARE(loaded(nn::LSTM<4, 2>())(cube));
  COMPARE(loaded(nn::LSTM<4, 2, no_bias, batch_first>())(x));
  COMPARE(loaded(nn::LSTM<4, 2, num_layers<2>, bidirectional, batch_first>())(cube, h0, c0));
  COMPARE(loaded(nn::LSTM<4, 2>())(cube.slice(range<0, 1>)));
  COMPARE(loaded(nn::GRU<4, 2, no_bias>())(cube));
  COMPARE(loaded(nn::GRU<4, 2, num_layers<2>, bidirectional, batch_first>())(cube, h0));
  COMPARE(loaded(nn::RNN<4, 4, num_layers<3>>())(x, y));
  COMPARE(loaded(nn::RNN<4, 2, nn::relu, bidirectional>())(cube));
  COMPARE(loaded(nn::GRU<4, 2, num_layers<2>, nn::dropout(0.5)>())(x));

  const Training training;
  COMPARE(loaded(nn::GRU<4, 2, num_layers<2>, nn::dropout(1)>())(x));
}

GOLDEN_TOPIC(multihead_attention) {
  using nn::batch_first;
  const Tensor memory = image.slice(all, all, all, at<0>).transpose();
  const Tensor other = image.slice(all, all, all, at<1>).transpose();
  const Tensor is_token = (labels != -100).slice(all, range<0, 3>).reshape(shape<2, 1, 1, 3>);
  const Tensor added = y.slice(all, range<0, 3>);
  COMPARE(loaded(nn::MultiheadAttention<4, 2>())(cube));
  COMPARE(loaded(nn::MultiheadAttention<4, 2>())(cube, soft, cube));
  COMPARE(loaded(nn::MultiheadAttention<4, 1, no_bias>())(x, causal));
  COMPARE(loaded(nn::MultiheadAttention<4, 2, no_bias>())(x, y, x, added));
  COMPARE(loaded(nn::MultiheadAttention<4, 2, batch_first>())(cube, is_token, causal));
  COMPARE(loaded(nn::MultiheadAttention<4, 2, batch_first>())(cube, memory, other, mask.transpose()));
}

GOLDEN_TOPIC(rotary_embeddings) {
  const Tensor<int> start = 7;
  const Tensor far = positions * 1'000'000 - 99'999;
  COMPARE(nn::RotaryEmbedding<6>()(image));
  COMPARE(nn::RotaryEmbedding<6, nn::interleaved>(500)(image, start));
  COMPARE(nn::RotaryEmbedding<6>(500'000)(image, 100'000));
  COMPARE(nn::RotaryEmbedding<4>()(cube, far));
  COMPARE(nn::RotaryEmbedding<4, nn::interleaved>()(cube, distinct.slice(at<0>)));
  COMPARE(nn::RotaryEmbedding<4>()(x.detach().cast(dtype<half>), 100'000));
}

GOLDEN_TOPIC(initial_weights_for_sequences) {
  using Bidirectional = nn::LSTM<16, 64, nn::num_layers<2>, nn::bidirectional>;
  COMPARE_DISTRIBUTION(Bidirectional().cell<1>().weight_ih);
  COMPARE_DISTRIBUTION(Bidirectional().cell<0, 1>().bias_hh);
  COMPARE_DISTRIBUTION(nn::RNNCell<16, 64>().weight_ih);
  COMPARE_DISTRIBUTION(nn::MultiheadAttention<64, 2>().in_proj_weight);
  COMPARE_DISTRIBUTION(nn::MultiheadAttention<64, 2>().out_proj.weight);
  COMPARE(nn::MultiheadAttention<64, 2>().in_proj_bias.detach());
  COMPARE(nn::MultiheadAttention<64, 2>().out_proj.bias.detach());
}
