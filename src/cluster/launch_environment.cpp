#include "cluster/launch_environment.h"

#include <cstdlib>

#include "base/environment.h"
#include "base/log.h"
#include "cluster/collectives/mpi/world.h"
#include "cluster/interfaces.h"

namespace shoal {
namespace {

constexpr const char* kMpiInterfaces = "OMPI_MCA_btl_tcp_if_include";

void set_default(const char* name, const std::string& value) { setenv(name, value.c_str(), /*overwrite=*/0); }

}  // namespace

void pass_interface_to_libraries(const std::string& choice) {
  if (choice.empty()) return;
  // A bad choice is reported once the ranks can talk.
  const std::optional<Interface> interface = NetworkView::of_this_process(choice).find(choice);
  if (!interface || interface->is_loopback()) return;
  const std::string name = interface->name.data();
  if (environment_text("OMPI_MCA_btl_tcp_if_exclude").empty()) set_default(kMpiInterfaces, name);
  set_default("NCCL_SOCKET_IFNAME", "=" + name);  // without the sign, it is a prefix
}

std::string interfaces_of_mpi() { return environment_text(kMpiInterfaces); }

void pose_as_own_host(int rank, bool is_job_on_one_host) {
  set_default("NCCL_HOSTID", fmt::format("shoal-rank-{}", rank));
  set_default("NCCL_NET", "Socket");
  set_default("NCCL_P2P_DISABLE", "1");
  set_default("NCCL_SHM_DISABLE", "1");
  if (is_job_on_one_host) set_default("NCCL_SOCKET_IFNAME", "lo");
}

// An interactive shell from srun is a step of one task.
bool is_started_by_launcher() {
  const char* tasks = std::getenv("SLURM_STEP_NUM_TASKS");
  return MpiWorld::is_launched() || (tasks != nullptr && std::string_view(tasks) != "1");
}

void warn_of_unconnected_tasks() {
  const std::string tasks = environment_text("SLURM_STEP_NUM_TASKS");
  if (tasks.empty() || tasks == "1" || environment_text("SLURM_PROCID") != "0") return;
  log_warning("srun has started {} separate copies; for one job, give it --mpi=pmix or use shoal-run", tasks);
}

}  // namespace shoal
