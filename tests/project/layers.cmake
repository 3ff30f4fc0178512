# Fails if a header under ROOT/include/tinygrad includes one from a layer that it may not use, shares its name with
# another, or breaks the rule for what a header-only program builds cold.
cmake_minimum_required(VERSION 3.21)

# What each folder may include, besides base/ and itself: folders, or single headers. The deepest folder here applies.
set(base_uses "")
set(ir_uses "")
set(graph_uses ir)
set(compiler_uses ir)
set(compiler/schedule_uses ir compiler/compile_options.hpp compiler/codegen/gpu/products/blocking_rules.hpp)
set(compiler/codegen_uses ir)
set(compiler/render_uses ir)
set(runtime_uses "")
set(io_uses "")
set(engine_uses ir graph compiler runtime waist/api.hpp)
set(jit_uses ${engine_uses} engine)
set(export_uses ${jit_uses} jit io)
set(inspect_uses ${jit_uses} jit io)
set(dist_uses ${jit_uses} calls/apply.hpp io/deferred.hpp) # and the public header
set(calls_uses graph/value.hpp graph/ops/promotion.hpp graph/ops/conventions.hpp)
set(routines_uses ir graph compiler/codegen waist/api.hpp)
set(calls/lowering_uses ir graph routines calls waist/api.hpp)
set(tensor_uses calls waist/api.hpp)
set(nn_uses ${tensor_uses} tensor graph/ops/conventions.hpp)
set(nn/definitions_uses ${nn_uses} nn graph io dist/collectives.hpp)
set(waist_uses graph/value.hpp io)
set(quant_uses ir graph io waist/api.hpp) # and the public header
set(onnx_uses ir graph calls io waist/api.hpp) # likewise
set(models_uses io/json.hpp io/source.hpp) # and the public headers, like any other program
# These two gather the definitions of all layers.
set(may_include_anything waist/definitions.hpp engine/engine.hpp)

# What a replay on the CPU does not run, or hardly.
set(cold_folders ir graph routines calls/lowering compiler engine runtime/building runtime/cpu/toolchain
  runtime/cuda runtime/metal runtime/opencl export inspect nn/definitions)
set(hot_within_cold engine/running graph/value.hpp)
# A container's template is cold, as it is built for each type of element, and the base that they all share is hot.
set(partly_cold_folder base/containers)

# Sets `result` to whether `path` is one of the remaining arguments, or lies in one.
function(lies_in result path)
  set(${result} FALSE PARENT_SCOPE)
  foreach(place IN LISTS ARGN)
    cmake_path(IS_PREFIX place "${path}" is_inside)
    if(is_inside)
      set(${result} TRUE PARENT_SCOPE)
    endif()
  endforeach()
endfunction()

function(check_includes header)
  cmake_path(GET header PARENT_PATH layer)
  while(layer AND NOT DEFINED ${layer}_uses)
    cmake_path(GET layer PARENT_PATH layer)
  endwhile()
  if(NOT layer)
    message(SEND_ERROR "${header} belongs to no layer that this test knows")
  endif()

  file(STRINGS "${library}/${header}" directives REGEX "^ *# *include *(\"|<tinygrad)")
  if(layer MATCHES "^(dist|models|onnx|quant)$")
    list(REMOVE_ITEM directives "#include <tinygrad.hpp>" "#include <tinygrad/gguf.hpp>")
  endif()
  foreach(directive IN LISTS directives)
    if(directive MATCHES "\\.\\./" OR NOT directive MATCHES "^#include \"tinygrad/([^/]+/[^\"]+)\"")
      message(SEND_ERROR "${header}: write `${directive}` as #include \"tinygrad/LAYER/...\"")
      continue()
    endif()
    set(included ${CMAKE_MATCH_1})
    lies_in(is_allowed ${included} base ${layer} ${${layer}_uses})
    if(NOT is_allowed)
      message(SEND_ERROR "${header} may not include ${included}")
    endif()
  endforeach()
endfunction()

# A header that was first included between the two marks would be cold too, so they come after all includes.
function(check_cold_marks header)
  file(READ "${library}/${header}" text)
  lies_in(is_cold ${header} ${cold_folders})
  lies_in(is_hot ${header} ${hot_within_cold})
  lies_in(is_partly_cold ${header} ${partly_cold_folder})
  if(is_cold AND NOT is_hot AND text MATCHES "\nnamespace ")
    if(NOT text MATCHES "\nTINYGRAD_BEGIN_COLD\nnamespace .*\nTINYGRAD_END_COLD\n")
      message(SEND_ERROR "${header}: put TINYGRAD_BEGIN_COLD and TINYGRAD_END_COLD around its namespace")
    endif()
  elseif(NOT is_partly_cold AND text MATCHES "\nTINYGRAD_BEGIN_COLD")
    message(SEND_ERROR "${header} is marked cold, but its folder is not")
  endif()
endfunction()

set(library "${ROOT}/include/tinygrad")
file(GLOB_RECURSE headers RELATIVE "${library}" "${library}/*.hpp")
if(NOT headers)
  message(FATAL_ERROR "there are no headers in ${library}")
endif()

foreach(header IN LISTS headers)
  cmake_path(GET header FILENAME name)
  if(DEFINED first_named_${name})
    message(SEND_ERROR "${header} and ${first_named_${name}} have the same name")
  endif()
  set(first_named_${name} ${header})

  # Optional headers lie beside the layers, and build on all of <tinygrad.hpp>.
  if(header MATCHES "/" AND NOT header IN_LIST may_include_anything)
    check_includes(${header})
  endif()
  check_cold_marks(${header})
endforeach()
