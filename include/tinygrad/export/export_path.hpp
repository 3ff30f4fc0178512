// Where an export goes, and what it is called in C.
#pragma once

#include <string>
#include <string_view>

#include "tinygrad/export/c_names.hpp"
#include "tinygrad/io/atomic_save.hpp"
#include "tinygrad/io/messages.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

struct ExportPath {
  explicit ExportPath(const std::string& given) : stem(given) {
    if (stem.ends_with(".c") || stem.ends_with(".h")) stem.resize(stem.size() - 2);
    file = stem.substr(io::folder_of(stem).size());
    const auto cannot_be_included = [](char c) {
      return static_cast<unsigned char>(c) < ' ' || std::string_view("\"'\\?*").find(c) != std::string_view::npos;
    };
    if (!any_of(file, is_ascii_alphanumeric) || any_of(file, cannot_be_included))
      fail("export_c", "needs a path that ends in a name for C, such as \"out/model\", got ", io::in_quotes(given));
    // The export includes these, some by way of others, and "features" is a likely name for a network.
    for (const char* header : {"alloca", "endian", "features", "math", "omp", "stdarg", "stdbool", "stddef", "stdint",
                               "stdio", "stdlib", "string", "strings", "time"}) {
      if (file == header) fail("export_c", file, ".h would hide the C library's header; choose another name");
    }
    name = as_identifier(file, "model");
  }

  std::string stem;  ///< the path without a suffix
  std::string file;  ///< its last part
  std::string name;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
