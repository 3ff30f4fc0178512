// What is wrong with a file or an input is named.
#include <doctest/doctest.h>

#include <filesystem>
#include <string>

#include "cases.hpp"
#include "support/sandbox.hpp"

namespace onnx_refusing_tests {
namespace {

using namespace tinygrad;
using namespace tests;

TEST_CASE("onnx: one error lists all that is not supported") {
  check_error([] { onnx_model("unsupported"); },
              {"unsupported.onnx", "the operator Det", "the operator com.example.Magic", "the attribute leak of Relu",
               "the attribute mode of DepthToSpace as \"sideways\"", "the attribute axes of Squeeze in opset 13",
               "the type string", "the type complex64"});
}

TEST_CASE("onnx: cycles and absurd sizes are refused") {
  check_error([] { onnx_model("cycle"); }, {"cycle.onnx", "a cycle through the value"});
  check_error([] { onnx_model("recursive"); }, {"recursive.onnx", "call themselves"});
  check_error([] { onnx_model("absurd")({{"x", ones<1>()}}); }, {"absurd.onnx", "Expand", "the limit is 2^36"});
}

TEST_CASE("onnx: a file that is cut off, or of another kind, is refused") {
  const TemporaryFolder folder;
  const std::string whole = read_file(onnx_file("classifier.onnx"));
  for (std::size_t size = 0; size < whole.size(); size += size + 40 < whole.size() ? 37 : 1) {
    write_file(folder / "cut.onnx", whole.substr(0, size));
    check_error([&] { nn::OnnxRunner(folder / "cut.onnx"); }, {"cut.onnx"});
  }
  check_error([] { nn::OnnxRunner(onnx_file("classifier.safetensors")); }, {"not an ONNX model"});
  check_error([&] { nn::OnnxRunner(folder / "missing.onnx"); }, {"missing.onnx"});
}

TEST_CASE("onnx: external data comes only from files beside the model") {
  const TemporaryFolder folder;
  const std::string path = folder / "models/external.onnx";
  const auto load = [&] { nn::OnnxRunner{path}; };
  std::string model = read_file(onnx_file("external.onnx"));
  const std::string data = read_file(onnx_file("external.data"));
  write_file(path, model);
  check_error(load, {"external.data", "missing"});
  write_file(folder / "models/external.data", data.substr(1));
  check_error(load, {"external.data", "cut off"});

  write_file(folder / "outer.data", data);
  std::filesystem::remove(folder / "models/external.data");
  std::filesystem::create_symlink(folder / "outer.data", folder / "models/external.data");
  check_error(load, {"not a file beside the model"});
  write_file(path, model.replace(model.find("external.data"), 13, "../outer.data"));
  check_error(load, {"../outer.data", "not a file beside the model"});

  // Without a location, a model in the current folder leaves an empty path.
  for (std::size_t key = 0; (key = model.find("location")) != std::string::npos;) model[key] = 'v';
  write_file(path, model);
  const std::filesystem::path before = std::filesystem::current_path();
  std::filesystem::current_path(folder / "models");
  check_error([] { nn::OnnxRunner{"external.onnx"}; }, {"not a file beside the model"});
  std::filesystem::current_path(before);
}

TEST_CASE("onnx: a wrong input is named, with what is wanted") {
  const nn::OnnxRunner model = onnx_model("encoder_dynamo", {.bounds = {{"batch", 4}, {"length", 12}}});
  const auto call = [&](const AnyTensor& tokens, const std::string& other = "mask") {
    return [&, tokens, other] { model({{"tokens", tokens}, {other, Tensor<bool, 2, 5>()}}); };
  };
  const std::string wanted = "int64(batch <= 4, length <= 12)";
  check_error(call(Tensor<int, 2, 5>()), {"\"tokens\"", wanted, "got int32(2, 5)"});
  check_error(call(Tensor<std::int64_t, 5>()), {"\"tokens\"", wanted});
  check_error(call(Tensor<std::int64_t, 2, 13>()), {"\"tokens\"", wanted, "(2, 13)"});
  check_error(call(Tensor<std::int64_t, 2, 5>(), "masks"), {"no input \"masks\"", "\"mask\": bool(batch"});
  check_error(call(Tensor<std::int64_t, 2, 6>()), {"encoder_dynamo.onnx"});
  check_error(call(Tensor<std::int64_t, 2, 5>() + 20), {"Gather", "an index lies outside axis 0 of shape (20, 16)"});
  check_error([&] { model({}); }, {"needs the input \"tokens\"", wanted});
  CHECK(model.dimensions().at("length").is_bounded);
  check_error([] { onnx_model("encoder_dynamo", {.bounds = {{"rows", 4}}}); }, {"no dimension \"rows\"", "batch"});
  check_error([] { onnx_model("encoder_dynamo", {.bounds = {{"batch", 0}}}); }, {"\"batch\"", "at least 1"});
}

}  // namespace
}  // namespace onnx_refusing_tests
