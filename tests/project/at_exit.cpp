// Builds and launches a new kernel after main has returned and LLVM has shut down, then exits with idle workers.
#include <cstdlib>
#include <string>
#include <vector>

#include "runtime/kernels.hpp"

namespace {

tests::CpuDevice* device = nullptr;  // never destroyed, like the engine's

void require_fill_with(const std::string& number) {
  const tests::Binary fill = tests::build(*device, tests::kernel("x[task] = " + number + ";"));
  if (tests::apply(*device, fill, std::vector<float>(100)) != std::vector(100, std::stof(number))) std::abort();
}

}  // namespace

int main() {
  std::atexit([] { require_fill_with("2"); });
  device = new tests::CpuDevice(tests::settings_for(""));
  require_fill_with("1");
}
