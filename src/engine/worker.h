#pragma once

#include "cluster/placement/plan.h"
#include "engine/channel.h"
#include "engine/sampler.h"
#include "engine/weight_watch.h"
#include "layers/decoder.h"
#include "models/interface/model.h"

namespace shoal {

// The groups that a rank belongs to.
struct RankGroups {
  std::unique_ptr<Communicator> tensor;    // the ranks of its stage
  std::unique_ptr<Communicator> pipeline;  // the ranks with its shard, one per stage
};

// One rank's shard of the model, and the loop that runs steps on it.
class Worker {
 public:
  // Loads the rank's slices. `watch` is null if the device keeps copies of them.
  Worker(const Model& model, const RankPlan& plan, const Limits& limits, Loader& loader, Device& device,
         const RankGroups& groups, const WeightWatch* watch);

  // Goes through the motions of all that it may be asked, apart from sampling, on a device that computes
  // nothing.
  void rehearse_on(Device& stand_in);
  // Null unless it is of the last stage.
  const Sampler* sampler() const { return sampler_.get(); }
  // Collective over the replica, and only before `serve`. Runs a few made-up tokens as steps of decoding, and
  // returns the stage's outputs.
  std::vector<float> run_trial_steps(bool may_use_graphs);

  // Returns when the coordinator closes the channel.
  void serve(Channel& channel, WorkClock& clock, const std::function<void()>& after_step);

 private:
  StepResult run(const Step& step);
  StepResult run_as_graph(const Step& step, int64_t rows);
  // A step whose rows are all sampled, up to the logits. Returns those, or what the stage has sent on.
  Tensor decode(const DeviceStep& step, Workspace::Frame& frame, bool may_use_graphs);
  // From the embedding or the stage before, to the next stage. Returns what the last stage samples.
  Tensor run_stage(const DeviceStep& step, const std::vector<ImageUse>& images, Tensor hidden);
  StepResult sample(const Step& step, const DeviceStep& uploaded, Tensor hidden);
  StepResult report_hidden(std::span<const SampleRequest> requests, Tensor hidden);
  StepResult run_task(const FamilyTask& task);
  void require_same_weights() const;

  const WeightWatch* watch_;
  Stage stage_;
  Limits limits_;
  int64_t hidden_size_;
  Communicator& pipeline_;
  Runtime runtime_;
  DecoderStage decoder_;
  std::unique_ptr<const TaskRunner> task_runner_;  // if the family has one
  std::unique_ptr<Sampler> sampler_;               // on the last stage
};

}  // namespace shoal
