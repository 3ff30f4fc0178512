# The C++ blocks of the manual, as doctest programs.

# Usage: add_manual_program(TARGET PAGES page... HEADERS header...)
function(add_manual_program target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "PAGES;HEADERS")
  list(TRANSFORM arg_PAGES PREPEND ${PROJECT_SOURCE_DIR}/)
  add_custom_command(OUTPUT ${target}.cpp
    COMMAND ${CMAKE_COMMAND} "-DPAGES=${arg_PAGES}" "-DHEADERS=${arg_HEADERS}" -DOUTPUT=${target}.cpp
      -P ${CMAKE_CURRENT_SOURCE_DIR}/extract.cmake
    DEPENDS extract.cmake ${arg_PAGES}
    VERBATIM)
  add_executable(${target} ${CMAKE_CURRENT_BINARY_DIR}/${target}.cpp)
  target_link_libraries(${target} PRIVATE test_main tinygrad::compiled)
  # A block may name a result only to show its type.
  target_compile_options(${target} PRIVATE -Wno-unused-variable -Wno-unused-but-set-variable)
endfunction()

add_manual_program(test_docs
  PAGES README.md docs/tutorial.md docs/coming-from.md docs/tensors.md docs/operations.md docs/accuracy.md
    docs/gradients.md docs/nn.md docs/jit.md docs/lengths.md docs/files.md docs/models.md docs/quantized.md
    docs/llama.md docs/onnx.md docs/backends.md docs/export.md docs/install.md docs/inspect.md docs/settings.md
    docs/architecture.md docs/numerical.md docs/browser.md
  HEADERS tinygrad/custom_optimizer.hpp tinygrad/dlpack.hpp tinygrad/models/bert.hpp tinygrad/models/gpt2.hpp
    tinygrad/models/llama.hpp tinygrad/onnx.hpp)
target_include_directories(test_docs SYSTEM PRIVATE ${TINYGRAD_DLPACK_INCLUDE_DIR} ${TINYGRAD_PROTOZERO_INCLUDE_DIR})
configure_file(../onnx/files/classifier.onnx classifier.onnx COPYONLY)
use_precompiled(tensors test_docs)
add_check(docs test_docs)

if(TARGET tinygrad::mpi)
  add_manual_program(test_docs_distributed PAGES docs/distributed.md HEADERS tinygrad/distributed.hpp)
  target_link_libraries(test_docs_distributed PRIVATE tinygrad::mpi)
  add_check(docs_distributed ${PROJECT_SOURCE_DIR}/tests/distributed/job.sh 2 $<TARGET_FILE:test_docs_distributed>)
else()
  add_check(docs_distributed sh -c "echo 'Skipped: MPI is missing' && exit 77")
  set_tests_properties(docs_distributed PROPERTIES SKIP_RETURN_CODE 77)
endif()
