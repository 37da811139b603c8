# shellcheck shell=bash
# Sourced by the other scripts, which then run in the repository's root.
set -euo pipefail
# A script's help is the comment at its top.
if [[ ${1:-} == --help || ${1:-} == -h ]]; then
  sed -n '1d; /^# shellcheck/q; s/^# \?//p; t; q' "$0"
  exit 0
fi
cd "$(dirname "${BASH_SOURCE[0]}")/.."

cache=${XDG_CACHE_HOME:-$HOME/.cache}/shoal # clones share it

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }

die() {
  say "$@"
  exit 2
}

# use_python_environment NAME: puts first on PATH a virtual environment that holds
# scripts/requirements/NAME.txt. Fails if pip does.
use_python_environment() {
  local wanted=scripts/requirements/$1.txt
  local folder=$cache/python-$1
  if ! cmp -s "$wanted" "$folder/installed.txt" || ! "$folder/bin/python3" -c '' 2>/dev/null; then
    say "installing $wanted into $folder"
    python3 -m venv "$folder" || return
    "$folder/bin/python3" -m pip install --quiet --no-cache-dir --no-compile -r "$wanted" || return
    cp "$wanted" "$folder/installed.txt"
  fi
  PATH=$folder/bin:$PATH
}
