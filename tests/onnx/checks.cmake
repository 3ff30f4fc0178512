# The tests of ONNX models need protozero, which the example has found.

if(TARGET test_onnx)
  target_include_directories(test_onnx SYSTEM PRIVATE ${TINYGRAD_PROTOZERO_INCLUDE_DIR})
  add_check(onnx_example ${CMAKE_CURRENT_SOURCE_DIR}/onnx/example.sh $<TARGET_FILE:example_onnx>)
endif()
