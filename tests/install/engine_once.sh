#!/usr/bin/env bash
# Usage: engine_once.sh COMPILER VERSION
# A program of several files, with only the single header and engine.cpp. The engine gets the flags of CMake's Release
# build, since some of GCC's warnings show only at -O3.
# shellcheck source=tests/install/common.sh
source "$(dirname "$0")/common.sh"
compiler=$1 version=$2

cp "$root/single_include/tinygrad.hpp" "$root/cmake/engine.cpp" "$here"/consumer/{app.cpp,part.cpp,part.hpp} .
release=(-std=c++20 -O3 -DNDEBUG -fPIC "${warnings[@]}")
"$compiler" "${release[@]}" -E engine.cpp -o engine.ii
if grep -E 'pragma (GCC optimize ?\("O|clang optimize off)' engine.ii; then fail "The engine is partly built cold."; fi
"$compiler" "${release[@]}" -c engine.cpp

"$compiler" -std=c++20 -DTINYGRAD_SEPARATE_COMPILATION -I. "${warnings[@]}" -c app.cpp part.cpp
require_no_engine_in app.o part.o
"$compiler" app.o part.o engine.o -o app
output=$(./app)
[[ $output == "$version [2. 4. 6.]" ]] || fail "The program printed: $output"
