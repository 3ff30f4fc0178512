#!/usr/bin/env bash
# Usage: header_only_mnist.sh COMPILER INCLUDE_FOLDER SOURCE WRITE_DATASET
# Builds the example with no CMake and no link flag, and trains it on a tiny data set through a compiler on PATH.
set -euo pipefail
compiler=$1 include=$2 source=$3 write_dataset=$4

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"$compiler" -std=c++20 -I"$include" "$source" -o "$work/mnist"
"$write_dataset" "$work/data"
"$work/mnist" --data "$work/data" --epochs 4 | tee "$work/output"

# Guessing would score 10%.
tail -n 1 "$work/output" | grep -Eq '^test accuracy: ([5-9][0-9]|100)\.[0-9]{2}%$'

rm "$work/data/t10k-labels-idx1-ubyte"
if "$work/mnist" --data "$work/data" --epochs 1 2>"$work/errors"; then exit 1; fi
grep t10k-labels-idx1-ubyte "$work/errors"
