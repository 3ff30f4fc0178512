// What every block of the manual may take for granted.
#pragma once

#include <doctest/doctest.h>

#include <cstdint>
#include <filesystem>
#include <iostream>
#include <memory>
#include <numbers>
#include <span>
#include <sstream>
#include <string>
#include <tinygrad.hpp>
#include <vector>

using namespace tinygrad;

namespace tests {

/// With each run of white space as one space, so that a matrix fits in a comment.
std::string printed(const auto& value) {
  std::stringstream text;
  text << value;
  std::string line;
  for (std::string word; text >> word;) line += (line.empty() ? "" : " ") + word;
  return line;
}

}  // namespace tests
