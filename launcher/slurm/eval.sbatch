#!/usr/bin/env bash
# Runs `shoal eval` as a SLURM job that goes on after its time limit or a lost rank:
#   sbatch --nodes 2 --gpus-per-node 4 --cpus-per-gpu 4 --mem-per-gpu 16G launcher/slurm/eval.sbatch \
#     --suite molmo --model DIR --data data --output table
# It starts a rank per task if you give --ntasks or --ntasks-per-node, else per GPU, else per node. On CPUs, add
# --exclusive or --cpus-per-task. A job whose GPUs came without CPUs queues itself again with four for each.

#SBATCH --job-name=shoal-eval
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# sbatch runs a copy of this file. If you move the original, set SHOAL_HOME or put shoal-run on PATH.
if [[ -z ${SHOAL_HOME:-} ]]; then
  original=$(squeue --noheader --jobs "$SLURM_JOB_ID" --format %o | head -n 1)
  SHOAL_HOME=${original%launcher/slurm/*}.
  [[ -x $SHOAL_HOME/launcher/shoal-run ]] || SHOAL_HOME=$(dirname "$(readlink -f "$(command -v shoal-run)")")/..
fi
export SHOAL_HOME

# shellcheck source=launcher/slurm/requeue.sh
source "$SHOAL_HOME/launcher/slurm/requeue.sh" || { echo "set SHOAL_HOME to Shoal's folder" >&2 && exit 2; }
run_and_requeue eval "$@"
