// Which products the matrix units get. Values cannot show that, so this looks at the tilings.
#include "against_cpu.hpp"
#include "support/computation.hpp"

using namespace tinygrad;

namespace {

/// For each product behind `results`, whether it runs on the matrix units.
std::vector<bool> use_of_matrix_units(const std::vector<AnyTensor>& results) {
  using namespace detail;
  Values roots;
  for (const AnyTensor& result : results) roots.push_back(var_of(result).value);
  const CompileOptions options{.target = tests::gpu_target()};
  const Schedule schedule = CompilerInput(roots).schedule(options);
  std::vector<bool> uses;
  for (const Kernel& kernel : schedule.kernels) {
    if (as_matmul(kernel))
      uses.push_back(tiling_by_rules(kernel, options).gpu.blocking.value().units != MatrixUnits::none);
  }
  return uses;
}

bool has_mma() { return tests::gpu_target().matrix_units == detail::MatrixUnits::mma_sync; }

}  // namespace

TEST_CASE("every product of a mixed-precision training step runs on the matrix units") {
  if (!has_mma()) return;
  const nn::Sequential<nn::Linear<64, 128>, nn::GELU, nn::LayerNorm<128>, nn::Linear<128, 64>> net;
  const Tensor x = randn<256, 64>().requires_grad();
  realize(x, nn::get_state_dict(net));
  net(x.cast(dtype<bfloat16>)).cast(dtype<float>).square().mean().backward();
  std::vector<AnyTensor> gradients{x.grad()};
  for (const AnyTensor& parameter : nn::get_parameters(net)) gradients.push_back(parameter.grad());
  CHECK(use_of_matrix_units(gradients) == std::vector(6, true));
}

TEST_CASE("so does every product of narrow attention and of its gradient") {
  const auto attend = [] {
    const Tensor qkv = randn<3, 2, 64, 32>(dtype<half>).realize().requires_grad();
    const Tensor y = qkv.slice(at<0>).scaled_dot_product_attention(qkv.slice(at<1>), qkv.slice(at<2>), causal);
    y.square().sum().backward();
    return std::vector<AnyTensor>{y, qkv.grad()};
  };
  if (has_mma()) CHECK(use_of_matrix_units(attend()) == std::vector(6, true));
  const auto as_vars = [&] {
    const std::vector<AnyTensor> results = attend();
    return tests::Vars{detail::var_of(results[0]), detail::var_of(results[1])};
  };
  tests::check_against_cpu(as_vars, {.relative = 4e-3, .absolute = 2e-2});
}
