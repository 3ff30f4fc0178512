// Comparing tensors with the values they should have. All take `AnyTensor`, so a new shape instantiates nothing.
#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <string>
#include <tinygrad.hpp>
#include <vector>

#include "support/messages.hpp"
#include "tinygrad/base/settings.hpp"

namespace tests {

using Values = std::vector<double>;

inline constexpr float inf = std::numeric_limits<float>::infinity();
inline constexpr double infinite = std::numeric_limits<double>::infinity();  ///< for lists of wanted values
inline constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

/// Converted on the host, so that the kernels under test are those that a program would run.
inline Values values_of(const tinygrad::AnyTensor& x) {
  using namespace tinygrad::detail;
  const Var value = var_of(x);
  const std::shared_ptr<const void> memory = host_view(value);
  Values values;
  const auto read_if_held = [&]<class T>(T /*element*/) {
    const auto* first = static_cast<const T*>(memory.get());
    for (i64 i = 0; dtype_of<T>() == value.dtype() && i < x.numel(); ++i) {
      values.push_back(static_cast<double>(first[i]));
    }
  };
  std::apply([&](auto... elements) { (read_if_held(elements), ...); }, ElementTypes{});
  return values;
}

inline bool runs_on_cpu() { return tinygrad::detail::environment_text("TINYGRAD_DEVICE", "CPU") == "CPU"; }

/// By default none.
struct Tolerance {
  double relative = 0;
  double absolute = 0;

  /// NaN and infinities match only themselves.
  [[nodiscard]] bool admits(double got, double wanted) const {
    if (!std::isfinite(wanted)) return got == wanted || (std::isnan(got) && std::isnan(wanted));
    return std::abs(got - wanted) <= absolute + relative * std::abs(wanted);
  }
};

/// What a few operations on float32 values of about 1 may lose.
inline constexpr Tolerance float_rounding{.relative = 1e-5, .absolute = 1e-6};

/// Where a check was written, for a failure to point at.
struct Place {
  explicit Place(const char* path = __builtin_FILE(), int number = __builtin_LINE()) : file(path), line(number) {}
  const char* file;
  int line;
};

/// Describes the first difference; empty if there is none.
inline std::string difference(const Values& got, const Values& wanted, Tolerance tolerance) {
  if (got.size() != wanted.size()) return std::to_string(got.size()) + " values, not " + std::to_string(wanted.size());
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (tolerance.admits(got[i], wanted[i])) continue;
    return "element " + std::to_string(i) + " is " + doctest::toString(got[i]).c_str() + ", not " +
           doctest::toString(wanted[i]).c_str();
  }
  return "";
}

inline void check_values(const tinygrad::AnyTensor& x, const Values& wanted, Tolerance tolerance = {},
                         Place place = Place()) {
  const std::string found = difference(values_of(x), wanted, tolerance);
  CHECK_MESSAGE(found.empty(), std::string(place.file), ":", place.line, ": ", found);
}

/// Type and shape count too.
inline void check_same(const tinygrad::AnyTensor& x, const tinygrad::AnyTensor& wanted, Tolerance tolerance = {},
                       Place place = Place()) {
  CHECK(std::string(x.dtype_name()) == std::string(wanted.dtype_name()));
  CHECK(x.shape() == wanted.shape());
  check_values(x, values_of(wanted), tolerance, place);
}

inline void check_same(const tinygrad::nn::StateDict& state, const tinygrad::nn::StateDict& wanted,
                       Tolerance tolerance = {}, Place place = Place()) {
  CHECK(state.size() == wanted.size());
  for (const auto& entry : wanted) {
    INFO("tensor ", entry.first);
    check_same(state.at(entry.first), entry.second, tolerance, place);
  }
}

inline void check_error(const std::function<void()>& action, std::initializer_list<std::string> parts) {
  check_throws<tinygrad::Error>(action, parts);
}

/// Makes a step either stay as it is or go through `jit`.
struct Mode {
  bool replays = false;

  [[nodiscard]] std::function<void()> operator()(const std::function<void()>& step) const {
    return replays ? tinygrad::jit(step) : step;
  }
};

inline void with_and_without_jit(const std::function<void(Mode)>& test) {
  for (const bool replays : {false, true}) {
    INFO(std::string(replays ? "with jit" : "without jit"));
    test({replays});
  }
}

}  // namespace tests
