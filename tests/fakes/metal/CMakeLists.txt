# The Metal fake, and the tests of the Metal runtime against it: docs/metal.md.

find_program(TINYGRAD_METAL_FAKE_CLANG clang)

add_library(fake_metal SHARED metal.cpp)
set_target_properties(fake_metal PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_link_libraries(fake_metal PRIVATE fake_support)
target_compile_definitions(fake_metal PRIVATE
  METAL_FAKE_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}"
  METAL_FAKE_CLANG="${TINYGRAD_METAL_FAKE_CLANG}")

add_executable(test_metal_runtime device_tests.cpp fake_tests.cpp)
add_dependencies(test_metal_runtime fake_metal)
target_link_libraries(test_metal_runtime PRIVATE test_main tinygrad::tinygrad)
target_compile_definitions(test_metal_runtime PRIVATE METAL_FAKE="$<TARGET_FILE:fake_metal>")
use_precompiled(standard test_metal_runtime)
add_check(metal_runtime test_metal_runtime --test-suite-exclude=address_spaces)

if(TINYGRAD_METAL_FAKE_CLANG)
  add_check(metal_address_spaces test_metal_runtime --test-suite=address_spaces)
else()
  add_check(metal_address_spaces sh -c "exit 77")
  set_tests_properties(metal_address_spaces PROPERTIES SKIP_RETURN_CODE 77)
endif()
