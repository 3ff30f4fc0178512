# shellcheck shell=bash
# Shared by the tests of installation. Each works in a temporary folder, outside the checkout.
set -euo pipefail

here=$(realpath "$(dirname "${BASH_SOURCE[0]}")")
root=$(realpath "$here/../..")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

warnings=(-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror)

fail() {
  echo "$*" >&2
  exit 1
}

# Usage: require_no_engine_in OBJECT... Objects that held their own engine would link without one.
require_no_engine_in() {
  if LC_ALL=C c++ "$@" -pthread -ldl -o without_engine 2>log; then fail "The engine was compiled into $*."; fi
  grep -qi 'undefined.*tinygrad::' log || fail "$* did not link, for another reason than the engine: $(<log)"
}

# Usage: build_consumer WAY [OPTION...]
# Configures consumer/ afresh. Object files stay, so a second way compiles only what it would compile differently.
# Clang builds the engine in half of GCC's time.
build_consumer() {
  echo "== $1"
  rm -f build/CMakeCache.txt
  env -u CXXFLAGS cmake -S "$here/consumer" -B build -G Ninja -DCMAKE_CXX_COMPILER=clang++ -DWAY="$1" "${@:2}"
  cmake --build build --parallel 1
}

# Usage: run_in_process MODULE_FOLDER PROGRAM
# With no compiler on PATH and no cache, only the module in that folder can build the kernels.
run_in_process() {
  env -i PATH= TINYGRAD_CACHE=0 TINYGRAD_DEBUG=1 "$2" 2>log || fail "$2 failed: $(<log)"
  grep -qF "compiler: libclang ($1/libtinygrad_clang.so)" log || fail "$2 used another compiler: $(<log)"
}

# Usage: check_app MODULE_FOLDER VERSION
check_app() {
  local output
  output=$(run_in_process "$1" build/app)
  [[ $output == "$2 [2. 4. 6.]" ]] || fail "The program printed: $output"
}
