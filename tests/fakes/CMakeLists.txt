# Stand-ins for GPU drivers, which run the library's own host code and kernels on this machine: docs/fakes.md.

# Clang 14 does not check the alignment of a struct that is copied whole, which is how kernels move vectors.
find_program(TINYGRAD_FAKE_COMPILER NAMES g++ ${CMAKE_CXX_COMPILER} DOC "Builds GPU kernels for the fakes")

# What the fakes share: the runner of GPU threads, and the build of kernels for the host.
add_library(fake_support STATIC host_program.cpp simt_runner.cpp)
set_target_properties(fake_support PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
target_include_directories(fake_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(fake_support PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(fake_support PRIVATE
  SIMT_COMPILER="${TINYGRAD_FAKE_COMPILER}"
  SIMT_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}"
  SIMT_CACHE="${CMAKE_CURRENT_BINARY_DIR}/kernels")
# Sanitizers and shadow stacks cannot follow the fibers.
set_source_files_properties(simt_runner.cpp PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all;-fcf-protection=none")

set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_subdirectory(cuda)
add_subdirectory(metal)
