// What each copy of part.cpp offers, running on its own copy of the library's code.
#pragma once

#include <cstdint>
#include <tinygrad.hpp>
#include <vector>

using Triple = tinygrad::Tensor<float, 3>;

struct Part {
  void (*seed)(std::uint64_t seed);
  Triple (*draw)();
  Triple (*make_leaf)(const std::vector<float>& values);
  Triple (*square)(const Triple& x);
  void (*backward)(const Triple& y);
  std::vector<float> (*values)(const Triple& x);
  std::vector<float> (*gradient)(const Triple& x);
  tinygrad::Counters (*counters)();
};

[[gnu::visibility("default")]] inline std::vector<Part>& parts() {
  static std::vector<Part> loaded;
  return loaded;
}
