cmake_minimum_required(VERSION 3.21)

file(STRINGS include/tinygrad/base/config.hpp version REGEX "^#define TINYGRAD_VERSION_(MAJOR|MINOR|PATCH) ")
list(TRANSFORM version REPLACE ".* " "")
list(JOIN version . version)
project(tinygrad VERSION ${version} LANGUAGES CXX DESCRIPTION "A header-only tensor library that generates its kernels")

option(TINYGRAD_LIBCLANG "Compile kernels in process, if Clang's development package is installed" ON)
option(TINYGRAD_OPENCL_MODULE "Offer the device CL, if OpenCL's headers are installed" ON)
option(TINYGRAD_INSTALL "Add the rules for cmake --install" ${PROJECT_IS_TOP_LEVEL})
option(TINYGRAD_DEVELOP "Build the tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})

if(TINYGRAD_DEVELOP)
  include(cmake/develop.cmake)
endif()

find_package(Threads REQUIRED)
include(cmake/hana.cmake)
if(NOT TARGET tinygrad::hana)
  message(FATAL_ERROR "${tinygrad_without_hana}")
endif()

# tinygrad::tinygrad is header-only: each translation unit compiles the engine.
add_library(tinygrad INTERFACE)
add_library(tinygrad::tinygrad ALIAS tinygrad)
target_compile_features(tinygrad INTERFACE cxx_std_20)
target_include_directories(tinygrad INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(tinygrad INTERFACE tinygrad::hana Threads::Threads ${CMAKE_DL_LIBS})

if(TINYGRAD_LIBCLANG)
  add_subdirectory(cmake/clang_module)
endif()
if(TINYGRAD_OPENCL_MODULE)
  add_subdirectory(cmake/opencl_module)
endif()

# Files of cmake/ that build on tinygrad::tinygrad. The installed package includes them too, in the user's project.
set(tinygrad_extensions compiled.cmake export.cmake mpi.cmake)
foreach(extension IN LISTS tinygrad_extensions)
  include(cmake/${extension})
endforeach()

if(TINYGRAD_INSTALL)
  include(cmake/install.cmake)
endif()

if(TINYGRAD_DEVELOP)
  if(BUILD_TESTING)
    enable_testing()
  endif()
  add_subdirectory(examples)
  add_subdirectory(bench)
  if(BUILD_TESTING)
    add_subdirectory(tests)
  endif()
endif()
