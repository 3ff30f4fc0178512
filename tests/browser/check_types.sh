#!/usr/bin/env bash
# Usage: check_types.sh PAGE_FOLDER
# Checks the types of the fixed part of the ES module, and of the example's page against its exports' declarations.
set -euo pipefail
options=(--allowJs --checkJs --noEmit --strict --noUnusedLocals --noUnusedParameters --target es2022 --module node16 --typeRoots none)
tsc "${options[@]}" --lib es2022,dom "$(dirname "$0")/../../include/tinygrad/export/js/web_module.mjs" "$1/page.mjs"
tsc "${options[@]}" --lib es2022,webworker "$1/worker.mjs"
