// Training steps with activations of type T over float weights, as in peer_torch.py, where bfloat16 means autocast.
#include <cstdint>
#include <string>
#include <tinygrad.hpp>
#include <tinygrad/models/gpt2.hpp>
#include <tinygrad/models/resnet.hpp>
#include <vector>

#include "support/transformer_block.hpp"
#include "support/workload.hpp"

using namespace tinygrad;

namespace bench {
namespace {

constexpr std::int64_t batch = 8;

/// Block `Index` of ResNet-50's layer `Layer`, both counted from 1.
template <class T, int Layer, int Index>
Step resnet_block() {
  constexpr std::int64_t width = 32 << Layer;
  constexpr std::int64_t side = 112 >> Layer;
  constexpr std::int64_t step = Index == 1 && Layer > 1 ? 2 : 1;
  constexpr std::int64_t in = width * (Index == 1 ? step : 4);

  const models::Bottleneck<in, width, step> block;
  const Tensor x = images<T, batch, in, side * step>().requires_grad();
  const Tensor upstream = images<T, batch, 4 * width, side>();
  const nn::optim::SGD optimizer(nn::get_parameters(block), {.lr = 1e-3});
  return train([=] { return (block(x) * upstream).sum(); }, nn::get_parameters(block, x), [=] { optimizer.step(); });
}

Step gpt2_in_bfloat16() { return train_on_tokens<4, 64>(models::GPT2<models::gpt2_small, float, bfloat16>()); }

template <class T>
Step encoder() {
  const std::vector<TransformerBlock<512, 8>> blocks(4);
  const Tensor input = Tensor(randn<batch, 256, 512>().cast(dtype<T>)).realize();
  const auto loss = [=] {
    Tensor<T, batch, 256, 512> x = input;
    for (const auto& block : blocks) x = block(x);
    return Tensor(x.cast(dtype<float>).square().mean());
  };
  return train_with_adam(loss, nn::get_parameters(blocks));
}

constexpr std::int64_t time_width = 128;

template <std::int64_t In, std::int64_t Out, auto... Options>
using Conv3x3 = nn::Conv2d<In, Out, 3, padding<1>, Options...>;

template <std::int64_t In, std::int64_t Out>
struct ResidualBlock {
  nn::GroupNorm<8, In> first_norm;
  Conv3x3<In, Out> first;
  nn::Linear<time_width, Out> timing;
  nn::GroupNorm<8, Out> second_norm;
  Conv3x3<Out, Out> second;
  nn::Conv2d<In, Out, 1> shortcut;
  TINYGRAD_MODULE(ResidualBlock, first_norm, first, timing, second_norm, second, shortcut);

  auto operator()(const Expr auto& x, const Expr auto& time) const {
    const Tensor h = first(first_norm(x).silu()) + timing(time).reshape(shape<batch, Out, 1, 1>);
    return Tensor(second(second_norm(h).silu()) + shortcut(x));
  }
};

/// Of the kind that denoising diffusion uses (Ho et al., 2020), with 1.7 million parameters.
struct UNet {
  Conv3x3<3, 32> stem;
  ResidualBlock<32, 32> down_1;
  Conv3x3<32, 32, stride<2>> shrink_1;
  ResidualBlock<32, 64> down_2;
  Conv3x3<64, 64, stride<2>> shrink_2;
  ResidualBlock<64, 160> before;
  TransformerBlock<160, 5> attention;
  ResidualBlock<160, 160> after;
  Conv3x3<160, 128> grow_2;
  ResidualBlock<192, 64> up_2;
  Conv3x3<64, 64> grow_1;
  ResidualBlock<96, 32> up_1;
  nn::GroupNorm<8, 32> norm;
  Conv3x3<32, 3> head;
  TINYGRAD_MODULE(UNet, stem, down_1, shrink_1, down_2, shrink_2, before, attention, after, grow_2, up_2, grow_1, up_1,
                  norm, head);

  auto operator()(const Expr auto& x, const Expr auto& time) const {
    const Tensor large = down_1(stem(x), time);
    const Tensor medium = down_2(shrink_1(large), time);
    const Tensor tokens = before(shrink_2(medium), time).rearrange(pattern<"b c h w -> b (h w) c">);
    const Tensor small = after(attention(tokens).rearrange(pattern<"b (h w) c -> b c h w">, given<"h", 8>), time);
    const Tensor rising = up_2(cat(axis<1>, grow_2(small.interpolate(shape<16, 16>)), medium), time);
    return Tensor(head(norm(up_1(cat(axis<1>, grow_1(rising.interpolate(shape<32, 32>)), large), time)).silu()));
  }
};

template <class T>
Step unet() {
  const UNet model;
  const Tensor time = Tensor(randn<batch, time_width>().cast(dtype<T>)).realize();
  const auto loss = [model, time, x = images<T, batch, 3, 32>(), noise = images<float, batch, 3, 32>()] {
    return Tensor(model(x, time).cast(dtype<float>).mse_loss(noise));
  };
  return train_with_adam(loss, nn::get_parameters(model));
}

template <class T>
Workloads resnet_blocks(const std::string& suffix) {
  return {
      {"resnet_1_1" + suffix, resnet_block<T, 1, 1>}, {"resnet_1_2" + suffix, resnet_block<T, 1, 2>},
      {"resnet_2_1" + suffix, resnet_block<T, 2, 1>}, {"resnet_2_2" + suffix, resnet_block<T, 2, 2>},
      {"resnet_3_1" + suffix, resnet_block<T, 3, 1>}, {"resnet_3_2" + suffix, resnet_block<T, 3, 2>},
      {"resnet_4_1" + suffix, resnet_block<T, 4, 1>}, {"resnet_4_2" + suffix, resnet_block<T, 4, 2>},
  };
}

}  // namespace

Workloads resnet_workloads() { return resnet_blocks<float>(""); }

Workloads mixed_workloads() {
  Workloads workloads = resnet_blocks<bfloat16>("_bfloat16");
  workloads.insert({{"gpt2_train_bfloat16", gpt2_in_bfloat16},
                    {"encoder_train", encoder<float>},
                    {"encoder_train_bfloat16", encoder<bfloat16>},
                    {"unet_train", unet<float>},
                    {"unet_train_bfloat16", unet<bfloat16>}});
  return workloads;
}

}  // namespace bench
