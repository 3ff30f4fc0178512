// Writes a tiny MNIST-style data set into the folder given. No usual batch size divides its counts.
#include <cstdio>
#include <stdexcept>

#include "support/idx_files.hpp"

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: write_dataset FOLDER");
  tests::write_idx_split(argv[1], "train", 1501);
  tests::write_idx_split(argv[1], "t10k", 151);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
