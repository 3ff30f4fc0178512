// Operations against PyTorch: type, shape and values.
#include <doctest/doctest.h>

#include <cstdint>
#include <string>
#include <tinygrad.hpp>
#include <vector>

#include "golden/golden.hpp"

using namespace tinygrad;
using namespace tests;

TEST_CASE_FIXTURE(Inputs, "spreads and norms") {
  check_golden("std_mean", cube.std_mean(axis<0, 2>));
  check_golden("var_mean", cube.var_mean(axis<1>, correction<0>, keepdim));
  check_golden("norm", cube.norm());
  std::vector<AnyTensor> norms;
  for (const float order : {0.F, 1.F, 3.F, 0.5F, -2.F, inf, -inf}) norms.emplace_back(x.norm(order, axis<1>));
  check_golden_list("norms", norms);
  check_golden("normalize", cube.normalize());
  check_golden("normalize_with_options", x.normalize(1, 2.5, axis<0>));
}

TEST_CASE_FIXTURE(Inputs, "running extremes and sums") {
  check_golden("cummax", special.cummax(axis<1>));
  check_golden("cummin", special.cummin(axis<1>));
  check_golden("cummax_of_integers", whole.cummax());
  check_golden("logcumsumexp", cube.logcumsumexp(axis<1>));
  check_golden("logcumsumexp_of_special", special.logcumsumexp(axis<1>));
}

TEST_CASE_FIXTURE(Inputs, "closeness") {
  check_golden("isclose", special.isclose(special.round() + 0.01, 0.004, 0.001));
  CHECK(x.allclose(x * 1.000001));
  CHECK_FALSE(x.allclose(x * 1.0001));
  CHECK_FALSE(special.allclose(special));
}

TEST_CASE_FIXTURE(Inputs, "movements") {
  const Tensor row = x.slice(at<0>);
  check_golden("unfold", image.slice(at<0>, at<0>).unfold(axis<1>, length<3>, stride<2>));
  check_golden("unfold_first_axis", cube.unfold(axis<0>, length<2>));
  check_golden("unflatten", cube.unflatten(axis<-1>, shape<-1, 2>));
  check_golden("repeat_interleave", x.repeat_interleave(repeats<2>, axis<0>));
  check_golden("repeat_interleave_flat", whole.repeat_interleave(repeats<3>));
  check_golden_list("diag", {row.diag(), row.diag(diagonal<2>), row.diag(diagonal<-1>), x.diag(diagonal<1>),
                             x.diag(diagonal<-2>), x.diag(diagonal<5>)});
  check_golden_list(
      "diagonal", {cube.diagonal(), cube.diagonal(diagonal<1>, axis<2, 0>), cube.diagonal(diagonal<-1>, axis<-2, -1>)});
  check_golden("meshgrid", meshgrid(row, x.slice(all, at<1>), cube.slice(all, at<0>, at<0>)));
}

TEST_CASE_FIXTURE(Inputs, "scatter_reduce") {
  const Tensor positions = golden().at("positions").as<std::int64_t, 2, 3>();
  const auto every_mode = [&](const auto& base) -> std::vector<AnyTensor> {
    const Tensor source = base.flip(axis<0>);
    const auto by = [&](auto... options) { return base.scatter_reduce(axis<1>, positions, source, options...); };
    using namespace reduction;
    return {by(sum),
            by(mean),
            by(prod),
            by(max),
            by(min),
            by(sum, exclude_self),
            by(mean, exclude_self),
            by(prod, exclude_self),
            by(max, exclude_self),
            by(min, exclude_self)};
  };
  check_golden_list("scatter_reduce", every_mode(x));
  check_golden_list("scatter_reduce_integers", every_mode(whole));
}

TEST_CASE_FIXTURE(Inputs, "pools") {
  const Tensor planes = image.slice(range<0, 1>, range<0, 2>);
  const Tensor rows = image.slice(at<0>);
  check_golden_list("adaptive", {planes.adaptive_avg_pool2d(shape<1, 1>), planes.adaptive_avg_pool2d(shape<3, 4>),
                                 planes.adaptive_avg_pool2d(shape<7, 2>)});
  check_golden_list("max_pool1d", {cube.max_pool1d(), rows.max_pool1d(padding<1>, dilation<3>, ceil_mode)});
  check_golden_list("avg_pool1d", {cube.avg_pool1d(), rows.avg_pool1d(kernel<3>, stride<2>, padding<1>, ceil_mode)});
  check_golden("max_pool3d", volume.max_pool2d(kernel<2, 2, 3>, stride<1>));
}

TEST_CASE_FIXTURE(Inputs, "einsum with an ellipsis or an implicit result") {
  check_golden_list("einsum", {
                                  einsum<"...ij,kj->...ik">(cube, x),
                                  einsum<"...j,...j">(cube, x),
                                  einsum<"kj,ij">(x, cube.slice(at<0>, range<0, 2>)),
                                  einsum<"b...a">(image.slice(all, range<0, 2>, range<0, 2>)),
                                  einsum<"ii">(x.slice(all, range<0, 3>)),
                                  einsum<"i...,i...->...">(cube, cube.slice(all, range<0, 1>)),
                              });
}

TEST_CASE_FIXTURE(Inputs, "grouped-query attention") {
  const Tensor keys = image.slice(all, range<0, 2>, range<0, 3>);
  const Tensor values = image.slice(all, range<2>, range<2>);
  const Tensor mask = golden().at("mask").as<bool, 5, 3>();
  check_golden_list(
      "grouped_attention",
      {image.scaled_dot_product_attention(keys, values, causal), image.scaled_dot_product_attention(keys, values, mask),
       image.scaled_dot_product_attention(keys.slice(all, range<0, 1>), values.slice(all, range<0, 1>))});
}

TEST_CASE_FIXTURE(Inputs, "losses with their options") {
  const Tensor labels = golden().at("labels").as<std::int64_t, 2, 4>();
  const Tensor weights = golden().at("class_weights").as<float, 3>();
  const Tensor soft = golden().at("soft").as<float, 2, 3, 4>();
  const label_smoothing smoothing(0.2);
  const auto losses = [&](auto how) -> std::vector<AnyTensor> {
    return {cube.cross_entropy(labels, weights, how),
            cube.transpose().sparse_categorical_crossentropy(labels, smoothing, how),
            cube.cross_entropy(labels, how, smoothing, weights),
            cube.cross_entropy(soft, weights, smoothing, how),
            cube.nll_loss(labels, weights, how),
            cube.mse_loss(soft, how),
            cube.l1_loss(soft, how),
            soft.binary_crossentropy(soft.flip(axis<0>), x.abs(), how),
            (cube * 30).binary_crossentropy_logits(soft, how)};
  };
  check_golden_list("losses_mean", losses(reduction::mean));
  check_golden_list("losses_sum", losses(reduction::sum));
  check_golden_list("losses_none", losses(reduction::none));
}

TEST_CASE_FIXTURE(Inputs, "narrow floats are computed in float32 and rounded once") {
  const auto results = [&](auto type) -> std::vector<AnyTensor> {
    const Tensor narrow = image.slice(at<0>, at<0>).cast(type);
    return {narrow,
            narrow * 0.1,
            narrow.sum(axis<1>),
            narrow.var(axis<0>),
            narrow.cumsum(axis<1>),
            narrow.softmax(),
            narrow.matmul(narrow.transpose()),
            narrow.gelu(),
            narrow.layernorm()};
  };
  // One unit in the last place, as a float32 result that differs slightly may round the other way.
  check_golden_list("half", results(dtype<half>), {.relative = 0x1p-10});
  check_golden_list("bfloat16", results(dtype<bfloat16>), {.relative = 0x1p-7});
}
