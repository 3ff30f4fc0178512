// Workloads that fill a GPU, as in peer_torch.py. A step repeats a short operation, so that waiting does not count.
#include <cstddef>
#include <cstdint>
#include <tinygrad.hpp>
#include <vector>

#include "support/transformer_block.hpp"
#include "support/workload.hpp"

using namespace tinygrad;

namespace bench {
namespace {

Step repeated(int times, const Step& step) {
  return [times, step] {
    for (int i = 0; i < times; ++i) step();
  };
}

template <class T, std::int64_t Side>
Workload product() {
  constexpr int repeats = Side < 8192 ? 8 : 2;
  const auto square = [] { return Tensor(randn<Side, Side>().cast(dtype<T>)).realize(); };
  const Step step = infer([a = square(), b = square()] { return a.matmul(b); });
  return {repeated(repeats, step), 2.0 * Side * Side * Side * repeats};
}

/// 512 MiB, ten times the cache of an H100.
constexpr std::int64_t rows = 32768;
constexpr std::int64_t columns = 4096;

auto matrix() { return randn<rows, columns>().realize(); }

/// `passes` counts the matrices that `forward` reads or writes.
Workload streaming(int passes, auto forward) {
  constexpr int repeats = 10;
  return {repeated(repeats, infer(forward)), 0, double{sizeof(float)} * rows * columns * passes * repeats};
}

auto heads() { return Tensor(randn<4, 16, 4096, 64>().cast(dtype<bfloat16>)).realize(); }

Step attention() {
  return infer([q = heads(), k = heads(), v = heads()] { return q.scaled_dot_product_attention(k, v); });
}

Step causal_attention_with_gradients() {
  const Tensor q = heads().requires_grad();
  const Tensor k = heads().requires_grad();
  const Tensor v = heads().requires_grad();
  return train([=, upstream = heads()] { return (q.scaled_dot_product_attention(k, v, causal) * upstream).sum(); },
               {q, k, v});
}

/// Many updates that meet in few places.
Step histogram() {
  constexpr std::int64_t updates = 1 << 24;
  constexpr std::int64_t bins = 1024;
  return infer([indices = randint<updates>(0, bins).realize(), weights = rand<updates>().realize()] {
    return zeros<bins>().scatter_add(axis<0>, indices, weights);
  });
}

/// Of GPT-2 small.
constexpr std::int64_t vocabulary = 50257;
constexpr std::int64_t width = 768;
constexpr std::int64_t head_count = 12;
constexpr std::size_t layers = 12;

/// Its gradient scatters whole rows, which seldom meet.
Step embedding() {
  const Tensor table = randn<vocabulary, width>().requires_grad();
  const Tensor tokens = randint<8192>(0, vocabulary).realize();
  const Tensor upstream = randn<8192, width>().realize();
  return train([=] { return (table[tokens] * upstream).sum(); }, {table});
}

Step likeliest_tokens() {
  return infer([logits = randn<256, vocabulary>().realize()] { return std::get<1>(logits.topk(top<50>)); });
}

Step mixed_transformer() {
  const std::vector<TransformerBlock<width, head_count>> blocks(layers);
  const Tensor input = Tensor(randn<8, 1024, width>().cast(dtype<bfloat16>)).realize();
  const auto loss = [=] {
    Tensor<bfloat16, 8, 1024, width> x = input;
    for (const auto& block : blocks) x = block(x, causal);
    return Tensor(x.cast(dtype<float>).square().mean());
  };
  return train_with_adam(loss, nn::get_parameters(blocks));
}

}  // namespace

Workloads large_workloads() {
  Workloads workloads = large_models();
  workloads.insert({
      {"matmul_4096", product<float, 4096>},
      {"matmul_4096_half", product<half, 4096>},
      {"matmul_4096_bfloat16", product<bfloat16, 4096>},
      {"matmul_8192", product<float, 8192>},
      {"matmul_8192_half", product<half, 8192>},
      {"matmul_8192_bfloat16", product<bfloat16, 8192>},
      {"attention_4096_bfloat16", attention},
      {"attention_4096_bfloat16_train", causal_attention_with_gradients},
      {"topk_vocabulary", likeliest_tokens},
      {"scatter_histogram", histogram},
      {"scatter_embedding", embedding},
      {"transformer_train_mixed", mixed_transformer},
      // `clone` would share the buffer, and move nothing.
      {"stream_copy", [] { return streaming(2, [x = matrix()] { return -x; }); }},
      {"stream_multiply_add",
       [] { return streaming(4, [a = matrix(), b = matrix(), c = matrix()] { return a * b + c; }); }},
      {"stream_row_sum", [] { return streaming(1, [x = matrix()] { return x.sum(axis<1>); }); }},
      {"stream_column_sum", [] { return streaming(1, [x = matrix()] { return x.sum(axis<0>); }); }},
      {"stream_sum", [] { return streaming(1, [x = matrix()] { return x.sum(); }); }},
      {"stream_softmax", [] { return streaming(2, [x = matrix()] { return x.softmax(); }); }},
      {"stream_layernorm", [] { return streaming(2, [x = matrix()] { return x.layernorm(); }); }},
      // `contiguous` would be free to keep the order that `x` has in memory.
      {"stream_transpose", [] { return streaming(2, [x = matrix()] { return x.transpose().flatten(); }); }},
  });
  return workloads;
}

}  // namespace bench
