#pragma once

#include <string>
#include <vector>

#include "models/interface/chat_format.h"
#include "models/shared/image_preparer.h"

namespace shoal {

// The checkpoint's chat template, which writes a mark for each image. As in transformers' processors, the
// mark is replaced by that image's text before the prompt is tokenized.
class MarkedFormat : public ChatFormat {
 public:
  Prompt make_prompt(const Request& request) const override;
  bool has_chat_format() const override { return true; }

 protected:
  // `slot_id` is that of the token whose place a feature takes.
  MarkedFormat(std::string family, const TextFiles& text, const std::string& mark, int32_t slot_id);

  virtual ImageInput preprocess(const Image& image) const = 0;
  virtual int64_t slot_count(const PromptImage& image) const = 0;
  virtual std::string text_of_image(const PromptImage& image) const = 0;
  virtual std::vector<int32_t> tokenize(const std::string& prompt, bool is_raw) const;

 private:
  std::vector<int32_t> encode(const Request& request, const std::vector<PromptImage>& images) const;
  std::vector<int32_t> expand(const std::vector<int32_t>& ids, const std::vector<PromptImage>& images,
                              int64_t slots) const;
  void place_images(Prompt& prompt) const;

  std::string mark_;
  int32_t slot_id_;
  ImagePreparer images_;
};

std::string repeated(std::string_view text, int64_t count);

}  // namespace shoal
