#!/usr/bin/env bash
# Usage: single_header.sh COMPILER
# The single header beside a source file, with no link flag: optimised, as C++23, and with -ffast-math.
# The program uses no `jit`, since some of GCC's warnings show only when the engine has few callers.
# shellcheck source=tests/install/common.sh
source "$(dirname "$0")/common.sh"
compiler=$1

cp "$root/single_include/tinygrad.hpp" "$here/fast_math.cpp" .
"$compiler" -std=c++2b -O2 -ffast-math "${warnings[@]}" -MD -MF headers fast_math.cpp -o program
./program

others=$(tr ' ' '\n' <headers | grep -E '/(boost|clang-c|llvm|CL|tinygrad)/' | grep -v /boost/hana/ || true)
[[ -z $others ]] || fail "It needs more than Hana: $others"
