#!/usr/bin/env bash
# Runs every linter on the repository, or on the given files. With --fix, it formats them first.
# Usage: scripts/lint.sh [--fix] [PATH...]
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

fix=false
if [[ ${1:-} == --fix ]]; then
  fix=true
  shift
fi
paths=("$@")

# each PATTERN COMMAND...: runs the command on the files whose paths match, if there are any.
each() {
  git ls-files -z --cached --others --exclude-standard -- "${paths[@]}" | { grep -zP "$1" || true; } |
    xargs -0 --no-run-if-empty "${@:2}"
}

scripts/install-packages.sh build tests python lint
use_python_environment lint
cmake --preset tests --log-level=WARNING >/dev/null # for compile_commands.json

python='\.py$|^launcher/shoal-run$'
if $fix; then
  each '\.(cpp|h|cu|cuh)$' clang-format-19 -i
  each "$python" ruff check --quiet --fix-only
  each "$python" ruff format --quiet
fi
each '\.(cpp|h|cu|cuh)$' clang-format-19 --dry-run --Werror
each '\.(sh|sbatch)$|^\.ci/run$' shellcheck --external-sources
each "$python" ruff check --quiet
each "$python" ruff format --quiet --check
each '^(?!tests/).*\.py$|^launcher/shoal-run$' mypy
each '\.(cpp|cu)$' -n 1 -P "$(nproc)" scripts/tidy.sh
say "all clean"
