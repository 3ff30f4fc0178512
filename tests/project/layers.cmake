# Fails if a header under ROOT/include/tinygrad includes one from a layer that it may not use, or a standard
# header that waist/standard_headers.hpp lacks.
cmake_minimum_required(VERSION 3.21)

# What each layer may include, besides base/ and itself: whole layers, or single headers.
set(base_uses "")
set(ir_uses "")
set(ops_uses ir)
set(autograd_uses ir ops)
set(schedule_uses ir)
set(codegen_uses ir)
set(render_uses ir)
set(runtime_uses "")
set(io_uses "")
set(engine_uses ir ops autograd schedule codegen render runtime io)
set(tensor_uses ir ops autograd waist/api.hpp)
set(nn_uses ${tensor_uses} tensor io)
set(models_uses "") # and the public header, like any other program

set(library "${ROOT}/include/tinygrad")
file(GLOB_RECURSE headers RELATIVE "${library}" "${library}/*")
if(NOT headers)
  message(FATAL_ERROR "there are no headers in ${library}")
endif()

file(STRINGS "${library}/engine/standard_headers.hpp" listed)
list(APPEND listed "#include <thread>") # which only distributed.hpp brings in
foreach(header IN LISTS headers)
  file(STRINGS "${library}/${header}" directives REGEX "^#include <[a-z_]+>$")
  list(REMOVE_ITEM directives ${listed} "#include <metal_stdlib>") # which is in a kernel's text
  if(directives)
    message(SEND_ERROR "${header}: add `${directives}` to waist/standard_headers.hpp")
  endif()
endforeach()

# Optional headers lie beside the layers, and build on all of <tinygrad.hpp>.
list(FILTER headers INCLUDE REGEX "/")

foreach(header IN LISTS headers)
  string(REGEX MATCH "^[^/]+" layer "${header}")
  if(NOT DEFINED ${layer}_uses)
    message(SEND_ERROR "${header} belongs to no layer that this test knows")
  endif()
  set(allowed base ${layer} ${${layer}_uses})

  file(STRINGS "${library}/${header}" directives REGEX "^ *# *include *(\"|<tinygrad)")
  if(layer STREQUAL models)
    list(REMOVE_ITEM directives "#include <tinygrad.hpp>")
  endif()
  foreach(directive IN LISTS directives)
    if(directive MATCHES "\\.\\./" OR NOT directive MATCHES "^#include \"tinygrad/(([^/]+)/[^\"]+)\"")
      message(SEND_ERROR "${header}: write `${directive}` as #include \"tinygrad/LAYER/...\"")
    elseif(NOT CMAKE_MATCH_1 IN_LIST allowed AND NOT CMAKE_MATCH_2 IN_LIST allowed)
      message(SEND_ERROR "${header} may not include ${CMAKE_MATCH_1}")
    endif()
  endforeach()
endforeach()
