# The OpenCL backend by itself, with hand-written kernels: through the module, linked in, and left out.

# Passes if the command exits with `status` and prints `text`.
function(add_outcome_check name status text)
  add_check(${name} ${CMAKE_CURRENT_SOURCE_DIR}/expect_outcome.sh ${status} ${text} ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

add_executable(opencl_left_out scenarios.cpp)
target_include_directories(opencl_left_out PRIVATE .. ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(opencl_left_out PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
add_outcome_check(opencl_left_out 1 "-DTINYGRAD_OPENCL -lOpenCL" $<TARGET_FILE:opencl_left_out>)

if(NOT TARGET tinygrad_opencl)
  add_check(opencl sh -c "echo 'Skipped: no OpenCL headers' && exit 77")
  set_tests_properties(opencl PROPERTIES SKIP_RETURN_CODE 77)
  return()
endif()

add_executable(test_opencl device.cpp)
target_link_libraries(test_opencl PRIVATE test_main tinygrad::tinygrad)
add_check(opencl test_opencl)

add_executable(test_opencl_linked device.cpp)
target_compile_definitions(test_opencl_linked PRIVATE TINYGRAD_OPENCL)
target_link_libraries(test_opencl_linked PRIVATE test_main tinygrad::tinygrad tinygrad_khronos)
set_target_properties(test_opencl_linked PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
add_check(opencl_linked test_opencl_linked)
use_precompiled(standard test_opencl test_opencl_linked)

set(with_oclgrind ${PROJECT_SOURCE_DIR}/tests/with-oclgrind)
add_check(opencl_on_oclgrind ${with_oclgrind} $<TARGET_FILE:test_opencl> --test-suite-exclude=large,cache)
set_tests_properties(opencl_on_oclgrind PROPERTIES SKIP_RETURN_CODE 77)

# The program that was built without OpenCL gains it from the setting.
set(scenario env TINYGRAD_OPENCL_MODULE=$<TARGET_FILE:tinygrad_opencl> $<TARGET_FILE:opencl_left_out>)
# Without caches, PoCL is still compiling the launch when main returns.
add_outcome_check(opencl_exit_with_work_in_flight 0 "the kernel ran"
  env POCL_KERNEL_CACHE=0 TINYGRAD_CACHE=0 ${scenario} exit)
add_outcome_check(opencl_compile_during_exit 0 "the process is exiting" ${scenario} late)
add_outcome_check(opencl_without_a_driver 1 "no OpenCL driver" env OCL_ICD_VENDORS=/nowhere ${scenario} exit)
add_outcome_check(oclgrind_finds_a_race 1 "data race" ${with_oclgrind} ${scenario} race)
set_tests_properties(opencl_on_oclgrind oclgrind_finds_a_race PROPERTIES LABELS emulators)
