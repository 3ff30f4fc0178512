// TINYGRAD_BEAM: looks for a faster tiling by timing the neighbours of the best few so far.
#pragma once

#include <algorithm>
#include <deque>
#include <numeric>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "tinygrad/compiler/program/generate.hpp"
#include "tinygrad/engine/trial.hpp"

namespace tinygrad::detail {

/// A tiling is known by its path from the rules' choice, a letter for each neighbour taken. So whatever is read back
/// from disk, it can only name a valid tiling.
class BeamSearch {
 public:
  BeamSearch(const OpenDevice& device, const IsolatedKernel& isolated, const Tiling& start)
      : device_(device), target_(target_for(device)), isolated_(isolated), start_(start) {}

  /// The rules' choice, unless another agrees with it and is clearly faster.
  Tiling best(int width) {
    constexpr i64 least_points = 1 << 16;  // Smaller kernels take less time than the clock's noise.
    if (volume(isolated_.kernel.axes()) < least_points) return start_;
    CompiledKernel unused;
    const std::string key = text_of("beam 1, width ", width, '\n', generate(isolated_, target_, start_, unused).text);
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
    CompiledKernel kernel;
  };

  [[nodiscard]] Tiling follow(const std::string& path) const {
    Tiling tiling = start_;
    for (const char letter : path) {
      const std::vector<Tiling> near = tilings_near(isolated_.kernel, target_, tiling);
      if (letter < 'a' || letter - 'a' >= count_of(near)) return start_;
      tiling = item(near, letter - 'a');
    }
    return tiling;
  }

  /// Compiles those of `paths` that lead to a tiling not yet seen.
  std::vector<const Version*> build(const std::vector<std::string>& paths) {
    const std::size_t first = versions_.size();
    std::vector<Source> sources;
    for (const std::string& path : paths) {
      if (!seen_.insert(describe_tiling(follow(path))).second) continue;
      sources.push_back(generate(isolated_, target_, follow(path), versions_.emplace_back(Version{path, {}}).kernel));
    }
    std::vector<const Version*> built;
    for (const Binary& binary : device_.runtime->compile(sources)) {
      Version& version = versions_[first + built.size()];
      version.kernel.entries = binary.entries;
      built.push_back(&version);
    }
    return built;
  }

  /// Sorts `versions`, fastest first, and returns their times.
  static std::vector<double> rank(Trial& trial, std::vector<const Version*>& versions, int turns) {
    std::vector<const CompiledKernel*> kernels(versions.size());
    for (std::size_t i = 0; i < versions.size(); ++i) kernels[i] = &versions[i]->kernel;
    std::vector<double> times = trial.race(kernels, turns);
    for (std::size_t i = 1; i < versions.size(); ++i) {
      for (std::size_t j = i; j > 0 && times[j] < times[j - 1]; --j) {
        std::swap(times[j], times[j - 1]);
        std::swap(versions[j], versions[j - 1]);
      }
    }
    return times;
  }

  std::string search(int width) {
    constexpr int most_rounds = 4;
    constexpr double least_gain = 1.03;
    const Version* standard = build({""})[0];
    Trial trial(device_, isolated_, standard->kernel);
    std::vector<const Version*> beam{standard};
    for (int round = 0; round < most_rounds; ++round) {
      const Version* leader = beam[0];
      std::vector<std::string> paths;
      for (const Version* version : beam) {
        const int count = count_of(tilings_near(isolated_.kernel, target_, follow(version->path)));
        for (int i = 0; i < count; ++i) paths.push_back(version->path + static_cast<char>('a' + i));
      }
      for (const Version* version : build(paths)) {
        if (trial.agrees(version->kernel)) beam.push_back(version);
      }
      rank(trial, beam, 3);
      beam.resize(std::min(beam.size(), static_cast<std::size_t>(width)));
      if (beam[0] == leader) break;
    }
    // The winner of many races may have been lucky, so it meets the rules' choice afresh.
    const std::vector<double> times = trial.race({&beam[0]->kernel, &standard->kernel}, 9);
    return times[0] * least_gain < times[1] ? beam[0]->path : "";
  }

  const OpenDevice& device_;
  const Target& target_;
  const IsolatedKernel& isolated_;
  Tiling start_;
  std::deque<Version> versions_;
  std::set<std::string> seen_;
};

}  // namespace tinygrad::detail
