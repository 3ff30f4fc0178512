// What the design promises about fusion, memory and reuse, seen through the counters.
#include <doctest/doctest.h>

#include <cmath>
#include <tinygrad.hpp>

#include "support/tensors.hpp"
#include "tuning.hpp"

using namespace tinygrad;

namespace {

/// The counters for realizing `x`, whose inputs are already stored.
Counters cost_of(const Expr auto& x) {
  reset_counters();
  x.realize();
  return counters();
}

struct Classifier {
  nn::Conv2d<3, 8, 3, padding<1>> conv;
  nn::BatchNorm<8> norm;
  nn::Linear<128, 4> head;
  TINYGRAD_MODULE(Classifier, conv, norm, head);

  auto operator()(const Expr auto& x) const { return head(norm(conv(x)).relu().max_pool2d().flatten(axis<1>)); }
};

struct Trainer {
  Classifier model;
  nn::optim::Adam optimizer{nn::get_parameters(model)};

  Tensor<float> operator()(const Tensor<float, 4, 3, 8, 8>& images) const {
    const Training training;
    optimizer.zero_grad();
    Tensor loss = model(images).cross_entropy(arange<4>());
    loss.backward();
    optimizer.step();
    return loss;
  }
};

/// After the first steps, no more are compiled, no more memory is taken from the device, and nothing piles up.
void check_steady(const auto& step) {
  const auto run = [&](int steps) {
    for (int i = 0; i < steps; ++i) CHECK(std::isfinite(step(randn<4, 3, 8, 8>() * (1 + 0.01 * i)).item()));
  };
  run(3);
  const Counters before = counters();
  const std::int64_t allocations = tests::device_allocations();
  run(30);
  CHECK(counters().compiles == before.compiles);
  CHECK(counters().tensors == before.tensors);
  CHECK(counters().memory_used == before.memory_used);
  CHECK(tests::device_allocations() == allocations);
}

}  // namespace

TEST_CASE("an elementwise chain is one kernel, across statements and views") {
  const Tensor a = randn<30, 20>().realize();
  const Tensor b = randn<30>().realize();
  const Tensor scaled = (a.transpose() * b + 1).exp();
  const Tensor bounded = scaled.clamp(0, 3).sqrt();
  CHECK(cost_of((bounded - a.transpose()).pad(padding<1, 1>).relu()).kernels == 1);
}

TEST_CASE("bias and ReLU fuse into their convolution") {
  const Tensor x = randn<2, 8, 12, 12>().contiguous(channels_last).realize();
  const Tensor w = randn<16, 8, 5, 5>().contiguous(channels_last).realize();
  const Tensor bias = randn<16>().realize();
  const Counters plain = cost_of(x.conv2d(w));
  const Counters fused = cost_of(x.conv2d(w, bias).relu());
  CHECK(fused.kernels == (tests::runs_on_cpu() ? 1 : plain.kernels));  // A large GPU splits so small a product.
  CHECK(fused.bytes == plain.bytes + 16 * 4);
}

TEST_CASE("softmax and layer normalisation are one kernel each") {
  const Tensor x = randn<40, 300>().realize();
  CHECK(cost_of(x.softmax()).kernels == 1);
  CHECK(cost_of(x.layernorm()).kernels == 1);
}

TEST_CASE("batch normalisation reads its input twice") {
  if (!detail::default_device()->has_double) return;  // The mean and the variance then take a pass each.
  const Training training;
  const nn::BatchNorm<32> norm;
  const Tensor x = randn<8, 32, 32, 32>().contiguous(channels_last).realize();
  realize(nn::get_state_dict(norm));
  const std::int64_t two_reads_and_a_write = 3 * 4 * decltype(x)::numel;
  CHECK(cost_of(norm(x).relu()).bytes < two_reads_and_a_write * 11 / 10);
}

TEST_CASE("reading a loss before backward repeats no product") {
  const Tensor x = randn<64, 64>().realize();
  const Tensor first = randn<64, 64>().requires_grad().realize();
  const Tensor second = randn<64, 64>().requires_grad().realize();
  const Tensor loss = x.matmul(first).relu().matmul(second).square().sum();
  const std::int64_t forward = cost_of(loss).flops;
  loss.backward();
  CHECK(cost_of(first.grad()).flops < forward * 16 / 10);
}

TEST_CASE("a steady jit step neither compiles nor allocates") { check_steady(jit(Trainer())); }

TEST_CASE("a replay updates a tensor in place, unless something else still holds its value") {
  const Tensor total = ones<1024>().realize();
  auto add_one = jit([&] { total.assign(total + 1); });
  const auto memory = [&] { return detail::read(detail::cell_of(total)).value->buffer.get(); };
  add_one();
  const void* const first = memory();
  add_one();
  CHECK(memory() == first);

  const Tensor before = total.clone();
  add_one();
  CHECK(memory() != first);
  CHECK(before.to_vector() == std::vector(1024, 3.0F));
  CHECK(total.to_vector() == std::vector(1024, 4.0F));
}

TEST_CASE("a loop without jit stops compiling and does not grow") { check_steady(Trainer()); }

TEST_CASE("an embedding costs its rows, and a cumulative sum its length") {
  const Tensor table = randn<20000, 16>().realize();
  const Tensor rows = Tensor<int, 4>{7, 19999, 0, 7}.realize();
  CHECK(cost_of(table[rows] * 2).bytes < 1000);
  CHECK(cost_of(table.flatten().cumsum()).flops < 4 * decltype(table)::numel);
}

TEST_CASE("a cache is updated in place") {
  const Tensor cache = randn<4096, 16>().realize();
  const Tensor row = randn<1, 16>().realize();
  cache.assign(cache.with_slice(axis<0>, 77, row));
  CHECK(cost_of(cache).bytes < 1000);
  CHECK(cache.slice(range<77, 78>).to_vector() == row.to_vector());
}

TEST_CASE("a replay prepares weights once, and again after each change") {
  const nn::Conv2d<32, 32, 3, padding<1>> conv;
  const auto forward = [&](const Tensor<float, 2, 32, 16, 16>& x) { return conv(x).relu(); };
  const auto replay = jit(forward);
  const nn::optim::SGD optimizer(nn::get_parameters(conv), {.lr = 1});
  const Tensor x = randn<2, 32, 16, 16>().realize();
  const auto kernels_of_a_right_replay = [&] {
    const NoGrad no_grad;
    const Tensor wanted = Tensor(forward(x)).realize();
    reset_counters();
    const Tensor got = replay(x);
    const std::int64_t kernels = counters().kernels;
    CHECK(got.allclose(wanted, 1e-4, 1e-4));
    return kernels;
  };
  const std::int64_t first = kernels_of_a_right_replay();
  CHECK(kernels_of_a_right_replay() < first);

  conv.weight.assign(conv.weight * -2);
  CHECK(kernels_of_a_right_replay() == first);
  jit([&] {
    forward(x).mean().backward();
    optimizer.step();
  })();
  CHECK(kernels_of_a_right_replay() == first);
  CHECK(kernels_of_a_right_replay() < first);
}

TEST_CASE("a replay sees changes to weights in the user's memory") {
  std::vector<float> memory(64 * 64, 1);
  const Tensor weight = Tensor<float, 64, 64>::from_blob(memory.data()).requires_grad();
  const auto replay = jit([&](const Tensor<float, 8, 64>& x) { return x.matmul(weight).max(); });
  CHECK(replay(ones<8, 64>()).item() == 64);
  memory.assign(memory.size(), 2);
  CHECK(replay(ones<8, 64>()).item() == 128);
}

TEST_CASE("long attention is right, and stores no square of scores") {
  constexpr std::int64_t tokens = 2100;
  const Tensor q = randn<2, tokens, 8>().requires_grad();
  const Tensor k = randn<1, tokens, 8>().requires_grad();
  const Tensor v = randn<1, tokens, 8>().requires_grad();
  const Tensor visible = arange<tokens>() % 5 != 4;
  const Tensor weights = randn<2, tokens, 8>();
  realize(q, k, v, visible, weights);
  const auto with_gradients = [&](const Tensor<float, 2, tokens, 8>& y) {
    const auto [dq, dk, dv] = gradient((y * weights).sum(), q, k, v);
    return cat(axis<0>, y, dq, dk, dv).realize();
  };

  reset_counters();
  const Tensor got = with_gradients(q.scaled_dot_product_attention(k, v, visible, causal));
  CHECK(counters().memory_peak - counters().memory_used < 2 * tokens * tokens * 4 / 2);

  const Tensor allowed = ones<tokens, tokens>(dtype<bool>).tril() & visible;
  const Tensor scores = allowed.where(q.matmul(k.transpose()) / std::sqrt(8.0), -INFINITY);
  CHECK(got.allclose(with_gradients(scores.softmax().matmul(v)), 1e-4, 1e-4));
}

TEST_CASE("Winograd's algorithm saves products in all three directions, within tolerance, and can be switched off" *
          doctest::skip(!tests::runs_on_cpu())) {
  const Tensor x = randn<4, 64, 19, 22>().requires_grad();
  const Tensor w = randn<48, 64, 3, 3>().requires_grad();
  const Tensor dy = randn<4, 48, 19, 22>();
  realize(x, w, dy);
  const auto directions = [&](bool winograd) {
    const tests::Tuning tuning({.winograd = winograd});
    const Tensor y = x.conv2d(w, padding<1>);
    const auto [dx, dw] = gradient((y * dy).sum(), x, w);
    return std::tuple{std::array{cost_of(y).flops, cost_of(dx).flops, cost_of(dw).flops},
                      Tensor(cat(axis<0>, y.flatten() / 24, dx.flatten() / 21, dw.flatten() / 40))};
  };
  const auto [direct_flops, direct] = directions(false);
  const auto [flops, transformed] = directions(true);
  for (std::size_t i = 0; i < 3; ++i) CHECK(flops[i] < direct_flops[i] / 2);
  CHECK(transformed.allclose(direct, 2e-5, 2e-5));
}

TEST_CASE("a searched tiling gives the same results") {
  const Tensor a = randint<70, 300>(-3, 4, dtype<float>).realize();
  const Tensor b = randint<300, 50>(-3, 4, dtype<float>).realize();
  const Tensor image = randint<2, 16, 20, 20>(-3, 4, dtype<float>).contiguous(channels_last).realize();
  const Tensor filter = randint<16, 1, 3, 3>(-3, 4, dtype<float>).realize();
  const auto results = [&](int beam) {
    const tests::Tuning tuning({.beam = beam});
    const Tensor columns = (a.unsqueeze(axis<2>) * b).max(axis<0, 1>);
    return cat(axis<0>, a.matmul(b).relu().flatten(), image.conv2d(filter, groups<16>).flatten(), columns).to_vector();
  };
  CHECK(results(1) == results(0));
}

TEST_CASE("tasks for another number of threads give the same bits") {
  const Tensor a = randn<100, 1200>().realize();
  const Tensor b = randn<1200, 400>().realize();
  const auto product = [&](int threads) {
    detail::Target target = detail::engine().devices.host().runtime->target();
    target.compute_units = threads;
    const tests::Tuning tuning({.target = target});
    return cat(axis<0>, a.matmul(b).flatten(), a.transpose().matmul(a).flatten()).to_vector();
  };
  CHECK(product(64) == product(1));
}
