# Checks of the project as a whole: its structure, its ways of being built, and its compile errors.

set(here ${CMAKE_CURRENT_SOURCE_DIR})
set(root ${PROJECT_SOURCE_DIR})

add_check(single_include_is_current ${CMAKE_COMMAND} -DCHECK=ON -P ${root}/cmake/single_include.cmake)
add_check(no_include_runs_upward ${CMAKE_COMMAND} -DROOT=${root} -P ${here}/layers.cmake)

add_executable(without_path without_path.cpp)
target_link_libraries(without_path PRIVATE test_main tinygrad::tinygrad)
add_check(libclang_needs_no_path without_path)
if(NOT TARGET tinygrad_clang)
  set_tests_properties(libclang_needs_no_path PROPERTIES DISABLED ON)
endif()

add_executable(at_exit at_exit.cpp)
target_include_directories(at_exit PRIVATE ${root}/tests)
target_link_libraries(at_exit PRIVATE tinygrad::tinygrad)
add_check(kernels_build_during_exit at_exit)

add_executable(write_dataset write_dataset.cpp)
target_include_directories(write_dataset PRIVATE ${root}/tests)
foreach(folder IN ITEMS include single_include)
  add_check(mnist_header_only_from_${folder} ${here}/header_only_mnist.sh
    ${CMAKE_CXX_COMPILER} ${root}/${folder} ${root}/examples/mnist/main.cpp $<TARGET_FILE:write_dataset>)
endforeach()

file(GLOB mistakes CONFIGURE_DEPENDS ${root}/tests/errors/*.cpp)
foreach(mistake IN LISTS mistakes)
  cmake_path(GET mistake STEM name)
  foreach(compiler IN ITEMS g++ clang++)
    add_check(error_${name}_${compiler} ${here}/expect_error.sh ${compiler} ${root}/include ${mistake})
  endforeach()
endforeach()

# Header-only, so that the sanitizers see the engine too.
function(add_sanitized_check name sanitizers source)
  add_executable(${name} ${source})
  target_compile_options(${name} PRIVATE -g1 -fsanitize=${sanitizers} -fno-sanitize-recover=all)
  target_link_options(${name} PRIVATE -fsanitize=${sanitizers})
  target_link_libraries(${name} PRIVATE test_main tinygrad::tinygrad)
  set_target_properties(${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  add_check(${name} ${name} --test-suite-exclude=fork)
endfunction()

add_sanitized_check(thread_pool_tsan thread ${root}/tests/runtime/thread_pool.cpp)
add_sanitized_check(semantics_asan_ubsan address,undefined ${root}/tests/tensor/semantics.cpp)
add_sanitized_check(semantics_tsan thread ${root}/tests/tensor/semantics.cpp)
