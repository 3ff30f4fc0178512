// Programs whose ranks end badly, or look at their share of the host. job.sh says what each should do.
#include <csignal>
#include <cstdio>
#include <exception>
#include <stdexcept>
#include <string>
#include <tinygrad/distributed.hpp>

#include "tinygrad/engine/engine_state.hpp"

using namespace tinygrad;

namespace {

void run(const std::string& scenario) {
  const dist::World world;
  if (scenario == "share") {
    const int threads = detail::engine().devices.host().runtime->target().compute_units;
    std::printf("rank %d: %d threads, %s\n", world.rank(), threads, zeros<1>().device().name().c_str());
    return;
  }
  const auto step = jit([](const Tensor<float, 4>& x) { return dist::all_reduce(x); });
  for (int done = 0; done < 10; ++done) {
    if (step(ones<4>()).sum().item() != 4.0F * static_cast<float>(world.size())) throw std::runtime_error("wrong sum");
    if (done < 3 || world.rank() != 1) continue;
    if (scenario == "leaves") return;
    if (scenario == "killed") std::raise(SIGKILL);
    if (scenario.starts_with("throws")) throw std::runtime_error("the disk is on fire");
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::string scenario = argc > 1 ? argv[1] : "";
  const bool owns_mpi = scenario.ends_with("in_own_mpi");
  if (owns_mpi) MPI_Init(&argc, &argv);
  int status = 0;
  try {
    run(scenario);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    status = 1;
  }
  if (owns_mpi) MPI_Finalize();
  return status;
}
