#!/usr/bin/env bash
# Usage: on_cortex_m4.sh FILTER STEM EXAMPLE_FOLDER
# The GRU example's export gives the library's output on this machine, and the same bits on an emulated Cortex-M4.
set -euo pipefail
filter=$1 stem=$2 example=$3
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

"$filter" <"$stem.noisy" >"$work/host"
samples() { od -An -v -tf4 -w4 "$1"; }
paste <(samples "$work/host") <(samples "$stem.filtered") | awk '
  { error = $1 - $2; if (error < 0) error = -error; if (error > worst) worst = error; power += $1 * $1 }
  /nan|inf/ || NF != 2 { worst = 1 }
  END { print NR, "samples differ from the library'\''s by at most", worst; exit !(NR == 8000 && worst < 1e-5 && power > 100) }'

for program in arm-none-eabi-gcc qemu-arm; do
  command -v $program >/dev/null || { echo "Skipped: $program is missing" && exit 77; }
done
# With `-cpu cortex-m4` qemu-arm aborts. Its default processor runs the same Thumb-2 code.
arm-none-eabi-gcc -std=c11 -O2 -Wall -Werror -ffreestanding -nostartfiles \
  -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16 -I"$(dirname "$stem")" \
  "$stem.c" "$example/filter.c" "$example/linux_on_arm.c" -lm -o "$work/m4"
arm-none-eabi-size "$work/m4"
qemu-arm "$work/m4" <"$stem.noisy" | cmp - "$work/host"
