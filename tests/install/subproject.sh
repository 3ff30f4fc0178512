#!/usr/bin/env bash
# Usage: subproject.sh VERSION
# FetchContent from a git repository of the working tree, then add_subdirectory of the same clone.
# shellcheck source=tests/install/common.sh
source "$(dirname "$0")/common.sh"
version=$1

mkdir origin
cp -r "$root"/{CMakeLists.txt,LICENSE,bench,cmake,docs,examples,include,tests} origin
export GIT_CONFIG_GLOBAL=/dev/null
# shellcheck disable=SC2046 # A git hook that runs the tests has these set to the checkout.
unset $(git rev-parse --local-env-vars)
git -C origin init --quiet --initial-branch main
git -C origin add .
git -C origin -c user.name=test -c user.email=test@example.com commit --quiet --message "The library"

use_subproject() {
  build_consumer "$@" -DTINYGRAD_OPENCL_MODULE=OFF
  check_app "$work/build/_deps/tinygrad-build/cmake/clang_module" "$version"

  local folders command
  folders=$(ls build/_deps/tinygrad-build)
  if grep -Ex 'tests|examples|bench' <<<"$folders"; then fail "It added more than the library."; fi
  command=$(ninja -C build -t commands app | grep -F consumer/app.cpp)
  if grep -E ' -[WOfgm]' <<<"$command"; then fail "It changed the program's flags."; fi
  cmake --install build --prefix "$work/installed"
  [[ ! -e installed ]] || fail "It installed itself along with the program."
}

use_subproject FetchContent -DURL="file://$work/origin"
use_subproject add_subdirectory
