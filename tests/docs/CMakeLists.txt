# The C++ blocks of the manual, as one doctest program.

set(pages README.md docs/tensors.md docs/operations.md docs/gradients.md docs/nn.md docs/jit.md
  docs/static-shapes.md docs/files.md docs/backends.md docs/export.md docs/install.md)
list(TRANSFORM pages PREPEND ${PROJECT_SOURCE_DIR}/)

add_custom_command(OUTPUT blocks.cpp
  COMMAND ${CMAKE_COMMAND} "-DPAGES=${pages}" -DOUTPUT=blocks.cpp -P ${CMAKE_CURRENT_SOURCE_DIR}/extract.cmake
  DEPENDS extract.cmake ${pages}
  VERBATIM)

add_executable(test_docs ${CMAKE_CURRENT_BINARY_DIR}/blocks.cpp)
target_include_directories(test_docs SYSTEM PRIVATE ${TINYGRAD_DLPACK_INCLUDE_DIR})
target_link_libraries(test_docs PRIVATE test_main tinygrad::compiled)
use_precompiled(tensors test_docs)
# A block may name a result only to show its type.
target_compile_options(test_docs PRIVATE -Wno-unused-variable -Wno-unused-but-set-variable)
add_check(docs test_docs)
