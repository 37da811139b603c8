#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "base/digest.h"
#include "cluster/hardware.h"
#include "engine/coordinator.h"
#include "engine/frontend.h"
#include "engine/gpu_proof.h"
#include "engine/load_progress.h"
#include "engine/opened_model.h"
#include "engine/rank_workers.h"
#include "engine/weight_watch.h"
#include "shoal/options.h"

namespace shoal {

// What a run cost one rank.
struct RankStats {
  double load_seconds = 0;
  int64_t load_disk_bytes = 0;  // read from storage while it opened and loaded the model
  ProcessUsage at_end;
  int64_t gpu_bytes = 0;  // what its GPU gave out, to anyone, from the start to the last step
  ExpertLoad expert_load;
};

// A model on all ranks of a job. Both steps are collective, and fail on every rank alike.
class Session {
 public:
  // Opens and checks the checkpoint and makes the plan. This is quick: no weight is read.
  Session(Job& job, const EngineOptions& options, bool is_served = false);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  // On rank 0 only. Requests can be prepared, and found bad, before the load.
  const Frontend& frontend() const { return *frontend_; }
  // For the same model with other image settings, which must outlive it. Its images may not be larger.
  std::unique_ptr<const Frontend> make_frontend(const DescribedModel& described) const;
  const Plan& plan() const { return plan_; }
  const DescribedModel& described() const { return *opened_; }
  const Checkpoint& checkpoint() const { return opened_->checkpoint; }
  const ModelDescription& model() const { return opened_->model->description(); }
  const EngineOptions& options() const { return options_; }
  const Hardware& hardware() const { return hardware_; }
  bool has_gpus() const { return hardware_.cluster.has_gpus; }
  // Once `run` has returned.
  const RankStats& stats() const { return stats_; }
  // These three as soon as it drives. The first is like "2 ranks, the first on GPU 0 (NVIDIA L4)".
  std::string hardware_description() const;
  const std::string& device_description() const { return device_description_; }
  const KernelReport& kernel_report() const { return kernel_report_; }

  // Loads the weights and serves steps until `drive` returns, which rank 0 runs on a thread of its own.
  // With `digests_weights`, which all ranks must agree on, the load also finds `weight_digests`.
  void run(const std::function<void(Coordinator&)>& drive, bool digests_weights = false);
  // Finds those without loading.
  void digest_weights();

  // Digests of every byte of the weights, by the form that they were taken of: the original shards, and a
  // pre-split copy if this is one.
  const std::map<std::string, std::string>& weight_digests() const { return weight_digests_; }
  // Changes whenever a weight file on this node is written, replaced or copied. Taking it reads no data.
  const std::string& weight_stamp() const { return weight_stamp_; }

 private:
  const RankPlan& mine() const { return plan_.ranks[job_.rank()]; }
  bool is_context_shrunk() const {
    return plan_.limits.max_model_len < options_.max_model_len.value_or(model().max_positions);
  }
  void open_weight_files();
  void require_agreement_on_model();
  int64_t measure_gpu_use() const;
  int64_t max_idle_pages() const;
  void log_start() const;
  // The GPU is the same device, or null.
  std::pair<std::unique_ptr<Device>, GpuDevice*> make_device();
  RankGroups connect_groups(Device& device);
  RankWorkers load(Device& device, const RankGroups& groups, GpuProof* proof, bool digests_weights);
  std::unique_ptr<Worker> load_draft_model(Device& device, const Loader::OnPlace& on_place,
                                           LoadProgress& progress);
  void prove(GpuProof& proof, const RankWorkers& workers);
  void gather_digests(const BlockSum& mine);
  // For a failure that the other ranks cannot be told of.
  [[noreturn]] void abort(const std::exception& error);

  Job& job_;
  EngineOptions options_;
  Hardware hardware_;
  int64_t free_gpu_bytes_ = 0;  // at the start
  int64_t earlier_disk_bytes_ = ProcessUsage::now().disk_bytes;
  RankStats stats_;
  std::string device_description_;
  KernelReport kernel_report_;
  std::unique_ptr<const OpenedModel> opened_;
  Plan plan_;
  std::unique_ptr<const SliceSource> slices_;
  std::unique_ptr<const SliceSource> draft_slices_;  // null unless this rank holds a draft model
  RankGroups alone_ = RankGroups::alone();           // for that model
  std::unique_ptr<const WeightWatch> watch_;
  std::string weight_stamp_;
  std::map<std::string, std::string> weight_digests_;
  std::unique_ptr<const Frontend> frontend_;
};

}  // namespace shoal
