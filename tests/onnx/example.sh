#!/usr/bin/env bash
# Usage: example.sh PROGRAM. The example onnx describes, runs and exports a model.
set -euo pipefail
files=$(dirname "$(realpath "$0")")/files
program=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# Usage: expect PATTERN COMMAND... The pattern is for all the output, with its lines joined.
expect() {
  local said
  said=$("${@:2}" 2>&1 | tr '\n' ' ') || true
  [[ $said =~ $1 ]] || { echo "${*:2}: expected \"$1\", got: $said" && exit 1; }
}

expect 'images: float32\(batch <= 8, 2, height, 6\).*Conv x1.*batch: one compilation.*height: each size' \
  "$program" "$files/classifier.onnx" --bounds batch=8
expect 'NAME=SIZE' "$program" "$files/classifier.onnx" --bounds batch
expect 'needs the input "images"' "$program" "$files/classifier.onnx" --export model
expect 'result y: float32\(4, 3\).*median' \
  "$program" "$files/classifier.onnx" "images=$files/images.npy" --output results.safetensors --seconds 0.01

expect kernels "$program" "$files/classifier.onnx" "$files/images.npy" --export model
cc -std=c11 -O1 -march=native model.c -lm -o model
tail --bytes=$((4 * 2 * 6 * 6 * 4)) "$files/images.npy" >images.raw
./model --out logits.raw images.raw >/dev/null
paste <(od -An -tf4 -w4 logits.raw) <(tail --bytes=48 results.safetensors | od -An -tf4 -w4) |
  awk '{ if (NF != 2 || ($1 - $2) ^ 2 > 1e-10) exit 1 } END { if (NR != 12) exit 1 }'

expect 'kernels.*length: one compilation' "$program" "$files/encoder_dynamo.onnx" --bounds batch=4,length=12 --export encoder
cc -std=c11 -march=native -fsyntax-only encoder.c
