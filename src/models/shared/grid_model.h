#pragma once

#include <string>
#include <vector>

#include "layers/grid_encoder.h"
#include "models/shared/grid_images.h"
#include "models/shared/standard_decoder.h"

// Families whose images keep their shape: each becomes a grid of tokens with three-axis positions.

namespace shoal {

// The special tokens of such a family.
struct GridTokens {
  struct Token {
    std::string text;
    int32_t id = 0;
  };

  // With the ids that config.json gives, or else these.
  GridTokens as_configured(const JsonObject& config) const;

  Token start;
  Token slot;
  Token end;
  std::vector<std::string> stops;
};

// A Family's `prepare_serving`. Document pipelines raise max_pixels in their requests.
void leave_room_for_pages(EngineOptions& options);

// `ids` hold a `slot` for each image, or one for each of their tokens.
Prompt place_images(const std::vector<int32_t>& ids, const GridTokens::Token& slot,
                    std::vector<PromptImage> images);

class GridModel : public Model {
 public:
  struct Vision {
    GridEncoderSpec encoder;
    GridImages images;
    GridTokens tokens;
    int64_t context = 0;  // in tokens, which the encoder is sized for

    // Sizes the encoder for the largest image that the options allow.
    void plan_for_any_image(const EngineOptions& options, ModelDescription& model);
  };

  GridModel(ModelDescription description, DecoderSpec decoder, Vision vision);

  const Vision& vision() const { return vision_; }

  std::unique_ptr<ImageEncoder> load_image_encoder(Loader& loader) const override;
  std::unique_ptr<PromptFormat> prompt_format(const TextFiles& text) const override;
  StandInText stand_in_text() const override;

 private:
  Vision vision_;
};

// The family is named after the model_type of `source`, and the encoder is sized for any image.
std::unique_ptr<Model> grid_model(const ModelSource& source, TextDecoder text, GridModel::Vision vision);

}  // namespace shoal
