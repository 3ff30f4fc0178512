# The module through which programs reach OpenCL. Users of tinygrad::tinygrad get its path as a definition.

find_package(OpenCL QUIET)
find_path(TINYGRAD_OPENCL_HPP_INCLUDE_DIR CL/opencl.hpp HINTS ${OpenCL_INCLUDE_DIRS})
if(NOT (OpenCL_FOUND AND TINYGRAD_OPENCL_HPP_INCLUDE_DIR))
  message(STATUS "tinygrad: no OpenCL with CL/opencl.hpp; the device CL is left out")
  return()
endif()
message(STATUS "tinygrad: the device CL will use ${OpenCL_LIBRARIES}")

# For whatever includes CL/opencl.hpp itself.
add_library(tinygrad_khronos INTERFACE)
target_include_directories(tinygrad_khronos SYSTEM INTERFACE ${TINYGRAD_OPENCL_HPP_INCLUDE_DIR} ${OpenCL_INCLUDE_DIRS})
target_link_libraries(tinygrad_khronos INTERFACE ${OpenCL_LIBRARIES})

# The module must load into any program: no sanitizers, no debug containers.
set(CMAKE_CXX_FLAGS "")
set(CMAKE_MODULE_LINKER_FLAGS "")
set_directory_properties(PROPERTIES COMPILE_OPTIONS "" COMPILE_DEFINITIONS "" LINK_OPTIONS "")

add_library(tinygrad_opencl MODULE opencl_module.cpp)
add_library(tinygrad::tinygrad_opencl ALIAS tinygrad_opencl)
target_compile_features(tinygrad_opencl PRIVATE cxx_std_20)
target_compile_options(tinygrad_opencl PRIVATE ${TINYGRAD_WARNINGS} -O1 -g0 -fvisibility=hidden)
target_include_directories(tinygrad_opencl PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(tinygrad_opencl PRIVATE tinygrad_khronos Threads::Threads)
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  # Or its calls to the standard library's templates would bind to the program's instrumented copies.
  target_link_options(tinygrad_opencl PRIVATE LINKER:-Bsymbolic)
endif()

add_dependencies(tinygrad tinygrad_opencl)
target_compile_definitions(tinygrad INTERFACE "TINYGRAD_OPENCL_MODULE=\"$<TARGET_FILE:tinygrad::tinygrad_opencl>\"")
