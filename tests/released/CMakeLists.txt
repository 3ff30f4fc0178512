# Code that was written for the last release must build and run unchanged.

function(add_released_check part)
  add_check(released_${part} ${CMAKE_CURRENT_SOURCE_DIR}/check.sh ${part} ${CMAKE_CXX_COMPILER}
    $<TARGET_FILE:tinygrad_compiled> -idirafter ${TINYGRAD_HANA_INCLUDE_DIR} ${ARGN})
  set_tests_properties(released_${part} PROPERTIES LABELS released SKIP_RETURN_CODE 77)
endfunction()

add_released_check(backend)
set(doctest -idirafter ${TINYGRAD_DOCTEST_INCLUDE_DIR} $<TARGET_OBJECTS:test_main>)
if(TARGET test_docs)
  add_released_check(manual ${doctest} -idirafter ${TINYGRAD_DLPACK_INCLUDE_DIR})
endif()
if(TARGET test_docs_distributed)
  add_released_check(distributed ${doctest})
endif()
