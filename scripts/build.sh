#!/usr/bin/env bash
# Installs missing packages and builds build/bin/shoal; with --tests, the tests and benchmarks too.
# Usage: scripts/build.sh [--tests] [CMAKE_OPTION...]
# Example: scripts/build.sh -DCMAKE_CUDA_ARCHITECTURES=90
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

preset=release
groups=(build)
if [[ ${1:-} == --tests ]]; then
  preset=tests
  groups+=(tests)
  shift
fi

scripts/install-packages.sh "${groups[@]}"
cmake --preset "$preset" --log-level=WARNING "$@"
cmake --build --preset "$preset"
