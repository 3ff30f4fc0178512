// TINYGRAD_BEAM: looks for a faster tiling by timing the neighbours of the best few so far.
#pragma once

#include <string>
#include <utility>

#include "tinygrad/compiler/program/generate.hpp"
#include "tinygrad/engine/trial.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// A tiling is known by its path from the rules' choice, a letter for each neighbour taken. So whatever is read back
/// from disk, it can only name a valid tiling.
class BeamSearch {
 public:
  BeamSearch(const OpenDevice& device, const IsolatedKernel& isolated, const Target& target, const Tiling& start)
      : device_(device), target_(target), isolated_(isolated), start_(start) {}

  /// The rules' choice, unless another agrees with it and is clearly faster.
  Tiling best(int width) {
    constexpr i64 least_points = 1 << 16;  // Smaller kernels take less time than the clock's noise.
    if (volume(isolated_.kernel.axes()) < least_points) return start_;
    const std::string key = text_of("beam 1, width ", width, '\n', generate(isolated_, target_, start_).source);
    std::string note = device_.runtime->recall(key);
    if (note.empty()) {
      note = text_of('/', search(width));
      device_.runtime->remember(key, note);
    }
    return follow(note.substr(1));
  }

 private:
  struct Version {
    std::string path;
    LoadedKernel kernel;
  };

  [[nodiscard]] Tiling follow(const std::string& path) const {
    Tiling tiling = start_;
    for (const char letter : path) {
      const Vector<Tiling> near = tilings_near(isolated_.kernel, target_, tiling);
      if (letter < 'a' || letter - 'a' >= near.size()) return start_;
      tiling = near[letter - 'a'];
    }
    return tiling;
  }

  /// Compiles those of `paths` that lead to a tiling not yet seen.
  Vector<Version> build(const Vector<std::string>& paths) {
    Vector<Version> built;
    Vector<GeneratedKernel> generated;
    for (const std::string& path : paths) {
      if (!seen_.insert(describe_tiling(target_, follow(path)))) continue;
      built.push_back({path, {}});
      generated.push_back(generate(isolated_, target_, follow(path)));
    }
    const Vector<LoadedKernel> loaded = load_kernels(*device_.runtime, std::move(generated));
    for (int i = 0; i < built.size(); ++i) built[i].kernel = loaded[i];
    return built;
  }

  /// The fastest `count` of `versions`, in order.
  static Vector<Version> fastest(Trial& trial, const Vector<Version>& versions, int count) {
    Vector<const LoadedKernel*> kernels;
    for (const Version& version : versions) kernels.push_back(&version.kernel);
    const Vector<double> times = trial.race(kernels, 3);
    Vector<Version> best;
    for (const int position : sorted_positions(times.size(), [&](int a, int b) { return times[a] < times[b]; })) {
      if (best.size() < count) best.push_back(versions[position]);
    }
    return best;
  }

  std::string search(int width) {
    constexpr int most_rounds = 4;
    constexpr double least_gain = 1.03;
    const Version standard = build({""})[0];
    Trial trial(device_, isolated_, standard.kernel);
    Vector<Version> beam{standard};
    for (int round = 0; round < most_rounds; ++round) {
      const std::string leader = beam[0].path;
      Vector<std::string> paths;
      for (const Version& version : beam) {
        const int count = tilings_near(isolated_.kernel, target_, follow(version.path)).size();
        for (int i = 0; i < count; ++i) paths.push_back(version.path + static_cast<char>('a' + i));
      }
      for (const Version& version : build(paths)) {
        if (trial.agrees(version.kernel)) beam.push_back(version);
      }
      beam = fastest(trial, beam, width);
      if (beam[0].path == leader) break;
    }
    // The winner of many races may have been lucky, so it meets the rules' choice afresh.
    const Vector<double> times = trial.race({&beam[0].kernel, &standard.kernel}, 9);
    return times[0] * least_gain < times[1] ? beam[0].path : "";
  }

  const OpenDevice& device_;
  const Target& target_;
  const IsolatedKernel& isolated_;
  Tiling start_;
  HashSet<std::string> seen_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
