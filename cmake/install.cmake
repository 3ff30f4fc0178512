# What `cmake --install` and `cpack` deliver. Its files find each other by relative paths, so the whole can be moved.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tinygrad)

install(DIRECTORY include/ TYPE INCLUDE)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/tinygrad)
install(TARGETS tinygrad EXPORT tinygrad INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
foreach(module IN ITEMS tinygrad_clang tinygrad_opencl)
  if(TARGET ${module})
    set_target_properties(${module} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
    install(TARGETS ${module} EXPORT tinygrad LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/tinygrad)
  endif()
endforeach()

# For find_package. No release breaks a program that was written for an earlier one.
install(EXPORT tinygrad NAMESPACE tinygrad:: FILE tinygrad-targets.cmake DESTINATION ${package_folder})
configure_file(cmake/tinygrad-config.cmake.in package/tinygrad-config.cmake @ONLY)
write_basic_package_version_file(package/tinygrad-config-version.cmake COMPATIBILITY AnyNewerVersion)
list(TRANSFORM tinygrad_extensions PREPEND cmake/ OUTPUT_VARIABLE extensions)
install(FILES cmake/engine.cpp cmake/hana.cmake ${extensions}
  ${PROJECT_BINARY_DIR}/package/tinygrad-config.cmake ${PROJECT_BINARY_DIR}/package/tinygrad-config-version.cmake
  DESTINATION ${package_folder})

# For pkg-config.
file(RELATIVE_PATH headers_from_pc_file ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
set(hana_flag "")
if(NOT TINYGRAD_HANA_INCLUDE_DIR IN_LIST CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES)
  set(hana_flag " -isystem ${TINYGRAD_HANA_INCLUDE_DIR}")
endif()
foreach(pc_file IN ITEMS tinygrad.pc tinygrad-compiled.pc)
  configure_file(cmake/${pc_file}.in package/${pc_file} @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/package/${pc_file} DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  include(CPack)
endif()
