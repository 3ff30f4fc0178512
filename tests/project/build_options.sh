#!/usr/bin/env bash
# A build by hand has no -Werror and may leave the tests out; the project's scripts then put both back. Nothing compiles.
set -euo pipefail
# shellcheck source=cmake/common.sh
source "$(dirname "$(realpath "$0")")/../../cmake/common.sh"
build=$(mktemp -d)
trap 'rm -rf "$build"' EXIT

compiles_with() { grep --quiet --fixed-strings -e "$1" "$build/compile_commands.json"; }

env -u CXXFLAGS cmake -S "$root" -B "$build" -G Ninja -DCMAKE_BUILD_TYPE=Release -DBUILD_TESTING=OFF \
  -DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON
compiles_with -Wconversion || die "A build by hand has no warnings."
if compiles_with -Werror; then die "A build by hand makes warnings errors."; fi
if compiles_with "$root/tests/" || [[ -e $build/CTestTestfile.cmake ]]; then die "BUILD_TESTING=OFF has tests."; fi

configure
compiles_with -Werror || die "The scripts let warnings pass."
compiles_with "$root/tests/" || die "The scripts leave the tests out."
