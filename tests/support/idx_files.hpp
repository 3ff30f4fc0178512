// Writes small MNIST-style data sets.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>

#include "support/sandbox.hpp"

namespace tests {

inline std::string idx_header(std::initializer_list<std::uint32_t> extents, char type = 8) {
  std::string header{0, 0, type, static_cast<char>(extents.size())};
  for (const std::uint32_t extent : extents) {
    for (const int shift : {24, 16, 8, 0}) header += static_cast<char>(extent >> shift);
  }
  return header;
}

/// Item `i` has label `i % 10`.
inline std::string idx_labels(std::uint32_t count) {
  std::string file = idx_header({count});
  for (std::uint32_t item = 0; item < count; ++item) file += static_cast<char>(item % 10);
  return file;
}

/// Black, but for a white stripe on row `4 + 2 * label`: easy to learn.
inline std::string idx_images(std::uint32_t count) {
  constexpr std::size_t side = 28;
  std::string file = idx_header({count, side, side});
  for (std::size_t item = 0; item < count; ++item) {
    file += std::string(side * side, '\0').replace((4 + 2 * (item % 10)) * side, side, side, '\xff');
  }
  return file;
}

inline void write_idx_split(const std::string& folder, const std::string& split, std::uint32_t count) {
  write_file(folder + "/" + split + "-images-idx3-ubyte", idx_images(count));
  write_file(folder + "/" + split + "-labels-idx1-ubyte", idx_labels(count));
}

}  // namespace tests
