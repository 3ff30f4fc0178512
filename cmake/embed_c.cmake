# Generates include/tinygrad/export/c_pieces.hpp, which holds each file of export/c/, and the ES module, as a string
# from its first empty line on. single_include.cmake runs this first, and defines `write_generated`.
set(pieces "")
file(GLOB c_files "${ROOT}/include/tinygrad/export/c/*.c")
foreach(c_file IN LISTS c_files ITEMS "${ROOT}/include/tinygrad/export/js/web_module.mjs")
  cmake_path(GET c_file STEM name)
  file(READ "${c_file}" code)
  string(FIND "${code}" "\n\n" end_of_heading)
  math(EXPR start "${end_of_heading} + 1")
  string(SUBSTRING "${code}" ${start} -1 code)
  string(REGEX REPLACE " *// NOLINT[^\n]*" "" code "${code}")
  string(APPEND pieces "\ninline constexpr std::string_view ${name} = R\"c(${code})c\";\n")
endforeach()

string(CONCAT text
  "// This file is generated: do not edit it. Change export/c/ or js/, and run `cmake -P cmake/single_include.cmake`.\n"
  "#pragma once\n\n#include <string_view>\n\n#include \"tinygrad/base/config.hpp\"\n\n"
  "TINYGRAD_BEGIN_COLD\nnamespace tinygrad::detail::c_pieces {\n"
  "${pieces}"
  "\n}  // namespace tinygrad::detail::c_pieces\nTINYGRAD_END_COLD\n")
write_generated(include/tinygrad/export/c_pieces.hpp "${text}")
