// Our side of `bench/run peer` and `gpu`: times the workloads that peer_torch.py has too.
#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <exception>
#include <map>
#include <sstream>
#include <stdexcept>
#include <string>
#include <tinygrad.hpp>
#include <vector>

#include "support/workload.hpp"

using namespace tinygrad;
using bench::Step;

namespace {

struct Options {
  bool profiles = false;
  double seconds = 1.5;
};

void report(const std::string& name, const bench::Workload& workload, const Options& options) {
  const Device device = Device::get_default();
  const Step step = [&] {
    workload.step();
    device.synchronize();
  };
  std::int64_t first_compiles = 0;
  const Step first_step = [&] {
    (workload.first_request ? workload.first_request : workload.step)();
    device.synchronize();
    first_compiles = counters().compiles;
  };
  device.synchronize();
  reset_counters();
  const bench::Timing timing = bench::measure(first_step, step, options.seconds);
  const std::int64_t later_compiles = counters().compiles - first_compiles;
  reset_counters();
  step();
  const std::int64_t kernels = counters().kernels;
  if (kernels == 0) throw std::runtime_error("a step runs no kernel, so its time means nothing");
  if (options.profiles) {
    const Profile profile;
    step();
    std::fputs(profile.table().c_str(), stdout);
  }
  std::printf(R"({"workload": "%s", "ms": %.6g, "min_ms": %.6g, "first_step_s": %.4f, "peak_rss_mb": %ld, )",
              name.c_str(), timing.median_ms, timing.best_ms, timing.first_step_seconds, timing.peak_rss_mb);
  std::printf(R"("kernels": %)" PRId64 R"(, "first_compiles": %)" PRId64 R"(, "later_compiles": %)" PRId64 ", ",
              kernels, first_compiles, later_compiles);
  std::printf("\"flops\": %.0f, \"bytes\": %.0f}\n", workload.flops, workload.bytes);
}

/// The JSON line gets the start of the message, without what would need escaping.
void report_failure(const std::string& name, const std::string& message) {
  std::fprintf(stderr, "error: %s: %s\n", name.c_str(), message.c_str());
  std::string summary = message.substr(0, std::min<std::size_t>(message.find('\n'), 200));
  std::erase_if(summary, [](char letter) { return letter < ' ' || letter > '~' || letter == '"' || letter == '\\'; });
  std::printf("{\"workload\": \"%s\", \"error\": \"%s\"}\n", name.c_str(), summary.c_str());
}

/// Removes the options that it understands.
Options take_options(std::vector<std::string>& arguments) {
  Options options{.profiles = std::erase(arguments, "--profile") > 0};
  bench::replays = std::erase(arguments, "--without-jit") == 0;
  const auto option = std::find(arguments.begin(), arguments.end(), "--seconds");
  if (arguments.end() - option >= 2) {
    std::istringstream number(option[1]);
    if (number >> options.seconds && number.eof()) arguments.erase(option, option + 2);
  }
  return options;
}

constexpr const char* usage = R"(Times workloads on TINYGRAD_DEVICE, and prints a line of JSON for each.
Usage: bench/run workloads NAME... [--seconds S] [--profile] [--without-jit]
       bench/run workloads --list | --list-bfloat16 | --list-sequences | --list-large

  --seconds S        How long to measure each workload (default: 1.5)
  --profile          First print the kernels of one step
  --without-jit      Build and realize each step anew, in place of replaying it
  --list             Print the names of the usual workloads
  --list-bfloat16    Print the names of the workloads in mixed precision
  --list-sequences   Print the names of the workloads on sequences
  --list-large       Print the names of the workloads that are sized for a GPU
)";

int run(std::vector<std::string> arguments) {
  if (std::erase(arguments, "--help") + std::erase(arguments, "-h") > 0) {
    std::fputs(usage, stdout);
    return 0;
  }
  const std::map<std::string, bench::Workloads> lists{{"--list", bench::usual_workloads()},
                                                      {"--list-bfloat16", bench::mixed_workloads()},
                                                      {"--list-sequences", bench::sequence_workloads()},
                                                      {"--list-large", bench::large_workloads()}};
  if (arguments.size() == 1 && lists.contains(arguments[0])) {
    for (const auto& [name, make] : lists.at(arguments[0])) std::puts(name.c_str());
    return 0;
  }
  bench::Workloads workloads;
  for (const auto& [option, list] : lists) workloads.insert(list.begin(), list.end());
  const Options options = take_options(arguments);
  const auto is_known = [&](const std::string& name) { return workloads.contains(name); };
  if (arguments.empty() || !std::all_of(arguments.begin(), arguments.end(), is_known)) {
    std::fputs(usage, stderr);
    return 2;
  }
  int status = 0;
  for (const std::string& name : arguments) {
    try {
      report(name, workloads.at(name)(), options);
    } catch (const std::exception& error) {
      report_failure(name, error.what());
      status = 1;
    }
    std::fflush(stdout);
  }
  return status;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
