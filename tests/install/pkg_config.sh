#!/usr/bin/env bash
# Usage: pkg_config.sh BUILD_FOLDER LIBDIR VERSION WRITE_DATASET
# Builds the MNIST example header-only, as C++23 with Clang, and trains it on a tiny data set.
# shellcheck source=tests/install/common.sh
source "$(dirname "$0")/common.sh"
library_build=$1 libdir=$2 version=$3 write_dataset=$4

cmake --install "$library_build" --prefix "$work/installed" >/dev/null
mv installed prefix
export PKG_CONFIG_LIBDIR=$work/prefix/$libdir/pkgconfig
pkg-config --exact-version "$version" tinygrad || fail "pkg-config does not find version $version."
read -ra flags < <(pkg-config --cflags --libs tinygrad)
clang++ -std=c++2b "${warnings[@]}" "$root/examples/mnist/main.cpp" "${flags[@]}" -o mnist

"$write_dataset" data
./mnist --data data --epochs 4 | tee output

# Guessing would score 10%.
tail -n 1 output | grep -Eq '^test accuracy: ([5-9][0-9]|100)\.[0-9]{2}%$'

rm data/t10k-labels-idx1-ubyte
if ./mnist --data data --epochs 1 2>errors; then fail "It ran without its labels."; fi
grep t10k-labels-idx1-ubyte errors
