#!/usr/bin/env bash
# Usage: check.sh backend|manual|distributed COMPILER ENGINE [COMPILER_ARGUMENT...]
# Takes the example backend or the manual's C++ blocks from the last release, builds them with today's headers and the
# compiled ENGINE, and runs them. The manual needs doctest's main among the arguments.
set -euo pipefail
part=$1 compiler=$2 engine=$3 arguments=("${@:4}")

release=75ce40d
manual_pages=(README.md docs/{tutorial,coming-from,tensors,operations,gradients,nn,jit,static-shapes}.md
  docs/{files,models,backends,export,install,inspect,settings,architecture}.md)

root=$(realpath "$(dirname "$0")/../..")
if ! git -C "$root" cat-file -e "$release^{commit}"; then
  echo "Skipped: git does not have the released commit $release here. A shallow clone needs \`git fetch --unshallow\`."
  exit 77
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
git -C "$root" archive "$release" README.md docs examples/backend tests/docs | tar --extract

# Usage: build COMPILER SOURCE [FLAG...]
build() {
  "$1" -std=c++20 -DTINYGRAD_SEPARATE_COMPILATION -I"$root/include" "${@:2}" "${arguments[@]}" "$engine" -pthread -ldl \
    -o program
}

# Usage: build_manual COMPILER HEADERS PAGE... The release's own script turns its blocks into test cases.
build_manual() {
  local pages=("${@:3}")
  cmake "-DPAGES=$(IFS=';' && echo "${pages[*]/#/$work/}")" "-DHEADERS=$2" -DOUTPUT=manual.cpp \
    -P tests/docs/extract.cmake
  grep --quiet TEST_CASE manual.cpp
  build "$1" manual.cpp -Itests -DDOCTEST_CONFIG_SUPER_FAST_ASSERTS
}

case $part in
  backend)
    build "$compiler" examples/backend/main.cpp
    ./program | tee output
    grep --quiet 'SERIAL: one core' output
    grep --quiet 'on SERIAL: 54$' output
    ;;
  manual)
    build_manual "$compiler" "tinygrad/dlpack.hpp;tinygrad/models/gpt2.hpp" "${manual_pages[@]}"
    ./program
    ;;
  distributed)
    export OMPI_CXX=$compiler OMPI_CXXFLAGS=-DOMPI_SKIP_MPICXX
    build_manual mpicxx tinygrad/distributed.hpp docs/distributed.md
    "$root/tests/distributed/job.sh" 2 ./program
    ;;
  *) echo "There is no part \"$part\"." >&2 && exit 2 ;;
esac
