// Products of quantised weights and of bytes, tiled for each kind of CPU, against sums in double precision. Where this
// processor lacks a target's instructions, its kernels run their portable forms.
#include <doctest/doctest.h>

#include <cstdint>
#include <tinygrad.hpp>
#include <vector>

#include "compiler/tuning.hpp"
#include "support/quantized.hpp"

namespace tinygrad::detail {
namespace {

using tests::Values;

/// Plain loops, and targets that no one processor has.
std::vector<Settings> each_kind_of_cpu() {
  std::vector<Settings> kinds(1);
  kinds[0].noopt = true;
  for (const auto& [vector_bytes, dots] : {std::pair{16, IntegerDots::signed_bytes},
                                           {16, IntegerDots::portable},
                                           {32, IntegerDots::mixed_bytes},
                                           {64, IntegerDots::byte_pairs}})
    kinds.emplace_back().target = Target{.vector_bytes = vector_bytes, .l2_bytes = 8 << 10, .integer_dots = dots};
  return kinds;
}

/// `length` of the `rows` are real, in each of two batches.
void check_product(nn::WeightFormat format, i64 rows, i64 length, i64 columns, i64 depth) {
  INFO(nn::name_of(format), ": ", length, " of ", rows, " rows, ", columns, " columns, depth ", depth);
  const AnyTensor weights = tests::random_blocks(format, columns, depth);
  const quant::PackedMatrix matrix = quant::packed(*FileTensor::blocks_of(weights));
  const i64 batches = length < rows ? 2 : 1;
  const std::vector<float> given = tests::activations(batches * length, depth);
  const Ints real{batches, length, depth};
  const Var x = length < rows ? bounded_from_host(DType::f32, {batches, bound_mark + rows, depth}, real, given.data())
                              : from_host(DType::f32, real, given.data());
  const Var y = quant::quantized_product(x, matrix, quant::encoding_of(format), columns, true) + 1;
  Values wanted = tests::times_transposed(tests::rounded_to_8_bits({given.begin(), given.end()}),
                                          tests::values_of(weights), static_cast<std::size_t>(depth));
  for (double& sum : wanted) sum += 1;
  tests::check_values(tensor_of<AnyTensor>(y), wanted, tests::sum_of_products);
}

Var random_bytes(const Ints& extents, DType type) {
  std::mt19937 random(static_cast<unsigned>(extents.product()));
  std::vector<std::uint8_t> bytes(static_cast<std::size_t>(extents.product()));
  for (std::uint8_t& byte : bytes)
    byte = random() % 2 == 0 ? static_cast<std::uint8_t>(random()) : is_signed(type) ? 128 : 255;
  return from_host(type, extents, bytes.data());
}

void check_byte_product(DType a_type, DType b_type, DType sum_type, const Ints& sides) {
  INFO(info(a_type).name, " by ", info(b_type).name, ", ", text_of(sides));
  const Var a = random_bytes({sides[0], sides[2]}, a_type);
  const Var b = random_bytes({sides[2], sides[1]}, b_type);
  const auto on_host = [](const Var& x) { return tests::values_of(tensor_of<AnyTensor>(x)); };
  Values wanted = tests::times_transposed(on_host(a), on_host(ops::transpose(b)), static_cast<std::size_t>(sides[2]));
  for (double& sum : wanted) sum = sum_type == DType::i8 ? static_cast<std::int8_t>(static_cast<i64>(sum)) : sum;
  tests::check_values(tensor_of<AnyTensor>(ops::matmul(ops::cast(a, sum_type), ops::cast(b, sum_type))), wanted);
}

void check_byte_products() {
  check_byte_product(DType::i8, DType::i8, DType::i32, {13, 37, 2603});
  check_byte_product(DType::i8, DType::i8, DType::i8, {7, 16, 64});
  check_byte_product(DType::u8, DType::i8, DType::i32, {8, 20, 33});
  check_byte_product(DType::i8, DType::u8, DType::i32, {8, 20, 33});
  check_byte_product(DType::u8, DType::u8, DType::i32, {8, 20, 33});
}

void check_widening() {
  std::vector<half> halves(65536);
  Values wanted;
  for (half& each : halves) {
    each.bits = static_cast<std::uint16_t>(wanted.size());
    const int exponent = each.bits >> 10 & 31;
    const int fraction = each.bits & 1023;
    const double beyond = (fraction == 0 ? 1.0 : 0.0) * infinity;  // or NaN
    const double size =
        exponent == 31 ? beyond : std::ldexp(fraction + (exponent > 0 ? 1024 : 0), std::max(exponent, 1) - 25);
    wanted.push_back(each.bits >= 0x8000 ? -size : size);
  }
  tests::check_values(Tensor<half, 65536>::from(halves).cast(dtype<float>), wanted);
}

}  // namespace

TEST_CASE("each format multiplies a row, whole and ragged tiles, and bounded rows") {
  for (const nn::WeightFormat format : tests::quantized_formats) {
    const i64 block = quant::encoding_of(format).block;
    check_product(format, 1, 1, 48, 512);
    check_product(format, 13, 13, 83, block);
    check_product(format, 20, 7, 32, 3 * block);
  }
  check_product(nn::WeightFormat::q4_k, 1, 1, 8192, 256);  // large enough to be read in two streams
}

TEST_CASE("each kind of CPU gives the same") {
  for (const Settings& settings : each_kind_of_cpu()) {
    const tests::Tuning tuning(settings);
    for (const nn::WeightFormat format : {nn::WeightFormat::q8_0, nn::WeightFormat::q5_1, nn::WeightFormat::q6_k})
      check_product(format, 9, 9, 48, 256);
    check_product(nn::WeightFormat::q4_0, 1, 1, 48, 64);
    check_byte_products();
    check_widening();
  }
}

TEST_CASE("products of bytes are exact") { check_byte_products(); }

TEST_CASE("a product of bytes sums only the real part of a bounded axis") {
  using Rows = Tensor<std::int8_t, 8, upto<40>>;
  const Tensor x = Rows::from(std::vector<std::int8_t>(8 * 40, -3), {40}).first(axis<1>, 13).cast(dtype<int>);
  tests::check_values(x.matmul(x.transpose()), tests::Values(64, 9 * 13));
}

TEST_CASE("vectors of halves widen exactly") { check_widening(); }

}  // namespace tinygrad::detail
