#!/usr/bin/env bash
# Downloads what Shoal reads of a model into the Hugging Face cache. It installs the Hub's client if there is none.
# Usage: scripts/fetch-model.sh ORG/NAME [--no-weights]
# Example: scripts/fetch-model.sh HuggingFaceTB/SmolLM2-135M-Instruct
caller_folder=$PWD # it gives meaning to a relative cache path
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

[[ $# == 1 || ($# == 2 && $2 == --no-weights) ]] || die "usage: scripts/fetch-model.sh ORG/NAME [--no-weights]"
patterns=(--include '*.jinja' --include '*.json' --include '*.yaml' --include 'tokenizer.model')
# Some repositories hold the weights a second time, for their makers' own code.
(($# == 2)) || patterns=(--include '*.safetensors' --exclude 'consolidated*' --exclude 'original/*' "${patterns[@]}")

if ! command -v hf >/dev/null; then
  python3 -c 'import ensurepip' 2>/dev/null || scripts/install-packages.sh python
  use_python_environment hub
fi
cd "$caller_folder"
hf download "$1" "${patterns[@]}" >&2
