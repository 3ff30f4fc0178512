# How this project builds its own programs. Nothing here reaches a project that uses the library.

option(BUILD_TESTING "Build the tests" ON)
# Off unless the project's scripts ask: another compiler, or other flags, may warn where ours do not.
option(TINYGRAD_WERROR "Treat warnings in the project's own programs as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# The time of a run goes to generated kernels, so -O3 and debug information would only slow the build.
# Sanitizers take longer to optimise than the tests then save.
set(TINYGRAD_SANITIZE "" CACHE STRING "Sanitizers for the tests, as -fsanitize takes them")
if(TINYGRAD_SANITIZE)
  add_compile_options(-g1 -fsanitize=${TINYGRAD_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${TINYGRAD_SANITIZE})
elseif(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  add_compile_options(-O2)
endif()

set(TINYGRAD_WARNINGS -Wall -Wextra -Wpedantic -Wshadow -Wconversion)
if(TINYGRAD_WERROR)
  list(APPEND TINYGRAD_WARNINGS -Werror)
endif()
add_compile_options(${TINYGRAD_WARNINGS})

find_program(TINYGRAD_CCACHE ccache)
if(TINYGRAD_CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  # Without this setting, it would not cache what uses a precompiled header.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros ${TINYGRAD_CCACHE})
endif()
