# The module through which kernels compile in process. Users of tinygrad::tinygrad get its path as a definition.

function(find_libclang)
  file(GLOB roots /usr/lib/llvm-*)
  list(SORT roots COMPARE NATURAL ORDER DESCENDING)
  foreach(root IN ITEMS ${TINYGRAD_LLVM_ROOT} ${roots} ${CMAKE_PREFIX_PATH} /usr/local /usr)
    unset(clang_library)
    unset(llvm_library)
    find_library(clang_library clang-cpp PATHS ${root} PATH_SUFFIXES lib lib64 NO_DEFAULT_PATH NO_CACHE)
    find_library(llvm_library LLVM PATHS ${root} PATH_SUFFIXES lib lib64 NO_DEFAULT_PATH NO_CACHE)
    if(clang_library AND llvm_library AND EXISTS ${root}/include/clang/Tooling/Tooling.h
       AND EXISTS ${root}/include/llvm/Config/llvm-config.h)
      set(libclang_root ${root} PARENT_SCOPE)
      set(libclang_libraries ${clang_library} ${llvm_library} PARENT_SCOPE)
      return()
    endif()
  endforeach()
endfunction()

set(TINYGRAD_LLVM_ROOT "" CACHE PATH "The LLVM installation to try first for libclang-cpp")
find_libclang()
if(NOT libclang_root)
  message(STATUS "tinygrad: no libclang-cpp; kernels will be built by a C compiler on PATH")
  return()
endif()
message(STATUS "tinygrad: kernels will be built by libclang-cpp from ${libclang_root}")

# The module must agree with the system's LLVM, not with the program: no sanitizers, no debug containers.
set(CMAKE_CXX_FLAGS "")
set(CMAKE_MODULE_LINKER_FLAGS "")
set_directory_properties(PROPERTIES COMPILE_OPTIONS "" COMPILE_DEFINITIONS "" LINK_OPTIONS "")

add_library(tinygrad_clang MODULE clang_module.cpp)
add_library(tinygrad::tinygrad_clang ALIAS tinygrad_clang)
target_compile_features(tinygrad_clang PRIVATE cxx_std_20)
target_compile_options(tinygrad_clang PRIVATE ${TINYGRAD_WARNINGS} -O0 -g0 -fno-rtti -fvisibility=hidden)
target_include_directories(tinygrad_clang PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_include_directories(tinygrad_clang SYSTEM PRIVATE ${libclang_root}/include)
target_link_libraries(tinygrad_clang PRIVATE ${libclang_libraries})

add_dependencies(tinygrad tinygrad_clang)
target_compile_definitions(tinygrad INTERFACE "TINYGRAD_CLANG_MODULE=\"$<TARGET_FILE:tinygrad::tinygrad_clang>\"")
