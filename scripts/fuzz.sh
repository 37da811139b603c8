#!/usr/bin/env bash
# Builds libFuzzer's targets and runs each, or those named, for some seconds. Findings go to build-fuzz/findings.
# Usage: scripts/fuzz.sh [SECONDS [TARGET...]], by default 600
# Example: scripts/fuzz.sh 60 jinja tables
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

seconds=${1:-600}
[[ $seconds =~ ^[1-9][0-9]*$ ]] || die "the first argument is a number of seconds, not '$seconds'"
targets=("${@:2}")
((${#targets[@]} > 0)) || mapfile -t targets < <(ls tests/fuzz/seeds)

scripts/install-packages.sh build tests fuzz
cmake --preset fuzz --log-level=WARNING
cmake --build --preset fuzz

failed=()
for target in "${targets[@]}"; do
  [[ -d tests/fuzz/seeds/$target ]] || die "tests/fuzz/seeds has no target '$target'"
  mkdir -p "build-fuzz/corpus/$target" build-fuzz/findings
  log=build-fuzz/$target.log
  "build-fuzz/bin/fuzz-$target" -max_total_time="$seconds" -max_len=4096 -timeout=10 -dict=tests/fuzz/words.dict \
    -artifact_prefix="build-fuzz/findings/$target-" "build-fuzz/corpus/$target" "tests/fuzz/seeds/$target" \
    >"$log" 2>&1 || failed+=("$log")
  say "$target: $(tail -n 1 "$log")"
done
((${#failed[@]} == 0)) || { say "findings are described in ${failed[*]}" && exit 1; }
