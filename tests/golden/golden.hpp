// PyTorch's inputs and results, under the names that make.py gave them.
#pragma once

#include <filesystem>
#include <string>
#include <tinygrad.hpp>
#include <tuple>
#include <vector>

#include "support/tensors.hpp"

namespace tests {

inline const tinygrad::nn::StateDict& golden() {
  static const auto values =
      tinygrad::nn::safe_load(std::filesystem::path(__FILE__).replace_filename("values.safetensors"));
  return values;
}

/// The tensors whose names start with `prefix` and a dot, without that.
inline tinygrad::nn::StateDict golden_state(const std::string& prefix) {
  tinygrad::nn::StateDict state;
  for (const auto& [name, tensor] : golden()) {
    if (name.starts_with(prefix + ".")) state.emplace(name.substr(prefix.size() + 1), tensor);
  }
  return state;
}

inline void check_golden(const std::string& name, const tinygrad::AnyTensor& x, Tolerance tolerance = float_rounding) {
  INFO(name);
  check_same(x, golden().at(name), tolerance);
}

inline void check_golden_list(const std::string& name, const std::vector<tinygrad::AnyTensor>& results,
                              Tolerance tolerance = float_rounding) {
  int position = 0;
  for (const tinygrad::AnyTensor& x : results) check_golden(name + "." + std::to_string(position++), x, tolerance);
  CHECK_FALSE(golden().contains(name + "." + std::to_string(position)));
}

template <class... Results>
void check_golden(const std::string& name, const std::tuple<Results...>& results) {
  std::apply([&](const Results&... each) { check_golden_list(name, {each...}); }, results);
}

struct Inputs {
  tinygrad::Tensor<float, 3, 4> x = golden().at("x").as<float, 3, 4>();
  tinygrad::Tensor<float, 2, 3, 4> cube = golden().at("cube").as<float, 2, 3, 4>();
  tinygrad::Tensor<float, 2, 4, 5, 6> image = golden().at("image").as<float, 2, 4, 5, 6>();
  tinygrad::Tensor<float, 1, 2, 3, 4, 4> volume = golden().at("volume").as<float, 1, 2, 3, 4, 4>();
  tinygrad::Tensor<float, 3, 4> special = golden().at("special").as<float, 3, 4>();  ///< ties, infinities and a NaN
  tinygrad::Tensor<int, 3, 4> whole = golden().at("whole").as<int, 3, 4>();
};

}  // namespace tests
