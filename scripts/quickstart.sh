#!/usr/bin/env bash
# Installs, builds, fetches a small real model, and answers a prompt with it on two ranks.
# Usage: scripts/quickstart.sh [PROMPT]
# Example: scripts/quickstart.sh "Name a colour."
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

model=HuggingFaceTB/SmolLM2-135M-Instruct

scripts/build.sh >&2

if build/bin/shoal generate --model "$model" --prompt Hi --max-tokens 1 &>/dev/null || scripts/fetch-model.sh "$model"; then
  request=(--model "$model" --quantize nf4 --prompt "${1:-What is the capital of France?}" --max-tokens 48)
else
  say "cannot fetch $model (offline?); running the bundled tiny Molmo, whose random weights write gibberish"
  request=(--model tests/data/molmo/model --image tests/data/molmo/images/wide.png
    --prompt "${1:-Point to the door.}" --max-tokens 16)
fi

command=(launcher/shoal-run -n 2 generate "${request[@]}")
say "running:$(printf ' %q' "${command[@]}")"
"${command[@]}"
