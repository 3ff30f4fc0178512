# A Llama's sizes are in its type, so a program that runs one is built once for each size.
include_guard()

set(TINYGRAD_LLAMA_SIZES 30_9_3_576_1536_49152_8192_64 CACHE STRING
  "The Llamas to build for, as a list. Each is the eight fields of its LlamaConfig, joined by underscores")

# Usage: add_llama_programs(PREFIX NAME SOURCE LIBRARY...)
# The target PREFIX_NAME is for the first size, and PREFIX_NAME_SIZES for each of the others.
function(add_llama_programs prefix name source)
  list(GET TINYGRAD_LLAMA_SIZES 0 first)
  foreach(sizes IN LISTS TINYGRAD_LLAMA_SIZES)
    if(NOT sizes MATCHES "^[0-9]+(_[0-9]+)+$")
      message(FATAL_ERROR "TINYGRAD_LLAMA_SIZES cannot hold \"${sizes}\"")
    endif()
    set(program ${name}_${sizes})
    if(sizes STREQUAL first)
      set(program ${name})
    endif()
    add_executable(${prefix}_${program} EXCLUDE_FROM_ALL ${source})
    set_target_properties(${prefix}_${program} PROPERTIES OUTPUT_NAME ${program})
    string(REPLACE _ , fields ${sizes})
    target_compile_definitions(${prefix}_${program} PRIVATE LLAMA_SIZES=${fields})
    target_link_libraries(${prefix}_${program} PRIVATE tinygrad::compiled ${ARGN})
  endforeach()
endfunction()
