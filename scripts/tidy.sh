#!/usr/bin/env bash
# Runs clang-tidy on one file for lint.sh, unless it has passed with the same headers and settings before.
# Example: scripts/tidy.sh src/base/json.cpp
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

inputs=$(g++ -x c++ -std=c++20 -MM -MG -Itests/emulation/include -Iinclude -Isrc -Itests -Ibench "$1" |
  grep -oE '\b(include|src|tests|bench)/\S+')
# shellcheck disable=SC2086 # one path per word
stamp=$cache/tidy/$({ clang-tidy-19 --version && sha256sum .clang-tidy cmake/* $inputs; } | sha256sum | cut -c1-64)
[[ ! -e $stamp ]] || exit 0

if ! findings=$(clang-tidy-19 -p build-lint --quiet "$1" 2>&1); then
  printf '%s\n' "$findings"
  exit 1
fi
mkdir -p "$cache/tidy"
touch "$stamp"
