#!/usr/bin/env bash
# Checks Shoal on this host's GPU, or on a cluster's, from a bundle or a checkout built with --tests.
#
# Usage: gpu-check.sh [OPTION...] [quick] [STAGE...]
#   quick            end within 9 minutes: no sanitizers, fewer layers, and no MPI on one GPU
#   --seconds N      the time that quick may take (default: 540)
#   --ranks N        use N GPUs (default: the tasks of a SLURM allocation, or else one)
#   --hostfile FILE  the nodes for mpirun, outside SLURM
#   --layers N       of Molmo-72B, for synth and full-size (default: all 80, or 16 with quick)
#   --data DIR       a checkout's tests/data, for the references that a bundle lacks
#   --folder DIR     for report.txt and up to 43 GB of random weights; all nodes must see it (default: gpu-check)
#   --rehearse       run small on the tests' emulation, which checks this script and measures nothing
#
# Stages, by default all of them in this order. Without quick, each is stopped after 8 minutes.
#   host          finds the GPUs, cuBLAS and NCCL, and generates a token
#   references    a tiny model of every family and weight format against its reference, alone and split
#   reproducible  compares results bit for bit over batch sizes and layouts
#   kernels       speed beside cuBLAS and a plain copy
#   bitsandbytes  the speed of its nf4 kernels, if it is installed
#   synth         writes a Molmo-72B with random weights
#   full-size     runs it: the tuning table, speed, memory and an image
#   suites        the tests of the operations and the communicator
#   memcheck      the operations under compute-sanitizer: memory
#   racecheck     the same: races and barriers
#
# The report keeps each stage's last run. The exit code is 1 if a stage failed, was skipped or lacked a reference.
# Example: gpu-check.sh quick
set -euo pipefail
script=$(realpath "$0")
root=$(dirname "$(dirname "$script")")
# shellcheck source=scripts/gpu-check/launch.sh
source "$root/scripts/gpu-check/launch.sh"
# shellcheck source=scripts/gpu-check/report.sh
source "$root/scripts/gpu-check/report.sh"
# shellcheck source=scripts/gpu-check/references.sh
source "$root/scripts/gpu-check/references.sh"
# shellcheck source=scripts/gpu-check/stages.sh
source "$root/scripts/gpu-check/stages.sh"
# shellcheck source=scripts/gpu-check/schedule.sh
source "$root/scripts/gpu-check/schedule.sh"

die() {
  echo "gpu-check.sh: $*" >&2
  exit 2
}

ranks=${SLURM_NTASKS:-1}
hostfile=
layers=
data=
seconds=
folder=gpu-check
is_quick=false
rehearses=false
is_inside_stage=false
stages=()
options=()
while (($# > 0)); do
  case $1 in
  --ranks | --hostfile | --layers | --data | --seconds | --folder)
    (($# > 1)) || die "$1 needs a value"
    printf -v "${1#--}" %s "$2"
    options+=("$1" "$2")
    shift
    ;;
  --rehearse)
    rehearses=true
    options+=("$1")
    ;;
  quick)
    is_quick=true
    options+=("$1")
    ;;
  --inside-stage) is_inside_stage=true ;;
  -h | --help) exec sed -n '2,/^set /s/^# \?//p' "$script" ;;
  *)
    [[ " ${all_stages[*]} " == *" $1 "* ]] || die "no stage or option '$1'; the stages are: ${all_stages[*]}"
    ! $is_inside_stage || stage=$1
    stages+=("$1")
    ;;
  esac
  shift
done
for name in ranks ${layers:+layers} ${seconds:+seconds}; do
  [[ ${!name} =~ ^[1-9][0-9]*$ ]] || die "--$name needs a positive number, not '${!name}'"
done
[[ -z $hostfile || -r $hostfile ]] || die "--hostfile $hostfile: cannot read it"
[[ -z $data || -d $data ]] || die "--data $data: no such folder"
[[ -z $seconds ]] || $is_quick || die "--seconds needs quick"
choose_stages
folder=$(realpath -m -- "$folder")
# A rehearsal's logs never mix with real ones.
logs=$folder/$($rehearses && echo rehearsal || echo logs)
export XDG_CACHE_HOME=$folder/cache

# Under srun, the first task starts the steps of all.
[[ -z ${SLURM_STEP_ID:-} || ${SLURM_PROCID:-0} == 0 ]] || exit 0
prepare_launching
if $is_inside_stage; then
  run_cases_of_stage
  exit
fi

mkdir -p "$logs" || die "--folder $folder: cannot write there"
# Kernels are tuned anew, and no earlier verdict can pass for one of this run.
rm -rf "$XDG_CACHE_HOME/shoal/tuning"
for stage in "${stages[@]}"; do rm -f "$logs/$stage".*; done
exit_code=0
run_stages
echo
print_summary
echo "The report is $folder/report.txt"
exit "$exit_code"
