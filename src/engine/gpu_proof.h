#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cluster/hardware.h"
#include "device/check/tuner.h"
#include "engine/rank_workers.h"

namespace shoal {

// What the self-check and the tuning have found.
struct KernelReport {
  std::vector<std::string> fallbacks;  // of all ranks, as logged
  check::TuningTable tuning;           // of this rank
};

// Makes a rank's GPU prove its kernels before it answers, and finds their best variants.
class GpuProof {
 public:
  // Collective. Tries the links, which is best done before the load.
  GpuProof(Job& job, const Hardware& hardware, GpuDevice& gpu, const RankGroups& groups, int64_t hidden_size);

  // For each matrix that is loaded.
  void note(const Matrix& matrix, const Weight& weight);
  // Collective. Throws on all ranks if one has no right way to run some operation.
  void check_kernels(const RankWorkers& workers);
  // Collective. Compares whole steps in CUDA graphs with eager ones. The other ranks do not learn of an
  // exception.
  void check_steps(const RankWorkers& workers);
  // Collective. Logs the outcome.
  KernelReport conclude();

  // Throws an Interruption if a kernel has gone wrong since.
  void after_step();

 private:
  bool any_rank(bool holds);
  bool do_steps_agree(Worker& worker);
  bool do_all_steps_agree(const RankWorkers& workers);
  void give_up(FastPath path);

  Job& job_;
  const Hardware& hardware_;
  GpuDevice& gpu_;
  check::MatrixCatalog catalog_;
  std::unique_ptr<check::SelfCheck> check_;
  KernelReport report_;
  bool has_links_;
  double seconds_ = 0;  // without the tuning
  int64_t steps_ = 0;
};

}  // namespace shoal
