#include "layers/grid_encoder.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "layers/patch_windows.h"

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
      : PlainImageEncoder(loader, max_features(spec), spec.outputs, 1 + std::ssize(spec.taps)),
        width_(spec.width),
        largest_grid_{spec.merge, spec.max_patches / spec.merge, spec.merge},
        patch_values_(loader.spec(spec.patch_embedding.weights.front()).columns.size),
        patch_embedding_(spec.patch_embedding, loader),
        table_(spec.position_table ? loader.read_floats(*spec.position_table) : std::vector<float>()),
        table_side_(std::llround(std::sqrt(std::ssize(table_) / width_))),
        aligns_corners_(spec.aligns_corners),
        input_norm_(Norm::load_if(spec.input_norm, loader)),
        rotary_(spec.rotary, loader),
        window_(spec.window),
        global_blocks_(spec.global_blocks) {
    for (const VisionBlockSpec& block : spec.blocks) blocks_.emplace_back(block, loader);
    exits_.push_back({std::ssize(blocks_) - 1, PatchMerger(spec.merger, loader)});
    for (const auto& [block, merger] : spec.taps) exits_.push_back({block, PatchMerger(merger, loader)});
  }

  ImageInput largest_input() const override { return {.grid = largest_grid_}; }

  void encode(Runtime& runtime, const ImageInput& image) override {
    const PatchGrid& grid = image.grid;
    expect(grid.count() <= largest_grid_.count(), "an image within the plan");
    // The rows keep the order of the windows throughout, which attention over all of them does not mind.
    const Windows windows = Windows::over(grid, window_ > 0 ? window_ : grid.count());
    const std::vector<EqualGroups> whole = {{{0, grid.count()}}};
    Workspace::Frame frame(runtime.workspace);
    const Tensor hidden = frame.floats(grid.count(), width_);
    embed(runtime, image, windows.items, hidden);

    std::vector<RotaryPosition> positions;
    positions.reserve(grid.count());
    for (const int32_t patch : windows.items) {
      const auto [row, column] = grid.place_of(patch);
      positions.push_back({0, static_cast<int32_t>(row), static_cast<int32_t>(column)});
    }
    const Tensor angles = rotary_.angles(runtime, frame, positions);
    const int32_t* row_of_patch = frame.upload(inverse_of(windows.items));
    for (int64_t block = 0; block < std::ssize(blocks_); ++block) {
      const bool is_global = std::ranges::count(global_blocks_, block) > 0;
      blocks_[block].apply(runtime, hidden, is_global ? whole : windows.groups, angles);
      for (int64_t set = 0; set < std::ssize(exits_); ++set) {
        if (exits_[set].block != block) continue;
        merge(runtime, exits_[set].merger, hidden, row_of_patch, held({0, grid.merged().count()}, set));
      }
    }
  }

 private:
  // Where one set of features leaves the blocks.
  struct Exit {
    int64_t block = 0;
    PatchMerger merger;
  };

  void embed(Runtime& runtime, const ImageInput& image, const std::vector<int32_t>& order,
             Tensor hidden) const {
    Workspace::Frame frame(runtime.workspace);
    const Tensor embedded = frame.floats(hidden.rows, width_);
    for (int64_t pass = 0; pass < ceil_div(hidden.rows, runtime.encoder_pass_rows()); ++pass) {
      const Range patches = nth_run(pass, runtime.encoder_pass_rows(), hidden.rows);
      embed_patches(runtime, image, patches, embedded.row_range(patches));
    }
    runtime.device.zero(hidden);
    runtime.device.add_rows(embedded, frame.upload(order), 1, hidden);
    if (input_norm_) input_norm_->apply(runtime, hidden, hidden);
  }

  void embed_patches(Runtime& runtime, const ImageInput& image, Range patches, Tensor embedded) const {
    Workspace::Frame frame(runtime.workspace);
    patch_embedding_.apply(runtime, upload_patches(runtime, frame, image, patches, patch_values_), embedded);
    if (table_.empty()) return;
    const Tensor positions = frame.floats(patches.size(), width_);
    if (runtime.workspace.is_dry_run()) return;
    const std::vector<float> resampled = resample_table(image.grid, patches);
    runtime.device.upload(std::as_bytes(std::span(resampled)), positions.data);
    runtime.device.add(positions, embedded);
  }

  static void merge(Runtime& runtime, const PatchMerger& merger, Tensor hidden, const int32_t* row_of_patch,
                    Tensor features) {
    const int64_t square = hidden.rows / features.rows;
    for (int64_t pass = 0; pass < ceil_div(features.rows, runtime.encoder_pass_rows()); ++pass) {
      const Range some = nth_run(pass, runtime.encoder_pass_rows(), features.rows);
      Workspace::Frame frame(runtime.workspace);
      merger.apply(runtime, frame.gather(hidden, row_of_patch + (some.begin * square), some.size() * square),
                   features.row_range(some));
    }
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

  std::vector<float> resample_table(const PatchGrid& grid, Range patches) const {
    std::vector<float> resampled(patches.size() * width_);
    for (int64_t patch = patches.begin; patch < patches.end; ++patch) {
      const Blend down = blend_for(grid.place_of(patch).row, grid.rows);
      const Blend across = blend_for(grid.place_of(patch).column, grid.columns);
      float* __restrict sum = &resampled[(patch - patches.begin) * width_];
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
  std::optional<Norm> input_norm_;
  Rotary rotary_;
  int64_t window_;
  std::vector<int64_t> global_blocks_;
  std::vector<VisionBlock> blocks_;
  std::vector<Exit> exits_;  // for each set of features
};

}  // namespace

std::unique_ptr<ImageEncoder> load_grid_encoder(const GridEncoderSpec& spec, Loader& loader) {
  return std::make_unique<GridEncoder>(spec, loader);
}

}  // namespace shoal
