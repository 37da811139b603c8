#!/usr/bin/env bash
# Installs what is missing, builds, and runs every test through CTest.
# Usage: scripts/test.sh [--sanitize] [CTEST_OPTION...], as in scripts/test.sh -R plan
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

preset=tests
if [[ ${1:-} == --sanitize ]]; then
  preset=sanitize
  shift
fi

scripts/install-packages.sh build tests python
((EUID != 0)) || scripts/install-packages.sh cluster # only root can make the nodes that SLURM is tested on
cmake --preset "$preset" --log-level=WARNING
cmake --build --preset "$preset"
use_python_environment tests
ctest --preset "$preset" "$@"
