# shellcheck shell=bash disable=SC2154,SC2034 # gpu-check.sh sets the options, and reads the exit code
# Which stages gpu-check.sh runs, for how long, and how it stops them.

all_stages=(host references reproducible kernels bitsandbytes synth full-size suites memcheck racecheck)
quick_stages=("${all_stages[@]:0:8}")
stage_seconds=470
quick_seconds=540
stopping_seconds=6 # A stage has two seconds between SIGTERM and SIGKILL, and then the report is written.

# Of quick's 540 seconds, what is kept for each stage whatever the earlier ones do, and the most that it may take.
declare -A kept=([host]=10 [references]=150 [reproducible]=15 [kernels]=80 [bitsandbytes]=25 [synth]=50
  [full-size]=100 [suites]=20)
declare -A most=([host]=45 [references]=270 [reproducible]=60 [kernels]=180 [bitsandbytes]=90 [synth]=120
  [full-size]=240 [suites]=240)

choose_stages() {
  local name
  if ! $is_quick; then
    ((${#stages[@]} > 0)) || stages=("${all_stages[@]}")
    return
  fi
  ((${#stages[@]} > 0)) || stages=("${quick_stages[@]}")
  for name in "${stages[@]}"; do [[ -v kept[$name] ]] || die "quick has no time for the stage $name"; done
}

# scaled SECONDS: the same part of --seconds as they are of quick's usual time, rounded up.
scaled() { echo $((($1 * ${seconds:-$quick_seconds} + quick_seconds - 1) / quick_seconds)); }

# seconds_for STAGE [LATER_STAGE...]
seconds_for() {
  if ! $is_quick; then
    echo "$stage_seconds"
    return
  fi
  local later left limit reserved=0
  for later in "${@:2}"; do reserved=$((reserved + ${kept[$later]})); done
  left=$(($(scaled $((quick_seconds - reserved))) - SECONDS - stopping_seconds))
  limit=$(scaled "${most[$1]}")
  ((left >= limit)) || limit=$left
  echo "$limit"
}

# Ends what is left of the running stage. Shoal drains on SIGTERM, so a hung one would keep the GPU's memory.
stop_stage() {
  local _
  kill -TERM -- "-$running" 2>/dev/null || return 0
  for _ in {1..10}; do
    sleep 0.2
    kill -0 -- "-$running" 2>/dev/null || return 0
  done
  kill -KILL -- "-$running" 2>/dev/null || true
}

# Shows the stage's log as it grows, and keeps the report current in case this script is killed outright.
follow_stage() {
  local ticks=0
  tail --pid="$running" --sleep-interval=0.1 -f -n +1 "$logs/$stage.log" &
  local shower=$!
  while kill -0 "$running" 2>/dev/null; do
    ((ticks++ % 10 != 0)) || write_report
    sleep 0.1
  done
  wait "$shower" || true
}

# run_stage SECONDS: runs $stage, and sets $status.
run_stage() {
  local verdict start=$SECONDS
  echo "===== $stage"
  echo "interrupted" >"$logs/$stage.verdict"
  : >"$logs/$stage.log"
  # `timeout` leads a process group of its own, which an interrupt from the terminal would miss.
  timeout --kill-after=2 "$1" "$script" "${options[@]}" --inside-stage "$stage" &>>"$logs/$stage.log" &
  running=$!
  trap 'write_report; stop_stage' EXIT
  follow_stage
  status=0
  wait "$running" || status=$?
  stop_stage
  trap - EXIT
  case $status in
  0) verdict=passed ;;
  1) verdict=FAILED ;;
  "$skipped") verdict=SKIPPED ;;
  "$incomplete") verdict=INCOMPLETE ;;
  "$unavailable") verdict="not timed" status=0 ;;
  124) verdict="FAILED: out of time" ;;
  *) verdict="FAILED: exit code $status" ;;
  esac
  echo "$verdict (${quick_label}--ranks $ranks, $((SECONDS - start)) s, $(date -u '+%F %R UTC'))" >"$logs/$stage.verdict"
  write_report
}

run_stages() {
  local index limit running status quick_label=
  ! $is_quick || quick_label="quick, "
  for index in "${!stages[@]}"; do
    stage=${stages[index]}
    limit=$(seconds_for "${stages[@]:index}")
    if ((limit > 0)); then
      run_stage "$limit"
    else
      echo "SKIPPED: no time was left" >"$logs/$stage.verdict"
      write_report
      status=$skipped
    fi
    ((status == 0)) || exit_code=1
    # Without a GPU, the rest would only repeat that.
    if [[ $stage == host ]] && grep -qs 'finds no GPU' "$logs/host.log"; then break; fi
  done
}
