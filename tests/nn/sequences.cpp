// Recurrent networks, attention layers and rotary embeddings: what PyTorch's values do not show.
#include <doctest/doctest.h>

#include <array>
#include <cmath>
#include <cstddef>
#include <string>
#include <tinygrad.hpp>
#include <type_traits>
#include <vector>

#include "support/tensors.hpp"

using namespace tinygrad;
using namespace tests;

namespace {

std::string names_in_order(const auto& module) {
  std::string names;
  detail::Visitor([&](const std::string& name, const auto& /*cell*/) { names += name + " "; }).visit("", module);
  return names;
}

}  // namespace

TEST_CASE("layers for sequences list their tensors in PyTorch's order") {
  CHECK(names_in_order(nn::GRU<2, 3>()) == "weight_ih_l0 weight_hh_l0 bias_ih_l0 bias_hh_l0 ");
  CHECK(names_in_order(nn::RNN<2, 3, nn::num_layers<2>, nn::bidirectional, no_bias>()) ==
        "weight_ih_l0 weight_hh_l0 weight_ih_l0_reverse weight_hh_l0_reverse "
        "weight_ih_l1 weight_hh_l1 weight_ih_l1_reverse weight_hh_l1_reverse ");
  CHECK(names_in_order(nn::MultiheadAttention<2, 1>()) == "in_proj_weight in_proj_bias out_proj.weight out_proj.bias ");
  CHECK(names_in_order(nn::RotaryEmbedding<2>()).empty());
}

TEST_CASE("a network's cells have its weights, and a clone has others") {
  const nn::RNN<2, 3, nn::num_layers<2>, nn::relu> network;
  const Tensor x = randn<1, 4, 2>();
  const Tensor<float, 1, 4, 3> zero;
  const Tensor wanted = network.cell<1>()(network.cell<0>()(x, zero), zero).realize();
  const auto twin = nn::clone(network);
  network.cell<1>().weight_ih.assign(0);
  check_same(std::get<0>(twin(x)), wanted, float_rounding);
  check_values(nn::get_state_dict(network).at("weight_ih_l1"), Values(9, 0));
}

TEST_CASE("a sequence that is read in two parts gives the same outputs") {
  const nn::LSTM<2, 3, nn::num_layers<2>> lstm;
  const Tensor x = randn<6, 4, 2>();
  const auto [whole, whole_h, whole_c] = lstm(x);
  const auto [front, h, c] = lstm(x.slice(range<0, 3>));
  const auto [back, last_h, last_c] = lstm(x.slice(range<3, 6>), h, c);
  check_same(cat(axis<0>, front, back), whole, float_rounding);
  check_same(last_c, whole_c, float_rounding);
}

TEST_CASE("a recurrent network trains alike with and without jit") {
  const nn::LSTM<2, 3, nn::num_layers<2>, nn::dropout(0.25)> start;
  const Tensor x = randn<6, 4, 2>().realize();
  std::vector<nn::StateDict> trained;
  with_and_without_jit([&](Mode mode) {
    const auto lstm = nn::clone(start);
    const nn::optim::SGD sgd(nn::get_parameters(lstm), {.lr = 0.5});
    manual_seed(1);
    const auto step = mode([&] {
      const Training training;
      sgd.zero_grad();
      (std::get<0>(lstm(x)) - 1).square().mean().backward();
      sgd.step();
    });
    for (int done = 0; done < 3; ++done) step();
    trained.push_back(nn::get_state_dict(lstm));
  });
  check_same(trained[1], trained[0], float_rounding);
  CHECK(values_of(trained[0].at("weight_hh_l0")) != values_of(start.cell<0>().weight_hh));
}

TEST_CASE("layers for sequences keep the type of a half input") {
  const Tensor x = randn<6, 4, 2>();
  const Tensor narrow = x.cast(dtype<half>);
  constexpr Tolerance a_few_roundings{.absolute = 0x1p-8};

  const nn::LSTM<2, 3> lstm;
  const auto [y, h, c] = lstm(narrow);
  static_assert(std::is_same_v<TensorOf<decltype(c)>, Tensor<half, 1, 4, 3>>);
  check_same(y, std::get<0>(lstm(x)).cast(dtype<half>), a_few_roundings);
  check_same(c, std::get<2>(lstm(x)).cast(dtype<half>), a_few_roundings);

  const nn::MultiheadAttention<2, 1> attention;
  check_same(attention(narrow), attention(x).cast(dtype<half>), a_few_roundings);
}

TEST_CASE("settings of layers for sequences that are out of range throw") {
  nn::GRU<2, 3> gru;
  gru.dropout = 1.5;
  check_error([&] { gru(zeros<1, 2>()); }, {"GRU", "dropout", "1.5"});
  for (const double base : {0.0, -1.0, infinite, std::nan("")})
    check_error([&] { return nn::RotaryEmbedding<2>(base); }, {"RotaryEmbedding", "base"});
}

TEST_CASE("one recording of a rotary embedding serves every position") {
  const nn::RotaryEmbedding<2> rotary;
  const auto turned = jit([&](const Tensor<int>& position) { return rotary(Tensor<float, 1, 2>{{1, 0}}, position); });
  for (const int position : {0, 1, -3, 100'000, 100'000'001})
    check_values(turned(Tensor<int>(position)), {std::cos(position), std::sin(position)}, {.absolute = 5e-7});
}

TEST_CASE("a long array of tensors is joined, with gradients") {
  std::array<Tensor<float, 1>, 128> pieces;
  for (std::size_t i = 0; i < pieces.size(); ++i) pieces[i] = Tensor<float, 1>{static_cast<float>(i)}.requires_grad();
  const Tensor counting = arange<128>(dtype<float>);
  check_same(cat(axis<0>, pieces), counting);
  check_same(stack(axis<1>, pieces), counting.unsqueeze(axis<0>));
  (cat(axis<0>, pieces) * counting).sum().backward();
  check_values(pieces[100].grad(), {100});
}
