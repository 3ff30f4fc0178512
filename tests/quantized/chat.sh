#!/usr/bin/env bash
# Usage: chat.sh PROGRAM. Runs the example chat on the tiny Llama, whose answers are random bytes.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chat=("$1" --model "$here/files/llama.gguf" --temperature 0)

# Usage: expect STATUS PATTERN ARGUMENTS... The pattern is for standard error, with its lines joined.
expect() {
  local status=0
  "${chat[@]}" "${@:3}" >"$work/out" 2>"$work/err" || status=$?
  [[ $status == "$1" && $(tr '\n' ' ' <"$work/err") =~ $2 ]] && return
  echo "chat ${*:3}: expected status $1 and \"$2\", got $status and: $(cat "$work/err")"
  exit 1
}

# The template adds 18 tokens. "hello" is he, ll, o, while the spelling of a control token stays ten bytes.
expect 0 'Stopped at --tokens. Prompt: 21 tokens.*Answer: 3 tokens' --prompt hello --tokens 3
expect 0 'Prompt: 28 tokens' --prompt '<|im_end|>' --tokens 1
# The second message follows the cache's 21 + 2 tokens: the answer's last, its end, and another 21.
expect 0 'Prompt: 21 tokens.*Prompt: 23 tokens' --tokens 3 --half-cache <<<$'hello\r\n\nhello'
expect 0 'The context is full. Prompt: 93 tokens.*Answer: 4 tokens' --prompt "$(printf 'x%.0s' {1..75})"
expect 1 'context is full: .* has 118 tokens.*Prompt: 21 tokens' --tokens 1 <<<"$(printf 'x%.0s' {1..100})"$'\nhello'
expect 1 'UTF-8.*Prompt: 21 tokens' --tokens 1 <<<$'\xff\nhello'
expect 1 'has the sizes 2_4_2_32_64_260_50_8, but' --prompt hello --context 50

# With an empty cache of kernels, the answer is still under way when the signal comes.
TINYGRAD_CACHE=0 "${chat[@]}" <<<$'hello\nhello' >"$work/streamed" 2>"$work/err" &
until [[ -s $work/streamed ]] || ! kill -0 $!; do sleep 0.01; done
kill -INT $!
wait $!
[[ $(tr '\n' ' ' <"$work/err") =~ ^.Stopped\.\ Prompt:\ 21\ tokens.*Prompt: ]] || { cat "$work/err" && exit 1; }

expect 0 'Read:( [0-9]+){21} Chose:( [0-9]+){20} ' --prompt hello --tokens 20 --show-tokens
read -ra prompt < <(sed -n 's/^Read://p' "$work/err")
answer=$(sed -n 's/^Chose: //p' "$work/err")
expect 0 Wrote --export "$work/model"
cc -std=c11 -O1 -march=native -DVOCABULARY=260 -I"$work" "$here/continue_tokens.c" "$work/model.c" -lm -o "$work/continue"
exported=$("$work/continue" "$work/model.safetensors" 20 "${prompt[@]}")
[[ $exported == "$answer" ]] || { echo "the export chose $exported, and the library $answer" && exit 1; }
