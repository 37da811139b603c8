#pragma once

#include <string>

// The variables of SLURM, Open MPI and NCCL. What the user has set is never overwritten.

namespace shoal {

// Before MPI starts. Keeps its and NCCL's sockets to the interface that --interface names, if any.
void pass_interface_to_libraries(const std::string& choice);
// The interfaces that the user has kept MPI to, or nothing.
std::string interfaces_of_mpi();

// NCCL refuses two ranks on one GPU, unless it takes them for ranks of different hosts.
void pose_as_own_host(int rank, bool is_job_on_one_host);

// Whether mpirun or srun has started this process as a rank, connected to the others or not.
bool is_started_by_launcher();

// Without --mpi=pmix, srun starts copies that do not know of each other.
void warn_of_unconnected_tasks();

}  // namespace shoal
