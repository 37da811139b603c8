# shellcheck shell=bash
# Sourced by the sbatch scripts, which then call run_and_requeue.

say() { printf 'shoal-run: %s\n' "$*" >&2; }

# job_field NAME: what squeue knows of this job, or nothing.
job_field() {
  local value
  read -r value < <(squeue --noheader --jobs "$SLURM_JOB_ID" --Format "$1:4096")
  [[ $value == N/A || $value == '(null)' ]] || printf '%s' "$value"
}

# resubmit ARGUMENT...: submits this script as a new job that asks for what this one did.
resubmit() {
  local pair value options=(--nodes="$SLURM_JOB_NUM_NODES")
  for pair in job-name=JOB_NAME partition=JOB_PARTITION account=JOB_ACCOUNT qos=JOB_QOS reservation=JOB_RESERVATION \
    ntasks-per-gpu=NTASKS_PER_GPU ntasks=NTASKS ntasks-per-node=NTASKS_PER_NODE cpus-per-task=CPUS_PER_TASK mem=MEM_PER_NODE \
    mem-per-cpu=MEM_PER_CPU mem-per-gpu=MEM_PER_GPU cpus-per-gpu=CPUS_PER_GPU gpus=GPUS gpus-per-task=GPUS_PER_TASK; do
    value=SLURM_${pair#*=}
    [[ -z ${!value:-} ]] || options+=("--${pair%=*}=${!value}")
  done
  for pair in time=TimeLimit constraint=Feature gres=tres-per-node output=StdOut; do
    value=$(job_field "${pair#*=}")
    # tres-per-node reads gres:gpu:4 or gres/gpu:4.
    [[ -z $value ]] || options+=("--${pair%=*}=${value#gres[:/]}")
  done
  [[ -z ${SHOAL_MIN_CPUS:-} ]] || options+=(--mincpus="$SHOAL_MIN_CPUS")
  [[ $(job_field OverSubscribe) != NO ]] || options+=(--exclusive)
  (
    # This job's variables would pass for the new one's options.
    for value in "${!SLURM_@}"; do [[ $value == SLURM_CONF* ]] || unset "$value"; done
    sbatch --no-requeue "${options[@]}" "$@" >&2
  )
}

# missing_cpus: the CPUs per node to ask for, if the job has GPUs and only SLURM's default of a CPU per task.
missing_cpus() {
  local gpus=${SLURM_GPUS_ON_NODE:-0} granted=${SLURM_CPUS_ON_NODE:-0} present wanted
  [[ -z ${SLURM_CPUS_PER_TASK:-}${SLURM_CPUS_PER_GPU:-} ]] && ((granted < 2 * gpus)) || return 0
  present=$(sinfo --noheader --Node --nodes "$SLURM_JOB_NODELIST" --format %c | sort -n | head -n 1)
  wanted=$((4 * gpus < ${present:-0} ? 4 * gpus : ${present:-0}))
  ((wanted <= granted || wanted <= $(job_field MinCpus) + 0)) || echo "$wanted"
}

# ask_for_cpus COUNT ARGUMENT...: puts the job back in the queue with that many CPUs on each node. An #SBATCH line
# cannot ask for them, since --cpus-per-gpu is refused in a job without GPUs and beside --cpus-per-task.
ask_for_cpus() {
  say "SLURM gave $SLURM_GPUS_ON_NODE GPUs only $SLURM_CPUS_ON_NODE of the node's CPUs, so job $SLURM_JOB_ID is" \
    "queued again with $1; --cpus-per-gpu=4 saves that wait"
  trap '' TERM # which requeuing sends
  if scontrol requeue "$SLURM_JOB_ID"; then
    scontrol update JobId="$SLURM_JOB_ID" MinCPUsNode="$1" || scancel "$SLURM_JOB_ID"
  else
    say "this site forbids that, so a new job goes on"
    SHOAL_MIN_CPUS=$1 resubmit "$0" "${@:2}"
  fi
  exit 75
}

# run_and_requeue COMMAND ARGUMENT...: runs the command on the allocation. If it stops early, the job is queued
# again, at most SHOAL_MAX_RESTARTS times. The arguments must be the script's own.
run_and_requeue() {
  local status=0 launcher='' is_interrupted=true cpus
  cpus=$(missing_cpus)
  [[ -z $cpus ]] || ask_for_cpus "$cpus" "${@:2}"
  trap 'is_interrupted=true; [[ -z $launcher ]] || kill -USR1 "$launcher"' USR1
  "$SHOAL_HOME/launcher/shoal-run" "$@" &
  launcher=$!
  while $is_interrupted; do # a signal ends the wait, not the launcher
    is_interrupted=false
    wait "$launcher" && status=0 || status=$?
  done
  trap '' USR1
  # The second is a drain that came before the launcher could catch it.
  ((status == 75 || status == 128 + $(kill -l USR1))) || exit "$status"

  local restarts=$((${SLURM_RESTART_COUNT:-0} + ${SHOAL_RESUBMISSIONS:-0}))
  if [[ $(job_field State) != RUNNING ]]; then
    say "the job is being cancelled, so it is not queued again"
  elif ((restarts >= ${SHOAL_MAX_RESTARTS:-20})); then
    say "giving up after $restarts restarts; SHOAL_MAX_RESTARTS allows more"
  elif say "queuing job $SLURM_JOB_ID again" && ! scontrol requeue "$SLURM_JOB_ID"; then
    say "this site forbids that, so a new job goes on"
    SHOAL_RESUBMISSIONS=$((restarts + 1)) resubmit "$0" "${@:2}"
  fi
  exit 75
}
