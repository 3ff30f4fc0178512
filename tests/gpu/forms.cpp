// Each form of kernel, at sizes that reach each path of its tiling: whole vectors and ragged edges, one group and many.
#include "against_cpu.hpp"
#include "tinygrad/graph/ops/ranking.hpp"

namespace tinygrad::detail {
namespace {

using tests::check_against_cpu;
using tests::leaf;
using tests::Vars;
using tests::whole_numbers;
using tests::with_gradients;

Vars convolution(const Ints& image, const Ints& filter, i64 step, i64 groups, DType dtype = DType::f32) {
  const i64 pad = filter[2] / 2;
  const ops::Sliding sliding{filter.slice(2), {step, step}, {1, 1}, {pad, pad}, {pad, pad}};
  const Ints extents{image[0], filter[0], sliding.positions(0, image[2]), sliding.positions(1, image[3])};
  const Var x = leaf(image, dtype);
  const Var weight = leaf(filter, dtype);
  return with_gradients(ops::cast(ops::conv(x, weight, sliding, groups, extents), dtype), {x, weight});
}

/// The CPU's Winograd transforms would round.
Settings exact_settings() {
  Settings settings = engine().settings;
  settings.winograd = false;
  return settings;
}

}  // namespace

TEST_CASE("maps") {
  check_against_cpu([] {
    const Var x = whole_numbers({72, 64});
    return Vars{ops::relu(x + whole_numbers({64})), ops::contiguous(ops::transpose(x), row_major(2)),
                ops::slice(ops::slice(x, 1, 3, 57), 0, -1, 71) > 0, ops::slice(x, 0, 5, 60) * ops::number(3)};
  });
}

TEST_CASE("transpositions of whole squares and of ragged ones") {
  check_against_cpu([] {
    const auto turned = [](const Var& x) { return ops::permute(x, {0, 2, 1}); };
    const auto stored = [](const Var& x) { return ops::contiguous(x, row_major(3)); };
    return Vars{stored(turned(whole_numbers({2, 72, 128}, DType::bf16))),
                stored(turned(whole_numbers({1, 37, 51}, DType::boolean))),
                stored(turned(whole_numbers({3, 44, 70})) * whole_numbers({3, 70, 44}) -
                       turned(whole_numbers({1, 44, 70}, DType::i8))),
                stored(turned(tests::cut_short(whole_numbers({1, 100, 40}), 1, known_length(35, 100))))};
  });
}

TEST_CASE("every element type is read, converted and written") {
  check_against_cpu([] {
    Vars results;
    const Var x = whole_numbers({2048}) * 40.25;
    for (const DType dtype :
         {DType::boolean, DType::i8, DType::u16, DType::i64, DType::u64, DType::f16, DType::bf16, DType::f64}) {
      if (dtype == DType::f64 && !tests::gpu_target().has_double) continue;
      const Var y = whole_numbers({2048}, dtype);
      results.push_back(ops::where(x > 0, ops::cast(x, dtype), y * y));
    }
    return results;
  });
}

TEST_CASE("functions, infinities and random numbers") {
  check_against_cpu(
      [] {
        const Var x = whole_numbers({300}) + ops::rand(next_random_key(), {300}, DType::f32);
        const Var edge = whole_numbers({300}) / whole_numbers({300});
        return Vars{ops::gelu(x),
                    ops::exp(edge),
                    ops::log(x),
                    ops::sqrt(x),
                    ops::pow(ops::abs(x), x),
                    ops::unary(Op::sin, x, DType::f32),
                    ops::unary(Op::round, x, DType::f32),
                    ops::maximum(edge, -infinity)};
      },
      tests::float_rounding);
}

TEST_CASE("sums along rows, along columns and of everything") {
  for (const Ints& extents : {Ints{37, 1000}, Ints{5000, 24}, Ints{3, 70001}}) {
    CAPTURE(text_of(extents));
    check_against_cpu([&] {
      const Var x = whole_numbers(extents);
      return Vars{ops::sum(x, {1}), ops::max(x, {1}), ops::sum(x, {0}), ops::sum(ops::cast(x, DType::i64))};
    });
  }
}

TEST_CASE("rows that are read in several passes") {
  for (const Ints& extents : {Ints{9, 768}, Ints{50, 10}, Ints{2, 20011}}) {
    CAPTURE(text_of(extents));
    check_against_cpu(
        [&] {
          const Var x = leaf(extents);
          return with_gradients(ops::softmax(ops::standardize(x, {1}, 1e-5), 1), {x});
        },
        {1e-4, 1e-6});
  }
}

TEST_CASE("batch statistics keep their digits far from zero") {
  check_against_cpu(
      [] {
        return Vars{ops::cast(ops::variance(whole_numbers({700, 12}) + 1000, {0}, false, 0), DType::f32)};
      },
      {1e-5});
}

TEST_CASE("matrix products in every layout, with an epilogue") {
  for (const Ints& sides : {Ints{128, 256, 48}, Ints{67, 45, 35}, Ints{20, 12, 1000}}) {
    CAPTURE(text_of(sides));
    check_against_cpu([&] {
      const Var a = leaf({sides[0], sides[2]});
      const Var b = leaf({sides[2], sides[1]});
      return with_gradients(ops::relu(ops::matmul(a, b) + whole_numbers({sides[1]})), {a, b});
    });
  }
  check_against_cpu([] {
    return Vars{ops::matmul(whole_numbers({3, 20, 16}), whole_numbers({3, 24, 16}), true),
                ops::matmul(whole_numbers({300}), whole_numbers({300, 200}))};
  });
}

TEST_CASE("an infinity in a product stays in its own row") {
  check_against_cpu([] {
    const Var a = 1 / (ops::abs(whole_numbers({40, 1})) + ops::zeros({40, 21}, DType::f32));
    return Vars{ops::matmul(ops::unary(Op::floor, a, DType::f32), ops::abs(whole_numbers({21, 24})) + 1)};
  });
}

TEST_CASE("products of narrow floats") {
  const auto all_layouts = [](i64 m, i64 n, i64 k, DType dtype) {
    return Vars{ops::matmul(whole_numbers({m, k}, dtype), whole_numbers({k, n}, dtype)),
                ops::matmul(ops::transpose(whole_numbers({k, m}, dtype)), whole_numbers({n, k}, dtype), true)};
  };
  check_against_cpu([&] { return all_layouts(136, 128, 168, DType::f16); });
  check_against_cpu([&] { return all_layouts(35, 21, 50, DType::bf16); });
  check_against_cpu([] { return convolution({2, 32, 6, 6}, {32, 32, 3, 3}, 1, 1, DType::f16); }, {}, exact_settings());
  check_against_cpu([] { return convolution({2, 3, 9, 9}, {16, 3, 3, 3}, 2, 1, DType::bf16); });
}

TEST_CASE("products with rows of an odd length") {
  constexpr DType dtype = DType::bf16;
  check_against_cpu([&] {
    const Var x = leaf({256, 64}, dtype);
    const Var table = leaf({64, 133}, dtype);
    const Var logits = ops::cast(ops::relu(ops::matmul(x, table) + whole_numbers({133})), dtype);
    const Var y = ops::matmul(logits, ops::contiguous(ops::cast(table * 2, dtype)), true);
    return gradients_of(ops::sum(ops::sum(y, {1}) * whole_numbers({256, 1})), {x, table});
  });
  check_against_cpu([] {
    const Var outer = ops::contiguous(whole_numbers({64, 1}) * whole_numbers({133}));
    return Vars{ops::matmul(outer, outer, true), ops::sum(outer, {1})};
  });
  // Past each row lies what the product must not use.
  check_against_cpu([] {
    const auto cut = [](const Ints& extents) {
      const Var whole = ops::where(ops::iota(extents[1]) < 139, whole_numbers(extents, DType::f16), infinity);
      detail::realize({whole});
      return ops::slice(whole, 1, 0, 139);
    };
    return Vars{ops::matmul(cut({40, 144}), cut({48, 144}), true),
                ops::matmul(ops::transpose(cut({160, 144})), cut({160, 144}))};
  });
}

TEST_CASE("sums, products, scans and sorts end at a length") {
  for (const i64 count : {0, 70, 384}) {
    CAPTURE(count);
    check_against_cpu([&] {
      const Length length = known_length(count, 384);
      const Var x = tests::cut_short(whole_numbers({3, 384, 32}, DType::bf16), 1, length);
      const Var line = tests::cut_short(whole_numbers({2, 384}), 1, length);
      const Var wide = ops::cast(x, DType::f32);
      return Vars{ops::product({x, {0, 1, 2}}, {x, {0, 1, 3}}, {2, 3}),
                  ops::product({wide + 1, {0, 1, 2}}, {wide, {0, 1, 3}}, {2, 3}),
                  ops::sum(wide, {0, 1}),
                  ops::sum(wide, {1, 2}),
                  ops::cumsum(line, 1),
                  ops::argsort(line, 1, false)};
    });
  }
}

TEST_CASE("TF32 rounds only when it is asked for") {
  Settings settings = engine().settings;
  settings.tf32 = true;
  check_against_cpu(
      [] {
        const Var a = leaf({128, 136});
        const Var b = leaf({136, 72});
        return with_gradients(ops::matmul(a, b), {a, b});
      },
      {}, settings);

  const float fine = 1 + 0x1p-15F;
  const auto product = [&] { return full<32, 32>(fine).realize().matmul(eye<32>().realize()).to_vector()[0]; };
  CHECK(product() == fine);
  const tests::Tuning tuning(settings);
  CHECK(product() == (tests::gpu_target().matrix_units == MatrixUnits::mma_sync ? 1 : fine));
}

TEST_CASE("convolutions in all three directions") {
  check_against_cpu([] { return convolution({2, 16, 9, 10}, {24, 16, 3, 3}, 1, 1); }, {}, exact_settings());
  check_against_cpu([] { return convolution({2, 3, 11, 11}, {10, 3, 3, 3}, 2, 1); });
  check_against_cpu([] { return convolution({2, 24, 14, 14}, {24, 1, 5, 5}, 1, 24); });
}

TEST_CASE("scans") {
  check_against_cpu([] {
    const Var x = whole_numbers({5, 999});
    return Vars{ops::cumsum(x, 1), ops::cumsum(x, 0), ops::scan(Op::max, ops::cumsum(whole_numbers({300, 7}), 0), 0)};
  });
}

TEST_CASE("a sort is stable") {
  check_against_cpu([] {
    return Vars{ops::argsort(whole_numbers({3, 700}), 1, false),
                ops::argsort(whole_numbers({20, 5}, DType::i64), 0, true),
                ops::positions_of_least(whole_numbers({2, 3000}, DType::i32), 1, 5)};
  });
}

TEST_CASE("indices beyond 32 bits" * doctest::test_suite("long")) {
  constexpr i64 count = (i64{1} << 31) + 4096;
  const Var bytes = placed(ops::cast(ops::iota(count) >> 24, DType::u8));
  detail::realize({bytes});
  const i64 wanted = (i64{127} * 128 / 2 << 24) + i64{128} * 4096;
  tests::check_values(tensor_of<AnyTensor>(ops::sum(bytes)), {static_cast<double>(wanted)});
}

TEST_CASE("plain loops give the same") {
  Settings settings = engine().settings;
  settings.noopt = true;
  check_against_cpu(
      [] {
        return Vars{ops::max(ops::matmul(whole_numbers({9, 30}), whole_numbers({30, 12})), {1})};
      },
      {}, settings);
}

}  // namespace tinygrad::detail
