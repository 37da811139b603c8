#!/usr/bin/env bash
# Checks Shoal on this host's GPU, or on a cluster's, from a bundle or a checkout built with --tests.
#
# Usage: gpu-check.sh [OPTION...] [STAGE...]
#   --ranks N        use N GPUs (default: the tasks of a SLURM allocation, or else one)
#   --hostfile FILE  the nodes for mpirun, outside SLURM
#   --folder DIR     for report.txt and 43 GB of random weights; all nodes must see it (default: gpu-check)
#   --rehearse       run small on the tests' emulation, which checks this script and measures nothing
#
# Stages, by default all of them in this order. Each is stopped after 8 minutes.
#   host        finds the GPUs, cuBLAS and NCCL, and generates a token
#   suites      the tests of the operations and the communicator
#   memcheck    the operations under compute-sanitizer: memory
#   racecheck   the same: races and barriers
#   references  tiny models against their upstream results, alone and split
#   kernels     speed beside cuBLAS and a plain copy
#   synth       writes a full-size Molmo-72B with random weights
#   full-size   runs it: speed, memory and an image
#
# The report keeps each stage's last run. The exit code is 1 if a stage failed or was skipped.
# Example: gpu-check.sh --ranks 2 host references
set -euo pipefail
script=$(realpath "$0")
root=$(dirname "$(dirname "$script")")
# shellcheck source=scripts/gpu-check/launch.sh
source "$root/scripts/gpu-check/launch.sh"
# shellcheck source=scripts/gpu-check/stages.sh
source "$root/scripts/gpu-check/stages.sh"

all_stages=(host suites memcheck racecheck references kernels synth full-size)
stage_seconds=470

die() {
  echo "gpu-check.sh: $*" >&2
  exit 2
}

ranks=${SLURM_NTASKS:-1}
hostfile=
folder=gpu-check
rehearses=false
is_inside_stage=false
stages=()
options=()
while (($# > 0)); do
  case $1 in
  --ranks | --hostfile | --folder)
    (($# > 1)) || die "$1 needs a value"
    printf -v "${1#--}" %s "$2"
    options+=("$1" "$2")
    shift
    ;;
  --rehearse)
    rehearses=true
    options+=("$1")
    ;;
  --inside-stage) is_inside_stage=true ;;
  -h | --help) exec sed -n '2,/^set /s/^# \?//p' "$script" ;;
  *)
    [[ " ${all_stages[*]} " == *" $1 "* ]] || die "no stage or option '$1'; the stages are: ${all_stages[*]}"
    stages+=("$1")
    ;;
  esac
  shift
done
[[ $ranks =~ ^[1-9][0-9]*$ ]] || die "--ranks needs a positive number, not '$ranks'"
[[ -z $hostfile || -r $hostfile ]] || die "--hostfile $hostfile: cannot read it"
((${#stages[@]} > 0)) || stages=("${all_stages[@]}")
folder=$(realpath -m -- "$folder")

# Under srun, the first task starts the steps of all.
[[ -z ${SLURM_STEP_ID:-} || ${SLURM_PROCID:-0} == 0 ]] || exit 0
prepare_launching
if $is_inside_stage; then
  edit=
  if $rehearses; then edit='s# \([0-9.]+ (tok|GB)/s\)##g'; fi # the log's speeds would mean nothing
  "stage_${stages[0]//-/_}" 2>&1 | sed -uE "$edit"
  exit
fi

write_report() {
  local stage
  if $rehearses; then
    echo "REHEARSAL on the emulation: no GPU ran, and nothing was measured."
  fi
  cat "$root/VERSION" 2>/dev/null || git -C "$root" describe --always --dirty 2>/dev/null || true
  echo
  for stage in "${all_stages[@]}"; do
    printf '%-12s%s\n' "$stage" "$(cat "$logs/$stage.verdict" 2>/dev/null || echo "not run")"
  done
  for stage in "${all_stages[@]}"; do
    [[ ! -e $logs/$stage.log ]] || { printf '\n===== %s\n' "$stage" && cat "$logs/$stage.log"; }
  done
}

# A rehearsal's logs never mix with real ones.
logs=$folder/$($rehearses && echo rehearsal || echo logs)
mkdir -p "$logs" || die "--folder $folder: cannot write there"
exit_code=0
for stage in "${stages[@]}"; do
  echo "===== $stage"
  echo "interrupted" >"$logs/$stage.verdict"
  start=$(date +%s)
  status=0
  : >"$logs/$stage.log"
  timeout --kill-after=5 "$stage_seconds" "$script" "${options[@]}" --inside-stage "$stage" &>>"$logs/$stage.log" &
  running=$!
  # `timeout` has a process group of its own, which an interrupt from the terminal would miss.
  trap 'kill "$running" 2>/dev/null' EXIT
  tail --pid="$running" --sleep-interval=0.2 -f -n +1 "$logs/$stage.log"
  wait "$running" || status=$?
  trap - EXIT
  case $status in
  0) verdict=passed ;;
  "$skipped") verdict=SKIPPED ;;
  124) verdict="FAILED: out of time" ;;
  *) verdict="FAILED: exit code $status" ;;
  esac
  ((status == 0)) || exit_code=1
  echo "$verdict (--ranks $ranks, $(($(date +%s) - start)) s, $(date -u '+%F %R UTC'))" >"$logs/$stage.verdict"
  write_report >"$folder/report.txt"
  # Without a GPU, the rest would only repeat that.
  [[ $stage != host ]] || ((status == 0)) || break
done
echo
sed '/^===== /,$d' "$folder/report.txt"
echo "The report is $folder/report.txt"
exit "$exit_code"
