// The command line of a training example, and its way of ending on an error.
#pragma once

#include <CLI/CLI.hpp>
#include <cstdint>
#include <exception>
#include <iostream>
#include <limits>
#include <string>

namespace examples {

struct Options {
  std::string data = "/usr/share/datasets/fashion-mnist";  ///< from Debian's dataset-fashion-mnist
  int epochs = 2;
  std::uint32_t seed = 0;
  std::string export_path = {};
};

/// Calls `train` with `options` as the command line changes them, and returns the program's exit status.
inline int run(int argc, const char* const* argv, void (*train)(const Options&), Options options = {}) {
  try {
    CLI::App command_line("Trains a network on 28x28 images in ten classes, then reports its test accuracy.");
    command_line.option_defaults()->always_capture_default();
    command_line.add_option("--data", options.data, "Folder of MNIST-style IDX files, gzipped or not")
        ->type_name("DIR");
    command_line.add_option("--epochs", options.epochs, "Passes over the training images")
        ->type_name("N")
        ->check(CLI::Range(1, std::numeric_limits<int>::max()).description(""));
    command_line.add_option("--seed", options.seed, "Decides the first weights and the order of the images")
        ->type_name("S");
    command_line.add_option("--export", options.export_path, "Also write the classifier as a C program")
        ->type_name("PATH");
    CLI11_PARSE(command_line, argc, argv);
    train(options);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}

}  // namespace examples
