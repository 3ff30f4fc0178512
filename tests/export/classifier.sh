#!/usr/bin/env bash
# Usage: classifier.sh MNIST_EXAMPLE [ARGUMENTS...]
# The classifier that the example exports gives the library's prediction for every test image, from a small binary.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

"$@" --export "$work/classifier"
cd "$work"
cc -O2 -march=native -Wall -Werror -s classifier.c -lm -o classifier
./classifier --out predictions classifier.images | tail -n 1
cmp predictions classifier.predictions
bytes=$(wc -c <classifier)
echo "$(($(wc -c <predictions) / 4)) equal predictions from a binary of $bytes bytes"
[[ -s predictions ]] && ((bytes < 100000))
