#include "layers/patch_merger.h"

namespace shoal {

PatchMerger::PatchMerger(const MergerSpec& spec, Loader& loader)
    : join_(spec.join), joined_norm_(Norm::load_if(spec.joined_norm, loader)) {
  for (const NormSpec& norm : spec.patch_norms) patch_norms_.emplace_back(norm, loader);
  if (spec.linear) linear_.emplace(*spec.linear, loader);
  if (spec.mlp) mlp_.emplace(*spec.mlp, loader);
}

void PatchMerger::apply(Runtime& runtime, Tensor patches, Tensor features) const {
  Workspace::Frame frame(runtime.workspace);
  const auto normed = [&](const Norm& norm, Tensor input) {
    const Tensor output = frame.floats(input.rows, input.cols);
    norm.apply(runtime, input, output);
    return output;
  };
  for (const Norm& norm : patch_norms_) patches = normed(norm, patches);
  Tensor joined = join(runtime, frame, patches, patches.rows / features.rows);
  if (joined_norm_) joined = normed(*joined_norm_, joined);
  if (linear_) {
    const Tensor projected = mlp_ ? frame.floats(features.rows, linear_->outputs()) : features;
    linear_->apply(runtime, joined, projected);
    joined = projected;
  }
  if (mlp_) mlp_->apply(runtime, joined, features);
}

Tensor PatchMerger::join(Runtime& runtime, Workspace::Frame& frame, Tensor patches, int64_t count) const {
  const Tensor squares = patches.in_rows_of(count * patches.cols);
  if (join_ == MergerSpec::Join::by_patch) return squares;
  if (join_ == MergerSpec::Join::mean) return mean_of_runs(runtime, frame, patches, count);
  std::vector<int32_t> columns(squares.cols);
  for (int64_t i = 0; i < squares.cols; ++i) {
    columns[i] = static_cast<int32_t>((i % count * patches.cols) + (i / count));
  }
  const Tensor interleaved = frame.floats(squares.rows, squares.cols);
  runtime.device.gather_columns(squares, frame.upload(columns), interleaved);
  return interleaved;
}

Tensor mean_of_runs(Runtime& runtime, Workspace::Frame& frame, Tensor rows, int64_t count) {
  const Tensor runs = rows.in_rows_of(count * rows.cols);
  const Tensor means = frame.floats(runs.rows, rows.cols);
  runtime.device.zero(means);
  for (int64_t i = 0; i < count; ++i) {
    runtime.device.add_rows(runs.column_range(nth_run(i, rows.cols, runs.cols)), nullptr,
                            1 / static_cast<float>(count), means);
  }
  return means;
}

}  // namespace shoal
