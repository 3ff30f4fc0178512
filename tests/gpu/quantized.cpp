// Products of quantised operands, for one row, for a few and for a prompt.
#include "support/quantized.hpp"

#include "against_cpu.hpp"

namespace tinygrad::detail {
namespace {

using tests::Vars;

struct QuantizedCase {
  QuantizedCase(nn::WeightFormat format, i64 rows, i64 columns, i64 depth)
      : encoding(quant::encoding_of(format)),
        matrix(quant::packed(*FileTensor::blocks_of(tests::random_blocks(format, columns, depth)))),
        x(from_host(DType::f32, {rows, depth}, tests::activations(rows, depth).data()).value, Ref<History>::make()),
        product(quant::quantized_product(x, matrix, encoding, columns, true)) {}

  const quant::Encoding& encoding;
  quant::PackedMatrix matrix;
  Var x;
  Var product;
};

void check_product(nn::WeightFormat format, i64 rows, i64 columns, i64 depth) {
  INFO(nn::name_of(format), " for ", rows, " rows");
  tests::check_against_cpu([&] { return Vars{QuantizedCase(format, rows, columns, depth).product}; },
                           tests::sum_of_products);
}

}  // namespace

TEST_CASE("quantised layers multiply, pass on gradients and give rows") {
  tests::check_against_cpu(
      [] {
        Vars results;
        for (const nn::WeightFormat format : {nn::WeightFormat::q8_0, nn::WeightFormat::q5_k, nn::WeightFormat::q6_k}) {
          const QuantizedCase layer(format, format == nn::WeightFormat::q5_k ? 9 : 1, 24, 256);
          results.append(tests::with_gradients(layer.product, {layer.x}));
          results.push_back(ops::rows(quant::Unpacked(layer.matrix, layer.encoding, 24).weights(), ops::iota(3) * 11));
        }
        return results;
      },
      tests::sum_of_products);
}

TEST_CASE("large quantised products, with ragged blocks") {
  check_product(nn::WeightFormat::q4_0, 3, 80, 160);
  check_product(nn::WeightFormat::q4_0, 70, 80, 160);
  check_product(nn::WeightFormat::q6_k, 20, 48, 256);
}

TEST_CASE("every quantised format, for any number of rows" * doctest::test_suite("long")) {
  for (const nn::WeightFormat format : tests::quantized_formats) {
    for (const i64 rows : {1, 8, 130}) check_product(format, rows, 100, 512);
    if (quant::encoding_of(format).block == 32) check_product(format, 12, 16, 32);
  }
}

}  // namespace tinygrad::detail
