# shellcheck shell=bash disable=SC2154 # gpu-check.sh sets the options
# How gpu-check.sh starts programs: from a bundle or a build, alone or under mpirun or srun.

# Adds to the library path the folders of what the CUDA library misses: a toolkit's, or those of pip's packages.
find_nvidia_libraries() {
  local name place places=("${CUDA_HOME:-/usr/local/cuda}/lib64" /usr/local/cuda*/lib64 "${NCCL_ROOT:-/usr}/lib")
  local packages
  packages=$(python3 -c 'import sysconfig; print(sysconfig.get_path("purelib"))' 2>/dev/null) || true
  places+=("$packages"/nvidia/*/lib)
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
    find_nvidia_libraries
  fi
  # What is left of an enclosing srun would pass for the launcher of every program.
  unset "${!PMIX_@}" "${!PMI_@}" "${!SLURM_CPU_BIND@}" SLURM_LOCALID
}

# alone PROGRAM [ARGUMENT...]
alone() { "${with_libraries[@]}" "$programs/$1" "${@:2}"; }

# on_ranks COUNT PROGRAM [ARGUMENT...]. Checking one GPU, all ranks share it.
on_ranks() {
  local count=$1 program=$2
  [[ $program == /* ]] || program=$programs/$program
  shift 2
  if [[ -n ${SLURM_JOB_ID:-} ]] && ((ranks > 1)); then
    srun --mpi=pmix --kill-on-bad-exit --overlap --export=ALL --ntasks="$count" \
      --nodes="$((count < SLURM_JOB_NUM_NODES ? count : SLURM_JOB_NUM_NODES))" "${with_libraries[@]}" "$program" "$@"
    return
  fi
  local name launch=(mpirun --allow-run-as-root --oversubscribe --bind-to none -np "$count")
  if ((ranks > 1)) && [[ -n $hostfile ]]; then
    launch+=(--hostfile "$hostfile")
    for name in "${!NCCL_@}" "${!SHOAL_@}" "${!LD_LIBRARY_PATH@}"; do launch+=(-x "$name"); done
  else
    launch+=(--mca plm isolated --mca ras ^slurm --mca oob_tcp_if_include lo --mca pml ob1 --mca btl "self,vader")
  fi
  local visible=${CUDA_VISIBLE_DEVICES-0}
  ((ranks > 1)) || launch=(env "CUDA_VISIBLE_DEVICES=${visible%%,*}" "${launch[@]}")
  "${with_libraries[@]}" "${launch[@]}" "${with_libraries[@]}" "$program" "$@"
}
