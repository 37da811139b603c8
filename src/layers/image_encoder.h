#pragma once

#include <vector>

#include "layers/step.h"
#include "layers/workspace.h"
#include "weights/loading/loader.h"

namespace shoal {

// A family's way from images to the decoder's embedding, shared among the first stage's ranks.
class ImageEncoder {
 public:
  virtual ~ImageEncoder() = default;

  // For the dry run that sizes the workspace. Its `patches` are left empty.
  virtual ImageInput largest_input() const = 0;

  // Computes an image's features, and holds them in place of the last one's.
  virtual void encode(Runtime& runtime, const ImageInput& image) = 0;
  // Row i of `output` becomes the held feature `features[i]`, as wide as the embedding.
  virtual void project(Runtime& runtime, const std::vector<int32_t>& features, Tensor output) const = 0;
};

// Copies some of an image's patches, of `values` each, into `frame`.
inline Tensor upload_patches(Runtime& runtime, Workspace::Frame& frame, const ImageInput& image,
                             Range patches, int64_t values) {
  const Tensor copy = frame.floats(patches.size(), values);
  if (runtime.workspace.is_dry_run()) return copy;
  runtime.device.upload(
      std::as_bytes(std::span(image.patches).subspan(patches.begin * values, patches.size() * values)),
      copy.data);
  return copy;
}

// One whose features are as wide as the embedding already.
class PlainImageEncoder : public ImageEncoder {
 public:
  void project(Runtime& runtime, const std::vector<int32_t>& features, Tensor output) const final {
    Workspace::Frame frame(runtime.workspace);
    runtime.device.zero(output);
    runtime.device.add_rows(held_, frame.upload(features), 1, output);
  }

 protected:
  PlainImageEncoder(Loader& loader, int64_t max_features, int64_t width)
      : memory_(loader.allocate(max_features * width * size_of(DType::f32))),
        held_(Tensor::of(memory_.data<float>(), max_features, width)) {}

  Tensor held(Range features) const { return held_.row_range(features); }

 private:
  Memory memory_;
  Tensor held_;
};

}  // namespace shoal
