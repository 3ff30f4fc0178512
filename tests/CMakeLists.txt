# Each folder is one doctest program: target test_FOLDER, CTest name FOLDER. project/ checks the project as a whole.
# A test with a label that cmake/common.sh lists is left to .ci/run.

find_path(TINYGRAD_DOCTEST_INCLUDE_DIR doctest/doctest.h)
find_path(TINYGRAD_DLPACK_INCLUDE_DIR dlpack/dlpack.h)
find_package(ZLIB QUIET)
if(NOT TINYGRAD_DOCTEST_INCLUDE_DIR)
  message(STATUS "tinygrad: the tests are left out: they need doctest, which tests/run installs")
  return()
endif()

# Tests spend their time in generated kernels, so optimising them would only slow the build.
add_compile_options(-O0)

add_library(test_main OBJECT support/main.cpp)
target_include_directories(test_main PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(test_main SYSTEM PUBLIC ${TINYGRAD_DOCTEST_INCLUDE_DIR})
target_compile_definitions(test_main PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS)

# Adds a test that keeps its kernels inside the build folder, and fails if it hangs.
function(add_check name)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT TINYGRAD_CACHE=${PROJECT_BINARY_DIR}/kernel-cache TIMEOUT 900)
endfunction()

# A folder's files are compiled as one: most of the time of each, and of linting it, would go to the same headers.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
include(support/precompiled.cmake)

set(left_out "")
if(NOT TINYGRAD_DLPACK_INCLUDE_DIR)
  list(APPEND left_out docs tensor)
endif()
if(NOT (ZLIB_FOUND AND TARGET example_gpt2 AND TARGET example_classify))
  list(APPEND left_out examples)
endif()
if(NOT TARGET support_json)
  list(APPEND left_out models)
endif()
if(NOT TARGET example_onnx)
  list(APPEND left_out onnx)
endif()
foreach(group IN LISTS left_out)
  message(STATUS "tinygrad: the test ${group} is left out until tests/run installs its libraries")
  add_check(${group} sh -c "echo 'Skipped: its libraries are missing' && exit 77")
  set_tests_properties(${group} PROPERTIES SKIP_RETURN_CODE 77)
endforeach()

set(not_globbed compare distributed errors fakes fuzz gpu install listing opencl project support ${left_out})
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source PARENT_PATH group)
  if(group IN_LIST not_globbed)
    continue()
  endif()
  if(NOT TARGET test_${group})
    add_executable(test_${group})
    set_target_properties(test_${group} PROPERTIES UNITY_BUILD ON)
    target_link_libraries(test_${group} PRIVATE test_main tinygrad::compiled)
    if(group MATCHES "^(examples|io|runtime)$")
      use_precompiled(standard test_${group})
    else()
      use_precompiled(tensors test_${group})
    endif()
    add_check(${group} test_${group})
  endif()
  target_sources(test_${group} PRIVATE ${source})
endforeach()

if(TARGET test_examples)
  target_include_directories(test_examples SYSTEM PRIVATE ${TINYGRAD_CLI11_INCLUDE_DIR})
  target_link_libraries(test_examples PRIVATE ZLIB::ZLIB support_command_line support_download support_image
    support_conversation support_sampler support_tokenizer support_word_pieces)
endif()
if(TARGET test_models)
  target_link_libraries(test_models PRIVATE support_json support_word_pieces)
endif()
if(TARGET test_tensor)
  target_include_directories(test_tensor SYSTEM PRIVATE ${TINYGRAD_DLPACK_INCLUDE_DIR})
endif()

# fuzz/run links and runs these with libFuzzer. Compiling them here keeps them building, and lets clang-tidy see them.
file(GLOB fuzz_targets CONFIGURE_DEPENDS fuzz/*.cpp)
add_library(fuzz_targets OBJECT ${fuzz_targets})
target_link_libraries(fuzz_targets PRIVATE tinygrad::tinygrad)

# No test runs these, so only .ci/run builds them all. The examples among them need published weights.
add_custom_target(programs_without_tests)
foreach(program IN ITEMS fuzz_targets bench_llm example_chat example_classify example_embed example_finetune example_gpt2)
  if(TARGET ${program})
    set_target_properties(${program} PROPERTIES EXCLUDE_FROM_ALL ON)
    add_dependencies(programs_without_tests ${program})
  endif()
endforeach()

# compare-kernels links this into the programs of two commits. The target gives clang-tidy its flags.
add_library(listing_backend OBJECT EXCLUDE_FROM_ALL listing/listing_backend.cpp)
target_link_libraries(listing_backend PRIVATE tinygrad::compiled)

add_subdirectory(compare)
if(NOT "docs" IN_LIST left_out)
  add_subdirectory(docs)
endif()
add_subdirectory(fakes)
add_subdirectory(distributed)
add_subdirectory(install)
add_subdirectory(opencl)
add_subdirectory(project)
add_subdirectory(released)
include(export/checks.cmake)
include(gpu/checks.cmake)
include(onnx/checks.cmake)
include(quantized/checks.cmake)

# On a first run CTest knows no durations, and would leave these for last.
foreach(slow IN ITEMS compiler export models quantized tensor)
  set_tests_properties(${slow} PROPERTIES COST 100)
endforeach()
