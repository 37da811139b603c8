#!/usr/bin/env bash
# Installs what is missing, builds, and runs every test through CTest.
# Usage: scripts/test.sh [--sanitize | --sanitize-threads] [CTEST_OPTION...]
# Example: scripts/test.sh -R plan
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

preset=tests
if [[ ${1:-} == --sanitize || ${1:-} == --sanitize-threads ]]; then
  preset=${1#--}
  shift
fi

scripts/install-packages.sh build tests browser python
((EUID != 0)) || scripts/install-packages.sh cluster # only root can make the nodes that SLURM is tested on
cmake --preset "$preset" --log-level=WARNING
cmake --build --preset "$preset"
use_python_environment tests
ctest --preset "$preset" "$@"
