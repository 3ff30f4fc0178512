#!/usr/bin/env bash
# Usage: gpt2.sh EXPORT_GPT2_EXAMPLE
# Without weights the example writes only code, which builds cleanly in each of its forms.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cd "$work"

"$1" --layers 2 >report
grep -q 'grad_h_1_attn_c_attn_weight' report
grep -q 'adam_v_wte_weight' report
grep -Eq '^[0-9]+ calls, [0-9]+ distinct functions, [0-9]+ buffers$' report
[[ ! -e gpt2.safetensors ]]
cc -std=c11 -Wall -Werror -march=native -fopenmp -fsyntax-only gpt2.c

TINYGRAD_NOOPT=1 "$1" --layers 1 --no-backward --out plain.c >report
if grep -E 'vector_size|adam_' plain.c; then exit 1; fi
cc -std=c11 -Wall -Werror -fsyntax-only plain.c

# With weights of zero, every token is as likely as any other: the loss is log(50257).
"$1" --layers 1 --no-backward --timing --out timed >report
cc -std=c11 -Wall -Werror -O1 -march=native timed.c -lm -o timed
./timed >run
grep -Eq '^ +[0-9.]+ +[0-9.]+  contraction_' run
grep -q ' ms  10\.8249' run
