# Generates single_include/tinygrad.hpp by pasting each of the library's headers where it is first included.
#
#   cmake -P cmake/single_include.cmake               writes it, unless it is current
#   cmake -DCHECK=ON -P cmake/single_include.cmake    fails unless it is current
#
# Pasting once is right as long as no header first appears under a condition and later outside it. The engine
# therefore comes last in tinygrad.hpp, and the headers behind TINYGRAD_OPENCL are included from nowhere else.
cmake_minimum_required(VERSION 3.21)

if(NOT DEFINED ROOT)
  cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH ROOT)
endif()

function(write_generated path text)
  set(current "")
  if(EXISTS "${ROOT}/${path}")
    file(READ "${ROOT}/${path}" current)
  endif()
  if(current STREQUAL text)
    return()
  endif()
  if(CHECK)
    message(FATAL_ERROR "${path} is out of date: run `cmake -P cmake/single_include.cmake`")
  endif()
  file(WRITE "${ROOT}/${path}" "${text}")
  message(STATUS "Regenerated ${path}")
endfunction()

# Sets `expanded` to the text of `header` with its includes pasted in; to nothing if it has been pasted before.
# C++ is full of semicolons and brackets, so the text is always quoted and never treated as a list.
function(expand header)
  get_property(seen GLOBAL PROPERTY "seen ${header}" SET)
  if(seen)
    set(expanded "" PARENT_SCOPE)
    return()
  endif()
  set_property(GLOBAL PROPERTY "seen ${header}" TRUE)

  file(READ "${ROOT}/include/${header}" rest)
  string(REPLACE "#pragma once\n" "" rest "${rest}")
  set(done "\n// ---- ${header} ----\n")
  string(PREPEND rest "\n")
  while(rest MATCHES "\n#include \"(tinygrad/[^\"]+)\"[^\n]*")
    set(directive "${CMAKE_MATCH_0}")
    set(included "${CMAKE_MATCH_1}")
    string(FIND "${rest}" "${directive}" start)
    string(LENGTH "${directive}" length)
    math(EXPR end "${start} + ${length}")
    string(SUBSTRING "${rest}" 0 ${start} before)
    string(SUBSTRING "${rest}" ${end} -1 rest)
    expand("${included}")
    string(APPEND done "${before}${expanded}")
  endwhile()
  set(expanded "${done}${rest}" PARENT_SCOPE)
endfunction()

include("${CMAKE_CURRENT_LIST_DIR}/embed_c.cmake")
expand(tinygrad.hpp)
string(REGEX REPLACE "\n\n\n+" "\n\n" expanded "${expanded}")
file(READ "${ROOT}/LICENSE" license)
string(CONCAT text
  "// This file is generated: do not edit it. Change include/ and run `cmake -P cmake/single_include.cmake`.\n"
  "/*\n${license}*/\n"
  "#pragma once\n"
  "${expanded}")
write_generated(single_include/tinygrad.hpp "${text}")
