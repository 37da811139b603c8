#include "engine/worker.h"

#include <algorithm>
#include <cmath>
#include <iterator>

#include "cluster/collectives/solo.h"
#include "engine/bucket.h"
#include "layers/rehearsal.h"

namespace shoal {
namespace {

Sample sample_of_values(int64_t sequence, std::vector<float> values) {
  const bool is_finite = std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
  return {.sequence = sequence, .is_sampled = false, .is_finite = is_finite, .values = std::move(values)};
}

// Positions of a sequence on the first page.
Step trial_step(Range positions) {
  Step step = {.sequences = {{.token_count = static_cast<int32_t>(positions.size()),
                              .context_length = static_cast<int32_t>(positions.end)}},
               .pages = {0}};
  for (auto position = static_cast<int32_t>(positions.begin); position < positions.end; ++position) {
    step.samples.push_back({.row = static_cast<int32_t>(step.token_ids.size())});
    step.token_ids.push_back(position + 1);
    step.rotary_positions.push_back({position, position, position});
    step.cache_slots.push_back(position);
  }
  return step;
}

}  // namespace

RankGroups RankGroups::alone() {
  return {std::make_unique<SoloCommunicator>(), std::make_unique<SoloCommunicator>()};
}

Worker::Worker(const Model& model, const RankPlan& plan, const Limits& limits, Loader& loader, Device& device,
               const RankGroups& groups, const WeightWatch* watch, Role role)
    : watch_(watch),
      role_(role),
      stage_(plan.stage),
      limits_(limits),
      hidden_size_(model.description().hidden_size),
      pipeline_(*groups.pipeline),
      expert_load_(model.description().experts.count > 0 ? loader.upload<ExpertLoad>({{}}) : Memory()),
      runtime_{device,
               *groups.tensor,
               Workspace(device, plan.arena_bytes),
               limits.max_encoder_rows(),
               {.of_all = loader.usual_adapter()},
               expert_load_.data<ExpertLoad>()},
      decoder_(model.decoder(), stage_, loader, {limits.kv_pages, limits.state_slots},
               stage_.is_first ? model.load_image_encoder(loader) : nullptr),
      task_runner_(model.load_task_runner(loader, stage_)) {
  if (stage_.is_last) {
    sampler_ = std::make_unique<Sampler>(device, plan.shard, model.description().vocabulary_size, limits);
  }
}

// Each rank asks before what it has computed can reach a result, since nodes may have copies of their own.
void Worker::require_same_weights() const {
  if (watch_ != nullptr) watch_->require_unchanged();
}

void Worker::rehearse_on(Device& stand_in) {
  rehearse(stand_in, runtime_.tensor_group.size(), limits_, hidden_size_, decoder_, task_runner_.get());
}

std::vector<float> Worker::run_trial_steps(bool may_use_graphs) {
  const int64_t first_rows = std::min({int64_t{2}, limits_.logit_rows(), limits_.max_step_tokens});
  std::vector<float> outputs;
  for (const Range positions : {Range{0, first_rows}, Range{first_rows, first_rows + 1}}) {
    Workspace::Frame frame(runtime_.workspace);
    const DeviceStep step = DeviceStep::upload(trial_step(positions), positions.size(), limits_.table_pages(),
                                               /*is_for_graph=*/true, frame);
    const Tensor output = decode(step, frame, may_use_graphs);
    outputs.resize(outputs.size() + output.cols);
    runtime_.device.download(output.row(0), std::as_writable_bytes(std::span(outputs).last(output.cols)));
  }
  runtime_.device.finish();
  return outputs;
}

ExpertLoad Worker::take_expert_load() {
  ExpertLoad load;
  if (expert_load_.size() == 0) return load;
  const ExpertLoad none;
  runtime_.device.download(expert_load_.data(), std::as_writable_bytes(std::span(&load, 1)));
  runtime_.device.upload(std::as_bytes(std::span(&none, 1)), expert_load_.data());
  return load;
}

StepResult Worker::run(const Step& step) {
  if (step.task != nullptr) return run_task(*step.task);
  decoder_.make_copies(runtime_.device, step);
  if (stage_.is_last) sampler_->adjuster().make_copies(runtime_.device, step);
  if (const std::optional<int64_t> rows = decode_bucket(step, limits_);
      rows && runtime_.device.captures_graphs()) {
    return run_as_graph(step, *rows);
  }
  Workspace::Frame frame(runtime_.workspace);
  const DeviceStep uploaded = DeviceStep::upload(step, std::ssize(step.token_ids), limits_.table_pages(),
                                                 /*is_for_graph=*/false, frame);
  const Tensor output =
      run_stage(uploaded, step.images, frame.floats(decoder_.input_rows(uploaded), hidden_size_));
  return stage_.is_last ? sample(step, uploaded, output) : StepResult();
}

StepResult Worker::run_as_graph(const Step& step, int64_t rows) {
  Workspace::Frame frame(runtime_.workspace);
  const DeviceStep uploaded =
      DeviceStep::upload(step, rows, limits_.table_pages(), /*is_for_graph=*/true, frame);
  decode(uploaded, frame, /*may_use_graphs=*/true);
  // Sampling varies with the requests' settings, so it follows the CUDA graph.
  return stage_.is_last ? sampler_->sample(runtime_, step, uploaded, step.samples) : StepResult();
}

Tensor Worker::decode(const DeviceStep& step, Workspace::Frame& frame, bool may_use_graphs) {
  const Tensor hidden = frame.floats(step.rows, hidden_size_);
  const auto operations = [&] {
    run_stage(step, {}, hidden);
    if (stage_.is_last) {
      decoder_.compute_logits(runtime_, step.sampled_adapters, hidden, sampler_->logits(step.rows));
    }
  };
  if (may_use_graphs) {
    // The two models share the device, and so its keys.
    runtime_.device.repeat(role_ == Role::draft ? -step.rows : step.rows, operations);
  } else {
    operations();
  }
  return stage_.is_last ? sampler_->logits(step.rows) : hidden;
}

Tensor Worker::run_stage(const DeviceStep& step, const std::vector<ImageUse>& images, Tensor input) {
  const int64_t row_bytes = input.cols * size_of(input.dtype);
  if (stage_.is_last) sampler_->adjuster().record(runtime_.device, step);
  if (stage_.is_first) {
    decoder_.embed(runtime_, step, images, input);
  } else {
    pipeline_.receive(input.data, input.rows * row_bytes, pipeline_.rank() - 1);
  }
  const Tensor output = decoder_.run_layers(runtime_, step, input);
  if (!stage_.is_last) {
    require_same_weights();
    pipeline_.send(output.data, output.rows * row_bytes, pipeline_.rank() + 1);
  }
  return output;
}

StepResult Worker::sample(const Step& step, const DeviceStep& uploaded, Tensor hidden) {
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
      decoder_.compute_logits(runtime_, uploaded.sampled_adapters.from(rows.begin), hidden.row_range(rows),
                              sampler_->logits(rows.size()));
    }
    require_same_weights();
    std::ranges::move(returns_hidden_state ? report_hidden(requests, hidden.row_range(rows))
                                           : sampler_->sample(runtime_, step, uploaded, requests),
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
