# Exports for WebAssembly: in Node.js, and the page of examples/run browser in headless Chromium.

if(NOT TARGET browser_page)
  return()
endif()

add_executable(test_wasm EXCLUDE_FROM_ALL modules.cpp)
target_link_libraries(test_wasm PRIVATE test_main tinygrad::compiled)
use_precompiled(tensors test_wasm)
add_check(wasm_modules test_wasm)

# Debian's Selenium is for Debian's own Python.
add_check(wasm_page /usr/bin/python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/test_page.py ${PROJECT_BINARY_DIR})
add_check(wasm_types ${CMAKE_CURRENT_SOURCE_DIR}/check_types.sh ${PROJECT_BINARY_DIR}/examples/page)
add_check(wasm_page_is_built ${CMAKE_COMMAND} --build ${PROJECT_BINARY_DIR} --target browser_page test_wasm)
set_tests_properties(wasm_page_is_built PROPERTIES FIXTURES_SETUP wasm RUN_SERIAL ON)
set_tests_properties(wasm_modules wasm_page wasm_types PROPERTIES FIXTURES_REQUIRED wasm)
set_tests_properties(wasm_page_is_built wasm_modules wasm_page wasm_types PROPERTIES LABELS browser)
