#!/usr/bin/env bash
# Measures four layers of Molmo-72B's shape in nf4, with a vocabulary of 1,024 and random weights.
# Usage: bench/four-layers.sh [THREADS]. Needs `scripts/build.sh --tests` and 3.1 GB under $TMPDIR.
set -euo pipefail
cd "$(dirname "$0")/.."

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
sed 's/152064/1024/' tests/data/full-size/molmo/config.json >"$scratch/config.json"
build/bin/shoal synth --model "$scratch/config.json" --layers 4 --output "$scratch/model"
sync "$scratch"/model/*.safetensors # so that writing back does not disturb the timing
build/bin/model-bench "$scratch/model" "${1:-2}"
