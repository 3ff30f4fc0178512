# Our side of the comparisons. Only tests/compare/run builds it.

if(TARGET example_gpt2 AND TARGET example_classify)
  add_executable(compare_ours EXCLUDE_FROM_ALL ours.cpp)
  set_target_properties(compare_ours PROPERTIES OUTPUT_NAME ours)
  target_link_libraries(compare_ours PRIVATE tinygrad::compiled support_download support_image support_tokenizer
    support_word_pieces)
endif()
