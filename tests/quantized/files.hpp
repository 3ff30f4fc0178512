// The files that make_files.py writes.
#pragma once

#include <filesystem>
#include <string>

namespace tests {

inline std::string stored_file(const std::string& name) {
  return std::filesystem::path(__FILE__).parent_path() / "files" / name;
}

}  // namespace tests
