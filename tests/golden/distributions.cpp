// Whatever draws random numbers, against distributions.py.
#include <tinygrad.hpp>

#include "golden/comparison.hpp"

using namespace tinygrad;
using namespace tests;

GOLDEN_TOPIC(random_tensors) {
  const Tensor<float, 64, 64> square;
  const Tensor rates = cat(axis<0>, class_weights, zeros<1>());
  COMPARE_DISTRIBUTION(rand<64, 64>());
  COMPARE_DISTRIBUTION(randn<64, 64>());
  COMPARE_DISTRIBUTION(uniform<64, 64>());
  COMPARE_DISTRIBUTION(uniform<64, 64>(-3, 2));
  COMPARE_DISTRIBUTION(normal<64, 64>());
  COMPARE_DISTRIBUTION(normal<64, 64>(-3, 2));
  COMPARE_DISTRIBUTION(randn<64, 64>(dtype<double>));
  COMPARE_DISTRIBUTION(randint<64, 64>(-3, 4));
  COMPARE_DISTRIBUTION(rand_like(square));
  COMPARE_DISTRIBUTION(randn_like(square));
  COMPARE_DISTRIBUTION(glorot_uniform<64, 16, 2, 2>());
  COMPARE_DISTRIBUTION(kaiming_uniform<64, 16, 2, 2>());
  COMPARE_DISTRIBUTION(kaiming_normal<64, 16, 2, 2>());
  COMPARE_DISTRIBUTION(rand<64, 64>() - rand<64, 64>());
  COMPARE_DISTRIBUTION(randn<4096>().unflatten(axis<0>, shape<-1, 4>).sum(axis<1>));
  COMPARE_DISTRIBUTION(randperm<4096>() - arange<4096>());
  COMPARE_DISTRIBUTION(rates.expand(shape<4096, 4>).multinomial());
}

GOLDEN_TOPIC(dropout) {
  const Tensor square = ones<64, 64>();
  nn::Dropout often;
  often.p = 0.7;
  COMPARE(x.dropout());
  COMPARE(nn::Dropout()(x));

  const Training training;
  COMPARE(x.dropout(0));
  COMPARE(x.dropout(1));
  COMPARE_DISTRIBUTION(square.dropout());
  COMPARE_DISTRIBUTION(square.dropout(0.2));
  COMPARE_DISTRIBUTION(nn::Dropout()(square));
  COMPARE_DISTRIBUTION(often(square));
}

GOLDEN_TOPIC(initial_weights) {
  COMPARE_DISTRIBUTION(nn::Linear<16, 256>().weight);
  COMPARE_DISTRIBUTION(nn::Linear<16, 256>().bias);
  COMPARE_DISTRIBUTION(nn::Conv2d<8, 256, 2, groups<2>>().weight);
  COMPARE_DISTRIBUTION(nn::Conv2d<8, 256, 2, groups<2>>().bias);
  COMPARE_DISTRIBUTION(nn::ConvTranspose2d<4, 256, 2>().weight);
  COMPARE_DISTRIBUTION(nn::ConvTranspose2d<4, 256, 2>().bias);
  COMPARE_DISTRIBUTION(nn::Embedding<256, 16>().weight);
  COMPARE_DISTRIBUTION(nn::LSTMCell<16, 64>().weight_ih);
  COMPARE_DISTRIBUTION(nn::LSTMCell<16, 64>().weight_hh);
  COMPARE_DISTRIBUTION(nn::LSTMCell<16, 64>().bias_ih);
  COMPARE_DISTRIBUTION(nn::LSTMCell<16, 64>().bias_hh);
  COMPARE_DISTRIBUTION(nn::GRUCell<16, 64>().weight_ih);
  COMPARE_DISTRIBUTION(nn::GRUCell<16, 64>().weight_hh);
  COMPARE_DISTRIBUTION(nn::GRUCell<16, 64>().bias_ih);
  COMPARE_DISTRIBUTION(nn::GRUCell<16, 64>().bias_hh);
  COMPARE(nn::get_state_dict(nn::BatchNorm<4>()));
  COMPARE(nn::get_state_dict(nn::LayerNorm<4>()));
  COMPARE(nn::get_state_dict(nn::GroupNorm<2, 4>()));
  COMPARE(nn::get_state_dict(nn::RMSNorm<4>()));
}
