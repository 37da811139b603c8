#pragma once

#include "cluster/placement/plan.h"
#include "engine/sampler.h"
#include "engine/weight_watch.h"
#include "layers/decoder.h"
#include "models/interface/model.h"

namespace shoal {

// The groups that a rank belongs to.
struct RankGroups {
  // For a model that one rank holds whole.
  static RankGroups alone();

  std::unique_ptr<Communicator> tensor;    // the ranks of its stage
  std::unique_ptr<Communicator> pipeline;  // the ranks with its shard, one per stage
};

// One rank's shard of a model, which runs steps.
class Worker {
 public:
  enum class Role : uint8_t { target, draft };

  // Loads the rank's slices. `watch` is null if the device keeps copies of them.
  Worker(const Model& model, const RankPlan& plan, const Limits& limits, Loader& loader, Device& device,
         const RankGroups& groups, const WeightWatch* watch, Role role);

  // Goes through the motions of all that it may be asked, apart from sampling, on a device that computes
  // nothing.
  void rehearse_on(Device& stand_in);
  // Null unless it is of the last stage.
  const Sampler* sampler() const { return sampler_.get(); }
  // Collective over the replica, and only before `run`. Runs a few made-up tokens as steps of decoding, and
  // returns the stage's outputs.
  std::vector<float> run_trial_steps(bool may_use_graphs);

  // Since the last call.
  ExpertLoad take_expert_load();

  // Collective over the replica. The result is whole only on the rank that reports it.
  StepResult run(const Step& step);
  bool reports_results() const { return stage_.is_last && runtime_.tensor_group.rank() == 0; }

 private:
  StepResult run_as_graph(const Step& step, int64_t rows);
  // A step whose rows are all sampled, up to the logits. Returns those, or what the stage has sent on.
  Tensor decode(const DeviceStep& step, Workspace::Frame& frame, bool may_use_graphs);
  // From the embedding or the stage before, to the next stage. Returns what the last stage samples.
  Tensor run_stage(const DeviceStep& step, const std::vector<ImageUse>& images, Tensor input);
  StepResult sample(const Step& step, const DeviceStep& uploaded, Tensor hidden);
  StepResult report_hidden(std::span<const SampleRequest> requests, Tensor hidden);
  StepResult run_task(const FamilyTask& task);
  void require_same_weights() const;

  const WeightWatch* watch_;
  Role role_;
  Stage stage_;
  Limits limits_;
  int64_t hidden_size_;
  Communicator& pipeline_;
  Memory expert_load_;  // empty without experts
  Runtime runtime_;
  DecoderStage decoder_;
  std::unique_ptr<const TaskRunner> task_runner_;  // if the family has one
  std::unique_ptr<Sampler> sampler_;               // on the last stage
};

}  // namespace shoal
