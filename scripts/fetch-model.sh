#!/usr/bin/env bash
# Downloads what Shoal reads of a model into the Hugging Face cache. It installs the Hub's client unless 1.0 or later is on PATH.
# Usage: scripts/fetch-model.sh ORG/NAME [--revision NAME] [--no-weights]
# Example: scripts/fetch-model.sh HuggingFaceTB/SmolLM2-135M-Instruct
caller_folder=$PWD # it gives meaning to a relative cache path
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

revision=()
if [[ $# -ge 3 && $2 == --revision ]]; then
  revision=("$2" "$3")
  set -- "$1" "${@:4}"
fi
[[ $# == 1 || ($# == 2 && $2 == --no-weights) ]] || die "usage: scripts/fetch-model.sh ORG/NAME [--revision NAME] [--no-weights]"
patterns=(--include '*.jinja' --include '*.json' --include '*.yaml' --include 'tokenizer.model')
# Some repositories hold the weights a second time, for their makers' own code.
(($# == 2)) || patterns=(--include '*.safetensors' --exclude 'consolidated*' --exclude 'original/*' "${patterns[@]}")

# Clients before 1.0 keep only the last --include.
if ! command -v hf >/dev/null || [[ $(hf version 2>/dev/null) =~ (^|[^0-9.])0\.[0-9]+ ]]; then
  [[ -e $cache/python-hub/installed.txt ]] ||
    say "there is no Hugging Face client of version 1.0 or later on PATH, so one is installed from PyPI into $cache"
  python3 -c 'import ensurepip' 2>/dev/null || scripts/install-packages.sh python
  use_python_environment hub
fi
cd "$caller_folder"
hf download "$1" "${revision[@]}" "${patterns[@]}" >&2

hub=${HF_HUB_CACHE:-${HUGGINGFACE_HUB_CACHE:-${HF_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/huggingface}/hub}}
wanted='*.safetensors'
(($# == 1)) || wanted='*'
[[ -n $(find "${hub/#\~/$HOME}/models--${1//\//--}/snapshots" -mindepth 2 -name "$wanted" 2>/dev/null) ]] ||
  die "$1: the download holds no $([[ $# == 1 ]] && echo safetensors weights || echo configuration or tokenizer)"
