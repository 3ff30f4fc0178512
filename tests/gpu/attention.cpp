// Attention and its gradients, at sizes that reach each tiling. compiler/random_attention.cpp tries many more.
#include "against_cpu.hpp"
#include "tinygrad/graph/autograd/fused_attention.hpp"

namespace tinygrad::detail {
namespace {

using tests::check_against_cpu;
using tests::leaf;
using tests::Vars;

struct AttentionSizes {
  i64 heads;
  i64 key_heads;
  i64 queries;
  i64 keys;
  i64 channels;
  i64 value_channels;
};

Var attend(const Var& q, const Var& k, const Var& v, const Var& mask, Causality causality) {
  const auto wide = [](const Var& x) { return ops::cast(x, DType::f32); };
  const ops::Scoring scoring{0.25 / std::sqrt(static_cast<double>(q.shape().back())), causality, q.dtype()};
  return ops::scaled_dot_product_attention(wide(q), wide(k), wide(v), mask, scoring,
                                           q.shape().with(2, v.shape().back()));
}

Vars attention_and_gradients(const AttentionSizes& sizes, DType dtype, Causality causality, const Var& mask = {}) {
  const Var q = leaf({sizes.heads, sizes.queries, sizes.channels}, dtype);
  const Var k = leaf({sizes.key_heads, sizes.keys, sizes.channels}, dtype);
  const Var v = leaf({sizes.key_heads, sizes.keys, sizes.value_channels}, dtype);
  return tests::with_gradients(ops::cast(attend(q, k, v, mask, causality), dtype), {q, k, v});
}

constexpr tests::Tolerance sums_of_floats{.relative = 1e-5, .absolute = 1e-5};

/// The weights, the gradient of the scores and the results are each rounded, and results reach about 4.
tests::Tolerance three_roundings(double unit) { return {.relative = 3 * unit, .absolute = 3 * 4 * unit}; }

}  // namespace

TEST_CASE("attention with ragged blocks, grouped heads and a mask") {
  check_against_cpu(
      [] {
        const Var noise = tests::whole_numbers({19, 37});
        return attention_and_gradients({2, 1, 19, 37, 5, 12}, DType::f32, Causality::lower_right,
                                       ops::where(noise > -3, noise, -infinity));
      },
      sums_of_floats);
}

TEST_CASE("large causal attention, in floats and in narrow types") {
  const auto in_type = [](DType dtype) {
    return [dtype] { return attention_and_gradients({2, 2, 150, 150, 64, 64}, dtype, Causality::upper_left); };
  };
  check_against_cpu(in_type(DType::f32), sums_of_floats);
  check_against_cpu(in_type(DType::bf16), three_roundings(0x1p-9));
}

TEST_CASE("large heads, in halves and with TF32" * doctest::test_suite("long")) {
  Settings settings = engine().settings;
  settings.tf32 = true;
  for (const i64 channels : {80, 128, 256, 272}) {
    for (const DType dtype : {DType::f16, DType::f32}) {
      CAPTURE(channels);
      check_against_cpu(
          [&] {
            return attention_and_gradients({2, 1, 130, 70, channels, channels}, dtype, Causality::none,
                                           tests::whole_numbers({70}) > -3);
          },
          three_roundings(0x1p-12 * 2), settings);
    }
  }
}

TEST_CASE("the work of attention, and of a product over a batch of rows, follows their length") {
  if (!tests::runs_on_cuda_fake()) return;
  const auto instructions = [](i64 count, Var (*compute)(const Var&)) {
    const Var x = tests::cut_short(tests::whole_numbers({2, 512, 32}, DType::bf16), 1, known_length(count, 512));
    const long long before = tests::count_on_fake("matrix instructions");
    detail::realize({compute(x)});
    tests::gpu().synchronize();
    return tests::count_on_fake("matrix instructions") - before;
  };
  const auto attention = [](const Var& x) { return attend(x, x, x, {}, Causality::none); };
  const auto product = [](const Var& x) { return ops::product({x, {0, 1, 2}}, {x, {0, 1, 3}}, {2, 3}); };
  CHECK(instructions(128, attention) > 0);
  CHECK(instructions(128, attention) * 16 == instructions(512, attention));
  CHECK(instructions(128, product) > 0);
  CHECK(instructions(128, product) * 4 == instructions(512, product));
}

TEST_CASE("attention of one query splits a cache up to its length, and reads no hidden row") {
  for (const i64 count : {1, 200}) {
    CAPTURE(count);
    check_against_cpu(
        [&] {
          const Length length = known_length(count, 256);
          const Var keys = tests::cut_short(tests::whole_numbers({1, 256, 8}, DType::f16), 1, length);
          const Var values = tests::cut_short(tests::whole_numbers({1, 256, 8}, DType::f16), 1, length);
          const Var q = tests::whole_numbers({2, 1, 8});
          const auto whole = [](const Var& x) { return ops::with_lengths(x, {}); };
          return Vars{attend(q, keys, values, {}, Causality::lower_right),
                      attend(q, whole(keys), whole(values), ops::iota(256) < ops::number(count), Causality::none)};
        },
        sums_of_floats);
  }
}

}  // namespace tinygrad::detail
