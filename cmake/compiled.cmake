# tinygrad::compiled builds the engine once, and only if something links it. The package holds it as source, so that
# it gets the user's compiler and flags, and the paths at which the modules lie now.

if(TARGET tinygrad_compiled)
  return()
endif()

add_library(tinygrad_compiled STATIC EXCLUDE_FROM_ALL "${CMAKE_CURRENT_LIST_DIR}/engine.cpp")
set_target_properties(tinygrad_compiled PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_definitions(tinygrad_compiled PUBLIC TINYGRAD_SEPARATE_COMPILATION)
target_link_libraries(tinygrad_compiled PUBLIC tinygrad::tinygrad)

get_target_property(tinygrad_is_installed tinygrad::tinygrad IMPORTED)
if(tinygrad_is_installed)
  # Unlike an alias, this lets a library that links it be exported in its turn.
  add_library(tinygrad::compiled INTERFACE IMPORTED GLOBAL)
  target_link_libraries(tinygrad::compiled INTERFACE tinygrad_compiled)
else()
  add_library(tinygrad::compiled ALIAS tinygrad_compiled)
endif()
