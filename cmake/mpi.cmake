# tinygrad::mpi adds MPI, for <tinygrad/distributed.hpp>. Link it beside tinygrad::tinygrad or tinygrad::compiled.

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
unset(MPI_CXX_SKIP_MPICXX)
if(MPI_CXX_FOUND AND NOT TARGET tinygrad::mpi)
  add_library(tinygrad::mpi INTERFACE IMPORTED GLOBAL)
  target_link_libraries(tinygrad::mpi INTERFACE tinygrad::tinygrad)
  # MPI's own target is known only in this directory, so what it says is copied.
  foreach(property IN ITEMS INCLUDE_DIRECTORIES COMPILE_DEFINITIONS COMPILE_OPTIONS LINK_OPTIONS LINK_LIBRARIES)
    get_property(tinygrad_mpi_value TARGET MPI::MPI_CXX PROPERTY INTERFACE_${property})
    set_property(TARGET tinygrad::mpi APPEND PROPERTY INTERFACE_${property} ${tinygrad_mpi_value})
  endforeach()
endif()
