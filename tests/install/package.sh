#!/usr/bin/env bash
# Usage: package.sh BUILD_FOLDER LIBDIR VERSION
# find_package, after `cmake --install` and from cpack's archive. Both are moved before they are used.
# shellcheck source=tests/install/common.sh
source "$(dirname "$0")/common.sh"
library_build=$1 libdir=$2 version=$3

use_package() {
  if grep -rIF -e "$root" -e "$library_build" prefix; then fail "The package depends on the checkout."; fi
  build_consumer find_package -DCMAKE_PREFIX_PATH="$work/prefix" -DVERSION="$version"
  check_app "$work/prefix/$libdir/tinygrad" "$version"
  run_in_process "$work/prefix/$libdir/tinygrad" build/parts
  rm -r prefix
}

cmake --install "$library_build" --prefix "$work/installed" >/dev/null
mv installed prefix
use_package

cpack -G TGZ --config "$library_build/CPackConfig.cmake" -B "$work/packed"
mkdir prefix
tar -xzf packed/tinygrad-"$version"-*.tar.gz --directory prefix --strip-components 1
use_package
