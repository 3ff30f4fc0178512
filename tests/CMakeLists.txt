# Each folder is one doctest program: target test_FOLDER, CTest name FOLDER. project/ checks the project as a whole.

find_path(TINYGRAD_DOCTEST_INCLUDE_DIR doctest/doctest.h)
find_path(TINYGRAD_DLPACK_INCLUDE_DIR dlpack/dlpack.h)
find_package(ZLIB QUIET)
if(NOT (TINYGRAD_DOCTEST_INCLUDE_DIR AND TINYGRAD_DLPACK_INCLUDE_DIR AND ZLIB_FOUND
    AND TARGET example_gpt2 AND TARGET example_classify))
  message(STATUS "tinygrad: the tests are left out: they need doctest, DLPack, zlib and the examples' libraries, "
                 "which tests/run installs")
  return()
endif()

add_library(test_main OBJECT support/main.cpp)
target_include_directories(test_main PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(test_main SYSTEM PUBLIC ${TINYGRAD_DOCTEST_INCLUDE_DIR})
target_compile_definitions(test_main PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS)

# Tests spend their time in generated kernels, so optimising them would only slow the build.
add_compile_options(-O0)

# Adds a test that keeps its kernels inside the build folder, and fails if it hangs.
function(add_check name)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT TINYGRAD_CACHE=${PROJECT_BINARY_DIR}/kernel-cache TIMEOUT 900)
endfunction()

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*.cpp)
list(FILTER sources EXCLUDE REGEX "^(compare|errors|fuzz|opencl|project|support)/")
foreach(source IN LISTS sources)
  cmake_path(GET source PARENT_PATH group)
  if(NOT TARGET test_${group})
    add_executable(test_${group})
    target_link_libraries(test_${group} PRIVATE test_main tinygrad::compiled)
    add_check(${group} test_${group})
  endif()
  target_sources(test_${group} PRIVATE ${source})
endforeach()

target_include_directories(test_examples SYSTEM PRIVATE ${TINYGRAD_CLI11_INCLUDE_DIR})
target_link_libraries(test_examples PRIVATE ZLIB::ZLIB support_command_line support_download support_image
  support_tokenizer)
target_link_libraries(test_models PRIVATE support_json)
target_include_directories(test_tensor SYSTEM PRIVATE ${TINYGRAD_DLPACK_INCLUDE_DIR})

# fuzz/run links and runs these with libFuzzer. Compiling them here keeps them building, and lets clang-tidy see them.
file(GLOB fuzz_targets CONFIGURE_DEPENDS fuzz/*.cpp)
add_library(fuzz_targets OBJECT ${fuzz_targets})
target_link_libraries(fuzz_targets PRIVATE tinygrad::tinygrad)

add_subdirectory(compare)
add_subdirectory(docs)
add_subdirectory(opencl)
add_subdirectory(project)
