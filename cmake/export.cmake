# tinygrad_add_export(NAME COMMAND PROGRAM [ARGUMENTS...] [DEPENDS FILES...] [OPENMP | WASM])
#
# Runs PROGRAM at build time, with the path to export to as its last argument, and builds what it writes as the static
# C library NAME. The target's property TINYGRAD_WEIGHTS is the path of NAME.safetensors.
# With WASM, the program must export for "wasm". The target then builds NAME.wasm with Clang, beside NAME.mjs in the
# folder that its property TINYGRAD_FOLDER names.

# As a script, it copies the flags that the first line of SOURCE asks for into the file FLAGS.
if(CMAKE_SCRIPT_MODE_FILE)
  if(NOT EXISTS "${SOURCE}")
    message(FATAL_ERROR "The program did not write ${SOURCE}. It must pass its last argument to export_c as the path.")
  endif()
  file(STRINGS "${SOURCE}" first_line LIMIT_COUNT 1)
  string(REGEX MATCHALL " (-m|-D|--target=|-nostartfiles|-Wl,)[^ ]*" flags "${first_line}")
  if(WASM AND NOT flags MATCHES wasm32)
    message(FATAL_ERROR "With WASM, the program must set .target = \"wasm\" for ${SOURCE}.")
  elseif(NOT WASM AND flags MATCHES wasm32)
    message(FATAL_ERROR "${SOURCE} is for the target \"wasm\", so add WASM to tinygrad_add_export.")
  endif()
  file(WRITE "${FLAGS}" -fno-fast-math ${flags} "\n")
  return()
endif()

function(tinygrad_add_export name)
  cmake_parse_arguments(PARSE_ARGV 1 given "OPENMP;WASM" "" "COMMAND;DEPENDS")
  if(NOT given_COMMAND OR given_UNPARSED_ARGUMENTS OR (given_OPENMP AND given_WASM))
    message(FATAL_ERROR
      "Usage: tinygrad_add_export(NAME COMMAND PROGRAM [ARGUMENTS...] [DEPENDS FILES...] [OPENMP | WASM])")
  endif()
  if(NOT given_WASM AND NOT CMAKE_C_COMPILER_LOADED)
    message(FATAL_ERROR "tinygrad_add_export builds C: add it to project(... LANGUAGES), or call enable_language(C).")
  endif()

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${name}.export")
  set(stem "${folder}/${name}")
  list(GET given_COMMAND 0 program)
  if(TARGET "${program}" OR IS_ABSOLUTE "${program}")
    list(APPEND given_DEPENDS "${program}")
  endif()
  add_custom_command(OUTPUT "${stem}.c" "${stem}.h" "${stem}.flags"
    COMMAND ${given_COMMAND} "${stem}"
    COMMAND ${CMAKE_COMMAND} "-DSOURCE=${stem}.c" "-DFLAGS=${stem}.flags" -DWASM=${given_WASM}
      -P "${CMAKE_CURRENT_FUNCTION_LIST_FILE}"
    DEPENDS ${given_DEPENDS}
    COMMENT "Exporting ${name} as C"
    VERBATIM)

  if(given_WASM)
    find_program(TINYGRAD_WASM_COMPILER clang REQUIRED DOC "The Clang that builds exports for WebAssembly")
    add_custom_command(OUTPUT "${stem}.wasm"
      COMMAND "${TINYGRAD_WASM_COMPILER}" -O2 "@${stem}.flags" "${stem}.c" -o "${stem}.wasm"
      DEPENDS "${stem}.c" "${stem}.flags"
      COMMENT "Building ${name}.wasm"
      VERBATIM)
    add_custom_target(${name} ALL DEPENDS "${stem}.wasm")
    set_target_properties(${name} PROPERTIES TINYGRAD_WEIGHTS "${stem}.safetensors" TINYGRAD_FOLDER "${folder}")
    return()
  endif()

  add_library(${name} STATIC "${stem}.c" "${stem}.h")
  set_target_properties(${name} PROPERTIES TINYGRAD_WEIGHTS "${stem}.safetensors")
  target_include_directories(${name} PUBLIC "$<BUILD_INTERFACE:${folder}>")
  target_compile_features(${name} PRIVATE c_std_11)
  # Nobody debugs generated kernels, and without the optimiser they are many times slower.
  target_compile_options(${name} PRIVATE "$<$<NOT:$<CONFIG:MinSizeRel>>:-O2>" "@${stem}.flags")
  target_link_libraries(${name} PUBLIC m)
  if(given_OPENMP)
    find_package(OpenMP REQUIRED COMPONENTS C)
    target_link_libraries(${name} PRIVATE OpenMP::OpenMP_C)
  endif()
endfunction()
