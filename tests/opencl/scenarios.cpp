// What needs a process of its own. The argument names one scenario; an `Error` is printed.
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "opencl/kernels.hpp"

namespace {

tests::OpenClDevice* device = nullptr;  // never destroyed, like the engine's

/// Leaves its launch in flight.
void start(const tests::Source& source) {
  const tests::Floats x(*device, std::vector<float>(tests::group_size));
  const tests::Floats y(*device, std::vector<float>(tests::group_size));
  tests::launch(*device, tests::build(*device, source), x.at(0), y.at(0));
}

void compile_during_exit() {
  try {
    start(tests::kernel("y[i] = 2;"));
  } catch (const tinygrad::Error& error) {
    std::puts(error.what());
  }
}

}  // namespace

int main(int count, char** arguments) try {
  const std::string_view scenario = count == 2 ? arguments[1] : "";
  if (scenario == "late") std::atexit(compile_during_exit);
  const tests::Settings settings = tinygrad::detail::settings_from_environment();
  device = new tests::OpenClDevice(0, settings);
  start(tests::reversal(scenario == "race" ? "" : "barrier(CLK_LOCAL_MEM_FENCE);"));
  if (scenario == "exit") start(tests::kernel(R"(if (i == 0) printf("the kernel ran\n");)"));
  if (scenario == "race") tests::OpenClDevice(0, settings).wait();  // a later context must not erase the report
} catch (const tinygrad::Error& error) {
  std::puts(error.what());
  return 1;
}
