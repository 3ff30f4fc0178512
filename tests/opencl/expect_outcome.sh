#!/usr/bin/env bash
# Usage: expect_outcome.sh STATUS TEXT COMMAND...
# Passes if the command exits with STATUS and prints TEXT. The status 77, which means "skipped", is passed on.
output=$("${@:3}" 2>&1)
status=$?
echo "$output"
if ((status == 77)); then exit 77; fi
[[ $status == "$1" && $output == *"$2"* ]]
