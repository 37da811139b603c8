#!/usr/bin/env bash
# Runs scripts/prepare-data.py, as `shoal fetch` does. It installs the Python packages that this needs, unless python3 has them.
# Usage: scripts/fetch-data.sh SOURCE --output DIR [OPTION...]
# Example: scripts/fetch-data.sh openai/gsm8k --subset main --split test --output gsm8k
caller_folder=$PWD
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

if ! python3 -c 'import huggingface_hub, PIL, pyarrow' 2>/dev/null; then
  python3 -c 'import ensurepip' 2>/dev/null || scripts/install-packages.sh python
  use_python_environment data
fi
script=$PWD/scripts/prepare-data.py
cd "$caller_folder"
exec python3 "$script" "$@"
