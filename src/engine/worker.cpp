#include "engine/worker.h"

namespace shoal {

Worker::Worker(const Model& model, const RankPlan& plan, const Limits& limits, Loader& loader, Device& device,
               const RankGroups& groups)
    : stage_(plan.stage),
      hidden_size_(model.description().hidden_size),
      pipeline_(*groups.pipeline),
      runtime_{device, *groups.tensor, Workspace(device, plan.arena_bytes)},
      decoder_(model.decoder(), stage_, loader, device, limits.kv_pages,
               stage_.is_first ? model.load_image_encoder(loader, device) : nullptr) {
  if (stage_.is_last) {
    sampler_ = std::make_unique<Sampler>(device, plan.shard, model.description().vocabulary_size,
                                         limits.max_sequences);
  }
}

void Worker::serve(Channel& channel) {
  const bool reports_results = stage_.is_last && runtime_.tensor_group.rank() == 0;
  while (const std::optional<Step> step = channel.await_step()) {
    StepResult result = run(*step);
    if (reports_results) channel.send_result(std::move(result));
  }
}

StepResult Worker::run(const Step& step) {
  Workspace::Frame frame(runtime_.workspace);
  const Tensor hidden = frame.floats(std::ssize(step.token_ids), hidden_size_);
  const int64_t bytes = hidden.rows * hidden.cols * size_of(hidden.dtype);
  if (stage_.is_first) {
    decoder_.embed(runtime_, step, hidden);
  } else {
    pipeline_.receive(hidden.data, bytes, pipeline_.rank() - 1);
  }
  const Tensor output = decoder_.run_layers(runtime_, step, hidden);
  if (stage_.is_last) return sample(step, output);
  pipeline_.send(output.data, bytes, pipeline_.rank() + 1);
  return {};
}

StepResult Worker::sample(const Step& step, Tensor hidden) {
  StepResult result;
  // Scoring a prompt asks for more rows of logits than are held at once.
  for (int64_t batch = 0; batch < ceil_div(hidden.rows, sampler_->max_rows()); ++batch) {
    const Range rows = nth_run(batch, sampler_->max_rows(), hidden.rows);
    decoder_.compute_logits(runtime_, hidden.row_range(rows), sampler_->logits(rows.size()));
    for (Sample& drawn :
         sampler_->sample(runtime_, step, std::span(step.samples).subspan(rows.begin, rows.size()))) {
      result.push_back(std::move(drawn));
    }
  }
  return result;
}

}  // namespace shoal
