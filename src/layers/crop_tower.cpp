#include "layers/crop_tower.h"

namespace shoal {

CropTower::CropTower(const CropTowerSpec& spec, Loader& loader)
    : grid_(spec.grid),
      patch_values_(loader.spec(spec.patch_embedding.weights.front()).columns.size),
      class_rows_(spec.class_token ? 1 : 0),
      passes_{class_rows_ + grid_.count(), loader.shard().deals_crops},
      patch_embedding_(spec.patch_embedding, loader),
      class_token_(spec.class_token ? loader.floats(*spec.class_token) : Memory()),
      position_table_(spec.position_table ? loader.floats(*spec.position_table) : Memory()),
      input_norm_(Norm::load_if(spec.input_norm, loader)),
      taps_(spec.taps.empty() ? std::vector<int64_t>{std::ssize(spec.blocks) - 1} : spec.taps) {
  for (const VisionBlockSpec& block : spec.blocks) blocks_.emplace_back(block, loader);
}

void CropTower::apply(Runtime& runtime, const ImageInput& image, Range crops, Tensor output) const {
  Workspace::Frame frame(runtime.workspace);
  const Tensor hidden = frame.floats(crops.size() * passes_.crop_rows, patch_embedding_.outputs());
  embed(runtime, image, crops, hidden);

  std::vector<int32_t> sources(output.rows);
  for (int64_t i = 0; i < output.rows; ++i) {
    const auto [row, column] = grid_.place_of(i % grid_.count());
    sources[i] = static_cast<int32_t>((i / grid_.count() * passes_.crop_rows) + class_rows_ +
                                      (row * grid_.columns) + column);
  }
  const int32_t* patch_rows = frame.upload(sources);
  runtime.device.zero(output);
  for (int64_t block = 0; block < std::ssize(blocks_); ++block) {
    blocks_[block].apply(runtime, hidden, {{{0, hidden.rows}, crops.size()}});
    for (int64_t tap = 0; tap < std::ssize(taps_); ++tap) {
      if (taps_[tap] != block) continue;
      runtime.device.add_rows(hidden, patch_rows, 1,
                              output.column_range(nth_run(tap, hidden.cols, output.cols)));
    }
  }
}

// Each crop's class token, and then its patches.
void CropTower::embed(Runtime& runtime, const ImageInput& image, Range crops, Tensor hidden) const {
  Device& device = runtime.device;
  Workspace::Frame frame(runtime.workspace);
  const Tensor pixels = upload_patches(
      runtime, frame, image, {crops.begin * grid_.count(), crops.end * grid_.count()}, patch_values_);
  const Tensor embedded = frame.floats(class_rows_ + pixels.rows, hidden.cols);
  if (class_rows_ > 0) device.copy(class_token_.data(), class_token_.size(), embedded.data);
  patch_embedding_.apply(runtime, pixels, embedded.row_range({class_rows_, embedded.rows}));

  std::vector<int32_t> places(hidden.rows);
  std::vector<int32_t> sources(hidden.rows);
  auto next_patch = static_cast<int32_t>(class_rows_);
  for (int64_t row = 0; row < hidden.rows; ++row) {
    places[row] = static_cast<int32_t>(row % passes_.crop_rows);
    sources[row] = places[row] < class_rows_ ? 0 : next_patch++;
  }
  device.zero(hidden);
  device.add_rows(embedded, frame.upload(sources), 1, hidden);
  if (position_table_.size() > 0) {
    device.add_rows(Tensor::of(position_table_.data<float>(), passes_.crop_rows, hidden.cols),
                    frame.upload(places), 1, hidden);
  }
  if (input_norm_) input_norm_->apply(runtime, hidden, hidden);
}

}  // namespace shoal
