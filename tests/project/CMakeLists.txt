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

file(GLOB mistakes CONFIGURE_DEPENDS ${root}/tests/errors/*.cpp)
foreach(compiler IN ITEMS g++ clang++)
  set(prelude ${CMAKE_CURRENT_BINARY_DIR}/prelude_${compiler}.hpp)
  add_check(error_prelude_${compiler} ${here}/precompile.sh ${compiler} ${root}/include ${prelude})
  set_tests_properties(error_prelude_${compiler} PROPERTIES FIXTURES_SETUP prelude_${compiler})
  foreach(mistake IN LISTS mistakes)
    cmake_path(GET mistake STEM name)
    add_check(error_${name}_${compiler} ${here}/expect_error.sh ${compiler} ${root}/include ${prelude} ${mistake})
    set_tests_properties(error_${name}_${compiler} PROPERTIES FIXTURES_REQUIRED prelude_${compiler})
  endforeach()
endforeach()

# Header-only, so that the sanitizers see the engine too. Clang instruments it much faster than GCC.
function(add_sanitized_check name sanitizers source)
  set(program ${CMAKE_CURRENT_BINARY_DIR}/${name})
  set(sanitize -fsanitize=${sanitizers} -fno-sanitize-recover=all)
  set(definitions $<TARGET_PROPERTY:test_main,COMPILE_DEFINITIONS>
    $<TARGET_PROPERTY:tinygrad,INTERFACE_COMPILE_DEFINITIONS>)
  add_custom_command(OUTPUT ${program}.o
    COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} clang++ -std=c++20 -g1 ${sanitize} ${TINYGRAD_WARNINGS}
      "-D$<JOIN:${definitions},;-D>" -I${root}/include -I${root}/tests
      -idirafter ${TINYGRAD_HANA_INCLUDE_DIR} -idirafter ${TINYGRAD_DOCTEST_INCLUDE_DIR}
      -MD -MF ${program}.d -c ${source} -o ${program}.o
    DEPENDS ${source} DEPFILE ${program}.d COMMAND_EXPAND_LISTS VERBATIM)
  add_custom_command(OUTPUT ${program}
    COMMAND clang++ ${sanitize} ${program}.o $<TARGET_OBJECTS:test_main> -pthread -o ${program}
    DEPENDS ${program}.o test_main $<TARGET_OBJECTS:test_main> VERBATIM)
  add_custom_target(build_${name} ALL DEPENDS ${program})
  add_check(${name} ${program} --test-suite-exclude=fork)
endfunction()

add_sanitized_check(thread_pool_tsan thread ${root}/tests/runtime/thread_pool.cpp)
add_sanitized_check(semantics_asan_ubsan address,undefined ${root}/tests/tensor/semantics.cpp)
add_sanitized_check(semantics_tsan thread ${root}/tests/tensor/semantics.cpp)

# Under GCC's sanitizers fewer expressions are constant, and shape rules must stay so.
add_check(shapes_under_gcc_sanitizers g++ -std=c++20 -fsyntax-only -fsanitize=address,undefined
  -DTINYGRAD_SEPARATE_COMPILATION -I${root}/include -I${root}/tests ${root}/tests/tensor/semantics.cpp)
