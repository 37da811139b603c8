#include "layers/grid_encoder.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "layers/rotary.h"
#include "layers/vision_block.h"

namespace shoal {
namespace {

int64_t max_features(const GridEncoderSpec& spec) { return spec.max_patches / (spec.merge * spec.merge); }

// Two neighbours along one side of the table, and how far a patch lies from the first.
struct Blend {
  int64_t first = 0;
  int64_t second = 0;
  float part = 0;
};

class GridEncoder final : public PlainImageEncoder {
 public:
  GridEncoder(const GridEncoderSpec& spec, Loader& loader)
      : PlainImageEncoder(loader, max_features(spec),
                          loader.spec(spec.merger.down.weights.front()).shape.front()),
        width_(spec.width),
        largest_grid_{spec.merge, spec.max_patches / spec.merge, spec.merge},
        patch_values_(loader.spec(spec.patch_embedding.weights.front()).columns.size),
        patch_embedding_(spec.patch_embedding, loader),
        table_(loader.read_floats(spec.position_table)),
        table_side_(std::llround(std::sqrt(std::ssize(table_) / width_))),
        aligns_corners_(spec.aligns_corners),
        rotary_(grid_rotary(spec.blocks.front().heads.size, spec.rope_theta), loader),
        merger_(spec.merger, loader) {
    for (const VisionBlockSpec& block : spec.blocks) blocks_.emplace_back(block, loader);
    for (const NormSpec& norm : spec.output_norms) output_norms_.emplace_back(norm, loader);
  }

  ImageInput largest_input() const override { return {.grid = largest_grid_}; }

  void encode(Runtime& runtime, const ImageInput& image) override {
    const PatchGrid& grid = image.grid;
    expect(grid.count() <= largest_grid_.count(), "an image within the plan");
    Workspace::Frame frame(runtime.workspace);
    const Tensor hidden = frame.floats(grid.count(), width_);
    embed(runtime, image, hidden);

    std::vector<RotaryPosition> positions(grid.count());
    for (int64_t patch = 0; patch < grid.count(); ++patch) {
      const auto [row, column] = grid.place_of(patch);
      positions[patch] = {0, static_cast<int32_t>(row), static_cast<int32_t>(column)};
    }
    const Tensor angles = rotary_.angles(runtime, frame, positions);
    for (const VisionBlock& block : blocks_) block.apply(runtime, hidden, angles);

    for (const Norm& norm : output_norms_) norm.apply(runtime, hidden, hidden);
    const Tensor squares = hidden.in_rows_of(grid.merge * grid.merge * width_);
    merger_.apply(runtime, squares, held({0, squares.rows}));
  }

 private:
  void embed(Runtime& runtime, const ImageInput& image, Tensor hidden) const {
    Workspace::Frame frame(runtime.workspace);
    patch_embedding_.apply(runtime, upload_patches(runtime, frame, image, {0, hidden.rows}, patch_values_),
                           hidden);
    const Tensor positions = frame.floats(hidden.rows, width_);
    if (runtime.workspace.is_dry_run()) return;
    const std::vector<float> resampled = resample_table(image.grid);
    runtime.device.upload(std::as_bytes(std::span(resampled)), positions.data);
    runtime.device.add(positions, hidden);
  }

  Blend blend_for(int64_t index, int64_t count) const {
    const auto i = static_cast<double>(index);
    const auto n = static_cast<double>(count);
    const auto side = static_cast<double>(table_side_);
    const double place =
        aligns_corners_ ? i * (side - 1) / std::max(n - 1, 1.0) : std::max(((i + 0.5) * side / n) - 0.5, 0.0);
    const auto first = static_cast<int64_t>(place);
    return {first, std::min(first + 1, table_side_ - 1), static_cast<float>(place - std::floor(place))};
  }

  std::vector<float> resample_table(const PatchGrid& grid) const {
    std::vector<float> resampled(grid.count() * width_);
    for (int64_t patch = 0; patch < grid.count(); ++patch) {
      const Blend down = blend_for(grid.place_of(patch).row, grid.rows);
      const Blend across = blend_for(grid.place_of(patch).column, grid.columns);
      float* __restrict sum = &resampled[patch * width_];
      for (const auto& [row, row_weight] : {std::pair{down.first, 1 - down.part}, {down.second, down.part}}) {
        const float* left = &table_[((row * table_side_) + across.first) * width_];
        const float* right = &table_[((row * table_side_) + across.second) * width_];
        for (int64_t i = 0; i < width_; ++i) {
          sum[i] += row_weight * (left[i] + (across.part * (right[i] - left[i])));
        }
      }
    }
    return resampled;
  }

  int64_t width_;
  PatchGrid largest_grid_;
  int64_t patch_values_;
  Linear patch_embedding_;
  std::vector<float> table_;
  int64_t table_side_;
  bool aligns_corners_;
  Rotary rotary_;
  std::vector<VisionBlock> blocks_;
  std::vector<Norm> output_norms_;
  Mlp merger_;
};

}  // namespace

std::unique_ptr<ImageEncoder> load_grid_encoder(const GridEncoderSpec& spec, Loader& loader) {
  return std::make_unique<GridEncoder>(spec, loader);
}

}  // namespace shoal
