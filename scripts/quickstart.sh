#!/usr/bin/env bash
# Installs, builds, fetches a small real model, and answers a prompt with it on two ranks.
# Usage: scripts/quickstart.sh [PROMPT]
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

model=HuggingFaceTB/SmolLM2-135M-Instruct

fetch_model() {
  scripts/install-packages.sh python && use_python_environment hub &&
    hf download "$model" --include '*.json' --include '*.safetensors' >&2
}

scripts/build.sh >&2

if build/bin/shoal generate --model "$model" --prompt Hi --max-tokens 1 &>/dev/null || fetch_model; then
  request=(--model "$model" --quantize nf4 --prompt "${1:-What is the capital of France?}" --max-tokens 48)
else
  say "cannot fetch $model (offline?); running the bundled tiny Molmo, whose random weights write gibberish"
  request=(--model tests/data/molmo/model --image tests/data/molmo/images/wide.png
    --prompt "${1:-Point to the door.}" --max-tokens 16)
fi

# Without --bind-to none, mpirun ties each of two ranks to a single core.
launch=(mpirun -np 2 --oversubscribe --bind-to none)
((EUID != 0)) || launch+=(--allow-run-as-root)
command=("${launch[@]}" build/bin/shoal generate "${request[@]}")
say "running:$(printf ' %q' "${command[@]}")"
"${command[@]}"
