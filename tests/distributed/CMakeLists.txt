# Several ranks on this machine, under Open MPI's mpirun.

if(NOT TARGET tinygrad::mpi)
  add_check(distributed sh -c "echo 'Skipped: MPI is missing' && exit 77")
  set_tests_properties(distributed PROPERTIES SKIP_RETURN_CODE 77)
  return()
endif()

add_executable(test_distributed collectives.cpp overlap.cpp sharding.cpp training.cpp)
set_target_properties(test_distributed PROPERTIES UNITY_BUILD ON)
target_link_libraries(test_distributed PRIVATE test_main tinygrad::compiled tinygrad::mpi)
add_executable(rank_scenarios scenarios.cpp)
target_link_libraries(rank_scenarios PRIVATE tinygrad::compiled tinygrad::mpi)

set(job ${CMAKE_CURRENT_SOURCE_DIR}/job.sh)
set(tests $<TARGET_FILE:test_distributed>)
set(fake $<TARGET_FILE:fake_cuda>)
set(on_gpus ${CMAKE_COMMAND} -E env TINYGRAD_DEVICE=CUDA TINYGRAD_CUDA_LIBRARY=${fake}
  TINYGRAD_NVRTC_LIBRARY=${fake} TINYGRAD_NCCL_LIBRARY=${fake})

add_check(distributed_alone ${job} alone ${tests} --no-skip)
add_check(distributed_2 ${job} 2 ${tests})
add_check(distributed_3_over_tcp ${CMAKE_COMMAND} -E env OMPI_MCA_btl=self,tcp ${job} 3 ${tests})
add_check(distributed_nccl_fake ${on_gpus} ${job} 2 ${tests} --test-suite-exclude=long)
set_tests_properties(distributed_nccl_fake PROPERTIES LABELS emulators)
add_check(distributed_gpus ${on_gpus} ${job} gpus $<TARGET_FILE:rank_scenarios>)
add_check(distributed_endings ${job} endings $<TARGET_FILE:rank_scenarios>)
add_check(distributed_cores ${job} cores $<TARGET_FILE:rank_scenarios>)
if(TARGET example_train_parallel)
  add_check(distributed_resumes ${job} resumes $<TARGET_FILE:example_train_parallel>)
  set_tests_properties(distributed_resumes PROPERTIES COST 50)
endif()
