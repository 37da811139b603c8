# shellcheck shell=bash disable=SC2154 # gpu-check.sh sets the options
# How gpu-check.sh starts programs: from a bundle or a build, alone or under mpirun or srun.

program_seconds=0 # A stage may limit each program that it starts; 0 is no limit.

# Adds to the library path the folders of what the CUDA library misses: a toolkit's, or those of pip's packages.
find_nvidia_libraries() {
  local name place packages
  local places=({"${CUDA_HOME:-/usr/local/cuda}",/usr/local/cuda*}/lib{64,} "${NCCL_ROOT:-/usr}/lib")
  packages=$(python3 -c 'import sysconfig; print(sysconfig.get_path("purelib"))' 2>/dev/null) || true
  places+=("$packages"/nvidia/*/lib)
  # pip's packages may be there without their Python being on PATH.
  for place in "${VIRTUAL_ENV:-}" "${CONDA_PREFIX:-}" ~/.local /usr/local /usr /opt/* /opt/*/{.,}venv; do
    places+=("$place"/lib/python3*/{site,dist}-packages/nvidia/*/lib)
  done
  for name in $(ldd "$programs/../lib/libshoal_cuda.so" 2>/dev/null | awk '/(cublas|nccl).*not found/{print $1}'); do
    for place in "${places[@]}"; do
      [[ -e $place/$name ]] || continue
      export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$place
      break
    done
  done
}

prepare_launching() {
  if [[ -x $root/run ]]; then
    programs=$root/bin
    with_libraries=("$root/run")
  else
    programs=$root/build/bin
    with_libraries=(env)
    [[ -x $programs/gpu-model-bench ]] || die "build the checks first: scripts/build.sh --tests"
  fi
  if $rehearses; then
    export SHOAL_CUDA_LIBRARY=libshoal_cuda_emulated.so
    [[ -e $programs/../lib/$SHOAL_CUDA_LIBRARY ]] || die "--rehearse needs a bundle made with --with-emulation"
  else
    unset SHOAL_CUDA_LIBRARY
  fi
  # What is left of an enclosing srun would pass for the launcher of every program.
  unset "${!PMIX_@}" "${!PMI_@}" "${!SLURM_CPU_BIND@}" SLURM_LOCALID
}

# limited COMMAND...: it stays in the stage's process group, so that it ends with the stage.
limited() { timeout --foreground --verbose --kill-after=2 "$program_seconds" "$@" </dev/null; }

# alone PROGRAM [ARGUMENT...]
alone() { limited "${with_libraries[@]}" "$programs/$1" "${@:2}"; }

# on_ranks COUNT PROGRAM [ARGUMENT...]. Checking one GPU, all ranks share it.
on_ranks() {
  local count=$1 program=$programs/$2
  shift 2
  # One rank needs MPI only if its GPU may be on another node.
  if ((count == 1)) && [[ $ranks == 1 || -z ${SLURM_JOB_ID:-}$hostfile ]]; then
    limited "${with_libraries[@]}" "$program" "$@"
    return
  fi
  if [[ -n ${SLURM_JOB_ID:-} ]] && ((ranks > 1)); then
    limited srun --mpi=pmix --kill-on-bad-exit --overlap --export=ALL --ntasks="$count" \
      --nodes="$((count < SLURM_JOB_NUM_NODES ? count : SLURM_JOB_NUM_NODES))" "${with_libraries[@]}" "$program" "$@"
    return
  fi
  local name launch=(mpirun --allow-run-as-root --oversubscribe --bind-to none -np "$count")
  if ((ranks > 1)) && [[ -n $hostfile ]]; then
    launch+=(--hostfile "$hostfile")
    for name in "${!NCCL_@}" "${!SHOAL_@}" "${!LD_LIBRARY_PATH@}" XDG_CACHE_HOME; do launch+=(-x "$name"); done
  else
    launch+=(--mca plm isolated --mca ras ^slurm --mca oob_tcp_if_include lo --mca pml ob1 --mca btl "self,vader")
  fi
  local visible=${CUDA_VISIBLE_DEVICES-0}
  ((ranks > 1)) || launch=(env "CUDA_VISIBLE_DEVICES=${visible%%,*}" "${launch[@]}")
  limited "${with_libraries[@]}" "${launch[@]}" "${with_libraries[@]}" "$program" "$@"
}
