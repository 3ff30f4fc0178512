cmake_minimum_required(VERSION 3.21)
project(tinygrad VERSION 0.1.0 DESCRIPTION "A header-only tensor library that generates its kernels" LANGUAGES CXX)

option(TINYGRAD_LIBCLANG "Compile kernels in process, if Clang's development package is installed" ON)
option(TINYGRAD_OPENCL_MODULE "Offer the device CL, if OpenCL's headers are installed" ON)
option(TINYGRAD_DEVELOP "Build the tests, examples and benchmarks, with warnings as errors" ${PROJECT_IS_TOP_LEVEL})

if(TINYGRAD_DEVELOP)
  include(cmake/develop.cmake)
endif()

find_package(Threads REQUIRED)
find_path(TINYGRAD_HANA_INCLUDE_DIR boost/hana/basic_tuple.hpp)
if(NOT TINYGRAD_HANA_INCLUDE_DIR)
  message(FATAL_ERROR "tinygrad needs Boost.Hana's headers. Install them (on Debian: apt install libboost-dev), "
                      "or set TINYGRAD_HANA_INCLUDE_DIR to the folder that holds boost/hana/.")
endif()

# tinygrad::tinygrad is header-only: each translation unit compiles the engine.
add_library(tinygrad INTERFACE)
add_library(tinygrad::tinygrad ALIAS tinygrad)
target_compile_features(tinygrad INTERFACE cxx_std_20)
target_include_directories(tinygrad INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_include_directories(tinygrad SYSTEM INTERFACE $<BUILD_INTERFACE:${TINYGRAD_HANA_INCLUDE_DIR}>)
target_link_libraries(tinygrad INTERFACE Threads::Threads ${CMAKE_DL_LIBS})

# tinygrad::compiled builds the engine once, and only if something links it.
add_library(tinygrad_compiled STATIC EXCLUDE_FROM_ALL cmake/engine.cpp)
add_library(tinygrad::compiled ALIAS tinygrad_compiled)
set_target_properties(tinygrad_compiled PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_definitions(tinygrad_compiled PUBLIC TINYGRAD_SEPARATE_COMPILATION)
target_link_libraries(tinygrad_compiled PUBLIC tinygrad::tinygrad)

include(cmake/export.cmake)
include(cmake/mpi.cmake)

if(TINYGRAD_LIBCLANG)
  add_subdirectory(cmake/clang_module)
endif()
if(TINYGRAD_OPENCL_MODULE)
  add_subdirectory(cmake/opencl_module)
endif()

if(TINYGRAD_DEVELOP)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(bench)
  add_subdirectory(tests)
endif()
