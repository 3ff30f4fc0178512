# Each way of getting the library, tried as a user would. Building the engine is slow, so each build checks much.

function(add_install_check name)
  add_check(install_${name} ${CMAKE_CURRENT_SOURCE_DIR}/${name}.sh ${ARGN})
  set_tests_properties(install_${name} PROPERTIES LABELS install)
endfunction()

add_executable(write_dataset write_dataset.cpp)
target_include_directories(write_dataset PRIVATE ..)

add_install_check(single_header ${CMAKE_CXX_COMPILER})
add_install_check(engine_once ${CMAKE_CXX_COMPILER} ${PROJECT_VERSION})
# The two that optimise the engine take longest, so they start first.
set_tests_properties(install_single_header install_engine_once PROPERTIES COST 200)
if(TARGET tinygrad_clang)
  add_install_check(subproject ${PROJECT_VERSION})
endif()
if(TINYGRAD_INSTALL)
  set(package ${PROJECT_BINARY_DIR} ${CMAKE_INSTALL_LIBDIR} ${PROJECT_VERSION})
  add_install_check(pkg_config ${package} $<TARGET_FILE:write_dataset>)
  if(TARGET tinygrad_clang)
    add_install_check(package ${package})
  endif()
endif()

# The scripts build these. The target gives clang-tidy their flags.
add_library(install_sources OBJECT EXCLUDE_FROM_ALL fast_math.cpp consumer/app.cpp consumer/part.cpp consumer/parts.cpp)
target_link_libraries(install_sources PRIVATE tinygrad::compiled)
