// Describes an ONNX model, runs and times it on tensors from files, and exports it as standalone C.
#include <algorithm>
#include <charconv>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <map>
#include <stdexcept>
#include <string>
#include <tinygrad/onnx.hpp>
#include <vector>

#include "../support/command_line.hpp"

using namespace tinygrad;
using Clock = std::chrono::steady_clock;

struct Request {
  std::vector<std::string> files;
  std::string bounds;
  std::string output;
  std::string export_path;
  std::string target = "native";
  double seconds = 1;
};

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

/// From "batch=8,length=256".
std::map<std::string, std::int64_t> bounds_in(std::string_view list) {
  std::map<std::string, std::int64_t> bounds;
  while (!list.empty()) {
    const std::string_view entry = list.substr(0, list.find(','));
    list.remove_prefix(std::min(entry.size() + 1, list.size()));
    const std::size_t sign = entry.rfind('=');
    const char* const end = entry.data() + entry.size();
    const auto read = std::from_chars(entry.data() + sign + 1, end, bounds[std::string(entry.substr(0, sign))]);
    if (sign == std::string_view::npos || read.ec != std::errc() || read.ptr != end)
      throw std::runtime_error("--bounds takes NAME=SIZE, between commas, but got \"" + std::string(entry) + '"');
  }
  return bounds;
}

/// A safetensors file has its own names. An npy file is NAME=FILE, or else stands for the next of the model's inputs.
nn::StateDict read_inputs(const nn::OnnxRunner& model, const std::vector<std::string>& arguments) {
  nn::StateDict inputs;
  const auto add = [&](const std::string& name, const AnyTensor& tensor) {
    if (!inputs.emplace(name, tensor).second) throw std::runtime_error("the input \"" + name + "\" is given twice");
  };
  const std::vector<nn::OnnxValue> wanted = model.inputs();
  for (const std::string& argument : arguments) {
    const auto named =
        std::ranges::find_if(wanted, [&](const auto& input) { return argument.starts_with(input.name + '='); });
    const auto next = std::ranges::find_if(wanted, [&](const auto& input) { return !inputs.contains(input.name); });
    if (named != wanted.end()) {
      add(named->name, load_npy(argument.substr(named->name.size() + 1)));
    } else if (!argument.ends_with(".npy")) {
      for (const auto& [name, tensor] : nn::safe_load(argument)) add(name, tensor);
    } else if (next != wanted.end()) {
      add(next->name, load_npy(argument));
    } else {
      throw std::runtime_error("the model has no input left for " + argument);
    }
  }
  return inputs;
}

void describe(const nn::OnnxRunner& model) {
  for (const nn::OnnxValue& input : model.inputs())
    std::printf("input  %s: %s\n", input.name.c_str(), input.description.c_str());
  for (const nn::OnnxValue& output : model.outputs())
    std::printf("output %s: %s\n", output.name.c_str(), output.description.c_str());
  std::int64_t elements = 0;
  const nn::StateDict state = nn::get_state_dict(model);
  for (const auto& [name, tensor] : state) elements += tensor.numel();
  std::printf("%zu initializers with %jd elements\nopset %jd:", state.size(), elements, model.opset());
  for (const auto& [type, count] : model.operators()) std::printf(" %s x%d", type.c_str(), count);
  std::printf("\n");
}

void say_how_sizes_vary(const nn::OnnxRunner& model) {
  for (const auto& [name, dimension] : model.dimensions()) {
    if (dimension.is_bounded) std::printf("%s: one compilation serves all sizes\n", name.c_str());
    if (!dimension.is_bounded)
      std::printf("%s: each size is planned once, as %s\n", name.c_str(), dimension.reason.c_str());
  }
}

void run(const nn::OnnxRunner& model, const nn::StateDict& inputs, const Request& request, Clock::time_point start) {
  const NoGrad no_grad;
  const auto results = [&] {
    nn::StateDict outputs = model(inputs);
    realize(outputs);
    Device::get_default().synchronize();
    return outputs;
  };
  const nn::StateDict outputs = results();
  std::printf("first result after %.3f s\n", seconds_since(start));
  for (const auto& [name, tensor] : outputs) {
    std::string shape;
    for (const std::int64_t extent : tensor.shape()) shape += (shape.empty() ? "" : ", ") + std::to_string(extent);
    std::printf("result %s: %s(%s)\n", name.c_str(), std::string(tensor.dtype_name()).c_str(), shape.c_str());
  }
  if (!request.output.empty()) nn::safe_save(outputs, request.output);

  std::vector<double> times;
  for (const Clock::time_point began = Clock::now(); seconds_since(began) < request.seconds;) {
    const Clock::time_point before = Clock::now();
    results();
    times.push_back(seconds_since(before) * 1e3);
  }
  std::ranges::sort(times);
  if (!times.empty())
    std::printf("median %.3f ms, least %.3f ms, of %zu runs\n", times[times.size() / 2], times[0], times.size());
}

int serve(const Request& request) {
  const Clock::time_point start = Clock::now();
  const nn::OnnxRunner model(request.files[0], {.bounds = bounds_in(request.bounds)});
  const nn::StateDict inputs = read_inputs(model, {request.files.begin() + 1, request.files.end()});
  if (!request.export_path.empty()) {
    const ExportReport report = export_c(
        model, {.path = request.export_path, .target = request.target, .main = request.bounds.empty(), .prepare = true},
        inputs);
    std::printf("%s.c: %jd kernels, %jd bytes of state, %jd of workspace\n", request.export_path.c_str(),
                report.functions, report.state_bytes, report.workspace_bytes);
  } else if (request.files.size() > 1 || !request.output.empty()) {
    run(model, inputs, request, start);
  } else {
    describe(model);
  }
  say_how_sizes_vary(model);
  return 0;
}

int main(int argc, char** argv) {
  Request request;
  return examples::run_command(
      argc, argv, "Describes an ONNX model, runs and times it on tensors from files, or exports it as a C program.",
      {{"FILE", &request.files, "The model, and then its inputs: FILE.safetensors, FILE.npy or NAME=FILE.npy",
        examples::Needs::to_be_given},
       {"--bounds LIST", &request.bounds, "The largest sizes of named dimensions, such as batch=8,length=256"},
       {"--output FILE", &request.output, "Saves the results as safetensors"},
       {"--seconds S", &request.seconds, "How long to time it"},
       {"--export PATH", &request.export_path,
        "Writes PATH.c, PATH.h and PATH.safetensors, for the inputs' shapes or the file's"},
       {"--target NAME", &request.target, "The processor to export for"}},
      [&] { return serve(request); });
}
