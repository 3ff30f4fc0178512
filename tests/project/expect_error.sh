#!/usr/bin/env bash
# Usage: expect_error.sh COMPILER INCLUDE_FOLDER PRELUDE SOURCE
# Passes if the source gives exactly one error, whose line holds the words of its first line: `// expect: a | b`.
set -euo pipefail
compiler=$1 include=$2 prelude=$3 source=$4

fail() {
  printf '%s\n\n%s\n' "$1" "${log:-}"
  exit 1
}

# Compilers differ in where they put spaces, and in whether they print 3 as 3L.
normalize() { tr -d ' ' | sed -E 's/([0-9])L+/\1/g'; }

heading=$(head -n 1 "$source")
[[ $heading == "// expect: "?* ]] || fail "The first line must start with '// expect: '."
IFS='|' read -ra words < <(normalize <<<"${heading#// expect: }")

if log=$(LC_ALL=C "$compiler" -std=c++20 -fsyntax-only -I"$include" -include "$prelude" "$source" 2>&1); then
  fail "It compiled."
fi
mapfile -t errors < <(grep ' error: ' <<<"$log")
((${#errors[@]} == 1)) || fail "Needed one error, got ${#errors[@]}."

message=$(normalize <<<"${errors[0]#* error: }")
for word in "${words[@]}"; do
  [[ $message == *"$word"* ]] || fail "The error does not mention $word."
done
