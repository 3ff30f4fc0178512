#!/usr/bin/env bash
# Usage: precompile.sh COMPILER INCLUDE_FOLDER PRELUDE
# Writes a header that includes the library, and precompiles it for expect_error.sh.
set -euo pipefail
compiler=$1 include=$2 prelude=$3

printf '#define TINYGRAD_SEPARATE_COMPILATION\n#include <tinygrad.hpp>\n' >"$prelude"
"$compiler" -std=c++20 -I"$include" -x c++-header "$prelude" -o "$prelude.gch"
