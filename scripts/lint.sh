#!/usr/bin/env bash
# Runs every linter on the repository, or on the given files. With --fix, it formats them first.
# With --since, clang-tidy takes only what has changed since that commit.
# Usage: scripts/lint.sh [--fix] [--since COMMIT] [PATH...]
# Example: scripts/lint.sh --fix --since main
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

fix=false
if [[ ${1:-} == --fix ]]; then
  fix=true
  shift
fi
since=''
if [[ ${1:-} == --since ]]; then
  since=${2:?--since needs a commit}
  shift 2
fi
paths=("$@")

# each PATTERN COMMAND...: runs the command on the files whose paths match, if there are any.
each() {
  git ls-files -z --cached --others --exclude-standard -- "${paths[@]}" | { grep -zP "$1" || true; } |
    xargs -0 --no-run-if-empty "${@:2}"
}

# source_for FILE: the file, or for a header one source that includes it.
source_for() {
  local file=$1
  while [[ $file =~ \.(h|cuh)$ ]]; do
    if [[ -e ${file%.*}.cpp ]]; then
      file=${file%.*}.cpp
    else
      file=$(git grep -l -E "#include \"(${file#*/}|${file##*/})\"" | sort -t . -k 2,2 | sed -n 1p || true)
    fi
  done
  [[ ! $file =~ \.(cpp|cu)$ ]] || printf '%s\n' "$file"
}

scripts/install-packages.sh build tests python lint
use_python_environment lint
# For a compile_commands.json that lists every file.
cmake --preset tests -B build-lint -DSHOAL_UNITY=OFF -DSHOAL_CUDA=OFF --log-level=WARNING >/dev/null

python='\.py$|^launcher/shoal-run$'
if $fix; then
  each '\.(cpp|h|cu|cuh)$' clang-format-19 -i
  each "$python" ruff check --quiet --fix-only
  each "$python" ruff format --quiet
fi
each '\.(cpp|h|cu|cuh)$' clang-format-19 --dry-run --Werror
scripts/check-layout.py
each '\.(sh|bash|sbatch)$|^\.ci/run$' shellcheck --external-sources
each "$python" ruff check --quiet
each "$python" ruff format --quiet --check
each '^(?!tests/).*\.py$|^launcher/shoal-run$' mypy
if [[ -n $since ]]; then
  changed=$(git diff --name-only --diff-filter=d "$since" -- "${paths[@]}")
  # A list of no paths would mean all.
  mapfile -t paths < <(echo .clang-tidy && for file in $changed; do source_for "$file"; done)
fi
each '\.(cpp|cu)$' -n 1 -P "$(nproc)" scripts/tidy.sh
say "all clean"
