// The models that make_files.py writes, and ONNX Runtime's answers.
#pragma once

#include <filesystem>
#include <string>
#include <tinygrad/onnx.hpp>

#include "support/tensors.hpp"

namespace tests {

inline constexpr Tolerance like_the_peer{.relative = 1e-4, .absolute = 1e-5};

inline std::string onnx_file(const std::string& name) {
  return std::filesystem::path(__FILE__).parent_path() / "files" / name;
}

inline tinygrad::nn::OnnxRunner onnx_model(const std::string& name, const tinygrad::nn::OnnxOptions& options = {}) {
  return tinygrad::nn::OnnxRunner(onnx_file(name + ".onnx"), options);
}

struct OnnxCase {
  explicit OnnxCase(const std::string& name, int number = 0)
      : stored(tinygrad::nn::safe_load(onnx_file(name + ".safetensors"))),
        inputs(stored.within(std::to_string(number) + ".in")),
        outputs(stored.within(std::to_string(number) + ".out")) {}

  void check(const tinygrad::nn::OnnxRunner& model, Place place = Place()) const {
    check_same(model(inputs), outputs, like_the_peer, place);
  }

  tinygrad::nn::StateDict stored;
  tinygrad::nn::StateDict inputs;
  tinygrad::nn::StateDict outputs;
};

}  // namespace tests
