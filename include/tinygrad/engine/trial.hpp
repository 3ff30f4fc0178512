// Runs versions of one kernel on made-up data, to compare their results and their times.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <string>
#include <utility>

#include "tinygrad/base/element.hpp"
#include "tinygrad/compiler/program/isolated_kernel.hpp"
#include "tinygrad/engine/running/transfer.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

class Trial {
 public:
  /// `standard` is the version that the others must agree with.
  Trial(const OpenDevice& device, const IsolatedKernel& isolated, const LoadedKernel& standard)
      : device_(device), isolated_(isolated) {
    for (const Node argument : isolated.arguments) {
      const GeneratedKernel::Argument& described = standard.generated->arguments[buffer_id(argument)];
      buffers_.push_back(made_up(argument, described.role == GeneratedKernel::Role::numbers));
      originals_.push_back(described.is_written ? copy_of(*buffers_.back(), device) : Ref<Buffer>());
    }
    run_once(standard);
    for (int i = 0; i < buffers_.size(); ++i) wanted_.push_back(originals_[i] ? contents(i) : Bytes{});
  }

  /// Floats may differ as sums in another order do. All else must be equal.
  bool agrees(const LoadedKernel& version) {
    run_once(version);
    for (int i = 0; i < buffers_.size(); ++i) {
      if (originals_[i] && !are_close(contents(i), wanted_[i], isolated_.arguments[i].dtype())) return false;
    }
    return true;
  }

  /// The best time of each version, over turns that spread a slow spell across them all.
  Vector<double> race(const Vector<const LoadedKernel*>& versions, int turns) {
    Vector<double> best(versions.size(), infinity);
    for (int turn = 0; turn < turns; ++turn) {
      for (int i = 0; i < versions.size(); ++i) best[i] = std::min(best[i], run_once(*versions[i]));
    }
    return best;
  }

 private:
  using Bytes = std::string;

  /// Floats lie in [0.5, 1.5), where most functions are defined; integers are small enough to be indices.
  [[nodiscard]] Ref<Buffer> made_up(Node argument, bool holds_numbers) const {
    const DType dtype = argument.dtype();
    Bytes bytes(static_cast<std::size_t>(buffer_bytes(argument)), '\0');
    for (i64 i = 0; i < buffer_elements(argument); ++i) {
      const u64 bits = scramble(static_cast<u64>(i * 64 + buffer_id(argument)));
      const double value =
          is_float(dtype) ? 0.5 + static_cast<double>(bits % 1024) / 1024 : static_cast<double>(bits % 4);
      set_element(bytes.data(), dtype, i, holds_numbers ? Number(std::bit_cast<std::uint32_t>(0.75F)) : value);
    }
    return uploaded(device_, bytes.data(), buffer_bytes(argument));
  }

  static double tolerance_for(DType dtype) {
    switch (dtype) {
      case DType::f64: return 1e-11;
      case DType::f32: return 2e-5;
      case DType::f16: return 2e-3;
      default: return 2e-2;
    }
  }

  static bool are_close(const Bytes& got, const Bytes& wanted, DType dtype) {
    if (got == wanted || !is_float(dtype)) return got == wanted;
    const double tolerance = tolerance_for(dtype);
    const i64 count = static_cast<i64>(got.size()) / bytes_of(dtype);
    double typical = 0;
    for (i64 i = 0; i < count; ++i) {
      const Number element = element_at(wanted.data(), dtype, i);
      typical += is_finite(element) ? std::abs(element.real()) / static_cast<double>(count) : 0;
    }
    for (i64 i = 0; i < count; ++i) {
      const Number a = element_at(got.data(), dtype, i);
      const Number b = element_at(wanted.data(), dtype, i);
      if (a.bits == b.bits || (a.is_nan() && b.is_nan())) continue;
      if (!is_finite(a) || !is_finite(b) || std::abs(a.real() - b.real()) > tolerance * (std::abs(b.real()) + typical))
        return false;
    }
    return true;
  }

  [[nodiscard]] Bytes contents(int argument) const {
    Bytes bytes(static_cast<std::size_t>(buffers_[argument]->bytes()), '\0');
    device_.runtime->download(bytes.data(), buffers_[argument]->address(), bytes.size());
    return bytes;
  }

  /// Starts from the same data each time, and returns seconds.
  double run_once(const LoadedKernel& version) {
    Device& device = *device_.runtime;
    const GeneratedKernel::Argument* const needs = version.generated->workspace();
    const Ref<Buffer> workspace = new_buffer(device_, needs != nullptr ? needs->bytes : 0);
    Vector<Address> arguments;
    for (int i = 0; i < buffers_.size(); ++i) {
      arguments.push_back(buffers_[i]->address());
      if (originals_[i])
        device.copy(arguments[i], originals_[i]->address(), static_cast<std::size_t>(buffers_[i]->bytes()));
    }
    if (needs != nullptr) arguments.push_back(workspace->address());
    const bool is_packed_once = isolated_.kernel.packs_b_apart() && needs != nullptr;
    Vector<Launch> launches;
    if (is_packed_once) version.append_launches(launches, CallKind::pack_weights, arguments);
    for (const Launch& packing : std::exchange(launches, {})) device.launch(packing);
    version.append_launches(launches, is_packed_once ? CallKind::multiply_packed : CallKind::whole_kernel, arguments);
    return device.time(launches);
  }

  const OpenDevice& device_;
  const IsolatedKernel& isolated_;
  Bindings buffers_;
  Bindings originals_;  ///< of those that are written
  Vector<Bytes> wanted_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
