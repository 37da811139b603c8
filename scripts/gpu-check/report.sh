# shellcheck shell=bash disable=SC2154,SC2034 # gpu-check.sh sets the options, and others use the exit codes
# How a stage of gpu-check.sh records its cases, and the report that is made of them. For each stage, $logs holds
# a verdict, a log, the notes that go under the verdict and, while a case runs, that case's name.

# As a stage's exit codes.
skipped=77
incomplete=78
unavailable=79 # The host lacks something optional, which is no failure.

# note TEXT: goes to the log and to the report's summary.
note() { echo "$*" | tee -a "$logs/$stage.notes"; }

skip() {
  note "skipped: $*"
  exit "$skipped"
}

# lacks TEXT: the stage goes on, but can no longer pass.
lacks() {
  note "NOT CHECKED: $*"
  ((stage_status != 0)) || stage_status=$incomplete
}

# check NAME COMMAND...: runs one case, which ends at its first failing command. Later cases run regardless.
check() {
  local name=$1 output=$logs/$stage.output status warning edit=
  ! $rehearses || edit='s# \([0-9.]+ (tok|GB)/s\)##g' # The log's speeds would mean nothing.
  echo "-- $name"
  echo "$name" >"$logs/$stage.running"
  set +e
  (
    set -e
    "${@:2}"
  ) 2>&1 | sed -uE "$edit" | tee "$output"
  status=${PIPESTATUS[0]}
  set -e
  rm "$logs/$stage.running"
  # The results may still be right, because a plainer kernel takes over from one that fails its self-check.
  warning=$(grep -m 1 'warning: .*self-check' "$output") || true
  if [[ -n $warning ]]; then
    note "FAILED: $name: $warning"
  elif ((status == 124 || status == 137)); then
    note "FAILED: $name: out of time, or killed"
  elif ((status != 0)); then
    note "FAILED: $name: $(grep -m 1 'error: ' "$output" || echo "exit code $status")"
  else
    return 0
  fi
  stage_status=1
}

run_cases_of_stage() {
  stage_status=0
  # PyTorch brings its own cuBLAS.
  $rehearses || [[ $stage == bitsandbytes ]] || find_nvidia_libraries
  "stage_${stage//-/_}"
  return "$stage_status"
}

print_summary() {
  local name verdict
  ! $rehearses || echo "REHEARSAL on the emulation: no GPU ran, and nothing was measured."
  : "${version=$(cat "$root/VERSION" 2>/dev/null || git -C "$root" describe --always --dirty 2>/dev/null || true)}"
  printf '%s\n\n' "$version"
  for name in "${all_stages[@]}"; do
    verdict="not run"
    [[ ! -e $logs/$name.verdict ]] || verdict=$(<"$logs/$name.verdict")
    printf '%-14s%s\n' "$name" "$verdict"
    [[ ! -e $logs/$name.notes ]] || sed 's/^/    /' "$logs/$name.notes"
    sed 's/^/    stopped during: /' "$logs/$name.running" 2>/dev/null || true
  done
}

# The report is replaced in one step, so that it is whole whenever the script is killed.
write_report() {
  local name
  {
    print_summary
    for name in "${all_stages[@]}"; do
      [[ ! -e $logs/$name.log ]] || { printf '\n===== %s\n' "$name" && cat "$logs/$name.log"; }
    done
  } >"$folder/report.partial"
  mv "$folder/report.partial" "$folder/report.txt"
}
