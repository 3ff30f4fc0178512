# Exports, built and run as their users would.

target_compile_definitions(test_export PRIVATE TESTS_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")

if(TARGET example_filter)
  add_check(export_on_cortex_m4 ${CMAKE_CURRENT_LIST_DIR}/on_cortex_m4.sh $<TARGET_FILE:example_filter>
    ${PROJECT_BINARY_DIR}/examples/denoiser.export/denoiser ${PROJECT_SOURCE_DIR}/examples/export_gru)
  set_tests_properties(export_on_cortex_m4 PROPERTIES SKIP_RETURN_CODE 77 LABELS emulators)
  add_check(export_classifier ${CMAKE_CURRENT_LIST_DIR}/classifier.sh $<TARGET_FILE:example_mnist> --epochs 1)
  set_tests_properties(export_classifier PROPERTIES COST 50)
endif()
if(TARGET example_export_gpt2)
  add_check(export_gpt2 ${CMAKE_CURRENT_LIST_DIR}/gpt2.sh $<TARGET_FILE:example_export_gpt2>)
endif()
