# NAME.cpp is a benchmark: target bench_NAME, program build/bench/NAME. Most hold whole models and are slow to
# compile, so only bench/run builds them.

function(add_benchmark name)
  add_executable(bench_${name} ${ARGN} ${name}.cpp)
  set_target_properties(bench_${name} PROPERTIES OUTPUT_NAME ${name})
  target_link_libraries(bench_${name} PRIVATE tinygrad::compiled)
endfunction()

# Shapes are compile-time, so each size that an option may choose is compiled in: those that are always there, and
# those in the cache variable `setting`. The program gets them as a macro of that name.
function(compile_sizes name setting always pattern help)
  set(${setting} "" CACHE STRING "${help}, as a list")
  set(sizes ${always} ${${setting}})
  list(REMOVE_DUPLICATES sizes)
  foreach(size IN LISTS sizes)
    if(NOT size MATCHES "^${pattern}$")
      message(FATAL_ERROR "${setting} (${help}) cannot hold \"${size}\". Separate whole numbers with semicolons.")
    endif()
  endforeach()
  list(JOIN sizes "," sizes)
  target_compile_definitions(bench_${name} PRIVATE ${setting}=${sizes})
endfunction()

add_library(workload_steps OBJECT EXCLUDE_FROM_ALL
  large_models.cpp large_workloads.cpp mixed_workloads.cpp sequence_workloads.cpp usual_workloads.cpp)
target_link_libraries(workload_steps PRIVATE tinygrad::compiled)
add_benchmark(workloads EXCLUDE_FROM_ALL)
target_link_libraries(bench_workloads PRIVATE workload_steps)
add_benchmark(scheduling EXCLUDE_FROM_ALL)
add_benchmark(line_fit EXCLUDE_FROM_ALL)
include(../cmake/llama_programs.cmake)
add_llama_programs(bench llm llm.cpp)

find_path(TINYGRAD_CLBLAST_INCLUDE_DIR clblast.h)
find_library(TINYGRAD_CLBLAST_LIBRARY clblast)
if(TARGET tinygrad_khronos AND TINYGRAD_CLBLAST_INCLUDE_DIR AND TINYGRAD_CLBLAST_LIBRARY)
  add_benchmark(clblast EXCLUDE_FROM_ALL)
  target_include_directories(bench_clblast SYSTEM PRIVATE ${TINYGRAD_CLBLAST_INCLUDE_DIR})
  target_link_libraries(bench_clblast PRIVATE tinygrad_khronos ${TINYGRAD_CLBLAST_LIBRARY})
endif()

if(BUILD_TESTING)
  add_benchmark(mnist)
  add_test(NAME bench_mnist COMMAND bench_mnist)
  set_tests_properties(bench_mnist PROPERTIES
    ENVIRONMENT TINYGRAD_CACHE=${PROJECT_BINARY_DIR}/kernel-cache TIMEOUT 900
    PASS_REGULAR_EXPRESSION "kernel +from\n.*\"forward_ms\": [0-9].*\"backward_ms\": [0-9]")

  find_package(Python3 3.11 QUIET COMPONENTS Interpreter)
  if(Python3_FOUND)
    add_test(NAME bench_peer COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_peer.py)
    add_test(NAME bench_gpu COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_gpu.py)
  endif()
else()
  add_benchmark(mnist EXCLUDE_FROM_ALL)
endif()

find_path(TINYGRAD_CLI11_INCLUDE_DIR CLI/CLI.hpp)
if(NOT TINYGRAD_CLI11_INCLUDE_DIR)
  message(STATUS "tinygrad: no CLI11 (on Debian: libcli11-dev), so the benchmarks with options are left out")
  return()
endif()

foreach(name IN ITEMS resnet efficientnet)
  add_benchmark(${name} EXCLUDE_FROM_ALL)
  target_include_directories(bench_${name} SYSTEM PRIVATE ${TINYGRAD_CLI11_INCLUDE_DIR})
endforeach()

add_executable(bench_operations EXCLUDE_FROM_ALL
  operations/main.cpp operations/elementwise.cpp operations/along_axes.cpp operations/products.cpp
  operations/numerical.cpp)
set_target_properties(bench_operations PROPERTIES OUTPUT_NAME operations)
target_link_libraries(bench_operations PRIVATE tinygrad::compiled)
target_compile_options(bench_operations PRIVATE -Wno-shadow)  # A case's arguments are named after its operands.
target_include_directories(bench_operations SYSTEM PRIVATE ${TINYGRAD_CLI11_INCLUDE_DIR})

if(TARGET tinygrad::mpi)
  target_link_libraries(bench_resnet PRIVATE tinygrad::mpi)
endif()

set(batch "[1-9][0-9]*")
compile_sizes(resnet TINYGRAD_BENCH_RESNET_BATCHES "8;64" ${batch} "Batch sizes besides 8 and 64")
compile_sizes(efficientnet TINYGRAD_BENCH_EFFICIENTNET_BATCHES 8 ${batch} "Batch sizes besides 8")
compile_sizes(efficientnet TINYGRAD_BENCH_EFFICIENTNET_VARIANTS 2 "[0-7]" "Variants from 0 to 7 besides 2")
