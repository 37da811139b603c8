#include "engine/worker.h"

#include <algorithm>
#include <cmath>
#include <iterator>

#include "base/stall.h"
#include "engine/bucket.h"

namespace shoal {
namespace {

Sample sample_of_values(int64_t sequence, std::vector<float> values) {
  const bool is_finite = std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
  return {.sequence = sequence, .is_sampled = false, .is_finite = is_finite, .values = std::move(values)};
}

}  // namespace

Worker::Worker(const Model& model, const RankPlan& plan, const Limits& limits, Loader& loader, Device& device,
               const RankGroups& groups, const WeightWatch* watch)
    : watch_(watch),
      stage_(plan.stage),
      limits_(limits),
      hidden_size_(model.description().hidden_size),
      pipeline_(*groups.pipeline),
      runtime_{device, *groups.tensor, Workspace(device, plan.arena_bytes)},
      decoder_(model.decoder(), stage_, loader, {limits.kv_pages, limits.state_slots},
               stage_.is_first ? model.load_image_encoder(loader) : nullptr),
      task_runner_(model.load_task_runner(loader, stage_)) {
  if (stage_.is_last) {
    sampler_ = std::make_unique<Sampler>(device, plan.shard, model.description().vocabulary_size,
                                         limits.logit_rows());
  }
}

// Each rank asks before what it has computed can reach a result, since nodes may have copies of their own.
void Worker::require_same_weights() const {
  if (watch_ != nullptr) watch_->require_unchanged();
}

void Worker::serve(Channel& channel, WorkClock& clock) {
  const ExpectProgress working("running the model");
  const bool reports_results = stage_.is_last && runtime_.tensor_group.rank() == 0;
  while (const std::optional<Step> step = channel.await_step()) {
    const WorkClock::Span busy(
        clock, {WorkClock::State::computing, "compute", "tokens", std::ssize(step->token_ids)});
    StepResult result = run(*step);
    if (reports_results) channel.send_result(std::move(result));
    // A rank that downloads nothing would otherwise never learn that its device or a link has failed.
    runtime_.device.finish();
  }
}

StepResult Worker::run(const Step& step) {
  if (step.task != nullptr) return run_task(*step.task);
  decoder_.make_copies(runtime_.device, step);
  if (const std::optional<int64_t> rows = decode_bucket(step, limits_);
      rows && runtime_.device.captures_graphs()) {
    return run_as_graph(step, *rows);
  }
  Workspace::Frame frame(runtime_.workspace);
  const DeviceStep uploaded =
      DeviceStep::upload(step, std::ssize(step.token_ids), limits_.table_pages(), frame);
  const Tensor output = run_stage(uploaded, step.images, frame.floats(uploaded.rows, hidden_size_));
  return stage_.is_last ? sample(step, output) : StepResult();
}

StepResult Worker::run_as_graph(const Step& step, int64_t rows) {
  Workspace::Frame frame(runtime_.workspace);
  const DeviceStep uploaded = DeviceStep::upload(step, rows, limits_.table_pages(), frame);
  runtime_.device.repeat(rows, [&] {
    const Tensor output = run_stage(uploaded, {}, frame.floats(rows, hidden_size_));
    if (stage_.is_last) decoder_.compute_logits(runtime_, output, sampler_->logits(rows));
  });
  // Sampling varies with the requests' settings, so it follows the CUDA graph.
  return stage_.is_last ? sampler_->sample(runtime_, step, step.samples) : StepResult();
}

Tensor Worker::run_stage(const DeviceStep& step, const std::vector<ImageUse>& images, Tensor hidden) {
  const int64_t bytes = hidden.rows * hidden.cols * size_of(hidden.dtype);
  if (stage_.is_first) {
    decoder_.embed(runtime_, step, images, hidden);
  } else {
    pipeline_.receive(hidden.data, bytes, pipeline_.rank() - 1);
  }
  const Tensor output = decoder_.run_layers(runtime_, step, hidden);
  if (!stage_.is_last) {
    require_same_weights();
    pipeline_.send(output.data, bytes, pipeline_.rank() + 1);
  }
  return output;
}

StepResult Worker::sample(const Step& step, Tensor hidden) {
  StepResult result;
  // In runs of one kind. Scoring a prompt asks for more rows of logits than are held at once.
  for (Range rows; rows.begin < hidden.rows; rows.begin = rows.end) {
    const bool returns_hidden_state = step.samples[rows.begin].returns_hidden_state;
    while (rows.end < hidden.rows && step.samples[rows.end].returns_hidden_state == returns_hidden_state &&
           (returns_hidden_state || rows.size() < sampler_->max_rows())) {
      ++rows.end;
    }
    const auto requests = std::span(step.samples).subspan(rows.begin, rows.size());
    if (!returns_hidden_state) {
      decoder_.compute_logits(runtime_, hidden.row_range(rows), sampler_->logits(rows.size()));
    }
    require_same_weights();
    std::ranges::move(returns_hidden_state ? report_hidden(requests, hidden.row_range(rows))
                                           : sampler_->sample(runtime_, step, requests),
                      std::back_inserter(result));
  }
  return result;
}

StepResult Worker::report_hidden(std::span<const SampleRequest> requests, Tensor hidden) {
  decoder_.apply_final_norm(runtime_, hidden);
  std::vector<float> values(hidden.rows * hidden.cols);
  runtime_.device.download(hidden.data, std::as_writable_bytes(std::span(values)));
  StepResult result;
  for (auto row = values.begin(); row != values.end(); row += hidden.cols) {
    result.push_back(sample_of_values(requests[result.size()].sequence, {row, row + hidden.cols}));
  }
  return result;
}

StepResult Worker::run_task(const FamilyTask& task) {
  std::vector<float> outputs = task_runner_->run(runtime_, pipeline_, task);
  require_same_weights();
  return {sample_of_values(task.sequence, std::move(outputs))};
}

}  // namespace shoal
