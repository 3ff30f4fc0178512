// Each form of kernel, at sizes that reach each path of its tiling: whole vectors and ragged edges, one group and many.
#include "against_cpu.hpp"
#include "support/quantized.hpp"
#include "tinygrad/graph/ops/ranking.hpp"

namespace tinygrad::detail {
namespace {

using tests::check_against_cpu;
using tests::Vars;
using tests::whole_numbers;

Var leaf(const Ints& extents, DType dtype = DType::f32) {
  const Ref<Cell> cell = make_cell(whole_numbers(extents, dtype));
  set_requires_grad(cell, true);
  return read(cell);
}

/// `y`, and the gradient of each of `sources`.
Vars with_gradients(const Var& y, const Vars& sources) {
  Vars results = gradients_of(ops::sum(y * whole_numbers(y.shape(), y.dtype())), sources);
  results.push_back(y);
  return results;
}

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

TEST_CASE("a scatter keeps the order of its updates") {
  check_against_cpu([] {
    const Var places = ops::cast(whole_numbers({200, 6}) * whole_numbers({200, 6}), DType::i32);
    const Var updates = whole_numbers({200, 6});
    return Vars{ops::scatter(Op::add, whole_numbers({7, 6}), 0, places, updates),
                ops::scatter(Op::where, whole_numbers({7, 6}), 0, places, updates)};
  });
}

TEST_CASE("a sort is stable") {
  check_against_cpu([] {
    return Vars{ops::argsort(whole_numbers({3, 700}), 1, false),
                ops::argsort(whole_numbers({20, 5}, DType::i64), 0, true)};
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

TEST_CASE("quantised layers multiply, pass on gradients and give rows") {
  check_against_cpu(
      [] {
        Vars results;
        for (const nn::WeightFormat format : {nn::WeightFormat::q8_0, nn::WeightFormat::q5_k, nn::WeightFormat::q6_k}) {
          const quant::PackedMatrix matrix =
              quant::packed(*FileTensor::blocks_of(tests::random_blocks(format, 24, 256)));
          const quant::Encoding& encoding = quant::encoding_of(format);
          const i64 rows = format == nn::WeightFormat::q5_k ? 9 : 1;
          const Var x(from_host(DType::f32, {rows, 256}, tests::activations(rows, 256).data()).value,
                      Ref<History>::make());
          results.append(with_gradients(quant::quantized_product(x, matrix, encoding, 24, true), {x}));
          results.push_back(ops::rows(quant::Unpacked(matrix, encoding, 24).weights(), ops::iota(3) * 11));
        }
        return results;
      },
      tests::sum_of_products);
}

}  // namespace tinygrad::detail
