#!/usr/bin/env bash
# Is `run` at the top of a bundle, and starts its programs with its own libraries and Open MPI.
set -euo pipefail
bundle=$(dirname "$(realpath "$0")")
if [[ ${1:---help} == --help ]]; then
  printf 'Usage: run PROGRAM [ARGUMENT...]\nExample: ./run mpirun -np 2 shoal generate --help\n'
  exit $(($# == 0 ? 2 : 0))
fi

export PATH=$bundle/bin:$PATH LD_LIBRARY_PATH=$bundle/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export OPAL_PREFIX=$bundle OPAL_PKGDATADIR=$bundle/share/openmpi PMIX_PREFIX=$bundle
export OMPI_MCA_mca_base_component_path=$bundle/lib/openmpi PMIX_MCA_mca_base_component_path=$bundle/lib/pmix
export OMPI_MCA_orte_launch_agent="$bundle/run orted"
# Without ssh, mpirun would not start even on this host.
if [[ -z ${OMPI_MCA_plm_rsh_agent:-} ]] && ! command -v ssh >/dev/null; then
  export OMPI_MCA_plm=${OMPI_MCA_plm:-isolated}
fi
exec "$@"
