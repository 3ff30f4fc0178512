# A user's project, which gets the library in the way named by WAY.
cmake_minimum_required(VERSION 3.21)
project(consumer LANGUAGES CXX)

if(WAY STREQUAL "find_package")
  find_package(tinygrad ${VERSION} REQUIRED)
elseif(WAY STREQUAL "FetchContent")
  include(FetchContent)
  FetchContent_Declare(tinygrad GIT_REPOSITORY ${URL} GIT_TAG main)
  FetchContent_MakeAvailable(tinygrad)
else()
  add_subdirectory(${CMAKE_BINARY_DIR}/_deps/tinygrad-src _deps/tinygrad-build)
endif()

add_executable(app app.cpp)
target_link_libraries(app PRIVATE tinygrad::compiled)

if(WAY STREQUAL "find_package")
  if(NOT COMMAND tinygrad_add_export OR (MPI_CXX_FOUND AND NOT TARGET tinygrad::mpi))
    message(FATAL_ERROR "The package lacks tinygrad_add_export or tinygrad::mpi.")
  endif()

  # The program and two shared libraries each hold a private copy of the header-only engine.
  add_library(part OBJECT part.cpp)
  set_target_properties(part PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  target_link_libraries(part PUBLIC tinygrad::tinygrad)
  foreach(library IN ITEMS first second)
    add_library(${library} SHARED $<TARGET_OBJECTS:part>)
  endforeach()
  add_executable(parts parts.cpp)
  target_link_libraries(parts PRIVATE part first second)
  target_link_options(parts PRIVATE LINKER:--no-as-needed)
endif()
