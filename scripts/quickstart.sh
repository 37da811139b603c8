#!/usr/bin/env bash
# Installs, builds, fetches a small vision model, and has it answer a question about an image on two ranks.
# Usage: scripts/quickstart.sh [PROMPT]
# Example: scripts/quickstart.sh "What colour is the sign?"
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

model=HuggingFaceTB/SmolVLM-256M-Instruct

scripts/build.sh >&2

if build/bin/shoal generate --model "$model" --prompt Hi --max-tokens 1 &>/dev/null || scripts/fetch-model.sh "$model"; then
  request=(--model "$model" --image examples/sign.png --prompt "${1:-How far is the harbour?}" --max-tokens 48)
else
  say "cannot fetch $model (offline?); running the bundled tiny Molmo, whose random weights write gibberish"
  request=(--model tests/data/molmo/model --image tests/data/molmo/images/wide.png
    --prompt "${1:-Point to the door.}" --max-tokens 16)
fi

command=(launcher/shoal-run -n 2 generate "${request[@]}")
say "running:$(printf ' %q' "${command[@]}")"
"${command[@]}"
