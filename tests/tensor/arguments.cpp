// Arguments that only a run can judge: each bad one gives an error that says what was needed and what came.
#include <doctest/doctest.h>

#include <cstdint>
#include <span>
#include <tinygrad.hpp>
#include <vector>

#include "support/sandbox.hpp"
#include "support/tensors.hpp"
#include "tinygrad/base/settings.hpp"

using namespace tinygrad;
using namespace tests;

namespace {

using Triple = Tensor<float, 3>;
using Indices = Tensor<int, 2>;

/// What TINYGRAD_CHECK=1 does, for this thread while it lives.
struct CheckedIndices {
  detail::Settings settings = [] {
    const ScopedVariable variable("TINYGRAD_CHECK", "1");
    return detail::settings_from_environment();
  }();
  detail::Override<const detail::Settings*> in_force{detail::thread_context().settings, &settings};
};

}  // namespace

TEST_CASE("host data of the wrong length") {
  std::vector<float> two(2);
  check_error([] { std::ignore = Tensor<float, 2, 2>{{1, 2}, {3}}; }, {"(2, 2)", "axis 1", "one of 1"});
  check_error([&] { Triple::from(two); }, {"Tensor::from", "needs 3 values, got 2"});
  check_error([] { Triple::from(Values(4)); }, {"Tensor::from", "needs 3 values, got 4"});
  check_error([&] { Triple::from_blob(std::span(two)); }, {"from_blob", "needs 3 values, got 2"});
  check_error([] { Triple::from_blob(nullptr); }, {"from_blob", "null"});
  check_error([&] { Triple().copy_to(two); }, {"copy_to", "3 values", "holds 2"});
}

TEST_CASE("an integer that does not fit its tensor is never cut short") {
  constexpr std::int64_t large = 5'000'000'000;
  const Tensor<std::uint8_t, 2> bytes;
  check_error([] { Indices::from(std::vector<std::int64_t>{1, large}); }, {"5000000000", "int32"});
  check_error([] { std::ignore = Tensor<int>(large); }, {"5000000000", "int32"});
  check_error([] { jit([](const auto& x) { return x; })(std::int64_t{large}); }, {"5000000000", "int32"});
  check_error([] { full<2>(300, dtype<std::uint8_t>); }, {"full", "300", "uint8"});
  check_error([] { full<2>(1e10, dtype<int>); }, {"full", "int32"});
  check_error([] { arange<300>(dtype<std::uint8_t>); }, {"arange", "299", "uint8"});
  check_error([] { randperm<300>(dtype<std::uint8_t>); }, {"randperm", "299", "uint8"});
  check_error([] { randint<2>(0, 300, dtype<std::uint8_t>); }, {"randint", "299", "uint8"});
  check_error([] { randint<2>(0, 4000, dtype<half>); }, {"randint", "3999", "float16"});
  check_error([] { randperm<300>(dtype<bfloat16>); }, {"randperm", "299", "bfloat16"});
  check_error([] { linspace<2>(0, 300, dtype<std::uint8_t>); }, {"linspace", "300", "uint8"});
  check_error([&] { bytes.where(bytes, 300).realize(); }, {"where", "300", "uint8"});
  check_error([&] { bytes.maximum(300).realize(); }, {"maximum", "300", "uint8"});
  check_error([&] { bytes.minimum(-1).realize(); }, {"minimum", "-1", "uint8"});
  check_error([&] { bytes.clamp(300, 400).realize(); }, {"clamp", "300", "uint8"});
  check_error([&] { bytes.assign(300); }, {"assign", "300", "uint8"});
  check_error([&] { bytes.masked_fill(bytes > 0, 300).realize(); }, {"masked_fill", "300", "uint8"});
  check_error([&] { bytes.pad(padding<1, 1>, 300).realize(); }, {"pad", "300", "uint8"});
  check_error([&] { bytes.scatter(axis<0>, Indices(), 300); }, {"scatter", "300", "uint8"});
  check_values(bytes.assign(-1), {255, 255});
}

TEST_CASE("a number beyond an integer type keeps its value as a bound, an exponent or a dividend") {
  const Tensor<std::uint8_t, 2> bytes{2, 3};
  const Tensor<std::uint64_t, 2> words{0, 1};
  check_values(cat(axis<0>, bytes.clamp(-1, 300), bytes.pow(256), bytes.pow(-1), -7 % bytes), {2, 3, 0, 1, 0, 0, 1, 2});
  check_values(words > -1, {1, 1});
  check_values(words.cast(dtype<std::int64_t>).clamp(0, UINT64_MAX), {0, 1});
  check_values(words.maximum(-1), {0, 1});
  check_values(linspace<3>(1, 1'000'000'001, dtype<int>), {1, 500'000'001, 1'000'000'001});
}

TEST_CASE("circular padding wraps what a negative width leaves") {
  const Tensor<float, 4> x{1, 2, 3, 4};
  check_values(cat(axis<0>, x.pad(padding<-1, 2>, circular), x.pad(padding<2, -1>, circular)),
               {2, 3, 4, 2, 3, 2, 3, 1, 2, 3});
}

TEST_CASE("numbers out of range") {
  const Triple x;
  check_error([&] { x.layernorm(-1.0); }, {"layernorm", "eps", "-1"});
  check_error([] { uniform<3>(2, 1); }, {"uniform", "low <= high"});
  check_error([] { normal<3>(0, -1); }, {"normal", "standard deviation", "-1"});
  check_error([] { randint<3>(4, 4); }, {"randint", "low < high", "4 and 4"});
  check_error([&] { x.dropout(1.5); }, {"dropout", "0 to 1", "1.5"});
  check_error([&] { x.dropout(not_a_number); }, {"dropout", "nan"});
  check_error([&] { x.cross_entropy(Tensor<int>(), label_smoothing(2)); }, {"label_smoothing", "0 to 1"});
  check_error([&] { x.narrow(axis<0>, 2, length<2>); }, {"narrow", "position 2", "extent 3"});
  check_error([&] { x.with_slice(axis<0>, -1, Indices()); }, {"with_slice", "position -1", "extent 3"});
  check_error([] { Device::get("TPU"); }, {"TPU", "CPU"});
}

TEST_CASE("tensors that cannot do what is asked") {
  check_error([] { (void)Tensor(ones<2>().requires_grad() - 1).grad(); }, {"grad", "only leaves", "assign"});
  const Triple x;
  const AnyTensor any = x;
  check_error([] { Indices().requires_grad(); }, {"requires_grad", "int32"});
  check_error([&] { gradient(x.sum(), x); }, {"gradient", "requires_grad()"});
  check_error([&] { std::ignore = any.as<int, 2>(); }, {"float32(3)", "int32(2)"});
  check_error([&] { any.assign(Indices()); }, {"assign", "float32(3)", "int32(2)"});
}

TEST_CASE("an index out of range reads 0 and writes nothing") {
  const Triple x{1, 2, 3};
  const Indices indices{-1, 3};
  check_values(x[indices], {3, 0});
  check_values(x.scatter(axis<0>, indices, 9), {1, 2, 9});
  check_values(indices.one_hot(classes<3>), {0, 0, 0, 0, 0, 0});
  check_values(x.narrow(axis<0>, Tensor<int>(2), length<2>), {3, 0});
  check_values(x.cross_entropy(Tensor<int>(3)), {not_a_number});
}

TEST_CASE_FIXTURE(CheckedIndices, "with TINYGRAD_CHECK it throws") {
  const Triple x{1, 2, 3};
  check_values(x[Indices{-3, 2}], {1, 3});
  check_error([&] { x[Indices{0, 3}]; }, {"operator[]", "[-3, 3)"});
  check_error([&] { x.gather(axis<0>, Indices{-4, 0}); }, {"gather", "[-3, 3)"});
  check_error([&] { x.scatter_add(axis<0>, Indices{0, 3}, 1); }, {"scatter_add"});
  check_error([] { Indices{-1, 0}.one_hot(classes<3>); }, {"one_hot", "[0, 3)"});
  check_error([&] { x.narrow(axis<0>, Tensor<int>(2), length<2>); }, {"narrow"});
}

TEST_CASE_FIXTURE(CheckedIndices, "with TINYGRAD_CHECK each replay checks, and one that fails changes nothing") {
  const Triple counts;
  const auto tally = jit([&](const Indices& indices) { counts.assign(counts.scatter_add(axis<0>, indices, 1)); });
  tally({0, 1});
  tally({0, 2});
  check_error([&] { tally({0, 3}); }, {"scatter_add", "[-3, 3)"});
  tally({1, 1});
  check_values(counts, {2, 3, 1});
}

TEST_CASE("with_bucket picks the first size that holds a length") {
  const auto bucket_of = [](std::int64_t count) {
    return with_bucket<4, 8, 32>(count, [](auto size) { return Tensor<float, size>::numel; });
  };
  CHECK(bucket_of(0) == 4);
  CHECK(bucket_of(4) == 4);
  CHECK(bucket_of(5) == 8);
  CHECK(bucket_of(32) == 32);
  check_error([&] { bucket_of(33); }, {"with_bucket", "33", "32"});
  check_error([&] { bucket_of(-1); }, {"with_bucket", "-1"});
}
