#include "models/shared/image_processor.h"

#include "models/shared/config_keys.h"

namespace shoal {

// transformers 5 nests the settings, and prefers them to the older file.
JsonObject load_processor(const Path& folder) {
  const JsonObject nested = JsonObject::load_if_present(folder / "processor_config.json");
  return nested.has("image_processor") ? nested.object("image_processor")
                                       : JsonObject::load_if_present(folder / "preprocessor_config.json");
}

// The processor's rescaling is folded into the mean and the deviation, which apply to values from 0 to 1.
PatchFormat with_colours(PatchFormat patches, const JsonObject& processor) {
  const bool normalizes = processor.get("do_normalize", true);
  const auto gain = static_cast<float>(
      255 * (processor.get("do_rescale", true) ? processor.positive("rescale_factor", 1.0 / 255) : 1));
  patches.mean =
      normalizes ? read_channels(processor, "image_mean", patches.mean) : std::array{0.0F, 0.0F, 0.0F};
  patches.deviation =
      normalizes ? read_channels(processor, "image_std", patches.deviation) : std::array{1.0F, 1.0F, 1.0F};
  for (float& mean : patches.mean) mean /= gain;
  for (float& deviation : patches.deviation) deviation /= gain;
  return patches;
}

Filter read_filter(const JsonObject& processor, Filter usual) {
  const auto number = processor.get<int64_t>("resample", static_cast<int64_t>(usual));
  if (number < static_cast<int64_t>(Filter::lanczos) || number > static_cast<int64_t>(Filter::bicubic)) {
    processor.reject("resample", "is not supported unless it is 1 (Lanczos), 2 (bilinear) or 3 (bicubic)");
  }
  return static_cast<Filter>(number);
}

void require_square(const JsonObject& processor, int64_t side) {
  processor.require_neutral("do_resize", "true");
  const JsonObject size = processor.object("size");
  if (size.count("height", side) != side || size.count("width", side) != side) {
    processor.reject("size", fmt::format("must be the vision encoder's {0} x {0} pixels", side));
  }
}

Option<EngineOptions> longest_edge_option() {
  return family_option<EngineOptions>(
      "longest_edge", takes::integer(1, kMaxEdge),
      "For SmolVLM and Mistral 3, the most pixels along an image's longer side "
      "once it is scaled (default: the checkpoint's)",
      kProcessorKwarg);
}

}  // namespace shoal
