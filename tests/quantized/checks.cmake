# The example chat, built for the tiny Llama in files/.

if(TARGET example_chat)
  add_executable(tiny_chat ${PROJECT_SOURCE_DIR}/examples/chat/main.cpp)
  target_compile_definitions(tiny_chat PRIVATE LLAMA_SIZES=2,4,2,32,64,260,96,8)
  target_link_libraries(tiny_chat PRIVATE $<TARGET_PROPERTY:example_chat,LINK_LIBRARIES>)
  add_check(chat ${CMAKE_CURRENT_SOURCE_DIR}/quantized/chat.sh $<TARGET_FILE:tiny_chat>)
endif()
