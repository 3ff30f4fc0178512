# Precompiled headers for the doctest programs. Lint builds without them, and so notices a missing include.

file(CONFIGURE OUTPUT empty.cpp CONTENT "")
foreach(kind IN ITEMS standard tensors)
  add_library(precompiled_${kind} OBJECT EXCLUDE_FROM_ALL ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
  target_link_libraries(precompiled_${kind} PRIVATE test_main tinygrad::tinygrad)
  target_precompile_headers(precompiled_${kind} PRIVATE
    <doctest/doctest.h> <filesystem> <fstream> <sstream> <thread> <algorithm> <chrono> <cmath> <functional> <map>
    <memory> <mutex> <string> <vector>)
endforeach()
target_compile_definitions(precompiled_tensors PRIVATE TINYGRAD_SEPARATE_COMPILATION)
target_precompile_headers(precompiled_tensors PRIVATE <tinygrad.hpp>)

# Usage: use_precompiled(standard|tensors TARGET...)
function(use_precompiled kind)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU") # Clang's hold time stamps, which go stale in ccache
    foreach(target IN LISTS ARGN)
      target_precompile_headers(${target} REUSE_FROM precompiled_${kind})
    endforeach()
  endif()
endfunction()
