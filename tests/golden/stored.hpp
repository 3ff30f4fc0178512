// What make.py has stored: the inputs, and PyTorch's results by topic and expression.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <tinygrad.hpp>

namespace tests::golden {

/// The parts of each result, by the text of its C++ expression.
using Cases = std::map<std::string, tinygrad::nn::StateDict>;

struct Stored {
  tinygrad::nn::StateDict inputs;
  std::map<std::string, Cases> topics;
};

inline std::filesystem::path folder() { return std::filesystem::path(__FILE__).parent_path(); }

inline Stored read_stored() {
  Stored all;
  for (const auto& [name, tensor] : tinygrad::nn::safe_load(folder() / "values.safetensors")) {
    const std::size_t first = name.find('#');
    const std::size_t last = name.rfind('#');
    if (first == std::string::npos) {
      all.inputs.emplace(name, tensor);
    } else {
      Cases& cases = all.topics[name.substr(0, first)];
      cases[name.substr(first + 1, last - first - 1)].emplace(name.substr(last + 1), tensor);
    }
  }
  return all;
}

inline const Stored& stored() {
  static const Stored all = read_stored();
  return all;
}

/// The operands of the cases, which inputs.py describes.
struct Inputs {
  template <std::int64_t... Dims>
  using Floats = tinygrad::Tensor<float, Dims...>;

  /// A tensor of this object's own, so that no test changes another's.
  tinygrad::AnyTensor input(const std::string& name) {
    tinygrad::AnyTensor copy = tinygrad::nn::clone(stored().inputs.at(name));
    if (copy.dtype_name() == "float32") leaves.emplace(name, copy.requires_grad());
    return copy;
  }

  tinygrad::nn::StateDict leaves;

  Floats<3, 4> x = input("x").as<float, 3, 4>();
  Floats<3, 4> y = input("y").as<float, 3, 4>();
  Floats<4> row = input("row").as<float, 4>();
  Floats<2, 3, 4> cube = input("cube").as<float, 2, 3, 4>();
  Floats<2, 4, 5, 6> image = input("image").as<float, 2, 4, 5, 6>();
  Floats<1, 2, 5, 6> planes = input("planes").as<float, 1, 2, 5, 6>();
  Floats<1, 2, 3, 4, 4> volume = input("volume").as<float, 1, 2, 3, 4, 4>();

  Floats<3, 4> ties = input("ties").as<float, 3, 4>();
  Floats<3, 4> steps = input("steps").as<float, 3, 4>();
  Floats<3, 4> special = input("special").as<float, 3, 4>();
  Floats<2, 3, 4> faint = input("faint").as<float, 2, 3, 4>();

  Floats<4, 6> kinks = input("kinks").as<float, 4, 6>();
  Floats<4, 6> unit = input("unit").as<float, 4, 6>();
  Floats<4, 6> positive = input("positive").as<float, 4, 6>();

  tinygrad::Tensor<int, 3, 4> whole = input("whole").as<int, 3, 4>();
  tinygrad::Tensor<int, 3, 4> divisors = input("divisors").as<int, 3, 4>();
  tinygrad::Tensor<int, 3, 4> counts = input("counts").as<int, 3, 4>();
  tinygrad::Tensor<bool, 3, 4> flags = input("flags").as<bool, 3, 4>();
  tinygrad::Tensor<std::int64_t, 2, 3> positions = input("positions").as<std::int64_t, 2, 3>();
  tinygrad::Tensor<std::int64_t, 2, 3> distinct = input("distinct").as<std::int64_t, 2, 3>();
  Floats<2, 3> updates = input("updates").as<float, 2, 3>();

  Floats<4, 2, 2, 3> filters = input("filters").as<float, 4, 2, 2, 3>();
  tinygrad::Tensor<bool, 5, 3> mask = input("mask").as<bool, 5, 3>();
  tinygrad::Tensor<std::int64_t, 2, 4> labels = input("labels").as<std::int64_t, 2, 4>();
  Floats<3> class_weights = input("class_weights").as<float, 3>();
  Floats<2, 3, 4> soft = input("soft").as<float, 2, 3, 4>();

  Floats<2, 4, 7, 2> flat_grid = input("flat_grid").as<float, 2, 4, 7, 2>();
  Floats<1, 3, 2, 4, 3> deep_grid = input("deep_grid").as<float, 1, 3, 2, 4, 3>();
};

}  // namespace tests::golden
