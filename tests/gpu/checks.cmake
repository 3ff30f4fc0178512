# Runs gpu/ on PoCL, on Oclgrind and on both fakes. The suite "long" is left to tests/on-gpu, and to runs by hand.
# The CUDA fake serves every run of the tests; the other stand-ins for a GPU have the label "emulators".

# The whole models are all in that suite and slow to compile, so test_gpu is built only on request.
file(GLOB gpu_sources CONFIGURE_DEPENDS gpu/*.cpp)
list(FILTER gpu_sources EXCLUDE REGEX "/(models|plans)\\.cpp$")
add_library(gpu_cases OBJECT ${gpu_sources})
set_target_properties(gpu_cases PROPERTIES UNITY_BUILD ON)
add_executable(test_gpu_short)
add_executable(test_gpu EXCLUDE_FROM_ALL gpu/models.cpp)
target_link_libraries(gpu_cases PRIVATE test_main tinygrad::compiled)
foreach(program IN ITEMS test_gpu_short test_gpu)
  target_link_libraries(${program} PRIVATE gpu_cases test_main tinygrad::compiled)
endforeach()

# What the benchmarks would launch on an H100. The fake runs none of it.
add_executable(test_plans EXCLUDE_FROM_ALL gpu/plans.cpp)
target_link_libraries(test_plans PRIVATE workload_steps test_main tinygrad::compiled)
use_precompiled(tensors gpu_cases test_gpu test_plans)
add_dependencies(programs_without_tests test_plans)

function(add_gpu_check name)
  cmake_parse_arguments(PARSE_ARGV 1 given "" "" "ENVIRONMENT;THROUGH;ARGUMENTS")
  add_check(gpu_on_${name} ${CMAKE_COMMAND} -E env ${given_ENVIRONMENT} ${given_THROUGH}
    $<TARGET_FILE:test_gpu_short> --test-suite-exclude=long ${given_ARGUMENTS})
  set_tests_properties(gpu_on_${name} PROPERTIES COST 100)
  if(name MATCHES "_fake$")
    add_check(lengths_on_${name} ${CMAKE_COMMAND} -E env ${given_ENVIRONMENT}
      $<TARGET_FILE:test_tensor> --source-file=*/lengths.cpp)
    add_check(numerical_on_${name} ${CMAKE_COMMAND} -E env ${given_ENVIRONMENT} $<TARGET_FILE:test_numerical>)
    set_tests_properties(lengths_on_${name} numerical_on_${name} PROPERTIES LABELS emulators)
  endif()
endfunction()

if(TARGET tinygrad_opencl)
  # PoCL builds slowly and Oclgrind runs slowly, so each gets a part.
  add_gpu_check(pocl ENVIRONMENT TINYGRAD_DEVICE=CL ARGUMENTS --source-file=*/devices.cpp)
  add_check(gpu_on_oclgrind ${CMAKE_CURRENT_SOURCE_DIR}/with-oclgrind $<TARGET_FILE:test_gpu_short>
    --source-file=*/forms.cpp,*/attention.cpp,*/scatter.cpp,*/quantized.cpp --test-suite-exclude=long
    "--test-case-exclude=sums*,matrix*,products*,TF32*,convolutions*,large*")
  add_check(numerical_on_oclgrind ${CMAKE_CURRENT_SOURCE_DIR}/with-oclgrind $<TARGET_FILE:test_numerical>
    --test-case=small*)
  set_tests_properties(gpu_on_oclgrind numerical_on_oclgrind PROPERTIES SKIP_RETURN_CODE 77 COST 100)
  set_tests_properties(gpu_on_pocl gpu_on_oclgrind numerical_on_oclgrind PROPERTIES LABELS emulators)
endif()
if(TARGET fake_cuda)
  add_gpu_check(cuda_fake ENVIRONMENT TINYGRAD_DEVICE=CUDA
    TINYGRAD_CUDA_LIBRARY=$<TARGET_FILE:fake_cuda> TINYGRAD_NVRTC_LIBRARY=$<TARGET_FILE:fake_cuda>)
  add_check(gpu_plans ${CMAKE_COMMAND} -E env TINYGRAD_DEVICE=CUDA TINYGRAD_CACHE=0
    TINYGRAD_CUDA_LIBRARY=$<TARGET_FILE:fake_cuda> TINYGRAD_NVRTC_LIBRARY=$<TARGET_FILE:fake_cuda>
    TINYGRAD_FAKE_DRY_RUN=1 TINYGRAD_FAKE_UNITS=132 TINYGRAD_FAKE_MEMORY=81920 $<TARGET_FILE:test_plans>)
  set_tests_properties(gpu_plans PROPERTIES LABELS emulators)
endif()
if(TARGET fake_metal)
  add_gpu_check(metal_fake ENVIRONMENT TINYGRAD_DEVICE=METAL
    TINYGRAD_METAL_LIBRARY=$<TARGET_FILE:fake_metal> TINYGRAD_FAKE_ADDRESS_SPACES=1)
  set_tests_properties(gpu_on_metal_fake PROPERTIES LABELS emulators)
endif()

if(TARGET example_backend)
  add_check(backend_from_user_code example_backend)
  set_tests_properties(backend_from_user_code PROPERTIES PASS_REGULAR_EXPRESSION "SERIAL: one core.*on SERIAL: 54\n")
endif()
