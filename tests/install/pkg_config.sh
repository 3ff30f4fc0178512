#!/usr/bin/env bash
# Usage: pkg_config.sh BUILD_FOLDER LIBDIR VERSION WRITE_DATASET
# Builds the MNIST example with the engine compiled once, as C++23 with Clang, and trains it on a tiny data set.
# shellcheck source=tests/install/common.sh
source "$(dirname "$0")/common.sh"
library_build=$1 libdir=$2 version=$3 write_dataset=$4

cmake --install "$library_build" --prefix "$work/installed" >/dev/null
mv installed prefix
export PKG_CONFIG_LIBDIR=$work/prefix/$libdir/pkgconfig
for package in tinygrad tinygrad-compiled; do
  pkg-config --exact-version "$version" "$package" || fail "pkg-config does not find version $version of $package."
done
compile=(clang++ -std=c++2b "${warnings[@]}")

# Header-only, Clang warns of any inline function that is used but not defined, so this need not be linked.
read -ra flags < <(pkg-config --cflags tinygrad)
[[ ${flags[*]} != *SEPARATE_COMPILATION* ]] || fail "The package tinygrad is not header-only."
"${compile[@]}" "${flags[@]}" -fsyntax-only "$here/consumer/app.cpp"

read -ra flags < <(pkg-config --cflags tinygrad-compiled)
read -ra libraries < <(pkg-config --libs tinygrad-compiled)
"${compile[@]}" "${flags[@]}" -c "$(pkg-config --variable=engine tinygrad-compiled)" "$root/examples/mnist/main.cpp"
require_no_engine_in main.o
clang++ main.o engine.o "${libraries[@]}" -o mnist

"$write_dataset" data
./mnist --data data --epochs 4 | tee output

# Guessing would score 10%.
tail -n 1 output | grep -Eq '^test accuracy: ([5-9][0-9]|100)\.[0-9]{2}%$'

rm data/t10k-labels-idx1-ubyte
if ./mnist --data data --epochs 1 2>errors; then fail "It ran without its labels."; fi
grep t10k-labels-idx1-ubyte errors
