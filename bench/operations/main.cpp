// Times each public operation alone, and then with its gradient, under jit. Each line of output is a JSON object.
#include <iomanip>
#include <iostream>
#include <string>
#include <tinygrad.hpp>

#include "../support/command_line.hpp"
#include "../support/measure.hpp"
#include "cases.hpp"
#include "tinygrad/graph/ops/reduce.hpp"

namespace {

using bench::Case;
using bench::Tensors;
using tinygrad::AnyTensor;
namespace detail = tinygrad::detail;

/// What `jit` does, for tensors without types.
double replay_ms(const std::function<Tensors(const Tensors&)>& step, const Tensors& arguments, double seconds) {
  const auto cells_of = [](const Tensors& tensors) {
    detail::Cells cells;
    for (const AnyTensor& each : tensors) cells.push_back(detail::cell_of(each));
    return cells;
  };
  const detail::TracedCall traced = [&](const detail::Cells& stand_ins) {
    Tensors given;
    for (const auto& cell : stand_ins) given.push_back(detail::typed::Access::handle<AnyTensor>(cell));
    return cells_of(step(given));
  };
  const auto recordings = detail::make_recording_cache();
  const detail::Cells cells = cells_of(arguments);
  const auto replay = [&] { detail::call_recorded(*recordings, cells, traced); };
  return bench::measure(replay, replay, seconds).median_ms;
}

/// The first result and its gradients. The last of `given` is the gradient that comes from above.
Tensors with_gradients(const Case& timed, const Tensors& given) {
  Tensors results{timed.results(given).front()};
  detail::Vector<detail::Var> sources;
  for (const AnyTensor& operand : given) {
    if (operand.tracks_grad()) sources.push_back(detail::var_of(operand));
  }
  const detail::Var weighted = detail::var_of(results[0]) * detail::var_of(given.back());
  for (const detail::Var& each : detail::gradients_of(detail::ops::sum(weighted), sources))
    results.push_back(detail::tensor_of<AnyTensor>(each));
  return results;
}

void time_and_print(const Case& timed, double seconds) {
  const tinygrad::Training training;
  const AnyTensor first = timed.results(timed.operands).front();
  const detail::Var result = detail::var_of(first);
  const auto print = [&](const char* pass, double ms) {
    std::cout << R"({"expression": )" << std::quoted(timed.expression) << R"(, "size": )" << std::quoted(timed.size)
              << R"(, "pass": )" << std::quoted(pass) << R"(, "elements": )" << first.numel() << R"(, "ms": )" << ms
              << "}\n";
  };
  {
    const tinygrad::NoGrad no_grad;
    print("forward", replay_ms(timed.results, timed.operands, seconds));
  }
  if (!first.tracks_grad()) return;
  Tensors arguments = timed.operands;
  const auto from_above =
      detail::tensor_of<AnyTensor>(detail::ops::contiguous(detail::ops::full_like(result, 0.5, result.dtype())));
  tinygrad::realize(Tensors{from_above});
  arguments.push_back(from_above);
  print("gradient", replay_ms([&](const Tensors& given) { return with_gradients(timed, given); }, arguments, seconds));
}

}  // namespace

int main(int argc, char** argv) {
  CLI::App command_line("Times each operation, and its gradient, in this library alone.");
  std::string pattern;
  std::string size;
  double seconds = 0.02;
  command_line.add_option("pattern", pattern, "only the expressions that hold this text");
  command_line.add_option("--size", size, "only this size")->check(CLI::IsMember({"small", "odd", "large"}));
  command_line.add_option("--seconds", seconds, "how long to measure each")->capture_default_str();
  return bench::run(command_line, argc, argv, [&] {
    bench::Cases cases;
    bench::add_elementwise(cases);
    bench::add_along_axes(cases);
    bench::add_products(cases);
    bench::add_numerical(cases);
    for (const Case& each : cases) {
      if (each.expression.find(pattern) != std::string::npos && (size.empty() || size == each.size))
        time_and_print(each, seconds);
    }
  });
}
