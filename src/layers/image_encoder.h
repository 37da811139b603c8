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
  // The same for what a DeepStack layer adds to its output, if the decoder has any.
  virtual void project_for_layer(Runtime& runtime, int64_t /*layer*/,
                                 const std::vector<int32_t>& /*features*/, Tensor output) const {
    runtime.device.zero(output);
  }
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

// One whose features are as wide as the embedding already. Set 0 is the embedding's, and each DeepStack layer
// has a further one.
class PlainImageEncoder : public ImageEncoder {
 public:
  void project(Runtime& runtime, const std::vector<int32_t>& features, Tensor output) const final {
    copy_out(runtime, 0, features, output);
  }
  void project_for_layer(Runtime& runtime, int64_t layer, const std::vector<int32_t>& features,
                         Tensor output) const final {
    copy_out(runtime, 1 + layer, features, output);
  }

 protected:
  PlainImageEncoder(Loader& loader, int64_t max_features, int64_t width, int64_t sets = 1)
      : max_features_(max_features),
        memory_(loader.allocate(sets * max_features * width * size_of(DType::f32))),
        held_(Tensor::of(memory_.data<float>(), sets * max_features, width)) {}

  Tensor held(Range features, int64_t set = 0) const {
    return held_.row_range(features.shifted(set * max_features_));
  }

 private:
  void copy_out(Runtime& runtime, int64_t set, const std::vector<int32_t>& features, Tensor output) const {
    Workspace::Frame frame(runtime.workspace);
    runtime.device.zero(output);
    runtime.device.add_rows(held({0, max_features_}, set), frame.upload(features), 1, output);
  }

  int64_t max_features_;
  Memory memory_;
  Tensor held_;
};

}  // namespace shoal
