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

# A plugin with an engine of its own, and one that uses its host's. GCC's unique symbols would keep the second loaded.
add_library(plugin_code OBJECT plugin.cpp)
set_target_properties(plugin_code PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden
  EXPORT_COMPILE_COMMANDS OFF) # clang-tidy does not know the flag below, and takes its host's instead.
target_compile_options(plugin_code PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>)
target_link_libraries(plugin_code PRIVATE tinygrad::compiled)
add_library(plugin_with_engine MODULE $<TARGET_OBJECTS:plugin_code>)
target_link_libraries(plugin_with_engine PRIVATE tinygrad::compiled)
target_link_options(plugin_with_engine PRIVATE LINKER:--version-script=${here}/plugin.map)
add_library(plugin_without_engine MODULE $<TARGET_OBJECTS:plugin_code>)

add_executable(plugin_host plugin_host.cpp)
set_target_properties(plugin_host PROPERTIES ENABLE_EXPORTS ON)
target_compile_definitions(plugin_host PRIVATE
  PLUGIN_WITH_ENGINE="$<TARGET_FILE:plugin_with_engine>" PLUGIN_WITHOUT_ENGINE="$<TARGET_FILE:plugin_without_engine>")
target_link_libraries(plugin_host PRIVATE test_main tinygrad::compiled)
add_dependencies(plugin_host plugin_with_engine plugin_without_engine)
add_check(plugins_can_be_closed ${CMAKE_COMMAND} -E env TINYGRAD_THREADS=3 $<TARGET_FILE:plugin_host>)

add_check(build_options ${here}/build_options.sh)
find_package(Python3 3.11 QUIET COMPONENTS Interpreter)
if(Python3_FOUND)
  add_check(on_gpu_script ${Python3_EXECUTABLE} -B ${root}/tests/on_gpu/test_on_gpu.py)
endif()

# The most functions that GCC 12 may emit for a small program at -O0. They stand for its build time.
set(most_functions_header_only 5500)
set(most_functions_with_compiled_engine 900)

# Besides tinygrad::compiled, this is the only build of the engine in a plain tests/run.
add_executable(line_fit_header_only ${root}/bench/line_fit.cpp)
target_link_libraries(line_fit_header_only PRIVATE tinygrad::tinygrad)
add_check(header_only line_fit_header_only)
add_library(line_fit_with_compiled_engine OBJECT ${root}/bench/line_fit.cpp)
target_link_libraries(line_fit_with_compiled_engine PRIVATE tinygrad::compiled)

foreach(way IN ITEMS header_only with_compiled_engine)
  set_target_properties(line_fit_${way} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  if(Python3_FOUND AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION MATCHES "^12\\.")
    add_check(functions_${way} ${Python3_EXECUTABLE} -B ${here}/count_functions.py $<TARGET_OBJECTS:line_fit_${way}>
      ${most_functions_${way}})
  else()
    add_check(functions_${way} sh -c "echo 'Skipped: it needs Python, and its limit holds for GCC 12' && exit 77")
    set_tests_properties(functions_${way} PROPERTIES SKIP_RETURN_CODE 77)
  endif()
endforeach()

add_library(qualified_rule OBJECT qualified_rule.cpp)
target_link_libraries(qualified_rule PRIVATE tinygrad::compiled)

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

# The cases with several threads, which tests/sanitized runs under ThreadSanitizer.
add_executable(test_threads EXCLUDE_FROM_ALL ../runtime/thread_pool.cpp ../tensor/endurance.cpp ../tensor/semantics.cpp)
set_target_properties(test_threads PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_link_libraries(test_threads PRIVATE test_main tinygrad::compiled)

# Under GCC's sanitizers fewer expressions are constant, and shape rules must stay so.
add_check(shapes_under_gcc_sanitizers g++ -std=c++20 -fsyntax-only -fsanitize=address,undefined
  -DTINYGRAD_SEPARATE_COMPILATION -I${root}/include -I${root}/tests ${root}/tests/tensor/semantics.cpp)
set_tests_properties(shapes_under_gcc_sanitizers PROPERTIES LABELS sanitizers)
