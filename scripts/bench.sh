#!/usr/bin/env bash
# Runs bench/peer.py or bench/sweep.py, with the Python packages that it needs.
# Usage: scripts/bench.sh peer|sweep [ARGUMENT...]
# Example: scripts/bench.sh sweep --help
caller=$PWD
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

[[ ${1:-} == peer || ${1:-} == sweep ]] || die "usage: scripts/bench.sh peer|sweep [ARGUMENT...]"
repair="'-DCMAKE_PROJECT_ik_llama_cpp_python_INCLUDE=$PWD/bench/ik_llama.cmake'"
CMAKE_ARGS="-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF $repair" use_python_environment "$1"
script=$PWD/bench/$1.py
cd "$caller"
exec python3 "$script" "${@:2}"
