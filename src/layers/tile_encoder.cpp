#include "layers/tile_encoder.h"

#include "base/error.h"

namespace shoal {
namespace {

class TileEncoder final : public PlainImageEncoder {
 public:
  TileEncoder(const TileEncoderSpec& spec, Loader& loader)
      : PlainImageEncoder(loader, spec.max_crops * spec.crop_features(), spec.outputs),
        grid_(spec.tower.grid),
        max_crops_(spec.max_crops),
        tower_(spec.tower, loader),
        merger_(spec.merger, loader) {}

  ImageInput largest_input() const override { return {.crop_count = max_crops_}; }

  void encode(Runtime& runtime, const ImageInput& image) override {
    expect(image.crop_count <= max_crops_, "an image within the plan");
    const Tensor all = held({0, image.crop_count * grid_.merged().count()});
    tower_.passes().run(runtime, image.crop_count, all, [&](Range crops, Tensor features) {
      Workspace::Frame frame(runtime.workspace);
      const Tensor patches = frame.floats(crops.size() * grid_.count(), tower_.outputs());
      tower_.apply(runtime, image, crops, patches);
      merger_.apply(runtime, patches, features);
    });
  }

 private:
  PatchGrid grid_;
  int64_t max_crops_;
  CropTower tower_;
  PatchMerger merger_;
};

}  // namespace

std::unique_ptr<ImageEncoder> load_tile_encoder(const TileEncoderSpec& spec, Loader& loader) {
  return std::make_unique<TileEncoder>(spec, loader);
}

}  // namespace shoal
