// These tests run on the GPU that TINYGRAD_DEVICE names, and compare it with the CPU.
#pragma once

#include <doctest/doctest.h>

#include <functional>
#include <vector>

#include "compiler/tuning.hpp"
#include "support/tensors.hpp"
#include "tinygrad/base/element.hpp"
#include "tinygrad/base/shared_library.hpp"
#include "tinygrad/graph/ops/convolution.hpp"
#include "tinygrad/graph/ops/distributions.hpp"
#include "tinygrad/graph/ops/gather.hpp"
#include "tinygrad/graph/ops/neural.hpp"
#include "tinygrad/graph/ops/scan.hpp"

namespace tests {

inline tinygrad::Device cpu() { return tinygrad::Device::get("CPU"); }

inline tinygrad::Device gpu() {
  const tinygrad::Device device = tinygrad::Device::get(tinygrad::detail::engine().settings.device);
  REQUIRE_MESSAGE(device != cpu(), "set TINYGRAD_DEVICE to a GPU");
  return device;
}

inline tinygrad::detail::Target gpu_target() {
  return tinygrad::detail::opened(*tinygrad::detail::placement_of(gpu())).runtime->target();
}

inline bool runs_on_cuda_fake() {
  return gpu().name() == "CUDA" && tinygrad::detail::engine().settings.cuda_library.ends_with("fake_cuda.so");
}

/// Of calls of a symbol of the CUDA fake, or of anything else that its `fake_count` knows.
inline long long count_on_fake(const char* what) {
  using namespace tinygrad::detail;
  const SharedLibrary fake("test", {engine().settings.cuda_library}, "there is no fake");
  return fake.find<long long(const char*)>("fake_count")(what);
}

/// Makes `device` the default until the end of the scope.
class DefaultDevice {
 public:
  explicit DefaultDevice(const tinygrad::Device& device) { tinygrad::Device::set_default(device); }
  DefaultDevice(const DefaultDevice&) = delete;
  DefaultDevice& operator=(const DefaultDevice&) = delete;
  ~DefaultDevice() { tinygrad::Device::set_default(before_); }

 private:
  tinygrad::Device before_ = tinygrad::Device::get_default();
};

/// Whole numbers from -3 to 3, on the default device. Their sums are exact in any order, and in any float type.
inline tinygrad::detail::Var whole_numbers(const tinygrad::detail::Ints& shape,
                                           tinygrad::detail::DType dtype = tinygrad::detail::DType::f32) {
  using namespace tinygrad::detail;
  std::vector<std::byte> bytes(static_cast<std::size_t>(shape.product() * bytes_of(dtype)));
  const auto start = static_cast<u64>(ops::number_of(next_random_key()).bits);
  for (i64 i = 0; i < shape.product(); ++i)
    set_element(bytes.data(), dtype, i, static_cast<double>(scramble(start + static_cast<u64>(i)) % 7) - 3);
  return from_host(dtype, shape, bytes.data());
}

using Vars = tinygrad::detail::Vector<tinygrad::detail::Var>;

inline tinygrad::detail::Var leaf(const tinygrad::detail::Ints& shape,
                                  tinygrad::detail::DType dtype = tinygrad::detail::DType::f32) {
  using namespace tinygrad::detail;
  const Ref<Cell> cell = make_cell(whole_numbers(shape, dtype));
  set_requires_grad(cell, true);
  return read(cell);
}

/// The gradient of each of `sources`, and `y`.
inline Vars with_gradients(const tinygrad::detail::Var& y, const Vars& sources) {
  using namespace tinygrad::detail;
  Vars results =
      gradients_of(ops::sum(y * ops::with_lengths(whole_numbers(y.shape(), y.dtype()), y.lengths())), sources);
  results.push_back(y);
  return results;
}

/// `x` with only `length.value` elements along `axis`. The rest are NaN or, for integers, ones.
inline tinygrad::detail::Var cut_short(const tinygrad::detail::Var& x, int axis,
                                       const tinygrad::detail::Length& length) {
  using namespace tinygrad::detail;
  const Var padding = ops::cast(is_float(x.dtype()) ? Var(tinygrad::detail::not_a_number) : Var(1), x.dtype());
  const Var spoilt = ops::contiguous(ops::where(ops::coordinate(x, axis) < length.value, x, padding));
  tinygrad::detail::realize({spoilt});
  return ops::with_length(spoilt, axis, length);
}

/// Runs `compute` on the CPU, and on the GPU as it is and as if it had one compute unit, which makes small tensors
/// take the tilings of large ones.
inline void check_against_cpu(const std::function<Vars()>& compute, Tolerance tolerance = {},
                              tinygrad::detail::Settings settings = tinygrad::detail::engine().settings,
                              Place place = Place()) {
  using namespace tinygrad;
  const auto results_on = [&](const Device& device) {
    const DefaultDevice chosen(device);
    manual_seed(1);
    const Vars results = compute();
    detail::realize(results);
    std::vector<AnyTensor> tensors;
    for (const detail::Var& result : results) {
      tensors.push_back(detail::tensor_of<AnyTensor>(result));
      CHECK(tensors.back().device() == device);
    }
    return tensors;
  };
  const std::vector<AnyTensor> wanted = results_on(cpu());
  for (const int units : {1, gpu_target().compute_units > 16 ? gpu_target().compute_units : 132}) {
    settings.target = gpu_target();
    settings.target->compute_units = units;
    const Tuning tuning(settings);
    const std::vector<AnyTensor> got = results_on(gpu());
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      INFO("result ", i, ", tiled for ", units, " compute units");
      check_same(got[i], wanted[i], tolerance, place);
    }
  }
}

}  // namespace tests
