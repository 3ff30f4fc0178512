# Each folder with a main.cpp is an example: target example_NAME, program build/examples/NAME.

find_path(TINYGRAD_CLI11_INCLUDE_DIR CLI/CLI.hpp)
if(NOT TINYGRAD_CLI11_INCLUDE_DIR)
  message(STATUS "tinygrad: no CLI11 (on Debian: libcli11-dev), so the examples are left out")
  return()
endif()

file(GLOB mains CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */main.cpp)
foreach(main IN LISTS mains)
  cmake_path(GET main PARENT_PATH name)
  add_executable(example_${name} ${main})
  set_target_properties(example_${name} PROPERTIES OUTPUT_NAME ${name})
  target_include_directories(example_${name} SYSTEM PRIVATE ${TINYGRAD_CLI11_INCLUDE_DIR})
  target_link_libraries(example_${name} PRIVATE tinygrad::compiled)
endforeach()
