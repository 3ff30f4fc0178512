# Each folder with a main.cpp is an example: target example_NAME, program build/examples/NAME. An example whose
# libraries are missing is left out; examples/run installs them.

set(TINYGRAD_GPT2_SIZE small CACHE STRING "The GPT-2 that the examples load: small, medium, large or xl")
if(NOT TINYGRAD_GPT2_SIZE MATCHES "^(small|medium|large|xl)$")
  message(FATAL_ERROR "TINYGRAD_GPT2_SIZE must be small, medium, large or xl, not ${TINYGRAD_GPT2_SIZE}")
endif()

find_path(TINYGRAD_CLI11_INCLUDE_DIR CLI/CLI.hpp)
if(NOT TINYGRAD_CLI11_INCLUDE_DIR)
  message(STATUS "tinygrad: no CLI11 (on Debian: libcli11-dev), so the examples are left out")
  return()
endif()

# Usage: add_support(NAME [HEADERS ...] [LIBRARIES ...] [USES NAME...])
# Builds support/NAME.cpp as the target support_NAME, if all that it needs is there.
function(add_support name)
  cmake_parse_arguments(PARSE_ARGV 1 needed "" "" "HEADERS;LIBRARIES;USES")
  list(TRANSFORM needed_USES PREPEND support_)
  foreach(header IN LISTS needed_HEADERS)
    string(MAKE_C_IDENTIFIER TINYGRAD_${header} variable)
    find_path(${variable} ${header})
    list(APPEND folders ${${variable}})
  endforeach()
  foreach(library IN LISTS needed_LIBRARIES)
    find_library(TINYGRAD_lib${library} ${library})
    list(APPEND libraries ${TINYGRAD_lib${library}})
  endforeach()
  foreach(used IN LISTS needed_USES)
    if(NOT TARGET ${used})
      return()
    endif()
  endforeach()
  if("${folders};${libraries}" MATCHES NOTFOUND)
    return()
  endif()
  add_library(support_${name} STATIC support/${name}.cpp)
  target_include_directories(support_${name} SYSTEM PUBLIC ${folders})
  target_link_libraries(support_${name} PUBLIC ${libraries} ${needed_USES})
endfunction()

# Usage: add_example(NAME SUPPORT...)
function(add_example name)
  foreach(support IN LISTS ARGN)
    if(NOT TARGET support_${support})
      message(STATUS "tinygrad: the example ${name} is left out until examples/run installs its libraries")
      return()
    endif()
  endforeach()
  list(TRANSFORM ARGN PREPEND support_ OUTPUT_VARIABLE libraries)
  add_executable(example_${name} ${name}/main.cpp)
  set_target_properties(example_${name} PROPERTIES OUTPUT_NAME ${name})
  target_include_directories(example_${name} SYSTEM PRIVATE ${TINYGRAD_CLI11_INCLUDE_DIR})
  target_link_libraries(example_${name} PRIVATE tinygrad::compiled ${libraries})
endfunction()

add_support(command_line HEADERS CLI/CLI.hpp)
add_support(download HEADERS curl/curl.h openssl/evp.h LIBRARIES curl crypto)
add_support(json HEADERS nlohmann/json.hpp)
add_support(words HEADERS pcre2.h LIBRARIES pcre2-8)
add_support(tokenizer USES json words)
add_support(image HEADERS stb/stb_image.h LIBRARIES stb USES json)

add_example(backend)
add_example(mnist)
add_example(gpt2 command_line download tokenizer)
add_example(finetune command_line download tokenizer)
add_example(classify command_line download image)
add_example(export_gpt2 command_line download tokenizer)
add_example(export_gru command_line)

# A C program on a library that an example exports at build time.
enable_language(C)
tinygrad_add_export(denoiser COMMAND example_export_gru --out)
add_executable(example_filter export_gru/filter.c)
target_link_libraries(example_filter PRIVATE denoiser)

set_property(SOURCE gpt2/main.cpp finetune/main.cpp export_gpt2/main.cpp
  PROPERTY COMPILE_DEFINITIONS EXAMPLES_GPT2_CONFIG=gpt2_${TINYGRAD_GPT2_SIZE})
# These run once, or only record what kernels then do, so optimising them would only slow the build.
set_property(SOURCE support/command_line.cpp support/download.cpp backend/main.cpp gpt2/main.cpp
  finetune/main.cpp classify/main.cpp export_gpt2/main.cpp export_gru/main.cpp
  PROPERTY COMPILE_OPTIONS -O0)
